//! Wakes tasks that wait for a database change. Notifications can be lost, so waiters also poll every second.

use std::time::Duration;

use ara_proto::Result;
use tokio::sync::Notify;
use tokio::sync::futures::Notified;
use tokio::time::Instant;

use crate::replicas::{Message, Replicas};

/// Other replicas receive a burst of changes as one notification.
const MIN_BROADCAST_INTERVAL: Duration = Duration::from_millis(25);
const POLL_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Default)]
pub struct ChangeNotifier {
    changed: Notify,
    broadcast_requested: Notify,
}

impl ChangeNotifier {
    /// Wakes the waiters on every replica.
    pub fn notify_all(&self) {
        self.notify_local();
        self.broadcast_requested.notify_one();
    }

    /// Wakes the waiters on this replica.
    pub fn notify_local(&self) {
        self.changed.notify_waiters();
    }

    /// Returns a future that completes at the next notification, even one that precedes its first poll.
    pub fn notified(&self) -> Notified<'_> {
        self.changed.notified()
    }

    /// Calls `fetch` after each notification, until `is_done` accepts the value or `timeout` elapses. Returns the last
    /// value in either case.
    pub async fn wait_until<T, F>(
        &self,
        timeout: Duration,
        fetch: impl Fn() -> F,
        is_done: impl Fn(&T) -> bool,
    ) -> Result<T>
    where
        F: Future<Output = Result<T>>,
    {
        let deadline = Instant::now() + timeout;
        loop {
            // Subscribing first ensures that a change during `fetch` is not missed.
            let notified = self.notified();
            let value = fetch().await?;
            let remaining = deadline.saturating_duration_since(Instant::now());
            if is_done(&value) || remaining.is_zero() {
                return Ok(value);
            }
            let _ = tokio::time::timeout(remaining.min(POLL_INTERVAL), notified).await;
        }
    }

    /// Sends the notifications of [`Self::notify_all`] to the other replicas. Never returns.
    pub async fn broadcast_loop(&self, replicas: &Replicas) {
        loop {
            self.broadcast_requested.notified().await;
            replicas
                .query_peers::<()>(|| Message::DatabaseChanged)
                .await;
            tokio::time::sleep(MIN_BROADCAST_INTERVAL).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns how long a waiter takes to observe that at least 10 ms have elapsed.
    async fn measure_wait(notifier: &ChangeNotifier, timeout: Duration) -> Duration {
        let started_at = Instant::now();
        let fetch = || async move { Ok(started_at.elapsed()) };
        let is_done = |elapsed: &Duration| elapsed.as_millis() >= 10;
        notifier.wait_until(timeout, fetch, is_done).await.unwrap()
    }

    #[tokio::test(start_paused = true)]
    async fn notification_wakes_a_waiter() {
        let notifier = ChangeNotifier::default();
        let delay = Duration::from_millis(20);
        let notify = async {
            tokio::time::sleep(delay).await;
            notifier.notify_local();
        };
        let (elapsed, ()) = tokio::join!(measure_wait(&notifier, Duration::from_secs(60)), notify);
        assert_eq!(elapsed, delay);
    }

    #[tokio::test(start_paused = true)]
    async fn waiter_polls_without_a_notification() {
        let elapsed = measure_wait(&ChangeNotifier::default(), Duration::from_secs(60)).await;
        assert_eq!(elapsed, POLL_INTERVAL);
    }

    #[tokio::test(start_paused = true)]
    async fn timeout_returns_the_last_value() {
        let timeout = Duration::from_millis(5);
        assert_eq!(
            measure_wait(&ChangeNotifier::default(), timeout).await,
            timeout
        );
    }
}
