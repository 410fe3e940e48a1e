//! [`Store`], and its queries: one module for each group of tables.

pub mod audit;
pub mod bundles;
pub mod devices;
pub mod ephemeral;
pub mod idempotency;
pub mod invitations;
pub mod operations;
pub mod policies;
pub mod presence;
pub mod projects;
pub mod replicas;
pub mod runs;
pub mod sessions;
pub mod spending;
pub mod tokens;
pub mod webhooks;

mod approvals;
mod backup;
mod machines;
mod pool;
mod sealed_columns;
mod session_row;
#[cfg(test)]
mod tests;
mod users;

use std::fs::{File, TryLockError};
use std::hash::Hash;
use std::time::Duration;

use ara_proto::{Checksum, Clock, ProjectId, SessionId};
use sqlx::{AnyPool, Connection};

use self::pool::{Backend, Fence};
use crate::cache::Cache;
use crate::error::{Result, StoreError};
use crate::migrations::run_migrations;
use crate::session::Session;
use crate::sql::sql;

const HOUR: Duration = Duration::from_hours(1);
const DAY: Duration = Duration::from_hours(24);

type Transaction = sqlx::Transaction<'static, sqlx::Any>;

pub struct Store {
    backend: Backend,
    pool: AnyPool,
    /// For heartbeats and evictions, which must neither wait behind calls nor be fenced.
    membership_pool: AnyPool,
    fence: Fence,
    /// The path of an SQLite database, unless it is in memory.
    database_file: Option<String>,
    clock: Clock,
    /// Keyed by the hash of the token's secret.
    login_cache: Cache<Checksum, tokens::Login>,
    session_cache: Cache<SessionId, Session>,
    presence_cache: Cache<ProjectId, presence::ProjectPresence>,
    audit_buffer: audit::AuditBuffer,
}

impl Store {
    /// Connects to the database at `url`, and migrates its schema.
    pub async fn open(url: &str, clock: Clock) -> Result<Self> {
        let backend = Backend::from_url(url)?;
        let fence = Fence::new();
        let pool = pool::connect(url, backend, &fence).await?;
        run_migrations(&pool).await?;
        let membership_pool = match backend {
            Backend::Sqlite => pool.clone(),
            Backend::Postgres => pool::connect_membership_pool(url)?,
        };
        let database_file = match backend {
            Backend::Sqlite => {
                sql!("SELECT file FROM pragma_database_list WHERE name = 'main' AND file <> ''")
                    .fetch_optional(&pool)
                    .await?
            }
            Backend::Postgres => None,
        };
        Ok(Self {
            backend,
            pool,
            membership_pool,
            fence,
            database_file,
            clock,
            login_cache: build_cache(backend),
            session_cache: build_cache(backend),
            presence_cache: build_cache(backend),
            audit_buffer: audit::AuditBuffer::default(),
        })
    }

    pub fn clock(&self) -> &Clock {
        &self.clock
    }

    /// Whether other replicas may be using the database. An SQLite file has [one Hub](Self::lock_database_file).
    pub fn is_shared(&self) -> bool {
        self.backend == Backend::Postgres
    }

    /// Locks an SQLite database until the returned file is dropped. Two Hubs would take over each other's runs.
    pub async fn lock_database_file(&self) -> Result<Option<File>> {
        let Some(path) = &self.database_file else {
            return Ok(None);
        };
        let io_error = |source| StoreError::LockFile {
            path: path.clone(),
            source,
        };
        let lock_file = File::create(format!("{path}.lock")).map_err(io_error)?;
        match lock_file.try_lock() {
            Ok(()) => Ok(Some(lock_file)),
            Err(TryLockError::WouldBlock) => Err(StoreError::FileInUse { path: path.clone() }),
            Err(TryLockError::Error(source)) => Err(io_error(source)),
        }
    }

    pub async fn ping(&self) -> Result<()> {
        Ok(self.pool.acquire().await?.ping().await?)
    }

    /// Deletes the rows that have outlived their retention period.
    pub async fn prune(&self) -> Result<()> {
        let now = self.clock.now();
        let hour_ago = now - HOUR;
        let day_ago = now - DAY;
        let month_ago = now - 30 * DAY;
        for statement in [
            sql!("DELETE FROM nonces WHERE seen_at < $1", hour_ago),
            sql!("DELETE FROM idempotency_keys WHERE made_at < $1", day_ago),
            sql!("DELETE FROM notices WHERE made_at < $1", day_ago),
            sql!("DELETE FROM slips WHERE expires_at < $1", now),
            sql!("DELETE FROM invitations WHERE expires_at < $1", now),
            sql!("DELETE FROM tokens WHERE expires_at < $1", month_ago),
            sql!(
                "DELETE FROM session_guests WHERE session_id NOT IN (SELECT id FROM sessions WHERE state = 'live')"
            ),
            sql!(
                "DELETE FROM machines WHERE scrapped = 1 AND changed_at < $1",
                month_ago
            ),
        ] {
            statement.execute(&self.pool).await?;
        }
        self.prune_bundles(now).await
    }

    /// Makes every later statement fail, and then releases this replica's leases.
    pub async fn close(&self) -> Result<()> {
        self.pool.close().await;
        if self.is_shared() {
            self.delete_replica(self.replica_id()).await?;
            self.membership_pool.close().await;
        }
        Ok(())
    }

    pub fn is_closed(&self) -> bool {
        self.pool.is_closed()
    }

    /// Makes SQLite's committed transactions survive a power failure. A checkpoint would too, but would block during
    /// a backup.
    async fn sync_wal(&self) -> Result<()> {
        let Some(path) = &self.database_file else {
            return Ok(());
        };
        let wal_file = tokio::fs::File::open(format!("{path}-wal"))
            .await
            .map_err(StoreError::Sync)?;
        wal_file.sync_all().await.map_err(StoreError::Sync)
    }

    /// Must follow each write that can change a token's identity or permissions, or many sessions at once.
    fn invalidate_caches(&self) {
        self.login_cache.invalidate_all();
        self.session_cache.invalidate_all();
    }
}

/// Caches rows only on SQLite, because on PostgreSQL another replica can change them at any time.
fn build_cache<K: Hash + Eq + Clone, V>(backend: Backend) -> Cache<K, V> {
    match backend {
        Backend::Sqlite => Cache::new(),
        Backend::Postgres => Cache::disabled(),
    }
}
