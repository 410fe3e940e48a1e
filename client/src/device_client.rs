//! Calls that are signed with a device's key.

use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Duration;

use ara_proto::device::{DeviceCall, POLL_SECONDS};
use ara_proto::signature::{SecretKey, SignatureHeaders, SignedComponents};
use ara_proto::{Code, Result, Timestamp};
use bytes::Bytes;
use url::Position;

use crate::config::ConnectionConfig;
use crate::transport::Transport;

/// The timeout of a request, excluding its upload. It exceeds the longest poll, and detects a connection that was
/// dropped without being closed.
const RESPONSE_TIMEOUT: Duration = Duration::from_secs(POLL_SECONDS + 10);
/// The lowest upload rate that does not time out.
const MIN_UPLOAD_BYTES_PER_SECOND: u64 = 50_000;

pub struct Signer {
    pub key_id: String,
    pub key: SecretKey,
}

pub struct DeviceClient {
    transport: Transport,
    signer: Signer,
    clock_skew_seconds: AtomicI64,
}

impl DeviceClient {
    pub fn new(transport: Transport, signer: Signer) -> Self {
        Self {
            transport,
            signer,
            clock_skew_seconds: AtomicI64::new(0),
        }
    }

    /// Returns how far the Hub's clock is ahead of this machine's. This is 0 until the Hub rejects a signature's
    /// timestamp.
    pub fn clock_skew_seconds(&self) -> i64 {
        self.clock_skew_seconds.load(Ordering::Relaxed)
    }

    /// Estimates the time on the Hub's clock, precisely enough for signatures.
    pub fn get_hub_time(&self) -> Timestamp {
        let seconds = Timestamp::now()
            .as_second()
            .saturating_add(self.clock_skew_seconds());
        Timestamp::from_second(seconds).unwrap_or_default()
    }

    pub fn config(&self) -> &ConnectionConfig {
        self.transport.config()
    }

    pub async fn call<C: DeviceCall>(&self, request: &C) -> Result<C::Response> {
        let body = serde_json::to_vec(request)?;
        let response = self.post(C::ROUTE, body.into()).await?;
        Ok(serde_json::from_slice(&response)?)
    }

    /// Sends a signed request to `route`. A clock skew error contains the Hub's time, so after one this corrects
    /// the skew and retries once.
    pub async fn post(&self, route: &str, body: Bytes) -> Result<Bytes> {
        let result = self.send_once(route, body.clone()).await;
        if let Err(error) = &result
            && error.code == Code::ClockSkew
            && let Some(hub_time) = error.details.now
        {
            let skew_seconds = hub_time.as_second() - Timestamp::now().as_second();
            self.clock_skew_seconds
                .store(skew_seconds, Ordering::Relaxed);
            return self.send_once(route, body).await;
        }
        result
    }

    async fn send_once(&self, route: &str, body: Bytes) -> Result<Bytes> {
        let url = self.transport.build_url(&format!("v1/device/{route}"));
        let components = SignedComponents {
            method: "POST",
            authority: &url[Position::BeforeHost..Position::AfterPort],
            path: url.path(),
            query: url.query(),
        };
        let Signer { key_id, key } = &self.signer;
        let headers = key.sign(key_id, self.get_hub_time(), &components, &body);
        let [digest_name, input_name, signature_name] = SignatureHeaders::NAMES;
        let upload_timeout = Duration::from_secs(body.len() as u64 / MIN_UPLOAD_BYTES_PER_SECOND);
        let request = self
            .transport
            .build_post(url)
            .header(digest_name, headers.content_digest)
            .header(input_name, headers.signature_input)
            .header(signature_name, headers.signature)
            .timeout(RESPONSE_TIMEOUT + upload_timeout)
            .body(body);
        self.transport.send(request).await
    }
}
