//! Runs across Hub restarts and device outages.

use crate::harness::*;

#[test]
fn a_run_completes_with_the_hub_killed_at_each_step() {
    let mut ara = Ara::start();
    ara.write_file("sum.sh", "echo $(($1 - $2))\n");
    ara.write_file(
        "test.sh",
        "[ \"$(sh sum.sh 2 3)\" = 5 ] && echo pass || echo fail\n",
    );
    let build_tool_call = |step: usize| match step {
        15 => (
            "file_edit",
            json!({"path": "sum.sh", "old": " - ", "new": " + "}),
        ),
        _ => (
            "shell_run",
            json!({"command": format!("echo {step} $(sh test.sh) >> log")}),
        ),
    };
    let model = MockModel::start_with_tool_calls(&ara.hub, (0..30).map(build_tool_call).collect());
    let run = ara
        .hub
        .api
        .call_ok("run.start", json!({"prompt": "Fix the test"}));
    // The kill alternates between following the model request and following the step's effect on
    // disk.
    for step in 0..30 {
        let is_requested = || {
            model.get_requests().last().is_some_and(|request| {
                request["messages"].as_array().unwrap().len() >= 2 + 2 * step
            })
        };
        let is_applied = || {
            std::fs::read_to_string(ara.get_path("log"))
                .is_ok_and(|log| log.contains(&format!("\n{step} ")))
        };
        while !(is_requested() && (step % 2 == 0 || step == 15 || is_applied())) {
            std::thread::yield_now();
        }
        ara.hub.kill_and_restart();
    }
    ara.wait_for_run_state(&run, "done");
    let format_log_line =
        |step: usize| format!("{step} {}\n", if step < 15 { "fail" } else { "pass" });
    assert_eq!(
        ara.read_file("log"),
        (0..30)
            .filter(|step| *step != 15)
            .map(format_log_line)
            .collect::<String>()
    );
    let results = model.get_tool_results();
    assert_eq!(results.len(), 30, "{results:#?}");
    assert!(
        results.iter().all(|result| !result.contains("error[")),
        "{results:#?}"
    );
}

#[test]
fn a_run_waits_for_an_offline_device() {
    let mut ara = Ara::start();
    MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("file_write", json!({"path": "a.txt", "content": "a"}))],
    );
    ara.agent = None;
    let run = ara.hub.api.call_ok("run.start", json!({"prompt": "Write"}));
    ara.wait_for_run_state(&run, "waitingForDevice");
    ara.start_agent();
    ara.wait_for_run_state(&run, "done");
    assert_eq!(ara.read_file("a.txt"), "a");
}

#[test]
fn an_untrusted_worker_fails_a_run_before_any_model_request() {
    let ara = Ara::start();
    let model = MockModel::start_with_tool_calls(&ara.hub, Vec::new());
    let checksum = ara.hub.api.call_ok("worker.list", json!({}))[0]["checksum"].take();
    ara.hub
        .api
        .call_ok("worker.retire", json!({"checksum": checksum}));
    assert_eq!(
        ara.device.run_error(&["run", "Hello"]).code,
        Code::WorkerNotTrusted
    );
    assert!(model.get_requests().is_empty());
}

#[test]
fn a_machine_finishes_closing_after_a_hub_restart() {
    let mut ara = Ara::start();
    ara.begin_session("first");
    let worker = ara.get_worker_pid();
    MockModel::start(&ara.hub, "chat", json!({}), move |_, _| {
        send_signal(worker, rustix::process::Signal::STOP);
        ModelReply::from_recording("chat-answer")
    });
    let run = ara.hub.api.call_ok("run.start", json!({"prompt": "Hello"}));
    wait_until(
        "the machine is closing",
        || ara.device.run_json(&["machine", "list"]),
        |list| pluck_field(list, "state") == ["closing"],
    );
    ara.hub.kill();
    send_signal(worker, rustix::process::Signal::CONT);
    ara.hub.start_server();
    ara.wait_for_run_state(&run, "done");
    wait_until(
        "no machine is closing",
        || ara.device.run_ok(&["machine", "list"]),
        |stdout| !stdout.contains("closing"),
    );
}
