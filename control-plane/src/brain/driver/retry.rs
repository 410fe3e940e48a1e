//! Decides whether a failed model call is retried, and after how long.

use std::time::Duration;

use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};

use crate::brain::provider::{Cause, ProviderError};

/// Waits 0.5 to 1 s before the first retry, and doubles that range up to 15 to 30 s.
const BACKOFF: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(500))
    .with_max_delay(Duration::from_secs(15))
    .with_jitter()
    .without_max_times();
/// A call is not retried once its delays add up to this.
const MAX_TOTAL_DELAY: Duration = Duration::from_secs(600);
/// A run fails at once rather than wait longer than this for one retry.
const MAX_REQUESTED_DELAY: Duration = Duration::from_secs(3600);
/// After this many attempts, a busy provider's requested delay is only a minimum.
const MAX_EXACT_DELAYS: usize = 5;

/// The retries of one model call.
pub struct RetryState {
    pub attempt_count: usize,
    /// Whether the provider has ever responded in this session. If not, its URL is probably wrong.
    has_responded: bool,
    total_delay: Duration,
    causes: Vec<Cause>,
    backoff: ExponentialBackoff,
}

impl RetryState {
    pub fn new(has_responded: bool) -> Self {
        Self {
            attempt_count: 0,
            has_responded,
            total_delay: Duration::ZERO,
            causes: Vec::new(),
            backoff: BACKOFF.build(),
        }
    }

    /// Records a failed attempt. Returns the delay before the next, or `None` if there is no next.
    pub fn record_failure(&mut self, error: &ProviderError) -> Option<Duration> {
        self.attempt_count += 1;
        self.causes.push(error.cause);
        let max_attempts = match error.cause {
            _ if error.forbids_retry => 1,
            Cause::Busy => usize::MAX,
            Cause::Unreachable if !self.has_responded => 4,
            Cause::Unreachable | Cause::ServerError | Cause::BrokenStream => 16,
            // Each of these attempts takes minutes, or is paid for in full.
            Cause::Timeout | Cause::InvalidResponse => 3,
            _ => 1,
        };
        let same_cause_count = self
            .causes
            .iter()
            .filter(|cause| **cause == error.cause)
            .count();
        if same_cause_count >= max_attempts || self.total_delay >= MAX_TOTAL_DELAY {
            return None;
        }
        let backoff_delay = self.backoff.next()?;
        let delay = match error.retry_after {
            Some(delay) if delay > MAX_REQUESTED_DELAY => return None,
            Some(delay) if error.cause == Cause::Busy && same_cause_count > MAX_EXACT_DELAYS => {
                delay.max(backoff_delay)
            }
            delay => delay.unwrap_or(backoff_delay),
        };
        self.total_delay += delay;
        Some(delay)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the seconds for which a call that always fails with `cause` is retried.
    fn measure_retries(cause: Cause, retry_after: Option<Duration>) -> u64 {
        let error = ProviderError {
            retry_after,
            ..ProviderError::new(cause, "")
        };
        let mut state = RetryState::new(true);
        std::iter::from_fn(|| state.record_failure(&error))
            .sum::<Duration>()
            .as_secs()
    }

    #[test]
    fn outage_is_retried_for_minutes() {
        for cause in [
            Cause::Busy,
            Cause::ServerError,
            Cause::Unreachable,
            Cause::BrokenStream,
        ] {
            assert!(
                (150..=660).contains(&measure_retries(cause, None)),
                "{cause:?}"
            );
        }
        assert!(measure_retries(Cause::Busy, Some(Duration::from_millis(1))) >= 600);
    }

    #[test]
    fn requested_delay_is_honored_up_to_an_hour() {
        assert_eq!(
            measure_retries(Cause::Busy, Some(Duration::from_secs(1800))),
            1800
        );
        assert_eq!(
            measure_retries(Cause::Busy, Some(Duration::from_secs(86_400))),
            0
        );
    }

    #[test]
    fn permanent_error_is_not_retried() {
        for cause in [
            Cause::Billing,
            Cause::Policy,
            Cause::Authentication,
            Cause::SilentTruncation,
        ] {
            assert_eq!(
                RetryState::new(true).record_failure(&ProviderError::new(cause, "")),
                None
            );
        }
    }
}
