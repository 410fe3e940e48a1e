//! Moves that are interrupted by a network fault or a killed process.

use std::sync::Arc;
use std::sync::atomic::{AtomicIsize, Ordering};

use super::moves::run_git_script;
use crate::harness::*;

fn is_bundle_request(request: &RecordedRequest) -> bool {
    request.path.ends_with("/bundle")
}

#[test]
fn a_transfer_sends_only_missing_content_even_after_an_interruption() {
    let (mut ara, proxy) = Ara::start_with_proxy();
    run_git_script(&ara, "head -c 17000000 /dev/urandom >large");
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_session("tester");
    let get_bytes_sent = || {
        proxy
            .get_requests()
            .iter()
            .filter(|request| is_bundle_request(request))
            .map(|request| request.body.len())
            .sum::<usize>()
    };

    let mut chunk_count = 0;
    proxy.set_rule(move |request| {
        chunk_count += usize::from(request.body.len() > 1 << 20);
        if chunk_count > 1 && is_bundle_request(request) {
            ProxyAction::Hang
        } else {
            ProxyAction::Forward
        }
    });
    let mut move_process = ara.device.spawn(&[
        "session",
        "move",
        "--session",
        &session.id,
        "-p",
        "target=cloud",
    ]);
    wait_until(
        "the move reports progress",
        || move_process.read_log(),
        |log| log.contains("sending files: 8.0 of 16.2 MiB"),
    );
    wait_until("the second chunk is sent", get_bytes_sent, |byte_count| {
        *byte_count > 16 << 20
    });
    ara.agent.take().unwrap().kill();
    assert!(!move_process.wait().success());
    proxy.set_rule(|_| ProxyAction::Forward);
    ara.start_agent();

    let bytes_at_interruption = get_bytes_sent();
    session.move_to("cloud");
    assert!(
        get_bytes_sent() - bytes_at_interruption < 9 << 20,
        "{}",
        get_bytes_sent() - bytes_at_interruption
    );
    assert_eq!(
        session.run_shell_ok("cksum <large"),
        run_git_script(&ara, "cksum <large")
    );
    let bytes_after_move = get_bytes_sent();
    session.move_to("laptop");
    session.move_to("cloud");
    assert!(
        get_bytes_sent() - bytes_after_move < 100_000,
        "{}",
        get_bytes_sent() - bytes_after_move
    );
}

/// Moves a session in both directions, and calls `kill` after each step in turn. A step is one
/// bundle request, and the move is paused by dropping its response.
fn assert_move_survives_kill_at_each_step(kill: fn(&mut Ara, &mut PoolHost)) {
    let (mut ara, proxy) = Ara::start_with_proxy();
    let mut host = PoolHost::enroll(&ara.hub, &proxy.url, None);
    host.start_agent(&[]);
    let remaining_steps = Arc::new(AtomicIsize::new(isize::MAX));
    let counter = remaining_steps.clone();
    proxy.set_rule(move |request| {
        if is_bundle_request(request) && counter.fetch_sub(1, Ordering::SeqCst) <= 0 {
            ProxyAction::DropResponse
        } else {
            ProxyAction::Forward
        }
    });
    let session = ara.begin_session("tester");
    let mut log = String::new();
    for (from, to) in [("laptop", "cloud"), ("cloud", "laptop")] {
        for step in 0.. {
            session.move_to(from);
            log += &format!("{to} {step}\n");
            session.write_file("log", &log);
            remaining_steps.store(step, Ordering::SeqCst);
            let api = session.api.clone();
            let params = json!({"session": session.id, "target": to});
            let move_thread =
                std::thread::spawn(move || api.try_call("session.move", &params, None));
            wait_until_true("the move reaches the step or completes", || {
                remaining_steps.load(Ordering::SeqCst) < 0 || move_thread.is_finished()
            });
            let is_paused = !move_thread.is_finished();
            if is_paused {
                kill(&mut ara, &mut host);
            }
            remaining_steps.store(isize::MAX, Ordering::SeqCst);
            let outcome = move_thread.join().unwrap();
            for name in ["laptop", &host.name] {
                ara.hub.wait_for_device_state(name, "online");
            }

            let in_cloud = session.get_status()["target"] == "cloud";
            assert_eq!(session.read_file("log"), log);
            let is_on_device =
                std::fs::read_to_string(ara.get_path("log")).is_ok_and(|content| content == log);
            assert_eq!(
                is_on_device,
                from == "laptop" || !in_cloud,
                "to {to}, step {step}"
            );
            log += "after\n";
            session.write_file("log", &log);
            assert_eq!(
                ara.read_file("log") == log,
                !in_cloud,
                "to {to}, step {step}"
            );
            if !is_paused {
                assert!(step >= 2, "to {to}, step {step}: {outcome:?}");
                assert_eq!(
                    in_cloud,
                    (to == "cloud"),
                    "to {to}, step {step}: {outcome:?}"
                );
                break;
            }
        }
    }
    assert_eq!(session.get_status()["turnCount"], log.lines().count());
    session.call_ok("session.rollback", json!({}));
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_killed_hub_leaves_a_moving_session_on_one_target() {
    assert_move_survives_kill_at_each_step(|ara, _| {
        ara.hub.kill_and_restart();
    });
}

#[test]
fn a_killed_device_leaves_a_moving_session_on_one_target() {
    assert_move_survives_kill_at_each_step(|ara, _| {
        send_signal(ara.get_worker_pid(), rustix::process::Signal::KILL);
        ara.agent.take().unwrap().kill();
        ara.start_agent();
    });
}

#[test]
fn a_killed_pool_host_leaves_a_moving_session_on_one_target() {
    assert_move_survives_kill_at_each_step(|_, host| {
        host.kill();
        host.start_agent(&[]);
    });
}
