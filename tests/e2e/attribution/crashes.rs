//! A kill at any step of a command loses no old content.

use std::time::Duration;

use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use rustix::process::Signal;

use super::*;

/// Every old file is newer than the snapshot, so only the log can have saved it.
const PERSON_SCRIPT: &str =
    "rm -rf d moved; mkdir d; for i in $(seq 60); do echo $i $$ > d/$i; done";
/// Never exits by itself.
const AGENT_SCRIPT: &str = "echo $PPID > .gate/reached
    for i in $(seq 1 3 60); do echo new > d/$i; rm d/$((i + 1)); mv d/$((i + 2)) d/$i; sleep 0.01; done
    mv d moved; sleep 600";

/// Returns the process that has the write log's other end: the supervisor of the only command.
fn find_broker(worker: u32) -> u32 {
    let list_children = |pid: u32| -> Vec<u32> {
        let output = run_command(std::process::Command::new("ps").args([
            "-o",
            "pid=",
            "--ppid",
            &pid.to_string(),
        ]));
        output
            .stdout
            .split_whitespace()
            .map(|pid| pid.parse().unwrap())
            .collect()
    };
    let forks = list_children(worker).into_iter().flat_map(list_children);
    forks
        .into_iter()
        .find(|pid| !list_children(*pid).is_empty())
        .unwrap()
}

/// Kills the process that `select_victim` returns for the worker, at random moments of a command.
fn assert_kills_lose_nothing(mode: Mode, select_victim: fn(u32) -> u32) {
    let round_count = std::env::var("ARA_KILL_ROUNDS").map_or(4, |text| text.parse().unwrap());
    let fixture = Fixture::start(mode, "");
    fixture.begin_session("a").run_shell_ok("true");
    for round in 0..round_count {
        let session = fixture.begin_session("a");
        session.run_shell_ok("true");
        let worker = fixture.get_worker_pid();
        fixture.run_script(&format!("rm -f .gate/*; {PERSON_SCRIPT}"));
        let mut before = fixture.read_tree();
        std::thread::scope(|scope| {
            scope.spawn(|| session.apply("shell.run", json!({"command": AGENT_SCRIPT})));
            wait_for_path(fixture.get_path(".gate/reached"));
            let victim = select_victim(worker);
            let delay = StdRng::seed_from_u64(round).random_range(0..400);
            std::thread::sleep(Duration::from_millis(delay));
            send_signal(victim, Signal::KILL);
        });
        wait_for_ok("the rollback succeeds", || {
            session.call("session.rollback", json!({"undoUnsure": ["**"]}))
        });
        let mut after = fixture.read_tree();
        for tree in [&mut before, &mut after] {
            tree.retain(|path, _| !path.starts_with(".gate"));
        }
        assert_same_tree(&after, &before, &format!("round {round}"));
    }
}

#[test]
fn a_killed_worker_loses_no_old_content() {
    for mode in Mode::list_supported() {
        assert_kills_lose_nothing(mode, |worker| worker);
    }
}

#[test]
fn a_killed_broker_loses_no_old_content() {
    assert_kills_lose_nothing(Mode::Log, find_broker);
}

#[test]
fn recovery_undoes_only_what_the_log_had_recorded() {
    let fixture = Fixture::start(Mode::Log, "echo 1 | tee closed open saved");
    let session = fixture.begin_session("a");
    let command = add_gate("echo 2 > closed; exec 3>> open");
    std::thread::scope(|scope| {
        scope.spawn(|| session.apply("shell.run", json!({"command": command})));
        wait_for_path(fixture.get_path(".gate/reached"));
        list_changed_paths(&session);
        fixture.run_script("echo person | tee -a open saved");
        send_signal(fixture.get_worker_pid(), Signal::KILL);
    });
    let changes = wait_for_ok("the worker restarts", || {
        session.call("session.diff", json!({}))
    });
    assert_eq!(pluck_field(&changes["changes"], "path"), ["open"]);
    assert_eq!(changes["changes"][0]["unsure"], true);
    assert_eq!(
        fixture.run_script("cat closed open saved"),
        "1\n1\nperson\n1\nperson\n"
    );
}
