//! The list of changed paths that a diff shows, computed without reading any content.

use std::collections::{BTreeMap, HashMap, HashSet};

use ara_proto::change::{Change, ChangeKind};

use super::dependencies::ChangeCounts;
use super::header::FilePair;
use super::net::NetChange;
use crate::file_state::{BlobHash, Edit, FileKind, FileState};
use crate::git;
use crate::path::RelPath;

/// One added, modified, deleted or renamed path.
pub(crate) struct OutlineItem {
    pub(super) change: NetChange,
    renamed_from: Option<RelPath>,
    /// Present if the item stands for the changes in a dependency directory.
    pub(super) counts: Option<ChangeCounts>,
}

impl OutlineItem {
    /// Creates the item of a directory whose contents have changed.
    pub(super) fn for_directory(path: RelPath) -> Self {
        let state = Some(FileState::directory(FileState::DIRECTORY_MODE));
        let edit = Edit {
            path,
            before: state.clone(),
            after: state,
        };
        Self {
            change: NetChange {
                edit,
                unsure: false,
            },
            renamed_from: None,
            counts: None,
        }
    }

    pub fn path(&self) -> &RelPath {
        &self.change.edit.path
    }

    /// Returns the old path if this is a rename, and then the current path.
    pub fn paths(&self) -> impl Iterator<Item = &RelPath> {
        [self.renamed_from.as_ref(), Some(self.path())]
            .into_iter()
            .flatten()
    }

    /// Returns both versions of the file. A directory counts as absent.
    pub(super) fn to_file_pair(&self) -> FilePair<'_> {
        let Edit {
            path,
            before,
            after,
        } = &self.change.edit;
        FilePair {
            old_path: self.renamed_from.as_ref().unwrap_or(path),
            new_path: path,
            old: before.as_ref().filter(|state| !state.is_directory()),
            new: after.as_ref().filter(|state| !state.is_directory()),
        }
    }

    pub(super) fn get_kind(&self) -> ChangeKind {
        let edit = &self.change.edit;
        if self.renamed_from.is_some() {
            ChangeKind::Renamed
        } else if edit.before.is_none() {
            ChangeKind::Added
        } else if edit.after.is_none() {
            ChangeKind::Deleted
        } else {
            ChangeKind::Modified
        }
    }

    /// Returns the public form of this item, without a diff or field changes.
    pub(super) fn to_change(&self) -> Change {
        Change {
            path: self.path().to_string(),
            kind: self.get_kind(),
            unsure: self.change.unsure,
            from: self.renamed_from.as_ref().map(RelPath::to_string),
            diff: None,
            fields: None,
            names: BTreeMap::new(),
            truncated: false,
        }
    }
}

/// Pairs deletions and additions into renames, and omits git's objects and logs and the directories
/// that the other changes imply.
pub(crate) fn build_outline(mut changes: Vec<NetChange>) -> Vec<OutlineItem> {
    let parents: HashSet<_> = changes
        .iter()
        .filter_map(|change| change.edit.path.parent())
        .collect();
    changes.retain(|NetChange { edit, .. }| {
        let is_added_or_deleted = edit.before.is_none() || edit.after.is_none();
        let is_implied_directory = edit.is_directory_only()
            && is_added_or_deleted
            && (parents.contains(&edit.path) || git::classify_path(&edit.path).is_some());
        !is_implied_directory
            && !git::locate_edit(edit).is_some_and(|(_, kind)| kind.is_hidden_from_diff())
    });
    let mut items = detect_renames(changes);
    // Git's files go last, so that they cannot push the project's files off the first page.
    items.sort_by_cached_key(|item| git::classify_path(item.path()).is_some());
    items
}

/// Pairs each addition with the first unpaired deletion of the same content outside `.git`.
fn detect_renames(changes: Vec<NetChange>) -> Vec<OutlineItem> {
    // Each list of indexes is in descending order, so that `pop` returns the first.
    let mut deletions = HashMap::<_, Vec<usize>>::new();
    for (index, NetChange { edit, .. }) in changes.iter().enumerate().rev() {
        if edit.after.is_none()
            && let Some(key) = get_content_key(&edit.before)
            && git::classify_path(&edit.path).is_none()
        {
            deletions.entry(key).or_default().push(index);
        }
    }
    let mut items: Vec<_> = changes
        .into_iter()
        .map(|change| {
            Some(OutlineItem {
                change,
                renamed_from: None,
                counts: None,
            })
        })
        .collect();
    for index in 0..items.len() {
        if let Some(item) = &items[index]
            && item.change.edit.before.is_none()
            && let Some(key) = get_content_key(&item.change.edit.after)
            && let Some(deletion_index) = deletions.get_mut(&key).and_then(Vec::pop)
            && let Some(deletion) = items[deletion_index].take()
            && let Some(addition) = &mut items[index]
        {
            addition.change.unsure |= deletion.change.unsure;
            addition.change.edit.before = deletion.change.edit.before;
            addition.renamed_from = Some(deletion.change.edit.path);
        }
    }
    items.into_iter().flatten().collect()
}

/// Returns the key by which renames are matched. Empty files and directories have none.
fn get_content_key(state: &Option<FileState>) -> Option<(FileKind, BlobHash)> {
    match state {
        Some(state) if state.size > 0 => Some((state.kind, state.hash)),
        _ => None,
    }
}
