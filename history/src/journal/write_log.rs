//! The durable part of the write logs, and the corrections that later evidence makes to changes.

use ara_proto::change::Revision;

use super::{ChangeId, ChangeState, EntryId, Journal, Result, TreeId};
use crate::path::RelPath;

impl Journal {
    /// Records that a command of `turn` is about to change `path` in the live tree.
    pub fn insert_logged_write(&self, path: &RelPath, turn: EntryId) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO logged_writes VALUES (?, ?)";
        self.execute(sql, (path, turn))?;
        Ok(())
    }

    pub fn delete_logged_writes(&self, path: &RelPath) -> Result<()> {
        self.execute("DELETE FROM logged_writes WHERE path = ?", [path])?;
        Ok(())
    }

    pub fn list_logged_writers(&self, path: &RelPath) -> Result<Vec<EntryId>> {
        self.query_column("SELECT entry FROM logged_writes WHERE path = ?", [path])
    }

    /// Returns the paths that have a logged write, sorted.
    pub fn list_logged_paths(&self) -> Result<Vec<RelPath>> {
        self.query_column("SELECT DISTINCT path FROM logged_writes ORDER BY path", [])
    }

    /// Changes nothing unless change `id` is of `path`. A rolled-back transaction's ids are reused.
    pub fn set_unsure_flag(&self, id: ChangeId, path: &RelPath, is_unsure: bool) -> Result<()> {
        let sql = "UPDATE steps SET unsure = ? WHERE id = ? AND +path = ?";
        self.execute(sql, (is_unsure, id, path))?;
        Ok(())
    }

    /// Voids the unsure copies that other turns have of change `id`. Returns those turns.
    pub fn void_duplicate_changes(&self, id: ChangeId) -> Result<Vec<EntryId>> {
        let sql = "UPDATE steps SET state = ?2
                   WHERE (space, path, at) = (SELECT space, path, at FROM steps WHERE id = ?1)
                     AND id != ?1 AND unsure AND state = ?3
                   RETURNING entry";
        self.query_column(sql, (id, ChangeState::Void, ChangeState::Applied))
    }

    /// Deletes the changes of `turn` after `after_id` at and below `directory` in the live tree.
    pub fn delete_changes_within(
        &self,
        turn: EntryId,
        after_id: ChangeId,
        directory: &RelPath,
    ) -> Result<()> {
        let (lower_bound, upper_bound) = directory.get_descendant_bounds();
        let sql = "DELETE FROM steps
                   WHERE space = 0 AND path >= ?1 AND path < ?3 AND (path = ?1 OR path > ?2)
                     AND +entry = ?4 AND +id > ?5";
        self.execute(sql, (directory, lower_bound, upper_bound, turn, after_id))?;
        Ok(())
    }

    /// Advances the live tree's revision without a new transaction, and returns it.
    pub fn advance_revision(&self) -> Result<Revision> {
        let revision = self.get_revision(TreeId::LIVE)? + 1;
        self.execute("UPDATE origin SET revision = ?", [revision])?;
        Ok(revision)
    }

    /// Records that change `id` is later than the revision of its entry.
    pub fn set_change_revision(&self, id: ChangeId, revision: Revision) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO late_steps VALUES (?, ?)";
        self.execute(sql, (id, revision))?;
        Ok(())
    }

    pub fn is_entry_running(&self, id: EntryId) -> Result<bool> {
        let sql = "SELECT state = 'running' FROM entries WHERE id = ?";
        Ok(self.query_value(sql, [id])?.unwrap_or(false))
    }
}
