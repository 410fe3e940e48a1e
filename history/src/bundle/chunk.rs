//! The encoding of a bundle's chunks. Postcard stores fields by position, so reordering or adding
//! one requires a new format.

use std::io::Read;

use ara_proto::limits::{MAX_RESPONSE_BYTES, MIB};
use serde::{Deserialize, Serialize};

use crate::error::{BundleDamage, Error, Result};
use crate::file_state::BlobHash;
use crate::journal::Row;
use crate::store::COMPRESSION_LEVEL;
use crate::walk::MAX_TRACKED_FILE_BYTES;

const FORMAT: u8 = 1;
/// A chunk is sent once it reaches this size, which bounds what a failed request must resend.
pub(super) const TARGET_CHUNK_BYTES: usize = 4 * MIB;
/// Allows for the largest row, which is an operation's response.
const MAX_CHUNK_BYTES: usize = MAX_RESPONSE_BYTES + 2 * TARGET_CHUNK_BYTES;

#[derive(Default, Serialize, Deserialize)]
pub(crate) struct ChunkBody {
    pub(super) is_first: bool,
    /// A delta takes effect only with its last chunk.
    pub(super) is_last: bool,
    pub(super) rows: Vec<Row>,
    pub(super) parts: Vec<BlobPart>,
}

/// A small blob, or one slice of a large one.
#[derive(Serialize, Deserialize)]
pub(super) struct BlobPart {
    pub hash: BlobHash,
    /// `None` for a whole blob.
    pub index: Option<u32>,
    #[serde(with = "serde_bytes")]
    pub bytes: Vec<u8>,
}

impl ChunkBody {
    pub fn encode(&self) -> Result<Vec<u8>> {
        let plain = postcard::to_vec(self).map_err(|error| Error::BundleEncoding(error.into()))?;
        let mut bytes = vec![FORMAT];
        zstd::stream::copy_encode(&plain[..], &mut bytes, COMPRESSION_LEVEL)
            .map_err(|error| Error::BundleEncoding(error.into()))?;
        Ok(bytes)
    }

    /// Decodes and validates `bytes`, which come from another machine and are untrusted.
    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let (format, compressed) = bytes.split_first().ok_or(BundleDamage::EmptyChunk)?;
        if *format > FORMAT {
            return Err(Error::NewerBundleFormat(*format));
        }
        let decoder = zstd::Decoder::new(compressed).map_err(BundleDamage::undecodable)?;
        let mut plain = Vec::new();
        decoder
            .take(MAX_CHUNK_BYTES as u64)
            .read_to_end(&mut plain)
            .map_err(BundleDamage::undecodable)?;
        let chunk: Self = postcard::from_bytes(&plain).map_err(BundleDamage::undecodable)?;
        for row in &chunk.rows {
            validate_row(row)?;
        }
        Ok(chunk)
    }
}

fn validate_row(row: &Row) -> Result<(), BundleDamage> {
    if let Some(path) = row.get_path()
        && !path.is_normalized()
    {
        return Err(BundleDamage::InvalidPath(path));
    }
    for state in row.file_states() {
        if state.size > MAX_TRACKED_FILE_BYTES || state.mode > 0o7777 {
            return Err(BundleDamage::InvalidFileState);
        }
    }
    Ok(())
}
