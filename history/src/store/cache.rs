//! An in-memory cache of recently used blobs, which a turn's diff and its undo read again.

use std::collections::HashMap;

use ara_proto::limits::MIB;

use crate::file_state::{BlobHash, SharedBytes};

/// The capacity of a generation with fewer than [`MANY_ENTRIES`] blobs.
const GENERATION_BYTES: usize = 8 * MIB;
/// A generation with this many blobs has an eighth of the capacity. Otherwise old versions of small
/// files would always fill it.
const MANY_ENTRIES: usize = 16;
/// The estimated bookkeeping cost of one cached blob.
const ENTRY_OVERHEAD_BYTES: usize = 128;

/// A two-generation cache: when the current generation is full, it replaces the previous one.
#[derive(Default)]
pub(crate) struct BlobCache {
    current: HashMap<BlobHash, SharedBytes>,
    current_bytes: usize,
    previous: HashMap<BlobHash, SharedBytes>,
    /// The id and decompressed data of the pack that was read last.
    pub(super) last_pack: Option<(i64, Vec<u8>)>,
}

impl BlobCache {
    pub(super) fn get(&self, hash: &BlobHash) -> Option<SharedBytes> {
        self.current
            .get(hash)
            .or_else(|| self.previous.get(hash))
            .cloned()
    }

    pub(super) fn insert(&mut self, hash: BlobHash, content: &SharedBytes) {
        if self.current.contains_key(&hash) {
            return;
        }
        let capacity = if self.current.len() < MANY_ENTRIES {
            GENERATION_BYTES
        } else {
            GENERATION_BYTES / 8
        };
        if self.current_bytes > capacity {
            self.previous = std::mem::take(&mut self.current);
            self.current_bytes = 0;
        }
        self.current_bytes += content.len() + ENTRY_OVERHEAD_BYTES;
        self.current.insert(hash, content.clone());
    }
}
