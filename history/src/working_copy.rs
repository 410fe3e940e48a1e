//! The in-memory state of the live tree and of each open branch.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;

use crate::disk::{Root, UnlockedDirectories};
use crate::error::{Error, Result};
use crate::exclusion::{ExcludedPath, ExclusionReason};
use crate::file_state::FileState;
use crate::journal::{BranchBase, IndexEntry, Journal, PathChange, TreeId};
use crate::path::RelPath;
use crate::walk::Walker;

/// The part of a tree that is used without the state lock.
pub(crate) struct WorkingCopy {
    /// Unset for a branch that has no directory.
    pub root: OnceLock<Root>,
    /// Must be locked before the state lock. For a branch, this lock is also held while its
    /// directory is created and during each edit.
    pub walker: Mutex<Walker>,
    pub scene_walker: Mutex<Walker>,
}

impl WorkingCopy {
    pub fn new(root: Option<Root>) -> Arc<Self> {
        Arc::new(Self {
            root: root.map_or_else(OnceLock::new, OnceLock::from),
            walker: Mutex::default(),
            scene_walker: Mutex::new(Walker::for_scenes()),
        })
    }

    pub fn has_directory(&self) -> bool {
        self.root.get().is_some()
    }

    /// Makes the paths of `changes` accessible, whatever the modes of their ancestors.
    pub fn unlock_ancestors(&self, changes: &[PathChange]) -> Option<UnlockedDirectories<'_>> {
        let ancestors: BTreeSet<_> = changes
            .iter()
            .flat_map(|change| change.edit.path.ancestors())
            .collect();
        Some(self.root.get()?.unlock_directories(ancestors))
    }

    pub fn get_root(&self) -> Result<&Root> {
        self.root.get().ok_or(Error::NoBranchDirectory)
    }
}

/// The part of a tree that the state lock protects.
pub(crate) struct WorkingCopyState {
    pub working_copy: Arc<WorkingCopy>,
    /// The paths whose index entries have changed without the walker's knowledge.
    pub touched_paths: HashSet<RelPath>,
    pub exclusions: BTreeMap<RelPath, ExclusionReason>,
    /// The default value for the live tree.
    pub base: BranchBase,
}

impl WorkingCopyState {
    pub fn list_excluded_paths(&self) -> Vec<ExcludedPath> {
        self.exclusions
            .iter()
            .map(|(path, reason)| ExcludedPath {
                path: path.clone(),
                reason: *reason,
            })
            .collect()
    }

    /// Returns the excluded directories that can contain force-tracked files, sorted.
    pub fn list_ignored_exclusions(&self) -> Vec<RelPath> {
        use ExclusionReason::{Cache, LargeDirectory};
        self.exclusions
            .iter()
            .filter(|(_, reason)| matches!(reason, Cache | LargeDirectory))
            .map(|(path, _)| path.clone())
            .collect()
    }

    /// Returns whether `path` or one of its ancestors is excluded.
    pub fn is_excluded(&self, path: &RelPath) -> bool {
        path.self_and_ancestors()
            .any(|ancestor| self.exclusions.contains_key(&ancestor))
    }
}

/// The open trees.
pub(crate) struct WorkingCopies {
    pub live: Arc<WorkingCopy>,
    states: HashMap<TreeId, WorkingCopyState>,
}

impl WorkingCopies {
    pub fn new(live: Arc<WorkingCopy>) -> Self {
        Self {
            live,
            states: HashMap::new(),
        }
    }

    /// Loads the state of `tree` from `journal`, and indexes its root if necessary.
    pub fn load(
        &mut self,
        journal: &Journal,
        tree: TreeId,
        working_copy: Arc<WorkingCopy>,
        base: BranchBase,
    ) -> Result<()> {
        let root = RelPath::default();
        if journal.find_index_entry(tree, &root)?.is_none() {
            let directory = FileState::directory(FileState::DIRECTORY_MODE);
            journal.put_index_entry(tree, &root, &IndexEntry::unverified(Some(directory)))?;
        }
        let state = WorkingCopyState {
            working_copy,
            touched_paths: HashSet::new(),
            exclusions: journal.list_exclusions(tree)?,
            base,
        };
        self.states.insert(tree, state);
        Ok(())
    }

    pub fn remove(&mut self, tree: TreeId) {
        self.states.remove(&tree);
    }

    pub fn remove_branches(&mut self) {
        self.states.retain(|tree, _| *tree == TreeId::LIVE);
    }

    pub fn contains(&self, tree: TreeId) -> bool {
        self.states.contains_key(&tree)
    }

    pub fn get_state(&self, tree: TreeId) -> Result<&WorkingCopyState> {
        self.states.get(&tree).ok_or(Error::BranchClosed)
    }

    pub fn get_state_mut(&mut self, tree: TreeId) -> Result<&mut WorkingCopyState> {
        self.states.get_mut(&tree).ok_or(Error::BranchClosed)
    }

    pub fn get(&self, tree: TreeId) -> Result<Arc<WorkingCopy>> {
        Ok(self.get_state(tree)?.working_copy.clone())
    }

    /// Returns the working copy of `tree`, or the live one for a branch without a directory.
    pub fn get_on_disk(&self, tree: TreeId) -> Result<Arc<WorkingCopy>> {
        let working_copy = self.get(tree)?;
        if working_copy.has_directory() {
            Ok(working_copy)
        } else {
            Ok(self.live.clone())
        }
    }
}
