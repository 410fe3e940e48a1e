//! A cloud workspace. Its bundle is the source of truth, and the workspace can be rebuilt from it
//! on any host.

use std::collections::HashSet;

use parking_lot::Mutex;

use super::blobs::receive_blobs;
use super::{Bundle, BundleStore, append_delta, read_log};
use crate::actor::Actor;
use crate::branch_storage::load_branches;
use crate::disk::{PathContext, Root, remove_tree};
use crate::error::{Error, Result};
use crate::exclusion::ExclusionReason;
use crate::file_state::{BlobHash, Edit, FileState, is_directory};
use crate::history::History;
use crate::journal::{IndexEntry, Journal, Row, TreeId};
use crate::path::RelPath;
use crate::recovery::recover_turns;
use crate::review::OverlapCache;
use crate::scan::scan_live_tree;
use crate::stat::StatFingerprint;
use crate::state::Transaction;
use crate::walk::Walker;

/// Keeps a bundle up to date with the workspace that was restored from it.
pub struct BundleSync {
    history: History,
    /// `None` once the bundle may differ from the workspace by more than the unsaved rows.
    remote: Mutex<Option<RemoteState>>,
}

/// What the bundle is known to contain.
struct RemoteState {
    log_length: u64,
    blobs: HashSet<BlobHash>,
}

impl History {
    /// Replaces the files, except for caches, and the journal with those of `bundle`. No turn or
    /// process may be running. Every later change is attributed to `sole_actor`.
    pub fn restore_bundle(
        &self,
        store: &dyn BundleStore,
        bundle: Bundle,
        sole_actor: &Actor,
    ) -> Result<BundleSync> {
        let history_rows = bundle.journal.export_history_rows()?;
        let mut states = bundle.journal.list_live_file_states()?;
        states.extend(history_rows.iter().flat_map(Row::file_states));
        let remote = RemoteState {
            log_length: bundle.log_length,
            blobs: states.iter().map(|state| state.hash).collect(),
        };
        receive_blobs(self, store, states)?;

        let root = self.get_live_root()?;
        scan_live_tree(self)?;
        self.transact(|transaction| {
            remove_differing_paths(transaction, root, &bundle.journal)?;
            checkout_files(transaction, root, &bundle.journal)
        })?;
        *self.shared.live.walker.lock() = Walker::default();
        scan_live_tree(self)?;

        self.transact(|transaction| {
            transaction.journal.replace_history(&history_rows)?;
            transaction.journal.start_tracking_rows()?;
            transaction.working_copies.remove_branches();
            *transaction.overlaps = OverlapCache::default();
            transaction.attribution.scanned.clear();
            transaction.attribution.sole_actor = Some(Actor {
                operation: None,
                ..sole_actor.clone()
            });
            load_branches(self, transaction)
        })?;
        // A turn that was running when its host was lost was never acknowledged, and is rolled
        // back.
        self.lock_state().recovery.assume_crash();
        recover_turns(self)?;
        Ok(BundleSync {
            history: self.clone(),
            remote: Mutex::new(Some(remote)),
        })
    }
}

impl BundleSync {
    /// Appends all unsaved changes to the bundle. After a failure, the workspace must be restored.
    pub fn save(&self, store: &dyn BundleStore) -> Result<()> {
        let history = &self.history;
        let mut remote_guard = self.remote.lock();
        let mut remote = remote_guard.take().ok_or(Error::SyncInvalidated)?;
        let _blob_guard = history.shared.blob_gc_lock.read();
        let rows =
            history.transact(|transaction| Ok(transaction.journal.take_changed_rows()?))?;
        if !rows.is_empty() {
            let mut states: Vec<_> = rows.iter().flat_map(Row::file_states).collect();
            states.retain(|state| remote.blobs.insert(state.hash));
            remote.log_length = append_delta(history, store, remote.log_length, rows, states)?;
        }
        *remote_guard = Some(remote);
        Ok(())
    }

    /// Returns whether [`Self::save`] can still succeed. Does not wait for a save in progress.
    pub fn is_valid(&self) -> bool {
        self.remote.try_lock().is_none_or(|remote| remote.is_some())
    }

    /// Returns whether this sync is valid and no other workspace has appended to the bundle.
    pub fn is_current(&self, store: &dyn BundleStore) -> Result<bool> {
        match &*self.remote.lock() {
            Some(remote) => Ok(read_log(store, remote.log_length)?.is_empty()),
            None => Ok(false),
        }
    }

    /// Makes every later [`Self::save`] fail.
    pub fn invalidate(&self) {
        *self.remote.lock() = None;
    }
}

/// Deletes each path whose state differs in `bundle`. Keeps the caches that `bundle` does not
/// replace.
fn remove_differing_paths(
    transaction: &mut Transaction,
    root: &Root,
    bundle: &Journal,
) -> Result<()> {
    let journal = transaction.journal;
    let remove_path = |path: &RelPath| remove_tree(&root.path.join(path.as_path())).with_path(path);
    let mut cursor = RelPath::default();
    while let Some(page) = journal.read_index_page(TreeId::LIVE, &mut cursor)? {
        for (path, mut entry) in page {
            let expected = bundle.get_file_state(TreeId::LIVE, &path)?;
            if is_directory(&expected) && is_directory(&entry.state) {
                // The directory must be writable while its children change. `checkout_files` sets
                // its final mode.
                root.set_mode(&path, 0o700)?;
                entry.state = Some(FileState::directory(0o700));
                entry.is_listed = false;
                journal.put_index_entry(TreeId::LIVE, &path, &entry)?;
            } else if expected != entry.state {
                remove_path(&path)?;
                journal.delete_index_entry(TreeId::LIVE, &path)?;
            }
        }
    }

    let live = transaction.working_copies.get_state_mut(TreeId::LIVE)?;
    for (path, reason) in std::mem::take(&mut live.exclusions) {
        if reason != ExclusionReason::Cache
            || bundle.find_index_entry(TreeId::LIVE, &path)?.is_some()
        {
            remove_path(&path)?;
        }
    }
    Ok(journal.delete_all_exclusions()?)
}

/// Writes the paths of `bundle` that `root` lacks. Logs no changes, since a failed restore is
/// simply repeated.
fn checkout_files(transaction: &mut Transaction, root: &Root, bundle: &Journal) -> Result<()> {
    let journal = transaction.journal;
    let mut cursor = RelPath::default();
    while let Some(page) = bundle.read_index_page(TreeId::LIVE, &mut cursor)? {
        let mut edits = Vec::new();
        for (path, entry) in page {
            let edit = Edit {
                before: journal.get_file_state(TreeId::LIVE, &path)?,
                after: entry.state,
                path,
            };
            if edit.before != edit.after {
                let entry = IndexEntry::unverified(edit.after.clone());
                journal.put_index_entry(TreeId::LIVE, &edit.path, &entry)?;
                edits.push((edit, StatFingerprint::NONE));
            }
        }
        root.restore_edits(&edits, &mut transaction.blobs())?;
    }
    Ok(())
}
