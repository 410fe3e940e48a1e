//! Connection pools, and the fence that keeps an evicted replica out of the database.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use ara_proto::ReplicaId;
use sqlx::any::{AnyPoolOptions, install_default_drivers};
use sqlx::{AnyConnection, AnyPool, Connection};

use crate::error::{Result, StoreError};
use crate::sql::sql;

const ACQUIRE_TIMEOUT: Duration = Duration::from_secs(10);
const PROBE_TIMEOUT: Duration = Duration::from_secs(2);
/// A connection that has been idle this long is pinged before use, in case the database has restarted.
const PING_AFTER_IDLE: Duration = Duration::from_millis(250);
const MAX_POSTGRES_CONNECTIONS: u32 = 16;
const MAX_MEMBERSHIP_CONNECTIONS: u32 = 2;
const SQLITE_PRAGMAS: &str =
    "PRAGMA journal_mode = WAL; PRAGMA synchronous = NORMAL; PRAGMA secure_delete = FAST;
                              PRAGMA checkpoint_fullfsync = ON";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Backend {
    Sqlite,
    Postgres,
}

impl Backend {
    pub fn from_url(url: &str) -> Result<Self> {
        if url.starts_with("sqlite:") {
            Ok(Self::Sqlite)
        } else if url.starts_with("postgres") {
            Ok(Self::Postgres)
        } else {
            Err(StoreError::UnsupportedUrl)
        }
    }
}

/// Rejects this replica's new PostgreSQL connections once it has been evicted.
#[derive(Clone)]
pub struct Fence {
    pub replica_id: ReplicaId,
    has_joined: Arc<AtomicBool>,
}

impl Fence {
    pub fn new() -> Self {
        Self {
            replica_id: ReplicaId::random(),
            has_joined: Arc::default(),
        }
    }

    pub fn mark_joined(&self) {
        self.has_joined.store(true, Ordering::SeqCst);
    }

    /// Labels `connection` with the replica's id, and then checks membership. In that order, a concurrent eviction
    /// either finds the connection and terminates it, or is seen by the check.
    async fn admit_connection(&self, connection: &mut AnyConnection) -> Result<()> {
        sql!(
            "SELECT set_config('application_name', $1, false)",
            self.replica_id
        )
        .execute(&mut *connection)
        .await?;
        if !self.has_joined.load(Ordering::SeqCst) {
            return Ok(());
        }
        let select = "SELECT id FROM replicas WHERE id = $1 AND evicted = 0";
        let member: Option<ReplicaId> = sql!(select, self.replica_id)
            .fetch_optional(connection)
            .await?;
        match member {
            Some(_) => Ok(()),
            None => Err(StoreError::Evicted),
        }
    }
}

pub async fn connect(url: &str, backend: Backend, fence: &Fence) -> Result<AnyPool> {
    install_default_drivers();
    let options = AnyPoolOptions::new()
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .test_before_acquire(false);
    let options = match backend {
        Backend::Sqlite => configure_sqlite(options),
        Backend::Postgres => configure_postgres(options, fence.clone()),
    };
    let mut url = url.to_owned();
    if backend == Backend::Sqlite && !url.contains('?') {
        url.push_str("?mode=rwc");
    }
    let result = options.connect(&url).await;
    // The pool retries until it times out, and discards the cause. A direct connection reports it.
    if matches!(result, Err(sqlx::Error::PoolTimedOut))
        && let Ok(Err(cause)) =
            tokio::time::timeout(PROBE_TIMEOUT, probe_database(&url, backend)).await
    {
        return Err(StoreError::Connect(cause));
    }
    result.map_err(StoreError::Connect)
}

/// Returns a PostgreSQL pool without a [`Fence`].
pub fn connect_membership_pool(url: &str) -> Result<AnyPool> {
    AnyPoolOptions::new()
        .acquire_timeout(ACQUIRE_TIMEOUT)
        .max_connections(MAX_MEMBERSHIP_CONNECTIONS)
        .connect_lazy(url)
        .map_err(StoreError::Connect)
}

/// Uses one connection: SQLite has one writer, and waiting in the pool is fairer than SQLite's busy loop.
fn configure_sqlite(options: AnyPoolOptions) -> AnyPoolOptions {
    options
        .max_connections(1)
        .idle_timeout(None)
        .max_lifetime(None)
        .after_connect(|connection, _| {
            Box::pin(async move {
                sqlx::raw_sql(SQLITE_PRAGMAS).execute(connection).await?;
                Ok(())
            })
        })
}

fn configure_postgres(options: AnyPoolOptions, fence: Fence) -> AnyPoolOptions {
    options
        .max_connections(MAX_POSTGRES_CONNECTIONS)
        .before_acquire(|connection, metadata| {
            Box::pin(async move {
                Ok(metadata.idle_for < PING_AFTER_IDLE || connection.ping().await.is_ok())
            })
        })
        .after_connect(move |connection, _| {
            let fence = fence.clone();
            Box::pin(async move {
                let result = fence.admit_connection(connection).await;
                result.map_err(|cause| sqlx::Error::Protocol(ara_proto::Error::from(cause).message))
            })
        })
}

async fn probe_database(url: &str, backend: Backend) -> sqlx::Result<()> {
    let mut connection = AnyConnection::connect(url).await?;
    let statement = match backend {
        Backend::Sqlite => SQLITE_PRAGMAS,
        Backend::Postgres => "SELECT 1",
    };
    sqlx::raw_sql(statement).execute(&mut connection).await?;
    Ok(())
}
