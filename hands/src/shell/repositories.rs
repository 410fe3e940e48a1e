//! Repositories inside the project: those that history does not track, and those that a command has
//! just created.

use std::collections::HashMap;
use std::fs;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Weak};

use ara_git::{EXECUTABLE_CONFIG_NAMES, NESTED_REPOSITORY_DIRECTORIES, REF_DIRECTORIES};
use ara_history::ExcludedPath;
use ara_proto::Result;
use ara_sandbox::RepositoryPattern;
use parking_lot::Mutex;

use super::write_set::WriteSet;
use crate::io_context::IoContext;

/// Describes git's executable configuration to the sandbox, which knows nothing of git.
pub fn build_git_pattern() -> RepositoryPattern {
    RepositoryPattern {
        metadata_name: ".git".to_owned(),
        protected_names: EXECUTABLE_CONFIG_NAMES.map(str::to_owned).into(),
        nested_repository_directories: NESTED_REPOSITORY_DIRECTORIES.map(str::to_owned).into(),
        data_directories: REF_DIRECTORIES.map(str::to_owned).into(),
    }
}

/// The repositories in each directory that has a `CACHEDIR.TAG`. Any command can tag a directory
/// that holds a person's repositories, so each is searched once, when history first excludes it.
#[derive(Default)]
pub struct CachedRepositories(Mutex<HashMap<PathBuf, Vec<PathBuf>>>);

impl CachedRepositories {
    /// Lists each `.git` that the command could write and that history could not restore.
    pub fn find_writable(
        &self,
        write_set: &WriteSet,
        excluded_paths: &[ExcludedPath],
    ) -> Vec<PathBuf> {
        let mut by_directory = self.0.lock();
        // An entry is kept only while its directory stays excluded.
        let mut previous: HashMap<_, _> = by_directory
            .extract_if(|directory, _| directory.starts_with(&write_set.root))
            .collect();
        let mut git_paths = Vec::new();
        for directory in write_set.list_writable_exclusions(excluded_paths) {
            git_paths.push(directory.join(".git"));
            let repositories = if let Some(repositories) = previous.remove(&directory) {
                repositories
            } else if directory.join("CACHEDIR.TAG").symlink_metadata().is_ok() {
                build_git_pattern().find_repositories(&directory)
            } else {
                continue;
            };
            git_paths.extend_from_slice(&repositories);
            by_directory.insert(directory, repositories);
        }
        git_paths.retain(|path| path.symlink_metadata().is_ok());
        git_paths
    }
}

/// The file in which the sandbox lists the repositories that agents' commands create. History may
/// attribute one command's changes to a concurrent one, so it is cleared only when none is running.
pub struct NewRepositoryLog {
    path: PathBuf,
    guards: Mutex<Weak<()>>,
}

/// Prevents the log from being cleared.
pub struct LogGuard {
    _reference: Arc<()>,
}

impl NewRepositoryLog {
    pub fn new(path: PathBuf) -> Self {
        Self {
            path,
            guards: Mutex::default(),
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Clears the log unless another guard exists, and returns a guard.
    pub fn retain_entries(&self) -> Result<LogGuard> {
        let mut guards = self.guards.lock();
        if let Some(reference) = guards.upgrade() {
            return Ok(LogGuard {
                _reference: reference,
            });
        }
        let is_empty = self
            .path
            .metadata()
            .is_ok_and(|metadata| metadata.len() == 0);
        if !is_empty {
            fs::write(&self.path, "").with_path("write", &self.path)?;
        }
        let reference = Arc::new(());
        *guards = Arc::downgrade(&reference);
        Ok(LogGuard {
            _reference: reference,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_sandbox_protects_the_same_git_paths_as_structured_commands() {
        let pattern = build_git_pattern();
        for path in [
            "a/.git",
            ".GIT/Config",
            "a/.git/hooks/x",
            ".git/commondir",
            ".git/index",
            ".git/refs/heads/config",
            ".git/modules/a/b/config",
            ".git/modules/a/logs/hooks",
            ".git/worktrees/a/config.worktree",
            ".gitignore",
        ] {
            let expected = ara_git::is_executable_config(Path::new(path), || false);
            assert_eq!(
                pattern.matches(Path::new(path), || false),
                expected,
                "{path}"
            );
        }
    }
}
