//! The last step of a call: puts one action in the queue of one device, and waits for the response.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::hands::{Action, OperationHeader, Request, SandboxRef, SetupKey};
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::fleet::Machine;
use ara_proto::method::session::SessionState;
use ara_proto::{Clock, Code, DeviceId, Error, MachineId, ProjectId, Result, Scopes};
use ara_store::{MachineAssignment, Session, TargetKind};
use bytes::Bytes;

use super::{Attempt, Infrastructure, encode_json};
use crate::queue::{DEVICE_RECONNECT_TIMEOUT, EnqueueRequest, Queue, START_TIMEOUT};

/// The worker that an operation is sent to.
#[derive(Clone, Debug)]
pub struct DispatchTarget {
    /// For [`TargetKind::Cloud`], the pool host.
    pub device: DeviceId,
    pub project: ProjectId,
    pub machine: Option<MachineId>,
    pub kind: TargetKind,
}

impl DispatchTarget {
    /// Returns the directory of the session's project on its device, without a machine.
    pub(super) fn for_project_directory(session: &Session) -> Result<Self> {
        let project = session.require_project()?;
        let Some(device) = &project.device else {
            let message = format!(
                "the project `{}` has no directory on a device",
                project.name
            );
            return Err(Error::new(Code::Internal, message));
        };
        Ok(Self {
            device: device.id.clone(),
            project: project.id.clone(),
            machine: None,
            kind: TargetKind::Device,
        })
    }
}

impl From<&MachineAssignment> for DispatchTarget {
    fn from(machine: &MachineAssignment) -> Self {
        Self {
            device: machine.device.clone(),
            project: machine.project.clone(),
            machine: Some(machine.id.clone()),
            kind: machine.target_kind,
        }
    }
}

impl From<&Machine> for DispatchTarget {
    fn from(machine: &Machine) -> Self {
        let kind = if machine.cloud {
            TargetKind::Cloud
        } else {
            TargetKind::Device
        };
        Self {
            device: machine.target.clone(),
            project: machine.project.clone(),
            machine: Some(machine.id.clone()),
            kind,
        }
    }
}

/// One action for one worker.
pub(super) struct DispatchRequest<'a> {
    pub session: &'a Session,
    pub target: DispatchTarget,
    pub action: &'a Action,
    pub attempt: Attempt,
    /// The scopes that the worker enforces.
    pub scopes: Scopes,
    /// Required for a mutating action. The queue stores it with the operation, and adds the outcome.
    pub audit_event: Option<AuditEvent>,
    /// How long to wait for a device that is not connected.
    pub reconnect_timeout: Duration,
}

impl<'a> DispatchRequest<'a> {
    /// Creates the first attempt of an unaudited action, with the session's own scopes.
    pub fn new(session: &'a Session, target: DispatchTarget, action: &'a Action) -> Self {
        Self {
            session,
            target,
            action,
            attempt: Attempt::new(),
            scopes: session.granted.clone(),
            audit_event: None,
            reconnect_timeout: DEVICE_RECONNECT_TIMEOUT,
        }
    }
}

pub(super) struct WorkerClient {
    queue: Arc<Queue>,
    clock: Clock,
}

impl WorkerClient {
    pub fn new(base: &Infrastructure) -> Self {
        Self {
            queue: base.queue.clone(),
            clock: base.clock.clone(),
        }
    }

    pub async fn is_online(&self, device: &DeviceId) -> bool {
        self.queue.is_online(device).await
    }

    /// Returns the worker's response, unparsed.
    pub async fn send(&self, request: DispatchRequest<'_>) -> Result<Bytes> {
        debug_assert_eq!(request.action.is_mutating(), request.audit_event.is_some());
        let header = self.build_header(&request);
        let DispatchRequest {
            session,
            target,
            action,
            attempt,
            mut scopes,
            mut audit_event,
            reconnect_timeout,
        } = request;
        // A device enforces its own scope ceiling. A pool host does not know the ceiling of the
        // project's device, so the Hub applies it.
        if target.kind == TargetKind::Cloud
            && let Some(device) = session.get_device()
        {
            scopes = scopes.intersect(&device.scope_ceiling);
        }
        if let Some(event) = &mut audit_event {
            event.device = Some(target.device.clone());
        }
        let author = attempt
            .acting_author
            .unwrap_or_else(|| session.author.clone());
        let body = encode_json(&Request {
            session: session.id.clone(),
            author,
            scopes,
            epoch: Some(session.epoch),
            machine: target.machine,
            action,
        })?;
        let enqueue_request = EnqueueRequest {
            device: target.device,
            header,
            body,
            is_retry: attempt.is_retry && audit_event.is_some(),
            audit_event,
        };
        self.queue.submit(enqueue_request, reconnect_timeout).await
    }

    fn build_header(&self, request: &DispatchRequest<'_>) -> OperationHeader {
        let target = &request.target;
        let mut header = OperationHeader {
            id: request.attempt.operation_id.clone(),
            project: target.project.clone(),
            sandbox: None,
            deadline: self.clock.now() + START_TIMEOUT.max(request.reconnect_timeout),
            setup: None,
        };
        if target.kind == TargetKind::Cloud
            && let Some(machine) = &target.machine
        {
            header.sandbox = Some(SandboxRef {
                machine: machine.clone(),
                remove_after: matches!(request.action, Action::DestroyMachine),
            });
        }
        let setup_version = request.session.get_setup_version();
        if setup_version > 0 && needs_setup(request.session, request.action) {
            header.setup = Some(SetupKey {
                session: request.session.id.clone(),
                machine: target.machine.clone(),
                version: setup_version,
            });
        }
        header
    }
}

/// Returns whether the worker must pull the project's setup first. Any response that shows file
/// contents could show a secret, so the worker needs the secrets in order to mask them.
fn needs_setup(session: &Session, action: &Action) -> bool {
    match action {
        Action::Close { .. } | Action::DestroyMachine | Action::ExportSession { .. } => false,
        Action::ImportSession { .. } => true,
        _ if session.state == SessionState::Ended => false,
        // A cloud sandbox may have to fetch its files first.
        Action::Overview | Action::Checkpoint(_) | Action::Interrupt => session.is_in_cloud(),
        _ => true,
    }
}

/// Returns whether `error` means that a pool host has stopped serving, so that its session should
/// continue on another host.
pub(super) fn is_host_failure(error: &Error) -> bool {
    matches!(
        error.code,
        Code::DeviceOffline
            | Code::DevicePaused
            | Code::DeviceRevoked
            | Code::NoCapacity
            | Code::OutcomeUnknown
            | Code::WorkerNotTrusted
    )
}

pub(super) const RAISE_CEILING_HINT: &str =
    "Only the device's owner can change that, with `ara agent ceiling` on the device";

/// Rewrites a worker's error about a scope that `granted` includes. The worker lacks such a scope
/// only if the device's scope ceiling removed it.
pub(super) fn explain_scope_ceiling(granted: &Scopes, mut error: Error) -> Error {
    if let Some(scope) = &error.details.scope
        && granted.allows(scope)
    {
        error.message = format!("the ceiling of the session's device does not allow `{scope}`");
        return error.with_hint(RAISE_CEILING_HINT);
    }
    error
}
