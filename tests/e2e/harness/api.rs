//! A blocking client for the Hub's RPC API.

use std::sync::LazyLock;
use std::time::Duration;

use reqwest::blocking::Client;

use super::{Error, Session, Value, expect_str, parse_json};

/// The JSON response to a call, or the error that the Hub returned.
pub type CallResult = Result<Value, Error>;

/// Returns the shared HTTP client. Connections are not pooled, because tests restart Hubs.
pub fn get_http_client() -> &'static Client {
    static CLIENT: LazyLock<Client> = LazyLock::new(|| {
        Client::builder()
            .no_proxy()
            .tls_certs_only([])
            .pool_max_idle_per_host(0)
            .timeout(Duration::from_secs(300))
            .build()
            .unwrap()
    });
    &CLIENT
}

/// Parses an error response, which has the form `{"error": {...}}`.
#[track_caller]
pub fn parse_error(response: &Value) -> Error {
    parse_json(&response["error"])
}

/// A Hub's URL and a bearer token for it.
#[derive(Clone, Default)]
pub struct Api {
    pub url: String,
    pub token: String,
}

impl Api {
    /// Returns a client for the same Hub that authenticates with `token`.
    pub fn with_token(&self, token: &str) -> Self {
        Self {
            url: self.url.clone(),
            token: token.to_owned(),
        }
    }

    /// Calls `method`. Panics on a transport error.
    #[track_caller]
    pub fn call(&self, method: &str, params: Value) -> CallResult {
        self.try_call(method, &params, None).unwrap()
    }

    /// Calls `method`, and asserts that the call succeeds.
    #[track_caller]
    pub fn call_ok(&self, method: &str, params: Value) -> Value {
        match self.call(method, params) {
            Ok(response) => response,
            Err(error) => panic!("`{method}` failed: {error}"),
        }
    }

    /// Calls `method`. The outer error is a transport error.
    pub fn try_call(
        &self,
        method: &str,
        params: &Value,
        idempotency_key: Option<&str>,
    ) -> reqwest::Result<CallResult> {
        let mut request = get_http_client()
            .post(format!("{}/v1/rpc/{method}", self.url))
            .bearer_auth(&self.token)
            .json(params);
        if let Some(key) = idempotency_key {
            request = request.header("Idempotency-Key", key);
        }
        let response = request.send()?;
        if response.status().is_success() {
            Ok(Ok(response.json()?))
        } else {
            Ok(Err(parse_error(&response.json()?)))
        }
    }

    /// Calls `session.begin` with `params`.
    #[track_caller]
    pub fn begin_session(&self, params: Value) -> Session {
        let begin_response = self.call_ok("session.begin", params);
        Session {
            api: self.clone(),
            id: expect_str(&begin_response["session"]).to_owned(),
            begin_response,
        }
    }
}
