//! The device's side of the queue: its connection, and one long poll.

use std::time::Duration;

use ara_proto::device::{POLL_SECONDS, PollRequest, PollResponse};
use ara_proto::frame::Frame;
use ara_proto::hands::ReplyHeader;
use ara_proto::signature::PublicKey;
use ara_proto::{Code, ConnectionId, DeviceId, Error, OperationId, Result, Timestamp};
use ara_store::OperationState;
use bytes::Bytes;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::connection::{Connection, connection_lost_error};
use super::device_queue::{Batch, ONLINE_AFTER_DISCONNECT, ONLINE_AFTER_RESPONSE, Operation};
use super::{Queue, SharedDeviceQueue};

const POLL_TIMEOUT: Duration = Duration::from_secs(POLL_SECONDS);
/// The long-poll timeout while the worker is untrusted. It is short so that the agent detects a replaced binary quickly.
const UNTRUSTED_POLL_TIMEOUT: Duration = Duration::from_secs(1);

/// The guard of a poll in progress. While one exists, its device is online.
pub struct ActivePoll {
    device_queue: SharedDeviceQueue,
    connection: ConnectionId,
    sequence: u64,
    arrived_at: Timestamp,
    /// How long the device still counts as online after this guard is dropped.
    grace_period: Duration,
}

impl Drop for ActivePoll {
    fn drop(&mut self) {
        let mut state = self.device_queue.lock();
        let Ok(connection) = state.require_connection(&self.connection) else {
            return;
        };
        connection.finish_poll(self.sequence);
        let grace_period = if connection.is_shutting_down {
            Duration::ZERO
        } else {
            self.grace_period
        };
        state.online_until = Instant::now() + grace_period;
        state.wake_poll();
    }
}

impl Queue {
    /// Opens a connection for a device whose hello was accepted, and closes its previous connection.
    pub fn open_connection(
        &self,
        device_queue: &SharedDeviceQueue,
        key: PublicKey,
        rejection: Option<Error>,
    ) -> Result<ConnectionId> {
        let connection = Connection::new(key, self.store.replica_id())?;
        let id = connection.id.clone();
        let mut state = device_queue.lock();
        state.set_connection(Some(connection));
        state.rejection = rejection;
        state.online_until = Instant::now() + ONLINE_AFTER_RESPONSE;
        state.last_poll_at = Some(self.store.clock().now());
        Ok(id)
    }

    /// Closes a device's connection. Its parked polls fail with `LinkLost`.
    pub fn close_connection(&self, device_queue: &SharedDeviceQueue) {
        device_queue.lock().set_connection(None);
    }

    /// Fails the mutating operations that were delivered to a device whose key is now used from another home
    /// directory. The journals there have no record of those operations, so a redelivery could run them twice.
    pub fn fail_delivered(&self, device_queue: &SharedDeviceQueue) {
        // `Interrupted` is final. An error with `Execution::MayHaveRun` would invite callers to retry.
        let error = Error::new(
            Code::Interrupted,
            "another agent took over the device's key while this call was open",
        )
        .with_hint("See what it did with `ara history --offline` on the earlier machine");
        let state = device_queue.lock();
        for id in state.find_operation_ids(Operation::may_have_run) {
            self.complete_operation(device_queue, &state, &id, Err(error.clone()));
        }
    }

    /// Sets or clears the reason why a device receives no operations. A revocation also closes the connection, and
    /// fails all open operations at once.
    pub fn set_rejection(&self, device_queue: &SharedDeviceQueue, rejection: Option<Error>) {
        let mut state = device_queue.lock();
        state.rejection = rejection;
        state.wake_all_polls();
        let Some(revocation) = state.get_revocation().cloned() else {
            return;
        };
        state.set_connection(None);
        for (id, operation) in &state.operations {
            self.complete_operation(
                device_queue,
                &state,
                id,
                Err(operation.build_failure(&revocation)),
            );
        }
    }

    /// Returns the key with which connection `id` was opened, if that is the current connection of `device`.
    pub fn get_connection_key(&self, device: &DeviceId, id: &ConnectionId) -> Option<PublicKey> {
        let device_queue = self.get_local_queue(device)?;
        let mut state = device_queue.lock();
        let connection = state.require_connection(id).ok()?;
        Some(connection.key.clone())
    }

    /// Admits a poll whose signature has been verified, unless it is a replay.
    pub fn admit_poll(
        &self,
        device: &DeviceId,
        connection: ConnectionId,
        sequence: u64,
    ) -> Result<ActivePoll> {
        let Some(device_queue) = self.get_local_queue(device) else {
            return Err(connection_lost_error(&connection));
        };
        let arrived_at = self.store.clock().now();
        {
            let mut state = device_queue.lock();
            state
                .require_connection(&connection)?
                .admit_poll(sequence)?;
            state.last_poll_at = Some(arrived_at);
        }
        Ok(ActivePoll {
            device_queue,
            connection,
            sequence,
            arrived_at,
            grace_period: ONLINE_AFTER_DISCONNECT,
        })
    }

    /// Completes the operations whose replies are in `body`, waits for operations to deliver, and returns the body of
    /// the response.
    pub async fn poll(&self, mut poll: ActivePoll, mut body: Bytes) -> Result<Vec<u8>> {
        let request = Frame::<PollRequest>::take(&mut body)?.header;
        let replies = Frame::<ReplyHeader>::take_all(body)?;
        let wake_signal = {
            let mut state = poll.device_queue.lock();
            let connection = state.require_connection(&poll.connection)?;
            connection.is_shutting_down |= request.shutting_down;
            let wake_signal = connection.park_poll(poll.sequence);
            for reply in replies {
                let id = reply.header.id.clone();
                self.complete_operation(&poll.device_queue, &state, &id, reply.into_result());
            }
            state.requeue_lost(poll.sequence, &request);
            state.wake_poll();
            wake_signal
        };
        let (batch, rejection) = self
            .wait_for_batch(&poll, request.known_rejection, &wake_signal)
            .await?;
        for id in &batch.newly_delivered {
            self.store_as_delivered(&poll.device_queue, id).await?;
        }
        let mut response = Vec::new();
        let header = PollResponse {
            arrived_at: poll.arrived_at,
            rejection,
        };
        Frame::from(header).encode(&mut response)?;
        for frame in &batch.frames {
            tracing::debug!(operation = %frame.header.header.id, delivery = %frame.header.delivery, "delivering");
            frame.encode(&mut response)?;
        }
        poll.grace_period = ONLINE_AFTER_RESPONSE;
        Ok(response)
    }

    /// Waits until there are operations to deliver, the device's rejection differs from `known_rejection`, or the poll
    /// is unparked or times out. Returns the operations and the current rejection.
    async fn wait_for_batch(
        &self,
        poll: &ActivePoll,
        known_rejection: Option<Code>,
        wake_signal: &Notify,
    ) -> Result<(Batch, Option<Error>)> {
        let timeout = match known_rejection {
            Some(Code::WorkerNotTrusted) => UNTRUSTED_POLL_TIMEOUT,
            _ => POLL_TIMEOUT,
        };
        let deadline = Instant::now() + timeout;
        let mut has_timed_out = false;
        loop {
            if self.replicas.is_lease_expired() {
                return Err(connection_lost_error(&poll.connection));
            }
            {
                let mut state = poll.device_queue.lock();
                let is_parked = state
                    .require_connection(&poll.connection)?
                    .is_parked(poll.sequence);
                if has_timed_out || !is_parked {
                    return Ok((Batch::default(), state.rejection.clone()));
                }
                let batch = state.take_batch(poll.sequence, self.store.clock().now());
                let rejection_code = state.rejection.as_ref().map(|error| error.code);
                if !batch.frames.is_empty() || rejection_code != known_rejection {
                    return Ok((batch, state.rejection.clone()));
                }
            }
            tokio::select! {
                () = wake_signal.notified() => {}
                () = tokio::time::sleep_until(deadline) => has_timed_out = true,
                () = self.shutdown.cancelled() => return Err(connection_lost_error(&poll.connection)),
            }
        }
    }

    async fn store_as_delivered(
        &self,
        device_queue: &SharedDeviceQueue,
        id: &OperationId,
    ) -> Result<()> {
        self.store
            .set_operation_state(id, OperationState::Delivered)
            .await?;
        if let Some(operation) = device_queue.lock().operations.get_mut(id)
            && let Some(mutation) = &mut operation.mutation
        {
            mutation.stored_state = OperationState::Delivered;
        }
        Ok(())
    }
}
