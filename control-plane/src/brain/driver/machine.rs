//! Acquiring and closing the machine of a run's session.

use std::time::Duration;

use ara_proto::method::run::RunState;
use ara_proto::{Code, Result, ResultExt};
use tokio::task::JoinHandle;

use super::Driver;
use crate::service::MachineLease;

/// How often a cloud run retries while the device that has its files is unavailable.
const ACQUIRE_RETRY_INTERVAL: Duration = Duration::from_secs(3);
/// How long a cancelled run waits for its machine to close. Other runs wait without a timeout.
const CANCELLED_CLOSE_TIMEOUT: Duration = Duration::from_secs(1);

impl Driver {
    pub(super) async fn acquire_machine(&mut self) -> Result<MachineLease> {
        loop {
            let result = self
                .active_run
                .run_until_cancelled(self.spawn_acquire_task())
                .await?
                .with_code(
                    Code::Internal,
                    "the task that acquires a machine did not finish",
                )?;
            match result {
                Err(error) if error.code == Code::Moved => {}
                // The session began in the cloud, and its files have yet to be exported from the device.
                Err(error) if matches!(error.code, Code::DeviceOffline | Code::DevicePaused) => {
                    self.set_state(RunState::WaitingForDevice).await?;
                    let delay = tokio::time::sleep(ACQUIRE_RETRY_INTERVAL);
                    self.active_run.run_until_cancelled(delay).await?;
                }
                result => {
                    self.set_state(RunState::Running).await?;
                    return result;
                }
            }
        }
    }

    /// Acquires the machine in a separate task. That may wait for a move or for capacity, and
    /// cancelling the run must neither wait for it nor interrupt it.
    fn spawn_acquire_task(&self) -> JoinHandle<Result<MachineLease>> {
        let dependencies = self.dependencies.clone();
        let session_id = self.run.session_id.clone();
        let cancellation = self.active_run.cancellation.clone();
        tokio::spawn(async move {
            let lease = dependencies.dispatcher.acquire_machine(&session_id).await?;
            // If the run finished before this machine was acquired, nothing else would close it.
            if cancellation.is_cancelled()
                && dependencies
                    .store
                    .are_all_runs_finished(&session_id)
                    .await?
            {
                dependencies.machines.close_machine(&session_id).await?;
            }
            Ok(lease)
        })
    }

    /// Closes the session's machine, which also stops the command of a cancelled run.
    pub(super) async fn close_machine(&mut self) {
        let machines = self.dependencies.machines.clone();
        let session_id = self.run.session_id.clone();
        let task = tokio::spawn(async move { machines.close_machine(&session_id).await });
        let timeout = match self.run.state {
            RunState::Cancelled => CANCELLED_CLOSE_TIMEOUT,
            _ => Duration::MAX,
        };
        let Ok(Ok(result)) = tokio::time::timeout(timeout, task).await else {
            return;
        };
        match result {
            // The machine has changed if the session moved or lost its host during the run.
            Ok(Some(machine)) if self.run.machine_id.is_some() => {
                self.run.machine_id = Some(machine.id)
            }
            Ok(_) => {}
            Err(error) => {
                tracing::warn!(run = %self.run.id, "cannot close a machine: {}", error.message)
            }
        }
    }
}
