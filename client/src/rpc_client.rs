//! Method calls that are authenticated with a bearer token.

use std::time::{Duration, Instant};

use ara_proto::method::{self, AGENT_HEADER, Idempotency, Method};
use ara_proto::{Result, generate_random_text, limits};
use backon::Retryable;
use bytes::Bytes;
use reqwest::header::CONTENT_TYPE;
use serde::Serialize;

use crate::error::ClientError;
use crate::retry::{RetryState, build_backoff};
use crate::transport::Transport;

const MAX_RETRY_DELAY: Duration = Duration::from_secs(1);
const IDEMPOTENCY_KEY_CHARS: usize = 26;

#[derive(Clone)]
pub struct Client {
    transport: Transport,
    token: String,
    is_agent: bool,
}

impl Client {
    pub fn new(transport: Transport, token: &str) -> Result<Self> {
        let token = token.trim();
        if !token.bytes().all(|byte| byte.is_ascii_graphic()) {
            return Err(ClientError::InvalidToken.into());
        }
        Ok(Self {
            transport,
            token: token.to_owned(),
            is_agent: false,
        })
    }

    /// Marks each call as made by an agent that uses a person's token, so that the Hub does not attribute it to
    /// that person.
    #[must_use]
    pub fn for_agent(self) -> Self {
        Self {
            is_agent: true,
            ..self
        }
    }

    pub fn transport(&self) -> &Transport {
        &self.transport
    }

    pub async fn call<M: Method>(&self, params: &M) -> Result<M::Response> {
        let response = self.call_raw(M::NAME, params).await?;
        Ok(serde_json::from_slice(&response)?)
    }

    /// Calls the method `method_name`, and returns its response as JSON text. If the response is lost, retries
    /// with the same idempotency key.
    pub async fn call_raw(&self, method_name: &str, params: &impl Serialize) -> Result<Bytes> {
        let idempotency = method::get_spec(method_name)?.idempotency;
        let body = Bytes::from(serde_json::to_vec(params)?);
        limits::check_request_size(body.len())?;
        let idempotency_key = match idempotency {
            Idempotency::RequiresKey => Some(generate_random_text(IDEMPOTENCY_KEY_CHARS)),
            Idempotency::Idempotent | Idempotency::NotIdempotent => None,
        };
        let mut retry_state = RetryState::new(idempotency);
        let attempt = || self.send_once(method_name, body.clone(), idempotency_key.as_deref());
        let result = attempt
            .retry(build_backoff(MAX_RETRY_DELAY))
            .when(|error| retry_state.should_retry(error, Instant::now()))
            .await;
        result.map_err(|error| retry_state.into_final_error(error))
    }

    async fn send_once(
        &self,
        method_name: &str,
        body: Bytes,
        idempotency_key: Option<&str>,
    ) -> Result<Bytes> {
        let url = self.transport.build_url(&format!("v1/rpc/{method_name}"));
        let mut request = self
            .transport
            .build_post(url)
            .bearer_auth(&self.token)
            .header(CONTENT_TYPE, "application/json");
        if let Some(key) = idempotency_key {
            request = request.header("idempotency-key", key);
        }
        if self.is_agent {
            request = request.header(AGENT_HEADER, "1");
        }
        self.transport
            .send_while_responsive(request.body(body))
            .await
    }
}
