//! Lock files that allow one Hub and one agent per home, and identify the process that holds each.

use std::fs::{File, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ara_proto::{Code, Error, Result, string_enum};
use rustix::process::{Pid, Signal, kill_process};
use serde::{Deserialize, Serialize};

use crate::error::PathContext;
use crate::executable::{FileFingerprint, get_executable_path};
use crate::home::Home;

const MAX_LOCK_ATTEMPTS: u32 = 20;
const LOCK_RETRY_DELAY: Duration = Duration::from_millis(5);

string_enum! {
    pub enum Role { Up, Server, Agent }
}

/// A lock that is held until it is dropped or the process exits.
pub struct ProcessLock(#[expect(dead_code, reason = "kept open for its lock")] File);

/// The content of a lock file.
#[derive(Serialize, Deserialize)]
pub struct LockOwner {
    pub pid: u32,
    /// The executable that the process was started from.
    #[serde(rename = "program")]
    pub executable: Option<FileFingerprint>,
}

impl ProcessLock {
    pub fn acquire(home: &Home, role: Role) -> Result<Self> {
        home.create_directory("run")?;
        let path = get_lock_path(home, role);
        let file = File::options()
            .create(true)
            .append(true)
            .open(&path)
            .path_context("open", &path)?;
        // Retry, because `LockOwner::find` holds a shared lock briefly.
        for _ in 0..MAX_LOCK_ATTEMPTS {
            match file.try_lock() {
                Ok(()) => {
                    write_owner(&file, &path)?;
                    return Ok(Self(file));
                }
                Err(TryLockError::WouldBlock) => std::thread::sleep(LOCK_RETRY_DELAY),
                Err(TryLockError::Error(source)) => Err(source).path_context("lock", &path)?,
            }
        }
        let message = format!("another {role} is running from {}", home.root().display());
        Err(Error::new(Code::AlreadyRunning, message))
    }
}

impl LockOwner {
    /// Returns the process that holds the lock of `role`, if there is one.
    pub fn find(home: &Home, role: Role) -> Option<Self> {
        let file = File::open(get_lock_path(home, role)).ok()?;
        match file.try_lock_shared() {
            Err(TryLockError::WouldBlock) => serde_json::from_reader(&file).ok(),
            _ => None,
        }
    }

    /// Sends `signal` to the process. Errors are ignored, because it may have just exited.
    pub fn send_signal(&self, signal: Signal) {
        if let Some(pid) = i32::try_from(self.pid).ok().and_then(Pid::from_raw) {
            let _ = kill_process(pid, signal);
        }
    }
}

fn write_owner(mut file: &File, path: &Path) -> Result<()> {
    file.set_len(0).path_context("truncate", path)?;
    let owner = LockOwner {
        pid: std::process::id(),
        executable: FileFingerprint::read(&get_executable_path()?),
    };
    file.write_all(&serde_json::to_vec(&owner)?)
        .path_context("write", path)?;
    Ok(())
}

fn get_lock_path(home: &Home, role: Role) -> PathBuf {
    home.root().join(format!("run/{role}.lock"))
}
