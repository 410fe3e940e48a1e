//! What the model is sent: the session's facts, instruction files, results, options and messages.

use crate::harness::*;

#[test]
fn the_system_prompt_states_the_facts_of_the_session() {
    let ara = Ara::start();
    ara.run_script("git init -q -b trunk");
    ara.write_file("ara.toml", "[tasks.lint]\ncommand = \"true\"\n");
    ara.write_file("AGENTS.md", "Use tabs.");
    ara.write_file("CLAUDE.md", "Be brief.");
    let model = MockModel::start_with_tool_calls(&ara.hub, Vec::new());
    ara.device.run_ok(&["run", "Hello"]);
    let request = &model.get_requests()[0];
    let today = ara_proto::Timestamp::now().strftime("Date: %Y").to_string();
    let root = ara
        .get_path("")
        .canonicalize()
        .unwrap()
        .display()
        .to_string();
    let expected = [
        &today,
        std::env::consts::OS,
        &root,
        "branch trunk",
        "edit:code",
        "lint",
        "Use tabs.",
        "Be brief.",
    ];
    assert_contains_in_order(expect_str(&request["messages"][0]["content"]), expected);
    assert_eq!(expect_array(&request["tools"]).len(), 12);
}

#[test]
fn results_are_plain_text_and_bring_nested_instructions_once() {
    let ara = Ara::start();
    ara.write_file("web/AGENTS.md", "No jQuery.");
    ara.write_file("web/src/app.js", "say(\"hi\")\nexit()\n");
    let read = ("file_read", json!({"path": "web/src/app.js"}));
    let calls = vec![
        read.clone(),
        read,
        (
            "shell_run",
            json!({"command": "echo out; echo err >&2; exit 3"}),
        ),
        ("file_edit", json!({"path": "web/src/app.js"})),
    ];
    let model = MockModel::start_with_tool_calls(&ara.hub, calls);
    ara.device.run_ok(&["run", "Look"]);
    let results = model.get_tool_results();
    assert_eq!(
        results[0],
        format!(
            "{}\n\nThe project's web/AGENTS.md says:\n\nNo jQuery.",
            results[1]
        )
    );
    assert_eq!(results[1], "1\tsay(\"hi\")\n2\texit()");
    assert_eq!(results[2], "Exit status 3\nout\n[stderr]\nerr");
    assert!(
        results[3].contains("file_edit(") && !results[3].contains("file.edit"),
        "{}",
        results[3]
    );
}

#[test]
fn effort_extra_fields_and_headers_reach_the_provider() {
    let ara = Ara::start();
    let (sender, receiver) = std::sync::mpsc::channel();
    let handler = async move |headers: axum::http::HeaderMap, body: String| {
        sender
            .send((headers, serde_json::from_str::<Value>(&body).unwrap()))
            .unwrap();
        read_recorded_stream("anthropic-answer")
    };
    let url = serve_router(axum::Router::new().route("/v1/messages", axum::routing::post(handler)));
    let add = [
        "model",
        "add",
        "m",
        "--api",
        "anthropic",
        "--base-url",
        &url,
        "--model",
        "m",
    ];
    let extra = r#"{"cache_control": {"ttl": "1h"}, "thinking": null}"#;
    let options = [
        "--effort",
        "low",
        "--extra",
        extra,
        "--header",
        "X-Token: header-secret",
    ];
    let stderr = ara.device.run(&[&add[..], &options].concat()).stderr;
    assert!(stderr.contains("assumed to be 128000"), "{stderr}");
    ara.device.run_ok(&add);

    for (options, expected_effort) in [(&[][..], "low"), (&["--effort", "max"], "max")] {
        ara.device.run_ok(&[&["run", "Hello"], options].concat());
        let (headers, request) = receiver.recv().unwrap();
        assert_eq!(headers["x-token"], "header-secret");
        assert_eq!(request["output_config"]["effort"], expected_effort);
        assert_eq!(
            request["cache_control"],
            json!({"type": "ephemeral", "ttl": "1h"})
        );
        assert_eq!(request.get("thinking"), None);
    }
    assert!(
        !ara.device
            .run_json(&["model", "list"])
            .to_string()
            .contains("header-secret")
    );
    assert_no_file_contains(&ara.hub.home.root_dir, "header-secret");
    for options in [
        ["--extra", r#"{"messages": []}"#],
        ["--header", "Host: other"],
        ["--header", "no colon"],
    ] {
        assert_eq!(
            ara.device.run_error(&[&add[..], &options].concat()).code,
            Code::BadArguments
        );
    }
}

#[test]
fn command_output_streams_and_a_message_reaches_the_next_step() {
    let ara = Ara::start();
    let command = "echo early; until [ -e go ]; do sleep 0.1; done; echo late";
    let model = MockModel::start(&ara.hub, "chat", json!({}), move |index, _| match index {
        0 => ModelReply::from_tool_calls(&[("shell_run", json!({"command": command}))]),
        _ => ModelReply::from_recording("chat-answer"),
    });
    let mut client = ara.device.spawn(&["run", "Wait"]);
    assert!(client.read_line().starts_with("> shell_run"));
    assert_eq!(client.read_line().trim(), "early");

    let run = ara.device.run_json(&["run", "--list"])[0].take();
    let steered = ara.device.run_json(&[
        "run",
        "Use tabs",
        "--detach",
        "--session",
        expect_str(&run["session"]),
    ]);
    assert_eq!(steered["id"], run["id"]);
    ara.write_file("go", "");
    let mut lines = Vec::new();
    while !lines.contains(&"All done.".to_owned()) && lines.len() < 20 {
        lines.push(client.read_line().trim().to_owned());
    }
    assert_contains_in_order(&lines.join("\n"), ["late", "You: Use tabs", "All done."]);
    assert!(!lines.contains(&"early".to_owned()));
    let messages = &model.get_requests()[1]["messages"];
    assert_eq!(
        pluck_field(messages, "role"),
        ["system", "user", "assistant", "tool", "user"]
    );
    assert_eq!(messages[4]["content"], "Use tabs");
}

#[test]
fn a_message_sent_during_the_final_response_is_answered_by_the_same_run() {
    let ara = Ara::start();
    let (release, released) = std::sync::mpsc::channel::<()>();
    let released = std::sync::Mutex::new(released);
    let model = MockModel::start(&ara.hub, "chat", json!({}), move |_, _| {
        let _ = tokio::task::block_in_place(|| released.lock().unwrap().recv());
        ModelReply::from_recording("chat-answer")
    });
    let run = ara.hub.api.call_ok("run.start", json!({"prompt": "Hello"}));
    wait_until_eq("the model is called", || model.get_requests().len(), 1);
    ara.hub.api.call_ok(
        "run.start",
        json!({"prompt": "One more thing", "session": run["session"]}),
    );
    drop(release);
    assert_eq!(ara.wait_for_run_state(&run, "done")["id"], run["id"]);
    assert_eq!(
        model.get_requests()[1]["messages"][3]["content"],
        "One more thing"
    );
}
