//! Copies a file between directories, sharing its storage where the volume supports that.

use std::io;
use std::os::fd::OwnedFd;

use rustix::fs::{self as sys, AtFlags};

use super::syscall::{create_file, open_file, stat_descriptor, to_mode};
use crate::stat::StatFingerprint;

/// Clones or copies `name` from `source_directory` to `target_directory`. Returns `false`, and
/// leaves no copy, unless the source still has `expected_fingerprint` afterwards.
pub(crate) fn clone_file(
    source_directory: &OwnedFd,
    target_directory: &OwnedFd,
    name: &[u8],
    expected_fingerprint: StatFingerprint,
) -> io::Result<bool> {
    let Some(mut source) = open_file(source_directory, name)? else {
        return Ok(false);
    };
    #[cfg(target_os = "macos")]
    let is_cloned =
        sys::fclonefileat(&source, target_directory, name, sys::CloneFlags::empty()).is_ok();
    #[cfg(not(target_os = "macos"))]
    let is_cloned = false;

    let mut copy = None;
    if !is_cloned {
        let target = copy.insert(create_file(target_directory, name)?);
        // On Linux this shares extents if the file system can.
        io::copy(&mut source, target)?;
    }
    let stat = stat_descriptor(&source)?;
    if stat.fingerprint != expected_fingerprint {
        sys::unlinkat(target_directory, name, AtFlags::empty())?;
        return Ok(false);
    }
    if let Some(target) = copy {
        // Preserve the mtime as a clone does, because build tools compare mtimes.
        target.set_modified(source.metadata()?.modified()?)?;
        sys::fchmod(target, to_mode(stat.mode))?;
    }
    Ok(true)
}
