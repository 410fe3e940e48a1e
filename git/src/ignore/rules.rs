//! The compiled ignore patterns of one directory.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ignore::Match;
use ignore::gitignore::{Gitignore, GitignoreBuilder};

/// A directory's ignore files, in increasing order of precedence.
const IGNORE_FILES: [&str; 2] = [".git/info/exclude", ".gitignore"];

/// The type of a matched path. A pattern that ends in `/` matches only directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PathKind {
    File,
    Directory,
}

impl PathKind {
    pub fn from_is_directory(is_directory: bool) -> Self {
        if is_directory {
            Self::Directory
        } else {
            Self::File
        }
    }
}

/// The effect of the pattern that matched a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum IgnoreMatch {
    Ignored,
    /// The pattern is negated with `!`.
    Included,
}

impl IgnoreMatch {
    fn from_glob_match<T>(glob_match: Match<T>) -> Option<Self> {
        match glob_match {
            Match::None => None,
            Match::Ignore(_) => Some(Self::Ignored),
            Match::Whitelist(_) => Some(Self::Included),
        }
    }
}

/// A source of ignore files.
pub trait IgnoreFileReader {
    /// Returns the content of `path`, or `None` if it is missing or unreadable. As in git, such a
    /// file ignores nothing.
    fn read_file(&self, path: &Path) -> Option<Vec<u8>>;
}

impl IgnoreFileReader for HashMap<PathBuf, Vec<u8>> {
    fn read_file(&self, path: &Path) -> Option<Vec<u8>> {
        self.get(path).cloned()
    }
}

/// A pattern is not a valid glob.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct PatternError(#[from] ignore::Error);

/// Compiled gitignore patterns, which match paths relative to their directory. Cheap to clone.
#[derive(Clone, Debug)]
pub struct IgnoreRules(Arc<Gitignore>);

impl IgnoreRules {
    /// Compiles the contents of ignore files; later ones take precedence. As in git, invalid
    /// lines are skipped.
    pub fn parse(contents: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Self {
        let mut builder = GitignoreBuilder::new(".");
        for content in contents {
            for line in String::from_utf8_lossy(content.as_ref()).lines() {
                let _ = builder.add_line(None, line.trim_prefix('\u{feff}'));
            }
        }
        let matcher = builder.build().unwrap_or_else(|_| Gitignore::empty());
        Self(Arc::new(matcher))
    }

    /// Compiles `patterns`, and fails if any is invalid.
    pub fn from_patterns(patterns: &[String]) -> Result<Self, PatternError> {
        Self::compile_patterns(GitignoreBuilder::new("."), patterns)
    }

    /// Like [`Self::from_patterns`], but the patterns match regardless of case.
    pub fn from_patterns_ignoring_case(patterns: &[String]) -> Result<Self, PatternError> {
        let mut builder = GitignoreBuilder::new(".");
        builder.case_insensitive(true)?;
        Self::compile_patterns(builder, patterns)
    }

    fn compile_patterns(
        mut builder: GitignoreBuilder,
        patterns: &[String],
    ) -> Result<Self, PatternError> {
        for pattern in patterns {
            builder.add_line(None, pattern)?;
        }
        Ok(Self(Arc::new(builder.build()?)))
    }

    /// Reads the user's global excludes file.
    pub fn read_global() -> Self {
        let (matcher, _) = GitignoreBuilder::new(".").build_global();
        Self(Arc::new(matcher))
    }

    /// Reads `.git/info/exclude` and `.gitignore` in `directory`. Returns `None` if it has neither.
    pub fn read_directory(reader: &impl IgnoreFileReader, directory: &Path) -> Option<Self> {
        let contents: Vec<_> = IGNORE_FILES
            .iter()
            .filter_map(|name| reader.read_file(&directory.join(name)))
            .collect();
        if contents.is_empty() {
            return None;
        }
        Some(Self::parse(contents))
    }

    /// Matches `path` itself, without testing its parent directories.
    pub fn find_match(&self, path: &Path, kind: PathKind) -> Option<IgnoreMatch> {
        IgnoreMatch::from_glob_match(self.0.matched(path, kind == PathKind::Directory))
    }

    /// Matches the relative `path`, or else its nearest parent directory that has a match.
    pub fn find_match_with_parents(&self, path: &Path, kind: PathKind) -> Option<IgnoreMatch> {
        // The matcher panics on an absolute path.
        if path.has_root() {
            return None;
        }
        let is_directory = kind == PathKind::Directory;
        IgnoreMatch::from_glob_match(self.0.matched_path_or_any_parents(path, is_directory))
    }

    /// Returns whether [`Self::find_match`] ignores `path`.
    pub fn is_ignored(&self, path: &Path, kind: PathKind) -> bool {
        self.find_match(path, kind) == Some(IgnoreMatch::Ignored)
    }

    /// Returns whether [`Self::find_match_with_parents`] ignores `path`.
    pub fn is_ignored_with_parents(&self, path: &Path, kind: PathKind) -> bool {
        self.find_match_with_parents(path, kind) == Some(IgnoreMatch::Ignored)
    }
}
