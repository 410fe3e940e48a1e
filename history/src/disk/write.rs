//! Applies edits to a workspace's files.

use std::collections::{BTreeSet, HashMap};
use std::io::{self, Write};
use std::os::fd::OwnedFd;
use std::time::{Duration, UNIX_EPOCH};

use rustix::fs::{self as sys, AtFlags};

use super::error::{DiskError, PathContext, Result};
use super::replace::install_new_file;
use super::root::Root;
use super::syscall::{
    FINDER_FILE_NAME, TEMPORARY_NAME, create_file, open_directory, open_file, stat_descriptor,
    to_mode,
};
use super::unlock::OWNER_ALL;
use super::xattr::ExtendedAttributes;
use crate::fault;
use crate::file_state::{BlobHash, Edit, FileKind, FileState};
use crate::path::RelPath;
use crate::stat::StatFingerprint;
use crate::store::BlobStore;
use crate::time::UnixNanos;

const OWNER_WRITE: u32 = 0o200;
const OWNER_READ_WRITE: u32 = 0o600;

/// The extended attributes of removed files, by content hash. A removal may be half of a move.
type AttributesByHash = HashMap<BlobHash, ExtendedAttributes>;

impl Root {
    /// Applies `edits`, which must be sorted by path. Each comes with the fingerprint of its
    /// `before` state. Stops at the first path that no longer has that state.
    pub fn write_edits(
        &self,
        edits: &[(Edit, StatFingerprint)],
        blobs: &mut BlobStore,
    ) -> Result<()> {
        // An edited directory must be accessible during the write, whatever its old and new modes.
        for (edit, _) in edits {
            if let Some(before) = &edit.before
                && before.is_directory()
                && before.mode & OWNER_ALL != OWNER_ALL
            {
                self.set_mode(&edit.path, before.mode | OWNER_ALL)?;
            }
        }
        // Removals go first, so that names are free even on a case-insensitive volume.
        let mut removed_attributes = AttributesByHash::new();
        for (edit, fingerprint) in edits.iter().rev() {
            if edit.requires_removal() {
                self.remove_entry(edit, *fingerprint, &mut removed_attributes, blobs)?;
            }
        }
        for (edit, fingerprint) in edits {
            self.write_entry(edit, *fingerprint, &removed_attributes, blobs)?;
        }
        // Modes go last, children first, because they can make a directory inaccessible.
        for (edit, _) in edits.iter().rev() {
            let Some(after) = &edit.after else {
                continue;
            };
            let is_mode_change = edit
                .before
                .as_ref()
                .is_some_and(|before| before.has_same_content(after));
            if after.is_directory() || is_mode_change {
                self.set_mode(&edit.path, after.mode)?;
            }
        }
        Ok(())
    }

    /// Like [`Self::write_edits`], but makes read-only parent directories writable for the
    /// duration. An undo needs that, because a file in such a directory can be modified in place.
    pub fn restore_edits(
        &self,
        edits: &[(Edit, StatFingerprint)],
        blobs: &mut BlobStore,
    ) -> Result<()> {
        let read_only_parents = self.find_read_only_parents(edits);
        let write_result = read_only_parents
            .iter()
            .try_for_each(|(directory, mode)| self.set_mode(directory, mode | OWNER_WRITE))
            .and_then(|()| self.write_edits(edits, blobs));
        for (directory, mode) in &read_only_parents {
            self.set_mode(directory, *mode)?;
        }
        write_result
    }

    /// Removes the temporary file that an interrupted write may have left next to `path`.
    pub fn remove_temporary_file(&self, path: &RelPath) {
        if let Ok(Some(parent)) = self.open_parent(path) {
            let _ = sys::unlinkat(parent, TEMPORARY_NAME, AtFlags::empty());
        }
    }

    /// Creates a directory with access for its owner only. Returns `false` if its parent is missing.
    pub fn create_directory(&self, path: &RelPath) -> io::Result<bool> {
        let Some(parent) = self.open_parent(path)? else {
            return Ok(false);
        };
        sys::mkdirat(parent, path.file_name(), to_mode(OWNER_ALL))?;
        Ok(true)
    }

    pub fn set_mode(&self, path: &RelPath, mut mode: u32) -> Result<()> {
        if let Some(locked_mode) = self.locked_modes.lock().get_mut(path) {
            *locked_mode = mode;
            mode |= OWNER_ALL;
        }
        let parent = self.open_existing_parent(path)?;
        fault::inject().with_path(path)?;
        match open_file(&parent, path.file_name()) {
            Ok(Some(file)) => sys::fchmod(file, to_mode(mode)).with_path(path),
            Ok(None) => Err(DiskError::concurrent_write(path)),
            // An unreadable entry can only be changed by name. A symlink would have given `ELOOP`.
            Err(error) if error.kind() == io::ErrorKind::PermissionDenied => {
                sys::chmodat(&parent, path.file_name(), to_mode(mode), AtFlags::empty())
                    .with_path(path)
            }
            Err(error) => Err(error).with_path(path),
        }
    }

    /// Sets the mtime of `path`, and ignores failures. An `mtime` of 0 is unknown, and is skipped.
    pub fn set_mtime(&self, path: &RelPath, mtime: UnixNanos) {
        if mtime > 0
            && let Ok(Some(parent)) = self.open_parent(path)
            && let Ok(Some(file)) = open_file(parent, path.file_name())
        {
            let _ = file.set_modified(UNIX_EPOCH + Duration::from_nanos(mtime as u64));
        }
    }

    /// Returns the path and mode of each read-only parent of an edited path, except the root and
    /// directories that are edited themselves.
    fn find_read_only_parents(&self, edits: &[(Edit, StatFingerprint)]) -> Vec<(RelPath, u32)> {
        let parents: BTreeSet<_> = edits
            .iter()
            .filter_map(|(edit, _)| edit.path.parent())
            .collect();
        let mut read_only_parents = Vec::new();
        for parent in parents {
            let is_edited = edits
                .binary_search_by(|(edit, _)| edit.path.cmp(&parent))
                .is_ok();
            if !parent.is_root()
                && !is_edited
                && let Ok(Some(descriptor)) = self.open_directory(&parent)
                && let Ok(stat) = stat_descriptor(descriptor)
                && stat.mode & OWNER_WRITE == 0
            {
                read_only_parents.push((parent, stat.mode));
            }
        }
        read_only_parents
    }

    /// Removes the entry that `edit.before` describes, and saves its extended attributes.
    fn remove_entry(
        &self,
        edit: &Edit,
        fingerprint: StatFingerprint,
        removed_attributes: &mut AttributesByHash,
        blobs: &BlobStore,
    ) -> Result<()> {
        let Some(before) = &edit.before else {
            return Ok(());
        };
        let path = &edit.path;
        let parent = self.open_existing_parent(path)?;
        if before.is_directory() {
            return remove_empty_directory(&parent, path.file_name()).with_path(path);
        }
        let attributes = ExtendedAttributes::read(&parent, path.file_name());
        if !attributes.is_empty() {
            removed_attributes.insert(before.hash, attributes);
        }
        self.verify_unchanged(&parent, path, before, fingerprint, blobs.large)?
            .remove()
    }

    /// Creates the entry that `edit.after` describes, or replaces its content.
    fn write_entry(
        &self,
        edit: &Edit,
        fingerprint: StatFingerprint,
        removed_attributes: &AttributesByHash,
        blobs: &mut BlobStore,
    ) -> Result<()> {
        let Some(after) = &edit.after else {
            return Ok(());
        };
        let path = &edit.path;
        let parent = self.open_existing_parent(path)?;
        let existing = if edit.requires_removal() {
            None
        } else {
            edit.before.as_ref()
        };
        match existing {
            Some(before) if before.has_same_content(after) => {
                if before.has_other_attributes(after) {
                    // Setting an attribute needs write access. The final mode is set later.
                    self.set_mode(path, before.mode | OWNER_READ_WRITE)?;
                    if let Some(file) = open_file(&parent, path.file_name()).with_path(path)? {
                        ExtendedAttributes::replace_tracked(&file, after);
                    }
                }
                Ok(())
            }
            _ if after.is_directory() => {
                fault::inject().with_path(path)?;
                sys::mkdirat(&parent, path.file_name(), to_mode(OWNER_ALL)).with_path(path)
            }
            Some(before) => {
                let attributes = ExtendedAttributes::read(&parent, path.file_name());
                write_temporary_file(&parent, path, after, &attributes, blobs)?;
                self.verify_unchanged(&parent, path, before, fingerprint, blobs.large)?
                    .replace()
            }
            None => {
                let attributes = removed_attributes
                    .get(&after.hash)
                    .cloned()
                    .unwrap_or_default();
                write_temporary_file(&parent, path, after, &attributes, blobs)?;
                fault::inject().with_path(path)?;
                install_new_file(&parent, path)
            }
        }
    }

    /// Opens the parent of `path`, which is missing only if another process has removed it.
    fn open_existing_parent(&self, path: &RelPath) -> Result<OwnedFd> {
        let parent = self.open_parent(path).with_path(path)?;
        parent.ok_or_else(|| DiskError::concurrent_write(path))
    }
}

/// Removes a directory that is empty except for Finder metadata.
fn remove_empty_directory(parent: &OwnedFd, name: &[u8]) -> io::Result<()> {
    fault::inject()?;
    if let Some(directory) = open_directory(parent, name)? {
        let _ = sys::unlinkat(directory, FINDER_FILE_NAME, AtFlags::empty());
    }
    Ok(sys::unlinkat(parent, name, AtFlags::REMOVEDIR)?)
}

/// Writes `state` to [`TEMPORARY_NAME`] in `parent`, with the owner of any existing file at `path`.
fn write_temporary_file(
    parent: &OwnedFd,
    path: &RelPath,
    state: &FileState,
    attributes: &ExtendedAttributes,
    blobs: &mut BlobStore,
) -> Result<()> {
    let _ = sys::unlinkat(parent, TEMPORARY_NAME, AtFlags::empty());
    fault::inject().with_path(path)?;
    if state.kind == FileKind::Symlink {
        let target = blobs.read(state)?;
        return sys::symlinkat(target.as_slice(), parent, TEMPORARY_NAME).with_path(path);
    }
    let mut file = create_file(parent, TEMPORARY_NAME).with_path(path)?;
    fault::inject().with_path(path)?;
    blobs.stream(state, |chunk| file.write_all(chunk).with_path(path))?;
    if let Ok(old_stat) = sys::statat(parent, path.file_name(), AtFlags::SYMLINK_NOFOLLOW) {
        // Start writeback, so that a power failure does not leave an empty file. Ext4 and Btrfs do
        // that implicitly when a rename replaces a file, but not for an exchange.
        #[cfg(target_os = "linux")]
        let _ = sys::fadvise(&file, 0, None, sys::Advice::DontNeed);
        // An owner that cannot be set does not fail the edit.
        let _ = std::os::unix::fs::fchown(&file, Some(old_stat.st_uid), Some(old_stat.st_gid));
    }
    attributes.clone().with_tracked(state).apply_to(&file);
    sys::fchmod(&file, to_mode(state.mode)).with_path(path)
}
