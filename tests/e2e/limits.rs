//! Each limit in docs/limits.md that a caller can reach, with memory and CPU limits on the Hub,
//! agent and worker.

use ara_proto::limits::{
    MAX_COMMANDS_PER_TURN, MAX_NAME_CHARS, MAX_NESTING_DEPTH, MAX_NOTE_CHARS, MAX_PATH_BYTES,
    MAX_PROJECTS_PER_DEVICE, MIB,
};

use crate::harness::*;

/// Starts a fixture with resource limits on Linux, the only platform with `prlimit`. The worker
/// inherits the agent's limits.
fn start_with_resource_limits() -> Ara {
    let ara = Ara::start();
    #[cfg(target_os = "linux")]
    for process in [&ara.hub.process, &ara.agent].into_iter().flatten() {
        use rustix::process::{Pid, Resource, Rlimit, prlimit};
        for (resource, cap) in [(Resource::Data, 512 << 20), (Resource::Cpu, 30)] {
            let cap = Rlimit {
                current: Some(cap),
                maximum: Some(cap),
            };
            prlimit(Some(Pid::from_child(&process.child)), resource, cap).unwrap();
        }
    }
    ara
}

/// Makes a call whose limited parameter has the given size.
type SizedCall<'a> = &'a dyn Fn(usize) -> CallResult;

fn build_nested_array(depth: usize) -> Value {
    (0..depth).fold(json!(1), |inner, _| json!([inner]))
}

#[test]
fn a_value_at_its_limit_is_accepted_and_one_above_is_rejected() {
    let ara = start_with_resource_limits();
    let api = &ara.hub.api;
    let session = ara.begin_session("coder");
    let build_string = |length: usize| "x".repeat(length);
    let apply_turn = |why: &str, commands: usize| {
        let command = json!({"cmd": "file.write", "args": {"path": "a", "content": ""}});
        session.call(
            "apply",
            json!({"why": why, "commands": vec![command; commands]}),
        )
    };
    let claim = |count| {
        session.call(
            "session.claim",
            json!({"targets": (0..count).map(|n| format!("f{n}")).collect::<Value>()}),
        )
    };
    let cases: [(usize, Code, SizedCall); 8] = [
        (MAX_COMMANDS_PER_TURN, Code::TooLarge, &|count| {
            apply_turn("Test", count)
        }),
        (MAX_NOTE_CHARS, Code::TooLarge, &|count| {
            apply_turn(&"é".repeat(count), 1)
        }),
        (MAX_NOTE_CHARS, Code::TooLarge, &|count| {
            session.call("session.checkpoint", json!({"label": build_string(count)}))
        }),
        (MAX_NAME_CHARS, Code::BadArguments, &|count| {
            api.call("session.begin", json!({"client": "é".repeat(count)}))
        }),
        (MAX_PATH_BYTES, Code::BadArguments, &|count| {
            session.query(
                "file.read",
                json!({"path": format!(".{}a", "/".repeat(count - 2))}),
            )
        }),
        (1000, Code::TooLarge, &claim),
        (64 << 10, Code::BadArguments, &|count| {
            api.call(
                "secret.set",
                json!({"name": "KEY", "value": build_string(count)}),
            )
        }),
        (MIB, Code::TooLarge, &|count| {
            api.call(
                "project.setup",
                json!({"script": build_string(count - r#"{"env":{},"script":""}"#.len())}),
            )
        }),
    ];
    for (limit, expected_code, call) in cases {
        call(limit).unwrap_or_else(|error| panic!("at {limit}: {error}"));
        let error = call(limit + 1).unwrap_err();
        assert_eq!(error.code, expected_code, "past {limit}: {error}");
        assert!(error.message.len() < 1000, "past {limit}: {error}");
    }

    assert_eq!(
        expect_error_code(api.call("secret.set", json!({"name": "KEY", "value": "abc"}))),
        Code::BadArguments
    );
    assert_eq!(
        expect_error_code(api.call("run.start", json!({"prompt": build_string(MIB + 1)}))),
        Code::BadArguments
    );
}

#[test]
fn pending_scope_requests_are_limited_to_100() {
    let ara = start_with_resource_limits();
    let session = ara.begin_session("coder");
    let request_scope = |host| {
        session.call(
            "session.request",
            json!({"scopes": [format!("net:h{host}.test")], "why": "Test"}),
        )
    };
    assert_eq!(
        (0..=100)
            .map(request_scope)
            .position(|result| result.is_err()),
        Some(100)
    );
    assert_eq!(expect_error_code(request_scope(100)), Code::RateLimited);
}

#[test]
fn unbounded_input_is_rejected_before_it_is_fully_read() {
    let home = Home::new();
    for args in [
        "do file.write --args @/dev/zero",
        "apply --args @- </dev/zero",
        "login http://127.0.0.1:9 --token - </dev/zero",
    ] {
        let script = format!("ulimit -d 524288 2>/dev/null; ulimit -t 30; exec \"$0\" {args}");
        let output = run_command(home.build_command("sh").args(["-c", &script, ARA_BINARY]));
        assert!(
            output.stderr.contains("ARA1005"),
            "{args}: {}",
            output.stderr
        );
    }
}

#[test]
fn deeply_nested_json_neither_crashes_the_worker_nor_corrupts_a_scene() {
    let ara = start_with_resource_limits();
    let session = ara.begin_session("coder");
    let build_scene = |value: &str| {
        format!(
            r#"{{"entities": {{"en_a": {{"name": "A", "components": {{"T": {{"x": {value}}}}}}}}}}}"#
        )
    };
    ara.write_file("main.scene", build_scene("1"));
    let field = format!("T{}", ".y".repeat(24));
    // The parameters of a turn add four levels of nesting.
    let set_nested_value = |depth| {
        session.apply(
            "entity.set",
            json!({"entity": "A", "field": field, "value": build_nested_array(depth)}),
        )
    };
    set_nested_value(MAX_NESTING_DEPTH - 4).unwrap();
    assert_eq!(
        [MAX_NESTING_DEPTH - 3, 123, 130].map(|depth| expect_error_code(set_nested_value(depth))),
        [Code::TooLarge, Code::TooLarge, Code::BadArguments]
    );
    session.query("scene.get", json!({})).unwrap();

    // A conflict error embeds the conflicting values.
    let other = ara.begin_session("other");
    ara.write_file("a.json", r#"{"a": 1}"#);
    other.write_file("a.json", &json!({"a": build_nested_array(126)}).to_string());
    ara.write_file("a.json", r#"{"a": 2}"#);
    assert_eq!(
        expect_error_code(other.call("session.rollback", json!({}))),
        Code::UndoConflict
    );

    session.write_file(
        "main.scene",
        &build_scene(&("[".repeat(MIB) + &"]".repeat(MIB))),
    );
    assert_eq!(
        expect_error_code(session.query("scene.get", json!({}))),
        Code::BadScene
    );
    session.roll_back();
    assert_eq!(ara.read_file("main.scene"), build_scene("1"));
}

#[test]
fn a_large_file_with_many_changes_is_merged_within_resource_limits() {
    let ara = start_with_resource_limits();
    let build_table = |changed: &dyn Fn(usize) -> bool| -> String {
        (0..200_000)
            .map(|row| format!("{row},{}\n", u8::from(changed(row))))
            .collect()
    };
    ara.write_file("table.csv", build_table(&|_| false));
    let session = ara.begin_session("coder");
    session.write_file("table.csv", &build_table(&|row| row % 2 == 0));
    ara.write_file("table.csv", build_table(&|row| row % 2 == 0) + "mine\n");
    session.roll_back();
    assert!(ara.read_file("table.csv") == build_table(&|_| false) + "mine\n");
}

#[test]
fn adding_a_project_above_the_limit_is_rejected() {
    let ara = Ara::start();
    let settings = ara.device.ara_dir.join("device/settings.toml");
    let root = ara.device.root_dir.display();
    let format_project = |number| {
        format!(
            "[[projects]]\nid = '{}'\nname = 'p{number}'\npath = '{root}/{number}'\n",
            ara_proto::ProjectId::random()
        )
    };
    let full_settings = std::fs::read_to_string(&settings).unwrap()
        + &(1..MAX_PROJECTS_PER_DEVICE)
            .map(format_project)
            .collect::<String>();
    std::fs::write(settings.with_extension("draft"), full_settings).unwrap();
    std::fs::rename(settings.with_extension("draft"), settings).unwrap();
    std::fs::create_dir(ara.device.root_dir.join("more")).unwrap();
    assert_eq!(
        ara.device.run_error(&["project", "add", "../more"]).code,
        Code::TooLarge
    );
    ara.device.run_ok(&["project", "add", "."]);
    ara.begin_session("coder").write_file("a", "");
}

#[test]
#[cfg(target_os = "linux")]
fn a_worker_that_cannot_spawn_threads_rejects_calls_without_exiting() {
    use rustix::process::{Pid, Resource, Rlimit, prlimit};
    // RLIMIT_NPROC does not apply to root, so the test denies the memory for another thread stack.
    const STACK_BYTES: u64 = 256 << 20;
    let mut ara = Ara::start();
    ara.device
        .set_env("RUST_MIN_STACK", STACK_BYTES.to_string());
    ara.start_agent();
    let session = ara.begin_session("coder");
    let cat_process = session.start_process("cat");
    let worker = ara.get_worker_pid();
    let set_data_limit = |current| {
        prlimit(
            Pid::from_raw(worker as i32),
            Resource::Data,
            Rlimit {
                current,
                maximum: None,
            },
        )
        .unwrap()
    };
    let status = std::fs::read_to_string(format!("/proc/{worker}/status")).unwrap();
    let kib: u64 = status
        .split("VmData:")
        .nth(1)
        .unwrap()
        .split_whitespace()
        .next()
        .unwrap()
        .parse()
        .unwrap();
    set_data_limit(Some((kib << 10) + STACK_BYTES / 2));

    let is_thread_error =
        |result: CallResult| result.is_err_and(|error| error.message.contains("another thread"));
    assert!(is_thread_error(session.apply(
        "shell.run",
        json!({"command": "touch ran", "background": true})
    )));
    assert!(is_thread_error(
        session.query("file.search", json!({"pattern": "a"}))
    ));
    std::thread::scope(|scope| {
        let wait = || {
            is_thread_error(
                session.query("process.read", json!({"process": cat_process, "wait": 40})),
            )
        };
        let waiters: Vec<_> = (0..8).map(|_| scope.spawn(wait)).collect();
        wait_until_true("a call is rejected", || {
            waiters.iter().any(|waiter| waiter.is_finished())
        });
        set_data_limit(None);
        session
            .apply(
                "process.write",
                json!({"process": cat_process, "stdin": "alive\n"}),
            )
            .unwrap();
        assert!(waiters.into_iter().any(|waiter| waiter.join().unwrap()));
    });
    session.wait_for_output(&cat_process, "alive");
    assert_eq!(ara.get_worker_pid(), worker);
    assert!(!ara.get_path("ran").exists());
}
