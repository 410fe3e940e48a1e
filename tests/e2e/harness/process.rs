//! Child processes of a test.

use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, ExitStatus, Output, Stdio};

use rustix::process::{Pid, Signal, kill_process};

use super::wait_for_some;

#[derive(Debug)]
pub struct CommandOutput {
    /// The exit code, or -1 if a signal terminated the process.
    pub status: i32,
    pub stdout: String,
    pub stderr: String,
}

pub fn run_command(command: &mut Command) -> CommandOutput {
    command.output().unwrap().into()
}

impl CommandOutput {
    /// Asserts that the exit code is 0, and returns the standard output.
    #[track_caller]
    pub fn expect_success(self) -> String {
        assert_eq!(self.status, 0, "{}{}", self.stdout, self.stderr);
        self.stdout
    }
}

impl From<Output> for CommandOutput {
    fn from(output: Output) -> Self {
        Self {
            status: output.status.code().unwrap_or(-1),
            stdout: String::from_utf8_lossy_owned(output.stdout),
            stderr: String::from_utf8_lossy_owned(output.stderr),
        }
    }
}

/// A background process, which is terminated on drop. Its log is printed if the test fails.
pub struct Process {
    pub child: Child,
    log_path: PathBuf,
}

impl Process {
    /// Starts `command`, with its standard error redirected to a new file in `log_dir`.
    pub(super) fn spawn(mut command: Command, log_dir: &Path) -> Self {
        let log_file = tempfile::NamedTempFile::with_suffix_in(".log", log_dir).unwrap();
        let (log_file, log_path) = log_file.keep().unwrap();
        command.stdout(Stdio::piped()).stderr(log_file);
        Self {
            child: command.spawn().unwrap(),
            log_path,
        }
    }

    /// Reads one line of standard output, without buffering any output after it.
    pub fn read_line(&mut self) -> String {
        let mut line = String::new();
        BufReader::with_capacity(1, self.child.stdout.as_mut().unwrap())
            .read_line(&mut line)
            .unwrap();
        line
    }

    /// Returns the standard error so far.
    pub fn read_log(&self) -> String {
        String::from_utf8_lossy_owned(std::fs::read(&self.log_path).unwrap())
    }

    pub fn send_signal(&self, signal: Signal) {
        send_signal(self.child.id(), signal);
    }

    /// Sends `SIGKILL`.
    pub fn kill(mut self) {
        self.child.kill().unwrap();
    }

    #[track_caller]
    pub fn wait(&mut self) -> ExitStatus {
        wait_for_some("the process exits", || self.child.try_wait().unwrap())
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(None) = self.child.try_wait() {
            self.send_signal(Signal::TERM);
            // A stopped process handles SIGTERM only after it is resumed.
            self.send_signal(Signal::CONT);
            let _ = self.child.wait();
        }
        if std::thread::panicking()
            && let Ok(log) = std::fs::read_to_string(&self.log_path)
        {
            eprintln!("--- log of process {} ---\n{log}", self.child.id());
        }
    }
}

/// Sends `signal` to `pid`, which the test must have started, directly or through `ara`.
pub fn send_signal(pid: u32, signal: Signal) {
    let _ = kill_process(Pid::from_raw(pid as i32).unwrap(), signal);
}

/// Returns whether process `pid` exists and is not a zombie.
pub fn is_alive(pid: u32) -> bool {
    let output = run_command(Command::new("ps").args(["-o", "stat=", "-p", &pid.to_string()]));
    let state = output.stdout.trim();
    !state.is_empty() && !state.starts_with('Z')
}
