//! Which devices are online, on this replica or on any.

use std::collections::HashMap;

use ara_proto::{DeviceId, Timestamp};
use serde::{Deserialize, Serialize};

use super::Queue;
use crate::replicas::Message;

#[derive(Clone, Copy, Serialize, Deserialize)]
struct DeviceStatus {
    online: bool,
    last_poll: Timestamp,
}

/// The status of those of the requested devices that have polled recently.
#[derive(Default, Serialize, Deserialize)]
pub struct DeviceLiveness(HashMap<DeviceId, DeviceStatus>);

impl DeviceLiveness {
    pub fn is_online(&self, device: &DeviceId) -> bool {
        self.0.get(device).is_some_and(|status| status.online)
    }

    pub fn get_last_poll(&self, device: &DeviceId) -> Option<Timestamp> {
        self.0.get(device).map(|status| status.last_poll)
    }

    pub(super) fn into_last_polls(self) -> Vec<(DeviceId, Timestamp)> {
        self.0
            .into_iter()
            .map(|(device, status)| (device, status.last_poll))
            .collect()
    }
}

/// The totals of the device queues that this replica owns.
#[derive(Default)]
pub struct QueueLoad {
    pub online_devices: usize,
    pub open_operations: usize,
}

impl Queue {
    pub async fn is_online(&self, device: &DeviceId) -> bool {
        self.get_liveness(vec![device.clone()])
            .await
            .is_online(device)
    }

    /// Returns the status of `devices` on all replicas. The devices of a replica that does not respond are offline.
    pub async fn get_liveness(&self, mut devices: Vec<DeviceId>) -> DeviceLiveness {
        let mut liveness = self.get_local_liveness(&devices);
        devices.retain(|device| !liveness.is_online(device));
        if !devices.is_empty() {
            let responses: Vec<DeviceLiveness> = self
                .replicas
                .query_peers(|| Message::GetDeviceLiveness(devices))
                .await;
            for response in responses {
                liveness.0.extend(response.0);
            }
        }
        liveness
    }

    pub fn get_local_liveness(&self, devices: &[DeviceId]) -> DeviceLiveness {
        let mut liveness = DeviceLiveness::default();
        for device in devices {
            let Some(device_queue) = self.get_local_queue(device) else {
                continue;
            };
            let state = device_queue.lock();
            if let Some(last_poll) = state.last_poll_at {
                let online = state.is_online();
                liveness
                    .0
                    .insert(device.clone(), DeviceStatus { online, last_poll });
            }
        }
        liveness
    }

    pub fn get_load(&self) -> QueueLoad {
        let device_queues: Vec<_> = self.device_queues.lock().values().cloned().collect();
        let mut load = QueueLoad::default();
        for device_queue in device_queues {
            let state = device_queue.lock();
            load.online_devices += usize::from(state.is_online());
            load.open_operations += state.operations.len();
        }
        load
    }
}
