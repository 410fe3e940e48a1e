//! Bounded reads of paths that a sandboxed command may have replaced with a FIFO or a huge file.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

const MAX_METADATA_BYTES: u64 = 1 << 20;

/// Reads the first `max_bytes` of `file`. Returns `None` unless it is a regular file.
///
/// A read error ends the content early, as it does when git reads an ignore file.
pub fn read_regular_file(file: File, max_bytes: u64) -> Option<Vec<u8>> {
    if !file.metadata().ok()?.is_file() {
        return None;
    }
    let mut content = Vec::new();
    let _ = file.take(max_bytes).read_to_end(&mut content);
    Some(content)
}

/// Reads a text file such as `HEAD` or `commondir`. Returns `None` unless `path` is a regular
/// file, not a symlink, of less than 1 MiB.
pub fn read_metadata_file(path: &Path) -> Option<String> {
    let metadata = path.symlink_metadata().ok()?;
    if !metadata.is_file() || metadata.len() >= MAX_METADATA_BYTES {
        return None;
    }
    String::from_utf8(read_binary_file(path, MAX_METADATA_BYTES)?).ok()
}

/// Reads at most `max_bytes` of `path`. Returns `None` unless it is a regular file, not a symlink.
pub(crate) fn read_binary_file(path: &Path, max_bytes: u64) -> Option<Vec<u8>> {
    read_regular_file(open_nonblocking(path, OFlags::NOFOLLOW)?, max_bytes)
}

/// Opens `path` for reading, without blocking if it is a FIFO.
pub(crate) fn open_nonblocking(path: &Path, extra_flags: OFlags) -> Option<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY | extra_flags;
    let descriptor = rustix::fs::open(path, flags, Mode::empty()).ok()?;
    Some(File::from(descriptor))
}
