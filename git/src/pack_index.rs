//! A pack's `.idx` file, in version 2 of gitformat-pack(5).

use sha1::digest::DynDigest;
use sha2::Digest;

const HEADER: &[u8; 8] = b"\xfftOc\0\0\0\x02";
/// The cumulative object counts by first byte. The last is the total.
const FAN_OUT_BYTES: usize = 256 * size_of::<u32>();
const SHA1_BYTES: usize = 20;
const SHA256_BYTES: usize = 32;

pub struct PackIndex {
    id_bytes: usize,
    object_ids: Vec<u8>,
    pack_checksum: Vec<u8>,
}

impl PackIndex {
    /// Returns `None` unless `content` is an index with a valid checksum.
    pub fn parse(content: &[u8]) -> Option<Self> {
        let id_bytes = [SHA1_BYTES, SHA256_BYTES].into_iter().find(|id_bytes| {
            let (body, checksum) = content.split_at(content.len().saturating_sub(*id_bytes));
            let mut hasher = create_hasher(*id_bytes);
            hasher.update(body);
            *hasher.finalize() == *checksum
        })?;
        let (fan_out, tables) = content
            .strip_prefix(HEADER)?
            .split_at_checked(FAN_OUT_BYTES)?;
        let object_count = u32::from_be_bytes(*fan_out.last_chunk()?) as usize;
        Some(Self {
            id_bytes,
            object_ids: tables.get(..object_count * id_bytes)?.to_vec(),
            pack_checksum: tables.rchunks_exact(id_bytes).nth(1)?.to_vec(),
        })
    }

    pub fn list_object_ids(&self) -> impl Iterator<Item = &[u8]> {
        self.object_ids.chunks_exact(self.id_bytes)
    }

    /// Starts a check that a file of `pack_bytes` is the pack that this index describes.
    pub fn begin_pack_check(&self, pack_bytes: u64) -> PackCheck<'_> {
        PackCheck {
            expected_checksum: &self.pack_checksum,
            hasher: create_hasher(self.id_bytes),
            remaining_body_bytes: pack_bytes.saturating_sub(self.id_bytes as u64),
            trailer: Vec::new(),
        }
    }
}

/// Compares a pack's content and its trailing checksum with the checksum in its index.
pub struct PackCheck<'a> {
    expected_checksum: &'a [u8],
    hasher: Box<dyn DynDigest>,
    remaining_body_bytes: u64,
    trailer: Vec<u8>,
}

impl PackCheck<'_> {
    pub fn update(&mut self, bytes: &[u8]) {
        let (body, trailer) = bytes.split_at(bytes.len().min(self.remaining_body_bytes as usize));
        self.hasher.update(body);
        self.remaining_body_bytes -= body.len() as u64;
        self.trailer.extend(trailer);
    }

    pub fn is_valid(self) -> bool {
        self.trailer == self.expected_checksum && *self.hasher.finalize() == *self.expected_checksum
    }
}

fn create_hasher(id_bytes: usize) -> Box<dyn DynDigest> {
    match id_bytes {
        SHA1_BYTES => Box::new(sha1::Sha1::new()),
        _ => Box::new(sha2::Sha256::new()),
    }
}
