//! Merging edits that were made to other versions of the files into the current files. Undo, submit
//! and import all use this.

mod checkouts;
mod objects;
mod reftable;
mod report;
mod toggle;

use std::collections::{BTreeMap, HashSet};

use ara_git::PackedRefs;
use ara_merge::{MAX_DIFF_BYTES, MergeContext, list_added_lines, merge_trivially};
use ara_proto::change::Conflict;
use serde_json::Value;

pub(crate) use self::report::{build_conflict_report, build_response, find_writer};
pub(crate) use self::toggle::list_object_directories;
use crate::error::Result;
use crate::file_state::{Edit, FileKind, FileState, is_directory};
use crate::git::{self, BlobAccess, GitFileKind, refs};
use crate::merge::{merge_atomically, merge_file_states, merge_index};
use crate::path::RelPath;
use crate::staging::StagingArea;

const LOCK_DESCRIPTION: &str = "(git is running here, or has left a stale lock)";

pub(crate) struct PathConflict {
    pub path: RelPath,
    /// Its `ours` is the current content.
    pub conflict: Conflict,
    /// For a conflict on git's `HEAD`, a description of the checkout that would avoid it.
    pub expected_checkout: Option<String>,
}

/// The result of a merge. Everything that is not listed as a conflict has been staged.
#[derive(Default)]
pub(crate) struct Plan {
    pub conflicts: Vec<PathConflict>,
    /// The git directories that the merge deletes entirely.
    deleted_git_directories: Vec<RelPath>,
    /// By git directory.
    packed_refs: BTreeMap<RelPath, PackedRefsFile>,
}

#[derive(Default)]
struct PackedRefsFile {
    refs: PackedRefs,
    is_modified: bool,
}

impl Plan {
    /// Stages `edits` in order, each merged with the current state. A path with a conflict stays
    /// unchanged. Where `is_resolved` accepts a conflict, the edit's side wins.
    pub fn rebase_edits(
        staging: &mut StagingArea,
        edits: Vec<Edit>,
        is_resolved: &dyn Fn(&Conflict) -> bool,
    ) -> Result<Self> {
        let edits_by_path = group_and_coalesce(edits);
        let mut plan = Self::default();
        for (path, edits) in &edits_by_path {
            if path.file_name() == b".git" && edits.last().is_some_and(|edit| edit.after.is_none())
            {
                plan.deleted_git_directories.push(path.clone());
            }
        }

        for (path, edits) in edits_by_path {
            if let Some((git_directory, GitFileKind::ReftableList)) = git::locate_path(&path)
                && plan.rebase_stack_edits(staging, &git_directory, &path, &edits)?
            {
                continue;
            }
            for edit in edits.iter().filter(|edit| edit.before != edit.after) {
                let conflicts = plan.rebase_edit(staging, edit, is_resolved)?;
                if conflicts.is_empty() {
                    continue;
                }
                staging.unstage(&path)?;
                for conflict in conflicts {
                    plan.add_conflict(&path, conflict);
                }
                break;
            }
        }
        for (git_directory, file) in std::mem::take(&mut plan.packed_refs) {
            if file.is_modified {
                let path = refs::get_packed_refs_path(&git_directory);
                staging.stage(&path, refs::to_file_state(&file.refs))?;
            }
        }
        plan.repair_tree(staging)?;
        Ok(plan)
    }

    /// Stages the merge of one `edit`, by the rule for its kind of file. Returns its conflicts.
    fn rebase_edit(
        &mut self,
        staging: &mut StagingArea,
        edit: &Edit,
        is_resolved: &dyn Fn(&Conflict) -> bool,
    ) -> Result<Vec<Conflict>> {
        let name = edit.path.to_string();
        let mut context = MergeContext::new(&name, is_resolved);
        let current = staging.get_state(&edit.path)?;
        let sides = [edit.before.clone(), current.clone(), edit.after.clone()];
        let is_deletion = edit.after.is_none();
        let is_repository_deleted = self
            .deleted_git_directories
            .iter()
            .any(|git_directory| edit.path.starts_with(git_directory));

        let merged = match git::locate_edit(edit) {
            Some((_, GitFileKind::Object)) if is_deletion && !is_repository_deleted => current,
            Some((_, GitFileKind::Transient)) if !is_deletion => current,
            Some((_, GitFileKind::Object | GitFileKind::Transient)) => {
                merge_trivially(sides).unwrap_or(current)
            }
            Some((_, GitFileKind::Log)) if is_deletion && is_repository_deleted => None,
            Some((_, GitFileKind::Log)) => {
                let merged = merge_file_states(&mut staging.blobs(), &mut context, sides)?;
                // A log never causes a conflict: it stays as it is instead.
                if !context.conflicts.is_empty() {
                    return Ok(Vec::new());
                }
                merged
            }
            Some((git_directory, GitFileKind::Ref)) if !edit.is_directory_only() => {
                self.merge_ref(staging, &mut context, &git_directory, edit, current)?
            }
            Some((_, GitFileKind::Index)) => {
                merge_index(&mut staging.blobs(), &mut context, sides)?
            }
            Some((_, GitFileKind::Other | GitFileKind::ReftableList | GitFileKind::Reftable)) => {
                merge_atomically(&mut staging.blobs(), &mut context, sides)?
            }
            _ => {
                if edit.before != current && !ara_merge::json::is_json_file(&name) {
                    context.restored_lines = list_restored_lines(staging, edit)?;
                }
                merge_file_states(&mut staging.blobs(), &mut context, sides)?
            }
        };
        staging.stage(&edit.path, merged)?;
        Ok(context.conflicts)
    }

    /// Moves a ref by compare-and-swap, whether it is loose or packed. Returns the new state of its
    /// `loose` file.
    fn merge_ref(
        &mut self,
        staging: &mut StagingArea,
        context: &mut MergeContext,
        git_directory: &RelPath,
        edit: &Edit,
        loose: Option<FileState>,
    ) -> Result<Option<FileState>> {
        let is_loaded = self.packed_refs.contains_key(git_directory);
        let packed = self.packed_refs.entry(git_directory.clone()).or_default();
        if !is_loaded {
            let state = staging.get_state(&refs::get_packed_refs_path(git_directory))?;
            packed.refs = refs::read_packed_refs(&mut staging.blobs(), &state)?;
        }

        let name = edit.path.strip_prefix(git_directory).unwrap_or_default();
        let value = refs::resolve_ref(&packed.refs, name, loose.clone());
        let sides = [edit.before.clone(), value.clone(), edit.after.clone()];
        let merged = merge_atomically(&mut staging.blobs(), context, sides)?;
        if merged == value {
            return Ok(loose);
        }
        if merged.is_some() {
            return Ok(merged);
        }
        packed.is_modified |= packed.refs.remove(name);
        // A directory at the ref's path holds other refs.
        Ok(loose.filter(|state| state.kind == FileKind::Directory))
    }

    /// Makes the staged paths a valid tree: keeps each directory that still has a child, and gives
    /// each path its ancestors.
    fn repair_tree(&mut self, staging: &mut StagingArea) -> Result<()> {
        for (edit, _) in staging.list_edits().into_iter().rev() {
            if edit.requires_removal()
                && is_directory(&edit.before)
                && let Some(child) = staging.find_remaining_child(&edit.path)?
            {
                staging.unstage(&edit.path)?;
                if edit.after.is_some() || self.deleted_git_directories.contains(&edit.path) {
                    let description = format!("(a directory that contains `{child}`)");
                    self.add_obstruction(&edit.path, description);
                }
            }
        }
        for (edit, _) in staging.list_edits() {
            if edit.after.is_some()
                && let Some(ancestor) = staging.restore_parents(&edit.path)?
            {
                staging.unstage(&edit.path)?;
                self.add_obstruction(&edit.path, format!("(`{ancestor}` is not a directory)"));
            }
        }
        Ok(())
    }

    fn add_conflict(&mut self, path: &RelPath, conflict: Conflict) {
        self.conflicts.push(PathConflict {
            path: path.clone(),
            conflict,
            expected_checkout: None,
        });
    }

    fn add_obstruction(&mut self, path: &RelPath, description: String) {
        self.add_conflict(path, describe_obstruction(path, description));
    }
}

/// Builds a conflict that has no content to compare, only a `description` of what blocks `path`.
pub(crate) fn describe_obstruction(path: &RelPath, description: String) -> Conflict {
    Conflict {
        path: path.to_string(),
        location: None,
        author: None,
        transaction: None,
        base: Value::Null,
        ours: description.into(),
        theirs: Value::Null,
    }
}

/// Groups `edits` by path, and combines each edit with a predecessor that it directly continues.
fn group_and_coalesce(edits: Vec<Edit>) -> BTreeMap<RelPath, Vec<Edit>> {
    let mut edits_by_path = BTreeMap::<RelPath, Vec<Edit>>::new();
    for edit in edits {
        let group = edits_by_path.entry(edit.path.clone()).or_default();
        match group.last_mut() {
            Some(last) if last.after == edit.before => last.after = edit.after,
            _ => group.push(edit),
        }
    }
    edits_by_path
}

/// Returns the lines that recent undos have added to the file since it was in state `edit.before`.
fn list_restored_lines(staging: &mut StagingArea, edit: &Edit) -> Result<HashSet<Vec<u8>>> {
    let journal = staging.transaction.journal;
    let is_comparable =
        |state: &FileState| state.kind == FileKind::File && state.size <= MAX_DIFF_BYTES;
    let mut lines = HashSet::new();
    for change in journal.list_latest_changes(staging.tree, &edit.path)? {
        if change.edit.after == edit.before {
            break;
        }
        if let Some(before) = &change.edit.before
            && let Some(after) = &change.edit.after
            && is_comparable(before)
            && is_comparable(after)
            && journal.get_entry(change.entry)?.is_undo()
        {
            let old_content = staging.blobs().read(before)?;
            let new_content = staging.blobs().read(after)?;
            lines.extend(list_added_lines(&old_content, &new_content));
        }
    }
    Ok(lines)
}
