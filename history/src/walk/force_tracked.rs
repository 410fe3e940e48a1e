//! Tracked files inside ignored, excluded directories: those that git tracks, and those that a
//! structured command has touched. No walk enters these directories, so each file is checked by
//! name.

use std::collections::BTreeMap;

use rayon::prelude::*;

use super::{DirtyCandidate, MAX_TRACKED_FILE_BYTES};
use crate::disk::{Root, stat_at, stat_descriptor};
use crate::file_state::FileKind;
use crate::git::tracked::IndexFile;
use crate::path::{PathSet, RelPath};
use crate::stat::StatFingerprint;
use crate::time::{UnixNanos, now};

#[derive(Default)]
pub(crate) struct ForceTrackedPaths {
    /// The files and their ancestors. `None` for a path that did not exist when last checked.
    fingerprints: BTreeMap<RelPath, Option<StatFingerprint>>,
    /// The fingerprint of git's index when it was last read.
    git_index_fingerprint: Option<StatFingerprint>,
}

impl ForceTrackedPaths {
    /// Adds `file`, and its ancestors up to and including the excluded `directory`.
    pub fn insert(&mut self, directory: &RelPath, file: &RelPath) {
        for path in file.self_and_ancestors() {
            if !path.starts_with(directory) {
                break;
            }
            self.fingerprints.insert(path, Some(StatFingerprint::NONE));
        }
    }

    /// Adds `file` if it is within one of the sorted `directories`.
    pub fn insert_if_within(&mut self, directories: &[RelPath], file: &RelPath) {
        if let Some(directory) = find_enclosing_directory(directories, file) {
            self.insert(directory, file);
        }
    }

    /// Forces the next [`Self::reload_git_index`] to read, because the excluded directories
    /// changed.
    pub fn invalidate(&mut self) {
        self.git_index_fingerprint = None;
    }

    /// Adds the files that git tracks within the sorted `directories`. Returns `false` if git's
    /// index is unchanged. A file that git stops tracking remains, since an undo may track it
    /// again.
    pub fn reload_git_index(&mut self, root: &Root, directories: &[RelPath]) -> bool {
        let index = if directories.is_empty() {
            None
        } else {
            IndexFile::open(&root.path)
        };
        let fingerprint = match &index {
            Some(index) => index.fingerprint,
            None => StatFingerprint::NONE,
        };
        if self.git_index_fingerprint == Some(fingerprint) {
            return false;
        }
        self.git_index_fingerprint = Some(fingerprint);
        self.fingerprints
            .retain(|path, _| find_enclosing_directory(directories, path).is_some());
        if let Some(index) = index {
            for (directory, file) in index.list_files_within(directories) {
                self.insert(directory, &file);
            }
        }
        true
    }

    /// Returns the paths within `scope` whose fingerprints have changed.
    pub fn find_candidates(&mut self, root: &Root, scope: &PathSet) -> Vec<DirtyCandidate> {
        // Avoids waking the thread pool for the scan of a small scope.
        if self.fingerprints.is_empty() {
            return Vec::new();
        }
        let start_time = now();
        self.fingerprints
            .par_iter_mut()
            .filter(|(path, _)| scope.intersects(path))
            .filter_map(|(path, cached)| check_path(root, path, cached, start_time))
            .collect()
    }
}

fn find_enclosing_directory<'a>(directories: &'a [RelPath], path: &RelPath) -> Option<&'a RelPath> {
    let index = path
        .self_and_ancestors()
        .find_map(|ancestor| directories.binary_search(&ancestor).ok())?;
    directories.get(index)
}

/// Updates the `cached` fingerprint of `path`, and returns a candidate if it changed. Skips a path
/// that cannot be examined.
fn check_path(
    root: &Root,
    path: &RelPath,
    cached: &mut Option<StatFingerprint>,
    start_time: UnixNanos,
) -> Option<DirtyCandidate> {
    let stat = match root.open_parent(path).ok()? {
        Some(parent) => stat_at(parent, path.file_name()).ok()?,
        None => None,
    };
    if *cached == stat.map(|stat| stat.fingerprint) {
        return None;
    }
    *cached = stat.map(|stat| stat.get_trusted_fingerprint(start_time));

    let Some(stat) = stat else {
        // The nearest existing ancestor, which may be the root, changed when the path was removed.
        let nearest_ancestor = path
            .self_and_ancestors()
            .skip(1)
            .find_map(|ancestor| stat_descriptor(root.open_directory(&ancestor).ok()??).ok());
        let ctime = nearest_ancestor.map_or(0, |stat| stat.ctime);
        return Some(DirtyCandidate::without_fingerprint(path.clone(), ctime));
    };
    if stat.kind == FileKind::Directory {
        return Some(DirtyCandidate::without_fingerprint(path.clone(), 0));
    }
    if stat.size > MAX_TRACKED_FILE_BYTES {
        return None;
    }
    Some(DirtyCandidate::from_stat(path.clone(), &stat, 0))
}
