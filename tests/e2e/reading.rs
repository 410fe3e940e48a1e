//! `file.read`, `file.list` and `file.search`.

use ara_proto::command::file::SearchMatch;

use crate::harness::*;

/// Follows the cursors of `query`, and returns the concatenation of `list_key` from all pages.
fn collect_pages(session: &Session, query: &str, mut args: Value, list_key: &str) -> Vec<Value> {
    let mut items = Vec::new();
    loop {
        let mut page = session.query(query, args.clone()).unwrap();
        items.append(page[list_key].as_array_mut().unwrap());
        if page["truncated"] == false {
            return items;
        }
        args["cursor"] = page["cursor"].take();
    }
}

#[test]
fn a_paged_read_does_not_split_a_character() {
    let ara = Ara::start();
    let session = ara.begin_session("reader");
    let content = "aé€😀".repeat(5);
    ara.write_file("text", &content);
    let mut actual = String::new();
    let mut offset = json!(0);
    while !offset.is_null() {
        let mut page = session
            .query(
                "file.read",
                json!({"path": "text", "offset": offset, "limit": 7}),
            )
            .unwrap();
        actual += expect_str(&page["content"]);
        offset = page["next"].take();
    }
    assert_eq!(actual, content);
}

#[test]
fn a_binary_file_is_read_as_base64() {
    let ara = Ara::start();
    let session = ara.begin_session("reader");
    ara.write_file("binary", b"\0\xff");
    assert_eq!(
        session
            .query("file.read", json!({"path": "binary"}))
            .unwrap()["base64"],
        "AP8="
    );
}

#[test]
fn list_and_search_are_sorted_paged_and_skip_ignored_files() {
    let ara = Ara::start();
    let session = ara.begin_session("reader");
    let expected_paths = [
        ".hidden.rs",
        "a/b/c.rs",
        "a/z.rs",
        "a-b.rs",
        "a.rs",
        "b/é.rs",
    ];
    for path in expected_paths
        .iter()
        .chain(&["out/x.rs", ".git/x.rs", "a/notes"])
    {
        ara.write_file(path, "hit\r\nmiss\r\nhit\r\n");
    }
    ara.write_file(".gitignore", "\u{feff}out/\r\n");

    let entries = json!(collect_pages(
        &session,
        "file.list",
        json!({"glob": "*.rs", "limit": 2}),
        "files"
    ));
    assert_eq!(pluck_field(&entries, "path"), expected_paths);
    let expected = expected_paths
        .map(|path| [1, 3].map(|line| json!({"path": path, "line": line, "text": "hit"})));
    let args = json!({"pattern": "^hit$", "glob": "*.rs", "limit": 3});
    assert_eq!(
        collect_pages(&session, "file.search", args, "matches"),
        expected.concat()
    );
    for (glob, count) in [("a/*", 2), ("a", 3), ("./a/b/", 1), (".", 8)] {
        assert_eq!(
            collect_pages(&session, "file.list", json!({"glob": glob}), "files").len(),
            count,
            "{glob}"
        );
    }
    let direct_children = json!(collect_pages(
        &session,
        "file.list",
        json!({"path": "a", "depth": 1, "limit": 1}),
        "files"
    ));
    assert_eq!(
        pluck_field(&direct_children, "path"),
        ["a/b", "a/notes", "a/z.rs"]
    );
    assert_eq!(
        pluck_field(&direct_children, "kind"),
        ["folder", "file", "file"]
    );
}

#[test]
fn an_invalid_search_pattern_is_rejected() {
    let ara = Ara::start();
    let session = ara.begin_session("reader");
    assert_eq!(
        expect_error_code(session.query("file.search", json!({"pattern": "("}))),
        Code::BadArguments
    );
}

#[test]
fn an_ignore_file_that_is_not_a_regular_file_is_skipped() {
    let ara = Ara::start();
    for path in ["a/kept.log", "a/b/out.log", "c/f"] {
        ara.write_file(path, "text\n");
    }
    ara.write_file("a/.gitignore", "\u{feff}*.log\r\n!/kept.log\r\n");
    let script = "mkdir -p .git/info; mkfifo .gitignore c/.gitignore .git/info/exclude";
    ara.run_script(script);
    let session = ara.begin_session("coder");
    let list_result = session.query("file.list", json!({})).unwrap();
    assert_eq!(
        pluck_field(&list_result["files"], "path"),
        ["a/.gitignore", "a/kept.log", "c/f"]
    );
    let search_result = session
        .query("file.search", json!({"pattern": "text"}))
        .unwrap();
    assert_eq!(
        pluck_field(&search_result["matches"], "path"),
        ["a/kept.log", "c/f"]
    );
}

#[test]
fn a_raw_response_is_a_json_line_followed_by_masked_bytes() {
    let ara = Ara::start();
    ara.write_file("a.bin", b"\n\xff\0 hidden-value");
    ara.hub.api.call_ok(
        "secret.set",
        json!({"name": "KEY", "value": "hidden-value"}),
    );
    let session = ara.begin_session("tester");
    let query_raw = |query: &str, args: Value| {
        let request = get_http_client()
            .post(format!("{}/v1/rpc/query", ara.hub.url))
            .bearer_auth(&session.api.token);
        let request = request
            .header("Accept", "application/octet-stream")
            .json(&json!({"session": session.id, "query": query, "args": args}));
        let body = request.send().unwrap().bytes().unwrap();
        let mut parts = body.splitn(2, |byte| *byte == b'\n');
        (
            serde_json::from_slice::<Value>(parts.next().unwrap()).unwrap(),
            parts.next().unwrap_or_default().to_vec(),
        )
    };
    let (header, bytes) = query_raw("file.read", json!({"path": "a.bin", "limit": 8}));
    assert_eq!(header["size"], 16);
    assert_eq!(header["next"], 8);
    assert_eq!(bytes[..], b"\n\xff\0 ****"[..]);
    let (header, bytes) = query_raw(
        "process.read",
        json!({"process": session.run_shell("echo $KEY; echo oh >&2")["process"]}),
    );
    assert_eq!(header["stderr"], "oh\n");
    assert_eq!(bytes[..], b"***\n"[..]);
    assert_eq!(
        query_raw("file.list", json!({})),
        (session.query("file.list", json!({})).unwrap(), Vec::new())
    );
}

#[test]
fn a_line_range_returns_only_complete_lines() {
    let ara = Ara::start();
    let session = ara.begin_session("reader");
    ara.write_file("f", b"one\r\ntwo\n\ncaf\xe9\nend");
    let read_lines = |mut args: Value| {
        args["path"] = "f".into();
        session
            .query("file.read", args)
            .map(|page| json!([page["content"], page["nextLine"], page["lossy"]]))
    };
    for (args, expected) in [
        (json!({"lines": 1}), json!(["one\r\n", 2, null])),
        (json!({"line": 2, "lines": 2}), json!(["two\n\n", 4, null])),
        (json!({"line": 1, "limit": 7}), json!(["one\r\n", 2, null])),
        (
            json!({"line": 4, "lines": 9}),
            json!(["caf\u{fffd}\nend", null, true]),
        ),
        (json!({"line": 9}), json!(["", null, null])),
    ] {
        assert_eq!(read_lines(args.clone()).unwrap(), expected, "{args}");
    }
    assert_eq!(
        expect_error_code(read_lines(json!({"offset": 1, "lines": 1}))),
        Code::BadArguments
    );
    assert!(
        session
            .query("file.read", json!({"path": "."}))
            .unwrap_err()
            .hint
            .to_string()
            .contains("`file.list`")
    );

    ara.write_file("f", "123456\n".repeat(3 << 20) + "last\n");
    assert_eq!(
        read_lines(json!({"line": (3 << 20) + 1})).unwrap()[0],
        "last\n"
    );
}

#[test]
fn globs_and_paths_select_files_as_ripgrep_does() {
    let ara = Ara::start();
    let session = ara.begin_session("reader");
    for path in ["app/[id].js", "dist/out.js", "tests/a.js"] {
        ara.write_file(path, "Hit\n");
    }
    ara.write_file(".git/info/exclude", "dist/\n");
    for (mut args, expected) in [
        (json!({"glob": "!tests/**"}), "app/[id].js"),
        (json!({"glob": ara.get_path("tests/*.js")}), "tests/a.js"),
        (json!({"glob": "dist/*"}), "dist/out.js"),
        (json!({"path": "dist", "glob": "*.js"}), "dist/out.js"),
        (json!({"path": ara.get_path("app/[id].js")}), "app/[id].js"),
    ] {
        assert_eq!(
            pluck_field(
                &session.query("file.list", args.clone()).unwrap()["files"],
                "path"
            ),
            [expected]
        );
        args["pattern"] = "hit".into();
        args["ignoreCase"] = true.into();
        assert_eq!(
            pluck_field(
                &session.query("file.search", args).unwrap()["matches"],
                "path"
            ),
            [expected]
        );
    }
    let search = |name: &str, value: &str| {
        session.query("file.search", json!({"pattern": "x", name: value}))
    };
    assert!(search("glob", "*.ts").unwrap()["note"].is_string());
    assert_eq!(search("glob", "*.js").unwrap().get("note"), None);
    assert_eq!(
        [
            expect_error_code(search("path", "..")),
            expect_error_code(search("path", "src"))
        ],
        [Code::OutsideProject, Code::NoSuchFile]
    );
    assert!(
        search("pattern", "post(")
            .unwrap_err()
            .message
            .ends_with(": unclosed group")
    );
}

#[test]
fn each_context_line_appears_once_across_pages() {
    let ara = Ara::start();
    ara.write_file("f", "1\n2\nhit\n4\nhit\n6\n7\n");
    let args = json!({"pattern": "hit", "context": 1, "limit": 2});
    let lines = json!(collect_pages(
        &ara.begin_session("reader"),
        "file.search",
        args,
        "matches"
    ));
    assert_eq!(pluck_field(&lines, "line"), [2, 3, 4, 5, 6]);
    let matches: Vec<SearchMatch> = parse_json(&lines);
    let is_context: Vec<_> = matches.iter().map(|line| line.context).collect();
    assert_eq!(is_context, [true, false, true, false, true]);
}

#[test]
fn an_enclosing_repositorys_ignore_rules_apply_unless_they_ignore_the_project() {
    let ara = Ara::start();
    for path in ["a.js", "b.log"] {
        ara.write_file(path, "");
    }
    run_command(ara.device.build_command("git").args(["init", "-q", ".."])).expect_success();
    let session = ara.begin_session("reader");
    for (rules, expected) in [("*.log\n", &["a.js"][..]), ("*\n", &["a.js", "b.log"])] {
        ara.write_file("../.gitignore", rules);
        assert_eq!(
            pluck_field(
                &session.query("file.list", json!({})).unwrap()["files"],
                "path"
            ),
            expected
        );
    }
    let denial = session.run_shell("git status")["denials"][0].take();
    assert!(
        expect_str(&denial["fix"]).contains("do not run `git init`"),
        "{denial}"
    );
}
