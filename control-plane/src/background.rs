//! The Hub's maintenance tasks. Each runs in its own tokio task, so one that fails delays no other.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::Result;
use tokio::sync::Notify;

use crate::brain::Runs;
use crate::locks::LockKey;
use crate::replicas::HEARTBEAT_INTERVAL;
use crate::service::{Infrastructure, Services};
use crate::tasks::{Schedule, run_periodically, spawn_until_shutdown};

const DEFAULT_INTERVAL: Duration = Duration::from_secs(60);
const RETRY_INTERVAL: Duration = Duration::from_secs(2);
const NOTIFICATION_INTERVAL: Duration = Duration::from_secs(1);
const MIN_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy)]
enum MaintenanceTask {
    ResumeRuns,
    ReconcileQueue,
    PruneActivity,
    EndExpiredSessions,
    ReconcileMachines,
    RecoverMoves,
    PruneDatabase,
}

impl MaintenanceTask {
    const ALL: [Self; 7] = [
        Self::ResumeRuns,
        Self::ReconcileQueue,
        Self::PruneActivity,
        Self::EndExpiredSessions,
        Self::ReconcileMachines,
        Self::RecoverMoves,
        Self::PruneDatabase,
    ];

    fn name(self) -> &'static str {
        match self {
            Self::ResumeRuns => "resume runs",
            Self::ReconcileQueue => "reconcile queue",
            Self::PruneActivity => "prune activity",
            Self::EndExpiredSessions => "end expired sessions",
            Self::ReconcileMachines => "reconcile machines",
            Self::RecoverMoves => "recover moves",
            Self::PruneDatabase => "prune database",
        }
    }

    /// Returns whether the task works on one replica's own state. Any other task runs on one
    /// replica at a time.
    fn runs_on_every_replica(self) -> bool {
        matches!(
            self,
            Self::ResumeRuns | Self::ReconcileQueue | Self::PruneActivity
        )
    }
}

pub struct BackgroundTasks {
    pub base: Infrastructure,
    pub services: Services,
    pub runs: Arc<Runs>,
    /// Tasks run at least this often, so that warm machines expire on time.
    pub warm_period: Duration,
}

impl BackgroundTasks {
    /// Starts every task. They stop when the Hub shuts down.
    pub fn spawn_all(self) {
        let tasks = Arc::new(self);
        let shutdown = &tasks.base.shutdown;
        let max_interval = tasks.warm_period.max(MIN_INTERVAL);
        let schedule = Schedule {
            interval: DEFAULT_INTERVAL.min(max_interval),
            retry_interval: RETRY_INTERVAL.min(max_interval),
        };
        // A replica that leaves may leave work behind, so its departure wakes every task.
        let peer_departed = Arc::new(Notify::new());
        for task in MaintenanceTask::ALL {
            let tasks = tasks.clone();
            let peer_departed = peer_departed.clone();
            spawn_until_shutdown(shutdown, async move {
                let run = || tasks.run_task(task);
                run_periodically(task.name(), schedule, run, || peer_departed.notified()).await;
            });
        }
        tasks.spawn_notification_task();
        if tasks.base.store.is_shared() {
            tasks.spawn_cluster_tasks(peer_departed);
        }
    }

    fn spawn_notification_task(&self) {
        let notifications = self.services.notifications.clone();
        let schedule = Schedule {
            interval: NOTIFICATION_INTERVAL,
            retry_interval: RETRY_INTERVAL,
        };
        spawn_until_shutdown(&self.base.shutdown, async move {
            let run = || notifications.start_deliveries();
            run_periodically(
                "deliver notifications",
                schedule,
                run,
                std::future::pending::<()>,
            )
            .await;
        });
    }

    fn spawn_cluster_tasks(&self, peer_departed: Arc<Notify>) {
        let shutdown = &self.base.shutdown;
        let replicas = self.base.replicas.clone();
        spawn_until_shutdown(shutdown, async move {
            loop {
                replicas.wait_for_peer_departure().await;
                peer_departed.notify_waiters();
            }
        });

        let notifier = self.base.notifier.clone();
        let replicas = self.base.replicas.clone();
        spawn_until_shutdown(
            shutdown,
            async move { notifier.broadcast_loop(&replicas).await },
        );

        let connections = self.services.device_connections.clone();
        spawn_until_shutdown(shutdown, async move {
            loop {
                tokio::time::sleep(2 * HEARTBEAT_INTERVAL).await;
                // The heartbeat already reports an unreachable database.
                let _ = connections.apply_pending_updates().await;
            }
        });
    }

    async fn run_task(&self, task: MaintenanceTask) -> Result<()> {
        if task.runs_on_every_replica() {
            return self.execute_task(task).await;
        }
        let lock_key = LockKey::Maintenance(task.name());
        let Some(_task_lock) = self.base.locks.try_acquire(lock_key).await? else {
            return Ok(());
        };
        self.execute_task(task).await
    }

    async fn execute_task(&self, task: MaintenanceTask) -> Result<()> {
        let services = &self.services;
        match task {
            MaintenanceTask::ResumeRuns => self.runs.resume_all().await?,
            MaintenanceTask::ReconcileQueue => self.base.queue.reconcile().await?,
            MaintenanceTask::PruneActivity => services.activity.prune(),
            MaintenanceTask::EndExpiredSessions => {
                services.terminator.end_expired_sessions().await?
            }
            MaintenanceTask::ReconcileMachines => services.machines.reconcile().await?,
            MaintenanceTask::RecoverMoves => services.moves.recover_interrupted_moves().await?,
            MaintenanceTask::PruneDatabase => self.base.store.prune().await?,
        }
        Ok(())
    }
}
