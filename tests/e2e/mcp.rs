//! MCP, over stdio through `ara mcp` and over HTTP at `/mcp`.

use crate::harness::*;

#[test]
fn the_first_call_starts_ara_and_begins_a_persistent_session() {
    let home = Home::new();
    std::fs::write(home.project_dir.join("a.txt"), "one\n").unwrap();
    let before = read_tree(&home.project_dir);
    let mut client = McpClient::connect(&home, "level-designer");
    let tools = client.request("tools/list", json!({}))["result"]["tools"].take();
    assert_eq!(
        pluck_field(&tools, "name"),
        ["ara_session", "ara_apply", "ara_query", "ara_describe"]
    );

    client
        .apply(
            "file.edit",
            json!({"path": "a.txt", "old": "one", "new": "two"}),
        )
        .unwrap();
    let status = client.call_session_tool(json!({"action": "status"}));
    assert_eq!(status["author"], "agent:level-designer");
    assert_eq!(status["turnCount"], 1);

    // The session survives both the connection and a Hub restart.
    drop(client);
    home.run_ok(&["down"]);
    let mut client = McpClient::connect(&home, "level-designer");
    client.call_session_tool(json!({"action": "open", "session": status["session"]}));
    client.call_session_tool(json!({"action": "rollback"}));
    assert_eq!(read_tree(&home.project_dir), before);
}

#[test]
fn each_connection_has_its_own_implicit_session() {
    let ara = Ara::start();
    let mut reviewer = McpClient::connect(&ara.device, "same");
    let mut other_client = McpClient::connect(&ara.device, "same");
    let begin_response =
        reviewer.call_session_tool(json!({"action": "begin", "scopes": ["read"], "label": null}));
    let write_args = json!({"path": "a.txt", "content": "a"});
    assert_eq!(
        expect_error_code(reviewer.apply("file.write", write_args.clone())),
        Code::MissingScope
    );
    other_client.apply("file.write", write_args).unwrap();
    assert_eq!(
        reviewer.call_session_tool(json!({"action": "diff"}))["changes"],
        json!([])
    );

    reviewer.call_session_tool(json!({"action": "end"}));
    assert_eq!(
        expect_error_code(reviewer.call(
            "ara_session",
            json!({"action": "status", "session": begin_response["session"]})
        )),
        Code::NoSession
    );
}

#[test]
fn a_replacement_for_an_ended_session_gets_no_extra_scope() {
    let ara = Ara::start();
    let mut reviewer = McpClient::connect(&ara.device, "reviewer");
    reviewer.call_session_tool(json!({"action": "status"}));
    let first_session = reviewer.call_session_tool(json!({"action": "begin", "scopes": ["read"]}))
        ["session"]
        .take();
    ara.hub
        .api
        .call_ok("session.end", json!({"session": first_session}));
    let error = reviewer
        .apply("file.write", json!({"path": "a.txt", "content": "a"}))
        .unwrap_err();
    assert_eq!(error.code, Code::MissingScope, "{error}");
    assert!(
        error.hint.to_string().contains(expect_str(&first_session)),
        "{error}"
    );
    let status = reviewer.call_session_tool(json!({"action": "status"}));
    assert_eq!(status["granted"], json!(["read"]));
    assert_eq!(status.get("hint"), None);
    reviewer.call_session_tool(json!({"action": "end"}));
    reviewer
        .apply("file.write", json!({"path": "a.txt", "content": "a"}))
        .unwrap();
}

#[test]
fn an_mcp_client_is_always_an_agent() {
    let ara = Ara::start();
    let mut client = McpClient::connect(&ara.device, "coder");
    let human = ara.begin_session_with(json!({"author": "human:owner"}));
    let mut get_error_code = |arguments| expect_error_code(client.call("ara_session", arguments));
    assert_eq!(
        get_error_code(json!({"action": "begin", "author": "human:owner"})),
        Code::Forbidden
    );
    assert_eq!(
        get_error_code(json!({"action": "grant", "scopes": ["net"]})),
        Code::Forbidden
    );
    assert_eq!(
        get_error_code(json!({"action": "status", "session": human.id})),
        Code::NoSession
    );
}

#[test]
fn an_unknown_action_or_tool_is_rejected() {
    let ara = Ara::start();
    let mut client = McpClient::connect(&ara.device, "coder");
    assert_eq!(
        expect_error_code(client.call("ara_session", json!({"action": "rolback"}))),
        Code::BadArguments
    );
    assert_eq!(
        client.request("tools/call", json!({"name": "ara_grant"}))["error"]["code"],
        -32602
    );
}

#[test]
fn describe_lists_projects_targets_and_commands() {
    let ara = Ara::start();
    let mut client = McpClient::connect(&ara.device, "coder");
    let description = client.call("ara_describe", json!({})).unwrap();
    assert_eq!(pluck_field(&description["projects"], "name"), ["demo"]);
    assert_eq!(pluck_field(&description["targets"], "name"), ["laptop"]);
    assert!(pluck_field(&description["commands"], "name").contains(&&json!("shell.run")));
    assert_eq!(
        client
            .call("ara_describe", json!({"name": "file.move"}))
            .unwrap()["schema"]["required"],
        json!(["from", "to"])
    );
}

#[test]
fn a_long_command_responds_as_running_and_can_be_awaited() {
    let ara = Ara::start();
    let mut client = McpClient::connect(&ara.device, "coder");
    let command = json!({"cmd": "shell.run", "args": {"command": "until [ -e go ]; do sleep 0.02; done; echo over"}});
    let turn = client
        .call(
            "ara_apply",
            json!({"why": "Wait", "wait": 0.1, "commands": [command]}),
        )
        .unwrap();
    assert_eq!(turn["results"][0]["status"], "running");
    assert!(expect_str(&turn["hint"]).contains(expect_str(&turn["checkpoint"])));
    ara.write_file("go", "");
    let finished = client.call(
        "ara_query",
        json!({"query": "turn.wait", "args": {"checkpoint": turn["checkpoint"]}}),
    );
    assert_eq!(finished.unwrap()["results"][0]["stdout"], "over\n");
}

#[test]
fn the_http_endpoint_requires_a_token_and_binds_a_project() {
    let ara = Ara::start();
    let other_dir = ara.device.root_dir.join("other");
    std::fs::create_dir(&other_dir).unwrap();
    ara.device
        .run_ok(&["project", "add", other_dir.to_str().unwrap()]);
    let build_request = |arguments: Value| {
        let meta = json!({
            "io.modelcontextprotocol/protocolVersion": "2026-07-28",
            "io.modelcontextprotocol/clientCapabilities": {},
            "io.modelcontextprotocol/clientInfo": {"name": "remote", "version": "1"},
        });
        let params = json!({"name": "ara_session", "arguments": arguments, "_meta": meta});
        let headers = [
            ("accept", "application/json, text/event-stream"),
            ("mcp-protocol-version", "2026-07-28"),
            ("mcp-method", "tools/call"),
            ("mcp-name", "ara_session"),
        ];
        let mut request = get_http_client()
            .post(format!("{}/mcp", ara.hub.url))
            .json(&json!({"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}));
        for (name, value) in headers {
            request = request.header(name, value);
        }
        request
    };
    let build_authenticated_request =
        |arguments| build_request(arguments).bearer_auth(&ara.hub.api.token);
    let call = |arguments| {
        build_authenticated_request(arguments)
            .send()
            .unwrap()
            .json::<Value>()
            .unwrap()["result"]["structuredContent"]
            .take()
    };
    assert_eq!(
        build_request(json!({"action": "who"}))
            .send()
            .unwrap()
            .status(),
        401
    );
    assert_eq!(
        build_authenticated_request(json!({"action": "who"}))
            .header("origin", "http://elsewhere.invalid")
            .send()
            .unwrap()
            .status(),
        403
    );

    assert_eq!(call(json!({"action": "who"}))["error"]["code"], "ARA1901");
    let opened = call(json!({"action": "open", "project": "other"}));
    assert_eq!(opened["author"], "agent:remote");
    assert_eq!(
        call(json!({"action": "status"}))["session"],
        opened["session"]
    );
    assert_eq!(
        call(json!({"action": "status", "project": "demo"}))["project"],
        "demo"
    );
    assert_eq!(
        call(json!({"action": "status", "project": "demo", "session": opened["session"]}))["error"]
            ["code"],
        "ARA1803"
    );
}

#[test]
fn install_preserves_a_clients_other_settings() {
    let home = Home::new();
    let claude_path = home.project_dir.join(".mcp.json");
    let codex_path = home.user_dir.join(".codex/config.toml");
    assert_eq!(
        pluck_field(&home.run_json(&["mcp", "install"]), "id"),
        ["claude-code", "cursor", "codex", "opencode", "gemini"]
    );
    assert!(read_tree(&home.project_dir).is_empty());

    std::fs::write(
        &claude_path,
        "\u{feff}{\"mcpServers\": {\"other\": {\"command\": \"x\"}}}\r\n",
    )
    .unwrap();
    std::fs::create_dir(codex_path.parent().unwrap()).unwrap();
    std::fs::write(&codex_path, "# mine\nmodel = \"m\"\n").unwrap();
    for client in ["claude-code", "cursor", "codex", "codex"] {
        home.run_ok(&["mcp", "install", client, "--write"]);
    }
    let servers =
        serde_json::from_slice::<Value>(&std::fs::read(&claude_path).unwrap()).unwrap()["mcpServers"]
            .take();
    assert_eq!(servers["other"]["command"], "x");
    assert_eq!(servers["ara"]["args"], json!(["mcp", "--one-project"]));
    assert!(home.project_dir.join(".cursor/mcp.json").exists());
    let settings = std::fs::read_to_string(codex_path).unwrap();
    assert!(
        settings.starts_with("# mine\nmodel = \"m\"\n"),
        "{settings}"
    );
    assert_eq!(
        settings.matches("[mcp_servers.ara]").count(),
        1,
        "{settings}"
    );
}

#[test]
fn install_does_not_overwrite_invalid_settings() {
    let home = Home::new();
    let claude_path = home.project_dir.join(".mcp.json");
    std::fs::write(&claude_path, "{broken").unwrap();
    assert_eq!(
        home.run_error(&["mcp", "install", "claude-code", "--write"])
            .code,
        Code::BadArguments
    );
    assert_eq!(std::fs::read_to_string(claude_path).unwrap(), "{broken");
}

#[test]
fn a_call_interrupted_by_a_hub_crash_is_not_repeated() {
    let home = Home::new();
    let mut client = McpClient::connect(&home, "coder");
    let result = std::thread::scope(|scope| {
        let call = scope.spawn(|| {
            client.apply(
                "shell.run",
                json!({"command": "echo ran >> count; sleep 600"}),
            )
        });
        wait_for_path(home.project_dir.join("count"));
        send_signal(
            expect_pid(&home.run_json(&["status"])["pids"]["server"]),
            rustix::process::Signal::KILL,
        );
        call.join().unwrap()
    });
    assert!(
        result
            .unwrap_err()
            .hint
            .to_string()
            .contains("may have run")
    );
    assert_eq!(
        client.call_session_tool(json!({"action": "status"}))["turnCount"],
        1,
        "the next call must restart the Hub and find one turn"
    );
}

#[test]
fn an_unparsable_request_gets_an_error_response() {
    let home = Home::new();
    let mut client = McpClient::connect(&home, "cutter");
    for invalid_json in [
        r#""cut \ud83d""#.to_owned(),
        "[".repeat(200) + &"]".repeat(200),
        r#"{"id": 99, "a\"}": NaN}"#.to_owned(),
        "-Infinity".to_owned(),
    ] {
        let params = format!(r#"{{"name":"ara_apply","arguments":{{"why":{invalid_json}}}}}"#);
        let error = client.request("tools/call", &params)["error"].take();
        assert_eq!(error["code"], -32700, "{error}");
        assert!(expect_str(&error["message"]).contains("ARA1602"), "{error}");
    }
    assert_eq!(
        client.request("no/such", json!({}))["error"]["code"],
        -32601
    );
    assert_eq!(client.request("ping", json!({}))["result"], json!({}));
}
