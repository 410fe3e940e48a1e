//! The state that the history's lock protects, and the transactions that change it.
//!
//! A change enters the journal in one of two ways: `observe` records what someone else wrote, and
//! `write` logs and applies Ara's own edits.

mod logged;
mod observe;
mod pending;
mod write;

use std::collections::HashSet;
use std::sync::Arc;

use ara_proto::TransactionId;
use ara_proto::change::TransactionKind;
use ara_proto::method::work::TurnState;

pub(crate) use self::logged::WriterStatus;
pub(crate) use self::observe::Observation;
use crate::attribution::Attribution;
use crate::disk::Root;
use crate::error::Result;
use crate::exclusion::ExcludedPath;
use crate::git::ignore::IgnoredFileCache;
use crate::git::{BlobAccess, is_repack_edit};
use crate::journal::{
    ChangeState, EntryId, Journal, JournalEntry, JournalTransaction, PathChange, TreeId,
};
use crate::path::RelPath;
use crate::quota::{PruneState, check_free_space};
use crate::review::{self, NetChange, OverlapCache, build_outline};
use crate::settings::Settings;
use crate::store::{BlobCache, BlobStore, LargeBlobStore};
use crate::walk::TrackingPatterns;
use crate::working_copy::{WorkingCopies, WorkingCopy};

/// The number of paths that a transaction's summary lists.
const MAX_SUMMARY_PATHS: usize = 10;

/// The settings, and the patterns that were compiled from them.
pub(crate) struct Configuration {
    pub settings: Settings,
    pub patterns: Arc<TrackingPatterns>,
}

impl Configuration {
    pub fn new(settings: Settings, root: &Root) -> Result<Self> {
        let patterns = Arc::new(TrackingPatterns::new(&settings, root)?);
        Ok(Self { settings, patterns })
    }
}

/// The work that a failure or a crash may have left unfinished.
#[derive(Default)]
pub(crate) struct RecoveryState {
    /// The running entries that a `Turn` value owns.
    pub open_turns: HashSet<EntryId>,
    /// The journal may have running entries that are not in `open_turns`.
    pub has_orphaned_turns: bool,
    /// The journal may have pending changes. They are rolled back before any other transaction.
    has_pending_writes: bool,
}

impl RecoveryState {
    /// Schedules a full check, for a journal that another process wrote.
    pub fn assume_crash(&mut self) {
        self.has_pending_writes = true;
    }

    pub fn needs_recovery(&self) -> bool {
        self.has_orphaned_turns || self.has_pending_writes
    }
}

/// The components that share the lock. The journal and the blob store are reachable only through
/// [`State::transact`].
pub(crate) struct State {
    journal: Journal,
    large_blobs: LargeBlobStore,
    blob_cache: BlobCache,
    overlaps: OverlapCache,
    ignored_files: IgnoredFileCache,
    pub configuration: Configuration,
    pub working_copies: WorkingCopies,
    pub attribution: Attribution,
    pub pruning: PruneState,
    pub recovery: RecoveryState,
}

/// An open journal transaction, with access to the other components.
///
/// A rollback affects only the journal and the files of pending writes, not the in-memory state.
pub(crate) struct Transaction<'a> {
    journal_transaction: &'a JournalTransaction<'a>,
    /// The entries that collect the external edits detected in this transaction, one per tree.
    external_entries: &'a mut Vec<JournalEntry>,
    blob_cache: &'a mut BlobCache,
    ignored_files: &'a mut IgnoredFileCache,
    pub journal: &'a Journal,
    pub large_blobs: &'a LargeBlobStore,
    pub overlaps: &'a mut OverlapCache,
    pub configuration: &'a mut Configuration,
    pub working_copies: &'a mut WorkingCopies,
    pub attribution: &'a mut Attribution,
    pub pruning: &'a mut PruneState,
    pub recovery: &'a mut RecoveryState,
}

impl State {
    pub fn new(
        journal: Journal,
        large_blobs: LargeBlobStore,
        live: Arc<WorkingCopy>,
        settings: Settings,
    ) -> Result<Self> {
        Ok(Self {
            journal,
            large_blobs,
            blob_cache: BlobCache::default(),
            overlaps: OverlapCache::default(),
            ignored_files: IgnoredFileCache::default(),
            configuration: Configuration::new(settings, live.get_root()?)?,
            working_copies: WorkingCopies::new(live),
            attribution: Attribution::default(),
            pruning: PruneState::default(),
            recovery: RecoveryState::default(),
        })
    }

    /// Runs `body` in a transaction, and commits if it succeeds. If it fails after it has started
    /// to write files, they are restored: immediately if possible, or else before the next
    /// transaction.
    pub fn transact<T>(&mut self, body: impl FnOnce(&mut Transaction) -> Result<T>) -> Result<T> {
        self.rollback_pending_writes()?;
        let result = self.run_transaction(body);
        // The error from `body` takes precedence, and the next transaction retries the rollback.
        let _ = self.rollback_pending_writes();
        result
    }

    fn rollback_pending_writes(&mut self) -> Result<()> {
        if !self.recovery.has_pending_writes {
            return Ok(());
        }
        self.run_transaction(pending::rollback_pending_writes)
    }

    fn run_transaction<T>(
        &mut self,
        body: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        let journal_transaction = self.journal.begin()?;
        self.attribution.late_changes.clear();
        let mut transaction = Transaction {
            journal_transaction: &journal_transaction,
            external_entries: &mut Vec::new(),
            blob_cache: &mut self.blob_cache,
            ignored_files: &mut self.ignored_files,
            journal: &self.journal,
            large_blobs: &self.large_blobs,
            overlaps: &mut self.overlaps,
            configuration: &mut self.configuration,
            working_copies: &mut self.working_copies,
            attribution: &mut self.attribution,
            pruning: &mut self.pruning,
            recovery: &mut self.recovery,
        };
        let value = body(&mut transaction)?;
        transaction.finish_external_entries()?;
        journal_transaction.commit()?;
        self.recovery.has_pending_writes = false;
        Ok(value)
    }
}

impl Transaction<'_> {
    /// Returns a handle to the same transaction with a shorter lifetime.
    pub fn reborrow(&mut self) -> Transaction<'_> {
        Transaction {
            journal_transaction: self.journal_transaction,
            external_entries: self.external_entries,
            blob_cache: self.blob_cache,
            ignored_files: self.ignored_files,
            journal: self.journal,
            large_blobs: self.large_blobs,
            overlaps: self.overlaps,
            configuration: self.configuration,
            working_copies: self.working_copies,
            attribution: self.attribution,
            pruning: self.pruning,
            recovery: self.recovery,
        }
    }

    /// Commits and syncs everything so far. A later failure rolls back only what follows.
    pub fn commit_durably(&self) -> Result<()> {
        Ok(self.journal_transaction.commit_durably()?)
    }

    /// Commits everything so far, so that it survives a killed process.
    pub fn commit_without_sync(&self) -> Result<()> {
        Ok(self.journal_transaction.commit_without_sync()?)
    }

    /// Returns whether git ignores the file `path` in the live tree.
    pub fn is_ignored(&mut self, path: &RelPath) -> bool {
        let Ok(root) = self.working_copies.live.get_root() else {
            return false;
        };
        let outer_ignores = &self.configuration.patterns.outer_ignores;
        let result = self.ignored_files.is_ignored(root, outer_ignores, path);
        self.ignored_files.end_batch();
        matches!(result, Ok(true))
    }

    pub fn blobs(&mut self) -> BlobStore<'_> {
        BlobStore {
            journal: self.journal,
            large: self.large_blobs,
            cache: self.blob_cache,
        }
    }

    /// Returns the overlap cache together with the blob store that its queries read.
    pub fn overlaps_and_blobs(&mut self) -> (&mut OverlapCache, BlobStore<'_>) {
        let blobs = BlobStore {
            journal: self.journal,
            large: self.large_blobs,
            cache: self.blob_cache,
        };
        (self.overlaps, blobs)
    }

    pub fn list_excluded_paths(&self, tree: TreeId) -> Result<Vec<ExcludedPath>> {
        Ok(self.working_copies.get_state(tree)?.list_excluded_paths())
    }

    /// Returns the size of the journal and the large blobs, in bytes.
    pub fn get_history_size(&self) -> Result<u64> {
        Ok(self.journal.get_used_bytes()? + self.large_blobs.get_total_bytes()?)
    }

    /// Like [`Self::check_strict_capacity`], but during an overflow allows what fits within its
    /// limit and on the disk.
    pub fn check_capacity(&mut self, additional_bytes: u64) -> Result<()> {
        if let Some(overflow) = self.pruning.overflow
            && self.get_history_size()? + additional_bytes <= overflow.limit_bytes
            && self.large_blobs.has_space_for(additional_bytes)
        {
            return Ok(());
        }
        self.check_strict_capacity(additional_bytes)
    }

    /// Fails if storing `additional_bytes` would exceed the quota or leave too little free space.
    pub fn check_strict_capacity(&mut self, additional_bytes: u64) -> Result<()> {
        let used_bytes = self.get_history_size()?;
        let settings = &self.configuration.settings;
        self.pruning
            .check_quota(self.journal, settings, used_bytes, additional_bytes)?;
        let live_directory = &self.working_copies.live.get_root()?.path;
        for directory in [self.large_blobs.get_directory(), live_directory] {
            check_free_space(directory, settings.min_free_bytes, additional_bytes)?;
        }
        Ok(())
    }

    /// Returns the net effect of `changes` on each path.
    pub fn sum_changes(&mut self, changes: Vec<PathChange>) -> Result<Vec<NetChange>> {
        review::sum_path_changes(&mut self.blobs(), changes)
    }

    /// Returns the net effect of `entry` on each path.
    pub fn sum_entry(&mut self, entry: &JournalEntry) -> Result<Vec<NetChange>> {
        review::sum_entry(&mut self.blobs(), entry)
    }

    /// Ends `entry` in `final_state`. An entry with changes gets a transaction id and the next
    /// revision.
    pub fn finish_entry(
        &mut self,
        entry: &JournalEntry,
        final_state: TurnState,
    ) -> Result<JournalEntry> {
        let mut entry = entry.clone();
        entry.state = final_state;
        let changes = self.journal.list_changes(entry.id)?;
        let linked_ref_count = self.journal.count_linked_ref_changes(entry.id)?;
        if !changes.is_empty() || linked_ref_count > 0 || self.is_undo_of_repack(&entry)? {
            let revision = self.journal.get_revision(entry.tree)? + 1;
            entry.transaction = Some((TransactionId::random(), revision));
        }
        self.store_summary(&mut entry, changes)?;
        Ok(entry)
    }

    /// Returns whether `entry` undid a `git gc`. That may write no file, and still pairs with a redo.
    fn is_undo_of_repack(&self, entry: &JournalEntry) -> Result<bool> {
        if entry.kind != Some(TransactionKind::Undo) {
            return Ok(false);
        }
        let changes = self
            .journal
            .list_toggled_changes(entry.id, ChangeState::Undone)?;
        Ok(changes.iter().any(|change| is_repack_edit(&change.edit)))
    }

    /// Stores the finished `entry` again, after changes have been added to it or removed.
    pub fn update_summary(&mut self, entry: &mut JournalEntry) -> Result<()> {
        self.store_summary(entry, self.journal.list_changes(entry.id)?)
    }

    fn store_summary(&mut self, entry: &mut JournalEntry, changes: Vec<PathChange>) -> Result<()> {
        let outline = build_outline(self.sum_changes(changes)?);
        let outline = review::summarize_dependencies(outline, &RelPath::default());
        entry.change_count = outline.len() + self.journal.count_linked_ref_changes(entry.id)?;
        entry.metadata.paths = outline
            .iter()
            .take(MAX_SUMMARY_PATHS)
            .map(|item| item.path().to_string())
            .collect();
        Ok(self.journal.update_outcome(entry)?)
    }

    /// Assigns revisions to the external edits and background writes detected so far. Must precede
    /// any change that depends on them.
    pub fn finish_external_entries(&mut self) -> Result<()> {
        for entry in std::mem::take(self.external_entries) {
            self.journal.update_time_from_changes(entry.id)?;
            self.finish_entry(&entry, TurnState::Done)?;
        }
        self.update_finished_turns()
    }
}

impl BlobAccess for Transaction<'_> {
    fn blobs(&mut self) -> BlobStore<'_> {
        Transaction::blobs(self)
    }
}
