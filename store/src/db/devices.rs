//! Devices, and the worker builds that they may run.

use ara_proto::device::{EnrollRequest, HelloRequest, PublicKeys, WorkerReport};
use ara_proto::hands::WorkerIdentity;
use ara_proto::method::admin::{Token, TokenState};
use ara_proto::method::fleet::WorkerState;
use ara_proto::signature::PublicKey;
use ara_proto::{Checksum, DeviceId, InvitationId, Scopes, Timestamp, UserId, string_enum};

use super::Store;
use super::audit::AuditedTransaction;
use super::projects::transfer_setups;
use super::tokens::fetch_derived_tokens;
use crate::error::Result;
use crate::lock_key::DEVICE_QUEUE_PREFIX;
use crate::sql::{Parameter, Statement, impl_from_row, impl_text_column, sql};

string_enum! {
    /// An admin's decision about a device.
    pub enum EnrollmentStatus { Pending, Enrolled, Revoked }
}
impl_text_column!(EnrollmentStatus);

#[derive(Clone, Debug)]
pub struct Device {
    pub id: DeviceId,
    pub user_id: UserId,
    /// The name of the user.
    pub owner: String,
    pub name: String,
    pub signing_key: PublicKey,
    /// The age public key for which setups and bundles are encrypted.
    pub recipient: String,
    pub enrollment_status: EnrollmentStatus,
    /// Identifies the home directory that the device's agent last ran from.
    pub home: Option<Checksum>,
    pub worker: Option<WorkerReport>,
    pub scope_ceiling: Scopes,
    pub paused: bool,
    /// Whether the device was invited as a pool host.
    pub pool: bool,
    /// The number of sandboxes that its agent last offered.
    pub sandboxes: u64,
    pub enrolled_at: Timestamp,
    pub last_seen: Option<Timestamp>,
    /// The number of status changes that the replica which serves the device has not yet applied to its queue.
    pub pending_updates: u64,
}

impl_from_row!(Device {
    id, user_id, owner, name, signing_key, recipient, enrollment_status = "standing", home, worker,
    scope_ceiling = "ceiling", paused, pool, sandboxes, enrolled_at, last_seen, pending_updates = "unheard",
});

/// A worker binary, and whether an admin trusts it.
#[derive(Clone, Debug)]
pub struct WorkerBuild {
    pub checksum: Checksum,
    pub identity: Option<WorkerIdentity>,
    pub state: WorkerState,
}

impl_from_row!(WorkerBuild {
    checksum,
    identity,
    state
});

macro_rules! select_devices_where {
    ($condition:literal) => {
        concat!(
            "SELECT d.*, u.name AS owner FROM devices d JOIN users u ON u.id = d.user_id WHERE ",
            $condition
        )
    };
}

impl Store {
    pub async fn get_device(&self, id: &DeviceId) -> Result<Option<Device>> {
        let select = select_devices_where!("d.id = $1");
        sql!(select, id).fetch_optional(&self.pool).await
    }

    /// Returns the devices of `user`, or of all users.
    pub async fn list_devices(&self, user: Option<UserId>) -> Result<Vec<Device>> {
        let select = select_devices_where!("user_id = COALESCE($1, user_id) ORDER BY enrolled_at");
        sql!(select, user).fetch_all(&self.pool).await
    }

    pub async fn list_pool_hosts(&self) -> Result<Vec<Device>> {
        let select = select_devices_where!("pool = 1 AND sandboxes > 0 AND standing = 'enrolled'");
        sql!(select).fetch_all(&self.pool).await
    }

    /// Records the sender of `hello` as the agent process that serves `device`. Returns false if that process is
    /// resuming and another has taken over.
    pub async fn register_agent_instance(
        &self,
        device: &DeviceId,
        hello: &HelloRequest,
    ) -> Result<bool> {
        let update = sql!(
            "UPDATE devices SET instance = $2, last_seen = $4, home = $5, sandboxes = $6,
             reported = CASE WHEN $3 = 0 THEN 0 ELSE reported END
             WHERE id = $1 AND ($3 = 0 OR COALESCE(instance, $2) = $2)",
            device,
            hello.instance,
            hello.resuming,
            self.clock.now(),
            hello.home,
            u64::from(hello.sandboxes)
        );
        Ok(update.execute_and_count(&self.pool).await? == 1)
    }

    pub async fn update_last_seen(&self, last_seen: &[(DeviceId, Timestamp)]) -> Result<()> {
        let statements = Statement::build_batches(
            "UPDATE devices SET last_seen = seen.column2 FROM (VALUES ROWS) AS seen WHERE id = seen.column1",
            last_seen
                .iter()
                .map(|(device, time)| [device as &dyn Parameter, time]),
        );
        for statement in statements {
            statement.execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Returns the devices whose queue this replica owns, and whose `pending_updates` is not 0.
    pub async fn list_devices_with_pending_updates(&self) -> Result<Vec<DeviceId>> {
        let select = sql!(
            "SELECT id FROM devices JOIN leases ON leases.name = $2 || id WHERE unheard > 0 AND replica_id = $1",
            self.replica_id(),
            DEVICE_QUEUE_PREFIX
        );
        select.fetch_all(&self.pool).await
    }

    /// Resets `pending_updates`, unless the device's status has changed again since `device` was read.
    pub async fn mark_updates_applied(&self, device: &Device) -> Result<()> {
        if device.pending_updates == 0 {
            return Ok(());
        }
        let update = "UPDATE devices SET unheard = 0 WHERE id = $1 AND unheard = $2";
        sql!(update, device.id, device.pending_updates)
            .execute(&self.pool)
            .await
    }

    /// Records the nonce of a signed request. Returns false if `key_id` has used it before.
    pub async fn consume_nonce(&self, key_id: &str, nonce: &str) -> Result<bool> {
        let insert = sql!(
            "INSERT INTO nonces (nonce, seen_at) VALUES ($1, $2) ON CONFLICT DO NOTHING",
            format!("{key_id} {nonce}"),
            self.clock.now()
        );
        Ok(insert.execute_and_count(&self.pool).await? == 1)
    }

    /// Records which worker `device` has. An unknown build is added as waiting for an admin's decision,
    /// in which case this returns true.
    pub async fn record_worker(&self, device: &DeviceId, worker: &WorkerReport) -> Result<bool> {
        sql!(
            "UPDATE devices SET worker = $2 WHERE id = $1",
            device,
            worker
        )
        .execute(&self.pool)
        .await?;
        let set_identity =
            "UPDATE workers SET identity = $2 WHERE checksum = $1 AND identity IS NULL";
        sql!(set_identity, worker.checksum, worker.identity)
            .execute(&self.pool)
            .await?;
        let insert = sql!(
            "INSERT INTO workers (checksum, identity, state) VALUES ($1, $2, 'waiting') ON CONFLICT DO NOTHING",
            worker.checksum,
            worker.identity
        );
        Ok(insert.execute_and_count(&self.pool).await? == 1)
    }

    pub async fn list_worker_builds(&self) -> Result<Vec<WorkerBuild>> {
        sql!("SELECT * FROM workers ORDER BY state, checksum")
            .fetch_all(&self.pool)
            .await
    }
}

impl AuditedTransaction<'_> {
    /// Enrolls a device, and returns it with the id of the invitation that it used, or `None` if the invitation is not
    /// valid. A retry with the same signing key returns the same device, and uses no invitation.
    pub async fn enroll_device(
        &mut self,
        request: &EnrollRequest,
    ) -> Result<Option<(Device, Option<InvitationId>)>> {
        let keys = &request.keys;
        if let Some(device) = self.find_device_by_key(&keys.signing).await? {
            return Ok(Some((device, None)));
        }
        let Some(invitation) = self.redeem_invitation(&request.invitation).await? else {
            return Ok(None);
        };
        let status = if invitation.needs_approval {
            EnrollmentStatus::Pending
        } else {
            EnrollmentStatus::Enrolled
        };
        let insert = sql!(
            "INSERT INTO devices (id, user_id, name, signing_key, recipient, standing, ceiling, paused, enrolled_at, pool)
             VALUES ($1, $2, $3, $4, $5, $6, $7, 0, $8, $9)",
            DeviceId::random(), invitation.user_id, request.name, keys.signing, keys.recipient, status,
            Scopes::all(), self.now(), invitation.is_for_pool_host
        );
        insert.execute(&mut *self.tx).await?;
        let device = self.find_device_by_key(&keys.signing).await?;
        Ok(device.map(|device| (device, Some(invitation.id))))
    }

    async fn find_device_by_key(&mut self, signing_key: &PublicKey) -> Result<Option<Device>> {
        let select = select_devices_where!("signing_key = $1");
        sql!(select, signing_key)
            .fetch_optional(&mut *self.tx)
            .await
    }

    /// Reads within the transaction, so that no device of `user` can enroll between the read and the commit.
    pub async fn list_unrevoked_devices(&mut self, user: &UserId) -> Result<Vec<Device>> {
        let select =
            select_devices_where!("user_id = $1 AND standing <> 'revoked' ORDER BY enrolled_at");
        sql!(select, user).fetch_all(&mut *self.tx).await
    }

    pub async fn set_device_keys(&mut self, device: &DeviceId, keys: &PublicKeys) -> Result<()> {
        let update = "UPDATE devices SET signing_key = $2, recipient = $3 WHERE id = $1";
        sql!(update, device, keys.signing, keys.recipient)
            .execute(&mut *self.tx)
            .await
    }

    pub async fn approve_device(&mut self, device: &DeviceId) -> Result<()> {
        let update = "UPDATE devices SET standing = 'enrolled', unheard = unheard + 1 WHERE id = $1 AND standing = 'pending'";
        sql!(update, device).execute(&mut *self.tx).await
    }

    /// Revokes `device`, the tokens that were created on it and every token derived from those, and deletes their
    /// invitations. Returns the tokens that were valid until then.
    pub async fn revoke_device(&mut self, device: &Device) -> Result<Vec<Token>> {
        let update = "UPDATE devices SET standing = 'revoked', unheard = unheard + 1 WHERE id = $1";
        sql!(update, device.id).execute(&mut *self.tx).await?;
        let now = self.now();
        let mut tokens = fetch_derived_tokens(&mut *self.tx, device.id.as_str(), now).await?;
        let revoke_tokens = sql!(
            "UPDATE tokens SET state = 'revoked' WHERE id IN (
                 WITH RECURSIVE derived (id) AS (
                     SELECT id FROM tokens WHERE device_id = $1
                     UNION SELECT child.id FROM tokens child JOIN derived parent ON child.made_with = parent.id
                 ) SELECT id FROM derived
             ) RETURNING id",
            device.id
        );
        let revoked_ids = revoke_tokens.fetch_all(&mut *self.tx).await?;
        self.delete_invitations_created_by(&revoked_ids).await?;
        transfer_setups(&mut self.tx, &device.user_id).await?;
        for token in &mut tokens {
            token.state = TokenState::Revoked;
        }
        Ok(tokens)
    }

    /// Stores `build`, and adds a pending update to each device that runs it.
    pub async fn set_worker_build(&mut self, build: &WorkerBuild) -> Result<()> {
        let upsert = sql!(
            "INSERT INTO workers (checksum, identity, state) VALUES ($1, $2, $3)
             ON CONFLICT (checksum) DO UPDATE SET identity = COALESCE($2, workers.identity), state = $3",
            build.checksum, build.identity, build.state
        );
        upsert.execute(&mut *self.tx).await?;
        let update = "UPDATE devices SET unheard = unheard + 1 WHERE worker LIKE '%' || $1 || '%'";
        sql!(update, build.checksum).execute(&mut *self.tx).await
    }
}
