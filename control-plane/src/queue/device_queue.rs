//! One device's operations and its connection. This state machine does no I/O and never waits.

use std::collections::BTreeSet;
use std::time::Duration;

use ara_proto::device::{Delivery, OperationEnvelope, PollRequest};
use ara_proto::frame::{Frame, MAX_FRAME_BYTES};
use ara_proto::hands::OperationHeader;
use ara_proto::method::admin::AuditEvent;
use ara_proto::{Code, ConnectionId, Error, Execution, OperationId, Result, Timestamp};
use ara_store::OperationState;
use bytes::Bytes;
use indexmap::IndexMap;
use tokio::sync::watch;
use tokio::time::Instant;

use super::connection::{Connection, connection_lost_error};

/// How long a device counts as online after the Hub has responded to its hello or its poll.
pub const ONLINE_AFTER_RESPONSE: Duration = Duration::from_secs(20);
/// How long a device counts as online after its poll was interrupted.
pub const ONLINE_AFTER_DISCONNECT: Duration = Duration::from_secs(2);

/// The worker's response as JSON, or an error.
pub type Outcome = Result<Bytes>;
pub type OutcomeReceiver = watch::Receiver<Option<Outcome>>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DeliveryState {
    /// The operation has never been sent.
    Queued,
    /// The poll with this sequence number, on the current connection, carried the operation.
    InFlight { poll_sequence: u64 },
    /// The operation may have reached the device, and must be sent again to find out.
    Unconfirmed,
}

/// The part of a mutating operation that mirrors its row in the database.
pub struct Mutation {
    pub audit_event: AuditEvent,
    pub stored_state: OperationState,
}

pub struct Operation {
    pub frame: Frame<OperationHeader>,
    /// `None` for a read-only operation, which is not stored.
    pub mutation: Option<Mutation>,
    pub delivery: DeliveryState,
    pub outcome: watch::Sender<Option<Outcome>>,
}

impl Operation {
    /// Whether the operation has no outcome yet.
    pub fn is_open(&self) -> bool {
        self.outcome.borrow().is_none()
    }

    pub fn is_in_flight(&self) -> bool {
        matches!(self.delivery, DeliveryState::InFlight { .. })
    }

    /// Whether the operation may have had an effect. If so, only the device can report that it did not run.
    pub fn may_have_run(&self) -> bool {
        self.mutation.is_some() && self.delivery != DeliveryState::Queued
    }

    /// Returns the error with which the queue fails this operation because of `cause`.
    pub fn build_failure(&self, cause: &Error) -> Error {
        let execution = if self.may_have_run() {
            Execution::MayHaveRun
        } else {
            Execution::NotStarted
        };
        cause.clone().with_execution(execution)
    }

    fn needs_delivery(&self) -> bool {
        !self.is_in_flight() && self.is_open()
    }

    fn is_past_deadline(&self, now: Timestamp) -> bool {
        self.frame.header.deadline < now
    }

    /// Whether the deadline passed before the first delivery, so that the operation is never sent.
    fn is_expired(&self, now: Timestamp) -> bool {
        self.delivery == DeliveryState::Queued && self.is_past_deadline(now)
    }
}

/// Whether a caller is still waiting for an offline device to reconnect.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum ReconnectWait {
    Pending,
    TimedOut,
}

/// The operations that one poll delivers.
#[derive(Default)]
pub struct Batch {
    pub frames: Vec<Frame<OperationEnvelope>>,
    /// The operations that are stored as queued. They must be stored as delivered before `frames` is sent.
    pub newly_delivered: Vec<OperationId>,
}

pub struct DeviceQueue {
    pub connection: Option<Connection>,
    /// Why the device receives no operations: it is untrusted, paused, unapproved or revoked.
    pub rejection: Option<Error>,
    /// The device counts as online until then, even without an active poll.
    pub online_until: Instant,
    pub last_poll_at: Option<Timestamp>,
    pub operations: IndexMap<OperationId, Operation>,
}

impl DeviceQueue {
    pub fn new() -> Self {
        Self {
            connection: None,
            rejection: None,
            online_until: Instant::now(),
            last_poll_at: None,
            operations: IndexMap::new(),
        }
    }

    pub fn is_polling(&self) -> bool {
        self.connection
            .as_ref()
            .is_some_and(Connection::has_active_poll)
    }

    /// The single definition of liveness, which both device lists and dispatch use.
    pub fn is_online(&self) -> bool {
        self.is_polling() || self.connection.is_some() && Instant::now() < self.online_until
    }

    /// Returns the rejection if it is a revocation.
    pub fn get_revocation(&self) -> Option<&Error> {
        self.rejection
            .as_ref()
            .filter(|error| error.code == Code::DeviceRevoked)
    }

    /// Returns the connection `id`, or an error that says why it is no longer the current one.
    pub fn require_connection(&mut self, id: &ConnectionId) -> Result<&mut Connection> {
        let revocation = self.get_revocation().cloned();
        match &mut self.connection {
            Some(connection) if connection.id == *id => Ok(connection),
            _ => Err(revocation.unwrap_or_else(|| connection_lost_error(id))),
        }
    }

    /// Replaces the connection, and wakes the polls of the old one. Operations in flight will be sent again.
    pub fn set_connection(&mut self, connection: Option<Connection>) {
        self.wake_all_polls();
        self.connection = connection;
        for operation in self.operations.values_mut() {
            if operation.is_in_flight() {
                operation.delivery = DeliveryState::Unconfirmed;
            }
        }
    }

    pub fn wake_all_polls(&self) {
        if let Some(connection) = &self.connection {
            connection.wake_all_polls();
        }
    }

    /// Wakes one parked poll, if any operation needs delivery.
    pub fn wake_poll(&self) {
        if let Some(connection) = &self.connection
            && self.operations.values().any(Operation::needs_delivery)
        {
            connection.wake_newest_poll();
        }
    }

    /// Adds an operation, unless one with the same id exists, and subscribes to its outcome.
    pub fn push(
        &mut self,
        frame: Frame<OperationHeader>,
        mutation: Option<Mutation>,
        delivery: DeliveryState,
    ) -> OutcomeReceiver {
        let entry = self.operations.entry(frame.header.id.clone());
        let operation = entry.or_insert_with(|| Operation {
            frame,
            mutation,
            delivery,
            outcome: watch::Sender::new(None),
        });
        let receiver = operation.outcome.subscribe();
        self.wake_poll();
        receiver
    }

    pub fn find_operation_ids(&self, predicate: impl Fn(&Operation) -> bool) -> Vec<OperationId> {
        let matching = self
            .operations
            .iter()
            .filter(|(_, operation)| predicate(operation));
        matching.map(|(id, _)| id.clone()).collect()
    }

    /// Marks for redelivery each operation that was lost: a poll before `sequence` carried it, and `request` shows
    /// that the agent neither has the operation nor still waits for that poll.
    pub fn requeue_lost(&mut self, sequence: u64, request: &PollRequest) {
        let received: BTreeSet<_> = request.received_operations.iter().collect();
        for (id, operation) in &mut self.operations {
            if let DeliveryState::InFlight { poll_sequence } = operation.delivery
                && poll_sequence < sequence
                && !request.pending_polls.contains(&poll_sequence)
                && !received.contains(id)
            {
                operation.delivery = DeliveryState::Unconfirmed;
            }
        }
    }

    /// Assigns the operations that need delivery to the poll `poll_sequence`, up to the size of one frame in total.
    pub fn take_batch(&mut self, poll_sequence: u64, now: Timestamp) -> Batch {
        let mut batch = Batch::default();
        if self.rejection.is_some() {
            return batch;
        }
        let mut total_bytes = 0;
        for (id, operation) in &mut self.operations {
            if !operation.needs_delivery() || operation.is_expired(now) {
                continue;
            }
            total_bytes += operation.frame.body.len();
            if total_bytes > MAX_FRAME_BYTES && !batch.frames.is_empty() {
                break;
            }
            let delivery = match (&operation.mutation, operation.delivery) {
                (None, _) => Delivery::ReadOnly,
                (Some(_), DeliveryState::Queued) => Delivery::First,
                (Some(_), _) => Delivery::Redelivery,
            };
            operation.delivery = DeliveryState::InFlight { poll_sequence };
            let Frame { header, body } = operation.frame.clone();
            batch.frames.push(Frame {
                header: OperationEnvelope { header, delivery },
                body,
            });
            if let Some(mutation) = &operation.mutation
                && mutation.stored_state == OperationState::Queued
            {
                batch.newly_delivered.push(id.clone());
            }
        }
        batch
    }

    /// Returns the error with which the caller of operation `id` must stop waiting, if there is one.
    pub fn check_failure(
        &self,
        id: &OperationId,
        reconnect_wait: ReconnectWait,
        now: Timestamp,
    ) -> Option<Error> {
        let operation = self.operations.get(id)?;
        if let Some(revocation) = self.get_revocation() {
            return Some(operation.build_failure(revocation));
        }
        let is_offline = !self.is_polling()
            && self.online_until <= Instant::now()
            && reconnect_wait == ReconnectWait::TimedOut;
        // A rejection applies only while the agent that it describes is polling, and does not stop an operation that
        // the agent already has.
        let rejection = if self.is_polling() && !operation.is_in_flight() {
            self.rejection.as_ref()
        } else {
            None
        };
        if operation.may_have_run() {
            // Until the deadline, the worker may still start the operation.
            if operation.is_past_deadline(now) && (is_offline || rejection.is_some()) {
                let message = "the device received this call, and has not reported its outcome";
                let error = Error::new(Code::OutcomeUnknown, message);
                return Some(error.with_details(|details| details.operation = Some(id.clone())));
            }
            return None;
        }
        if let Some(rejection) = rejection {
            return Some(operation.build_failure(rejection));
        }
        if is_offline || operation.is_expired(now) {
            return Some(Error::new(Code::DeviceOffline, "the device is offline"));
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::ProjectId;

    use super::*;

    const NOW: Timestamp = Timestamp::UNIX_EPOCH;
    const HOUR: Duration = Duration::from_hours(1);

    fn build_queue_with_mutation(deadline: Timestamp) -> (DeviceQueue, OperationId) {
        let id = OperationId::random();
        let header = OperationHeader {
            id: id.clone(),
            project: ProjectId::random(),
            deadline,
            setup: None,
            sandbox: None,
        };
        let mutation = Mutation {
            audit_event: AuditEvent::default(),
            stored_state: OperationState::Queued,
        };
        let mut queue = DeviceQueue::new();
        queue.push(header.into(), Some(mutation), DeliveryState::Queued);
        (queue, id)
    }

    fn take_deliveries(queue: &mut DeviceQueue, sequence: u64) -> Vec<Delivery> {
        let frames = queue.take_batch(sequence, NOW).frames;
        frames.iter().map(|frame| frame.header.delivery).collect()
    }

    #[test]
    fn operation_is_redelivered_only_if_it_was_lost() {
        let (mut queue, id) = build_queue_with_mutation(NOW + HOUR);
        assert_eq!(take_deliveries(&mut queue, 5), [Delivery::First]);
        let still_pending = PollRequest {
            pending_polls: vec![5],
            ..PollRequest::default()
        };
        let already_received = PollRequest {
            received_operations: vec![id],
            ..PollRequest::default()
        };
        for (sequence, request) in [
            (4, PollRequest::default()),
            (6, still_pending),
            (7, already_received),
        ] {
            queue.requeue_lost(sequence, &request);
            assert_eq!(take_deliveries(&mut queue, sequence), [], "poll {sequence}");
        }
        queue.requeue_lost(8, &PollRequest::default());
        assert_eq!(take_deliveries(&mut queue, 8), [Delivery::Redelivery]);
    }

    #[test]
    fn undelivered_operation_on_an_offline_device_has_not_started() {
        let (queue, id) = build_queue_with_mutation(NOW + HOUR);
        let error = queue
            .check_failure(&id, ReconnectWait::TimedOut, NOW)
            .unwrap();
        assert_eq!(error.code, Code::DeviceOffline);
        assert_eq!(error.execution, Execution::NotStarted);
    }

    #[test]
    fn delivered_operation_is_unknown_only_after_its_deadline() {
        let (mut queue, id) = build_queue_with_mutation(NOW + HOUR);
        queue.take_batch(1, NOW);
        assert_eq!(queue.check_failure(&id, ReconnectWait::TimedOut, NOW), None);
        let error = queue
            .check_failure(&id, ReconnectWait::TimedOut, NOW + 2 * HOUR)
            .unwrap();
        assert_eq!(error.code, Code::OutcomeUnknown);
        assert_eq!(error.execution, Execution::MayHaveRun);
    }

    #[test]
    fn expired_operation_is_never_delivered() {
        let (mut queue, _) = build_queue_with_mutation(NOW - HOUR);
        assert_eq!(take_deliveries(&mut queue, 1), []);
    }
}
