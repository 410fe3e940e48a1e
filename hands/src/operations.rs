//! Mutating operations in progress, so that a redelivery, a wait or an interruption can find them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ara_proto::change::Revision;
use ara_proto::command::CommandResult;
use ara_proto::command::process::{ProcessResult, ProcessStatus};
use ara_proto::method::work::{ApplyResponse, RunningTurn};
use ara_proto::{CheckpointId, OperationId, Result, SessionId};
use bytes::Bytes;
use parking_lot::{Condvar, Mutex};

use crate::caller::Caller;
use crate::process::{Process, ProcessTable};
use crate::response::serialize_response;
use crate::secrets::SecretStore;

/// How long a stopped turn may take to record its changes.
pub const STOP_TIMEOUT: Duration = Duration::from_secs(20);
/// How long an interruption applies to turns that arrived before it but are not yet registered.
const INTERRUPTION_RETENTION: Duration = Duration::from_secs(60);

pub struct RunningOperation {
    pub session: SessionId,
    received_at: Instant,
    state: Mutex<OperationState>,
    state_changed: Condvar,
}

#[derive(Default)]
struct OperationState {
    /// Set once the operation has begun a turn.
    turn: Option<TurnStart>,
    command_results: Vec<CommandResult>,
    /// The process that the turn is waiting for.
    current_process: Option<Arc<Process>>,
    has_spawned_process: bool,
    is_interrupted: bool,
    outcome: Option<Result<Bytes>>,
}

struct TurnStart {
    checkpoint: CheckpointId,
    revision: Revision,
}

impl RunningOperation {
    pub fn new(caller: &Caller) -> Self {
        Self {
            session: caller.session().clone(),
            received_at: caller.received_at,
            state: Mutex::default(),
            state_changed: Condvar::new(),
        }
    }

    pub fn record_turn_start(&self, checkpoint: CheckpointId, revision: Revision) {
        self.state.lock().turn = Some(TurnStart {
            checkpoint,
            revision,
        });
        self.state_changed.notify_all();
    }

    /// Adds the result of a command that has finished.
    pub fn record_result(&self, result: CommandResult) {
        let mut state = self.state.lock();
        state.current_process = None;
        state.command_results.push(result);
    }

    pub fn get_results(&self) -> Vec<CommandResult> {
        self.state.lock().command_results.clone()
    }

    /// Sets the process that the turn waits for, and stops it if the turn is already interrupted.
    pub fn set_current_process(&self, process: &Arc<Process>) {
        let mut state = self.state.lock();
        state.current_process = Some(Arc::clone(process));
        state.has_spawned_process = true;
        if state.is_interrupted {
            process.interrupt();
        }
    }

    pub fn has_spawned_process(&self) -> bool {
        self.state.lock().has_spawned_process
    }

    pub fn interrupt(&self) {
        let mut state = self.state.lock();
        state.is_interrupted = true;
        if let Some(process) = &state.current_process {
            process.interrupt();
        }
    }

    pub fn is_interrupted(&self) -> bool {
        self.state.lock().is_interrupted
    }

    /// Returns whether the operation completed before `deadline`.
    pub fn wait_until(&self, deadline: Instant) -> bool {
        let mut state = self.state.lock();
        let result = self.state_changed.wait_while_until(
            &mut state,
            |state| state.outcome.is_none(),
            deadline,
        );
        !result.timed_out()
    }

    pub fn wait_for_completion(&self) {
        let mut state = self.state.lock();
        self.state_changed
            .wait_while(&mut state, |state| state.outcome.is_none());
    }

    /// Returns the operation's outcome. If `timeout` elapses first, returns the turn's progress as
    /// a `running` response.
    pub fn wait_for_response(
        &self,
        timeout: Option<Duration>,
        secrets: &SecretStore,
    ) -> Result<Bytes> {
        let has_timed_out =
            timeout.is_some_and(|timeout| !self.wait_until(Instant::now() + timeout));
        let mut state = self.state.lock();
        loop {
            if let Some(outcome) = &state.outcome {
                return outcome.clone();
            }
            // A `running` response names the turn's checkpoint, so the turn must have begun.
            if has_timed_out && let Some(turn) = &state.turn {
                let response = self.build_running_response(&state, turn);
                drop(state);
                return Ok(serialize_response(secrets, response)?.into());
            }
            self.state_changed.wait(&mut state);
        }
    }

    fn build_running_response(&self, state: &OperationState, turn: &TurnStart) -> ApplyResponse {
        let mut current_result = ProcessResult::default();
        let mut awaited_process = None;
        if let Some(process) = &state.current_process {
            current_result = process.get_result();
            // A turn briefly holds a background process too, but does not wait for its exit.
            if !process.is_background {
                awaited_process = Some(process.id.clone());
            }
        }
        current_result.status = ProcessStatus::Running;
        let mut results = state.command_results.clone();
        results.push(current_result.into());
        ApplyResponse {
            transaction: None,
            checkpoint: turn.checkpoint.clone(),
            revision: turn.revision,
            results,
            changes: Vec::new(),
            more_changes: 0,
            unrecorded: Vec::new(),
            notices: Vec::new(),
            running: Some(RunningTurn {
                session: self.session.clone(),
                process: awaited_process,
            }),
        }
    }

    fn is_turn(&self, checkpoint: &CheckpointId) -> bool {
        self.state
            .lock()
            .turn
            .as_ref()
            .is_some_and(|turn| turn.checkpoint == *checkpoint)
    }

    fn is_waiting_for(&self, predicate: impl Fn(&Process) -> bool) -> bool {
        self.state
            .lock()
            .current_process
            .as_deref()
            .is_some_and(predicate)
    }
}

#[derive(Default)]
pub struct OperationRegistry(Mutex<RegistryState>);

#[derive(Default)]
struct RegistryState {
    running: HashMap<OperationId, Arc<RunningOperation>>,
    last_interruptions: HashMap<SessionId, Instant>,
}

pub enum Registration {
    /// The first delivery. The caller must run the operation and complete it.
    New(Arc<RunningOperation>),
    /// A redelivery of an operation that is still running.
    Existing(Arc<RunningOperation>),
}

impl OperationRegistry {
    pub fn register(&self, id: &OperationId, caller: &Caller) -> Registration {
        let mut registry = self.0.lock();
        if let Some(operation) = registry.running.get(id) {
            return Registration::Existing(Arc::clone(operation));
        }
        let operation = Arc::new(RunningOperation::new(caller));
        if let Some(interrupted_at) = registry.last_interruptions.get(caller.session())
            && caller.received_at < *interrupted_at
        {
            operation.interrupt();
        }
        registry.running.insert(id.clone(), Arc::clone(&operation));
        Registration::New(operation)
    }

    /// Wakes the operation's waiters and unregisters it. `outcome` must already be in the journal,
    /// where a redelivery will look for it.
    pub fn complete(&self, id: &OperationId, outcome: Result<Bytes>) {
        if let Some(operation) = self.0.lock().running.remove(id) {
            operation.state.lock().outcome = Some(outcome);
            operation.state_changed.notify_all();
        }
    }

    pub fn contains(&self, id: &OperationId) -> bool {
        self.0.lock().running.contains_key(id)
    }

    pub fn list_all(&self) -> Vec<Arc<RunningOperation>> {
        self.0.lock().running.values().cloned().collect()
    }

    pub fn find_turn(
        &self,
        session: &SessionId,
        checkpoint: &CheckpointId,
    ) -> Option<Arc<RunningOperation>> {
        let mut operations = self.list_all().into_iter();
        operations.find(|operation| operation.session == *session && operation.is_turn(checkpoint))
    }

    /// Interrupts every operation, and returns them.
    pub fn interrupt_all(&self) -> Vec<Arc<RunningOperation>> {
        let operations = self.list_all();
        for operation in &operations {
            operation.interrupt();
        }
        operations
    }

    /// Interrupts the operations of `session` that were received before `cutoff`, and returns them.
    pub fn interrupt_session(
        &self,
        session: &SessionId,
        cutoff: Instant,
    ) -> Vec<Arc<RunningOperation>> {
        let mut registry = self.0.lock();
        registry
            .last_interruptions
            .retain(|_, time| time.elapsed() < INTERRUPTION_RETENTION);
        registry.last_interruptions.insert(session.clone(), cutoff);
        let mut interrupted = Vec::new();
        for operation in registry.running.values() {
            if operation.session == *session && operation.received_at < cutoff {
                operation.interrupt();
                interrupted.push(Arc::clone(operation));
            }
        }
        interrupted
    }

    /// Kills the processes that satisfy `predicate`, and waits for the turns that were waiting for
    /// them. Returns whether all of them ended within [`STOP_TIMEOUT`].
    pub fn kill_processes_and_wait(
        &self,
        processes: &ProcessTable,
        predicate: impl Fn(&Process) -> bool,
    ) -> bool {
        let deadline = Instant::now() + STOP_TIMEOUT;
        let mut waiting = self.list_all();
        waiting.retain(|operation| operation.is_waiting_for(&predicate));
        processes.stop_and_wait(ProcessStatus::Killed, deadline, predicate)
            && waiting
                .iter()
                .all(|operation| operation.wait_until(deadline))
    }
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use ara_history::Actor;
    use ara_proto::Scopes;

    use super::*;

    fn build_caller() -> Caller {
        Caller {
            actor: Actor {
                session: SessionId::random(),
                author: "agent:test".parse().unwrap(),
                operation: None,
            },
            scopes: Scopes::all(),
            machine: None,
            epoch: 0,
            received_at: Instant::now(),
        }
    }

    fn register_new(
        registry: &OperationRegistry,
        id: &OperationId,
        caller: &Caller,
    ) -> Arc<RunningOperation> {
        match registry.register(id, caller) {
            Registration::New(operation) => operation,
            Registration::Existing(_) => panic!("{id} is already registered"),
        }
    }

    #[test]
    fn a_redelivery_gets_the_outcome_of_the_running_operation() {
        let registry = OperationRegistry::default();
        let id = OperationId::random();
        let caller = build_caller();
        register_new(&registry, &id, &caller);
        let Registration::Existing(redelivery) = registry.register(&id, &caller) else {
            panic!("{id} was registered twice");
        };
        registry.complete(&id, Ok("done".into()));
        let response = redelivery.wait_for_response(None, &SecretStore::default());
        assert_matches!(response, Ok(bytes) if bytes == "done");
    }

    #[test]
    fn an_interruption_applies_to_an_earlier_operation_that_registers_late() {
        let registry = OperationRegistry::default();
        let caller = build_caller();
        registry.interrupt_session(
            caller.session(),
            caller.received_at + Duration::from_millis(1),
        );
        assert!(register_new(&registry, &OperationId::random(), &caller).is_interrupted());
    }

    #[test]
    fn an_interruption_does_not_apply_to_a_later_operation() {
        let registry = OperationRegistry::default();
        let caller = build_caller();
        registry.interrupt_session(caller.session(), caller.received_at);
        assert!(!register_new(&registry, &OperationId::random(), &caller).is_interrupted());
    }

    #[test]
    fn a_timed_out_wait_reports_the_turn_as_running() {
        let operation = RunningOperation::new(&build_caller());
        let checkpoint = CheckpointId::random();
        operation.record_turn_start(checkpoint.clone(), 1);
        let json = operation.wait_for_response(Some(Duration::ZERO), &SecretStore::default());
        let response: ApplyResponse = serde_json::from_slice(&json.unwrap()).unwrap();
        assert_eq!(response.checkpoint, checkpoint);
        assert_eq!(response.running.unwrap().session, operation.session);
    }
}
