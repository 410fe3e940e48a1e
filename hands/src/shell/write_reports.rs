//! Passes Seatbelt's reports of writes to history, as a partial write log.

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::process::Child;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError};
use std::time::{Duration, Instant};

use ara_history::{CommandId, History, RelPath};
use ara_proto::hands::Workspace;
use ara_proto::{Code, Error, ProcessId, Result};
use ara_sandbox::{
    Access, Policy, Program, Sandbox, WriteLogging, WriteReport, build_report_command, read_reports,
};

use super::convert_sandbox_error;
use crate::io_context::IoContext;
use crate::threads::spawn_thread;

/// In a replayed log, a command finds its tag in this variable.
pub const TAG_VARIABLE: &str = "ARA_WRITE_TAG";
/// Attaching to the stream takes a moment and reports can be lost, so the probe is repeated.
const PROBE_ATTEMPTS: usize = 10;
const PROBE_TIMEOUT: Duration = Duration::from_millis(200);
/// A report precedes its write, so a background command's file is read this much later.
const FLUSH_DELAY: Duration = Duration::from_millis(500);

pub struct ReportReader {
    /// Differs for each worker, so that no worker takes another's reports.
    tag_prefix: String,
    /// `None` for a replayed log. The process exits when its standard input is closed.
    stream_process: Option<Child>,
}

impl ReportReader {
    /// Starts reading the system log. Fails unless a confined command's write appears there.
    pub fn start(sandbox: &Sandbox, workspace: &Workspace, history: &History) -> Result<Self> {
        let mut reader = Self::new();
        let process = reader
            .stream_process
            .insert(build_report_command(&reader.tag_prefix).spawn()?);
        let stdout = process.stdout.take().ok_or_else(no_reports_error)?;
        let reports = spawn_parser(stdout)?;
        reader.probe(sandbox, &workspace.scratch, &reports)?;
        reader.forward_reports(reports, workspace, history)?;
        Ok(reader)
    }

    /// Reads the reports from the FIFO at `path`.
    pub fn replay(path: &Path, workspace: &Workspace, history: &History) -> Result<Self> {
        // With write access, the FIFO neither blocks the open nor ends between two writers.
        let fifo = File::options().read(true).write(true).open(path);
        let reader = Self::new();
        reader.forward_reports(
            spawn_parser(fifo.with_path("open", path)?)?,
            workspace,
            history,
        )?;
        Ok(reader)
    }

    pub fn is_replay(&self) -> bool {
        self.stream_process.is_none()
    }

    pub fn format_tag(&self, id: CommandId) -> String {
        format!("{}{id}", self.tag_prefix)
    }

    fn new() -> Self {
        let nonce = ProcessId::random().as_str().replace('_', "-");
        Self {
            tag_prefix: format!("ara-write-{nonce}-"),
            stream_process: None,
        }
    }

    fn probe(
        &self,
        sandbox: &Sandbox,
        scratch: &Path,
        reports: &Receiver<WriteReport>,
    ) -> Result<()> {
        let directory =
            tempfile::tempdir_in(scratch).with_path("create a directory in", scratch)?;
        let mut policy = Policy::system();
        policy.set_access(directory.path(), Access::Write);
        policy.write_logging = Some(WriteLogging::Reports {
            root: directory.path().to_owned(),
            tag: format!("{}probe", self.tag_prefix),
        });
        let loopback = sandbox.open_loopback().map_err(convert_sandbox_error)?;
        for attempt in 0..PROBE_ATTEMPTS {
            let program = Program {
                script: format!("for name in 1 2 3 4 5 6 7 8; do : >{attempt}-$name; done"),
                cwd: directory.path().to_owned(),
                ..Program::default()
            };
            let child = sandbox.spawn(program, &policy, &loopback);
            if child
                .map_err(convert_sandbox_error)?
                .process_tree
                .wait()
                .code
                != Some(0)
            {
                break;
            }
            if reports.recv_timeout(PROBE_TIMEOUT).is_ok() {
                return Ok(());
            }
        }
        Err(no_reports_error())
    }

    fn forward_reports(
        &self,
        reports: Receiver<WriteReport>,
        workspace: &Workspace,
        history: &History,
    ) -> Result<()> {
        let forwarder = Forwarder {
            tag_prefix: self.tag_prefix.clone(),
            root: workspace.root.clone(),
            history: history.clone(),
        };
        spawn_thread(move || forwarder.run(&reports))?;
        Ok(())
    }
}

impl Drop for ReportReader {
    fn drop(&mut self) {
        if let Some(process) = &mut self.stream_process {
            // `wait` closes the standard input first.
            let _ = process.wait();
        }
    }
}

struct Forwarder {
    tag_prefix: String,
    root: PathBuf,
    history: History,
}

impl Forwarder {
    fn run(&self, reports: &Receiver<WriteReport>) {
        while let Ok(report) = reports.recv() {
            self.add_report(&report);
            let deadline = Instant::now() + FLUSH_DELAY;
            while let Some(timeout) = deadline.checked_duration_since(Instant::now()) {
                match reports.recv_timeout(timeout) {
                    Ok(report) => self.add_report(&report),
                    Err(RecvTimeoutError::Timeout | RecvTimeoutError::Disconnected) => break,
                }
            }
            if let Err(error) = self.history.flush_write_reports() {
                tracing::warn!(%error, "cannot apply the sandbox's write reports");
            }
        }
    }

    fn add_report(&self, report: &WriteReport) {
        if let Some(id) = report.tag.strip_prefix(&self.tag_prefix)
            && let Ok(id) = id.parse()
            && let Ok(path) = report.path.strip_prefix(&self.root)
            && let Some(path) = RelPath::from_path(path)
            && !path.is_root()
        {
            self.history.add_write_report(id, path);
        }
    }
}

fn spawn_parser(stream: impl Read + Send + 'static) -> Result<Receiver<WriteReport>> {
    let (sender, receiver) = mpsc::channel();
    spawn_thread(move || {
        let _ = read_reports(stream).try_for_each(|report| sender.send(report));
    })?;
    Ok(receiver)
}

fn no_reports_error() -> Error {
    Error::new(
        Code::SandboxUnavailable,
        "the sandbox's reports cannot be read, which needs an admin account",
    )
}
