//! Open branches. A branch's [`TreeId`] is the id of the entry that opened it.

use ara_proto::change::{Conflict, Revision};
use ara_proto::{BranchId, SessionId};

use super::column::{Json, Text};
use super::{ChangeId, Journal, Result, TreeId};
use crate::time::UnixNanos;

/// The position in the live tree's history at which a branch was opened.
#[derive(Clone, Copy, Default)]
pub(crate) struct BranchBase {
    pub last_change: ChangeId,
    pub time: UnixNanos,
}

pub(crate) struct BranchRecord {
    pub tree: TreeId,
    pub base: BranchBase,
    pub has_directory: bool,
}

impl Journal {
    pub fn insert_branch(
        &self,
        tree: TreeId,
        id: &BranchId,
        base_change: ChangeId,
        base_revision: Revision,
    ) -> Result<()> {
        let sql = "INSERT INTO branches (space, id, base_step, base_revision) VALUES (?, ?, ?, ?)";
        self.execute(sql, (tree, Text(id), base_change, base_revision))?;
        Ok(())
    }

    /// Deletes a branch with its changes. Its entries remain for the session's timeline, but stop
    /// being transactions.
    pub fn delete_branch(&self, tree: TreeId) -> Result<()> {
        for sql in [
            "DELETE FROM switches WHERE entry IN (SELECT id FROM entries WHERE space = ?)",
            "DELETE FROM commands WHERE entry IN (SELECT id FROM entries WHERE space = ?)",
            "UPDATE entries
             SET tx = NULL, revision = NULL, state = replace(state, 'running', 'interrupted')
             WHERE space = ?",
            "DELETE FROM steps WHERE space = ?",
            "DELETE FROM files WHERE space = ?",
            "DELETE FROM left_out WHERE space = ?",
            "DELETE FROM branches WHERE space = ?",
        ] {
            self.execute(sql, [tree])?;
        }
        Ok(())
    }

    pub fn find_branch_tree(&self, id: &BranchId) -> Result<Option<TreeId>> {
        self.query_value("SELECT space FROM branches WHERE id = ?", [Text(id)])
    }

    /// Returns the id of an open branch of any session.
    pub fn find_any_branch(&self) -> Result<Option<BranchId>> {
        let id: Option<Text<BranchId>> = self.query_value("SELECT id FROM branches", [])?;
        Ok(id.map(|id| id.0))
    }

    pub fn is_open_branch(&self, tree: TreeId) -> Result<bool> {
        let sql = "SELECT TRUE FROM branches WHERE space = ?";
        Ok(self.query_value(sql, [tree])?.unwrap_or(false))
    }

    /// Returns the open branches of `session`, oldest first.
    pub fn list_branches(&self, session: &SessionId) -> Result<Vec<(TreeId, BranchId)>> {
        let sql = "SELECT branches.space, branches.id
                   FROM branches CROSS JOIN entries ON entries.id = branches.space
                   WHERE session = ? ORDER BY 1";
        self.query_all(sql, [Text(session)], |row| {
            Ok((row.get(0)?, row.get::<_, Text<_>>(1)?.0))
        })
    }

    pub fn list_all_branches(&self) -> Result<Vec<BranchRecord>> {
        let sql = "SELECT branches.space, base_step, at, copied
                   FROM branches JOIN entries ON entries.id = branches.space";
        self.query_all(sql, [], |row| {
            Ok(BranchRecord {
                tree: row.get(0)?,
                base: BranchBase {
                    last_change: row.get(1)?,
                    time: row.get(2)?,
                },
                has_directory: row.get(3)?,
            })
        })
    }

    /// Returns the conflicts that earlier attempts to submit the branch reported.
    pub fn list_reported_conflicts(&self, tree: TreeId) -> Result<Vec<Conflict>> {
        let sql = "SELECT conflicts FROM branches WHERE space = ?";
        let conflicts: Option<Json<_>> = self.query_value(sql, [tree])?;
        Ok(conflicts.map(|json| json.0).unwrap_or_default())
    }

    pub fn set_reported_conflicts(&self, tree: TreeId, conflicts: &[Conflict]) -> Result<()> {
        let sql = "UPDATE branches SET conflicts = ? WHERE space = ?";
        self.execute(sql, (Json(conflicts), tree))?;
        Ok(())
    }

    /// Gives every path of the branch's base an index entry. A path whose state equals the live
    /// file's gets that file's fingerprint.
    pub fn populate_branch_index(&self, tree: TreeId, base: BranchBase) -> Result<()> {
        let sql = "INSERT OR IGNORE INTO files SELECT ?, path, before, 0, 0 FROM steps
                   WHERE id > ? AND at > ? AND +space = 0 ORDER BY id";
        self.execute(sql, (tree, base.last_change, base.time))?;
        let sql = "INSERT INTO files SELECT ?, path, image, stamp, 0 FROM files WHERE space = 0
                   ON CONFLICT DO UPDATE
                   SET stamp = iif(image IS excluded.image, excluded.stamp, 0)";
        self.execute(sql, [tree])?;
        Ok(())
    }

    /// Records that the branch's directory is complete, so that its index lists exactly what
    /// exists.
    pub fn mark_branch_directory_created(&self, tree: TreeId) -> Result<()> {
        for sql in [
            "DELETE FROM files WHERE space = ? AND image IS NULL",
            // The first byte of an encoded file state is its kind, and 2 is a directory.
            "UPDATE files SET listed = 1 WHERE space = ? AND substr(image, 1, 1) = x'02'",
            "UPDATE branches SET copied = 1 WHERE space = ?",
        ] {
            self.execute(sql, [tree])?;
        }
        Ok(())
    }

    /// Records that the branch has no directory. Each path that the branch deleted gets an empty
    /// index entry, so that it does not fall back to its base state.
    pub fn mark_branch_directory_removed(&self, tree: TreeId) -> Result<()> {
        for sql in [
            "UPDATE branches SET copied = 0 WHERE space = ?",
            "INSERT OR IGNORE INTO files SELECT space, path, NULL, 0, 0 FROM steps WHERE space = ?",
        ] {
            self.execute(sql, [tree])?;
        }
        Ok(())
    }
}
