//! The ignore rules of nested directories.

use std::borrow::Cow;
use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::rules::{IgnoreFileReader, IgnoreMatch, IgnoreRules, PathKind};

/// An immutable chain of [`IgnoreRules`], in which the most recently pushed rules that match a path
/// decide. Cheap to clone.
///
/// The directories and the matched paths must be normalized, and either all absolute or all
/// relative to the same root.
#[derive(Clone, Debug, Default)]
pub struct IgnoreStack(Option<Arc<Layer>>);

#[derive(Debug)]
struct Layer {
    base: Base,
    rules: IgnoreRules,
    outer: IgnoreStack,
}

/// The directory that a layer's patterns are relative to.
#[derive(Clone, Debug)]
pub(super) enum Base {
    /// A directory, in the same form as the matched paths.
    Directory(PathBuf),
    /// An ancestor of the root that the matched paths are relative to.
    AboveRoot { path_to_root: PathBuf },
}

impl Base {
    /// Returns `path` relative to this base, or `None` if it is not below the base.
    fn relativize<'a>(&self, path: &'a Path) -> Option<Cow<'a, Path>> {
        match self {
            Self::Directory(directory) => strip_directory(path, directory).map(Cow::Borrowed),
            Self::AboveRoot { path_to_root } => Some(Cow::Owned(path_to_root.join(path))),
        }
    }
}

impl IgnoreStack {
    /// Returns this stack with `rules`, which apply below `directory`, on top.
    pub fn push(&self, directory: &Path, rules: &IgnoreRules) -> Self {
        self.push_layer(Base::Directory(directory.to_owned()), rules)
    }

    /// Pushes the rules in `file`, which apply below `directory`, if it is readable.
    pub fn push_file(&self, reader: &impl IgnoreFileReader, directory: &Path, file: &Path) -> Self {
        match reader.read_file(file) {
            Some(content) => self.push(directory, &IgnoreRules::parse([content])),
            None => self.clone(),
        }
    }

    /// Pushes the rules in `directory`'s own ignore files, if it has any.
    pub fn push_directory(&self, reader: &impl IgnoreFileReader, directory: &Path) -> Self {
        match IgnoreRules::read_directory(reader, directory) {
            Some(rules) => self.push(directory, &rules),
            None => self.clone(),
        }
    }

    pub(super) fn push_layer(&self, base: Base, rules: &IgnoreRules) -> Self {
        Self(Some(Arc::new(Layer {
            base,
            rules: rules.clone(),
            outer: self.clone(),
        })))
    }

    /// Returns whether `path` itself is ignored, without testing its parent directories.
    pub fn is_ignored(&self, path: &Path, kind: PathKind) -> bool {
        let mut stack = self;
        while let Some(layer) = &stack.0 {
            if let Some(relative_path) = layer.base.relativize(path)
                && let Some(ignore_match) = layer.rules.find_match(&relative_path, kind)
            {
                return ignore_match == IgnoreMatch::Ignored;
            }
            stack = &layer.outer;
        }
        false
    }

    /// Returns whether `path` or any of its parent directories is ignored. As in git, a negated
    /// pattern cannot include a path inside an ignored directory.
    pub fn is_excluded(&self, path: &Path, kind: PathKind) -> bool {
        let mut parents = path.ancestors().skip(1).filter(|parent| !parent.is_empty());
        self.is_ignored(path, kind)
            || parents.any(|parent| self.is_ignored(parent, PathKind::Directory))
    }
}

/// Returns the part of `path` that is strictly below `directory`. This runs for every file of a
/// search, so it compares bytes instead of parsing components as [`Path::strip_prefix`] does.
fn strip_directory<'a>(path: &'a Path, directory: &Path) -> Option<&'a Path> {
    let directory = directory.as_os_str().as_bytes();
    let mut remainder = path.as_os_str().as_bytes().strip_prefix(directory)?;
    if !directory.is_empty() && !directory.ends_with(b"/") {
        remainder = remainder.strip_prefix(b"/")?;
    }
    if remainder.is_empty() {
        return None;
    }
    Some(Path::new(OsStr::from_bytes(remainder)))
}
