//! Helpers for spawning background tasks.

use std::time::Duration;

use ara_proto::Result;
use tokio_util::sync::CancellationToken;
use tracing::Instrument;

/// Runs `future` in a task that nobody awaits, and logs its error under `task_name`.
pub fn spawn_logged(
    task_name: &'static str,
    future: impl Future<Output = Result<()>> + Send + 'static,
) {
    let task = async move {
        if let Err(error) = future.await {
            log_failure(task_name, &error);
        }
    };
    tokio::spawn(task.in_current_span());
}

/// Runs `future` in a task that is dropped when `shutdown` is cancelled.
pub fn spawn_until_shutdown(
    shutdown: &CancellationToken,
    future: impl Future<Output = ()> + Send + 'static,
) {
    tokio::spawn(shutdown.clone().run_until_cancelled_owned(future));
}

/// The timing of a periodic task.
#[derive(Clone, Copy)]
pub struct Schedule {
    /// The delay after a run that succeeded.
    pub interval: Duration,
    /// The delay after a run that failed.
    pub retry_interval: Duration,
}

/// Calls `run` repeatedly and never returns. A future from `wake` ends the delay between two runs early.
pub async fn run_periodically<R, W>(
    task_name: &'static str,
    schedule: Schedule,
    run: impl Fn() -> R,
    wake: impl Fn() -> W,
) where
    R: Future<Output = Result<()>>,
    W: Future,
{
    loop {
        // Created before the run, so that a wake-up during the run is not lost.
        let woken = wake();
        let span = tracing::debug_span!("task", name = task_name);
        let delay = match run().instrument(span).await {
            Ok(()) => schedule.interval,
            Err(error) => {
                log_failure(task_name, &error);
                schedule.retry_interval
            }
        };
        let _ = tokio::time::timeout(delay, woken).await;
    }
}

fn log_failure(task_name: &str, error: &ara_proto::Error) {
    tracing::warn!(code = %error.code, "task `{task_name}` failed: {}", error.message);
}
