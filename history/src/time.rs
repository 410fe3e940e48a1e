//! Timestamps in the unit that the file system uses.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

/// Nanoseconds since the Unix epoch, or a difference between two such timestamps.
pub(crate) type UnixNanos = i64;

pub(crate) const NANOS_PER_SECOND: UnixNanos = 1_000_000_000;

/// Reads the system clock. File timestamps come from the same clock, so it cannot be injected.
pub(crate) fn now() -> UnixNanos {
    to_nanos(
        SystemTime::now()
            .duration_since(UNIX_EPOCH)
            .unwrap_or_default(),
    )
}

/// Converts `duration`, saturating on overflow.
pub(crate) fn to_nanos(duration: Duration) -> UnixNanos {
    UnixNanos::try_from(duration.as_nanos()).unwrap_or(UnixNanos::MAX)
}

/// Returns how far a file's `timestamp` may lag the clock. A whole number of seconds indicates a
/// file system with coarse timestamps.
pub(crate) fn get_timestamp_granularity(timestamp: UnixNanos) -> UnixNanos {
    if timestamp % NANOS_PER_SECOND == 0 {
        2 * NANOS_PER_SECOND
    } else {
        NANOS_PER_SECOND / 80
    }
}
