//! The file tools on awkward files, in the formats that models are trained on, and when the Hub or
//! the client misbehaves.

use std::time::{Duration, Instant};

use rustix::process::Signal;

use crate::harness::*;

fn search(session: &Session, args: Value) -> Value {
    session.query("file.search", args).unwrap()
}

fn apply_block(session: &Session, body: &str) -> CallResult {
    session.apply(
        "file.patch",
        json!({"diff": format!("*** Begin Patch\n{body}\n*** End Patch\n")}),
    )
}

#[test]
fn a_search_returns_the_text_around_a_match_in_a_long_line() {
    let ara = Ara::start();
    ara.write_file(
        "bundle.js",
        format!("{}needle{}", "é".repeat(150_000), "b".repeat(300_000)),
    );
    let result = search(&ara.begin_session("coder"), json!({"pattern": "needle"}));
    let expected = format!("…{}needle{}", "é".repeat(200), "b".repeat(293));
    assert_eq!(result["matches"][0]["text"], expected);
}

#[test]
fn a_search_covers_text_with_a_nul_byte_and_names_skipped_files() {
    let ara = Ara::start();
    ara.write_file("early.c", "a\0b\nneedle\n");
    ara.write_file("late.c", "line\n".repeat(50_000) + "\0\nneedle\n");
    ara.write_file("image.bin", b"\x89\0\0\0\0\nneedle pixel\n");
    let session = ara.begin_session("coder");
    let result = search(&session, json!({"pattern": "needle"}));
    assert_eq!(
        pluck_field(&result["matches"], "path"),
        ["early.c", "late.c"]
    );
    assert_eq!(pluck_field(&result["matches"], "line"), [2, 50_002]);

    let result = search(&session, json!({"pattern": "pixel"}));
    assert_contains_in_order(expect_str(&result["note"]), ["1 file", "`image.bin`"]);
    let result = search(&session, json!({"pattern": "pixel", "path": "image.bin"}));
    assert_eq!(result["matches"][0]["text"], "needle pixel");
}

#[test]
fn utf16_is_read_searched_and_diffed_as_masked_text() {
    let ara = Ara::start();
    ara.hub.api.call_ok(
        "secret.set",
        json!({"name": "KEY", "value": "hidden-value"}),
    );
    let session = ara.begin_session("coder");
    let text = "\u{feff}é=1\r\nkey=hidden-value\r\n";
    for (path, to_bytes) in [
        ("le", u16::to_le_bytes as fn(u16) -> [u8; 2]),
        ("be", u16::to_be_bytes),
    ] {
        ara.write_file(
            path,
            text.encode_utf16().flat_map(to_bytes).collect::<Vec<_>>(),
        );
        assert_eq!(session.read_file(path), "é=1\r\nkey=************\r\n");
        let first_line = session
            .query("file.read", json!({"path": path, "lines": 1}))
            .unwrap();
        assert_eq!(first_line["utf16"], true);
        let rest = session
            .query(
                "file.read",
                json!({"path": path, "offset": first_line["next"]}),
            )
            .unwrap();
        assert_eq!(rest["content"], "key=************\r\n");

        let result = search(&session, json!({"pattern": "^key", "path": path}));
        assert_eq!(result["matches"][0]["text"], "key=************");
        assert_eq!(
            search(&session, json!({"pattern": "=hid"}))["matches"],
            json!([])
        );
        let output = session
            .run_shell_ok(&format!("cat {path}"))
            .replace('\0', "");
        assert!(output.contains("key=***"), "{output}");

        session
            .apply(
                "file.edit",
                json!({"path": path, "old": "é=1", "new": "é=2"}),
            )
            .unwrap();
        let diff = session.call_ok("session.diff", json!({"path": path}));
        assert_contains_in_order(
            expect_str(&diff["changes"][0]["diff"]),
            ["-é=1", "+é=2", " key=***"],
        );
    }
}

#[test]
fn the_sole_equivalent_name_is_read_or_suggested() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for (stored, requested) in [
        ("Shot 9.41\u{202f}AM.txt", "Shot 9.41 AM.txt"),
        ("cafe\u{301}/menu", "caf\u{e9}/menu"),
        ("it\u{2019}s\u{200b} ", "it's"),
    ] {
        ara.write_file(stored, "text");
        let result = session
            .query("file.read", json!({"path": requested}))
            .unwrap();
        assert_eq!(result["content"], "text");
        assert_eq!(
            search(&session, json!({"pattern": "text", "path": requested}))["matches"][0]["path"],
            stored
        );
    }
    let error = session
        .apply("file.delete", json!({"path": "it's"}))
        .unwrap_err();
    assert!(
        error.hint.to_string().contains(r"it\u{2019}s\u{200b} "),
        "{error}"
    );

    ara.write_file("it\u{2018}s", "other");
    assert_eq!(
        expect_error_code(session.query("file.read", json!({"path": "it's"}))),
        Code::NoSuchFile
    );
}

#[test]
fn an_edit_accepts_the_argument_names_of_other_tools() {
    let ara = Ara::start();
    ara.write_file("a", "x x");
    let args = json!({"file_path": "a", "old_string": "x", "new_string": "y", "replace_all": true});
    ara.begin_session("coder").apply("file.edit", args).unwrap();
    assert_eq!(ara.read_file("a"), "y y");
}

#[test]
fn a_patch_block_adds_updates_moves_and_deletes_files() {
    let ara = Ara::start();
    ara.write_file("old", "one\r\ntwo\r\n");
    ara.write_file("gone", "x\n");
    let before = ara.read_tree();
    let session = ara.begin_session("coder");
    let body = "*** Add File: src/new\n+a\n+\n*** Update File: old\n*** Move to: moved\n@@\n one\n-two\n+2\n\n*** Delete File: gone";
    let response = apply_block(&session, body).unwrap();
    assert_eq!(
        response["results"][0]["paths"],
        json!(["src/new", "moved", "gone"])
    );
    assert_eq!(ara.read_file("src/new"), "a\n\n");
    assert_eq!(ara.read_file("moved"), "one\r\n2\r\n");
    assert!(!ara.get_path("old").exists() && !ara.get_path("gone").exists());
    session.roll_back();
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn a_patch_block_locates_hunks_by_anchors_and_the_end_of_the_file() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for (before, hunks, expected) in [
        (
            "f():\n x\ng():\n x\nh():\n x\n",
            "@@ g():\n- x\n+ y",
            "f():\n x\ng():\n y\nh():\n x\n",
        ),
        (
            "A\n m\n x\nB\n m\n x\n",
            "@@ B\n@@  m\n- x\n+ y",
            "A\n m\n x\nB\n m\n y\n",
        ),
        (
            "f():\n a\n b\n",
            "@@ f\n- a\n+ 1\n@@ f\n- b\n+ 2",
            "f():\n 1\n 2\n",
        ),
        ("a\nb\n", "@@ a\n+new", "a\nnew\nb\n"),
        ("x\nx\n", "-x\n+y\n*** End of File", "x\ny\n"),
        ("x\nx", "-x\n+y\n*** End of File", "x\ny"),
        ("x\nx\nx\n", "@@ -2,1 +2,1 @@\n-x\n+y", "x\ny\nx\n"),
        ("a\n", "@@\n+b", "a\nb\n"),
        ("a", "@@\n+b", "a\nb"),
        ("", "@@\n+b", "b\n"),
    ] {
        ara.write_file("f", before);
        apply_block(&session, &format!("*** Update File: f\n{hunks}")).unwrap();
        assert_eq!(ara.read_file("f"), expected, "{hunks}");
    }
}

#[test]
fn an_invalid_patch_block_changes_nothing() {
    let ara = Ara::start();
    ara.write_file("src/f", "x\nx\ny\n");
    let before = ara.read_tree();
    let session = ara.begin_session("coder");
    for (change, expected) in [
        ("*** Update File: src/f\n-x\n+z", Code::AmbiguousMatch),
        ("*** Update File: src/f\n@@ missing\n-y\n+z", Code::NoMatch),
        (
            "*** Update File: src/f\n-x\n+z\n*** End of File",
            Code::NoMatch,
        ),
        ("*** Update File: src/f\né", Code::BadArguments),
        ("*** Add File: src/f\n+z", Code::WrongKindOfPath),
        ("*** Add File: ara.toml\n+z", Code::ProtectedPath),
        ("*** Delete File: src", Code::BadArguments),
    ] {
        let result = apply_block(&session, &format!("*** Add File: new\n+a\n{change}"));
        assert_eq!(expect_error_code(result), expected, "{change}");
    }
    let truncated = session.apply(
        "file.patch",
        json!({"diff": "*** Begin Patch\n*** Add File: new\n+a"}),
    );
    assert_eq!(expect_error_code(truncated), Code::BadArguments);
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn a_call_to_a_frozen_hub_fails_within_the_stated_time() {
    let ara = Ara::start();
    let hub = ara.hub.process.as_ref().unwrap();
    hub.send_signal(Signal::STOP);
    let start = Instant::now();
    let error = ara.device.run_error(&["query", "file.list"]);
    hub.send_signal(Signal::CONT);
    assert_eq!(error.code, Code::HubUnreachable);
    assert!(start.elapsed() < Duration::from_secs(45), "{error}");
}

#[test]
fn an_mcp_line_that_is_not_json_gets_a_parse_error_before_the_handshake() {
    let output = Home::new().run_with_input(&["mcp"], "\nnot json\n{\"id\": \"a\", \"method\"\n");
    let responses: Vec<Value> = output
        .stdout
        .lines()
        .map(|line| serde_json::from_str(line).unwrap())
        .collect();
    let summaries: Vec<_> = responses
        .iter()
        .map(|response| json!([response["id"], response["error"]["code"]]))
        .collect();
    assert_eq!(summaries, [json!([null, -32700]), json!(["a", -32700])]);
}
