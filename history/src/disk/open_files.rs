//! Tells whether any process has a file open for writing.

use std::os::fd::OwnedFd;

use super::root::Root;
use super::syscall::open_file;
use crate::path::RelPath;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum OpenState {
    #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
    Closed,
    Open,
    /// The file is missing, belongs to another user, or is on a file system without leases.
    Unknown,
}

impl Root {
    pub fn get_open_state(&self, path: &RelPath) -> OpenState {
        match self.open_parent(path) {
            Ok(Some(parent)) => get_open_state_at(&parent, path.file_name()),
            _ => OpenState::Unknown,
        }
    }
}

pub(super) fn get_open_state_at(parent: &OwnedFd, name: &[u8]) -> OpenState {
    match open_file(parent, name) {
        Ok(Some(file)) => probe_lease(&file),
        _ => OpenState::Unknown,
    }
}

#[cfg(target_os = "linux")]
impl Root {
    /// Returns those of `paths` that a process has open for writing.
    pub fn list_open_files(&self, mut paths: Vec<RelPath>) -> Vec<RelPath> {
        paths.retain(|path| self.get_open_state(path) == OpenState::Open);
        paths
    }
}

/// The kernel refuses a read lease while any descriptor or mapping of `file` is writable.
#[cfg(target_os = "linux")]
#[allow(unsafe_code)]
fn probe_lease(file: &std::fs::File) -> OpenState {
    use std::os::fd::AsRawFd;

    const F_SETSIG: libc::c_int = 10;
    /// NFS, CIFS and SMB2 also refuse a lease that their server has not delegated.
    const NETWORK_FILE_SYSTEMS: [u32; 3] = [0x6969, 0xff53_4d42, 0xfe53_4d42];

    let call_fcntl = |command, argument: libc::c_int| {
        // SAFETY: both commands take an integer, and `file` is open.
        match unsafe { libc::fcntl(file.as_raw_fd(), command, argument) } {
            0 => Ok(()),
            _ => Err(std::io::Error::last_os_error()),
        }
    };
    // A writer that breaks the lease would otherwise cause `SIGIO`, which terminates the process.
    let result = call_fcntl(F_SETSIG, libc::SIGURG)
        .and_then(|()| call_fcntl(libc::F_SETLEASE, libc::F_RDLCK));
    match result {
        Ok(()) => {
            // Closing `file` is not enough if a concurrent fork has inherited it.
            let _ = call_fcntl(libc::F_SETLEASE, libc::F_UNLCK);
            OpenState::Closed
        }
        Err(error) if error.kind() == std::io::ErrorKind::WouldBlock => {
            match rustix::fs::fstatfs(file) {
                Ok(stats) if !NETWORK_FILE_SYSTEMS.contains(&(stats.f_type as u32)) => {
                    OpenState::Open
                }
                _ => OpenState::Unknown,
            }
        }
        Err(_) => OpenState::Unknown,
    }
}

/// Only Linux has a probe that is cheap enough for single files.
#[cfg(not(target_os = "linux"))]
fn probe_lease(_file: &std::fs::File) -> OpenState {
    OpenState::Unknown
}

#[cfg(not(target_os = "linux"))]
impl Root {
    /// Returns those of `paths` that a process of this user has open for writing.
    pub fn list_open_files(&self, mut paths: Vec<RelPath>) -> Vec<RelPath> {
        if paths.is_empty() {
            return paths;
        }
        let user_id = rustix::process::geteuid().as_raw().to_string();
        let output = std::process::Command::new("/usr/sbin/lsof")
            .args(["-nPw", "-Ffan", "-u", &user_id])
            // In the C locale, `lsof` escapes every name that is not ASCII.
            .env("LC_ALL", "en_US.UTF-8")
            .output();
        let stdout = output.map(|output| output.stdout).unwrap_or_default();
        let open_paths = parse_lsof_writable_paths(&stdout);
        paths.retain(|path| open_paths.contains(self.path.join(path.as_path()).as_path()));
        paths
    }
}

/// Parses `lsof -Ffan`, which prints each descriptor as `fNUMBER`, `aACCESS` and `nPATH` lines.
#[cfg(any(not(target_os = "linux"), test))]
fn parse_lsof_writable_paths(output: &[u8]) -> std::collections::HashSet<&std::path::Path> {
    use std::os::unix::ffi::OsStrExt;

    let mut paths = std::collections::HashSet::new();
    let mut is_writable = false;
    for line in output.split(|byte| *byte == b'\n') {
        match line {
            [b'f', ..] => is_writable = false,
            [b'a', access @ ..] => is_writable = matches!(access, b"w" | b"u"),
            [b'n', path @ ..] if is_writable => {
                paths.insert(std::ffi::OsStr::from_bytes(path).as_ref());
            }
            _ => {}
        }
    }
    paths
}

#[cfg(test)]
mod tests {
    use std::path::Path;

    use super::*;

    #[test]
    fn only_writable_descriptors_are_parsed_from_lsof() {
        let output =
            b"p12\nfcwd\na \nn/p\nf3\nau\nn/p/dev.db\nf4\nar\nn/p/a\nf5\naw\nn/p/a b\nf6\nn/p/c\n";
        let expected = ["/p/dev.db", "/p/a b"].map(Path::new);
        assert_eq!(parse_lsof_writable_paths(output), expected.into());
    }
}
