//! Opens files in directories that a running command may be changing.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{Mode, OFlags};

/// Opens `path` for reading, and fails if any component is a symbolic link: a command may have
/// created one since the path was checked. Does not block on a FIFO.
pub fn open_without_symlinks(path: &Path) -> io::Result<File> {
    let flags = OFlags::RDONLY | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
    #[cfg(target_os = "linux")]
    let file = rustix::fs::openat2(
        rustix::fs::CWD,
        path,
        flags,
        Mode::empty(),
        rustix::fs::ResolveFlags::NO_SYMLINKS,
    );
    #[cfg(target_os = "macos")]
    let file = rustix::fs::open(
        path,
        flags | OFlags::from_bits_retain(libc::O_NOFOLLOW_ANY as u32),
        Mode::empty(),
    );
    Ok(file?.into())
}
