//! Which replica owns a device's queue: the first that needs it, for as long as the device stays online.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::frame::Frame;
use ara_proto::{Code, DeviceId, Error, ReplicaId, Result};
use ara_store::{OperationState, StoredOperation};
use bytes::Bytes;
use parking_lot::Mutex;
use tracing::Instrument;

use super::device_queue::{DeliveryState, DeviceQueue, Mutation};
use super::{DEVICE_RECONNECT_TIMEOUT, Queue, SharedDeviceQueue, create_operation_span};
use crate::locks::LockKey;
use crate::replicas::{ForwardRetryState, Message};

/// How long after its deadline an operation waits for an offline device to return and report its outcome.
const UNKNOWN_OUTCOME_RETENTION: Duration = Duration::from_hours(30 * 24);

pub enum Routed {
    /// This replica owns the queue, and keeps it at least as long as this reference exists.
    Local(SharedDeviceQueue),
    /// The response of the replica that owns the queue.
    Forwarded(Bytes),
}

enum Owner {
    ThisReplica(SharedDeviceQueue),
    Peer(ReplicaId),
}

impl Queue {
    /// Returns the queue of `device` if this replica owns it, or else sends a message to the owner. The message can
    /// arrive more than once.
    pub async fn route(
        self: &Arc<Self>,
        device: &DeviceId,
        build_message: impl Fn() -> Message,
    ) -> Result<Routed> {
        let mut retry = ForwardRetryState::default();
        self.route_frame(device, &mut retry, |_| build_message().into())
            .await
    }

    /// Like [`Self::route`], for a message that has a body or depends on the earlier attempts.
    pub(super) async fn route_frame(
        self: &Arc<Self>,
        device: &DeviceId,
        retry: &mut ForwardRetryState,
        build_frame: impl Fn(&ForwardRetryState) -> Frame<Message>,
    ) -> Result<Routed> {
        loop {
            let holder = match self.resolve_owner(device).await? {
                Owner::ThisReplica(device_queue) => return Ok(Routed::Local(device_queue)),
                Owner::Peer(holder) => holder,
            };
            let frame = build_frame(retry);
            if let Some(response) = self.replicas.forward(&holder, frame, retry).await? {
                return Ok(Routed::Forwarded(response));
            }
        }
    }

    pub(super) fn get_local_queue(&self, device: &DeviceId) -> Option<SharedDeviceQueue> {
        self.device_queues.lock().get(device).cloned()
    }

    /// Returns the owner of the queue of `device`. If there is none, this replica becomes the owner, and loads the
    /// stored operations.
    async fn resolve_owner(self: &Arc<Self>, device: &DeviceId) -> Result<Owner> {
        if let Some(device_queue) = self.get_local_queue(device) {
            return Ok(Owner::ThisReplica(device_queue));
        }
        let key = LockKey::DeviceQueue(device.clone());
        if let Some(holder) = self.store.get_lease_holder(&key).await? {
            return Ok(Owner::Peer(holder));
        }
        let _ownership_guard = self.ownership_locks.acquire(key.clone()).await;
        if let Some(device_queue) = self.get_local_queue(device) {
            return Ok(Owner::ThisReplica(device_queue));
        }
        if let Some(holder) = self.store.acquire_lease(&key).await? {
            return Ok(Owner::Peer(holder));
        }
        let device_queue = Arc::new(Mutex::new(DeviceQueue::new()));
        for stored in self.store.list_open_operations(device).await? {
            self.restore_operation(&device_queue, stored);
        }
        self.device_queues
            .lock()
            .insert(device.clone(), device_queue.clone());
        Ok(Owner::ThisReplica(device_queue))
    }

    /// Enqueues a stored operation. Its caller is gone, so a task waits instead, and fails it if it times out.
    fn restore_operation(
        self: &Arc<Self>,
        device_queue: &SharedDeviceQueue,
        stored: StoredOperation,
    ) {
        let id = stored.header.id.clone();
        let span = create_operation_span(&id, &stored.device_id);
        let delivery = match stored.state {
            OperationState::Queued => DeliveryState::Queued,
            OperationState::Delivered | OperationState::Unknown => DeliveryState::Unconfirmed,
        };
        let frame = Frame {
            header: stored.header,
            body: stored.request.into(),
        };
        let mutation = Mutation {
            audit_event: stored.audit_event,
            stored_state: stored.state,
        };
        let receiver = device_queue.lock().push(frame, Some(mutation), delivery);
        let queue = self.clone();
        let device_queue = device_queue.clone();
        let wait = async move {
            queue
                .wait_for_outcome(&device_queue, id, receiver, DEVICE_RECONNECT_TIMEOUT)
                .await
        };
        tokio::spawn(wait.instrument(span));
    }

    /// Takes over the operations that a stopped replica left. Releases the queues of offline devices, so that those
    /// spread over the replicas when they reconnect.
    pub async fn reconcile(self: &Arc<Self>) -> Result<()> {
        for device in self.store.list_devices_with_operations().await? {
            self.resolve_owner(&device).await?;
        }
        let mut offline_devices = Vec::new();
        for (device, device_queue) in self.device_queues.lock().iter() {
            if !device_queue.lock().is_online() {
                offline_devices.push(device.clone());
                self.fail_abandoned_operations(device_queue);
            }
        }
        self.store_last_polls(&offline_devices).await?;
        for device in &offline_devices {
            let key = LockKey::DeviceQueue(device.clone());
            let _ownership_guard = self.ownership_locks.acquire(key.clone()).await;
            if self.remove_queue_if_idle(device) {
                self.store.release_lease(&key).await?;
            }
        }
        Ok(())
    }

    fn fail_abandoned_operations(&self, device_queue: &SharedDeviceQueue) {
        let cutoff = self.store.clock().now() - UNKNOWN_OUTCOME_RETENTION;
        let state = device_queue.lock();
        for id in state.find_operation_ids(|operation| operation.frame.header.deadline < cutoff) {
            let message = "the device received this call, and did not reconnect within 30 days";
            self.complete_operation(
                device_queue,
                &state,
                &id,
                Err(Error::new(Code::OutcomeUnknown, message)),
            );
        }
    }

    /// Removes the queue of `device` if it is offline, empty and not referenced elsewhere. Returns whether it did.
    fn remove_queue_if_idle(&self, device: &DeviceId) -> bool {
        let mut device_queues = self.device_queues.lock();
        let is_idle = device_queues.get(device).is_some_and(|device_queue| {
            let state = device_queue.lock();
            Arc::strong_count(device_queue) == 1
                && !state.is_online()
                && state.operations.is_empty()
        });
        if is_idle {
            device_queues.remove(device);
        }
        is_idle
    }

    /// Stores the time of each device's last poll, which would otherwise be lost when this replica stops.
    pub async fn close(&self) -> Result<()> {
        let devices: Vec<_> = self.device_queues.lock().keys().cloned().collect();
        self.store_last_polls(&devices).await
    }

    async fn store_last_polls(&self, devices: &[DeviceId]) -> Result<()> {
        let last_polls = self.get_local_liveness(devices).into_last_polls();
        Ok(self.store.update_last_seen(&last_polls).await?)
    }
}
