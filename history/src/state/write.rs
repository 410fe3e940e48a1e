//! Ara's own writes: log first, then change the files.

use ara_proto::change::TransactionKind;

use super::Transaction;
use crate::error::{Error, Result};
use crate::file_state::{Edit, is_directory};
use crate::journal::{ChangeState, IndexEntry, JournalEntry, NewChange, TreeId};
use crate::stat::StatFingerprint;
use crate::time::{UnixNanos, now};

impl Transaction<'_> {
    /// Applies `edits` and records them as changes of `entry` in `final_state`.
    ///
    /// The changes and their blobs are durable before any file is written. They remain pending, and
    /// are therefore rolled back, unless this transaction commits.
    pub fn apply_edits(
        &mut self,
        entry: &JournalEntry,
        edits: &[(Edit, StatFingerprint)],
        final_state: ChangeState,
    ) -> Result<()> {
        self.finish_external_entries()?;
        if edits.is_empty() {
            return Ok(());
        }
        let is_turn_edit =
            entry.kind == Some(TransactionKind::Turn) && final_state == ChangeState::Applied;
        if is_turn_edit {
            self.check_old_content_stored(edits)?;
        }
        let tree = entry.tree;
        let working_copy = self.working_copies.get(tree)?;
        let time = now();
        let states = edits
            .iter()
            .flat_map(|(edit, _)| edit.before.iter().chain(&edit.after));
        self.blobs().put(states)?;
        let mut change_ids = Vec::with_capacity(edits.len());
        for (edit, _) in edits {
            change_ids.push(self.journal.insert_change(NewChange {
                entry: entry.id,
                tree,
                edit,
                time,
                state: ChangeState::Pending,
                unsure: false,
            })?);
        }

        if let Some(root) = working_copy.root.get() {
            self.recovery.has_pending_writes = true;
            self.commit_durably()?;
            // A turn's own edits respect read-only directories. Undos and merges override them.
            if is_turn_edit {
                root.write_edits(edits, &mut self.blobs())?;
            } else {
                root.restore_edits(edits, &mut self.blobs())?;
            }
        }

        for (change_id, (edit, _)) in change_ids.into_iter().zip(edits) {
            self.journal.set_change_state(change_id, final_state)?;
            if tree == TreeId::LIVE {
                // A command that still has the old file open no longer writes to this path.
                self.forget_logged_write(&edit.path)?;
            }
            let tree_state = self.working_copies.get_state_mut(tree)?;
            tree_state.touched_paths.insert(edit.path.clone());
            // In a branch without a directory, a missing index entry means "as in the base".
            if edit.after.is_none() && working_copy.has_directory() {
                self.journal.delete_index_entry(tree, &edit.path)?;
                continue;
            }
            let mut index_entry = IndexEntry::unverified(edit.after.clone());
            index_entry.is_listed = is_directory(&edit.after)
                && (!is_directory(&edit.before) || self.journal.is_listed(tree, &edit.path)?);
            self.journal
                .put_index_entry(tree, &edit.path, &index_entry)?;
        }
        Ok(())
    }

    fn check_old_content_stored(&self, edits: &[(Edit, StatFingerprint)]) -> Result<()> {
        for (edit, _) in edits {
            if let Some(before) = &edit.before
                && self.large_blobs.is_omitted(before)
            {
                return Err(Error::UnstoredFile(edit.path.clone()));
            }
        }
        Ok(())
    }

    /// Restores the recorded mtime, capped at `max_mtime`, of each git-ignored file in `edits`.
    ///
    /// Build tools compare mtimes. A restored source must look new, so that its dependents are
    /// rebuilt. A restored output must not, or it would count as up to date. Ignored files are
    /// assumed to be outputs. Failures are ignored, since the content is correct regardless.
    pub fn backdate_build_outputs(
        &mut self,
        tree: TreeId,
        edits: &[(Edit, StatFingerprint)],
        max_mtime: UnixNanos,
    ) {
        let Ok(working_copy) = self.working_copies.get(tree) else {
            return;
        };
        let Some(root) = working_copy.root.get() else {
            return;
        };
        let outer_ignores = &self.configuration.patterns.outer_ignores;
        for (edit, _) in edits {
            let Some(after) = &edit.after else {
                continue;
            };
            let mtime = after.mtime.min(max_mtime);
            if mtime > 0
                && let Ok(true) = self
                    .ignored_files
                    .is_ignored(root, outer_ignores, &edit.path)
            {
                root.set_mtime(&edit.path, mtime);
            }
        }
        self.ignored_files.end_batch();
    }
}
