//! Middleware that protects the pages from other sites.

use std::sync::Arc;

use ara_proto::is_loopback;
use axum::extract::{Request, State};
use axum::http::{HeaderName, HeaderValue, Method, StatusCode, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use url::{Position, Url};

use super::WebState;
use crate::http::{get_header, get_host};

const SECURITY_HEADERS: [(HeaderName, &str); 4] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; connect-src 'self'; img-src 'self'; \
         form-action 'self'; base-uri 'self'; frame-ancestors 'none'",
    ),
    (header::REFERRER_POLICY, "same-origin"),
    (header::X_CONTENT_TYPE_OPTIONS, "nosniff"),
    (header::CACHE_CONTROL, "no-store"),
];

/// Checks where `request` comes from, and adds the security headers to its response.
///
/// A browser sends its cookie with requests that other sites trigger. The `Host` check prevents
/// DNS rebinding. The `Origin` check prevents cross-site forms, including those on other local ports.
pub async fn check_request(
    State(state): State<Arc<WebState>>,
    request: Request,
    next: Next,
) -> Response {
    let hub_url = &state.hub_url;
    let Some(request_url) = parse_allowed_host(&request, hub_url) else {
        let message = format!(
            "The Host header must match the Hub's address, {}. A proxy must forward it, including the port.\n\
             To change the address, see `ara server --public-url`.\n",
            hub_url.as_str().trim_end_matches('/')
        );
        return (StatusCode::MISDIRECTED_REQUEST, message).into_response();
    };
    if request.method() != Method::GET && !has_allowed_origin(&request, [&request_url, hub_url]) {
        let message = "The Origin header must match the Hub's address: only its own pages may submit forms.\n";
        return (StatusCode::FORBIDDEN, message).into_response();
    }
    add_security_headers(next.run(request).await)
}

pub fn add_security_headers(mut response: Response) -> Response {
    for (name, value) in SECURITY_HEADERS {
        response
            .headers_mut()
            .insert(name, HeaderValue::from_static(value));
    }
    response
}

/// Returns the base URL that `request` was sent to, if its host is loopback or that of `hub_url`.
fn parse_allowed_host(request: &Request, hub_url: &Url) -> Option<Url> {
    let host = get_host(request.headers(), request.uri());
    let url = Url::parse(&format!("{}://{host}", hub_url.scheme())).ok()?;
    if is_loopback(&url) || url.origin() == hub_url.origin() {
        Some(url)
    } else {
        None
    }
}

fn has_allowed_origin(request: &Request, allowed_urls: [&Url; 2]) -> bool {
    let Some(origin) = get_header(request.headers(), "origin") else {
        return false;
    };
    allowed_urls
        .iter()
        .any(|url| origin == &url[..Position::BeforePath])
}
