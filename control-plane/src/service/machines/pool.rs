//! The pool: the hosts that offer cloud sandboxes, and their free capacity.

use std::sync::Arc;

use ara_proto::method::fleet::{Machine, MachineState};
use ara_proto::{DeviceId, Result, Scopes};
use ara_store::{Device, Store};

use crate::queue::Queue;
use crate::service::Infrastructure;
use crate::service::devices::check_admission;

pub struct Pool {
    store: Arc<Store>,
    queue: Arc<Queue>,
}

pub struct PoolLoad {
    pub offered_sandboxes: u64,
    pub used_sandboxes: usize,
}

/// A pool host that has capacity for another session.
pub(super) struct HostCapacity {
    pub host: DeviceId,
    pub scope_ceiling: Scopes,
    /// The number of sandboxes that no session holds. Warm sandboxes count as free.
    pub free_count: usize,
    /// The sandboxes that a new session may evict, oldest first.
    pub warm_machines: Vec<Machine>,
}

impl Pool {
    pub(in crate::service) fn new(base: &Infrastructure) -> Self {
        Self {
            store: base.store.clone(),
            queue: base.queue.clone(),
        }
    }

    /// Returns whether any pool host is online and admitted.
    pub async fn has_hosts(&self) -> Result<bool> {
        Ok(!self.list_available_hosts().await?.is_empty())
    }

    pub async fn get_load(&self) -> Result<PoolLoad> {
        let hosts = self.list_available_hosts().await?;
        let mut machines = self.store.list_cloud_machines().await?;
        machines.retain(|machine| machine.state != MachineState::Warm);
        Ok(PoolLoad {
            offered_sandboxes: hosts.iter().map(|host| host.sandboxes).sum(),
            used_sandboxes: machines.len(),
        })
    }

    async fn list_available_hosts(&self) -> Result<Vec<Device>> {
        let mut hosts = self.store.list_pool_hosts().await?;
        let builds = self.store.list_worker_builds().await?;
        let host_ids = hosts.iter().map(|host| host.id.clone()).collect();
        let liveness = self.queue.get_liveness(host_ids).await;
        hosts.retain(|host| liveness.is_online(&host.id) && check_admission(host, &builds).is_ok());
        Ok(hosts)
    }

    pub(super) async fn list_hosts_with_capacity(&self) -> Result<Vec<HostCapacity>> {
        let hosts = self.list_available_hosts().await?;
        let machines = self.store.list_cloud_machines().await?;
        let mut capacities = Vec::new();
        for host in hosts {
            let (warm_machines, used_machines): (Vec<_>, Vec<_>) = machines
                .iter()
                .filter(|machine| machine.target == host.id)
                .cloned()
                .partition(|machine| machine.state == MachineState::Warm);
            let free_count = (host.sandboxes as usize).saturating_sub(used_machines.len());
            if free_count > 0 {
                capacities.push(HostCapacity {
                    host: host.id,
                    scope_ceiling: host.scope_ceiling,
                    free_count,
                    warm_machines,
                });
            }
        }
        Ok(capacities)
    }
}
