//! Combines a sequence of edits into one net change per path.

use std::collections::BTreeMap;

use ara_merge::MergeContext;

use crate::error::Result;
use crate::file_state::Edit;
use crate::git::reftable::{is_stack_file, to_loose_ref_edits};
use crate::git::{self, GitFileKind};
use crate::journal::{JournalEntry, PathChange};
use crate::merge::merge_file_states;
use crate::path::RelPath;
use crate::store::BlobStore;

/// The combined effect of one or more edits to a path.
pub(crate) struct NetChange {
    pub edit: Edit,
    /// Whether the author of any of the edits is ambiguous.
    pub unsure: bool,
}

impl From<PathChange> for NetChange {
    fn from(change: PathChange) -> Self {
        Self {
            edit: change.edit,
            unsure: change.unsure,
        }
    }
}

/// Combines `changes`, oldest first, by path, and omits the paths that end up unchanged. Changes
/// that others made between two of them are factored out.
pub(crate) fn sum_edits(
    blobs: &mut BlobStore,
    changes: impl Iterator<Item = NetChange>,
) -> Result<Vec<NetChange>> {
    let mut totals = BTreeMap::<RelPath, NetChange>::new();
    for change in expand_reftable_changes(blobs, changes.collect())? {
        let Some(total) = totals.get_mut(&change.edit.path) else {
            totals.insert(change.edit.path.clone(), change);
            continue;
        };
        let NetChange { edit, unsure } = change;
        if total.edit.after != edit.before {
            // Apply the intervening change to the old side too, so that it cancels out in the diff.
            // It remains visible where it overlaps the earlier edits.
            let file_name = edit.path.to_string();
            let mut context = MergeContext::preferring_theirs(&file_name);
            let sides = [
                total.edit.after.clone(),
                edit.before,
                total.edit.before.clone(),
            ];
            let rebased_before = merge_file_states(blobs, &mut context, sides)?;
            if context.conflicts.is_empty() {
                total.edit.before = rebased_before;
            }
        }
        total.edit.after = edit.after;
        total.unsure |= unsure;
    }
    Ok(totals
        .into_values()
        .filter(|total| total.edit.before != total.edit.after)
        .collect())
}

/// Replaces each change of a reftable stack's list with the changes that loose refs would have.
pub(crate) fn expand_reftable_changes(
    blobs: &mut BlobStore,
    changes: Vec<NetChange>,
) -> Result<Vec<NetChange>> {
    let mut table_edits = BTreeMap::new();
    for NetChange { edit, .. } in &changes {
        if is_stack_file(&edit.path) {
            table_edits.insert(edit.path.clone(), edit.clone());
        }
    }
    if table_edits.is_empty() {
        return Ok(changes);
    }
    let mut expanded = Vec::new();
    for change in changes {
        if let Some((git_directory, GitFileKind::ReftableList)) = git::locate_edit(&change.edit)
            && let Some(edits) =
                to_loose_ref_edits(blobs, &git_directory, &change.edit, &mut table_edits)?
        {
            let unsure = change.unsure;
            expanded.extend(edits.into_iter().map(|edit| NetChange { edit, unsure }));
        } else {
            expanded.push(change);
        }
    }
    Ok(expanded)
}

/// Calls [`sum_edits`] on the journal's `changes`.
pub(crate) fn sum_path_changes(
    blobs: &mut BlobStore,
    changes: Vec<PathChange>,
) -> Result<Vec<NetChange>> {
    sum_edits(blobs, changes.into_iter().map(NetChange::from))
}

/// Returns the net changes that `entry` made, including any that have been undone since.
pub(crate) fn sum_entry(blobs: &mut BlobStore, entry: &JournalEntry) -> Result<Vec<NetChange>> {
    let changes = blobs.journal.list_changes(entry.id)?;
    sum_path_changes(blobs, changes)
}
