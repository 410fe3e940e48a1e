//! Chooses a pool host for a cloud sandbox, and waits for capacity when the pool is full.

use std::cmp::Reverse;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::method::fleet::MachineState;
use ara_proto::{Code, Error, Result, Scopes};
use ara_store::Session;

use super::pool::HostCapacity;
use super::state::MachineEvent;
use super::{MachineLease, Machines};
use crate::locks::LockKey;
use crate::tasks::spawn_logged;

const WAITING_PROGRESS: &str = "waiting for a free cloud sandbox";
/// While a session waits for capacity, the idle timeout of other sandboxes is divided by this.
const CONTENDED_IDLE_DIVISOR: u32 = 12;

impl Machines {
    /// Waits until some host has capacity. The capacity is not reserved.
    pub(in crate::service) async fn wait_for_capacity(
        self: &Arc<Self>,
        session: &Session,
    ) -> Result<()> {
        let find_host = || async { Ok(self.pool.list_hosts_with_capacity().await?.pop()) };
        self.retry_until_capacity(session, find_host).await?;
        Ok(())
    }

    pub(super) async fn acquire_sandbox(
        self: &Arc<Self>,
        session: &Session,
    ) -> Result<MachineLease> {
        self.retry_until_capacity(session, || self.try_acquire_sandbox(session))
            .await
    }

    /// Resumes a matching warm sandbox, or else creates one. Returns `None` if the pool is full.
    async fn try_acquire_sandbox(&self, session: &Session) -> Result<Option<MachineLease>> {
        let _pool_lock = self.locks.acquire(LockKey::Pool).await?;
        let hosts = self.pool.list_hosts_with_capacity().await?;
        for machine in self.store.list_reusable_machines(session).await? {
            if hosts.iter().any(|capacity| capacity.host == machine.target)
                && let Some(lease) = self.resume_machine(&machine, session).await?
            {
                return Ok(Some(lease));
            }
        }
        let Some(capacity) = choose_host(hosts, &session.granted) else {
            return Ok(None);
        };
        let eviction_count = (capacity.warm_machines.len() + 1).saturating_sub(capacity.free_count);
        for machine in capacity.warm_machines.iter().take(eviction_count) {
            self.apply_event(&machine.id, machine.state, MachineEvent::Evicted)
                .await?;
        }
        self.create_machine(session, capacity.host).await.map(Some)
    }

    /// Calls `try_acquire` until it returns a value or the capacity timeout elapses.
    async fn retry_until_capacity<T, F>(
        self: &Arc<Self>,
        session: &Session,
        try_acquire: impl Fn() -> F,
    ) -> Result<T>
    where
        F: Future<Output = Result<Option<T>>>,
    {
        if let Some(acquired) = try_acquire().await? {
            return Ok(acquired);
        }
        self.reclaim_idle_sandboxes().await?;
        self.store
            .set_move_progress(&session.id, Some(WAITING_PROGRESS.to_owned()))
            .await?;
        let timeout = self.timeouts.capacity;
        let outcome = self
            .notifier
            .wait_until(timeout, try_acquire, Option::is_some)
            .await;
        self.store.set_move_progress(&session.id, None).await?;
        if let Some(acquired) = outcome? {
            return Ok(acquired);
        }
        let reason = if self.pool.has_hosts().await? {
            "every cloud sandbox is in use"
        } else {
            "no pool host is online"
        };
        let message = format!("{reason}, after {} s of waiting", timeout.as_secs_f64());
        Err(Error::new(Code::NoCapacity, message))
    }

    async fn reclaim_idle_sandboxes(self: &Arc<Self>) -> Result<()> {
        for machine in self.store.list_cloud_machines().await? {
            if machine.state != MachineState::Active {
                continue;
            }
            let machines = self.clone();
            spawn_logged("close idle sandbox", async move {
                // Reviewing a finished run resumes its sandbox, and nothing else closes it again.
                let session = &machine.session;
                let idle_timeout = if machines.store.are_all_runs_finished(session).await? {
                    Duration::ZERO
                } else {
                    machines.timeouts.warm_period / CONTENDED_IDLE_DIVISOR
                };
                machines.close_if_idle(session, idle_timeout).await
            });
        }
        Ok(())
    }
}

/// Prefers the host whose scope ceiling removes the fewest of `granted`, then the one with the most
/// empty sandboxes, then the one with the most free sandboxes.
fn choose_host(hosts: Vec<HostCapacity>, granted: &Scopes) -> Option<HostCapacity> {
    hosts.into_iter().min_by_key(|host| {
        let removed_scope_count = granted.subtract(&host.scope_ceiling).iter().count();
        let empty_count = host.free_count.saturating_sub(host.warm_machines.len());
        (removed_scope_count, Reverse((empty_count, host.free_count)))
    })
}
