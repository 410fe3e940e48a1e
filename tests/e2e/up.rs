//! Single-machine mode: starting and stopping Ara, and managing its projects.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn up_starts_only_missing_daemons_and_down_stops_them_all() {
    let home = Home::new();
    assert_eq!(
        home.run_error(&["query", "file.list"]).code,
        Code::HubUnreachable
    );
    let up = home.run_json(&["up", "--detach", "--listen", "127.0.0.1:0"]);
    assert_eq!(up["project"], "demo");
    let initial_status = home.run_json(&["status"]);
    assert_eq!(initial_status["url"], up["url"]);
    assert!(home.run_ok(&["up", "--detach"]).contains("ara undo"));
    assert!(home.run_ok(&["up"]).contains("running already"));
    assert_eq!(home.run_json(&["status"])["pids"], initial_status["pids"]);
    assert_eq!(initial_status["user"]["name"], "owner");

    home.run_ok(&["do", "shell.run", "-p", "command=echo hi > hi.txt"]);
    assert!(home.run_ok(&["diff"]).contains("+hi"));
    for daemon in ["server", "agent"] {
        send_signal(expect_pid(&initial_status["pids"][daemon]), Signal::KILL);
        wait_until(
            "the daemon is reported as stopped",
            || home.run_json(&["status"]),
            |status| expect_field(&status["pids"], daemon).is_null(),
        );
        assert_eq!(home.run_json(&["up", "--detach"])["device"], up["device"]);
    }
    home.run_ok(&["undo", "--undo-unsure", "hi.txt"]);
    assert!(read_tree(&home.project_dir).is_empty());

    let pids = home.run_json(&["status"])["pids"].take();
    home.run_ok(&["down"]);
    for process in [&pids["server"], &pids["agent"], &pids["workers"][0]] {
        wait_for_exit(expect_pid(process));
    }
    assert_eq!(
        home.run_json(&["status"])["pids"],
        json!({"server": null, "agent": null, "workers": []})
    );
}

#[test]
fn foreground_up_supervises_its_daemons_until_ctrl_c() {
    let home = Home::new();
    let mut up = home.spawn(&["up", "--json", "--listen", "127.0.0.1:0"]);
    assert!(up.read_line().contains("\"url\""));
    let agent = home.run_json(&["status"])["pids"]["agent"].take();
    send_signal(expect_pid(&agent), Signal::KILL);
    wait_until(
        "a new agent runs",
        || home.run_json(&["status"])["pids"]["agent"].take(),
        |new_agent| !new_agent.is_null() && *new_agent != agent,
    );
    up.send_signal(Signal::INT);
    assert!(up.wait().success());
    assert_eq!(
        home.run_json(&["status"])["pids"],
        json!({"server": null, "agent": null, "workers": []})
    );
}

#[test]
fn a_port_in_use_is_rejected() {
    let home = Home::new();
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    assert_eq!(
        home.run_error(&["up", "--detach", "--listen", &address])
            .code,
        Code::AddressInUse
    );
    assert_eq!(
        home.run_error(&["server", "--listen", &address]).code,
        Code::AddressInUse
    );
    assert_null(&home.run_json(&["status"])["pids"], "server");
}

#[test]
fn plain_http_outside_loopback_is_rejected() {
    let home = Home::new();
    assert_eq!(
        home.run_error(&["server", "--listen", "0.0.0.0:0"]).code,
        Code::NeedsTls
    );
    for command in ["enroll", "login"] {
        assert_eq!(
            home.run_error(&[command, "http://hub.invalid", "--token", "x"])
                .code,
            Code::NeedsTls
        );
    }
    assert_null(&home.run_json(&["status"])["pids"], "server");
}

#[test]
fn up_outside_a_project_serves_the_registered_projects() {
    let home = Home::new();
    let run_up_in_home_dir = || {
        run_command(
            home.build_ara_command(&["up", "--detach"])
                .current_dir(&home.user_dir),
        )
    };
    assert!(run_up_in_home_dir().stderr.contains("ARA1902"));
    home.run_ok(&["up", "--detach"]);
    home.run_ok(&["down"]);
    assert!(home.run_ok(&["status"]).contains("`ara up`"));
    assert!(
        run_up_in_home_dir()
            .expect_success()
            .contains("with 1 project")
    );
    assert_eq!(home.run_json(&["query", "file.list"])["files"], json!([]));
}

#[test]
fn an_mcp_client_restarts_ara_after_a_crash_but_not_after_down() {
    let home = Home::new();
    let mut agent = McpClient::connect(&home, "agent");
    let mut write = |path| agent.apply("file.write", json!({"path": path, "content": ""}));
    write("first").unwrap();
    home.run_ok(&["down"]);
    assert!(write("refused").unwrap_err().message.contains("stopped it"));
    assert_null(&home.run_json(&["status"])["pids"], "server");
    assert!(!home.project_dir.join("refused").exists());

    home.run_ok(&["up", "--detach"]);
    write("second").unwrap();
    for daemon in ["server", "agent"] {
        let process = expect_pid(&home.run_json(&["status"])["pids"][daemon]);
        send_signal(process, Signal::TERM);
        wait_for_exit(process);
        write(daemon).unwrap();
    }

    home.run_ok(&["down"]);
    McpClient::connect(&home, "later").call_session_tool(json!({"action": "status"}));
}

#[test]
fn a_moved_project_keeps_its_sessions_and_history() {
    let mut ara = Ara::start();
    ara.write_file("kept.txt", "mine\n");
    let session = ara.begin_session("agent");
    session.run_shell_ok("echo theirs >> kept.txt; touch new.txt");
    let old_dir = ara.get_path("");
    let new_dir = ara.device.root_dir.join("renamed");
    assert_eq!(
        ara.device
            .run_error(&["project", "move", "demo", "/usr/share"])
            .code,
        Code::BadProject
    );
    std::fs::rename(&old_dir, &new_dir).unwrap();
    ara.device.project_dir = new_dir;

    // The first iteration uses the worker that had the directory open, and the second a new one.
    for _ in 0..2 {
        let error = session.query("file.list", json!({})).unwrap_err();
        assert_eq!(error.code, Code::NoSuchProject, "{error}");
        assert!(
            error.hint.to_string().contains("ara project move"),
            "{error}"
        );
        ara.start_agent();
    }
    assert!(ara.device.run_ok(&["status"]).contains("does not exist"));
    assert_eq!(ara.device.run(&["doctor"]).status, 1);

    assert!(
        ara.device
            .run(&["project", "add"])
            .stderr
            .contains("ara project move")
    );
    ara.device.run_ok(&["history"]);
    assert_eq!(
        ara.device.run_error(&["project", "move", "demo"]).code,
        Code::AlreadyExists
    );
    ara.device.run_ok(&["project", "remove", "renamed"]);
    ara.device.run_ok(&["project", "move", "demo"]);
    assert_eq!(session.run_shell_ok("ls"), "kept.txt\nnew.txt\n");
    session.call_ok(
        "session.rollback",
        json!({"undoUnsure": ["kept.txt", "new.txt"]}),
    );
    assert_eq!(ara.read_file("kept.txt"), "mine\n");
    assert_eq!(ara.read_tree().len(), 1);
}

#[test]
fn an_installed_client_is_restricted_to_its_project() {
    let home = Home::new();
    let other_dir = home.root_dir.join("other");
    std::fs::create_dir(&other_dir).unwrap();
    home.run_ok(&["up", "--detach"]);
    home.run_ok(&["project", "add", other_dir.to_str().unwrap()]);
    let other_session = home.run_json(&[
        "session",
        "begin",
        "-p",
        "client=agent",
        "--project",
        "other",
    ])["session"]
        .take();
    for (client, file) in [("cursor", ".cursor/mcp.json"), ("claude-code", ".mcp.json")] {
        home.run_ok(&["mcp", "install", client, "--write"]);
        let settings: Value =
            serde_json::from_slice(&std::fs::read(home.project_dir.join(file)).unwrap()).unwrap();
        assert_eq!(
            settings["mcpServers"]["ara"]["args"],
            json!(["mcp", "--one-project", "--project=demo"])
        );
    }
    for args in [
        &["mcp", "--one-project"][..],
        &["mcp", "--one-project", "--project=demo"],
    ] {
        let mut agent = McpClient::connect_with_args(&home, "agent", args);
        let mut list = |field: &str, value: Value| {
            agent.call("ara_query", json!({"query": "file.list", field: value}))
        };
        list("project", "demo".into()).unwrap();
        assert_eq!(
            expect_error_code(list("project", "other".into())),
            Code::Forbidden
        );
        assert_eq!(
            expect_error_code(list("session", other_session.clone())),
            Code::NoSession
        );
        assert_eq!(
            expect_error_code(agent.call(
                "ara_session",
                json!({"action": "begin", "project": "other"})
            )),
            Code::Forbidden
        );
        assert_eq!(
            agent.call_session_tool(json!({"action": "begin"}))["project"],
            "demo"
        );
    }
}

#[test]
fn a_home_can_switch_to_a_team_hub_and_back() {
    let mut home = Home::new();
    let team_hub = Hub::start(&[]);
    home.run_ok(&["up", "--detach"]);
    home.run_ok(&["do", "file.write", "-p", "path=early.txt", "-p", "content="]);
    let invitation = team_hub.api.call_ok("device.invite", json!({}));
    home.run_ok(&[
        "enroll",
        &team_hub.url,
        "--force",
        "--name",
        "laptop",
        "--token",
        expect_str(&invitation["token"]),
    ]);
    team_hub.wait_for_device_state("laptop", "online");
    assert!(
        home.run(&["doctor"])
            .stdout
            .contains(&format!("ara login {}", team_hub.url))
    );
    assert_eq!(
        home.run_error(&["up", "--detach"]).code,
        Code::AlreadyExists
    );
    home.run_ok(&["login", "--token", &team_hub.api.token]);

    let registered_dir =
        std::mem::replace(&mut home.project_dir, home.root_dir.join("unregistered"));
    std::fs::create_dir(&home.project_dir).unwrap();
    let result =
        McpClient::connect(&home, "agent").apply("file.write", json!({"path": "a", "content": ""}));
    assert_eq!(expect_error_code(result), Code::NoSuchProject);
    home.project_dir = registered_dir;

    home.run_ok(&["device", "revoke", "laptop"]);
    home.wait_for_agent_state("revoked");
    home.run_ok(&["logout"]);
    home.run_ok(&["server", "login"]);
    home.run_ok(&["up", "--detach"]);
    home.run_ok(&["undo"]);
    assert!(read_tree(&home.project_dir).is_empty());
}
