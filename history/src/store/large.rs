//! Storage for large blobs. A blob is split into content-defined chunks, so that a new version of a
//! file stores only the chunks around its changes.
//!
//! | File | Content |
//! |---|---|
//! | `HASH.manifest` | The hashes of the blob's chunks, in order |
//! | `*.segment` | Chunks |
//! | `HASH.omitted` | Nothing: the disk was too full to store the blob |
//! | `HASH` | The whole blob as one zstd stream, which only earlier releases write |

use std::collections::{HashSet, VecDeque};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

use ara_proto::limits::MIB;
use fastcdc::v2020::StreamCDC;

use super::chunks::{ChunkBatch, ChunkStore, MAX_CHUNK_BYTES, SEGMENT_EXTENSION};
use super::error::{Result, StoreError};
use super::pack::MAX_PACKED_BYTES;
use super::reserve::{FULL_DISK_FREE_BYTES, get_free_bytes, is_disk_full};
use crate::fault;
use crate::file_state::{BlobHash, FileState};

/// Changing the chunk sizes moves the boundaries, so that stored chunks are no longer reused.
const MIN_CHUNK_BYTES: usize = 32 << 10;
const AVERAGE_CHUNK_BYTES: usize = 128 << 10;
const READ_BUFFER_BYTES: usize = MIB;
const MANIFEST_EXTENSION: &str = "manifest";
const OMITTED_EXTENSION: &str = "omitted";
const WHOLE_BLOB_EXTENSION: &str = "";
/// The prefix of the names that [`tempfile::NamedTempFile`] generates.
const TEMPORARY_PREFIX: &str = ".tmp";

/// The directory of large blobs. It can be used without the state lock.
#[derive(Clone)]
pub(crate) struct LargeBlobStore {
    directory: PathBuf,
    chunks: Arc<ChunkStore>,
}

impl LargeBlobStore {
    /// The store's name within a history's directory.
    pub const DIRECTORY_NAME: &str = "large";

    /// Creates `directory` if needed, and deletes the temporary files of interrupted writes.
    pub fn open(directory: PathBuf) -> Result<Self> {
        let store = Self {
            chunks: Arc::new(ChunkStore::new(directory.clone())),
            directory,
        };
        fs::create_dir_all(&store.directory).map_err(|source| store.to_error(source))?;
        for path in store.list_files()? {
            let name = path.file_name().unwrap_or_default().to_string_lossy();
            if name.starts_with(TEMPORARY_PREFIX) {
                fs::remove_file(&path).map_err(|source| StoreError::from_io(&path, source))?;
            }
        }
        Ok(store)
    }

    pub fn get_directory(&self) -> &Path {
        &self.directory
    }

    /// Returns whether a blob of `size` bytes is stored here rather than in a pack.
    pub fn is_large(size: u64) -> bool {
        size > MAX_PACKED_BYTES
    }

    /// Returns whether a blob of `size` bytes would be stored, not omitted.
    pub fn has_space_for(&self, size: u64) -> bool {
        let headroom = if Self::is_large(size) {
            FULL_DISK_FREE_BYTES
        } else {
            0
        };
        get_free_bytes(&self.directory).is_ok_and(|free_bytes| free_bytes >= size + headroom)
    }

    /// Stores `content` durably, and returns its hash and size.
    ///
    /// If the disk is full, only records the blob as omitted. A file that fills the disk cannot be
    /// copied, and an undo must still be able to identify and delete it.
    pub fn put(&self, content: impl Read) -> io::Result<(BlobHash, u64)> {
        fault::inject()?;
        let mut batch = Some(self.chunks.begin_batch());
        let mut hasher = blake3::Hasher::new();
        let mut manifest = Vec::new();
        for chunk in StreamCDC::new(
            content,
            MIN_CHUNK_BYTES,
            AVERAGE_CHUNK_BYTES,
            MAX_CHUNK_BYTES,
        ) {
            let chunk = chunk?.data;
            hasher.update(&chunk);
            let Some(open_batch) = &mut batch else {
                continue;
            };
            let chunk_hash: BlobHash = blake3::hash(&chunk).into();
            manifest.extend(chunk_hash);
            if open_batch.contains(&chunk_hash)? {
                continue;
            }
            if is_disk_full(&self.directory)? {
                batch = None;
            } else {
                open_batch.insert(chunk_hash, &chunk)?;
            }
        }
        let hash = hasher.finalize().into();
        match batch {
            _ if self.get_path(&hash, WHOLE_BLOB_EXTENSION).exists() => {}
            Some(batch) => self.commit_blob(&hash, batch, &manifest)?,
            None if self.contains(&hash) => {}
            None => fs::write(self.get_path(&hash, OMITTED_EXTENSION), "")?,
        }
        Ok((hash, hasher.count()))
    }

    fn commit_blob(&self, hash: &BlobHash, batch: ChunkBatch, manifest: &[u8]) -> io::Result<()> {
        batch.commit()?;
        if self.contains(hash) {
            return Ok(());
        }
        let mut file = tempfile::NamedTempFile::new_in(&self.directory)?;
        file.write_all(manifest)?;
        file.as_file().sync_data()?;
        file.persist(self.get_path(hash, MANIFEST_EXTENSION))?;
        File::open(&self.directory)?.sync_all()
    }

    pub(super) fn contains(&self, hash: &BlobHash) -> bool {
        [MANIFEST_EXTENSION, WHOLE_BLOB_EXTENSION]
            .iter()
            .any(|extension| self.get_path(hash, extension).exists())
    }

    /// Returns whether the content of `state` is not stored because the disk was full.
    pub fn is_omitted(&self, state: &FileState) -> bool {
        Self::is_large(state.size) && self.is_hash_omitted(&state.hash)
    }

    fn is_hash_omitted(&self, hash: &BlobHash) -> bool {
        self.get_path(hash, OMITTED_EXTENSION).exists() && !self.contains(hash)
    }

    pub fn list_omitted_blobs(&self) -> Result<Vec<BlobHash>> {
        let mut paths = self.list_files()?;
        paths.retain(|path| path.extension() == Some(OMITTED_EXTENSION.as_ref()));
        let hashes = paths.iter().filter_map(|path| parse_blob_hash(path));
        Ok(hashes.filter(|hash| !self.contains(hash)).collect())
    }

    /// Returns a reader of the decompressed content of `state`. The hash is not verified.
    pub fn open_blob(&self, state: &FileState) -> Result<Box<dyn Read>> {
        let hash = state.hash;
        if let Ok(chunk_hashes) = read_manifest(&self.get_path(&hash, MANIFEST_EXTENSION)) {
            return Ok(Box::new(ChunkReader {
                chunks: Arc::clone(&self.chunks),
                remaining_hashes: chunk_hashes.into_iter(),
                buffer: VecDeque::new(),
            }));
        }
        match File::open(self.get_path(&hash, WHOLE_BLOB_EXTENSION)).and_then(zstd::Decoder::new) {
            Ok(decoder) => Ok(Box::new(decoder)),
            Err(_) if self.is_hash_omitted(&hash) => Err(StoreError::Omitted { size: state.size }),
            Err(_) => Err(StoreError::Damaged { hash }),
        }
    }

    /// Passes the content of `state` to `sink` in parts, and verifies its hash after the last.
    pub(super) fn stream<E: From<StoreError>>(
        &self,
        state: &FileState,
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        let damaged_error = || StoreError::Damaged { hash: state.hash };
        let mut reader = self.open_blob(state)?;
        let mut hasher = blake3::Hasher::new();
        let mut buffer = vec![0; READ_BUFFER_BYTES];
        while let length @ 1.. = reader.read(&mut buffer).map_err(|_| damaged_error())? {
            hasher.update(&buffer[..length]);
            sink(&buffer[..length])?;
        }
        if hasher.finalize() != state.hash {
            return Err(damaged_error().into());
        }
        Ok(())
    }

    /// Deletes all but the `referenced` blobs and their chunks. Nothing else may use the store
    /// meanwhile.
    pub fn retain(&self, referenced: &HashSet<BlobHash>) -> Result<()> {
        let mut chunk_hashes = HashSet::new();
        for path in self.list_files()? {
            let to_error = |source| StoreError::from_io(&path, source);
            let extension = path.extension().unwrap_or_default();
            if extension == SEGMENT_EXTENSION {
                continue;
            }
            if !parse_blob_hash(&path).is_some_and(|hash| referenced.contains(&hash)) {
                fs::remove_file(&path).map_err(to_error)?;
            } else if extension == MANIFEST_EXTENSION {
                chunk_hashes.extend(read_manifest(&path).map_err(to_error)?);
            }
        }
        // A manifest that outlived its chunks would make its blob count as stored.
        File::open(&self.directory)
            .and_then(|directory| directory.sync_all())
            .and_then(|()| self.chunks.retain(chunk_hashes))
            .map_err(|source| self.to_error(source))
    }

    /// Returns the total compressed size of the blobs.
    pub fn get_total_bytes(&self) -> Result<u64> {
        let mut total_bytes = 0;
        for path in self.list_files()? {
            total_bytes += path.metadata().map_or(0, |metadata| metadata.len());
        }
        Ok(total_bytes)
    }

    fn list_files(&self) -> Result<Vec<PathBuf>> {
        fs::read_dir(&self.directory)
            .and_then(|entries| entries.map(|entry| Ok(entry?.path())).collect())
            .map_err(|source| self.to_error(source))
    }

    fn get_path(&self, hash: &BlobHash, extension: &str) -> PathBuf {
        let name = hex::encode(hash);
        self.directory.join(name).with_extension(extension)
    }

    fn to_error(&self, source: io::Error) -> StoreError {
        StoreError::from_io(&self.directory, source)
    }
}

/// Reads a sequence of chunks as one stream.
struct ChunkReader {
    chunks: Arc<ChunkStore>,
    remaining_hashes: std::vec::IntoIter<BlobHash>,
    /// The unread part of the current chunk.
    buffer: VecDeque<u8>,
}

impl Read for ChunkReader {
    fn read(&mut self, output: &mut [u8]) -> io::Result<usize> {
        if self.buffer.is_empty()
            && let Some(hash) = self.remaining_hashes.next()
        {
            self.buffer = self.chunks.read_chunk(&hash)?.into();
        }
        self.buffer.read(output)
    }
}

fn read_manifest(path: &Path) -> io::Result<Vec<BlobHash>> {
    Ok(fs::read(path)?.as_chunks().0.to_vec())
}

/// Returns the hash in the name of a blob's file.
fn parse_blob_hash(path: &Path) -> Option<BlobHash> {
    let hash = blake3::Hash::from_hex(path.file_stem()?.as_encoded_bytes()).ok()?;
    Some(hash.into())
}
