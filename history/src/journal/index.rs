//! The file index, which holds each path's last observed state, and the list of excluded paths.

use std::collections::BTreeMap;

use rusqlite::Row;

use super::{Journal, Result, TreeId};
use crate::exclusion::ExclusionReason;
use crate::file_state::FileState;
use crate::path::RelPath;
use crate::stat::StatFingerprint;

#[derive(Clone)]
pub(crate) struct IndexEntry {
    /// `None` only in a branch without a directory, for a path that does not exist in it.
    pub state: Option<FileState>,
    pub fingerprint: StatFingerprint,
    /// Whether this is a directory whose children are all indexed, so that any other child is new.
    pub is_listed: bool,
}

impl IndexEntry {
    /// Creates an entry without a fingerprint, so that the next scan reads the path again.
    pub fn unverified(state: Option<FileState>) -> Self {
        Self {
            state,
            fingerprint: StatFingerprint::NONE,
            is_listed: false,
        }
    }

    /// Returns the state that can be reused without reading while the fingerprint matches.
    pub fn get_cached_state(&self) -> Option<(&FileState, StatFingerprint)> {
        self.state.as_ref().map(|state| (state, self.fingerprint))
    }

    fn from_row(row: &Row) -> rusqlite::Result<Self> {
        Ok(Self {
            state: row.get(0)?,
            fingerprint: StatFingerprint(row.get(1)?),
            is_listed: row.get(2)?,
        })
    }
}

impl Journal {
    pub fn find_index_entry(&self, tree: TreeId, path: &RelPath) -> Result<Option<IndexEntry>> {
        let sql = "SELECT image, stamp, listed FROM files WHERE space = ? AND path = ?";
        self.query_optional(sql, (tree, path), IndexEntry::from_row)
    }

    /// Returns the last observed state of `path`.
    pub fn get_file_state(&self, tree: TreeId, path: &RelPath) -> Result<Option<FileState>> {
        let sql = "SELECT image FROM files WHERE space = ? AND path = ?";
        self.query_value(sql, (tree, path))
    }

    pub fn is_listed(&self, tree: TreeId, directory: &RelPath) -> Result<bool> {
        let entry = self.find_index_entry(tree, directory)?;
        Ok(entry.is_some_and(|entry| entry.is_listed))
    }

    /// Returns the next page of index entries after `cursor`, sorted by path, and advances
    /// `cursor`. Returns `None` after the last page. Start from the root, which is not included.
    pub fn read_index_page(
        &self,
        tree: TreeId,
        cursor: &mut RelPath,
    ) -> Result<Option<Vec<(RelPath, IndexEntry)>>> {
        let sql = "SELECT image, stamp, listed, path FROM files WHERE space = ? AND path > ?
                   ORDER BY path LIMIT 8192";
        let page: Vec<(RelPath, IndexEntry)> = self.query_all(sql, (tree, &*cursor), |row| {
            Ok((row.get(3)?, IndexEntry::from_row(row)?))
        })?;
        let Some((last_path, _)) = page.last() else {
            return Ok(None);
        };
        *cursor = last_path.clone();
        Ok(Some(page))
    }

    pub fn list_indexed_descendants(
        &self,
        tree: TreeId,
        directory: &RelPath,
    ) -> Result<Vec<RelPath>> {
        let (lower_bound, upper_bound) = directory.get_descendant_bounds();
        let sql = "SELECT path FROM files WHERE space = ? AND path > ? AND path < ?";
        self.query_column(sql, (tree, lower_bound, upper_bound))
    }

    pub fn put_index_entry(&self, tree: TreeId, path: &RelPath, entry: &IndexEntry) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO files (space, path, image, stamp, listed)
                   VALUES (?, ?, ?, ?, ?)";
        let fingerprint = entry.fingerprint.0;
        self.execute(
            sql,
            (tree, path, &entry.state, fingerprint, entry.is_listed),
        )?;
        Ok(())
    }

    pub fn mark_listed(&self, tree: TreeId, directory: &RelPath) -> Result<()> {
        let sql = "UPDATE files SET listed = 1 WHERE space = ? AND path = ?";
        self.execute(sql, (tree, directory))?;
        Ok(())
    }

    pub fn delete_index_entry(&self, tree: TreeId, path: &RelPath) -> Result<()> {
        let sql = "DELETE FROM files WHERE space = ? AND path = ?";
        self.execute(sql, (tree, path))?;
        Ok(())
    }

    /// Deletes the index entries of `path` and its descendants.
    pub fn delete_index_subtree(&self, tree: TreeId, path: &RelPath) -> Result<()> {
        let (lower_bound, upper_bound) = path.get_descendant_bounds();
        let sql = "DELETE FROM files WHERE space = ? AND path > ? AND path < ?";
        self.execute(sql, (tree, lower_bound, upper_bound))?;
        self.delete_index_entry(tree, path)
    }

    pub fn list_exclusions(&self, tree: TreeId) -> Result<BTreeMap<RelPath, ExclusionReason>> {
        let sql = "SELECT path, reason FROM left_out WHERE space = ?";
        let rows = self.query_all(sql, [tree], |row| Ok((row.get(0)?, row.get(1)?)))?;
        Ok(rows.into_iter().collect())
    }

    pub fn put_exclusion(
        &self,
        tree: TreeId,
        path: &RelPath,
        reason: ExclusionReason,
    ) -> Result<()> {
        let sql = "INSERT OR REPLACE INTO left_out VALUES (?, ?, ?)";
        self.execute(sql, (tree, path, reason))?;
        Ok(())
    }

    pub fn delete_exclusion(&self, tree: TreeId, path: &RelPath) -> Result<()> {
        let sql = "DELETE FROM left_out WHERE space = ? AND path = ?";
        self.execute(sql, (tree, path))?;
        Ok(())
    }

    pub fn delete_all_exclusions(&self) -> Result<()> {
        self.execute("DELETE FROM left_out", [])?;
        Ok(())
    }
}
