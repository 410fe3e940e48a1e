//! Moves logged writes into the journal, and keeps the turns that they belong to up to date.

use std::collections::{BTreeMap, BTreeSet};

use super::{Observation, Transaction};
use crate::attribution::{Authors, CommandId, LoggedWrite, WriteResult};
use crate::disk::{ObservedFile, OpenState};
use crate::error::{Error, Result};
use crate::exclusion::ExclusionReason;
use crate::file_state::FileState;
use crate::journal::{ChangeId, EntryId, TreeId};
use crate::path::RelPath;
use crate::stat::StatFingerprint;
use crate::walk::MAX_TRACKED_FILE_BYTES;

/// Whether the commands of a logged write can still have the file open.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum WriterStatus {
    Running,
    Exited,
}

impl Transaction<'_> {
    /// Records the logged write of `path`, if there is one, and forgets it unless the file is still
    /// open. Returns the file if it was read.
    pub fn record_logged_write(
        &mut self,
        path: &RelPath,
        status: WriterStatus,
    ) -> Result<Option<ObservedFile>> {
        let Some(write) = self.attribution.logged.get_write(path).cloned() else {
            return Ok(None);
        };
        let (inode, mode, watch) = match &write.result {
            WriteResult::Written { inode, mode, watch } => (*inode, *mode, *watch),
            WriteResult::Known(state) => {
                self.record_known_state(path, &write, state.clone())?;
                return Ok(None);
            }
        };
        let working_copy = self.working_copies.live.clone();
        let root = working_copy.get_root()?;

        let is_closed = self.is_write_closed(path, &write)?;
        // A write through a mapping need not change the fingerprint, so no cached state is used.
        let mut observed = root.read_file_state(path, None, self.large_blobs)?;
        let is_same_file = root
            .stat_path(path)?
            .is_some_and(|stat| stat.inode == inode && stat.mode == mode);
        let is_open = root.get_open_state(path) == OpenState::Open;
        let logged = &mut self.attribution.logged;
        let counts = logged.watcher.read_counts(watch);

        let is_complete = is_closed || !is_same_file || status == WriterStatus::Exited;
        // Once the commands have closed the file, an open descriptor is someone else's, and an
        // uncounted close means that events were lost.
        let has_other_writer = !is_same_file
            || counts.may_have_other_writer()
            || (is_complete && (is_open || counts.has_open_writer()));
        let mut authors = logged.get_authors(&write);
        authors.is_unsure |= has_other_writer;
        if has_other_writer && let Some(watch) = watch {
            for (id, changed_path) in logged.take_provisional_changes(watch) {
                self.journal.set_unsure_flag(id, &changed_path, true)?;
            }
        }

        if is_open {
            observed.fingerprint = StatFingerprint::NONE;
        }
        self.store_content(&mut observed)?;
        let change_ids = self.record_write_result(path, &write, &observed, authors)?;
        if is_complete {
            self.forget_logged_write(path)?;
        } else if let Some(watch) = watch {
            for id in change_ids {
                let logged = &mut self.attribution.logged;
                logged.add_provisional_change(watch, id, path);
            }
        }
        Ok(Some(observed))
    }

    /// Like [`Self::record_logged_write`], but only notes a file that history cannot store.
    pub fn flush_logged_write(&mut self, path: &RelPath, status: WriterStatus) -> Result<()> {
        let Some(write) = self.attribution.logged.get_write(path).cloned() else {
            return Ok(());
        };
        let is_too_large = matches!(write.result, WriteResult::Written { .. })
            && self.is_too_large_to_track(path)?;
        let reason = if is_too_large {
            ExclusionReason::LargeFile
        } else {
            match self.record_logged_write(path, status) {
                Err(Error::Disk(error)) if error.is_permission_denied() => {
                    ExclusionReason::Unreadable
                }
                result => return result.map(drop),
            }
        };
        // While the write is known, its command may still replace or remove the file.
        if status == WriterStatus::Exited {
            self.abandon_logged_write(path, path, reason)?;
        }
        Ok(())
    }

    /// Forgets the write of `path` without recording it, and notes that under `noted_path`.
    pub fn abandon_logged_write(
        &mut self,
        path: &RelPath,
        noted_path: &RelPath,
        reason: ExclusionReason,
    ) -> Result<()> {
        let logged = &self.attribution.logged;
        let authors = logged
            .get_write(path)
            .map(|write| logged.get_authors(write));
        for turn in authors.unwrap_or_default().turns {
            let notes = self.attribution.get_notes(turn);
            notes.add_untracked_change(noted_path, reason);
        }
        self.forget_logged_write(path)
    }

    pub fn forget_logged_write(&mut self, path: &RelPath) -> Result<()> {
        self.attribution.logged.remove_write(path);
        Ok(self.journal.delete_logged_writes(path)?)
    }

    /// Returns whether `write`'s commands can no longer change the file at `path` through it.
    pub fn is_write_closed(&mut self, path: &RelPath, write: &LoggedWrite) -> Result<bool> {
        if let WriteResult::Known(_) = write.result {
            return Ok(true);
        }
        Ok(
            match self.working_copies.live.get_root()?.get_open_state(path) {
                OpenState::Closed => true,
                OpenState::Open => false,
                OpenState::Unknown => {
                    let watcher = &mut self.attribution.logged.watcher;
                    let watch = write.get_watch();
                    watch.is_some() && !watcher.read_counts(watch).has_open_writer()
                }
            },
        )
    }

    /// Records every change for which there is evidence that has not been used yet.
    pub fn flush_write_logs(&mut self) -> Result<()> {
        let logged_paths = self
            .attribution
            .logged
            .list_paths(&RelPath::default(), None);
        for path in logged_paths {
            self.flush_logged_write(&path, WriterStatus::Running)?;
        }
        self.record_lost_writes()?;
        self.flush_reports()
    }

    /// Records, as unsure, the logged writes whose results a crash or a failed transaction has lost.
    pub fn record_lost_writes(&mut self) -> Result<()> {
        for path in self.journal.list_logged_paths()? {
            if self.attribution.logged.get_write(&path).is_none() {
                self.observe_if_trackable(&path)?;
                self.journal.delete_logged_writes(&path)?;
            }
        }
        Ok(())
    }

    pub fn flush_reports(&mut self) -> Result<()> {
        for path in self.attribution.reported.list_background_paths() {
            let tree_state = self.working_copies.get_state(TreeId::LIVE)?;
            if !tree_state.is_excluded(&path) {
                self.observe_if_trackable(&path)?;
            }
        }
        let reported = &mut self.attribution.reported;
        reported.clear_background_paths();
        for turn in reported.confirm_reported_changes(self.journal)? {
            let mut entry = self.journal.get_entry(turn)?;
            if entry.transaction.is_some() {
                self.update_summary(&mut entry)?;
            }
        }
        Ok(())
    }

    /// Returns those of `paths` that a process has open for writing. If an undo replaced one, that
    /// process would go on writing to the old file.
    pub fn list_open_files<'a>(
        &self,
        tree: TreeId,
        paths: impl Iterator<Item = &'a RelPath>,
    ) -> Result<BTreeSet<RelPath>> {
        if !self.attribution.has_external_writers(tree) {
            return Ok(BTreeSet::new());
        }
        let paths = BTreeSet::from_iter(paths).into_iter().cloned().collect();
        let root = self.working_copies.live.get_root()?;
        Ok(root.list_open_files(paths).into_iter().collect())
    }

    /// Updates the finished turns to which background commands have added changes or notes.
    pub(super) fn update_finished_turns(&mut self) -> Result<()> {
        let mut turns = BTreeMap::<EntryId, Vec<ChangeId>>::new();
        for (turn, change_id) in std::mem::take(&mut self.attribution.late_changes) {
            turns.entry(turn).or_default().push(change_id);
        }
        for turn in self.attribution.notes.keys() {
            if !self.recovery.open_turns.contains(turn) && !self.journal.is_entry_running(*turn)? {
                turns.entry(*turn).or_default();
            }
        }
        for (turn, change_ids) in turns {
            let notes = self.attribution.notes.remove(&turn);
            let mut entry = self.journal.get_entry(turn)?;
            notes.unwrap_or_default().add_to(&mut entry.metadata);
            if change_ids.is_empty() {
                self.journal.update_metadata(&entry)?;
                continue;
            }
            self.journal.set_entry_undone(turn, false)?;
            if entry.transaction.is_none() {
                self.finish_entry(&entry, entry.state)?;
                continue;
            }
            // The turn keeps its revision, or a server's every write would make it next to undo.
            let revision = self.journal.advance_revision()?;
            for id in change_ids {
                self.journal.set_change_revision(id, revision)?;
            }
            self.update_summary(&mut entry)?;
        }
        Ok(())
    }

    /// Notes that the indexed content of `path`, which `writer` wrote, is not durable yet.
    pub(super) fn mark_unsynced(&mut self, path: &RelPath, writer: Option<CommandId>) {
        let logged = &mut self.attribution.logged;
        if logged.has_commands() {
            logged.unsynced_paths.insert(path.clone(), writer);
        }
    }

    fn observe_if_trackable(&mut self, path: &RelPath) -> Result<()> {
        if self.is_too_large_to_track(path)? {
            return Ok(());
        }
        match self.observe_path(TreeId::LIVE, path, 0) {
            Err(Error::Disk(error)) if error.is_permission_denied() => Ok(()),
            result => result.map(drop),
        }
    }

    fn is_too_large_to_track(&self, path: &RelPath) -> Result<bool> {
        let stat = self.working_copies.live.get_root()?.stat_path(path);
        Ok(matches!(stat, Ok(Some(stat)) if stat.size > MAX_TRACKED_FILE_BYTES))
    }

    fn record_known_state(
        &mut self,
        path: &RelPath,
        write: &LoggedWrite,
        state: Option<FileState>,
    ) -> Result<()> {
        let current = ObservedFile {
            state,
            fingerprint: StatFingerprint::NONE,
            ctime: 0,
        };
        let authors = self.attribution.logged.get_authors(write);
        self.record_write_result(path, write, &current, authors)?;
        self.forget_logged_write(path)
    }

    fn record_write_result(
        &mut self,
        path: &RelPath,
        write: &LoggedWrite,
        current: &ObservedFile,
        authors: Authors,
    ) -> Result<Vec<ChangeId>> {
        let tree_state = self.working_copies.get_state_mut(TreeId::LIVE)?;
        tree_state.touched_paths.insert(path.clone());
        let writer = match write.commands[..] {
            [command] if !authors.is_unsure => Some(command),
            _ => None,
        };
        let observation = Observation {
            path,
            previous: self.journal.find_index_entry(TreeId::LIVE, path)?,
            current,
            ancestor_ctime: 0,
            is_parent_listed: true,
        };
        let change_ids = self.record_observation_by(TreeId::LIVE, observation, Some(authors))?;
        if !change_ids.is_empty() && self.attribution.logged.unsynced_paths.contains_key(path) {
            self.mark_unsynced(path, writer);
        }
        Ok(change_ids)
    }
}
