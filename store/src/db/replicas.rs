//! The processes that serve a PostgreSQL database, and the leases that they hold.
//!
//! A lease lasts as long as its replica's row. That row is deleted only after the replica has lost access to the
//! database, so the database itself is the fence, and no other statement needs to check a lease.

use std::time::Duration;

use ara_proto::{Checksum, ReplicaId};

use super::{Store, Transaction};
use crate::error::Result;
use crate::lock_key::LockKey;
use crate::sql::{impl_from_row, sql};
use crate::vault::Sealed;

/// How often an eviction checks whether the replica's connections have terminated.
const TERMINATION_POLL_INTERVAL: Duration = Duration::from_millis(10);

#[derive(Clone, Debug)]
pub struct Replica {
    pub id: ReplicaId,
    /// Identifies the host and the home directory that the replica runs from.
    pub home: Checksum,
    /// The socket address at which other replicas reach it.
    pub address: String,
    /// The PEM certificate that it presents to other replicas.
    pub certificate: String,
    /// The password that it requires of other replicas.
    pub sealed_password: Sealed,
    /// Identifies its vault key, which is in `key_file` on its host.
    pub key_id: Checksum,
    pub key_file: String,
    pub heartbeat_count: u64,
}

impl_from_row!(Replica {
    id, home, address, certificate, sealed_password, key_id, key_file, heartbeat_count = "beats",
});

/// The keys of PostgreSQL advisory locks.
#[derive(Clone, Copy)]
pub(super) enum AdvisoryLock {
    Membership = 4_280_897,
    AuditLog,
}

/// Keeps other replicas from joining until it is dropped.
#[must_use]
pub struct MembershipLock {
    _transaction: Transaction,
}

impl Store {
    /// Returns this replica's id. An evicted replica rejoins with a new `Store`, and so with a new id.
    pub fn replica_id(&self) -> &ReplicaId {
        &self.fence.replica_id
    }

    /// Begins a transaction that holds `lock` until it ends.
    pub(super) async fn begin_with_lock(&self, lock: AdvisoryLock) -> Result<Transaction> {
        let mut tx = self.pool.begin().await?;
        if self.is_shared() {
            let key = lock as u64;
            sql!("SELECT 1 FROM pg_advisory_xact_lock($1)", key)
                .execute(&mut *tx)
                .await?;
        }
        Ok(tx)
    }

    pub async fn lock_membership(&self) -> Result<MembershipLock> {
        Ok(MembershipLock {
            _transaction: self.begin_with_lock(AdvisoryLock::Membership).await?,
        })
    }

    /// Registers this process as a replica. From then on, it can connect only while it is a member.
    pub async fn register_replica(&self, replica: &Replica) -> Result<()> {
        let insert = sql!(
            "INSERT INTO replicas (id, home, address, certificate, sealed_password, key_id, key_file, beats, evicted)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 0)",
            replica.id, replica.home, replica.address, replica.certificate, replica.sealed_password,
            replica.key_id, replica.key_file, replica.heartbeat_count
        );
        insert.execute(&self.membership_pool).await?;
        self.fence.mark_joined();
        Ok(())
    }

    /// Records a heartbeat of this replica. Returns false if it has been evicted.
    pub async fn record_heartbeat(&self) -> Result<bool> {
        let update = sql!(
            "UPDATE replicas SET beats = beats + 1 WHERE id = $1 AND evicted = 0",
            self.replica_id()
        );
        Ok(update.execute_and_count(&self.membership_pool).await? == 1)
    }

    pub async fn list_other_replicas(&self) -> Result<Vec<Replica>> {
        sql!("SELECT * FROM replicas WHERE id <> $1", self.replica_id())
            .fetch_all(&self.membership_pool)
            .await
    }

    /// Terminates the connections of `replica` and releases its leases, unless it has sent a heartbeat since it was
    /// read.
    pub async fn evict_replica(&self, replica: &Replica) -> Result<()> {
        let mark_evicted = sql!(
            "UPDATE replicas SET evicted = 1 WHERE id = $1 AND beats = $2",
            replica.id,
            replica.heartbeat_count
        );
        if mark_evicted
            .execute_and_count(&self.membership_pool)
            .await?
            == 0
        {
            return Ok(());
        }
        loop {
            let terminate = sql!(
                "SELECT CAST(pg_terminate_backend(pid) AS TEXT) FROM pg_stat_activity WHERE application_name = $1",
                replica.id
            );
            let connections: Vec<String> = terminate.fetch_all(&self.membership_pool).await?;
            if connections.is_empty() {
                return self.delete_replica(&replica.id).await;
            }
            tokio::time::sleep(TERMINATION_POLL_INTERVAL).await;
        }
    }

    pub(super) async fn delete_replica(&self, id: &ReplicaId) -> Result<()> {
        sql!("DELETE FROM replicas WHERE id = $1", id)
            .execute(&self.membership_pool)
            .await
    }

    /// Returns the replica that holds the lease for `key`, unless that is this one.
    pub async fn get_lease_holder(&self, key: &LockKey) -> Result<Option<ReplicaId>> {
        if !self.is_shared() {
            return Ok(None);
        }
        let select = "SELECT replica_id FROM leases WHERE name = $1 AND replica_id <> $2";
        sql!(select, key.to_string(), self.replica_id())
            .fetch_optional(&self.pool)
            .await
    }

    /// Acquires the lease for `key` and returns `None`, or else returns the other replica that holds it.
    pub async fn acquire_lease(&self, key: &LockKey) -> Result<Option<ReplicaId>> {
        if !self.is_shared() {
            return Ok(None);
        }
        let upsert = sql!(
            "INSERT INTO leases (name, replica_id) VALUES ($1, $2)
             ON CONFLICT (name) DO UPDATE SET name = $1 RETURNING replica_id",
            key.to_string(),
            self.replica_id()
        );
        let holder = upsert.fetch_optional(&self.pool).await?;
        Ok(holder.filter(|holder| holder != self.replica_id()))
    }

    pub async fn release_lease(&self, key: &LockKey) -> Result<()> {
        if !self.is_shared() {
            return Ok(());
        }
        let delete = "DELETE FROM leases WHERE name = $1 AND replica_id = $2";
        sql!(delete, key.to_string(), self.replica_id())
            .execute(&self.pool)
            .await
    }
}
