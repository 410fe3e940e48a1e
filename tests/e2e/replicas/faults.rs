//! No acknowledged call is lost and no call runs twice when replicas or the database fail.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use rustix::process::Signal;

use crate::harness::*;

/// The outcome of a call as reported to its caller.
#[derive(Clone, Copy, Debug, PartialEq)]
enum ReportedOutcome {
    Done,
    DidNotRun,
}

/// Compares `outcomes` with `log`, to which each execution appends the call's name. Returns the
/// mismatches.
fn find_violations(outcomes: &BTreeMap<String, ReportedOutcome>, log: &str) -> Vec<String> {
    let mut run_counts: BTreeMap<_, _> = outcomes.keys().map(|name| (name.as_str(), 0)).collect();
    for name in log.lines() {
        *run_counts.entry(name).or_default() += 1;
    }
    run_counts.retain(|name, run_count| {
        *run_count != usize::from(outcomes.get(*name) == Some(&ReportedOutcome::Done))
    });
    run_counts
        .iter()
        .map(|(name, run_count)| {
            format!(
                "{name}: reported {:?}, ran {run_count} times",
                outcomes.get(*name)
            )
        })
        .collect()
}

#[test]
fn the_checker_detects_lost_repeated_and_unexpected_executions() {
    let outcomes = [
        ("a", ReportedOutcome::Done),
        ("b", ReportedOutcome::DidNotRun),
    ]
    .map(|(name, outcome)| (name.to_owned(), outcome))
    .into();
    assert_eq!(find_violations(&outcomes, "a\n"), [""; 0]);
    for log in ["", "a\na\n", "a\nb\n", "a\nc\n"] {
        assert_eq!(find_violations(&outcomes, log).len(), 1, "{log}");
    }
}

/// Retries a call with one idempotency key, as a client does, until its outcome is known.
fn call_until_outcome_known(session: &Session, name: &str) -> ReportedOutcome {
    let turn = session.build_turn(
        "shell.run",
        json!({"command": format!("echo {name} >> log")}),
    );
    wait_for_ok("the call's outcome is known", || {
        let result = session
            .api
            .try_call("apply", &turn, Some(name))
            .map_err(|error| error.to_string())?;
        match result {
            Ok(response) => {
                assert_eq!(response["results"][0]["exitCode"], 0, "{response}");
                Ok(ReportedOutcome::Done)
            }
            Err(error) => match error.code {
                Code::DeviceOffline => Ok(ReportedOutcome::DidNotRun),
                Code::HubUnreachable | Code::Database | Code::OutcomeUnknown => {
                    Err(error.to_string())
                }
                _ => panic!("{name}: {error}"),
            },
        }
    })
}

/// Keeps a replica stopped with `SIGSTOP` until it is dropped.
struct PauseGuard<'a>(&'a Process);

impl<'a> PauseGuard<'a> {
    fn new(replica: &'a Hub) -> Self {
        let process = replica.process.as_ref().unwrap();
        process.send_signal(Signal::STOP);
        Self(process)
    }
}

impl Drop for PauseGuard<'_> {
    fn drop(&mut self) {
        self.0.send_signal(Signal::CONT);
    }
}

/// Sets the stop flag of the callers and the model on drop, so they exit even if the test panics.
struct StopOnDrop(Arc<AtomicBool>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.store(true, Ordering::SeqCst);
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn work_continues_through_replica_and_database_failures() {
    let postgres = PostgresServer::create();
    let mut cluster = Cluster::start_on_database(postgres.url.clone(), 3, &["--drain", "1ms"]);
    let ara = Ara::start_with_hub(cluster.as_hub());
    let outcomes = Mutex::new(BTreeMap::new());
    let stop_flag = Arc::new(AtomicBool::new(false));
    let steps = Arc::new(AtomicUsize::new(0));
    let model_stop_flag = stop_flag.clone();
    let model_step_count = steps.clone();
    let model = MockModel::start(
        &ara.hub,
        "chat",
        json!({"context": 100_000_000}),
        move |_, request| {
            let step = request["messages"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|message| message["role"] == "tool")
                .count();
            model_step_count.fetch_max(step, Ordering::SeqCst);
            if model_stop_flag.load(Ordering::SeqCst) {
                return ModelReply::from_recording("chat-answer");
            }
            let command = format!("echo step-{step} >> log; sleep 0.3");
            ModelReply::from_tool_calls(&[("shell_run", json!({"command": command}))])
        },
    );
    let run = ara.hub.api.call_ok(
        "run.start",
        json!({"prompt": "Count", "budget": {"tokens": 1_000_000_000}}),
    );
    let sessions = ["first", "second", "third"].map(|client| (client, ara.begin_session(client)));

    let get_progress = || {
        let done = outcomes
            .lock()
            .unwrap()
            .values()
            .filter(|outcome| **outcome == ReportedOutcome::Done)
            .count();
        (done, steps.load(Ordering::SeqCst))
    };
    let wait_for_progress = || {
        let (calls, steps) = get_progress();
        wait_until("more calls complete", get_progress, |(count, _)| {
            *count > calls + 2 * sessions.len()
        });
        wait_until("the run advances", get_progress, |(_, count)| {
            *count > steps + 1
        });
    };
    std::thread::scope(|scope| {
        let _stop_guard = StopOnDrop(stop_flag.clone());
        for (client, session) in &sessions {
            let outcomes = &outcomes;
            let stop_flag = &stop_flag;
            scope.spawn(move || {
                for name in (0..)
                    .map(|number| format!("{client}-{number}"))
                    .take_while(|_| !stop_flag.load(Ordering::SeqCst))
                {
                    let outcome = call_until_outcome_known(session, &name);
                    outcomes.lock().unwrap().insert(name, outcome);
                    std::thread::sleep(std::time::Duration::from_millis(30));
                }
            });
        }
        wait_for_progress();
        for gauge in ["devices_online", "runs_open"] {
            let index = wait_for_some("the gauge is nonzero on a replica", || {
                cluster.find_replica_with(gauge)
            });
            cluster.replicas[index].kill();
            wait_for_progress();
            cluster.restart_replica(index);
            cluster.wait_for_members(3);

            let index = wait_for_some("the gauge is nonzero on a replica", || {
                cluster.find_replica_with(gauge)
            });
            let pause_guard = PauseGuard::new(&cluster.replicas[index]);
            wait_until_eq("the replica is evicted", || cluster.count_members(), 2);
            // Calls that the stopped replica has accepted must wait for it, but the run must
            // continue.
            let steps = get_progress().1;
            wait_until(
                "the run advances without the replica",
                get_progress,
                |(_, count)| *count > steps + 1,
            );
            drop(pause_guard);
            cluster.wait_for_members(3);
            wait_for_progress();
        }
        postgres.crash().expect_success();
        let readyz_url = format!("{}/readyz", cluster.replicas[0].url);
        wait_until(
            "a replica reports that it is not ready",
            || get_http_client().get(&readyz_url).send().unwrap().status(),
            |status| !status.is_success(),
        );
        postgres.start();
        wait_for_progress();
    });

    ara.wait_for_run_state(&run, "done");
    let mut outcomes = outcomes.into_inner().unwrap();
    let results = model.get_tool_results();
    assert!(
        results.iter().all(|result| !result.contains("error[")),
        "{results:#?}"
    );
    outcomes.extend((0..results.len()).map(|step| (format!("step-{step}"), ReportedOutcome::Done)));
    assert_eq!(find_violations(&outcomes, &ara.read_file("log")), [""; 0]);

    wait_until_eq(
        "every outcome is stored",
        || run_psql(&postgres.url, "SELECT count(*) FROM operations"),
        "0",
    );
    ara.hub.api.call_ok("audit.verify", json!({}));
    let audit = ara
        .hub
        .api
        .call_ok("audit.list", json!({"action": "apply", "limit": 10_000}));
    for (name, _) in outcomes
        .iter()
        .filter(|(_, outcome)| **outcome == ReportedOutcome::Done)
    {
        let matches_call = |entry: &Value| {
            entry["outcome"] == "done"
                && expect_str(&entry["subject"]).contains(&format!("{name} >>"))
        };
        assert!(
            audit.as_array().unwrap().iter().any(matches_call),
            "{name} is not in the audit log"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_call_on_a_stopped_replica_is_completed_by_another() {
    let cluster = Cluster::start(2);
    let (ara, _proxy) = cluster.start_device_on(0);
    let session = ara.begin_session("coder");
    let turn = session.build_turn(
        "shell.run",
        json!({"command": "echo ran >> count; until [ -e go ]; do sleep 0.02; done"}),
    );
    std::thread::scope(|scope| {
        let send = |replica: usize| {
            cluster.replicas[replica]
                .api
                .try_call("apply", &turn, Some("key"))
        };
        let first_call = scope.spawn(move || send(1));
        wait_for_path(ara.get_path("count"));
        let pause_guard = PauseGuard::new(&cluster.replicas[1]);
        ara.write_file("go", "");
        let retry_response = send(0).unwrap().unwrap();
        drop(pause_guard);
        drop(first_call.join());
        cluster.wait_for_members(2);
        assert_eq!(send(1).unwrap().unwrap(), retry_response);
    });
    assert_eq!(ara.read_file("count"), "ran\n");
}

#[test]
#[ignore = "needs PostgreSQL"]
fn an_evicted_replica_is_disconnected_and_rejoins_with_a_new_id() {
    let cluster = Cluster::start(2);
    let query_database = |query: &str| run_psql(&cluster.database_url, query);
    let root = cluster.replicas[0].home.root_dir.display();
    let get_replica_id = || {
        query_database(&format!(
            "SELECT id FROM replicas WHERE key_file LIKE '{root}/%'"
        ))
    };
    let old_id = get_replica_id();
    let count_connections = || {
        query_database(&format!(
            "SELECT count(*) FROM pg_stat_activity WHERE application_name = '{old_id}'"
        ))
    };
    assert_ne!(count_connections(), "0");
    let pause_guard = PauseGuard::new(&cluster.replicas[0]);
    wait_until_eq("the replica is removed", get_replica_id, "");
    assert_eq!(count_connections(), "0");
    drop(pause_guard);
    cluster.wait_for_members(2);
    assert_ne!(get_replica_id(), old_id);
    cluster.replicas[0].api.call_ok("user.list", json!({}));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_draining_replica_fails_readyz_but_serves_calls() {
    let mut cluster = Cluster::start_with_args(2, &["--drain", "60s"]);
    let draining = &cluster.replicas[0];
    draining.process.as_ref().unwrap().send_signal(Signal::TERM);
    wait_until_eq(
        "the replica is not ready",
        || {
            get_http_client()
                .get(format!("{}/readyz", draining.url))
                .send()
                .unwrap()
                .status()
        },
        503,
    );
    draining.api.call_ok("user.list", json!({}));
    for replica in &mut cluster.replicas {
        replica.kill();
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_stopping_replica_hands_over_its_device_and_calls() {
    let mut cluster = Cluster::start(2);
    let ara = Ara::start_with_hub(cluster.as_hub());
    let session = ara.begin_session("coder");
    let stopping_index = cluster.find_replica_with("devices_online").unwrap();
    let turn = session.build_turn(
        "shell.run",
        json!({"command": "echo ran >> count; until [ -e go ]; do sleep 0.02; done"}),
    );
    let remaining_api = cluster.route_to_replica(1 - stopping_index, &ara.hub.api);
    std::thread::scope(|scope| {
        let call = scope.spawn(|| remaining_api.call("apply", turn));
        wait_for_path(ara.get_path("count"));
        let mut process = cluster.replicas[stopping_index].process.take().unwrap();
        process.send_signal(Signal::TERM);
        let status = process.wait();
        let member_count = cluster.count_members();
        ara.write_file("go", "");
        assert!(status.success());
        assert_eq!(member_count, 1);
        call.join().unwrap().unwrap();
    });
    assert_eq!(ara.read_file("count"), "ran\n");
}
