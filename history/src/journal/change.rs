//! Path changes: each transition of one path, in the order in which they happened.

use ara_proto::Author;
use ara_proto::change::Revision;
use rusqlite::{Params, Row};

use super::column::Text;
use super::{EntryId, Journal, Result, TreeId};
use crate::file_state::{Edit, FileState};
use crate::path::RelPath;
use crate::time::UnixNanos;

/// Builds a `SELECT` of the columns that [`PathChange::from_row`] reads.
macro_rules! select_changes {
    ($clauses:literal) => {
        concat!(
            "SELECT id, entry, path, before, after, state, unsure FROM steps ",
            $clauses
        )
    };
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ChangeId(pub i64);

/// The journal stores the discriminant.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum ChangeState {
    /// Logged, and possibly written to disk. Recovery rolls it back.
    Pending = 0,
    Applied = 1,
    Undone = 2,
    /// Reverted within its own turn, or the change that reverted it. Absent from diffs.
    Void = 3,
}

impl ChangeState {
    pub(super) fn from_discriminant(discriminant: i64) -> Option<Self> {
        [Self::Pending, Self::Applied, Self::Undone, Self::Void]
            .into_iter()
            .find(|state| *state as i64 == discriminant)
    }
}

#[derive(Clone)]
pub(crate) struct PathChange {
    pub id: ChangeId,
    pub entry: EntryId,
    pub edit: Edit,
    pub state: ChangeState,
    /// Whether someone other than the entry's author may have made the change.
    pub unsure: bool,
}

/// A change to insert.
pub(crate) struct NewChange<'a> {
    pub entry: EntryId,
    pub tree: TreeId,
    pub edit: &'a Edit,
    pub time: UnixNanos,
    pub state: ChangeState,
    pub unsure: bool,
}

impl PathChange {
    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            id: row.get(0)?,
            entry: row.get(1)?,
            edit: Edit {
                path: row.get(2)?,
                before: row.get(3)?,
                after: row.get(4)?,
            },
            state: row.get(5)?,
            unsure: row.get(6)?,
        })
    }
}

impl Journal {
    pub fn insert_change(&self, change: NewChange) -> Result<ChangeId> {
        let sql = "INSERT INTO steps (entry, space, path, before, after, at, state, unsure)
                   VALUES (?, ?, ?, ?, ?, ?, ?, ?)";
        let params = (
            change.entry,
            change.tree,
            &change.edit.path,
            &change.edit.before,
            &change.edit.after,
            change.time,
            change.state,
            change.unsure,
        );
        Ok(ChangeId(self.insert(sql, params)?))
    }

    pub fn set_change_state(&self, id: ChangeId, state: ChangeState) -> Result<()> {
        self.execute("UPDATE steps SET state = ? WHERE id = ?", (state, id))?;
        Ok(())
    }

    pub fn delete_pending_changes(&self, entry: EntryId) -> Result<()> {
        let sql = "DELETE FROM steps WHERE entry = ? AND state = ?";
        self.execute(sql, (entry, ChangeState::Pending))?;
        Ok(())
    }

    /// Returns the highest change id that has ever been assigned.
    pub fn get_last_change_id(&self) -> Result<ChangeId> {
        let sql = "SELECT seq FROM sqlite_sequence WHERE name = 'steps'";
        Ok(self.query_value(sql, [])?.unwrap_or_default())
    }

    pub fn find_change(&self, id: ChangeId) -> Result<Option<PathChange>> {
        self.query_optional(select_changes!("WHERE id = ?"), [id], PathChange::from_row)
    }

    /// Returns the applied and undone changes of `entry`, oldest first.
    pub fn list_changes(&self, entry: EntryId) -> Result<Vec<PathChange>> {
        let sql = select_changes!("WHERE entry = ? AND state IN (?, ?) ORDER BY id");
        self.query_changes(sql, (entry, ChangeState::Applied, ChangeState::Undone))
    }

    /// Returns the applied changes of `entry`, oldest first.
    pub fn list_applied_changes(&self, entry: EntryId) -> Result<Vec<PathChange>> {
        let sql = select_changes!("WHERE entry = ? AND state = ? ORDER BY id");
        self.query_changes(sql, (entry, ChangeState::Applied))
    }

    /// Returns the pending changes of `entry`, sorted by path.
    pub fn list_pending_changes(&self, entry: EntryId) -> Result<Vec<PathChange>> {
        let sql = select_changes!("WHERE entry = ? AND state = ? ORDER BY path");
        self.query_changes(sql, (entry, ChangeState::Pending))
    }

    /// Returns the applied, unsure changes of `entry` that follow `after_id`.
    pub fn list_unsure_changes(
        &self,
        entry: EntryId,
        after_id: ChangeId,
    ) -> Result<Vec<PathChange>> {
        let sql = select_changes!("WHERE entry = ? AND id > ? AND unsure AND state = ?");
        self.query_changes(sql, (entry, after_id, ChangeState::Applied))
    }

    /// Returns the changes that the undo `entry` toggled to `new_state`.
    pub fn list_toggled_changes(
        &self,
        entry: EntryId,
        new_state: ChangeState,
    ) -> Result<Vec<PathChange>> {
        let sql = select_changes!(
            "WHERE id IN (SELECT step FROM switches WHERE entry = ? AND undone = ?)"
        );
        self.query_changes(sql, (entry, new_state == ChangeState::Undone))
    }

    /// Returns all changes in `tree`, in any state, sorted by path and then oldest first.
    pub fn list_tree_changes(&self, tree: TreeId) -> Result<Vec<PathChange>> {
        self.query_changes(select_changes!("WHERE space = ? ORDER BY path, id"), [tree])
    }

    /// Returns the last 32 changes of `path`, in any state, newest first.
    pub fn list_latest_changes(&self, tree: TreeId, path: &RelPath) -> Result<Vec<PathChange>> {
        let sql = select_changes!("WHERE space = ? AND path = ? ORDER BY id DESC LIMIT 32");
        self.query_changes(sql, (tree, path))
    }

    /// Returns those of the last 32 changes of `path` that are applied and later than `since`,
    /// newest first, with their authors.
    pub fn list_recent_changes(
        &self,
        tree: TreeId,
        path: &RelPath,
        since: UnixNanos,
    ) -> Result<Vec<(PathChange, Author)>> {
        let sql = "SELECT step.id, entry, path, before, after, step.state, unsure, author
                   FROM (SELECT * FROM steps WHERE space = ? AND path = ? ORDER BY id DESC LIMIT 32)
                       AS step
                   JOIN entries ON entries.id = entry
                   WHERE step.at > ? AND step.state = ? ORDER BY step.id DESC";
        self.query_all(sql, (tree, path, since, ChangeState::Applied), |row| {
            Ok((PathChange::from_row(row)?, row.get::<_, Text<_>>(7)?.0))
        })
    }

    /// Returns the deletions below `directory` from `first_id` on.
    pub fn list_deletions(
        &self,
        tree: TreeId,
        directory: &RelPath,
        first_id: ChangeId,
    ) -> Result<Vec<PathChange>> {
        let (lower_bound, upper_bound) = directory.get_descendant_bounds();
        let sql = select_changes!(
            "WHERE space = ? AND path > ? AND path < ? AND +id >= ? AND after IS NULL"
        );
        self.query_changes(sql, (tree, lower_bound, upper_bound, first_id))
    }

    /// Returns the state that `path` had just before it was last deleted.
    pub fn find_deleted_state(&self, tree: TreeId, path: &RelPath) -> Result<Option<FileState>> {
        let sql = "SELECT before FROM steps WHERE space = ? AND path = ? AND after IS NULL
                   ORDER BY id DESC LIMIT 1";
        self.query_value(sql, (tree, path))
    }

    /// Returns any state that `path` has or had, in the live tree or a branch.
    pub fn find_any_file_state(&self, path: &RelPath) -> Result<Option<FileState>> {
        let sql = "WITH trees AS (SELECT 0 UNION ALL SELECT space FROM branches)
                   SELECT image FROM files WHERE space IN trees AND path = ?1 AND image IS NOT NULL
                   UNION ALL
                   SELECT coalesce(before, after) FROM steps WHERE space IN trees AND path = ?1
                   LIMIT 1";
        self.query_value(sql, [path])
    }

    /// Returns whether the last change of `path` deleted it.
    pub fn is_last_change_deletion(&self, tree: TreeId, path: &RelPath) -> Result<bool> {
        let sql =
            "SELECT after IS NULL FROM steps WHERE space = ? AND path = ? ORDER BY id DESC LIMIT 1";
        Ok(self.query_value(sql, (tree, path))?.unwrap_or(false))
    }

    /// Returns the state of `path` after change `last_id`. Includes changes that were detected
    /// later but whose timestamp is at most `time`.
    pub fn get_file_state_at(
        &self,
        tree: TreeId,
        path: &RelPath,
        last_id: ChangeId,
        time: UnixNanos,
    ) -> Result<Option<FileState>> {
        let sql = "SELECT before FROM steps WHERE space = ? AND path = ? AND id > ? AND at > ?
                   ORDER BY id LIMIT 1";
        match self.query_optional(sql, (tree, path, last_id, time), |row| row.get(0))? {
            Some(state_before_next_change) => Ok(state_before_next_change),
            None => self.get_file_state(tree, path),
        }
    }

    /// Returns whether `entry` has a change, in any state, that follows `after_id`.
    pub fn has_change_after(&self, entry: EntryId, after_id: ChangeId) -> Result<bool> {
        let sql = "SELECT TRUE FROM steps WHERE entry = ? AND id > ? LIMIT 1";
        Ok(self.query_value(sql, (entry, after_id))?.unwrap_or(false))
    }

    /// Returns the paths that transactions after `revision` changed.
    pub fn list_paths_changed_after(
        &self,
        tree: TreeId,
        revision: Revision,
    ) -> Result<Vec<RelPath>> {
        let sql = "SELECT DISTINCT path FROM entries JOIN steps ON entry = entries.id
                   WHERE entries.space = ?1 AND revision > ?2
                   UNION SELECT path FROM late_steps JOIN steps ON id = step
                   WHERE +space = ?1 AND revision > ?2";
        self.query_column(sql, (tree, revision))
    }

    /// Returns whether the last change of `path` outside `ignored_entry` is later than `revision`,
    /// or `None` if there is no such change. A change of a running entry counts as later.
    pub fn is_changed_after(
        &self,
        tree: TreeId,
        path: &RelPath,
        revision: Revision,
        ignored_entry: EntryId,
    ) -> Result<Option<bool>> {
        let sql = "SELECT coalesce(coalesce(late_steps.revision, entries.revision) > ?, TRUE)
                   FROM steps JOIN entries ON entries.id = entry
                   LEFT JOIN late_steps ON step = steps.id
                   WHERE steps.space = ? AND path = ? AND entry != ? AND steps.state != ?
                   ORDER BY steps.id DESC LIMIT 1";
        let params = (revision, tree, path, ignored_entry, ChangeState::Void);
        self.query_value(sql, params)
    }

    /// Returns the live tree's paths below `directory` that have a change after `after_id`.
    pub fn list_live_paths_changed_after(
        &self,
        directory: &RelPath,
        after_id: ChangeId,
    ) -> Result<Vec<RelPath>> {
        let (lower_bound, upper_bound) = directory.get_descendant_bounds();
        let sql =
            "SELECT DISTINCT path FROM steps WHERE id > ? AND +space = 0 AND path > ? AND path < ?";
        self.query_column(sql, (after_id, lower_bound, upper_bound))
    }

    fn query_changes(&self, sql: &str, params: impl Params) -> Result<Vec<PathChange>> {
        self.query_all(sql, params, PathChange::from_row)
    }
}
