//! The file lock that limits a workspace to one worker.

use std::fs::{self, DirBuilder, File, TryLockError};
use std::io::Write;
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use ara_proto::Result;
use ara_proto::hands::Workspace;
use rustix::process::Pid;

use crate::io_context::IoContext;

/// Exclusive access to a workspace. The worker's sandbox shares the lock, so the next holder knows
/// that the previous worker's processes have exited.
pub struct WorkspaceLock(File);

impl WorkspaceLock {
    /// Blocks until the lock is free, then records this process as its holder.
    pub fn acquire(workspace: &Workspace) -> Result<Self> {
        let path = get_lock_path(workspace);
        let file = open_lock_file(workspace)?;
        file.lock().with_path("lock", &path)?;
        file.set_len(0).with_path("truncate", &path)?;
        write!(&file, "{}", std::process::id()).with_path("write", &path)?;
        Ok(Self(file))
    }

    /// Returns `None` if another process holds the lock.
    pub fn try_acquire(workspace: &Workspace) -> Result<Option<Self>> {
        let file = open_lock_file(workspace)?;
        match file.try_lock() {
            Ok(()) => Ok(Some(Self(file))),
            Err(TryLockError::WouldBlock) => Ok(None),
            Err(TryLockError::Error(error)) => {
                Err(error).with_path("lock", &get_lock_path(workspace))
            }
        }
    }

    /// Returns the last process that called [`Self::acquire`]. It may have exited since.
    pub fn read_holder(workspace: &Workspace) -> Result<Option<Pid>> {
        let path = get_lock_path(workspace);
        let text = fs::read_to_string(&path).with_path("read", &path)?;
        Ok(text.parse().ok().and_then(Pid::from_raw))
    }

    pub fn as_file(&self) -> &File {
        &self.0
    }
}

/// Creates `path` and its missing parents, accessible only to their owner.
pub fn create_private_directory(path: &Path) -> Result<()> {
    DirBuilder::new()
        .recursive(true)
        .mode(0o700)
        .create(path)
        .with_path("create", path)
}

fn get_lock_path(workspace: &Workspace) -> PathBuf {
    workspace.state.join("worker.lock")
}

fn open_lock_file(workspace: &Workspace) -> Result<File> {
    create_private_directory(&workspace.state)?;
    let path = get_lock_path(workspace);
    File::options()
        .create(true)
        .append(true)
        .open(&path)
        .with_path("open", &path)
}
