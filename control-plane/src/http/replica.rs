//! The port on which other replicas reach this one.

use std::sync::Arc;

use ara_proto::frame::{Frame, MAX_FRAME_BYTES};
use ara_proto::{Checksum, Code, Error, Result, ResultExt};
use axum::extract::{Request, State};
use axum::middleware::map_request_with_state;
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::{Json, Router};
use bytes::Bytes;

use super::{ApiError, ApiState, device, get_header, get_status_code, log_server_error, read_body};
use crate::locks::LockKey;
use crate::replicas::{MESSAGE_ROUTE, Message, PeerErrorResponse};
use crate::service::encode_json;

const MAX_MESSAGE_BYTES: usize = 2 * MAX_FRAME_BYTES;

pub fn build_replica_router(state: Arc<ApiState>, password: &str) -> Router {
    let expected_checksum = Checksum::compute(format!("Bearer {password}"));
    Router::new()
        .route(MESSAGE_ROUTE, post(receive_message))
        .nest("/v1/device", device::build_poll_router())
        .layer(map_request_with_state(expected_checksum, authenticate_peer))
        .with_state(state)
}

/// Compares checksums, so that the time taken reveals nothing about the password.
async fn authenticate_peer(
    State(expected_checksum): State<Checksum>,
    request: Request,
) -> Result<Request, ApiError> {
    let checksum = get_header(request.headers(), "authorization").map(Checksum::compute);
    if checksum != Some(expected_checksum) {
        return Err(Error::new(Code::NotSignedIn, "this port is for the Hub's replicas").into());
    }
    Ok(request)
}

async fn receive_message(State(state): State<Arc<ApiState>>, request: Request) -> Response {
    match read_and_handle_message(state, request).await {
        Ok(response) => response.into_response(),
        Err(error) => {
            log_server_error(&error);
            (get_status_code(&error), Json(PeerErrorResponse { error })).into_response()
        }
    }
}

async fn read_and_handle_message(state: Arc<ApiState>, request: Request) -> Result<Bytes> {
    let (request, body) = request.into_parts();
    let mut body = read_body(&request.headers, body, MAX_MESSAGE_BYTES).await?;
    let frame = Frame::take(&mut body)?;
    // A separate task, so that a sender that disconnects does not leave the message half handled.
    tokio::spawn(handle_message(state, frame))
        .await
        .with_code(Code::Internal, "the message's task failed")?
}

async fn handle_message(state: Arc<ApiState>, frame: Frame<Message>) -> Result<Bytes> {
    let services = &state.services;
    let connections = &services.device_connections;
    match frame.header {
        Message::Enqueue(mut request, reconnect_timeout) => {
            request.body = frame.body;
            return state.queue.submit(*request, reconnect_timeout).await;
        }
        Message::Hello(device, hello) => {
            return encode_json(&connections.connect(&device, *hello).await?);
        }
        Message::RefreshDeviceAdmission(device) => {
            return encode_json(&connections.refresh_admission(&device).await?);
        }
        Message::ReadRunEvents(params) => {
            return encode_json(&state.runs.read_local_events(params).await?);
        }
        Message::GetDeviceLiveness(devices) => {
            return encode_json(&state.queue.get_local_liveness(&devices));
        }
        Message::GetSessionActivity(sessions) => {
            return encode_json(&services.activity.get_local_activity(&sessions));
        }
        // The response to the remaining messages is `null`.
        Message::RotateKeys(device, keys) => connections.rotate_keys(&device, *keys).await?,
        Message::StopRun(run) => state.runs.stop(&run).await?,
        Message::WaitForAttempt(operation) => {
            drop(state.locks.acquire_local(LockKey::Attempt(operation)).await);
        }
        Message::SessionEnded(session) => services.terminator.release_local_state(&session),
        Message::ReplicaJoined => {
            state.replicas.refresh_peers().await?;
        }
        Message::DatabaseChanged => state.notifier.notify_local(),
    }
    encode_json(&())
}
