//! Verification and upgrade of the worker binary.

use rustix::process::Signal;

use crate::harness::*;

fn create_modified_worker(home: &Home) -> String {
    let path = home.root_dir.join("worker");
    // `cp` writes the file. If this process did, a child of a concurrent test could inherit the
    // descriptor, and executing the file would fail with ETXTBSY.
    run_command(
        home.build_command("sh")
            .args(["-c", r#"cp "$0" "$1" && printf x >> "$1""#, ARA_BINARY])
            .arg(&path),
    )
    .expect_success();
    path.to_str().unwrap().to_owned()
}

#[test]
fn a_modified_worker_gets_no_work_until_an_admin_trusts_it() {
    let hub = Hub::start(&[]);
    let device = hub.enroll_device(&hub.url, "laptop");
    let worker = create_modified_worker(&device);
    let _agent = device.spawn(&["agent", "run", "--worker", &worker]);
    hub.wait_for_device_state("laptop", "untrusted");

    let write_args = [
        "do",
        "file.write",
        "-p",
        "path=a.txt",
        "-p",
        "content=a",
        "--project",
        "demo",
    ];
    let error = hub.home.run_error(&write_args);
    assert_eq!(error.code, Code::WorkerNotTrusted);
    assert!(read_tree(&device.project_dir).is_empty());
    assert_eq!(
        pluck_field(&hub.home.run_json(&["worker", "list"]), "state"),
        ["trusted", "waiting"]
    );

    let checksum: String = parse_json(&get_error_details(&error)["checksum"]);
    assert!(
        error
            .hint
            .to_string()
            .contains(&format!("ara worker trust {checksum}"))
    );
    hub.home.run_ok(&["worker", "trust", &checksum]);
    hub.home.run_ok(&write_args);

    hub.home.run_ok(&["worker", "retire", &worker]);
    assert_eq!(hub.home.run_error(&write_args).code, Code::WorkerNotTrusted);
    let manifest = hub.home.root_dir.join("manifest.json");
    std::fs::write(&manifest, hub.home.run_ok(&["worker", "manifest", &worker])).unwrap();
    hub.home
        .run_ok(&["worker", "trust", manifest.to_str().unwrap()]);
    hub.home.run_ok(&write_args);
}

#[test]
fn the_worker_is_verified_at_each_start() {
    let mut ara = Ara::start();
    let worker = ara.device.root_dir.join("worker");
    run_command(ara.device.build_command("cp").arg(ARA_BINARY).arg(&worker)).expect_success();
    ara.agent = None;
    ara.agent = Some(
        ara.device
            .spawn(&["agent", "run", "--worker", worker.to_str().unwrap()]),
    );
    ara.hub.wait_for_device_state("laptop", "online");
    let session = ara.begin_session("coder");

    let api = &ara.hub.api;
    let turn = session.build_turn(
        "shell.run",
        json!({"command": "echo ran >> count; sleep 600"}),
    );
    let send = || expect_error_code(api.try_call("apply", &turn, Some("key")).unwrap());
    std::thread::scope(|scope| {
        let running = scope.spawn(send);
        wait_for_nonempty_file(ara.get_path("count"));
        std::fs::rename(&worker, worker.with_extension("good")).unwrap();
        create_modified_worker(&ara.device);
        send_signal(ara.get_worker_pid(), Signal::KILL);
        assert_eq!(
            running.join().unwrap(),
            Code::OutcomeUnknown,
            "a command that started must not be reported as not started"
        );
    });
    ara.hub.wait_for_device_state("laptop", "untrusted");
    assert_eq!(
        expect_error_code(session.apply("file.write", json!({"path": "a", "content": ""}))),
        Code::WorkerNotTrusted
    );

    std::fs::rename(worker.with_extension("good"), &worker).unwrap();
    ara.hub.wait_for_device_state("laptop", "online");
    assert_eq!(send(), Code::Interrupted);
    // With a complete write log, recovery rolls the turn back. A second run would write the file.
    let count = std::fs::read_to_string(ara.get_path("count")).ok();
    let expected_count = if cfg!(target_os = "linux") {
        None
    } else {
        Some("ran\n")
    };
    assert_eq!(count.as_deref(), expected_count);

    let worker_pid = ara.get_worker_pid();
    ara.hub.home.run_ok(&["worker", "retire", ARA_BINARY]);
    wait_for_exit(worker_pid);
}

#[test]
fn a_service_finishes_its_work_before_exiting_for_an_upgrade() {
    let mut ara = Ara::start();
    let program = ara.device.root_dir.join("ara");
    run_command(ara.device.build_command("cp").arg(ARA_BINARY).arg(&program)).expect_success();
    ara.agent = None;
    let mut service = ara.device.build_command(&program);
    service.args(["agent", "run", "--service"]);
    let mut service = ara.device.spawn_command(service);
    ara.hub.wait_for_device_state("laptop", "online");
    let session = ara.begin_session("coder");
    std::thread::scope(|scope| {
        // The command outlasts the interval at which the agent checks its binary.
        let turn = scope.spawn(|| session.run_shell("touch started; sleep 6"));
        wait_for_path(ara.get_path("started"));
        std::fs::rename(create_modified_worker(&ara.device), &program).unwrap();
        assert_eq!(turn.join().unwrap()["exitCode"], 0);
    });
    assert!(service.wait().success());
    assert!(!find_files_containing(&ara.device.ara_dir.join("logs"), "online").is_empty());
}
