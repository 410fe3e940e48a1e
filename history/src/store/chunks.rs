//! The chunks of large blobs. Each distinct chunk is stored once, in a segment.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File};
use std::io;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ara_proto::limits::MIB;
use parking_lot::{MappedMutexGuard, Mutex, MutexGuard};

use super::pack::compress;
use super::segment::{ChunkExtent, FinishedSegment, SegmentWriter, read_table};
use crate::file_state::BlobHash;

pub(super) const SEGMENT_EXTENSION: &str = "segment";
pub(super) const MAX_CHUNK_BYTES: usize = MIB;
/// Bounds the free space that the compaction of one segment needs.
const TARGET_SEGMENT_BYTES: u64 = 32 * MIB as u64;
/// A segment is compacted once more than one in this many of its bytes is unreferenced.
const COMPACTION_RATIO: u64 = 8;

/// The segment and the extent of each chunk.
type ChunkIndex = HashMap<BlobHash, (Arc<Path>, ChunkExtent)>;

pub(super) struct ChunkStore {
    directory: PathBuf,
    /// Loaded from the segments' tables on first use.
    index: Mutex<Option<ChunkIndex>>,
}

impl ChunkStore {
    pub fn new(directory: PathBuf) -> Self {
        Self {
            directory,
            index: Mutex::default(),
        }
    }

    pub fn begin_batch(&self) -> ChunkBatch<'_> {
        ChunkBatch {
            store: self,
            hashes: HashSet::new(),
            writer: None,
            segments: Vec::new(),
        }
    }

    /// Returns the decompressed chunk. Its hash is not verified.
    pub fn read_chunk(&self, hash: &BlobHash) -> io::Result<Vec<u8>> {
        let location = self.lock_index()?.get(hash).cloned();
        let (path, extent) = location.ok_or(io::ErrorKind::NotFound)?;
        let compressed = extent.read_compressed(&File::open(path)?)?;
        zstd::bulk::decompress(&compressed, MAX_CHUNK_BYTES)
    }

    /// Frees the space of the chunks that are not in `referenced`. Nothing else may use the store
    /// meanwhile.
    pub fn retain(&self, mut referenced: HashSet<BlobHash>) -> io::Result<()> {
        *self.index.lock() = None;
        let mut sparse_segments = Vec::new();
        for (path, mut extents) in self.list_segments()? {
            let total_bytes = sum_lengths(&extents);
            // Of two copies of a chunk, only the first counts as referenced.
            extents.retain(|extent| referenced.remove(&extent.hash));
            if extents.is_empty() {
                fs::remove_file(path)?;
            } else if (total_bytes - sum_lengths(&extents)) * COMPACTION_RATIO > total_bytes {
                sparse_segments.push((path, extents));
            }
        }
        for (path, extents) in sparse_segments {
            match self.compact_segment(&path, &extents) {
                Err(error) if error.kind() == io::ErrorKind::StorageFull => break,
                result => result?,
            }
        }
        Ok(())
    }

    /// Atomically replaces the segment at `path` with one that has only `extents`.
    fn compact_segment(&self, path: &Path, extents: &[ChunkExtent]) -> io::Result<()> {
        let segment = File::open(path)?;
        let mut writer = SegmentWriter::create(&self.directory)?;
        for extent in extents {
            writer.append(extent.hash, &extent.read_compressed(&segment)?)?;
        }
        let compacted = writer.finish()?;
        let new_path = self.get_segment_path(&compacted);
        compacted.temporary_path.persist(new_path)?;
        File::open(&self.directory)?.sync_all()?;
        fs::remove_file(path)
    }

    fn contains(&self, hash: &BlobHash) -> io::Result<bool> {
        let index = self.lock_index()?;
        // A new blob must not depend on a segment that someone has deleted.
        Ok(index.get(hash).is_some_and(|(path, _)| path.exists()))
    }

    fn lock_index(&self) -> io::Result<MappedMutexGuard<'_, ChunkIndex>> {
        let mut guard = self.index.lock();
        if guard.is_none() {
            let mut index = ChunkIndex::new();
            for (path, extents) in self.list_segments()? {
                insert_segment(&mut index, path, extents);
            }
            *guard = Some(index);
        }
        Ok(MutexGuard::map(guard, Option::get_or_insert_default))
    }

    /// Skips damaged segments. Reading a blob that needs one reports the damage.
    fn list_segments(&self) -> io::Result<Vec<(PathBuf, Vec<ChunkExtent>)>> {
        let mut segments = Vec::new();
        for entry in fs::read_dir(&self.directory)? {
            let path = entry?.path();
            if path.extension() == Some(SEGMENT_EXTENSION.as_ref())
                && let Some(extents) = read_table(&File::open(&path)?)?
            {
                segments.push((path, extents));
            }
        }
        Ok(segments)
    }

    fn get_segment_path(&self, segment: &FinishedSegment) -> PathBuf {
        let name = hex::encode(segment.hash);
        self.directory.join(name).with_extension(SEGMENT_EXTENSION)
    }
}

/// The new chunks of one blob. Dropping the batch without a commit deletes them.
pub(super) struct ChunkBatch<'a> {
    store: &'a ChunkStore,
    hashes: HashSet<BlobHash>,
    writer: Option<SegmentWriter>,
    segments: Vec<FinishedSegment>,
}

impl ChunkBatch<'_> {
    /// Returns whether the chunk is in the store or in this batch.
    pub fn contains(&self, hash: &BlobHash) -> io::Result<bool> {
        Ok(self.hashes.contains(hash) || self.store.contains(hash)?)
    }

    pub fn insert(&mut self, hash: BlobHash, chunk: &[u8]) -> io::Result<()> {
        let mut writer = match self.writer.take() {
            Some(writer) => writer,
            None => SegmentWriter::create(&self.store.directory)?,
        };
        writer.append(hash, &compress(chunk)?)?;
        self.hashes.insert(hash);
        if writer.written_bytes < TARGET_SEGMENT_BYTES {
            self.writer = Some(writer);
        } else {
            self.segments.push(writer.finish()?);
        }
        Ok(())
    }

    /// Makes the chunks durable, and then available to other blobs.
    pub fn commit(mut self) -> io::Result<()> {
        if let Some(writer) = self.writer {
            self.segments.push(writer.finish()?);
        }
        if self.segments.is_empty() {
            return Ok(());
        }
        let mut index = self.store.lock_index()?;
        let mut persisted = Vec::new();
        for segment in self.segments {
            let path = self.store.get_segment_path(&segment);
            segment.temporary_path.persist(&path)?;
            persisted.push((path, segment.extents));
        }
        File::open(&self.store.directory)?.sync_all()?;
        for (path, extents) in persisted {
            insert_segment(&mut index, path, extents);
        }
        Ok(())
    }
}

fn insert_segment(index: &mut ChunkIndex, path: PathBuf, extents: Vec<ChunkExtent>) {
    let path = Arc::<Path>::from(path);
    for extent in extents {
        index.insert(extent.hash, (Arc::clone(&path), extent));
    }
}

fn sum_lengths(extents: &[ChunkExtent]) -> u64 {
    extents.iter().map(|extent| u64::from(extent.length)).sum()
}
