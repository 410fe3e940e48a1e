//! Scope enforcement by the OS sandbox. The tests access only files that they create.

use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::os::unix::net::UnixListener;
use std::os::unix::process::CommandExt;

use ara_proto::command::process::ProcessResult;

use crate::harness::*;

fn begin_with_scopes(ara: &Ara, scopes: &[&str]) -> Session {
    ara.begin_session_with(json!({"client": "coder", "scopes": scopes}))
}

#[test]
fn the_sandbox_self_test_passes_for_each_user_and_sandbox_level() {
    let home = Home::new();
    // Root also runs it as an unprivileged user, who needs an accessible copy of the binary.
    let temp_dir = tempfile::tempdir().unwrap();
    let is_root = home.root_dir.metadata().unwrap().uid() == 0;
    let binary = temp_dir.path().join("ara");
    run_command(home.build_command("cp").arg(ARA_BINARY).arg(&binary)).expect_success();
    let mut uids = vec![None];
    if is_root {
        uids.push(Some(65534));
    }
    for uid in uids {
        std::os::unix::fs::chown(temp_dir.path(), uid, uid).unwrap();
        for namespaces in ["on", "off"] {
            let mut doctor = home.build_command(&binary);
            doctor
                .args(["doctor", "--json"])
                .current_dir(temp_dir.path())
                .env("ARA_NAMESPACES", namespaces);
            doctor
                .env("HOME", temp_dir.path())
                .env("ARA_HOME", temp_dir.path().join(format!("{uid:?}")));
            if let Some(uid) = uid {
                doctor.uid(uid).gid(uid);
            }
            let report: Value = serde_json::from_str(&run_command(&mut doctor).stdout).unwrap();
            let sandbox = &report["checks"][0];
            assert_eq!(sandbox["id"], "sandbox", "{uid:?}: {sandbox}");
            assert_eq!(sandbox["ok"], true, "{uid:?}: {sandbox}");
            if cfg!(target_os = "linux") && namespaces == "off" {
                assert!(expect_str(&sandbox["detail"]).contains("without namespaces"));
            }
        }
    }
}

#[test]
fn a_denial_names_the_path_and_the_scope() {
    for ara in Ara::start_at_each_sandbox_level() {
        let outside_path = ara.device.user_dir.join("notes");
        let get_denial =
            |session: &Session, command: &str| session.run_shell(command)["denials"][0].take();
        let denial = get_denial(&ara.begin_session("coder"), "echo >~/notes");
        assert_eq!(denial["what"], outside_path.to_str().unwrap(), "{denial}");
        assert_eq!(denial["scope"], "fs:outside-project", "{denial}");
        let denial = get_denial(
            &begin_with_scopes(&ara, &["run", "edit:code"]),
            "touch a.scene",
        );
        assert_eq!(denial["what"], "a.scene", "{denial}");
        assert_eq!(denial["scope"], "edit:scene", "{denial}");
        assert!(!outside_path.exists());
        assert!(ara.read_tree().is_empty());
    }
}

#[test]
fn writes_restricts_a_command_to_paths_that_its_scopes_allow() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.write_file("src/a.rs", "");
        let session = ara.begin_session("coder");
        let artist = begin_with_scopes(&ara, &["run", "edit:assets"]);
        let write_everywhere =
            "for f in top src/b.rs out/x log.txt assets/a.txt assets/b.scene; do echo >$f; done";
        let get_changed_paths =
            |result: CallResult| json!(pluck_field(&result.unwrap()["changes"], "path"));
        let run = |session: &Session, writes: Value| {
            session.apply(
                "shell.run",
                json!({"command": write_everywhere, "writes": writes}),
            )
        };

        assert_eq!(get_changed_paths(run(&session, json!([]))), json!([]));
        assert_eq!(
            get_changed_paths(run(&session, json!(["out", "log.txt", "unused/"]))),
            json!(["log.txt", "out/x"])
        );
        assert_eq!(get_changed_paths(run(&artist, Value::Null)), json!([]));
        assert_eq!(
            expect_error_code(run(&artist, json!(["src"]))),
            Code::MissingScope
        );
        assert_eq!(
            expect_error_code(run(&artist, json!(["."]))),
            Code::MissingScope
        );
        assert_eq!(
            get_changed_paths(run(&artist, json!(["assets"]))),
            json!(["assets/a.txt"])
        );
        assert!(
            ["top", "src/b.rs", "unused", "assets/b.scene"]
                .iter()
                .all(|path| !ara.get_path(path).exists())
        );
    }
}

#[test]
fn an_excluded_path_is_writable_only_as_a_cache_or_through_writes() {
    let ara = Ara::start();
    ara.write_file(
        "ara.toml",
        "[history]\nexclude = ['data/']\ncaches = ['made/']\n",
    );
    for path in ["data/set", "made/x"] {
        ara.write_file(path, "old\n");
    }
    let session = ara.begin_session("coder");
    let result = session.run_shell("echo new >made/x; echo new >data/set; mv data moved");
    assert!(
        expect_str(&result["denials"][0]["fix"]).contains("`writes`"),
        "{result}"
    );
    assert_eq!(
        [ara.read_file("data/set"), ara.read_file("made/x")],
        ["old\n", "new\n"]
    );
    session.run_shell_with(json!({"command": "echo new >data/set", "writes": ["data"]}));
    assert_eq!(ara.read_file("data/set"), "new\n");
}

#[test]
fn a_command_cannot_read_another_sessions_tmpdir() {
    for ara in Ara::start_at_each_sandbox_level() {
        let first = ara.begin_session("first");
        let second = ara.begin_session("second");
        let tmpdir =
            first.run_shell("echo mine >\"$TMPDIR/f\"; printf %s \"$TMPDIR\"")["stdout"].take();
        assert_eq!(
            second
                .run_shell_with(json!({"command": "cat \"$THEIRS/f\"", "env": {"THEIRS": tmpdir}}))
                ["stdout"],
            ""
        );
    }
}

#[test]
fn connecting_to_the_owners_unix_socket_requires_the_net_scope() {
    for ara in Ara::start_at_each_sandbox_level() {
        let first = ara.begin_session("first");
        let socket = UnixListener::bind(ara.device.user_dir.join("socket")).unwrap();
        let connect_command = "git credential-cache --socket ~/socket exit </dev/null";
        assert_ne!(first.run_shell(connect_command)["exitCode"], 0);
        std::thread::spawn(move || {
            socket
                .accept()
                .map(|(client, _)| std::io::read_to_string(client))
        });
        first.grant_scope("fs:outside-project");
        assert_ne!(first.run_shell(connect_command)["exitCode"], 0);
        first.grant_scope("net");
        assert_eq!(first.run_shell(connect_command)["exitCode"], 0);
    }
}

#[test]
fn a_command_in_a_branch_cannot_modify_the_live_files() {
    let ara = Ara::start();
    ara.write_file("f", "live\n");
    let session = ara.begin_session("coder");
    let branch = session.call_ok("session.branch", json!({"why": "Test"}))["branch"].take();
    let mut turn = session.build_turn(
        "shell.run",
        json!({"command": "echo branch >f; echo stray >\"$LIVE\"", "env": {"LIVE": ara.get_path("f")}}),
    );
    turn["branch"] = branch.clone();
    let denial = session.call_ok("apply", turn)["results"][0]["denials"][0].take();
    assert_null(&denial, "scope");
    assert!(
        expect_str(&denial["fix"]).contains("live files"),
        "{denial}"
    );
    let mut turn = session.build_turn(
        "shell.run",
        json!({"command": format!("cd '{}'", ara.device.project_dir.display())}),
    );
    turn["branch"] = branch.clone();
    assert!(
        expect_str(&session.call_ok("apply", turn)["results"][0]["note"]).contains("live files")
    );
    let search_result = session.call_ok(
        "query",
        json!({"query": "file.search", "args": {"pattern": "."}, "branch": branch}),
    );
    assert_eq!(search_result["matches"][0]["text"], "branch");
    assert_eq!(ara.read_file("f"), "live\n");
    session.call_ok("session.submit", json!({"branch": branch}));
    assert_eq!(ara.read_file("f"), "branch\n");
}

#[test]
fn a_denial_without_writes_names_the_missing_edit_scope() {
    let ara = Ara::start();
    let result =
        begin_with_scopes(&ara, &["run", "edit:code", "edit:scene"]).run_shell("echo >a.txt");
    assert_eq!(result["denials"][0]["scope"], "edit:assets", "{result}");
}

#[test]
fn a_directory_in_writes_does_not_grant_access_to_its_scenes() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.write_file("levels/sub/a.scene", "{}");
        let before = ara.read_tree();
        let coder = begin_with_scopes(&ara, &["read", "run", "edit:code"]);
        for directory in ["levels", "new/"] {
            let background_args =
                json!({"command": "true", "writes": [directory], "background": true});
            assert_eq!(
                expect_error_code(coder.apply("shell.run", background_args)),
                Code::MissingScope
            );
        }
        for command in [
            "rm sub/a.scene; mkdir sub/a.scene",
            "rm sub/a.scene; mkdir sub/a.scene; touch sub/a.scene/f",
            "rm -r sub; touch sub",
            "rm -r sub",
        ] {
            let result = coder
                .run_shell_with(json!({"command": command, "cwd": "levels", "writes": ["levels"]}));
            assert_eq!(
                result["denials"][0]["scope"], "edit:scene",
                "{command}: {result}"
            );
            assert_eq!(ara.read_tree(), before, "{command}");
        }
    }
}

#[test]
fn the_worker_runs_no_project_program_outside_the_sandbox() {
    let mut ara = Ara::start();
    let marker = ara.device.user_dir.join("ran");
    for program in [".venv/bin/git", "bin/git", ".venv/bin/sh"] {
        ara.write_file(
            program,
            format!("#!/bin/sh\necho >'{}'\n", marker.display()),
        );
        std::fs::set_permissions(ara.get_path(program), PermissionsExt::from_mode(0o755)).unwrap();
    }
    std::fs::write(
        ara.device.user_dir.join(".gitconfig"),
        "[user]\nname = Ann\n",
    )
    .unwrap();
    let path = format!(
        "{}:bin:{}",
        ara.get_path(".venv/bin").display(),
        std::env::var("PATH").unwrap()
    );
    ara.device.set_env("PATH", path);
    ara.device.set_env("SHELL", "sh");
    ara.start_agent();
    assert!(
        expect_str(
            &ara.begin_session("coder")
                .run_shell("cat \"$GIT_CONFIG_GLOBAL\"")["stdout"]
        )
        .contains("Ann")
    );
    assert!(!marker.exists());
}

#[test]
fn a_symlink_in_a_project_toolchain_grants_no_outside_access() {
    let mut ara = Ara::start();
    ara.write_file(".venv/bin/python", "");
    ara.write_file("../user/private/notes", "mine");
    std::os::unix::fs::symlink(
        ara.device.user_dir.join("private"),
        ara.get_path(".venv/lib"),
    )
    .unwrap();
    let path = format!(
        "{}:{}",
        ara.get_path(".venv/bin").display(),
        std::env::var("PATH").unwrap()
    );
    ara.device.set_env("PATH", path);
    ara.start_agent();
    assert_eq!(
        ara.begin_session("coder").run_shell("cat .venv/lib/notes")["denials"][0]["scope"],
        "fs:outside-project"
    );
}

#[test]
fn projects_next_to_a_bin_directory_are_not_readable_as_a_toolchain() {
    let mut ara = Ara::start();
    let files = ["lib/tool", "lib/registered/f", "libexec/f", "include/f"];
    for path in files.iter().chain(&["bin/f", "include/.git/HEAD"]) {
        ara.write_file(format!("../work/{path}"), format!("{path}\n"));
    }
    for path in ["../work/lib/registered", "../work/libexec"] {
        ara.device.run_ok(&["project", "add", path]);
    }
    let path = format!(
        "{}:{}",
        ara.device.root_dir.join("work/bin").display(),
        std::env::var("PATH").unwrap()
    );
    ara.device.set_env("PATH", path);
    ara.start_agent();
    assert_eq!(
        ara.begin_session("coder")
            .run_shell(&format!("cd ../work; cat {}", files.join(" ")))["stdout"],
        "lib/tool\n"
    );
}

#[test]
fn a_denial_explains_a_tool_that_cannot_run_in_the_sandbox() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let get_denial = |command: &str| session.run_shell(command)["denials"][0].clone();
    let simctl = "echo 'CoreSimulatorService connection became invalid.' >&2; exit 1";
    for scope in ["fs:outside-project", "net"] {
        assert_eq!(get_denial(simctl)["scope"], scope);
        session.grant_scope(scope);
    }
    assert!(
        parse_json::<ProcessResult>(&session.run_shell(simctl))
            .denials
            .is_empty()
    );

    if cfg!(target_os = "linux") {
        let worktree_denial = ara
            .begin_session("other")
            .run_shell("mkdir other; echo 'gitdir: ../.git' >other/.git")["denials"][0]
            .take();
        assert!(
            expect_str(&worktree_denial["fix"]).contains("worktree"),
            "{worktree_denial}"
        );
    }
}

/// On Linux, the sandbox performs an agent's file operations on its behalf, whereas a human's
/// command performs them directly.
#[test]
fn file_operations_behave_the_same_for_an_agent_and_a_human() {
    let script = r#"exec 2>&1; umask 027; mkdir -p a/b/ c; echo 1 >a/f; echo 2 >>a/f; (set -C; echo 3 >a/f)
        ln -s made a/dangling; echo 4 >a/dangling; ln a/f a/hard; ln -s loop loop; echo >loop; echo >a
        mv a/b/ c/; mv c/b a/f; rmdir a; rm -f none; mkdir a; mkdir /; echo >''; echo >none/x; chmod 604 a/dangling
        mkfifo pipe; cat pipe >got & echo 5 >pipe; wait; (cd c; echo 6 >../up); echo 7 >/dev/stdout; echo >/dev/null
        exec 3>gone; rm gone; echo 8 >/dev/fd/3; cat /dev/fd/3; echo 9 | tee /dev/stderr; cp -Rp a copy; echo 10 >/dev/tty
        ls -lR | cut -c1-13; cat a/hard a/made got up; rm -r ./*"#;
    for ara in Ara::start_at_each_sandbox_level() {
        let human = ara.begin_session_with(json!({"client": "me", "author": "human:me", "scopes": ["run", "edit:code", "edit:scene", "edit:assets"]}));
        for tty in [false, true] {
            let [agent_result, human_result] = [&ara.begin_session("coder"), &human]
                .map(|session| session.run_shell_with(json!({"command": script, "tty": tty})));
            assert_eq!(
                agent_result["exitCode"], 0,
                "{agent_result:#}\n{human_result:#}"
            );
            assert_eq!(
                agent_result["stdout"], human_result["stdout"],
                "{agent_result:#}\n{human_result:#}"
            );
        }
    }
}
