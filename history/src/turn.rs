//! A turn: a checkpoint, followed by edits and shell commands that commit or roll back together.

use std::collections::HashSet;

use ara_proto::change::{IrreversibleEffect, Revision, TransactionKind};
use ara_proto::command::CommandResult;
use ara_proto::method::work::{ApplyResponse, Checkpoint, TurnState};
use ara_proto::{BranchId, CheckpointId, ProcessId};

use crate::actor::Actor;
use crate::attribution::{CommandId, ExclusionAge};
use crate::branch_storage::{ensure_directory, resolve_and_validate_branch, resolve_tree};
use crate::capacity::{admit_turn, check_turn_growth, release_reserve_if_disk_is_full};
use crate::error::{Error, Result};
use crate::exclusion::{ExcludedPath, ExclusionReason};
use crate::history::History;
use crate::journal::{ChangeId, ChangeState, Journal, JournalEntry, TreeId};
use crate::linked_worktree::WorktreeSnapshot;
use crate::operation::record_response;
use crate::path::{PathSet, RelPath};
use crate::recovery::{
    RollbackRemainder, finish_command, recover_turns, rollback_turn, void_changes,
};
use crate::review::Page;
use crate::scan::scan_then;
use crate::staging::{StagingArea, WriteCheck};
use crate::state::Transaction;
use crate::walk::{TrackingMode, Walker};
use crate::write_log::{CommandLog, UntrackedAccess};

/// The number of a turn's commands that the timeline shows.
const MAX_LISTED_COMMANDS: usize = 20;
const MAX_TOUCHED_PATHS: usize = 200_000;

#[derive(Default)]
pub struct TurnOptions {
    pub why: Option<String>,
    pub branch: Option<BranchId>,
    /// Reject an edit of a path, or a command that lists it in `writes`, if the path has changed
    /// after this revision.
    pub if_revision: Option<Revision>,
    /// A one-line summary of each command.
    pub commands: Vec<String>,
}

/// An open turn. Holds no lock between calls, and rolls back if it is dropped without a commit.
pub struct Turn {
    history: History,
    entry: JournalEntry,
    checkpoint: CheckpointId,
    if_revision: Option<Revision>,
    /// The last change before the turn's latest command that could write. `None` before the first.
    change_before_command: Option<ChangeId>,
    /// The state in which a commit ends the turn.
    commit_state: TurnState,
    has_ended: bool,
}

impl History {
    pub fn begin_turn(&self, actor: &Actor, mut options: TurnOptions) -> Result<Turn> {
        recover_turns(self)?;
        admit_turn(self, &actor.session)?;
        if let Some(branch) = &options.branch {
            resolve_and_validate_branch(self, &actor.session, branch)?;
        }
        let checkpoint = CheckpointId::random();
        options.commands.truncate(MAX_LISTED_COMMANDS);

        // The turn is registered under the same lock as its commit, or recovery could roll it back.
        let mut state = self.lock_state();
        let entry = state.transact(|transaction| {
            let journal = transaction.journal;
            let tree = resolve_tree(journal, &actor.session, options.branch.as_ref())?;
            let mut entry =
                JournalEntry::new(tree, TransactionKind::Turn, Some(actor), options.why);
            entry.checkpoint = Some(checkpoint.clone());
            entry.metadata.commands = options.commands;
            Ok(journal.insert_entry(entry)?)
        })?;
        state.recovery.open_turns.insert(entry.id);
        Ok(Turn {
            history: self.clone(),
            entry,
            checkpoint,
            if_revision: options.if_revision,
            change_before_command: None,
            commit_state: TurnState::Done,
            has_ended: false,
        })
    }

    pub fn create_checkpoint(&self, actor: &Actor, label: Option<String>) -> Result<Checkpoint> {
        self.transact(|transaction| {
            let id = CheckpointId::random();
            let mut marker = JournalEntry::new_marker(actor, label);
            marker.checkpoint = Some(id.clone());
            let marker = transaction.journal.insert_entry(marker)?;
            let checkpoint = Checkpoint {
                id,
                revision: marker.metadata.revision,
                label: marker.why,
                auto: false,
            };
            record_response(transaction.journal, actor, &checkpoint)?;
            Ok(checkpoint)
        })
    }

    /// Notes that a partial log has reported a write to `path` by command `id`.
    pub fn add_write_report(&self, id: CommandId, path: RelPath) {
        self.lock_state().attribution.reported.add_report(id, path);
    }

    /// Applies the reports that have arrived.
    pub fn flush_write_reports(&self) -> Result<()> {
        self.transact(|transaction| transaction.flush_reports())
    }

    /// Ends a command from [`Turn::begin_reported_command`].
    pub fn end_reported_command(&self, id: CommandId) -> Result<()> {
        let result = self.flush_write_reports();
        self.lock_state().attribution.reported.remove(id);
        result
    }

    /// Returns whether the turn that created `checkpoint` has failed or been undone.
    pub fn is_turn_undone(&self, checkpoint: &CheckpointId) -> Result<bool> {
        self.transact(|transaction| {
            let turn = transaction.journal.find_checkpoint(checkpoint)?;
            Ok(turn.is_some_and(|turn| turn.undone || turn.state == TurnState::Failed))
        })
    }
}

impl Turn {
    pub fn get_checkpoint(&self) -> &CheckpointId {
        &self.checkpoint
    }

    /// Runs `stage` under the lock, then writes the staged edits atomically, with one sync.
    pub fn edit<T>(
        &mut self,
        write_check: WriteCheck,
        stage: impl FnOnce(&mut StagingArea) -> ara_proto::Result<T>,
    ) -> Result<T> {
        let entry = &self.entry;
        // A rejected edit is returned as an inner error, so that the transaction still commits the
        // external edits that it detected.
        self.history.transact_in(entry.tree, |transaction| {
            let mut staging = StagingArea::new(transaction, entry.tree, write_check);
            let value = match stage(&mut staging) {
                Ok(value) => value,
                Err(error) => return Ok(Err(Error::Callback(error))),
            };
            if let Some(revision) = self.if_revision
                && let Err(error) = check_edits_unchanged(&mut staging, entry, revision)
            {
                return Ok(Err(error));
            }
            let edits = staging.list_edits();
            transaction.apply_edits(entry, &edits, ChangeState::Applied)?;
            Ok(Ok(value))
        })?
    }

    /// Runs the opening scan for a shell command that may write `writes`, or everything if that is
    /// `None`. Returns the paths that history does not track.
    pub fn begin_command(&mut self, writes: Option<&[RelPath]>) -> Result<Vec<ExcludedPath>> {
        self.end_command()?;
        let tree = self.entry.tree;
        let write_set = match writes {
            None => PathSet::everything(),
            Some([]) => {
                return self.history.transact(|transaction| {
                    // The operation's start must be durable before the command has any effect.
                    transaction.commit_durably()?;
                    transaction.list_excluded_paths(tree)
                });
            }
            Some(paths) => PathSet(paths.to_vec()),
        };
        ensure_directory(&self.history, tree)?;
        // The tracked paths stay those of the turn's first command.
        let mode = match self.change_before_command {
            None => TrackingMode::Refresh,
            Some(_) => TrackingMode::Frozen,
        };
        scan_then(&self.history, tree, &write_set, mode, |transaction| {
            let journal = transaction.journal;
            if writes.is_some()
                && let Some(revision) = self.if_revision
            {
                check_write_set_unchanged(journal, tree, &write_set, revision)?;
            }
            let last_change = journal.get_last_change_id()?;
            self.change_before_command = Some(last_change);

            // One sync covers the command's start and everything that the scan recorded.
            journal.put_command(self.entry.id, &write_set)?;
            transaction.commit_durably()?;
            let attribution = &mut transaction.attribution;
            let id = attribution.allocate_command_id();
            attribution
                .scanned
                .add(id, &self.entry, write_set.clone(), last_change);
            if attribution.has_external_writers(tree) {
                attribution.reported.add(id, &self.entry, last_change);
            }
            let excluded_paths = transaction.list_excluded_paths(tree)?;
            if let Some(writes) = writes {
                record_untracked_writes(transaction, tree, writes, &excluded_paths);
            }
            Ok(excluded_paths)
        })
    }

    /// Returns the id under which reports of the scanned command's writes are accepted.
    pub fn get_command_id(&self) -> Option<CommandId> {
        let state = self.history.lock_state();
        Some(state.attribution.scanned.find(self.entry.id)?.id)
    }

    /// Registers a background command whose reported writes belong to this turn, until
    /// [`History::end_reported_command`].
    pub fn begin_reported_command(&self) -> CommandId {
        let attribution = &mut self.history.lock_state().attribution;
        let id = attribution.allocate_command_id();
        attribution.reported.add_background(id, &self.entry);
        id
    }

    /// Returns whether people can write the turn's files too, so that authorship needs evidence.
    pub fn has_external_writers(&self) -> bool {
        let state = self.history.lock_state();
        state.attribution.has_external_writers(self.entry.tree)
    }

    /// Like [`Self::begin_command`], for a command in the live tree that has a complete write log.
    /// It needs no scan once there is a snapshot, and may outlive the turn.
    pub fn begin_logged_command(
        &mut self,
        writes: Option<&[RelPath]>,
        access: UntrackedAccess,
    ) -> Result<(CommandLog, Vec<ExcludedPath>)> {
        self.end_command()?;
        let history = &self.history;
        let state = history.lock_state();
        let settings = state.configuration.settings.clone();
        let has_snapshot = state.attribution.logged.snapshot_settings.as_ref() == Some(&settings);
        drop(state);

        let write_set = writes.map_or_else(PathSet::everything, |paths| PathSet(paths.to_vec()));
        let expected_revision = self.if_revision.filter(|_| writes.is_some());
        let begin = |transaction: &mut Transaction| {
            if let Some(revision) = expected_revision {
                check_write_set_unchanged(transaction.journal, TreeId::LIVE, &write_set, revision)?;
            }
            self.change_before_command = Some(transaction.journal.get_last_change_id()?);
            if writes.is_none() {
                transaction.attribution.logged.snapshot_settings = Some(settings.clone());
            }
            let excluded_paths = transaction.list_excluded_paths(TreeId::LIVE)?;
            Ok((
                CommandLog::begin(transaction, &self.entry, access)?,
                excluded_paths,
            ))
        };
        let (command, excluded_paths) = if has_snapshot && expected_revision.is_none() {
            // A scan in progress could still change which paths are tracked.
            let mut walker = history.shared.live.walker.lock();
            let mut state = history.lock_state();
            let touched_paths = &mut state
                .working_copies
                .get_state_mut(TreeId::LIVE)?
                .touched_paths;
            // Only a scan consumes these, and a walker that reloads the index does not need them.
            if touched_paths.len() > MAX_TOUCHED_PATHS {
                *touched_paths = HashSet::new();
                *walker = Walker::default();
            }
            drop(state);
            history.transact(begin)?
        } else {
            scan_then(
                history,
                TreeId::LIVE,
                &write_set,
                TrackingMode::Refresh,
                begin,
            )?
        };
        Ok((CommandLog::new(history.clone(), command), excluded_paths))
    }

    /// Runs the closing scan, if the command has no complete log. The command and all its child
    /// processes must have exited.
    pub fn end_command(&mut self) -> Result<()> {
        release_reserve_if_disk_is_full(&self.history);
        finish_command(&self.history, &mut self.entry)
    }

    /// Reverts the last command's changes, including unsure ones, to the paths for which
    /// `is_protected` is true. The reverted content stays in the journal. Returns the written
    /// paths.
    pub fn restore_protected_paths(
        &mut self,
        is_protected: &dyn Fn(&RelPath) -> bool,
    ) -> Result<Vec<RelPath>> {
        let Some(after_id) = self.change_before_command else {
            return Ok(Vec::new());
        };
        self.history.transact_in(self.entry.tree, |transaction| {
            let mut changes = transaction.journal.list_changes(self.entry.id)?;
            changes.retain(|change| change.id > after_id && is_protected(&change.edit.path));
            void_changes(transaction, &self.entry, changes)
        })
    }

    /// Returns whether the last command changed a tracked path.
    pub fn has_command_changes(&self) -> Result<bool> {
        let Some(after_id) = self.change_before_command else {
            return Ok(false);
        };
        self.history.transact(|transaction| {
            let journal = transaction.journal;
            Ok(journal.has_change_after(self.entry.id, after_id)?)
        })
    }

    pub fn get_processes(&self) -> &[ProcessId] {
        &self.entry.metadata.processes
    }

    /// Records that the turn started `process`, which an undo of the turn must stop.
    pub fn record_process(&mut self, process: ProcessId) -> Result<()> {
        self.entry.metadata.processes.push(process);
        self.save_metadata()
    }

    /// Records an effect that no undo can reverse.
    pub fn record_irreversible_effect(&mut self, what: String, reason: String) -> Result<()> {
        let effect = IrreversibleEffect { what, reason };
        self.entry.metadata.irreversible_effects.push(effect);
        self.save_metadata()
    }

    /// Records what a command has changed in a linked worktree's repository since `snapshot`.
    pub fn record_worktree_changes(&mut self, snapshot: WorktreeSnapshot) -> Result<()> {
        snapshot.record_changes(&self.history, self.entry.id)
    }

    /// Makes a commit end the turn as interrupted instead of done. Its changes are still kept.
    pub fn mark_interrupted(&mut self) {
        self.commit_state = TurnState::Interrupted;
    }

    /// Ends the turn as one transaction. The same commit records the bytes from `serialize` as the
    /// operation's response, and they are returned.
    pub fn commit(
        mut self,
        results: Vec<CommandResult>,
        serialize: impl FnOnce(ApplyResponse) -> ara_proto::Result<Vec<u8>>,
    ) -> Result<Vec<u8>> {
        self.end_command()?;
        let response = self.history.transact(|transaction| {
            let journal = transaction.journal;
            let entry = transaction.finish_entry(&self.entry, self.commit_state)?;
            let (overlaps, mut blobs) = transaction.overlaps_and_blobs();
            let notices = overlaps.find_overwrite_notices(&mut blobs, &entry)?;
            let changes = transaction.sum_entry(&entry)?;
            check_turn_growth(transaction, &entry, &changes)?;
            let page = Page::first().render(&mut transaction.blobs(), changes)?;
            let response = ApplyResponse {
                transaction: entry.get_transaction_id(),
                checkpoint: self.checkpoint.clone(),
                revision: journal.get_revision(entry.tree)?,
                results,
                more_changes: page.total - page.changes.len(),
                changes: page.changes,
                unrecorded: entry.metadata.unrecorded.into_iter().collect(),
                notices,
                running: None,
            };
            let response = serialize(response).map_err(Error::Callback)?;
            if let Some(operation) = &entry.operation {
                journal.put_operation_outcome(operation, Ok(&response))?;
            }
            Ok(response)
        })?;
        self.has_ended = true;
        Ok(response)
    }

    /// Reverts the turn's changes, and ends it as failed.
    pub fn rollback(mut self) -> Result<RollbackRemainder> {
        self.rollback_in_place()
    }

    fn rollback_in_place(&mut self) -> Result<RollbackRemainder> {
        self.has_ended = true;
        let result = self
            .end_command()
            .and_then(|()| rollback_turn(&self.history, &self.entry, TurnState::Failed));
        let mut state = self.history.lock_state();
        state.recovery.open_turns.remove(&self.entry.id);
        if result.is_err() {
            state.recovery.has_orphaned_turns = true;
        }
        result
    }

    fn save_metadata(&self) -> Result<()> {
        self.history
            .transact(|transaction| Ok(transaction.journal.update_metadata(&self.entry)?))
    }
}

impl Drop for Turn {
    fn drop(&mut self) {
        if self.has_ended {
            let mut state = self.history.lock_state();
            state.recovery.open_turns.remove(&self.entry.id);
        } else {
            // If this fails, recovery completes the rollback.
            let _ = self.rollback_in_place();
        }
    }
}

/// Treats each excluded path that contains one of `writes` as changed, since no scan can tell.
fn record_untracked_writes(
    transaction: &mut Transaction,
    tree: TreeId,
    writes: &[RelPath],
    excluded_paths: &[ExcludedPath],
) {
    for ExcludedPath { path, reason } in excluded_paths {
        let is_listed = writes.iter().any(|write| write.starts_with(path));
        if is_listed && *reason != ExclusionReason::Unreadable {
            let attribution = &mut transaction.attribution;
            attribution.record_untracked_change(tree, path, *reason, ExclusionAge::Existing);
        }
    }
}

/// Fails if an entry other than `turn` has changed a staged path after `revision`.
fn check_edits_unchanged(
    staging: &mut StagingArea,
    turn: &JournalEntry,
    revision: Revision,
) -> Result<()> {
    staging.transaction.finish_external_entries()?;
    let journal = staging.transaction.journal;
    let revision_time = journal.get_revision_time(turn.tree, revision)?;
    for (edit, _) in staging.list_edits() {
        let is_stale = match journal.is_changed_after(turn.tree, &edit.path, revision, turn.id)? {
            Some(is_changed) => is_changed,
            // For a file that has only just been indexed, the ctime is the only evidence.
            None => staging
                .get_unindexed_ctime(&edit.path)
                .is_some_and(|ctime| ctime > revision_time),
        };
        if is_stale {
            return Err(Error::StaleRevision {
                path: edit.path,
                expected: revision,
                current: journal.get_revision(turn.tree)?,
            });
        }
    }
    Ok(())
}

/// Fails if a path in `write_set` has changed after `revision`.
fn check_write_set_unchanged(
    journal: &Journal,
    tree: TreeId,
    write_set: &PathSet,
    revision: Revision,
) -> Result<()> {
    for path in journal.list_paths_changed_after(tree, revision)? {
        if write_set.contains(&path) {
            return Err(Error::StaleRevision {
                path,
                expected: revision,
                current: journal.get_revision(tree)?,
            });
        }
    }
    Ok(())
}
