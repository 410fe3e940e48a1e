//! The worker's running and recently exited processes.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Instant;

use ara_proto::command::process::{ListResult, ProcessStatus};
use ara_proto::hands::ResourceLimits;
use ara_proto::{ProcessId, Result, SessionId};
use parking_lot::Mutex;

use super::Process;
use super::error::ProcessError;
use super::io_loop::{IoSettings, ProcessIo, SpawnedProcess};
use crate::secrets::SecretStore;

const MAX_RUNNING_PER_SESSION: usize = 64;
/// Beyond either of these limits, the oldest exited processes are evicted.
const MAX_RETAINED_PROCESSES: usize = 512;
const MAX_RETAINED_LOG_BYTES: u64 = 1 << 30;

pub struct ProcessTable {
    settings: Arc<IoSettings>,
    /// In order of start.
    processes: Mutex<Vec<Arc<Process>>>,
}

impl ProcessTable {
    /// No command may have access to `log_directory`.
    pub fn new(
        log_directory: PathBuf,
        secrets: Arc<SecretStore>,
        cloud_limits: Option<ResourceLimits>,
    ) -> Self {
        Self {
            settings: Arc::new(IoSettings {
                log_directory,
                secrets,
                cloud_limits,
            }),
            processes: Mutex::default(),
        }
    }

    /// Fails if `session` may not start another process.
    pub fn check_capacity(&self, session: &SessionId) -> Result<()> {
        let running = self.select(|process| process.session == *session && process.is_running());
        if running.len() >= MAX_RUNNING_PER_SESSION {
            let limit = MAX_RUNNING_PER_SESSION;
            return Err(ProcessError::TooManyRunning { limit }.into());
        }
        Ok(())
    }

    /// Adds a process to the table, and returns its I/O loop, which the caller must run.
    pub fn register(&self, spawned: SpawnedProcess) -> Result<ProcessIo> {
        let process_io = ProcessIo::new(Arc::clone(&self.settings), spawned)?;
        let mut processes = self.processes.lock();
        evict_oldest(&mut processes);
        processes.push(Arc::clone(&process_io.process));
        Ok(process_io)
    }

    pub fn find(&self, session: &SessionId, id: &ProcessId) -> Result<Arc<Process>> {
        let mut matches = self.select(|process| process.id == *id && process.session == *session);
        matches
            .pop()
            .ok_or_else(|| ProcessError::NotFound(id.clone()).into())
    }

    /// Implements `process.list`.
    pub fn list(&self, session: &SessionId) -> ListResult {
        let processes = self.select(|process| process.session == *session);
        ListResult {
            processes: processes.iter().map(|process| process.get_info()).collect(),
        }
    }

    pub fn is_any_running(&self) -> bool {
        self.processes
            .lock()
            .iter()
            .any(|process| process.is_running())
    }

    /// Stops the processes that satisfy `predicate`. Returns whether all exited before `deadline`.
    pub fn stop_and_wait(
        &self,
        reason: ProcessStatus,
        deadline: Instant,
        predicate: impl Fn(&Process) -> bool,
    ) -> bool {
        let processes = self.select(predicate);
        for process in &processes {
            process.stop(reason);
        }
        processes
            .iter()
            .all(|process| process.wait_for_exit(deadline))
    }

    pub fn remove_exited(&self, session: &SessionId) {
        self.processes
            .lock()
            .retain(|process| process.session != *session || process.is_running());
    }

    fn select(&self, predicate: impl Fn(&Process) -> bool) -> Vec<Arc<Process>> {
        let processes = self.processes.lock();
        processes
            .iter()
            .filter(|process| predicate(process))
            .cloned()
            .collect()
    }
}

/// Makes room for one more process.
fn evict_oldest(processes: &mut Vec<Arc<Process>>) {
    let mut process_count = processes.len();
    let mut total_log_bytes: u64 = processes
        .iter()
        .map(|process| process.get_disk_usage())
        .sum();
    processes.retain(|process| {
        let log_bytes = process.get_disk_usage();
        let frees_needed_space = total_log_bytes > MAX_RETAINED_LOG_BYTES && log_bytes > 0;
        let is_evicted = (process_count >= MAX_RETAINED_PROCESSES || frees_needed_space)
            && !process.is_running();
        if is_evicted {
            process_count -= 1;
            total_log_bytes = total_log_bytes.saturating_sub(log_bytes);
        }
        !is_evicted
    });
}
