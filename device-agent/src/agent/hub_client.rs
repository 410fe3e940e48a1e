//! The supervisors' access to the Hub.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ara_client::build_backoff;
use ara_proto::{Code, Error, Result};
use backon::Retryable;
use bytes::Bytes;
use parking_lot::Mutex;

use crate::device::Device;

/// How long to retry a bundle request while the Hub is unreachable.
const BUNDLE_RETRY_TIMEOUT: Duration = Duration::from_secs(120);
const MAX_BUNDLE_RETRY_DELAY: Duration = Duration::from_secs(2);

/// A shared, replaceable [`Device`]. Workers outlive a connection, and the key with which it was opened.
#[derive(Clone)]
pub struct HubClient(Arc<Mutex<Arc<Device>>>);

impl HubClient {
    pub fn new(device: Arc<Device>) -> Self {
        Self(Arc::new(Mutex::new(device)))
    }

    pub fn set_device(&self, device: Arc<Device>) {
        *self.0.lock() = device;
    }

    /// Returns the device whose `hello` the Hub accepted most recently.
    pub fn get_device(&self) -> Arc<Device> {
        self.0.lock().clone()
    }

    /// Forwards a worker's bundle `request` without parsing it. Every such request is idempotent, so this retries
    /// after transient errors.
    pub async fn send_bundle_request(&self, request: Bytes) -> Result<Bytes> {
        let started_at = Instant::now();
        let attempt = || async { self.get_device().send_bundle_request(request.clone()).await };
        attempt
            .retry(build_backoff(MAX_BUNDLE_RETRY_DELAY))
            .when(|error| is_retryable(error) && started_at.elapsed() < BUNDLE_RETRY_TIMEOUT)
            .await
    }
}

/// Returns whether the same request may succeed shortly. A signature is rejected just after a key rotation, until
/// the agent loads the new key.
pub fn is_retryable(error: &Error) -> bool {
    error.is_transient() || error.code == Code::BadSignature
}
