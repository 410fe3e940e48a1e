//! What a worker does differently in a cloud sandbox.
//!
//! It builds its workspace from the session's bundle, and appends each change to that bundle before
//! it responds. So losing the sandbox loses nothing.

mod bundle_client;
mod origin;

use std::sync::Arc;

use ara_history::{Bundle, BundleStore, BundleSync, History};
use ara_proto::{Code, Error, Result, SessionId};
use parking_lot::Mutex;

pub use self::bundle_client::{BundleClient, HubBundleStore};
use crate::caller::Caller;
use crate::machine::{Machine, MachineRegistry};
use crate::operations::OperationRegistry;
use crate::process::ProcessTable;
use crate::project::Project;

/// The session whose files are in the workspace. A warm sandbox passes from session to session.
#[derive(Default)]
pub struct SessionSlot(Mutex<Option<LoadedSession>>);

struct LoadedSession {
    session: SessionId,
    epoch: u64,
    bundle_sync: Arc<BundleSync>,
    /// The session's machine has been closed, so the session may have worked elsewhere since.
    may_be_stale: bool,
}

/// What replacing the workspace's files involves.
pub struct SessionLoader<'a> {
    pub project: &'a Project,
    pub machines: &'a MachineRegistry,
    pub operations: &'a OperationRegistry,
    pub processes: &'a ProcessTable,
    pub store: &'a dyn BundleStore,
}

impl SessionSlot {
    /// Ensures that the workspace holds the current files of the caller's session.
    pub fn load_session(&self, loader: &SessionLoader, caller: &Caller) -> Result<Arc<BundleSync>> {
        let mut slot = self.0.lock();
        if let Some(loaded) = slot.as_mut()
            && loaded.revalidate(caller, loader.store)?
        {
            return Ok(Arc::clone(&loaded.bundle_sync));
        }

        let machine = caller
            .machine
            .as_ref()
            .map(|id| loader.machines.get_or_load(id));
        // The fetch comes first, because the Hub denies it to a caller that has lost this sandbox.
        let bundle = loader.fetch_or_create_bundle(caller.session(), machine.as_deref())?;
        if let Some(previous) = slot.take() {
            previous.bundle_sync.invalidate();
        }
        loader.stop_all_work();
        let history = &loader.project.history;
        let bundle_sync = Arc::new(history.restore_bundle(loader.store, bundle, &caller.actor)?);
        if let Some(machine) = machine {
            machine.invalidate_setup_output()?;
        }
        *slot = Some(LoadedSession {
            session: caller.session().clone(),
            epoch: caller.epoch,
            bundle_sync: Arc::clone(&bundle_sync),
            may_be_stale: false,
        });
        Ok(bundle_sync)
    }

    /// Saves what the stopped processes of `session` have written since its last turn.
    pub fn release_session(
        &self,
        history: &History,
        session: &SessionId,
        store: &dyn BundleStore,
    ) -> Result<()> {
        let mut slot = self.0.lock();
        let Some(loaded) = slot.as_mut() else {
            return Ok(());
        };
        if loaded.session != *session || loaded.may_be_stale || !loaded.bundle_sync.is_valid() {
            return Ok(());
        }
        loaded.may_be_stale = true;
        history.scan()?;
        Ok(loaded.bundle_sync.save(store)?)
    }
}

impl LoadedSession {
    /// Returns whether `caller` can use the loaded files, asking the Hub if they may be stale.
    fn revalidate(&mut self, caller: &Caller, store: &dyn BundleStore) -> Result<bool> {
        if self.session != *caller.session()
            || !self.bundle_sync.is_valid()
            || caller.epoch > self.epoch
        {
            return Ok(false);
        }
        // The admission check rejects an older epoch.
        if caller.epoch < self.epoch {
            return Ok(true);
        }
        if self.may_be_stale && !self.bundle_sync.is_current(store)? {
            return Ok(false);
        }
        self.may_be_stale = false;
        Ok(true)
    }
}

impl SessionLoader<'_> {
    /// Fetches the session's bundle. If it is empty, first fills it from the project's git URL.
    fn fetch_or_create_bundle(
        &self,
        session: &SessionId,
        machine: Option<&Machine>,
    ) -> Result<Bundle> {
        let bundle = self.project.history.fetch_bundle(self.store)?;
        if !bundle.is_empty()? {
            return Ok(bundle);
        }
        let setup = machine.and_then(Machine::get_setup);
        let Some(origin) = setup.as_ref().and_then(|setup| setup.origin.as_ref()) else {
            return Err(Error::new(
                Code::HistoryDamaged,
                "the Hub has no files for this session",
            ));
        };
        let directory = self.project.workspace.state.join("origin");
        origin::export_checkout(&directory, origin, session, bundle.log_length, self.store)?;
        Ok(self.project.history.fetch_bundle(self.store)?)
    }

    fn stop_all_work(&self) {
        self.operations.interrupt_all();
        self.operations
            .kill_processes_and_wait(self.processes, |_| true);
        for operation in self.operations.list_all() {
            operation.wait_for_completion();
        }
    }
}
