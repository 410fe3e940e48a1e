//! Runs the commands that the shell prefix sends.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::Arc;

use ara_proto::Result;
use parking_lot::Mutex;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::UnixStream;

use super::protocol::ShellRequest;
use crate::process::{ConfinedProcess, EXIT_NOT_RUN, ProcessEvent, build_run};
use crate::session::{AgentSession, format_error};

/// Starts the line of standard error on which a command reports its final working directory.
const CWD_MARKER: &str = "\u{1e}ara-cwd:";
/// The blank line ends a command whose last character is a backslash.
const CWD_TRAILER: &str =
    "\n\nara_status=$?; printf '\\036ara-cwd:%s\\n' \"$(pwd -P)\" >&2; exit $ara_status";
const DIRECTORY_CHANGING_WORDS: &[&str] = &["cd", "pushd", "popd", "source", ".", "eval"];

/// What the plugin knows about a command, and the shell prefix does not.
#[derive(Default)]
pub struct CommandDetails {
    pub description: Option<String>,
    pub is_background: bool,
}

pub struct Shell {
    session: Arc<AgentSession>,
    /// By the command's text. A command that the user types after `!` has no entry.
    details: Mutex<HashMap<String, CommandDetails>>,
}

impl Shell {
    pub fn new(session: Arc<AgentSession>) -> Self {
        Self {
            session,
            details: Mutex::default(),
        }
    }

    pub fn expect_command(&self, command: String, details: CommandDetails) {
        self.details.lock().insert(command, details);
    }

    /// Runs `request`, and sends its events to `stream`.
    pub async fn serve(&self, request: ShellRequest, mut stream: UnixStream) -> Result<()> {
        let Err(error) = self.run_command(request, &mut stream).await else {
            return Ok(());
        };
        let exit = ProcessEvent::Exit {
            code: EXIT_NOT_RUN,
            report: format_error(&error),
        };
        send_event(&mut stream, &exit).await
    }

    async fn run_command(&self, request: ShellRequest, stream: &mut UnixStream) -> Result<()> {
        let details = self
            .details
            .lock()
            .remove(&request.command)
            .unwrap_or_default();
        let mut command = request.command.clone();
        if !details.is_background && may_change_directory(&command) {
            command += CWD_TRAILER;
        }
        let mut run = build_run(command, self.session.to_project_path(&request.cwd));
        run.background = details.is_background;
        if run.background {
            // Otherwise a background command's input stays open.
            run.command.insert_str(0, "exec </dev/null; ");
        }
        let description = details.description.as_deref();
        let mut process = ConfinedProcess::start(self.session.clone(), run, description).await?;
        let relayed = relay_events(&mut process, request, stream).await;
        let killed = process.kill().await;
        relayed.and(killed)
    }
}

/// Sends the events of `process` until it exits, or until the client kills the helper.
async fn relay_events(
    process: &mut ConfinedProcess,
    request: ShellRequest,
    stream: &mut UnixStream,
) -> Result<()> {
    let mut cwd = request.cwd;
    loop {
        let mut event = tokio::select! {
            event = process.read_event() => event?,
            _ = stream.read_u8() => return Ok(()),
        };
        match &mut event {
            ProcessEvent::Output { stdout, stderr } => {
                // After `exec 2>&1` the marker is on standard output.
                cwd = take_cwd(stderr).or_else(|| take_cwd(stdout)).unwrap_or(cwd);
                send_event(stream, &event).await?;
            }
            ProcessEvent::Exit { code, .. } => {
                if *code == 0 {
                    std::fs::write(&request.cwd_file, cwd.as_os_str().as_bytes())?;
                }
                return send_event(stream, &event).await;
            }
        }
    }
}

pub async fn send_event(stream: &mut UnixStream, event: &ProcessEvent) -> Result<()> {
    let line = serde_json::to_string(event)? + "\n";
    Ok(stream.write_all(line.as_bytes()).await?)
}

/// Returns whether `command` needs [`CWD_TRAILER`]. Any other is recorded as the model wrote it.
fn may_change_directory(command: &str) -> bool {
    command
        .split(|character: char| character.is_whitespace() || ";&|(){}".contains(character))
        .any(|word| DIRECTORY_CHANGING_WORDS.contains(&word))
}

/// Removes the line that [`CWD_TRAILER`] prints from `output`, and returns its directory.
fn take_cwd(output: &mut String) -> Option<PathBuf> {
    let (before, rest) = output.rsplit_once(CWD_MARKER)?;
    let (directory, after) = rest.split_once('\n')?;
    let directory = PathBuf::from(directory);
    *output = format!("{before}{after}");
    Some(directory)
}
