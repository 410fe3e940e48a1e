//! The state that all page requests share, and the Hub's cookies.

use std::sync::Arc;

use ara_proto::{Clock, Error};
use axum::http::header::COOKIE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{Html as HtmlResponse, IntoResponse, Redirect, Response};
use cookie::{Cookie, SameSite};
use url::Url;

use super::templates::layout::render_page;
use super::templates::sign_in::render_sign_in;
use super::{Oidc, Submissions};
use crate::router::MethodRouter;
use crate::service::{Accounts, Approvals, Dispatcher, Pool, Presence, Sessions};

pub struct WebState {
    /// The Hub's public URL, or else the address on which it listens.
    pub hub_url: Url,
    /// The id of the Hub's encryption key, which all its replicas share.
    pub key_id: String,
    pub oidc: Option<Oidc>,
    pub clock: Clock,
    pub submissions: Submissions,
    pub router: Arc<MethodRouter>,
    pub accounts: Arc<Accounts>,
    pub approvals: Arc<Approvals>,
    pub dispatcher: Arc<Dispatcher>,
    pub pool: Arc<Pool>,
    pub presence: Arc<Presence>,
    pub sessions: Arc<Sessions>,
}

#[derive(Clone, Copy)]
pub(super) enum CookieKind {
    /// Holds the token of a signed-in browser.
    Login,
    /// Holds the state of an OpenID Connect sign-in that is in progress.
    OidcFlow,
}

impl WebState {
    /// Returns the path under which the pages are served, with a trailing slash.
    pub(super) fn get_base_path(&self) -> String {
        format!("{}/", self.hub_url.path().trim_end_matches('/'))
    }

    /// Redirects to `path`, which is relative to the base path.
    pub(super) fn redirect_to(&self, path: &str) -> Redirect {
        Redirect::to(&format!("{}{path}", self.get_base_path()))
    }

    /// Responds with HTTP 401 and the sign-in page. `return_path` is the page to show afterwards.
    pub(super) fn respond_with_sign_in(
        &self,
        return_path: &str,
        error: Option<&Error>,
    ) -> Response {
        let content = render_sign_in(self.oidc.is_some(), return_path, error);
        let page = render_page(&self.get_base_path(), "Sign in", None, content);
        (StatusCode::UNAUTHORIZED, HtmlResponse(page.into_string())).into_response()
    }

    /// Formats a `Set-Cookie` header value that stores `value`.
    pub(super) fn format_cookie(&self, kind: CookieKind, value: &str) -> String {
        self.build_cookie(kind, value).to_string()
    }

    /// Formats a `Set-Cookie` header value that removes the cookie.
    pub(super) fn format_cookie_removal(&self, kind: CookieKind) -> String {
        let mut cookie = self.build_cookie(kind, "");
        cookie.make_removal();
        cookie.to_string()
    }

    pub(super) fn read_cookie(&self, kind: CookieKind, headers: &HeaderMap) -> Option<String> {
        let expected_name = self.get_cookie_name(kind);
        for header in headers.get_all(COOKIE) {
            let Ok(header) = header.to_str() else {
                continue;
            };
            for cookie in Cookie::split_parse(header).flatten() {
                if cookie.name() == expected_name {
                    return Some(cookie.value().to_owned());
                }
            }
        }
        None
    }

    fn build_cookie(&self, kind: CookieKind, value: &str) -> Cookie<'static> {
        Cookie::build((self.get_cookie_name(kind), value.to_owned()))
            .path(self.get_base_path())
            .http_only(true)
            .same_site(SameSite::Lax)
            .secure(self.hub_url.scheme() == "https")
            .build()
    }

    /// Includes `key_id` in the name: browsers share cookies between ports, and one host may run
    /// several Hubs.
    fn get_cookie_name(&self, kind: CookieKind) -> String {
        let purpose = match kind {
            CookieKind::Login => "login",
            CookieKind::OidcFlow => "oidc",
        };
        format!("ara-{purpose}-{:.8}", self.key_id)
    }
}
