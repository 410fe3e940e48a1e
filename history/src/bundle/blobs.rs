//! Transfer of the blobs that a bundle's rows reference. Only the parts that the receiver lacks are
//! sent, and received parts are kept, so an interrupted transfer resumes where it stopped.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};

use ara_proto::Checksum;
use ara_proto::bundle::{BundleOperation, TransferProgress};
use ara_proto::frame::Frame;
use base64::prelude::{BASE64_STANDARD, Engine};

use super::chunk::{BlobPart, ChunkBody, TARGET_CHUNK_BYTES};
use super::{BundleStore, send_request};
use crate::disk::PathContext;
use crate::error::{BundleDamage, Result};
use crate::file_state::{BlobHash, FileKind, FileState};
use crate::history::History;
use crate::store::{LargeBlobStore, MAX_PACKED_BYTES};

/// Up to this total, blobs are inlined in the log, so that a typical turn costs one request.
const MAX_INLINE_BYTES: u64 = 256 << 10;

/// Identifies a part in a chunk's manifest: a prefix of the blob's hash, then the part's index.
type PartId = [u8; 20];

/// One of the parts into which a blob is split.
struct PartSpec {
    id: PartId,
    /// `None` for a small blob, which is not split.
    index: Option<u32>,
    size: u64,
}

/// Where the blobs of a delta are.
#[derive(Default)]
pub(super) struct SentBlobs {
    /// The parts that the caller must include in the log.
    pub inline_parts: Vec<BlobPart>,
    /// The chunks in the store that hold the other parts.
    pub referenced_chunks: Vec<Checksum>,
}

/// Uploads the blobs of `states` that `store` lacks, unless they are small enough to inline.
pub(super) fn send_blobs(
    history: &History,
    store: &dyn BundleStore,
    states: Vec<FileState>,
) -> Result<SentBlobs> {
    let states = deduplicate_blobs(states);
    let mut sent = SentBlobs::default();
    let overhead = (states.len() * size_of::<BlobPart>()) as u64;
    if overhead + states.iter().map(|state| state.size).sum::<u64>() <= MAX_INLINE_BYTES {
        for state in &states {
            sent.inline_parts.push(read_small_blob(history, state)?);
        }
        return Ok(sent);
    }

    let remote_parts = list_remote_parts(store)?;
    let mut uploader = Uploader::new(store);
    for part in states.iter().flat_map(split_blob) {
        if let Some(chunk) = remote_parts.get(&part.id) {
            uploader.referenced_chunks.insert(*chunk);
        } else {
            uploader.progress.total += part.size;
        }
    }

    let is_missing = |part: &PartSpec| !remote_parts.contains_key(&part.id);
    let large_blobs = &history.shared.large_blobs;
    for state in &states {
        if !split_blob(state).any(|part| is_missing(&part)) {
            continue;
        }
        if !LargeBlobStore::is_large(state.size) {
            uploader.add_part(read_small_blob(history, state)?)?;
            continue;
        }
        let mut reader = large_blobs.open_blob(state)?;
        for part in split_blob(state) {
            let mut bytes = vec![0; part.size as usize];
            reader
                .read_exact(&mut bytes)
                .with_path(large_blobs.get_directory().display())?;
            if is_missing(&part) {
                uploader.add_part(BlobPart {
                    hash: state.hash,
                    index: part.index,
                    bytes,
                })?;
            }
        }
    }
    uploader.flush()?;
    sent.referenced_chunks.extend(uploader.referenced_chunks);
    Ok(sent)
}

/// Downloads the blobs of `states` that the local blob store lacks.
pub(super) fn receive_blobs(
    history: &History,
    store: &dyn BundleStore,
    states: Vec<FileState>,
) -> Result<()> {
    let missing = history.transact(|transaction| {
        let mut missing = Vec::new();
        for state in deduplicate_blobs(states) {
            if !transaction.blobs().contains(&state)? {
                missing.push(state);
            }
        }
        Ok(missing)
    })?;

    let large_blobs = &history.shared.large_blobs;
    let mut parts = Vec::new();
    for state in &missing {
        for part in split_blob(state) {
            let is_spooled = part
                .index
                .is_some_and(|index| get_spool_path(large_blobs, &state.hash, index).exists());
            if !is_spooled {
                parts.push(part);
            }
        }
    }
    if !parts.is_empty() {
        download_parts(history, store, &parts)?;
    }
    for state in &missing {
        if LargeBlobStore::is_large(state.size) {
            assemble_large_blob(large_blobs, state)?;
        }
    }
    Ok(())
}

/// Stores whole blobs, and spools the parts of large ones. A blob is stored under its computed
/// hash, so one with a false hash remains missing.
pub(super) fn store_blob_parts(history: &History, parts: Vec<BlobPart>) -> Result<()> {
    let large_blobs = &history.shared.large_blobs;
    let mut states = Vec::new();
    for part in parts {
        if let Some(index) = part.index {
            let path = get_spool_path(large_blobs, &part.hash, index);
            write_atomically(large_blobs.get_directory(), &path, &part.bytes)
                .with_path(path.display())?;
        } else {
            states.push(FileState::file(0, part.bytes));
        }
    }
    history.transact(|transaction| Ok(transaction.blobs().put(&states)?))
}

/// Collects parts into chunks, and uploads each chunk when it is full.
struct Uploader<'a> {
    store: &'a dyn BundleStore,
    buffered_parts: Vec<BlobPart>,
    buffered_bytes: usize,
    progress: TransferProgress,
    referenced_chunks: BTreeSet<Checksum>,
}

impl<'a> Uploader<'a> {
    fn new(store: &'a dyn BundleStore) -> Self {
        Self {
            store,
            buffered_parts: Vec::new(),
            buffered_bytes: 0,
            progress: TransferProgress::default(),
            referenced_chunks: BTreeSet::new(),
        }
    }

    fn add_part(&mut self, part: BlobPart) -> Result<()> {
        self.progress.done += part.bytes.len() as u64;
        self.buffered_bytes += part.bytes.len() + size_of::<BlobPart>();
        self.buffered_parts.push(part);
        if self.buffered_bytes >= TARGET_CHUNK_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    fn flush(&mut self) -> Result<()> {
        if self.buffered_parts.is_empty() {
            return Ok(());
        }
        let parts = std::mem::take(&mut self.buffered_parts);
        self.buffered_bytes = 0;
        let part_ids: Vec<u8> = parts
            .iter()
            .flat_map(|part| build_part_id(&part.hash, part.index))
            .collect();
        let header = BundleOperation::Put {
            manifest: BASE64_STANDARD.encode(part_ids),
            progress: self.progress,
        };
        let chunk = ChunkBody {
            parts,
            ..ChunkBody::default()
        };
        let body = chunk.encode()?;
        self.referenced_chunks.insert(Checksum::compute(&body));
        let body = body.into();
        send_request(self.store, Frame { header, body })?;
        Ok(())
    }
}

fn download_parts(history: &History, store: &dyn BundleStore, parts: &[PartSpec]) -> Result<()> {
    let remote_parts = list_remote_parts(store)?;
    let mut pending: HashSet<_> = parts.iter().map(|part| part.id).collect();
    let mut progress = TransferProgress {
        done: 0,
        total: parts.iter().map(|part| part.size).sum(),
    };
    for part in parts {
        // One chunk can hold many parts.
        if !pending.contains(&part.id) {
            continue;
        }
        let id = *remote_parts
            .get(&part.id)
            .ok_or(BundleDamage::MissingBlob)?;
        let mut frames = send_request(store, BundleOperation::Get { id, progress }.into())?;
        let frame = frames.pop().ok_or(BundleDamage::MissingBlob)?;
        let mut received = ChunkBody::decode(&frame.body)?.parts;
        received.retain(|part| pending.remove(&build_part_id(&part.hash, part.index)));
        for part in &received {
            progress.done += part.bytes.len() as u64;
        }
        store_blob_parts(history, received)?;
        if pending.contains(&part.id) {
            return Err(BundleDamage::MissingBlob.into());
        }
    }
    Ok(())
}

/// Maps each part in `store` to the chunk that holds it.
fn list_remote_parts(store: &dyn BundleStore) -> Result<HashMap<PartId, Checksum>> {
    let mut parts = HashMap::new();
    for frame in send_request(store, BundleOperation::List.into())? {
        let chunk = frame.header;
        let manifest = BASE64_STANDARD
            .decode(chunk.manifest)
            .map_err(BundleDamage::undecodable)?;
        let (part_ids, _) = manifest.as_chunks();
        parts.extend(part_ids.iter().map(|part_id| (*part_id, chunk.id)));
    }
    Ok(parts)
}

/// Moves the spooled parts of a blob into the store, and verifies its hash.
fn assemble_large_blob(large_blobs: &LargeBlobStore, state: &FileState) -> Result<()> {
    let paths: Vec<_> = split_blob(state)
        .filter_map(|part| part.index)
        .map(|index| get_spool_path(large_blobs, &state.hash, index))
        .collect();
    let mut reader: Box<dyn Read> = Box::new(io::empty());
    for path in &paths {
        reader = Box::new(reader.chain(File::open(path).with_path(path.display())?));
    }
    let (hash, _) = large_blobs
        .put(reader)
        .with_path(large_blobs.get_directory().display())?;
    for path in &paths {
        fs::remove_file(path).with_path(path.display())?;
    }
    if hash != state.hash {
        return Err(BundleDamage::HashMismatch.into());
    }
    Ok(())
}

fn read_small_blob(history: &History, state: &FileState) -> Result<BlobPart> {
    let bytes = history.transact(|transaction| Ok(transaction.blobs().read(state)?))?;
    Ok(BlobPart {
        hash: state.hash,
        index: None,
        bytes: bytes.to_vec(),
    })
}

/// Keeps one state for each blob.
fn deduplicate_blobs(mut states: Vec<FileState>) -> Vec<FileState> {
    let mut seen_hashes = HashSet::new();
    states.retain(|state| state.kind != FileKind::Directory && seen_hashes.insert(state.hash));
    states
}

fn split_blob(state: &FileState) -> impl Iterator<Item = PartSpec> {
    let part_count = state.size.div_ceil(MAX_PACKED_BYTES).max(1);
    (0..part_count).map(|position| {
        let index = if LargeBlobStore::is_large(state.size) {
            Some(position as u32)
        } else {
            None
        };
        PartSpec {
            id: build_part_id(&state.hash, index),
            index,
            size: MAX_PACKED_BYTES.min(state.size - position * MAX_PACKED_BYTES),
        }
    })
}

fn build_part_id(hash: &BlobHash, index: Option<u32>) -> PartId {
    let mut id = PartId::default();
    id[..16].copy_from_slice(&hash[..16]);
    id[16..].copy_from_slice(&index.unwrap_or(0).to_be_bytes());
    id
}

/// Returns where a part of a large blob is kept until all parts have arrived. Pruning deletes the
/// parts of a blob that is never completed.
fn get_spool_path(large_blobs: &LargeBlobStore, hash: &BlobHash, index: u32) -> PathBuf {
    let name = format!("{}.{index}", blake3::Hash::from(*hash));
    large_blobs.get_directory().join(name)
}

fn write_atomically(directory: &Path, path: &Path, bytes: &[u8]) -> io::Result<()> {
    let mut file = tempfile::NamedTempFile::new_in(directory)?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
