//! Polling with a timeout. Tests wait on observable state, never on a fixed delay.

use std::fmt::Debug;
use std::path::Path;
use std::time::{Duration, Instant};

use super::is_alive;

const WAIT_TIMEOUT: Duration = Duration::from_secs(90);
const POLL_INTERVAL: Duration = Duration::from_millis(20);

/// Calls `poll` until it returns `Ok`. After `WAIT_TIMEOUT`, panics with the last `Err` value.
#[track_caller]
pub fn wait_for_ok<T, E: Debug>(description: &str, mut poll: impl FnMut() -> Result<T, E>) -> T {
    let deadline = Instant::now() + WAIT_TIMEOUT;
    loop {
        let last_value = match poll() {
            Ok(value) => return value,
            Err(last_value) => last_value,
        };
        assert!(
            Instant::now() < deadline,
            "timed out after {WAIT_TIMEOUT:?} waiting until {description}; last value: {last_value:#?}"
        );
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// Calls `poll` until its value satisfies `predicate`, and returns that value.
#[track_caller]
pub fn wait_until<T: Debug>(
    description: &str,
    mut poll: impl FnMut() -> T,
    mut predicate: impl FnMut(&T) -> bool,
) -> T {
    wait_for_ok(description, || {
        let value = poll();
        if predicate(&value) {
            Ok(value)
        } else {
            Err(value)
        }
    })
}

/// Calls `poll` until its value equals `expected`.
#[track_caller]
pub fn wait_until_eq<T: Debug + PartialEq<U>, U>(
    description: &str,
    poll: impl FnMut() -> T,
    expected: U,
) {
    wait_until(description, poll, |value| *value == expected);
}

/// Waits for a `condition` that has no underlying value to report.
#[track_caller]
pub fn wait_until_true(description: &str, condition: impl FnMut() -> bool) {
    wait_until_eq(description, condition, true);
}

/// Calls `poll` until it returns `Some`.
#[track_caller]
pub fn wait_for_some<T>(description: &str, mut poll: impl FnMut() -> Option<T>) -> T {
    wait_for_ok(description, || poll().ok_or(None::<()>))
}

#[track_caller]
pub fn wait_for_path(path: impl AsRef<Path>) {
    let path = path.as_ref();
    wait_for_ok(&format!("{} exists", path.display()), || path.metadata());
}

#[track_caller]
pub fn wait_for_nonempty_file(path: impl AsRef<Path>) {
    let path = path.as_ref();
    wait_until(
        &format!("{} is not empty", path.display()),
        || std::fs::read(path),
        |content| content.as_ref().is_ok_and(|bytes| !bytes.is_empty()),
    )
    .unwrap();
}

#[track_caller]
pub fn wait_for_exit(pid: u32) {
    wait_until_true(&format!("process {pid} exits"), || !is_alive(pid));
}
