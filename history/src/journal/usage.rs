//! What takes up history's space.

use std::collections::{HashMap, HashSet};

use ara_proto::{Author, SessionId};

use super::column::Text;
use super::{Journal, Result};
use crate::file_state::{BlobHash, FileState};
use crate::path::RelPath;

impl Journal {
    /// Returns the uncompressed size of all stored versions, by top-level file or directory.
    pub fn sum_content_sizes(&self) -> Result<HashMap<RelPath, u64>> {
        let sql = "SELECT path, image FROM files WHERE image IS NOT NULL
                   UNION ALL SELECT path, before FROM steps WHERE before IS NOT NULL";
        let mut sizes = HashMap::new();
        let mut seen_hashes = HashSet::new();
        self.query_all(sql, [], |row| {
            let path: RelPath = row.get(0)?;
            let state: FileState = row.get(1)?;
            if seen_hashes.insert(state.hash) {
                let name = RelPath::new(path.components().next().unwrap_or_default());
                *sizes.entry(name).or_default() += state.size;
            }
            Ok(())
        })?;
        Ok(sizes)
    }

    /// Returns the live session with the oldest entry, from which on nothing can be pruned.
    pub fn find_oldest_live_session(&self) -> Result<Option<(SessionId, Author)>> {
        let sql = "SELECT session, author FROM entries WHERE id = (
                       SELECT min((SELECT min(id) FROM entries WHERE session = sessions.id))
                       FROM sessions)";
        self.query_optional(sql, [], |row| {
            Ok((row.get::<_, Text<_>>(0)?.0, row.get::<_, Text<_>>(1)?.0))
        })
    }

    pub fn list_live_paths_with_content(&self, hash: &BlobHash) -> Result<Vec<RelPath>> {
        let sql = "SELECT path FROM files WHERE space = 0 AND substr(image, 14, 32) = ?";
        self.query_column(sql, [hash])
    }
}
