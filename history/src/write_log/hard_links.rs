//! Finds the names that an inode has in the workspace.

use std::collections::HashMap;

use crate::disk::{Root, list_names, stat_at};
use crate::file_state::FileKind;
use crate::path::RelPath;

/// The paths of the workspace's files by inode. It is built when a command first changes a file
/// through a hard link, which few commands do.
#[derive(Default)]
pub(super) struct HardLinkIndex(Option<HashMap<u64, Vec<RelPath>>>);

impl HardLinkIndex {
    /// Returns the current paths of `inode`, outside the directories for which `is_cache` is true.
    pub fn list_paths(
        &mut self,
        root: &Root,
        inode: u64,
        is_cache: impl Fn(&RelPath) -> bool,
    ) -> Vec<RelPath> {
        let index = self.0.get_or_insert_with(|| index_files(root, is_cache));
        let mut paths = index.get(&inode).cloned().unwrap_or_default();
        paths.retain(|path| matches!(root.stat_path(path), Ok(Some(stat)) if stat.inode == inode));
        paths
    }

    /// Adds a name that the command has given to `inode`.
    pub fn insert(&mut self, inode: u64, path: &RelPath) {
        if let Some(index) = &mut self.0 {
            let paths = index.entry(inode).or_default();
            if !paths.contains(path) {
                paths.push(path.clone());
            }
        }
    }
}

/// Skips whatever cannot be read, which history does not track either.
fn index_files(root: &Root, is_cache: impl Fn(&RelPath) -> bool) -> HashMap<u64, Vec<RelPath>> {
    let mut index = HashMap::<_, Vec<_>>::new();
    let mut pending_directories = vec![RelPath::default()];
    while let Some(path) = pending_directories.pop() {
        let Ok(Some(directory)) = root.open_directory(&path) else {
            continue;
        };
        for name in list_names(&directory, |_, _| true).unwrap_or_default() {
            let child = path.join(&name);
            match stat_at(&directory, &name) {
                Ok(Some(stat)) if stat.kind != FileKind::Directory => {
                    index.entry(stat.inode).or_default().push(child);
                }
                Ok(Some(_)) if !is_cache(&child) => pending_directories.push(child),
                _ => {}
            }
        }
    }
    index
}
