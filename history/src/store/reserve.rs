//! Disk space that history allocates in advance and releases once the disk is full. An undo needs
//! to write to the journal, and to the Hub's database if that is on the same disk.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};

use ara_proto::limits::MIB;
use rustix::fs::FallocateFlags;

const RESERVE_BYTES: u64 = 16 * MIB as u64;
/// Exceeds the reserve, so that large blobs cannot use up a released reserve.
pub(super) const FULL_DISK_FREE_BYTES: u64 = RESERVE_BYTES + 8 * MIB as u64;

pub(crate) fn get_free_bytes(directory: &Path) -> io::Result<u64> {
    let volume = rustix::fs::statvfs(directory)?;
    Ok(volume.f_bavail.saturating_mul(volume.f_frsize))
}

pub(super) fn is_disk_full(directory: &Path) -> io::Result<bool> {
    Ok(get_free_bytes(directory)? < FULL_DISK_FREE_BYTES)
}

/// Both operations are best effort: history works without a reserve until the disk is full.
pub(crate) struct DiskReserve {
    directory: PathBuf,
}

impl DiskReserve {
    pub fn new(directory: &Path) -> Self {
        Self {
            directory: directory.to_owned(),
        }
    }

    /// Allocates the reserve, unless it exists or would fill the disk.
    pub fn allocate(&self) {
        let path = self.get_path();
        if !path.exists()
            && let Ok(free_bytes) = get_free_bytes(&self.directory)
            && free_bytes > FULL_DISK_FREE_BYTES + RESERVE_BYTES
            && let Ok(file) = File::create(path)
        {
            let _ = rustix::fs::fallocate(file, FallocateFlags::empty(), 0, RESERVE_BYTES);
        }
    }

    /// Returns whether the disk was full.
    pub fn release_if_disk_is_full(&self) -> bool {
        let is_full = is_disk_full(&self.directory).unwrap_or(false);
        if is_full {
            let _ = fs::remove_file(self.get_path());
        }
        is_full
    }

    fn get_path(&self) -> PathBuf {
        self.directory.join("reserve")
    }
}
