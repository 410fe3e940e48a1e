//! Makes the old states of an operation's paths durable.

use ara_proto::limits::MIB;

use super::tracking::{Exclusion, has_reserved_name};
use super::{Recorder, WriteDenial};
use crate::attribution::{LoggedWrite, WriteResult};
use crate::disk::OpenState;
use crate::error::Error;
use crate::exclusion::ExclusionReason;
use crate::file_state::FileKind;
use crate::journal::{IndexEntry, TreeId};
use crate::path::RelPath;
use crate::stat::{Stat, StatFingerprint};
use crate::walk::MAX_TRACKED_FILE_BYTES;

/// The quota is checked each time this much old content has been read.
const CAPACITY_CHECK_BYTES: u64 = 8 * MIB as u64;
/// These limit the siblings that share one sync.
const MAX_PREFETCHED_FILES: usize = 1024;
const MAX_PREFETCHED_BYTES: u64 = 16 * MIB as u64;
/// How often a file that someone keeps saving is read again before the operation proceeds.
const MAX_CAPTURE_ROUNDS: usize = 3;

/// Why an operation is not performed.
pub(super) enum Refusal {
    Denied(WriteDenial),
    Failed(Error),
}

impl<E: Into<Error>> From<E> for Refusal {
    fn from(error: E) -> Self {
        Self::Failed(error.into())
    }
}

type Result<T> = std::result::Result<T, Refusal>;

pub(super) fn deny<T>(path: &RelPath, reason: ExclusionReason) -> Result<T> {
    let path = path.clone();
    Err(Refusal::Denied(WriteDenial { path, reason }))
}

/// How history treats a path of an operation.
pub(super) enum Tracking {
    Tracked,
    /// The command may change it without a record.
    Untracked(Option<Exclusion>),
}

impl Recorder<'_, '_> {
    /// Fails if `path` is neither tracked nor open to the command.
    pub(super) fn check_tracking(&mut self, path: &RelPath) -> Result<Tracking> {
        if path.is_root() || has_reserved_name(path) {
            return Ok(Tracking::Untracked(None));
        }
        let exclusion = match self.find_exclusion(path)? {
            Some(_) if self.is_force_tracked(path)? => return Ok(Tracking::Tracked),
            Some(exclusion) => exclusion,
            None => match self.find_file_exclusion(path)? {
                Some(exclusion) => exclusion,
                None => return Ok(Tracking::Tracked),
            },
        };
        if !self.admit_untracked_change(&exclusion) {
            return deny(&exclusion.directory, exclusion.reason);
        }
        Ok(Tracking::Untracked(Some(exclusion)))
    }

    /// Lists the tracked paths below the tracked `directory`, each directory before its
    /// descendants. Fails if moving them would change an excluded path that is not open to the
    /// command.
    pub(super) fn list_tracked_descendants(&mut self, directory: &RelPath) -> Result<Vec<RelPath>> {
        let mut descendants = Vec::new();
        let mut unread_bytes = 0;
        let mut pending_directories = vec![directory.clone()];
        while let Some(parent) = pending_directories.pop() {
            for name in self.root.list_directory(&parent)? {
                let path = parent.join(name);
                let Some(stat) = self.root.stat_path(&path)? else {
                    continue;
                };
                if let Tracking::Untracked(_) = self.check_tracking(&path)? {
                    continue;
                }
                if stat.kind == FileKind::Directory {
                    pending_directories.push(path.clone());
                } else if !self.is_probably_stored(&path, &stat)? {
                    unread_bytes += stat.size;
                }
                // A tree that cannot be saved is refused before any of it is read.
                if self.exceeds_budget(unread_bytes) {
                    return deny(directory, ExclusionReason::LargeDirectory);
                }
                descendants.push(path);
            }
        }
        Ok(descendants)
    }

    /// Makes the index hold the current state of each of `paths`, durably, unless that state is the
    /// command's own.
    pub(super) fn capture_paths(&mut self, paths: &[RelPath]) -> Result<()> {
        // A sync takes long enough for another save, so the paths are examined again after it.
        for _ in 0..MAX_CAPTURE_ROUNDS {
            let mut unsynced_path = None;
            for path in paths {
                self.capture_path(path)?;
                let unsynced_paths = &self.transaction.attribution.logged.unsynced_paths;
                if unsynced_paths
                    .get(path)
                    .is_some_and(|writer| *writer != Some(self.command.id))
                {
                    unsynced_path = Some(path);
                }
            }
            let Some(path) = unsynced_path else {
                break;
            };
            if self.command.sync_count > 0 {
                self.capture_siblings(path)?;
            }
            self.command.sync_count += 1;
            self.transaction.finish_external_entries()?;
            self.transaction.commit_durably()?;
            self.transaction.attribution.logged.unsynced_paths.clear();
        }
        Ok(())
    }

    fn capture_path(&mut self, path: &RelPath) -> Result<()> {
        let stat = self.root.stat_path(path)?;
        let write = self.transaction.attribution.logged.get_write(path).cloned();
        if write.is_some_and(|write| self.is_own_current_write(&write, stat)) {
            return Ok(());
        }
        if let Some(stat) = stat
            && stat.kind == FileKind::File
        {
            if !self.is_probably_stored(path, &stat)? {
                self.reserve_capacity(path, stat.size)?;
            }
            // A write through another process's mapping need not have changed the fingerprint.
            if self.root.get_open_state(path) == OpenState::Open {
                self.clear_fingerprint(path)?;
            }
        }
        match self.transaction.observe_path(TreeId::LIVE, path, 0) {
            Err(Error::Disk(error)) if error.is_permission_denied() => {
                deny(path, ExclusionReason::Unreadable)
            }
            result => Ok(result.map(drop)?),
        }
    }

    /// A command that needed one sync for a directory's file is likely to change its siblings too.
    fn capture_siblings(&mut self, path: &RelPath) -> Result<()> {
        let directory = path.parent().unwrap_or_default();
        if self.find_exclusion(&directory)?.is_some() {
            return Ok(());
        }
        let mut file_count = 0;
        let mut total_bytes = 0;
        for name in self.root.list_directory(&directory)? {
            let sibling = directory.join(name);
            let Some(stat) = self.root.stat_path(&sibling)? else {
                continue;
            };
            if stat.kind == FileKind::Directory
                || total_bytes + stat.size > MAX_PREFETCHED_BYTES
                || has_reserved_name(&sibling)
                || self.is_probably_stored(&sibling, &stat)?
            {
                continue;
            }
            match self.capture_path(&sibling) {
                Err(Refusal::Denied(_)) => break,
                result => result?,
            }
            total_bytes += stat.size;
            file_count += 1;
            if file_count == MAX_PREFETCHED_FILES {
                break;
            }
        }
        Ok(())
    }

    /// Returns whether `write` is this command's alone, and describes the entry with `stat`.
    fn is_own_current_write(&mut self, write: &LoggedWrite, stat: Option<Stat>) -> bool {
        if write.commands != [self.command.id] {
            return false;
        }
        match (&write.result, stat) {
            (WriteResult::Known(None), None) => true,
            (WriteResult::Known(Some(state)), Some(stat)) => {
                state.is_directory() && stat.kind == FileKind::Directory && stat.mode == state.mode
            }
            (WriteResult::Written { inode, mode, watch }, Some(stat)) => {
                let watcher = &mut self.transaction.attribution.logged.watcher;
                // An unreadable file has no watch, and could not be captured either.
                let is_shared =
                    watch.is_some() && watcher.read_counts(*watch).may_have_other_writer();
                stat.inode == *inode && stat.mode == *mode && !is_shared
            }
            _ => false,
        }
    }

    /// Returns whether saving `path` is expected to take no space.
    fn is_probably_stored(&self, path: &RelPath, stat: &Stat) -> Result<bool> {
        if self
            .transaction
            .attribution
            .logged
            .get_write(path)
            .is_some()
        {
            return Ok(true);
        }
        let state = self
            .transaction
            .journal
            .get_file_state(TreeId::LIVE, path)?;
        Ok(state.is_some_and(|state| state.size == stat.size && state.mtime == stat.mtime))
    }

    fn find_file_exclusion(&self, path: &RelPath) -> Result<Option<Exclusion>> {
        let Some(stat) = self.root.stat_path(path)? else {
            return Ok(None);
        };
        let reason = if stat.size > MAX_TRACKED_FILE_BYTES {
            ExclusionReason::LargeFile
        } else if !self.root.is_readable(path, &stat) {
            ExclusionReason::Unreadable
        } else {
            return Ok(None);
        };
        if self.is_probably_stored(path, &stat)? || stat.kind == FileKind::Directory {
            return Ok(None);
        }
        let directory = path.clone();
        Ok(Some(Exclusion { directory, reason }))
    }

    fn exceeds_budget(&self, additional_bytes: u64) -> bool {
        let budget = self.transaction.configuration.patterns.max_stored_bytes;
        self.command.captured_bytes + additional_bytes > budget
    }

    fn reserve_capacity(&mut self, path: &RelPath, size: u64) -> Result<()> {
        if self.exceeds_budget(size) {
            let directory = path.parent().filter(|parent| !parent.is_root());
            return deny(
                directory.as_ref().unwrap_or(path),
                ExclusionReason::LargeDirectory,
            );
        }
        let total_bytes = self.command.captured_bytes + size;
        if total_bytes >= self.command.checked_bytes + CAPACITY_CHECK_BYTES {
            self.transaction.check_capacity(size)?;
            self.command.checked_bytes = total_bytes;
        }
        self.command.captured_bytes = total_bytes;
        Ok(())
    }

    fn clear_fingerprint(&self, path: &RelPath) -> Result<()> {
        let journal = self.transaction.journal;
        if let Some(entry) = journal.find_index_entry(TreeId::LIVE, path)? {
            let fingerprint = StatFingerprint::NONE;
            journal.put_index_entry(
                TreeId::LIVE,
                path,
                &IndexEntry {
                    fingerprint,
                    ..entry
                },
            )?;
        }
        Ok(())
    }
}
