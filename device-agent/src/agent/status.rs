//! The status file, which the agent writes and `ara status` reads.

use std::path::PathBuf;
use std::{fs, io};

use ara_proto::{Code, Error, string_enum};
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

use crate::home::Home;
use crate::lock::{LockOwner, Role};
use crate::settings::Settings;

string_enum! {
    pub enum AgentState {
        Stopped, Connecting, Online, Offline, Paused, Untrusted, Pending, Locked, Revoked, Superseded, NotEnrolled,
    }
}

impl AgentState {
    pub(super) fn from_error(error: &Error) -> Self {
        match error.code {
            Code::DevicePaused => Self::Paused,
            Code::WorkerNotTrusted => Self::Untrusted,
            Code::AwaitingApproval => Self::Pending,
            Code::KeyUnavailable => Self::Locked,
            Code::DeviceRevoked => Self::Revoked,
            Code::Superseded => Self::Superseded,
            Code::NotEnrolled => Self::NotEnrolled,
            _ => Self::Offline,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct AgentStatus {
    pub state: AgentState,
    /// The reason that the agent is not online.
    #[serde(rename = "problem")]
    pub error: Option<Error>,
    pub pid: Option<u32>,
    #[serde(rename = "workers")]
    pub worker_pids: Vec<u32>,
}

impl AgentStatus {
    /// Reads the status of the agent of `home`. Ignores a file that the running agent did not write.
    pub fn read(home: &Home) -> Self {
        let pid = LockOwner::find(home, Role::Agent).map(|agent| agent.pid);
        if let Ok(json) = fs::read(get_status_path(home))
            && let Ok(status) = serde_json::from_slice::<Self>(&json)
            && status.pid == pid
        {
            return status;
        }
        Self::from_pid(pid)
    }

    /// Sets the state to revoked if `settings` say so. The agent of a revoked device has exited, so only the
    /// settings record the reason.
    #[must_use]
    pub fn with_revocation(mut self, settings: Option<&Settings>) -> Self {
        if settings.is_some_and(|settings| settings.revoked) {
            self.state = AgentState::Revoked;
            self.error = Some(Error::new(
                Code::DeviceRevoked,
                "this device has been revoked",
            ));
        }
        self
    }

    /// Returns the status of an agent that has written no status file.
    fn from_pid(pid: Option<u32>) -> Self {
        Self {
            state: if pid.is_some() {
                AgentState::Connecting
            } else {
                AgentState::Stopped
            },
            error: None,
            pid,
            worker_pids: Vec::new(),
        }
    }
}

fn get_status_path(home: &Home) -> PathBuf {
    home.root().join("run/agent.json")
}

/// Writes each change of status to the status file, and each change of state to the log.
pub struct StatusWriter {
    path: PathBuf,
    status: Mutex<AgentStatus>,
}

/// Lists a worker in the status file until it is dropped.
pub struct WorkerRegistration<'a> {
    status_writer: &'a StatusWriter,
    pid: Option<u32>,
}

impl StatusWriter {
    pub fn new(home: &Home) -> Self {
        Self {
            path: get_status_path(home),
            status: Mutex::new(AgentStatus::from_pid(Some(std::process::id()))),
        }
    }

    pub fn set_state(&self, state: AgentState, error: Option<&Error>) {
        let has_changed = self.update_status(|status| {
            status.state = state;
            status.error = error.cloned();
        });
        if !has_changed {
            return;
        }
        match error {
            Some(error) => {
                tracing::warn!(code = %error.code, "{state}: {}. {}", error.message, error.hint)
            }
            None => tracing::info!("{state}"),
        }
    }

    /// Records that the Hub responds. `rejection` is its reason for sending no operations, if it has one.
    pub fn set_connected(&self, rejection: Option<&Error>) {
        self.set_state(
            rejection.map_or(AgentState::Online, AgentState::from_error),
            rejection,
        );
    }

    pub fn register_worker(&self, pid: Option<u32>) -> WorkerRegistration<'_> {
        if let Some(pid) = pid {
            self.update_status(|status| status.worker_pids.push(pid));
        }
        WorkerRegistration {
            status_writer: self,
            pid,
        }
    }

    /// Applies `modify`, and writes the file if the status changed. Returns whether it changed.
    fn update_status(&self, modify: impl FnOnce(&mut AgentStatus)) -> bool {
        let mut status = self.status.lock();
        let previous_status = status.clone();
        modify(&mut status);
        if *status == previous_status {
            return false;
        }
        if let Err(error) = self.write_file(&status) {
            tracing::warn!("cannot write {}: {error}", self.path.display());
        }
        true
    }

    /// Replaces the file without `fsync`, because its content is meaningless once this process has exited.
    fn write_file(&self, status: &AgentStatus) -> io::Result<()> {
        let temporary_path = self.path.with_extension("new");
        fs::write(&temporary_path, serde_json::to_vec(status)?)?;
        fs::rename(&temporary_path, &self.path)
    }
}

impl Drop for WorkerRegistration<'_> {
    fn drop(&mut self) {
        self.status_writer
            .update_status(|status| status.worker_pids.retain(|pid| Some(*pid) != self.pid));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn json_has_the_documented_field_names() {
        let json = serde_json::to_string(&AgentStatus::from_pid(Some(7))).unwrap();
        assert_eq!(
            json,
            r#"{"state":"connecting","problem":null,"pid":7,"workers":[]}"#
        );
    }
}
