//! One agent's long-poll connection.
//!
//! A connection exists only in memory, so no poll can be replayed after a restart. Its id contains the id of its
//! replica, so that another replica can forward a poll without a database query.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use ara_proto::device::MAX_PENDING_POLLS;
use ara_proto::signature::{PublicKey, signature_error};
use ara_proto::{Code, ConnectionId, Error, ReplicaId, Result};
use tokio::sync::Notify;

/// The number of sequence numbers that are remembered, which bounds how far polls can be reordered.
const REPLAY_WINDOW: usize = 256;

pub struct Connection {
    pub id: ConnectionId,
    pub key: PublicKey,
    /// Whether the agent has reported that it is shutting down.
    pub is_shutting_down: bool,
    /// The highest sequence numbers that have been admitted. Once the window is full, lower ones are rejected.
    recent_sequences: BTreeSet<u64>,
    /// The number of polls that have been admitted and have not finished.
    active_poll_count: usize,
    /// The active polls that wait for operations, by sequence number.
    parked_polls: BTreeMap<u64, Arc<Notify>>,
}

/// Returns the replica that has the connection `id`.
pub fn get_connection_replica(id: &ConnectionId) -> Option<ReplicaId> {
    let (_, replica) = id.as_str().split_once('-')?;
    replica.parse().ok()
}

pub fn connection_lost_error(id: &ConnectionId) -> Error {
    Error::new(
        Code::LinkLost,
        format!("connection {id} is closed; send `hello` to reconnect"),
    )
}

impl Connection {
    pub fn new(key: PublicKey, replica: &ReplicaId) -> Result<Self> {
        Ok(Self {
            id: format!("{}-{replica}", ConnectionId::random()).parse()?,
            key,
            is_shutting_down: false,
            recent_sequences: BTreeSet::new(),
            active_poll_count: 0,
            parked_polls: BTreeMap::new(),
        })
    }

    /// Counts a poll as active, unless it is a replay. [`Self::finish_poll`] must follow a success.
    pub fn admit_poll(&mut self, sequence: u64) -> Result<()> {
        let is_below_window = self.recent_sequences.len() == REPLAY_WINDOW
            && self
                .recent_sequences
                .first()
                .is_some_and(|lowest| sequence < *lowest);
        if is_below_window || !self.recent_sequences.insert(sequence) {
            let message =
                format!("replayed request: poll sequence number {sequence} has already been used");
            return Err(signature_error(message));
        }
        if self.recent_sequences.len() > REPLAY_WINDOW {
            self.recent_sequences.pop_first();
        }
        self.active_poll_count += 1;
        Ok(())
    }

    /// Parks a poll, and returns the signal that wakes it. Unparks and wakes the oldest polls if there are too many,
    /// or all of them if the agent is shutting down.
    pub fn park_poll(&mut self, sequence: u64) -> Arc<Notify> {
        let wake_signal = Arc::clone(self.parked_polls.entry(sequence).or_default());
        let max_parked = if self.is_shutting_down {
            0
        } else {
            MAX_PENDING_POLLS
        };
        while self.parked_polls.len() > max_parked
            && let Some((_, oldest)) = self.parked_polls.pop_first()
        {
            oldest.notify_one();
        }
        wake_signal
    }

    pub fn finish_poll(&mut self, sequence: u64) {
        self.parked_polls.remove(&sequence);
        self.active_poll_count -= 1;
    }

    pub fn has_active_poll(&self) -> bool {
        self.active_poll_count > 0
    }

    pub fn is_parked(&self, sequence: u64) -> bool {
        self.parked_polls.contains_key(&sequence)
    }

    /// Wakes the newest parked poll, whose TCP connection is the most likely to still work.
    pub fn wake_newest_poll(&self) {
        if let Some((_, wake_signal)) = self.parked_polls.last_key_value() {
            wake_signal.notify_one();
        }
    }

    pub fn wake_all_polls(&self) {
        for wake_signal in self.parked_polls.values() {
            wake_signal.notify_one();
        }
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::signature::SecretKey;

    use super::*;

    fn open_connection(replica: &ReplicaId) -> Connection {
        Connection::new(SecretKey::generate().public_key(), replica).unwrap()
    }

    #[test]
    fn each_sequence_number_is_admitted_once() {
        let mut connection = open_connection(&ReplicaId::random());
        for sequence in [2, 1].into_iter().chain(3..1000) {
            connection.admit_poll(sequence).unwrap();
        }
        for sequence in 1..1000 {
            assert_eq!(
                connection.admit_poll(sequence).unwrap_err().code,
                signature_error("").code
            );
        }
    }

    #[test]
    fn connection_id_identifies_its_replica() {
        let replica = ReplicaId::random();
        let connection = open_connection(&replica);
        assert_eq!(get_connection_replica(&connection.id), Some(replica));
    }
}
