//! History's use of space, and the ways out of a full quota, a full disk and a damaged journal.

use std::path::PathBuf;

use crate::harness::*;

const MIB: u64 = 1 << 20;

fn get_history_bytes(session: &Session) -> u64 {
    parse_json(&session.get_status()["historyBytes"])
}

fn find_journal(home: &Home) -> PathBuf {
    let output = home.run_script(r#"find "$ARA_HOME" -path '*/history/journal.db'"#);
    PathBuf::from(output.trim_end())
}

#[test]
fn history_grows_with_the_change_to_a_large_file() {
    let ara = Ara::start();
    let original = ara.run_script("head -c 30000000 /dev/urandom > log; cksum log");
    let session = ara.begin_session("a");
    session.run_shell_ok("echo first >> log");
    let previous_bytes = get_history_bytes(&session);
    for _ in 0..3 {
        session.run_shell_ok("echo line >> log");
    }
    let growth = get_history_bytes(&session) - previous_bytes;
    assert!(growth < 4 * MIB, "{growth}");
    session.roll_back();
    assert_eq!(ara.run_script("cksum log"), original);
}

#[test]
fn over_the_quota_only_turns_that_add_data_fail() {
    let ara = Ara::start();
    let session = ara.begin_session("a");
    session.run_shell_ok("mkdir data; head -c 6000000 /dev/urandom > data/a; echo 1 > b");
    ara.write_file("ara.toml", "[history]\nquota = '2 MiB'\n");

    for (command, args) in [
        ("shell.run", json!({"command": "echo new > c"})),
        ("file.write", json!({"path": "c", "content": "new"})),
    ] {
        let error = session.apply(command, args).unwrap_err();
        assert_eq!(error.code, Code::DiskLow);
        assert_contains_in_order(&error.message, ["5 MiB of `data`", &session.id, "agent:a"]);
        assert!(!ara.get_path("c").exists());
    }
    session.run_shell_ok("true");
    session.run_shell_ok("rm -r data");
    session.apply("file.delete", json!({"path": "b"})).unwrap();
    assert_eq!(ara.run_script("ls"), "ara.toml\n");
}

/// Needs a user namespace, in which it mounts a small disk.
#[test]
#[cfg(target_os = "linux")]
fn a_rollback_works_after_a_command_fills_the_disk_of_ara_home() {
    let home = Home::new();
    let run_in_namespace = |script: &str| {
        let mut command = home.build_command("unshare");
        run_command(
            command
                .args(["-rm", "sh", "-ec", script])
                .env("ARA", ARA_BINARY),
        )
    };
    if run_in_namespace("mount -t tmpfs tmpfs .").status != 0 {
        eprintln!("skipped: this machine grants no user namespaces");
        return;
    }
    let output = run_in_namespace(
        r#"mount -t tmpfs -o size=150m tmpfs .; cd "$PWD"
        export ARA_HOME="$PWD/home"; mkdir project; cd project
        printf "[history]\nmin_free = '32 MiB'\n" > ara.toml; echo old > a
        trap '"$ARA" down >&2' EXIT
        "$ARA" up --detach >&2
        "$ARA" do shell.run -p command='echo new > a; cat /dev/urandom > filler; true' >&2
        test "$(stat -c %s filler)" -gt 50000000
        "$ARA" undo --undo-unsure '**' >&2
        "$ARA" do file.write -p path=b -p content=1 >&2
        ls; cat a"#,
    );
    assert_eq!(output.expect_success(), "a\nara.toml\nb\nold\n");
}

#[test]
fn a_damaged_journal_is_named_and_one_command_sets_it_aside() {
    for remaining_bytes in [0, 5000] {
        let home = Home::new();
        home.run_ok(&["up", "--detach"]);
        let begin_response = home.run_json(&["session", "begin"]);
        let session = expect_str(&begin_response["session"]);
        let write_file = |path: &str| {
            let args = ["do", "file.write", "-p", path, "-p", "content=1"];
            home.run_ok(&[&args[..], &["--session", session]].concat());
        };
        write_file("path=a");
        home.run_ok(&["down"]);
        assert_eq!(
            home.run_error(&["project", "reset-history"]).code,
            Code::BadArguments
        );

        let journal = find_journal(&home);
        let file = std::fs::File::options().write(true).open(&journal);
        file.unwrap().set_len(remaining_bytes).unwrap();
        let output = home.run(&["up", "--detach"]);
        assert_eq!(output.status, 0, "{}", output.stderr);
        assert_contains_in_order(
            &output.stderr,
            [journal.to_str().unwrap(), "ara project reset-history"],
        );
        let rollback = ["session", "rollback", "--session", session];
        assert_eq!(home.run_error(&rollback).code, Code::HistoryDamaged);

        let other_directory = home.root_dir.join("other");
        std::fs::create_dir(&other_directory).unwrap();
        home.run_ok(&["project", "add", other_directory.to_str().unwrap()]);
        home.run_ok(&[
            "do",
            "file.write",
            "-p",
            "path=b",
            "-p",
            "content=1",
            "--project",
            "other",
        ]);

        let result = home.run_json(&["project", "reset-history"]);
        let damaged = PathBuf::from(expect_str(&result["damagedHistory"]));
        assert_eq!(
            damaged.join("journal.db").metadata().unwrap().len(),
            remaining_bytes
        );
        assert_contains_in_order(&home.run_error(&rollback).message, [session, "set aside"]);
        write_file("path=c");
        assert_eq!(home.run_json(&rollback)["notUndone"][0]["what"], session);
        assert_eq!(home.run_script("ls"), "a\n");
    }
}

#[test]
fn a_path_over_the_depth_limit_is_rejected() {
    let ara = Ara::start();
    let session = ara.begin_session("a");
    session.write_file(&format!("{}f", "d/".repeat(255)), "1");
    let args = json!({"path": format!("{}f", "e/".repeat(256)), "content": "1"});
    let error = session.apply("file.write", args).unwrap_err();
    assert_contains_in_order(&error.message, ["at most 256 components"]);
    session.roll_back();
    assert_eq!(ara.run_script("ls"), "");
}
