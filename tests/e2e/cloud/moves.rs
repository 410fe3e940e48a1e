//! Moving sessions between devices and the cloud.

use crate::harness::*;

const POEM: &str = "one\ntwo\nthree\nfour\nfive\nsix\nseven\n";

fn edit_poem(session: &Session, old: &str, new: &str) -> Value {
    session
        .apply(
            "file.edit",
            json!({"path": "poem.txt", "old": old, "new": new}),
        )
        .unwrap()
}

/// Runs `script` outside Ara, with the owner's git identity.
pub(super) fn run_git_script(ara: &Ara, script: &str) -> String {
    let identity = ["AUTHOR", "COMMITTER"].map(|role| {
        [("NAME", "Owner"), ("EMAIL", "owner@example.com")]
            .map(|(field, value)| (format!("GIT_{role}_{field}"), value))
    });
    run_command(
        ara.device
            .build_command("sh")
            .args(["-ec", script])
            .envs(identity.concat()),
    )
    .expect_success()
}

#[test]
fn a_rollback_after_a_round_trip_with_host_loss_keeps_only_the_users_edit() {
    let ara = Ara::start();
    ara.write_file("poem.txt", POEM);
    run_git_script(&ara, "git init -q; git add .; git commit -qm First");
    let mut first_host = ara.start_pool_host(&[]);
    let session = ara.begin_session("tester");
    edit_poem(&session, "one", "1");
    let before = session.get_status();

    let moved = session.move_to("cloud");
    assert_eq!(moved["session"], before["id"]);
    assert_eq!(moved["target"], "cloud");
    assert_eq!(moved["granted"], before["granted"]);
    assert_eq!(session.get_status()["turns"], before["turns"]);
    session.run_shell_ok("sed -i s/three/3/ poem.txt; mkdir made; echo built >made/out; git checkout -qb work; git add -A; git commit -qm Work");
    let checkpoint = session.call_ok("session.checkpoint", json!({}))["id"].take();
    first_host.kill();
    let _second_host = ara.start_pool_host(&[]);
    edit_poem(&session, "five", "5");
    let turns = session.get_status()["turns"].take();

    assert_eq!(ara.read_file("poem.txt"), POEM.replace("one", "1"));
    ara.write_file(
        "poem.txt",
        ara.read_file("poem.txt").replace("seven", "SEVEN"),
    );
    let stdout = ara.device.run_ok(&[
        "session",
        "move",
        "--session",
        &session.id,
        "-p",
        "target=laptop",
    ]);
    assert!(stdout.contains("now on laptop"), "{stdout}");
    assert_eq!(
        ara.read_file("poem.txt"),
        "1\ntwo\n3\nfour\n5\nsix\nSEVEN\n"
    );
    assert_eq!(
        run_git_script(
            &ara,
            "git fsck; git log --format=%s; git branch --show-current"
        ),
        "Work\nFirst\nwork\n"
    );
    assert_eq!(session.get_status()["turns"], turns);

    session.call_ok("session.rollback", json!({"to": checkpoint}));
    assert_eq!(
        ara.read_file("poem.txt"),
        "1\ntwo\n3\nfour\nfive\nsix\nSEVEN\n"
    );
    session.call_ok("session.rollback", json!({}));
    assert_eq!(ara.read_file("poem.txt"), POEM.replace("seven", "SEVEN"));
    assert_eq!(
        run_git_script(
            &ara,
            "git fsck --no-dangling; git log --all --format=%s; git status --short"
        ),
        "First\n M poem.txt\n"
    );
    assert!(
        ara.device
            .run(&["diff", "--offline", "--session", &session.id])
            .expect_success()
            .contains("No changes")
    );
}

#[test]
fn a_conflicting_move_changes_nothing_until_the_session_resolves_it() {
    let ara = Ara::start();
    ara.write_file("poem.txt", POEM);
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("tester");
    session.write_file("new.txt", "new");
    edit_poem(&session, "two", "2");
    ara.write_file("poem.txt", POEM.replace("two", "TWO"));
    let before = ara.read_tree();

    let conflict = session
        .call("session.move", json!({"target": "laptop"}))
        .unwrap_err();
    assert_eq!(conflict.code, Code::MergeConflict, "{conflict}");
    assert!(conflict.message.contains("poem.txt"), "{conflict}");
    assert_eq!(ara.read_tree(), before);
    assert_eq!(session.get_status()["target"], "cloud");

    edit_poem(&session, "2", "TWO");
    session.move_to("laptop");
    assert_eq!(ara.read_file("new.txt"), "new");
    session.call_ok("session.rollback", json!({}));
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn undo_works_across_multiple_moves() {
    let ara = Ara::start();
    ara.write_file("poem.txt", POEM);
    let _host = ara.start_pool_host(&[]);
    let desktop = ara.hub.enroll_device(&ara.hub.url, "desktop");
    std::fs::write(desktop.project_dir.join("poem.txt"), POEM).unwrap();
    let session = ara.begin_session("tester");
    let first_transaction = edit_poem(&session, "one", "1")["transaction"].take();
    edit_poem(&session, "four", "4");

    session.move_to("cloud");
    session.call_ok("session.revert", json!({"transaction": first_transaction}));
    let process = session.start_process("echo by a server >log; echo up; sleep 600");
    session.wait_for_output(&process, "up");
    session.move_to("laptop");
    assert_eq!(ara.read_file("poem.txt"), POEM.replace("four", "4"));
    assert_eq!(ara.read_file("log"), "by a server\n");
    assert_eq!(
        pluck_field(&session.get_status()["turns"], "undone")[..2],
        [true, false]
    );

    let _agent = desktop.spawn(&["agent", "run"]);
    ara.hub.wait_for_device_state("desktop", "online");
    session.move_to("desktop");
    assert_eq!(read_tree(&desktop.project_dir), ara.read_tree());
    session.move_to("cloud");
    session.call_ok("session.rollback", json!({}));
    assert_eq!(session.read_file("poem.txt"), POEM);
    assert_eq!(session.run_shell_ok("ls"), "poem.txt\n");
    session.move_to("laptop");
    assert_eq!(ara.read_file("poem.txt"), POEM);
    assert_eq!(ara.read_tree().len(), 1);
}

#[test]
fn ignored_files_and_credentials_are_not_exported_unless_included() {
    let ara = Ara::start();
    ara.write_file(".gitignore", "\u{feff}*.key\r\nprivate/\r\n");
    ara.write_file("ara.toml", "[cloud]\ninclude = ['private/shared.key']\n");
    for path in [".env", "app/.env.local", "a.key", "private/diary"] {
        ara.write_file(path, "for-my-eyes-only");
    }
    for path in ["private/shared.key", "tracked.key", ".env.example"] {
        ara.write_file(path, "fine");
    }
    run_git_script(
        &ara,
        "git init -q; git add -f tracked.key; git remote add origin https://me:for-my-eyes-only@example.com/a.git; \
        git config --file .git/config.worktree http.extraHeader for-my-eyes-only; echo for-my-eyes-only >.git/credentials; \
        mkdir .git/logs; echo pull https://for-my-eyes-only@example.com/a.git >.git/logs/note",
    );
    let host = ara.start_pool_host(&[]);
    let session = ara.begin_session("tester");
    session.run_shell_ok("cat .env");
    session.run_shell_ok("echo for-my-eyes-only, edited >.env");

    session.move_to("cloud");
    let listing = session
        .run_shell_ok("find . -path ./.git -prune -o -type f -print | LC_ALL=C sort; git status --short tracked.key");
    assert_eq!(
        listing,
        "./.env.example\n./.gitignore\n./ara.toml\n./private/shared.key\n./tracked.key\nA  tracked.key\n"
    );
    assert_no_file_contains(&host.home.ara_dir, "for-my-eyes-only");
    assert_eq!(
        session.call_ok("session.diff", json!({}))["changes"],
        json!([])
    );
    assert_eq!(
        session.roll_back_allowing_unsure(&[".env"])["notUndone"][0]["what"],
        ".env"
    );

    session.move_to("laptop");
    assert!(ara.read_file(".git/config").contains("for-my-eyes-only"));
    assert_eq!(ara.read_file("private/diary"), "for-my-eyes-only");
    session.roll_back_allowing_unsure(&[".env"]);
    assert_eq!(ara.read_file(".env"), "for-my-eyes-only");
}

#[test]
fn files_ignored_by_an_enclosing_repository_are_not_exported() {
    let ara = Ara::start();
    run_git_script(
        &ara,
        "touch credentials.json code.py; cd ..; git init -q; echo demo/credentials.json >.gitignore",
    );
    let _host = ara.start_pool_host(&[]);
    assert_eq!(
        ara.begin_cloud_session("tester").run_shell_ok("ls"),
        "code.py\n"
    );
}

#[test]
fn files_ignored_by_core_excludes_file_are_not_exported() {
    let ara = Ara::start();
    run_git_script(
        &ara,
        "git init -q; git init -q lib; touch outer inner lib/inner code.py; echo outer >'../my rules'; echo inner >../lib-rules
         git config core.excludesFile '../my rules'; git -C lib config core.excludesFile \"$PWD/../lib-rules\"",
    );
    let _host = ara.start_pool_host(&[]);
    assert_eq!(
        ara.begin_cloud_session("tester")
            .run_shell_ok("ls -d * lib/* 2>/dev/null || :"),
        "code.py\ninner\nlib\n"
    );
}

#[test]
fn the_hint_for_divergent_commits_resolves_the_move_conflict() {
    let ara = Ara::start();
    run_git_script(
        &ara,
        "git init -qb main; echo out >.gitignore; git add .; git commit -qm First",
    );
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("tester");
    session.run_shell_ok("git checkout -qb work; touch agents; git add .; git commit -qm Agent; mkdir out; cd out; seq 1100 | xargs touch; git init -q nested");
    run_git_script(&ara, "touch persons; git add .; git commit -qm Person");

    let conflict = session
        .call("session.move", json!({"target": "laptop"}))
        .unwrap_err();
    assert_eq!(conflict.code, Code::MergeConflict);
    session.run_shell_ok(conflict.hint.to_string().split('`').nth(1).unwrap());
    session.move_to("laptop");
    let git_state = run_git_script(
        &ara,
        "git fsck --no-dangling; git status -sb; git log -1 --format=%s; git log -1 --format=%s ara-work; git -C out/nested status -s; ls out/1100",
    );
    assert_eq!(git_state, "## main\nA  agents\nPerson\nAgent\nout/1100\n");
}

#[test]
fn an_ended_session_with_a_lost_host_and_an_open_branch_can_move_to_the_device() {
    let ara = Ara::start_with_hub(Hub::start(&["--shutdown-timeout", "1s"]));
    let mut host = ara.start_pool_host(&[]);
    let session = ara.begin_session_with(json!({"author": "human:me", "target": "cloud"}));
    let mut branch_turn =
        session.build_turn("file.write", json!({"path": "private", "content": ""}));
    branch_turn["branch"] = session.call_ok("session.branch", json!({}))["branch"].take();
    session.call_ok("apply", branch_turn);
    let mut async_turn = session.build_turn(
        "shell.run",
        json!({"command": "sleep 0.3; touch unawaited"}),
    );
    async_turn["wait"] = json!(0);
    let checkpoint = session.call_ok("apply", async_turn)["checkpoint"].take();
    session
        .query("turn.wait", json!({"checkpoint": checkpoint, "wait": 40}))
        .unwrap();
    host.kill();
    session.call_ok("session.end", json!({}));
    session.move_to("laptop");
    assert_eq!(
        ara.read_tree().into_keys().collect::<Vec<_>>(),
        [std::path::Path::new("unawaited")]
    );
}

#[test]
fn a_networked_turn_lost_during_a_move_is_not_retried_on_the_device() {
    let ara = Ara::start();
    let mut host = ara.start_pool_host(&[]);
    let session = ara.begin_session_with(json!({"author": "human:me", "target": "cloud"}));
    std::thread::scope(|scope| {
        let turn = scope.spawn(|| {
            session.apply(
                "shell.run",
                json!({"command": "touch ran; sleep 600", "timeout": 60}),
            )
        });
        wait_for_ok("the command starts", || {
            session.query("file.read", json!({"path": "ran"}))
        });
        wait_until_eq(
            "the move waits for the turn",
            || {
                session.call_ok("session.move", json!({"target": "laptop", "wait": 0.2}))["progress"].clone()
            },
            "finishing its turns",
        );
        host.kill();
        assert_eq!(expect_error_code(turn.join().unwrap()), Code::Interrupted);
    });
    assert_ne!(session.get_status()["target"], "cloud");
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_run_continues_on_the_new_target_after_its_command_finishes() {
    let ara = Ara::start();
    let _host = ara.start_pool_host(&[]);
    let build_tool_call = |command: &str| ("shell_run", json!({"command": command}));
    let model = MockModel::start_with_tool_calls(
        &ara.hub,
        vec![
            build_tool_call("touch waiting; until [ -e go ]; do sleep 0.1; done; echo 1 >>log"),
            build_tool_call("echo 2 >>log; cat log"),
        ],
    );
    let run = ara
        .hub
        .api
        .call_ok("run.start", json!({"prompt": "Count", "project": "demo"}));
    let session = Session {
        api: ara.hub.api.clone(),
        id: expect_str(&run["session"]).to_owned(),
        begin_response: Value::Null,
    };
    wait_for_path(ara.get_path("waiting"));
    wait_until_eq(
        "the move waits for the turn",
        || {
            session.call_ok("session.move", json!({"target": "cloud", "wait": 0.2}))["progress"]
                .clone()
        },
        "finishing its turns",
    );
    ara.write_file("go", "");
    ara.wait_for_run_state(&run, "done");
    assert!(
        model.get_tool_results()[1].contains("1\n2"),
        "{:?}",
        model.get_tool_results()
    );
    assert_eq!(ara.read_file("log"), "1\n");
    assert_eq!(session.read_file("log"), "1\n2\n");
}

#[test]
fn a_move_to_a_target_without_the_project_is_rejected() {
    let ara = Ara::start();
    let session = ara.begin_session("tester");
    let desktop = ara.hub.enroll_device(&ara.hub.url, "desktop");
    desktop.run_ok(&["project", "add", "--name", "other"]);
    assert_eq!(
        expect_error_code(session.call("session.move", json!({"target": "desktop"}))),
        Code::CannotMove
    );
    assert_eq!(
        expect_error_code(session.call("session.move", json!({"target": "nowhere"}))),
        Code::NotFound
    );
}

#[test]
fn a_move_with_an_open_branch_is_rejected() {
    let ara = Ara::start();
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_session("tester");
    for target in ["cloud", "laptop"] {
        let branch = session.call_ok("session.branch", json!({"why": "Test"}))["branch"].take();
        assert_eq!(
            expect_error_code(session.call("session.move", json!({"target": target}))),
            Code::CannotMove
        );
        session.call_ok("session.discard", json!({"branch": branch}));
        session.move_to(target);
    }
}

#[test]
fn a_move_transfers_the_ancestors_of_new_commits() {
    let ara = Ara::start();
    ara.write_file("poem.txt", POEM);
    let desktop = ara.hub.enroll_device(&ara.hub.url, "desktop");
    let unpushed = "git checkout -qb side; echo side > side; git add .; git commit -qm Side; git checkout -q main; git gc -q";
    run_git_script(
        &ara,
        &format!(
            "git init -qb main; git add .; git commit -qm First; git clone -q --no-local . '{}'; {unpushed}",
            desktop.project_dir.display()
        ),
    );
    let _agent = desktop.spawn(&["agent", "run"]);
    ara.hub.wait_for_device_state("desktop", "online");
    let session = ara.begin_session_with(json!({"client": "tester", "target": "laptop"}));
    session.run_shell_ok(&format!(
        "git checkout -qb work side && {GIT} commit -q --allow-empty -m Work"
    ));
    session.move_to("desktop");
    let desktop_log = desktop.run_script("git fsck; git log --format=%s");
    assert_eq!(desktop_log, "Work\nSide\nFirst\n");
}

#[test]
fn worktree_metadata_is_not_transferred() {
    let ara = Ara::start();
    ara.write_file("poem.txt", POEM);
    let worktrees = run_git_script(
        &ara,
        "git init -q; git add .; git commit -qm First; git worktree add -q ../beside; git worktree list",
    );
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_session_with(json!({"author": "human:owner", "target": "cloud"}));
    assert_eq!(
        session.run_shell_ok("git worktree list | wc -l; git worktree add -q \"$TMPDIR/own\""),
        "1\n"
    );
    session.move_to("laptop");
    assert_eq!(run_git_script(&ara, "git worktree list"), worktrees);
}

#[test]
fn secrets_are_masked_when_an_ended_session_moves_to_the_device() {
    let mut ara = Ara::start();
    ara.write_file("settings", "key=hidden-value\n");
    ara.hub.api.call_ok(
        "secret.set",
        json!({"name": "KEY", "value": "hidden-value"}),
    );
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("tester");
    session.write_file("settings", "key=other\n");
    session.call_ok("session.end", json!({}));
    ara.start_agent();
    assert!(expect_str(&session.move_to("laptop")["changes"][0]["diff"]).contains("-key=***"));
}
