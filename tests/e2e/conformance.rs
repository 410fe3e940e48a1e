//! The Hands contract. Each case uses only a session, and runs unchanged on every kind of target.

use crate::harness::*;

const SCENE: &str = r#"{"id": "sc_main", "entities": {"en_a": {"name": "A", "parent": null, "components": {"T": {"x": 1}}}}}"#;
/// Prints each path with its mode, symlink target and checksum.
const LIST_TREE_SCRIPT: &str = "find . -path ./.git -prune -o -print | LC_ALL=C sort | while read -r p; do
    echo \"$p $(ls -ld \"$p\" | cut -c1-10) $(readlink \"$p\") $([ -f \"$p\" ] && cksum <\"$p\")\"; done";

fn create_project() -> Ara {
    let ara = Ara::start();
    ara.write_file("notes.txt", "one\r\ntwo\r\nthree\r\n");
    ara.write_file("src/é a.bin", [0, 159, 146, 150]);
    ara.write_file("main.scene", SCENE);
    ara.write_file("ara.toml", "[tasks.build]\ncommand = 'echo built'\n");
    let script = "mkdir empty; ln -s notes.txt link; chmod 755 notes.txt; git init -q; git add .; \
                  git -c user.name=Owner -c user.email=owner@example.com commit -qm First";
    ara.run_script(script);
    ara
}

macro_rules! on_every_target {
    ($($case:ident),* $(,)?) => {
        mod on_a_device {
            $(#[test] fn $case() {
                let ara = super::create_project();
                super::$case(&ara.begin_session("tester"));
            })*
        }

        #[cfg(target_os = "linux")]
        mod in_a_sandbox {
            $(#[test] fn $case() {
                let ara = super::create_project();
                let _host = ara.start_pool_host(&[]);
let before = ara.read_tree();
                super::$case(&ara.begin_cloud_session("tester"));
                assert!(ara.read_tree() == before, "a cloud session must not modify the device's files");
            })*
        }
    };
}

on_every_target! {
    file_commands_and_queries_work,
    invalid_file_operations_are_rejected,
    a_rollback_reverts_shell_commands,
    turns_are_reverted_undone_and_redone,
    a_failed_turn_changes_nothing,
    a_repeated_turn_runs_once,
    shell_commands_follow_the_process_contract,
    scene_changes_are_reported_by_field,
    a_branch_is_private_until_it_is_submitted,
}

fn file_commands_and_queries_work(session: &Session) {
    session
        .apply(
            "file.edit",
            json!({"path": "link", "old": "two", "new": "2\n2b"}),
        )
        .unwrap();
    assert_eq!(
        session.read_file("notes.txt"),
        "one\r\n2\r\n2b\r\nthree\r\n"
    );
    assert_eq!(
        session
            .query("file.read", json!({"path": "src/é a.bin"}))
            .unwrap()["base64"],
        "AJ+Slg=="
    );
    session
        .apply("file.move", json!({"from": "src", "to": "lib"}))
        .unwrap();
    assert!(
        session
            .query("file.list", json!({"glob": "*.bin"}))
            .unwrap()
            .to_string()
            .contains("lib/é a.bin")
    );
    assert!(
        session
            .query("file.search", json!({"pattern": "2b"}))
            .unwrap()
            .to_string()
            .contains("notes.txt")
    );
    assert_eq!(
        pluck_field(
            &session.call_ok("session.diff", json!({}))["changes"],
            "kind"
        ),
        ["renamed", "modified"]
    );
}

fn invalid_file_operations_are_rejected(session: &Session) {
    session.write_file("notes.txt", "changed");
    assert_eq!(
        expect_error_code(session.query("file.read", json!({"path": "../x"}))),
        Code::OutsideProject
    );
    assert_eq!(
        expect_error_code(session.apply("file.delete", json!({"path": "ara.toml"}))),
        Code::ProtectedPath
    );
    let stale_turn = json!({"why": "Test", "ifRevision": session.begin_response["revision"], "commands": [{"cmd": "file.delete", "args": {"path": "notes.txt"}}]});
    assert_eq!(
        expect_error_code(session.call("apply", stale_turn)),
        Code::StaleRevision
    );
}

fn a_rollback_reverts_shell_commands(session: &Session) {
    let snapshot_script = format!(
        "{LIST_TREE_SCRIPT}; git status --short; git log --all --format=%s; git fsck 2>&1 | grep -v dangling; true"
    );
    let before = session.run_shell_ok(&snapshot_script);
    assert!(before.contains("./empty d"));
    assert!(before.contains("./notes.txt -rwxr-xr-x"));
    assert!(before.ends_with("\nFirst\n"));
    session.write_file("new/deep/file.txt", "new");
    session.run_shell_ok(
        "rm -r src link; rmdir empty; chmod 600 notes.txt; git checkout -qb work; git add -A; \
                git -c user.name=A -c user.email=a@example.com commit -qm Second",
    );
    assert_ne!(session.run_shell_ok(&snapshot_script), before);
    session.roll_back_allowing_unsure(&[
        "src",
        "src/é a.bin",
        "link",
        "empty",
        "notes.txt",
        ".git/**",
    ]);
    assert_eq!(session.run_shell_ok(&snapshot_script), before);
}

fn turns_are_reverted_undone_and_redone(session: &Session) {
    let first = session
        .apply(
            "file.edit",
            json!({"path": "notes.txt", "old": "one", "new": "1"}),
        )
        .unwrap();
    let checkpoint = session.call_ok("session.checkpoint", json!({"label": "Half way"}));
    session
        .apply(
            "file.edit",
            json!({"path": "notes.txt", "old": "three", "new": "3"}),
        )
        .unwrap();
    session.call_ok(
        "session.revert",
        json!({"transaction": first["transaction"]}),
    );
    assert_eq!(session.read_file("notes.txt"), "one\r\ntwo\r\n3\r\n");
    session.call_ok("session.undo", json!({}));
    assert_eq!(session.read_file("notes.txt"), "1\r\ntwo\r\n3\r\n");
    session.call_ok("session.redo", json!({}));
    session.call_ok("session.rollback", json!({"to": checkpoint["id"]}));
    assert_eq!(session.read_file("notes.txt"), "1\r\ntwo\r\nthree\r\n");
    assert_eq!(session.get_status()["turnCount"], 2);
}

fn a_failed_turn_changes_nothing(session: &Session) {
    let commands = json!([
        {"cmd": "file.write", "args": {"path": "a.txt", "content": "a"}},
        {"cmd": "process.kill", "args": {"process": "pr_nothing"}},
    ]);
    assert_eq!(
        expect_error_code(session.call("apply", json!({"why": "Test", "commands": commands}))),
        Code::NoSuchProcess
    );
    assert_eq!(
        expect_error_code(session.query("file.read", json!({"path": "a.txt"}))),
        Code::NoSuchFile
    );
}

fn a_repeated_turn_runs_once(session: &Session) {
    let turn = session.build_turn("shell.run", json!({"command": "echo x >>count; seq 9999"}));
    let [first, second] = [(); 2].map(|()| {
        session
            .api
            .try_call("apply", &turn, Some("key"))
            .unwrap()
            .unwrap()
    });
    assert_eq!(first["transaction"], second["transaction"]);
    assert_eq!(session.read_file("count"), "x\n");
}

fn shell_commands_follow_the_process_contract(session: &Session) {
    let result = session.run_shell_with(
        json!({"command": "cat; echo $A >&2; exit 3", "stdin": "in", "env": {"A": "a"}}),
    );
    assert_eq!(result["stdout"], "in");
    assert_eq!(result["stderr"], "a\n");
    assert_eq!(result["exitCode"], 3);
    assert_ne!(
        session.run_shell("echo x >../escaped && cat ../escaped")["exitCode"],
        0
    );
    assert_ne!(
        session.run_shell_with(json!({"command": "touch a", "writes": []}))["exitCode"],
        0
    );
    assert_eq!(
        session.run_shell_with(json!({"command": "sleep 600", "timeout": 0.2}))["status"],
        "timeout"
    );
    assert_eq!(
        session.apply("task.run", json!({"name": "build"})).unwrap()["results"][0]["stdout"],
        "built\n"
    );

    let process = session.start_process("echo up; sleep 600");
    session.wait_for_output(&process, "up");
    assert_eq!(
        session.call_ok("session.end", json!({}))["machine"]["state"],
        "warm"
    );
    assert_eq!(
        expect_error_code(session.query("process.list", json!({}))),
        Code::NoSession
    );
}

fn scene_changes_are_reported_by_field(session: &Session) {
    assert_eq!(session.begin_response["mainScene"], "main.scene");
    let args = json!({"entity": "en_a", "component": "T", "field": "x", "value": 2});
    let field = session.apply("entity.set", args).unwrap()["changes"][0]["fields"][0].take();
    assert_eq!(field["entity"], "en_a");
    assert_eq!(field["old"], 1);
    assert_eq!(field["new"], 2);
    session.roll_back();
    assert_eq!(session.read_file("main.scene"), SCENE);
}

fn a_branch_is_private_until_it_is_submitted(session: &Session) {
    let branch = session.call_ok("session.branch", json!({"why": "Test"}))["branch"].take();
    let mut turn = session.build_turn("shell.run", json!({"command": "cat notes.txt >copy.txt"}));
    turn["branch"] = branch.clone();
    session.call_ok("apply", turn);
    assert_eq!(
        expect_error_code(session.query("file.read", json!({"path": "copy.txt"}))),
        Code::NoSuchFile
    );
    session.call_ok("session.submit", json!({"branch": branch}));
    assert_eq!(
        session.read_file("copy.txt"),
        session.read_file("notes.txt")
    );
}
