//! The executor's `process/*` methods, and the notifications that carry a process's output.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use ara_proto::command::process;
use ara_proto::{Code, Error, ProcessId, Result, ResultExt};
use base64::prelude::{BASE64_STANDARD, Engine};
use parking_lot::Mutex;
use serde::Deserialize;
use serde_json::{Value, json};
use tokio_util::sync::CancellationToken;
use url::Url;

use super::rpc::{Sender, parse_file_url};
use crate::process::{ConfinedProcess, EXIT_NOT_RUN, ProcessEvent, build_run, quote_word};
use crate::session::{AgentSession, format_error};

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StartParams {
    process_id: String,
    argv: Vec<String>,
    cwd: Url,
    env: BTreeMap<String, String>,
    env_policy: Option<EnvPolicy>,
    tty: bool,
    #[serde(default)]
    pipe_stdin: bool,
    /// What the user's settings let the command do. Null if Codex's sandbox is off.
    #[serde(default)]
    sandbox: Value,
}

#[derive(Deserialize)]
struct EnvPolicy {
    set: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct WriteParams {
    process_id: String,
    /// In base64.
    chunk: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct StopParams {
    process_id: String,
}

#[derive(Clone, Default)]
struct Handle {
    /// The worker's id of a started process that has an open input.
    input: Option<ProcessId>,
    stop: CancellationToken,
}

#[derive(Clone)]
pub struct Processes {
    session: Arc<AgentSession>,
    sender: Sender,
    /// The running processes, by Codex's ids.
    handles: Arc<Mutex<HashMap<String, Handle>>>,
}

impl Processes {
    pub fn new(session: Arc<AgentSession>, sender: Sender) -> Self {
        Self {
            session,
            sender,
            handles: Arc::default(),
        }
    }

    pub async fn start(&self, params: StartParams) -> Result<Value> {
        let directory = self.session.to_project_path(&parse_file_url(&params.cwd)?);
        let mut run = build_run(format_command(&params.argv), directory);
        let mut env = params
            .env_policy
            .map(|policy| policy.set)
            .unwrap_or_default();
        env.extend(params.env);
        run.env = Some(env);
        run.tty = params.tty;
        // Only a background command has an input to write to.
        run.background = params.tty || params.pipe_stdin;
        if is_read_only(&params.sandbox)? {
            run.writes = Some(Vec::new());
        }
        let has_input = run.background;
        let id = params.process_id;
        let mut handle = Handle::default();
        self.handles.lock().insert(id.clone(), handle.clone());
        let started = ConfinedProcess::start(self.session.clone(), run, None).await;
        let process = started.inspect_err(|_| drop(self.handles.lock().remove(&id)))?;
        if has_input {
            handle.input = process.get_id().ok();
            self.handles.lock().insert(id.clone(), handle.clone());
        }
        tokio::spawn(self.clone().relay_events(id.clone(), process, handle.stop));
        Ok(json!({"processId": id, "sandboxType": "none"}))
    }

    pub async fn write(&self, params: WriteParams) -> Result<Value> {
        let Some(handle) = self.handles.lock().get(&params.process_id).cloned() else {
            return Ok(json!({"status": "unknownProcess"}));
        };
        let Some(process) = handle.input else {
            return Ok(json!({"status": "stdinClosed"}));
        };
        let bytes = BASE64_STANDARD.decode(params.chunk);
        let bytes = bytes.with_code(Code::BadArguments, "`chunk` is not base64")?;
        let write = process::Write {
            process,
            stdin: String::from_utf8_lossy(&bytes).into_owned(),
            close: false,
            wait: None,
        };
        self.session.apply(write).await?;
        Ok(json!({"status": "accepted"}))
    }

    pub fn stop(&self, params: StopParams) -> Value {
        let handle = self.handles.lock().get(&params.process_id).cloned();
        let stopped = handle.inspect(|handle| handle.stop.cancel());
        json!({"running": stopped.is_some()})
    }

    async fn relay_events(self, id: String, mut process: ConfinedProcess, stop: CancellationToken) {
        let mut notifier = Notifier {
            sender: &self.sender,
            process_id: &id,
            sequence_number: 0,
        };
        let outcome = self.relay_output(&mut process, &mut notifier, &stop).await;
        let (code, report) = outcome.unwrap_or_else(|error| (EXIT_NOT_RUN, format_error(&error)));
        self.handles.lock().remove(&id);
        notifier.send_output("stderr", &report).await;
        // A denial is not reported as one: Codex would offer to retry without a sandbox.
        let exit = json!({"exitCode": code, "sandboxDenied": false});
        notifier.send_event("process/exited", exit).await;
        notifier.send_event("process/closed", json!({})).await;
    }

    /// Sends the output of `process` until it exits, and returns its exit code and Ara's report.
    async fn relay_output(
        &self,
        process: &mut ConfinedProcess,
        notifier: &mut Notifier<'_>,
        stop: &CancellationToken,
    ) -> Result<(i32, String)> {
        let mut is_killed = false;
        loop {
            let event = tokio::select! {
                event = process.read_event() => Some(event?),
                () = stop.cancelled(), if !is_killed => None,
                () = self.sender.wait_until_closed(), if !is_killed => None,
            };
            match event {
                Some(ProcessEvent::Output { stdout, stderr }) => {
                    notifier.send_output("stdout", &stdout).await;
                    notifier.send_output("stderr", &stderr).await;
                }
                Some(ProcessEvent::Exit { code, report }) => return Ok((code, report)),
                None => {
                    is_killed = true;
                    process.kill().await?;
                }
            }
        }
    }
}

/// Sends the notifications of one process, which are numbered from 1.
struct Notifier<'a> {
    sender: &'a Sender,
    process_id: &'a str,
    sequence_number: u64,
}

impl Notifier<'_> {
    async fn send_event(&mut self, method: &str, mut params: Value) {
        self.sequence_number += 1;
        params["processId"] = self.process_id.into();
        params["seq"] = self.sequence_number.into();
        self.sender.send_notification(method, params).await;
    }

    async fn send_output(&mut self, stream: &str, text: &str) {
        // Codex rejects a chunk of more than 1 MiB.
        for chunk in text.as_bytes().chunks(64 * 1024) {
            let params = json!({"stream": stream, "chunk": BASE64_STANDARD.encode(chunk)});
            self.send_event("process/output", params).await;
        }
    }
}

/// Formats `argv` as a shell command. The script of `bash -c` is one already.
fn format_command(argv: &[String]) -> String {
    if let [shell, option, script] = argv
        && shell.ends_with("/bash")
        && matches!(option.as_str(), "-c" | "-lc")
    {
        return script.clone();
    }
    let words: Vec<_> = argv.iter().map(|word| quote_word(word)).collect();
    words.join(" ")
}

/// Returns whether Codex's `sandbox` allows no writes. Fails if it hides paths, which Ara would not.
fn is_read_only(sandbox: &Value) -> Result<bool> {
    let Some(entries) = sandbox["permissions"]["file_system"]["entries"].as_array() else {
        return Ok(false);
    };
    if entries
        .iter()
        .any(|entry| entry["access"] != "read" && entry["access"] != "write")
    {
        let message = "Codex's permission profile denies paths, which Ara cannot enforce";
        return Err(Error::new(Code::SandboxUnavailable, message)
            .with_hint("Ask the user to select a profile without `deny` entries"));
    }
    Ok(entries.iter().all(|entry| entry["access"] == "read"))
}
