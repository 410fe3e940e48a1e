//! Corporate networks and desktops: TLS, proxies, keyrings and clock skew.

use std::net::TcpStream;
use std::path::{Path, PathBuf};

use rustix::process::Signal;

use crate::harness::*;

fn path_to_str(path: &Path) -> &str {
    path.to_str().unwrap()
}

/// Writes a private CA, and a certificate for `localhost` signed by it, to `directory`. Returns the
/// paths of the CA certificate, the server certificate and the server key.
fn create_certificates(directory: &Path) -> [PathBuf; 3] {
    let mut authority = rcgen::CertificateParams::default();
    authority.is_ca = rcgen::IsCa::Ca(rcgen::BasicConstraints::Unconstrained);
    authority
        .distinguished_name
        .push(rcgen::DnType::CommonName, "Test authority");
    let authority =
        rcgen::CertifiedIssuer::self_signed(authority, rcgen::KeyPair::generate().unwrap())
            .unwrap();
    let key = rcgen::KeyPair::generate().unwrap();
    let mut leaf = rcgen::CertificateParams::new(["localhost".to_owned()]).unwrap();
    leaf.extended_key_usages
        .push(rcgen::ExtendedKeyUsagePurpose::ServerAuth);
    // macOS rejects a server certificate with a long validity period.
    let now = std::time::SystemTime::now();
    leaf.not_before = now.into();
    leaf.not_after = (now + std::time::Duration::from_secs(86_400)).into();
    [
        ("ca", authority.pem()),
        ("cert", leaf.signed_by(&key, &authority).unwrap().pem()),
        ("key", key.serialize_pem()),
    ]
    .map(|(name, pem)| {
        let path = directory.join(format!("{name}.pem"));
        std::fs::write(&path, pem).unwrap();
        path
    })
}

/// Tests enrollment, commands, key rotation and revocation. `connection_args` are appended to `ara
/// enroll`.
fn check_device_lifecycle(admin: &Home, url: &str, connection_args: &[&str]) {
    let device = Home::new();
    let invitation = admin.run_json(&["device", "invite"]);
    assert!(expect_str(&invitation["command"]).contains(url));
    let enroll_args = [
        "enroll",
        url,
        "--name",
        "laptop",
        "--token",
        expect_str(&invitation["token"]),
    ];
    assert!(
        device
            .run_error(&enroll_args)
            .hint
            .to_string()
            .contains("--ca"),
        "an unknown CA must not be trusted"
    );
    device.run_ok(&[&enroll_args, connection_args].concat());
    device.run_ok(&["project", "add"]);
    let mut agent = device.spawn(&["agent", "run"]);
    for step in ["before", "after"] {
        wait_until_eq(
            "the device is online",
            || admin.run_json(&["device", "list"])[0]["state"].clone(),
            "online",
        );
        admin.run_ok(&[
            "do",
            "shell.run",
            "-p",
            &format!("command=echo {step} >> log"),
        ]);
        device.run_ok(&["agent", "rotate-key"]);
    }
    assert_eq!(
        std::fs::read_to_string(device.project_dir.join("log")).unwrap(),
        "before\nafter\n"
    );
    admin.run_ok(&["device", "revoke", "laptop"]);
    assert_eq!(agent.wait().code(), Some(1));
    assert!(agent.read_log().contains("ARA2103"));
}

#[test]
fn a_hub_terminates_tls() {
    let hub = Hub::new(&[]);
    let port = ReservedPort::new();
    let [ca, cert, key] = create_certificates(&hub.home.root_dir);
    let url = format!("https://localhost:{port}");
    let tls_args = [
        "--tls-cert",
        path_to_str(&cert),
        "--tls-key",
        path_to_str(&key),
        "--ca",
        path_to_str(&ca),
        "--public-url",
        &url,
    ];
    let mut server = hub
        .home
        .spawn(&[&["server", "--listen", &port.to_string()], &tls_args[..]].concat());
    assert!(server.read_line().contains(&url));
    check_device_lifecycle(&hub.home, &url, &["--ca", path_to_str(&ca)]);

    let ca_certificate = reqwest::Certificate::from_pem(&std::fs::read(ca).unwrap()).unwrap();
    let browser = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([ca_certificate])
        .build()
        .unwrap();
    let sign_in_response = browser
        .get(expect_str(&hub.home.run_json(&["open"])["url"]))
        .send()
        .unwrap();
    assert!(
        sign_in_response.headers()["set-cookie"]
            .to_str()
            .unwrap()
            .contains("; Secure")
    );
}

#[test]
#[ignore = "needs nginx and tinyproxy"]
fn a_device_connects_through_a_forward_and_a_reverse_proxy() {
    let reverse_port = ReservedPort::new();
    let forward_port = ReservedPort::new();
    let url = format!("https://localhost:{reverse_port}/ara");
    let hub = Hub::start(&["--public-url", &url]);
    let home = &hub.home;
    let [ca, cert, key] = create_certificates(&hub.home.root_dir);
    let temp_paths = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path {kind};"))
        .concat();
    let nginx_config = format!(
        "daemon off; master_process off; pid nginx.pid; events {{}} http {{ access_log off; {temp_paths} server {{
             listen 127.0.0.1:{reverse_port} ssl; ssl_certificate {cert:?}; ssl_certificate_key {key:?};
             location /ara/ {{ proxy_pass {}/; client_max_body_size 130m; }} }} }}",
        hub.url
    );
    let tinyproxy_config = format!(
        "Listen 127.0.0.1\nPort {forward_port}\nConnectPort {reverse_port}\nLogFile {:?}\n",
        home.root_dir.join("forwarded")
    );
    let start_proxy = |program: &str, config: String, args: &[&str], port: &ReservedPort| {
        let mut command = home.build_command(program);
        let file = home.root_dir.join(program);
        std::fs::write(&file, config).unwrap();
        command.args(args).arg("-c").arg(file);
        let process = home.spawn_command(command);
        wait_for_ok("the proxy listens", || {
            TcpStream::connect(("127.0.0.1", port.number))
        });
        process
    };
    let _proxies = [
        start_proxy(
            "nginx",
            nginx_config,
            &["-e", "stderr", "-p", path_to_str(&home.root_dir)],
            &reverse_port,
        ),
        start_proxy("tinyproxy", tinyproxy_config, &["-d"], &forward_port),
    ];
    check_device_lifecycle(
        home,
        &url,
        &[
            "--ca",
            path_to_str(&ca),
            "--proxy",
            &format!("http://127.0.0.1:{forward_port}"),
        ],
    );
    assert!(
        std::fs::read_to_string(home.root_dir.join("forwarded"))
            .unwrap()
            .contains(&format!("CONNECT localhost:{reverse_port}"))
    );
}

#[test]
#[ignore = "needs faketime"]
fn a_device_compensates_for_two_hours_of_clock_skew() {
    let library = run_command(std::process::Command::new("faketime").args([
        "-m",
        "now",
        "printenv",
        "LD_PRELOAD",
    ]))
    .expect_success();
    for offset in ["+2h", "-2h"] {
        let hub = Hub::start(&[]);
        let mut device = Home::new();
        let faketime_env = [
            ("LD_PRELOAD", library.trim()),
            ("FAKETIME", offset),
            ("DONT_FAKE_MONOTONIC", "1"),
            ("NO_FAKE_STAT", "1"),
        ];
        for (name, value) in faketime_env {
            device.set_env(name, value);
        }
        device.run_ok(&[
            "enroll",
            &hub.url,
            "--token",
            expect_str(&hub.home.run_json(&["device", "invite"])["token"]),
        ]);
        device.run_ok(&["project", "add"]);
        hub.api
            .call_ok("secret.set", json!({"name": "KEY", "value": "hidden"}));
        let _agent = device.spawn(&["agent", "run"]);
        wait_until_eq(
            "the device is online",
            || hub.home.run_json(&["device", "list"])[0]["state"].clone(),
            "online",
        );
        hub.home
            .run_ok(&["do", "shell.run", "-p", "command=echo ${#KEY} >> log"]);
        assert_eq!(
            std::fs::read_to_string(device.project_dir.join("log")).unwrap(),
            "6\n"
        );
        assert!(device.run(&["doctor"]).stdout.contains("s off the Hub's"));
    }
}

#[test]
#[ignore = "needs dbus-daemon and gnome-keyring-daemon"]
fn the_agent_waits_for_a_locked_or_unresponsive_keyring() {
    let hub = Hub::start(&[]);
    let mut device = Home::new();
    let bus = format!("unix:path={}/bus", path_to_str(&device.root_dir));
    let runtime_dir = device.user_dir.clone();
    let keyring_env = [
        ("ARA_KEY_STORE", "keyring"),
        ("DBUS_SESSION_BUS_ADDRESS", &bus),
        ("XDG_RUNTIME_DIR", path_to_str(&runtime_dir)),
    ];
    for (name, value) in keyring_env {
        device.set_env(name, value);
    }
    let build_shell_command = |script: &str| {
        let mut command = device.build_command("sh");
        command.args(["-c", script]);
        command
    };
    let mut dbus = device.spawn_command(build_shell_command(
        "exec dbus-daemon --session --nofork --print-address --address=$DBUS_SESSION_BUS_ADDRESS",
    ));
    dbus.read_line();
    let dbus_send = "dbus-send --session --print-reply";
    let start_unlocked = || {
        let keyring = device.spawn_command(build_shell_command(
            "printf pw > ~/pw; exec gnome-keyring-daemon --foreground --unlock --components=secrets < ~/pw",
        ));
        let get_name_owner = format!(
            "{dbus_send} --dest=org.freedesktop.DBus / org.freedesktop.DBus.GetNameOwner string:org.freedesktop.secrets"
        );
        wait_until_eq(
            "the keyring is on the bus",
            || run_command(&mut build_shell_command(&get_name_owner)).status,
            0,
        );
        keyring
    };
    let get_agent_state = || device.run_json(&["agent", "status"])["state"].take();

    let keyring = start_unlocked();
    let enrolled = device.run_json(&[
        "enroll",
        &hub.url,
        "--token",
        expect_str(&hub.home.run_json(&["device", "invite"])["token"]),
    ]);
    assert_no_file_contains(&device.root_dir, "AGE-SECRET-KEY");

    keyring.send_signal(Signal::STOP);
    let agent = device.spawn(&["agent", "run"]);
    wait_until_eq(
        "the agent reports the unresponsive keyring",
        get_agent_state,
        "locked",
    );
    keyring.send_signal(Signal::CONT);
    wait_until_eq("the device is online", get_agent_state, "online");
    drop(agent);

    let lock_method = "org.freedesktop.Secret.Service.Lock array:objpath:/org/freedesktop/secrets/collection/login";
    run_command(&mut build_shell_command(&format!(
        "{dbus_send} --dest=org.freedesktop.secrets /org/freedesktop/secrets {lock_method}"
    )))
    .expect_success();
    let _agent = device.spawn(&["agent", "run"]);
    wait_until_eq(
        "the agent reports the locked keyring",
        get_agent_state,
        "locked",
    );
    drop(keyring);
    let _keyring = start_unlocked();
    wait_until_eq("the device is online", get_agent_state, "online");
    assert_eq!(
        pluck_field(&hub.home.run_json(&["device", "list"]), "id"),
        [&enrolled["id"]]
    );

    let output = run_command(
        device
            .build_ara_command(&["agent", "rotate-key"])
            .env("ARA_KEY_STORE", "file"),
    );
    assert!(
        output.stderr.contains("ARA2112"),
        "a different key store must be reported as an error"
    );
}
