//! Queries that export a session to a bundle's temporary journal, and import it from one.

use ara_proto::change::Revision;
use ara_proto::{OperationId, TransactionId};

use super::column::Text;
use super::rows::Table;
use super::{
    ChangeId, ChangeState, EntryId, Journal, JournalEntry, PathChange, Result, Row, TreeId,
};
use crate::file_state::FileState;
use crate::path::RelPath;
use crate::time::{UnixNanos, now};

/// Export.
impl Journal {
    /// Records that this journal is created now, and continues from `revision`.
    pub fn insert_origin(&self, revision: Revision) -> Result<()> {
        let sql = "INSERT INTO origin (created, revision) VALUES (?, ?)";
        self.execute(sql, (now(), revision))?;
        Ok(())
    }

    /// Copies the operations that started after `since` and have no outcome.
    pub fn copy_unfinished_operations(&self, source: &Self, since: UnixNanos) -> Result<()> {
        self.apply_rows(&source.query_rows(Table::Operations, "ok IS NULL AND at > ?", [since])?)
    }

    /// Copies an entry with its id, without its path changes.
    pub fn copy_entry(&self, source: &Self, entry: EntryId) -> Result<()> {
        self.apply_rows(&source.query_rows(Table::Entries, "id = ?", [entry])?)
    }

    /// Inserts a change into the live tree with its original id.
    pub fn insert_exported_change(&self, change: &PathChange, time: UnixNanos) -> Result<()> {
        let sql = "INSERT INTO steps (id, entry, space, path, before, after, at, state, unsure)
                   VALUES (?, ?, 0, ?, ?, ?, ?, ?, ?)";
        let params = (
            change.id,
            change.entry,
            &change.edit.path,
            &change.edit.before,
            &change.edit.after,
            time,
            change.state,
            change.unsure,
        );
        self.execute(sql, params)?;
        Ok(())
    }

    /// Copies the toggles of the undo `entry` whose changes exist in this journal. Returns the
    /// number of toggles that were omitted.
    pub fn copy_toggles(&self, source: &Self, entry: EntryId) -> Result<usize> {
        self.apply_rows(&source.query_rows(Table::Switches, "entry = ?", [entry])?)?;
        let sql = "DELETE FROM switches WHERE entry = ? AND step NOT IN (SELECT id FROM steps)";
        self.execute(sql, [entry])
    }

    /// Returns the response of operation `id`, if it started after `since` and succeeded.
    pub fn find_recent_response(
        &self,
        id: &OperationId,
        since: UnixNanos,
    ) -> Result<Option<Vec<u8>>> {
        let sql = "SELECT answer FROM operations WHERE id = ? AND ok AND at > ?";
        self.query_value(sql, (Text(id), since))
    }

    /// Stores operation `id` as successful with `response`, or as unfinished without one.
    pub fn put_exported_operation(
        &self,
        id: &OperationId,
        time: UnixNanos,
        response: Option<&[u8]>,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO operations (id, at, ok, answer)
                   VALUES (?1, ?2, iif(?3 IS NULL, NULL, TRUE), ?3)";
        self.execute(sql, (Text(id), time, response))?;
        Ok(())
    }

    /// Moves the entries of all branches to [`TreeId::FOREIGN_BRANCH`].
    pub fn mark_branch_entries_foreign(&self) -> Result<()> {
        let sql = "UPDATE entries SET space = ? WHERE space != 0";
        self.execute(sql, [TreeId::FOREIGN_BRANCH])?;
        Ok(())
    }

    /// Returns the live tree's paths that end in `.gitignore` or `.git/info/exclude`.
    pub fn list_ignore_files(&self) -> Result<Vec<(RelPath, FileState)>> {
        let sql = "SELECT path, image FROM files
                   WHERE space = 0 AND (CAST(path AS TEXT) GLOB '*.gitignore'
                                        OR CAST(path AS TEXT) GLOB '*.git/info/exclude')
                   ORDER BY path";
        self.query_all(sql, [], |row| row.try_into())
    }

    /// Returns the `.git` path of each nested repository in the live tree, longest first.
    pub fn list_nested_git_paths(&self) -> Result<Vec<RelPath>> {
        let sql = "SELECT path FROM files WHERE space = 0 AND CAST(path AS TEXT) GLOB '*/.git'
                   ORDER BY length(path) DESC";
        self.query_column(sql, [])
    }
}

/// Import.
impl Journal {
    /// Returns when the journal was created. `None` for a bundle without an export.
    pub fn get_creation_time(&self) -> Result<Option<UnixNanos>> {
        self.query_value("SELECT created FROM origin", [])
    }

    /// Returns every current or earlier state of the paths within git directories.
    pub fn list_git_file_states(&self) -> Result<Vec<(RelPath, FileState)>> {
        let sql = "SELECT path, image
                   FROM (SELECT path, image FROM files UNION SELECT path, before FROM steps)
                   WHERE CAST(path AS TEXT) GLOB '*.git/*' AND image IS NOT NULL";
        self.query_all(sql, [], |row| row.try_into())
    }

    /// Returns the state of every file in the live tree, sorted by path.
    pub fn list_live_file_states(&self) -> Result<Vec<FileState>> {
        let sql = "SELECT image FROM files WHERE space = 0 AND image IS NOT NULL ORDER BY path";
        self.query_column(sql, [])
    }

    /// Returns the ids of the changes that any undo has toggled, in ascending order.
    pub fn list_toggled_change_ids(&self) -> Result<Vec<ChangeId>> {
        self.query_column("SELECT DISTINCT step FROM switches ORDER BY step", [])
    }

    /// Returns the changes that the undo `entry` toggled, each with the state that it had before.
    pub fn list_toggles(&self, entry: EntryId) -> Result<Vec<(ChangeId, ChangeState)>> {
        let sql = "SELECT step, undone FROM switches WHERE entry = ?";
        self.query_all(sql, [entry], |row| {
            let was_undone_by_entry: bool = row.get(1)?;
            let previous_state = if was_undone_by_entry {
                ChangeState::Applied
            } else {
                ChangeState::Undone
            };
            Ok((row.get(0)?, previous_state))
        })
    }

    /// Makes an imported `entry` the live tree's next transaction.
    pub fn assign_transaction(&self, entry: &JournalEntry, id: &TransactionId) -> Result<()> {
        let revision = self.get_revision(TreeId::LIVE)? + 1;
        let sql = "UPDATE entries SET tx = ?, revision = ?, changed = ? WHERE id = ?";
        self.execute(sql, (Text(id), revision, entry.change_count, entry.id))?;
        Ok(())
    }

    /// Copies the operations that this journal does not have.
    pub fn copy_missing_operations(&self, source: &Self) -> Result<()> {
        for id in source.query_column::<String>("SELECT id FROM operations", [])? {
            let sql = "SELECT TRUE FROM operations WHERE id = ?";
            if self.query_value::<bool>(sql, [&id])?.is_none() {
                self.apply_rows(&source.query_rows(Table::Operations, "id = ?", [&id])?)?;
            }
        }
        Ok(())
    }

    /// Replaces all history with `rows`, and rebuilds the index of each branch from its changes.
    pub fn replace_history(&self, rows: &[Row]) -> Result<()> {
        for table in Table::HISTORY {
            self.execute(&format!("DELETE FROM {}", table.get_name()), [])?;
        }
        self.apply_rows(rows)?;
        for sql in [
            "DELETE FROM commands",
            "DELETE FROM files WHERE space != 0",
            "INSERT OR REPLACE INTO files (space, path, image)
             SELECT space, path, after FROM steps WHERE space != 0 ORDER BY id",
            // A branch treats every change id up to its base as older than itself, so new ids must
            // be higher than every base.
            "INSERT INTO sqlite_sequence SELECT 'steps', 0
             WHERE NOT EXISTS (SELECT 1 FROM sqlite_sequence WHERE name = 'steps')",
            "UPDATE sqlite_sequence
             SET seq = max(seq, (SELECT coalesce(max(base_step), 0) FROM branches))
             WHERE name = 'steps'",
        ] {
            self.execute(sql, [])?;
        }
        Ok(())
    }
}
