//! The resource usage of one command, read from its private `/proc`. See `proc(5)` for the file formats.

use std::collections::HashMap;
use std::fs::{self, DirEntry};
use std::os::fd::OwnedFd;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::disk::get_allocated_bytes;
use super::{get_proc_fd_path, list_readable_entries};

const SUPERVISOR_PID: u32 = 1;

pub struct ProcessStats {
    proc_directory: OwnedFd,
    shared_memory_directory: OwnedFd,
}

impl ProcessStats {
    /// Takes descriptors of the command's `/proc` and `/dev/shm`.
    pub fn new([proc_directory, shared_memory_directory]: [OwnedFd; 2]) -> Self {
        Self {
            proc_directory,
            shared_memory_directory,
        }
    }

    /// Lists the thread directories of each process except the supervisor.
    fn list_threads_by_process(&self) -> impl Iterator<Item = impl Iterator<Item = PathBuf>> {
        let parse_pid = |entry: &DirEntry| entry.file_name().to_str()?.parse::<u32>().ok();
        list_readable_entries(&get_proc_fd_path(&self.proc_directory))
            .filter(move |entry| parse_pid(entry).is_some_and(|pid| pid > SUPERVISOR_PID))
            .map(|process| {
                list_readable_entries(&process.path().join("task")).map(|thread| thread.path())
            })
    }

    /// Counts processes and threads, including the supervisor.
    pub fn count_tasks(&self) -> u64 {
        1 + self.list_threads_by_process().flatten().count() as u64
    }

    /// Returns an upper bound on memory usage. This is fast, but counts a shared page once per process.
    pub fn estimate_memory_bytes(&self) -> u64 {
        self.sum_memory_bytes("status", ["RssAnon", "VmSwap"], "RssShmem")
    }

    /// Returns the memory usage without file-backed pages, which the kernel can reclaim.
    pub fn measure_memory_bytes(&self) -> u64 {
        self.sum_memory_bytes("smaps_rollup", ["Pss_Anon", "SwapPss"], "Pss_Shmem")
    }

    fn sum_memory_bytes(
        &self,
        file_name: &str,
        private_fields: [&str; 2],
        shared_field: &str,
    ) -> u64 {
        let mut total_private_bytes = 0;
        let mut total_mapped_bytes = 0;
        for threads in self.list_threads_by_process() {
            // A main thread that has exited reports no memory, so use the first thread that reports any.
            for thread in threads {
                let Ok(content) = fs::read(thread.join(file_name)) else {
                    continue;
                };
                let text = String::from_utf8_lossy(&content);
                let private_bytes = sum_fields(&text, &private_fields);
                let mapped_bytes = sum_fields(&text, &[shared_field]);
                if private_bytes != 0 || mapped_bytes != 0 {
                    total_private_bytes += private_bytes;
                    total_mapped_bytes += mapped_bytes;
                    break;
                }
            }
        }
        let tmpfs_bytes = rustix::fs::fstatvfs(&self.shared_memory_directory)
            .map_or(0, |stats| (stats.f_blocks - stats.f_bfree) * stats.f_frsize);
        total_private_bytes + total_mapped_bytes.max(tmpfs_bytes)
    }

    /// Returns the size of the unlinked files that the command holds open.
    pub fn measure_deleted_file_bytes(&self) -> u64 {
        let mut bytes_by_inode = HashMap::new();
        for thread in self.list_threads_by_process().filter_map(Iterator::last) {
            for fd in list_readable_entries(&thread.join("fd")) {
                if let Ok(metadata) = fs::metadata(fd.path())
                    && metadata.is_file()
                    && metadata.nlink() == 0
                {
                    bytes_by_inode.insert(metadata.ino(), get_allocated_bytes(&metadata));
                }
            }
        }
        bytes_by_inode.values().sum()
    }
}

/// Sums the lines of `text` that have one of `field_names`, such as `RssAnon:   12 kB`. Returns bytes.
fn sum_fields(text: &str, field_names: &[&str]) -> u64 {
    let kibibytes: u64 = text
        .lines()
        .filter_map(|line| line.split_once(':'))
        .filter(|(name, _)| field_names.contains(name))
        .filter_map(|(_, value)| value.split_whitespace().next()?.parse::<u64>().ok())
        .sum();
    kibibytes << 10
}
