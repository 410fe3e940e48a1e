//! `POST /v1/rpc/METHOD`.

use std::sync::Arc;

use ara_proto::decode::parse_json;
use ara_proto::limits::MAX_REQUEST_BYTES;
use ara_proto::method::work::Query;
use ara_proto::method::{Method, RAW_CONTENT_TYPE};
use axum::extract::{Path, Request, State};
use axum::http::header::CONTENT_TYPE;
use axum::response::IntoResponse;

use super::{ApiError, ApiState, get_header, read_body};
use crate::service::Caller;

pub async fn handle_call(
    State(state): State<Arc<ApiState>>,
    Path(method_name): Path<String>,
    mut caller: Caller,
    request: Request,
) -> Result<impl IntoResponse, ApiError> {
    let (request, body) = request.into_parts();
    let headers = &request.headers;
    let params = parse_json(
        &read_body(headers, body, MAX_REQUEST_BYTES).await?,
        "the body",
    )?;
    let idempotency_key = get_header(headers, "idempotency-key").map(str::to_owned);
    caller.accepts_raw =
        method_name == Query::NAME && get_header(headers, "accept") == Some(RAW_CONTENT_TYPE);
    let content_type = if caller.accepts_raw {
        RAW_CONTENT_TYPE
    } else {
        "application/json"
    };
    let response = state
        .router
        .call_to_completion(caller, method_name, params, idempotency_key)
        .await?;
    Ok(([(CONTENT_TYPE, content_type)], response))
}
