//! The I/O loop of a running process: writes its input, logs its output and enforces its timeout.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ara_proto::command::process::{ProcessResult, ProcessStatus, Run};
use ara_proto::hands::ResourceLimits;
use ara_proto::{BranchId, ProcessId, SessionId, Timestamp};
use ara_sandbox::{Child, Loopback, ProcessTreeHandle};
use parking_lot::{Condvar, Mutex};
use rustix::event::{PollFd, PollFlags, Timespec, poll};

use super::error::ProcessError;
use super::log::OutputLog;
use super::resource_limits::diagnose_limit;
use super::sleep_inhibitor::SleepInhibitor;
use super::{Process, ProcessState, TERMINAL_EOF};
use crate::machine::BusyGuard;
use crate::secrets::{SecretStore, StreamMasker};

const READ_CHUNK_BYTES: usize = 64 << 10;
/// The reads after exit. This is more than any pipe holds, and bounds a writer that has escaped.
const MAX_FINAL_READS: usize = 32;
const MIN_TICK_INTERVAL: Duration = Duration::from_millis(50);
const MAX_TICK_INTERVAL: Duration = Duration::from_secs(1);
const MAX_COMMAND_CHARS: usize = 1000;

/// The settings that all of a worker's I/O loops share.
pub(super) struct IoSettings {
    /// Holds output logs. No command can access it.
    pub log_directory: PathBuf,
    pub secrets: Arc<SecretStore>,
    pub cloud_limits: Option<ResourceLimits>,
}

/// A command that the sandbox has just started.
pub struct SpawnedProcess<'a> {
    pub child: Child,
    pub run: &'a Run,
    pub timeout: Option<Duration>,
    pub session: SessionId,
    pub branch: Option<BranchId>,
    pub machine_guard: BusyGuard,
    pub loopback: Arc<Loopback>,
}

pub struct ProcessIo {
    pub process: Arc<Process>,
    settings: Arc<IoSettings>,
    machine_guard: BusyGuard,
    loopback: Arc<Loopback>,
    process_tree: Arc<ProcessTreeHandle>,
    /// Present while this loop, and not `process.write`, owns the input.
    stdin: Option<File>,
    input: Vec<u8>,
    sent_input_bytes: usize,
    outputs: [OutputPipe; 2],
    timeout: Option<Duration>,
    exit_handler: Option<Box<dyn FnOnce() + Send>>,
}

struct OutputPipe {
    /// `None` after the end of the stream.
    file: Option<File>,
    masker: StreamMasker,
    select_log: fn(&mut ProcessState) -> &mut OutputLog,
}

impl ProcessIo {
    pub(super) fn new(
        settings: Arc<IoSettings>,
        spawned: SpawnedProcess,
    ) -> Result<Self, ProcessError> {
        let run = spawned.run;
        let Child {
            stdin,
            stdout,
            stderr,
            process_tree,
            ..
        } = spawned.child;
        // A terminal carries both streams on `stdout`.
        let stderr = if run.tty { None } else { Some(stderr) };
        for file in [&stdin, &stdout].into_iter().chain(&stderr) {
            rustix::io::ioctl_fionbio(file, true)
                .map_err(|errno| ProcessError::NonBlocking(errno.into()))?;
        }

        let process_tree = Arc::new(process_tree);
        let masked_command = settings.secrets.get_mask().mask_text(&run.command);
        let process = Arc::new(Process {
            id: ProcessId::random(),
            session: spawned.session,
            machine: spawned.machine_guard.machine.id.clone(),
            branch: spawned.branch,
            is_background: run.background,
            command: format!("{masked_command:.MAX_COMMAND_CHARS$}"),
            has_tty: run.tty,
            started_at: Timestamp::now(),
            loopback: Arc::downgrade(&spawned.loopback),
            state: Mutex::new(ProcessState {
                process_tree: Some(Arc::clone(&process_tree)),
                ..ProcessState::default()
            }),
            state_changed: Condvar::new(),
            stdin: Mutex::new(None),
        });
        let mut process_io = Self {
            process,
            settings,
            machine_guard: spawned.machine_guard,
            loopback: spawned.loopback,
            process_tree,
            stdin: Some(stdin),
            input: run.stdin.clone().unwrap_or_default().into_bytes(),
            sent_input_bytes: 0,
            outputs: [
                OutputPipe::new(Some(stdout), |state| &mut state.stdout),
                OutputPipe::new(stderr, |state| &mut state.stderr),
            ],
            timeout: spawned.timeout,
            exit_handler: None,
        };
        // `process.write` may follow in the same turn, before a background loop has started.
        process_io.write_input();
        Ok(process_io)
    }

    /// Sets a function to run after the process has exited, and before anyone is told so.
    pub fn set_exit_handler(&mut self, handler: Box<dyn FnOnce() + Send>) {
        self.exit_handler = Some(handler);
    }

    /// Returns once the process and all its descendants have exited.
    pub fn run_to_exit(mut self) {
        let mut buffer = vec![0; READ_CHUNK_BYTES];
        let start = Instant::now();
        let mut last_tick = Duration::ZERO;
        let mut sleep_inhibitor = None;
        loop {
            // The interval grows, so that a server that runs for hours costs almost nothing.
            let next_tick =
                last_tick + (last_tick / 20).clamp(MIN_TICK_INTERVAL, MAX_TICK_INTERVAL);
            let wake_time = self
                .timeout
                .map_or(next_tick, |timeout| timeout.min(next_tick));
            let has_exited = self.poll_events(wake_time.saturating_sub(start.elapsed()));
            if has_exited {
                break;
            }
            self.write_input();
            for output in &mut self.outputs {
                output.read_chunk(&self.process, &self.settings, &mut buffer);
            }
            if self
                .timeout
                .is_some_and(|timeout| start.elapsed() >= timeout)
            {
                self.timeout = None;
                self.process.stop(ProcessStatus::Timeout);
            }
            if start.elapsed() >= next_tick {
                last_tick = start.elapsed();
                if !self.process.is_background {
                    sleep_inhibitor.get_or_insert_with(SleepInhibitor::acquire);
                }
                self.loopback.publish_ports();
                self.send_terminal_eof();
            }
        }

        for output in &mut self.outputs {
            output.drain(&self.process, &self.settings, &mut buffer);
        }
        // Publishing also withdraws the ports of servers that have exited.
        let may_have_published_ports = !last_tick.is_zero() || self.process.is_background;
        if may_have_published_ports {
            self.loopback.publish_ports();
        }
        self.record_exit();
    }

    /// Waits until a descriptor is ready or `timeout` elapses. Returns whether the process exited.
    fn poll_events(&self, timeout: Duration) -> bool {
        let mut descriptors = vec![PollFd::from_borrowed_fd(
            self.process_tree.as_fd(),
            PollFlags::IN,
        )];
        for output in &self.outputs {
            if let Some(file) = &output.file {
                descriptors.push(PollFd::new(file, PollFlags::IN));
            }
        }
        if let Some(stdin) = &self.stdin
            && self.has_unsent_input()
        {
            descriptors.push(PollFd::new(stdin, PollFlags::OUT));
        }
        let result = poll(&mut descriptors, Timespec::try_from(timeout).ok().as_ref());
        result.is_ok() && !descriptors[0].revents().is_empty()
    }

    fn has_unsent_input(&self) -> bool {
        self.sent_input_bytes < self.input.len()
    }

    fn write_input(&mut self) {
        let Some(mut stdin) = self.stdin.as_ref() else {
            return;
        };
        if self.has_unsent_input() {
            match stdin.write(&self.input[self.sent_input_bytes..]) {
                Ok(size) => self.sent_input_bytes += size,
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                // The process has closed its input, so the rest is discarded.
                Err(_) => self.sent_input_bytes = self.input.len(),
            }
        }
        if self.has_unsent_input() {
            return;
        }
        if self.process.is_background {
            *self.process.stdin.lock() = self.stdin.take();
        } else if !self.process.has_tty {
            self.stdin = None;
        }
    }

    /// Nobody can type into a foreground command, so each of its prompts receives EOF.
    fn send_terminal_eof(&self) {
        if let Some(mut terminal) = self.stdin.as_ref()
            && !self.has_unsent_input()
        {
            let _ = terminal.write(TERMINAL_EOF);
        }
    }

    fn record_exit(self) {
        let exit = self.process_tree.wait();
        if let Some(handler) = self.exit_handler {
            handler();
        }
        if !exit.all_exited {
            self.machine_guard
                .machine
                .taint("a process may have been left alive");
        }
        let mut limit_denial = None;
        if let Some(limits) = self.settings.cloud_limits {
            let result = ProcessResult {
                exit_code: exit.code,
                ..self.process.get_result()
            };
            limit_denial = diagnose_limit(limits, exit.exceeded_limit, &result);
        }
        // A thread that waits for this exit may ask for the machine's shutdown status next.
        drop(self.machine_guard);
        *self.process.stdin.lock() = None;

        let mut state = self.process.state.lock();
        if let Some(denial) = &limit_denial {
            // The result of `process.read` has no field for denials.
            let line = format!("ara: reached {}\n", denial.what);
            state
                .stderr
                .append(line.as_bytes(), &self.settings.log_directory);
        }
        let was_killed_at_limit =
            exit.exceeded_limit.is_some() && exit.code == Some(128 + libc::SIGKILL);
        if exit.code.is_none() || was_killed_at_limit {
            state.stop_reason.get_or_insert(ProcessStatus::Killed);
        }
        state.stdout.close();
        state.stderr.close();
        state.limit_denial = limit_denial;
        state.has_terminated_orphans = exit.terminated_orphans;
        state.exit_code = exit.code;
        state.process_tree = None;
        self.process.state_changed.notify_all();
    }
}

impl OutputPipe {
    fn new(file: Option<File>, select_log: fn(&mut ProcessState) -> &mut OutputLog) -> Self {
        Self {
            file,
            masker: StreamMasker::default(),
            select_log,
        }
    }

    /// Reads once, and appends the masked bytes to the log. Returns whether there were any.
    fn read_chunk(&mut self, process: &Process, settings: &IoSettings, buffer: &mut [u8]) -> bool {
        let Some(file) = &mut self.file else {
            return false;
        };
        let size = match file.read(buffer) {
            Ok(size @ 1..) => size,
            Err(error) if error.kind() == io::ErrorKind::WouldBlock => return false,
            Ok(0) | Err(_) => {
                self.file = None;
                return false;
            }
        };
        let mask = settings.secrets.get_mask();
        let mut state = process.state.lock();
        let log = (self.select_log)(&mut state);
        self.masker.push_chunk(&mask, &buffer[..size], |bytes| {
            log.append(bytes, &settings.log_directory)
        });
        process.state_changed.notify_all();
        true
    }

    /// Logs the output that remains after the process has exited.
    fn drain(&mut self, process: &Process, settings: &IoSettings, buffer: &mut [u8]) {
        for _ in 0..MAX_FINAL_READS {
            if !self.read_chunk(process, settings, buffer) {
                break;
            }
        }
        let mask = settings.secrets.get_mask();
        let mut state = process.state.lock();
        let log = (self.select_log)(&mut state);
        self.masker
            .finish(&mask, |bytes| log.append(bytes, &settings.log_directory));
        process.state_changed.notify_all();
    }
}
