//! The soak workload, and the checker that compares the disk with the outcomes reported to it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use ara_proto::generate_random_text;

use super::fleet::HostFaults;
use crate::harness::*;

/// The idempotency key that a retry uses.
#[derive(Clone, Copy, PartialEq)]
pub enum RetryKey {
    Same,
    /// A deliberate client bug, which the checker must detect.
    Regenerated,
}

/// The outcomes that the Hub reported. Each command appends a unique marker to the file `markers`.
#[derive(Default)]
struct Observations {
    acknowledged_markers: BTreeSet<String>,
    not_started_markers: BTreeSet<String>,
    /// The scratch directories of discarded machines.
    discarded_dirs: BTreeSet<String>,
    run_count: usize,
    violations: Vec<String>,
}

pub struct Workload {
    api: Api,
    observations: Mutex<Observations>,
    pub call_count: AtomicUsize,
    pub should_stop: AtomicBool,
    /// If enabled, calls may fail because a disk is full.
    host_faults: HostFaults,
    retry_key: RetryKey,
}

impl Workload {
    pub fn new(api: Api, host_faults: HostFaults, retry_key: RetryKey) -> Self {
        Self {
            api,
            observations: Mutex::default(),
            call_count: AtomicUsize::new(0),
            should_stop: AtomicBool::new(false),
            host_faults,
            retry_key,
        }
    }

    /// Calls `method` with an idempotency key, and retries until the outcome is known.
    fn call(&self, method: &str, params: Value) -> CallResult {
        let mut key = generate_random_text(20);
        let result = wait_for_ok(&format!("the outcome of `{method}` is known"), || {
            let attempt = self.api.try_call(method, &params, Some(&key));
            if self.retry_key == RetryKey::Regenerated {
                key = generate_random_text(20);
            }
            match attempt {
                Err(transport_error) => Err(transport_error.to_string()),
                Ok(Err(error)) if matches!(error.code, Code::OutcomeUnknown | Code::Database) => {
                    Err(error.to_string())
                }
                Ok(result) => Ok(result),
            }
        });
        self.call_count.fetch_add(1, Relaxed);
        result
    }

    fn begin_session(&self, device: &str) -> Session {
        let params = json!({"client": "soak", "project": "demo", "target": device, "brief": true});
        let begin_response = self.call("session.begin", params).unwrap();
        Session {
            api: self.api.clone(),
            id: expect_str(&begin_response["session"]).to_owned(),
            begin_response,
        }
    }

    /// Repeatedly begins a session on `device`, runs three commands in it, and ends it.
    pub fn run_commands(&self, device: &str) {
        while !self.should_stop.load(Relaxed) {
            let session = self.begin_session(device);
            let mut last_scratch_dir = None;
            for _ in 0..3 {
                last_scratch_dir = self.run_marked_command(&session).or(last_scratch_dir);
            }
            if let Ok(response) = self.call("session.end", json!({"session": session.id}))
                && response["machine"]["state"] == "discarded"
                && let Some(scratch_dir) = last_scratch_dir
            {
                let mut observations = self.observations.lock().unwrap();
                observations.discarded_dirs.insert(scratch_dir);
            }
        }
    }

    /// Runs one command and records its outcome. Returns its scratch directory if it exited.
    fn run_marked_command(&self, session: &Session) -> Option<String> {
        let marker = generate_random_text(12);
        let command = format!("echo {marker} >> markers; printf %s \"$TMPDIR\"; sleep 0.05");
        let turn = session.build_turn("shell.run", json!({"command": command}));
        let result = self.call("apply", turn);
        let mut observations = self.observations.lock().unwrap();
        match result {
            Ok(response) if response["results"][0]["status"] == "exited" => {
                let scratch_dir = expect_str(&response["results"][0]["stdout"]);
                if observations.discarded_dirs.contains(scratch_dir) {
                    let violation = format!("a discarded machine was reused: {scratch_dir}");
                    observations.violations.push(violation);
                }
                observations.acknowledged_markers.insert(marker);
                return Some(scratch_dir.to_owned());
            }
            Ok(_) => {}
            Err(error) => match error.code {
                Code::DeviceOffline => {
                    observations.not_started_markers.insert(marker);
                }
                Code::Interrupted => {}
                Code::DiskLow | Code::Io if self.host_faults == HostFaults::Enabled => {}
                _ => observations.violations.push(error.to_string()),
            },
        }
        None
    }

    /// Repeatedly has an agent edit the first line of `path`, appends a line outside Ara, and rolls
    /// the agent back. Every appended line must survive.
    pub fn edit_shared_file(&self, device: &str, path: PathBuf) {
        let mut expected = "top\n1\n2\n3\n4\n".to_owned();
        std::fs::write(&path, &expected).unwrap();
        while !self.should_stop.load(Relaxed) {
            let session = self.begin_session(device);
            let args = json!({"path": "shared.txt", "old": "top", "new": "edited"});
            let _ = self.call("apply", session.build_turn("file.edit", args));
            let line = format!("{}\n", generate_random_text(8));
            std::fs::write(&path, std::fs::read_to_string(&path).unwrap() + &line).unwrap();
            expected += &line;
            wait_for_ok("the rollback succeeds", || {
                self.call("session.rollback", json!({"session": session.id}))
            });
            if std::fs::read_to_string(&path).unwrap() != expected {
                let violation = format!("{} has unexpected content", path.display());
                self.observations.lock().unwrap().violations.push(violation);
                return;
            }
            let _ = self.call("session.end", json!({"session": session.id}));
            std::thread::sleep(Duration::from_millis(50));
        }
    }

    /// Repeatedly starts a run of two commands on `device`. Each run must succeed despite faults.
    pub fn start_runs(&self, device: &str) {
        while !self.should_stop.load(Relaxed) {
            let prompt = generate_random_text(12);
            let params = json!({"prompt": prompt, "project": "demo", "target": device});
            let run = self.call("run.start", params).unwrap();
            let mut events_params = json!({"run": run["id"], "wait": 5});
            let poll_events = || {
                let mut page = self.call("run.events", events_params.clone()).unwrap();
                events_params["cursor"] = page["cursor"].take();
                page
            };
            let last_page = wait_until("the run ends", poll_events, |page| {
                matches!(expect_str(&page["state"]), "done" | "failed")
            });
            self.record_run(&last_page);
            let _ = self.call("session.end", json!({"session": run["session"]}));
        }
    }

    fn record_run(&self, last_page: &Value) {
        let mut observations = self.observations.lock().unwrap();
        observations.run_count += 1;
        if let Some(answer) = last_page["answer"].as_str() {
            let markers = answer.split_whitespace().skip(1).map(str::to_owned);
            observations.acknowledged_markers.extend(markers);
            return;
        }
        let error = &last_page["error"];
        let is_expected = self.host_faults == HostFaults::Enabled && error["code"] == "ARA2004";
        if !is_expected {
            observations
                .violations
                .push(format!("a run failed: {error}"));
        }
    }

    /// Compares the markers in the projects of `homes` with the reported outcomes.
    pub fn find_violations(self, homes: &[Home]) -> Vec<String> {
        let observations = self.observations.into_inner().unwrap();
        let mut execution_counts = BTreeMap::<String, usize>::new();
        for home in homes {
            let markers = std::fs::read_to_string(home.project_dir.join("markers"));
            for marker in markers.unwrap_or_default().lines() {
                *execution_counts.entry(marker.to_owned()).or_default() += 1;
            }
        }

        let mut violations = observations.violations;
        for (marker, count) in &execution_counts {
            if *count > 1 {
                violations.push(format!("{marker} ran twice"));
            }
            if observations.not_started_markers.contains(marker) {
                violations.push(format!("{marker} ran, but was reported as not started"));
            }
        }
        for marker in &observations.acknowledged_markers {
            if !execution_counts.contains_key(marker) {
                violations.push(format!("{marker} was acknowledged, but is not on disk"));
            }
        }
        if observations.acknowledged_markers.is_empty() || observations.run_count == 0 {
            violations.push("the workload completed no command or no run".to_owned());
        }
        println!(
            "{} calls, {} runs, {} commands acknowledged",
            self.call_count.into_inner(),
            observations.run_count,
            observations.acknowledged_markers.len()
        );
        violations
    }
}

/// The model for [`Workload::start_runs`]. It runs two commands, and then answers with the markers
/// of those that were reported as successful.
pub fn build_model_reply(_index: usize, request: &Value) -> ModelReply {
    let list_contents = |role: &str| -> Vec<&str> {
        expect_array(&request["messages"])
            .iter()
            .filter(|message| message["role"] == role)
            .map(|message| expect_str(&message["content"]))
            .collect()
    };
    let prompt = list_contents("user")[0];
    let tool_results = list_contents("tool");
    if tool_results.len() < 2 {
        let command = format!("echo {prompt}-{} >> markers", tool_results.len());
        return ModelReply::from_tool_calls(&[("shell_run", json!({"command": command}))]);
    }
    let mut answer = "Markers:".to_owned();
    for (step, result) in tool_results.iter().enumerate() {
        if result.contains(r#""exitCode":0"#) {
            answer += &format!(" {prompt}-{step}");
        }
    }
    let chunk = json!({"choices": [{"delta": {"content": answer}, "finish_reason": "stop"}]});
    ModelReply::Stream(format!("data: {chunk}\n\ndata: [DONE]\n\n"))
}
