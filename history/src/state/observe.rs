//! Recording changes that were made without going through Ara's own write path.

use ara_proto::change::TransactionKind;

use super::{Transaction, WriterStatus};
use crate::attribution::Authors;
use crate::disk::ObservedFile;
use crate::error::Result;
use crate::file_state::{Edit, is_directory};
use crate::git;
use crate::journal::{ChangeId, ChangeState, EntryId, IndexEntry, JournalEntry, NewChange, TreeId};
use crate::path::RelPath;
use crate::stat::StatFingerprint;
use crate::time::{UnixNanos, now};

/// The current state of a path, to be compared with its index entry.
pub(crate) struct Observation<'a> {
    pub path: &'a RelPath,
    pub previous: Option<IndexEntry>,
    /// Its content must already be in the blob store.
    pub current: &'a ObservedFile,
    /// When an ancestor last changed in a way that can have affected `path`, or 0.
    pub ancestor_ctime: UnixNanos,
    pub is_parent_listed: bool,
}

impl Transaction<'_> {
    /// Reads `path` and records any change. `ancestor_ctime` is the latest ctime of its ancestors.
    /// Also returns whether the path already had an index entry.
    pub fn observe_path(
        &mut self,
        tree: TreeId,
        path: &RelPath,
        mut ancestor_ctime: UnixNanos,
    ) -> Result<(ObservedFile, bool)> {
        let working_copy = self.working_copies.get(tree)?;
        if tree == TreeId::LIVE
            && let Some(observed) = self.record_logged_write(path, WriterStatus::Running)?
        {
            return Ok((observed, true));
        }
        let previous = self.journal.find_index_entry(tree, path)?;
        let was_indexed = previous.is_some();
        let Some(root) = working_copy.root.get() else {
            let entry = match previous {
                Some(entry) => entry,
                None => self.index_base_state(tree, path)?,
            };
            let observed = ObservedFile {
                state: entry.state,
                fingerprint: StatFingerprint::NONE,
                ctime: 0,
            };
            return Ok((observed, was_indexed));
        };

        let cached = previous.as_ref().and_then(IndexEntry::get_cached_state);
        let mut observed = root.read_file_state(path, cached, self.large_blobs)?;
        self.store_content(&mut observed)?;
        let previous_state = previous.as_ref().and_then(|entry| entry.state.as_ref());
        if previous_state != observed.state.as_ref() {
            let tree_state = self.working_copies.get_state_mut(tree)?;
            tree_state.touched_paths.insert(path.clone());
        }

        let parent = path.parent().unwrap_or_default();
        let is_parent_listed = !was_indexed && self.journal.is_listed(tree, &parent)?;
        // An existing file has its own ctime.
        if observed.state.is_some() {
            ancestor_ctime = 0;
        }
        let observation = Observation {
            path,
            previous,
            current: &observed,
            ancestor_ctime,
            is_parent_listed,
        };
        self.record_observation(tree, observation)?;
        Ok((observed, was_indexed))
    }

    /// Moves the content of `observed` to the blob store, since one turn may read more than fits in
    /// memory.
    pub fn store_content(&mut self, observed: &mut ObservedFile) -> Result<()> {
        self.blobs().put(&observed.state)?;
        if let Some(state) = &mut observed.state {
            state.content = None;
        }
        Ok(())
    }

    /// Indexes `path` in a branch without a directory, with the state that it had in the live tree
    /// when the branch was opened. From then on, the path is independent of the live history.
    fn index_base_state(&mut self, tree: TreeId, path: &RelPath) -> Result<IndexEntry> {
        // An undetected live edit may predate the branch.
        let mut live_paths: Vec<_> = path.self_and_ancestors().collect();
        live_paths.retain(|live_path| !live_path.is_root());
        let mut ancestor_ctime = 0;
        for live_path in live_paths.iter().rev() {
            let (observed, _) = self.observe_path(TreeId::LIVE, live_path, ancestor_ctime)?;
            ancestor_ctime = ancestor_ctime.max(observed.ctime);
        }

        let base = self.working_copies.get_state(tree)?.base;
        let journal = self.journal;
        let state = journal.get_file_state_at(TreeId::LIVE, path, base.last_change, base.time)?;
        let entry = IndexEntry::unverified(state);
        journal.put_index_entry(tree, path, &entry)?;
        Ok(entry)
    }

    /// Updates the path's index entry, and records any change under the author that the evidence
    /// names. Memory must hold no logged write of the path.
    pub fn record_observation(&mut self, tree: TreeId, observation: Observation) -> Result<()> {
        self.record_observation_by(tree, observation, None)?;
        Ok(())
    }

    /// Like [`Self::record_observation`], with the `authors` of a logged write if there is one.
    /// Returns the changes that it added to turns.
    pub(super) fn record_observation_by(
        &mut self,
        tree: TreeId,
        observation: Observation,
        authors: Option<Authors>,
    ) -> Result<Vec<ChangeId>> {
        let Observation { path, current, .. } = observation;
        let previous = observation.previous.as_ref();
        let before = previous.and_then(|entry| entry.state.clone());
        let mut change_ids = Vec::new();
        if before == current.state
            && previous.is_none_or(|entry| entry.fingerprint == current.fingerprint)
        {
            return Ok(change_ids);
        }

        let is_baseline = authors.is_none() && self.is_baseline(tree, &observation)?;
        let edit = Edit {
            path: path.clone(),
            before,
            after: current.state.clone(),
        };
        if edit.before != edit.after {
            if !is_baseline && !git::is_index_refresh(&edit, &mut self.blobs())? {
                let authors = match authors {
                    Some(authors) => authors,
                    None => self
                        .attribution
                        .attribute_change(self.journal, tree, path)?,
                };
                let time = estimate_change_time(&observation);
                change_ids = self.record_change(tree, &edit, authors, time)?;
            }
            if tree == TreeId::LIVE && edit.after.is_some() && !is_directory(&edit.after) {
                self.mark_unsynced(path, None);
            }
        }

        if edit.after.is_none() {
            self.journal.delete_index_entry(tree, path)?;
            return Ok(change_ids);
        }
        let is_listed = match previous {
            Some(entry) if is_directory(&entry.state) => entry.is_listed,
            // Every child of a newly created directory is new.
            _ => !is_baseline,
        };
        let entry = IndexEntry {
            is_listed: is_listed && is_directory(&edit.after),
            state: edit.after,
            fingerprint: current.fingerprint,
        };
        self.journal.put_index_entry(tree, path, &entry)?;
        Ok(change_ids)
    }

    /// Returns whether history has never checked for the path, so that finding it is not an
    /// addition.
    fn is_baseline(&self, tree: TreeId, observation: &Observation) -> Result<bool> {
        if observation.previous.is_some() {
            return Ok(false);
        }
        let path = observation.path;
        if self.working_copies.get_state(tree)?.is_excluded(path) {
            return Ok(!self.journal.is_last_change_deletion(tree, path)?);
        }
        Ok(!observation.is_parent_listed && !self.attribution.scanned.can_write(tree, path))
    }

    /// Records `edit` in the turns of `authors`, and returns those changes. Without any turn, records
    /// it as an external edit at `time`.
    fn record_change(
        &mut self,
        tree: TreeId,
        edit: &Edit,
        authors: Authors,
        time: UnixNanos,
    ) -> Result<Vec<ChangeId>> {
        if authors.turns.is_empty() {
            self.journal.insert_change(NewChange {
                entry: self.get_or_insert_external_entry(tree)?,
                tree,
                edit,
                time,
                state: ChangeState::Applied,
                unsure: false,
            })?;
        }
        // A ctime lags the clock, and could date the change before a branch that was in fact opened
        // earlier. The copies of one change in several turns are recognized by their equal times.
        let time = now();
        let mut change_ids = Vec::new();
        for turn in authors.turns {
            let change_id = self.journal.insert_change(NewChange {
                entry: turn,
                tree,
                edit,
                time,
                state: ChangeState::Applied,
                unsure: authors.is_unsure,
            })?;
            self.attribution.get_notes(turn).has_attributed_changes = true;
            if !self.journal.is_entry_running(turn)? {
                self.attribution.late_changes.push((turn, change_id));
            }
            change_ids.push(change_id);
        }
        Ok(change_ids)
    }

    fn get_or_insert_external_entry(&mut self, tree: TreeId) -> Result<EntryId> {
        if let Some(entry) = self.external_entries.iter().find(|each| each.tree == tree) {
            return Ok(entry.id);
        }
        let actor = self.attribution.sole_actor.as_ref();
        let why = match actor {
            Some(_) => "by a background process",
            None => "external edit",
        };
        let entry = JournalEntry::new(tree, TransactionKind::External, actor, Some(why.into()));
        let entry = self.journal.insert_entry(entry)?;
        Ok(self.external_entries.push_mut(entry).id)
    }
}

/// Returns the latest time at which the observed change can have happened.
fn estimate_change_time(observation: &Observation) -> UnixNanos {
    match observation.current.ctime.max(observation.ancestor_ctime) {
        0 => now(),
        ctime => ctime.min(now()),
    }
}
