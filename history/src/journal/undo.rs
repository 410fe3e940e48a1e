//! The record of undos, and the stacks from which `undo` and `redo` take their target.

use std::collections::BTreeSet;

use super::column::Text;
use super::{ChangeState, EntryId, Journal, JournalEntry, PathChange, Result, TreeId};
use crate::actor::Actor;

#[derive(Clone, Copy)]
pub(crate) enum UndoStack {
    Undo,
    /// Also contains new work, which ends what can be redone, even if that work was then undone in
    /// a way that left nothing to redo.
    Redo,
}

impl Journal {
    /// Returns the author's latest transaction in `tree` that is on `stack` and has a non-empty
    /// diff.
    ///
    /// Two windows of one client share an author name. The query therefore skips what another live
    /// session has done since the first entry of `actor.session`.
    pub fn find_top_of_stack(
        &self,
        actor: &Actor,
        tree: TreeId,
        stack: UndoStack,
    ) -> Result<Option<JournalEntry>> {
        let stack_condition = match stack {
            UndoStack::Undo => "changed > 0 AND undone = 0 AND kind != 'undo'",
            // An undo of `git gc` has an empty diff, and still pairs with a redo.
            UndoStack::Redo => {
                "(changed > 0 OR kind = 'undo' AND id IN (SELECT entry FROM switches))
                 AND (undone = 0 OR kind IN ('turn', 'merge') AND state != 'failed')"
            }
        };
        // The tree is a literal, because the partial index `entries_to_undo` requires `space = 0`.
        let sql = format!(
            "SELECT * FROM entries
             WHERE author = ?1 AND revision IS NOT NULL AND space = {} AND kind != 'redo'
               AND {stack_condition} AND +session IS NOT NULL
               AND (+session = ?2 OR +session NOT IN (SELECT id FROM sessions)
                    OR id < coalesce((SELECT min(id) FROM entries WHERE session = ?2), 1 << 62))
             ORDER BY revision DESC LIMIT 1",
            tree.0
        );
        self.query_entry(&sql, (Text(&actor.author), Text(&actor.session)))
    }

    pub fn set_entry_undone(&self, entry: EntryId, undone: bool) -> Result<()> {
        let sql = "UPDATE entries SET undone = ? WHERE id = ?";
        self.execute(sql, (undone, entry))?;
        Ok(())
    }

    pub fn count_toggled_changes(&self, undo: EntryId) -> Result<usize> {
        let sql = "SELECT count(*) FROM switches WHERE entry = ?";
        Ok(self.query_value(sql, [undo])?.unwrap_or(0))
    }

    /// Records that `undo` undid each applied change in `changes` and reapplied each other one.
    /// Updates the `undone` flag of the affected entries.
    pub fn toggle_changes(&self, undo: &JournalEntry, changes: &[PathChange]) -> Result<()> {
        for change in changes {
            let new_state = match change.state {
                ChangeState::Applied => ChangeState::Undone,
                _ => ChangeState::Applied,
            };
            self.set_change_state(change.id, new_state)?;
            let params = (undo.id, change.id, new_state == ChangeState::Undone);
            self.execute("INSERT INTO switches VALUES (?, ?, ?)", params)?;
        }

        let entries: BTreeSet<_> = changes.iter().map(|change| change.entry).collect();
        for entry in entries {
            // A partly undone entry counts as undone only if all its remaining changes are unsure.
            let sql = "UPDATE entries
                       SET undone = (SELECT max(state = ?2) AND NOT max(state = ?3 AND NOT unsure)
                                     FROM steps WHERE entry = ?1)
                       WHERE id = ?1";
            self.execute(sql, (entry, ChangeState::Undone, ChangeState::Applied))?;
        }

        // Undoing an undo reinstates the undo that it reversed, so the flags alternate along the
        // chain.
        let mut next = undo.reverses;
        let mut undone = true;
        while let Some(entry) = next {
            let sql = "UPDATE entries SET undone = ? WHERE id = ? RETURNING reverses";
            next = self.query_value(sql, (undone, entry))?;
            undone = !undone;
        }
        Ok(())
    }
}
