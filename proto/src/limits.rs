//! Limits that several components must agree on.

use std::time::Duration;

use serde_json::Value;

pub use crate::author::MAX_NAME_CHARS;
use crate::author::validate_name;
pub use crate::target::MAX_PATH_BYTES;
use crate::{Code, Error, Result, Timestamp};

pub const MIB: usize = 1 << 20;

/// The largest request to the Hub.
pub const MAX_REQUEST_BYTES: usize = 64 * MIB;
/// The largest response from a worker.
pub const MAX_RESPONSE_BYTES: usize = 64 * MIB;
pub const MAX_COMMANDS_PER_TURN: usize = 10_000;
pub const MAX_PROJECTS_PER_DEVICE: usize = 1000;
/// The deepest JSON that a caller may send. Frames and scenes add levels of their own, and the
/// total must stay within the parser's limit of 128.
pub const MAX_NESTING_DEPTH: usize = 64;
/// The longest `why` or `label`.
pub const MAX_NOTE_CHARS: usize = 4000;

/// The timeout of a command that gives no `timeout`.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(600);
/// The longest `timeout` that a command may give.
pub const MAX_TIMEOUT: Duration = Duration::from_secs(24 * 3600);
/// The longest `wait` of a long-polling call. Larger values are clamped to it.
pub const MAX_WAIT: Duration = Duration::from_secs(40);
/// A session ends when it has made no call for this long.
pub const SESSION_IDLE_TIMEOUT: Duration = Duration::from_secs(7 * 24 * 3600);
/// Overwriting a change within this time sends a notice to both authors.
pub const OVERWRITE_NOTICE_WINDOW: Duration = Duration::from_secs(600);
/// The longest `expiresIn`: ten years.
const MAX_LIFETIME: Duration = Duration::from_secs(10 * 366 * 24 * 3600);

/// Converts a caller's `wait`, in seconds, to a duration of at most [`MAX_WAIT`].
pub fn clamp_wait(seconds: Option<f64>) -> Duration {
    let seconds = seconds.unwrap_or(0.0).clamp(0.0, MAX_WAIT.as_secs_f64());
    Duration::try_from_secs_f64(seconds).unwrap_or_default()
}

/// Checks that `name` is one line of at most [`MAX_NAME_CHARS`]. `description` says what it names.
pub fn check_name(description: &str, name: &str) -> Result<()> {
    Ok(validate_name(description, name)?)
}

/// Checks the length of the free-text `parameter`.
pub fn check_note(parameter: &str, note: Option<&str>) -> Result<()> {
    let length = note.unwrap_or_default().chars().count();
    if length > MAX_NOTE_CHARS {
        let message =
            format!("`{parameter}` must be at most {MAX_NOTE_CHARS} characters, got {length}");
        return Err(Error::new(Code::TooLarge, message).at_parameter(parameter));
    }
    Ok(())
}

pub fn check_request_size(request_bytes: usize) -> Result<()> {
    if request_bytes > MAX_REQUEST_BYTES {
        let message = format!("a request must be at most {} MiB", MAX_REQUEST_BYTES / MIB);
        return Err(Error::new(Code::TooLarge, message)
            .with_hint("Split the turn, or create large files with `shell.run`"));
    }
    Ok(())
}

pub fn check_project_count(count: usize) -> Result<()> {
    if count > MAX_PROJECTS_PER_DEVICE {
        let message =
            format!("a device must have at most {MAX_PROJECTS_PER_DEVICE} projects, got {count}");
        return Err(
            Error::new(Code::TooLarge, message).with_hint("Remove one with `ara project remove`")
        );
    }
    Ok(())
}

/// Returns whether `value` is nested at most [`MAX_NESTING_DEPTH`] levels deep.
pub fn is_within_nesting_limit(value: &Value) -> bool {
    measure_depth(value) <= MAX_NESTING_DEPTH
}

fn measure_depth(value: &Value) -> usize {
    match value {
        Value::Array(items) => 1 + items.iter().map(measure_depth).max().unwrap_or(0),
        Value::Object(fields) => 1 + fields.values().map(measure_depth).max().unwrap_or(0),
        _ => 0,
    }
}

/// Returns the time that is `expires_in` seconds after `now`, or else `default_lifetime` after it.
pub fn compute_expiry(
    now: Timestamp,
    expires_in: Option<f64>,
    default_lifetime: Duration,
) -> Result<Timestamp> {
    let Some(seconds) = expires_in else {
        return Ok(now + default_lifetime);
    };
    match Duration::try_from_secs_f64(seconds) {
        Ok(lifetime) if !lifetime.is_zero() && lifetime <= MAX_LIFETIME => Ok(now + lifetime),
        _ => {
            let message = format!(
                "`expiresIn` must be more than 0 seconds and at most 10 years, got {seconds:?}"
            );
            Err(Error::new(Code::BadArguments, message).at_parameter("expiresIn"))
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn wait_is_clamped_between_zero_and_the_maximum() {
        let waits = [f64::NAN, -1.0, 41.0, f64::INFINITY].map(|seconds| clamp_wait(Some(seconds)));
        assert_eq!(waits, [Duration::ZERO, Duration::ZERO, MAX_WAIT, MAX_WAIT]);
    }
}
