//! Runs: authorization, budgets, cancellation and output.

use crate::harness::*;

fn build_write_call(path: &str) -> (&'static str, Value) {
    ("file_write", json!({"path": path, "content": "x\n"}))
}

#[test]
fn a_run_prints_its_progress_diff_cost_and_rollback_command() {
    let ara = Ara::start();
    let prices = json!({"prices": {"input": 1000, "output": 5000, "cacheRead": 100}});
    let model = MockModel::start(&ara.hub, "chat", prices, |index, _| {
        ModelReply::from_recording(if index == 0 {
            "chat-call"
        } else {
            "chat-answer"
        })
    });
    let stdout = ara.device.run_ok(&["run", "Write a file"]);
    assert_contains_in_order(
        &stdout,
        [
            "Writing it.\n",
            "> file_write",
            "added a.txt",
            "All done.\n",
            "+é",
            "ara session rollback",
            "costing $0.2560",
        ],
    );

    let run = ara.device.run_json(&["run", "--list"])[0].take();
    let count_runs_in = |project| {
        ara.device
            .run_json(&["run", "--list", "--project", project])
            .as_array()
            .unwrap()
            .len()
    };
    assert_eq!(["demo", "other"].map(count_runs_in), [1, 0]);
    assert_eq!(
        ara.device
            .run_ok(&["run", "--attach", expect_str(&run["id"])]),
        stdout
    );
    let follow_up =
        ara.device
            .run_json(&["run", "Thanks", "--session", expect_str(&run["session"])]);
    assert!(ara.device.run_ok(&["audit"]).contains("Thanks"));
    assert_eq!(follow_up["machine"]["id"], run["machine"]["id"]);
    assert_eq!(
        pluck_field(&model.get_requests()[2]["messages"], "role"),
        ["system", "user", "assistant", "tool", "assistant", "user"]
    );
}

#[test]
fn invalid_or_unauthorized_tool_calls_return_errors_to_the_model() {
    let ara = Ara::start();
    ara.write_file("big.txt", "line\n".repeat(100_000));
    let calls = vec![
        build_write_call("a.txt"),
        ("shell_run", json!({"command": "touch b.txt"})),
        ("file_raed", json!({})),
        ("file_read", json!("{\"path\": ")),
        ("file_read", json!({"path": "big.txt"})),
    ];
    let model = MockModel::start_with_tool_calls(&ara.hub, calls);
    assert_eq!(
        ara.device.run_json(&["run", "Look", "--scopes", "read"])["state"],
        "done"
    );
    let offered_tools = model.get_requests()[0]["tools"].to_string();
    assert!(offered_tools.contains("file_read"));
    assert!(offered_tools.contains("session_rollback"));
    assert!(!offered_tools.contains("file_write"));
    let results = model.get_tool_results();
    for (result, expected) in results.iter().zip([
        "ARA1603",
        "ARA1603",
        "did you mean `file_read`",
        "is not JSON",
        "continue with line: 4881",
    ]) {
        assert!(result.contains(expected), "{result:.300}");
        assert!(result.len() < 50_000, "{result:.300}");
    }
    assert_eq!(results.len(), 5);
    assert_eq!(ara.read_tree().len(), 1);
}

#[test]
fn a_run_waits_for_a_scope_approval() {
    let ara = Ara::start();
    let build_request = |scope: &str| {
        (
            "session_request",
            json!({"scopes": [scope], "why": "To save my work"}),
        )
    };
    let model = MockModel::start_with_tool_calls(
        &ara.hub,
        vec![
            build_request("net"),
            build_request("edit:code"),
            build_write_call("a.txt"),
        ],
    );
    let run = ara
        .device
        .run_json(&["run", "Write", "--scopes", "read", "--detach"]);
    for (scope, decision) in [("net", &["--deny"][..]), ("edit:code", &[])] {
        wait_until_eq(
            "the run requests a scope",
            || ara.device.run_json(&["approve"])[0]["scopes"][0].clone(),
            scope,
        );
        ara.wait_for_run_state(&run, "waitingForApproval");
        ara.device
            .run_ok(&[&["approve", expect_str(&run["session"])], decision].concat());
    }
    ara.wait_for_run_state(&run, "done");
    assert!(model.get_tool_results()[0].contains("denied"));
    assert!(ara.get_path("a.txt").exists());
}

#[test]
fn queries_in_one_model_reply_run_concurrently() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let response = session
        .apply("shell.run", json!({"command": "cat", "background": true}))
        .unwrap();
    let process = response["results"][0]["process"].clone();
    let blocking_query = ("process_read", json!({"process": process, "wait": 40}));
    ara.write_file("second.txt", "");
    let read_query = ("file_read", json!({"path": "second.txt"}));
    MockModel::start(&ara.hub, "chat", json!({}), move |index, _| match index {
        0 => ModelReply::from_tool_calls(&[blocking_query.clone(), read_query.clone()]),
        _ => ModelReply::from_recording("chat-answer"),
    });
    let run = ara.hub.api.call_ok(
        "run.start",
        json!({"prompt": "Look", "session": session.id}),
    );
    wait_until(
        "the second query completes",
        || ara.hub.api.call_ok("hub.activity", json!({})).to_string(),
        |activity| activity.contains("second.txt"),
    );
    assert!(
        !ara.hub
            .api
            .call_ok("run.events", json!({"run": run["id"]}))
            .to_string()
            .contains("toolResult"),
        "the first query must still be waiting"
    );
    assert_eq!(
        expect_error_code(ara.hub.api.call(
            "run.start",
            json!({"prompt": "More", "session": session.id, "budget": {"tokens": 1}})
        )),
        Code::RunActive
    );
    session
        .apply("process.kill", json!({"process": process}))
        .unwrap();
    ara.wait_for_run_state(&run, "done");
}

#[test]
fn a_budget_is_enforced_when_the_provider_reports_no_usage() {
    let ara = Ara::start();
    let always_call_tool = |_, _: &Value| ModelReply::from_tool_calls(&[("file_list", json!({}))]);
    let model = MockModel::start(
        &ara.hub,
        "chat",
        json!({"prices": {"input": 100, "output": 100}}),
        always_call_tool,
    );
    for budget in ["20000", "$2"] {
        let initial_count = model.get_requests().len();
        let error = ara.device.run_error(&["run", "Go on", "--budget", budget]);
        assert_eq!(error.code, Code::BudgetSpent, "{error}");
        assert!(
            (2..10).contains(&(model.get_requests().len() - initial_count)),
            "{error}"
        );
        assert_eq!(get_error_details(&error)["usage"]["estimated"], true);
    }
}

#[test]
fn a_run_cannot_start_in_a_human_session() {
    let ara = Ara::start();
    MockModel::start_with_tool_calls(&ara.hub, Vec::new());
    let human = ara.begin_session_with(json!({"author": "human:owner"}));
    assert_eq!(
        expect_error_code(human.call("run.start", json!({"prompt": "Act as me"}))),
        Code::Forbidden
    );
}

#[test]
fn an_agent_needs_the_generate_scope_to_start_a_run() {
    let ara = Ara::start();
    MockModel::start_with_tool_calls(&ara.hub, Vec::new());
    assert_eq!(
        ara.device
            .run_error(&["run", "Spend", "--author", "agent:ci"])
            .code,
        Code::MissingScope
    );
    let agent = ara.hub.create_token(json!({"agent": "ci"}));
    assert!(
        agent
            .call("run.start", json!({"prompt": "Spend"}))
            .unwrap_err()
            .message
            .contains("`generate:$`")
    );
}

#[test]
fn a_cancelled_run_leaves_a_valid_transcript_for_the_next_run() {
    let ara = Ara::start();
    let model = MockModel::start(&ara.hub, "chat", json!({}), |index, _| match index {
        0 => ModelReply::from_tool_calls(&[
            ("shell_run", json!({"command": "touch started; sleep 600"})),
            build_write_call("never.txt"),
        ]),
        1 => ModelReply::Hang,
        _ => ModelReply::from_recording("chat-answer"),
    });
    let mut client = ara.device.spawn(&["run", "Wait"]);
    wait_for_path(ara.get_path("started"));
    client.send_signal(rustix::process::Signal::INT);
    assert_eq!(client.wait().code(), Some(130));
    let run = ara.device.run_json(&["run", "--list"])[0].take();
    assert_eq!(
        run["state"], "running",
        "the run must continue after its client exits"
    );
    assert_eq!(
        ara.device
            .run_json(&["run", "--cancel", expect_str(&run["id"])])["state"],
        "cancelled"
    );

    let second_run = ara.hub.api.call_ok(
        "run.start",
        json!({"prompt": "Again", "session": run["session"]}),
    );
    wait_until_eq(
        "the model receives a request",
        || model.get_requests().len(),
        2,
    );
    assert_eq!(
        ara.hub
            .api
            .call_ok("run.cancel", json!({"run": second_run["id"]}))["state"],
        "cancelled"
    );
    assert_eq!(
        pluck_field(&model.get_requests()[1]["messages"], "role"),
        ["system", "user", "assistant", "tool", "tool", "user"]
    );
    assert_eq!(
        ara.device
            .run_json(&["run", "Once more", "--session", expect_str(&run["session"])])["state"],
        "done"
    );
    assert!(!ara.get_path("never.txt").exists());
}

#[test]
fn a_budget_of_zero_is_rejected() {
    let ara = Ara::start();
    MockModel::start(&ara.hub, "chat", json!({}), |_, _| ModelReply::Hang);
    assert_eq!(
        expect_error_code(ara.hub.api.call(
            "run.start",
            json!({"prompt": "Go", "budget": {"tokens": 0}})
        )),
        Code::BadArguments
    );
}

#[test]
fn an_admin_can_cancel_another_users_run_without_seeing_its_prompt() {
    let ara = Ara::start();
    MockModel::start(&ara.hub, "chat", json!({}), |_, _| ModelReply::Hang);
    let run = ara
        .hub
        .api
        .call_ok("run.start", json!({"prompt": "Private"}));
    let admin = ara.hub.add_user("second", "admin");
    let cancelled_run = admin.call_ok("run.cancel", json!({"run": run["id"]}));
    assert_eq!(cancelled_run["state"], "cancelled");
    assert_eq!(cancelled_run["prompt"], "");
    assert_eq!(
        pluck_field(
            &admin.call_ok("audit.list", json!({"action": "run.end"})),
            "outcome"
        ),
        ["cancelled, 0 tokens"]
    );
}

#[test]
fn readding_a_model_keeps_omitted_settings_unless_the_host_changes() {
    let hub = Hub::start(&[]);
    // Returns whether the model has a key, has prices, and is the default.
    let add_model = |name: &str, host: &str, mut params: Value| {
        for (field, value) in [
            ("name", name),
            ("api", "chat"),
            ("baseUrl", host),
            ("model", "m"),
        ] {
            params[field] = value.into();
        }
        let model = hub.api.call_ok("model.add", params);
        (
            model["hasKey"] == true,
            model["prices"].is_object(),
            model["default"] == true,
        )
    };
    let [original_host, other_host] = &[(); 2].map(|()| serve_router(axum::Router::new()));
    add_model(
        "main",
        original_host,
        json!({"key": "key", "prices": {"input": 3, "output": 15}}),
    );
    assert_eq!(
        add_model("second", original_host, json!({})),
        (false, false, false)
    );
    assert_eq!(
        add_model("main", original_host, json!({"context": 64000})),
        (true, true, true)
    );
    assert_eq!(
        add_model("main", other_host, json!({})),
        (false, false, true)
    );
}

#[test]
fn a_follow_up_prompt_reports_a_rollback_to_the_model() {
    let ara = Ara::start();
    let model = MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("file_write", json!({"path": "a.txt", "content": "a"}))],
    );
    let session = ara.device.run_json(&["run", "Write"])["session"].take();
    ara.device
        .run_ok(&["session", "rollback", "--session", expect_str(&session)]);
    ara.device
        .run_ok(&["run", "--session", expect_str(&session), "Try again"]);
    assert!(
        model
            .get_requests()
            .last()
            .unwrap()
            .to_string()
            .contains("undid the changes of agent:ara to a.txt")
    );
}

#[test]
fn a_run_waiting_for_approval_fails_if_its_model_is_removed() {
    let ara = Ara::start();
    let request = json!({"scopes": ["net"], "why": "Test", "wait": 40});
    let model = MockModel::start_with_tool_calls(&ara.hub, vec![("session_request", request)]);
    let run = ara.hub.api.call_ok("run.start", json!({"prompt": "Ask"}));
    let approval = wait_for_some("the run requests a scope", || {
        ara.hub
            .api
            .call_ok("approval.list", json!({}))
            .get(0)
            .cloned()
    });
    let started_at = std::time::Instant::now();
    ara.wait_for_run_state(&run, "waitingForApproval");
    assert!(started_at.elapsed().as_secs() < 30);
    ara.hub.api.call_ok("model.remove", json!({"name": "chat"}));
    ara.hub.api.call_ok(
        "approval.decide",
        json!({"approval": approval["id"], "decision": "deny"}),
    );
    ara.wait_for_run_state(&run, "failed");
    assert_eq!(model.get_requests().len(), 1);
}

#[test]
fn a_run_cancelled_in_its_first_turn_can_be_rolled_back() {
    let ara = Ara::start();
    MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("shell_run", json!({"command": "touch a; sleep 600"}))],
    );
    let run = ara.hub.api.call_ok("run.start", json!({"prompt": "Go"}));
    wait_for_path(ara.get_path("a"));
    ara.hub.api.call_ok("run.cancel", json!({"run": run["id"]}));
    let checkpoint = wait_for_some("the run has a checkpoint", || {
        ara.hub.api.call_ok("run.list", json!({}))[0]["checkpoint"]
            .as_str()
            .map(str::to_owned)
    });
    ara.hub.api.call_ok(
        "session.rollback",
        json!({"session": run["session"], "to": checkpoint, "undoUnsure": ["a"]}),
    );
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_run_reports_its_denied_scopes() {
    let ara = Ara::start();
    let _model = MockModel::start_with_tool_calls(&ara.hub, vec![]);
    let stderr = ara
        .device
        .run(&["run", "Look", "--scopes", "read,net"])
        .stderr;
    assert!(stderr.contains("ARA1805"), "{stderr}");
    assert!(stderr.contains("denied net"), "{stderr}");
}
