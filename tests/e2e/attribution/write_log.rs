//! What the complete write log covers.

use std::io::Write;

use super::*;

const TREE: &str = "mkdir -p src/deep other; echo 1 > src/a; echo 2 > src/deep/b; echo 3 > other/c
    echo 4 > first; ln first other/second; ln -s src link";

#[test]
fn every_kind_of_write_is_restored() {
    for fixture in Fixture::start_with_each_log(TREE) {
        for script in [
            "mv src moved; echo 5 >> moved/deep/b; mkdir src; echo 6 > src/a",
            "mv src/deep \"$TMPDIR\"/; mv \"$TMPDIR\"/deep other/",
            "echo 5 >> first",
            "chmod 600 first",
            "ln src/a third; rm src/a; echo 5 >> third",
            "ln src/a \"$TMPDIR\"/a || cp src/a \"$TMPDIR\"/a; echo 5 | tee -a \"$TMPDIR\"/a > new",
            "exec 3> \"$TMPDIR\"/b; mv \"$TMPDIR\"/b src/a; echo 5 >&3",
            "exec 3>> src/a; mv src moved; sleep 0.1; echo 5 >&3",
            "exec 3< src/a; echo 5 > /dev/fd/3",
            "echo 5 > link/a; rm link; ln -s other link",
            "cp -p src/a \"$TMPDIR\"/c; echo 5 > src/a; touch -r \"$TMPDIR\"/c src/a",
            "truncate -s 0 src/a; chmod 700 src; rm -r other; echo 5 > other",
            "seq 700 | (cd other; split -l 1); rm other/xa?",
        ] {
            fixture.assert_restored_after(script);
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn writes_through_rarer_system_calls_are_restored() {
    for fixture in Fixture::start_with_each_log(TREE) {
        for statements in [
            "f = open('src/a', 'r+b'); m = mmap.mmap(f.fileno(), 0); f.close(); m[0] = 55; time.sleep(0.2); m[1] = 55",
            "os.open('src/a', os.O_RDONLY | os.O_TRUNC)",
            "os.truncate('src/a', 0)",
            "f = os.open('.', os.O_TMPFILE | os.O_WRONLY); os.link(f'/proc/self/fd/{f}', 'new', src_dir_fd=f); time.sleep(0.2); os.write(f, b'5')",
            "assert ctypes.CDLL(None).renameat2(-100, b'src', -100, b'other', 2) == 0",
        ] {
            fixture.assert_restored_after(&format!(
                "python3 -c \"import ctypes, mmap, os, time; {statements}\""
            ));
        }
    }
}

#[test]
fn files_that_appeared_after_the_snapshot_are_saved_before_they_change() {
    for fixture in Fixture::start_with_each_log(TREE) {
        fixture.begin_session("a").run_shell_ok("true");
        fixture.run_script(
            "echo 5 > src/a; rm -r src/deep; mkdir -p new/deep; seq 50 | (cd new/deep; split -l 1)",
        );
        fixture.assert_restored_after(
            "rm -r new src; mv other src; mkdir src/deep; echo 6 > src/deep/b",
        );
    }
}

#[test]
fn a_background_commands_writes_belong_to_its_turn() {
    for fixture in Fixture::start_with_each_log("mkdir d; echo 1 > d/a; echo key > d/.env") {
        let before = fixture.read_tree();
        let session = fixture.begin_session("a");
        let process = session.start_process(
            "read -r _; echo broken > d/a; rm d/.env; exec 3> d/log; echo 1 >&3; echo written; read -r _",
        );
        let checkpoint = session.call_ok("session.checkpoint", json!({}))["id"].take();
        session
            .apply("process.write", json!({"process": process, "stdin": "\n"}))
            .unwrap();
        session.wait_for_output(&process, "written");
        assert_eq!(list_changed_paths(&session), ["d/.env", "d/a", "d/log"]);

        let response = session.call_ok("session.rollback", json!({"to": checkpoint}));
        assert_eq!(response["changes"], json!([]));
        session.roll_back();
        assert_eq!(session.read_process(&process)["status"], "killed");
        assert_same_tree(&fixture.read_tree(), &before, "background");
    }
}

#[test]
fn without_a_log_a_background_commands_writes_are_listed_as_not_undone() {
    let fixture = Fixture::start(Mode::Scan, "");
    let session = fixture.begin_session("a");
    let process = session.start_process("echo 1 > a; echo written");
    session.wait_for_output(&process, "written");
    let response = session.roll_back();
    assert!(expect_str(&response["notUndone"][0]["reason"]).contains("external edit"));
    assert_eq!(fixture.read_file("a"), "1\n");
}

#[test]
fn a_failed_turn_stops_and_rolls_back_its_background_command() {
    let fixture = Fixture::start(Mode::Log, "");
    let server = "exec 3> log; while echo 1 >&3; do sleep 0.01; done";
    let commands = json!([
        {"cmd": "shell.run", "args": {"command": server, "background": true}},
        {"cmd": "shell.run", "args": {"command": "until [ -s log ]; do sleep 0.01; done"}},
        {"cmd": "file.delete", "args": {"path": "missing"}},
    ]);
    let params = json!({"commands": commands, "why": "Test"});
    fixture
        .begin_session("a")
        .call("apply", params)
        .unwrap_err();
    assert_eq!(fixture.run_script("ls"), "ara.toml\n");
}

#[test]
fn a_background_write_makes_an_earlier_revision_stale() {
    let fixture = Fixture::start(Mode::Log, "");
    let session = fixture.begin_session("a");
    let process =
        session.start_process("echo 1 > a; echo first; read -r _; echo 2 > a; echo second");
    session.wait_for_output(&process, "first");
    list_changed_paths(&session);
    let mut turn = session.build_turn("file.write", json!({"path": "a", "content": "3"}));
    turn["ifRevision"] = session.get_status()["revision"].take();
    session
        .apply("process.write", json!({"process": process, "stdin": "\n"}))
        .unwrap();
    session.wait_for_output(&process, "second");
    assert_eq!(
        expect_error_code(session.call("apply", turn.clone())),
        Code::StaleRevision
    );
    turn["ifRevision"] = session.get_status()["revision"].take();
    session.call_ok("apply", turn);
}

#[test]
fn a_file_that_two_sessions_had_open_at_once_is_unsure_for_both() {
    let fixture = Fixture::start(Mode::Log, "");
    let sessions = ["a", "b"].map(|name| fixture.begin_session(name));
    fixture.run_during_command(&sessions[0], "exec 3> shared", || {
        sessions[1].run_shell_ok("echo b >> shared");
    });
    for session in sessions {
        let result = session.call("session.rollback", json!({}));
        assert_eq!(expect_error_code(result), Code::UnsureChanges);
    }
}

#[test]
fn a_file_that_was_replaced_while_open_is_not_undone_unasked() {
    let fixture = Fixture::start(Mode::Log, "echo 1 > a");
    let session = fixture.begin_session("a");
    fixture.run_during_command(&session, "exec 3>> a", || {
        let mut file = tempfile::NamedTempFile::new_in(&fixture.device.root_dir).unwrap();
        file.write_all(b"person\n").unwrap();
        file.persist(fixture.get_path("a")).unwrap();
    });
    let _ = session.call("session.rollback", json!({}));
    assert_eq!(fixture.read_file("a"), "person\n");
}

#[test]
fn doctor_reports_the_mode() {
    for (setting, expected) in [("on", "write log complete"), ("off", "write log off")] {
        let mut home = Home::new();
        home.set_env("ARA_WRITE_LOG", setting);
        let report: Value = serde_json::from_str(&home.run(&["doctor", "--json"]).stdout).unwrap();
        let check = &report["checks"][0];
        assert!(expect_str(&check["detail"]).contains(expected), "{check}");
    }
}
