//! At-most-once execution and result delivery, under dropped or duplicated messages and killed or
//! stopped processes.

use rustix::process::Signal;

use crate::harness::*;

/// Builds a turn that appends one line to `count` on each execution, and then runs `command`.
fn build_counted_turn(session: &Session, command: &str) -> Value {
    session.build_turn(
        "shell.run",
        json!({"command": format!("echo ran >> count; {command}")}),
    )
}

const WAIT_FOR_GO_SCRIPT: &str = "until [ -e go ]; do sleep 0.02; done; echo finished";

#[test]
fn an_idempotency_key_deduplicates_concurrent_and_repeated_calls() {
    let ara = Ara::start();
    let api = &ara.hub.api;
    let session = ara.begin_session("coder");
    let turn = build_counted_turn(&session, "true");
    let send = || api.try_call("apply", &turn, Some("key")).unwrap().unwrap();
    let responses = std::thread::scope(|scope| {
        [(); 4]
            .map(|()| scope.spawn(send))
            .map(|thread| thread.join().unwrap())
    });
    assert!(responses.iter().all(|response| *response == send()));
    assert_eq!(ara.read_file("count"), "ran\n");
    assert_eq!(
        expect_error_code(
            api.try_call("apply", &build_counted_turn(&session, "false"), Some("key"))
                .unwrap()
        ),
        Code::KeyReused
    );
}

#[test]
fn an_idempotency_key_deduplicates_session_begin() {
    let ara = Ara::start();
    let api = &ara.hub.api;
    let begin = || {
        api.try_call("session.begin", &json!({"client": "x"}), Some("begin"))
            .unwrap()
            .unwrap()
    };
    assert_eq!(begin()["session"], begin()["session"]);
}

#[test]
fn a_large_response_is_replayed_from_the_workers_record() {
    let ara = Ara::start();
    let turn = build_counted_turn(&ara.begin_session("coder"), "seq 20000");
    let send = || {
        ara.hub
            .api
            .try_call("apply", &turn, Some("key"))
            .unwrap()
            .unwrap()
    };
    let first = send();
    let second = send();
    assert!(first.to_string().len() > 16 * 1024);
    assert_eq!(first["transaction"], second["transaction"]);
    assert_eq!(first["results"], second["results"]);
    assert_eq!(ara.read_file("count"), "ran\n");
}

#[test]
fn dropped_operations_and_results_are_redelivered() {
    let (ara, proxy) = Ara::start_with_proxy();
    let session = ara.begin_session("coder");
    let mut remaining_drops = 2;
    proxy.set_rule(move |request| {
        if request.body_contains("stdout") && remaining_drops > 0 {
            remaining_drops -= 1;
            ProxyAction::DropRequest
        } else {
            ProxyAction::Forward
        }
    });
    assert_eq!(
        ara.hub
            .api
            .call_ok("apply", build_counted_turn(&session, "echo first"))["results"][0]["stdout"],
        "first\n"
    );
    assert_eq!(proxy.get_dropped_count(), 2);

    proxy.drop_response_containing("echo second");
    assert_eq!(
        ara.hub
            .api
            .call_ok("apply", build_counted_turn(&session, "echo second"))["results"][0]["stdout"],
        "second\n"
    );
    assert_eq!(proxy.get_dropped_count(), 3);
    assert_eq!(ara.read_file("count"), "ran\nran\n");
}

#[test]
fn a_retry_after_a_hub_restart_returns_the_original_result() {
    let mut ara = Ara::start();
    let api = ara.hub.api.clone();
    let turn = build_counted_turn(&ara.begin_session("coder"), WAIT_FOR_GO_SCRIPT);
    std::thread::scope(|scope| {
        let first_call = scope.spawn(|| api.try_call("apply", &turn, Some("key")));
        wait_for_path(ara.get_path("count"));
        ara.hub.kill();
        assert!(first_call.join().unwrap().is_err());
    });
    ara.write_file("go", "");
    ara.hub.start_server();
    assert_eq!(
        api.try_call("apply", &turn, Some("key")).unwrap().unwrap()["results"][0]["stdout"],
        "finished\n"
    );
    assert_eq!(ara.read_file("count"), "ran\n");
}

#[test]
fn a_command_is_not_rerun_after_its_worker_is_killed() {
    let mut ara = Ara::start();
    // Without a write log, recovery keeps the command's changes, which count its runs.
    ara.device.set_env("ARA_WRITE_LOG", "off");
    ara.start_agent();
    let session = ara.begin_session("coder");
    let result = std::thread::scope(|scope| {
        let call = scope.spawn(|| {
            ara.hub
                .api
                .call("apply", build_counted_turn(&session, WAIT_FOR_GO_SCRIPT))
        });
        wait_for_nonempty_file(ara.get_path("count"));
        send_signal(ara.get_worker_pid(), Signal::KILL);
        call.join().unwrap()
    });
    assert_eq!(expect_error_code(result), Code::Interrupted);
    assert_eq!(ara.read_file("count"), "ran\n");
    assert_eq!(
        pluck_field(
            &session.call_ok("session.diff", json!({}))["changes"],
            "unsure"
        ),
        [true]
    );
}

#[test]
fn a_call_to_an_offline_device_never_runs() {
    let mut ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.agent = None;
    ara.hub.wait_for_device_state("laptop", "offline");
    assert_eq!(
        expect_error_code(
            ara.hub
                .api
                .call("apply", build_counted_turn(&session, "true"))
        ),
        Code::DeviceOffline
    );
    ara.start_agent();
    session.run_shell("true");
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_call_to_a_stopped_agent_does_not_run_after_its_deadline() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let agent = ara.agent.as_ref().unwrap();
    agent.send_signal(Signal::STOP);
    let error = ara
        .hub
        .api
        .call("apply", build_counted_turn(&session, "true"))
        .unwrap_err();
    // The error is `DeviceOffline` only if the agent stopped between two polls.
    assert!(
        [Code::OutcomeUnknown, Code::DeviceOffline].contains(&error.code),
        "{error}"
    );
    // The device list must agree with the queue in both directions, as it must after a long sleep.
    ara.hub.wait_for_device_state("laptop", "offline");
    agent.send_signal(Signal::CONT);
    wait_until_eq(
        "the outcome is known",
        || {
            ara.hub
                .api
                .call_ok("audit.list", json!({"action": "apply"}))[0]["outcome"]
                .clone()
        },
        "ARA2102 device offline",
    );
    session.run_shell("true");
    assert_eq!(ara.hub.get_device_state("laptop"), "online");
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_long_command_does_not_block_other_sessions() {
    let ara = Ara::start();
    let slow = ara.begin_session("slow");
    let quick = ara.begin_session("quick");
    std::thread::scope(|scope| {
        let long_call = scope.spawn(|| {
            ara.hub
                .api
                .call_ok("apply", build_counted_turn(&slow, WAIT_FOR_GO_SCRIPT))
        });
        wait_for_path(ara.get_path("count"));
        quick.write_file("go", "");
        assert_eq!(
            long_call.join().unwrap()["results"][0]["stdout"],
            "finished\n"
        );
    });
}

#[test]
fn an_unresponsive_worker_is_replaced_but_a_slow_one_is_not() {
    let unresponsive = Ara::start();
    let slow = Ara::start();
    std::thread::scope(|scope| {
        let long_call = scope.spawn(|| {
            slow.hub.api.call_ok(
                "apply",
                build_counted_turn(&slow.begin_session("coder"), WAIT_FOR_GO_SCRIPT),
            )
        });
        wait_for_path(slow.get_path("count"));
        let session = unresponsive.begin_session("coder");
        let worker = unresponsive.get_worker_pid();
        send_signal(worker, Signal::STOP);
        let result = unresponsive
            .hub
            .api
            .call("apply", build_counted_turn(&session, "true"));
        slow.write_file("go", "");
        assert_eq!(expect_error_code(result), Code::DeviceOffline);
        assert!(!is_alive(worker));
        assert!(unresponsive.read_tree().is_empty());
        session.write_file("a", "");
        assert_eq!(
            long_call.join().unwrap()["results"][0]["stdout"],
            "finished\n"
        );
    });
}

#[test]
fn a_result_arrives_after_a_hung_connection_is_reopened() {
    let (ara, proxy) = Ara::start_with_proxy();
    let turn = build_counted_turn(&ara.begin_session("coder"), "echo over");
    let mut is_hung = true;
    proxy.set_rule(move |request| {
        if request.path.ends_with("hello") {
            is_hung = false;
        }
        if is_hung {
            ProxyAction::Hang
        } else {
            ProxyAction::Forward
        }
    });
    let response = wait_for_ok("the result arrives", || {
        ara.hub.api.try_call("apply", &turn, Some("key")).unwrap()
    });
    assert_eq!(expect_str(&response["results"][0]["stdout"]), "over\n");
    assert_eq!(ara.read_file("count"), "ran\n");
}
