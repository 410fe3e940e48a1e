//! The signed-in user of a page request, and the calls that handlers make on their behalf.

use std::sync::Arc;

use ara_proto::method::Method;
use ara_proto::{Code, Error, Result, Timestamp};
use ara_store::TokenKind;
use axum::extract::FromRequestParts;
use axum::http::StatusCode;
use axum::http::request::Parts;
use axum::response::{Html as HtmlResponse, IntoResponse, Response};
use maud::Html;
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::{Position, Url, form_urlencoded};

use super::oidc::sanitize_return_path;
use super::state::{CookieKind, WebState};
use super::templates::layout::{
    Navigation, Section, render_error_content, render_page, render_with_feedback,
};
use crate::http::{ApiError, get_header, get_status_code};
use crate::service::Caller;

const NOTICE_PARAMETER: &str = "notice";

/// Extracts the user from the login cookie, or rejects the request with the sign-in page.
pub struct WebUser {
    pub state: Arc<WebState>,
    pub caller: Caller,
    /// The requested page or, for a form, the page that it was on. Relative to the base path.
    pub return_path: String,
    /// The id of the confirmation to show above the page.
    notice_id: Option<String>,
    /// The error of the submitted form, to show above the form's page.
    form_error: Option<Error>,
}

impl FromRequestParts<Arc<WebState>> for WebUser {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        state: &Arc<WebState>,
    ) -> Result<Self, Response> {
        let secret = state
            .read_cookie(CookieKind::Login, &request.headers)
            .unwrap_or_default();
        let return_path = get_return_path(request, state);
        let query = request.uri.query().unwrap_or_default();
        let notice =
            form_urlencoded::parse(query.as_bytes()).find(|(name, _)| name == NOTICE_PARAMETER);
        match state
            .accounts
            .authenticate(&secret, TokenKind::Cookie)
            .await
        {
            Ok(caller) => Ok(Self {
                return_path,
                notice_id: notice.map(|(_, id)| id.into_owned()),
                ..Self::new(state.clone(), caller)
            }),
            Err(error) if error.is_transient() => Err(ApiError(error).into_response()),
            Err(_) => Err(state.respond_with_sign_in(&return_path, None)),
        }
    }
}

/// Returns the page to come back to. A form's own URL accepts only POST, so its referrer is used.
fn get_return_path(request: &Parts, state: &WebState) -> String {
    let url = if request.method == axum::http::Method::GET {
        request
            .uri
            .path_and_query()
            .map(|url| url.as_str().trim_prefix('/').to_owned())
    } else {
        let referrer = get_header(&request.headers, "referer").and_then(|url| Url::parse(url).ok());
        referrer.and_then(|url| {
            Some(
                url[Position::BeforePath..]
                    .strip_prefix(&state.get_base_path())?
                    .to_owned(),
            )
        })
    };
    let url = url.unwrap_or_default();
    let without_notice = url
        .split_once(&format!("?{NOTICE_PARAMETER}="))
        .map_or(url.as_str(), |(path, _)| path);
    sanitize_return_path(without_notice).to_owned()
}

impl WebUser {
    pub fn new(state: Arc<WebState>, caller: Caller) -> Self {
        Self {
            state,
            caller,
            return_path: String::new(),
            notice_id: None,
            form_error: None,
        }
    }

    /// Makes the next page, whose own URL is `page_url`, show `error` and have its status.
    pub fn with_form_error(self, page_url: &str, error: Error) -> Self {
        Self {
            return_path: page_url.to_owned(),
            form_error: Some(adapt_error_for_browser(error)),
            ..self
        }
    }

    pub fn now(&self) -> Timestamp {
        self.state.clock.now()
    }

    /// Calls an API method as this user, with the same authorization and auditing as over HTTP.
    pub async fn call<M: Method>(&self, params: M) -> Result<M::Response> {
        self.state.router.call_typed(&self.caller, params).await
    }

    /// Responds with a complete page that shows `content`, or its error with that error's status.
    pub async fn respond(
        &self,
        section: Option<Section>,
        title: &str,
        content: Result<Html>,
    ) -> Response {
        let (status, content) = match content {
            Ok(content) => {
                let error = self.form_error.as_ref();
                let notice = self.load_notice().await;
                (
                    error.map_or(StatusCode::OK, get_status_code),
                    render_with_feedback(notice.as_deref(), error, content),
                )
            }
            Err(error) => (
                get_status_code(&error),
                render_error_content(title, &adapt_error_for_browser(error)),
            ),
        };
        // The count is only a badge, so a failure to read it must not fail the page.
        let pending_approvals = self.state.approvals.list_pending(&self.caller).await;
        let mut canonical_url = None;
        if self.notice_id.is_some() || self.form_error.is_some() {
            canonical_url = Some(self.return_path.as_str());
        }
        let navigation = Navigation {
            canonical_url,
            user_name: &self.caller.name,
            is_admin: self.caller.is_admin(),
            current_section: section,
            pending_approval_count: pending_approvals.unwrap_or_default().len(),
        };
        let page = render_page(
            &self.state.get_base_path(),
            title,
            Some(navigation),
            content,
        );
        (status, HtmlResponse(page.into_string())).into_response()
    }

    pub async fn respond_with_error(&self, error: Error) -> Response {
        self.respond(None, "That did not work", Err(error)).await
    }

    pub fn redirect_to(&self, path: &str) -> Response {
        self.state.redirect_to(path).into_response()
    }

    /// Redirects to `path`, whose page then shows `notice`. Passes an error through.
    pub async fn redirect_with_notice(
        &self,
        path: &str,
        notice: Result<String>,
    ) -> Result<Response> {
        let id = self
            .state
            .submissions
            .save_result(&self.caller, &notice?)
            .await?;
        let separator = if path.contains('?') { '&' } else { '?' };
        Ok(self.redirect_to(&format!("{path}{separator}{NOTICE_PARAMETER}={id}")))
    }

    /// Stores `result`, and redirects to `path/ID`, whose page loads it. Passes an error through.
    pub async fn redirect_to_result(
        &self,
        path: &str,
        result: Result<impl Serialize>,
    ) -> Result<Response> {
        let id = self
            .state
            .submissions
            .save_result(&self.caller, &result?)
            .await?;
        Ok(self.redirect_to(&format!("{path}/{id}")))
    }

    pub async fn load_result<T: DeserializeOwned>(&self, id: &str) -> Result<T> {
        self.state.submissions.load_result(&self.caller, id).await
    }

    /// Returns the confirmation that the URL names, unless it has expired.
    async fn load_notice(&self) -> Option<String> {
        self.load_result(self.notice_id.as_ref()?).await.ok()
    }
}

/// Rewords `NoSession`, whose API hint is to begin a session. That does not apply to a user who
/// followed a link.
fn adapt_error_for_browser(error: Error) -> Error {
    if error.code != Code::NoSession {
        return error;
    }
    Error::new(error.code, "this session has ended, or is not one of yours")
}
