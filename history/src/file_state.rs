//! The state of a path at one point in time, and changes between two such states.

use std::sync::Arc;

use crate::path::RelPath;
use crate::time::UnixNanos;

/// The BLAKE3 hash of a file's content.
pub(crate) type BlobHash = [u8; 32];
pub(crate) type SharedBytes = Arc<Vec<u8>>;

/// Precedes the attributes in an encoded state that has them.
const ATTRIBUTES_MARKER: u8 = 1;

/// The type of a directory entry. The journal stores the discriminants.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FileKind {
    File = 0,
    Symlink = 1,
    Directory = 2,
}

/// A file, symlink or directory, without its path. A symlink's content is its target, and a
/// directory has no content.
#[derive(Clone)]
pub(crate) struct FileState {
    pub kind: FileKind,
    pub mode: u32,
    pub size: u64,
    pub hash: BlobHash,
    /// The file's mtime when it was read, or 0 if unknown. Ignored in comparisons.
    pub mtime: UnixNanos,
    /// A regular file's tracked extended attributes, as `disk` encodes them. `None` if unknown: such
    /// a state equals one with any attributes, and writing it keeps those that the file has.
    pub attributes: Option<SharedBytes>,
    /// The content, if the blob store may not have it yet.
    pub content: Option<SharedBytes>,
}

impl FileState {
    /// The mode of a new file. The umask is not applied, so that the mode recorded in the journal
    /// before the write is the mode on disk.
    pub const FILE_MODE: u32 = 0o644;
    pub const DIRECTORY_MODE: u32 = 0o755;

    pub fn file(mode: u32, content: Vec<u8>) -> Self {
        Self {
            kind: FileKind::File,
            mode,
            size: content.len() as u64,
            hash: blake3::hash(&content).into(),
            mtime: 0,
            attributes: None,
            content: Some(content.into()),
        }
    }

    pub fn symlink(target: Vec<u8>) -> Self {
        Self {
            kind: FileKind::Symlink,
            ..Self::file(0, target)
        }
    }

    pub fn directory(mode: u32) -> Self {
        Self {
            kind: FileKind::Directory,
            mode,
            size: 0,
            hash: BlobHash::default(),
            mtime: 0,
            attributes: None,
            content: None,
        }
    }

    pub fn is_directory(&self) -> bool {
        self.kind == FileKind::Directory
    }

    /// Returns whether the states differ at most in their modes and attributes.
    pub fn has_same_content(&self, other: &Self) -> bool {
        self.kind == other.kind && self.hash == other.hash
    }

    /// Returns whether the states' attributes are both known, and differ.
    pub fn has_other_attributes(&self, other: &Self) -> bool {
        matches!((&self.attributes, &other.attributes), (Some(own), Some(other)) if own != other)
    }

    /// Serializes the state, without its content, in the format that journals and bundles store.
    pub fn encode(&self) -> Vec<u8> {
        let (marker, attributes): (&[u8], &[u8]) = match &self.attributes {
            Some(attributes) => (&[ATTRIBUTES_MARKER], attributes),
            None => (&[], &[]),
        };
        [
            &[self.kind as u8][..],
            &self.mode.to_le_bytes(),
            &self.size.to_le_bytes(),
            &self.hash,
            &self.mtime.to_le_bytes(),
            marker,
            attributes,
        ]
        .concat()
    }

    /// Parses the output of [`Self::encode`]. Returns `None` if `bytes` is malformed.
    pub fn decode(bytes: &[u8]) -> Option<Self> {
        let (discriminant, remainder) = bytes.split_first()?;
        let (mode, remainder) = remainder.split_first_chunk()?;
        let (size, remainder) = remainder.split_first_chunk()?;
        let (hash, remainder) = remainder.split_first_chunk()?;
        let (mtime, remainder) = remainder.split_first_chunk()?;
        let attributes = match remainder {
            [] => None,
            [ATTRIBUTES_MARKER, attributes @ ..] => Some(attributes.to_vec().into()),
            _ => return None,
        };
        let kind = [FileKind::File, FileKind::Symlink, FileKind::Directory]
            .into_iter()
            .find(|kind| *kind as u8 == *discriminant)?;
        Some(Self {
            kind,
            mode: u32::from_le_bytes(*mode),
            size: u64::from_le_bytes(*size),
            hash: *hash,
            mtime: UnixNanos::from_le_bytes(*mtime),
            attributes,
            content: None,
        })
    }
}

impl PartialEq for FileState {
    fn eq(&self, other: &Self) -> bool {
        self.has_same_content(other) && self.mode == other.mode && !self.has_other_attributes(other)
    }
}

/// Returns whether `state` is present and is a directory.
pub(crate) fn is_directory(state: &Option<FileState>) -> bool {
    state.as_ref().is_some_and(FileState::is_directory)
}

/// A transition of one path between two states. `None` means that the path does not exist.
#[derive(Clone)]
pub(crate) struct Edit {
    pub path: RelPath,
    pub before: Option<FileState>,
    pub after: Option<FileState>,
}

impl Edit {
    pub fn inverse(self) -> Self {
        Self {
            path: self.path,
            before: self.after,
            after: self.before,
        }
    }

    /// Returns whichever of `before` and `after` are present.
    pub fn list_states(&self) -> impl Iterator<Item = &FileState> {
        [&self.before, &self.after].into_iter().flatten()
    }

    /// Returns whether the existing entry must be removed, because a rename cannot replace it.
    pub fn requires_removal(&self) -> bool {
        self.before.is_some()
            && (self.after.is_none() || is_directory(&self.before) != is_directory(&self.after))
    }

    /// Returns whether neither state is a file or a symlink.
    pub fn is_directory_only(&self) -> bool {
        self.list_states().all(FileState::is_directory)
    }
}
