//! The storage of branches: their lookup, their directories, and their removal.
//!
//! A branch is a tree of its own in the journal, with turns, diffs and undo like the live tree. It
//! starts as only a position in the live history: a path that it has not touched has the live state
//! at that position. It gets a directory only when something needs real files.

mod materialize;

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use ara_proto::{BranchId, SessionId};

pub(crate) use self::materialize::ensure_directory;
use crate::disk::{Root, remove_tree};
use crate::error::{Error, Result};
use crate::file_state::Edit;
use crate::history::History;
use crate::journal::{Journal, TreeId};
use crate::path::PathSet;
use crate::review::{NetChange, build_outline};
use crate::scan::scan_frozen;
use crate::state::{State, Transaction};
use crate::working_copy::WorkingCopy;

/// Returns the tree of `branch`, which must belong to `session`. Without one, returns the live
/// tree.
pub(crate) fn resolve_tree(
    journal: &Journal,
    session: &SessionId,
    branch: Option<&BranchId>,
) -> Result<TreeId> {
    let Some(branch) = branch else {
        return Ok(TreeId::LIVE);
    };
    let branches = journal.list_branches(session)?;
    match branches.iter().find(|(_, id)| id == branch) {
        Some((tree, _)) => Ok(*tree),
        None => Err(Error::NoSuchBranch(branch.clone())),
    }
}

/// Like [`resolve_tree`], and also detects that the branch's directory has been deleted. The
/// directory is stored among caches, which users and the system may clear at any time.
pub(crate) fn resolve_and_validate_branch(
    history: &History,
    session: &SessionId,
    branch: &BranchId,
) -> Result<TreeId> {
    let mut state = history.lock_state();
    let tree =
        state.transact(|transaction| resolve_tree(transaction.journal, session, Some(branch)))?;
    if let Some(root) = state.working_copies.get(tree)?.root.get()
        && !root.path.exists()
    {
        detach_directory(&mut state, tree)?;
    }
    Ok(tree)
}

/// Returns the net change of each path at which the branch differs from its base.
pub(crate) fn diff_against_base(journal: &Journal, tree: TreeId) -> Result<Vec<NetChange>> {
    let changes = journal.list_tree_changes(tree)?;
    let mut net_changes = Vec::new();
    for group in changes.chunk_by(|first, second| first.edit.path == second.edit.path) {
        let edit = Edit {
            after: group[group.len() - 1].edit.after.clone(),
            ..group[0].edit.clone()
        };
        if edit.before != edit.after {
            net_changes.push(NetChange {
                edit,
                unsure: false,
            });
        }
    }
    Ok(net_changes)
}

/// Returns whether the branch's diff is non-empty.
pub(crate) fn has_reviewable_changes(journal: &Journal, tree: TreeId) -> Result<bool> {
    Ok(!build_outline(diff_against_base(journal, tree)?).is_empty())
}

/// Loads the journal's open branches, and removes the directories that belong to none of them.
pub(crate) fn load_branches(history: &History, transaction: &mut Transaction) -> Result<()> {
    let journal = transaction.journal;
    let mut used_directories = HashSet::new();
    for branch in journal.list_all_branches()? {
        let mut root = None;
        if branch.has_directory {
            let directory = get_branch_directory(history, branch.tree);
            root = Root::open(&directory).ok();
            if root.is_some() {
                used_directories.insert(directory);
            } else {
                journal.mark_branch_directory_removed(branch.tree)?;
            }
        }
        let working_copy = WorkingCopy::new(root);
        transaction
            .working_copies
            .load(journal, branch.tree, working_copy, branch.base)?;
    }

    if let Ok(entries) = fs::read_dir(&history.shared.branches_directory) {
        for directory in entries.flatten().map(|entry| entry.path()) {
            if !used_directories.contains(&directory) {
                remove_in_background(&directory);
            }
        }
    }
    Ok(())
}

/// Closes a branch that has no changes. Any other branch loses only its directory, and can still be
/// submitted.
pub(crate) fn release_branch(
    history: &History,
    session: &SessionId,
    branch: &BranchId,
) -> Result<()> {
    let tree = resolve_and_validate_branch(history, session, branch)?;
    // A failure loses only the writes of background processes, and must not keep the session from
    // ending.
    let _ = scan_frozen(history, tree, &PathSet::everything());
    if !history.transact(|transaction| has_reviewable_changes(transaction.journal, tree))? {
        return close_branch(history, tree, |_| Ok(()));
    }
    detach_directory(&mut history.lock_state(), tree)?;
    remove_in_background(&get_branch_directory(history, tree));
    Ok(())
}

/// Runs `body` and deletes the branch, in one transaction.
pub(crate) fn close_branch<T>(
    history: &History,
    tree: TreeId,
    body: impl FnOnce(&mut Transaction) -> Result<T>,
) -> Result<T> {
    let working_copy = history.get_working_copy(tree)?;
    let _walker_guard = working_copy.walker.lock();
    let mut state = history.lock_state();
    let value = state.transact(|transaction| {
        // Another call may have closed the branch while this one waited for the locks.
        if !transaction.working_copies.contains(tree) {
            return Err(Error::BranchClosed);
        }
        let value = body(transaction)?;
        transaction.finish_external_entries()?;
        transaction.journal.delete_branch(tree)?;
        Ok(value)
    })?;
    state.working_copies.remove(tree);
    drop(state);
    remove_in_background(&get_branch_directory(history, tree));
    Ok(value)
}

/// Stops using the branch's directory. The journal has all its content, so it can be recreated.
fn detach_directory(state: &mut State, tree: TreeId) -> Result<()> {
    state.transact(|transaction| Ok(transaction.journal.mark_branch_directory_removed(tree)?))?;
    state.working_copies.get_state_mut(tree)?.working_copy = WorkingCopy::new(None);
    Ok(())
}

fn get_branch_directory(history: &History, tree: TreeId) -> PathBuf {
    history.shared.branches_directory.join(tree.0.to_string())
}

/// Renames `directory` and deletes it on another thread. [`load_branches`] removes any remainder.
fn remove_in_background(directory: &Path) {
    let name = format!("discarded-{}", ara_proto::generate_random_text(12));
    let renamed = directory.with_file_name(name);
    if fs::rename(directory, &renamed).is_ok() {
        let _ = std::thread::Builder::new().spawn(move || remove_tree(&renamed));
    }
}
