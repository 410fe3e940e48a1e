//! Soak tests: a workload runs through a seeded sequence of faults, and a checker then compares the
//! disk with the reported outcomes. `ARA_SOAK_FAULTS` sets the number of faults, and
//! `ARA_SOAK_SEED` the seed.

mod fleet;
mod workload;

use std::sync::atomic::Ordering::Relaxed;

use rand::rngs::StdRng;
use rand::seq::IndexedRandom;
use rand::{RngExt, SeedableRng};

use self::fleet::{DEVICES, Fault, Fleet, HostFaults};
use self::workload::{RetryKey, Workload, build_model_reply};
use crate::harness::*;

const KILL_FAULTS: &[Fault] = &[Fault::KillHub, Fault::KillAgent, Fault::KillWorker];
/// Faults that restart no process, so a resource leak accumulates.
const TRANSIENT_FAULTS: &[Fault] = &[
    Fault::FreezeHub,
    Fault::FreezeAgent,
    Fault::FreezeWorker,
    Fault::DropRequests,
    Fault::DropResponses,
    Fault::DuplicateRequests,
    Fault::Partition,
];
const HOST_FAULTS: &[Fault] = &[Fault::SkewClock, Fault::FillHubDisk, Fault::FillDeviceDisk];

fn get_env_number(name: &str, default: u64) -> u64 {
    std::env::var(name).map_or(default, |value| value.parse().unwrap())
}

/// Stops the workload on drop, so its threads can be joined even after a panic.
struct StopOnDrop<'a>(&'a Workload);

impl Drop for StopOnDrop<'_> {
    fn drop(&mut self) {
        self.0.should_stop.store(true, Relaxed);
    }
}

/// Runs the workload through `fault_count` faults drawn from `kinds`, and returns the violations.
fn run_soak(kinds: &[Fault], fault_count: u64, seed: u64, retry_key: RetryKey) -> Vec<String> {
    let host_faults = if kinds.iter().any(|kind| HOST_FAULTS.contains(kind)) {
        HostFaults::Enabled
    } else {
        HostFaults::Disabled
    };
    let mut fleet = Fleet::start(host_faults);
    let mut rng = StdRng::seed_from_u64(seed);
    MockModel::start(&fleet.hub, "chat", json!({}), build_model_reply);
    let workload = Workload::new(fleet.hub.api.clone(), host_faults, retry_key);
    std::thread::scope(|scope| {
        let workload = &workload;
        let _stop = StopOnDrop(workload);
        for (device, home) in DEVICES.into_iter().zip(&fleet.homes) {
            let shared_file = home.project_dir.join("shared.txt");
            scope.spawn(move || workload.run_commands(device));
            scope.spawn(move || workload.edit_shared_file(device, shared_file));
        }
        scope.spawn(|| workload.start_runs(DEVICES[0]));
        for injected_count in 1..=fault_count {
            let target_count = workload.call_count.load(Relaxed) + rng.random_range(3..12);
            wait_until(
                "the workload makes progress",
                || workload.call_count.load(Relaxed),
                |count| *count >= target_count,
            );
            fleet.inject_fault(*kinds.choose(&mut rng).unwrap(), &mut rng);
            if injected_count % 100 == 0 {
                println!(
                    "after {injected_count} faults: {}",
                    fleet.describe_resource_usage()
                );
            }
        }
    });
    workload.find_violations(&fleet.homes)
}

fn assert_invariants_hold(kinds: &[&[Fault]]) {
    let violations = run_soak(
        &kinds.concat(),
        get_env_number("ARA_SOAK_FAULTS", 25),
        get_env_number("ARA_SOAK_SEED", 1),
        RetryKey::Same,
    );
    assert_eq!(violations, [""; 0]);
}

#[test]
fn invariants_hold_under_process_and_network_faults() {
    if get_env_number("ARA_SOAK_KILLS", 1) == 1 {
        assert_invariants_hold(&[KILL_FAULTS, TRANSIENT_FAULTS]);
    } else {
        assert_invariants_hold(&[TRANSIENT_FAULTS]);
    }
}

#[test]
#[ignore = "needs root and faketime"]
fn invariants_hold_under_clock_skew_and_full_disks() {
    assert_invariants_hold(&[KILL_FAULTS, TRANSIENT_FAULTS, HOST_FAULTS]);
}

#[test]
fn the_checker_detects_a_client_that_retries_with_a_new_key() {
    let is_detected = |seed| {
        run_soak(&[Fault::KillHub], 5, seed, RetryKey::Regenerated)
            .iter()
            .any(|violation| violation.ends_with("ran twice"))
    };
    assert!((0..10).any(is_detected));
}
