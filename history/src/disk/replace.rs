//! Replaces or removes a file without losing a concurrent save.
//!
//! No system call renames a file on the condition that it is unchanged. The old file is therefore
//! moved to [`TEMPORARY_NAME`], verified again, and moved back if it differs.

use std::os::fd::OwnedFd;
use std::time::{Duration, Instant};

use rustix::fs::{self as sys, AtFlags, RenameFlags};
use rustix::io::Errno;

use super::error::{DiskError, PathContext, Result};
use super::open_files::{OpenState, get_open_state_at};
use super::read::read_entry;
use super::root::Root;
use super::syscall::{TEMPORARY_NAME, stat_at};
use crate::fault;
use crate::file_state::FileState;
use crate::path::RelPath;
use crate::stat::{Stat, StatFingerprint};
use crate::store::LargeBlobStore;
use crate::time::now;

/// How long a save in progress may take to close its file. A longer writer is taken for a server.
const SAVE_TIMEOUT: Duration = Duration::from_millis(200);
const SAVE_POLL_INTERVAL: Duration = Duration::from_millis(1);

/// A file or symlink that had its expected state when it was last read.
pub(super) struct VerifiedFile<'a> {
    large_blobs: &'a LargeBlobStore,
    parent: &'a OwnedFd,
    path: &'a RelPath,
    expected_state: &'a FileState,
    /// `None` if the file changed too recently for its metadata to reveal another change.
    trusted_stat: Option<Stat>,
    /// Whether a process kept the file open for writing throughout [`SAVE_TIMEOUT`].
    is_held_open: bool,
}

impl Root {
    /// Fails with [`DiskError::ConcurrentWrite`] unless `path` has `expected_state`. `fingerprint`
    /// is the one that the file had when that state was read.
    pub(super) fn verify_unchanged<'a>(
        &self,
        parent: &'a OwnedFd,
        path: &'a RelPath,
        expected_state: &'a FileState,
        fingerprint: StatFingerprint,
        large_blobs: &'a LargeBlobStore,
    ) -> Result<VerifiedFile<'a>> {
        let is_held_open = !wait_until_closed(parent, path.file_name());
        let started_at = now();
        let stat = stat_at(parent, path.file_name()).with_path(path)?;
        let cached = Some((expected_state, fingerprint));
        let observed = self.read_file_state_in(Some(parent), path, cached, large_blobs)?;
        if observed.state.as_ref() != Some(expected_state) {
            return Err(DiskError::concurrent_write(path));
        }
        fault::inject().with_path(path)?;
        let trusted_stat =
            stat.filter(|stat| stat.get_trusted_fingerprint(started_at) != StatFingerprint::NONE);
        Ok(VerifiedFile {
            large_blobs,
            parent,
            path,
            expected_state,
            trusted_stat,
            is_held_open,
        })
    }
}

impl VerifiedFile<'_> {
    /// Replaces the file with the one at [`TEMPORARY_NAME`].
    pub fn replace(self) -> Result<()> {
        let Self { parent, path, .. } = self;
        // With the arguments in this order, a file watcher's last event for `path` is a creation,
        // not a deletion.
        let exchange = || {
            sys::renameat_with(
                parent,
                path.file_name(),
                parent,
                TEMPORARY_NAME,
                RenameFlags::EXCHANGE,
            )
        };
        match exchange() {
            Err(Errno::NOTSUP | Errno::INVAL) => rename_temporary_file(parent, path),
            result => {
                check_rename_result(result, path)?;
                self.delete_displaced_file(|| exchange().with_path(path))
            }
        }
    }

    pub fn remove(self) -> Result<()> {
        let Self { parent, path, .. } = self;
        let result = sys::renameat(parent, path.file_name(), parent, TEMPORARY_NAME);
        check_rename_result(result, path)?;
        self.delete_displaced_file(|| install_new_file(parent, path))
    }

    /// Deletes the file at [`TEMPORARY_NAME`] if it has the expected state. Otherwise calls
    /// `restore` and fails.
    fn delete_displaced_file(&self, restore: impl FnOnce() -> Result<()>) -> Result<()> {
        fault::inject().with_path(self.path)?;
        // A writer that has opened the file since its verification would write to a deleted file.
        let has_new_writer =
            !self.is_held_open && get_open_state_at(self.parent, TEMPORARY_NAME) == OpenState::Open;
        // Some volumes perform an exchange as a plain rename, which leaves no displaced file.
        let Some(displaced_stat) = stat_at(self.parent, TEMPORARY_NAME).with_path(self.path)?
        else {
            return Ok(());
        };
        let has_same_metadata = self
            .trusted_stat
            .is_some_and(|stat| stat.is_same_file(&displaced_stat));
        if has_new_writer || (!has_same_metadata && !self.has_expected_content()) {
            restore()?;
            return Err(DiskError::concurrent_write(self.path));
        }
        sys::unlinkat(self.parent, TEMPORARY_NAME, AtFlags::empty()).with_path(self.path)
    }

    /// Reads the displaced file, and returns whether it has the expected state.
    fn has_expected_content(&self) -> bool {
        let cached = Some((self.expected_state, StatFingerprint::NONE));
        read_entry(self.parent, TEMPORARY_NAME, cached, self.large_blobs)
            .is_ok_and(|observed| observed.state.as_ref() == Some(self.expected_state))
    }
}

/// Returns `false` if a process still has `name` open for writing after [`SAVE_TIMEOUT`].
fn wait_until_closed(parent: &OwnedFd, name: &[u8]) -> bool {
    let deadline = Instant::now() + SAVE_TIMEOUT;
    while get_open_state_at(parent, name) == OpenState::Open {
        if Instant::now() >= deadline {
            return false;
        }
        std::thread::sleep(SAVE_POLL_INTERVAL);
    }
    true
}

/// Renames the file at [`TEMPORARY_NAME`] to `path`, and fails if `path` exists.
pub(super) fn install_new_file(parent: &OwnedFd, path: &RelPath) -> Result<()> {
    let name = path.file_name();
    match sys::renameat_with(parent, TEMPORARY_NAME, parent, name, RenameFlags::NOREPLACE) {
        // Not every file system supports `NOREPLACE`.
        Err(Errno::NOTSUP | Errno::INVAL) if stat_at(parent, name).with_path(path)?.is_none() => {
            rename_temporary_file(parent, path)
        }
        result => check_rename_result(result, path),
    }
}

/// Renames the file at [`TEMPORARY_NAME`] to `path` unconditionally.
fn rename_temporary_file(parent: &OwnedFd, path: &RelPath) -> Result<()> {
    let result = sys::renameat(parent, TEMPORARY_NAME, parent, path.file_name());
    check_rename_result(result, path)
}

fn check_rename_result(result: rustix::io::Result<()>, path: &RelPath) -> Result<()> {
    match result {
        Err(Errno::NOENT | Errno::EXIST) => Err(DiskError::concurrent_write(path)),
        result => result.with_path(path),
    }
}
