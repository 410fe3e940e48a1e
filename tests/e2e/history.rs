//! Review and undo: shell commands, multiple authors, git, crashes and the CLI.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn a_rollback_reverts_every_kind_of_shell_change_without_git() {
    let ara = Ara::start();
    ara.run_script("mkdir src empty; echo a > src/a; echo b > gone; echo c > é名; echo .env > .gitignore; echo key > .env");
    let before = ara.read_tree();
    let session = ara.begin_session("a");
    session.run_shell("mv src/a renamed; rm gone .env; rmdir empty; echo d > é名; mkdir gone; ln -s src link; chmod 700 src");
    let changes = session.call_ok("session.diff", json!({}))["changes"].take();
    assert_eq!(
        pluck_field(&changes, "path"),
        [".env", "empty", "gone", "link", "renamed", "src", "é名"]
    );
    assert_eq!(changes[4]["kind"], "renamed");
    assert_eq!(changes[4]["from"], "src/a");
    session.roll_back_allowing_unsure(&[
        ".env", "empty", "gone", "link", "renamed", "src", "src/a", "é名",
    ]);
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn a_rollback_preserves_other_authors_changes_or_reports_a_conflict() {
    let ara = Ara::start();
    ara.write_file("f", "1\n2\n3\n");
    let [session_a, session_b] = ["a", "b"].map(|name| ara.begin_session(name));
    session_a.write_file("f", "one\n2\n3\n");
    ara.write_file("f", "one\n2\nperson\n");
    let overwrite = session_b.write_file("f", "ONE\n2\nperson\n");
    let error = session_a.call("session.rollback", json!({})).unwrap_err();
    assert_eq!(error.code, Code::UndoConflict);
    assert_eq!(
        &*error.message,
        "nothing was changed: `f` was also changed at line 1 by agent:b"
    );

    ara.device
        .run_ok(&["revert", expect_str(&overwrite["transaction"])]);
    assert_eq!(
        session_a.call_ok("session.rollback", json!({"dryRun": true}))["changes"][0]["path"],
        "f"
    );
    assert_eq!(ara.read_file("f"), "one\n2\nperson\n");
    session_a.roll_back();
    assert_eq!(ara.read_file("f"), "1\n2\nperson\n");
}

#[test]
fn a_rollback_can_keep_a_conflicting_path() {
    let ara = Ara::start();
    let session = ara.begin_session("a");
    let first_turn = session.write_file("a", "1\n");
    for path in ["b", "c"] {
        session.write_file(path, "1\n");
    }
    ara.write_file("b", "mine\n");
    ara.device.run_ok(&[
        "revert",
        expect_str(&first_turn["transaction"]),
        "--path",
        "a",
    ]);
    let error = session.call("session.rollback", json!({})).unwrap_err();
    assert_eq!(get_error_details(&error)["keep"], json!(["b"]));
    ara.device.run_ok(&[
        "session",
        "rollback",
        "--session",
        session.id.as_str(),
        "--keep",
        "b",
    ]);
    assert_eq!(ara.run_script("ls; cat b"), "b\nmine\n");
}

#[test]
fn the_shell_changes_of_a_failed_turn_are_recoverable() {
    let ara = Ara::start();
    let commands = json!([
        {"cmd": "shell.run", "args": {"command": "echo saved > notes"}},
        {"cmd": "file.delete", "args": {"path": "missing"}},
    ]);
    let error = ara
        .begin_session("a")
        .call("apply", json!({"commands": commands, "why": "test"}))
        .unwrap_err();
    // Without a write log the change is unsure, and is therefore kept.
    if has_complete_write_log() {
        assert_eq!(ara.run_script("ls"), "");
        ara.device
            .run_ok(&["revert", expect_str(&get_error_details(&error)["undo"])]);
    }
    assert_eq!(ara.read_file("notes"), "saved\n");
}

#[test]
fn undo_and_submit_are_rejected_while_a_later_turn_runs() {
    let ara = Ara::start();
    let session = ara.begin_session("a");
    session.write_file("earlier", "1");
    let branch = session.call_ok("session.branch", json!({"why": "try"}))["branch"].take();
    let commands = json!([{"cmd": "shell.run", "args": {"command": "touch half; sleep 600"}}]);
    session.call_ok(
        "apply",
        json!({"commands": commands, "why": "test", "branch": branch, "wait": 0.1}),
    );
    assert_eq!(
        session.call("session.undo", json!({})).unwrap_err().code,
        Code::NothingToUndo
    );
    assert_eq!(
        session
            .call("session.submit", json!({"branch": branch}))
            .unwrap_err()
            .code,
        Code::MergeConflict
    );
    assert_eq!(ara.run_script("ls"), "earlier\n");
}

#[test]
fn changes_without_a_write_log_are_undone_only_when_named() {
    let mut ara = Ara::start();
    ara.device.set_env("ARA_WRITE_LOG", "off");
    ara.start_agent();
    let slow = ara.begin_session("slow");
    let other = ara.begin_session("other");
    std::thread::scope(|scope| {
        scope.spawn(|| slow.run_shell("touch built; until [ -s notes ]; do sleep 0.1; done"));
        wait_for_path(ara.get_path("built"));
        other.write_file("own", "1");
        other.roll_back();
        ara.write_file("notes", "mine");
    });
    let error = slow.call("session.rollback", json!({})).unwrap_err();
    assert_eq!(error.code, Code::UnsureChanges);
    assert_eq!(
        get_error_details(&error)["unsure"],
        json!(["built", "notes"])
    );
    let response = slow.call_ok("session.rollback", json!({"undoUnsure": ["built"]}));
    assert_eq!(ara.run_script("ls"), "notes\n");
    assert_eq!(response["notUndone"][0]["what"], "notes");
}

#[test]
fn changes_outside_history_are_reported_as_not_undone() {
    let ara = Ara::start();
    ara.run_script("echo .cache > .gitignore; mkdir data .cache; touch data/1");
    ara.write_file("ara.toml", "[history]\nexclude = ['data/']\n");
    let session = ara.begin_session("a");
    assert_eq!(session.run_shell("touch .cache/new")["exitCode"], 0);
    assert_eq!(
        session.get_status()["outsideHistory"],
        json!([".cache", "data"])
    );
    let response = session
        .apply(
            "shell.run",
            json!({"command": "rm data/1", "writes": ["data"]}),
        )
        .unwrap();
    assert_eq!(response["unrecorded"], json!(["data"]));
    assert!(
        ara.device
            .run_ok(&["diff", "--session", session.id.as_str()])
            .contains("`data` may have changed")
    );
    assert_eq!(
        pluck_field(&session.roll_back()["notUndone"], "what"),
        [".cache", "data"]
    );
}

#[test]
fn a_rollback_restores_git_state() {
    let ara = Ara::start();
    ara.run_script(&format!(
            "git init -q; echo 1 > a; git add a; {GIT} commit -qm one; git branch side; echo 2 > a; echo b > b"
        ));
    let get_git_state = || {
        ara.run_script("git fsck --no-dangling 2>&1; git status; git log --all --format='%H %D'")
    };
    let before = get_git_state();
    for command in [
        "commit -qam two",
        "checkout -qb new",
        "reset -q --hard",
        "clean -qfdx",
        "stash -q",
        "branch -qD side",
        "gc -q",
    ] {
        let session = ara.begin_session("a");
        assert_eq!(
            session.run_shell(&format!("{GIT} {command}"))["exitCode"],
            0,
            "{command}"
        );
        session.roll_back_allowing_unsure(&["a", "b", ".git/**"]);
        assert_eq!(get_git_state(), before, "{command}");
    }
    let session = ara.begin_session("a");
    session.run_shell("rm -rf .git/*");
    session.roll_back_allowing_unsure(&["a", "b", ".git/**"]);
    assert_eq!(get_git_state(), before);

    session.run_shell(&format!("{GIT} commit -qam two"));
    ara.run_script(&format!("git add b; {GIT} commit -qm three"));
    let params = json!({"undoUnsure": [".git/index", format!(".git/{}", ara.run_script("git symbolic-ref HEAD").trim())]});
    assert_eq!(
        expect_error_code(session.call("session.rollback", params)),
        Code::UndoConflict
    );
}

#[test]
fn a_turn_is_atomic_when_its_worker_is_killed() {
    let ara = Ara::start();
    let session = ara.begin_session("a");
    session.write_file("acknowledged", "1");
    let before = ara.read_tree();
    let worker = ara.get_worker_pid();
    let build_write = |index| json!({"cmd": "file.write", "args": {"path": format!("many/{index}"), "content": "x"}});
    let result = std::thread::scope(|scope| {
        let turn = scope.spawn(|| {
            session.call(
                "apply",
                json!({"why": "Many", "commands": (0..3000).map(build_write).collect::<Value>()}),
            )
        });
        wait_for_path(ara.get_path("many"));
        send_signal(worker, Signal::KILL);
        turn.join().unwrap()
    });
    session.call_ok("session.diff", json!({}));
    assert_eq!(
        ara.read_tree().len(),
        before.len() + if result.is_ok() { 3001 } else { 0 }
    );
    session.roll_back();
    assert_eq!(ara.read_tree(), FileTree::new());
}

#[test]
fn the_owner_can_review_and_undo_offline() {
    let mut ara = Ara::start();
    ara.write_file("f", "old\n");
    ara.begin_session("a").write_file("f", "new\n");
    ara.agent = None;
    ara.hub.kill();
    assert!(
        ara.device
            .run_ok(&["history", "--offline"])
            .contains("agent:a")
    );
    assert!(ara.device.run_ok(&["diff", "--offline"]).contains("+new"));
    ara.device
        .run_ok(&["undo", "--offline", "--author", "agent:a"]);
    assert_eq!(ara.read_file("f"), "old\n");
    ara.device
        .run_ok(&["redo", "--offline", "--author", "agent:a"]);
    assert_eq!(ara.read_file("f"), "new\n");
}

#[test]
fn ara_merge_works_as_a_git_merge_driver() {
    let home = Home::new();
    let script = format!(
        r#"git init -qb main; echo '*.json merge=ara' > .gitattributes; git config merge.ara.driver '{ARA_BINARY} merge %O %A %B %P'
           save() {{ echo "$1" > a.json; git add .; {GIT} commit -qm "$1"; }}
           save '{{"x": 1, "y": 1}}'; git checkout -qb side; save '{{"x": 1, "y": 2}}'; git checkout -q main; save '{{"x": 2, "y": 1}}'
           {GIT} merge -q side --no-edit >&2; cat a.json"#
    );
    assert_eq!(home.run_script(&script), "{\"x\": 2, \"y\": 2}\n");
}

#[test]
fn the_initial_scan_completes_once_despite_a_worker_kill() {
    let ara = Ara::start();
    ara.run_script(&format!(
        "git init -q lib; cd lib; seq 3000 | split -a 3 -l 1; git add xaaa; {GIT} commit -qm one"
    ));
    let session = ara.begin_session("a");
    let get_history_bytes = || session.get_status()["historyBytes"].as_u64().unwrap();
    let scan = |wait: u32| {
        session
            .query("history.scan", json!({"wait": wait}))
            .unwrap()
    };
    session.write_file("edited", "1");
    let before = ara.read_tree();
    let worker = ara.get_worker_pid();
    let bytes_before_scan = get_history_bytes();

    scan(0);
    send_signal(worker, Signal::KILL);
    wait_for_exit(worker);
    assert_eq!(ara.read_tree(), before);
    assert_eq!(ara.run_script("git -C lib log --format=%s"), "one\n");

    let progress = wait_until(
        "the scan completes",
        || scan(40),
        |progress| progress["done"] == true,
    );
    assert_eq!(progress["files"], progress["total"], "{progress}");
    assert!(progress["files"].as_u64() > Some(3000), "{progress}");
    let bytes_after_scan = get_history_bytes();
    session.run_shell("echo changed > lib/xaaa");
    assert!(
        get_history_bytes().saturating_sub(bytes_after_scan)
            < (bytes_after_scan - bytes_before_scan) / 4
    );
    session.roll_back_allowing_unsure(&["lib/xaaa"]);
    assert_eq!(ara.read_file("lib/xaaa"), "1\n");
}

#[test]
fn low_disk_space_blocks_new_turns_but_not_rollback() {
    let ara = Ara::start();
    let session = ara.begin_session("a");
    session.write_file("a", "1");
    ara.write_file("ara.toml", "[history]\nmin_free = '1000000 GiB'\n");
    assert_eq!(
        expect_error_code(session.apply("shell.run", json!({"command": "touch b"}))),
        Code::DiskLow
    );
    assert!(ara.device.run_ok(&["history"]).contains("agent:a"));
    session.roll_back_allowing_unsure(&["b"]);
    assert_eq!(ara.run_script("ls"), "ara.toml\n");
}

#[test]
fn git_opens_no_pager_or_editor_on_a_tty() {
    let ara = Ara::start();
    ara.run_script(&format!(
        "git init -q; seq 500 > a; git add a; {GIT} commit -qm one"
    ));
    let command = format!("git log -p; {GIT} commit --allow-empty; echo over");
    let result = ara
        .begin_session("a")
        .run_shell_with(json!({"command": command, "tty": true, "timeout": 60}));
    assert!(expect_str(&result["stdout"]).contains("500"), "{result}");
    assert!(
        expect_str(&result["stdout"]).ends_with("over\r\n"),
        "{result}"
    );
}
