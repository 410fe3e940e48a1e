//! Resolves the path arguments of a blocked system call as its caller would, into open descriptors.

use std::ffi::{OsStr, OsString};
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::{fs, io};

use libc::{AT_EMPTY_PATH, AT_FDCWD, AT_SYMLINK_NOFOLLOW, c_int};
use rustix::fs::{AtFlags, CWD, FileType, Mode, OFlags, PROC_SUPER_MAGIC, openat};
use rustix::io::Errno;

use super::notification::Notification;
use crate::usage::get_proc_fd_path;

/// The number of symbolic links that the kernel follows for one path.
const MAX_SYMLINKS: usize = 40;
const PATH_FLAGS: OFlags = OFlags::PATH.union(OFlags::CLOEXEC);
/// Paths that would refer to the supervisor, each with its equivalent in the caller's `/proc` directory.
const SELF_ALIASES: [(&str, &str); 3] = [
    ("/proc/self", ""),
    ("/proc/thread-self", ""),
    ("/dev/fd", "fd"),
];

/// A name in an open directory. The descriptor ensures that a check and the later use refer to the same directory.
pub struct PathEntry {
    pub directory: OwnedFd,
    pub name: OsString,
}

impl PathEntry {
    pub fn get_real_path(&self) -> io::Result<PathBuf> {
        let path = get_real_path(&self.directory)?.join(&self.name);
        Ok(path.components().collect())
    }

    pub fn get_file_type(&self) -> io::Result<FileType> {
        let stat = rustix::fs::statat(&self.directory, &self.name, AtFlags::SYMLINK_NOFOLLOW)?;
        Ok(FileType::from_raw_mode(stat.st_mode))
    }
}

pub enum ResolvedPath {
    Existing(OwnedFd),
    Missing(PathEntry),
}

pub fn get_real_path(file: &OwnedFd) -> io::Result<PathBuf> {
    fs::read_link(get_proc_fd_path(file))
}

pub fn get_file_type(file: &OwnedFd) -> io::Result<FileType> {
    Ok(FileType::from_raw_mode(rustix::fs::fstat(file)?.st_mode))
}

impl Notification {
    /// Resolves the parent directory of the path at `path_address`. The last component is not followed, and need
    /// not exist.
    pub fn resolve_entry(&self, directory_fd: c_int, path_address: u64) -> io::Result<PathEntry> {
        self.open_parent(&self.read_path(path_address)?, || {
            self.open_caller_fd(directory_fd)
        })
    }

    /// Resolves the path at `path_address`, including its last component. `flags` are those of the `*at` calls.
    pub fn resolve_path(
        &self,
        directory_fd: c_int,
        path_address: u64,
        flags: c_int,
    ) -> io::Result<ResolvedPath> {
        let path = self.read_path(path_address)?;
        if path.is_empty() && flags & AT_EMPTY_PATH != 0 {
            return self
                .open_file(directory_fd, 0, 0)
                .map(ResolvedPath::Existing);
        }
        let mut entry = self.open_parent(&path, || self.open_caller_fd(directory_fd))?;
        for _ in 0..MAX_SYMLINKS {
            let file = match openat(
                &entry.directory,
                &entry.name,
                PATH_FLAGS | OFlags::NOFOLLOW,
                Mode::empty(),
            ) {
                Err(Errno::NOENT) => return Ok(ResolvedPath::Missing(entry)),
                result => result?,
            };
            if flags & AT_SYMLINK_NOFOLLOW != 0 || !get_file_type(&file)?.is_symlink() {
                return Ok(ResolvedPath::Existing(file));
            }
            if rustix::fs::fstatfs(&entry.directory)
                .is_ok_and(|stats| stats.f_type == PROC_SUPER_MAGIC)
            {
                return follow_proc_link(&entry).map(ResolvedPath::Existing);
            }
            let target = rustix::fs::readlinkat(&file, "", Vec::new())?;
            entry =
                self.open_parent(OsStr::from_bytes(target.as_bytes()), || Ok(entry.directory))?;
        }
        Err(Errno::LOOP.into())
    }

    /// Opens the existing file at `path_address` with `O_PATH`. A null address refers to `directory_fd` itself.
    pub fn open_file(
        &self,
        directory_fd: c_int,
        path_address: u64,
        flags: c_int,
    ) -> io::Result<OwnedFd> {
        if path_address == 0 {
            let file = self.open_caller_fd(directory_fd)?;
            self.check_still_pending()?;
            return Ok(file);
        }
        match self.resolve_path(directory_fd, path_address, flags)? {
            ResolvedPath::Existing(file) => Ok(file),
            ResolvedPath::Missing(_) => Err(Errno::NOENT.into()),
        }
    }

    /// Opens the caller's descriptor `fd`, or its working directory for `AT_FDCWD`.
    fn open_caller_fd(&self, fd: c_int) -> io::Result<OwnedFd> {
        let link = match fd {
            AT_FDCWD => self.get_proc_path("cwd"),
            _ => self.get_proc_path(format!("fd/{fd}")),
        };
        match rustix::fs::open(link, PATH_FLAGS, Mode::empty()) {
            Err(Errno::NOENT) => Err(Errno::BADF.into()),
            result => Ok(result?),
        }
    }

    /// Opens the parent directory of `path`. A relative `path` starts at the result of `open_base`.
    fn open_parent(
        &self,
        path: &OsStr,
        open_base: impl FnOnce() -> io::Result<OwnedFd>,
    ) -> io::Result<PathEntry> {
        if path.is_empty() {
            return Err(Errno::NOENT.into());
        }
        let (parent, name) = split_last_component(path);
        let flags = PATH_FLAGS | OFlags::DIRECTORY;
        let directory = if parent.is_absolute() {
            openat(CWD, self.translate_self_alias(parent), flags, Mode::empty())?
        } else if parent.as_os_str().is_empty() {
            open_base()?
        } else {
            openat(open_base()?, parent, flags, Mode::empty())?
        };
        self.check_still_pending()?;
        let name = if name.is_empty() {
            ".".into()
        } else {
            name.to_owned()
        };
        Ok(PathEntry { directory, name })
    }

    fn translate_self_alias(&self, path: &Path) -> PathBuf {
        for (alias, proc_name) in SELF_ALIASES {
            if let Ok(suffix) = path.strip_prefix(alias) {
                return self.get_proc_path(proc_name).join(suffix);
            }
        }
        path.to_owned()
    }
}

/// Splits `path` before its last component. Trailing slashes stay with the component, because they require it to
/// be a directory.
fn split_last_component(path: &OsStr) -> (&Path, &OsStr) {
    let bytes = path.as_bytes();
    let name_start = match bytes.iter().rposition(|byte| *byte != b'/') {
        Some(name_end) => {
            let separator = bytes[..name_end].iter().rposition(|byte| *byte == b'/');
            separator.map_or(0, |index| index + 1)
        }
        None => bytes.len(),
    };
    let (parent, name) = bytes.split_at(name_start);
    (
        Path::new(OsStr::from_bytes(parent)),
        OsStr::from_bytes(name),
    )
}

/// Follows a link in `/proc`, which only the kernel can resolve. Denies the supervisor's own links, because they
/// lead out of the sandbox.
fn follow_proc_link(link: &PathEntry) -> io::Result<OwnedFd> {
    let directory_path = get_real_path(&link.directory)?;
    // The components are `/`, `proc` and the id of the link's process or thread.
    if let Some(pid) = directory_path.iter().nth(2)
        && Path::new("/proc/self/task").join(pid).exists()
    {
        return Err(Errno::ACCESS.into());
    }
    Ok(openat(
        &link.directory,
        &link.name,
        PATH_FLAGS,
        Mode::empty(),
    )?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn trailing_slashes_stay_with_the_last_component() {
        for (path, expected_parent, expected_name) in [
            ("a", "", "a"),
            ("/a/b", "/a/", "b"),
            ("a/b//", "a/", "b//"),
            ("/", "/", ""),
        ] {
            let (parent, name) = split_last_component(OsStr::new(path));
            assert_eq!(parent.as_os_str(), expected_parent, "{path}");
            assert_eq!(name, expected_name, "{path}");
        }
    }
}
