//! Signing a browser in, with a single-use link or through OpenID Connect, and signing it out.

use std::sync::Arc;

use ara_proto::{Code, Error, Result};
use axum::extract::{Path, Query, State};
use axum::http::HeaderMap;
use axum::http::header::SET_COOKIE;
use axum::response::{AppendHeaders, IntoResponse, Redirect, Response};
use serde::Deserialize;

use super::home::{HomeQuery, show_home};
use crate::http::ApiError;
use crate::web::oidc::{FlowState, Oidc};
use crate::web::state::{CookieKind, WebState};
use crate::web::user::WebUser;

pub async fn sign_in_with_link(
    State(state): State<Arc<WebState>>,
    headers: HeaderMap,
    Path(link): Path<String>,
) -> Response {
    let sign_in = async {
        let login = state.accounts.sign_in_with_link(&link).await?;
        end_replaced_login(&state, &headers).await?;
        Ok::<_, Error>(login)
    };
    let login = match sign_in.await {
        Ok(login) => login,
        Err(error) => return state.respond_with_sign_in("", Some(&error)),
    };
    let cookie = state.format_cookie(CookieKind::Login, &login.secret);
    let home_page = show_home(
        WebUser::new(state, login.caller),
        Query(HomeQuery::default()),
    )
    .await;
    ([(SET_COOKIE, cookie)], home_page).into_response()
}

/// Ends the login whose cookie a new one replaces. Signing out could not reach it afterwards.
async fn end_replaced_login(state: &WebState, headers: &HeaderMap) -> Result<()> {
    let Some(secret) = state.read_cookie(CookieKind::Login, headers) else {
        return Ok(());
    };
    state.accounts.end_browser_login(&secret).await
}

pub async fn sign_out(WebUser { state, caller, .. }: WebUser) -> Result<Response, ApiError> {
    state.accounts.sign_out_browser(&caller).await?;
    let cookie = state.format_cookie_removal(CookieKind::Login);
    Ok(([(SET_COOKIE, cookie)], state.redirect_to("")).into_response())
}

#[derive(Deserialize)]
pub struct OidcStartQuery {
    /// The page to show after sign-in.
    #[serde(default)]
    next: String,
}

pub async fn start_oidc_flow(
    State(state): State<Arc<WebState>>,
    Query(query): Query<OidcStartQuery>,
) -> Response {
    let response = redirect_to_provider(&state, &query.next).await;
    response.unwrap_or_else(|error| respond_with_oidc_error(&state, error))
}

async fn redirect_to_provider(state: &WebState, return_path: &str) -> Result<Response> {
    let (authorization_url, flow) = require_oidc(state)?.start_flow(return_path).await?;
    let cookie = state.format_cookie(CookieKind::OidcFlow, &flow.to_cookie_value());
    Ok((
        [(SET_COOKIE, cookie)],
        Redirect::to(authorization_url.as_str()),
    )
        .into_response())
}

#[derive(Deserialize)]
pub struct OidcCallbackQuery {
    state: Option<String>,
    code: Option<String>,
    error: Option<String>,
    error_description: Option<String>,
}

pub async fn finish_oidc_flow(
    State(state): State<Arc<WebState>>,
    headers: HeaderMap,
    Query(callback): Query<OidcCallbackQuery>,
) -> Response {
    let response = sign_in_with_callback(&state, &headers, callback).await;
    response.unwrap_or_else(|error| respond_with_oidc_error(&state, error))
}

/// Verifies `callback`, and signs in the user that it identifies, whom an admin must have added.
async fn sign_in_with_callback(
    state: &WebState,
    headers: &HeaderMap,
    callback: OidcCallbackQuery,
) -> Result<Response> {
    let cookie = state
        .read_cookie(CookieKind::OidcFlow, headers)
        .unwrap_or_default();
    let flow = match FlowState::from_cookie_value(&cookie) {
        Some(flow) if callback.state.as_ref() == Some(&flow.csrf_token) => flow,
        _ => {
            return Err(Error::new(
                Code::NotSignedIn,
                "this sign-in was not started in this browser",
            ));
        }
    };
    let oidc = require_oidc(state)?;
    let Some(code) = callback.code else {
        let message = format!(
            "the OIDC provider returned an error: {:.100} {:.500}",
            callback.error.unwrap_or_default(),
            callback.error_description.unwrap_or_default()
        );
        return Err(Error::new(Code::NotSignedIn, message));
    };
    let identity = oidc.finish_flow(code, &flow).await?;
    let email = identity.verified_email;
    let login = state
        .accounts
        .sign_in_with_identity(oidc.issuer(), &identity.subject, email.clone())
        .await?
        .ok_or_else(|| unknown_identity_error(email.as_deref()))?;
    end_replaced_login(state, headers).await?;
    let cookies = AppendHeaders([
        (
            SET_COOKIE,
            state.format_cookie(CookieKind::Login, &login.secret),
        ),
        (
            SET_COOKIE,
            state.format_cookie_removal(CookieKind::OidcFlow),
        ),
    ]);
    Ok((cookies, state.redirect_to(&flow.return_path)).into_response())
}

fn require_oidc(state: &WebState) -> Result<&Oidc> {
    state.oidc.as_ref().ok_or_else(|| {
        Error::new(Code::NotFound, "this Hub has no OIDC provider").with_hint("Use `ara open`")
    })
}

fn unknown_identity_error(verified_email: Option<&str>) -> Error {
    let Some(email) = verified_email else {
        return Error::new(
            Code::Forbidden,
            "the provider has not verified your email address",
        )
        .with_hint("Verify it there, then try again. If the provider never reports that, an admin starts the Hub with `--oidc-trust-email`");
    };
    let hint = format!(
        "If you are new, an admin runs `ara user add {email}`. If your user is disabled, or is tied to \
         another account, they run `ara user enable {email}`"
    );
    Error::new(Code::Forbidden, format!("{email} cannot sign in here")).with_hint(hint)
}

/// Logs `error`, and shows it on the sign-in page. A default hint is replaced, since it is about tokens.
fn respond_with_oidc_error(state: &WebState, mut error: Error) -> Response {
    tracing::warn!(code = %error.code, "a sign-in failed: {:?}", error.message);
    if error.has_default_hint() {
        error = error.with_hint("Try again, or ask an admin");
    }
    state.respond_with_sign_in("", Some(&error))
}
