//! Ending commands, and rolling back turns that failed or that a crash interrupted.

use std::collections::{BTreeSet, HashSet};

use ara_proto::TransactionId;
use ara_proto::change::TransactionKind;
use ara_proto::method::work::TurnState;

use crate::disk::Root;
use crate::error::Result;
use crate::file_state::is_directory;
use crate::git::find_git_directory;
use crate::history::History;
use crate::journal::{ChangeState, JournalEntry, PathChange};
use crate::path::{PathSet, RelPath};
use crate::plan::Plan;
use crate::review::build_outline;
use crate::scan::scan_then;
use crate::staging::StagingArea;
use crate::state::Transaction;
use crate::walk::TrackingMode;

/// What remains of a turn after its rollback: changes that are unsure, or that later changes depend
/// on.
#[derive(Debug, Default)]
pub struct RollbackRemainder {
    /// The turn's transaction, if it has one.
    pub transaction: Option<TransactionId>,
    pub paths: Vec<String>,
    /// The transaction that reverted the other changes, if a person's save could be among them.
    pub undo: Option<TransactionId>,
}

/// Rolls back the running turns that no `Turn` value owns.
pub(crate) fn recover_turns(history: &History) -> Result<()> {
    if !history.lock_state().recovery.needs_recovery() {
        return Ok(());
    }
    let _recovery_guard = history.shared.recovery_lock.lock();
    let mut turns = history.transact(|transaction| {
        let mut turns = transaction.journal.list_running_entries()?;
        turns.retain(|turn| !transaction.recovery.open_turns.contains(&turn.id));
        transaction.recovery.has_orphaned_turns = !turns.is_empty();
        Ok(turns)
    })?;
    // The changes of all commands must be attributed before any turn is rolled back.
    for turn in &mut turns {
        finish_command(history, turn)?;
    }
    for turn in turns.iter().rev() {
        rollback_turn(history, turn, TurnState::Interrupted)?;
    }
    Ok(())
}

/// Runs the closing scan of the command of `turn`, if it has one, and updates `turn.metadata`.
pub(crate) fn finish_command(history: &History, turn: &mut JournalEntry) -> Result<()> {
    let state = history.lock_state();
    let command = state.attribution.scanned.find(turn.id);
    let write_set = command.map(|command| command.write_set.clone());
    let has_notes = state.attribution.notes.contains_key(&turn.id);
    let working_copy = state.working_copies.get(turn.tree);
    drop(state);

    // `turn` is updated only after the commit, so that a retry does not add to it twice.
    if let Ok(working_copy) = working_copy {
        if let Some(write_set) = write_set {
            *turn = run_closing_scans(history, working_copy.get_root()?, turn, write_set)?;
        } else if has_notes {
            *turn =
                history.transact(|transaction| record_command_end(transaction, turn.clone()))?;
        }
    } else {
        history.lock_state().attribution.notes.remove(&turn.id);
    }
    history.lock_state().attribution.scanned.remove(turn.id);
    Ok(())
}

/// Scans `scope`, and then each directory there that the command has made inaccessible, since it
/// may have changed its contents first. Returns the updated `turn`.
fn run_closing_scans(
    history: &History,
    root: &Root,
    turn: &JournalEntry,
    mut scope: PathSet,
) -> Result<JournalEntry> {
    root.restore_owner_access();
    let mut visited_directories = BTreeSet::new();
    // Dropped last first, so that a parent stays accessible until its children are locked again.
    let mut unlocked_directories =
        std::mem::DropGuard::new(Vec::new(), |mut guards| while guards.pop().is_some() {});
    loop {
        let mut locked_directories = BTreeSet::new();
        let updated_turn = scan_then(
            history,
            turn.tree,
            &scope,
            TrackingMode::Frozen,
            |transaction| {
                for PathChange { edit, .. } in transaction.journal.list_changes(turn.id)? {
                    if is_directory(&edit.before)
                        && root.is_locked_directory(&edit.path)
                        && visited_directories.insert(edit.path.clone())
                    {
                        locked_directories.insert(edit.path);
                    }
                }
                if !locked_directories.is_empty() {
                    return Ok(None);
                }
                record_command_end(transaction, turn.clone()).map(Some)
            },
        )?;
        if let Some(updated_turn) = updated_turn {
            return Ok(updated_turn);
        }
        scope = PathSet(locked_directories.iter().cloned().collect());
        unlocked_directories.push(root.unlock_directories(locked_directories));
    }
}

fn record_command_end(
    transaction: &mut Transaction,
    mut turn: JournalEntry,
) -> Result<JournalEntry> {
    let journal = transaction.journal;
    let attribution = &mut *transaction.attribution;
    if let Some(command) = attribution.scanned.find(turn.id) {
        journal.delete_command(turn.id)?;
        let last_change = journal.get_last_change_id()?;
        if command.shares_changes {
            let first_id = command.previous_change.0 + 1;
            turn.metadata
                .shared_change_ids
                .push(first_id..=last_change.0);
        }
        if command.may_have_moved_untracked {
            attribution.reported.remove(command.id);
        } else {
            attribution.reported.mark_ended(command.id, last_change);
        }
        transaction.flush_reports()?;
    }
    if let Some(notes) = transaction.attribution.notes.remove(&turn.id) {
        notes.add_to(&mut turn.metadata);
    }
    journal.update_metadata(&turn)?;
    Ok(turn)
}

/// Reverts the changes that `turn` certainly made, and ends it in `final_state`.
pub(crate) fn rollback_turn(
    history: &History,
    turn: &JournalEntry,
    final_state: TurnState,
) -> Result<RollbackRemainder> {
    let Ok(working_copy) = history.get_working_copy(turn.tree) else {
        return Ok(RollbackRemainder::default());
    };
    history.transact_in(turn.tree, |transaction| {
        let _unlocked_directories =
            working_copy.unlock_ancestors(&transaction.journal.list_changes(turn.id)?);
        let changes = list_revertible_changes(transaction, turn)?;
        // A partial log cannot reveal a second writer, whose save must stay recoverable.
        let may_include_saves = turn.metadata.has_attributed_changes
            && transaction.attribution.has_external_writers(turn.tree);
        let mut remainder = if may_include_saves && !changes.is_empty() {
            revert_in_new_transaction(transaction, turn, final_state, changes)?
        } else {
            void_changes(transaction, turn, changes)?;
            let finished = transaction.finish_entry(turn, final_state)?;
            RollbackRemainder {
                transaction: finished.get_transaction_id(),
                ..RollbackRemainder::default()
            }
        };

        let remaining = transaction.journal.list_applied_changes(turn.id)?;
        for item in build_outline(transaction.sum_changes(remaining)?) {
            remainder.paths.extend(item.paths().map(RelPath::to_string));
        }
        let is_undone = remainder.undo.is_some() && remainder.paths.is_empty();
        transaction.journal.set_entry_undone(turn.id, is_undone)?;
        Ok(remainder)
    })
}

/// Reverts `changes` within their own `turn`, so that no diff shows them. Returns the written
/// paths.
pub(crate) fn void_changes(
    transaction: &mut Transaction,
    turn: &JournalEntry,
    mut changes: Vec<PathChange>,
) -> Result<Vec<RelPath>> {
    let paths = revert_changes(transaction, turn, &mut changes, ChangeState::Void)?;
    for change in changes {
        transaction
            .journal
            .set_change_state(change.id, ChangeState::Void)?;
    }
    Ok(paths)
}

/// Ends `turn` with all its changes, and reverts `changes` in a separate, revertible transaction.
/// That transaction has no session, so that a session rollback cannot reapply the failed turn.
fn revert_in_new_transaction(
    transaction: &mut Transaction,
    turn: &JournalEntry,
    final_state: TurnState,
    mut changes: Vec<PathChange>,
) -> Result<RollbackRemainder> {
    let why = format!("roll back the {final_state} turn");
    let mut undo = JournalEntry::new(turn.tree, TransactionKind::Revert, None, Some(why));
    undo.author = turn.author.clone();
    let undo = transaction.journal.insert_entry(undo)?;
    // The turn is still running while the files change, so that recovery would start over.
    revert_changes(transaction, &undo, &mut changes, ChangeState::Applied)?;
    let turn = transaction.finish_entry(turn, final_state)?;
    transaction.journal.toggle_changes(&undo, &changes)?;
    let undo = transaction.finish_entry(&undo, TurnState::Done)?;
    Ok(RollbackRemainder {
        transaction: turn.get_transaction_id(),
        paths: Vec::new(),
        undo: undo.get_transaction_id(),
    })
}

/// Returns the changes of `turn` that can be reverted without confirmation: those that are sure, to
/// files that no process is writing. A partly reverted git directory would be corrupt, so if one
/// change in it must stay, all do.
fn list_revertible_changes(
    transaction: &mut Transaction,
    turn: &JournalEntry,
) -> Result<Vec<PathChange>> {
    let mut changes = Vec::new();
    let mut git_changes = Vec::new();
    let mut kept_git_directories = HashSet::new();
    for change in transaction.journal.list_changes(turn.id)? {
        let git_directory = find_git_directory(&change.edit.path);
        let mut shared_ids = turn.metadata.shared_change_ids.iter();
        if change.unsure || shared_ids.any(|ids| ids.contains(&change.id.0)) {
            kept_git_directories.extend(git_directory);
            continue;
        }
        if git_directory.is_some() {
            git_changes.push(change.clone());
        }
        changes.push(change);
    }

    let mut staging = StagingArea::unrestricted(transaction, turn.tree);
    let dry_run = Plan::toggle_changes(&mut staging, &git_changes)?;
    for conflict in &dry_run.conflicts {
        kept_git_directories.extend(find_git_directory(&conflict.path));
    }
    let paths = changes.iter().map(|change| &change.edit.path);
    let open_paths = transaction.list_open_files(turn.tree, paths)?;
    kept_git_directories.extend(open_paths.iter().filter_map(find_git_directory));
    changes.retain(|change| !open_paths.contains(&change.edit.path));
    changes.retain(|change| {
        find_git_directory(&change.edit.path)
            .is_none_or(|git_directory| !kept_git_directories.contains(&git_directory))
    });
    Ok(changes)
}

/// Reverts `changes` by adding changes in `state` to `entry`. Removes from `changes` those that
/// conflict with later work and therefore stay. Returns the written paths.
fn revert_changes(
    transaction: &mut Transaction,
    entry: &JournalEntry,
    changes: &mut Vec<PathChange>,
    state: ChangeState,
) -> Result<Vec<RelPath>> {
    let mut staging = StagingArea::unrestricted(transaction, entry.tree);
    let plan = Plan::toggle_changes(&mut staging, changes)?;
    let edits = staging.list_edits();
    transaction.apply_edits(entry, &edits, state)?;
    transaction.backdate_build_outputs(entry.tree, &edits, entry.time);

    let conflicting_paths: HashSet<_> = plan.conflicts.iter().map(|each| &each.path).collect();
    changes.retain(|change| !conflicting_paths.contains(&change.edit.path));
    Ok(edits.into_iter().map(|(edit, _)| edit.path).collect())
}
