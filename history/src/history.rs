//! The shared handle to a workspace's history, and its locks.
//!
//! The lock order is: `recovery_lock`, a working copy's `walker`, then `state`. Holders of
//! `blob_gc_lock` may take any of these. Its only writer uses `try_write`, so it cannot deadlock.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use ara_proto::command::history::ScanProgress;
use parking_lot::{Mutex, MutexGuard, RwLock};

use crate::disk::Root;
use crate::error::Result;
use crate::journal::{Journal, TreeId};
use crate::session_markers::SessionMarkers;
use crate::settings::Settings;
use crate::staging::StagingArea;
use crate::state::{State, Transaction};
use crate::store::{DiskReserve, LargeBlobStore};
use crate::working_copy::WorkingCopy;

/// One workspace's history. Clones share it, and may be used from any thread.
#[derive(Clone)]
pub struct History {
    pub(crate) shared: Arc<Shared>,
}

pub(crate) struct Shared {
    state: Mutex<State>,
    pub live: Arc<WorkingCopy>,
    pub large_blobs: LargeBlobStore,
    pub reserve: DiskReserve,
    pub session_markers: SessionMarkers,
    /// Held for reading while blobs are in use that the journal may not reference, and for writing
    /// while unreferenced blobs are deleted.
    pub blob_gc_lock: RwLock<()>,
    /// Held while orphaned turns are rolled back.
    pub recovery_lock: Mutex<()>,
    pub scan_progress: Mutex<ScanProgress>,
    /// The parent of the branches' directories.
    pub branches_directory: PathBuf,
}

impl History {
    /// Opens the storage, without loading the trees or recovering.
    pub(crate) fn new(
        root: &Path,
        state_directory: &Path,
        branches_directory: &Path,
        settings: Settings,
    ) -> Result<Self> {
        let reserve = DiskReserve::new(state_directory);
        reserve.release_if_disk_is_full();
        let journal = open_journal(state_directory)?;
        let large_blobs =
            LargeBlobStore::open(state_directory.join(LargeBlobStore::DIRECTORY_NAME))?;
        let mut root = Root::open(root)?;
        // Only a cloud workspace tracks all ignored files, and its files are a copy.
        root.tracks_attributes = !settings.track_ignored;
        let live = WorkingCopy::new(Some(root));
        let state = State::new(journal, large_blobs.clone(), live.clone(), settings)?;
        let shared = Arc::new(Shared {
            state: Mutex::new(state),
            live,
            large_blobs,
            reserve,
            session_markers: SessionMarkers::new(state_directory),
            blob_gc_lock: RwLock::default(),
            recovery_lock: Mutex::default(),
            scan_progress: Mutex::default(),
            branches_directory: branches_directory.to_owned(),
        });
        Ok(Self { shared })
    }

    pub(crate) fn get_live_root(&self) -> Result<&Root> {
        self.shared.live.get_root()
    }

    pub(crate) fn get_working_copy(&self, tree: TreeId) -> Result<Arc<WorkingCopy>> {
        self.lock_state().working_copies.get(tree)
    }

    pub(crate) fn lock_state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    /// Locks the state and runs `body` in a transaction.
    pub(crate) fn transact<T>(
        &self,
        body: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        self.lock_state().transact(body)
    }

    /// Like [`Self::transact`], but first waits until `tree`'s directory is not being created.
    pub(crate) fn transact_in<T>(
        &self,
        tree: TreeId,
        body: impl FnOnce(&mut Transaction) -> Result<T>,
    ) -> Result<T> {
        if tree == TreeId::LIVE {
            return self.transact(body);
        }
        let working_copy = self.get_working_copy(tree)?;
        let _walker_guard = working_copy.walker.lock();
        self.transact(body)
    }

    /// Records what running commands have written so far, and applies late reports.
    pub(crate) fn flush_write_logs(&self) -> Result<()> {
        self.transact(|transaction| transaction.flush_write_logs())
    }

    /// Runs `read` on the files of `tree`, and records the external edits that it detects.
    pub(crate) fn read_tree<T>(
        &self,
        tree: TreeId,
        read: impl FnOnce(&mut StagingArea) -> Result<T>,
    ) -> Result<T> {
        self.transact_in(tree, |transaction| {
            read(&mut StagingArea::unrestricted(transaction, tree))
        })
    }
}

/// Opens the journal in `directory`, and creates it only if there has never been one.
pub(crate) fn open_journal(directory: &Path) -> Result<Journal> {
    // The blob store is created after the journal.
    if directory.join(LargeBlobStore::DIRECTORY_NAME).exists() {
        Ok(Journal::open_existing(directory)?)
    } else {
        Ok(Journal::open(directory)?)
    }
}
