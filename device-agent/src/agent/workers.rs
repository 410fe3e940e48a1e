//! The device's workers: one for each project in use, and one for each cloud sandbox. They outlive any one
//! connection to the Hub.

use std::collections::{HashMap, HashSet};
use std::path::PathBuf;
use std::sync::Arc;

use ara_proto::frame::Frame;
use ara_proto::hands::{ReplyHeader, Workspace};
use ara_proto::{Code, Error, MachineId, OperationId, ProjectId, Result};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio_util::task::TaskTracker;

use super::hub_client::HubClient;
use super::pool::PoolConfig;
use super::status::StatusWriter;
use super::supervisor::{
    OperationFrame, Supervisor, WorkerEvent, build_delivery_failure, removes_sandbox,
};
use crate::home::Home;
use crate::settings::Settings;
use crate::worker_binary::WorkerBinary;

#[derive(Clone, PartialEq, Eq, Hash)]
enum WorkerKey {
    Project(ProjectId),
    Sandbox(MachineId),
}

/// A handle to a running supervisor. Dropping it stops the worker.
struct SupervisorHandle {
    operation_sender: UnboundedSender<OperationFrame>,
    /// The workspace with which the supervisor was started.
    workspace: Workspace,
}

pub struct Workers {
    home: Home,
    status_writer: Arc<StatusWriter>,
    pool: Option<PoolConfig>,
    supervisors: HashMap<WorkerKey, SupervisorHandle>,
    supervisor_tasks: TaskTracker,
    event_sender: UnboundedSender<WorkerEvent>,
    event_receiver: UnboundedReceiver<WorkerEvent>,
    running_operations: HashSet<OperationId>,
    pub unsent_results: Vec<Frame<ReplyHeader>>,
}

impl Workers {
    pub fn new(home: Home, status_writer: Arc<StatusWriter>, pool: Option<PoolConfig>) -> Self {
        let (event_sender, event_receiver) = unbounded_channel();
        Self {
            home,
            status_writer,
            pool,
            supervisors: HashMap::new(),
            supervisor_tasks: TaskTracker::new(),
            event_sender,
            event_receiver,
            running_operations: HashSet::new(),
            unsent_results: Vec::new(),
        }
    }

    pub fn list_running_operations(&self) -> impl Iterator<Item = &OperationId> {
        self.running_operations.iter()
    }

    pub fn is_idle(&self) -> bool {
        self.running_operations.is_empty()
    }

    /// Stops each worker whose workspace does not match `settings`.
    pub fn apply_settings(&mut self, settings: &Settings) {
        self.supervisors
            .retain(|_, supervisor| is_workspace_allowed(&supervisor.workspace, settings));
    }

    /// Sends `operation` to its worker, unless it is a duplicate.
    pub fn relay_operation(
        &mut self,
        operation: OperationFrame,
        hub_client: &HubClient,
        settings: &Settings,
        worker_binary: &WorkerBinary,
    ) {
        // A paused device sends no result, because only the Hub knows whether the operation may have run before.
        if settings.paused {
            return;
        }
        let id = &operation.header.header.id;
        if self.running_operations.contains(id)
            || self
                .unsent_results
                .iter()
                .any(|result| result.header.id == *id)
        {
            return;
        }
        let envelope = operation.header.clone();
        tracing::debug!(operation = %id, delivery = %envelope.delivery, "relaying the operation");
        match self.send_to_worker(operation, hub_client, settings, worker_binary) {
            Ok(()) => {
                self.running_operations.insert(envelope.header.id);
            }
            Err(error) => self
                .unsent_results
                .push(build_delivery_failure(&envelope, &error)),
        }
    }

    /// Queues `operation` for its supervisor, starting one if necessary.
    fn send_to_worker(
        &mut self,
        operation: OperationFrame,
        hub_client: &HubClient,
        settings: &Settings,
        worker_binary: &WorkerBinary,
    ) -> Result<()> {
        let header = &operation.header.header;
        let is_last_operation = removes_sandbox(header);
        let key = match &header.sandbox {
            Some(sandbox) => WorkerKey::Sandbox(sandbox.machine.clone()),
            None => WorkerKey::Project(header.project.clone()),
        };
        if !self.supervisors.contains_key(&key) {
            let workspace = match key {
                WorkerKey::Project(_) => {
                    self.create_project_workspace(&header.project, settings)?
                }
                WorkerKey::Sandbox(_) => {
                    self.create_sandbox_workspace(&header.project, settings)?
                }
            };
            let supervisor = Supervisor::new(
                workspace.clone(),
                hub_client.clone(),
                worker_binary.clone(),
                self.status_writer.clone(),
                self.event_sender.clone(),
            );
            let (operation_sender, operation_receiver) = unbounded_channel();
            self.supervisor_tasks
                .spawn(supervisor.run(operation_receiver));
            self.supervisors.insert(
                key.clone(),
                SupervisorHandle {
                    operation_sender,
                    workspace,
                },
            );
        }
        let result = self.supervisors[&key].operation_sender.send(operation);
        if is_last_operation {
            self.supervisors.remove(&key);
        }
        result.map_err(|_| Error::new(Code::Internal, "the worker's supervisor has exited"))
    }

    fn create_project_workspace(
        &self,
        project_id: &ProjectId,
        settings: &Settings,
    ) -> Result<Workspace> {
        let Some(project) = settings
            .projects
            .iter()
            .find(|project| project.id == *project_id)
        else {
            let message = format!("project {project_id} is not registered on the device");
            return Err(Error::new(Code::NoSuchProject, message));
        };
        let mut workspace = self
            .home
            .create_workspace(project, &settings.scope_ceiling)?;
        workspace.other_project_roots = settings
            .projects
            .iter()
            .filter(|other| other.id != *project_id)
            .map(|other| PathBuf::from(&other.path))
            .collect();
        Ok(workspace)
    }

    fn create_sandbox_workspace(
        &self,
        project_id: &ProjectId,
        settings: &Settings,
    ) -> Result<Workspace> {
        let Some(pool) = self.pool else {
            return Err(Error::new(
                Code::NoCapacity,
                "the host does not offer cloud sandboxes",
            ));
        };
        self.home
            .create_sandbox_workspace(project_id.clone(), &settings.scope_ceiling, pool.limits)
    }

    /// Waits until an operation completes or is requeued.
    pub async fn wait_for_result(&mut self) {
        if let Some(event) = self.event_receiver.recv().await {
            self.handle_event(event);
        }
        self.drain_events();
    }

    fn drain_events(&mut self) {
        while let Ok(event) = self.event_receiver.try_recv() {
            self.handle_event(event);
        }
    }

    fn handle_event(&mut self, event: WorkerEvent) {
        match event {
            WorkerEvent::Completed(result) => {
                tracing::debug!(operation = %result.header.id, ok = result.header.ok, "the operation completed");
                self.running_operations.remove(&result.header.id);
                self.unsent_results.push(result);
            }
            WorkerEvent::Requeue(id) => {
                tracing::debug!(operation = %id, "leaving the operation for the Hub to redeliver");
                self.running_operations.remove(&id);
            }
        }
    }

    /// Makes every worker stop, together with its commands. Does not wait.
    pub fn stop_all(&mut self) {
        self.supervisors.clear();
    }

    pub async fn stop_all_and_wait(&mut self) {
        self.stop_all();
        self.supervisor_tasks.close();
        self.supervisor_tasks.wait().await;
        self.supervisor_tasks.reopen();
        self.drain_events();
    }
}

fn is_workspace_allowed(workspace: &Workspace, settings: &Settings) -> bool {
    if settings.paused || workspace.scope_ceiling != settings.scope_ceiling {
        return false;
    }
    workspace.cloud_limits.is_some()
        || settings
            .projects
            .iter()
            .any(|project| project.id == workspace.project && workspace.root == project.path)
}
