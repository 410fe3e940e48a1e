//! Rollback of a write that a failure or a crash interrupted.

use std::collections::{BTreeMap, HashSet};

use super::Transaction;
use crate::disk::{FINDER_FILE_NAME, PathContext, Root};
use crate::error::Result;
use crate::file_state::{Edit, FileState, is_directory};
use crate::journal::PathChange;
use crate::path::RelPath;
use crate::stat::StatFingerprint;
use crate::store::LargeBlobStore;

/// Restores the files of all pending changes, and deletes those changes. Leaves a path alone if
/// someone has changed it since.
pub(super) fn rollback_pending_writes(transaction: &mut Transaction) -> Result<()> {
    let journal = transaction.journal;
    for entry in journal.list_running_entries()? {
        if !transaction.recovery.open_turns.contains(&entry.id) {
            transaction.recovery.has_orphaned_turns = true;
        }
        let working_copy = transaction.working_copies.get(entry.tree)?;
        if let Some(root) = working_copy.root.get() {
            let pending = journal.list_pending_changes(entry.id)?;
            for change in &pending {
                root.remove_temporary_file(&change.edit.path);
            }
            let inverse = build_inverse_edits(root, transaction.large_blobs, pending)?;
            let edits = retain_edits_with_parent(root, inverse)?;
            root.restore_edits(&edits, &mut transaction.blobs())?;
        }
        journal.delete_pending_changes(entry.id)?;
    }
    Ok(())
}

/// Returns the edits that revert the part of `pending`, sorted by path, that reached the disk.
fn build_inverse_edits(
    root: &Root,
    large_blobs: &LargeBlobStore,
    pending: Vec<PathChange>,
) -> Result<BTreeMap<RelPath, Edit>> {
    let mut inverse_edits = BTreeMap::new();
    // Children come first, because a directory can be removed only if all its children are.
    for PathChange { edit, .. } in pending.into_iter().rev() {
        let expected = edit.after.as_ref().or(edit.before.as_ref());
        let cached = expected.map(|state| (state, StatFingerprint::NONE));
        let current = root.read_file_state(&edit.path, cached, large_blobs)?.state;
        if !is_result_of_edit(&current, &edit) || current == edit.before {
            continue;
        }
        let inverse = Edit {
            path: edit.path,
            before: current,
            after: edit.before,
        };
        if inverse.requires_removal() && has_remaining_child(root, &inverse.path, &inverse_edits)? {
            continue;
        }
        inverse_edits.insert(inverse.path.clone(), inverse);
    }
    Ok(inverse_edits)
}

/// Returns whether a complete or partial application of `edit` can have produced `current`.
fn is_result_of_edit(current: &Option<FileState>, edit: &Edit) -> bool {
    // A write removes a path before it recreates it, and sets directory modes last.
    let is_removed = current.is_none() && edit.requires_removal();
    let has_interim_mode =
        is_directory(current) && (is_directory(&edit.after) || is_directory(&edit.before));
    *current == edit.after || is_removed || has_interim_mode
}

/// Returns whether `directory` has a child that `edits` do not delete.
fn has_remaining_child(
    root: &Root,
    directory: &RelPath,
    edits: &BTreeMap<RelPath, Edit>,
) -> Result<bool> {
    let names = root.list_directory(directory)?;
    Ok(names.iter().any(|name| {
        let edit = edits.get(&directory.join(name));
        **name != *FINDER_FILE_NAME && edit.is_none_or(|edit| edit.after.is_some())
    }))
}

/// Drops the edits whose parent directory someone has removed since.
fn retain_edits_with_parent(
    root: &Root,
    edits: BTreeMap<RelPath, Edit>,
) -> Result<Vec<(Edit, StatFingerprint)>> {
    let mut retained = Vec::new();
    let mut restored_paths = HashSet::new();
    for (path, edit) in edits {
        let parent = path.parent().unwrap_or_default();
        if restored_paths.contains(&parent)
            || root.open_directory(&parent).with_path(&parent)?.is_some()
        {
            restored_paths.insert(path);
            retained.push((edit, StatFingerprint::NONE));
        }
    }
    Ok(retained)
}
