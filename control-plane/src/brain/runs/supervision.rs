//! Ensures that each open run has exactly one driver, on one replica.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::{Result, RunId};
use ara_store::Run;
use tracing::Instrument;

use super::Runs;
use crate::brain::RunsDependencies;
use crate::brain::active_run::ActiveRun;
use crate::brain::driver::{Driver, OnTransientError, StartMode};
use crate::locks::LockKey;
use crate::replicas::{ForwardRetryState, Message};
use crate::shutdown::shutdown_error;
use crate::tasks::spawn_logged;

/// How many drivers a run gets while the Hub itself keeps failing. Each may repeat a model call.
const MAX_DRIVER_ATTEMPTS: u32 = 10;
const POLL_INTERVAL: Duration = Duration::from_millis(250);

impl Runs {
    /// Resumes each open run that has no driver.
    pub async fn resume_all(self: &Arc<Self>) -> Result<()> {
        for run in self.dependencies.store.list_open_runs().await? {
            self.spawn_driver(&run, StartMode::Resume).await?;
        }
        Ok(())
    }

    /// Cancels a run on whichever replica drives it, and waits until it has finished.
    pub async fn stop(self: &Arc<Self>, run_id: &RunId) -> Result<()> {
        let RunsDependencies {
            store,
            locks,
            replicas,
            shutdown,
            ..
        } = &*self.dependencies;
        let mut retry_state = ForwardRetryState::default();
        while let Some(run) = store.get_run(run_id).await?
            && !run.state.is_terminal()
        {
            if shutdown.is_cancelled() {
                return Err(shutdown_error());
            }
            // Only a driver can finish a run, so one is needed even to cancel it.
            self.spawn_driver(&run, StartMode::Resume).await?;
            if let Some(active_run) = self.get_active_run(run_id) {
                active_run.cancellation.cancel();
                let mut progress = active_run.progress.subscribe();
                // The channel closes only after every reference to `active_run` is dropped.
                drop(active_run);
                while progress.changed().await.is_ok() {}
            } else if let Some(holder) = locks.get_holder(&LockKey::Run(run_id.clone())).await? {
                let message = Message::StopRun(run_id.clone());
                replicas
                    .forward(&holder, message.into(), &mut retry_state)
                    .await?;
            } else {
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        }
        Ok(())
    }

    /// Spawns a driver for `run`, unless it already has one on any replica.
    pub(super) async fn spawn_driver(
        self: &Arc<Self>,
        run: &Run,
        start_mode: StartMode,
    ) -> Result<()> {
        let Some(run_lock) = self
            .dependencies
            .locks
            .try_acquire(LockKey::Run(run.id.clone()))
            .await?
        else {
            return Ok(());
        };
        let active_run = Arc::new(ActiveRun {
            session_id: run.session_id.clone(),
            cancellation: self.dependencies.shutdown.child_token(),
            progress: Default::default(),
        });
        self.active_runs
            .lock()
            .insert(run.id.clone(), active_run.clone());

        let runs = self.clone();
        let run_id = run.id.clone();
        let task = async move {
            let result = runs.drive_with_retry(&run_id, active_run, start_mode).await;
            runs.active_runs.lock().remove(&run_id);
            drop(run_lock);
            result
        };
        let span = tracing::debug_span!(parent: None, "run", id = %run.id);
        spawn_logged("drive a run", task.instrument(span));
        Ok(())
    }

    /// Drives a run, and resumes it from its transcript after each transient error.
    async fn drive_with_retry(
        &self,
        run_id: &RunId,
        active_run: Arc<ActiveRun>,
        mut start_mode: StartMode,
    ) -> Result<()> {
        for _ in 1..MAX_DRIVER_ATTEMPTS {
            match self
                .drive_once(run_id, &active_run, start_mode, OnTransientError::LeaveOpen)
                .await
            {
                Err(error) if error.is_transient() => {
                    tracing::warn!(run = %run_id, "a run was interrupted: {}", error.message);
                }
                result => return result,
            }
            self.wait_for_database().await?;
            start_mode = StartMode::Resume;
        }
        self.drive_once(run_id, &active_run, start_mode, OnTransientError::FailRun)
            .await
    }

    async fn drive_once(
        &self,
        run_id: &RunId,
        active_run: &Arc<ActiveRun>,
        start_mode: StartMode,
        on_transient_error: OnTransientError,
    ) -> Result<()> {
        match Driver::load(self.dependencies.clone(), active_run.clone(), run_id).await? {
            Some(driver) => {
                driver
                    .run_to_completion(start_mode, on_transient_error)
                    .await
            }
            None => Ok(()),
        }
    }

    async fn wait_for_database(&self) -> Result<()> {
        let RunsDependencies {
            store, shutdown, ..
        } = &*self.dependencies;
        loop {
            let delay = tokio::time::sleep(POLL_INTERVAL);
            shutdown
                .run_until_cancelled(delay)
                .await
                .ok_or_else(shutdown_error)?;
            if store.ping().await.is_ok() {
                return Ok(());
            }
        }
    }
}
