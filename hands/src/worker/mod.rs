//! The composition root: owns the parts of one workspace's worker, and passes each what it uses.

mod dispatch;
mod execution;
#[cfg(test)]
mod tests;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use ara_proto::Result;
use ara_proto::command::process::ProcessStatus;
use ara_proto::hands::{Setup, Workspace};
use ara_proto::secret::ExposeSecret;

use crate::cloud::{BundleClient, SessionSlot};
use crate::lock::WorkspaceLock;
use crate::machine::MachineRegistry;
use crate::operations::OperationRegistry;
use crate::process::ProcessTable;
use crate::project::Project;
use crate::query::BackgroundScanner;
use crate::secrets::SecretStore;
use crate::shell::Shell;

/// How long interrupted turns may take to record their changes at shutdown. The next worker
/// recovers those that take longer.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_millis(700);

pub struct Worker {
    project: Arc<Project>,
    secrets: Arc<SecretStore>,
    operations: OperationRegistry,
    machines: MachineRegistry,
    processes: ProcessTable,
    shell: Shell,
    scanner: BackgroundScanner,
    bundle_client: BundleClient,
    session_slot: SessionSlot,
    is_shutting_down: AtomicBool,
}

impl Worker {
    pub fn open(workspace: Workspace, lock: WorkspaceLock) -> Result<Arc<Self>> {
        let project = Arc::new(Project::open(workspace)?);
        let secrets = Arc::new(SecretStore::default());
        let workspace = &project.workspace;
        Ok(Arc::new(Self {
            operations: OperationRegistry::default(),
            machines: MachineRegistry::new(
                workspace.state.join("machines"),
                workspace.scratch.join("t"),
            ),
            processes: ProcessTable::new(
                workspace.state.clone(),
                Arc::clone(&secrets),
                workspace.cloud_limits,
            ),
            shell: Shell::new(workspace.clone(), lock),
            scanner: BackgroundScanner::new(Arc::clone(&project)),
            bundle_client: BundleClient::default(),
            session_slot: SessionSlot::default(),
            is_shutting_down: AtomicBool::new(false),
            project,
            secrets,
        }))
    }

    pub fn workspace(&self) -> &Workspace {
        &self.project.workspace
    }

    pub fn history(&self) -> &ara_history::History {
        &self.project.history
    }

    pub fn shell(&self) -> &Shell {
        &self.shell
    }

    pub fn bundle_client(&self) -> &BundleClient {
        &self.bundle_client
    }

    pub fn apply_setup(&self, setup: Setup) {
        self.secrets
            .add_secrets(setup.secrets.values().map(ExposeSecret::expose_secret));
        if let Some(machine) = &setup.key.machine {
            self.machines.get_or_load(machine).set_setup(setup);
        }
    }

    pub fn is_shutting_down(&self) -> bool {
        self.is_shutting_down.load(Ordering::SeqCst)
    }

    /// Stops every process and flushes the journal.
    pub fn shut_down(&self) -> Result<()> {
        // An operation registers before it reads this flag, so it is either rejected or
        // interrupted.
        self.is_shutting_down.store(true, Ordering::SeqCst);
        let deadline = Instant::now() + SHUTDOWN_TIMEOUT;
        self.bundle_client.disconnect();
        self.machines.taint_machines_with_turns();
        let operations = self.operations.interrupt_all();
        self.processes
            .stop_and_wait(ProcessStatus::Interrupted, deadline, |_| true);
        for operation in operations {
            operation.wait_until(deadline);
        }
        Ok(self.project.history.flush()?)
    }
}
