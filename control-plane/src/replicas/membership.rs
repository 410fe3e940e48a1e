//! Heartbeats, and this replica's view of the membership.

use std::sync::Arc;

use ara_proto::frame::Frame;
use ara_proto::{Code, Error, Result};
use ara_store::{FailureDetector, HEARTBEAT_INTERVAL, LEASE_TIMEOUT, Replica};
use futures_util::future::join_all;
use tokio::time::{Instant, timeout};

use super::{Message, Peer, Replicas};

enum MembershipStatus {
    Member,
    Evicted,
}

impl Replicas {
    /// Renews this replica's leases, and evicts unresponsive peers. Returns when this replica has been evicted.
    pub async fn heartbeat_loop(&self) {
        let mut detector = FailureDetector::default();
        let mut is_failing = false;
        loop {
            let result = timeout(LEASE_TIMEOUT, self.send_heartbeat(&mut detector))
                .await
                .unwrap_or_else(|_| {
                    let message = format!("the database did not respond within {LEASE_TIMEOUT:?}");
                    Err(Error::new(Code::Database, message))
                });
            match result {
                Ok(MembershipStatus::Member) => is_failing = false,
                Ok(MembershipStatus::Evicted) => return,
                Err(error) => {
                    if !is_failing {
                        tracing::warn!("cannot renew this replica's leases: {}", error.message);
                    }
                    is_failing = true;
                    // The peers probably could not send heartbeats either, so their missed ones do not count.
                    detector = FailureDetector::default();
                }
            }
            tokio::time::sleep(HEARTBEAT_INTERVAL).await;
        }
    }

    async fn send_heartbeat(&self, detector: &mut FailureDetector) -> Result<MembershipStatus> {
        let sent_at = Instant::now();
        if !self.store.record_heartbeat().await? {
            return Ok(MembershipStatus::Evicted);
        }
        *self.lease_renewed_at.lock() = sent_at;
        let peers = self.refresh_peers().await?;
        detector.evict_unresponsive(&self.store, &peers).await?;
        Ok(MembershipStatus::Member)
    }

    /// Tells the peers to refresh their membership now, and logs those that cannot be reached.
    pub async fn announce_join(&self) {
        let message = &Frame::from(Message::ReplicaJoined);
        let announce = async |peer: Arc<Peer>| {
            if let Ok(Err(error)) = timeout(HEARTBEAT_INTERVAL, peer.send(message)).await {
                tracing::warn!("{}. {}", error.message, error.hint);
            }
        };
        join_all(self.list_peers().into_iter().map(announce)).await;
    }

    /// Reads the other replicas from the database, and updates the set of peers to match.
    pub async fn refresh_peers(&self) -> Result<Vec<Replica>> {
        let _refresh_guard = self.refresh_lock.lock().await;
        let replicas = self.store.list_other_replicas().await?;
        for replica in &replicas {
            if self.get_peer(&replica.id).is_none() {
                // Fails for a replica with another key, which can have joined only after this one was evicted.
                let peer = Peer::new(replica, &self.vault)?;
                self.peers
                    .write()
                    .insert(replica.id.clone(), Arc::new(peer));
            }
        }
        let mut peers = self.peers.write();
        for (_, peer) in peers.extract_if(|id, _| replicas.iter().all(|replica| replica.id != *id))
        {
            peer.mark_departed();
            *self.membership_changed_at.lock() = Instant::now();
            self.peer_departed.notify_one();
        }
        Ok(replicas)
    }
}
