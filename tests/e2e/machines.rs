//! The ways in which a machine ends, and which of them leave it reusable.

use rustix::process::Signal;

use crate::harness::*;

/// Prints `warm` if it has run on this machine before, and `cold` otherwise.
const PROBE_SCRIPT: &str =
    r#"[ -e "$TMPDIR/mark" ] && echo warm || echo cold; touch "$TMPDIR/mark""#;

/// Begins a session and runs `PROBE_SCRIPT` in it. Returns the session and the script's output.
fn begin_and_probe(ara: &Ara) -> (Session, Value) {
    let session = ara.begin_session("coder");
    let probe_output = session.run_shell(PROBE_SCRIPT)["stdout"].take();
    (session, probe_output)
}

/// Ends `session`, and returns its machine.
fn end_session(session: &Session) -> Value {
    session.call_ok("session.end", json!({}))["machine"].take()
}

fn kill_worker(ara: &Ara) {
    let worker = ara.get_worker_pid();
    send_signal(worker, Signal::KILL);
    wait_for_exit(worker);
}

#[test]
fn a_cleanly_stopped_machine_is_reused_by_a_matching_session() {
    let ara = Ara::start();
    let (first, probe_output) = begin_and_probe(&ara);
    assert_eq!(probe_output, "cold\n");
    assert_eq!(
        pluck_field(&ara.device.run_json(&["machine", "list"]), "state"),
        ["active"]
    );
    let machine = end_session(&first);
    let worker = ara.get_worker_pid();
    assert_eq!(machine["state"], "warm");
    assert_eq!(machine["reason"], "the target confirmed shutdown");

    let narrower = ara.begin_session_with(json!({"client": "coder", "scopes": ["read", "run"]}));
    assert_eq!(narrower.run_shell(PROBE_SCRIPT)["stdout"], "cold\n");
    let (second, probe_output) = begin_and_probe(&ara);
    assert_eq!(probe_output, "warm\n");
    assert_eq!(end_session(&second)["id"], machine["id"]);
    assert_eq!(ara.get_worker_pid(), worker);

    ara.hub
        .api
        .call_ok("project.setup", json!({"env": {"NEW": "1"}}));
    assert_eq!(begin_and_probe(&ara).1, "cold\n");
}

#[test]
fn a_machine_whose_worker_already_exited_cleanly_is_warm() {
    let mut ara = Ara::start();
    let (session, _) = begin_and_probe(&ara);
    ara.start_agent();
    let machine = end_session(&session);
    assert_eq!(machine["state"], "warm");
    assert_eq!(machine["reason"], "the target had already finished");
    assert_eq!(begin_and_probe(&ara).1, "warm\n");
}

#[test]
fn a_worker_crash_during_a_turn_discards_the_machine() {
    let ara = Ara::start();
    let (session, _) = begin_and_probe(&ara);
    session.run_shell_ok("touch completed");
    std::thread::scope(|scope| {
        scope.spawn(|| session.apply("shell.run", json!({"command": "touch started; sleep 600"})));
        wait_for_path(ara.get_path("started"));
        kill_worker(&ara);
    });
    assert_eq!(end_session(&session)["state"], "discarded");
    assert_eq!(begin_and_probe(&ara).1, "cold\n");
    assert!(
        ara.get_path("completed").exists(),
        "discarding a machine must not modify the project"
    );
}

#[test]
fn a_worker_crash_with_a_background_process_discards_the_machine() {
    let ara = Ara::start();
    let (session, _) = begin_and_probe(&ara);
    session
        .apply(
            "shell.run",
            json!({"command": "sleep 600", "background": true}),
        )
        .unwrap();
    kill_worker(&ara);
    assert_eq!(end_session(&session)["state"], "discarded");
    assert_eq!(begin_and_probe(&ara).1, "cold\n");
}

#[test]
fn a_shutdown_timeout_discards_the_machine_permanently() {
    let ara = Ara::start_with_hub(Hub::start(&["--shutdown-timeout", "500ms"]));
    let (session, _) = begin_and_probe(&ara);
    let scratch_dir = session.run_shell("printf %s \"$TMPDIR\"")["stdout"].take();
    let worker = ara.get_worker_pid();
    send_signal(worker, Signal::STOP);
    let machine = end_session(&session);
    send_signal(worker, Signal::CONT);
    assert_eq!(machine["state"], "discarded");
    assert!(expect_str(&machine["reason"]).contains("did not respond"));
    wait_until_true("the scratch directory is removed", || {
        !std::path::Path::new(expect_str(&scratch_dir)).exists()
    });
    assert_eq!(
        pluck_field(&ara.device.run_json(&["machine", "list"]), "state"),
        ["discarded"]
    );
    assert_eq!(begin_and_probe(&ara).1, "cold\n");
}

#[test]
fn a_machine_discarded_while_offline_is_removed_on_reconnect() {
    let mut ara = Ara::start_with_hub(Hub::start(&["--shutdown-timeout", "200ms"]));
    let (session, _) = begin_and_probe(&ara);
    let scratch_dir = std::path::PathBuf::from(expect_str(
        &session.run_shell("printf %s \"$TMPDIR\"")["stdout"],
    ));
    ara.agent = None;
    assert_eq!(end_session(&session)["state"], "discarded");
    assert!(scratch_dir.exists());
    ara.start_agent();
    wait_until_true("the scratch directory is removed", || !scratch_dir.exists());
}

#[test]
fn an_unused_machine_expires() {
    let ara = Ara::start_with_hub(Hub::start(&["--warm-for", "200ms"]));
    end_session(&begin_and_probe(&ara).0);
    wait_until(
        "the machine expires",
        || ara.device.run_json(&["machine", "list"]),
        |list| pluck_field(list, "state") == ["expired"],
    );
    assert_eq!(begin_and_probe(&ara).1, "cold\n");
}

#[test]
fn a_read_only_session_does_not_take_a_warm_machine() {
    let ara = Ara::start();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "KEY", "value": "hidden"}));
    let first = ara.begin_session("coder");
    first.run_shell_ok("echo $KEY > a");
    first.call_ok("session.end", json!({}));
    assert_eq!(ara.begin_session("coder").read_file("a"), "******\n");
    assert_eq!(
        pluck_field(&ara.hub.api.call_ok("machine.list", json!({})), "state"),
        ["warm"]
    );
}
