//! The operation queue: callers submit operations, and devices' long polls take them.
//!
//! An operation runs at most once because the worker records it by its id. The queue can therefore deliver an operation
//! again whenever it is in doubt. Its own duty is never to report `Execution::NotStarted` for one that may have run.
//!
//! This file is the caller's side, and `poll` is the device's side. `device_queue` and `connection` are the state that
//! they share, and `ownership` decides which replica has that state.

mod audit_outcome;
mod connection;
mod device_queue;
mod liveness;
mod ownership;
mod poll;
#[cfg(test)]
mod tests;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::frame::Frame;
use ara_proto::{Code, DeviceId, Error, Execution, OperationId, Result};
use ara_store::{OperationState, Store, StoredOperation};
use parking_lot::Mutex;
use tokio::sync::Notify;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;
use tracing::{Instrument, Span};

pub use self::audit_outcome::with_outcome;
pub use self::connection::{connection_lost_error, get_connection_replica};
use self::device_queue::{
    DeliveryState, DeviceQueue, Mutation, Operation, Outcome, OutcomeReceiver, ReconnectWait,
};
pub use self::liveness::DeviceLiveness;
pub use self::ownership::Routed;
pub use self::poll::ActivePoll;
use crate::locks::LocalLocks;
pub use crate::replicas::EnqueueRequest;
use crate::replicas::{ForwardRetryState, Message, Replicas};
use crate::shutdown::shutdown_error;

/// How long after it is submitted an operation may still start.
pub const START_TIMEOUT: Duration = Duration::from_secs(20);
/// How long a call waits for an offline device, in case its agent is just starting.
pub const DEVICE_RECONNECT_TIMEOUT: Duration = Duration::from_secs(2);
const MAX_OPERATIONS_PER_DEVICE: usize = 1024;
/// Outcomes are stored in batches, so that a caller's next operation does not wait for the write of its last one.
const OUTCOME_BATCH_DELAY: Duration = Duration::from_millis(50);
const OUTCOME_RETRY_DELAY: Duration = Duration::from_secs(1);
/// How often a waiting caller checks for a failure, before and after its operation is in flight.
const QUEUED_CHECK_INTERVAL: Duration = Duration::from_millis(100);
const IN_FLIGHT_CHECK_INTERVAL: Duration = Duration::from_secs(1);

pub type SharedDeviceQueue = Arc<Mutex<DeviceQueue>>;

pub struct Queue {
    store: Arc<Store>,
    replicas: Arc<Replicas>,
    shutdown: CancellationToken,
    /// The queues whose lease this replica holds.
    device_queues: Mutex<HashMap<DeviceId, SharedDeviceQueue>>,
    /// Serializes acquiring and releasing the lease of each queue.
    ownership_locks: LocalLocks,
    /// Completed mutating operations. Each stays in its queue until its outcome is stored.
    unstored_outcomes: Mutex<Vec<(SharedDeviceQueue, OperationId)>>,
    outcome_added: Notify,
    /// Admits one [`Self::flush_outcomes`] at a time.
    flush_lock: tokio::sync::Mutex<()>,
}

/// Removes a read-only operation from its queue when its caller stops waiting.
struct WaiterGuard<'a> {
    device_queue: &'a SharedDeviceQueue,
    id: &'a OperationId,
}

impl Drop for WaiterGuard<'_> {
    fn drop(&mut self) {
        let operations = &mut self.device_queue.lock().operations;
        if operations
            .get(self.id)
            .is_some_and(|operation| operation.mutation.is_none())
        {
            operations.shift_remove(self.id);
        }
    }
}

impl Queue {
    /// Creates the queue, and spawns the task that stores outcomes until `shutdown` is cancelled.
    pub fn start(
        store: Arc<Store>,
        replicas: Arc<Replicas>,
        shutdown: CancellationToken,
    ) -> Arc<Self> {
        let queue = Arc::new(Self {
            store,
            replicas,
            shutdown: shutdown.clone(),
            device_queues: Mutex::default(),
            ownership_locks: LocalLocks::default(),
            unstored_outcomes: Mutex::default(),
            outcome_added: Notify::new(),
            flush_lock: tokio::sync::Mutex::default(),
        });
        tokio::spawn(shutdown.run_until_cancelled_owned(queue.clone().flush_loop()));
        queue
    }

    /// Enqueues an operation on the replica that owns its device's queue, and returns the worker's response as JSON.
    /// If an operation with the same id is still open, this waits for the outcome of that one.
    ///
    /// `reconnect_timeout` is how long to wait for the device if it is offline.
    pub async fn submit(
        self: &Arc<Self>,
        mut request: EnqueueRequest,
        reconnect_timeout: Duration,
    ) -> Outcome {
        let span = create_operation_span(&request.header.id, &request.device);
        let submission = async move {
            let build_frame = |retry: &ForwardRetryState| {
                let mut forwarded = Box::new(request.clone());
                forwarded.is_retry = is_retry(&request, retry);
                Frame {
                    header: Message::Enqueue(forwarded, reconnect_timeout),
                    body: request.body.clone(),
                }
            };
            let mut retry = ForwardRetryState::default();
            let device_queue = match self
                .route_frame(&request.device, &mut retry, build_frame)
                .await?
            {
                Routed::Local(device_queue) => device_queue,
                Routed::Forwarded(response) => return Ok(response),
            };
            request.is_retry = is_retry(&request, &retry);
            let id = request.header.id.clone();
            let receiver = self.enqueue(&device_queue, request).await?;
            self.wait_for_outcome(&device_queue, id, receiver, reconnect_timeout)
                .await
        };
        submission.instrument(span).await
    }

    /// Stores the operation if it is mutating, adds it to `device_queue`, and subscribes to its outcome.
    async fn enqueue(
        &self,
        device_queue: &SharedDeviceQueue,
        request: EnqueueRequest,
    ) -> Result<OutcomeReceiver> {
        let is_deliverable = {
            let state = device_queue.lock();
            if state.operations.len() >= MAX_OPERATIONS_PER_DEVICE {
                return Err(queue_full_error(&request));
            }
            if let Some(existing) = state.operations.get(&request.header.id) {
                return Ok(existing.outcome.subscribe());
            }
            state.is_polling() && state.rejection.is_none()
        };
        let mut mutation = None;
        if let Some(audit_event) = request.audit_event {
            // Storing the state `Delivered` before the delivery saves a write, and errs towards "may have run".
            let state = if request.is_retry || is_deliverable {
                OperationState::Delivered
            } else {
                OperationState::Queued
            };
            let stored = StoredOperation {
                device_id: request.device,
                state,
                header: request.header.clone(),
                request: String::from_utf8_lossy(&request.body).into_owned(),
                audit_event,
            };
            self.store.insert_operation(&stored).await?;
            mutation = Some(Mutation {
                audit_event: stored.audit_event,
                stored_state: state,
            });
        }
        let delivery = if request.is_retry {
            DeliveryState::Unconfirmed
        } else {
            DeliveryState::Queued
        };
        let frame = Frame {
            header: request.header,
            body: request.body,
        };
        Ok(device_queue.lock().push(frame, mutation, delivery))
    }

    async fn wait_for_outcome(
        &self,
        device_queue: &SharedDeviceQueue,
        id: OperationId,
        mut receiver: OutcomeReceiver,
        reconnect_timeout: Duration,
    ) -> Outcome {
        let _guard = WaiterGuard {
            device_queue,
            id: &id,
        };
        let started_at = Instant::now();
        loop {
            let unknown_error = self.fail_if_unreachable(
                device_queue,
                &id,
                started_at.elapsed(),
                reconnect_timeout,
            );
            if let Some(error) = unknown_error {
                // The operation stays in the queue. When the device reconnects, the worker's record gives the outcome.
                self.store
                    .set_operation_state(&id, OperationState::Unknown)
                    .await?;
                return Err(error);
            }
            let is_in_flight = device_queue
                .lock()
                .operations
                .get(&id)
                .is_some_and(Operation::is_in_flight);
            let check_interval = if is_in_flight {
                IN_FLIGHT_CHECK_INTERVAL
            } else {
                QUEUED_CHECK_INTERVAL
            };
            match tokio::time::timeout(check_interval, receive_outcome(&mut receiver)).await {
                Ok(Ok(response)) => return Ok(response),
                Ok(Err(error)) => {
                    // A failure is reported only once it is stored. Until then another replica could still deliver the
                    // operation, and a caller that submits it again would get this same outcome.
                    if is_stored(device_queue, &id) {
                        self.flush_outcomes().await?;
                    }
                    return Err(error);
                }
                Err(_elapsed) if self.shutdown.is_cancelled() => return Err(shutdown_error()),
                Err(_elapsed) => {}
            }
        }
    }

    /// Completes operation `id` with an error if its device is offline or rejected. An `OutcomeUnknown` error leaves
    /// the operation open, and is returned instead.
    fn fail_if_unreachable(
        &self,
        device_queue: &SharedDeviceQueue,
        id: &OperationId,
        waited: Duration,
        reconnect_timeout: Duration,
    ) -> Option<Error> {
        let state = device_queue.lock();
        let is_reconnecting = state.connection.is_none() && self.replicas.is_in_reconnect_grace();
        let reconnect_wait = if waited < reconnect_timeout || is_reconnecting {
            ReconnectWait::Pending
        } else {
            ReconnectWait::TimedOut
        };
        let error = state.check_failure(id, reconnect_wait, self.store.clock().now())?;
        if error.code == Code::OutcomeUnknown {
            return Some(error);
        }
        // The lock is still held, so no poll can take the operation after it has been reported as not started.
        self.complete_operation(device_queue, &state, id, Err(error));
        None
    }

    /// Gives `outcome` to the callers of an open operation at once, and stores it in the background. If the Hub crashes
    /// in between, the operation is delivered again, and the worker repeats its response.
    ///
    /// `state` must be the locked contents of `device_queue`.
    fn complete_operation(
        &self,
        device_queue: &SharedDeviceQueue,
        state: &DeviceQueue,
        id: &OperationId,
        outcome: Outcome,
    ) {
        let Some(operation) = state.operations.get(id) else {
            return;
        };
        if !operation.is_open() {
            return;
        }
        let error_code = outcome.as_ref().err().map(|error| error.code);
        tracing::debug!(operation = %id, ?error_code, "completed");
        // The event is buffered first, so that a caller that has the outcome also finds it in the audit log.
        if let Some(mutation) = &operation.mutation {
            let event = with_outcome(mutation.audit_event.clone(), &outcome);
            self.store.complete_operation(id.clone(), event);
            self.unstored_outcomes
                .lock()
                .push((device_queue.clone(), id.clone()));
            self.outcome_added.notify_one();
        }
        operation.outcome.send_replace(Some(outcome));
    }

    async fn flush_loop(self: Arc<Self>) {
        loop {
            self.outcome_added.notified().await;
            tokio::time::sleep(OUTCOME_BATCH_DELAY).await;
            if let Err(error) = self.flush_outcomes().await {
                tracing::error!("cannot store the outcomes of operations: {}", error.message);
                tokio::time::sleep(OUTCOME_RETRY_DELAY).await;
                self.outcome_added.notify_one();
            }
        }
    }

    /// Stores the outcomes of the completed operations, and then removes those from their queues.
    async fn flush_outcomes(&self) -> Result<()> {
        let _flush_guard = self.flush_lock.lock().await;
        let outcome_count = self.unstored_outcomes.lock().len();
        self.store.flush_audit_log().await?;
        let stored: Vec<_> = self
            .unstored_outcomes
            .lock()
            .drain(..outcome_count)
            .collect();
        for (device_queue, id) in stored {
            device_queue.lock().operations.shift_remove(&id);
        }
        Ok(())
    }
}

fn create_operation_span(id: &OperationId, device: &DeviceId) -> Span {
    tracing::info_span!("queue", operation = %id, %device)
}

/// Whether an earlier attempt of `request`, by its caller or by forwarding, may have had an effect on the device.
fn is_retry(request: &EnqueueRequest, retry: &ForwardRetryState) -> bool {
    request.is_retry || retry.is_maybe_delivered() && request.audit_event.is_some()
}

/// Whether operation `id` still has a row in the database.
fn is_stored(device_queue: &SharedDeviceQueue, id: &OperationId) -> bool {
    let state = device_queue.lock();
    state
        .operations
        .get(id)
        .is_some_and(|operation| operation.mutation.is_some())
}

async fn receive_outcome(receiver: &mut OutcomeReceiver) -> Outcome {
    if let Ok(outcome) = receiver.wait_for(Option::is_some).await
        && let Some(outcome) = &*outcome
    {
        return outcome.clone();
    }
    // Another caller of the same read-only operation stopped waiting, which removed the operation.
    Err(Error::new(Code::Cancelled, "the call was cancelled"))
}

fn queue_full_error(request: &EnqueueRequest) -> Error {
    let message = format!(
        "the device already has {MAX_OPERATIONS_PER_DEVICE} open calls, which is the maximum"
    );
    let execution = if request.is_retry {
        Execution::MayHaveRun
    } else {
        Execution::NotStarted
    };
    Error::new(Code::RateLimited, message).with_execution(execution)
}
