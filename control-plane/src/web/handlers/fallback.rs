//! Addresses that name no page.

use std::sync::Arc;

use ara_proto::{Code, Error};
use axum::extract::{FromRequestParts, Request, State};
use axum::response::{IntoResponse, Response};

use crate::http::{get_header, reject_unknown_route};
use crate::web::WebState;
use crate::web::guard::add_security_headers;
use crate::web::user::WebUser;

/// Responds with a page to a browser, and with JSON to any other client.
pub async fn reject_unknown_address(
    State(state): State<Arc<WebState>>,
    request: Request,
) -> Response {
    let (mut parts, _) = request.into_parts();
    if !get_header(&parts.headers, "accept").is_some_and(|types| types.contains("text/html")) {
        return reject_unknown_route().await.into_response();
    }
    let response = match WebUser::from_request_parts(&mut parts, &state).await {
        Ok(user) => show_missing_page(user).await,
        Err(rejection) => rejection,
    };
    add_security_headers(response)
}

pub async fn show_missing_page(user: WebUser) -> Response {
    let error = Error::new(Code::NotFound, "no page has this address");
    user.respond(None, "Not found", Err(error)).await
}
