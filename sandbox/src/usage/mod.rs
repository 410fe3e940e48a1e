//! Measurement of the processes, memory and disk space that commands use.

mod disk;
mod process_stats;

use std::fs::{self, DirEntry};
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

pub use self::disk::{DiskUsage, DiskUsageEstimate};
pub use self::process_stats::ProcessStats;

/// Returns the `/proc/self/fd` path of `fd`. That path refers to the open file itself, even if the file is a
/// symbolic link or its own path is too long.
pub fn get_proc_fd_path(fd: &OwnedFd) -> PathBuf {
    format!("/proc/self/fd/{}", fd.as_raw_fd()).into()
}

/// Lists `directory`, skipping whatever cannot be read: processes and files can disappear at any moment.
pub fn list_readable_entries(directory: &Path) -> impl Iterator<Item = DirEntry> + use<> {
    fs::read_dir(directory).into_iter().flatten().flatten()
}
