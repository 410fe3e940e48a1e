//! The blob store: file contents, addressed by their BLAKE3 hash.
//!
//! Small blobs are compressed together in packs, which are rows of the journal, so that one sync
//! makes both a change's record and its content durable. Large blobs are stored in files, as chunks.

mod cache;
mod chunks;
mod error;
mod large;
mod pack;
mod reserve;
mod segment;

pub(crate) use self::cache::BlobCache;
use self::error::Result;
pub use self::error::StoreError;
pub(crate) use self::large::LargeBlobStore;
pub(crate) use self::pack::{COMPRESSION_LEVEL, MAX_PACKED_BYTES, Pack};
pub(crate) use self::reserve::{DiskReserve, get_free_bytes};
use crate::file_state::{FileState, SharedBytes};
use crate::journal::{BlobLocation, Journal};

/// A view of the blob store, borrowed from the locked state.
pub(crate) struct BlobStore<'a> {
    pub journal: &'a Journal,
    pub large: &'a LargeBlobStore,
    pub cache: &'a mut BlobCache,
}

impl BlobStore<'_> {
    /// Stores the in-memory content of each of `states`. Fails if a large blob is neither in memory
    /// nor stored or omitted.
    pub fn put<'a>(&mut self, states: impl IntoIterator<Item = &'a FileState>) -> Result<()> {
        let mut unpacked_states = Vec::new();
        for state in states {
            let is_large = LargeBlobStore::is_large(state.size);
            match &state.content {
                Some(content) if is_large => {
                    let stored = self.large.put(content.as_slice());
                    stored.map_err(|source| {
                        StoreError::from_io(self.large.get_directory(), source)
                    })?;
                }
                Some(content) => {
                    self.cache.insert(state.hash, content);
                    if !self.contains(state)? {
                        unpacked_states.push(state);
                    }
                }
                None if is_large
                    && !self.large.contains(&state.hash)
                    && !self.large.is_omitted(state) =>
                {
                    return Err(StoreError::Damaged { hash: state.hash });
                }
                None => {}
            }
        }
        self.insert_packs(Pack::build_all(unpacked_states)?)
    }

    pub fn insert_packs(&mut self, packs: Vec<Pack>) -> Result<()> {
        // A rolled-back transaction's pack ids are reused, so the cached pack may become stale.
        self.cache.last_pack = None;
        for pack in packs {
            self.journal
                .insert_pack(&pack.compressed_data, &pack.members)?;
        }
        Ok(())
    }

    /// Returns whether the content of `state` is stored.
    pub fn contains(&self, state: &FileState) -> Result<bool> {
        if LargeBlobStore::is_large(state.size) {
            return Ok(self.large.contains(&state.hash));
        }
        Ok(self.journal.find_blob(&state.hash)?.is_some())
    }

    /// Returns the content of `state`, which is empty for a directory.
    pub fn read(&mut self, state: &FileState) -> Result<SharedBytes> {
        if state.is_directory() {
            return Ok(SharedBytes::default());
        }
        if let Some(content) = state
            .content
            .clone()
            .or_else(|| self.cache.get(&state.hash))
        {
            return Ok(content);
        }
        if let Some(location) = self.journal.find_blob(&state.hash)? {
            return self.read_packed(state, location);
        }
        let mut content = Vec::new();
        self.large.stream(state, |chunk| -> Result<()> {
            content.extend_from_slice(chunk);
            Ok(())
        })?;
        Ok(content.into())
    }

    /// Passes the content of `state` to `sink`. A large blob arrives in chunks, and damage to it is
    /// reported only after the last chunk.
    pub fn stream<E: From<StoreError>>(
        &mut self,
        state: &FileState,
        mut sink: impl FnMut(&[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        if state.content.is_none() && LargeBlobStore::is_large(state.size) {
            self.large.stream(state, sink)
        } else {
            sink(&self.read(state)?)
        }
    }

    fn read_packed(&mut self, state: &FileState, location: BlobLocation) -> Result<SharedBytes> {
        let damaged_error = || StoreError::Damaged { hash: state.hash };
        let pack_data = match self.cache.last_pack.take() {
            Some((pack_id, data)) if pack_id == location.pack_id => data,
            _ => {
                let compressed_data = self.journal.get_pack(location.pack_id)?.unwrap_or_default();
                zstd::decode_all(compressed_data.as_slice()).map_err(|_| damaged_error())?
            }
        };
        let (_, pack_data) = self.cache.last_pack.insert((location.pack_id, pack_data));
        let end = location.offset.saturating_add(state.size as usize);
        let content = pack_data
            .get(location.offset..end)
            .ok_or_else(damaged_error)?;
        if blake3::hash(content) != state.hash {
            return Err(damaged_error());
        }
        let content = SharedBytes::new(content.to_vec());
        self.cache.insert(state.hash, &content);
        Ok(content)
    }
}
