use ara_proto::CheckpointId;
use serde_json::{Value, json};

use super::render_response;

fn render_read(arguments: Value, response: Value) -> String {
    render_response("file.read", &arguments, &response, 48_000)
}

#[test]
fn file_lines_are_numbered_from_the_requested_line() {
    let text = render_read(
        json!({"line": 9}),
        json!({"content": "a \"b\"\n\nc", "size": 99}),
    );
    assert_eq!(text, "9\ta \"b\"\n10\t\n11\tc");
}

#[test]
fn partial_last_line_is_left_for_the_next_read() {
    let text = render_read(
        json!({}),
        json!({"content": "a\nb", "size": 9, "truncated": true, "next": 3}),
    );
    assert_eq!(text, "1\ta\n[the file has 9 bytes; continue with line: 2]");
}

#[test]
fn oversized_line_is_continued_by_offset() {
    let text = render_read(
        json!({}),
        json!({"content": "abc", "size": 9, "truncated": true, "next": 3}),
    );
    assert_eq!(
        text,
        "1\tabc\n[the file has 9 bytes; continue with offset: 3]"
    );
}

#[test]
fn line_numbers_never_push_a_file_past_the_limit() {
    let text = render_read(
        json!({}),
        json!({"content": "\n".repeat(40_000), "size": 40_000}),
    );
    assert!(text.len() <= 48_000);
    let next_line = text.lines().count();
    assert!(text.ends_with(&format!("continue with line: {next_line}]")));
}

#[test]
fn command_shows_its_status_output_denials_and_unknown_fields() {
    let denial = json!({"what": "example.com:443", "scope": "net", "fix": "Ask for it"});
    let process = json!({"status": "exited", "exitCode": 7, "stdout": "out\n", "stderr": "err", "denials": [denial]});
    let turn = json!({
        "checkpoint": CheckpointId::random(), "revision": 1, "results": [process], "changes": [], "notices": [], "hint": "Wait",
    });
    let expected = "Exit status 7\nout\n[stderr]\nerr\n[denied: example.com:443, which needs the scope `net`. Ask for it]\nhint: Wait";
    assert_eq!(
        render_response("apply", &Value::Null, &turn, 48_000),
        expected
    );
}
