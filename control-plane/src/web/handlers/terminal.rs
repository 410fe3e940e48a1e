//! `ara login` without a token: a signed-in browser approves the terminal's request.

use std::sync::Arc;

use ara_proto::method::admin::{IssuedToken, TerminalSignIn};
use ara_proto::{Checksum, Code, Error};
use axum::Json;
use axum::extract::{Path, State};
use axum::response::Response;

use crate::http::ApiError;
use crate::web::WebState;
use crate::web::templates::sign_in::{render_terminal_approved, render_terminal_request};
use crate::web::user::WebUser;

const TITLE: &str = "Sign a terminal in";

pub async fn show_request(user: WebUser, Path(request_id): Path<Checksum>) -> Response {
    let is_waiting = user
        .state
        .accounts
        .require_waiting_terminal(request_id)
        .await;
    let content = is_waiting.map(|()| render_terminal_request(request_id, &user.caller.name));
    user.respond(None, TITLE, content).await
}

pub async fn approve_request(user: WebUser, Path(request_id): Path<Checksum>) -> Response {
    let result = user
        .state
        .accounts
        .approve_terminal(&user.caller, request_id)
        .await;
    match result {
        Ok(()) => user.redirect_to("terminal/approved"),
        Err(error) => user.respond(None, TITLE, Err(error)).await,
    }
}

pub async fn show_approval(user: WebUser) -> Response {
    user.respond(None, TITLE, Ok(render_terminal_approved()))
        .await
}

/// Handles the terminal's long poll, `POST /v1/signin`. Responds with `null` while the request has
/// not been approved.
pub async fn wait_for_token(
    State(state): State<Arc<WebState>>,
    Json(request): Json<TerminalSignIn>,
) -> Result<Json<Option<IssuedToken>>, ApiError> {
    if state.oidc.is_none() {
        let error = Error::new(
            Code::NotSignedIn,
            "no token was given, and this Hub has no sign-in by browser",
        )
        .with_hint("Pass `--token`; an admin makes one with `ara token create`");
        return Err(error.into());
    }
    Ok(Json(
        state.accounts.wait_for_terminal_token(&request).await?,
    ))
}
