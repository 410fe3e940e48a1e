//! A command that has been started: its status, its input and its output.

mod error;
mod io_loop;
mod log;
mod resource_limits;
mod sleep_inhibitor;
mod table;

use std::fs::File;
use std::io::{self, Write};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use ara_proto::command::process::{
    self, Denial, ProcessInfo, ProcessOutput, ProcessResult, ProcessStatus,
};
use ara_proto::{BranchId, MachineId, ProcessId, Result, SessionId, Timestamp, limits};
use ara_sandbox::{Loopback, ProcessTreeHandle};
use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use self::error::ProcessError;
pub use self::io_loop::{ProcessIo, SpawnedProcess};
use self::log::OutputLog;
pub use self::table::ProcessTable;

/// How long `process.write` waits for a process to accept its input.
const STDIN_TIMEOUT: Duration = Duration::from_secs(5);
/// How long `process.kill` waits for a process to exit.
const KILL_TIMEOUT: Duration = Duration::from_secs(5);
/// Ctrl-D, which ends the input of a terminal.
const TERMINAL_EOF: &[u8] = b"\x04";
/// A process that prints nothing for this long has finished its reply to `process.write`.
const REPLY_IDLE_TIMEOUT: Duration = Duration::from_millis(200);
const MAX_REPLY_BYTES: u64 = 32 << 10;
const MAX_PARTIAL_CHAR_BYTES: u64 = 3;
const ORPHANS_NOTE: &str = "What the command left running was stopped when it ended. \
    To keep a server, run it with `background: true`";

pub struct Process {
    pub id: ProcessId,
    pub session: SessionId,
    pub machine: MachineId,
    pub branch: Option<BranchId>,
    pub is_background: bool,
    /// The command line, masked and truncated.
    command: String,
    has_tty: bool,
    started_at: Timestamp,
    loopback: Weak<Loopback>,
    state: Mutex<ProcessState>,
    state_changed: Condvar,
    /// Present while `process.write` may use it.
    stdin: Mutex<Option<File>>,
}

#[derive(Default)]
struct ProcessState {
    stdout: OutputLog,
    stderr: OutputLog,
    /// Present until the process and all its descendants have exited.
    process_tree: Option<Arc<ProcessTreeHandle>>,
    /// Why the process was stopped, if it did not exit by itself.
    stop_reason: Option<ProcessStatus>,
    exit_code: Option<i32>,
    has_terminated_orphans: bool,
    /// The resource limit of a cloud sandbox that the process reached.
    limit_denial: Option<Denial>,
}

impl ProcessState {
    fn is_running(&self) -> bool {
        self.process_tree.is_some()
    }

    fn get_status(&self) -> ProcessStatus {
        if self.is_running() {
            return ProcessStatus::Running;
        }
        self.stop_reason.unwrap_or(ProcessStatus::Exited)
    }

    fn get_end_cursor(&self) -> OutputCursor {
        OutputCursor {
            stdout: self.stdout.total_bytes(),
            stderr: self.stderr.total_bytes(),
        }
    }
}

/// A byte offset into each output stream. Clients see it as `STDOUT:STDERR`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct OutputCursor {
    stdout: u64,
    stderr: u64,
}

impl OutputCursor {
    fn parse(text: &str) -> Option<Self> {
        let (stdout, stderr) = text.split_once(':')?;
        Some(Self {
            stdout: stdout.parse().ok()?,
            stderr: stderr.parse().ok()?,
        })
    }
}

impl Process {
    pub fn interrupt(&self) {
        self.stop(ProcessStatus::Interrupted);
    }

    /// Implements `process.kill`.
    pub fn kill(&self) -> ProcessResult {
        self.stop(ProcessStatus::Killed);
        self.wait_for_exit(Instant::now() + KILL_TIMEOUT);
        self.get_result()
    }

    pub fn get_result(&self) -> ProcessResult {
        let state = self.state.lock();
        let stdout = state.stdout.read_excerpt();
        let stderr = state.stderr.read_excerpt();
        let mut result = ProcessResult {
            status: state.get_status(),
            exit_code: state.exit_code,
            truncated: stdout.is_truncated || stderr.is_truncated,
            stdout: stdout.text,
            stderr: stderr.text,
            process: Some(self.id.clone()),
            denials: Vec::from_iter(state.limit_denial.clone()),
            note: None,
        };
        if state.has_terminated_orphans {
            result.note = Some(ORPHANS_NOTE.to_owned());
        }
        result
    }

    /// Implements `process.read`.
    pub fn read_output(&self, args: &process::Read) -> Result<ProcessOutput> {
        let mut start = match &args.cursor {
            Some(text) => OutputCursor::parse(text)
                .ok_or_else(|| ProcessError::InvalidCursor(text.clone()))?,
            None => OutputCursor::default(),
        };
        let max_bytes = args.limit.unwrap_or(limits::MIB).clamp(8, 8 * limits::MIB) as u64;
        if args.tail {
            let end = self.state.lock().get_end_cursor();
            start.stderr = start.stderr.max(end.stderr.saturating_sub(max_bytes / 2));
            let stderr_bytes = end.stderr.saturating_sub(start.stderr);
            start.stdout = start
                .stdout
                .max(end.stdout.saturating_sub(max_bytes - stderr_bytes));
        }
        Ok(self.wait_for_output(
            start,
            max_bytes,
            Instant::now() + limits::clamp_wait(args.wait),
        ))
    }

    /// Implements `process.write`. With `wait`, the result has what the process prints in reply.
    pub fn write_stdin(&self, args: &process::Write) -> Result<process::WriteResult> {
        let start = self.state.lock().get_end_cursor();
        self.send_input(args)?;
        let mut output = None;
        if args.wait.is_some() {
            self.wait_until_idle(start, Instant::now() + limits::clamp_wait(args.wait));
            output = Some(self.wait_for_output(start, MAX_REPLY_BYTES, Instant::now()));
        }
        Ok(process::WriteResult {
            output,
            process: self.id.clone(),
            truncated: false,
        })
    }

    fn is_running(&self) -> bool {
        self.state.lock().is_running()
    }

    fn get_disk_usage(&self) -> u64 {
        let state = self.state.lock();
        state.stdout.get_disk_usage() + state.stderr.get_disk_usage()
    }

    fn stop(&self, reason: ProcessStatus) {
        let mut state = self.state.lock();
        if let Some(process_tree) = &state.process_tree {
            process_tree.stop();
            state.stop_reason.get_or_insert(reason);
        }
    }

    /// Returns whether the process exited before `deadline`.
    fn wait_for_exit(&self, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        let result =
            self.state_changed
                .wait_while_until(&mut state, |state| state.is_running(), deadline);
        !result.timed_out()
    }

    fn get_info(&self) -> ProcessInfo {
        let state = self.state.lock();
        ProcessInfo {
            id: self.id.clone(),
            command: self.command.clone(),
            status: state.get_status(),
            exit_code: state.exit_code,
            background: self.is_background,
            started_at: self.started_at,
        }
    }

    /// Returns the output from `start` on. If there is none, waits for some until `deadline`.
    fn wait_for_output(
        &self,
        start: OutputCursor,
        max_bytes: u64,
        deadline: Instant,
    ) -> ProcessOutput {
        let mut state = self.state.lock();
        let (stdout, stderr) = loop {
            // Half of the limit is reserved for standard error, however much other output there is.
            let stderr_share = state
                .stderr
                .total_bytes()
                .saturating_sub(start.stderr)
                .min(max_bytes / 2);
            let stdout_share = max_bytes - stderr_share;
            let stdout = state.stdout.read(start.stdout, stdout_share);
            let used_bytes = (stdout.text.len() as u64).min(stdout_share);
            let stderr = state.stderr.read(start.stderr, max_bytes - used_bytes);
            let has_output = stdout.next_offset > start.stdout || stderr.next_offset > start.stderr;
            if has_output || !state.is_running() || Instant::now() >= deadline {
                break (stdout, stderr);
            }
            self.state_changed.wait_until(&mut state, deadline);
        };
        // The last bytes of a running process may be a partial character, which is not worth a
        // call.
        let slack = if state.is_running() {
            MAX_PARTIAL_CHAR_BYTES
        } else {
            0
        };
        let end = state.get_end_cursor();
        let mut output = ProcessOutput {
            status: state.get_status(),
            exit_code: state.exit_code,
            cursor: format!("{}:{}", stdout.next_offset, stderr.next_offset),
            more: stdout.next_offset + slack < end.stdout
                || stderr.next_offset + slack < end.stderr,
            dropped: stdout.dropped_bytes + stderr.dropped_bytes,
            stdout: stdout.text,
            stderr: stderr.text,
            note: None,
        };
        drop(state);

        // A caller that reads that a server is up may connect at once, so ports are published here.
        if self.is_background
            && let Some(loopback) = self.loopback.upgrade()
            && let Some(port) = loopback.publish_ports().first()
        {
            output.note = Some(format!(
                "Port {port} of this machine is taken, so the owner's browser does not reach \
                 this session's server there"
            ));
        }
        output
    }

    /// Waits until the process has printed something after `start` and then paused, or has exited.
    fn wait_until_idle(&self, start: OutputCursor, deadline: Instant) {
        let mut state = self.state.lock();
        let mut last_end = start;
        let mut idle_deadline = deadline;
        while state.is_running() && Instant::now() < idle_deadline {
            if state.get_end_cursor() != last_end {
                last_end = state.get_end_cursor();
                idle_deadline = deadline.min(Instant::now() + REPLY_IDLE_TIMEOUT);
            }
            self.state_changed.wait_until(&mut state, idle_deadline);
        }
    }

    fn send_input(&self, args: &process::Write) -> Result<(), ProcessError> {
        let mut stdin = self.stdin.lock();
        let mut file = stdin
            .as_ref()
            .ok_or_else(|| ProcessError::StdinClosed(self.id.clone()))?;
        let mut input = args.stdin.clone().into_bytes();
        if args.close && self.has_tty {
            // After a partial line, the first EOF only flushes that line.
            input.extend(TERMINAL_EOF.repeat(2));
        }

        let deadline = Instant::now() + STDIN_TIMEOUT;
        let mut sent_bytes = 0;
        while sent_bytes < input.len() {
            match file.write(&input[sent_bytes..]) {
                Ok(size) => sent_bytes += size,
                Err(error)
                    if error.kind() == io::ErrorKind::WouldBlock && Instant::now() < deadline =>
                {
                    let timeout =
                        Timespec::try_from(deadline.saturating_duration_since(Instant::now()));
                    let _ = poll(
                        &mut [PollFd::new(file, PollFlags::OUT)],
                        timeout.ok().as_ref(),
                    );
                }
                Err(source) => {
                    let process = self.id.clone();
                    return Err(ProcessError::StdinWrite {
                        process,
                        sent_bytes,
                        source,
                    });
                }
            }
        }
        if args.close {
            *stdin = None;
        }
        Ok(())
    }
}
