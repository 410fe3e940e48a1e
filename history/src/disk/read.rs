//! Reads the current state of a path.

use std::io::{self, Read};
use std::os::fd::OwnedFd;

use super::error::{PathContext, Result};
use super::root::Root;
use super::syscall::{open_file, read_link, stat_at};
use super::xattr::ExtendedAttributes;
use crate::file_state::{FileKind, FileState, SharedBytes};
use crate::path::RelPath;
use crate::stat::{Stat, StatFingerprint};
use crate::store::LargeBlobStore;
use crate::time::{UnixNanos, now};

/// The result of reading a path.
pub(crate) struct ObservedFile {
    /// `None` if the path does not exist.
    pub state: Option<FileState>,
    pub fingerprint: StatFingerprint,
    /// 0 if the path does not exist.
    pub ctime: UnixNanos,
}

impl ObservedFile {
    const MISSING: Self = Self {
        state: None,
        fingerprint: StatFingerprint::NONE,
        ctime: 0,
    };
}

/// A path's state and fingerprint when it was last read, if it has been.
pub(crate) type CachedState<'a> = Option<(&'a FileState, StatFingerprint)>;

impl Root {
    /// Reads the state of `path`, or reuses `cached` if the fingerprint is unchanged. A large
    /// file's content goes directly to `large_blobs`; a small file's is returned in its state.
    pub fn read_file_state(
        &self,
        path: &RelPath,
        cached: CachedState,
        large_blobs: &LargeBlobStore,
    ) -> Result<ObservedFile> {
        if cached.is_none() && self.has_different_spelling(path) {
            return Ok(ObservedFile::MISSING);
        }
        let parent = self.open_parent(path).with_path(path)?;
        self.read_file_state_in(parent.as_ref(), path, cached, large_blobs)
    }

    /// Like [`Self::read_file_state`], given the open `parent` directory, or `None` if it is missing.
    pub fn read_file_state_in(
        &self,
        parent: Option<&OwnedFd>,
        path: &RelPath,
        cached: CachedState,
        large_blobs: &LargeBlobStore,
    ) -> Result<ObservedFile> {
        let Some(parent) = parent else {
            return Ok(ObservedFile::MISSING);
        };
        // A cached file may have been renamed to a name that differs only in case.
        if cached.is_some() && self.has_different_spelling(path) {
            return Ok(ObservedFile::MISSING);
        }
        let mut observed =
            read_entry(parent, path.file_name(), cached, large_blobs).with_path(path)?;
        if let Some(state) = &mut observed.state {
            if !self.tracks_attributes {
                state.attributes = None;
            }
            if state.is_directory()
                && let Some(mode) = self.locked_modes.lock().get(path)
            {
                state.mode = *mode;
            }
        }
        Ok(observed)
    }

    /// Returns the [`FileState::attributes`] of the regular file at `path`.
    pub fn read_attributes(&self, path: &RelPath) -> Option<SharedBytes> {
        let file = open_file(self.open_parent(path).ok()??, path.file_name()).ok()??;
        ExtendedAttributes::encode_tracked(&file)
    }
}

/// Reads the entry `name` in `parent`, as [`Root::read_file_state`] describes.
pub(super) fn read_entry(
    parent: &OwnedFd,
    name: &[u8],
    cached: CachedState,
    large_blobs: &LargeBlobStore,
) -> io::Result<ObservedFile> {
    let started_at = now();
    let Some(stat) = stat_at(parent, name)? else {
        return Ok(ObservedFile::MISSING);
    };
    let result = match (stat.kind, cached) {
        (FileKind::Directory, _) => {
            // A directory's fingerprint changes with its entries, which are not part of its state.
            return Ok(ObservedFile {
                state: Some(FileState::directory(stat.mode)),
                fingerprint: StatFingerprint::NONE,
                ctime: stat.ctime,
            });
        }
        (_, Some((state, fingerprint))) if fingerprint == stat.fingerprint => {
            Ok(Some(state.clone()))
        }
        (FileKind::Symlink, _) => {
            read_link(parent, name).map(|target| target.map(FileState::symlink))
        }
        (FileKind::File, _) => read_regular_file(parent, name, &stat, large_blobs),
    };
    let state = match (result, cached) {
        // `chmod 000` makes a file unreadable, and must be undoable like any other mode change.
        (Err(error), Some((state, _)))
            if error.kind() == io::ErrorKind::PermissionDenied && state.size == stat.size =>
        {
            Some(FileState {
                mode: stat.mode,
                ..state.clone()
            })
        }
        (result, _) => result?,
    };
    Ok(ObservedFile {
        state,
        fingerprint: stat.get_trusted_fingerprint(started_at),
        ctime: stat.ctime,
    })
}

fn read_regular_file(
    parent: &OwnedFd,
    name: &[u8],
    stat: &Stat,
    large_blobs: &LargeBlobStore,
) -> io::Result<Option<FileState>> {
    let Some(file) = open_file(parent, name)? else {
        return Ok(None);
    };
    let attributes = ExtendedAttributes::encode_tracked(&file);
    // Stop at `stat.size`, so that reading a file that keeps growing terminates.
    let mut reader = file.take(stat.size);
    if LargeBlobStore::is_large(stat.size) {
        let (hash, size) = large_blobs.put(reader)?;
        return Ok(Some(FileState {
            kind: FileKind::File,
            mode: stat.mode,
            size,
            hash,
            mtime: stat.mtime,
            attributes,
            content: None,
        }));
    }
    let mut content = Vec::with_capacity(stat.size as usize);
    reader.read_to_end(&mut content)?;
    Ok(Some(FileState {
        mtime: stat.mtime,
        attributes,
        ..FileState::file(stat.mode, content)
    }))
}
