//! Decides, without a scan, whether history tracks a path that a command is about to change.

use super::Recorder;
use crate::disk::{FINDER_FILE_NAME, PathContext, TEMPORARY_NAME};
use crate::error::Result;
use crate::exclusion::ExclusionReason;
use crate::file_state::{FileKind, is_directory};
use crate::journal::TreeId;
use crate::path::RelPath;
use crate::state::WriterStatus;
use crate::store::LargeBlobStore;
use crate::walk::is_cache_marker;

/// A directory in which changes are not recorded.
pub(super) struct Exclusion {
    pub directory: RelPath,
    pub reason: ExclusionReason,
}

impl Recorder<'_, '_> {
    /// Returns the outermost excluded directory that is `path` or contains it. On the way, records
    /// any earlier change of the tracked directories.
    pub(super) fn find_exclusion(&mut self, path: &RelPath) -> Result<Option<Exclusion>> {
        let mut directories: Vec<_> = path.ancestors().collect();
        directories.reverse();
        let stat = self.root.stat_path(path)?;
        if !path.is_root() && stat.is_some_and(|stat| stat.kind == FileKind::Directory) {
            directories.push(path.clone());
        }
        for directory in directories {
            if let Some(reason) = self.examine_directory(&directory)? {
                return Ok(Some(Exclusion { directory, reason }));
            }
        }
        Ok(None)
    }

    /// Returns why the existing `directory`, whose parent is tracked, is excluded.
    pub(super) fn examine_directory(
        &mut self,
        directory: &RelPath,
    ) -> Result<Option<ExclusionReason>> {
        if let Some(reason) = self.command.directories.get(directory) {
            return Ok(*reason);
        }
        let known_reason = self.get_known_exclusion(directory)?;
        let logged = &self.transaction.attribution.logged;
        let is_written = logged.get_write(directory).is_some();
        let is_indexed = is_directory(
            &self
                .transaction
                .journal
                .get_file_state(TreeId::LIVE, directory)?,
        );
        // A directory that has been tracked cannot become a cache, except through the settings.
        let may_be_cache = match known_reason {
            Some(reason) => reason == ExclusionReason::Cache,
            None => !is_written && !is_indexed,
        };
        let reason = self.classify_directory(directory, may_be_cache)?;
        match reason {
            Some(reason) => self.set_exclusion(directory, reason)?,
            // A large directory is in no snapshot, but each file is saved when it is about to change.
            None if known_reason == Some(ExclusionReason::LargeDirectory) => {}
            None => self.remove_exclusion(directory)?,
        }
        if reason.is_none() && !is_written {
            self.transaction.observe_path(TreeId::LIVE, directory, 0)?;
        }
        self.command.directories.insert(directory.clone(), reason);
        Ok(reason)
    }

    /// Returns whether `path` is tracked although it is in an excluded directory, as a file that
    /// git tracks is.
    pub(super) fn is_force_tracked(&self, path: &RelPath) -> Result<bool> {
        let journal = self.transaction.journal;
        Ok(self
            .transaction
            .attribution
            .logged
            .get_write(path)
            .is_some()
            || journal.find_index_entry(TreeId::LIVE, path)?.is_some()
            || journal.is_last_change_deletion(TreeId::LIVE, path)?)
    }

    /// Returns whether nothing that is or was tracked is below the excluded `directory`.
    pub(super) fn can_skip_directory(&self, directory: &RelPath) -> Result<bool> {
        let entry = self
            .transaction
            .journal
            .find_index_entry(TreeId::LIVE, directory)?;
        Ok(entry.is_none())
    }

    /// Returns whether the command may change files in `exclusion`, and notes it if so.
    pub(super) fn admit_untracked_change(&mut self, exclusion: &Exclusion) -> bool {
        let Exclusion { directory, reason } = exclusion;
        let access = &self.command.access;
        let is_declared = access
            .declared_paths
            .iter()
            .any(|path| path.starts_with(directory));
        let is_allowed = match reason {
            ExclusionReason::Cache => true,
            _ if self.command.created_directories.contains(directory) => true,
            _ if reason.is_size_limit() => is_declared && access.may_discard_large_files,
            _ => is_declared,
        };
        if is_allowed {
            let notes = self.transaction.attribution.get_notes(self.command.turn);
            notes.add_untracked_change(directory, *reason);
        }
        is_allowed
    }

    /// Registers a directory that the command has just created or moved to `path`. Returns whether
    /// it is tracked.
    pub(super) fn add_new_directory(&mut self, path: &RelPath) -> Result<bool> {
        let was_tracked = self.command.removed_directories.contains(path);
        if !was_tracked {
            self.command.created_directories.insert(path.clone());
        }
        let reason = self.classify_directory(path, !was_tracked)?;
        self.command.directories.insert(path.clone(), reason);
        match reason {
            Some(reason) => self.exclude_new_directory(path, reason)?,
            None => self.remove_exclusion(path)?,
        }
        Ok(reason.is_none())
    }

    pub(super) fn exclude_new_directory(
        &mut self,
        path: &RelPath,
        reason: ExclusionReason,
    ) -> Result<()> {
        self.command.directories.insert(path.clone(), Some(reason));
        let notes = self.transaction.attribution.get_notes(self.command.turn);
        notes.add_untracked_change(path, reason);
        self.set_exclusion(path, reason)
    }

    /// Forgets the directory that the command has removed or moved from `path`.
    pub(super) fn forget_directory(&mut self, path: &RelPath) -> Result<()> {
        let was_tracked = self.command.directories.remove(path) == Some(None);
        if !self.command.created_directories.remove(path) && was_tracked {
            self.command.removed_directories.insert(path.clone());
        }
        self.remove_exclusion(path)
    }

    /// If `path` can mark its directory as a cache, schedules a check of that directory.
    pub(super) fn check_cache_marker(&mut self, path: &RelPath) {
        if is_cache_marker(path.file_name())
            && let Some(directory) = path.parent()
            && self.command.created_directories.contains(&directory)
        {
            self.command.possible_caches.insert(directory);
        }
    }

    /// Stops tracking the command's own new directories that it has since marked as caches.
    pub(super) fn exclude_new_caches(&mut self) -> Result<()> {
        for directory in std::mem::take(&mut self.command.possible_caches) {
            if self.command.directories.get(&directory) != Some(&None) {
                continue;
            }
            let logged = &self.transaction.attribution.logged;
            let written_paths = logged.list_paths(&directory, None);
            let Some(reason) = self.classify_directory(&directory, true)? else {
                // A marker may still be open, and empty.
                if written_paths
                    .iter()
                    .any(|path| is_cache_marker(path.file_name()))
                {
                    self.command.possible_caches.insert(directory);
                }
                continue;
            };
            let journal = self.transaction.journal;
            for path in written_paths {
                self.transaction.forget_logged_write(&path)?;
            }
            let command = &self.command;
            journal.delete_changes_within(command.turn, command.previous_change, &directory)?;
            journal.delete_index_subtree(TreeId::LIVE, &directory)?;
            let tree_state = self
                .transaction
                .working_copies
                .get_state_mut(TreeId::LIVE)?;
            tree_state
                .touched_paths
                .retain(|path| !path.starts_with(&directory));
            self.exclude_new_directory(&directory, reason)?;
        }
        Ok(())
    }

    /// Records the write of `path`, unless it adds a file beyond the command's budget.
    pub(super) fn record_write(&mut self, path: &RelPath, status: WriterStatus) -> Result<()> {
        let is_addition = self
            .transaction
            .journal
            .find_index_entry(TreeId::LIVE, path)?
            .is_none();
        if is_addition
            && let Ok(Some(stat)) = self.root.stat_path(path)
            && stat.kind == FileKind::File
        {
            let patterns = &self.transaction.configuration.patterns;
            if self.command.added_bytes > patterns.max_stored_bytes
                && self.transaction.is_ignored(path)
            {
                // While the write is known, the command may still remove the file.
                if status == WriterStatus::Running && LargeBlobStore::is_large(stat.size) {
                    return Ok(());
                }
                let directory = path.ancestors().last().unwrap_or_else(|| path.clone());
                let reason = ExclusionReason::LargeDirectory;
                return self
                    .transaction
                    .abandon_logged_write(path, &directory, reason);
            }
            self.command.added_bytes += stat.size;
        }
        self.transaction.flush_logged_write(path, status)
    }

    pub(super) fn get_known_exclusion(&self, path: &RelPath) -> Result<Option<ExclusionReason>> {
        let tree_state = self.transaction.working_copies.get_state(TreeId::LIVE)?;
        Ok(tree_state.exclusions.get(path).copied())
    }

    fn classify_directory(
        &self,
        directory: &RelPath,
        may_be_cache: bool,
    ) -> Result<Option<ExclusionReason>> {
        let patterns = &self.transaction.configuration.patterns;
        if let Some(reason) = patterns.find_exclusion_by_path(directory) {
            return Ok(Some(reason));
        }
        let is_cache = may_be_cache
            && patterns
                .is_cache(self.root, directory)
                .with_path(directory)?;
        Ok(is_cache.then_some(ExclusionReason::Cache))
    }

    fn set_exclusion(&mut self, path: &RelPath, reason: ExclusionReason) -> Result<()> {
        let tree_state = self
            .transaction
            .working_copies
            .get_state_mut(TreeId::LIVE)?;
        if tree_state.exclusions.insert(path.clone(), reason) != Some(reason) {
            self.transaction
                .journal
                .put_exclusion(TreeId::LIVE, path, reason)?;
        }
        Ok(())
    }

    pub(super) fn remove_exclusion(&mut self, path: &RelPath) -> Result<()> {
        let tree_state = self
            .transaction
            .working_copies
            .get_state_mut(TreeId::LIVE)?;
        if tree_state.exclusions.remove(path).is_some() {
            self.transaction
                .journal
                .delete_exclusion(TreeId::LIVE, path)?;
        }
        Ok(())
    }
}

/// Returns whether `path` has a name that history never records.
pub(super) fn has_reserved_name(path: &RelPath) -> bool {
    path.components()
        .any(|name| name == FINDER_FILE_NAME || name == TEMPORARY_NAME)
}
