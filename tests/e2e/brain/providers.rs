//! The three provider APIs, and their failure modes.

use crate::harness::*;

const APIS: [&str; 3] = ["anthropic", "responses", "chat"];

/// Starts a model that sends the recorded tool call and then the recorded answer, except for the
/// request indexes for which `override_reply` returns a reply.
fn start_recorded_model(
    ara: &Ara,
    api: &'static str,
    override_reply: impl Fn(usize) -> Option<ModelReply> + Send + Sync + 'static,
) -> MockModel {
    MockModel::start(&ara.hub, api, json!({}), move |index, request| {
        let recording_kind = if request.to_string().contains("call_1") {
            "answer"
        } else {
            "call"
        };
        override_reply(index)
            .unwrap_or_else(|| ModelReply::from_recording(&format!("{api}-{recording_kind}")))
    })
}

#[test]
fn each_api_completes_a_run_with_a_tool_call() {
    let ara = Ara::start();
    ara.write_file("AGENTS.md", "Use tabs.\n");
    for api in APIS {
        let model = start_recorded_model(&ara, api, |_| None);
        let run = ara.device.run_json(&["run", "Write a file"]);
        assert_eq!(run["state"], "done");
        assert_eq!(run["answer"], "All done.");
        assert_eq!(run["machine"]["state"], "warm");
        assert_eq!(
            ["inputTokens", "cacheReadTokens", "outputTokens"]
                .map(|counter| &run["usage"][counter]),
            [200, 160, 40],
            "{api}"
        );
        assert_eq!(ara.read_file("a.txt"), "é\n");

        let [first_request, second_request] = &model.get_requests()[..] else {
            panic!("expected exactly 2 requests to {api}")
        };
        assert!(first_request.to_string().contains("Use tabs."), "{api}");
        assert!(
            second_request.to_string().contains("opaque-thought"),
            "{api}"
        );
        let history_key = if api == "responses" {
            "input"
        } else {
            "messages"
        };
        assert!(
            second_request[history_key]
                .as_array()
                .unwrap()
                .starts_with(first_request[history_key].as_array().unwrap())
        );
        assert_eq!(first_request["tools"], second_request["tools"]);

        ara.device.run_ok(&[
            "session",
            "rollback",
            "--session",
            expect_str(&run["session"]),
            "-p",
            &format!("to={}", expect_str(&run["checkpoint"])),
        ]);
        assert!(!ara.get_path("a.txt").exists());
    }
    assert_no_file_contains(&ara.hub.home.root_dir, MODEL_KEY);
}

#[test]
fn transient_errors_are_retried_without_running_incomplete_tool_calls() {
    let ara = Ara::start();
    for api in APIS {
        let model = start_recorded_model(&ara, api, move |index| {
            let stream = read_recorded_stream(&format!("{api}-call")).replace("a.t", "wrong.t");
            let truncated_events = stream.split_inclusive("\n\n").take_while(|event| {
                !event.contains("stop_reason\":\"")
                    && !event.contains("finish_reason\":\"")
                    && !event.contains("response.completed")
            });
            Some(match index {
                0 => ModelReply::Stream(truncated_events.collect()),
                1 => ModelReply::Error(
                    429,
                    json!({"type": "rate_limit_error", "message": "Slow down"}),
                ),
                2 => ModelReply::Error(
                    529,
                    json!({"type": "overloaded_error", "message": "Overloaded"}),
                ),
                3 => ModelReply::from_recording(&format!("{api}-cut")),
                4 => ModelReply::Stream(format!(
                    "data: {}\n\n",
                    json!({"type": "error", "error": {"type": "overloaded_error", "message": "Busy"}})
                )),
                _ => return None,
            })
        });
        assert_eq!(
            ara.device.run_json(&["run", "Write a file"])["state"],
            "done"
        );
        assert_eq!(model.get_requests().len(), 7, "{api}");
        assert_eq!(ara.read_tree().keys().collect::<Vec<_>>(), ["a.txt"]);
    }
}

#[test]
fn a_run_without_a_model_fails_with_a_hint() {
    let ara = Ara::start();
    assert!(
        ara.device
            .run_error(&["run", "Hello"])
            .hint
            .to_string()
            .contains("ara model add")
    );
}

#[test]
fn a_provider_error_fails_the_run_without_falling_back_to_another_model() {
    let ara = Ara::start();
    let other_model = MockModel::start(&ara.hub, "chat", json!({"name": "other"}), |_, _| {
        ModelReply::from_recording("chat-answer")
    });
    let mut cases = vec![
        (
            "chat",
            500,
            json!({"message": "Broken"}),
            "HTTP 500: Broken (16 tries)",
            16,
        ),
        (
            "responses",
            429,
            json!({"code": "insufficient_quota", "message": "Pay up"}),
            "Pay up",
            1,
        ),
        (
            "anthropic",
            401,
            json!({"message": format!("Bad key {MODEL_KEY}")}),
            "Bad key [key]",
            1,
        ),
    ];
    cases.extend(APIS.map(|api| (api, 200, Value::Null, "the model refused", 1)));
    for (api, status, error, cause, request_count) in cases {
        let build_refusal = move || ModelReply::from_recording(&format!("{api}-refusal"));
        let model = start_recorded_model(&ara, api, move |_| {
            Some(if status == 200 {
                build_refusal()
            } else {
                ModelReply::Error(status, error.clone())
            })
        });
        let run_error = ara.device.run_error(&["run", "Hello"]);
        assert_eq!(run_error.code, Code::ProviderFailed, "{run_error}");
        assert!(run_error.message.contains(cause), "{run_error}");
        assert_eq!(model.get_requests().len(), request_count);
        assert_eq!(
            ara.hub.api.call_ok("run.list", json!({}))[0]["state"],
            "failed"
        );
    }
    assert!(other_model.get_requests().is_empty());
}

#[test]
fn a_transcript_is_compacted_even_if_the_summary_request_overflows() {
    let ara = Ara::start();
    let overflows = [
        json!({"type": "invalid_request_error", "message": "prompt is too long: 300000 tokens"}),
        json!({"code": "context_length_exceeded", "message": "Too long"}),
        json!({"type": "exceed_context_size_error", "code": 400, "message": "Too long"}),
    ];
    for (api, overflow) in APIS.into_iter().zip(overflows) {
        let model = start_recorded_model(&ara, api, move |index| match index {
            1 | 2 => Some(ModelReply::Error(400, overflow.clone())),
            3 | 4 => Some(ModelReply::from_recording(&format!("{api}-answer"))),
            _ => None,
        });
        assert_eq!(
            ara.device.run_json(&["run", "Write a file"])["state"],
            "done"
        );
        let requests: Vec<_> = model.get_requests().iter().map(Value::to_string).collect();
        assert!(requests[3].len() < requests[2].len(), "{api}");
        assert!(requests[3].contains("Summarize"), "{api}");
        assert!(requests[4].contains("in summary"), "{api}");
        assert!(requests[4].contains("Write a file"), "{api}");
        assert!(!requests[4].contains("call_1"), "{api}");
    }
}

#[test]
#[ignore = "needs a model server: ARA_TEST_MODEL is its URL"]
fn a_real_model_changes_a_file_through_each_api() {
    let ara = Ara::start();
    let url = std::env::var("ARA_TEST_MODEL").unwrap();
    for api in APIS {
        ara.device.run_ok(&[
            "model",
            "add",
            api,
            "--api",
            api,
            "--base-url",
            &url,
            "--model",
            "smollm2",
            "--context",
            "8192",
            "--max-output",
            "200",
        ]);
        // A model this small can make one call, given few tools. The budget ends the run after that
        // call.
        let prompt = "Use file_write to write the content hello to the path hello.txt. Start your answer with <tool_call>.";
        let output = ara.device.run(&[
            "run",
            prompt,
            "--model",
            api,
            "--scopes",
            "edit:code",
            "--budget",
            "1",
        ]);
        assert!(
            ara.get_path("hello.txt").exists(),
            "{api}: {}{}",
            output.stdout,
            output.stderr
        );
        let run = ara.hub.api.call_ok("run.list", json!({}))[0].take();
        ara.hub
            .api
            .call_ok("session.rollback", json!({"session": run["session"]}));
        assert!(ara.read_tree().is_empty());
    }
}
