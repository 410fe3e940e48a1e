//! The state and the vocabulary that all merge strategies share.

use std::collections::HashSet;

use ara_proto::change::{Conflict, ConflictLocation};
use serde_json::Value;

/// The three inputs of a merge: base, ours and theirs, in that order.
pub type Sides<T> = [T; 3];

/// One of the two changed versions in a merge.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    Ours,
    Theirs,
}

impl Side {
    /// Returns this side's element of `sides`.
    pub fn select<T>(self, [_, ours, theirs]: Sides<T>) -> T {
        match self {
            Self::Ours => ours,
            Self::Theirs => theirs,
        }
    }

    pub(super) fn opposite(self) -> Self {
        match self {
            Self::Ours => Self::Theirs,
            Self::Theirs => Self::Ours,
        }
    }
}

/// Collects the conflicts of one file's merge.
pub struct MergeContext<'a> {
    pub(super) file_name: &'a str,
    is_resolved: &'a dyn Fn(&Conflict) -> bool,
    /// Lines of our side that an undo restored. Such a line can appear to replace an adjacent line
    /// that was deleted later, and then its order relative to their insertion there is unknown.
    pub restored_lines: HashSet<Vec<u8>>,
    /// The unresolved conflicts.
    pub conflicts: Vec<Conflict>,
}

impl<'a> MergeContext<'a> {
    /// `is_resolved` returns whether a conflict has been resolved in favour of their side.
    pub fn new(file_name: &'a str, is_resolved: &'a dyn Fn(&Conflict) -> bool) -> Self {
        Self {
            file_name,
            is_resolved,
            restored_lines: HashSet::new(),
            conflicts: Vec::new(),
        }
    }

    /// Creates a context that resolves conflicts in favour of their side. Orphans and cycles in a
    /// scene are still conflicts.
    pub fn preferring_theirs(file_name: &'a str) -> Self {
        Self::new(file_name, &|_| true)
    }

    /// Records a conflict between `values` unless it is resolved, and returns the side to keep.
    /// A `location` of `None` is the whole file.
    pub fn record_conflict(
        &mut self,
        location: Option<ConflictLocation>,
        values: Sides<Value>,
    ) -> Side {
        let conflict = self.build_conflict(location, values);
        if (self.is_resolved)(&conflict) {
            return Side::Theirs;
        }
        self.conflicts.push(conflict);
        Side::Ours
    }

    pub(super) fn build_conflict(
        &self,
        location: Option<ConflictLocation>,
        [base, ours, theirs]: Sides<Value>,
    ) -> Conflict {
        Conflict {
            path: self.file_name.to_owned(),
            location,
            author: None,
            transaction: None,
            base,
            ours,
            theirs,
        }
    }
}

/// Returns the merged value if at most one side changed, or if both made the same change.
pub fn merge_trivially<T: PartialEq>([base, ours, theirs]: Sides<T>) -> Option<T> {
    if theirs == base || theirs == ours {
        Some(ours)
    } else if ours == base {
        Some(theirs)
    } else {
        None
    }
}
