//! The in-memory state that a run's driver shares with those who read or cancel the run.

use ara_proto::{Code, Error, Result, SessionId};
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

/// A run that this replica is driving.
pub struct ActiveRun {
    pub session_id: SessionId,
    pub cancellation: CancellationToken,
    /// Notifies on each transcript entry, state change and text delta. The channel closes when the
    /// driver has stopped.
    pub progress: watch::Sender<PartialOutput>,
}

/// What has happened since the last transcript entry, and is not stored yet.
#[derive(Default)]
pub struct PartialOutput {
    /// The position of the next transcript entry.
    pub position: u64,
    /// The model's text so far, or the output of the tool call `tool_call_id`.
    pub text: String,
    pub thinking: String,
    pub tool_call_id: Option<String>,
    /// One message for each interval in which the provider has been silent.
    pub silence_messages: Vec<String>,
}

impl ActiveRun {
    /// Discards the partial output, and sets the `position` of the next transcript entry.
    pub fn reset_output(&self, position: u64) {
        self.progress.send_replace(PartialOutput {
            position,
            ..PartialOutput::default()
        });
    }

    /// Changes the partial output, and notifies its readers.
    pub fn update_output(&self, update: impl FnOnce(&mut PartialOutput)) {
        self.progress.send_modify(update);
    }

    pub fn notify_readers(&self) {
        self.progress.send_modify(|_| ());
    }

    /// Fails with `Cancelled` if the run has been cancelled.
    pub fn check_cancellation(&self) -> Result<()> {
        if self.cancellation.is_cancelled() {
            return Err(cancelled_error());
        }
        Ok(())
    }

    /// Awaits `future`, or drops it and fails with `Cancelled` when the run is cancelled. Use this
    /// for waits only: a transcript write must never be dropped.
    pub async fn run_until_cancelled<T>(&self, future: impl Future<Output = T>) -> Result<T> {
        self.cancellation
            .run_until_cancelled(future)
            .await
            .ok_or_else(cancelled_error)
    }
}

fn cancelled_error() -> Error {
    Error::new(Code::Cancelled, "the run was cancelled")
}
