//! `/v1/device/…`: requests that are signed with a device's key.

use std::sync::Arc;

use ara_proto::decode::{decode_params, parse_json};
use ara_proto::device::{
    DeviceCall, EnrollRequest, EnrollResponse, HelloRequest, HelloResponse, NEW_DEVICE_KEY_ID,
    ProtocolProbe, PublicKeys, SealedSetup, SettingsReport, WorkerReport, format_poll_route,
};
use ara_proto::frame::{Frame, MAX_FRAME_BYTES};
use ara_proto::hands::SetupKey;
use ara_proto::signature::{SignatureHeaders, signature_error};
use ara_proto::{ConnectionId, Result, bundle, limits};
use ara_store::Device;
use axum::body::Body;
use axum::extract::{FromRequest, Path, Request, State};
use axum::http::HeaderMap;
use axum::http::header::HOST;
use axum::http::request::Parts;
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use super::signature::SignedRequest;
use super::{ApiError, ApiState, get_host};
use crate::queue::{ActivePoll, connection_lost_error, get_connection_replica};
use crate::replicas::Peer;
use crate::service::check_protocol;

/// The limit on a JSON request. Polls and bundle requests carry files, and have higher limits.
const MAX_JSON_BYTES: usize = 8 * limits::MIB;
const MAX_ENROLLMENT_BYTES: usize = 16 * 1024;
const MAX_POLL_BYTES: usize = 2 * MAX_FRAME_BYTES;

type JsonResult<T> = Result<Json<T>, ApiError>;

/// Builds the poll route, which the replica port serves too.
pub fn build_poll_router() -> Router<Arc<ApiState>> {
    Router::new().route("/poll/{connection}/{sequence}", post(handle_poll))
}

pub fn build_router() -> Router<Arc<ApiState>> {
    let to_path = |route: &str| format!("/{route}");
    build_poll_router()
        .route(&to_path(EnrollRequest::ROUTE), post(handle_enroll))
        .route(&to_path(HelloRequest::ROUTE), post(handle_hello))
        .route(
            &to_path(SettingsReport::ROUTE),
            post(handle_settings_report),
        )
        .route(&to_path(WorkerReport::ROUTE), post(handle_worker_report))
        .route(&to_path(SetupKey::ROUTE), post(handle_setup_pull))
        .route(&to_path(PublicKeys::ROUTE), post(handle_key_rotation))
        .route(&to_path(bundle::ROUTE), post(handle_bundle_request))
}

/// An authenticated request with a body of at most `MAX_BYTES`.
struct DeviceRequest<const MAX_BYTES: usize = MAX_JSON_BYTES> {
    device: Device,
    body: Bytes,
}

impl<const MAX_BYTES: usize> DeviceRequest<MAX_BYTES> {
    async fn authenticate(state: &ApiState, request: &Parts, body: Body) -> Result<Self> {
        let signed = SignedRequest::parse(state, request)?;
        let device = signed.authenticate_device().await?;
        let body = signed.read_verified_body(body, MAX_BYTES).await?;
        signed.check_replay().await?;
        Ok(Self { device, body })
    }
}

impl<const MAX_BYTES: usize> FromRequest<Arc<ApiState>> for DeviceRequest<MAX_BYTES> {
    type Rejection = ApiError;

    async fn from_request(request: Request, state: &Arc<ApiState>) -> Result<Self, ApiError> {
        let (request, body) = request.into_parts();
        Self::authenticate(state, &request, body)
            .await
            .map_err(|error| ApiError(state.rate_limiter.record_failure(&request, error)))
    }
}

fn parse_body<T: DeserializeOwned>(body: &[u8]) -> Result<T> {
    decode_params(parse_json(body, "the body")?)
}

async fn handle_hello(
    State(state): State<Arc<ApiState>>,
    request: DeviceRequest,
) -> JsonResult<HelloResponse> {
    // The version is read first, because the rest of the body may have another version's format.
    let ProtocolProbe { protocol } = parse_body(&request.body)?;
    check_protocol(&request.device.name, protocol)?;
    let hello = parse_body(&request.body)?;
    let connections = &state.services.device_connections;
    Ok(Json(connections.connect(&request.device.id, hello).await?))
}

async fn handle_settings_report(
    State(state): State<Arc<ApiState>>,
    request: DeviceRequest,
) -> JsonResult<()> {
    let report = parse_body(&request.body)?;
    let connections = &state.services.device_connections;
    connections.report_settings(&request.device, report).await?;
    Ok(Json(()))
}

async fn handle_worker_report(
    State(state): State<Arc<ApiState>>,
    request: DeviceRequest,
) -> JsonResult<()> {
    let worker = parse_body(&request.body)?;
    let connections = &state.services.device_connections;
    connections.verify_worker(&request.device, worker).await?;
    Ok(Json(()))
}

async fn handle_setup_pull(
    State(state): State<Arc<ApiState>>,
    request: DeviceRequest,
) -> JsonResult<SealedSetup> {
    let key = parse_body(&request.body)?;
    Ok(Json(
        state
            .services
            .setups
            .pull_setup(&request.device, key)
            .await?,
    ))
}

async fn handle_key_rotation(
    State(state): State<Arc<ApiState>>,
    request: DeviceRequest,
) -> JsonResult<()> {
    let keys = parse_body(&request.body)?;
    let connections = &state.services.device_connections;
    connections.rotate_keys(&request.device.id, keys).await?;
    Ok(Json(()))
}

async fn handle_bundle_request(
    State(state): State<Arc<ApiState>>,
    mut request: DeviceRequest<MAX_FRAME_BYTES>,
) -> Result<Vec<u8>, ApiError> {
    let frame = Frame::take(&mut request.body)?;
    Ok(state
        .services
        .bundles
        .handle_request(&request.device, frame)
        .await?)
}

async fn handle_enroll(
    State(state): State<Arc<ApiState>>,
    request: Request,
) -> JsonResult<EnrollResponse> {
    let (request, body) = request.into_parts();
    match enroll_device(&state, &request, body).await {
        Ok(response) => Ok(Json(response)),
        Err(error) => Err(state.rate_limiter.record_failure(&request, error).into()),
    }
}

/// The request is signed with the key that it registers, which proves that the device has the private key.
async fn enroll_device(state: &ApiState, request: &Parts, body: Body) -> Result<EnrollResponse> {
    let signed = SignedRequest::parse(state, request)?;
    let body = signed
        .read_verified_body(body, MAX_ENROLLMENT_BYTES)
        .await?;
    let enrollment: EnrollRequest = parse_body(&body)?;
    if signed.key_id() != NEW_DEVICE_KEY_ID {
        let message = format!("the `keyid` of an enrollment must be `{NEW_DEVICE_KEY_ID}`");
        return Err(signature_error(message));
    }
    signed.verify_signature(&enrollment.keys.signing)?;
    signed.check_replay().await?;
    state.services.device_connections.enroll(enrollment).await
}

async fn handle_poll(
    State(state): State<Arc<ApiState>>,
    Path((connection, sequence)): Path<(ConnectionId, u64)>,
    request: Request,
) -> Result<Bytes, ApiError> {
    let (request, body) = request.into_parts();
    if let Some(replica) = get_connection_replica(&connection)
        && let Some(peer) = state.replicas.get_peer(&replica)
    {
        let forwarded = forward_poll(&peer, &connection, sequence, &request, body);
        return match state.shutdown.run_until_cancelled(forwarded).await {
            Some(response) => Ok(response?),
            None => Err(connection_lost_error(&connection).into()),
        };
    }
    let (poll, body) = authenticate_poll(&state, connection, sequence, &request, body)
        .await
        .map_err(|error| state.rate_limiter.record_failure(&request, error))?;
    Ok(state.queue.poll(poll, body).await?.into())
}

/// This is the hot path, so it does not query the database: the connection holds the device's key,
/// and its sequence numbers prevent replays.
async fn authenticate_poll(
    state: &ApiState,
    connection: ConnectionId,
    sequence: u64,
    request: &Parts,
    body: Body,
) -> Result<(ActivePoll, Bytes)> {
    let signed = SignedRequest::parse(state, request)?;
    let device = signed.parse_device_id()?;
    let Some(key) = state.queue.get_connection_key(&device, &connection) else {
        // A revoked or unknown device gets that more specific error.
        signed.authenticate_device().await?;
        return Err(connection_lost_error(&connection));
    };
    signed.verify_signature(&key)?;
    signed.check_time()?;
    let poll = state.queue.admit_poll(&device, connection, sequence)?;
    let body = signed.read_verified_body(body, MAX_POLL_BYTES).await?;
    Ok((poll, body))
}

/// Streams a poll, unverified, to the replica that holds its connection and so can verify it.
async fn forward_poll(
    peer: &Peer,
    connection: &ConnectionId,
    sequence: u64,
    request: &Parts,
    body: Body,
) -> Result<Bytes> {
    let mut headers = HeaderMap::new();
    for name in SignatureHeaders::NAMES
        .into_iter()
        .chain(["content-length"])
    {
        if let Some(value) = request.headers.get(name) {
            headers.insert(name, value.clone());
        }
    }
    if let Ok(host) = get_host(&request.headers, &request.uri).parse() {
        headers.insert(HOST, host);
    }
    let mut path = format!("/v1/device/{}", format_poll_route(connection, sequence));
    if let Some(query) = request.uri.query() {
        path = format!("{path}?{query}");
    }
    let body = reqwest::Body::wrap_stream(body.into_data_stream());
    match peer.post(&path, headers, body).await {
        Err(error) if error.is_transient() => Err(connection_lost_error(connection)),
        response => response,
    }
}
