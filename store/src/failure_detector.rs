//! The eviction of replicas that have stopped sending heartbeats.
//!
//! Time is counted in the observer's own heartbeats, so the clocks of two machines are never compared.

use std::collections::HashMap;
use std::time::Duration;

use ara_proto::ReplicaId;

use crate::db::Store;
use crate::db::replicas::{MembershipLock, Replica};
use crate::error::{Result, StoreError};

pub const HEARTBEAT_INTERVAL: Duration = Duration::from_millis(500);
/// How long a replica may go without a heartbeat before it is evicted and loses its leases.
pub const LEASE_TIMEOUT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub struct FailureDetector {
    observations: HashMap<ReplicaId, Observation>,
}

struct Observation {
    heartbeat_count: u64,
    /// The number of consecutive observations in which `heartbeat_count` did not change.
    missed_count: u32,
}

impl FailureDetector {
    /// Evicts those of `peers` whose leases have timed out. Must be called once per [`HEARTBEAT_INTERVAL`].
    pub async fn evict_unresponsive(&mut self, store: &Store, peers: &[Replica]) -> Result<()> {
        for peer in self.observe_peers(peers) {
            tracing::warn!(replica = %peer.id, "evicting the unresponsive replica at {}", peer.address);
            store.evict_replica(peer).await?;
        }
        Ok(())
    }

    /// Returns the first of `peers` that has sent a heartbeat since the last observation.
    pub fn find_live_peer<'a>(&self, peers: &'a [Replica]) -> Option<&'a Replica> {
        peers.iter().find(|peer| {
            self.observations
                .get(&peer.id)
                .is_some_and(|last| last.heartbeat_count != peer.heartbeat_count)
        })
    }

    /// Records the heartbeat counts of `peers`, and returns the peers whose leases have timed out.
    fn observe_peers<'a>(&mut self, peers: &'a [Replica]) -> Vec<&'a Replica> {
        let previous = std::mem::take(&mut self.observations);
        let mut unresponsive = Vec::new();
        for peer in peers {
            let missed_count = match previous.get(&peer.id) {
                Some(last) if last.heartbeat_count == peer.heartbeat_count => last.missed_count + 1,
                _ => 0,
            };
            let observation = Observation {
                heartbeat_count: peer.heartbeat_count,
                missed_count,
            };
            self.observations.insert(peer.id.clone(), observation);
            if missed_count * HEARTBEAT_INTERVAL > LEASE_TIMEOUT {
                unresponsive.push(peer);
            }
        }
        unresponsive
    }
}

/// Fails if any replica is alive, and evicts the dead ones. No replica can join until the returned lock is dropped.
/// Returns `None` for SQLite, which has no replicas.
pub async fn require_no_replicas(store: &Store) -> Result<Option<MembershipLock>> {
    if !store.is_shared() {
        return Ok(None);
    }
    let membership_lock = store.lock_membership().await?;
    let mut detector = FailureDetector::default();
    loop {
        let peers = store.list_other_replicas().await?;
        if peers.is_empty() {
            return Ok(Some(membership_lock));
        }
        if let Some(peer) = detector.find_live_peer(&peers) {
            let address = peer.address.clone();
            return Err(StoreError::ReplicaRunning { address });
        }
        detector.evict_unresponsive(store, &peers).await?;
        tokio::time::sleep(HEARTBEAT_INTERVAL).await;
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::Checksum;

    use super::*;
    use crate::vault::Sealed;

    fn build_replica() -> Replica {
        Replica {
            id: ReplicaId::random(),
            home: Checksum::compute("home"),
            address: "127.0.0.1:1".to_owned(),
            certificate: String::new(),
            sealed_password: Sealed(String::new()),
            key_id: Checksum::compute("key"),
            key_file: String::new(),
            heartbeat_count: 0,
        }
    }

    #[test]
    fn peer_is_unresponsive_after_the_lease_timeout() {
        let peers = [build_replica()];
        let mut detector = FailureDetector::default();
        for _ in 0..=10 {
            assert!(detector.observe_peers(&peers).is_empty());
        }
        assert_eq!(detector.observe_peers(&peers).len(), 1);
    }

    #[test]
    fn heartbeat_resets_the_missed_count() {
        let mut peers = [build_replica()];
        let mut detector = FailureDetector::default();
        for _ in 0..=10 {
            detector.observe_peers(&peers);
        }
        peers[0].heartbeat_count += 1;
        assert!(detector.observe_peers(&peers).is_empty());
    }
}
