//! The index file, in versions 2 to 4 of gitformat-index(5), and its three-way merge.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Bound, Range};
use std::time::{SystemTime, UNIX_EPOCH};

use bstr::ByteSlice;
use sha2::Digest;

const SIGNATURE: &[u8; 4] = b"DIRC";
const VERSION_OFFSET: usize = 4;
const ENTRY_COUNT_OFFSET: usize = 8;
const HEADER_BYTES: usize = 12;
const SHA1_BYTES: usize = 20;
const SHA256_BYTES: usize = 32;

// An entry starts with ten 32-bit stat fields, followed by the object id and the flags.
const MTIME_OFFSET: usize = 8;
const MODE_FIELD: Range<usize> = 24..28;
const SIZE_FIELD: Range<usize> = 36..40;
const OBJECT_ID_OFFSET: usize = 40;
const EXTENDED_FLAG: u16 = 0x4000;
const PATH_LENGTH_MASK: u16 = 0xfff;

#[derive(Default)]
pub struct Index {
    /// The size of an object id: [`SHA1_BYTES`] or [`SHA256_BYTES`].
    hash_bytes: usize,
    /// By path: one entry, or one per stage of an unresolved merge.
    entries: BTreeMap<Vec<u8>, Vec<EntryHeader>>,
}

/// Both sides of a merge changed the entry for `path`.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[error("both sides changed the index entry for `{}`", path.as_bstr())]
pub struct IndexConflict {
    pub path: Vec<u8>,
}

/// The bytes of an index entry that precede its path.
#[derive(Clone)]
struct EntryHeader(Vec<u8>);

impl PartialEq for EntryHeader {
    /// Compares the mode, object id and flags. The other stat fields are only a cache.
    fn eq(&self, other: &Self) -> bool {
        self.0[MODE_FIELD] == other.0[MODE_FIELD]
            && self.0[OBJECT_ID_OFFSET..] == other.0[OBJECT_ID_OFFSET..]
    }
}

impl EntryHeader {
    fn get_mtime_seconds(&self) -> u64 {
        read_u32(&self.0, MTIME_OFFSET).map_or(0, u64::from)
    }
}

impl Index {
    /// Parses an index file. Returns `None` if it is malformed, or if it is a split or sparse
    /// index, whose entries are incomplete.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let mut index = Self::parse_with_hash_size(bytes, SHA1_BYTES)
            .or_else(|| Self::parse_with_hash_size(bytes, SHA256_BYTES))?;
        index.invalidate_racy_entries();
        Some(index)
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }

    pub fn contains_path(&self, path: &[u8]) -> bool {
        self.entries.contains_key(path)
    }

    /// Returns whether the indexes differ at most in their cached stat data.
    pub fn has_same_entries(&self, other: &Self) -> bool {
        self.entries == other.entries
    }

    /// Returns the remainder of each path that starts with `prefix`, in sorted order.
    pub fn list_paths_after_prefix<'a>(
        &'a self,
        prefix: &'a [u8],
    ) -> impl Iterator<Item = &'a [u8]> {
        self.entries
            .range::<[u8], _>((Bound::Included(prefix), Bound::Unbounded))
            .map_while(move |(path, _)| path.strip_prefix(prefix))
    }

    /// Returns the paths whose entries differ between `self` and `other`.
    pub fn list_differences(&self, other: &Self) -> BTreeSet<Vec<u8>> {
        let paths = self.entries.keys().chain(other.entries.keys());
        paths
            .filter(|path| self.entries.get(*path) != other.entries.get(*path))
            .cloned()
            .collect()
    }

    /// Applies the changes from `base` to `theirs` to `ours`, entry by entry.
    pub fn merge([base, ours, theirs]: [&Self; 3]) -> Result<Self, IndexConflict> {
        let mut merged = Self {
            hash_bytes: base.hash_bytes.max(ours.hash_bytes).max(theirs.hash_bytes),
            entries: ours.entries.clone(),
        };
        for path in base.list_differences(theirs) {
            let our_stages = ours.entries.get(&path);
            let their_stages = theirs.entries.get(&path);
            if our_stages == their_stages {
                continue;
            }
            if our_stages != base.entries.get(&path) {
                return Err(IndexConflict { path });
            }
            match their_stages {
                Some(stages) => merged.entries.insert(path, stages.clone()),
                None => merged.entries.remove(&path),
            };
        }
        Ok(merged)
    }

    /// Serializes the index without extensions, as version 2, or as version 3 if an entry has
    /// extended flags.
    pub fn to_bytes(&self) -> Vec<u8> {
        let is_extended = |header: &EntryHeader| {
            read_flags(&header.0, self.hash_bytes).is_some_and(|flags| flags & EXTENDED_FLAG != 0)
        };
        let has_extended_entry = self.entries.values().flatten().any(is_extended);
        let version: u32 = if has_extended_entry { 3 } else { 2 };
        let entry_count = self.entries.values().flatten().count() as u32;
        let mut bytes = [*SIGNATURE, version.to_be_bytes(), entry_count.to_be_bytes()].concat();
        for (path, stages) in &self.entries {
            for EntryHeader(header) in stages {
                bytes.extend(header);
                bytes.extend(path);
                bytes.resize(bytes.len() + get_padding(header.len() + path.len()), 0);
            }
        }
        if self.hash_bytes == SHA256_BYTES {
            bytes.extend(sha2::Sha256::digest(&bytes));
        } else {
            bytes.extend(sha1::Sha1::digest(&bytes));
        }
        bytes
    }

    fn parse_with_hash_size(bytes: &[u8], hash_bytes: usize) -> Option<Self> {
        let body = bytes.get(..bytes.len().checked_sub(hash_bytes)?)?;
        let version = read_u32(body, VERSION_OFFSET)?;
        if !body.starts_with(SIGNATURE) || !(2..=4).contains(&version) {
            return None;
        }
        let mut entries = BTreeMap::<_, Vec<_>>::new();
        let mut remaining = body.get(HEADER_BYTES..)?;
        let mut path = Vec::new();
        for _ in 0..read_u32(body, ENTRY_COUNT_OFFSET)? {
            let header = read_entry(&mut remaining, &mut path, version, hash_bytes)?;
            entries.entry(path.clone()).or_default().push(header);
        }
        // An extension whose name starts in upper case is an optional cache. Others are required.
        while let Some(first_byte) = remaining.first() {
            if !first_byte.is_ascii_uppercase() {
                return None;
            }
            let extension_bytes = read_u32(remaining, 4)? as usize;
            remaining = remaining.get(8 + extension_bytes..)?;
        }
        Some(Self {
            hash_bytes,
            entries,
        })
    }

    /// Zeroes the size of the newest entries, which is how git forces a file to be read again.
    /// Git distrusts entries that are as new as the index file, and a rewritten index is newer.
    fn invalidate_racy_entries(&mut self) {
        let since_epoch = SystemTime::now().duration_since(UNIX_EPOCH);
        let now = since_epoch.unwrap_or_default().as_secs();
        let mtimes = self
            .entries
            .values()
            .flatten()
            .map(EntryHeader::get_mtime_seconds);
        let newest_mtime = mtimes.filter(|mtime| *mtime <= now).max().unwrap_or(0);
        for header in self.entries.values_mut().flatten() {
            if header.get_mtime_seconds() >= newest_mtime {
                header.0[SIZE_FIELD].fill(0);
            }
        }
    }
}

/// Consumes one entry from `input`. `path` holds the previous entry's path, which version 4 uses
/// for prefix compression, and receives this entry's.
fn read_entry(
    input: &mut &[u8],
    path: &mut Vec<u8>,
    version: u32,
    hash_bytes: usize,
) -> Option<EntryHeader> {
    let flags = read_flags(input, hash_bytes)?;
    let flag_bytes = if flags & EXTENDED_FLAG == 0 { 2 } else { 4 };
    let header = input.split_off(..OBJECT_ID_OFFSET + hash_bytes + flag_bytes)?;
    if version == 4 {
        let removed_length = read_varint(input)?;
        path.truncate(path.len().checked_sub(removed_length)?);
    } else {
        path.clear();
    }
    let suffix_length = input.find_byte(0)?;
    path.extend(&input[..suffix_length]);
    let padding = if version == 4 {
        1
    } else {
        get_padding(header.len() + suffix_length)
    };
    *input = input.get(suffix_length + padding..)?;
    if usize::from(flags & PATH_LENGTH_MASK) != path.len().min(PATH_LENGTH_MASK.into()) {
        return None;
    }
    Some(EntryHeader(header.to_vec()))
}

fn read_flags(entry: &[u8], hash_bytes: usize) -> Option<u16> {
    let field = entry.get(OBJECT_ID_OFFSET + hash_bytes..)?.first_chunk()?;
    Some(u16::from_be_bytes(*field))
}

fn read_u32(bytes: &[u8], offset: usize) -> Option<u32> {
    Some(u32::from_be_bytes(*bytes.get(offset..)?.first_chunk()?))
}

/// Returns the number of NUL bytes, from 1 to 8, that end an entry of `entry_length` bytes.
fn get_padding(entry_length: usize) -> usize {
    8 - entry_length % 8
}

/// Consumes an integer in git's variable-length offset encoding.
fn read_varint(input: &mut &[u8]) -> Option<usize> {
    let mut value = 0_usize;
    loop {
        let byte = *input.split_off_first()?;
        value = value.checked_add(usize::from(byte & 0x7f))?;
        if byte & 0x80 == 0 {
            return Some(value);
        }
        value = value.checked_add(1)?.checked_mul(0x80)?;
    }
}
