//! Keeps a plan from making git's `HEAD` inconsistent with the index and the working tree.

use std::collections::BTreeSet;

use ara_proto::change::Conflict;

use super::{LOCK_DESCRIPTION, PathConflict, Plan};
use crate::error::Result;
use crate::file_state::{Edit, FileState, is_directory};
use crate::git::checkout::{
    Checkout, CheckoutChange, get_common_directory, is_head_file, list_git_directories,
};
use crate::git::{self, BlobAccess, GitFileKind, refs};
use crate::path::RelPath;
use crate::staging::StagingArea;

impl Plan {
    /// Reports a conflict unless each checkout moves exactly as in `expected_changes`, which are in
    /// order. This prevents moving a branch that someone has checked out since, and changing the
    /// index to match a commit that is not checked out.
    pub fn protect_checkouts(
        &mut self,
        staging: &mut StagingArea,
        expected_changes: &[CheckoutChange],
    ) -> Result<()> {
        let staged = staging.list_edits();
        let edits: Vec<_> = staged.into_iter().map(|(edit, _)| edit).collect();
        self.protect_locked_indexes(staging, &edits)?;

        let repositories: BTreeSet<_> = edits
            .iter()
            .filter(|edit| refs::is_ref_edit(edit) || is_head_file(&edit.path))
            .filter_map(|edit| find_repository(&edit.path))
            .collect();
        for repository in repositories {
            let is_in_repository =
                |path: &RelPath| find_repository(path).as_ref() == Some(&repository);
            if self.conflicts.iter().any(|it| is_in_repository(&it.path)) {
                continue;
            }
            for git_directory in list_git_directories(staging, &repository)? {
                if is_directory(&staging.get_state(&git_directory)?)
                    && let Some(conflict) =
                        find_checkout_conflict(staging, &git_directory, expected_changes, &edits)?
                {
                    for edit in edits.iter().filter(|edit| is_in_repository(&edit.path)) {
                        staging.unstage(&edit.path)?;
                    }
                    self.conflicts.push(conflict);
                    break;
                }
            }
        }
        Ok(())
    }

    fn protect_locked_indexes(&mut self, staging: &mut StagingArea, edits: &[Edit]) -> Result<()> {
        for Edit { path, .. } in edits {
            if git::classify_path(path) != Some(GitFileKind::Index) {
                continue;
            }
            let lock_path = path.parent().unwrap_or_default().join("index.lock");
            if staging.get_state(&lock_path)?.is_some() {
                staging.unstage(path)?;
                self.add_obstruction(&lock_path, LOCK_DESCRIPTION.to_owned());
            }
        }
        Ok(())
    }
}

/// Returns the common git directory of the repository whose metadata contains `path`.
fn find_repository(path: &RelPath) -> Option<RelPath> {
    let (git_directory, _) = git::locate_path(path)?;
    Some(get_common_directory(&git_directory))
}

fn find_checkout_conflict(
    staging: &mut StagingArea,
    git_directory: &RelPath,
    expected_changes: &[CheckoutChange],
    edits: &[Edit],
) -> Result<Option<PathConflict>> {
    let current = Checkout::read(staging, git_directory, &StagingArea::get_original_state)?;
    let planned = Checkout::read(staging, git_directory, &StagingArea::get_state)?;
    let index_path = git_directory.join("index");
    let index_edit = edits.iter().find(|edit| edit.path == index_path);

    // Replay the expected changes on the current checkout.
    let mut expected = &current;
    let mut first_inapplicable = None;
    let mut is_index_inconsistent = false;
    for change in expected_changes {
        if change.git_directory != *git_directory {
            continue;
        }
        if expected.is_equivalent(&change.from) {
            expected = &change.to;
        } else if !expected.is_equivalent(&change.to) {
            first_inapplicable.get_or_insert(change);
            if let Some(index_edit) = index_edit {
                is_index_inconsistent |= changes_same_entries(staging, change, index_edit)?;
            }
        }
    }
    if planned.is_equivalent(expected) && !is_index_inconsistent {
        return Ok(None);
    }

    let path = match &current.branch {
        Some(branch) if current.branch == planned.branch && !current.is_equivalent(&planned) => {
            get_common_directory(git_directory).join(branch.as_bytes())
        }
        _ => git_directory.join("HEAD"),
    };
    let base = first_inapplicable.map(|change| &change.from);
    let target = first_inapplicable.map_or(&planned, |change| &change.to);
    let conflict = Conflict {
        path: path.to_string(),
        location: None,
        author: None,
        transaction: None,
        base: base.map(|checkout| format!("({checkout})")).into(),
        ours: format!("({current}, checked out in `{git_directory}`)").into(),
        theirs: format!("({target})").into(),
    };
    let expected_checkout = match base {
        Some(checkout) if is_head_file(&path) => Some(checkout.to_string()),
        _ => None,
    };
    Ok(Some(PathConflict {
        path,
        conflict,
        expected_checkout,
    }))
}

/// Returns whether `index_edit` changes an index entry that `change` also changed. Assumes that it
/// does if an index cannot be parsed.
fn changes_same_entries(
    staging: &mut StagingArea,
    change: &CheckoutChange,
    index_edit: &Edit,
) -> Result<bool> {
    let [old_index, new_index] = &change.index;
    let by_checkout = diff_indexes(staging, old_index, new_index)?;
    let by_edit = diff_indexes(staging, &index_edit.before, &index_edit.after)?;
    Ok(match (by_checkout, by_edit) {
        (Some(by_checkout), Some(by_edit)) => !by_checkout.is_disjoint(&by_edit),
        _ => true,
    })
}

fn diff_indexes(
    staging: &mut StagingArea,
    before: &Option<FileState>,
    after: &Option<FileState>,
) -> Result<Option<BTreeSet<Vec<u8>>>> {
    let before = git::read_index(&mut staging.blobs(), before)?;
    let after = git::read_index(&mut staging.blobs(), after)?;
    let indexes = before.zip(after);
    Ok(indexes.map(|(before, after)| before.list_differences(&after)))
}
