//! The other processes that serve this database, if it is PostgreSQL.
//!
//! A device's queue and a run's driver are in the memory of one replica, which holds a lease for them in the database.
//! Other replicas forward requests to the lease holder. If it stops sending heartbeats they evict it, and the next
//! replica that needs one of its leases acquires it.

mod join;
mod membership;
mod message;
mod peer;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::frame::Frame;
use ara_proto::{Code, Error, Execution, ReplicaId, Result};
pub use ara_store::HEARTBEAT_INTERVAL;
use ara_store::{LEASE_TIMEOUT, Store, Vault};
use bytes::Bytes;
use futures_util::future::join_all;
use parking_lot::{Mutex, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

pub use self::join::{JoinOptions, JoinReason, PeerListener, join_cluster};
pub use self::message::{EnqueueRequest, MESSAGE_ROUTE, Message, PeerErrorResponse};
pub use self::peer::Peer;
use crate::shutdown::shutdown_error;

/// How long devices have to reconnect after this replica starts or another one leaves.
const RECONNECT_GRACE_PERIOD: Duration = Duration::from_secs(7);
/// How long a query to all peers waits for one of them, which may be stalled.
const PEER_QUERY_TIMEOUT: Duration = Duration::from_secs(2);
/// How long forwarding retries. A dead or stalled lease holder is evicted well within this time.
const FORWARD_TIMEOUT: Duration = LEASE_TIMEOUT.saturating_mul(4);
const FORWARD_RETRY_DELAY: Duration = Duration::from_millis(100);

pub struct Replicas {
    store: Arc<Store>,
    vault: Arc<Vault>,
    shutdown: CancellationToken,
    peers: RwLock<HashMap<ReplicaId, Arc<Peer>>>,
    /// Serializes refreshes, so that an older list cannot replace a newer one.
    refresh_lock: tokio::sync::Mutex<()>,
    /// When the last successful heartbeat was sent.
    lease_renewed_at: Mutex<Instant>,
    /// When this replica started, or a peer last left.
    membership_changed_at: Mutex<Instant>,
    peer_departed: Notify,
}

/// The state that the attempts to forward one request share.
pub struct ForwardRetryState {
    deadline: Instant,
    maybe_delivered: bool,
}

impl Default for ForwardRetryState {
    fn default() -> Self {
        Self {
            deadline: Instant::now() + FORWARD_TIMEOUT,
            maybe_delivered: false,
        }
    }
}

impl ForwardRetryState {
    /// Whether an earlier attempt may have arrived, although its response did not.
    pub fn is_maybe_delivered(&self) -> bool {
        self.maybe_delivered
    }

    /// Records an attempt that failed with `error` after `elapsed`. Returns an error once the deadline has passed.
    fn record_failure(&mut self, error: Error, elapsed: Duration) -> Result<()> {
        self.maybe_delivered |= error.execution != Execution::NotStarted;
        // The time that a long command ran before its replica died does not count against the deadline.
        self.deadline += elapsed.saturating_sub(LEASE_TIMEOUT);
        if Instant::now() <= self.deadline {
            return Ok(());
        }
        if !self.maybe_delivered {
            return Err(error);
        }
        Err(error
            .with_details(|details| details.sent = Some(true))
            .with_execution(Execution::MayHaveRun))
    }
}

impl Replicas {
    pub fn new(store: Arc<Store>, vault: Arc<Vault>, shutdown: CancellationToken) -> Self {
        Self {
            store,
            vault,
            shutdown,
            peers: RwLock::default(),
            refresh_lock: tokio::sync::Mutex::default(),
            lease_renewed_at: Mutex::new(Instant::now()),
            membership_changed_at: Mutex::new(Instant::now()),
            peer_departed: Notify::new(),
        }
    }

    pub fn get_peer(&self, id: &ReplicaId) -> Option<Arc<Peer>> {
        self.peers.read().get(id).cloned()
    }

    fn list_peers(&self) -> Vec<Arc<Peer>> {
        self.peers.read().values().cloned().collect()
    }

    /// Returns the number of known replicas, including this one.
    pub fn get_replica_count(&self) -> usize {
        self.peers.read().len() + 1
    }

    /// Whether this replica has failed to renew its leases in time. If so, it may have been evicted and may have
    /// missed revocations.
    pub fn is_lease_expired(&self) -> bool {
        self.store.is_shared() && self.lease_renewed_at.lock().elapsed() > LEASE_TIMEOUT
    }

    /// Whether devices may still be reconnecting after a change of membership.
    pub fn is_in_reconnect_grace(&self) -> bool {
        self.membership_changed_at.lock().elapsed() < RECONNECT_GRACE_PERIOD
    }

    /// Waits until a peer has left, which may leave work to take over.
    pub async fn wait_for_peer_departure(&self) {
        self.peer_departed.notified().await;
    }

    /// Makes one attempt to send `message` to the lease holder `holder`, and returns its response. On `None`, the
    /// caller must look up the current holder, and call this again with the same `retry`.
    pub async fn forward(
        &self,
        holder: &ReplicaId,
        message: Frame<Message>,
        retry: &mut ForwardRetryState,
    ) -> Result<Option<Bytes>> {
        if self.get_peer(holder).is_none() {
            self.refresh_peers().await?;
        }
        let Some(peer) = self.get_peer(holder) else {
            return Ok(None);
        };
        let sent_at = Instant::now();
        let Some(result) = self.shutdown.run_until_cancelled(peer.send(&message)).await else {
            return Err(shutdown_error());
        };
        match result {
            Err(error) if error.code == Code::HubUnreachable => {
                retry.record_failure(error, sent_at.elapsed())?;
                tokio::time::sleep(FORWARD_RETRY_DELAY).await;
                Ok(None)
            }
            result => result.map(Some),
        }
    }

    /// Sends a message to all peers at once, and returns the responses that arrive in time.
    pub async fn query_peers<T: DeserializeOwned>(
        &self,
        build_message: impl FnOnce() -> Message,
    ) -> Vec<T> {
        let peers = self.list_peers();
        if peers.is_empty() {
            return Vec::new();
        }
        let message = &Frame::from(build_message());
        let query = async |peer: Arc<Peer>| {
            let Ok(Ok(response)) =
                tokio::time::timeout(PEER_QUERY_TIMEOUT, peer.send(message)).await
            else {
                return None;
            };
            serde_json::from_slice(&response).ok()
        };
        let responses = join_all(peers.into_iter().map(query)).await;
        responses.into_iter().flatten().collect()
    }

    /// Sends `message` to all peers in the background. Delivery is best effort, so correctness must not depend on it.
    pub fn notify_peers(self: &Arc<Self>, message: Message) {
        if self.get_replica_count() > 1 {
            let replicas = self.clone();
            tokio::spawn(async move { replicas.query_peers::<()>(|| message).await });
        }
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::advance;

    use super::*;

    const TICK: Duration = Duration::from_millis(1);

    fn record_failure(
        retry: &mut ForwardRetryState,
        execution: Execution,
        elapsed: Duration,
    ) -> Result<()> {
        let error = Error::new(Code::HubUnreachable, "unreachable").with_execution(execution);
        retry.record_failure(error, elapsed)
    }

    #[tokio::test(start_paused = true)]
    async fn forwarding_fails_after_20_seconds() {
        let mut retry = ForwardRetryState::default();
        advance(Duration::from_secs(20)).await;
        record_failure(&mut retry, Execution::NotStarted, TICK).unwrap();
        advance(TICK).await;
        let error = record_failure(&mut retry, Execution::NotStarted, TICK).unwrap_err();
        assert_eq!(error.code, Code::HubUnreachable);
        assert_eq!(error.execution, Execution::NotStarted);
    }

    #[tokio::test(start_paused = true)]
    async fn final_error_may_have_run_if_any_attempt_was_sent() {
        let mut retry = ForwardRetryState::default();
        record_failure(&mut retry, Execution::MayHaveRun, TICK).unwrap();
        advance(FORWARD_TIMEOUT + TICK).await;
        let error = record_failure(&mut retry, Execution::NotStarted, TICK).unwrap_err();
        assert_eq!(error.execution, Execution::MayHaveRun);
    }

    #[tokio::test(start_paused = true)]
    async fn long_attempt_extends_the_deadline() {
        let mut retry = ForwardRetryState::default();
        let elapsed = Duration::from_secs(600);
        advance(elapsed).await;
        record_failure(&mut retry, Execution::MayHaveRun, elapsed).unwrap();
    }
}
