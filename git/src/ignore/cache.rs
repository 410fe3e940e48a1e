//! Ignore decisions for arbitrary paths in a tree.

use std::collections::HashMap;
use std::ffi::OsString;
use std::path::Path;

use parking_lot::RwLock;

use super::rules::{IgnoreFileReader, PathKind};
use super::stack::IgnoreStack;

/// Reads each directory's ignore files on first use, and keeps the resulting [`IgnoreStack`].
pub struct IgnoreCache<R> {
    reader: R,
    directories: RwLock<HashMap<OsString, CachedDirectory>>,
}

#[derive(Clone)]
struct CachedDirectory {
    /// The rules that apply to the directory's entries.
    stack: IgnoreStack,
    /// Whether the directory or one of its parents is ignored.
    is_excluded: bool,
}

impl<R: IgnoreFileReader> IgnoreCache<R> {
    /// Creates a cache for the paths below `root`. `outer` applies where no ignore file at or below
    /// `root` matches.
    pub fn new(reader: R, root: &Path, outer: IgnoreStack) -> Self {
        let cached_root = CachedDirectory {
            stack: outer.push_directory(&reader, root),
            is_excluded: false,
        };
        let directories = HashMap::from([(root.into(), cached_root)]);
        Self {
            reader,
            directories: RwLock::new(directories),
        }
    }

    /// Returns whether `path` itself is ignored, without testing its parent directories.
    pub fn is_ignored(&self, path: &Path, kind: PathKind) -> bool {
        self.load_parent(path)
            .is_some_and(|parent| parent.stack.is_ignored(path, kind))
    }

    /// Returns whether `path` or any of its parent directories below the root is ignored.
    pub fn is_excluded(&self, path: &Path, kind: PathKind) -> bool {
        self.load_parent(path)
            .is_some_and(|parent| parent.is_excluded || parent.stack.is_ignored(path, kind))
    }

    /// Returns the cache entry of `path`'s parent, or `None` if `path` is not below the root.
    fn load_parent(&self, path: &Path) -> Option<CachedDirectory> {
        let directory = path.parent()?;
        if let Some(cached) = self.directories.read().get(directory.as_os_str()) {
            return Some(cached.clone());
        }
        let outer = self.load_parent(directory)?;
        let cached = CachedDirectory {
            stack: outer.stack.push_directory(&self.reader, directory),
            is_excluded: outer.is_excluded
                || outer.stack.is_ignored(directory, PathKind::Directory),
        };
        self.directories
            .write()
            .insert(directory.into(), cached.clone());
        Some(cached)
    }
}
