//! A tree's files as a turn or an undo sees them: the current state, overlaid with staged edits.

mod commands;

use std::collections::{BTreeMap, BTreeSet};

use ara_proto::limits::MIB;

use crate::disk::{DiskError, FINDER_FILE_NAME};
use crate::error::{Error, Result};
use crate::file_state::{Edit, FileKind, FileState, is_directory};
use crate::git::BlobAccess;
use crate::git::checkout::DirectoryListing;
use crate::journal::TreeId;
use crate::path::RelPath;
use crate::stat::StatFingerprint;
use crate::state::Transaction;
use crate::store::BlobStore;
use crate::time::UnixNanos;

/// The size of the largest file that a [`WriteExemption`] is asked about.
const MAX_EXEMPT_FILE_BYTES: u64 = MIB as u64;

/// Decides whether a path may be written. Receives every path, with symlinks resolved, before any
/// is written.
pub type WriteCheck<'a> = &'a dyn Fn(&RelPath) -> ara_proto::Result<()>;

/// Decides whether a new file with the given content may be created at a path that the
/// [`WriteCheck`] rejects.
pub type WriteExemption<'a> = &'a dyn Fn(&RelPath, &[u8]) -> bool;

/// Collects edits in memory. Nothing is written until all of them have been staged.
pub struct StagingArea<'a> {
    pub(crate) transaction: Transaction<'a>,
    pub(crate) tree: TreeId,
    write_check: WriteCheck<'a>,
    slots: BTreeMap<RelPath, Slot>,
}

/// One path that has been read.
struct Slot {
    original: Option<FileState>,
    staged: Option<FileState>,
    fingerprint: StatFingerprint,
    /// The latest ctime of the path and its ancestors.
    max_ctime: UnixNanos,
    /// The path's own ctime, if it had no index entry and is not a directory.
    unindexed_ctime: Option<UnixNanos>,
}

impl<'a> StagingArea<'a> {
    pub(crate) fn new(
        transaction: &'a mut Transaction,
        tree: TreeId,
        write_check: WriteCheck<'a>,
    ) -> Self {
        Self {
            transaction: transaction.reborrow(),
            tree,
            write_check,
            slots: BTreeMap::new(),
        }
    }

    /// Creates a staging area in which every path may be written.
    pub(crate) fn unrestricted(transaction: &'a mut Transaction, tree: TreeId) -> Self {
        Self::new(transaction, tree, &|_| Ok(()))
    }

    /// Returns the state of `path`, including staged edits.
    pub(crate) fn get_state(&mut self, path: &RelPath) -> Result<Option<FileState>> {
        if path.is_root() {
            return Ok(Some(FileState::directory(FileState::DIRECTORY_MODE)));
        }
        Ok(self.load_slot(path)?.staged.clone())
    }

    /// Returns the state of `path` without staged edits.
    pub(crate) fn get_original_state(&mut self, path: &RelPath) -> Result<Option<FileState>> {
        Ok(self.load_slot(path)?.original.clone())
    }

    /// Returns the ctime of `path`, if it is a file that this staging area was the first to index.
    pub(crate) fn get_unindexed_ctime(&self, path: &RelPath) -> Option<UnixNanos> {
        self.slots.get(path)?.unindexed_ctime
    }

    /// Stages `state` without checking permissions or parents.
    pub(crate) fn stage(&mut self, path: &RelPath, state: Option<FileState>) -> Result<()> {
        self.load_slot(path)?.staged = state;
        Ok(())
    }

    pub(crate) fn unstage(&mut self, path: &RelPath) -> Result<()> {
        let slot = self.load_slot(path)?;
        slot.staged = slot.original.clone();
        Ok(())
    }

    /// Stages `state` with its ancestors, unless `path` exists or an ancestor is not a directory.
    pub(crate) fn restore_if_missing(
        &mut self,
        path: &RelPath,
        state: Option<FileState>,
    ) -> Result<()> {
        if self.get_state(path)?.is_none() && self.restore_parents(path)?.is_none() {
            self.stage(path, state)?;
        }
        Ok(())
    }

    /// Like [`Self::create_parents`], but each directory gets the mode that it had when deleted.
    pub(crate) fn restore_parents(&mut self, path: &RelPath) -> Result<Option<RelPath>> {
        let journal = self.transaction.journal;
        let tree = self.tree;
        self.create_parents(path, |directory| {
            Ok(match journal.find_deleted_state(tree, directory)? {
                Some(state) if state.kind == FileKind::Directory => state.mode,
                _ => FileState::DIRECTORY_MODE,
            })
        })
    }

    /// Stages the missing ancestors of `path`. If an ancestor exists and is not a directory, stages
    /// nothing and returns that ancestor.
    fn create_parents(
        &mut self,
        path: &RelPath,
        get_mode: impl Fn(&RelPath) -> Result<u32>,
    ) -> Result<Option<RelPath>> {
        let mut missing = Vec::new();
        for ancestor in path.ancestors() {
            match self.get_kind(&ancestor)? {
                Some(FileKind::Directory) => break,
                Some(_) => return Ok(Some(ancestor)),
                None => missing.push(ancestor),
            }
        }
        for directory in missing {
            let state = FileState::directory(get_mode(&directory)?);
            self.stage(&directory, Some(state))?;
        }
        Ok(None)
    }

    /// Returns a child that prevents the removal of `directory`. Does not read unknown children,
    /// since one may be huge, unreadable or a socket.
    pub(crate) fn find_remaining_child(&mut self, directory: &RelPath) -> Result<Option<RelPath>> {
        let working_copy = self.transaction.working_copies.get(self.tree)?;
        let mut children = match working_copy.root.get() {
            Some(root) => join_names(directory, &root.list_directory(directory)?),
            None => self.list_children(directory)?,
        };
        // For a child that has been read, the staged state decides.
        children.retain(|path| {
            let slot = self.slots.get(path);
            slot.is_none_or(|slot| slot.original.is_none())
        });
        for (path, slot) in self.iter_child_slots(directory) {
            if slot.staged.is_some() {
                children.push(path.clone());
            }
        }
        Ok(children
            .into_iter()
            .find(|path| path.file_name() != FINDER_FILE_NAME))
    }

    /// For a branch without a directory, returns the paths below `directory` at which it may differ
    /// from the live tree.
    pub(crate) fn list_diverged_paths(&self, directory: &RelPath) -> Result<Vec<RelPath>> {
        let journal = self.transaction.journal;
        let base = self.transaction.working_copies.get_state(self.tree)?.base;
        let mut paths = journal.list_live_paths_changed_after(directory, base.last_change)?;
        paths.extend(journal.list_indexed_descendants(self.tree, directory)?);
        Ok(paths)
    }

    /// Returns the staged edits, sorted by path, each with the fingerprint of what it replaces.
    pub(crate) fn list_edits(&self) -> Vec<(Edit, StatFingerprint)> {
        let mut edits = Vec::new();
        for (path, slot) in &self.slots {
            if slot.original != slot.staged {
                let edit = Edit {
                    path: path.clone(),
                    before: slot.original.clone(),
                    after: slot.staged.clone(),
                };
                edits.push((edit, slot.fingerprint));
            }
        }
        edits
    }

    /// Like [`Self::list_edits`], but fails unless each edit passes the write check or is exempt.
    pub(crate) fn list_checked_edits(
        &mut self,
        exemption: WriteExemption,
    ) -> Result<Vec<(Edit, StatFingerprint)>> {
        let edits = self.list_edits();
        let parents: BTreeSet<_> = edits
            .iter()
            .map(|(edit, _)| edit.path.split_last().0)
            .collect();
        for (edit, _) in &edits {
            // Permission for a directory's changed children covers the directory.
            if edit.is_directory_only() && parents.contains(edit.path.as_bytes()) {
                continue;
            }
            if let Err(error) = self.check_write(&edit.path)
                && !self.is_exempt(edit, exemption)?
            {
                return Err(error);
            }
        }
        Ok(edits)
    }

    fn check_write(&self, path: &RelPath) -> Result<()> {
        (self.write_check)(path).map_err(Error::Callback)
    }

    fn is_exempt(&mut self, edit: &Edit, exemption: WriteExemption) -> Result<bool> {
        if edit.before.is_none()
            && let Some(added) = &edit.after
            && added.kind == FileKind::File
            && added.size <= MAX_EXEMPT_FILE_BYTES
        {
            return Ok(exemption(&edit.path, &self.blobs().read(added)?));
        }
        Ok(false)
    }

    /// Reads `path` and its unread ancestors, outermost first, and records any external edits.
    fn load_slot(&mut self, path: &RelPath) -> Result<&mut Slot> {
        let unread: Vec<_> = std::iter::once(path.clone())
            .chain(path.ancestors())
            .take_while(|path| !self.slots.contains_key(path))
            .collect();
        for path in unread.into_iter().rev() {
            let parent_slot = path.parent().and_then(|parent| self.slots.get(&parent));
            let ancestor_ctime = parent_slot.map_or(0, |slot| slot.max_ctime);
            let (observed, was_indexed) =
                self.transaction
                    .observe_path(self.tree, &path, ancestor_ctime)?;
            let unindexed_ctime = if was_indexed || is_directory(&observed.state) {
                None
            } else {
                Some(observed.ctime)
            };
            let slot = Slot {
                staged: observed.state.clone(),
                original: observed.state,
                fingerprint: observed.fingerprint,
                max_ctime: observed.ctime.max(ancestor_ctime),
                unindexed_ctime,
            };
            self.slots.insert(path, slot);
        }
        let slot = self.slots.get_mut(path);
        Ok(slot.ok_or_else(|| DiskError::not_found(path))?)
    }

    fn iter_child_slots(&self, directory: &RelPath) -> impl Iterator<Item = (&RelPath, &Slot)> {
        let (lower_bound, upper_bound) = directory.get_descendant_bounds();
        self.slots
            .range(lower_bound..upper_bound)
            .filter(move |(path, _)| path.split_last().0 == directory.as_bytes())
    }

    /// Returns a superset of the children that `directory` has without staged edits.
    fn list_possible_children(&self, directory: &RelPath) -> Result<Vec<RelPath>> {
        let working_copies = &self.transaction.working_copies;
        let on_disk = working_copies.get_on_disk(self.tree)?;
        let mut paths = join_names(directory, &on_disk.get_root()?.list_directory(directory)?);
        if !working_copies.get(self.tree)?.has_directory() {
            let journal = self.transaction.journal;
            paths.extend(journal.list_indexed_descendants(TreeId::LIVE, directory)?);
            paths.extend(self.list_diverged_paths(directory)?);
            paths.retain(|path| path.split_last().0 == directory.as_bytes());
        }
        Ok(paths)
    }
}

impl BlobAccess for StagingArea<'_> {
    fn blobs(&mut self) -> BlobStore<'_> {
        self.transaction.blobs()
    }
}

impl DirectoryListing for StagingArea<'_> {
    /// Returns the children of `directory`, including staged edits.
    fn list_children(&mut self, directory: &RelPath) -> Result<Vec<RelPath>> {
        let mut candidates = BTreeSet::new();
        if is_directory(&self.load_slot(directory)?.original) {
            candidates.extend(self.list_possible_children(directory)?);
        }
        for (path, _) in self.iter_child_slots(directory) {
            candidates.insert(path.clone());
        }
        let mut children = Vec::new();
        for path in candidates {
            if self.get_state(&path)?.is_some() {
                children.push(path);
            }
        }
        Ok(children)
    }
}

fn join_names(directory: &RelPath, names: &[Box<[u8]>]) -> Vec<RelPath> {
    names.iter().map(|name| directory.join(name)).collect()
}
