//! Project setup, which the worker fetches, and its secrets.

use ara_client::{ConnectionConfig, DeviceClient, Signer, Transport};
use ara_proto::hands::SetupKey;

use crate::harness::*;

const SECRET: &str = "marked-s3cret-7f3a9c";

#[test]
fn a_secret_that_a_run_prints_is_never_stored_or_sent() {
    let (mut ara, proxy) = Ara::start_with_proxy();
    ara.device
        .run_with_input(&["secret", "set", "API_KEY"], &format!("{SECRET}\n"))
        .expect_success();
    let print_in_chunks = r#"printf %.7s "$API_KEY"; sleep 0.1; echo "${API_KEY#marked-}"; echo "$API_KEY" >&2; echo ${#API_KEY}"#;
    let model = MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("shell_run", json!({"command": print_in_chunks}))],
    );
    let stdout = ara.device.run_ok(&["run", "Print it"]);
    assert!(
        model.get_tool_results()[0]
            .lines()
            .any(|line| line == SECRET.len().to_string()),
        "the command must receive the secret"
    );

    assert!(!stdout.contains(SECRET));
    assert!(!json!(model.get_requests()).to_string().contains(SECRET));
    assert!(
        !proxy
            .get_requests()
            .iter()
            .any(|request| request.body_contains(SECRET))
    );
    ara.agent = None;
    for root in [&ara.hub.home.root_dir, &ara.device.root_dir] {
        assert_no_file_contains(root, SECRET);
    }
    assert_eq!(
        pluck_field(&ara.device.run_json(&["secret", "list"]), "id"),
        ["demo/API_KEY"]
    );
}

#[test]
fn a_secret_in_a_file_is_masked_after_a_worker_restart() {
    let mut ara = Ara::start();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": SECRET}));
    let session = ara.begin_session("coder");
    session.run_shell("echo key=$API_KEY > config");
    assert_eq!(ara.read_file("config"), format!("key={SECRET}\n"));
    ara.start_agent();
    let responses = [
        ara.device
            .run_json(&["query", "file.read", "-p", "path=config"]),
        session.call_ok("session.diff", json!({})),
        session
            .query("file.search", json!({"pattern": "key"}))
            .unwrap(),
    ];
    for response in responses.map(|response| response.to_string()) {
        assert!(response.contains("key="), "{response}");
        assert!(!response.contains(SECRET), "{response}");
    }
}

#[test]
fn a_secret_set_during_a_session_is_masked_immediately() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for value in ["first-value", "second-value"] {
        session.run_shell_ok("true");
        ara.hub
            .api
            .call_ok("secret.set", json!({"name": "KEY", "value": value}));
        ara.write_file(".env", format!("KEY={value}\n"));
        assert_eq!(
            session.read_file(".env"),
            format!("KEY={}\n", "*".repeat(value.len()))
        );
        assert_eq!(
            session.run_shell_ok("cat .env; echo ${#KEY}"),
            format!("KEY=***\n{}\n", value.len())
        );
    }
    ara.write_file(".env", "KEY=second-value\nNEXT=1\n");
    let search = |pattern| {
        session
            .query("file.search", json!({"pattern": pattern, "context": 1}))
            .unwrap()["matches"]
            .take()
    };
    assert_eq!(search("^KEY")[0]["text"], "KEY=************");
    assert_eq!(search("=sec"), json!([]));
    let error = session
        .apply(
            "file.edit",
            json!({"path": ".env", "old": "KEY=***", "new": "e"}),
        )
        .unwrap_err();
    assert!(error.message.contains("a secret"), "{error}");
    assert!(
        !error.hint.to_string().contains("may have been made"),
        "{error}"
    );
    ara.hub.api.call_ok("secret.remove", json!({"name": "KEY"}));
    assert_eq!(session.run_shell_ok("echo ${#KEY}"), "0\n");
}

#[test]
fn the_setup_script_runs_sandboxed_once_per_machine() {
    let ara = Ara::start();
    let outside_path = ara.device.root_dir.join("outside");
    let script = format!(
        "echo $MODE >> \"$TMPDIR/setup\"; touch '{}' || true",
        outside_path.display()
    );
    ara.device.run_ok(&[
        "project",
        "setup",
        "--env",
        "MODE=test",
        "--script",
        &script,
    ]);
    for _ in 0..2 {
        let session = ara.begin_session("coder");
        assert_eq!(
            session.run_shell("cat \"$TMPDIR/setup\"")["stdout"],
            "test\n"
        );
        session.call_ok("session.end", json!({}));
    }
    assert!(!outside_path.exists());
}

#[test]
fn a_failed_setup_script_blocks_commands_until_it_is_fixed() {
    let ara = Ara::start();
    ara.device
        .run_ok(&["project", "setup", "--script", "exit 3"]);
    let session = ara.begin_session("coder");
    assert_eq!(
        expect_error_code(session.apply("shell.run", json!({"command": "touch a"}))),
        Code::SetupFailed
    );
    assert!(ara.read_tree().is_empty());
    ara.device.run_ok(&["project", "setup", "--script", "true"]);
    session.run_shell_ok("true");
}

#[test]
fn a_setup_network_failure_names_the_missing_scope() {
    let ara = Ara::start();
    ara.device.run_ok(&[
        "project",
        "setup",
        "--script",
        "echo 'Could not resolve host' >&2; exit 6",
    ]);
    let error = ara
        .begin_session("coder")
        .apply("shell.run", json!({"command": "true"}))
        .unwrap_err();
    assert!(error.message.contains("lacks `net`"), "{error}");
}

#[test]
fn the_setup_script_reruns_after_its_changes_are_rolled_back() {
    let ara = Ara::start();
    // The script's changes are rolled back with the turn in which it ran, so it runs again.
    ara.device
        .run_ok(&["project", "setup", "--script", "echo ran >> made"]);
    let session = ara.begin_session("coder");
    session.run_shell("true");
    session.roll_back_allowing_unsure(&["made"]);
    assert!(ara.read_tree().is_empty());
    for _ in 0..2 {
        assert_eq!(session.run_shell("cat made")["stdout"], "ran\n");
    }
}

/// Requests a session's encrypted setup, signed as the device in `home`.
fn fetch_setup(home: &Home, url: &str, session: &str, machine: &Value) -> Result<String, Error> {
    let read_toml = |file: &str| {
        std::fs::read_to_string(home.ara_dir.join(file))
            .unwrap()
            .parse::<toml_edit::DocumentMut>()
            .unwrap()
    };
    let key = serde_json::from_value(
        read_toml("device/key.toml")["current"]["signing"]
            .as_str()
            .into(),
    )
    .unwrap();
    let signer = Signer {
        key_id: read_toml("device/settings.toml")["device"]
            .as_str()
            .unwrap()
            .to_owned(),
        key,
    };
    let client = DeviceClient::new(
        Transport::new(ConnectionConfig::direct(url.parse().unwrap()))?,
        signer,
    );
    let key = SetupKey {
        session: session.parse()?,
        machine: Some(expect_str(machine).parse()?),
        version: 1,
    };
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(client.call(&key))
        .map(|response| response.sealed)
}

#[test]
fn setup_is_served_only_to_the_device_of_a_live_session() {
    let ara = Ara::start();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": SECRET}));
    let session = ara.begin_session("coder");
    let other = ara.begin_session("other");
    let url = &ara.hub.url;
    assert_null(&session.get_status(), "machine");
    session.run_shell("true");
    let machine = session.get_status()["machine"]["id"].take();

    assert!(
        fetch_setup(&ara.device, url, &session.id, &machine)
            .unwrap()
            .starts_with("YWdlLWVuY3J5cHRpb24"),
        "the setup must start with `age-encryption` in base64"
    );
    assert_eq!(
        expect_error_code(fetch_setup(&ara.device, url, &other.id, &machine)),
        Code::Cancelled
    );
    assert_eq!(
        fetch_setup(
            &ara.hub.enroll_device(url, "stranger"),
            url,
            &session.id,
            &machine
        )
        .unwrap_err()
        .code,
        Code::NoSession
    );
    session.call_ok("session.end", json!({}));
    assert_eq!(
        fetch_setup(&ara.device, url, &session.id, &machine)
            .unwrap_err()
            .code,
        Code::NoSession
    );
}

#[test]
fn a_secret_in_parameters_is_masked_in_audit_activity_and_approvals() {
    let ara = Ara::start();
    ara.hub.api.call_ok(
        "secret.set",
        json!({"name": "FIRST", "value": "another value"}),
    );
    ara.begin_session("early").write_file("a.txt", "a");
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": SECRET}));
    let session = ara.begin_session_with(json!({"client": "coder", "label": SECRET}));
    session.call_ok("session.checkpoint", json!({"label": SECRET}));
    session.call_ok("session.request", json!({"scopes": ["net"], "why": SECRET}));
    // The subject of each audit entry is truncated in the middle of the secret.
    let mut turn = session.build_turn(
        "shell.run",
        json!({"command": format!("{:190} {SECRET}", "echo")}),
    );
    turn["why"] = SECRET.into();
    ara.hub.api.call_ok("apply", turn);
    MockModel::start_with_tool_calls(&ara.hub, vec![("shell_run", json!({"command": "true"}))]);
    ara.device
        .run_ok(&["run", &format!("{:110} {SECRET}", "Use")]);

    for method in ["audit.list", "hub.activity", "approval.list"] {
        let response = ara.hub.api.call_ok(method, json!({})).to_string();
        assert!(response.contains("***"), "{response}");
        assert!(!response.contains(&SECRET[..7]), "{response}");
    }
}

#[test]
fn a_repository_inherits_nothing_from_a_removed_one_with_the_same_name() {
    let hub = Hub::start(&[]);
    hub.api.call_ok(
        "project.add",
        json!({"url": "https://git.invalid/ours/app.git"}),
    );
    hub.api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": SECRET}));
    hub.api
        .call_ok("project.setup", json!({"env": {"MODE": "live"}}));
    let same_name_params = json!({"url": "https://git.invalid/theirs/app.git"});
    assert_eq!(
        expect_error_code(hub.api.call("project.add", same_name_params.clone())),
        Code::AlreadyExists
    );
    hub.api.call_ok("project.remove", json!({"name": "app"}));
    hub.api.call_ok("project.add", same_name_params);
    assert_eq!(hub.api.call_ok("secret.list", json!({})), json!([]));
    assert_eq!(
        hub.api.call_ok("project.setup", json!({}))["env"],
        json!({})
    );
}

#[test]
fn a_directory_keeps_its_setup_when_readded_or_reenrolled() {
    let mut ara = Ara::start();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": SECRET}));
    ara.hub
        .api
        .call_ok("project.setup", json!({"env": {"MODE": "test"}}));
    let assert_setup_applies = |ara: &Ara| {
        assert_eq!(
            ara.begin_session("coder")
                .run_shell_ok("echo $MODE $API_KEY"),
            "test ***\n"
        );
        assert_eq!(
            pluck_field(&ara.hub.api.call_ok("secret.list", json!({})), "id"),
            ["demo/API_KEY"]
        );
    };
    ara.device.run_ok(&["project", "remove", "demo"]);
    ara.device.run_ok(&["project", "add"]);
    assert_setup_applies(&ara);

    ara.agent = None;
    ara.hub
        .api
        .call_ok("device.revoke", json!({"device": "laptop"}));
    let invitation = ara.hub.api.call_ok("device.invite", json!({}));
    ara.device.run_ok(&[
        "enroll",
        &ara.hub.url,
        "--token",
        expect_str(&invitation["token"]),
    ]);
    ara.start_agent();
    assert_setup_applies(&ara);
}

#[test]
fn a_removed_projects_secrets_are_not_inherited_by_another_device() {
    let hub = Hub::start(&[]);
    let laptop = hub.enroll_device(&hub.url, "laptop");
    hub.api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": SECRET}));
    let desktop = hub.enroll_device(&hub.url, "desktop");
    laptop.run_ok(&["project", "remove", "demo"]);
    desktop.run_ok(&[
        "project",
        "add",
        laptop.project_dir.to_str().unwrap(),
        "--name",
        "twin",
    ]);
    assert_eq!(hub.api.call_ok("secret.list", json!({})), json!([]));
    laptop.run_ok(&["project", "add"]);
    assert_eq!(
        pluck_field(&hub.api.call_ok("secret.list", json!({})), "id"),
        ["demo/API_KEY"]
    );
}
