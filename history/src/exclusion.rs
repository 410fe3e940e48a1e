//! Paths that history does not track, and why.

use std::fmt;

use crate::path::RelPath;

/// Why a path is not tracked. `Display` gives a phrase that completes "it is ...".
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExclusionReason {
    /// A directory that tools regenerate.
    Cache,
    /// A directory that matches [`Settings::exclude`](crate::Settings::exclude).
    Configured,
    /// A git-ignored directory above the entry or size limit.
    LargeDirectory,
    LargeFile,
    Unreadable,
    TooDeep,
}

impl ExclusionReason {
    const ALL: [Self; 6] = [
        Self::Cache,
        Self::Configured,
        Self::LargeDirectory,
        Self::LargeFile,
        Self::Unreadable,
        Self::TooDeep,
    ];

    /// Returns whether the path is excluded only because storing it would cost too much.
    pub fn is_size_limit(self) -> bool {
        matches!(self, Self::LargeDirectory | Self::LargeFile)
    }

    /// Returns the identifier that the journal stores. Changing one requires a migration.
    pub(crate) fn to_code(self) -> &'static str {
        match self {
            Self::Cache => "cache",
            Self::Configured => "configured",
            Self::LargeDirectory => "large_directory",
            Self::LargeFile => "large_file",
            Self::Unreadable => "unreadable",
            Self::TooDeep => "too_deep",
        }
    }

    pub(crate) fn from_code(code: &str) -> Option<Self> {
        Self::ALL
            .into_iter()
            .find(|reason| reason.to_code() == code)
    }
}

impl fmt::Display for ExclusionReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Cache => "a cache",
            Self::Configured => "excluded by the settings",
            Self::LargeDirectory => "a large ignored directory",
            Self::LargeFile => "too large",
            Self::Unreadable => "not readable",
            Self::TooDeep => "nested too deeply",
        })
    }
}

/// A path that history does not track.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ExcludedPath {
    pub path: RelPath,
    pub reason: ExclusionReason,
}

impl ExcludedPath {
    /// Returns whether commands may write the path without listing it in `writes`.
    pub fn is_cache(&self) -> bool {
        self.reason == ExclusionReason::Cache
    }
}
