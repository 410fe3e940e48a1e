//! Packs of small blobs. They are journal rows, so that one sync makes a change and its content
//! durable.

use super::{Journal, Result};
use crate::file_state::BlobHash;

pub(crate) struct BlobLocation {
    pub pack_id: i64,
    /// The blob's offset in the decompressed pack.
    pub offset: usize,
}

impl Journal {
    /// Stores a pack whose `members` are hashes with their offsets. Discards the pack if all of
    /// them are already stored.
    pub fn insert_pack(&self, data: &[u8], members: &[(BlobHash, usize)]) -> Result<()> {
        let pack_id = self.insert("INSERT INTO packs (data) VALUES (?)", [data])?;
        let mut inserted_count = 0;
        for (hash, offset) in members {
            let sql = "INSERT OR IGNORE INTO contents (hash, pack, start) VALUES (?, ?, ?)";
            inserted_count += self.execute(sql, (hash, pack_id, offset))?;
        }
        if inserted_count == 0 {
            self.execute("DELETE FROM packs WHERE id = ?", [pack_id])?;
        }
        Ok(())
    }

    pub fn find_blob(&self, hash: &BlobHash) -> Result<Option<BlobLocation>> {
        let sql = "SELECT pack, start FROM contents WHERE hash = ?";
        self.query_optional(sql, [hash], |row| {
            Ok(BlobLocation {
                pack_id: row.get(0)?,
                offset: row.get(1)?,
            })
        })
    }

    /// Returns the compressed data of a pack.
    pub fn get_pack(&self, pack_id: i64) -> Result<Option<Vec<u8>>> {
        self.query_value("SELECT data FROM packs WHERE id = ?", [pack_id])
    }
}
