//! Importing a session's turns into a device's files, as one merge that preserves each turn's id.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use ara_merge::MergeContext;
use ara_proto::change::TransactionKind;
use ara_proto::method::work::{TransactionResponse, TurnState};
use ara_proto::{CheckpointId, SessionId, TransactionId};

use super::BundleStore;
use super::blobs::receive_blobs;
use super::checkout::{check_checkout, list_checkout_states};
use super::objects::ObjectDirectories;
use crate::actor::Actor;
use crate::error::{Error, MergeResolution, Result};
use crate::file_state::FileState;
use crate::git::checkout::find_checkout_changes;
use crate::git::{self, refs};
use crate::history::History;
use crate::journal::{
    ChangeId, ChangeState, EntryId, Journal, JournalEntry, NewChange, PathChange, TreeId,
};
use crate::merge::merge_file_states;
use crate::operation::record_response;
use crate::path::RelPath;
use crate::plan::{Plan, build_conflict_report, build_response};
use crate::prune::ensure_capacity;
use crate::recovery::recover_turns;
use crate::staging::{StagingArea, WriteCheck, WriteExemption};
use crate::state::Transaction;
use crate::time::{UnixNanos, now};

pub struct ImportOptions<'a> {
    pub actor: &'a Actor,
    /// The session has ended, so its open branches are dropped instead of preventing the import.
    pub ended: bool,
    /// This is not the project from which the session was exported.
    pub different_project: bool,
    pub write_check: WriteCheck<'a>,
    pub exemption: WriteExemption<'a>,
}

type StatesByPath = BTreeMap<RelPath, Option<FileState>>;

impl History {
    /// Merges the session's turns from a bundle, atomically. Skips the turns that are already in
    /// the journal, such as those of an earlier attempt.
    pub fn import_session(
        &self,
        store: &dyn BundleStore,
        options: &ImportOptions,
    ) -> Result<TransactionResponse> {
        recover_turns(self)?;
        ensure_capacity(self)?;
        let _blob_guard = self.shared.blob_gc_lock.read();
        let bundle = self.fetch_bundle(store)?.journal;
        if !options.ended
            && let Some(branch) = bundle.find_any_branch()?
        {
            return Err(Error::OpenBranch(branch));
        }
        let session = &options.actor.session;
        let importer =
            self.transact(|transaction| Importer::new(&bundle, transaction.journal, session))?;
        let objects = ObjectDirectories::from_changes(&importer.changes);
        let missing_objects = self.read_tree(TreeId::LIVE, |staging| {
            objects.list_missing_objects(staging, &bundle)
        })?;

        let mut states = Vec::new();
        for PathChange { edit, .. } in &importer.changes {
            states.extend(edit.before.iter().chain(&edit.after).cloned());
        }
        states.extend(list_checkout_states(&bundle)?);
        states.extend(missing_objects.iter().map(|(_, state)| state.clone()));
        receive_blobs(self, store, states)?;
        self.transact(|transaction| importer.merge(transaction, options, missing_objects))
    }
}

/// Identifies an entry across journals, in which its row id differs.
#[derive(PartialEq, Eq, Hash)]
struct EntryKey {
    time: UnixNanos,
    checkpoint: Option<CheckpointId>,
    /// Used only without a checkpoint, since a turn may get its transaction id on import.
    transaction: Option<TransactionId>,
}

impl EntryKey {
    fn new(entry: &JournalEntry) -> Self {
        Self {
            time: entry.time,
            checkpoint: entry.checkpoint.clone(),
            transaction: match entry.checkpoint {
                Some(_) => None,
                None => entry.get_transaction_id(),
            },
        }
    }
}

/// The difference between a bundle and the local journal.
struct Importer<'a> {
    bundle: &'a Journal,
    /// The entries that the local journal lacks, oldest first.
    entries: Vec<JournalEntry>,
    /// The changes of those entries, oldest first.
    changes: Vec<PathChange>,
    /// These map the bundle's ids to local ones.
    entry_ids: HashMap<EntryId, EntryId>,
    change_ids: HashMap<ChangeId, ChangeId>,
}

impl<'a> Importer<'a> {
    fn new(bundle: &'a Journal, local: &Journal, session: &SessionId) -> Result<Self> {
        let mut importer = Self {
            bundle,
            entries: Vec::new(),
            changes: Vec::new(),
            entry_ids: HashMap::new(),
            change_ids: HashMap::new(),
        };
        let local_ids: HashMap<_, _> = local
            .list_session_entries(session)?
            .iter()
            .map(|entry| (EntryKey::new(entry), entry.id))
            .collect();
        for entry in bundle.list_session_entries(session)? {
            if let Some(local_id) = local_ids.get(&EntryKey::new(&entry)) {
                importer.map_existing_entry(local, entry.id, *local_id)?;
                continue;
            }
            if entry.tree == TreeId::LIVE {
                importer.changes.extend(bundle.list_changes(entry.id)?);
            }
            importer.entries.push(entry);
        }

        // An undone change without a toggle in the bundle was undone by someone else, on another
        // device, so it is no longer part of the session's work.
        let toggled_ids = bundle.list_toggled_change_ids()?;
        importer.changes.retain(|change| {
            let is_own = change.state == ChangeState::Applied
                || toggled_ids.binary_search(&change.id).is_ok();
            is_own && !git::is_worktree_metadata(&change.edit.path)
        });
        importer.changes.sort_by_key(|change| change.id);
        Ok(importer)
    }

    /// Maps the ids of an entry that both journals have. Its changes are paired by path, in order.
    fn map_existing_entry(
        &mut self,
        local: &Journal,
        bundle_id: EntryId,
        local_id: EntryId,
    ) -> Result<()> {
        self.entry_ids.insert(bundle_id, local_id);
        let mut unpaired = HashMap::<_, Vec<_>>::new();
        for change in local.list_changes(local_id)?.into_iter().rev() {
            let ids = unpaired.entry(change.edit.path).or_default();
            ids.push(change.id);
        }
        for change in self.bundle.list_changes(bundle_id)? {
            if let Some(id) = unpaired.get_mut(&change.edit.path).and_then(Vec::pop) {
                self.change_ids.insert(change.id, id);
            }
        }
        Ok(())
    }

    fn merge(
        mut self,
        transaction: &mut Transaction,
        options: &ImportOptions,
        missing_objects: Vec<(RelPath, FileState)>,
    ) -> Result<TransactionResponse> {
        let journal = transaction.journal;
        check_checkout(transaction, self.bundle, &self.changes, options)?;
        let mut staging = StagingArea::new(transaction, TreeId::LIVE, options.write_check);
        let original_states = self.read_changed_paths(&mut staging)?;
        let plan = self.stage_changes(&mut staging)?;
        for (path, state) in missing_objects {
            staging.restore_if_missing(&path, Some(state))?;
        }
        let merged_states = self.read_changed_paths(&mut staging)?;
        let edits = staging.list_checked_edits(options.exemption)?;
        if !plan.conflicts.is_empty() {
            return Err(Error::MergeConflict {
                report: build_conflict_report(transaction, TreeId::LIVE, &[], plan.conflicts)?,
                resolution: MergeResolution::RevertImportedTurn,
            });
        }
        let mut response = build_response(transaction, TreeId::LIVE, &edits, &BTreeSet::new())?;

        // The files are written under a sessionless entry, which recovery can roll back. Its
        // changes are void, because the imported turns get their own.
        let kind = TransactionKind::Merge;
        let mut write_entry = JournalEntry::new(TreeId::LIVE, kind, Some(options.actor), None);
        write_entry.session = None;
        let write_entry = journal.insert_entry(write_entry)?;
        transaction.apply_edits(&write_entry, &edits, ChangeState::Void)?;
        let export_time = self.bundle.get_creation_time()?.unwrap_or(0);
        transaction.backdate_build_outputs(TreeId::LIVE, &edits, export_time);
        transaction.finish_entry(&write_entry, TurnState::Done)?;

        self.rebase_changes(transaction, original_states, &merged_states)?;
        self.insert_history(transaction)?;
        response.revision = journal.get_revision(TreeId::LIVE)?;
        record_response(journal, options.actor, &response)?;
        Ok(response)
    }

    fn stage_changes(&self, staging: &mut StagingArea) -> Result<Plan> {
        let get_bundle_state = |_: &mut StagingArea, path: &RelPath| {
            Ok(self.bundle.get_file_state(TreeId::LIVE, path)?)
        };
        let all_edits = self.changes.iter().map(|change| &change.edit);
        let (ref_edits, mut edits): (Vec<_>, Vec<_>) =
            all_edits.clone().cloned().partition(refs::is_ref_edit);
        let ref_edits = refs::normalize_ref_edits(staging, ref_edits, get_bundle_state)?;
        edits.extend(ref_edits);
        let checkout_changes = find_checkout_changes(staging, all_edits, &get_bundle_state)?;

        let mut plan = Plan::rebase_edits(staging, edits, &|_| false)?;
        plan.protect_checkouts(staging, &checkout_changes)?;
        Ok(plan)
    }

    /// Returns the staged state of each changed path outside git directories.
    fn read_changed_paths(&self, staging: &mut StagingArea) -> Result<StatesByPath> {
        let mut states = StatesByPath::new();
        for PathChange { edit, .. } in &self.changes {
            if git::classify_path(&edit.path).is_none() {
                states.insert(edit.path.clone(), staging.get_state(&edit.path)?);
            }
        }
        Ok(states)
    }

    /// Rewrites each path's changes so that they lead from its local `states` before the merge to
    /// its `merged_states`. A later undo then preserves local edits, even where the session made
    /// the same change. Git's own files are undone by value, and need no rewriting.
    fn rebase_changes(
        &mut self,
        transaction: &mut Transaction,
        mut states: StatesByPath,
        merged_states: &StatesByPath,
    ) -> Result<()> {
        let last_ids: HashMap<_, _> = self
            .changes
            .iter()
            .map(|change| (change.edit.path.clone(), change.id))
            .collect();
        let mut blobs = transaction.blobs();
        for PathChange { id, edit, .. } in &mut self.changes {
            let Some(state) = states.get_mut(&edit.path) else {
                continue;
            };
            if last_ids[&edit.path] == *id {
                edit.after = merged_states[&edit.path].clone();
            } else {
                // Only the final state has to merge cleanly. Before it, the session's side wins.
                let name = edit.path.to_string();
                let mut context = MergeContext::preferring_theirs(&name);
                let sides = [edit.before.take(), state.clone(), edit.after.take()];
                edit.after = merge_file_states(&mut blobs, &mut context, sides)?;
            }
            blobs.put(&edit.after)?;
            if let Some(after) = &mut edit.after {
                after.content = None;
            }
            edit.before = std::mem::replace(state, edit.after.clone());
        }
        Ok(())
    }

    /// Adds the entries and their changes to the local journal, as if they had happened here.
    fn insert_history(&mut self, transaction: &mut Transaction) -> Result<()> {
        let journal = transaction.journal;
        let local_entries = self.insert_entries(journal)?;
        // This includes calls that started and were lost before they had a turn. They must not run
        // here either.
        journal.copy_missing_operations(self.bundle)?;
        for change in &self.changes {
            let local_id = journal.insert_change(NewChange {
                entry: self.entry_ids[&change.entry],
                tree: TreeId::LIVE,
                edit: &change.edit,
                time: now(),
                state: ChangeState::Applied,
                unsure: change.unsure,
            })?;
            self.change_ids.insert(change.id, local_id);
        }
        for (bundle_entry, local_entry) in self.entries.iter().zip(&local_entries) {
            if local_entry.is_undo() {
                self.replay_toggles(journal, bundle_entry.id, local_entry)?;
            }
        }
        // A turn that was running when its host was lost keeps its changes, so that they can be
        // undone.
        for entry in &local_entries {
            if entry.state == TurnState::Running {
                transaction.finish_entry(entry, TurnState::Interrupted)?;
            }
        }
        Ok(())
    }

    /// Inserts the entries, and returns their local versions in the same order.
    fn insert_entries(&mut self, journal: &Journal) -> Result<Vec<JournalEntry>> {
        let entries_with_changes: HashSet<_> =
            self.changes.iter().map(|change| change.entry).collect();
        let mut local_entries = Vec::new();
        for entry in &self.entries {
            let mut local = entry.clone();
            if local.tree != TreeId::LIVE {
                local.tree = TreeId::FOREIGN_BRANCH;
            }
            local.reverses = entry
                .reverses
                .and_then(|id| self.entry_ids.get(&id).copied());
            let local = journal.insert_entry(local)?;
            if entries_with_changes.contains(&entry.id) && entry.state != TurnState::Running {
                let id = entry.get_transaction_id();
                journal.assign_transaction(&local, &id.unwrap_or_else(TransactionId::random))?;
            }
            self.entry_ids.insert(entry.id, local.id);
            local_entries.push(local);
        }
        Ok(local_entries)
    }

    /// Repeats the toggles of an imported undo on the local changes that are not already toggled.
    fn replay_toggles(
        &self,
        journal: &Journal,
        bundle_id: EntryId,
        local_undo: &JournalEntry,
    ) -> Result<()> {
        let mut changes = Vec::new();
        for (change_id, previous_state) in self.bundle.list_toggles(bundle_id)? {
            if let Some(local_id) = self.change_ids.get(&change_id)
                && let Some(change) = journal.find_change(*local_id)?
                && change.state == previous_state
            {
                changes.push(change);
            }
        }
        Ok(journal.toggle_changes(local_undo, &changes)?)
    }
}
