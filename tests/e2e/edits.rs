//! The `file.*` commands, which must preserve every byte that they are not asked to change.

use std::os::unix::fs::{PermissionsExt, symlink};

use crate::harness::*;

fn edit_file(session: &Session, path: &str, old: &str, new: &str) -> CallResult {
    session.apply("file.edit", json!({"path": path, "old": old, "new": new}))
}

#[test]
fn edits_preserve_line_endings_encoding_and_mode() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let encode_utf16 = |text: &str| {
        text.encode_utf16()
            .flat_map(u16::to_le_bytes)
            .collect::<Vec<_>>()
    };
    let cases: [(&[u8], &[u8]); 6] = [
        (b"a\r\nb\r\n", b"a\r\nx\r\ny\r\n"),
        (b"\xef\xbb\xbfa\nb\n", b"\xef\xbb\xbfa\nx\ny\n"),
        (b"a\nb", b"a\nx\ny"),
        (b"a\nb\r\nc\n", b"a\nx\r\ny\r\nc\n"),
        (b"a\nb\ncaf\xe9\n", b"a\nx\ny\ncaf\xe9\n"),
        (
            &encode_utf16("\u{feff}a\r\nb\r\n"),
            &encode_utf16("\u{feff}a\r\nx\r\ny\r\n"),
        ),
    ];
    let calls = [
        (
            "file.edit",
            json!({"path": "f", "old": "a\nb", "new": "a\nx\ny"}),
        ),
        (
            "file.patch",
            json!({"diff": "--- a/f\n+++ b/f\n@@ -1,2 +1,3 @@\n a\n-b\n+x\n+y\n"}),
        ),
        (
            "file.patch",
            json!({"diff": "\u{feff}--- f\r\n+++ f\r\n@@ -7,2 +7,3 @@\r\n a\r\n-b\r\n+x\r\n+y\r\n"}),
        ),
    ];
    for (before, after) in cases {
        for (command, args) in &calls {
            ara.write_file("f", before);
            std::fs::set_permissions(ara.get_path("f"), PermissionsExt::from_mode(0o751)).unwrap();
            session.apply(command, args.clone()).unwrap();
            assert_eq!(
                ara.read_tree().into_values().next().unwrap(),
                (0o100751, after.to_vec()),
                "{args}"
            );
        }
    }
}

#[test]
fn overwriting_keeps_a_byte_order_mark_unless_exact_bytes_are_given() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.write_file("f", "\u{feff}old");
    for content in ["new", "\u{feff}new"] {
        session.write_file("f", content);
        assert_eq!(ara.read_file("f"), "\u{feff}new");
    }
    session
        .apply("file.write", json!({"path": "f", "base64": "bmV3"}))
        .unwrap();
    assert_eq!(ara.read_file("f"), "new");
}

#[test]
fn an_edit_without_a_unique_match_explains_why() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let source = "fn main() {\n\tlet total = 1;\n\tgo();\n\tgo();\n}\n";
    ara.write_file("f", source);
    assert_eq!(
        session.query("file.read", json!({"path": "f"})).unwrap()["content"],
        source
    );

    let error = edit_file(&session, "f", "    let total = 1;", "").unwrap_err();
    assert_eq!(error.code, Code::NoMatch, "{error}");
    assert!(
        error.message.contains("tabs where yours has spaces"),
        "{error}"
    );
    assert!(
        edit_file(&session, "f", "let totl = 1;", "")
            .unwrap_err()
            .message
            .ends_with("line 2:\n\tlet total = 1;")
    );
    let error = edit_file(&session, "f", "go()", "").unwrap_err();
    assert_eq!(get_error_details(&error)["lines"], json!([3, 4]));
    assert_eq!(ara.read_file("f"), source);
    session
        .apply(
            "file.edit",
            json!({"path": "f", "old": "go()", "new": "stop()", "all": true}),
        )
        .unwrap();
    assert_eq!(ara.read_file("f"), source.replace("go()", "stop()"));
    assert!(
        edit_file(&session, "f", "go()", "stop()")
            .unwrap_err()
            .hint
            .to_string()
            .contains("new text is at line 3")
    );
}

#[test]
fn a_git_diff_reproduces_its_source_tree() {
    let ara = Ara::start();
    let numbers: String = (0..40).map(|number| format!("{number}\n")).collect();
    for (path, content) in [
        ("kept", &numbers[..]),
        ("moved", &numbers[20..]),
        ("gone", "x\n"),
        ("tool", "y"),
    ] {
        ara.write_file(path, content);
    }
    let before = ara.read_tree();
    let script = "mkdir ../git && export GIT_DIR=../git GIT_WORK_TREE=. && git init -q && git add . && base=$(git write-tree)
        grep -vx -e 3 -e 30 kept >k; mv k kept; mkdir é; mv moved 'é/a b'; echo z >>'é/a b'; rm gone; chmod +x tool; printf n >new
        git add -A && git diff --cached $base && cp -a . ../after && git read-tree --reset -u $base";
    let diff = run_command(ara.device.build_command("sh").args(["-c", script])).expect_success();
    assert_eq!(ara.read_tree(), before);

    let session = ara.begin_session("coder");
    session.apply("file.patch", json!({"diff": diff})).unwrap();
    assert_eq!(
        ara.read_tree(),
        read_tree(&ara.device.root_dir.join("after"))
    );
    assert_eq!(
        expect_error_code(session.apply("file.patch", json!({"diff": "no diff"}))),
        Code::BadArguments
    );
    session.roll_back();
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn a_failed_turn_is_rolled_back_and_reports_the_commands_that_ran() {
    let ara = Ara::start();
    let commands = json!([
        {"cmd": "file.write", "args": {"path": "a", "content": "a"}},
        {"cmd": "shell.run", "args": {"command": "cat a", "writes": []}},
        {"cmd": "file.move", "args": {"from": "a", "to": "b/c"}},
        {"cmd": "file.delete", "args": {"path": "a"}},
    ]);
    let error = ara
        .begin_session("coder")
        .call("apply", json!({"why": "Test", "commands": commands}))
        .unwrap_err();
    assert_eq!(error.code, Code::NoSuchFile);
    assert_eq!(error.location.as_ref().unwrap().to_string(), "call #3");
    assert_eq!(get_error_details(&error)["ran"][1]["stdout"], "a");
    assert!(
        error.hint.to_string().contains("send the whole turn again"),
        "{error}"
    );
    assert_eq!(ara.read_tree(), FileTree::new());
}

#[test]
fn a_symlink_out_of_the_project_is_rejected_with_its_target() {
    let ara = Ara::start();
    std::fs::write(ara.device.user_dir.join("notes"), "mine").unwrap();
    symlink(&ara.device.user_dir, ara.get_path("link")).unwrap();
    let agent = ara.begin_session("coder");
    let human = ara.begin_session_with(json!({"client": "me", "author": "human:me"}));
    let read = |session: &Session, path: &str| session.query("file.read", json!({"path": path}));
    for result in [
        edit_file(&agent, "link/notes", "mine", ""),
        edit_file(&human, "link/notes", "mine", ""),
        read(&agent, "link/notes"),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.code, Code::OutsideProject, "{error}");
        assert!(error.message.contains("user/notes"), "{error}");
    }
    assert_eq!(
        agent
            .query("file.search", json!({"pattern": "mine"}))
            .unwrap()["matches"],
        json!([])
    );

    assert_eq!(read(&human, "link/notes").unwrap()["content"], "mine");
    assert_eq!(
        expect_error_code(read(
            &human,
            ara.device.ara_dir.join("login.toml").to_str().unwrap()
        )),
        Code::ProtectedPath
    );
}

#[test]
fn a_patch_applies_despite_wrong_hunk_headers() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");

    for hunks in [
        "@@ -1 +1 @@\n-a\n+x\n+y\n b\n@@ -4 +5 @@\n c\n-d\n+z\n",
        "@@ -1,9 +1,9 @@\n-a\n+x\n+y\n\n@@ -4,9 +4,9 @@\n c\n-d\n+z\n\n",
        "@@\n-a\n+x\n+y\n@@ fn main() {\n c\n-d\n+z\n",
        "@@ -9 +9 @@\n-a\n+x\n+y\n@@ -2 +2 @@\n-d\n+z\n",
        "@@ -1,5 +1,6 @@\n-a\n+x\n+y\n b\n\n c\n-d\n+z\n-- \n2.43.0\n",
        "@@ -1 +1 @@\n-a\n+x\n+y\n--- a/f\n+++ b/f\n@@ -6 +6 @@\n-d\n+z\n",
    ] {
        reset_and_patch(&ara, &session, hunks).unwrap();
        assert_eq!(ara.read_file("f"), "x\ny\nb\n\nc\nz\n", "{hunks}");
    }
}

#[test]
fn a_malformed_patch_is_rejected_without_applying_any_hunk() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for trailer in [
        "b\n-c\n",
        "...\n@@ -5 +5 @@\n-d\n+z\n",
        "@@\n+d\n",
        "diff --git a/f b/f\n--- a/f\n+++ b/f\n@@ -5 +5 @@\n-d\n+z\n",
    ] {
        assert_eq!(
            expect_error_code(reset_and_patch(
                &ara,
                &session,
                &format!("@@ -1 +1 @@\n-a\n+x\n{trailer}")
            )),
            Code::BadArguments,
            "{trailer}"
        );
        assert_eq!(ara.read_file("f"), "a\nb\n\nc\nd\n");
    }
}

/// Resets the file `f` to five lines, and applies `hunks` to it.
fn reset_and_patch(ara: &Ara, session: &Session, hunks: &str) -> CallResult {
    ara.write_file("f", "a\nb\n\nc\nd\n");
    let diff = format!("--- a/f\n+++ b/f\n{hunks}");
    session.apply("file.patch", json!({"diff": diff}))
}

#[test]
fn a_hunk_is_located_with_the_offset_of_the_previous_hunk() {
    let ara = Ara::start();
    ara.write_file("f", "new\nnew\nnew\nhead\nsame\n1\n2\nsame\n");
    let diff = "--- a/f\n+++ b/f\n@@ -1 +1 @@\n-head\n+HEAD\n@@ -5 +5 @@\n-same\n+SAME\n";
    ara.begin_session("coder")
        .apply("file.patch", json!({"diff": diff}))
        .unwrap();
    assert_eq!(
        ara.read_file("f"),
        "new\nnew\nnew\nHEAD\nsame\n1\n2\nSAME\n"
    );

    // If the previous hunk's offset gives no match, the stated line number is used.
    ara.write_file("f", "head\nsame\nsame\n");
    let diff = "--- a/f\n+++ b/f\n@@ -9 +9 @@\n-head\n+HEAD\n@@ -3 +3 @@\n-same\n+SAME\n";
    ara.begin_session("coder")
        .apply("file.patch", json!({"diff": diff}))
        .unwrap();
    assert_eq!(ara.read_file("f"), "HEAD\nsame\nSAME\n");
}

#[test]
fn an_ambiguous_hunk_is_rejected() {
    let ara = Ara::start();
    ara.write_file("f", "same\n1\n2\n3\nsame\n");
    let session = ara.begin_session("coder");
    let patch = |header: &str| {
        session.apply(
            "file.patch",
            json!({"diff": format!("--- a/f\n+++ b/f\n{header}\n-same\n+other\n")}),
        )
    };
    for header in ["@@ -2 +2 @@", "@@"] {
        let error = patch(header).unwrap_err();
        assert_eq!(error.code, Code::AmbiguousMatch);
        assert_eq!(get_error_details(&error)["lines"], json!([1, 5]));
    }
    patch("@@ -5 +5 @@").unwrap();
    assert_eq!(ara.read_file("f"), "same\n1\n2\n3\nother\n");
}

#[test]
fn a_destination_with_a_trailing_slash_or_tilde_is_rejected() {
    let ara = Ara::start();
    ara.write_file("f", "");
    let before = ara.read_tree();
    let session = ara.begin_session("coder");
    for path in ["new/", "~/f"] {
        assert_eq!(
            expect_error_code(session.apply("file.write", json!({"path": path, "content": ""}))),
            Code::BadArguments
        );
        assert_eq!(
            expect_error_code(session.apply("file.move", json!({"from": "f", "to": path}))),
            Code::BadArguments
        );
    }
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn writing_back_a_masked_secret_is_rejected() {
    let ara = Ara::start();
    ara.hub.api.call_ok(
        "secret.set",
        json!({"name": "KEY", "value": "hidden-value"}),
    );
    ara.write_file(".env", "KEY=hidden-value\nX=1\n");
    let session = ara.begin_session("coder");
    let read_result = session.query("file.read", json!({"path": ".env"})).unwrap();
    assert_eq!(read_result["masked"], true);
    for masked_content in [
        expect_str(&read_result["content"]),
        &session.run_shell_ok("cat .env"),
    ] {
        let result = session.apply(
            "file.write",
            json!({"path": ".env", "content": masked_content.replace('1', "2")}),
        );
        assert_eq!(expect_error_code(result), Code::BadArguments);
    }
    edit_file(&session, ".env", "X=1", "X=2").unwrap();
    assert_eq!(ara.read_file(".env"), "KEY=hidden-value\nX=2\n");
    session.write_file(".env", "X=3\n");
}

#[test]
fn an_edit_can_change_only_line_endings_or_the_byte_order_mark() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for (before, old, new, after) in [
        ("\u{feff}a\r\n", "\u{feff}", "", "a\r\n"),
        ("\u{feff}a\r\nb\r\n", "\r\n", "\n", "\u{feff}a\nb\n"),
        ("a\r\nb\n", "\n", "\r\n", "a\r\nb\r\n"),
    ] {
        ara.write_file("f", before);
        session
            .apply(
                "file.edit",
                json!({"path": "f", "old": old, "new": new, "all": true}),
            )
            .unwrap();
        assert_eq!(ara.read_file("f"), after);
    }
}

#[test]
fn a_patch_can_change_only_line_endings_or_the_byte_order_mark() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for (before, hunk, after) in [
        ("\u{feff}a\r\n", "-\u{feff}a\r\n+a\n", "a\n"),
        ("", "+a\r\n", "a\r\n"),
    ] {
        ara.write_file("f", before);
        session
            .apply(
                "file.patch",
                json!({"diff": format!("--- a/f\n+++ b/f\n@@\n{hunk}")}),
            )
            .unwrap();
        assert_eq!(ara.read_file("f"), after);
    }
}

#[test]
fn a_patch_may_use_gits_mnemonic_prefixes() {
    let ara = Ara::start();
    ara.write_file("f", "a\n");
    let diff = "diff --git i/f w/f\n--- i/f\n+++ w/f\n@@ -1 +1 @@\n-a\n+b\n\
        diff --git i/new w/new\nnew file mode 100644\n--- /dev/null\n+++ w/new\n@@ -0,0 +1 @@\n+c\n";
    ara.begin_session("coder")
        .apply("file.patch", json!({"diff": diff}))
        .unwrap();
    assert_eq!([ara.read_file("f"), ara.read_file("new")], ["b\n", "c\n"]);
}
