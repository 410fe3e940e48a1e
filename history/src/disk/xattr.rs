//! Extended attributes. Those that people set are part of a file's state. The others are only
//! carried over to the file that replaces another.

use std::fs::File;
use std::os::fd::OwnedFd;

use rustix::fs::{self as sys, XattrFlags};
use rustix::io::Errno;

use super::syscall::open_file;
use crate::file_state::{FileState, SharedBytes};

/// The names that are tracked. The system and sync tools change others whenever a file is used.
const TRACKED_PREFIXES: [&[u8]; 5] = [
    b"user.",
    b"com.apple.FinderInfo",
    b"com.apple.ResourceFork",
    b"com.apple.metadata:_kMDItemUserTags",
    b"com.apple.metadata:kMDItemFinderComment",
];
/// A file whose tracked attributes are larger than this has none in its state.
const MAX_TRACKED_BYTES: usize = 64 << 10;

/// A file's extended attributes, as names and values.
#[derive(Clone, Default)]
pub(super) struct ExtendedAttributes(Vec<(Vec<u8>, Vec<u8>)>);

impl ExtendedAttributes {
    /// Reads the attributes of `file_name`, and skips any that are unreadable.
    pub fn read(parent: &OwnedFd, file_name: &[u8]) -> Self {
        let Ok(Some(file)) = open_file(parent, file_name) else {
            return Self::default();
        };
        Self::read_matching(&file, |_| true).unwrap_or_default()
    }

    /// Returns the value for [`FileState::attributes`].
    pub fn encode_tracked(file: &File) -> Option<SharedBytes> {
        let mut attributes = Self::read_matching(file, is_tracked)?.0;
        attributes.sort_unstable();
        let bytes = postcard::to_vec(&attributes).ok()?;
        (bytes.len() <= MAX_TRACKED_BYTES).then(|| bytes.into())
    }

    /// Replaces the tracked attributes with those of `state`, if they are known.
    pub fn with_tracked(mut self, state: &FileState) -> Self {
        let bytes = state.attributes.as_deref();
        if let Some(Ok(mut tracked)) =
            bytes.map(|bytes| postcard::from_bytes::<Vec<(Vec<u8>, Vec<u8>)>>(bytes))
        {
            // A state from a bundle must not be able to set any other attribute.
            tracked.retain(|(name, _)| is_tracked(name));
            self.0.retain(|(name, _)| !is_tracked(name));
            self.0.append(&mut tracked);
        }
        self
    }

    /// Gives `file` the tracked attributes of `state`.
    pub fn replace_tracked(file: &File, state: &FileState) {
        for (name, _) in Self::read_matching(file, is_tracked).unwrap_or_default().0 {
            let _ = sys::fremovexattr(file, name.as_slice());
        }
        Self::default().with_tracked(state).apply_to(file);
    }

    /// Returns `None` if the file system has no extended attributes.
    fn read_matching(file: &File, predicate: fn(&[u8]) -> bool) -> Option<Self> {
        let names = read_with_growing_buffer(|buffer| sys::flistxattr(file, buffer))?;
        let mut attributes = Vec::new();
        for name in names.split(|byte| *byte == 0) {
            if !name.is_empty()
                && predicate(name)
                && let Some(value) =
                    read_with_growing_buffer(|buffer| sys::fgetxattr(file, name, buffer))
            {
                attributes.push((name.to_vec(), value));
            }
        }
        Some(Self(attributes))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Sets the attributes on `file`. An attribute that cannot be set does not fail the edit.
    pub fn apply_to(&self, file: &File) {
        for (name, value) in &self.0 {
            let _ = sys::fsetxattr(file, name.as_slice(), value, XattrFlags::empty());
        }
    }
}

fn is_tracked(name: &[u8]) -> bool {
    TRACKED_PREFIXES
        .iter()
        .any(|prefix| name.starts_with(prefix))
}

/// Calls `read` with larger buffers until the result fits. A resource fork can be many megabytes.
fn read_with_growing_buffer(
    read: impl Fn(&mut [u8]) -> rustix::io::Result<usize>,
) -> Option<Vec<u8>> {
    let mut buffer = vec![0; 1024];
    loop {
        match read(&mut buffer) {
            Ok(length) if length < buffer.len() => return Some(buffer[..length].to_vec()),
            Ok(_) | Err(Errno::RANGE) => buffer.resize(buffer.len() * 8, 0),
            Err(_) => return None,
        }
    }
}
