//! Sessions, their scopes, and the main workflow: edit, run, review and roll back.

use crate::harness::*;

const DEFAULT_AGENT_SCOPES: [&str; 9] = [
    "read",
    "edit:scene",
    "edit:assets",
    "edit:code",
    "play",
    "run",
    "import",
    "bake",
    "build",
];

#[test]
fn an_agents_edits_and_commands_can_be_reviewed_and_rolled_back() {
    let ara = Ara::start();
    ara.write_file("src/main.rs", "fn main() {\n    println!(\"Helo\");\n}\n");
    ara.write_file("notes.txt", "keep me\n");
    let before = ara.read_tree();
    let session = ara.begin_session("coder");

    let search_result = session
        .query("file.search", json!({"pattern": "Helo"}))
        .unwrap();
    assert_eq!(search_result["matches"][0]["path"], "src/main.rs");
    assert_eq!(search_result["matches"][0]["line"], 2);
    session
        .apply(
            "file.edit",
            json!({"path": "src/main.rs", "old": "Helo", "new": "Hello"}),
        )
        .unwrap();
    assert_eq!(
        session.run_shell("rm notes.txt && mkdir out && echo built > out/log && echo done")["stdout"],
        "done\n"
    );

    let diff = session.call_ok("session.diff", json!({}));
    let find_change = |path: &str| {
        diff["changes"]
            .as_array()
            .unwrap()
            .iter()
            .find(|find_change| find_change["path"] == path)
            .unwrap()
    };
    assert_eq!(find_change("notes.txt")["kind"], "deleted");
    assert_eq!(find_change("out/log")["kind"], "added");
    assert!(expect_str(&find_change("src/main.rs")["diff"]).contains("+    println!(\"Hello\");"));

    assert_eq!(
        pluck_field(&ara.device.run_json(&["diff", "out"])["changes"], "path"),
        ["out/log"]
    );
    assert!(
        ara.device
            .run_ok(&["diff", "nowhere"])
            .contains("No turn has changed `nowhere`")
    );
    for resource in ["session", "machine"] {
        assert!(ara.device.run_ok(&[resource, "list"]).contains("laptop"));
    }
    assert!(
        ara.device
            .run(&["do", "shell.run", "ls"])
            .stderr
            .contains("-p command=")
    );

    session.roll_back_allowing_unsure(&["notes.txt", "out", "out/log"]);
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn a_diff_summarizes_git_files_unless_they_are_requested() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    session.run_shell("git init -q . && echo new > new.txt");
    let stdout = ara.device.run_ok(&["diff"]);
    assert!(
        stdout
            .split_once("+new")
            .unwrap()
            .1
            .contains("Git's own files"),
        "{stdout}"
    );
    assert!(!stdout.contains("+ref: "), "{stdout}");
    assert!(ara.device.run_ok(&["diff", ".git"]).contains("+ref: "));
}

#[test]
fn session_begin_reports_granted_and_denied_scopes() {
    let ara = Ara::start();
    ara.write_file(
        "levels/main.scene",
        r#"{"id": "sc_akzn9ftc", "entities": {}}"#,
    );
    let params = json!({"client": "level-designer", "label": "Block out the yard", "scopes": ["read", "edit:scene", "net"]});
    let begin_response = ara.begin_session_with(params).begin_response;
    assert!(expect_str(&begin_response["session"]).starts_with("ses_"));
    assert!(begin_response["revision"].is_u64());
    assert!(begin_response["hint"].is_string());
    assert_eq!(begin_response["author"], "agent:level-designer");
    assert_eq!(begin_response["granted"], json!(["read", "edit:scene"]));
    assert_eq!(begin_response["denied"], json!(["net"]));
    assert_eq!(begin_response["approvedBy"], "policy");
    assert_eq!(
        begin_response["documents"],
        json!([{"path": "levels/main.scene", "kind": "scene", "id": "sc_akzn9ftc"}])
    );
    assert_eq!(begin_response["mainScene"], "levels/main.scene");
    assert!(
        ara.hub
            .process
            .as_ref()
            .unwrap()
            .read_log()
            .contains("ARA1805")
    );
}

#[test]
fn an_unknown_target_is_rejected_with_the_valid_targets() {
    let ara = Ara::start();
    let result = ara
        .hub
        .api
        .call("session.begin", json!({"target": "desktop"}));
    assert_eq!(result.unwrap_err().hint.to_string(), "Use one of: laptop");
}

#[test]
fn agents_and_humans_get_their_default_scopes() {
    let ara = Ara::start();
    assert_eq!(
        ara.begin_session("any").begin_response["granted"],
        json!(DEFAULT_AGENT_SCOPES)
    );
    let human = ara
        .begin_session_with(json!({"author": "human:owner"}))
        .begin_response;
    assert_eq!(
        human["granted"],
        json!(
            [
                &DEFAULT_AGENT_SCOPES[..],
                &["generate:$", "fs:outside-project", "net"]
            ]
            .concat()
        )
    );
}

#[test]
fn a_missing_scope_rejects_the_entire_turn() {
    let ara = Ara::start();
    let reviewer = ara.begin_session_with(json!({"client": "reviewer", "scopes": ["read"]}));
    let error = reviewer
        .apply("entity.create", json!({"name": "Test"}))
        .unwrap_err()
        .to_string();
    assert!(error.starts_with("error[ARA1603]: `entity.create` needs the `edit:scene` scope, which this session lacks\n  --> call #0\n"));

    let coder = ara.begin_session_with(json!({"client": "coder", "scopes": ["edit:code"]}));
    let build_write =
        |path: &str| json!({"cmd": "file.write", "args": {"path": path, "content": "x"}});
    let error = coder
        .call(
            "apply",
            json!({"why": "Both", "commands": [build_write("a.rs"), build_write("assets/b.png")]}),
        )
        .unwrap_err();
    assert_eq!(error.code, Code::MissingScope);
    assert!(error.message.contains("`edit:assets`"));
    assert!(error.location.unwrap().to_string().starts_with("call #1"));
    assert_eq!(
        expect_error_code(coder.query("file.list", json!({}))),
        Code::MissingScope
    );
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_checkpoint_bounds_the_diff_and_rollback_of_its_own_session() {
    let ara = Ara::start();
    let session = ara.begin_session("ours");
    let other_session = ara.begin_session("theirs");
    let first_turn = session.write_file("yard.txt", "grass\n");
    let checkpoint = session.call_ok("session.checkpoint", json!({"label": "Before the fence"}));
    assert_eq!(
        checkpoint,
        json!({"id": checkpoint["id"], "revision": first_turn["revision"], "label": "Before the fence", "auto": false})
    );
    session.write_file("fence.txt", "posts\n");
    other_session.write_file("shed.txt", "tools\n");

    assert_eq!(
        pluck_field(
            &session.call_ok("session.diff", json!({}))["changes"],
            "path"
        ),
        ["fence.txt", "yard.txt"]
    );
    assert_eq!(
        pluck_field(
            &session.call_ok("session.diff", json!({"checkpoint": checkpoint["id"]}))["changes"],
            "path"
        ),
        ["fence.txt"]
    );
    let status = session.get_status();
    assert_eq!(status["granted"], json!(DEFAULT_AGENT_SCOPES));
    assert_eq!(pluck_field(&status["turns"], "why"), ["Test", "Test"]);
    assert_eq!(
        pluck_field(&status["checkpoints"], "auto"),
        [true, false, true]
    );

    assert_eq!(
        expect_error_code(other_session.call("session.rollback", json!({"to": checkpoint["id"]}))),
        Code::NoSuchCheckpoint
    );
    session.call_ok("session.rollback", json!({"to": checkpoint["id"]}));
    assert_eq!(
        ara.read_tree().keys().collect::<Vec<_>>(),
        ["shed.txt", "yard.txt"]
    );
}

#[test]
fn an_ended_session_rejects_calls_but_its_turns_can_be_reverted() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let turn = session.write_file("a.txt", "a\n");
    assert_eq!(
        session.call_ok("session.end", json!({})),
        json!({"machine": null})
    );
    let expected = format!(
        "error[ARA1803]: no live session `{}`; begin one with `session.begin` and pass its handle\n  --> params.session\n  = fix: Begin a session",
        session.id
    );
    assert_eq!(
        session
            .call("session.status", json!({}))
            .unwrap_err()
            .to_string(),
        expected
    );
    assert_eq!(ara.read_file("a.txt"), "a\n");
    let revert_command = format!("ara revert {}", expect_str(&turn["transaction"]));
    assert!(ara.device.run_ok(&["diff"]).contains(&revert_command));
    assert!(
        ara.device
            .run_error(&["undo"])
            .hint
            .to_string()
            .contains(&revert_command)
    );
    ara.device
        .run_ok(&["revert", expect_str(&turn["transaction"])]);
    assert!(ara.read_tree().is_empty());
}

#[test]
fn only_the_owner_can_review_or_roll_back_an_ended_session() {
    let ara = Ara::start();
    let ended = ara.begin_session("coder");
    let other = ara.begin_session("other");
    ended.write_file("b.txt", "b\n");
    ended.write_file("c.txt", "c\n");
    ended.call_ok("session.end", json!({}));
    other.write_file("d.txt", "d\n");
    let run_on_ended = |args: &[&str]| {
        ara.device
            .run_json(&[args, &["--session", &ended.id]].concat())
    };
    assert_eq!(
        pluck_field(&run_on_ended(&["diff"])["changes"], "path"),
        ["b.txt", "c.txt"]
    );
    assert_eq!(
        pluck_field(&run_on_ended(&["history"])["transactions"], "session"),
        [&ended.id; 2]
    );
    let other_admin = ara.hub.add_user("stranger", "admin");
    for method in ["session.diff", "session.rollback"] {
        assert_eq!(
            expect_error_code(ended.call(method, json!({}))),
            Code::NoSession
        );
        assert_eq!(
            expect_error_code(other.call(method, json!({"of": ended.id}))),
            Code::Forbidden
        );
        let params = json!({"once": {"project": "demo"}, "of": ended.id});
        assert_eq!(
            expect_error_code(other_admin.call(method, params)),
            Code::NoSuchProject
        );
    }
    assert_eq!(
        ara.device
            .run_error(&["diff", "--session", &ended.id, "--author", "agent:coder"])
            .code,
        Code::NoSession
    );
    assert_null(
        &run_on_ended(&["session", "rollback", "--dry-run"]),
        "transaction",
    );
    run_on_ended(&["session", "rollback", "--keep-unsure"]);
    assert_eq!(ara.read_tree().keys().collect::<Vec<_>>(), ["d.txt"]);
    assert_eq!(run_on_ended(&["diff"])["changes"], json!([]));
}

#[test]
fn a_session_survives_a_restart_of_every_process() {
    let mut ara = Ara::start();
    let session = ara.begin_session("coder");
    session.write_file("a.txt", "a\n");
    send_signal(ara.get_worker_pid(), rustix::process::Signal::KILL);
    ara.agent.take().unwrap().kill();
    ara.hub.kill_and_restart();
    ara.start_agent();
    session.call_ok("session.rollback", json!({}));
    assert!(ara.read_tree().is_empty());
}

#[test]
fn invalid_input_is_rejected_with_a_code_and_a_hint() {
    let ara = Ara::start();
    let api = &ara.hub.api;
    let session = ara.begin_session("coder");
    let write = |path: &str| session.apply("file.write", json!({"path": path, "content": "x"}));
    let outside_path = ara.device.root_dir.join("outside.txt");
    for (result, expected) in [
        (session.apply("file.wirte", json!({})), Code::UnknownCommand),
        (
            session.apply("file.read", json!({"path": "a"})),
            Code::UnknownCommand,
        ),
        (api.call("session.start", json!({})), Code::UnknownCommand),
        (
            session.apply("file.write", json!({"path": 1})),
            Code::BadArguments,
        ),
        (
            session.apply("file.write", json!({"path": "a", "contents": "x"})),
            Code::BadArguments,
        ),
        (
            session.call("apply", json!({"why": "Nothing", "commands": []})),
            Code::BadArguments,
        ),
        (
            session.call(
                "apply",
                json!({"commands": [{"cmd": "file.delete", "args": {"path": "a"}}]}),
            ),
            Code::MissingWhy,
        ),
        (write("../outside.txt"), Code::OutsideProject),
        (write(outside_path.to_str().unwrap()), Code::OutsideProject),
        (
            api.call("session.begin", json!({"client": "x", "scopes": ["root"]})),
            Code::UnknownScope,
        ),
        (
            api.call("session.begin", json!({"client": "x", "project": "nope"})),
            Code::NoSuchProject,
        ),
        (
            api.call("session.begin", json!({"client": "two\nlines"})),
            Code::BadArguments,
        ),
        (
            api.call("session.status", json!({"session": "not a handle"})),
            Code::NoSession,
        ),
        (api.call("session.status", json!({})), Code::NoSession),
        (api.call("session.status", json!([])), Code::BadArguments),
    ] {
        let error = result.unwrap_err();
        assert_eq!(error.code, expected, "{error}");
        assert!(!error.hint.to_string().is_empty());
    }
    assert!(ara.read_tree().is_empty());
    assert!(!outside_path.exists());
}

#[test]
fn a_session_is_bound_to_one_project() {
    let ara = Ara::start();
    let other_dir = ara.device.root_dir.join("other");
    std::fs::create_dir(&other_dir).unwrap();
    ara.device
        .run_ok(&["project", "add", other_dir.to_str().unwrap()]);

    let session = ara.hub.api.begin_session(json!({"client": "coder"}));
    assert_eq!(
        expect_error_code(session.query("file.list", json!({}))),
        Code::NoSuchProject
    );
    assert_eq!(
        session.call_ok("session.open", json!({"project": "other"}))["project"],
        "other"
    );
    session.write_file("a.txt", "a\n");
    assert_eq!(
        expect_error_code(session.call("session.open", json!({"project": "demo"}))),
        Code::NoSession
    );
    assert_eq!(
        expect_error_code(session.call("session.diff", json!({"project": "demo"}))),
        Code::NoSession
    );
    assert!(other_dir.join("a.txt").exists());
    assert!(ara.read_tree().is_empty());

    ara.device.run_ok(&["project", "remove", "other"]);
    assert_eq!(
        expect_error_code(session.call("session.status", json!({}))),
        Code::NoSession
    );
}

#[test]
fn a_rollback_is_attributed_to_its_caller() {
    let ara = Ara::start();
    let mut client = McpClient::connect(&ara.device, "coder");
    let mcp_session = client.call_session_tool(json!({"action": "begin"}))["session"].take();
    let api_session = ara.begin_session("script");
    let get_rollback_author = || {
        let author = ara.device.run_json(&["history"])["transactions"][0]["author"].take();
        assert_eq!(
            ara.hub.api.call_ok(
                "audit.list",
                json!({"action": "session.rollback", "limit": 1})
            )[0]["author"],
            author
        );
        author
    };
    let write_args = json!({"path": "a.txt", "content": "a"});
    client.apply("file.write", write_args.clone()).unwrap();
    ara.device
        .run_ok(&["session", "rollback", "--session", expect_str(&mcp_session)]);
    assert_eq!(get_rollback_author(), "human:owner");
    client.apply("file.write", write_args).unwrap();
    client.call_session_tool(json!({"action": "rollback"}));
    assert_eq!(get_rollback_author(), "agent:coder");

    // This session uses its owner's token, so only a call with a different token is attributed to
    // the owner.
    for (api, author) in [
        (&ara.hub.api, "agent:script"),
        (&ara.hub.create_token(json!({})), "human:owner"),
    ] {
        api_session.write_file("a.txt", "a");
        api.call_ok("session.rollback", json!({"session": api_session.id}));
        assert_eq!(get_rollback_author(), author);
    }
    assert!(ara.read_tree().is_empty());
}

#[test]
fn ended_sessions_are_listed_only_if_they_have_changes() {
    let ara = Ara::start();
    let changed = ara.begin_session("worker");
    let unchanged = ara.begin_session("idler");
    changed.write_file("a.txt", "a");
    unchanged.run_shell("true");
    let interrupted = ara.begin_session("cut-off");
    std::thread::scope(|scope| {
        let turn = scope
            .spawn(|| interrupted.apply("shell.run", json!({"command": "touch b; sleep 600"})));
        wait_for_path(ara.get_path("b"));
        send_signal(ara.get_worker_pid(), rustix::process::Signal::KILL);
        assert_eq!(expect_error_code(turn.join().unwrap()), Code::Interrupted);
    });
    for session in [&changed, &unchanged, &interrupted] {
        session.call_ok("session.end", json!({}));
    }
    assert_eq!(
        pluck_field(
            &ara.hub.api.call_ok("session.list", json!({"ended": true})),
            "id"
        ),
        [&interrupted.id, &changed.id]
    );
}
