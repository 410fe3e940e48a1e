//! The repository of a project that is a linked worktree. It is outside the project, so no scan
//! covers it: its refs are compared by value before and after each command.

use std::collections::{BTreeMap, BTreeSet};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use ara_git::{Index, RepositoryLayout};

use crate::disk::Root;
use crate::error::Result;
use crate::file_state::{Edit, FileState};
use crate::history::History;
use crate::journal::{EntryId, LinkedChange};
use crate::path::RelPath;
use crate::store::LargeBlobStore;

pub(crate) struct LinkedRepository {
    pub layout: RepositoryLayout,
    /// The common directory. Commands can write in it, so symlinks are never followed.
    pub root: Root,
    /// This worktree's git directory, relative to `root`.
    pub git_directory: RelPath,
}

impl LinkedRepository {
    /// Returns `None` unless `project_root` is a linked worktree.
    pub fn open(project_root: &Path) -> Option<Self> {
        let layout = RepositoryLayout::open_linked_worktree(project_root)?;
        let git_directory = layout
            .git_directory
            .strip_prefix(&layout.common_directory)
            .ok()?;
        Some(Self {
            root: Root::open(&layout.common_directory).ok()?,
            git_directory: RelPath::new(git_directory.as_os_str().as_bytes()),
            layout,
        })
    }

    pub fn get_head_path(&self) -> RelPath {
        self.git_directory.join("HEAD")
    }

    pub fn get_index_path(&self) -> RelPath {
        self.git_directory.join("index")
    }

    /// Returns every ref and each of this worktree's operation files, as loose files.
    pub fn read_refs(&self) -> BTreeMap<RelPath, FileState> {
        let mut states = BTreeMap::new();
        for (name, content) in self.layout.read_ref_state() {
            let path = if name.starts_with("refs") {
                RelPath::new(name.as_os_str().as_bytes())
            } else {
                self.git_directory.join(name.as_os_str().as_bytes())
            };
            if path.is_normalized() {
                states.insert(
                    path,
                    FileState::file(FileState::FILE_MODE, content.into_bytes()),
                );
            }
        }
        states
    }

    fn read_refs_and_index(
        &self,
        large_blobs: &LargeBlobStore,
    ) -> Result<BTreeMap<RelPath, FileState>> {
        let mut states = self.read_refs();
        let path = self.get_index_path();
        if let Some(state) = self.root.read_file_state(&path, None, large_blobs)?.state {
            states.insert(path, state);
        }
        Ok(states)
    }
}

/// The state of a linked worktree's repository before a command.
pub struct WorktreeSnapshot {
    repository: LinkedRepository,
    states: BTreeMap<RelPath, FileState>,
}

impl WorktreeSnapshot {
    /// Returns `None` unless `root` is a linked worktree.
    pub fn take(history: &History, root: &Path) -> Result<Option<Self>> {
        let Some(repository) = LinkedRepository::open(root) else {
            return Ok(None);
        };
        let states = repository.read_refs_and_index(&history.shared.large_blobs)?;
        Ok(Some(Self { repository, states }))
    }

    /// Records what has changed since the snapshot as changes of `turn`.
    pub(crate) fn record_changes(self, history: &History, turn: EntryId) -> Result<()> {
        let _blob_guard = history.shared.blob_gc_lock.read();
        let new_states = self
            .repository
            .read_refs_and_index(&history.shared.large_blobs)?;
        let mut changes = self.list_changes(&new_states);
        if changes.is_empty() {
            return Ok(());
        }
        // An undo requires the checkout in which the changes were made, so `HEAD` is recorded too.
        let head_path = self.repository.get_head_path();
        if !changes.iter().any(|change| change.edit.path == head_path) {
            let edit = self.build_edit(&head_path, &new_states);
            changes.push(LinkedChange { edit, is_own: true });
        }
        history.transact(|transaction| {
            for change in &changes {
                transaction.blobs().put(change.edit.list_states())?;
                transaction.journal.insert_linked_change(turn, change)?;
            }
            Ok(())
        })
    }

    fn list_changes(&self, new_states: &BTreeMap<RelPath, FileState>) -> Vec<LinkedChange> {
        let head_path = self.repository.get_head_path();
        let index_path = self.repository.get_index_path();
        let head_edit = self.build_edit(&head_path, new_states);
        let mut own_paths: Vec<_> = head_edit.list_states().filter_map(parse_branch).collect();
        own_paths.extend([head_path, index_path.clone()]);

        let paths: BTreeSet<_> = self.states.keys().chain(new_states.keys()).collect();
        let mut changes = Vec::new();
        for path in paths {
            let edit = self.build_edit(path, new_states);
            if edit.before != edit.after && !(*path == index_path && is_index_refresh(&edit)) {
                let is_own = own_paths.contains(path);
                changes.push(LinkedChange { edit, is_own });
            }
        }
        changes
    }

    fn build_edit(&self, path: &RelPath, new_states: &BTreeMap<RelPath, FileState>) -> Edit {
        Edit {
            path: path.clone(),
            before: self.states.get(path).cloned(),
            after: new_states.get(path).cloned(),
        }
    }
}

/// Returns the branch that the `HEAD` file `state` points to.
fn parse_branch(state: &FileState) -> Option<RelPath> {
    let name = state.content.as_ref()?.strip_prefix(b"ref: ")?;
    Some(RelPath::new(name.trim_ascii()))
}

fn is_index_refresh(edit: &Edit) -> bool {
    let parse_index = |state: &Option<FileState>| Index::parse(state.as_ref()?.content.as_ref()?);
    let indexes = parse_index(&edit.before).zip(parse_index(&edit.after));
    indexes.is_some_and(|(before, after)| before.has_same_entries(&after))
}
