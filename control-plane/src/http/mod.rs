//! The Hub's HTTP API. A handler authenticates its caller and calls the method router or a service.

mod auth;
mod device;
mod health;
mod mcp;
mod openapi;
mod replica;
mod rpc;
mod signature;

use std::sync::Arc;

use ara_proto::{Clock, Code, Error, ErrorResponse, Result};
use axum::body::Body;
use axum::http::header::CONTENT_LENGTH;
use axum::http::uri::Authority;
use axum::http::{HeaderMap, StatusCode, Uri};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};
use bytes::Bytes;
use tokio_util::sync::CancellationToken;
use url::Url;

pub use self::auth::RateLimiter;
pub use self::openapi::build_openapi_document;
pub use self::replica::build_replica_router;
use crate::brain::Runs;
use crate::locks::Locks;
use crate::metrics::Metrics;
use crate::notifier::ChangeNotifier;
use crate::queue::Queue;
use crate::replicas::Replicas;
use crate::router::MethodRouter;
use crate::service::Services;

/// What the API's handlers call.
pub struct ApiState {
    pub router: Arc<MethodRouter>,
    pub services: Services,
    pub runs: Arc<Runs>,
    pub queue: Arc<Queue>,
    pub replicas: Arc<Replicas>,
    pub locks: Arc<Locks>,
    pub notifier: Arc<ChangeNotifier>,
    pub metrics: Arc<Metrics>,
    pub rate_limiter: RateLimiter,
    pub clock: Clock,
    /// The Hub's public URL, or its listen address if it has none.
    pub hub_url: Url,
    /// Set if a proxy or a DNS name is in front of the Hub.
    pub public_url: Option<Url>,
    /// Cancelled while the Hub still serves, but its load balancer should send no more requests.
    pub draining: CancellationToken,
    pub shutdown: CancellationToken,
}

pub fn build_api_router(state: Arc<ApiState>) -> Router {
    Router::new()
        .route("/v1/rpc/{method}", post(rpc::handle_call))
        .nest("/v1/device", device::build_router())
        .merge(mcp::build_router(&state))
        .route(
            "/openapi.json",
            get(async || Json(build_openapi_document())),
        )
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(health::check_readiness))
        .route("/metrics", get(health::render_metrics))
        .with_state(state)
}

pub async fn reject_unknown_route() -> ApiError {
    let error = Error::new(Code::NotFound, "no such route");
    ApiError(error.with_hint("The routes are in /openapi.json"))
}

/// An error as an HTTP response: `{"error": {…}}`.
pub struct ApiError(pub Error);

impl From<Error> for ApiError {
    fn from(error: Error) -> Self {
        Self(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let Self(error) = self;
        log_server_error(&error);
        (get_status_code(&error), Json(ErrorResponse { error })).into_response()
    }
}

fn log_server_error(error: &Error) {
    if matches!(error.code, Code::Internal | Code::Database) {
        tracing::error!(code = %error.code, "{}", error.message);
    }
}

pub fn get_status_code(error: &Error) -> StatusCode {
    StatusCode::from_u16(error.code.http_status()).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
}

pub fn get_header<'a>(headers: &'a HeaderMap, name: &str) -> Option<&'a str> {
    headers.get(name)?.to_str().ok()
}

/// Returns the authority that a request was sent to.
pub fn get_host<'a>(headers: &'a HeaderMap, uri: &'a Uri) -> &'a str {
    get_header(headers, "host")
        .or(uri.authority().map(Authority::as_str))
        .unwrap_or_default()
}

async fn read_body(headers: &HeaderMap, body: Body, max_bytes: usize) -> Result<Bytes> {
    let build_error = || {
        let message = format!("the request body is incomplete, or larger than {max_bytes} bytes");
        Error::new(Code::TooLarge, message)
    };
    if let Some(content_length) = get_header(headers, CONTENT_LENGTH.as_str())
        && content_length
            .parse()
            .is_ok_and(|bytes: usize| bytes > max_bytes)
    {
        return Err(build_error());
    }
    axum::body::to_bytes(body, max_bytes)
        .await
        .map_err(|_| build_error())
}
