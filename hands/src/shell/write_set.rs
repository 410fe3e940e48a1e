//! The part of the workspace that a command may write.

use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use ara_git::{PathKind, RepositoryLayout};
use ara_history::{ExcludedPath, FileOperation, RelPath};
use ara_proto::{Code, Error, Result, Scope};

use super::context::CommandContext;
use super::job::Job;
use super::recording::Recording;
use crate::io_context::IoContext;

const MAX_DECLARED_PATHS: usize = 256;

pub struct WriteSet {
    /// The directory of the live files or of the branch.
    pub root: PathBuf,
    /// Whether all of `root` is writable, except the paths that history excludes.
    pub is_whole_tree: bool,
    /// The paths in the `writes` argument.
    pub declared_paths: Vec<RelPath>,
    /// Whether a declared path is writable even if it is too large for history to store.
    pub may_discard_large_files: bool,
    /// Present if `root` is a linked worktree.
    pub worktree: Option<RepositoryLayout>,
    /// The declared paths that do not exist yet.
    missing_paths: Vec<(RelPath, PathKind)>,
}

impl WriteSet {
    pub fn new(context: &CommandContext, root: PathBuf, job: &Job) -> Result<Self> {
        let writes = job.run.writes.as_deref().unwrap_or_default();
        if writes.len() > MAX_DECLARED_PATHS {
            let message = format!(
                "`writes` must have at most {MAX_DECLARED_PATHS} paths, got {}",
                writes.len()
            );
            return Err(Error::new(Code::TooLarge, message)
                .at_argument("writes")
                .with_hint("Name their directories instead"));
        }
        let worktree = if context.project.is_cloud_sandbox() {
            None
        } else {
            RepositoryLayout::open_linked_worktree(&root)
        };
        let mut write_set = Self {
            root,
            is_whole_tree: job.run.writes.is_none() && context.caller.has_all_edit_scopes(),
            declared_paths: Vec::new(),
            may_discard_large_files: !context.caller.is_agent()
                || context.project.is_cloud_sandbox(),
            worktree,
            missing_paths: Vec::new(),
        };
        for path in writes {
            write_set
                .add_path(context, job, path)
                .map_err(|error| error.at_argument("writes"))?;
        }
        Ok(write_set)
    }

    fn add_path(&mut self, context: &CommandContext, job: &Job, input: &str) -> Result<()> {
        let path = context
            .project
            .history
            .resolve_path(context.branch, input)?;
        if path.is_root() {
            self.is_whole_tree = true;
            return require_all_edit_scopes(context, job);
        }
        context
            .permissions
            .check_write_in(&self.root, &path, job.command_name)?;

        let absolute_path = self.root.join(path.as_path());
        let exists = absolute_path.exists();
        let is_directory = if exists {
            absolute_path.is_dir()
        } else {
            input.ends_with('/') || absolute_path.extension().is_none()
        };
        // A directory can hold files of any class, and nothing is restored after a background
        // command.
        if job.run.background
            && is_directory
            && let Err(mut error) = require_all_edit_scopes(context, job)
        {
            error.hint.push(
                ", or name single files: in the background, a directory needs all \
                three edit scopes",
            );
            return Err(error);
        }
        if !exists {
            if input.contains('*') {
                let message = format!("`writes` must contain paths, but `{input}` is a pattern");
                return Err(Error::new(Code::BadArguments, message)
                    .with_hint("Name the directory that holds those files"));
            }
            self.missing_paths
                .push((path.clone(), PathKind::from_is_directory(is_directory)));
        }
        self.declared_paths.push(path);
        Ok(())
    }

    /// Returns whether the command may write nothing in the workspace.
    pub fn is_empty(&self) -> bool {
        !self.is_whole_tree && self.declared_paths.is_empty()
    }

    /// Returns whether `writes` names `directory`, or anything in it.
    pub fn declares_path_within(&self, directory: &RelPath) -> bool {
        self.declared_paths
            .iter()
            .any(|path| path.starts_with(directory))
    }

    /// Lists the paths that history excludes and that the command may write nevertheless.
    pub fn list_writable_exclusions(&self, excluded_paths: &[ExcludedPath]) -> Vec<PathBuf> {
        let writable = excluded_paths
            .iter()
            .filter(|excluded| self.may_write_excluded(excluded));
        writable
            .map(|excluded| self.root.join(excluded.path.as_path()))
            .collect()
    }

    /// Lists the paths that are read-only because a change to them could not be undone.
    pub fn list_read_only_exclusions<'a>(
        &self,
        excluded_paths: &'a [ExcludedPath],
    ) -> impl Iterator<Item = &'a ExcludedPath> {
        excluded_paths
            .iter()
            .filter(|excluded| !self.may_write_excluded(excluded))
    }

    fn may_write_excluded(&self, excluded: &ExcludedPath) -> bool {
        let is_denied_by_size = excluded.reason.is_size_limit() && !self.may_discard_large_files;
        excluded.is_cache() || (self.declares_path_within(&excluded.path) && !is_denied_by_size)
    }

    /// Returns the paths that history has to scan, or `None` for the whole tree.
    pub fn get_scan_paths(&self) -> Option<&[RelPath]> {
        if self.is_whole_tree {
            return None;
        }
        Some(&self.declared_paths)
    }

    /// Creates the missing declared paths, empty, since a sandbox can only grant a path that
    /// exists.
    pub fn create_missing_paths(&self, recording: &mut Recording) -> Result<CreatedPaths> {
        let mut created = Vec::new();
        if self.is_whole_tree {
            return Ok(CreatedPaths(created));
        }
        for (declared_path, declared_kind) in &self.missing_paths {
            let missing: Vec<_> =
                std::iter::successors(Some(declared_path.clone()), RelPath::parent)
                    .take_while(|path| !self.root.join(path.as_path()).exists())
                    .collect();
            for path in missing.into_iter().rev() {
                let kind = if path == *declared_path {
                    *declared_kind
                } else {
                    PathKind::Directory
                };
                let absolute_path = self.root.join(path.as_path());
                let create = || create_empty(&absolute_path, kind);
                let modified = recording
                    .change_entry(&path, FileOperation::CreateEntry, create)
                    .and_then(|()| fs::metadata(&absolute_path)?.modified())
                    .with_path("create", &absolute_path)?;
                created.push((path, modified));
            }
        }
        Ok(CreatedPaths(created))
    }
}

fn require_all_edit_scopes(context: &CommandContext, job: &Job) -> Result<()> {
    for scope in &Scope::EDITS {
        context.caller.scopes.require(scope, job.command_name)?;
    }
    Ok(())
}

fn create_empty(path: &Path, kind: PathKind) -> io::Result<()> {
    match kind {
        PathKind::File => File::create_new(path).map(drop),
        PathKind::Directory => fs::create_dir(path),
    }
}

/// The paths that were created for a command, parents first, with their modification times.
pub struct CreatedPaths(Vec<(RelPath, SystemTime)>);

impl CreatedPaths {
    pub fn iter(&self) -> impl Iterator<Item = &RelPath> {
        self.0.iter().map(|(path, _)| path)
    }

    /// Removes the paths below `root` that the command did not write.
    pub fn remove_unused(self, root: &Path, recording: &mut Recording) {
        for (path, created_at) in self.0.iter().rev() {
            let absolute_path = root.join(path.as_path());
            let Ok(metadata) = fs::symlink_metadata(&absolute_path) else {
                continue;
            };
            let is_untouched_file = metadata.is_file()
                && metadata.len() == 0
                && metadata.modified().ok() == Some(*created_at);
            if !is_untouched_file && !metadata.is_dir() {
                continue;
            }
            // `remove_dir` fails on a directory that is not empty.
            let _ = recording.change_entry(path, FileOperation::Remove, || {
                if is_untouched_file {
                    fs::remove_file(&absolute_path)
                } else {
                    fs::remove_dir(&absolute_path)
                }
            });
        }
    }
}
