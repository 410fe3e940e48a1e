//! The disk usage of directories, measured no more often than necessary.

use std::collections::HashSet;
use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::fs::{Mode, OFlags};
use serde::{Deserialize, Serialize};

use super::{get_proc_fd_path, list_readable_entries};
use crate::error::{IoContext, Result};

/// The size charged for an empty file, because a file system can also run out of inodes.
const MIN_ENTRY_BYTES: u64 = 4096;
/// The maximum depth of a walk, which holds two descriptors per level.
const MAX_DEPTH: usize = 256;
/// The size charged for a tree deeper than [`MAX_DEPTH`]. It exceeds any limit.
const UNMEASURABLE_BYTES: u64 = 1 << 56;
/// The number of entries that is cheap to walk. Each further entry extends the interval between two walks.
const CHEAP_WALK_ENTRY_COUNT: u32 = 2000;
const EXTRA_INTERVAL_PER_ENTRY: Duration = Duration::from_micros(50);

#[derive(Clone, Copy, Default, Serialize, Deserialize)]
pub struct DiskUsage {
    pub bytes: u64,
    entry_count: u32,
}

pub fn get_allocated_bytes(metadata: &Metadata) -> u64 {
    (metadata.blocks() * 512).max(MIN_ENTRY_BYTES)
}

impl DiskUsage {
    /// Walks `directories`. Counts a file with several hard links once, and skips entries that disappear.
    pub fn measure(directories: &[PathBuf]) -> Self {
        let mut usage = Self::default();
        let mut visited_inodes = HashSet::new();
        for directory in directories {
            usage.add_directory(directory, 0, &mut visited_inodes);
        }
        usage
    }

    fn add_directory(
        &mut self,
        path: &Path,
        depth: usize,
        visited_inodes: &mut HashSet<(u64, u64)>,
    ) {
        if depth == MAX_DEPTH {
            self.bytes = self.bytes.max(UNMEASURABLE_BYTES);
            return;
        }
        let flags = OFlags::DIRECTORY | OFlags::NOFOLLOW | OFlags::CLOEXEC;
        let Ok(directory) = rustix::fs::open(path, flags, Mode::empty()) else {
            return;
        };
        for entry in list_readable_entries(&get_proc_fd_path(&directory)) {
            let Ok(metadata) = entry.metadata() else {
                continue;
            };
            self.entry_count = self.entry_count.saturating_add(1);
            if metadata.nlink() <= 1 || visited_inodes.insert((metadata.dev(), metadata.ino())) {
                self.bytes += get_allocated_bytes(&metadata);
                if metadata.is_dir() {
                    self.add_directory(&entry.path(), depth + 1, visited_inodes);
                }
            }
        }
    }
}

/// The result of the last walk, and the change in the file system's free space since then.
#[derive(Default)]
pub struct DiskUsageEstimate {
    last_walk: Option<(Instant, DiskUsage)>,
    free_bytes: u64,
    /// The total decrease in free space since the last walk, whichever process caused it.
    allocated_since_walk: u64,
}

impl DiskUsageEstimate {
    /// Returns the bytes in use. Calls `walk` if the last result is too old, which takes at least `min_interval`,
    /// or if the free space of the file system at `directory` shows that usage may have reached `limit_bytes`.
    pub fn refresh(
        &mut self,
        directory: &Path,
        limit_bytes: u64,
        min_interval: Duration,
        walk: impl FnOnce() -> Result<DiskUsage>,
    ) -> Result<u64> {
        let stats =
            rustix::fs::statvfs(directory).path_context("read the free space of", directory)?;
        let free_bytes = stats.f_bfree * stats.f_frsize;
        self.allocated_since_walk += self.free_bytes.saturating_sub(free_bytes);
        self.free_bytes = free_bytes;

        if let Some((walked_at, usage)) = self.last_walk {
            let extra_entry_count = usage.entry_count.saturating_sub(CHEAP_WALK_ENTRY_COUNT);
            let interval = min_interval + EXTRA_INTERVAL_PER_ENTRY * extra_entry_count;
            if walked_at.elapsed() < interval
                && usage.bytes + self.allocated_since_walk < limit_bytes
            {
                return Ok(usage.bytes);
            }
        }
        let usage = walk()?;
        self.last_walk = Some((Instant::now(), usage));
        self.allocated_since_walk = 0;
        Ok(usage.bytes)
    }
}

#[cfg(all(test, target_os = "linux"))]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn each_file_inside_the_directories_is_counted_once() {
        let inside = tempfile::tempdir().unwrap();
        let outside = tempfile::tempdir().unwrap();
        let root = inside.path();
        fs::create_dir(root.join("sub")).unwrap();
        fs::write(root.join("sub/file"), vec![1; 1 << 20]).unwrap();
        fs::hard_link(root.join("sub/file"), root.join("hard-link")).unwrap();
        fs::copy(root.join("hard-link"), outside.path().join("copy")).unwrap();
        std::os::unix::fs::symlink(outside.path(), root.join("symlink")).unwrap();
        let usage = DiskUsage::measure(&[root.to_owned(), root.join("sub")]);
        assert_eq!(usage.bytes >> 20, 1);
    }

    #[test]
    fn tree_deeper_than_max_depth_exceeds_any_limit() {
        let root = tempfile::tempdir().unwrap();
        fs::create_dir_all(root.path().join("d/".repeat(MAX_DEPTH))).unwrap();
        assert!(DiskUsage::measure(&[root.path().to_owned()]).bytes >= UNMEASURABLE_BYTES);
    }
}
