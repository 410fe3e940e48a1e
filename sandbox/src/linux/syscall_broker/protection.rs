//! Decides whether a file operation would modify one of a command's [`ProtectedPaths`].

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::path_resolution::PathEntry;
use crate::error::{IoContext, Result};
use crate::policy::{ProtectedPaths, is_within_any};

pub struct Protection {
    protected_paths: ProtectedPaths,
    new_repository_log: File,
    /// The metadata directories that this command has created, which are exempt from protection.
    created_repositories: Vec<PathBuf>,
}

impl Protection {
    /// Opens the log of new repositories. Call this before mounts or Landlock make that file inaccessible.
    pub fn new(protected_paths: &ProtectedPaths) -> Result<Self> {
        let log_path = &protected_paths.new_repository_log;
        Ok(Self {
            protected_paths: protected_paths.clone(),
            new_repository_log: File::options()
                .append(true)
                .open(log_path)
                .path_context("open", log_path)?,
            created_repositories: Vec::new(),
        })
    }

    /// Takes the lock that the brokers of a workspace share.
    pub fn lock(&mut self) -> io::Result<()> {
        self.new_repository_log.lock()
    }

    pub fn unlock(&mut self) -> io::Result<()> {
        self.new_repository_log.unlock()
    }

    fn is_in_created_repository(&self, path: &Path) -> bool {
        is_within_any(path, &self.created_repositories)
    }

    fn is_pattern_enforced(&self, path: &Path) -> bool {
        self.protected_paths.strip_pattern_root(path).is_some()
    }

    pub fn check_modifiable(&self, path: &Path, file_type: FileType) -> io::Result<()> {
        if !self.is_in_created_repository(path)
            && self.protected_paths.protects(path, file_type.is_dir())
        {
            return Err(Errno::ACCESS.into());
        }
        Ok(())
    }

    /// Checks that a directory may be created at `path`, and records it if it is a new repository.
    pub fn check_new_directory(&mut self, path: &Path) -> io::Result<()> {
        self.check_modifiable(path, FileType::Directory)?;
        let pattern = &self.protected_paths.repository_pattern;
        if !path
            .file_name()
            .is_some_and(|name| pattern.is_metadata_name(name))
        {
            return Ok(());
        }
        if self.protected_paths.allow_new_repositories {
            return self.record_created_repository(path.to_owned());
        }
        if self.is_pattern_enforced(path) {
            return Err(Errno::ACCESS.into());
        }
        Ok(())
    }

    /// Checks that an entry of `file_type` may be linked or renamed to or from `path`. Above a protected path or
    /// inside a metadata directory, such an entry could bring protected files with it.
    pub fn check_linkable(&self, path: &Path, file_type: FileType) -> io::Result<()> {
        // Check as a regular file, so that a metadata directory itself cannot be renamed or replaced.
        self.check_modifiable(path, FileType::RegularFile)?;
        let protected = &self.protected_paths;
        let is_above_protected_path = protected
            .paths
            .iter()
            .any(|descendant| descendant.starts_with(path));
        let is_in_metadata_directory =
            protected
                .strip_pattern_root(path)
                .is_some_and(|relative_path| {
                    relative_path
                        .iter()
                        .any(|name| protected.repository_pattern.is_metadata_name(name))
                });
        let can_have_children = file_type.is_dir() || file_type.is_symlink();
        if is_above_protected_path
            || (can_have_children
                && is_in_metadata_directory
                && !self.is_in_created_repository(path))
        {
            return Err(Errno::ACCESS.into());
        }
        Ok(())
    }

    pub fn record_created_repository(&mut self, metadata_path: PathBuf) -> io::Result<()> {
        let log_entry = [metadata_path.as_os_str().as_bytes(), b"\0"].concat();
        self.new_repository_log.write_all(&log_entry)?;
        self.created_repositories.push(metadata_path);
        Ok(())
    }

    /// Checks that `from` may be renamed to `to`. Returns the new paths of the command's own repositories that
    /// the rename would move.
    pub fn check_rename(&self, from: &PathEntry, to: &PathEntry) -> io::Result<Vec<PathBuf>> {
        let file_type = from.get_file_type()?;
        let old_path = from.get_real_path()?;
        let new_path = to.get_real_path()?;
        self.check_linkable(&old_path, file_type)?;
        self.check_linkable(&new_path, file_type)?;
        let is_enforced =
            self.is_pattern_enforced(&old_path) || self.is_pattern_enforced(&new_path);
        if !file_type.is_dir() || !is_enforced {
            return Ok(Vec::new());
        }
        let repositories = self
            .protected_paths
            .repository_pattern
            .find_repositories(&old_path);
        if !repositories
            .iter()
            .all(|path| self.is_in_created_repository(path))
        {
            // On `EXDEV`, `mv` falls back to copying, and each copied file is checked.
            let errno = if self.is_pattern_enforced(&old_path) {
                Errno::ACCESS
            } else {
                Errno::XDEV
            };
            return Err(errno.into());
        }
        Ok(repositories
            .iter()
            .filter_map(|path| Some(new_path.join(path.strip_prefix(&old_path).ok()?)))
            .collect())
    }
}
