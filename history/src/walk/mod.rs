//! The parallel stat walk. A [`Walker`] caches each entry's fingerprint and reports the paths whose
//! fingerprints have changed. It reads no file content, and does not write to the journal.

mod force_tracked;
mod rules;
mod tree;
mod visit;

pub(crate) use self::rules::{MAX_TRACKED_FILE_BYTES, TrackingPatterns, is_cache_marker};
pub(crate) use self::tree::Walker;
use crate::exclusion::ExclusionReason;
use crate::path::RelPath;
use crate::stat::{Stat, StatFingerprint};
use crate::time::UnixNanos;

/// Whether a walk may change which existing paths are tracked.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum TrackingMode {
    /// Reload changed ignore files and reevaluate tracking decisions.
    Refresh,
    /// Keep earlier decisions, so that a command's closing scan sees what its opening scan saw.
    Frozen,
}

/// A path that may differ from its index entry.
pub(crate) struct DirtyCandidate {
    pub path: RelPath,
    /// [`StatFingerprint::NONE`] for a directory or a missing path.
    pub fingerprint: StatFingerprint,
    pub size: u64,
    /// When the path was removed from its parent, or an ancestor was moved to its location. 0 if
    /// neither happened.
    pub ancestor_ctime: UnixNanos,
}

impl DirtyCandidate {
    /// Creates a candidate that is always read: a directory, or a path that may not exist.
    pub fn without_fingerprint(path: RelPath, ancestor_ctime: UnixNanos) -> Self {
        Self {
            path,
            fingerprint: StatFingerprint::NONE,
            size: 0,
            ancestor_ctime,
        }
    }

    fn from_stat(path: RelPath, stat: &Stat, ancestor_ctime: UnixNanos) -> Self {
        Self {
            path,
            fingerprint: stat.fingerprint,
            size: stat.size,
            ancestor_ctime,
        }
    }
}

#[derive(Default)]
pub(crate) struct WalkResult {
    /// A directory precedes its descendants, and siblings are adjacent.
    pub candidates: Vec<DirtyCandidate>,
    /// Deleted paths whose deletion a read would not reveal, because an excluded path replaced
    /// them.
    pub displaced: Vec<DirtyCandidate>,
    /// Directories that were listed for the first time.
    pub newly_listed: Vec<RelPath>,
    /// Paths that became excluded (`Some`) or stopped being excluded (`None`).
    pub exclusion_updates: Vec<(RelPath, Option<ExclusionReason>)>,
    /// Excluded paths whose own fingerprint changed.
    pub modified_untracked: Vec<(RelPath, ExclusionReason)>,
    /// Whether some new directories were deferred to another walk.
    pub is_incomplete: bool,
}

impl WalkResult {
    /// Returns whether reading the candidates costs more than a second walk.
    pub fn is_large(&self) -> bool {
        let total_bytes: u64 = self.candidates.iter().map(|each| each.size).sum();
        let file_count = self.candidates.iter().filter(|each| each.size > 0).count();
        total_bytes > 64 << 20 || file_count > 10_000
    }

    fn is_empty(&self) -> bool {
        self.candidates.is_empty()
            && self.newly_listed.is_empty()
            && self.exclusion_updates.is_empty()
            && self.modified_untracked.is_empty()
    }

    fn append(&mut self, other: Self) {
        self.candidates.extend(other.candidates);
        self.displaced.extend(other.displaced);
        self.newly_listed.extend(other.newly_listed);
        self.exclusion_updates.extend(other.exclusion_updates);
        self.modified_untracked.extend(other.modified_untracked);
    }
}
