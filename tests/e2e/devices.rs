//! Enrollment, request signatures, key rotation and device administration.

use crate::harness::*;

#[test]
fn replayed_modified_or_unsigned_requests_are_rejected_across_a_restart() {
    let (mut ara, proxy) = Ara::start_with_proxy();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "KEY", "value": "hidden"}));
    ara.begin_session("coder").run_shell("true");
    ara.device.run_ok(&["agent", "rotate-key"]);
    ara.begin_session("coder").run_shell("true");
    let requests = proxy.get_requests();
    for route in ara_proto::device::ROUTES.iter().chain(&["poll"]) {
        assert!(
            requests.iter().any(|request| request.path.contains(route)),
            "no request to {route} was recorded"
        );
    }
    // Replaying a poll that has not reached the Hub would succeed, so the connection is closed
    // first.
    ara.start_agent();
    let first_new_index = proxy.get_requests().len();
    let session = ara.begin_session("coder");
    let carries_result =
        |request: &RecordedRequest| request.body_contains("a result on this connection");
    session.run_shell("echo a result on this connection");
    let requests = [
        requests,
        proxy
            .get_requests()
            .split_off(first_new_index)
            .into_iter()
            .filter(carries_result)
            .collect(),
    ]
    .concat();

    for restarted in [false, true] {
        for request in &requests {
            let modified_body = RecordedRequest {
                body: [&request.body[..], b" "].concat().into(),
                ..request.clone()
            };
            let modified_path = RecordedRequest {
                path: "/v1/device/report".into(),
                ..request.clone()
            };
            let mut unsigned = request.clone();
            unsigned.headers.remove("signature");
            for forged in [request.clone(), modified_body, modified_path, unsigned] {
                let error = forged.replay(&ara.hub.url);
                assert!(
                    [Code::BadSignature, Code::LinkLost, Code::RateLimited].contains(&error.code),
                    "{error}"
                );
            }
        }
        if !restarted {
            ara.hub.kill_and_restart();
        }
    }
    ara.begin_session("coder").write_file("a", "");
}

#[test]
fn an_invitation_is_limited_by_its_use_count_and_expiry() {
    let hub = Hub::start(&[]);
    let invite = |args: &[&str]| {
        expect_str(&hub.home.run_json(&[&["device", "invite"], args].concat())["token"]).to_owned()
    };
    let multi_use_token = invite(&["--uses", "2"]);
    let expired_token = invite(&["--expires-in", "1ms"]);
    let homes = [(); 3].map(|()| Home::new());
    homes[0].run_ok(&["enroll", &hub.url, "--token", &multi_use_token]);
    assert_eq!(
        homes[0]
            .run_error(&["enroll", &hub.url, "--token", &multi_use_token])
            .code,
        Code::AlreadyExists
    );
    homes[1].run_ok(&["enroll", &hub.url, "--token", &multi_use_token]);
    let revoked_token = invite(&[]);
    let invitations = hub.home.run_json(&["device", "invitations"]);
    assert_eq!(pluck_field(&invitations, "uses"), [1]);
    hub.home
        .run_ok(&["device", "uninvite", expect_str(&invitations[0]["id"])]);
    for token in [
        &multi_use_token,
        &expired_token,
        &revoked_token,
        &hub.api.token,
        "arainv_guess",
    ] {
        assert_eq!(
            homes[2]
                .run_error(&["enroll", &hub.url, "--token", token])
                .code,
            Code::BadInvitation
        );
    }
    assert_eq!(
        homes[2].run_error(&["agent", "run"]).code,
        Code::NotEnrolled
    );
    assert_eq!(
        pluck_field(&hub.home.run_json(&["device", "list"]), "state"),
        ["offline", "offline"]
    );
    assert_no_file_contains(&hub.home.ara_dir, &multi_use_token);
}

#[test]
fn a_device_gets_no_work_until_it_is_approved() {
    let hub = Hub::start(&[]);
    let device = Home::new();
    let invitation = hub.home.run_json(&["device", "invite", "--approval"]);
    device.run_ok(&[
        "enroll",
        &hub.url,
        "--token",
        expect_str(&invitation["token"]),
        "--name",
        "new",
    ]);
    device.run_ok(&["project", "add"]);
    let _agent = device.spawn(&["agent", "run"]);
    device.wait_for_agent_state("pending");
    assert_eq!(
        hub.home.run_error(&["query", "file.list"]).code,
        Code::AwaitingApproval
    );
    hub.home.run_ok(&["device", "approve", "new"]);
    device.wait_for_agent_state("online");
    hub.home.run_ok(&["query", "file.list"]);
}

#[test]
fn a_managed_device_enrolls_from_its_profile() {
    let hub = Hub::start(&[]);
    let device = Home::new();
    let profile = device.root_dir.join("ara.agent.plist");
    let _agent = device.spawn(&[
        "agent",
        "run",
        "--service",
        "--managed",
        profile.to_str().unwrap(),
    ]);
    wait_until_eq(
        "the agent reports that it is not enrolled",
        || device.run_json(&["status"])["state"].clone(),
        "notEnrolled",
    );
    let token = hub.home.run_json(&["device", "invite"])["token"].take();
    let settings = [
        ("URL", hub.url.as_str()),
        ("Invitation", expect_str(&token)),
        ("Name", "managed"),
    ];
    let entries = settings
        .map(|(key, value)| format!("<key>{key}</key><string>{value}</string>"))
        .concat();
    // Deliver the profile atomically, as the system does.
    let temp_path = profile.with_extension("draft");
    std::fs::write(
        &temp_path,
        format!(r#"<?xml version="1.0"?><plist version="1.0"><dict>{entries}</dict></plist>"#),
    )
    .unwrap();
    std::fs::rename(temp_path, profile).unwrap();
    wait_until_eq(
        "the device is online",
        || hub.home.run_json(&["device", "list"])[0]["state"].clone(),
        "online",
    );
}

#[test]
fn revoking_a_device_permanently_ends_its_commands_and_credentials() {
    let mut ara = Ara::start();
    ara.hub.api.call_ok(
        "secret.set",
        json!({"name": "DEPLOY_KEY", "value": "hidden"}),
    );
    let session = ara.begin_session("coder");
    let device_token = ara.device.run_json(&["token", "create"]);
    let device_invitation = ara.device.run_json(&["device", "invite"]);
    let (revoked, running) = std::thread::scope(|scope| {
        let running = scope
            .spawn(|| session.apply("shell.run", json!({"command": "touch started; sleep 600"})));
        wait_for_path(ara.get_path("started"));
        let worker = ara.get_worker_pid();
        let revoked = ara.hub.home.run_json(&["device", "revoke", "laptop"]);
        wait_for_exit(worker);
        (revoked, running.join().unwrap())
    });
    assert_eq!(revoked["state"], "revoked");
    assert_eq!(revoked["secrets"], json!(["demo/DEPLOY_KEY"]));
    assert_eq!(expect_error_code(running), Code::DeviceRevoked);
    assert_eq!(
        expect_error_code(session.call("session.status", json!({}))),
        Code::DeviceRevoked
    );
    assert_eq!(ara.agent.as_mut().unwrap().wait().code(), Some(1));
    assert_eq!(
        ara.device.run_json(&["agent", "status"])["state"],
        "revoked"
    );
    assert_eq!(ara.device.run_json(&["status"])["state"], "revoked");
    assert_eq!(ara.hub.api.call_ok("project.list", json!({})), json!([]));
    assert_eq!(
        ara.device.run_error(&["agent", "run"]).code,
        Code::DeviceRevoked
    );
    assert_eq!(
        ara.device.run_error(&["device", "list"]).code,
        Code::NotSignedIn
    );
    assert_eq!(
        expect_error_code(
            ara.hub
                .api
                .with_token(expect_str(&device_token["token"]))
                .call("user.me", json!({}))
        ),
        Code::NotSignedIn
    );
    assert_eq!(
        ara.hub
            .home
            .run_error(&["device", "approve", "laptop"])
            .code,
        Code::DeviceRevoked
    );

    let enroll_error = Home::new().run_error(&[
        "enroll",
        &ara.hub.url,
        "--token",
        expect_str(&device_invitation["token"]),
    ]);
    assert_eq!(enroll_error.code, Code::BadInvitation);

    // The owner can still review the history offline, and can enroll again.
    assert_eq!(
        ara.device.run_json(&["history", "--offline"])["transactions"][0]["paths"],
        json!(["started"])
    );
    let invitation = ara.hub.home.run_json(&["device", "invite"]);
    ara.device.run_ok(&[
        "enroll",
        &ara.hub.url,
        "--token",
        expect_str(&invitation["token"]),
    ]);
    ara.start_agent();
    ara.begin_session("coder").write_file("a", "");
}

#[test]
fn a_paused_device_rejects_calls_until_it_is_resumed() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.device.run_ok(&["agent", "pause"]);
    assert_eq!(ara.hub.get_device_state("laptop"), "paused");
    assert_eq!(
        expect_error_code(session.query("file.list", json!({}))),
        Code::DevicePaused
    );
    ara.device.run_ok(&["agent", "resume"]);
    session.write_file("a", "");
}

#[test]
fn the_scope_ceiling_overrides_the_hubs_grants() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.device.run_ok(&["agent", "ceiling", "read"]);
    assert_eq!(
        expect_error_code(session.apply("file.write", json!({"path": "b", "content": ""}))),
        Code::MissingScope
    );
    assert_eq!(
        ara.begin_session_with(json!({"author": "human:owner"}))
            .begin_response["granted"],
        json!(["read"])
    );
    assert_eq!(
        expect_error_code(session.call("session.grant", json!({"scopes": ["net"]}))),
        Code::ScopeDenied
    );
}

#[test]
fn a_command_interrupted_by_a_pause_is_not_reported_as_not_started() {
    let ara = Ara::start();
    let mut client =
        ara.device
            .spawn(&["do", "shell.run", "-p", "command=echo started; sleep 600"]);
    assert_eq!(client.read_line(), "started\n");
    ara.device.run_ok(&["agent", "pause"]);
    assert!(!client.wait().success(), "{}", client.read_log());
    assert!(
        !client.read_log().contains("ARA2104"),
        "{}",
        client.read_log()
    );
}

#[test]
fn an_interrupted_key_rotation_leaves_a_working_key() {
    let (mut ara, proxy) = Ara::start_with_proxy();
    for action in [ProxyAction::DropRequest, ProxyAction::DropResponse] {
        proxy.set_rule(move |request| {
            if request.path.ends_with("rotate") {
                action
            } else {
                ProxyAction::Forward
            }
        });
        assert_eq!(
            ara.device.run_error(&["agent", "rotate-key"]).code,
            Code::HubUnreachable
        );
        ara.begin_session("coder").write_file("a", "");
        ara.start_agent();
    }
    proxy.set_rule(|_| ProxyAction::Forward);
    ara.device.run_ok(&["agent", "rotate-key"]);
    ara.begin_session("coder").write_file("b", "");
}

#[test]
fn a_newer_agent_with_the_same_key_replaces_the_older() {
    let mut ara = Ara::start();
    assert_eq!(
        ara.device.run_error(&["agent", "run"]).code,
        Code::AlreadyRunning
    );
    let cloned_home = Home::new();
    run_command(
        cloned_home
            .build_command("sh")
            .args([
                "-c",
                r#"mkdir "$ARA_HOME" && cp -R "$0/device" "$ARA_HOME""#,
            ])
            .arg(&ara.device.ara_dir),
    )
    .expect_success();
    let session = ara.begin_session("coder");
    let api = ara.hub.api.clone();
    let turn = session.build_turn(
        "shell.run",
        json!({"command": "echo ran >> count; sleep 600"}),
    );
    let (_newer_agent, interrupted_result) = std::thread::scope(|scope| {
        let running = scope.spawn(|| api.try_call("apply", &turn, Some("key")).unwrap());
        wait_for_nonempty_file(ara.get_path("count"));
        (
            cloned_home.spawn(&["agent", "run"]),
            running.join().unwrap(),
        )
    });
    let older_agent = ara.agent.as_mut().unwrap();
    assert_eq!(older_agent.wait().code(), Some(1));
    assert!(older_agent.read_log().contains("ARA2109"));
    assert_eq!(
        [
            expect_error_code(interrupted_result),
            expect_error_code(api.try_call("apply", &turn, Some("key")).unwrap())
        ],
        [Code::Interrupted; 2]
    );
    session.run_shell("echo served >> count");
    assert_eq!(ara.read_file("count"), "ran\nserved\n");
}

#[test]
fn project_add_rejects_unsuitable_directories() {
    let ara = Ara::start();
    ara.write_file("inner/file", "");
    let device = &ara.device;
    let to_string = |path: &std::path::Path| path.to_str().unwrap().to_owned();
    for directory in [
        "/".into(),
        to_string(&device.user_dir),
        to_string(&device.root_dir),
        to_string(&device.ara_dir),
        "inner".into(),
        "inner/file".into(),
        "nope".into(),
    ] {
        assert_eq!(
            device.run_error(&["project", "add", &directory]).code,
            Code::BadProject,
            "{directory}"
        );
    }
    assert_eq!(
        pluck_field(&device.run_json(&["project", "list"]), "name"),
        ["demo"]
    );
}

#[test]
fn a_device_can_switch_to_a_new_hub_address() {
    let mut ara = Ara::start();
    let id = ara.device.run_json(&["agent", "status"])["id"].take();
    let old_url = ara.hub.url.clone();
    let other_hub = Hub::start(&[]);
    assert_eq!(
        ara.device.run_error(&["enroll", &other_hub.url]).code,
        Code::BadSignature
    );
    assert_eq!(ara.device.run_json(&["status"])["url"], old_url);

    ara.device.run_ok(&["enroll", "--allow-http"]);
    ara.hub.process = None;
    ara.hub.port = ReservedPort::new();
    ara.hub.start_server();
    ara.device.run_ok(&["enroll", &ara.hub.url]);
    assert_eq!(
        find_files_containing(&ara.device.ara_dir, "allow_http = true").len(),
        2
    );
    ara.hub.wait_for_device_state("laptop", "online");
    assert_eq!(
        pluck_field(&ara.device.run_json(&["device", "list"]), "id"),
        [&id]
    );
    ara.device.run_ok(&["login", "--token", &ara.hub.api.token]);

    ara.device.run_ok(&["agent", "pause"]);
    let invitation = ara.hub.api.call_ok("device.invite", json!({}));
    ara.device.run_ok(&[
        "enroll",
        "--force",
        "--token",
        expect_str(&invitation["token"]),
    ]);
    assert_eq!(ara.device.run_json(&["agent", "status"])["paused"], true);
}

#[test]
fn concurrent_key_rotations_all_succeed() {
    let ara = Ara::start();
    for mut rotation in [(); 4].map(|()| ara.device.spawn(&["agent", "rotate-key"])) {
        assert!(rotation.wait().success());
    }
    assert_eq!(ara.begin_session("agent").run_shell_ok("echo in"), "in\n");
}

#[test]
fn a_stale_settings_report_is_ignored() {
    let mut ara = Ara::start();
    ara.agent = None;
    let settings = ara.device.ara_dir.join("device/settings.toml");
    let other_dir = ara.device.root_dir.join("other");
    let stale_settings = std::fs::read(&settings).unwrap();
    std::fs::create_dir(&other_dir).unwrap();
    ara.device
        .run_ok(&["project", "add", other_dir.to_str().unwrap()]);
    std::fs::write(&settings, stale_settings).unwrap();
    let count_projects =
        |ara: &Ara| pluck_field(&ara.hub.api.call_ok("project.list", json!({})), "name").len();

    ara.device.run_ok(&["agent", "resume"]);
    assert_eq!(count_projects(&ara), 2);
    // At startup, settings with an older revision are treated as restored, not as stale.
    ara.start_agent();
    assert_eq!(count_projects(&ara), 1);
}
