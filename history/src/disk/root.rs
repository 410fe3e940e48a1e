//! The root directory of a workspace.

use std::collections::HashMap;
use std::fs::{self, Permissions};
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::error::{PathContext, Result};
use super::syscall::{is_readable, list_names, open_directory, stat_at};
use crate::path::RelPath;
use crate::stat::Stat;

/// Whether names that differ in case or Unicode normalization can refer to one file.
const MAY_FOLD_NAMES: bool = cfg!(target_os = "macos");

pub(crate) struct Root {
    /// The canonical path. It is reopened for each operation, because a user can replace the
    /// directory, for example with a fresh clone.
    pub path: PathBuf,
    /// Whether the states that are read have extended attributes. A copy of the files lacks them,
    /// which must not look like their removal.
    pub tracks_attributes: bool,
    initial_permissions: Permissions,
    /// The modes of the directories that are temporarily unlocked.
    pub(super) locked_modes: Mutex<HashMap<RelPath, u32>>,
}

impl Root {
    pub fn open(path: &Path) -> Result<Self> {
        let path = path.canonicalize().with_path(path.display())?;
        let initial_permissions = fs::metadata(&path).with_path(path.display())?.permissions();
        Ok(Self {
            path,
            tracks_attributes: false,
            initial_permissions,
            locked_modes: Mutex::default(),
        })
    }

    /// Resets the root's mode if a command has locked its owner out. History does not track that
    /// mode, and could read nothing.
    pub fn restore_owner_access(&self) {
        let required_bits = self.initial_permissions.mode() & 0o700;
        if fs::metadata(&self.path)
            .is_ok_and(|metadata| metadata.permissions().mode() & required_bits != required_bits)
        {
            // If this fails, so does the next access, with a better error.
            let _ = fs::set_permissions(&self.path, self.initial_permissions.clone());
        }
    }

    /// Returns `None` if `path` is missing, or is a socket, FIFO or device.
    pub fn stat_path(&self, path: &RelPath) -> Result<Option<Stat>> {
        let Some(parent) = self.open_parent(path).with_path(path)? else {
            return Ok(None);
        };
        let name = if path.is_root() {
            b"."
        } else {
            path.file_name()
        };
        stat_at(parent, name).with_path(path)
    }

    /// Returns whether this process can read `path`, which has `stat`.
    pub fn is_readable(&self, path: &RelPath, stat: &Stat) -> bool {
        matches!(self.open_parent(path), Ok(Some(parent)) if is_readable(&parent, path.file_name(), stat))
    }

    /// Returns `None` if `path` is not a directory, or if any of its components is a symlink.
    pub fn open_directory(&self, path: &RelPath) -> io::Result<Option<OwnedFd>> {
        let root_path = self.path.as_os_str().as_bytes();
        let Some(mut directory) = open_directory(rustix::fs::CWD, root_path)? else {
            let message = format!("the directory `{}` no longer exists", self.path.display());
            return Err(io::Error::other(message));
        };
        for name in path.components() {
            let Some(child) = open_directory(&directory, name)? else {
                return Ok(None);
            };
            directory = child;
        }
        Ok(Some(directory))
    }

    pub fn open_parent(&self, path: &RelPath) -> io::Result<Option<OwnedFd>> {
        self.open_directory(&path.parent().unwrap_or_default())
    }

    /// Returns the sorted names in `path`, or none if it is not a directory.
    pub fn list_directory(&self, path: &RelPath) -> Result<Vec<Box<[u8]>>> {
        let Some(directory) = self.open_directory(path).with_path(path)? else {
            return Ok(Vec::new());
        };
        list_names(&directory, |_, _| true).with_path(path)
    }

    /// Returns `path` with the case and Unicode normalization that it has on disk.
    pub fn get_on_disk_spelling(&self, path: &RelPath) -> RelPath {
        if !MAY_FOLD_NAMES {
            return path.clone();
        }
        let absolute_path = self.path.join(path.as_path());
        if absolute_path.is_symlink() {
            let parent = self.get_on_disk_spelling(&path.parent().unwrap_or_default());
            return parent.join(path.file_name());
        }
        if let Ok(canonical_path) = absolute_path.canonicalize()
            && let Ok(relative_path) = canonical_path.strip_prefix(&self.path)
        {
            return RelPath::new(relative_path.as_os_str().as_bytes());
        }
        path.clone()
    }

    /// Returns whether `path` refers to an entry whose name on disk is spelled differently.
    pub(super) fn has_different_spelling(&self, path: &RelPath) -> bool {
        MAY_FOLD_NAMES && self.get_on_disk_spelling(path) != *path
    }
}
