//! A command's complete write log.
//!
//! The caller passes each operation of the command to [`CommandLog::log_operation`] before it
//! happens. Under the history's lock, that call:
//!
//! 1. records any earlier change of the affected paths, so that the index has their old states,
//!    and syncs those that are not durable yet (`capture`);
//! 2. commits the paths to the journal, so that recovery finds them;
//! 3. lets the operation happen, and keeps its result in memory as a `LoggedWrite` (`apply`).
//!
//! The writes enter the journal in batches, or when anyone reads their paths. No step depends on
//! the size of the workspace, except the search for the other names of a hard link.

mod apply;
mod capture;
mod hard_links;
mod operation;
mod rename;
mod tracking;

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use self::hard_links::HardLinkIndex;
pub use self::operation::{FileOperation, FileTarget, OperationStatus, WriteDenial, WriteVerdict};
use crate::attribution::{CommandId, LoggedCommand};
use crate::capacity::release_reserve_if_disk_is_full;
use crate::disk::Root;
use crate::error::Result;
use crate::exclusion::ExclusionReason;
use crate::git::find_git_directory;
use crate::history::History;
use crate::journal::{ChangeId, EntryId, JournalEntry, TreeId};
use crate::path::{PathSet, RelPath};
use crate::scan::scan_frozen;
use crate::state::{Transaction, WriterStatus};

/// Writes are recorded once the command has been idle for this long. Like the other intervals
/// here, it affects only when a file is read, and not whose change it is.
const IDLE_INTERVAL: Duration = Duration::from_millis(10);
/// How often files that are still open are checked.
const POLL_INTERVAL: Duration = Duration::from_millis(100);
/// A path's rewrites are recorded at doubling intervals up to this one, so that a server's log
/// does not fill the quota with versions.
const MAX_REWRITE_INTERVAL: Duration = Duration::from_mins(30);
/// A busy command's writes are recorded after this many operations, which bounds its watches.
const MAX_BATCH_OPERATIONS: usize = 512;

/// What a command may write that history could not restore.
#[derive(Default)]
pub struct UntrackedAccess {
    /// The paths in the command's `writes`.
    pub declared_paths: Vec<RelPath>,
    /// Whether a declared path may be changed even if it is too large to store.
    pub may_discard_large_files: bool,
}

/// The log of one running command in the live tree. Dropping it has the effect of
/// [`CommandLog::finish`].
pub struct CommandLog {
    history: History,
    command: CommandState,
    /// The git directories that have been scanned for this command.
    scanned_git_directories: HashSet<RelPath>,
    /// For each recorded path, when it may next be recorded, and the interval before that.
    rewrite_schedule: HashMap<RelPath, (Instant, Duration)>,
    batch_operation_count: usize,
    has_unrecorded_writes: bool,
    has_finished: bool,
}

/// What history has learned about one command.
pub(crate) struct CommandState {
    id: CommandId,
    turn: EntryId,
    access: UntrackedAccess,
    /// The command's changes have higher ids than this.
    previous_change: ChangeId,
    /// The directories that have been examined, each with the reason if it is excluded.
    directories: HashMap<RelPath, Option<ExclusionReason>>,
    created_directories: HashSet<RelPath>,
    /// The tracked directories that the command has removed. These cannot come back as caches.
    removed_directories: HashSet<RelPath>,
    /// New directories that may have become caches since they were created.
    possible_caches: HashSet<RelPath>,
    hard_links: HardLinkIndex,
    /// The size of the old content that has been read for this command.
    captured_bytes: u64,
    /// The value of `captured_bytes` at the last check of the quota.
    checked_bytes: u64,
    /// The size of the files that the command has added.
    added_bytes: u64,
    sync_count: usize,
}

/// One operation of a command, in progress under the history's lock.
struct Recorder<'a, 'b> {
    transaction: &'a mut Transaction<'b>,
    command: &'a mut CommandState,
    root: &'a Root,
}

impl CommandLog {
    /// Registers a command of `turn`. The caller must pass the result to [`Self::new`], outside the
    /// history's lock.
    pub(crate) fn begin(
        transaction: &mut Transaction,
        turn: &JournalEntry,
        access: UntrackedAccess,
    ) -> Result<CommandState> {
        let previous_change = transaction.journal.get_last_change_id()?;
        // One sync covers the command's start and all indexed content.
        transaction.commit_durably()?;
        let id = transaction.attribution.allocate_command_id();
        let logged = &mut transaction.attribution.logged;
        logged.unsynced_paths.clear();
        let logged_command = LoggedCommand {
            turn: turn.id,
            session: turn.session.clone(),
        };
        logged.commands.insert(id, logged_command);
        Ok(CommandState {
            id,
            turn: turn.id,
            access,
            previous_change,
            directories: HashMap::new(),
            created_directories: HashSet::new(),
            removed_directories: HashSet::new(),
            possible_caches: HashSet::new(),
            hard_links: HardLinkIndex::default(),
            captured_bytes: 0,
            checked_bytes: 0,
            added_bytes: 0,
            sync_count: 0,
        })
    }

    pub(crate) fn new(history: History, command: CommandState) -> Self {
        Self {
            history,
            command,
            scanned_git_directories: HashSet::new(),
            rewrite_schedule: HashMap::new(),
            batch_operation_count: 0,
            has_unrecorded_writes: false,
            has_finished: false,
        }
    }

    /// Saves what `operation` would destroy, and then calls `perform`, at most once. An error
    /// before that call means that the operation must fail.
    pub fn log_operation(
        &mut self,
        operation: &FileOperation,
        perform: impl FnOnce() -> OperationStatus,
    ) -> Result<WriteVerdict> {
        if self.batch_operation_count >= MAX_BATCH_OPERATIONS {
            // An error must not stop a command that is about to free space. `finish` reports it.
            let _ = self.record_closed_writes();
        }
        self.batch_operation_count += 1;
        self.has_unrecorded_writes = true;
        self.scan_git_directories(operation)?;
        run_recorder(&self.history, &mut self.command, |recorder| {
            recorder.log_operation(operation, perform)
        })
    }

    /// Returns how long the caller may wait for an operation before it must call
    /// [`Self::record_closed_writes`].
    pub fn get_idle_timeout(&self) -> Option<Duration> {
        if self.batch_operation_count > 0 {
            return Some(IDLE_INTERVAL);
        }
        self.has_unrecorded_writes.then_some(POLL_INTERVAL)
    }

    /// Records the writes whose files have been closed, so that a later write by someone else is a
    /// separate change.
    pub fn record_closed_writes(&mut self) -> Result<()> {
        self.batch_operation_count = 0;
        let schedule = &mut self.rewrite_schedule;
        let now = Instant::now();
        self.has_unrecorded_writes = run_recorder(&self.history, &mut self.command, |recorder| {
            recorder
                .transaction
                .attribution
                .logged
                .watcher
                .read_events();
            recorder.exclude_new_caches()?;
            for path in recorder.list_written_paths() {
                let is_due = schedule.get(&path).is_none_or(|(time, _)| *time <= now);
                if !is_due || !recorder.is_closed(&path)? {
                    continue;
                }
                recorder.record_write(&path, WriterStatus::Running)?;
                let (time, interval) = schedule.entry(path).or_insert((now, IDLE_INTERVAL));
                *interval = (*interval * 2).min(MAX_REWRITE_INTERVAL);
                *time = now + *interval;
            }
            Ok(!recorder.list_written_paths().is_empty())
        })?;
        Ok(())
    }

    /// Records the remaining writes. All processes of the command must have exited.
    pub fn finish(mut self) -> Result<()> {
        self.finish_in_place()
    }

    fn finish_in_place(&mut self) -> Result<()> {
        self.has_finished = true;
        let id = self.command.id;
        release_reserve_if_disk_is_full(&self.history);
        self.history.get_live_root()?.restore_owner_access();
        let result = run_recorder(&self.history, &mut self.command, |recorder| {
            recorder.exclude_new_caches()?;
            for path in recorder.list_written_paths() {
                let logged = &recorder.transaction.attribution.logged;
                let is_shared = logged
                    .get_write(&path)
                    .is_some_and(|write| write.commands != [id]);
                let status = if is_shared {
                    WriterStatus::Running
                } else {
                    WriterStatus::Exited
                };
                recorder.record_write(&path, status)?;
            }
            recorder.transaction.record_lost_writes()
        });

        // After a failure, the journal still lists the unrecorded paths, as it does after a crash.
        let logged = &mut self.history.lock_state().attribution.logged;
        for path in logged.list_paths(&RelPath::default(), Some(id)) {
            logged.remove_writer(&path, id);
            if logged
                .get_write(&path)
                .is_some_and(|write| write.commands.is_empty())
            {
                logged.remove_write(&path);
            }
        }
        logged.commands.remove(&id);
        result
    }

    /// Scans a git directory before the command first changes it. To undo a change there, history
    /// needs the refs and objects that the command did not write.
    fn scan_git_directories(&mut self, operation: &FileOperation) -> Result<()> {
        for path in operation.list_paths() {
            if let Some(directory) = find_git_directory(path)
                && !self.scanned_git_directories.contains(&directory)
            {
                if !self.command.is_new_or_excluded(&directory) {
                    scan_frozen(
                        &self.history,
                        TreeId::LIVE,
                        &PathSet(vec![directory.clone()]),
                    )?;
                }
                self.scanned_git_directories.insert(directory);
            }
        }
        Ok(())
    }
}

impl Drop for CommandLog {
    fn drop(&mut self) {
        if !self.has_finished {
            let _ = self.finish_in_place();
        }
    }
}

impl CommandState {
    fn is_new_or_excluded(&self, directory: &RelPath) -> bool {
        directory.self_and_ancestors().any(|ancestor| {
            self.created_directories.contains(&ancestor)
                || matches!(self.directories.get(&ancestor), Some(Some(_)))
        })
    }
}

impl FileOperation {
    fn list_paths(&self) -> impl Iterator<Item = &RelPath> {
        let paths = match self {
            Self::CreateFile(path) | Self::CreateEntry(path) | Self::Remove(path) => {
                [Some(path), None]
            }
            Self::Open(file) | Self::SetMetadata { file, .. } => [file.path.as_ref(), None],
            Self::Link { file, to } => [file.path.as_ref(), to.as_ref()],
            Self::Rename { from, to, .. } => [from.as_ref(), to.as_ref()],
        };
        paths.into_iter().flatten()
    }
}

fn run_recorder<T>(
    history: &History,
    command: &mut CommandState,
    body: impl FnOnce(&mut Recorder) -> Result<T>,
) -> Result<T> {
    let root = history.get_live_root()?;
    let result = history.transact(|transaction| {
        body(&mut Recorder {
            transaction,
            command,
            root,
        })
    });
    if result.is_err() {
        // The rollback may have removed the directories' index entries.
        command.directories.retain(|_, reason| reason.is_some());
    }
    result
}

impl Recorder<'_, '_> {
    fn list_written_paths(&self) -> Vec<RelPath> {
        let logged = &self.transaction.attribution.logged;
        logged.list_paths(&RelPath::default(), Some(self.command.id))
    }

    fn is_closed(&mut self, path: &RelPath) -> Result<bool> {
        match self.transaction.attribution.logged.get_write(path).cloned() {
            Some(write) => self.transaction.is_write_closed(path, &write),
            None => Ok(true),
        }
    }
}
