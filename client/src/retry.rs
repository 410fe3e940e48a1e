//! When to repeat a failed call, and how long to wait first.

use std::time::{Duration, Instant};

use ara_proto::method::Idempotency;
use ara_proto::{Error, Execution, Reference, hint};
use backon::ExponentialBuilder;

/// How long to retry a call that may have run. This is long enough for the Hub or its database to restart.
const RETRY_TIMEOUT: Duration = Duration::from_secs(15);
const MAX_FIRST_DELAY: Duration = Duration::from_millis(50);

/// Returns an unlimited sequence of doubling delays, each below `max_delay`. The delays have jitter, so that a
/// fleet of devices does not reconnect all at once.
pub fn build_backoff(max_delay: Duration) -> ExponentialBuilder {
    // The jitter of `backon` adds up to 100% to each delay.
    ExponentialBuilder::new()
        .with_min_delay(MAX_FIRST_DELAY / 2)
        .with_max_delay(max_delay / 2)
        .with_jitter()
        .without_max_times()
}

/// The retry state of one call.
pub struct RetryState {
    idempotency: Idempotency,
    /// The time of the first failed attempt that may have run.
    first_failure_at: Option<Instant>,
}

impl RetryState {
    pub fn new(idempotency: Idempotency) -> Self {
        Self {
            idempotency,
            first_failure_at: None,
        }
    }

    /// Returns whether to repeat the call after `error`. A call is retried only to learn the outcome of an attempt
    /// that may have run. If the first attempt never reached the Hub, the call fails immediately.
    pub fn should_retry(&mut self, error: &Error, now: Instant) -> bool {
        if !error.is_transient() || self.idempotency == Idempotency::NotIdempotent {
            return false;
        }
        if error.execution != Execution::NotStarted {
            self.first_failure_at.get_or_insert(now);
        }
        self.first_failure_at
            .is_some_and(|failed_at| now - failed_at < RETRY_TIMEOUT)
    }

    /// Converts the error of the last attempt to the error of the whole call: even if the last attempt was never
    /// sent, an earlier one may have run.
    pub fn into_final_error(self, last_error: Error) -> Error {
        if self.first_failure_at.is_none() || !last_error.is_transient() {
            return last_error;
        }
        let error = last_error.with_execution(Execution::MayHaveRun);
        if self.idempotency != Idempotency::RequiresKey {
            return error;
        }
        error
            .with_details(|details| details.sent = Some(true))
            .with_hint(hint![
                "The call may have run: check ",
                Reference::History,
                " once the Hub is back"
            ])
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::Code;
    use backon::BackoffBuilder;

    use super::*;

    fn build_unreachable_error(execution: Execution) -> Error {
        Error::new(Code::HubUnreachable, "unreachable").with_execution(execution)
    }

    /// Returns the state of a call whose response was lost at `now`.
    fn lose_response(idempotency: Idempotency, now: Instant) -> RetryState {
        let mut state = RetryState::new(idempotency);
        assert!(state.should_retry(&build_unreachable_error(Execution::MayHaveRun), now));
        state
    }

    #[test]
    fn unsent_call_fails_immediately() {
        let mut state = RetryState::new(Idempotency::RequiresKey);
        let error = build_unreachable_error(Execution::NotStarted);
        assert!(!state.should_retry(&error, Instant::now()));
        assert_eq!(
            state.into_final_error(error).execution,
            Execution::NotStarted
        );
    }

    #[test]
    fn database_error_is_retried() {
        let error = Error::new(Code::Database, "unavailable");
        assert!(RetryState::new(Idempotency::Idempotent).should_retry(&error, Instant::now()));
    }

    #[test]
    fn non_idempotent_call_is_never_retried() {
        let error = build_unreachable_error(Execution::MayHaveRun);
        assert!(!RetryState::new(Idempotency::NotIdempotent).should_retry(&error, Instant::now()));
    }

    #[test]
    fn permanent_error_ends_the_retries_unchanged() {
        let now = Instant::now();
        let mut state = lose_response(Idempotency::RequiresKey, now);
        let error = Error::new(Code::OutcomeUnknown, "unknown");
        assert!(!state.should_retry(&error, now));
        assert_eq!(state.into_final_error(error.clone()), error);
    }

    #[test]
    fn timeout_runs_from_the_first_attempt_that_may_have_run() {
        let start = Instant::now();
        let mut state = lose_response(Idempotency::RequiresKey, start);
        let error = build_unreachable_error(Execution::MayHaveRun);
        assert!(state.should_retry(&error, start + RETRY_TIMEOUT / 2));
        assert!(!state.should_retry(&error, start + RETRY_TIMEOUT));
    }

    #[test]
    fn unsent_attempt_is_retried_after_a_lost_response() {
        let now = Instant::now();
        let mut state = lose_response(Idempotency::RequiresKey, now);
        assert!(state.should_retry(&build_unreachable_error(Execution::NotStarted), now));
    }

    #[test]
    fn final_error_reports_that_an_earlier_attempt_may_have_run() {
        let state = lose_response(Idempotency::RequiresKey, Instant::now());
        let error = state.into_final_error(build_unreachable_error(Execution::NotStarted));
        assert_eq!(error.code, Code::HubUnreachable);
        assert_eq!(error.execution, Execution::MayHaveRun);
        assert_eq!(error.details.sent, Some(true));
        assert_eq!(
            error.hint.to_string(),
            "The call may have run: check `ara history` once the Hub is back"
        );
    }

    #[test]
    fn delays_grow_to_the_maximum() {
        let max_delay = Duration::from_secs(1);
        let delays: Vec<_> = build_backoff(max_delay).build().take(20).collect();
        assert!(delays[0] <= MAX_FIRST_DELAY, "{delays:?}");
        assert!(delays[19] >= max_delay / 2, "{delays:?}");
        assert!(delays.iter().all(|delay| *delay <= max_delay), "{delays:?}");
    }
}
