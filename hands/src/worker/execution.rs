//! Admits operations, and runs each mutating one at most once.
//!
//! The journal records an operation's id before its first effect, and its outcome afterwards. A
//! redelivery waits for the running operation, or gets the recorded outcome.

use std::sync::Arc;
use std::time::Instant;

use ara_history::{Actor, BundleSync};
use ara_proto::hands::{Action, OperationHeader, Request};
use ara_proto::{Code, Error, Execution, OperationId, Result, Timestamp};
use bytes::Bytes;

use super::Worker;
use crate::caller::Caller;
use crate::cloud::{HubBundleStore, SessionLoader};
use crate::operations::{Registration, RunningOperation};
use crate::project::check_root_exists;
use crate::response::{mask_recorded_response, mask_secrets};
use crate::threads::spawn_thread;
use crate::turn::get_wait_timeout;

/// An operation that has been received, and not yet run.
struct Invocation {
    id: OperationId,
    /// The latest time at which the operation may start.
    deadline: Timestamp,
    caller: Caller,
    action: Action,
    /// In a cloud sandbox: saves the workspace to the session's bundle.
    bundle_sync: Option<Arc<BundleSync>>,
}

impl Worker {
    /// Runs an operation, and returns its response as JSON.
    pub fn run_operation(
        self: &Arc<Self>,
        header: &OperationHeader,
        request: Request,
        received_at: Instant,
    ) -> Result<Bytes> {
        let _span =
            tracing::info_span!("operation", id = %header.id, session = %request.session).entered();
        let invocation = self.build_invocation(header, request, received_at)?;
        let outcome = if self.project.is_cloud_sandbox() {
            self.run_in_cloud_sandbox(invocation)
        } else {
            self.run_invocation(invocation)
        };
        outcome.map_err(|error| mask_secrets(&self.secrets, error))
    }

    /// Returns whether an overloaded worker may reject the operation.
    pub fn can_shed_operation(&self, id: &OperationId, action: &Action) -> bool {
        !is_cleanup_action(action) && !self.operations.contains(id)
    }

    /// Fails with `rejection`, unless the operation has already run. A rejection promises that it
    /// never started, which only the journal knows, so a recorded outcome takes precedence.
    pub fn reject_operation(
        &self,
        id: &OperationId,
        action: &Action,
        rejection: Error,
    ) -> Result<Bytes> {
        match self.project.history.get_operation_outcome(id)? {
            Some(outcome) => self.replay_outcome(action, outcome),
            None => Err(rejection.with_execution(Execution::NotStarted)),
        }
    }

    pub(super) fn open_bundle_store(&self, caller: &Caller) -> HubBundleStore<'_> {
        self.bundle_client
            .open_store(&self.project.workspace, caller)
    }

    fn build_invocation(
        &self,
        header: &OperationHeader,
        request: Request,
        received_at: Instant,
    ) -> Result<Invocation> {
        let epoch = match request.epoch {
            Some(epoch) => epoch,
            None => self.project.history.get_epoch(&request.session)?,
        };
        let mut actor = Actor {
            session: request.session,
            author: request.author,
            operation: None,
        };
        if request.action.is_mutating() {
            actor.operation = Some(header.id.clone());
        }
        let caller = Caller {
            actor,
            scopes: request
                .scopes
                .intersect(&self.project.workspace.scope_ceiling),
            machine: request.machine,
            epoch,
            received_at,
        };
        Ok(Invocation {
            id: header.id.clone(),
            deadline: header.deadline,
            caller,
            action: request.action,
            bundle_sync: None,
        })
    }

    /// Loads the session's files from its bundle first, or saves them last if the session leaves.
    fn run_in_cloud_sandbox(self: &Arc<Self>, mut invocation: Invocation) -> Result<Bytes> {
        let store = self.open_bundle_store(&invocation.caller);
        match invocation.action {
            Action::Interrupt | Action::DestroyMachine => self.run_invocation(invocation),
            Action::Close { .. } | Action::ExportSession { .. } => {
                let session = invocation.caller.session().clone();
                let response = self.run_invocation(invocation)?;
                self.session_slot
                    .release_session(&self.project.history, &session, &store)?;
                Ok(response)
            }
            _ => {
                let load_start = Instant::now();
                let loader = SessionLoader {
                    project: &self.project,
                    machines: &self.machines,
                    operations: &self.operations,
                    processes: &self.processes,
                    store: &store,
                };
                invocation.bundle_sync = Some(
                    self.session_slot
                        .load_session(&loader, &invocation.caller)?,
                );
                // The operation arrived in time, however long its files took to download.
                invocation.deadline += load_start.elapsed();
                self.run_invocation(invocation)
            }
        }
    }

    fn run_invocation(self: &Arc<Self>, invocation: Invocation) -> Result<Bytes> {
        if !is_cleanup_action(&invocation.action) {
            self.project.credentials.refresh(&self.secrets);
        }
        if invocation.action.is_mutating() {
            return self.run_at_most_once(invocation);
        }
        self.admit_operation(&invocation)?;
        // Repeating this action is harmless, so it is neither registered nor recorded.
        let operation = RunningOperation::new(&invocation.caller);
        Ok(self
            .dispatch_action(&invocation.caller, invocation.action, &operation)?
            .into())
    }

    fn run_at_most_once(self: &Arc<Self>, invocation: Invocation) -> Result<Bytes> {
        let wait_timeout = match &invocation.action {
            Action::Apply(request) => get_wait_timeout(request),
            _ => None,
        };
        let id = invocation.id.clone();
        let operation = match self.operations.register(&id, &invocation.caller) {
            Registration::New(operation) => operation,
            Registration::Existing(operation) => {
                return operation.wait_for_response(wait_timeout, &self.secrets);
            }
        };

        match self.record_start(&invocation) {
            Ok(Some(recorded_response)) => self.operations.complete(&id, Ok(recorded_response)),
            Err(error) => self.operations.complete(&id, Err(error)),
            Ok(None) if wait_timeout.is_none() => self.run_to_completion(invocation, &operation),
            // This thread may have to respond before the turn ends.
            Ok(None) => {
                let worker = Arc::clone(self);
                let operation = Arc::clone(&operation);
                if let Err(error) =
                    spawn_thread(move || worker.run_to_completion(invocation, &operation))
                {
                    self.operations
                        .complete(&id, Err(self.record_failure(&id, error)));
                }
            }
        }
        operation.wait_for_response(wait_timeout, &self.secrets)
    }

    /// Returns the recorded outcome if the operation has already run. Otherwise records that it has
    /// started, and returns `None`.
    fn record_start(&self, invocation: &Invocation) -> Result<Option<Bytes>> {
        let history = &self.project.history;
        let recorded_outcome = match self.admit_operation(invocation) {
            Ok(()) => history.start_operation(&invocation.id)?,
            Err(rejection) => Some(
                history
                    .get_operation_outcome(&invocation.id)?
                    .ok_or(rejection)?,
            ),
        };
        // A turn that is lost with its host has changed nothing and can run again elsewhere, unless
        // it had network access. In that case the next host must learn that it started.
        if invocation.caller.has_network_access() && matches!(invocation.action, Action::Apply(_)) {
            self.save_to_bundle(&invocation.caller, invocation.bundle_sync.as_deref())?;
        }
        match recorded_outcome {
            Some(outcome) => Ok(Some(self.replay_outcome(&invocation.action, outcome)?)),
            None => Ok(None),
        }
    }

    fn replay_outcome(&self, action: &Action, outcome: Result<Vec<u8>>) -> Result<Bytes> {
        Ok(mask_recorded_response(&self.secrets, action, outcome?)?.into())
    }

    fn admit_operation(&self, invocation: &Invocation) -> Result<()> {
        self.check_admission(invocation)
            .map_err(|rejection| rejection.with_execution(Execution::NotStarted))
    }

    fn check_admission(&self, invocation: &Invocation) -> Result<()> {
        let caller = &invocation.caller;
        if self.is_shutting_down() {
            return Err(Error::new(Code::Cancelled, "the worker is stopping"));
        }
        if is_cleanup_action(&invocation.action) {
            return Ok(());
        }
        if Timestamp::now() > invocation.deadline {
            let message = "the call reached the device after its deadline, and did not run";
            return Err(Error::new(Code::DeviceOffline, message));
        }
        invocation
            .action
            .authorize(&caller.actor.author, &caller.scopes)?;
        check_root_exists(&self.project.workspace)?;
        Ok(self
            .project
            .history
            .admit_session(caller.session(), caller.epoch)?)
    }

    /// Runs an operation that is recorded as started. Its waiters get the outcome only after that
    /// is recorded and, in a cloud sandbox, saved to the bundle.
    fn run_to_completion(&self, invocation: Invocation, operation: &RunningOperation) {
        let Invocation {
            id,
            caller,
            action,
            bundle_sync,
            ..
        } = invocation;
        let outcome = match self.dispatch_action(&caller, action, operation) {
            // History has recorded the response in the same commit as the change.
            Ok(response) => Ok(response.into()),
            Err(error) => Err(self.record_failure(&id, error)),
        };
        let save_result = self.save_to_bundle(&caller, bundle_sync.as_deref());
        self.operations.complete(&id, save_result.and(outcome));
    }

    /// Records `error` as the operation's outcome, and returns it masked.
    fn record_failure(&self, id: &OperationId, error: Error) -> Error {
        let error = mask_secrets(&self.secrets, error);
        if let Err(journal_error) = self
            .project
            .history
            .record_operation_outcome(id, Err(&error))
        {
            tracing::warn!(error = %journal_error, "cannot record the operation's failure");
        }
        error
    }

    fn save_to_bundle(&self, caller: &Caller, bundle_sync: Option<&BundleSync>) -> Result<()> {
        if let Some(bundle_sync) = bundle_sync {
            bundle_sync.save(&self.open_bundle_store(caller))?;
        }
        Ok(())
    }
}

/// Cleanup actions are exempt from the deadline, scope and epoch checks, and from load shedding.
fn is_cleanup_action(action: &Action) -> bool {
    matches!(
        action,
        Action::Interrupt | Action::Close { .. } | Action::DestroyMachine
    )
}
