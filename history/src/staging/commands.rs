//! The file operations that a turn's structured commands use. Each checks permissions and keeps the
//! staged paths a valid tree.

use std::path::Path;
use std::sync::Arc;

use ara_proto::limits::MIB;

use super::StagingArea;
use crate::disk::{DiskError, FinalSymlink};
use crate::error::{Error, Result};
use crate::file_state::{FileKind, FileState};
use crate::git::BlobAccess;
use crate::git::checkout::DirectoryListing;
use crate::path::RelPath;

const MAX_EDITED_FILE_BYTES: u64 = 256 * MIB as u64;

/// A path whose removal has been staged.
struct RemovedPath {
    path: RelPath,
    state: FileState,
    /// Whether it had no children. Only leaves are subject to the write check, because permission
    /// for a directory's children covers the directory.
    is_leaf: bool,
}

impl StagingArea<'_> {
    /// Returns the path that `input` refers to after following symlinks. The path need not exist.
    pub fn resolve_path(&mut self, input: &str) -> Result<RelPath> {
        self.resolve(input, FinalSymlink::Follow)
    }

    /// Like [`Self::resolve_path`], but does not follow a symlink in the last component.
    pub fn resolve_path_nofollow(&mut self, input: &str) -> Result<RelPath> {
        self.resolve(input, FinalSymlink::NoFollow)
    }

    pub fn get_kind(&mut self, path: &RelPath) -> Result<Option<FileKind>> {
        Ok(self.get_state(path)?.map(|state| state.kind))
    }

    pub fn read_file(&mut self, path: &RelPath) -> Result<Arc<Vec<u8>>> {
        let state = self.get_file(path)?;
        if state.size > MAX_EDITED_FILE_BYTES {
            return Err(Error::FileTooLarge {
                path: path.clone(),
                limit_bytes: MAX_EDITED_FILE_BYTES,
            });
        }
        Ok(self.blobs().read(&state)?)
    }

    /// Creates or replaces a file, and creates its missing ancestors.
    pub fn write_file(&mut self, path: &RelPath, content: Vec<u8>) -> Result<()> {
        let existing = self.find_file(path)?;
        let mode = existing.map_or(FileState::FILE_MODE, |state| state.mode);
        self.check_write(path)?;
        self.stage_with_parents(path, FileState::file(mode, content))
    }

    pub fn set_mode(&mut self, path: &RelPath, mode: u32) -> Result<()> {
        let mut state = self.get_file(path)?;
        state.mode = mode & 0o777;
        self.check_write(path)?;
        self.stage_with_parents(path, state)
    }

    /// Deletes a file, a symlink, or a directory with all its descendants.
    pub fn remove(&mut self, path: &RelPath) -> Result<()> {
        self.remove_subtree(path)?;
        Ok(())
    }

    /// Moves `from` to `to`, which must not exist. Returns the resolved destination.
    pub fn rename(&mut self, from: &RelPath, to: &str) -> Result<RelPath> {
        let mut destination = self.resolve_path_nofollow(to)?;
        if destination == *from
            && let Some(parent) = from.parent()
            && let Some(name) = Path::new(to).file_name()
        {
            // A case-insensitive volume may have resolved a new spelling to the old one.
            destination = parent.join(name.as_encoded_bytes());
        }
        if self.get_state(from)?.is_some() {
            if self.get_state(&destination)?.is_some() {
                return Err(DiskError::wrong_kind(&destination, "already exists").into());
            }
            if destination.starts_with(from) {
                let reason = format!("is inside `{from}`");
                return Err(DiskError::wrong_kind(&destination, &reason).into());
            }
        }
        for removed in self.remove_subtree(from)? {
            let path = destination.join(removed.path.strip_prefix(from).unwrap_or_default());
            if removed.is_leaf {
                self.check_write(&path)?;
            }
            self.stage_with_parents(&path, removed.state)?;
        }
        Ok(destination)
    }

    fn resolve(&mut self, input: &str, final_symlink: FinalSymlink) -> Result<RelPath> {
        let on_disk = self.transaction.working_copies.get_on_disk(self.tree)?;
        let read_symlink = |path: &RelPath| match self.get_state(path)? {
            Some(state) if state.kind == FileKind::Symlink => {
                Ok(Some(self.blobs().read(&state)?.to_vec()))
            }
            _ => Ok(None),
        };
        on_disk
            .get_root()?
            .resolve(input, final_symlink, read_symlink)
    }

    /// Stages the removal of `top` and its descendants. Returns them, each parent before its
    /// children.
    fn remove_subtree(&mut self, top: &RelPath) -> Result<Vec<RemovedPath>> {
        if top.is_root() {
            return Err(DiskError::wrong_kind(top, "is the project's root directory").into());
        }
        let mut removed = Vec::new();
        let mut stack = vec![top.clone()];
        while let Some(path) = stack.pop() {
            let Some(state) = self.get_state(&path)? else {
                return Err(DiskError::not_found(&path).into());
            };
            let children = match state.kind {
                FileKind::Directory => self.list_children(&path)?,
                _ => Vec::new(),
            };
            let is_leaf = children.is_empty();
            if is_leaf {
                self.check_write(&path)?;
            }
            self.stage(&path, None)?;
            removed.push(RemovedPath {
                path,
                state,
                is_leaf,
            });
            stack.extend(children);
        }
        Ok(removed)
    }

    /// Returns the state of `path`, which must be a regular file or not exist.
    fn find_file(&mut self, path: &RelPath) -> Result<Option<FileState>> {
        match self.get_state(path)? {
            Some(state) if state.kind != FileKind::File => {
                Err(DiskError::wrong_kind(path, "is not a file").into())
            }
            state => Ok(state),
        }
    }

    /// Returns the state of `path`, which must be a regular file.
    fn get_file(&mut self, path: &RelPath) -> Result<FileState> {
        let state = self.find_file(path)?;
        Ok(state.ok_or_else(|| DiskError::not_found(path))?)
    }

    fn stage_with_parents(&mut self, path: &RelPath, state: FileState) -> Result<()> {
        if let Some(ancestor) = self.create_parents(path, |_| Ok(FileState::DIRECTORY_MODE))? {
            return Err(DiskError::wrong_kind(&ancestor, "is not a directory").into());
        }
        self.stage(path, Some(state))
    }
}
