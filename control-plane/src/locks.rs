//! Asynchronous locks by key. A lock exists only while a task holds it or waits for it.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::Duration;

use ara_proto::{ReplicaId, Result, SessionId};
pub use ara_store::LockKey;
use ara_store::Store;
use backon::{BackoffBuilder, ConstantBuilder, ExponentialBuilder, Retryable};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

use crate::shutdown::shutdown_error;

/// The bounds of the delay between attempts to acquire a lock that another replica holds.
const MIN_RETRY_DELAY: Duration = Duration::from_millis(2);
const MAX_RETRY_DELAY: Duration = Duration::from_millis(200);

/// Locks that are exclusive across all replicas, through leases in the database.
pub struct Locks {
    store: Arc<Store>,
    local: LocalLocks,
}

/// Locks that are exclusive only within this process.
#[derive(Default)]
pub struct LocalLocks {
    mutexes: parking_lot::Mutex<HashMap<LockKey, Weak<Mutex<()>>>>,
}

/// Releases a local lock when dropped.
pub type LocalLockGuard = OwnedMutexGuard<()>;

/// Releases a lock when dropped.
#[must_use]
pub enum LockGuard {
    /// The database has no other replicas, so there is no lease.
    Local { _guard: LocalLockGuard },
    /// Dropping the sender tells the task that holds the lease to release it.
    Leased { _release: oneshot::Sender<()> },
}

/// The guard of [`LockKey::Session`]. A function that requires the lock takes a reference to this.
#[must_use]
pub struct SessionLock {
    session_id: SessionId,
    _guard: LockGuard,
}

impl SessionLock {
    pub fn session_id(&self) -> &SessionId {
        &self.session_id
    }
}

impl LocalLocks {
    pub async fn acquire(&self, key: LockKey) -> LocalLockGuard {
        self.get_mutex(key).lock_owned().await
    }

    fn get_mutex(&self, key: LockKey) -> Arc<Mutex<()>> {
        let mut mutexes = self.mutexes.lock();
        // Unused entries are removed only when the map would grow, which keeps the amortized cost constant.
        if mutexes.len() == mutexes.capacity() {
            mutexes.retain(|_, mutex| mutex.strong_count() > 0);
        }
        let entry = mutexes.entry(key).or_default();
        if let Some(mutex) = entry.upgrade() {
            return mutex;
        }
        let mutex = Arc::default();
        *entry = Arc::downgrade(&mutex);
        mutex
    }
}

impl Locks {
    pub fn new(store: Arc<Store>) -> Self {
        Self {
            store,
            local: LocalLocks::default(),
        }
    }

    /// Waits for the lock. A replica that crashes or stalls loses its locks, together with its access to the database.
    pub async fn acquire(&self, key: LockKey) -> Result<LockGuard> {
        let mut delays = ExponentialBuilder::new()
            .with_min_delay(MIN_RETRY_DELAY)
            .with_max_delay(MAX_RETRY_DELAY)
            .without_max_times()
            .build();
        loop {
            let local_guard = self.local.acquire(key.clone()).await;
            if let Some(guard) = self.try_acquire_lease(&key, local_guard).await? {
                return Ok(guard);
            }
            tokio::time::sleep(delays.next().unwrap_or(MAX_RETRY_DELAY)).await;
        }
    }

    /// Returns `None` if this replica or another one holds the lock.
    pub async fn try_acquire(&self, key: LockKey) -> Result<Option<LockGuard>> {
        let Ok(local_guard) = self.local.get_mutex(key.clone()).try_lock_owned() else {
            return Ok(None);
        };
        self.try_acquire_lease(&key, local_guard).await
    }

    pub async fn lock_session(&self, id: &SessionId) -> Result<SessionLock> {
        Ok(SessionLock {
            session_id: id.clone(),
            _guard: self.acquire(LockKey::Session(id.clone())).await?,
        })
    }

    pub async fn try_lock_session(&self, id: &SessionId) -> Result<Option<SessionLock>> {
        let guard = self.try_acquire(LockKey::Session(id.clone())).await?;
        Ok(guard.map(|guard| SessionLock {
            session_id: id.clone(),
            _guard: guard,
        }))
    }

    /// Acquires the lock without a lease, for work that only this replica can do, such as on a queue that it owns.
    pub async fn acquire_local(&self, key: LockKey) -> LocalLockGuard {
        self.local.acquire(key).await
    }

    /// Returns the replica that holds the lock, unless that is this one.
    pub async fn get_holder(&self, key: &LockKey) -> Result<Option<ReplicaId>> {
        Ok(self.store.get_lease_holder(key).await?)
    }

    /// Returns `None` if another replica holds the lease. A separate task owns the lease, so that it is released even
    /// if the caller is cancelled.
    async fn try_acquire_lease(
        &self,
        key: &LockKey,
        local_guard: LocalLockGuard,
    ) -> Result<Option<LockGuard>> {
        if !self.store.is_shared() {
            return Ok(Some(LockGuard::Local {
                _guard: local_guard,
            }));
        }
        let (result_sender, result_receiver) = oneshot::channel();
        tokio::spawn(hold_lease(
            self.store.clone(),
            key.clone(),
            local_guard,
            result_sender,
        ));
        result_receiver.await.map_err(|_| shutdown_error())?
    }
}

/// Tries to acquire the lease for `key`, and sends the result. Releases the lease once the guard that it sent is
/// dropped, and only then the local lock.
async fn hold_lease(
    store: Arc<Store>,
    key: LockKey,
    _local_guard: LocalLockGuard,
    result_sender: oneshot::Sender<Result<Option<LockGuard>>>,
) {
    let (release_sender, release_receiver) = oneshot::channel();
    // In each arm, the caller may be gone. The guard is then dropped with the unsent result.
    match store.acquire_lease(&key).await {
        Ok(Some(_holder)) => {
            let _ = result_sender.send(Ok(None));
            return;
        }
        Ok(None) => {
            let _ = result_sender.send(Ok(Some(LockGuard::Leased {
                _release: release_sender,
            })));
            let _ = release_receiver.await;
        }
        // The statement may have committed despite the error, so the lease is released in this case too.
        Err(error) => {
            let _ = result_sender.send(Err(error.into()));
        }
    }
    let backoff = ConstantBuilder::new()
        .with_delay(MAX_RETRY_DELAY)
        .without_max_times();
    // Closing the store releases all of its leases, so the last error needs no handling.
    let _ = (|| store.release_lease(&key))
        .retry(backoff)
        .when(|_| !store.is_closed())
        .await;
}

#[cfg(test)]
mod tests {
    use ara_proto::Clock;

    use super::*;

    async fn open_locks() -> Locks {
        let store = Store::open("sqlite::memory:?cache=private", Clock::system())
            .await
            .unwrap();
        Locks::new(Arc::new(store))
    }

    #[tokio::test]
    async fn session_lock_is_exclusive_until_dropped() {
        let locks = open_locks().await;
        let id = SessionId::random();
        let lock = locks.lock_session(&id).await.unwrap();
        assert!(locks.try_lock_session(&id).await.unwrap().is_none());
        drop(lock);
        assert!(locks.try_lock_session(&id).await.unwrap().is_some());
    }

    #[tokio::test]
    async fn different_keys_of_one_session_are_independent() {
        let locks = open_locks().await;
        let id = SessionId::random();
        let _lock = locks.lock_session(&id).await.unwrap();
        assert!(
            locks
                .try_acquire(LockKey::SessionClaims(id))
                .await
                .unwrap()
                .is_some()
        );
    }
}
