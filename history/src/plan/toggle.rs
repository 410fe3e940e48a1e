//! The plan for undoing and redoing recorded changes.

use std::collections::{BTreeMap, BTreeSet};

use super::Plan;
use super::objects::unstage_redundant_objects;
use crate::error::Result;
use crate::file_state::Edit;
use crate::git::checkout::{CheckoutChange, find_checkout_changes};
use crate::git::{self, GitFileKind, refs};
use crate::journal::{ChangeId, ChangeState, PathChange};
use crate::path::RelPath;
use crate::staging::StagingArea;

/// What a sequence of changes did, oldest first, with ref edits normalized.
struct Effects {
    edits: Vec<Edit>,
    checkout_changes: Vec<CheckoutChange>,
}

impl Plan {
    /// Stages the reversal of the applied `changes`, and then the reapplication of the undone ones.
    /// `changes` must be oldest first.
    pub fn toggle_changes(staging: &mut StagingArea, changes: &[PathChange]) -> Result<Self> {
        let applied = collect_effects(staging, changes, ChangeState::Applied)?;
        let undone = collect_effects(staging, changes, ChangeState::Undone)?;
        let inverse_edits = applied.edits.into_iter().rev().map(Edit::inverse);
        let edits = inverse_edits.chain(undone.edits).collect();
        let checkout_changes: Vec<_> = applied
            .checkout_changes
            .into_iter()
            .rev()
            .map(CheckoutChange::inverse)
            .chain(undone.checkout_changes)
            .collect();

        let mut plan = Self::rebase_edits(staging, edits, &|_| false)?;
        if let Some(first) = changes.first() {
            plan.protect_checkouts(staging, &checkout_changes)?;
            restore_pruned_objects(staging, first.id)?;
            unstage_redundant_objects(staging)?;
        }
        Ok(plan)
    }
}

/// Collects the effects of those `changes` that are in `state`.
fn collect_effects(
    staging: &mut StagingArea,
    changes: &[PathChange],
    state: ChangeState,
) -> Result<Effects> {
    let mut edits = Vec::new();
    let mut git_changes_by_entry = BTreeMap::<_, Vec<&PathChange>>::new();
    for change in changes.iter().filter(|change| change.state == state) {
        if git::classify_path(&change.edit.path).is_some() {
            let git_changes = git_changes_by_entry.entry(change.entry).or_default();
            git_changes.push(change);
        }
        if !refs::is_ref_edit(&change.edit) {
            edits.push((change.id, change.edit.clone()));
        }
    }

    let mut checkout_changes = Vec::new();
    for git_changes in git_changes_by_entry.into_values() {
        let first_id = git_changes[0].id;
        let get_state_at_entry = |staging: &mut StagingArea, path: &RelPath| {
            let journal = staging.transaction.journal;
            Ok(journal.get_file_state_at(staging.tree, path, first_id, 0)?)
        };
        let git_edits = git_changes.iter().map(|change| &change.edit);
        let found = find_checkout_changes(staging, git_edits.clone(), &get_state_at_entry)?;
        checkout_changes.extend(found);
        let ref_edits = git_edits.filter(|edit| refs::is_ref_edit(edit)).cloned();
        for edit in refs::normalize_ref_edits(staging, ref_edits, get_state_at_entry)? {
            edits.push((first_id, edit));
        }
    }
    edits.sort_by_key(|(id, _)| *id);
    Ok(Effects {
        edits: edits.into_iter().map(|(_, edit)| edit).collect(),
        checkout_changes,
    })
}

/// Restores the git objects that were deleted from change `first_id` on. A ref or an index that is
/// moved back may need objects that `git gc` has pruned since.
fn restore_pruned_objects(staging: &mut StagingArea, first_id: ChangeId) -> Result<()> {
    let journal = staging.transaction.journal;
    let edits = staging.list_edits();
    let writes = edits
        .iter()
        .map(|(edit, _)| edit)
        .filter(|edit| edit.after.is_some());
    for directory in list_object_directories(writes) {
        for PathChange { edit, .. } in journal.list_deletions(staging.tree, &directory, first_id)? {
            let is_object = git::classify_path(&edit.path) == Some(GitFileKind::Object);
            if is_object && !edit.is_directory_only() {
                staging.restore_if_missing(&edit.path, edit.before)?;
            }
        }
    }
    Ok(())
}

/// Returns the object directories of the repositories whose refs, `HEAD` or index `edits` change.
pub(crate) fn list_object_directories<'a>(
    edits: impl Iterator<Item = &'a Edit>,
) -> BTreeSet<RelPath> {
    use GitFileKind::{Index, Other, PackedRefs, Ref, ReftableList, StashLog};
    edits
        .filter_map(git::locate_edit)
        .filter(|(_, kind)| {
            matches!(
                kind,
                Ref | PackedRefs | ReftableList | StashLog | Index | Other
            )
        })
        .map(|(git_directory, _)| git_directory.join("objects"))
        .collect()
}
