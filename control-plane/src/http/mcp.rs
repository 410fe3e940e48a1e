//! `/mcp`: MCP over streamable HTTP, authenticated with a bearer token.

use std::sync::Arc;

use ara_proto::method::Method;
use ara_proto::tools::ToolCall;
use ara_proto::{Code, Error, Result, limits};
use axum::Router;
use axum::extract::Request;
use axum::http::request::Parts;
use axum::http::{HeaderValue, StatusCode, header};
use axum::middleware::{map_request_with_state, map_response};
use axum::response::Response;
use bytes::Bytes;
use rmcp::model::Extensions;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::streamable_http_server::session::{
    SessionState, SessionStore, SessionStoreError,
};
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use tokio_util::sync::CancellationToken;

use super::{ApiState, get_header};
use crate::mcp::{McpServer, Relay};
use crate::router::MethodRouter;
use crate::service::{Caller, McpSessions};

#[derive(Clone)]
struct InProcessRelay {
    router: Arc<MethodRouter>,
    shutdown: CancellationToken,
}

impl Relay for InProcessRelay {
    async fn call(&self, mut call: ToolCall, extensions: Extensions) -> Result<Bytes> {
        let missing_token_error = || Error::new(Code::NotSignedIn, "the request has no token");
        let request = extensions.get::<Parts>().ok_or_else(missing_token_error)?;
        let caller = request
            .extensions
            .get::<Caller>()
            .ok_or_else(missing_token_error)?;
        // Each replica has its own handler for a client, and only this header is the same on all.
        if let Some(connection) = get_header(&request.headers, "mcp-session-id") {
            call.connection = format!("{connection:.100}");
        }
        let params = serde_json::to_value(call)?;
        self.router
            .call_to_completion(caller.clone(), ToolCall::NAME.to_owned(), params, None)
            .await
    }

    fn is_shutting_down(&self) -> bool {
        self.shutdown.is_cancelled()
    }
}

/// Keeps each client's handshake in the database, so that any replica can serve the client.
struct HandshakeStore(Arc<McpSessions>);

#[async_trait::async_trait]
impl SessionStore for HandshakeStore {
    async fn load(&self, id: &str) -> Result<Option<SessionState>, SessionStoreError> {
        match self.0.load_handshake(id).await? {
            Some(handshake) => Ok(Some(serde_json::from_str(&handshake)?)),
            None => Ok(None),
        }
    }

    async fn store(&self, id: &str, state: &SessionState) -> Result<(), SessionStoreError> {
        Ok(self
            .0
            .save_handshake(id, &serde_json::to_string(state)?)
            .await?)
    }

    async fn delete(&self, id: &str) -> Result<(), SessionStoreError> {
        Ok(self.0.delete_handshake(id).await?)
    }
}

pub fn build_router(state: &Arc<ApiState>) -> Router<Arc<ApiState>> {
    // Every request needs a token that no web page has, so `Host` is not checked. `Origin` is.
    let mut config = StreamableHttpServerConfig::default()
        .disable_allowed_hosts()
        .with_allowed_origins([state.hub_url.origin().ascii_serialization()])
        .with_json_response(true)
        .with_max_request_body_bytes(limits::MAX_REQUEST_BYTES)
        .with_cancellation_token(state.shutdown.child_token());
    config.session_store = Some(Arc::new(HandshakeStore(
        state.services.mcp_sessions.clone(),
    )));
    let relay = InProcessRelay {
        router: state.router.clone(),
        shutdown: state.shutdown.clone(),
    };
    let create_server = move || Ok(McpServer::new(relay.clone()));
    let session_manager = Arc::new(LocalSessionManager::default());
    let service = StreamableHttpService::new(create_server, session_manager, config);
    Router::new()
        .route_service("/mcp", service)
        .route_layer(map_request_with_state(state.clone(), attach_caller))
        .route_layer(map_response(add_challenge))
}

/// Names the authentication scheme in a 401 response, as RFC 6750 and MCP require.
async fn add_challenge(mut response: Response) -> Response {
    if response.status() == StatusCode::UNAUTHORIZED {
        let challenge = HeaderValue::from_static(r#"Bearer realm="ara""#);
        response
            .headers_mut()
            .insert(header::WWW_AUTHENTICATE, challenge);
    }
    response
}

async fn attach_caller(caller: Caller, mut request: Request) -> Request {
    request.extensions_mut().insert(caller);
    request
}
