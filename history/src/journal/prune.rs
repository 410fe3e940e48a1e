//! Deletion of expired entries and unreferenced blobs.
//!
//! In an encoded file state, the hash is the 32 bytes from byte 14.

use std::collections::HashSet;

use super::{EntryId, Journal, Result, TreeId};
use crate::file_state::BlobHash;
use crate::time::UnixNanos;

impl Journal {
    /// Returns the branches of ended sessions whose last entry is older than `cutoff`.
    pub fn list_expired_branches(&self, cutoff: UnixNanos) -> Result<Vec<TreeId>> {
        let sql = "SELECT branches.space
                   FROM branches CROSS JOIN entries AS opening ON opening.id = branches.space
                   WHERE opening.session NOT IN (SELECT id FROM sessions)
                     AND (SELECT max(at) FROM entries WHERE session = opening.session) < ?";
        self.query_column(sql, [cutoff])
    }

    /// Deletes the oldest operations, up to the first that started at or after `cutoff`.
    pub fn delete_expired_operations(&self, cutoff: UnixNanos) -> Result<()> {
        let sql = "DELETE FROM operations WHERE rowid < coalesce(
                       (SELECT rowid FROM operations WHERE at >= ? ORDER BY rowid LIMIT 1),
                       1 << 62)";
        self.execute(sql, [cutoff])?;
        Ok(())
    }

    /// Deletes the oldest entries, up to the first that is at or after `cutoff` or is still needed.
    /// Returns the number of deleted entries.
    ///
    /// The remaining entries are always contiguous, which undo and branches rely on.
    pub fn delete_expired_entries(&self, cutoff: UnixNanos) -> Result<usize> {
        let sql = "SELECT min(id) FROM (
                       SELECT (SELECT id FROM entries WHERE at >= ?1 ORDER BY id LIMIT 1) AS id
                       -- The entries of live sessions, and those that they have undone.
                       UNION ALL SELECT (SELECT min(id) FROM entries WHERE session = sessions.id)
                           FROM sessions
                       UNION ALL SELECT steps.entry FROM sessions
                           JOIN entries ON session = sessions.id
                           JOIN switches ON switches.entry = entries.id
                           JOIN steps ON steps.id = step
                       UNION ALL SELECT id FROM entries WHERE state = 'running'
                       UNION ALL SELECT space FROM branches
                       -- The latest transaction, which carries the current revision.
                       UNION ALL SELECT (SELECT id FROM entries WHERE space = ?2
                                         ORDER BY revision DESC LIMIT 1))";
        let Some(first_kept) = self.query_value::<EntryId>(sql, (cutoff, TreeId::LIVE))? else {
            return Ok(0);
        };
        self.execute("DELETE FROM steps WHERE entry < ?", [first_kept])?;
        self.execute("DELETE FROM switches WHERE entry < ?", [first_kept])?;
        self.execute("DELETE FROM entries WHERE id < ?", [first_kept])
    }

    /// Deletes the packs without a referenced blob, and returns their pages to the file system.
    pub fn delete_unreferenced_packs(&self) -> Result<()> {
        for sql in [
            "DELETE FROM contents WHERE hash NOT IN (SELECT substr(image, 14, 32) FROM images)",
            "DELETE FROM packs WHERE id NOT IN (SELECT pack FROM contents)",
        ] {
            self.execute(sql, [])?;
        }
        // The pragma frees one page for each row that is read.
        self.query_all("PRAGMA incremental_vacuum", [], |_| Ok(()))?;
        Ok(())
    }

    /// Returns the hashes of the referenced blobs that are not in a pack.
    pub fn list_referenced_large_blobs(&self) -> Result<HashSet<BlobHash>> {
        let sql = "SELECT substr(image, 14, 32) FROM images
                   WHERE substr(image, 14, 32) NOT IN (SELECT hash FROM contents)";
        Ok(self.query_column(sql, [])?.into_iter().collect())
    }
}
