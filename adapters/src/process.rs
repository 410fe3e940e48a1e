//! Runs one confined command, and streams its output.

use std::sync::Arc;

use ara_proto::command::CommandResult;
use ara_proto::command::history::WaitForTurn;
use ara_proto::command::process::{self, ProcessOutput, ProcessResult, ProcessStatus};
use ara_proto::method::work::ApplyResponse;
use ara_proto::{Code, Error, ProcessId, Result, limits};
use serde::{Deserialize, Serialize};

use crate::session::{AgentSession, format_notice};

/// The time that a command has to finish within one call, before its output is streamed.
const STREAMING_DELAY_SECONDS: f64 = 0.1;
const POLL_SECONDS: f64 = limits::MAX_WAIT.as_secs_f64();
/// The exit code of a command that Ara could not run, or whose own code is unknown.
pub const EXIT_NOT_RUN: i32 = 125;

#[derive(Debug, Serialize, Deserialize)]
pub enum ProcessEvent {
    Output {
        stdout: String,
        stderr: String,
    },
    /// The last event. `report` has Ara's denials and notes, one on each line.
    Exit {
        code: i32,
        report: String,
    },
}

enum State {
    /// Output remains to be read from the cursor.
    Reading(Option<String>),
    /// The turn's response has the whole output.
    Buffered,
    /// All output has been returned.
    Drained,
}

pub struct ConfinedProcess {
    session: Arc<AgentSession>,
    response: ApplyResponse,
    result: ProcessResult,
    state: State,
}

impl ConfinedProcess {
    /// Starts `run` as a turn. The client enforces its own timeout, by stopping the process.
    pub async fn start(
        session: Arc<AgentSession>,
        mut run: process::Run,
        description: Option<&str>,
    ) -> Result<Self> {
        if !run.background {
            run.timeout = Some(limits::MAX_TIMEOUT.as_secs_f64());
        }
        let mut turn = session.build_turn(run, description)?;
        turn.wait = Some(STREAMING_DELAY_SECONDS);
        let mut response = session.call(turn).await?;
        // The first snapshot or the setup script may still delay the command.
        while response.running.is_some() && get_result(&response).process.is_none() {
            response = wait_for_turn(&session, &response, STREAMING_DELAY_SECONDS).await?;
        }
        let result = get_result(&response);
        let state = if result.status == ProcessStatus::Running || result.truncated {
            State::Reading(None)
        } else {
            State::Buffered
        };
        Ok(Self {
            session,
            response,
            result,
            state,
        })
    }

    pub fn get_id(&self) -> Result<ProcessId> {
        let id = self.result.process.clone();
        id.ok_or_else(|| Error::new(Code::NoSuchProcess, "the command started no process"))
    }

    /// Waits for more output, or for the exit. This method is cancel safe.
    pub async fn read_event(&mut self) -> Result<ProcessEvent> {
        match &self.state {
            State::Reading(cursor) => self.read_output(cursor.clone()).await,
            State::Buffered => {
                self.state = State::Drained;
                Ok(ProcessEvent::Output {
                    stdout: std::mem::take(&mut self.result.stdout),
                    stderr: std::mem::take(&mut self.result.stderr),
                })
            }
            State::Drained => self.wait_for_exit().await,
        }
    }

    /// Stops the process and its descendants, unless it has exited.
    pub async fn kill(&self) -> Result<()> {
        if self.result.status == ProcessStatus::Running {
            let process = self.get_id()?;
            self.session.apply(process::Kill { process }).await?;
        }
        Ok(())
    }

    async fn read_output(&mut self, cursor: Option<String>) -> Result<ProcessEvent> {
        let query = process::Read {
            process: self.get_id()?,
            cursor,
            tail: false,
            wait: Some(POLL_SECONDS),
            limit: None,
        };
        let response = self.session.query(query).await;
        let mut output: ProcessOutput = response.map_err(convert_follow_error)?;
        self.result.status = output.status;
        self.result.exit_code = output.exit_code;
        self.result.note = output.note.or(self.result.note.take());
        self.state = if output.status == ProcessStatus::Running || output.more {
            State::Reading(Some(output.cursor))
        } else {
            State::Drained
        };
        if output.dropped > 0 {
            output.stderr += &format!("[Ara: {} bytes of output were dropped]\n", output.dropped);
        }
        Ok(ProcessEvent::Output {
            stdout: output.stdout,
            stderr: output.stderr,
        })
    }

    async fn wait_for_exit(&mut self) -> Result<ProcessEvent> {
        while self.response.running.is_some() {
            self.response = wait_for_turn(&self.session, &self.response, POLL_SECONDS).await?;
            self.result = get_result(&self.response);
        }
        Ok(ProcessEvent::Exit {
            code: self.result.exit_code.unwrap_or(EXIT_NOT_RUN),
            report: self.format_report(),
        })
    }

    fn format_report(&self) -> String {
        let mut lines = Vec::new();
        for denial in &self.result.denials {
            let fix = match &denial.scope {
                Some(scope) => {
                    format!("Ask for the scope `{scope}` with ara_session action `request`")
                }
                None => denial.fix.clone(),
            };
            lines.push(format!("Ara denied access to {}. {fix}", denial.what));
        }
        if self.result.status != ProcessStatus::Exited {
            lines.push(format!(
                "Ara: the command's status is `{}`",
                self.result.status
            ));
        }
        lines.extend(self.result.note.iter().map(|note| format!("Ara: {note}")));
        lines.extend(self.response.notices.iter().map(format_notice));
        lines.iter().map(|line| format!("[{line}]\n")).collect()
    }
}

fn get_result(response: &ApplyResponse) -> ProcessResult {
    match response.results.first() {
        Some(CommandResult::Process(result)) => result.clone(),
        _ => ProcessResult::default(),
    }
}

async fn wait_for_turn(
    session: &AgentSession,
    response: &ApplyResponse,
    wait_seconds: f64,
) -> Result<ApplyResponse> {
    let query = WaitForTurn {
        checkpoint: response.checkpoint.clone(),
        wait: Some(wait_seconds),
    };
    session.query(query).await.map_err(convert_follow_error)
}

/// Converts the error of a query about a running turn, which would otherwise say that nothing ran.
fn convert_follow_error(mut error: Error) -> Error {
    error.message = format!("the command had started, but {}", error.message);
    error
}

/// Quotes `text` as one word of a shell command.
pub fn quote_word(text: &str) -> String {
    format!("'{}'", text.replace('\'', r"'\''"))
}

/// Builds the arguments that run `command` in `directory`, as [`AgentSession::to_project_path`]
/// returns it. `cwd` must be in the project, so for any other the command changes directory itself.
pub fn build_run(command: String, directory: String) -> process::Run {
    if directory.starts_with('/') {
        return process::Run {
            command: format!("cd {} || exit\n{command}", quote_word(&directory)),
            ..process::Run::default()
        };
    }
    process::Run {
        command,
        cwd: Some(directory),
        ..process::Run::default()
    }
}
