//! A rollback leaves other people's work alone, and with the log it does so without asking.

use std::fs::File;
use std::io::Write;

use super::*;

fn open_for_appending(ara: &Ara, path: &str) -> File {
    let mut options = File::options();
    options
        .create(true)
        .append(true)
        .open(ara.get_path(path))
        .unwrap()
}

#[test]
fn a_persons_saves_during_a_command_stay() {
    for fixture in Fixture::start_in_each_mode("echo 1 > saved; echo swap > .saved.swp") {
        let session = fixture.begin_session("a");
        fixture.run_during_command(&session, "echo 1 > own", || {
            fixture.run_script("echo 2 > saved; echo 2 > created; rm .saved.swp");
        });
        fixture.roll_back(&session, &["own"]);
        assert_eq!(
            fixture.run_script("LC_ALL=C ls -A; cat saved"),
            ".gate\nara.toml\ncreated\nsaved\n2\n"
        );
    }
}

#[test]
fn a_persons_git_commands_during_a_command_stay() {
    let script = format!(
        "git init -qb main ../origin; (cd ../origin; {GIT} commit -q --allow-empty -m one)
         git init -qb main; git remote add origin ../origin; git pull -q origin main
         echo .gate > .git/info/exclude; echo 1 > a"
    );
    let advance_origin = format!("(cd ../origin; {GIT} commit -q --allow-empty -m more)");
    for fixture in Fixture::start_in_each_mode(&script) {
        let describe_repository =
            || fixture.run_script("git status -s; git log --all --format='%H %D'; git reflog");
        for person_script in [
            format!("{advance_origin}; git pull -q origin main"),
            format!("{advance_origin}; git fetch -q"),
            "git add a".to_owned(),
            format!("{GIT} commit -qm two"),
            format!("echo 2 > a; {GIT} stash -q"),
            "git switch -qc side".to_owned(),
        ] {
            let session = fixture.begin_session("a");
            fixture.run_during_command(&session, "echo 1 > own", || {
                fixture.run_script(&person_script);
            });
            let expected = describe_repository().replace("?? own\n", "");
            fixture.roll_back(&session, &["own"]);
            assert_eq!(describe_repository(), expected, "{person_script}");
        }
    }
}

#[test]
fn a_failed_turn_leaves_a_servers_files_alone() {
    for fixture in Fixture::start_in_each_mode("git init -q; echo 'dev.*' > .gitignore") {
        let mut server_log = open_for_appending(&fixture, "dev.log");
        writeln!(server_log, "1").unwrap();
        let commands = json!([
            {"cmd": "shell.run", "args": {"command": add_gate("true")}},
            {"cmd": "file.delete", "args": {"path": "missing"}},
        ]);
        let session = fixture.begin_session("a");
        std::thread::scope(|scope| {
            let params = json!({"commands": commands, "why": "Test"});
            scope.spawn(|| session.call("apply", params).unwrap_err());
            fixture.pass_gate(|| writeln!(server_log, "2").unwrap());
        });
        writeln!(server_log, "3").unwrap();
        assert_eq!(fixture.read_file("dev.log"), "1\n2\n3\n");
    }
}

#[test]
fn an_undo_does_not_replace_a_file_that_a_server_has_open() {
    for fixture in Fixture::start_in_each_mode("echo 1 > dev.db") {
        let session = fixture.begin_session("a");
        let database = open_for_appending(&fixture, "dev.db");
        session.run_shell_ok("echo 2 >> dev.db");
        for params in [json!({}), json!({"undoUnsure": ["**"]})] {
            let error = session.call("session.rollback", params).unwrap_err();
            assert!(
                error.message.contains("`dev.db` open for writing"),
                "{error}"
            );
            let advice = format!("{} {}", error.message, error.hint).to_lowercase();
            assert!(advice.contains("stop the server"), "{advice}");
        }
        drop(database);
        // The server could have written during the command too.
        let result = session.call("session.rollback", json!({}));
        assert_eq!(expect_error_code(result), Code::UnsureChanges);
        session.call_ok("session.rollback", json!({"undoUnsure": ["dev.db"]}));
        assert_eq!(fixture.read_file("dev.db"), "1\n");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn saves_that_race_with_file_edit_stay() {
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;

    let fixture = Fixture::start(Mode::Log, "echo 'value 0;' > notes");
    let session = fixture.begin_session("a");
    let is_done = AtomicBool::new(false);
    let save_count = std::thread::scope(|scope| {
        let person = scope.spawn(|| {
            let mut save_count = 0;
            while !is_done.load(Ordering::Relaxed) {
                let mut file = open_for_appending(&fixture, "notes");
                // An edit must not replace the file between a save's open and its write.
                std::thread::sleep(Duration::from_millis(2));
                file.write_all(b"saved\n").unwrap();
                drop(file);
                save_count += 1;
                // The varying pause lets some edits through.
                std::thread::sleep(Duration::from_millis(10 + 20 * (save_count % 8) as u64));
            }
            save_count
        });
        let _stopper = std::mem::DropGuard::new((), |()| is_done.store(true, Ordering::Relaxed));
        let mut value = 0;
        for _ in 0..60 {
            let args = json!({
                "path": "notes",
                "old": format!("value {value};"),
                "new": format!("value {};", value + 1),
            });
            match session.apply("file.edit", args) {
                Ok(_) => value += 1,
                Err(error) => assert_eq!(error.code, Code::StaleRevision, "{error}"),
            }
        }
        is_done.store(true, Ordering::Relaxed);
        person.join().unwrap()
    });
    assert_eq!(
        fixture.read_file("notes").matches("saved").count(),
        save_count
    );
}

#[test]
fn a_slow_command_is_rolled_back_without_a_question() {
    for fixture in Fixture::start_with_each_log("echo 1 > a; echo 1 > b") {
        fixture.assert_restored_after("echo 2 > a; sleep 2.2; sed -i s/1/2/ b");
    }
}

#[test]
fn a_commit_after_the_persons_is_rolled_back_without_a_question() {
    for fixture in Fixture::start_with_each_log("git init -qb main; echo 1 > a") {
        let session = fixture.begin_session("a");
        session.run_shell_ok("true");
        // The snapshot has neither this branch nor this commit.
        fixture.run_script(&format!(
            "git switch -qc side; git add a; {GIT} commit -qm person"
        ));
        let describe_repository =
            || fixture.run_script("git status -sb; git log --all --format=%s");
        let before = describe_repository();
        session.run_shell_ok(&format!("echo 2 > a; sleep 0.3; {GIT} commit -qam agent"));
        session.roll_back();
        assert_eq!(describe_repository(), before);
    }
}

#[test]
fn concurrent_agents_roll_back_alone() {
    for fixture in Fixture::start_with_each_log("") {
        let sessions = ["a", "b", "c", "d"].map(|name| (name, fixture.begin_session(name)));
        std::thread::scope(|scope| {
            for (name, session) in &sessions {
                let wait_for_all = "until [ -e a -a -e b -a -e c -a -e d ]; do sleep 0.02; done";
                scope.spawn(move || {
                    session.run_shell_ok(&format!("echo 1 > {name}; {wait_for_all}"))
                });
            }
        });
        for (name, session) in &sessions {
            assert_eq!(pluck_field(&session.roll_back()["changes"], "path"), [name]);
        }
    }
}

#[test]
fn a_file_that_two_parties_had_open_at_once_is_unsure() {
    for fixture in Fixture::start_with_each_log("echo 1 > shared") {
        let session = fixture.begin_session("a");
        fixture.run_during_command(
            &session,
            "exec 3>> shared; echo agent >&3; echo 1 > own",
            || {
                fixture.run_script("echo person >> shared");
            },
        );
        let error = session.call("session.rollback", json!({})).unwrap_err();
        assert_eq!(get_error_details(&error)["unsure"], json!(["shared"]));
    }
}

#[test]
fn writes_of_one_file_in_a_known_order_are_split() {
    for fixture in Fixture::start_with_each_log("seq 9 > shared") {
        let session = fixture.begin_session("a");
        let script = "sed -i s/5/agent/ shared";
        fixture.run_script("sed -i s/1/before/ shared");
        fixture.run_during_command(&session, script, || {
            // A diff records the closed file, as history soon would by itself.
            list_changed_paths(&session);
            fixture.run_script("echo after >> shared");
        });
        session.roll_back();
        assert_eq!(
            fixture.read_file("shared"),
            "before\n2\n3\n4\n5\n6\n7\n8\n9\nafter\n"
        );
    }
}
