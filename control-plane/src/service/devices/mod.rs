//! Devices: how their owners and admins manage them, what their agents request, and which worker
//! builds are trusted.

mod admission;
mod connections;
mod worker_builds;

use std::sync::Arc;
use std::time::Duration;

use ara_proto::method::admin::Token;
use ara_proto::method::fleet::{
    self, DeviceDetails, DeviceState, Invitation, Invite, OpenInvitation,
};
use ara_proto::{Clock, Code, DeviceId, Error, InvitationId, Result, limits};
use ara_store::{Device, EnrollmentStatus, Store, WorkerBuild, not_found_error};
use url::Url;

pub(super) use self::admission::check_admission;
pub use self::admission::{check_protocol, revoked_error};
pub use self::connections::DeviceConnections;
pub use self::worker_builds::WorkerBuilds;
use super::{Caller, Infrastructure, Machines, SessionTerminator, format_address};
use crate::queue::{DeviceLiveness, Queue};

const DEFAULT_INVITATION_TTL: Duration = Duration::from_secs(24 * 3600);

pub struct Devices {
    store: Arc<Store>,
    queue: Arc<Queue>,
    clock: Clock,
    hub_url: Url,
    connections: Arc<DeviceConnections>,
    machines: Arc<Machines>,
    terminator: Arc<SessionTerminator>,
}

impl Devices {
    pub(super) fn new(
        base: &Infrastructure,
        connections: &Arc<DeviceConnections>,
        machines: &Arc<Machines>,
        terminator: &Arc<SessionTerminator>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            queue: base.queue.clone(),
            clock: base.clock.clone(),
            hub_url: base.url.clone(),
            connections: connections.clone(),
            machines: machines.clone(),
            terminator: terminator.clone(),
        }
    }

    pub async fn create_invitation(&self, caller: &Caller, params: Invite) -> Result<Invitation> {
        if params.pool {
            caller.require_admin("invite a pool host")?;
        }
        let user = caller
            .resolve_subject_user(&self.store, params.user.as_deref())
            .await?;
        let now = self.clock.now();
        let expires_at = limits::compute_expiry(now, params.expires_in, DEFAULT_INVITATION_TTL)?;
        let uses = params.uses.unwrap_or(1);
        if uses == 0 {
            let message = "`uses` must be at least 1, got 0";
            return Err(Error::new(Code::BadArguments, message).at_parameter("uses"));
        }
        let mut transaction = self.store.begin_audited().await?;
        let (id, token) = transaction
            .insert_invitation(&caller.token, &user.id, uses.into(), &params, expires_at)
            .await?;
        let mut subject = format!("{id} for {}, uses: {uses}", user.name);
        if params.pool {
            subject.push_str(", as a pool host");
        }
        if params.approval {
            subject.push_str(", to be approved");
        }
        let event = caller.build_audit_event("device.invite", subject);
        transaction.commit([event]).await?;
        Ok(Invitation {
            id,
            command: format!(
                "ara enroll {} --token {token}",
                format_address(&self.hub_url)
            ),
            token,
            expires_at,
        })
    }

    pub async fn list_invitations(&self, caller: &Caller) -> Result<Vec<OpenInvitation>> {
        Ok(self
            .store
            .list_invitations(caller.get_owner_filter())
            .await?)
    }

    pub async fn revoke_invitation(&self, caller: &Caller, id: InvitationId) -> Result<()> {
        let mut transaction = self.store.begin_audited().await?;
        if !transaction
            .delete_invitation(&id, caller.get_owner_filter())
            .await?
        {
            return Err(not_found_error("invitation", id, "device invitations"));
        }
        let event = caller.build_audit_event("invitation.revoke", id);
        Ok(transaction.commit([event]).await?)
    }

    pub async fn list_devices(&self, caller: &Caller) -> Result<Vec<fleet::Device>> {
        let devices = self.store.list_devices(caller.get_owner_filter()).await?;
        describe_devices(&self.store, &self.queue, devices).await
    }

    pub async fn show_device(&self, caller: &Caller, name_or_id: String) -> Result<DeviceDetails> {
        let device = find_device(&self.store, caller, &name_or_id).await?;
        let id = device.id.clone();
        let mut projects = self.store.list_projects(&device.user_id).await?;
        projects.retain(|project| project.device_id.as_ref() == Some(&id));
        let builds = self.store.list_worker_builds().await?;
        let liveness = self.queue.get_liveness(vec![id.clone()]).await;
        Ok(DeviceDetails {
            device: describe_device(device, &builds, &liveness),
            projects: projects.into_iter().map(|project| project.name).collect(),
            secrets: self.store.list_pulled_secrets(&id).await?,
            tokens: self.store.list_derived_tokens(id.as_str()).await?,
            signed_in_with: self.store.list_source_tokens(&id).await?,
        })
    }

    pub async fn approve_device(
        &self,
        caller: &Caller,
        name_or_id: String,
    ) -> Result<fleet::Device> {
        let device = find_device(&self.store, caller, &name_or_id).await?;
        if device.enrollment_status == EnrollmentStatus::Revoked {
            return Err(revoked_error(&device.name));
        }
        let mut transaction = self.store.begin_audited().await?;
        transaction.approve_device(&device.id).await?;
        let event = caller.build_device_event(&device, "device.approve");
        transaction.commit([event]).await?;
        self.connections.refresh_admission(&device.id).await?;
        Ok(self
            .show_device(caller, device.id.to_string())
            .await?
            .device)
    }

    pub async fn revoke_device(
        &self,
        caller: &Caller,
        name_or_id: String,
    ) -> Result<DeviceDetails> {
        let device = find_device(&self.store, caller, &name_or_id).await?;
        let mut transaction = self.store.begin_audited().await?;
        let revoked_tokens = transaction.revoke_device(&device).await?;
        let event = caller.build_device_event(&device, "device.revoke");
        transaction.commit([event]).await?;
        let details = self
            .clean_up_revoked_device(caller, &device.id, revoked_tokens)
            .await?;
        self.terminator.end_expired_sessions().await?;
        Ok(details)
    }

    /// Disconnects a revoked device and discards its machines. The caller ends its sessions.
    pub(super) async fn clean_up_revoked_device(
        &self,
        caller: &Caller,
        id: &DeviceId,
        revoked_tokens: Vec<Token>,
    ) -> Result<DeviceDetails> {
        // This comes first because it wakes the device's poll, which stops the device's commands.
        self.connections.refresh_admission(id).await?;
        self.machines
            .abandon_machines(id, "its device was revoked")
            .await?;
        let mut details = self.show_device(caller, id.to_string()).await?;
        details.tokens = revoked_tokens;
        Ok(details)
    }
}

/// Finds a device that `caller` may see. An unrevoked device takes precedence over a revoked one
/// of the same name.
pub(super) async fn find_device(
    store: &Store,
    caller: &Caller,
    name_or_id: &str,
) -> Result<Device> {
    let mut devices = store.list_devices(caller.get_owner_filter()).await?;
    let is_exact_match =
        |device: &Device| device.name == name_or_id || device.id.as_str() == name_or_id;
    if devices.iter().any(is_exact_match) {
        devices.retain(is_exact_match);
    } else {
        devices.retain(|device| device.name.to_lowercase() == name_or_id.to_lowercase());
    }
    let is_unrevoked = |device: &Device| device.enrollment_status != EnrollmentStatus::Revoked;
    let unrevoked_count = devices.iter().filter(|device| is_unrevoked(device)).count();
    if unrevoked_count > 1 {
        let message = format!("{unrevoked_count} devices are named `{name_or_id}`");
        return Err(
            Error::new(Code::BadArguments, message).with_hint("Use its id, from `ara device list`")
        );
    }
    let device = devices.into_iter().max_by_key(is_unrevoked);
    device.ok_or_else(|| not_found_error("device", name_or_id, "device list"))
}

/// Converts `devices` to their API form, with their current state.
pub(super) async fn describe_devices(
    store: &Store,
    queue: &Arc<Queue>,
    devices: Vec<Device>,
) -> Result<Vec<fleet::Device>> {
    let ids = devices.iter().map(|device| device.id.clone()).collect();
    let liveness = queue.get_liveness(ids).await;
    let builds = store.list_worker_builds().await?;
    Ok(devices
        .into_iter()
        .map(|device| describe_device(device, &builds, &liveness))
        .collect())
}

fn describe_device(
    device: Device,
    builds: &[WorkerBuild],
    liveness: &DeviceLiveness,
) -> fleet::Device {
    let state = match check_admission(&device, builds).map_err(|rejection| rejection.code) {
        Err(Code::DeviceRevoked) => DeviceState::Revoked,
        Err(Code::AwaitingApproval) => DeviceState::Pending,
        _ if !liveness.is_online(&device.id) => DeviceState::Offline,
        Err(Code::DevicePaused) => DeviceState::Paused,
        Err(_) => DeviceState::Untrusted,
        Ok(()) => DeviceState::Online,
    };
    let worker = device.worker.as_ref();
    let sandboxes = if device.pool {
        Some(device.sandboxes)
    } else {
        None
    };
    fleet::Device {
        state,
        version: worker.map(|worker| worker.identity.version.clone()),
        platform: worker.map(|worker| worker.identity.platform.clone()),
        worker: worker.map(|worker| worker.checksum),
        last_seen: liveness.get_last_poll(&device.id).or(device.last_seen),
        id: device.id,
        name: device.name,
        owner: device.owner,
        ceiling: device.scope_ceiling,
        sandboxes,
        enrolled_at: device.enrolled_at,
    }
}

/// Parses the age recipient that a device registered.
pub(super) fn parse_recipient(text: &str) -> Result<age::pq::Recipient> {
    text.parse().map_err(|cause| {
        let message = format!("`recipient` must be an age recipient: {cause}");
        Error::new(Code::BadArguments, message)
    })
}
