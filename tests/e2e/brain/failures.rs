//! Responses that must not end a run as `done`, and what is kept of them.

use crate::harness::*;

/// Builds a Chat Completions stream of `text`. Without a `finish_reason`, the stream is incomplete.
fn build_text_reply(text: &str, finish_reason: Option<&str>) -> ModelReply {
    let chunk = json!({"choices": [{"delta": {"content": text}, "finish_reason": finish_reason}]});
    ModelReply::Stream(format!("data: {chunk}\n\n"))
}

fn build_error_event(code: &str) -> ModelReply {
    ModelReply::Stream(format!(
        "data: {}\n\n",
        json!({"error": {"code": code, "message": "No"}})
    ))
}

#[test]
fn each_failure_ends_the_run_with_advice_for_its_cause() {
    let ara = Ara::start();
    type BuildReply = fn() -> ModelReply;
    let cases: [(BuildReply, &str, usize); 9] = [
        (
            || build_text_reply(" ", Some("stop")),
            "supports tool calls",
            3,
        ),
        (
            || build_text_reply("Half", Some("MALFORMED_FUNCTION_CALL")),
            "supports tool calls",
            3,
        ),
        (
            || build_text_reply("Half", Some("length")),
            "--max-output",
            3,
        ),
        (
            || build_text_reply("", Some("content_filter")),
            "usage policy",
            1,
        ),
        (|| build_error_event("cyber_policy"), "usage policy", 1),
        (
            || build_error_event("organization_spend_limit_exceeded"),
            "Add credit",
            1,
        ),
        (|| ModelReply::Error(401, json!({})), "--key-env", 1),
        (|| ModelReply::Error(404, json!({})), "base URL", 1),
        (|| ModelReply::Error(413, json!({})), "larger context", 1),
    ];
    for (build_reply, expected_hint, request_count) in cases {
        let model = MockModel::start(&ara.hub, "chat", json!({}), move |_, _| build_reply());
        let error = ara.device.run_error(&["run", "Hello"]);
        assert_eq!(error.code, Code::ProviderFailed, "{error}");
        assert!(error.hint.to_string().contains(expected_hint), "{error}");
        assert_eq!(model.get_requests().len(), request_count, "{error}");
    }
}

#[test]
fn an_unusable_summary_fails_the_run_and_keeps_the_conversation() {
    let ara = Ara::start();
    let model = MockModel::start(&ara.hub, "chat", json!({}), |index, _| match index {
        0 => ModelReply::from_recording("chat-call"),
        1 => ModelReply::Error(400, json!({"code": "context_length_exceeded"})),
        2 => ModelReply::from_recording("chat-refusal"),
        3 => build_text_reply("Half a summ", Some("length")),
        4 => build_text_reply("", Some("stop")),
        _ => ModelReply::from_recording("chat-answer"),
    });
    let error = ara.device.run_error(&["run", "Write a file"]);
    assert!(error.message.contains("cannot be compacted"), "{error}");
    let session = get_error_details(&error)["session"].take();
    ara.device
        .run_ok(&["run", "Again", "--session", expect_str(&session)]);
    assert_eq!(
        pluck_field(&model.get_requests()[5]["messages"], "role"),
        ["system", "user", "assistant", "tool", "user"]
    );
}

#[test]
fn text_and_usage_of_an_incomplete_response_are_kept() {
    let ara = Ara::start();
    let model = MockModel::start(&ara.hub, "chat", json!({}), |index, _| match index {
        0 => build_text_reply("Dropped text", None),
        1 => build_text_reply("Truncated text", Some("length")),
        _ => ModelReply::from_recording("chat-answer"),
    });
    let run = ara.device.run_json(&["run", "Hello"]);
    assert!(
        run["usage"]["inputTokens"].as_u64().unwrap() > 4000,
        "{run}"
    );
    let replay = ara
        .device
        .run_ok(&["run", "--attach", expect_str(&run["id"])]);
    assert_contains_in_order(
        &replay,
        [
            "Dropped text",
            "trying again in 1 s",
            "Truncated text",
            "All done.",
        ],
    );
    let last_request = model.get_requests()[2].to_string();
    assert!(last_request.contains("Truncated text") && !last_request.contains("Dropped text"));
}

#[test]
fn silence_is_shown_and_a_cancelled_response_is_kept() {
    use futures_util::{StreamExt, stream};

    let ara = Ara::start();
    let handler = async || {
        let chunk = json!({"choices": [{"delta": {"reasoning": "Hmm.", "content": "So far"}}]});
        let chunks = stream::iter([Ok::<_, std::io::Error>(format!("data: {chunk}\n\n"))]);
        axum::body::Body::from_stream(chunks.chain(stream::pending()))
    };
    let url = serve_router(axum::Router::new().fallback(handler));
    ara.hub.api.call_ok(
        "model.add",
        json!({"name": "m", "api": "chat", "baseUrl": url, "model": "m", "context": 9000}),
    );
    let run = ara.hub.api.call_ok("run.start", json!({"prompt": "Hello"}));
    let read_events =
        || ara.hub.api.call_ok("run.events", json!({"run": run["id"]}))["events"].take();
    let events = wait_until("the silence is shown", read_events, |events| {
        expect_array(events).len() == 3
    });
    assert_eq!(pluck_field(&events, "type"), ["thinking", "text", "wait"]);

    let cancelled_run = ara.hub.api.call_ok("run.cancel", json!({"run": run["id"]}));
    assert_eq!(cancelled_run["usage"]["outputTokens"], 4);
    assert_eq!(pluck_field(&read_events(), "text")[..2], ["Hmm.", "So far"]);
}

#[test]
fn a_model_that_repeats_a_failing_call_is_told_and_then_stopped() {
    let ara = Ara::start();
    for call in [
        ("file_read", json!({"path": "missing"})),
        ("shell_run", json!({"command": "false"})),
    ] {
        let model = MockModel::start_with_tool_calls(&ara.hub, vec![call; 20]);
        assert_eq!(ara.device.run_error(&["run", "Go"]).code, Code::RunStuck);
        let is_warned = model
            .get_tool_results()
            .iter()
            .map(|result| result.contains("Do not repeat"))
            .collect::<Vec<_>>();
        assert_eq!(is_warned, [false, false, true, true, true, true, true]);
    }
}
