//! The changes that a diff shows and that an undo toggles.

use std::collections::BTreeMap;

use ara_proto::{CheckpointId, SessionId};

use crate::error::{Error, Result};
use crate::journal::{
    ChangeState, EntryId, Journal, JournalEntry, LinkedChange, PathChange, TreeId,
};

pub(crate) struct Selection {
    pub tree: TreeId,
    /// The selected entries, oldest first.
    pub entries: Vec<JournalEntry>,
    /// The changes to toggle, oldest first: an undo reverts the applied ones and reapplies the
    /// rest.
    pub changes: Vec<PathChange>,
    /// The entries' changes to a linked worktree's repository, oldest first.
    pub linked_changes: Vec<LinkedChange>,
}

/// Returns the entry that created `checkpoint`, which must belong to `session`.
pub(crate) fn get_checkpoint_entry(
    journal: &Journal,
    session: &SessionId,
    checkpoint: &CheckpointId,
) -> Result<JournalEntry> {
    match journal.find_checkpoint(checkpoint)? {
        Some(entry) if entry.session.as_ref() == Some(session) => Ok(entry),
        _ => Err(Error::NoSuchCheckpoint(checkpoint.clone())),
    }
}

/// Selects what `session` has done from `checkpoint` on. `tree` defaults to the checkpoint's branch
/// if that is still open, and otherwise to the live tree.
pub(crate) fn select_since(
    journal: &Journal,
    session: &SessionId,
    checkpoint: Option<&CheckpointId>,
    mut tree: Option<TreeId>,
) -> Result<Selection> {
    let mut first_id = EntryId::default();
    if let Some(checkpoint) = checkpoint {
        let first = get_checkpoint_entry(journal, session, checkpoint)?;
        first_id = first.id;
        if tree.is_none() && journal.is_open_branch(first.tree)? {
            tree = Some(first.tree);
        }
    }
    let tree = tree.unwrap_or(TreeId::LIVE);
    let entries = journal.list_finished_entries(session, tree, first_id)?;
    select_entries(journal, tree, entries)
}

/// Selects the changes to toggle in order to cancel `entries`, which are oldest first.
///
/// Cancelling a turn undoes its changes, and cancelling an undo toggles its changes back. The
/// oldest entry that affects a change decides its target state, so a turn and its own undo cancel
/// out.
pub(crate) fn select_entries(
    journal: &Journal,
    tree: TreeId,
    entries: Vec<JournalEntry>,
) -> Result<Selection> {
    let mut targets = BTreeMap::new();
    let mut linked_changes = Vec::new();
    for entry in &entries {
        linked_changes.extend(journal.list_linked_changes(entry.id)?);
        if entry.is_undo() {
            for (toggled_state, target_state) in [
                (ChangeState::Undone, ChangeState::Applied),
                (ChangeState::Applied, ChangeState::Undone),
            ] {
                for change in journal.list_toggled_changes(entry.id, toggled_state)? {
                    targets.entry(change.id).or_insert((change, target_state));
                }
            }
        } else if entry.transaction.is_some() {
            for change in journal.list_changes(entry.id)? {
                targets.insert(change.id, (change, ChangeState::Undone));
            }
        }
    }
    let changes = targets
        .into_values()
        .filter(|(change, target_state)| change.state != *target_state)
        .map(|(change, _)| change)
        .collect();
    Ok(Selection {
        tree,
        entries,
        changes,
        linked_changes,
    })
}
