//! What the pages under `/sessions/ID` share: the session, and the ways to call methods about it.

use std::sync::Arc;

use ara_proto::hands::Action;
use ara_proto::method::session::{Begin, SessionState, no_session_error};
use ara_proto::method::{Method, SessionRequest, SessionSelector};
use ara_proto::{Error, Result, SessionId};
use ara_store::Session;
use axum::extract::{FromRequestParts, Path};
use axum::http::request::Parts;
use axum::response::Response;
use maud::Html;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::WebState;
use super::templates::layout::Section;
use super::templates::session::{format_session_path, render_subpage};
use super::user::WebUser;

/// Extracts the user, and the session of theirs that the path names. The session may have ended.
pub struct SessionContext {
    pub user: WebUser,
    pub session: Arc<Session>,
}

#[derive(Deserialize)]
struct SessionPath {
    session: SessionId,
}

impl FromRequestParts<Arc<WebState>> for SessionContext {
    type Rejection = Response;

    async fn from_request_parts(
        request: &mut Parts,
        state: &Arc<WebState>,
    ) -> Result<Self, Response> {
        let user = WebUser::from_request_parts(request, state).await?;
        let Ok(path) = Path::<SessionPath>::from_request_parts(request, state).await else {
            return Err(user
                .respond_with_error(no_session_error(request.uri.path()))
                .await);
        };
        match state
            .sessions
            .get_own_session(&user.caller, &path.session)
            .await
        {
            Ok(session) => Ok(Self { user, session }),
            Err(error) => Err(user
                .respond(Some(Section::Sessions), "Session", Err(error))
                .await),
        }
    }
}

impl SessionContext {
    /// Returns the path of the session's timeline page.
    pub fn get_path(&self) -> String {
        format_session_path(&self.session.id)
    }

    pub fn has_ended(&self) -> bool {
        self.session.state == SessionState::Ended
    }

    /// Responds with a subpage of the session, which has a link back to the timeline.
    pub async fn respond(&self, title: &str, content: Result<Html>) -> Response {
        let content = content.map(|content| render_subpage(&self.session.to_view(), content));
        self.user
            .respond(Some(Section::Sessions), title, content)
            .await
    }

    /// See [`WebUser::with_form_error`].
    pub fn with_form_error(self, page_url: &str, error: Error) -> Self {
        Self {
            user: self.user.with_form_error(page_url, error),
            ..self
        }
    }

    /// Executes a read-only `action` as the session. Its owner may review what it did, even if the
    /// session itself lacks the read scope.
    pub async fn execute_as_reviewer<T: DeserializeOwned>(&self, action: Action) -> Result<T> {
        self.user
            .state
            .dispatcher
            .execute_as_reviewer(&self.session, action)
            .await
    }

    pub async fn call_in_session<M: Method>(&self, params: M) -> Result<M::Response> {
        let selector = SessionSelector {
            session: Some(self.session.id.clone()),
            ..SessionSelector::default()
        };
        self.user
            .call(SessionRequest {
                selector: &selector,
                params,
            })
            .await
    }

    /// Calls a method in an ephemeral session of the user's in the same project, which also works
    /// after this session has ended.
    pub async fn call_in_project<M: Method>(&self, params: M) -> Result<M::Response> {
        // A cloud session's history exists only in its own sandbox.
        if self.session.is_in_cloud() {
            return self.call_in_session(params).await;
        }
        let begin = Begin {
            project: Some(self.session.require_project()?.id.to_string()),
            label: Some("In the browser".to_owned()),
            ..Begin::default()
        };
        let selector = SessionSelector {
            ephemeral: Some(begin),
            ..SessionSelector::default()
        };
        self.user
            .call(SessionRequest {
                selector: &selector,
                params,
            })
            .await
    }
}
