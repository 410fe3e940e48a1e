use std::time::Duration;

use ara_proto::Timestamp;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};
use serde_json::{Value, json};

use super::{Cause, ModelResponse, ProviderApi, ProviderError, anthropic, chat, responses};

#[path = "../../../../tests/mutator.rs"]
mod mutator;

/// Parses one JSON event per line, and skips the lines that are not JSON.
fn parse_stream<A: ProviderApi>(bytes: &[u8]) -> Option<ModelResponse> {
    let mut api = A::default();
    for line in bytes.split(|byte| *byte == b'\n') {
        let Ok(event) = serde_json::from_slice(line) else {
            continue;
        };
        ProviderError::check_event(&event).ok()?;
        api.process_event(&event);
    }
    api.into_response().ok()
}

/// Asserts that each mutation of `stream` either is rejected or yields tool calls that have ids.
fn assert_mutated_streams_have_call_ids<A: ProviderApi>(stream: &str) {
    let events: Vec<_> = stream
        .lines()
        .filter_map(|line| line.strip_prefix("data: "))
        .collect();
    mutator::check(events.join("\n").as_bytes(), |bytes| {
        let Some(response) = parse_stream::<A>(bytes) else {
            return false;
        };
        for call in &response.turn.calls {
            assert_ne!(call.id, "", "a result must be able to refer to the call");
        }
        true
    });
}

#[test]
fn mutated_anthropic_stream_never_yields_a_call_without_id() {
    let stream = include_str!("../../../../tests/e2e/streams/anthropic-call.sse");
    assert_mutated_streams_have_call_ids::<anthropic::MessagesApi>(stream);
}

#[test]
fn mutated_responses_stream_never_yields_a_call_without_id() {
    let stream = include_str!("../../../../tests/e2e/streams/responses-call.sse");
    assert_mutated_streams_have_call_ids::<responses::ResponsesApi>(stream);
}

#[test]
fn mutated_chat_stream_never_yields_a_call_without_id() {
    let stream = include_str!("../../../../tests/e2e/streams/chat-call.sse");
    assert_mutated_streams_have_call_ids::<chat::ChatCompletionsApi>(stream);
}

fn classify_response(
    status: u16,
    headers: &[(&'static str, &'static str)],
    body: &str,
) -> ProviderError {
    let mut header_map = HeaderMap::new();
    for (name, value) in headers {
        header_map.insert(
            HeaderName::from_static(name),
            HeaderValue::from_static(value),
        );
    }
    ProviderError::from_status(status, &header_map, body.as_bytes(), Timestamp::UNIX_EPOCH)
}

#[test]
fn errors_are_classified_by_their_text_and_then_by_their_status() {
    #[rustfmt::skip]
    let cases = [
        (400, "", Cause::InvalidRequest),
        (401, "", Cause::Authentication),
        (408, "", Cause::ServerError),
        (413, "<html>", Cause::ContextOverflow),
        (429, "", Cause::Busy),
        (429, r#"{"error": {"code": "insufficient_quota"}}"#, Cause::Billing),
        (429, r#"{"error": {"type": "rate_limit_error", "code": "project_spend_limit_exceeded"}}"#, Cause::Billing),
        (500, r#"{"error": {"code": "cyber_policy"}}"#, Cause::Policy),
        (400, r#"[{"error": {"message": "The input token count (9) exceeds the maximum"}}]"#, Cause::ContextOverflow),
        (400, r#"{"object": "error", "message": "This model's maximum context length is 8"}"#, Cause::ContextOverflow),
        (400, r#"{"error": {"message": "Provider returned error", "metadata": {"raw": "prompt is too long"}}}"#, Cause::ContextOverflow),
    ];
    for (status, body, expected) in cases {
        assert_eq!(
            classify_response(status, &[], body).cause,
            expected,
            "{status} {body}"
        );
    }
}

#[test]
fn only_a_rejection_of_the_request_has_remedies() {
    for (status, body, expected_count) in [
        (400, r#"{"error": "image input is not supported"}"#, 1),
        (429, r#"{"error": "Too many images per minute"}"#, 0),
        (502, "<html><link type=image/png>", 0),
    ] {
        assert_eq!(
            classify_response(status, &[], body).remedies.len(),
            expected_count,
            "{body}"
        );
    }
}

#[test]
fn should_retry_header_overrides_the_status() {
    assert!(classify_response(500, &[("x-should-retry", "false")], "").forbids_retry);
    assert_eq!(
        classify_response(400, &[("x-should-retry", "true")], "").cause,
        Cause::ServerError
    );
}

#[test]
fn retry_after_is_parsed_in_each_format() {
    let cases = [
        (("retry-after-ms", "1500"), Duration::from_millis(1500)),
        (("retry-after", "300"), Duration::from_secs(300)),
        (
            ("retry-after", "Thu, 01 Jan 1970 00:00:09 GMT"),
            Duration::from_secs(9),
        ),
    ];
    for (header, expected) in cases {
        assert_eq!(
            classify_response(429, &[header], "").retry_after,
            Some(expected)
        );
    }
}

#[test]
fn delay_is_parsed_from_the_text_of_an_error_event() {
    for (message, expected_milliseconds) in [
        (
            "Rate limit reached. Please try again in 11.054s. Visit",
            11_054,
        ),
        ("Please try again in 20ms.", 20),
        ("Please retry in 1m30s", 90_000),
        ("Please retry after 6 seconds. Contact", 6000),
    ] {
        let error = json!({"code": "rate_limit_exceeded", "message": message});
        let event = json!({"type": "response.failed", "response": {"error": error}});
        let error = ProviderError::check_event(&event).unwrap_err();
        assert_eq!(error.cause, Cause::Busy);
        assert_eq!(
            error.retry_after,
            Some(Duration::from_millis(expected_milliseconds))
        );
    }
}

#[test]
fn chat_calls_are_separated_however_a_server_labels_their_deltas() {
    let build_delta = |id: &str, index: Option<u64>, name: &str, arguments: &str| json!({"id": id, "index": index, "function": {"name": name, "arguments": arguments}});
    let (start, end, second) = (r#"{"a""#, ":1}", r#"{"b":2}"#);
    #[rustfmt::skip]
    let streams = [
        [("x", None, "f", start), ("", None, "", end), ("y", None, "g", second)],
        [("x", Some(0), "f", start), ("", Some(0), "", end), ("y", Some(0), "g", second)],
        [("x", Some(0), "f", start), ("y", Some(1), "g", second), ("", Some(0), "", end)],
        [("x", Some(0), "f", start), ("x", Some(0), "f", end), ("x", Some(1), "g", second)],
        [("x", Some(0), "f", start), ("z", Some(0), "", end), ("y", Some(1), "g", second)],
        [("x", Some(0), "f", start), ("", Some(1), "", end), ("y", Some(2), "g", second)],
        [("", None, "f", start), ("", None, "", end), ("", None, "g", second)],
    ];
    for stream in streams {
        let deltas: Value = stream
            .iter()
            .map(|&(id, index, name, arguments)| build_delta(id, index, name, arguments))
            .collect();
        let event =
            json!({"choices": [{"delta": {"tool_calls": deltas}, "finish_reason": "stop"}]});
        let response = parse_stream::<chat::ChatCompletionsApi>(event.to_string().as_bytes());
        let calls = response.unwrap().turn.calls;
        let parsed: Vec<_> = calls
            .iter()
            .map(|call| format!("{}{}", call.name, call.arguments))
            .collect();
        assert_eq!(parsed, [r#"f{"a":1}"#, r#"g{"b":2}"#], "{stream:?}");
        assert_ne!(calls[0].id, calls[1].id);
    }
}
