//! Rollback, revert, undo and redo. Each creates a new transaction, and is atomic.

mod filter;
mod linked;
mod options;
mod report;
mod target;

use std::collections::BTreeSet;

use ara_proto::change::TransactionKind;
use ara_proto::method::work::{TransactionResponse, TurnState};
use ara_proto::{ProcessId, SessionId};

use self::filter::{
    exclude_unsure_changes, has_unsure_changes, list_files_to_revert, validate_unsure_paths,
};
use self::linked::{LinkedPlan, get_selector_path};
pub use self::options::{UndoOptions, UndoTarget};
use self::report::{
    SkippedPaths, build_conflict_error, describe_lost_session, list_skipped_changes,
    mark_effects_reported,
};
use self::target::select_changes;
use crate::actor::Actor;
use crate::attribution::Attribution;
use crate::error::{Error, Result};
use crate::file_state::{Edit, FileKind, FileState};
use crate::git;
use crate::history::History;
use crate::journal::{ChangeState, JournalEntry};
use crate::operation::record_response;
use crate::path::{PathSet, RelPath};
use crate::plan::{Plan, build_response, list_object_directories};
use crate::recovery::recover_turns;
use crate::review::summarize_transaction;
use crate::scan::scan_frozen;
use crate::selection::Selection;
use crate::staging::{StagingArea, WriteCheck};
use crate::stat::StatFingerprint;
use crate::state::Transaction;

impl History {
    /// Returns the processes that the turns selected by `options` started.
    pub fn list_processes_to_stop(
        &self,
        actor: &Actor,
        options: &UndoOptions,
    ) -> Result<Vec<ProcessId>> {
        let entries = self.select_changes(actor, options)?.entries.into_iter();
        Ok(entries.flat_map(|entry| entry.metadata.processes).collect())
    }

    /// Returns whether the undo would fail because `options` make no choice about unsure changes.
    pub fn has_undecided_changes(&self, actor: &Actor, options: &UndoOptions) -> Result<bool> {
        let selection = self.select_changes(actor, options)?;
        Ok(options.undo_unsure.is_none() && has_unsure_changes(&selection))
    }

    /// Undoes the changes that `options` select. Skips turns that are still running.
    pub fn undo(
        &self,
        actor: &Actor,
        options: &UndoOptions,
        write_check: WriteCheck,
    ) -> Result<TransactionResponse> {
        recover_turns(self)?;
        let Selection {
            tree,
            changes,
            linked_changes,
            ..
        } = self.select_changes(actor, options)?;
        let lost_session = self.find_lost_session(actor, &options.target);
        if let Some(session) = lost_session
            && changes.is_empty()
            && linked_changes.is_empty()
        {
            return Err(Error::SessionHistoryLost(session.clone()));
        }
        let object_directories = list_object_directories(changes.iter().map(|each| &each.edit));
        let working_copy = self.get_working_copy(tree)?;
        let _unlocked_directories = working_copy.unlock_ancestors(&changes);
        drop(changes);
        if !object_directories.is_empty() {
            // The plan can restore only the pruned objects whose deletion has been recorded.
            let scope = PathSet(object_directories.into_iter().collect());
            scan_frozen(self, tree, &scope)?;
        }
        self.transact_in(tree, |transaction| {
            execute_undo(transaction, actor, options, write_check, lost_session)
        })
    }

    /// Returns the session that `target` rolls back to its start, if its first turns are lost.
    fn find_lost_session<'a>(
        &self,
        actor: &'a Actor,
        target: &'a UndoTarget,
    ) -> Option<&'a SessionId> {
        let session = match target {
            UndoTarget::Rollback(None) => &actor.session,
            UndoTarget::RollbackSession(session, None) => session,
            _ => return None,
        };
        self.shared
            .session_markers
            .is_history_lost(session)
            .then_some(session)
    }

    fn select_changes(&self, actor: &Actor, options: &UndoOptions) -> Result<Selection> {
        self.flush_write_logs()?;
        self.transact(|transaction| select_changes(transaction.journal, actor, options))
    }
}

fn execute_undo(
    transaction: &mut Transaction,
    actor: &Actor,
    options: &UndoOptions,
    write_check: WriteCheck,
    lost_session: Option<&SessionId>,
) -> Result<TransactionResponse> {
    let journal = transaction.journal;
    let mut selection = select_changes(journal, actor, options)?;
    let tree = selection.tree;
    let kind = options.target.get_transaction_kind();
    let target_entry = match kind {
        TransactionKind::Rollback => None,
        _ => selection.entries.first().cloned(),
    };
    let reversed_undo = target_entry.as_ref().filter(|entry| entry.is_undo());
    let unsure = decide_unsure_changes(transaction, &mut selection, options)?;
    check_no_open_files(transaction, &selection, options)?;
    let mut skipped = SkippedPaths {
        unsure,
        ..SkippedPaths::default()
    };

    let mut staging = StagingArea::new(transaction, tree, write_check);
    let mut plan = stage_undo(&mut staging, &selection, reversed_undo)?;
    skipped.displaced = find_displaced_paths(&staging.transaction, &selection, &plan)?;
    // If a kept change depends on a selected one, both stay.
    for conflict in plan.conflicts.extract_if(.., |conflict| {
        skipped.unsure.contains(&conflict.path) || skipped.displaced.contains(&conflict.path)
    }) {
        let changes = &mut selection.changes;
        changes.retain(|change| change.edit.path != conflict.path);
    }
    let edits = staging.list_checked_edits(&|_, _| false)?;
    let mut linked_plan = LinkedPlan::new(transaction, &selection.linked_changes)?;
    if linked_plan.has_edits() {
        write_check(&get_selector_path().join("index")).map_err(Error::Callback)?;
    }
    plan.conflicts.append(&mut linked_plan.conflicts);
    if !plan.conflicts.is_empty() {
        let error = build_conflict_error(transaction, &options.target, &selection, plan.conflicts);
        return Err(error?);
    }
    if edits.is_empty() {
        skipped.absent = list_files_to_revert(&selection);
    }

    let mut response = describe_undo(transaction, &selection, &edits, &skipped)?;
    response
        .not_undone
        .extend(lost_session.map(describe_lost_session));
    response.not_undone.append(&mut linked_plan.skipped);
    if let Some(entry) = &target_entry {
        response.of = Some(summarize_transaction(entry)?);
    }
    if options.dry_run {
        return Ok(response);
    }

    let why = response.of.as_ref().map(|of| format!("{kind} {}", of.id));
    let mut entry = JournalEntry::new(tree, kind, Some(actor), why);
    entry.reverses = reversed_undo.map(|undo| undo.id);
    let entry = journal.insert_entry(entry)?;
    transaction.apply_edits(&entry, &edits, ChangeState::Applied)?;
    linked_plan.apply(transaction, entry.id)?;
    mark_effects_reported(journal, &selection.entries)?;
    transaction.backdate_build_outputs(tree, &edits, entry.time);
    // Changes that are only stashed, or on another git branch, must remain available for review and
    // undo once they are back in the files.
    if skipped.absent.is_empty() {
        journal.toggle_changes(&entry, &selection.changes)?;
    }
    if kind == TransactionKind::Undo
        && let Some(target_entry) = &target_entry
    {
        // The next undo moves on to the previous transaction, even if this one kept everything.
        journal.set_entry_undone(target_entry.id, true)?;
    }
    let entry = transaction.finish_entry(&entry, TurnState::Done)?;
    response.transaction = entry.get_transaction_id();
    response.revision = journal.get_revision(tree)?;
    record_response(journal, actor, &response)?;
    Ok(response)
}

/// Fails if a process has a file of `selection` open for writing.
fn check_no_open_files(
    transaction: &Transaction,
    selection: &Selection,
    options: &UndoOptions,
) -> Result<()> {
    // A dry run precedes the stopping of the turns' own processes.
    let Attribution {
        logged, reported, ..
    } = &*transaction.attribution;
    if options.dry_run && (logged.has_commands() || reported.has_background_commands()) {
        return Ok(());
    }
    // A dry run shows unsure changes so that the caller can choose among them.
    let changes = selection
        .changes
        .iter()
        .filter(|change| !(options.dry_run && change.unsure));
    let paths =
        transaction.list_open_files(selection.tree, changes.map(|change| &change.edit.path))?;
    if paths.is_empty() {
        return Ok(());
    }
    Err(Error::OpenForWriting(paths))
}

/// Removes the unsure changes that the caller did not confirm from `selection`, and returns their
/// paths. Fails if there are some and the caller made no choice.
fn decide_unsure_changes(
    transaction: &Transaction,
    selection: &mut Selection,
    options: &UndoOptions,
) -> Result<BTreeSet<RelPath>> {
    if let Some(confirmed) = &options.undo_unsure {
        if let UndoTarget::Undo = options.target {
            validate_unsure_paths(selection, confirmed)?;
        }
        return Ok(exclude_unsure_changes(selection, confirmed));
    }
    // A dry run shows the unsure changes, marked as such.
    if !options.dry_run {
        let unsure_paths = exclude_unsure_changes(selection, &[]);
        if !unsure_paths.is_empty() {
            let open_paths = transaction.list_open_files(selection.tree, unsure_paths.iter())?;
            return Err(Error::UnsureChanges {
                paths: unsure_paths,
                open_paths,
            });
        }
    }
    Ok(BTreeSet::new())
}

fn stage_undo(
    staging: &mut StagingArea,
    selection: &Selection,
    reversed_undo: Option<&JournalEntry>,
) -> Result<Plan> {
    let Some(undo) = reversed_undo else {
        return Plan::toggle_changes(staging, &selection.changes);
    };
    let restored_paths = restore_exact_content(staging, undo, selection)?;
    let mut changes = selection.changes.clone();
    changes.retain(|change| !restored_paths.contains(&change.edit.path));
    Plan::toggle_changes(staging, &changes)
}

/// Stages the previous bytes of each file that is unchanged since `undo`, and returns those paths.
/// A merge would restore the file's meaning, but possibly not its formatting.
fn restore_exact_content(
    staging: &mut StagingArea,
    undo: &JournalEntry,
    selection: &Selection,
) -> Result<BTreeSet<RelPath>> {
    let journal = staging.transaction.journal;
    let mut paths = BTreeSet::new();
    let is_complete_reversal = journal.count_toggled_changes(undo.id)? == selection.changes.len();
    if !is_complete_reversal {
        return Ok(paths);
    }
    let is_file = |state: &Option<FileState>| {
        let state = state.as_ref();
        state.is_some_and(|state| state.kind == FileKind::File)
    };
    for change in journal.list_changes(undo.id)? {
        let edit = change.edit;
        if is_file(&edit.before)
            && is_file(&edit.after)
            && git::classify_path(&edit.path).is_none()
            && staging.get_state(&edit.path)? == edit.after
        {
            staging.stage(&edit.path, edit.before)?;
            paths.insert(edit.path);
        }
    }
    Ok(paths)
}

/// Returns the conflicting paths at which the selected turns themselves created an excluded
/// directory. These conflict with no other author's work, but an undo never deletes one.
fn find_displaced_paths(
    transaction: &Transaction,
    selection: &Selection,
    plan: &Plan,
) -> Result<BTreeSet<RelPath>> {
    let tree_state = transaction.working_copies.get_state(selection.tree)?;
    let mut paths = BTreeSet::new();
    for path in plan.conflicts.iter().map(|conflict| &conflict.path) {
        if !tree_state.exclusions.contains_key(path) {
            continue;
        }
        let name = path.to_string();
        let mut effects = selection
            .entries
            .iter()
            .flat_map(|entry| &entry.metadata.irreversible_effects);
        if effects.any(|effect| effect.what == name) {
            paths.insert(path.clone());
        }
    }
    Ok(paths)
}

fn describe_undo(
    transaction: &mut Transaction,
    selection: &Selection,
    edits: &[(Edit, StatFingerprint)],
    skipped: &SkippedPaths,
) -> Result<TransactionResponse> {
    let unsure_paths = selection
        .changes
        .iter()
        .filter(|change| change.unsure)
        .map(|change| &change.edit.path)
        .collect();
    let mut response = build_response(transaction, selection.tree, edits, &unsure_paths)?;
    response.not_undone = list_skipped_changes(selection, edits, skipped);
    Ok(response)
}
