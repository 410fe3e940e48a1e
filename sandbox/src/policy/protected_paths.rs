//! Paths that a command must not modify, matched by name whether or not they exist.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use super::{RepositoryPattern, is_within_any};
use crate::error::{IoContext, Result};

/// Paths protected by name. Landlock cannot match names, so on Linux the supervisor checks each file
/// modification and performs it on the command's behalf.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ProtectedPaths {
    /// Protected paths, including their descendants.
    pub paths: Vec<PathBuf>,
    /// The directory in which `repository_pattern` applies.
    pub root: PathBuf,
    pub repository_pattern: RepositoryPattern,
    /// Directories under `root` in which `repository_pattern` does not apply.
    pub excluded_directories: Vec<PathBuf>,
    pub partially_writable: Option<PartiallyWritableDir>,
    /// Whether the command may create a repository, which is then exempt from protection.
    pub allow_new_repositories: bool,
    /// The file that lists the metadata directory of each new repository, before that directory is created.
    /// Entries are NUL-terminated. The commands of a workspace share one log.
    pub new_repository_log: PathBuf,
}

/// A directory that is writable only so that some of its entries can be. The rest of it is protected.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct PartiallyWritableDir {
    pub directory: PathBuf,
    /// The only entry that may be created and removed.
    pub writable_file: PathBuf,
    /// Subdirectories whose contents may change.
    pub writable_subdirectories: Vec<PathBuf>,
}

impl PartiallyWritableDir {
    fn protects(&self, path: &Path) -> bool {
        let is_in_writable_subdirectory = self
            .writable_subdirectories
            .iter()
            .any(|subdirectory| path != subdirectory && path.starts_with(subdirectory));
        path.starts_with(&self.directory)
            && path != self.writable_file
            && !is_in_writable_subdirectory
    }
}

impl ProtectedPaths {
    pub fn protects(&self, path: &Path, is_directory: bool) -> bool {
        if self
            .paths
            .iter()
            .any(|prefix| starts_with_ignoring_case(path, prefix))
        {
            return true;
        }
        if let Some(directory) = &self.partially_writable
            && directory.protects(path)
        {
            return true;
        }
        self.strip_pattern_root(path).is_some_and(|relative_path| {
            self.repository_pattern
                .matches(relative_path, || is_directory)
        })
    }

    /// Returns `path` relative to `root`, or `None` if `repository_pattern` does not apply at `path`.
    pub(crate) fn strip_pattern_root<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        let relative_path = path.strip_prefix(&self.root).ok()?;
        if is_within_any(path, &self.excluded_directories) {
            return None;
        }
        Some(relative_path)
    }

    pub(crate) fn read_new_repositories(&self) -> Result<Vec<PathBuf>> {
        let log =
            fs::read(&self.new_repository_log).path_context("read", &self.new_repository_log)?;
        let entries = log
            .split(|byte| *byte == 0)
            .filter(|entry| !entry.is_empty());
        Ok(entries
            .map(|entry| OsStr::from_bytes(entry).into())
            .collect())
    }
}

fn starts_with_ignoring_case(path: &Path, prefix: &Path) -> bool {
    let mut components = path.iter();
    prefix.iter().all(|expected| {
        components
            .next()
            .is_some_and(|component| component.eq_ignore_ascii_case(expected))
    })
}
