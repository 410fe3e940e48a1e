//! Changes to a linked worktree's repository, which is outside the project.

use super::{EntryId, Journal, Result};
use crate::file_state::Edit;

#[derive(Clone)]
pub(crate) struct LinkedChange {
    /// Its path is relative to the repository's common directory.
    pub edit: Edit,
    /// Whether it is part of this worktree's checkout, which no other checkout changes.
    pub is_own: bool,
}

impl Journal {
    pub fn insert_linked_change(&self, entry: EntryId, change: &LinkedChange) -> Result<()> {
        let sql =
            "INSERT INTO linked_steps (entry, path, before, after, own) VALUES (?, ?, ?, ?, ?)";
        let Edit {
            path,
            before,
            after,
        } = &change.edit;
        self.execute(sql, (entry, path, before, after, change.is_own))?;
        Ok(())
    }

    /// Returns the linked changes of `entry`, oldest first.
    pub fn list_linked_changes(&self, entry: EntryId) -> Result<Vec<LinkedChange>> {
        let sql = "SELECT path, before, after, own FROM linked_steps WHERE entry = ? ORDER BY id";
        self.query_all(sql, [entry], |row| {
            let edit = Edit {
                path: row.get(0)?,
                before: row.get(1)?,
                after: row.get(2)?,
            };
            Ok(LinkedChange {
                edit,
                is_own: row.get(3)?,
            })
        })
    }

    /// Returns the number of refs that `entry` moved in this worktree's checkout.
    pub fn count_linked_ref_changes(&self, entry: EntryId) -> Result<usize> {
        let sql = "SELECT count(DISTINCT path) FROM linked_steps
                   WHERE entry = ? AND own AND before IS NOT after
                     AND CAST(path AS TEXT) NOT GLOB 'worktrees/*/index'";
        Ok(self.query_value(sql, [entry])?.unwrap_or(0))
    }
}
