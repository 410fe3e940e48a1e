//! Packs: small blobs that are compressed together.

use std::cell::RefCell;
use std::collections::HashSet;
use std::io;

use ara_proto::limits::MIB;
use zstd::bulk::Compressor;

use super::error::{Result, StoreError};
use crate::file_state::{BlobHash, FileState};

/// The maximum size of a blob that is stored in a pack.
pub(crate) const MAX_PACKED_BYTES: u64 = 8 * MIB as u64;
/// The zstd level for packs, large blobs and bundles.
pub(crate) const COMPRESSION_LEVEL: i32 = 1;
/// The maximum uncompressed size of a pack with several blobs. Reading a blob decompresses its
/// whole pack.
const TARGET_PACK_BYTES: usize = 128 * 1024;

pub(crate) struct Pack {
    pub(super) compressed_data: Vec<u8>,
    /// Each blob's hash, and its offset in the uncompressed data.
    pub(super) members: Vec<(BlobHash, usize)>,
}

impl Pack {
    /// Packs the distinct in-memory contents of `states`. Does not require the state lock.
    pub fn build_all<'a>(states: impl IntoIterator<Item = &'a FileState>) -> Result<Vec<Self>> {
        let mut packs = Vec::new();
        let mut packed_hashes = HashSet::new();
        let mut data = Vec::new();
        let mut members = Vec::new();
        for state in states {
            let Some(content) = &state.content else {
                continue;
            };
            if !packed_hashes.insert(state.hash) {
                continue;
            }
            if !members.is_empty() && data.len() + content.len() > TARGET_PACK_BYTES {
                packs.push(Self::new(&data, std::mem::take(&mut members))?);
                data.clear();
            }
            members.push((state.hash, data.len()));
            data.extend_from_slice(content);
        }
        if !members.is_empty() {
            packs.push(Self::new(&data, members)?);
        }
        Ok(packs)
    }

    fn new(data: &[u8], members: Vec<(BlobHash, usize)>) -> Result<Self> {
        let compressed_data = compress(data).map_err(StoreError::Compression)?;
        Ok(Self {
            compressed_data,
            members,
        })
    }
}

/// Compresses `data` with a per-thread compressor, because creating one takes longer than
/// compressing a small file.
pub(super) fn compress(data: &[u8]) -> io::Result<Vec<u8>> {
    thread_local!(static COMPRESSOR: RefCell<Compressor<'static>> = RefCell::default());
    COMPRESSOR.with_borrow_mut(|compressor| {
        compressor.set_compression_level(COMPRESSION_LEVEL)?;
        compressor.compress(data)
    })
}
