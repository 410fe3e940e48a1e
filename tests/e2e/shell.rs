//! Shell commands as processes: input, output and termination.

use std::fs::File;

use ara_proto::command::process::ProcessResult;
use rustix::fs::{Mode, OFlags};
use rustix::process::Signal;

use crate::harness::*;

/// Forks, calls `setsid`, ignores `SIGTERM`, and hangs.
const IGNORES_SIGTERM_SCRIPT: &str = "exec 9<>liveness; trap '' TERM; (setsid sleep 600 &); while :; do sleep 600; done & echo up; wait";

/// The read end of the FIFO `liveness` in the project. A command opens it for writing, and each of
/// its processes holds the descriptor until it exits.
struct LivenessFifo(File);

impl LivenessFifo {
    fn new(ara: &Ara) -> Self {
        run_command(ara.device.build_command("mkfifo").arg("liveness")).expect_success();
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        Self(
            rustix::fs::open(ara.get_path("liveness"), flags, Mode::empty())
                .unwrap()
                .into(),
        )
    }

    /// A nonblocking read fails with `EAGAIN` if there is a writer, and returns 0 otherwise.
    fn has_writers(&self) -> bool {
        rustix::io::read(&self.0, &mut [0]).is_err()
    }
}

#[test]
fn every_way_of_ending_a_command_kills_its_process_tree() {
    for ara in Ara::start_at_each_sandbox_level() {
        let fifo = LivenessFifo::new(&ara);
        let session = ara.begin_session("coder");
        let start = |session: &Session| {
            let process = session.start_process(IGNORES_SIGTERM_SCRIPT);
            session.wait_for_output(&process, "up");
            assert!(fifo.has_writers());
            process
        };

        // On a busy machine, the timeout can expire before the command has forked.
        wait_until_eq(
            "a command times out after printing",
            || {
                let mut result = session
                    .run_shell_with(json!({"command": IGNORES_SIGTERM_SCRIPT, "timeout": 1}));
                assert_eq!(result["status"], "timeout");
                assert!(!fifo.has_writers());
                result["stdout"].take()
            },
            "up\n",
        );
        let exited = session.run_shell(&IGNORES_SIGTERM_SCRIPT.replace("; wait", ""));
        assert_eq!(exited["exitCode"], 0);
        assert!(!fifo.has_writers());
        assert!(expect_str(&exited["note"]).contains("`background: true`"));
        assert_eq!(
            parse_json::<ProcessResult>(&session.run_shell("true | cat")).note,
            None
        );
        let killed = session
            .apply("process.kill", json!({"process": start(&session)}))
            .unwrap();
        assert_eq!(killed["results"][0]["status"], "killed");
        assert!(!fifo.has_writers());
        for method in ["session.rollback", "session.end"] {
            start(&session);
            session.call_ok(method, json!({}));
            assert!(!fifo.has_writers(), "{method}");
        }
        start(&ara.begin_session("coder"));
        send_signal(ara.get_worker_pid(), Signal::KILL);
        wait_until_true("the killed worker's processes exit", || !fifo.has_writers());
    }
}

#[test]
fn a_command_on_a_tty_does_not_block_on_a_prompt() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let command =
        "test -t 0 && seq 500 | $PAGER | tail -1; read a; read b </dev/tty; echo \"[$a$b]\"";
    assert_eq!(
        session.run_shell_with(json!({"command": command, "tty": true}))["stdout"],
        "500\r\n[]\r\n"
    );
}

#[test]
fn a_large_stdin_is_delivered_completely() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    assert_eq!(
        expect_str(&session.run_shell_with(json!({"command": "wc -c", "stdin": "x".repeat(1 << 20)}))["stdout"])
            .trim(),
        "1048576"
    );
}

#[test]
fn process_write_reaches_only_its_target_process() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let first = session.start_process("cat");
    let second = session.start_process("cat; echo closed");
    session
        .apply(
            "process.write",
            json!({"process": second, "stdin": "two\n", "close": true}),
        )
        .unwrap();
    assert_eq!(session.wait_for_output(&second, "closed"), "two\nclosed\n");
    assert_eq!(
        session
            .query("process.read", json!({"process": first}))
            .unwrap()["stdout"],
        ""
    );
}

#[test]
fn a_session_cannot_access_another_sessions_processes() {
    let ara = Ara::start();
    let first = ara.begin_session("coder").start_process("cat");
    let other_session = ara.begin_session("other");
    assert_eq!(
        expect_error_code(
            other_session.apply("process.write", json!({"process": first, "stdin": "x"}))
        ),
        Code::NoSuchProcess
    );
    assert_eq!(
        other_session.query("process.list", json!({})).unwrap()["processes"],
        json!([])
    );
}

#[test]
fn long_output_is_truncated_in_the_response_but_readable_up_to_its_limit() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let result = session.run_shell("echo first; yes 0123456789 | head -c 80000000; echo last");
    let stdout = expect_str(&result["stdout"]);
    assert_eq!(result["truncated"], true);
    assert!(stdout.starts_with("first\n"));
    assert!(stdout.ends_with("last\n"));
    assert!(stdout.len() < 40_000);

    let read_at = |offset: u64| {
        let args =
            json!({"process": result["process"], "cursor": format!("{offset}:0"), "limit": 11});
        session.query("process.read", args).unwrap()
    };
    assert_eq!(read_at(6 + 11 * 6_000_000)["stdout"], "0123456789\n");
    assert_eq!(read_at(64 << 20)["dropped"], 80_000_011 - (68 << 20));
    let tail = session
        .query(
            "process.read",
            json!({"process": result["process"], "tail": true, "limit": 8}),
        )
        .unwrap();
    assert_eq!(tail["stdout"], "012last\n", "{tail}");
    assert_eq!(tail["more"], false, "{tail}");
}

#[test]
fn a_failing_command_keeps_its_changes_and_skips_later_commands() {
    let ara = Ara::start();
    let commands = json!([
        {"cmd": "shell.run", "args": {"command": "echo $X > made; exit 3", "env": {"X": "a 'b'"}}},
        {"cmd": "file.delete", "args": {"path": "made"}},
    ]);
    let response = ara
        .begin_session("coder")
        .call_ok("apply", json!({"why": "Test", "commands": commands}));
    assert_eq!(
        pluck_field(&response["results"], "status"),
        ["exited", "skipped"]
    );
    assert_eq!(response["results"][0]["exitCode"], 3);
    assert_eq!(ara.read_file("made"), "a 'b'\n");
}

#[test]
fn an_invalid_argument_is_rejected_with_its_location() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for (name, value) in [
        ("timeout", json!(-1)),
        ("timeout", json!(1e300)),
        ("cwd", json!("..")),
        ("cwd", json!("absent")),
        ("env", json!({"A=B": ""})),
        ("writes", json!(["../x"])),
        ("writes", json!(["*.txt"])),
        ("command", json!("touch ran\0")),
        ("command", json!(" ".repeat(200_000))),
    ] {
        let mut args = json!({"command": "touch ran"});
        args[name] = value;
        let error = session.apply("shell.run", args).unwrap_err();
        assert_eq!(
            error.location.unwrap().to_string(),
            format!("call #0, args.{name}")
        );
    }
    assert_eq!(ara.read_tree(), FileTree::new());
}

#[test]
fn a_running_turn_can_be_awaited() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");

    let checkpoint = start_turn(&session, "until test -e go; do sleep 0.01; done; echo went");
    ara.begin_session("other").write_file("go", "");
    assert_eq!(
        wait_for_turn(&session, &checkpoint)["results"][0]["stdout"],
        "went\n"
    );
    assert_eq!(
        wait_for_turn(&session, &checkpoint)["results"][0]["exitCode"],
        0
    );
}

#[test]
fn a_rollback_kills_a_running_turn() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let checkpoint = start_turn(&session, "touch made; sleep 600");
    wait_for_path(ara.get_path("made"));
    session.roll_back_allowing_unsure(&["made"]);
    assert_eq!(
        wait_for_turn(&session, &checkpoint)["results"][0]["status"],
        "killed"
    );
    assert!(!ara.get_path("made").exists());
}

/// Starts a turn that runs `command`, asserts that it responds as running, and returns its
/// checkpoint.
fn start_turn(session: &Session, command: &str) -> Value {
    let mut turn = session.build_turn("shell.run", json!({"command": command}));
    turn["wait"] = json!(0);
    let mut response = session.call_ok("apply", turn);
    assert_eq!(response["results"][0]["status"], "running");
    assert!(response["running"].is_object());
    response["checkpoint"].take()
}

fn wait_for_turn(session: &Session, checkpoint: &Value) -> Value {
    let args = json!({"checkpoint": checkpoint, "wait": 40});
    session.query("turn.wait", args).unwrap()
}

#[test]
fn a_command_inherits_the_owners_settings_but_no_credentials() {
    let mut ara = Ara::start();
    let variables = [
        ("RUSTFLAGS", "-g"),
        ("NPM_CONFIG_TOKEN", "s3cret"),
        ("ODD", "s3cret"),
        ("PIP_INDEX_URL", "http://a:s3cret@b"),
    ];
    for (name, value) in variables {
        ara.device.set_env(name, value);
    }
    std::fs::write(
        ara.device.user_dir.join(".npmrc"),
        "fund=false\n//a.test/:_authToken=s3cret\n",
    )
    .unwrap();
    std::fs::write(
        ara.device.user_dir.join(".profile"),
        "export TOOL_HOME=/from/login LOGIN_TOKEN=s3cret\n",
    )
    .unwrap();
    ara.device.set_env("SHELL", "/bin/sh");
    ara.start_agent();
    let result = ara
        .begin_session("coder")
        .run_shell("env; cat \"$NPM_CONFIG_USERCONFIG\" ~/.npmrc /proc/*/environ");
    let stdout = expect_str(&result["stdout"]);
    assert!(
        ["RUSTFLAGS=-g", "fund=false", "TOOL_HOME=/from/login"]
            .iter()
            .all(|setting| stdout.contains(setting)),
        "{stdout}"
    );
    assert!(!stdout.contains("s3cret"), "{stdout}");
    assert!(!stdout.contains("ARA_"), "{stdout}");
}

#[test]
#[cfg(target_os = "linux")]
fn a_thousand_misbehaving_commands_leak_no_resources() {
    let ara = Ara::start();
    let fifo = LivenessFifo::new(&ara);
    let count_descriptors = || {
        std::fs::read_dir(format!("/proc/{}/fd", ara.get_worker_pid()))
            .unwrap()
            .count()
    };
    let run_commands = |command_count: usize| {
        let session = ara.begin_session("coder");
        let scripts = [
            IGNORES_SIGTERM_SCRIPT,
            "exec 9<>liveness; sleep 600 & sleep 600 &",
            "exec 9<>liveness; sleep 600",
        ];
        let run = |number: usize| {
            let command = if number.is_multiple_of(25) {
                "exec 9<>liveness; yes"
            } else {
                scripts[number % 3]
            };
            session.run_shell_with(
                json!({"command": command, "timeout": 0.05, "writes": ["liveness"]}),
            )
        };
        std::thread::scope(|scope| {
            for first in 0..10 {
                scope.spawn(move || {
                    for number in (first..command_count).step_by(10) {
                        assert_ne!(run(number)["status"], "running");
                    }
                });
            }
        });
        assert_eq!(
            session.call_ok("session.end", json!({}))["machine"]["state"],
            "warm"
        );
    };
    run_commands(10);
    let before = count_descriptors();
    run_commands(1000);
    assert!(!fifo.has_writers());
    wait_until(
        "the worker closes its descriptors",
        count_descriptors,
        |count| *count <= before,
    );
    assert!(
        read_tree(&ara.device.ara_dir)
            .values()
            .map(|(_, content)| content.len())
            .sum::<usize>()
            < 64 << 20
    );
}

#[test]
fn closing_a_tty_ends_input_in_the_middle_of_a_line() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let cat = session
        .run_shell_with(json!({"command": "cat; echo closed", "tty": true, "background": true}));
    session
        .apply(
            "process.write",
            json!({"process": cat["process"], "stdin": "abc", "close": true}),
        )
        .unwrap();
    assert!(
        session
            .wait_for_output(&cat["process"], "closed")
            .contains("abc")
    );
}

#[test]
fn a_secret_is_masked_before_a_command_summary_is_truncated() {
    let ara = Ara::start();
    let secret = "first-half-second-half";
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "API_KEY", "value": secret}));
    let session = ara.begin_session("coder");
    session.run_shell(&format!("touch f #{:60}{secret}", ""));
    let status = session.get_status().to_string();
    assert!(status.contains("***"), "{status}");
    assert!(!status.contains("first-half"), "{status}");
    assert_no_file_contains(&ara.device.root_dir, "first-half");
}

#[test]
fn an_offline_undo_goes_through_a_running_worker() {
    let mut ara = Ara::start();
    ara.begin_session("coder").run_shell("echo new >f");
    let worker = ara.get_worker_pid();
    ara.hub.kill();
    ara.device.run_ok(&[
        "undo",
        "--offline",
        "--author",
        "agent:coder",
        "--undo-unsure",
        "f",
    ]);
    assert!(ara.read_tree().is_empty());
    assert!(is_alive(worker));
}

#[test]
fn process_write_can_wait_for_output() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let repl = session.start_process("echo banner; while read line; do echo \"got $line\"; done");
    session.wait_for_output(&repl, "banner");
    for line in ["one\n", "two\n"] {
        let response = session.apply(
            "process.write",
            json!({"process": repl, "stdin": line, "wait": 40}),
        );
        assert_eq!(
            response.unwrap()["results"][0]["stdout"],
            format!("got {line}")
        );
    }
}

#[test]
fn tmpdir_is_short_enough_for_a_socket_path() {
    let ara = Ara::start();
    let tmpdir = ara
        .begin_session("coder")
        .run_shell_ok("printf %s \"$TMPDIR\"");
    let macos_tmpdir = tmpdir.replace(
        ara.device.ara_dir.join("scratch").to_str().unwrap(),
        "/Users/fifteen-letters/Library/Caches/ara",
    );
    // The socket path that Python's `multiprocessing` creates must fit in `sun_path`.
    assert!(
        format!("{macos_tmpdir}/pymp-12345678/listener-12345678").len() <= 103,
        "{macos_tmpdir}"
    );
}

#[test]
fn a_running_turn_never_reports_waiting_for_a_background_process() {
    let ara = Ara::start();
    // These files slow down the scan that follows the command's start, so the turn can be seen
    // running.
    for number in 0..3000 {
        ara.write_file(format!("many/{number}"), "");
    }
    let session = ara.begin_session("coder");
    let mut turn = session.build_turn(
        "shell.run",
        json!({"command": "sleep 600", "background": true}),
    );
    turn["wait"] = 0.into();
    // A turn may complete before it responds, so repeat it until one is seen running.
    let count_running_responses = || {
        let mut response = session.call_ok("apply", turn.clone());
        let mut running_count = 0;
        while response["running"].is_object() {
            assert_null(&response["running"], "process");
            running_count += 1;
            let args = json!({"checkpoint": response["checkpoint"], "wait": 0});
            response = session.query("turn.wait", args).unwrap();
        }
        let result = &response["results"][0];
        assert_eq!(result["status"], "running");
        session
            .apply("process.kill", json!({"process": result["process"]}))
            .unwrap();
        running_count
    };
    wait_until(
        "a turn responds while it is running",
        count_running_responses,
        |count| *count > 0,
    );
}
