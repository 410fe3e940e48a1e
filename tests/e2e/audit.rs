//! The audit log.

use crate::harness::*;

#[test]
fn a_turn_is_found_by_session_and_action() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    session.write_file("a.txt", "private content");
    let turn = wait_for_some("the turn is logged", || {
        ara.hub
            .home
            .run_json(&["audit", "--session", &session.id, "--action", "apply"])
            .get(0)
            .cloned()
    });
    assert_eq!(
        ["user", "project", "subject", "outcome"].map(|field| &turn[field]),
        ["owner", "demo", "file.write \"a.txt\"", "done"]
    );
}

#[test]
fn an_action_filter_matches_a_prefix() {
    let ara = Ara::start();
    assert_eq!(
        pluck_field(
            &ara.hub.home.run_json(&["audit", "--action", "device"]),
            "action"
        ),
        ["device.invite", "device.enroll"]
    );
}

#[test]
fn an_export_matches_the_verified_chain_and_has_no_file_content() {
    let ara = Ara::start();
    ara.begin_session("coder")
        .write_file("a.txt", "private content");
    wait_for_some("the turn is logged", || {
        ara.hub
            .home
            .run_json(&["audit", "--action", "apply"])
            .get(0)
            .cloned()
    });
    let export = ara.hub.home.run_ok(&["audit", "--export"]);
    let last: Value = serde_json::from_str(export.lines().last().unwrap()).unwrap();
    assert_eq!(
        ara.hub.home.run_json(&["audit", "--verify"]),
        json!({"entries": export.lines().count(), "hash": last["hash"]})
    );
    assert!(!export.contains("private content"));
}

#[test]
fn verification_detects_a_modified_entry() {
    let hub = Hub::start(&[]);
    hub.add_user("member", "member");
    let backup = hub.home.root_dir.join("backup.jsonl");
    hub.home
        .run_ok(&["server", "backup", backup.to_str().unwrap()]);
    let content = std::fs::read_to_string(&backup).unwrap();
    // The second change would only hide the entry from a filter.
    for (original, replacement) in [
        ("member (member)", "nobody (member)"),
        (r#""action":"user.add""#, r#""action":"""#),
    ] {
        let mut restored = Hub::new(&[]);
        std::fs::write(&backup, content.replace(original, replacement)).unwrap();
        restored
            .home
            .run_ok(&["server", "restore", backup.to_str().unwrap()]);
        restored.start_server();
        let error = restored.home.run_error(&["audit", "--verify"]);
        assert_eq!(get_error_details(&error)["entry"], 2);
    }
}

#[test]
fn each_filter_selects_only_matching_entries() {
    let ara = Ara::start();
    ara.begin_session("coder").write_file("a.txt", "a");
    let owner = ara.hub.api.call_ok("user.me", json!({}))["id"].take();
    for (flag, matching_value, other_value) in [
        ("--project", "demo", Some("other")),
        ("--author", "agent:coder", Some("agent:other")),
        ("--since", "2020-01-02", Some("2999-01-02")),
        ("--user", expect_str(&owner), None),
        ("--device", "laptop", None),
    ] {
        let count_entries = |value| {
            pluck_field(
                &ara.hub
                    .home
                    .run_json(&["audit", "--action", "apply", flag, value]),
                "id",
            )
            .len()
        };
        assert_eq!(count_entries(matching_value), 1, "{flag}");
        match other_value {
            Some(other_value) => assert_eq!(count_entries(other_value), 0, "{flag}"),
            None => assert_eq!(
                ara.hub.home.run_error(&["audit", flag, "nobody"]).code,
                Code::NotFound
            ),
        }
    }
}

fn get_latest_entry(ara: &Ara, action: &str) -> Value {
    ara.hub
        .api
        .call_ok("audit.list", json!({"action": action, "limit": 1}))[0]
        .take()
}

#[test]
fn a_turn_is_logged_with_its_commands_and_outcome() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let build_write =
        |number| json!({"cmd": "file.write", "args": {"path": format!("{number}"), "content": ""}});
    let shell_command = json!({"cmd": "shell.run", "args": {"command": "\n# Tidy\nrm 1\nexit 3"}});
    let turn = session.call_ok(
        "apply",
        json!({"why": "Test", "commands": Vec::from_iter((0..6).map(build_write).chain([shell_command]))}),
    );
    let entry = get_latest_entry(&ara, "apply");
    assert!(
        expect_str(&entry["subject"]).ends_with("shell.run \"# Tidy\" and 2 more lines, 1 more"),
        "{entry}"
    );
    assert_eq!(entry["outcome"], "exit 3");
    assert_eq!(entry["transaction"], turn["transaction"]);
    assert_eq!(
        entry["token"],
        get_latest_entry(&ara, "session.begin")["token"]
    );
}

#[test]
fn a_timed_out_command_is_logged_with_a_truncated_subject() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    session.run_shell_with(
        json!({"command": format!("sleep 600 # {}", "long ".repeat(50)), "timeout": 0.1}),
    );
    let entry = get_latest_entry(&ara, "apply");
    assert_eq!(entry["outcome"], "timeout", "{entry}");
    assert!(expect_str(&entry["subject"]).ends_with("…\""), "{entry}");
}

#[test]
fn a_running_turn_is_logged_again_when_it_ends() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let mut slow_turn = session.build_turn(
        "shell.run",
        json!({"command": "until [ -e go ]; do sleep 0.02; done; exit 4"}),
    );
    slow_turn["wait"] = 0.into();
    let checkpoint = ara.hub.api.call_ok("apply", slow_turn)["checkpoint"].take();
    assert_eq!(get_latest_entry(&ara, "apply")["outcome"], "running");
    ara.write_file("go", "");
    session
        .query("turn.wait", json!({"checkpoint": checkpoint, "wait": 40}))
        .unwrap();
    assert_eq!(get_latest_entry(&ara, "apply.end")["outcome"], "exit 4");
}

#[test]
fn rejected_calls_are_logged() {
    let ara = Ara::start();
    let reader = ara.begin_session_with(json!({"client": "reader", "scopes": ["read"]}));
    reader
        .apply("file.delete", json!({"path": "a.txt"}))
        .unwrap_err();
    let member = ara.hub.add_user("member", "member");
    member
        .call("user.add", json!({"name": "friend"}))
        .unwrap_err();
    ara.hub
        .api
        .call_ok("token.revoke", json!({"token": member.token}));
    for _ in 0..2 {
        assert!(
            member
                .call("user.me", json!({}))
                .unwrap_err()
                .message
                .contains("revoked")
        );
    }
    for (action, user, expected_code) in [
        ("apply", "owner", "ARA1603"),
        ("user.add", "member", "ARA1802"),
        ("token.use", "member", "ARA1801"),
    ] {
        let entry = get_latest_entry(&ara, action);
        assert_eq!(entry["user"], user, "{entry}");
        assert!(
            expect_str(&entry["outcome"]).starts_with(expected_code),
            "{entry}"
        );
    }
    assert_eq!(
        pluck_field(
            &ara.hub
                .api
                .call_ok("audit.list", json!({"action": "token.use"})),
            "id"
        )
        .len(),
        1
    );
}

#[test]
fn device_changes_are_logged() {
    let ara = Ara::start();
    for (args, action) in [
        (&["agent", "ceiling", "read"][..], "device.ceiling"),
        (&["agent", "pause"], "device.pause"),
        (&["project", "remove", "demo"], "project.remove"),
    ] {
        ara.device.run_ok(args);
        assert_eq!(get_latest_entry(&ara, action)["user"], "owner", "{action}");
    }
    let invitation = expect_str(&get_latest_entry(&ara, "device.invite")["subject"])
        .split(' ')
        .next()
        .unwrap()
        .to_owned();
    assert_eq!(
        get_latest_entry(&ara, "device.enroll")["subject"],
        format!("laptop by {invitation}")
    );
    assert_eq!(get_latest_entry(&ara, "project.add")["project"], "demo");
}

#[test]
fn a_device_change_is_logged_once_despite_concurrent_reports() {
    let hub = Hub::start(&[]);
    let device = hub.enroll_device(&hub.url, "laptop");
    for action in ["pause", "resume"].repeat(5) {
        for mut process in [(); 4].map(|()| device.spawn(&["agent", action])) {
            assert!(process.wait().success());
        }
    }
    let count_entries = |action| {
        pluck_field(
            &hub.api.call_ok("audit.list", json!({"action": action})),
            "id",
        )
        .len()
    };
    assert_eq!(
        ["project.add", "device.pause", "device.resume"].map(count_entries),
        [1, 5, 5]
    );
}

#[test]
fn an_action_is_rolled_back_if_its_audit_entry_fails() {
    let ara = Ara::start_with_hub(Hub::start_on_sqlite());
    let api = &ara.hub.api;
    let session = ara.begin_session("coder");
    let member = ara.hub.add_user("member", "member");
    let list_resources = || {
        [
            "user",
            "token",
            "invitation",
            "worker",
            "policy",
            "secret",
            "model",
        ]
        .map(|kind| api.call_ok(&format!("{kind}.list"), json!({})))
    };
    let before = list_resources();
    let database = rusqlite::Connection::open(ara.hub.home.ara_dir.join("hub/hub.db")).unwrap();
    database
        .execute(
            "CREATE TRIGGER full BEFORE INSERT ON audit BEGIN SELECT RAISE(ABORT, 'full'); END",
            [],
        )
        .unwrap();
    for (method, params) in [
        ("user.add", json!({"name": "other"})),
        ("user.role", json!({"user": "member", "role": "admin"})),
        ("user.disable", json!({"user": "member"})),
        ("token.create", json!({})),
        ("token.revoke", json!({"token": member.token})),
        ("device.invite", json!({})),
        ("device.revoke", json!({"device": "laptop"})),
        (
            "worker.retire",
            json!({"checksum": before[3][0]["checksum"]}),
        ),
        ("policy.set", json!({"scopes": ["net"]})),
        ("secret.set", json!({"name": "KEY", "value": "hidden"})),
        (
            "model.add",
            json!({"name": "m", "api": "chat", "baseUrl": "http://127.0.0.1:9", "context": 9000, "model": "m"}),
        ),
        (
            "session.grant",
            json!({"session": session.id, "scopes": ["net"]}),
        ),
    ] {
        assert_eq!(
            expect_error_code(api.call(method, params)),
            Code::Database,
            "{method}"
        );
    }
    database.execute("DROP TRIGGER full", []).unwrap();
    assert_eq!(list_resources(), before);
    assert_eq!(
        session.get_status()["granted"],
        session.begin_response["granted"]
    );
    ara.hub.home.run_ok(&["audit", "--verify"]);
}
