//! Lets an operation on one file happen, and notes its result.

use super::capture::{Refusal, Tracking};
use super::{FileOperation, FileTarget, OperationStatus, Recorder, WriteVerdict};
use crate::attribution::{LoggedWrite, WriteResult};
use crate::disk::{OpenState, WatchId};
use crate::exclusion::ExclusionReason;
use crate::file_state::{FileKind, FileState};
use crate::journal::TreeId;
use crate::path::RelPath;
use crate::stat::Stat;
use crate::state::WriterStatus;

const OWNER_READ: u32 = 0o400;
const OWNER_READ_AND_SEARCH: u32 = 0o500;

type Result<T> = std::result::Result<T, Refusal>;

/// Performs the operation.
pub(super) trait Perform: FnOnce() -> OperationStatus {}

impl<F: FnOnce() -> OperationStatus> Perform for F {}

impl Recorder<'_, '_> {
    pub(super) fn log_operation(
        &mut self,
        operation: &FileOperation,
        perform: impl Perform,
    ) -> crate::Result<WriteVerdict> {
        match self.dispatch_operation(operation, perform) {
            Ok(verdict) => Ok(verdict),
            Err(Refusal::Denied(denial)) => Ok(WriteVerdict::Denied(denial)),
            Err(Refusal::Failed(error)) => Err(error),
        }
    }

    fn dispatch_operation(
        &mut self,
        operation: &FileOperation,
        perform: impl Perform,
    ) -> Result<WriteVerdict> {
        if let Some(directory) = self.find_skippable_cache(operation)? {
            return Ok(WriteVerdict::SkipDirectory(directory));
        }
        match operation {
            FileOperation::CreateFile(path) => self.create_file(path, perform)?,
            FileOperation::CreateEntry(path) => self.create_entry(path, perform)?,
            FileOperation::Open(file) => self.open_file(file, perform)?,
            FileOperation::SetMetadata { file, mode } => self.set_metadata(file, *mode, perform)?,
            FileOperation::Remove(path) => self.remove_entry(path, perform)?,
            FileOperation::Link { file, to } => self.link_file(file, to.as_ref(), perform)?,
            FileOperation::Rename {
                from,
                to,
                is_exchange,
            } => self.rename_entry([from.as_ref(), to.as_ref()], *is_exchange, perform)?,
        }
        Ok(WriteVerdict::Performed)
    }

    /// Returns the cache in which `operation` creates or removes an entry, if it can be skipped.
    fn find_skippable_cache(&mut self, operation: &FileOperation) -> Result<Option<RelPath>> {
        use FileOperation::{CreateEntry, CreateFile, Remove};
        let (CreateFile(path) | CreateEntry(path) | Remove(path)) = operation else {
            return Ok(None);
        };
        if let Some(exclusion) = self.find_exclusion(path)?
            && exclusion.reason == ExclusionReason::Cache
            && exclusion.directory != *path
            && self.can_skip_directory(&exclusion.directory)?
            && self.admit_untracked_change(&exclusion)
        {
            return Ok(Some(exclusion.directory));
        }
        Ok(None)
    }

    fn create_file(&mut self, path: &RelPath, perform: impl Perform) -> Result<()> {
        let paths = self.capture_if_tracked(path)?;
        if !self.perform_operation(&paths, perform)? || paths.is_empty() {
            return Ok(());
        }
        let watch = self.watch_file(path).map(|(watch, _)| watch);
        let stat = self.root.stat_path(path);
        let watcher = &mut self.transaction.attribution.logged.watcher;
        if let Some(watch) = watch {
            watcher.count_open(watch);
            // The command does not have its descriptor yet, so any content is someone else's.
            if matches!(stat, Ok(Some(stat)) if stat.size > 0) {
                watcher.mark_unreliable(watch);
            }
        }
        if let Ok(Some(stat)) = stat {
            self.insert_own_write(path, describe_written_file(&stat, watch));
        }
        self.release_watches(watch);
        Ok(())
    }

    fn create_entry(&mut self, path: &RelPath, perform: impl Perform) -> Result<()> {
        let paths = self.capture_if_tracked(path)?;
        if self.perform_operation(&paths, perform)? && !paths.is_empty() {
            self.add_unknown_entry(path, false)?;
        }
        Ok(())
    }

    fn open_file(&mut self, file: &FileTarget, perform: impl Perform) -> Result<()> {
        let paths = self.list_tracked_names(file)?;
        // An earlier write's counts must not carry over to this one.
        let logged = &self.transaction.attribution.logged;
        if paths.iter().any(|path| logged.get_write(path).is_some()) {
            self.capture_paths(&paths)?;
        }
        // The watch precedes the capture, so that no save falls between them unnoticed.
        let mut watches = Vec::new();
        for path in &paths {
            if let Some((watch, is_new)) = self.watch_file(path) {
                if is_new && self.root.get_open_state(path) == OpenState::Open {
                    self.transaction
                        .attribution
                        .logged
                        .watcher
                        .mark_unreliable(watch);
                }
                watches.push(watch);
            }
        }
        let result = self.open_watched_file(file, &paths, watches.first().copied(), perform);
        self.release_watches(watches);
        result
    }

    fn open_watched_file(
        &mut self,
        file: &FileTarget,
        paths: &[RelPath],
        watch: Option<WatchId>,
        perform: impl Perform,
    ) -> Result<()> {
        self.capture_paths(paths)?;
        if !self.perform_operation(paths, perform)? {
            return Ok(());
        }
        let watcher = &mut self.transaction.attribution.logged.watcher;
        let is_still_open = watcher.read_counts(watch).has_open_writer();
        if let Some(watch) = watch {
            watcher.count_open(watch);
        }
        for path in paths {
            let Some(stat) = self.root.stat_path(path)? else {
                continue;
            };
            let mut write = self.get_current_write(path)?;
            if !is_still_open {
                write.commands = vec![self.command.id];
            }
            // Opening a file can move it to another layer of an overlay, with a new inode number.
            let was_replaced = stat.inode != file.inode && !self.is_watched_by(path, watch);
            write.is_unsure |= was_replaced;
            write.result = describe_written_file(&stat, watch);
            self.insert_write(path, write);
        }
        Ok(())
    }

    fn set_metadata(
        &mut self,
        file: &FileTarget,
        mode: Option<u32>,
        perform: impl Perform,
    ) -> Result<()> {
        let paths = self.list_tracked_names(file)?;
        self.capture_paths(&paths)?;
        for path in &paths {
            self.flush_before_losing_access(path, mode)?;
        }
        if !self.perform_operation(&paths, perform)? {
            return Ok(());
        }
        for path in &paths {
            let Some(stat) = self.root.stat_path(path)? else {
                continue;
            };
            let mut write = self.get_current_write(path)?;
            match &mut write.result {
                WriteResult::Written { mode, .. } => *mode = stat.mode,
                WriteResult::Known(Some(state)) if state.kind != FileKind::Symlink => {
                    state.mode = stat.mode;
                    if mode.is_none() && state.kind == FileKind::File {
                        state.attributes = self.root.read_attributes(path);
                    }
                }
                WriteResult::Known(_) => {}
            }
            self.insert_write(path, write);
        }
        Ok(())
    }

    /// Records the writes at and below `path` if `new_mode` would make them unreadable.
    fn flush_before_losing_access(&mut self, path: &RelPath, new_mode: Option<u32>) -> Result<()> {
        let required_bits = match self.root.stat_path(path)? {
            Some(stat) if stat.kind == FileKind::Directory => OWNER_READ_AND_SEARCH,
            _ => OWNER_READ,
        };
        if new_mode.is_some_and(|mode| mode & required_bits != required_bits) {
            for written_path in self.transaction.attribution.logged.list_paths(path, None) {
                self.transaction
                    .flush_logged_write(&written_path, WriterStatus::Running)?;
            }
        }
        Ok(())
    }

    fn remove_entry(&mut self, path: &RelPath, perform: impl Perform) -> Result<()> {
        let paths = self.capture_if_tracked(path)?;
        if self.perform_operation(&paths, perform)? {
            self.forget_directory(path)?;
            for path in &paths {
                self.insert_own_write(path, WriteResult::Known(None));
            }
        }
        Ok(())
    }

    fn link_file(
        &mut self,
        file: &FileTarget,
        to: Option<&RelPath>,
        perform: impl Perform,
    ) -> Result<()> {
        let mut source = None;
        if let Some(path) = &file.path
            && self
                .root
                .stat_path(path)?
                .is_some_and(|stat| stat.inode == file.inode)
        {
            self.command.hard_links.insert(file.inode, path);
            source = self.capture_if_tracked(path)?.pop();
        }
        let paths = match to {
            Some(to) => self.capture_if_tracked(to)?,
            None => Vec::new(),
        };
        if !self.perform_operation(&paths, perform)? {
            return Ok(());
        }
        for path in &paths {
            match &source {
                Some(source) => {
                    let write = self.get_current_write(source)?;
                    self.add_moved_entry(path, write)?;
                }
                None => self.add_unknown_entry(path, false)?,
            }
        }
        Ok(())
    }

    /// Returns `path` after capturing it, or nothing if it is not tracked.
    fn capture_if_tracked(&mut self, path: &RelPath) -> Result<Vec<RelPath>> {
        let paths = match self.check_tracking(path)? {
            Tracking::Tracked => vec![path.clone()],
            Tracking::Untracked(_) => Vec::new(),
        };
        self.capture_paths(&paths)?;
        Ok(paths)
    }

    fn list_tracked_names(&mut self, file: &FileTarget) -> Result<Vec<RelPath>> {
        let mut names = Vec::new();
        if let Some(path) = &file.path
            && self.root.stat_path(path)?.is_some()
        {
            names.push(path.clone());
        }
        if file.link_count > 1 || names.is_empty() {
            let tree_state = self.transaction.working_copies.get_state(TreeId::LIVE)?;
            let is_cache =
                |path: &RelPath| tree_state.exclusions.get(path) == Some(&ExclusionReason::Cache);
            let hard_links = &mut self.command.hard_links;
            names.extend(hard_links.list_paths(self.root, file.inode, is_cache));
            names.sort_unstable();
            names.dedup();
        }
        let mut tracked_names = Vec::new();
        for name in names {
            if let Tracking::Tracked = self.check_tracking(&name)? {
                tracked_names.push(name);
            }
        }
        Ok(tracked_names)
    }

    /// Commits that the captured `paths` are about to change, and calls `perform`. Returns whether
    /// the operation succeeded.
    pub(super) fn perform_operation(
        &mut self,
        paths: &[RelPath],
        perform: impl Perform,
    ) -> Result<bool> {
        let journal = self.transaction.journal;
        if !paths.is_empty() {
            for path in paths {
                journal.insert_logged_write(path, self.command.turn)?;
            }
            self.transaction.finish_external_entries()?;
            self.transaction.commit_without_sync()?;
        }
        let status = perform();
        for path in paths {
            let logged = &mut self.transaction.attribution.logged;
            match status {
                OperationStatus::Succeeded => {}
                // With only its row in the journal, any change of the path is unsure.
                OperationStatus::Unknown => drop(logged.remove_write(path)),
                OperationStatus::Failed if logged.get_write(path).is_some() => {}
                OperationStatus::Failed => journal.delete_logged_writes(path)?,
            }
        }
        Ok(status == OperationStatus::Succeeded)
    }

    /// Describes the captured `path` as a write in which this command takes part.
    pub(super) fn get_current_write(&self, path: &RelPath) -> Result<LoggedWrite> {
        let id = self.command.id;
        if let Some(mut write) = self.transaction.attribution.logged.get_write(path).cloned() {
            write.commands.retain(|command| *command != id);
            write.commands.push(id);
            return Ok(write);
        }
        let state = self
            .transaction
            .journal
            .get_file_state(TreeId::LIVE, path)?;
        Ok(self.build_own_write(WriteResult::Known(state)))
    }

    /// Notes that `write`, which described another name of the entry, now describes `path`.
    pub(super) fn add_moved_entry(&mut self, path: &RelPath, write: LoggedWrite) -> Result<()> {
        // An open file's closes are counted through its directory too.
        let mut watch = None;
        if write.get_watch().is_some() {
            watch = self.watch_file(path).map(|(watch, _)| watch);
        }
        self.insert_write(path, write);
        self.release_watches(watch);
        if let Some(stat) = self.root.stat_path(path)? {
            self.command.hard_links.insert(stat.inode, path);
        }
        Ok(())
    }

    /// Notes the entry that has appeared at `path`, and whose state history does not know.
    pub(super) fn add_unknown_entry(&mut self, path: &RelPath, is_unsure: bool) -> Result<()> {
        let result = match self.root.stat_path(path)? {
            // History does not track sockets and FIFOs.
            None => WriteResult::Known(None),
            Some(stat) if stat.kind == FileKind::Directory => {
                if !self.add_new_directory(path)? {
                    return self.discard_destination(path);
                }
                WriteResult::Known(Some(FileState::directory(stat.mode)))
            }
            Some(stat) if stat.kind == FileKind::Symlink => {
                let large_blobs = self.transaction.large_blobs;
                let mut observed = self.root.read_file_state(path, None, large_blobs)?;
                self.transaction.store_content(&mut observed)?;
                WriteResult::Known(observed.state)
            }
            Some(stat) => {
                self.command.hard_links.insert(stat.inode, path);
                let watch = self.watch_file(path);
                // The command opened the file under a name that was not logged.
                if let Some((watch, true)) = watch
                    && self.root.get_open_state(path) == OpenState::Open
                {
                    self.transaction
                        .attribution
                        .logged
                        .watcher
                        .count_open(watch);
                }
                describe_written_file(&stat, watch.map(|(watch, _)| watch))
            }
        };
        let mut write = self.build_own_write(result);
        write.is_unsure = is_unsure;
        let watch = write.get_watch();
        self.insert_write(path, write);
        self.release_watches(watch);
        Ok(())
    }

    /// Notes that `path` now holds nothing that history tracks.
    pub(super) fn discard_destination(&mut self, path: &RelPath) -> Result<()> {
        self.insert_own_write(path, WriteResult::Known(None));
        self.transaction
            .flush_logged_write(path, WriterStatus::Running)?;
        // A scan would take a touched path in an excluded directory for a force-tracked one.
        let tree_state = self
            .transaction
            .working_copies
            .get_state_mut(TreeId::LIVE)?;
        tree_state.touched_paths.remove(path);
        Ok(())
    }

    pub(super) fn insert_own_write(&mut self, path: &RelPath, result: WriteResult) {
        self.insert_write(path, self.build_own_write(result));
    }

    fn insert_write(&mut self, path: &RelPath, write: LoggedWrite) {
        self.check_cache_marker(path);
        self.transaction
            .attribution
            .logged
            .insert_write(path.clone(), write);
    }

    fn build_own_write(&self, result: WriteResult) -> LoggedWrite {
        LoggedWrite {
            commands: vec![self.command.id],
            result,
            is_unsure: false,
        }
    }

    fn watch_file(&mut self, path: &RelPath) -> Option<(WatchId, bool)> {
        self.transaction
            .attribution
            .logged
            .watcher
            .watch_file(self.root, path)
    }

    fn is_watched_by(&mut self, path: &RelPath, watch: Option<WatchId>) -> bool {
        let current_watch = self.watch_file(path).map(|(watch, _)| watch);
        self.release_watches(current_watch);
        current_watch == watch
    }

    pub(super) fn release_watches(&mut self, watches: impl IntoIterator<Item = WatchId>) {
        for watch in watches {
            self.transaction.attribution.logged.release_watch(watch);
        }
    }
}

fn describe_written_file(stat: &Stat, watch: Option<WatchId>) -> WriteResult {
    WriteResult::Written {
        inode: stat.inode,
        mode: stat.mode,
        watch,
    }
}
