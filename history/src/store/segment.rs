//! Segments: immutable files of compressed chunks.
//!
//! A segment holds each chunk as a zstd frame, then a table with each chunk's hash and compressed
//! length, then the number of chunks. Integers are little-endian `u32`s.

use std::fs::File;
use std::io::{self, Write};
use std::os::unix::fs::FileExt;
use std::path::Path;

use tempfile::{NamedTempFile, TempPath};

use crate::file_state::BlobHash;

const HASH_BYTES: usize = size_of::<BlobHash>();
const TABLE_ROW_BYTES: usize = HASH_BYTES + size_of::<u32>();

/// The position of a compressed chunk in its segment.
#[derive(Clone, Copy)]
pub(super) struct ChunkExtent {
    pub hash: BlobHash,
    offset: u64,
    pub length: u32,
}

impl ChunkExtent {
    pub fn read_compressed(&self, segment: &File) -> io::Result<Vec<u8>> {
        let mut compressed = vec![0; self.length as usize];
        segment.read_exact_at(&mut compressed, self.offset)?;
        Ok(compressed)
    }
}

/// A durable segment that is deleted unless it is moved to its name.
pub(super) struct FinishedSegment {
    pub temporary_path: TempPath,
    /// The hash of the table, which identifies the segment.
    pub hash: BlobHash,
    pub extents: Vec<ChunkExtent>,
}

pub(super) struct SegmentWriter {
    file: NamedTempFile,
    extents: Vec<ChunkExtent>,
    pub written_bytes: u64,
}

impl SegmentWriter {
    pub fn create(directory: &Path) -> io::Result<Self> {
        Ok(Self {
            file: NamedTempFile::new_in(directory)?,
            extents: Vec::new(),
            written_bytes: 0,
        })
    }

    pub fn append(&mut self, hash: BlobHash, compressed: &[u8]) -> io::Result<()> {
        self.file.write_all(compressed)?;
        self.extents.push(ChunkExtent {
            hash,
            offset: self.written_bytes,
            length: compressed.len() as u32,
        });
        self.written_bytes += compressed.len() as u64;
        Ok(())
    }

    /// Writes the table and syncs the file.
    pub fn finish(mut self) -> io::Result<FinishedSegment> {
        let mut table = Vec::new();
        for extent in &self.extents {
            table.extend(extent.hash);
            table.extend(extent.length.to_le_bytes());
        }
        table.extend((self.extents.len() as u32).to_le_bytes());
        self.file.write_all(&table)?;
        self.file.as_file().sync_data()?;
        Ok(FinishedSegment {
            temporary_path: self.file.into_temp_path(),
            hash: blake3::hash(&table).into(),
            extents: self.extents,
        })
    }
}

/// Reads the table of `segment`. Returns `None` if it does not describe the file.
pub(super) fn read_table(segment: &File) -> io::Result<Option<Vec<ChunkExtent>>> {
    let mut count_bytes = [0; size_of::<u32>()];
    let file_bytes = segment.metadata()?.len();
    let Some(table_end) = file_bytes.checked_sub(count_bytes.len() as u64) else {
        return Ok(None);
    };
    segment.read_exact_at(&mut count_bytes, table_end)?;
    let table_bytes = u32::from_le_bytes(count_bytes) as usize * TABLE_ROW_BYTES;
    let Some(table_start) = table_end.checked_sub(table_bytes as u64) else {
        return Ok(None);
    };
    let mut table = vec![0; table_bytes];
    segment.read_exact_at(&mut table, table_start)?;

    let mut extents = Vec::new();
    let mut offset = 0;
    for &[ref hash @ .., a, b, c, d] in table.as_chunks::<TABLE_ROW_BYTES>().0 {
        let length = u32::from_le_bytes([a, b, c, d]);
        extents.push(ChunkExtent {
            hash: *hash,
            offset,
            length,
        });
        offset += u64::from(length);
    }
    Ok((offset == table_start).then_some(extents))
}
