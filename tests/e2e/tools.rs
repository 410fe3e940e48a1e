//! MCP tools as a model uses them: argument normalization, response truncation and implicit
//! sessions.

use crate::harness::*;

fn start_with_mcp_client() -> (Ara, McpClient) {
    let ara = Ara::start();
    let client = McpClient::connect(&ara.device, "coder");
    (ara, client)
}

#[track_caller]
fn assert_within_size_limit(response: Value) -> Value {
    assert!(
        response.to_string().len() < 50_000,
        "{} bytes",
        response.to_string().len()
    );
    response
}

#[test]
fn unambiguous_argument_mistakes_are_normalized() {
    let (ara, mut client) = start_with_mcp_client();
    let flattened_commands =
        json!([{"cmd": "shell.run", "command": "echo a > a.txt", "background": null}]);
    client
        .call(
            "ara_apply",
            json!({"why": "Test", "commands": flattened_commands.to_string(), "session": ""}),
        )
        .unwrap();
    for arguments in [
        json!({"query": "file.read", "path": "a.txt"}),
        json!({"query": "file.read", "args": r#"{"path": "a.txt"}"#}),
    ] {
        assert_eq!(
            client.call("ara_query", arguments).unwrap()["content"],
            "a\n"
        );
    }
    let checkpoint = client
        .call_session_tool(json!({"action": "checkpoint", "why": "Before b", "dryRun": false}));
    assert_eq!(checkpoint["label"], "Before b");
    client
        .apply("file.write", json!({"path": "b.txt", "content": ""}))
        .unwrap();
    client.call_session_tool(
        json!({"action": "session.rollback", "checkpoint": checkpoint["id"], "why": "Mistake"}),
    );
    assert_eq!(ara.read_tree().keys().collect::<Vec<_>>(), ["a.txt"]);
    client
        .call("ara_describe", json!({"name": "session.request"}))
        .unwrap();
}

#[test]
fn hints_refer_to_mcp_tools() {
    let (_ara, mut client) = start_with_mcp_client();
    for (tool, arguments, expected_hint) in [
        (
            "ara_query",
            json!({"query": "diff"}),
            "Call ara_session action \"diff\"",
        ),
        (
            "ara_session",
            json!({"action": "rollback", "all": true}),
            "Call ara_session action \"rollback\" with (to?",
        ),
        (
            "ara_session",
            json!({"action": "revert", "transaction": "tx_00000000"}),
            "the query history.list",
        ),
        (
            "ara_session",
            json!({"action": "status", "project": "nope"}),
            "`project`: demo",
        ),
    ] {
        let error = client.call(tool, arguments).unwrap_err();
        assert!(error.hint.to_string().contains(expected_hint), "{error}");
        assert!(!error.hint.to_string().contains("of?"), "{error}");
    }
    let request =
        client.call_session_tool(json!({"action": "request", "scopes": ["net"], "why": "Test"}));
    assert!(
        expect_str(&request["hint"])
            .contains(&format!("ara approve {}", expect_str(&request["id"])))
    );
}

#[test]
fn long_command_output_is_truncated_to_fit_a_models_context() {
    let (_ara, mut client) = start_with_mcp_client();
    let verbose_command =
        json!({"cmd": "shell.run", "args": {"command": "seq 50000; head -c 100000 /dev/zero >&2"}});
    let turn = assert_within_size_limit(
        client
            .call(
                "ara_apply",
                json!({"why": "Test", "commands": vec![verbose_command; 4]}),
            )
            .unwrap(),
    );
    let last_result = &turn["results"][3];
    assert_eq!(last_result["truncated"], true, "{last_result}");
    assert!(
        expect_str(&last_result["stdout"]).ends_with("\n50000\n"),
        "{last_result}"
    );
}

#[test]
fn a_long_change_list_is_truncated_and_paged() {
    let (_ara, mut client) = start_with_mcp_client();
    let create_many_files =
        "mkdir gen; for i in $(seq 600); do seq $i > gen/$i; done; echo short > a.txt";
    let turn = assert_within_size_limit(
        client
            .apply("shell.run", json!({"command": create_many_files}))
            .unwrap(),
    );
    assert_eq!(
        pluck_field(&turn["changes"], "path").len() as u64 + turn["moreChanges"].as_u64().unwrap(),
        601
    );
    assert!(expect_str(&turn["changes"][0]["diff"]).contains("+short"));
    let page = assert_within_size_limit(client.call_session_tool(json!({"action": "diff"})));
    let next_page = client.call_session_tool(json!({"action": "diff", "cursor": page["cursor"]}));
    assert_eq!(
        pluck_field(&page["changes"], "path").len()
            + pluck_field(&next_page["changes"], "path").len(),
        601
    );
}

#[test]
fn a_large_file_is_not_echoed_and_is_read_in_full_only_on_request() {
    let (ara, mut client) = start_with_mcp_client();
    let content = "line\n".repeat(20_000);
    let turn = client
        .apply(
            "file.write",
            json!({"path": "long.txt", "content": content}),
        )
        .unwrap();
    assert_eq!(turn["changes"][0]["path"], "long.txt");
    assert_eq!(turn["changes"][0].get("diff"), None);
    assert_eq!(ara.read_file("long.txt"), content);
    let mut read = |args| {
        client
            .call("ara_query", json!({"query": "file.read", "args": args}))
            .unwrap()
    };
    assert_eq!(
        assert_within_size_limit(read(json!({"path": "long.txt"})))["truncated"],
        true
    );
    assert_eq!(
        read(json!({"path": "long.txt", "limit": 100_000}))["content"],
        content
    );
}

#[test]
fn an_image_file_is_returned_as_image_content() {
    let (ara, mut client) = start_with_mcp_client();
    ara.write_file(
        "plot",
        [b"GIF89a\x10\0\x10\0".as_slice(), &[0; 90_000]].concat(),
    );
    let params =
        json!({"name": "ara_query", "arguments": {"query": "file.read", "args": {"path": "plot"}}});
    let content = client.request("tools/call", params)["result"]["content"].take();
    assert_eq!(content[1]["mimeType"], "image/gif");
    assert_eq!(expect_str(&content[1]["data"]).len(), 120_016);
    assert!(
        expect_str(&content[0]["text"]).len() < 100,
        "{}",
        content[0]
    );
}

#[test]
fn a_cancelled_call_stops_its_command() {
    let (ara, mut client) = start_with_mcp_client();
    let command = json!({"cmd": "shell.run", "args": {"command": "touch began; sleep 600"}});
    let request_id = client.send_request(
        "tools/call",
        json!({"name": "ara_apply", "arguments": {"why": "Test", "commands": [command]}}),
    );
    wait_for_path(ara.get_path("began"));
    client.send_notification("cancelled", json!({"requestId": request_id}));
    let session = ara.hub.api.call_ok("session.list", json!({}))[0]["id"].take();
    let params = json!({"session": session, "query": "process.list"});
    wait_until(
        "the command stops",
        || ara.hub.api.call_ok("query", params.clone()),
        |response| expect_field(&response["processes"][0], "status") != "running",
    );
}

#[test]
fn only_begin_and_open_change_the_default_project() {
    let (ara, mut client) = start_with_mcp_client();
    let other_dir = ara.device.root_dir.join("other");
    std::fs::create_dir(&other_dir).unwrap();
    ara.device
        .run_ok(&["project", "add", other_dir.to_str().unwrap()]);
    let get_project = |client: &mut McpClient| {
        client.call_session_tool(json!({"action": "status"}))["project"].take()
    };
    for _ in 0..2 {
        client
            .call(
                "ara_query",
                json!({"query": "file.list", "project": "other"}),
            )
            .unwrap();
        assert_eq!(get_project(&mut client), "demo");
    }
    client.call_session_tool(json!({"action": "open", "project": "other"}));
    client.call_session_tool(json!({"action": "end"}));
    assert_eq!(get_project(&mut client), "other");
    ara.device.run_ok(&["project", "remove", "other"]);
    assert_eq!(
        expect_error_code(client.apply("file.write", json!({"path": "a", "content": ""}))),
        Code::NoSuchProject
    );
}

#[test]
fn a_new_connection_is_told_about_the_agents_earlier_session() {
    let (ara, mut client) = start_with_mcp_client();
    client
        .apply("file.write", json!({"path": "a.txt", "content": "a"}))
        .unwrap();
    let status = client.call_session_tool(json!({"action": "status"}));
    assert_eq!(status["label"], "Test");
    let mut restarted = McpClient::connect(&ara.device, "coder");
    assert!(
        expect_str(&restarted.call_session_tool(json!({"action": "diff"}))["hint"])
            .contains(expect_str(&status["id"]))
    );
}

#[test]
fn an_agent_is_notified_when_its_changes_are_reverted() {
    let (ara, mut client) = start_with_mcp_client();
    client
        .apply("file.write", json!({"path": "a.txt", "content": "a"}))
        .unwrap();
    let status = client.call_session_tool(json!({"action": "status"}));
    ara.device.run_ok(&[
        "session",
        "rollback",
        "--session",
        expect_str(&status["id"]),
    ]);
    let turn = client
        .apply("file.write", json!({"path": "b.txt", "content": "b"}))
        .unwrap();
    assert_eq!(
        turn["notices"][0]["message"],
        "human:owner undid the changes of agent:coder to a.txt"
    );
    ara.device
        .run_ok(&["revert", expect_str(&turn["transaction"])]);
    assert!(
        expect_str(&client.call_session_tool(json!({"action": "status"}))["notices"][0]["message"])
            .ends_with("to b.txt")
    );
}

#[test]
fn a_connection_keeps_its_session_and_default_device_with_two_devices() {
    let (ara, mut client) = start_with_mcp_client();
    let desktop = ara.hub.enroll_device(&ara.hub.url, "desktop");
    let _agent = desktop.spawn(&["agent", "run"]);
    ara.hub.wait_for_device_state("desktop", "online");
    let mut confined =
        McpClient::connect_with_args(&ara.device, "confined", &["mcp", "--one-project"]);
    for client in [&mut client, &mut confined] {
        let session = client.call_session_tool(json!({"action": "status"}))["id"].take();
        ara.hub.api.call_ok(
            "session.move",
            json!({"session": session, "target": "desktop", "wait": 40}),
        );
        let status = client.call_session_tool(json!({"action": "status"}));
        assert_eq!(status["id"], session);
        assert_eq!(status["deviceName"], "desktop");
    }
    let mut other = McpClient::connect(&ara.device, "other");
    other.call_session_tool(json!({"action": "begin"}));
    other.call_session_tool(json!({"action": "end"}));
    assert_eq!(
        other.call_session_tool(json!({"action": "status"}))["deviceName"],
        "laptop"
    );
}

#[test]
fn a_blank_session_argument_selects_the_configured_session() {
    let ara = Ara::start();
    let session_id = ara.begin_session("coder").id;
    let mut client =
        McpClient::connect_with_args(&ara.device, "coder", &["mcp", "--session", &session_id]);
    for blank in [json!(""), Value::Null] {
        assert_eq!(
            client.call_session_tool(json!({"action": "status", "session": blank}))["id"],
            session_id
        );
    }
}

#[test]
fn a_missing_project_directory_is_reported_with_a_hint() {
    let (mut ara, mut client) = start_with_mcp_client();
    client.call_session_tool(json!({"action": "begin"}));
    let renamed = ara.device.root_dir.join("renamed");
    std::fs::rename(&ara.device.project_dir, &renamed).unwrap();
    ara.device.project_dir = renamed;
    let error = client
        .call("ara_query", json!({"query": "file.list"}))
        .unwrap_err();
    assert!(
        error.hint.to_string().contains("ara project move"),
        "{error}"
    );
}
