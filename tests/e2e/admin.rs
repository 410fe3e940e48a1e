//! Users, tokens, backups, health checks and metrics.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn an_expired_token_is_rejected() {
    let hub = Hub::start(&[]);
    let short_lived = hub.create_token(json!({"expiresIn": 0.001}));
    wait_until(
        "the token expires",
        || short_lived.call("user.me", json!({})),
        Result::is_err,
    )
    .unwrap_err();
    assert!(
        pluck_field(&hub.api.call_ok("token.list", json!({})), "state")
            .contains(&&json!("expired"))
    );
}

#[test]
fn a_login_does_not_store_the_token_that_it_was_made_with() {
    let hub = Hub::start(&[]);
    let laptop = Home::new();
    let token = hub.home.run_json(&["token", "create", "--name", "laptop"]);
    laptop
        .run_with_input(
            &["login", &hub.url, "--token", "-"],
            &format!("{}\r\n", expect_str(&token["token"])),
        )
        .expect_success();
    laptop.run_ok(&["device", "list"]);
    for root in [&hub.home.root_dir, &laptop.root_dir] {
        assert_no_file_contains(root, expect_str(&token["token"]));
    }
}

#[test]
fn a_saved_login_is_sent_only_to_its_own_hub() {
    let hub = Hub::start(&[]);
    let laptop = Home::new();
    laptop.run_ok(&["login", &hub.url, "--token", &hub.api.token]);
    let output = run_command(
        laptop
            .build_ara_command(&["device", "list"])
            .env("ARA_URL", hub.url.replace("127.0.0.1", "localhost")),
    );
    assert!(
        output.stderr.contains("not signed in to http://localhost"),
        "{output:?}"
    );
}

#[test]
fn a_login_ends_on_logout_or_when_its_token_is_revoked() {
    let hub = Hub::start(&[]);
    let laptop = Home::new();
    let token = hub.home.run_json(&["token", "create"]);
    laptop.run_ok(&["login", &hub.url, "--token", expect_str(&token["token"])]);
    laptop.run_ok(&["logout"]);
    assert_eq!(
        laptop.run_error(&["device", "list"]).code,
        Code::HubUnreachable
    );

    laptop.run_ok(&["login", &hub.url, "--token", expect_str(&token["token"])]);
    hub.home
        .run_ok(&["token", "revoke", expect_str(&token["id"])]);
    assert_eq!(
        laptop.run_error(&["device", "list"]).code,
        Code::NotSignedIn
    );
}

#[test]
fn disabling_a_user_revokes_all_of_their_access() {
    let mut ara = Ara::start();
    let session = ara.begin_session("coder");
    let invitation = ara.hub.api.call_ok("device.invite", json!({}));
    assert_eq!(
        ara.hub.home.run_error(&["user", "disable", "owner"]).code,
        Code::Forbidden,
        "the last admin must not be disabled"
    );
    let admin = ara.hub.add_user("second", "admin");
    assert_eq!(
        expect_error_code(admin.call("user.add", json!({"name": "Owner"}))),
        Code::AlreadyExists
    );
    ara.hub
        .api
        .call_ok("device.invite", json!({"user": "second"}));
    admin.call_ok("user.disable", json!({"user": "owner"}));
    assert_eq!(admin.call_ok("invitation.list", json!({})), json!([]));

    assert_eq!(
        expect_error_code(session.call("session.status", json!({}))),
        Code::NotSignedIn
    );
    assert_eq!(ara.agent.as_mut().unwrap().wait().code(), Some(1));
    assert_eq!(
        pluck_field(&admin.call_ok("device.list", json!({})), "state"),
        ["revoked"]
    );
    assert_eq!(
        Home::new()
            .run_error(&[
                "enroll",
                &ara.hub.url,
                "--token",
                expect_str(&invitation["token"])
            ])
            .code,
        Code::BadInvitation
    );
    assert_eq!(
        admin.call_ok("audit.list", json!({"action": "session.end"}))[0]["session"],
        session.id
    );

    assert_eq!(
        expect_error_code(admin.call("token.create", json!({"user": "owner"}))),
        Code::Forbidden
    );
    admin.call_ok("user.enable", json!({"user": "owner"}));
    admin.call_ok("token.create", json!({"user": "owner"}));
    assert_eq!(
        expect_error_code(ara.hub.api.call("user.me", json!({}))),
        Code::NotSignedIn
    );
}

#[test]
fn a_restored_backup_holds_credentials_and_replays_no_operation() {
    let mut ara = Ara::start();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "KEY", "value": "hidden"}));
    let session = ara.begin_session("coder");
    let member = ara.hub.add_user("member", "member");
    let backup = ara.hub.home.root_dir.join("backup.jsonl");
    let backup_arg = backup.to_str().unwrap();
    std::thread::scope(|scope| {
        scope
            .spawn(|| session.run_shell("echo ran >> count; until [ -e go ]; do sleep 0.02; done"));
        wait_for_path(ara.get_path("count"));
        ara.hub.home.run_ok(&["server", "backup", backup_arg]);
        ara.write_file("go", "");
    });
    ara.hub.kill();

    let mut restored = Hub::new(&[]);
    let content = std::fs::read_to_string(&backup).unwrap();
    assert_eq!(
        restored
            .home
            .run_error(&["server", "backup", backup_arg])
            .code,
        Code::NotFound
    );
    std::fs::write(&backup, content.trim_end().rsplit_once('\n').unwrap().0).unwrap();
    assert_eq!(
        restored
            .home
            .run_error(&["server", "restore", backup_arg])
            .message,
        "the backup is truncated: it has no end record"
    );
    std::fs::write(&backup, &content).unwrap();
    restored.home.run_ok(&["server", "restore", backup_arg]);
    // The admin's token must not be bound to any URL yet.
    assert_null(&restored.home.run_json(&["status"]), "url");
    assert_eq!(
        restored
            .home
            .run_error(&["server", "restore", backup_arg])
            .code,
        Code::AlreadyExists
    );
    assert!(
        restored
            .home
            .run_error(&["server", "--listen", "0"])
            .message
            .contains("the database has values that need it")
    );
    std::fs::create_dir_all(restored.home.ara_dir.join("hub")).unwrap();
    std::fs::copy(
        ara.hub.home.ara_dir.join("hub/key"),
        restored.home.ara_dir.join("hub/key"),
    )
    .unwrap();
    std::mem::swap(&mut restored.port, &mut ara.hub.port);
    restored.start_server();

    assert_eq!(
        expect_error_code(member.call("user.me", json!({}))),
        Code::NotSignedIn
    );
    assert!(
        member
            .call("user.me", json!({}))
            .unwrap_err()
            .message
            .contains("is held")
    );
    assert_eq!(restored.get_device_state("laptop"), "pending");
    restored.home.run_ok(&["token", "restore", "--all"]);
    restored.home.run_ok(&["device", "approve", "--all"]);
    member.call_ok("user.me", json!({}));
    assert_eq!(
        expect_error_code(session.call("session.status", json!({}))),
        Code::NoSession
    );
    assert_eq!(
        ara.begin_session("coder").run_shell("echo ${#KEY}")["stdout"],
        "6\n"
    );
    assert_eq!(ara.read_file("count"), "ran\n");
    restored.home.run_ok(&["audit", "--verify"]);
}

#[test]
fn a_hub_serves_its_operational_endpoints() {
    let ara = Ara::start();
    ara.begin_session("coder");
    let get = |route: &str| {
        get_http_client()
            .get(format!("{}/{route}", ara.hub.url))
            .send()
            .unwrap()
            .error_for_status()
            .unwrap()
            .text()
            .unwrap()
    };
    assert_eq!(get("healthz"), "ok\n");
    assert_eq!(get("readyz"), "ready\n");
    let metrics = get("metrics");
    assert!(metrics.contains("ara_devices_online 1"), "{metrics}");
    assert!(metrics.contains("ara_sandboxes_offered 0"), "{metrics}");
    assert!(
        metrics.contains("ara_call_seconds_count{method=\"session.begin\"} 1"),
        "{metrics}"
    );
    assert!(
        serde_json::from_str::<Value>(&get("openapi.json")).unwrap()["paths"]["/v1/rpc/apply"]
            .is_object()
    );
}

#[test]
fn a_second_server_in_the_same_home_is_rejected() {
    let hub = Hub::start(&[]);
    assert_eq!(
        hub.home
            .run_error(&["server", "--listen", "127.0.0.1:0"])
            .code,
        Code::AlreadyRunning
    );
}

#[test]
fn a_hub_exits_cleanly_on_sigterm_with_a_json_log() {
    let mut ara = Ara::start();
    ara.begin_session("coder");
    let server = ara.hub.process.as_mut().unwrap();
    server.send_signal(Signal::TERM);
    assert!(server.wait().success());
    for line in server.read_log().lines() {
        let entry: Value = serde_json::from_str(line).expect(line);
        assert!(entry["level"].is_string(), "{line}");
    }
}

#[test]
fn revocation_lists_the_derived_tokens_that_remain_valid() {
    let hub = Hub::start(&[]);
    let departing_admin = hub.add_user("leaver", "admin");
    let laptop = Home::new();
    laptop.run_ok(&["login", &hub.url, "--token", &departing_admin.token]);
    let own_token = laptop.run_json(&["token", "create"])["id"].take();
    let owners_token = laptop.run_json(&["token", "create", "--user", "owner"])["id"].take();
    let output = hub
        .home
        .run_ok(&["token", "revoke", &departing_admin.token]);
    assert!(output.contains(expect_str(&own_token)), "{output}");
    assert!(output.contains(expect_str(&owners_token)), "{output}");
    assert_eq!(
        pluck_field(
            &hub.home.run_json(&["user", "disable", "leaver"])["remaining"],
            "id"
        ),
        [&owners_token]
    );
}

#[test]
fn an_unknown_token_is_not_echoed_in_the_error() {
    let hub = Hub::start(&[]);
    assert!(
        !hub.home
            .run_error(&["token", "revoke", "ara_mistyped"])
            .message
            .contains("mistyped")
    );
}

#[test]
fn revoking_a_device_ends_the_logins_derived_from_it() {
    let hub = Hub::start(&[]);
    let original_token = hub.api.call_ok("token.create", json!({}));
    let first = hub.enroll_device(&hub.url, "first");
    first.run_ok(&[
        "login",
        &hub.url,
        "--token",
        expect_str(&original_token["token"]),
    ]);
    let derived_token = first.run_json(&["token", "create"]);
    let [second, third] = ["second", "third"].map(|name| hub.enroll_device(&hub.url, name));
    for home in [&second, &third] {
        home.run_ok(&[
            "login",
            &hub.url,
            "--token",
            expect_str(&derived_token["token"]),
        ]);
    }
    let third_device_client = hub
        .api
        .with_token(expect_str(&third.run_json(&["token", "create"])["token"]));

    hub.home.run_ok(&["device", "revoke", "second"]);
    assert_eq!(
        second.run_error(&["device", "list"]).code,
        Code::NotSignedIn
    );
    third.run_ok(&["device", "list"]);
    let revoked = hub.home.run_json(&["device", "revoke", "first"]);
    assert!(pluck_field(&revoked["tokens"], "id").contains(&&derived_token["id"]));
    assert_eq!(
        pluck_field(&revoked["signedInWith"], "id"),
        [&original_token["id"]]
    );
    assert_eq!(third.run_error(&["device", "list"]).code, Code::NotSignedIn);
    assert_eq!(
        expect_error_code(third_device_client.call("user.me", json!({}))),
        Code::NotSignedIn
    );
}

#[test]
fn a_role_can_change_unless_it_is_the_last_admins() {
    let hub = Hub::start(&[]);
    let dana = hub.add_user("dana", "member");
    assert_eq!(
        expect_error_code(dana.call("user.list", json!({}))),
        Code::Forbidden
    );
    assert_eq!(
        hub.home
            .run_error(&["user", "role", "owner", "member"])
            .code,
        Code::Forbidden
    );
    hub.home.run_ok(&["user", "role", "Dana", "admin"]);
    dana.call_ok("device.invite", json!({"pool": true}));
    hub.home.run_ok(&["user", "role", "dana", "member"]);
    assert_eq!(
        expect_error_code(dana.call("user.list", json!({}))),
        Code::Forbidden
    );
    assert_eq!(hub.api.call_ok("invitation.list", json!({})), json!([]));
}

#[test]
fn an_sqlite_file_serves_one_hub_at_a_time() {
    let first = Hub::start_on_sqlite();
    let second = Home::new();
    std::os::unix::fs::symlink(
        first.home.ara_dir.join("hub"),
        second.root_dir.join("shared"),
    )
    .unwrap();
    let database = format!("sqlite:{}", second.root_dir.join("shared/hub.db").display());
    assert_eq!(
        second
            .run_error(&["server", "--listen", "127.0.0.1:0", "--database", &database])
            .code,
        Code::AlreadyRunning
    );
}

#[test]
fn two_admins_cannot_disable_each_other_concurrently() {
    let hub = Hub::start(&[]);
    let admins = [
        (hub.api.clone(), "second"),
        (hub.add_user("second", "admin"), "owner"),
    ];
    std::thread::scope(|scope| {
        for (api, other) in &admins {
            scope.spawn(move || api.call("user.disable", json!({"user": other})));
        }
    });
    assert_eq!(
        admins
            .iter()
            .filter(|(api, _)| api.call("user.list", json!({})).is_ok())
            .count(),
        1
    );
}

#[test]
fn token_expiry_ends_a_session_only_for_an_agent_token() {
    let ara = Ara::start_with_hub(Hub::start(&["--warm-for", "100ms"]));
    let begin = |token_params| {
        ara.hub
            .create_token(token_params)
            .begin_session(json!({"client": "coder", "brief": true}))
    };
    let user_session = begin(json!({"expiresIn": 3}));
    let agent_session = begin(json!({"expiresIn": 3, "agent": "ci"}));
    let audit_entry = wait_for_some("a session ends", || {
        ara.hub
            .api
            .call_ok("audit.list", json!({"action": "session.end"}))
            .get(0)
            .cloned()
    });
    assert_eq!(
        [&audit_entry["session"], &audit_entry["subject"]],
        [&agent_session.id, "its token expired"]
    );
    assert_eq!(
        pluck_field(&ara.hub.api.call_ok("session.list", json!({})), "id"),
        [&user_session.id]
    );
}

#[test]
fn the_policy_list_can_be_filtered_by_user() {
    let hub = Hub::start(&[]);
    for user in ["one", "other"] {
        hub.add_user(user, "member");
        hub.home.run_ok(&["policy", "set", "read", "--user", user]);
    }
    assert_eq!(
        pluck_field(&hub.home.run_json(&["policy", "--user", "one"]), "id"),
        ["agent/*/*", "human/*/*", "agent/one/*"]
    );
    assert_eq!(
        pluck_field(&hub.home.run_json(&["policy", "--humans"]), "id"),
        ["human/*/*"]
    );
}

#[test]
fn revoking_a_token_ends_the_sessions_in_which_it_started_work() {
    let ara = Ara::start();
    let used_session = ara.begin_session("used");
    let read_session = ara.begin_session("looked at");
    let second_client = ara.hub.create_token(json!({}));
    let via_second_client = |session: &Session| Session {
        api: second_client.clone(),
        ..session.clone()
    };
    via_second_client(&used_session).start_process("sleep 600");
    via_second_client(&read_session).get_status();
    ara.hub
        .api
        .call_ok("token.revoke", json!({"token": second_client.token}));
    assert_eq!(
        pluck_field(&ara.hub.api.call_ok("session.list", json!({})), "id"),
        [&read_session.id]
    );
}

#[test]
fn an_admin_can_end_a_members_session_without_seeing_its_label() {
    let hub = Hub::start(&[]);
    let session = hub
        .add_user("member", "member")
        .begin_session(json!({"client": "coder", "label": "private plans"}));
    let sessions = hub.home.run_json(&["user", "sessions", "member"]);
    assert_eq!(sessions[0]["id"], session.id, "{sessions}");
    assert!(!sessions.to_string().contains("private"), "{sessions}");
    hub.home.run_ok(&["user", "end", &session.id]);
    assert_eq!(
        expect_error_code(session.call("session.status", json!({}))),
        Code::NoSession
    );
}

#[test]
fn a_firm_rule_follows_a_renamed_project() {
    let ara = Ara::start();
    ara.hub
        .home
        .run_ok(&["policy", "set", "all", "--project", "demo"]);
    ara.device.run_ok(&["project", "add", "--name", "guarded"]);
    ara.hub
        .home
        .run_ok(&["policy", "set", "read", "--project", "guarded", "--firm"]);
    for (setup_args, name) in [
        (&["status"][..], "demo"),
        (&["project", "remove", "demo"], "added again"),
    ] {
        ara.device.run_ok(setup_args);
        ara.device.run_ok(&["project", "add", "--name", name]);
        let begin_response = ara
            .hub
            .api
            .begin_session(json!({"client": "coder", "project": name, "brief": true}))
            .begin_response;
        assert_eq!(begin_response["granted"], json!(["read"]));
    }
}
