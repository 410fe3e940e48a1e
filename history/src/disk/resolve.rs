//! Resolves a caller's path to a normalized path inside the root.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use ara_proto::limits::MAX_PATH_BYTES;

use super::error::{DiskError, MAX_PATH_COMPONENTS, MAX_SYMLINKS, PathContext, PathRule};
use super::root::Root;
use super::syscall::{TEMPORARY_NAME, read_link};
use crate::path::{MAX_NAME_BYTES, RelPath};

/// Whether a symlink in the last component of a path is followed.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum FinalSymlink {
    Follow,
    NoFollow,
}

/// The state of one path resolution.
struct Resolution<'a> {
    root: &'a Root,
    input: &'a str,
    resolved: RelPath,
    /// The components that remain to be resolved, last first.
    pending_names: Vec<Vec<u8>>,
}

impl Root {
    /// Resolves `.`, `..` and symlinks in `input`, and fails if the path leaves the root at any
    /// point. `read_symlink` returns a path's target if it is a symlink.
    pub fn resolve<E: From<DiskError>>(
        &self,
        input: &str,
        final_symlink: FinalSymlink,
        mut read_symlink: impl FnMut(&RelPath) -> Result<Option<Vec<u8>>, E>,
    ) -> Result<RelPath, E> {
        let mut resolution = Resolution {
            root: self,
            input,
            resolved: RelPath::default(),
            pending_names: Vec::new(),
        };
        if input.len() > MAX_PATH_BYTES {
            return Err(resolution.invalid_path_error(PathRule::MaxLength).into());
        }
        if input.contains('\0') {
            return Err(resolution.invalid_path_error(PathRule::NoNulByte).into());
        }
        resolution.prepend_path(Path::new(input))?;
        let mut symlink_count = 0;
        while let Some(path) = resolution.take_next_path()? {
            let should_follow =
                !resolution.pending_names.is_empty() || final_symlink == FinalSymlink::Follow;
            if should_follow && let Some(target) = read_symlink(&path)? {
                if symlink_count == MAX_SYMLINKS {
                    return Err(resolution.invalid_path_error(PathRule::MaxSymlinks).into());
                }
                symlink_count += 1;
                resolution.prepend_path(Path::new(OsStr::from_bytes(&target)))?;
            } else {
                resolution.resolved = path;
            }
        }
        Ok(resolution.resolved)
    }

    /// Calls [`Self::resolve`] with the symlinks that are on disk.
    pub fn resolve_on_disk(&self, input: &str) -> Result<RelPath, DiskError> {
        self.resolve(input, FinalSymlink::Follow, |path| {
            let Some(parent) = self.open_parent(path).with_path(path)? else {
                return Ok(None);
            };
            read_link(parent, path.file_name()).with_path(path)
        })
    }

    /// Returns the absolute `path` relative to the root. `path` may reach the root through
    /// symlinks, as every path under `/tmp` does on macOS.
    pub fn strip_root<'a>(&self, path: &'a Path) -> Option<&'a Path> {
        if let Ok(relative_path) = path.strip_prefix(&self.path) {
            return Some(relative_path);
        }
        let is_root = |ancestor: &&Path| {
            ancestor
                .canonicalize()
                .is_ok_and(|canonical| canonical == self.path)
        };
        let root_alias = path.ancestors().filter(is_root).last()?;
        path.strip_prefix(root_alias).ok()
    }
}

impl Resolution<'_> {
    /// Queues the components of `path` before the pending ones.
    fn prepend_path(&mut self, mut path: &Path) -> Result<(), DiskError> {
        if path.is_absolute() {
            self.resolved = RelPath::default();
            path = self
                .root
                .strip_root(path)
                .ok_or_else(|| self.outside_project_error(path.to_owned()))?;
        }
        self.pending_names
            .extend(path.iter().rev().map(|name| name.as_bytes().to_vec()));
        Ok(())
    }

    /// Applies any pending `.` and `..`, and returns the resolved path joined with the next name.
    fn take_next_path(&mut self) -> Result<Option<RelPath>, DiskError> {
        while let Some(name) = self.pending_names.pop() {
            match name.as_slice() {
                b"." => {}
                b".." => {
                    let parent = self.resolved.parent();
                    self.resolved = parent
                        .ok_or_else(|| self.outside_project_error(self.root.path.join("..")))?;
                }
                TEMPORARY_NAME => return Err(self.invalid_path_error(PathRule::NoReservedName)),
                _ if name.len() > MAX_NAME_BYTES => {
                    return Err(self.invalid_path_error(PathRule::MaxComponentLength));
                }
                _ if self.resolved.components().count() >= MAX_PATH_COMPONENTS => {
                    return Err(self.invalid_path_error(PathRule::MaxComponents));
                }
                _ => {
                    return Ok(Some(
                        self.root.get_on_disk_spelling(&self.resolved.join(name)),
                    ));
                }
            }
        }
        Ok(None)
    }

    fn invalid_path_error(&self, rule: PathRule) -> DiskError {
        DiskError::InvalidPath {
            input: self.input.to_owned(),
            rule,
        }
    }

    /// Builds the error for a resolution that has reached `target`, outside the root.
    fn outside_project_error(&self, mut target: PathBuf) -> DiskError {
        target.extend(
            self.pending_names
                .iter()
                .rev()
                .map(|name| OsStr::from_bytes(name)),
        );
        DiskError::OutsideProject {
            input: self.input.to_owned(),
            target: target.canonicalize().unwrap_or(target),
        }
    }
}
