//! Verifies the signature of a device's request.

use ara_proto::signature::{
    PublicKey, SignatureHeaders, SignatureParams, SignedComponents, signature_error,
};
use ara_proto::{DeviceId, Result};
use ara_store::{Device, EnrollmentStatus};
use axum::body::Body;
use axum::extract::OriginalUri;
use axum::http::request::Parts;
use bytes::Bytes;
use url::Position;

use super::{ApiState, get_header, get_host, read_body};
use crate::service::{format_address, revoked_error};

/// A request whose signature has been parsed, but not verified.
pub struct SignedRequest<'a> {
    state: &'a ApiState,
    request: &'a Parts,
    headers: SignatureHeaders,
    params: SignatureParams,
}

impl<'a> SignedRequest<'a> {
    pub fn parse(state: &'a ApiState, request: &'a Parts) -> Result<Self> {
        let [content_digest, signature_input, signature] = SignatureHeaders::NAMES.map(|name| {
            get_header(&request.headers, name)
                .unwrap_or_default()
                .to_owned()
        });
        let headers = SignatureHeaders {
            content_digest,
            signature_input,
            signature,
        };
        Ok(Self {
            state,
            request,
            params: headers.parse_params()?,
            headers,
        })
    }

    pub fn key_id(&self) -> &str {
        &self.params.key_id
    }

    pub fn parse_device_id(&self) -> Result<DeviceId> {
        let key_id = self.key_id();
        key_id.parse().map_err(|_| {
            signature_error(format!("`keyid` must be a device id, got `{key_id:.80}`"))
        })
    }

    /// Proxies rewrite the host and strip a path prefix, so the public URL supplies both if it is set.
    pub fn verify_signature(&self, key: &PublicKey) -> Result<()> {
        let Some(public_url) = &self.state.public_url else {
            let authority = get_host(&self.request.headers, &self.request.uri);
            return self.verify_for_address(key, authority, "");
        };
        let authority = &public_url[Position::BeforeHost..Position::AfterPort];
        self.verify_for_address(key, authority, public_url.path())
            .map_err(|error| {
                error.with_hint(format!(
                    "If this device knows the Hub by another address, use {}. If the Hub was restored \
                     from before the device rotated its key, enroll the device again",
                    format_address(public_url)
                ))
            })
    }

    fn verify_for_address(
        &self,
        key: &PublicKey,
        authority: &str,
        path_prefix: &str,
    ) -> Result<()> {
        let uri = match self.request.extensions.get::<OriginalUri>() {
            Some(OriginalUri(uri)) => uri,
            None => &self.request.uri,
        };
        let path = format!("{}{}", path_prefix.trim_end_matches('/'), uri.path());
        let components = SignedComponents {
            method: self.request.method.as_str(),
            authority,
            path: &path,
            query: uri.query(),
        };
        self.headers.verify(&self.params, key, &components)
    }

    /// Returns the enrolled device that signed the request.
    pub async fn authenticate_device(&self) -> Result<Device> {
        let id = self.parse_device_id()?;
        let Some(device) = self
            .state
            .services
            .device_connections
            .get_device(&id)
            .await?
        else {
            let error = signature_error("this Hub does not know the device");
            return Err(error.with_hint("Enroll it again"));
        };
        self.verify_signature(&device.signing_key)?;
        if device.enrollment_status == EnrollmentStatus::Revoked {
            return Err(revoked_error(&device.name));
        }
        Ok(device)
    }

    /// Reads `body`, and checks it against the `Content-Digest` header.
    pub async fn read_verified_body(&self, body: Body, max_bytes: usize) -> Result<Bytes> {
        let body = read_body(&self.request.headers, body, max_bytes).await?;
        self.headers.verify_body(&body)?;
        Ok(body)
    }

    pub fn check_time(&self) -> Result<()> {
        self.params.check_time(self.state.clock.now())
    }

    /// Rejects a replayed request. Call this last, so that a revoked device is never told that only
    /// its clock is wrong.
    pub async fn check_replay(&self) -> Result<()> {
        self.check_time()?;
        let nonce = &self.params.nonce;
        let connections = &self.state.services.device_connections;
        if connections.consume_nonce(self.key_id(), nonce).await? {
            return Ok(());
        }
        let message = format!("replayed request: nonce {nonce:.80} has already been used");
        Err(signature_error(message))
    }
}
