//! Handles a device agent's requests, the lookups that authenticate them, and changes to its admission.

use std::sync::Arc;

use ara_proto::device::{
    EnrollRequest, EnrollResponse, HelloRequest, HelloResponse, PublicKeys, RegisteredProject,
    SettingsReport, WorkerReport,
};
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::session::CLOUD;
use ara_proto::{Code, DeviceId, Error, Result, limits};
use ara_store::{Device, EnrollmentStatus, INVITATION_PREFIX, Store, not_found_error};

use super::{check_admission, parse_recipient, revoked_error};
use crate::locks::{LocalLockGuard, LockKey, Locks};
use crate::notifier::ChangeNotifier;
use crate::queue::{Queue, Routed};
use crate::replicas::Message;
use crate::service::{Infrastructure, Machines, SessionTerminator};

pub struct DeviceConnections {
    store: Arc<Store>,
    queue: Arc<Queue>,
    locks: Arc<Locks>,
    notifier: Arc<ChangeNotifier>,
    machines: Arc<Machines>,
    terminator: Arc<SessionTerminator>,
}

impl DeviceConnections {
    pub(in crate::service) fn new(
        base: &Infrastructure,
        machines: &Arc<Machines>,
        terminator: &Arc<SessionTerminator>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            queue: base.queue.clone(),
            locks: base.locks.clone(),
            notifier: base.notifier.clone(),
            machines: machines.clone(),
            terminator: terminator.clone(),
        }
    }

    pub async fn get_device(&self, id: &DeviceId) -> Result<Option<Device>> {
        Ok(self.store.get_device(id).await?)
    }

    /// Records the nonce of a signed request. Returns `false` if it has been used before.
    pub async fn consume_nonce(&self, key_id: &str, nonce: &str) -> Result<bool> {
        Ok(self.store.consume_nonce(key_id, nonce).await?)
    }

    pub async fn enroll(&self, request: EnrollRequest) -> Result<EnrollResponse> {
        limits::check_name("a device's name", &request.name)?;
        if request.name == CLOUD {
            let message =
                format!("a device's name must not be `{CLOUD}`, which is a reserved target");
            return Err(
                Error::new(Code::BadArguments, message).with_hint("Choose another with `--name`")
            );
        }
        if !request.invitation.trim().starts_with(INVITATION_PREFIX) {
            let message = format!("not an invitation: it must start with `{INVITATION_PREFIX}`");
            return Err(Error::new(Code::BadInvitation, message));
        }
        parse_recipient(&request.keys.recipient)?;
        let mut transaction = self.store.begin_audited().await?;
        let Some((device, invitation)) = transaction.enroll_device(&request).await? else {
            let message = "the invitation is unknown, used up or expired";
            return Err(Error::new(Code::BadInvitation, message));
        };
        // A repeated request finds its device enrolled already, and uses no invitation.
        let event = invitation.map(|invitation| AuditEvent {
            subject: format!("{} by {invitation}", device.name),
            ..build_device_event(&device, "device.enroll")
        });
        transaction.commit(event).await?;
        let device = self.require_unrevoked_device(&device.id).await?;
        Ok(EnrollResponse {
            awaiting_approval: device.enrollment_status == EnrollmentStatus::Pending,
            device: device.id,
            name: device.name,
            owner: device.owner,
            pool: device.pool,
        })
    }

    /// Handles a hello whose protocol version has been checked, and opens the device's connection.
    pub async fn connect(&self, id: &DeviceId, hello: HelloRequest) -> Result<HelloResponse> {
        let build_message = || Message::Hello(id.clone(), Box::new(hello.clone()));
        let device_queue = match self.queue.route(id, build_message).await? {
            Routed::Local(device_queue) => device_queue,
            Routed::Forwarded(response) => return Ok(serde_json::from_slice(&response)?),
        };
        let _admission_lock = self.lock_admission(id).await;
        let device = self.require_unrevoked_device(id).await?;
        if hello.sandboxes > 0 && !device.pool {
            let message = format!("`{}` was not invited as a pool host", device.name);
            return Err(Error::new(Code::Forbidden, message)
                .with_hint("Enroll it again, with an invitation from `ara device invite --pool`"));
        }
        if !self.store.register_agent_instance(id, &hello).await? {
            let message = format!("a newer agent has connected as `{}`", device.name);
            return Err(Error::new(Code::Superseded, message));
        }
        // The journals in another home have no record of the delivered operations, so a redelivery
        // could run one twice.
        if device.home.is_some_and(|home| home != hello.home) {
            self.queue.close_connection(&device_queue);
            self.queue.fail_delivered(&device_queue);
        }
        self.record_worker(&device, &hello.worker).await?;
        self.apply_settings(&device, &hello.report).await?;
        let updated_device = self.require_unrevoked_device(id).await?;
        let rejection = self.get_rejection(&updated_device).await?;
        let connection =
            self.queue
                .open_connection(&device_queue, device.signing_key, rejection.clone())?;
        tracing::info!(device = %id, worker = %hello.worker.checksum, "`{}` connected", device.name);
        self.machines.spawn_destroy_machines(Some(id.clone()));
        self.notifier.notify_all();
        Ok(HelloResponse {
            connection,
            rejection,
        })
    }

    pub async fn report_settings(&self, device: &Device, report: SettingsReport) -> Result<()> {
        self.apply_settings(device, &report).await?;
        self.refresh_admission(&device.id).await?;
        Ok(())
    }

    async fn apply_settings(&self, device: &Device, report: &SettingsReport) -> Result<()> {
        limits::check_project_count(report.projects.len())?;
        for project in &report.projects {
            limits::check_name("a project's name", &project.name)?;
        }
        let previous = self.store.apply_settings_report(device, report).await?;
        for event in build_settings_events(device, &previous, report) {
            self.store.record_audit_event(event).await?;
        }
        if report.ceiling != previous.ceiling {
            self.close_sandboxes_above_ceiling(device, report).await?;
        }
        if !list_removed_projects(&previous, report).is_empty() {
            self.terminator.end_expired_sessions().await?;
        }
        Ok(())
    }

    /// A device stops the processes that exceed its new scope ceiling. A pool host does not know of
    /// the change, so the Hub closes the sandboxes of the device's sessions.
    async fn close_sandboxes_above_ceiling(
        &self,
        device: &Device,
        report: &SettingsReport,
    ) -> Result<()> {
        for project in &report.projects {
            for session in self.store.list_project_sessions(&project.id).await? {
                if session.is_in_cloud()
                    && session.get_device_id() == Some(&device.id)
                    && !session.granted.subtract(&report.ceiling).is_empty()
                {
                    self.machines.spawn_close_machine(session.id);
                }
            }
        }
        Ok(())
    }

    /// Records the device's worker. An unknown build gets an audit entry, which notifies the admins.
    async fn record_worker(&self, device: &Device, worker: &WorkerReport) -> Result<()> {
        if self.store.record_worker(&device.id, worker).await? {
            let event = AuditEvent {
                subject: worker.checksum.to_string(),
                ..build_device_event(device, "worker.wait")
            };
            self.store.record_audit_event(event).await?;
        }
        Ok(())
    }

    /// Fails unless the device may be given work with this worker binary.
    pub async fn verify_worker(&self, device: &Device, worker: WorkerReport) -> Result<()> {
        self.record_worker(device, &worker).await?;
        match self.refresh_admission(&device.id).await? {
            Some(rejection) => Err(rejection),
            None => Ok(()),
        }
    }

    pub async fn rotate_keys(&self, id: &DeviceId, keys: PublicKeys) -> Result<()> {
        parse_recipient(&keys.recipient)?;
        let build_message = || Message::RotateKeys(id.clone(), Box::new(keys.clone()));
        let Routed::Local(device_queue) = self.queue.route(id, build_message).await? else {
            return Ok(());
        };
        let _admission_lock = self.lock_admission(id).await;
        let device = self.require_unrevoked_device(id).await?;
        // The connection closes first, because the database may commit and its reply may be lost.
        self.queue.close_connection(&device_queue);
        let mut transaction = self.store.begin_audited().await?;
        transaction.set_device_keys(id, &keys).await?;
        let event = build_device_event(&device, "device.rotate");
        Ok(transaction.commit([event]).await?)
    }

    /// Tells the queue whether the device may be given work, and returns the reason if it may not.
    /// Every change that affects a device's admission calls this.
    pub async fn refresh_admission(&self, id: &DeviceId) -> Result<Option<Error>> {
        let build_message = || Message::RefreshDeviceAdmission(id.clone());
        let device_queue = match self.queue.route(id, build_message).await? {
            Routed::Local(device_queue) => device_queue,
            Routed::Forwarded(response) => return Ok(serde_json::from_slice(&response)?),
        };
        let _admission_lock = self.lock_admission(id).await;
        let Some(device) = self.store.get_device(id).await? else {
            return Err(not_found_error("device", id, "device list"));
        };
        let rejection = self.get_rejection(&device).await?;
        self.queue.set_rejection(&device_queue, rejection.clone());
        self.store.mark_updates_applied(&device).await?;
        if rejection.is_none() {
            self.machines.spawn_destroy_machines(Some(device.id));
            self.notifier.notify_all();
        }
        Ok(rejection)
    }

    /// Refreshes the admission of devices that a replica revoked, or whose worker it retired, just
    /// before that replica stopped.
    pub async fn apply_pending_updates(&self) -> Result<()> {
        for device in self.store.list_devices_with_pending_updates().await? {
            self.refresh_admission(&device).await?;
        }
        Ok(())
    }

    /// Serializes hellos, key rotations and admission changes, so that the queue ends up with the
    /// latest state. A local lock suffices, because one replica owns the device's queue.
    async fn lock_admission(&self, id: &DeviceId) -> LocalLockGuard {
        let lock_key = LockKey::DeviceAdmission(id.clone());
        self.locks.acquire_local(lock_key).await
    }

    async fn get_rejection(&self, device: &Device) -> Result<Option<Error>> {
        let builds = self.store.list_worker_builds().await?;
        Ok(check_admission(device, &builds).err())
    }

    async fn require_unrevoked_device(&self, id: &DeviceId) -> Result<Device> {
        let Some(device) = self.store.get_device(id).await? else {
            return Err(revoked_error(id.as_str()));
        };
        if device.enrollment_status == EnrollmentStatus::Revoked {
            return Err(revoked_error(&device.name));
        }
        Ok(device)
    }
}

/// Builds an audit event for something that the device's owner did on the device.
fn build_device_event(device: &Device, action: &str) -> AuditEvent {
    AuditEvent {
        user: device.owner.clone(),
        action: action.to_owned(),
        subject: device.name.clone(),
        device: Some(device.id.clone()),
        ..AuditEvent::default()
    }
}

/// Builds an audit event for each difference between two reports of a device's settings.
fn build_settings_events(
    device: &Device,
    previous: &SettingsReport,
    current: &SettingsReport,
) -> Vec<AuditEvent> {
    let build_project_event = |action, project: &RegisteredProject| AuditEvent {
        subject: project.path.clone(),
        project: Some(project.name.clone()),
        ..build_device_event(device, action)
    };
    let mut events = Vec::new();
    for project in list_removed_projects(previous, current) {
        events.push(build_project_event("project.remove", project));
    }
    for project in &current.projects {
        if !previous.projects.contains(project) {
            events.push(build_project_event("project.add", project));
        }
    }
    if current.paused != previous.paused {
        let action = if current.paused {
            "device.pause"
        } else {
            "device.resume"
        };
        events.push(build_device_event(device, action));
    }
    if current.ceiling != previous.ceiling {
        events.push(AuditEvent {
            subject: current.ceiling.to_string(),
            ..build_device_event(device, "device.ceiling")
        });
    }
    events
}

fn list_removed_projects<'a>(
    previous: &'a SettingsReport,
    current: &SettingsReport,
) -> Vec<&'a RegisteredProject> {
    let is_removed =
        |project: &&RegisteredProject| !current.projects.iter().any(|kept| kept.id == project.id);
    previous.projects.iter().filter(is_removed).collect()
}
