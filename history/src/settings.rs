//! The `[history]` settings of a workspace.

use std::time::Duration;

#[derive(Clone, Debug, PartialEq)]
pub struct Settings {
    /// Gitignore patterns for untracked directories that any command may write.
    pub caches: Vec<String>,
    /// Gitignore patterns for untracked directories that a command must list in `writes`.
    pub exclude: Vec<String>,
    /// The maximum size of the journal and its blobs.
    pub quota_bytes: u64,
    /// New turns are rejected while the disk has less free space than this.
    pub min_free_bytes: u64,
    /// How long the transactions of ended sessions are kept.
    pub retention: Duration,
    /// Track ignored directories of any size, for workspaces where history is the only copy.
    /// Fixed when the history is opened.
    pub track_ignored: bool,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            caches: Vec::new(),
            exclude: Vec::new(),
            quota_bytes: 20 << 30,
            min_free_bytes: 512 << 20,
            retention: Duration::from_hours(30 * 24),
            track_ignored: false,
        }
    }
}
