//! Shows the output of a running command to the run's readers.
//!
//! It is read beside the tool call, with queries, so a failure here cannot affect the call.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::command::Query;
use ara_proto::command::process::{self, ProcessOutput, ProcessStatus};
use ara_proto::method::{SessionCall, work};
use ara_proto::{Result, limits};
use serde::de::DeserializeOwned;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::Driver;
use super::requests::ToolRequest;
use crate::brain::RunsDependencies;
use crate::brain::active_run::ActiveRun;
use crate::brain::transcript::ToolCall;
use crate::service::Attempt;

/// A command that ends within this time costs no extra query. It is also the time between reads.
const READ_INTERVAL: Duration = Duration::from_millis(250);
const READ_WAIT_SECONDS: f64 = 2.0;
/// Readers get the rest of a longer output with the call's result.
const MAX_OUTPUT_BYTES: usize = limits::MIB;

pub struct LiveOutput {
    dependencies: Arc<RunsDependencies>,
    active_run: Arc<ActiveRun>,
    call_id: String,
    /// The transcript position of the call's result.
    position: u64,
    stop: CancellationToken,
}

impl LiveOutput {
    /// Follows the process of `request`, if it starts one, until the returned guard is dropped.
    pub fn start(driver: &Driver, call: &ToolCall, request: &ToolRequest) -> Option<DropGuard> {
        let Ok(SessionCall::Apply(apply)) = &request.call else {
            return None;
        };
        if !matches!(
            apply.commands.first()?.cmd.as_str(),
            "shell.run" | "task.run"
        ) {
            return None;
        }
        let stop = driver.active_run.cancellation.child_token();
        let live_output = Self {
            dependencies: driver.dependencies.clone(),
            active_run: driver.active_run.clone(),
            call_id: call.id.clone(),
            position: driver.transcript.get_next_position(),
            stop: stop.clone(),
        };
        tokio::spawn(async move {
            if let Err(error) = live_output.follow_processes().await {
                tracing::debug!("cannot follow a command's output: {}", error.message);
            }
        });
        Some(stop.drop_guard())
    }

    /// Follows each foreground process in turn, since a setup script may precede the command.
    async fn follow_processes(&self) -> Result<()> {
        while self.wait_for_next_read().await {
            let list: process::ListResult = self.query(process::List {}).await?;
            let mut processes = list.processes.into_iter();
            let Some(process) = processes
                .find(|process| process.status == ProcessStatus::Running && !process.background)
            else {
                continue;
            };
            let mut read = process::Read {
                process: process.id,
                cursor: None,
                tail: false,
                wait: Some(READ_WAIT_SECONDS),
                limit: Some(MAX_OUTPUT_BYTES),
            };
            loop {
                let output: ProcessOutput = self.query(read.clone()).await?;
                if !self.publish(&output) || !self.wait_for_next_read().await {
                    return Ok(());
                }
                if output.status != ProcessStatus::Running && !output.more {
                    break;
                }
                read.cursor = Some(output.cursor);
            }
        }
        Ok(())
    }

    /// Returns false if the call has ended.
    async fn wait_for_next_read(&self) -> bool {
        self.stop
            .run_until_cancelled(tokio::time::sleep(READ_INTERVAL))
            .await
            .is_some()
    }

    /// Returns false if readers take no more output.
    fn publish(&self, process_output: &ProcessOutput) -> bool {
        let mut is_accepted = false;
        self.active_run.update_output(|output| {
            is_accepted = output.position == self.position && output.text.len() < MAX_OUTPUT_BYTES;
            if is_accepted {
                output.tool_call_id = Some(self.call_id.clone());
                output.text.push_str(&process_output.stdout);
                output.text.push_str(&process_output.stderr);
            }
        });
        is_accepted
    }

    async fn query<T: DeserializeOwned>(&self, query: impl Into<Query>) -> Result<T> {
        let call = SessionCall::Query(work::Query::from_typed(query)?);
        let session = self
            .dependencies
            .sessions
            .get_live_session(&self.active_run.session_id)
            .await?;
        let attempt = Attempt {
            cancellation: Some(self.stop.clone()),
            ..Attempt::new()
        };
        let json = self
            .dependencies
            .session_calls
            .execute(&session, call, attempt)
            .await?;
        Ok(serde_json::from_slice(&json)?)
    }
}
