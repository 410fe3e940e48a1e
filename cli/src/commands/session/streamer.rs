//! Runs a turn to completion, and prints its commands' output as it arrives.

use std::io::{stderr, stdout};

use ara_proto::command::CommandResult;
use ara_proto::command::history::WaitForTurn;
use ara_proto::command::process::{self, ProcessOutput, ProcessResult, ProcessStatus};
use ara_proto::method::work::{Apply, ApplyResponse};
use ara_proto::{Code, Error, ProcessId, Result, limits};

use super::client::SessionClient;
use crate::output::{YELLOW, paint};

/// The time that a command has to finish within one call, before its output is streamed.
const STREAMING_DELAY_SECONDS: f64 = 0.1;
const READ_CHUNK_BYTES: usize = 4 * limits::MIB;

/// Lists the results of the turn's commands that started or stopped a process.
pub fn list_process_results(response: &ApplyResponse) -> impl Iterator<Item = &ProcessResult> {
    response.results.iter().filter_map(|result| match result {
        CommandResult::Process(result) => Some(result),
        _ => None,
    })
}

pub struct OutputStreamer<'a> {
    client: &'a SessionClient<'a>,
    /// The processes whose output has been printed.
    printed_processes: Vec<ProcessId>,
}

impl<'a> OutputStreamer<'a> {
    pub fn new(client: &'a SessionClient<'a>) -> Self {
        Self {
            client,
            printed_processes: Vec::new(),
        }
    }

    /// Starts the turn, and returns its final response. If `apply` has its own `wait` and its
    /// session continues, returns the first response: the caller then follows the turn.
    pub async fn run_turn(mut self, mut apply: Apply) -> Result<ApplyResponse> {
        let wait_seconds = if self.client.context.output.json {
            limits::MAX_WAIT.as_secs_f64()
        } else {
            STREAMING_DELAY_SECONDS
        };
        let caller_follows_turn = apply.wait.is_some() && !apply.ends_session;
        apply.wait.get_or_insert(wait_seconds);
        let response = self.client.call(apply).await?;
        if caller_follows_turn {
            return Ok(response);
        }
        self.stream_until_complete(response, wait_seconds)
            .await
            .map_err(convert_connection_error)
    }

    async fn stream_until_complete(
        &mut self,
        mut response: ApplyResponse,
        wait_seconds: f64,
    ) -> Result<ApplyResponse> {
        loop {
            if !self.client.context.output.json {
                self.print_new_output(&response).await?;
            }
            if response.running.is_none() {
                return Ok(response);
            }
            let query = WaitForTurn {
                checkpoint: response.checkpoint,
                wait: Some(wait_seconds),
            };
            response = self.client.query(query).await?;
        }
    }

    async fn print_new_output(&mut self, response: &ApplyResponse) -> Result<()> {
        let awaited_process = response
            .running
            .as_ref()
            .and_then(|turn| turn.process.as_ref());
        for result in list_process_results(response) {
            let Some(process) = &result.process else {
                continue;
            };
            if self.printed_processes.contains(process) {
                continue;
            }
            self.printed_processes.push(process.clone());
            let is_truncated = result.truncated && result.status != ProcessStatus::Running;
            if awaited_process == Some(process) || (is_truncated && self.may_read(process).await) {
                self.stream_process(process).await?;
            } else {
                self.write_output(&result.stdout, &result.stderr);
            }
        }
        Ok(())
    }

    /// Returns whether the session has the scope to read the output of `process`.
    async fn may_read(&self, process: &ProcessId) -> bool {
        let query = process::Read {
            process: process.clone(),
            cursor: None,
            tail: false,
            wait: None,
            limit: Some(1),
        };
        let result = self.client.query::<ProcessOutput>(query).await;
        !result.is_err_and(|error| error.code == Code::MissingScope)
    }

    /// Prints all output of `process`, until it exits.
    async fn stream_process(&self, process: &ProcessId) -> Result<()> {
        let mut query = process::Read {
            process: process.clone(),
            cursor: None,
            tail: false,
            wait: Some(limits::MAX_WAIT.as_secs_f64()),
            limit: Some(READ_CHUNK_BYTES),
        };
        loop {
            let chunk: ProcessOutput = match self.client.query(query.clone()).await {
                // The session has moved. The turn's response moved with it, and has the exit status.
                Err(error) if error.code == Code::NoSuchProcess => {
                    self.print_note("the rest of the output stayed on the session's last machine");
                    return Ok(());
                }
                result => result?,
            };
            if chunk.dropped > 0 {
                self.print_note(&format!("{} bytes of output were not kept", chunk.dropped));
            }
            self.write_output(&chunk.stdout, &chunk.stderr);
            if chunk.status != ProcessStatus::Running && !chunk.more {
                return Ok(());
            }
            query.cursor = Some(chunk.cursor);
        }
    }

    fn write_output(&self, stdout_text: &str, stderr_text: &str) {
        let output = self.client.context.output;
        output.write_raw(stdout(), stdout_text.as_bytes());
        output.write_raw(stderr(), stderr_text.as_bytes());
    }

    fn print_note(&self, note: &str) {
        self.client
            .context
            .output
            .eprint(paint(YELLOW, format!("[{note}]")));
    }
}

/// Converts an error from following a turn. These codes tell the user that a call did not run,
/// which is true of the query but not of the turn.
fn convert_connection_error(error: Error) -> Error {
    match error.code {
        Code::DeviceOffline
        | Code::DevicePaused
        | Code::WorkerNotTrusted
        | Code::HubUnreachable => {
            let message = format!("the command had started, but {}", error.message);
            Error::new(Code::OutcomeUnknown, message)
                .with_hint("See what it changed with `ara history`, once that is fixed")
        }
        _ => error,
    }
}
