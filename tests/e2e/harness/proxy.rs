//! A reverse proxy that records requests and injects network faults.

use std::sync::{Arc, Mutex};

use axum::Router;
use axum::body::Body;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use bytes::Bytes;

use super::loopback::{build_forwarding_client, serve_router};
use super::{Error, get_http_client, parse_error};

#[derive(Clone)]
pub struct RecordedRequest {
    pub path: String,
    pub headers: HeaderMap,
    pub body: Bytes,
}

/// What the proxy does with one request. The client sees a dropped message as HTTP 502.
#[derive(Clone, Copy, PartialEq)]
pub enum ProxyAction {
    Forward,
    DropRequest,
    /// Keeps the connection open, and never forwards the request or responds.
    Hang,
    DropResponse,
    /// Forwards the request twice.
    Duplicate,
}

#[derive(Clone)]
pub struct Proxy {
    pub url: String,
    state: Arc<Mutex<ProxyState>>,
}

struct ProxyState {
    requests: Vec<RecordedRequest>,
    dropped_count: usize,
    rule: Box<dyn FnMut(&RecordedRequest) -> ProxyAction + Send>,
    /// The next response that contains this string is dropped.
    drop_pattern: Option<&'static str>,
}

impl Proxy {
    /// Starts a proxy to `upstream_url`. The `Host` header is preserved, so signatures stay valid.
    pub fn start(upstream_url: &str) -> Self {
        let state = Arc::new(Mutex::new(ProxyState {
            requests: Vec::new(),
            dropped_count: 0,
            rule: Box::new(|_| ProxyAction::Forward),
            drop_pattern: None,
        }));
        let client = build_forwarding_client();
        let shared_state = state.clone();
        let upstream_url = upstream_url.to_owned();
        let handler = async move |request: Request| {
            forward_request(&client, &upstream_url, &shared_state, request)
                .await
                .ok_or(StatusCode::BAD_GATEWAY)
        };
        Self {
            url: serve_router(Router::new().fallback(handler)),
            state,
        }
    }

    /// Sets the function that selects the action for each later request.
    pub fn set_rule(&self, rule: impl FnMut(&RecordedRequest) -> ProxyAction + Send + 'static) {
        self.state.lock().unwrap().rule = Box::new(rule);
    }

    /// Drops the next response that contains `pattern`, even if its request is already pending.
    pub fn drop_response_containing(&self, pattern: &'static str) {
        self.state.lock().unwrap().drop_pattern = Some(pattern);
    }

    pub fn get_requests(&self) -> Vec<RecordedRequest> {
        self.state.lock().unwrap().requests.clone()
    }

    /// Discards the recorded requests, to bound the memory of a long test.
    pub fn clear_requests(&self) {
        self.state.lock().unwrap().requests.clear();
    }

    /// Returns the number of dropped requests and responses.
    pub fn get_dropped_count(&self) -> usize {
        self.state.lock().unwrap().dropped_count
    }
}

/// Records `request` and applies the rule to it. Returns `None` if there is no response to relay.
async fn forward_request(
    client: &reqwest::Client,
    upstream_url: &str,
    state: &Mutex<ProxyState>,
    request: Request,
) -> Option<(StatusCode, Body)> {
    let (head, body) = request.into_parts();
    let request = RecordedRequest {
        path: head.uri.path().to_owned(),
        headers: head.headers,
        body: axum::body::to_bytes(body, usize::MAX).await.ok()?,
    };
    let action = {
        let mut state = state.lock().unwrap();
        state.requests.push(request.clone());
        (state.rule)(&request)
    };
    let upstream_request = client
        .request(head.method, format!("{upstream_url}{}", request.path))
        .headers(request.headers)
        .body(request.body);
    match action {
        ProxyAction::DropRequest => {
            state.lock().unwrap().dropped_count += 1;
            return None;
        }
        ProxyAction::Hang => std::future::pending().await,
        ProxyAction::Duplicate => {
            tokio::spawn(upstream_request.try_clone().unwrap().send());
        }
        ProxyAction::Forward | ProxyAction::DropResponse => {}
    }

    let response = upstream_request.send().await.ok()?;
    let status = response.status();
    let body = response.bytes().await.ok()?;
    let mut state = state.lock().unwrap();
    let matched_pattern = state
        .drop_pattern
        .take_if(|pattern| String::from_utf8_lossy(&body).contains(*pattern));
    if action == ProxyAction::DropResponse || matched_pattern.is_some() {
        state.dropped_count += 1;
        return None;
    }
    Some((status, Body::from(body)))
}

impl RecordedRequest {
    pub fn body_contains(&self, needle: &str) -> bool {
        String::from_utf8_lossy(&self.body).contains(needle)
    }

    /// Sends this request to `hub_url`, asserts that the Hub rejects it, and returns the error.
    #[track_caller]
    pub fn replay(mut self, hub_url: &str) -> Error {
        self.headers.remove("content-length");
        let response = get_http_client()
            .post(format!("{hub_url}{}", self.path))
            .headers(self.headers)
            .body(self.body)
            .send()
            .unwrap();
        assert!(
            response.status().is_client_error(),
            "expected a 4xx status for {}, got {}",
            self.path,
            response.status()
        );
        parse_error(&response.json().unwrap())
    }
}
