//! Reading a workspace's files outside a turn.

use std::io::{Read, Seek, SeekFrom};
use std::path::PathBuf;
use std::sync::Arc;

use ara_proto::BranchId;
use ara_proto::change::Revision;

use crate::branch_storage::ensure_directory;
use crate::disk::{DiskError, PathContext, Root, open_file, stat_descriptor};
use crate::error::{Error, Result};
use crate::file_state::FileKind;
use crate::history::History;
use crate::journal::TreeId;
use crate::path::{PathSet, RelPath};
use crate::staging::StagingArea;
use crate::walk::{TrackingMode, Walker};
use crate::working_copy::WorkingCopy;

/// A byte range of a file.
pub struct FileExcerpt {
    /// The file's path, with symlinks resolved.
    pub path: RelPath,
    pub bytes: Vec<u8>,
    /// The size of the whole file.
    pub size: u64,
}

impl History {
    /// Returns the current revision of the live tree.
    pub fn get_revision(&self) -> Result<Revision> {
        self.transact(|transaction| Ok(transaction.journal.get_revision(TreeId::LIVE)?))
    }

    /// Returns the path that `input` refers to after following symlinks. The path need not exist.
    pub fn resolve_path(&self, branch: Option<&BranchId>, input: &str) -> Result<RelPath> {
        let (tree, working_copy) = self.find_working_copy(branch)?;
        match working_copy.root.get() {
            Some(root) => Ok(root.resolve_on_disk(input)?),
            None => self.read_tree(tree, |staging| staging.resolve_path(input)),
        }
    }

    /// Reads up to `limit` bytes from `offset`. Reads under the lock only in a branch that has no
    /// directory.
    pub fn read_file(
        &self,
        branch: Option<&BranchId>,
        input: &str,
        offset: u64,
        limit: u64,
    ) -> Result<FileExcerpt> {
        let (tree, working_copy) = self.find_working_copy(branch)?;
        if let Some(root) = working_copy.root.get() {
            return read_from_disk(root, input, offset, limit);
        }
        self.read_tree(tree, |staging| {
            let path = staging.resolve_path(input)?;
            let content = staging.read_file(&path)?;
            let size = content.len() as u64;
            let start = offset.min(size) as usize;
            let end = offset.saturating_add(limit).min(size) as usize;
            let bytes = content[start..end].to_vec();
            Ok(FileExcerpt { path, bytes, size })
        })
    }

    /// Returns the directory that holds the files. Creates it for a branch that has none.
    pub fn get_directory(&self, branch: Option<&BranchId>) -> Result<PathBuf> {
        let (tree, working_copy) = self.find_working_copy(branch)?;
        ensure_directory(self, tree)?;
        Ok(working_copy.get_root()?.path.clone())
    }

    /// Returns the live tree's caches, as of the last scan.
    pub fn list_caches(&self) -> Vec<RelPath> {
        let state = self.lock_state();
        let Ok(live) = state.working_copies.get_state(TreeId::LIVE) else {
            return Vec::new();
        };
        live.list_excluded_paths()
            .into_iter()
            .filter(|excluded| excluded.is_cache())
            .map(|excluded| excluded.path)
            .collect()
    }

    /// Returns the paths of all scenes, sorted.
    pub fn list_scenes(&self, branch: Option<&BranchId>) -> Result<Vec<RelPath>> {
        let (tree, working_copy) = self.find_working_copy(branch)?;
        if working_copy.has_directory() {
            let mut scenes = self.walk_scenes(&working_copy)?;
            scenes.sort_unstable();
            return Ok(scenes);
        }
        let live_scenes = self.walk_scenes(&self.shared.live)?;
        self.read_tree(tree, |staging| list_branch_scenes(staging, live_scenes))
    }

    fn walk_scenes(&self, working_copy: &WorkingCopy) -> Result<Vec<RelPath>> {
        let root = working_copy.get_root()?;
        let patterns = self.lock_state().configuration.patterns.clone();
        let mut walker = working_copy.scene_walker.lock();
        let scope = PathSet::everything();
        if let Err(error) = walker.walk(root, &scope, &patterns, TrackingMode::Refresh) {
            // A failed walk leaves the cached tree partly updated.
            *walker = Walker::for_scenes();
            return Err(error);
        }
        Ok(walker.list_scenes())
    }

    /// Returns the tree and working copy of `branch`, in any session, or those of the live tree.
    fn find_working_copy(&self, branch: Option<&BranchId>) -> Result<(TreeId, Arc<WorkingCopy>)> {
        let Some(branch) = branch else {
            return Ok((TreeId::LIVE, self.shared.live.clone()));
        };
        self.transact(|transaction| {
            let Some(tree) = transaction.journal.find_branch_tree(branch)? else {
                return Err(Error::NoSuchBranch(branch.clone()));
            };
            Ok((tree, transaction.working_copies.get(tree)?))
        })
    }
}

fn read_from_disk(root: &Root, input: &str, offset: u64, limit: u64) -> Result<FileExcerpt> {
    let path = root.resolve_on_disk(input)?;
    let name = if path.is_root() {
        b"."
    } else {
        path.file_name()
    };
    let file = match root.open_parent(&path).with_path(&path)? {
        Some(parent) => open_file(parent, name).with_path(&path)?,
        None => None,
    };
    let mut file = file.ok_or_else(|| DiskError::not_found(&path))?;
    let size = match stat_descriptor(&file) {
        Ok(stat) if stat.kind == FileKind::File => stat.size,
        _ => return Err(DiskError::wrong_kind(&path, "is not a file").into()),
    };

    let length = size.saturating_sub(offset).min(limit);
    let mut bytes = Vec::with_capacity(length as usize);
    file.seek(SeekFrom::Start(offset.min(size)))
        .with_path(&path)?;
    file.take(length).read_to_end(&mut bytes).with_path(&path)?;
    Ok(FileExcerpt { path, bytes, size })
}

/// Returns the sorted scenes of a branch without a directory, given those of the live tree.
fn list_branch_scenes(
    staging: &mut StagingArea,
    live_scenes: Vec<RelPath>,
) -> Result<Vec<RelPath>> {
    let mut candidates = staging.list_diverged_paths(&RelPath::default())?;
    candidates.retain(RelPath::is_scene);
    candidates.extend(live_scenes);
    candidates.sort_unstable();
    candidates.dedup();

    let mut scenes = Vec::new();
    for path in candidates {
        if let Some(FileKind::File | FileKind::Symlink) = staging.get_kind(&path)? {
            scenes.push(path);
        }
    }
    Ok(scenes)
}
