//! Network access of commands. The tests start every server that they use, on loopback.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpListener;

use crate::harness::*;

#[test]
#[ignore = "needs curl"]
fn a_host_is_denied_until_its_scope_is_granted() {
    let [granted_host, other_host] = [(); 2].map(|()| start_web_server(|_, _| b"hello".to_vec()));
    for ara in Ara::start_at_each_sandbox_level() {
        let session = ara.begin_session("coder");
        let get = |options: &str, host: &str| {
            session.run_shell(&format!("curl -fsS {options} http://{host}/"))
        };
        assert_eq!(get("", &granted_host)["denials"][0]["scope"], "net");
        let scope = get("--noproxy ''", &granted_host)["denials"][0]["scope"].take();
        assert_eq!(scope, format!("net:{granted_host}"));

        session.grant_scope(expect_str(&scope));
        session.run_shell_ok("true");
        assert!(!session.roll_back().to_string().contains("network request"));
        assert!(
            ["", "--proxytunnel"]
                .iter()
                .all(|options| get(options, &granted_host)["stdout"] == "hello")
        );
        assert_eq!(get("", &other_host)["denials"][0]["what"], other_host);
        assert_eq!(get("--noproxy '*'", &granted_host)["stdout"], "");
        session.grant_scope("net");
        assert_eq!(get("", &other_host)["stdout"], "hello");
        assert_eq!(
            session.roll_back()["notUndone"][0]["reason"],
            "any network request that it made stands"
        );
        assert!(!session.roll_back().to_string().contains("network request"));
    }
}

/// Starts a mock HTTP proxy that responds with the head of each request. Returns `HOST:PORT`.
fn start_echo_proxy() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || {
        for client in listener.incoming().flatten() {
            let mut lines = BufReader::new(&client).lines().map_while(Result::ok);
            let mut read_head = || {
                lines
                    .by_ref()
                    .take_while(|line| !line.is_empty())
                    .collect::<Vec<_>>()
                    .join("\n")
            };
            let request_head = read_head();
            if request_head.starts_with("CONNECT") {
                let _ = write!(&client, "HTTP/1.1 200 OK\r\n\r\n");
                read_head();
            }
            let _ = write!(
                &client,
                "HTTP/1.1 200 OK\r\nContent-Length: {}\r\n\r\n{request_head}",
                request_head.len()
            );
        }
    });
    address
}

#[test]
#[ignore = "needs curl"]
fn a_granted_host_is_reached_through_the_owners_proxy() {
    // `0.0.0.0` reaches the test's own server, but is not classified as loopback.
    let server = start_web_server(|_, _| b"direct".to_vec()).replace("127.0.0.1", "0.0.0.0");
    let proxy = format!("http://ann:p%40ss@{}", start_echo_proxy());
    let mut ara = Ara::start();
    for name in ["HTTPS_PROXY", "http_proxy"] {
        ara.device.set_env(name, &proxy);
    }
    ara.start_agent();
    let session = ara.begin_session("coder");
    let get = |options: &str| session.run_shell(&format!("curl -fsS {options} http://{server}/a"));
    assert_eq!(get("")["denials"][0]["scope"], "net:0.0.0.0");

    session.grant_scope("net:0.0.0.0");
    for (options, request_line) in [
        ("", format!("GET http://{server}/a ")),
        ("--proxytunnel", format!("CONNECT {server} ")),
    ] {
        let stdout = get(options)["stdout"].take();
        assert!(expect_str(&stdout).starts_with(&request_line), "{stdout}");
        assert!(
            expect_str(&stdout).contains("Basic YW5uOnBAc3M="),
            "{stdout}"
        );
    }
    assert!(!expect_str(&session.run_shell("env")["stdout"]).contains("p%40ss"));

    ara.device.set_env("NO_PROXY", "0.0.0.0");
    ara.start_agent();
    assert_eq!(get("")["stdout"], "direct");
}

#[test]
fn commands_inherit_the_proxy_given_at_enrollment() {
    let hub = Hub::start(&[]);
    let device = Home::new();
    let proxy = Proxy::start(&hub.url);
    let invitation = hub.api.call_ok("device.invite", json!({}));
    device.run_ok(&[
        "enroll",
        &hub.url,
        "--token",
        expect_str(&invitation["token"]),
        "--proxy",
        &proxy.url,
    ]);
    device.run_ok(&["project", "add"]);
    let mut ara = Ara {
        agent: None,
        device,
        hub,
    };
    ara.start_agent();
    let session = ara.begin_session_with(json!({"author": "human:owner"}));
    assert_eq!(
        session.run_shell("echo $HTTPS_PROXY")["stdout"],
        format!("{}/\n", proxy.url)
    );
}

#[test]
#[ignore = "needs curl and python3"]
fn a_dev_server_is_reachable_only_by_its_session_and_the_owner() {
    let ara = Ara::start_at_each_sandbox_level().next().unwrap();
    ara.write_file("page", "served");
    let session = ara.begin_session("coder");
    let server = session.start_process("python3 -u -m http.server 0 --bind 127.0.0.1");
    let stdout = session.wait_for_output(&server, "/)");
    let url = format!("{}page", stdout.split(['(', ')']).nth(1).unwrap());

    assert_eq!(
        wait_for_ok("the port is published", || get_http_client()
            .get(&url)
            .send())
        .text()
        .unwrap(),
        "served"
    );
    assert_eq!(
        session.run_shell(&format!("curl -s {url}"))["stdout"],
        "served"
    );
    assert_eq!(
        ara.begin_session("other")
            .run_shell(&format!("curl -s {url}"))["stdout"],
        ""
    );
    session.call_ok("session.end", json!({}));
    assert!(get_http_client().get(&url).send().is_err());
}

#[test]
#[ignore = "needs python3"]
#[cfg(target_os = "linux")]
fn a_port_conflict_with_the_owner_is_reported_in_a_note() {
    let ara = Ara::start_at_each_sandbox_level().next().unwrap();
    let owner_listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let session = ara.begin_session("coder");
    let port = owner_listener.local_addr().unwrap().port();
    let server = session.start_process(&format!(
        "python3 -u -m http.server {port} --bind 127.0.0.1"
    ));
    session.wait_for_output(&server, "Serving");
    let output = session.read_process(&server);
    assert!(
        expect_str(&output["note"]).starts_with(&format!("Port {port} ")),
        "{output}"
    );
}
