//! Temporary access to directories whose mode locks their owner out, as after `chmod 644 *`.

use std::collections::BTreeSet;

use super::root::Root;
use crate::file_state::FileKind;
use crate::path::RelPath;

pub(super) const OWNER_ALL: u32 = 0o700;

/// Keeps directories accessible. Meanwhile, reads and writes through the root see and set the modes
/// that they get back when this is dropped.
pub(crate) struct UnlockedDirectories<'a> {
    root: &'a Root,
    /// Parents first.
    paths: Vec<RelPath>,
}

impl Root {
    /// Returns whether `path` is a directory that this process cannot list or search.
    pub fn is_locked_directory(&self, path: &RelPath) -> bool {
        self.find_locked_mode(path).is_some()
    }

    /// Unlocks those of `directories` that are locked. One that belongs to another user stays so.
    pub fn unlock_directories(&self, directories: BTreeSet<RelPath>) -> UnlockedDirectories<'_> {
        let mut paths = Vec::new();
        for path in directories {
            if let Some(mode) = self.find_locked_mode(&path)
                && self.set_mode(&path, mode | OWNER_ALL).is_ok()
            {
                self.locked_modes.lock().insert(path.clone(), mode);
                paths.push(path);
            }
        }
        UnlockedDirectories { root: self, paths }
    }

    fn find_locked_mode(&self, path: &RelPath) -> Option<u32> {
        let stat = self.stat_path(path).ok()??;
        let is_locked = stat.kind == FileKind::Directory && !self.is_readable(path, &stat);
        is_locked.then_some(stat.mode)
    }
}

impl Drop for UnlockedDirectories<'_> {
    fn drop(&mut self) {
        for path in self.paths.iter().rev() {
            let mode = self.root.locked_modes.lock().remove(path);
            if let Some(mode) = mode
                && matches!(self.root.stat_path(path), Ok(Some(stat)) if stat.kind == FileKind::Directory)
            {
                // If this fails, the wider mode is later recorded as an external edit.
                let _ = self.root.set_mode(path, mode);
            }
        }
    }
}
