//! The source of wall-clock time, which tests replace.

use std::fmt;
use std::sync::Arc;

use jiff::Timestamp;

/// Returns the current time. Clones share one source.
#[derive(Clone)]
pub struct Clock(Arc<dyn Fn() -> Timestamp + Send + Sync>);

impl Clock {
    pub fn system() -> Self {
        Self::from_fn(Timestamp::now)
    }

    pub fn from_fn(read_time: impl Fn() -> Timestamp + Send + Sync + 'static) -> Self {
        Self(Arc::new(read_time))
    }

    pub fn now(&self) -> Timestamp {
        (self.0)()
    }
}

impl fmt::Debug for Clock {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Clock").field(&self.now()).finish()
    }
}
