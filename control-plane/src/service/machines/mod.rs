//! Machines: the execution environment that a session holds on its target, and whether that is
//! safe to reuse.

mod cleanup;
mod placement;
mod pool;
mod state;

use std::sync::Arc;
use std::time::Duration;

use ara_proto::hands::Action;
use ara_proto::method::fleet::{Machine, MachineRef, MachineState};
use ara_proto::method::session::SessionState;
use ara_proto::{Clock, Code, DeviceId, Error, MachineId, Result, SessionId};
use ara_store::{Session, Store, TargetKind};
use bytes::Bytes;

pub use self::pool::Pool;
use self::state::{MachineEvent, compute_transition};
use super::session_lookup::SessionLookup;
use super::worker_client::{DispatchRequest, DispatchTarget, WorkerClient};
use super::{Caller, Infrastructure};
use crate::locks::{Locks, SessionLock};
use crate::notifier::ChangeNotifier;
use crate::tasks::spawn_logged;

/// How long a session waits for a closing machine to become warm, which beats a cold start.
const CLOSING_MACHINE_WAIT: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub struct MachineTimeouts {
    /// How long a target has to confirm a machine's shutdown.
    pub shutdown: Duration,
    /// How long an unused machine stays warm.
    pub warm_period: Duration,
    /// How long a session waits for a cloud sandbox.
    pub capacity: Duration,
}

/// A starting or active machine that a session holds, as of one of the session's epochs.
#[derive(Clone)]
pub struct MachineLease {
    pub target: DispatchTarget,
    pub state: MachineState,
    pub epoch: u64,
}

impl MachineLease {
    pub(super) fn from_session(session: &Session) -> Option<Self> {
        let machine = session.get_usable_machine()?;
        Some(Self {
            target: machine.into(),
            state: machine.state,
            epoch: session.epoch,
        })
    }
}

pub struct Machines {
    store: Arc<Store>,
    locks: Arc<Locks>,
    notifier: Arc<ChangeNotifier>,
    clock: Clock,
    pool: Arc<Pool>,
    workers: Arc<WorkerClient>,
    timeouts: MachineTimeouts,
}

impl Machines {
    pub(super) fn new(
        base: &Infrastructure,
        pool: &Arc<Pool>,
        workers: &Arc<WorkerClient>,
        timeouts: MachineTimeouts,
    ) -> Self {
        Self {
            store: base.store.clone(),
            locks: base.locks.clone(),
            notifier: base.notifier.clone(),
            clock: base.clock.clone(),
            pool: pool.clone(),
            workers: workers.clone(),
            timeouts,
        }
    }

    pub async fn list_machines(&self, caller: &Caller) -> Result<Vec<Machine>> {
        Ok(self.store.list_machines(caller.get_owner_filter()).await?)
    }

    /// Returns the session's latest machine, in any state.
    async fn get_latest_machine(&self, session: &Session) -> Result<Option<MachineRef>> {
        match &session.machine {
            Some(machine) => Ok(self.store.get_machine(&machine.id).await?),
            None => Ok(None),
        }
    }

    /// Applies `event` and returns the new state. Returns `None` if the event does not apply in
    /// `expected_state`, or if a concurrent event has changed the state.
    async fn apply_event(
        &self,
        id: &MachineId,
        expected_state: MachineState,
        event: MachineEvent,
    ) -> Result<Option<MachineState>> {
        let Some((state, reason)) = compute_transition(expected_state, event) else {
            return Ok(None);
        };
        let updated = MachineRef {
            id: id.clone(),
            state,
            reason,
        };
        let is_applied = self
            .store
            .transition_machine(expected_state, &updated)
            .await?;
        self.notifier.notify_all();
        if !is_applied {
            return Ok(None);
        }
        Ok(Some(state))
    }

    /// Returns the machine that the session holds, or else a warm one, or else a new one.
    pub(super) async fn assign_machine(
        self: &Arc<Self>,
        lock: &SessionLock,
        session: &Session,
    ) -> Result<MachineLease> {
        debug_assert_eq!(lock.session_id(), &session.id);
        if let Some(lease) = MachineLease::from_session(session) {
            return Ok(lease);
        }
        // A task that is closing the machine would hold the session lock. So the Hub stopped
        // while it waited for the shutdown report.
        if let Some(machine) = &session.machine
            && machine.state == MachineState::Closing
        {
            let reason = "the Hub stopped before its shutdown was confirmed";
            self.apply_event(
                &machine.id,
                machine.state,
                MachineEvent::Lost(reason.into()),
            )
            .await?;
        }
        let list_reusable = || async { Ok(self.store.list_reusable_machines(session).await?) };
        let is_wait_over = |machines: &Vec<Machine>| {
            let is_warm = |machine: &Machine| machine.state == MachineState::Warm;
            machines.is_empty() || machines.iter().any(is_warm)
        };
        let reusable_machines = self
            .notifier
            .wait_until(CLOSING_MACHINE_WAIT, list_reusable, is_wait_over)
            .await?;
        if session.is_in_cloud() {
            let lease = self.acquire_sandbox(session).await?;
            self.spawn_destroy_machines(Some(lease.target.device.clone()));
            return Ok(lease);
        }
        for machine in reusable_machines {
            if let Some(lease) = self.resume_machine(&machine, session).await? {
                return Ok(lease);
            }
        }
        let device = DispatchTarget::for_project_directory(session)?.device;
        self.create_machine(session, device).await
    }

    /// Returns `None` if `machine` is not warm.
    async fn resume_machine(
        &self,
        machine: &Machine,
        session: &Session,
    ) -> Result<Option<MachineLease>> {
        let resumed = self.apply_event(&machine.id, machine.state, MachineEvent::Resumed);
        let Some(state) = resumed.await? else {
            return Ok(None);
        };
        self.store.assign_machine(&machine.id, session).await?;
        Ok(Some(MachineLease {
            target: machine.into(),
            state,
            epoch: session.epoch,
        }))
    }

    async fn create_machine(&self, session: &Session, device: DeviceId) -> Result<MachineLease> {
        let machine = MachineRef {
            id: MachineId::random(),
            state: MachineState::Starting,
            reason: "no machine was warm".into(),
        };
        self.store
            .insert_machine(&machine, session, &device)
            .await?;
        let target = DispatchTarget {
            device,
            project: session.require_project()?.id.clone(),
            machine: Some(machine.id),
            kind: session.location.get_target_kind(),
        };
        Ok(MachineLease {
            target,
            state: machine.state,
            epoch: session.epoch,
        })
    }

    /// Sends `request` to the machine of `lease`. The first response makes a starting machine active.
    pub(super) async fn send_to_machine(
        &self,
        lease: &MachineLease,
        request: DispatchRequest<'_>,
    ) -> Result<Bytes> {
        if lease.target.kind == TargetKind::Cloud {
            // An idle sandbox is closed, so the brain's calls must count as use too.
            self.store.record_session_use(request.session).await?;
        }
        let response = self.workers.send(request).await?;
        if lease.state == MachineState::Starting
            && let Some(id) = &lease.target.machine
        {
            self.apply_event(id, lease.state, MachineEvent::Responded)
                .await?;
        }
        Ok(response)
    }

    /// Discards a sandbox whose host failed with `cause`. From then on the sandbox cannot append
    /// to its session's bundle.
    pub(super) async fn mark_machine_lost(
        &self,
        lease: &MachineLease,
        cause: &Error,
    ) -> Result<()> {
        let reason = format!("its host was lost: {}", cause.code.title());
        self.discard_machine(lease, &reason).await
    }

    pub(super) async fn discard_machine(&self, lease: &MachineLease, reason: &str) -> Result<()> {
        let Some(id) = &lease.target.machine else {
            return Ok(());
        };
        for state in [MachineState::Starting, MachineState::Active] {
            self.apply_event(id, state, MachineEvent::Lost(reason.to_owned()))
                .await?;
        }
        Ok(())
    }

    /// Closes the session's machine, if it has one, and waits until the outcome is known.
    pub async fn close_machine(self: &Arc<Self>, id: &SessionId) -> Result<Option<MachineRef>> {
        // A move holds the session lock until the session's commands have ended, so stop them first.
        let session = self.store.require_session(id).await?;
        if session.is_moving()
            && let Some(machine) = session.get_usable_machine()
        {
            let interrupt = DispatchRequest::new(&session, machine.into(), &Action::Interrupt);
            let _ = self.workers.send(interrupt).await;
        }
        self.close_machine_if(id, |_| true).await
    }

    /// Closes the session's machine without waiting for the outcome.
    pub(super) fn spawn_close_machine(self: &Arc<Self>, id: SessionId) {
        let machines = self.clone();
        spawn_logged("close machine", async move {
            machines.close_machine(&id).await?;
            Ok(())
        });
    }

    /// Evaluates `predicate` under the session lock, because the session may change while this
    /// waits for the lock.
    async fn close_machine_if(
        self: &Arc<Self>,
        id: &SessionId,
        predicate: impl Fn(&Session) -> bool,
    ) -> Result<Option<MachineRef>> {
        let lock = self.locks.lock_session(id).await?;
        let session = self.store.require_session(id).await?;
        if !predicate(&session) {
            return Ok(None);
        }
        let has_device_machine = session
            .get_open_machine()
            .is_some_and(|machine| machine.target_kind == TargetKind::Device);
        if session.state == SessionState::Ended && !has_device_machine {
            self.spawn_end_notification(session.clone());
        }
        self.close_open_machine(&lock, &session).await
    }

    /// Tells the worker of the project's directory that `session` has ended. This is best effort:
    /// a worker that is not told expires the session by itself.
    fn spawn_end_notification(&self, session: Arc<Session>) {
        let Ok(target) = DispatchTarget::for_project_directory(&session) else {
            return;
        };
        let workers = self.workers.clone();
        tokio::spawn(async move {
            let action = Action::Close { ended: true };
            let _ = workers
                .send(DispatchRequest::new(&session, target, &action))
                .await;
        });
    }

    /// Shuts down the session's machine if it is open, and returns its latest machine.
    pub(super) async fn close_open_machine(
        self: &Arc<Self>,
        lock: &SessionLock,
        session: &Session,
    ) -> Result<Option<MachineRef>> {
        debug_assert_eq!(lock.session_id(), &session.id);
        let Some(machine) = session.get_open_machine() else {
            return self.get_latest_machine(session).await;
        };
        if machine.state != MachineState::Closing {
            // Records the session's final scopes, which decide who may reuse the machine.
            self.store.assign_machine(&machine.id, session).await?;
            self.apply_event(&machine.id, machine.state, MachineEvent::CloseRequested)
                .await?;
        }
        let event = self.request_shutdown(session, machine.into()).await?;
        let state = self
            .apply_event(&machine.id, MachineState::Closing, event)
            .await?;
        if state == Some(MachineState::Discarded) {
            self.spawn_destroy_machines(Some(machine.device.clone()));
        }
        self.get_latest_machine(session).await
    }

    async fn request_shutdown(
        &self,
        session: &Session,
        target: DispatchTarget,
    ) -> Result<MachineEvent> {
        let timeout = self.timeouts.shutdown;
        let action = Action::Close {
            ended: session.state == SessionState::Ended,
        };
        let request = DispatchRequest {
            reconnect_timeout: timeout,
            ..DispatchRequest::new(session, target, &action)
        };
        match tokio::time::timeout(timeout, self.workers.send(request)).await {
            Ok(Ok(response)) => Ok(MachineEvent::ShutdownReported(serde_json::from_slice(
                &response,
            )?)),
            // The Hub failed and the target did not, so maintenance repeats the request.
            Ok(Err(error)) if error.is_transient() => Err(error),
            Ok(Err(error)) if error.code != Code::DeviceOffline => {
                Ok(MachineEvent::Lost(error.message))
            }
            Ok(Err(_)) | Err(_) => Ok(MachineEvent::Lost(format!(
                "the target did not respond within {} s",
                timeout.as_secs_f64()
            ))),
        }
    }
}
