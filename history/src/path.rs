//! Paths within a workspace. They are byte strings, so every name that the volume allows is valid.

use std::ffi::OsStr;
use std::fmt::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ara_proto::limits::MAX_PATH_BYTES;
use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

/// The maximum length of one path component.
pub(crate) const MAX_NAME_BYTES: usize = 255;

/// The directories into which package managers install dependencies.
const DEPENDENCY_DIRECTORY_NAMES: [&[u8]; 6] = [
    b".nox",
    b".tox",
    b".venv",
    b"Pods",
    b"node_modules",
    b"venv",
];

/// A path relative to the workspace root, without `.` or `..` components. The root is the empty
/// path, and a directory sorts before all of its descendants.
#[derive(Clone, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct RelPath(Box<[u8]>);

impl RelPath {
    pub(crate) fn new(bytes: impl AsRef<[u8]>) -> Self {
        Self(bytes.as_ref().into())
    }

    /// Returns `None` unless `path` is relative and has no empty, `.` or `..` component.
    pub fn from_path(path: &Path) -> Option<Self> {
        let path = Self::new(path.as_os_str().as_bytes());
        (path.is_root() || path.is_normalized()).then_some(path)
    }

    /// Parses a path by which a caller filters results. `..` and symlinks are not resolved, so the
    /// result must only be compared, never opened.
    pub(crate) fn parse_filter(input: &str) -> Self {
        let components = input.split('/').filter(|name| !matches!(*name, "" | "."));
        Self::new(bstr::join("/", components))
    }

    pub fn as_bytes(&self) -> &[u8] {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.0))
    }

    pub fn is_root(&self) -> bool {
        self.0.is_empty()
    }

    /// Returns whether this path is `base` or a descendant of it.
    pub fn starts_with(&self, base: &Self) -> bool {
        self.strip_prefix(base).is_some()
    }

    pub fn parent(&self) -> Option<Self> {
        if self.is_root() {
            return None;
        }
        let (parent, _) = self.split_last();
        Some(Self::new(parent))
    }

    /// Returns this path relative to `base`, if it is `base` or a descendant of it.
    pub(crate) fn strip_prefix(&self, base: &Self) -> Option<&[u8]> {
        let remainder = self.0.strip_prefix(&*base.0)?;
        if base.is_root() || remainder.is_empty() {
            Some(remainder)
        } else {
            remainder.strip_prefix(b"/")
        }
    }

    /// Returns the parent directory and the file name.
    pub(crate) fn split_last(&self) -> (&[u8], &[u8]) {
        self.0.rsplit_once_str("/").unwrap_or((b"", &self.0))
    }

    pub(crate) fn file_name(&self) -> &[u8] {
        let (_, name) = self.split_last();
        name
    }

    pub(crate) fn components(&self) -> impl Iterator<Item = &[u8]> {
        self.0
            .split(|byte| *byte == b'/')
            .filter(|name| !name.is_empty())
    }

    /// Returns the parent directories, innermost first, excluding the root.
    pub(crate) fn ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(self.parent(), Self::parent).filter(|path| !path.is_root())
    }

    /// Returns this path and its parent directories, innermost first, including the root.
    pub(crate) fn self_and_ancestors(&self) -> impl Iterator<Item = Self> + use<> {
        std::iter::successors(Some(self.clone()), Self::parent)
    }

    pub(crate) fn join(&self, suffix: impl AsRef<[u8]>) -> Self {
        let suffix = suffix.as_ref();
        let separator: &[u8] = if self.is_root() || suffix.is_empty() {
            b""
        } else {
            b"/"
        };
        Self([&self.0, separator, suffix].concat().into())
    }

    /// Returns exclusive lower and upper bounds of the range that contains exactly the descendants
    /// of this path.
    pub(crate) fn get_descendant_bounds(&self) -> (Self, Self) {
        if self.is_root() {
            return (Self::default(), Self::new([0xff; MAX_NAME_BYTES + 2]));
        }
        let append_byte = |byte: u8| Self([&*self.0, &[byte]].concat().into());
        (append_byte(b'/'), append_byte(b'/' + 1))
    }

    /// Returns whether this path is within the length limit and has no empty, `.` or `..`
    /// component and no NUL. A path from untrusted data must pass this check to be opened.
    pub(crate) fn is_normalized(&self) -> bool {
        let is_valid_name = |name: &[u8]| !matches!(name, b"" | b"." | b"..") && !name.contains(&0);
        self.0.len() <= MAX_PATH_BYTES && self.0.split(|byte| *byte == b'/').all(is_valid_name)
    }

    pub(crate) fn is_dependency_directory(&self) -> bool {
        DEPENDENCY_DIRECTORY_NAMES.contains(&self.file_name())
    }

    /// Returns the outermost dependency directory that is this path or contains it.
    pub(crate) fn find_dependency_directory(&self) -> Option<Self> {
        let is_dependency_name = |name| DEPENDENCY_DIRECTORY_NAMES.contains(&name);
        let depth = self.components().position(is_dependency_name)? + 1;
        Some(Self::new(bstr::join("/", self.components().take(depth))))
    }

    pub(crate) fn is_scene(&self) -> bool {
        self.0.ends_with(b".scene")
    }
}

impl fmt::Display for RelPath {
    /// Writes `.` for the root, and `\xNN` for each byte that is not valid UTF-8.
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.is_root() {
            return formatter.write_char('.');
        }
        for chunk in <[u8]>::utf8_chunks(&self.0) {
            formatter.write_str(chunk.valid())?;
            for byte in chunk.invalid() {
                write!(formatter, "\\x{byte:02x}")?;
            }
        }
        Ok(())
    }
}

impl fmt::Debug for RelPath {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self.0.as_bstr(), formatter)
    }
}

/// A union of subtrees, such as the paths that a command may write or that a walk visits.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct PathSet(pub Vec<RelPath>);

impl PathSet {
    /// Returns the set that contains the whole workspace.
    pub fn everything() -> Self {
        Self(vec![RelPath::default()])
    }

    pub fn contains(&self, path: &RelPath) -> bool {
        self.0.iter().any(|subtree| path.starts_with(subtree))
    }

    /// Returns whether the set contains `path` or any descendant of it.
    pub fn intersects(&self, path: &RelPath) -> bool {
        self.contains(path) || self.0.iter().any(|subtree| subtree.starts_with(path))
    }
}
