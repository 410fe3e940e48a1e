//! Makes each form act once. A form that succeeds redirects, and a duplicate gets the same redirect.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::{Checksum, Code, Error, Result, ResultExt, generate_random_text};
use ara_store::{EphemeralKind, Sealed, Store, Vault};
use axum::body::{Body, to_bytes};
use axum::extract::{FromRequestParts, Request, State};
use axum::http::header::LOCATION;
use axum::http::{Method, StatusCode};
use axum::middleware::Next;
use axum::response::{IntoResponse, Redirect, Response};
use serde::Serialize;
use serde::de::DeserializeOwned;
use url::form_urlencoded;

use super::WebState;
use super::templates::components::FORM_ID_FIELD;
use super::user::WebUser;
use crate::http::{ApiError, get_header};
use crate::locks::{LockKey, Locks};
use crate::service::Caller;

const MAX_FORM_BYTES: usize = 2 * 1024 * 1024;
/// At least as long as a browser's login, to which a submission is scoped.
const SUBMISSION_TTL: Duration = Duration::from_hours(12);
const RESULT_TTL: Duration = Duration::from_hours(1);

/// The redirects and results of submitted forms. They are in the database, so any replica has them.
pub struct Submissions {
    pub store: Arc<Store>,
    pub vault: Arc<Vault>,
    pub locks: Arc<Locks>,
}

impl Submissions {
    /// Stores `result` for the page that a form redirects to, and returns its id. It is encrypted,
    /// because it can contain a credential or a diff.
    pub(super) async fn save_result(
        &self,
        caller: &Caller,
        result: &impl Serialize,
    ) -> Result<String> {
        let id = generate_random_text(16);
        let Sealed(sealed) = self.vault.seal(result)?;
        let key = format_result_key(caller, &id);
        self.store
            .put_ephemeral(EphemeralKind::FormResult, key, &sealed, RESULT_TTL)
            .await?;
        Ok(id)
    }

    /// Loads the result `id`, which only the login that saved it can read.
    pub(super) async fn load_result<T: DeserializeOwned>(
        &self,
        caller: &Caller,
        id: &str,
    ) -> Result<T> {
        let key = format_result_key(caller, id);
        let Some(sealed) = self
            .store
            .get_ephemeral(EphemeralKind::FormResult, key)
            .await?
        else {
            let message = "a form's result is kept for one hour, for the browser that submitted it";
            return Err(Error::new(Code::NotFound, message));
        };
        Ok(self.vault.unseal(&Sealed(sealed))?)
    }

    /// Awaits `handler`, unless the submission `key` has already redirected.
    async fn handle_once(
        &self,
        key: Checksum,
        handler: impl Future<Output = Response>,
    ) -> Result<Response> {
        let kind = EphemeralKind::FormRedirect;
        let _submission_lock = self.locks.acquire(LockKey::IdempotencyKey(key)).await?;
        if let Some(location) = self.store.get_ephemeral(kind, key).await? {
            return Ok(Redirect::to(&location).into_response());
        }
        let response = handler.await;
        if response.status() == StatusCode::SEE_OTHER
            && let Some(location) = get_header(response.headers(), LOCATION.as_str())
        {
            self.store
                .put_ephemeral(kind, key, location, SUBMISSION_TTL)
                .await?;
        }
        Ok(response)
    }
}

fn format_result_key(caller: &Caller, id: &str) -> Checksum {
    Checksum::compute(format!("{} {id}", caller.token))
}

/// Deduplicates POST requests that have the same login, URL and fields, [`FORM_ID_FIELD`] included.
pub async fn deduplicate_submission(
    State(state): State<Arc<WebState>>,
    request: Request,
    next: Next,
) -> Result<Response, ApiError> {
    if request.method() != Method::POST {
        return Ok(next.run(request).await);
    }
    let (mut parts, body) = request.into_parts();
    let user = match WebUser::from_request_parts(&mut parts, &state).await {
        Ok(user) => user,
        Err(rejection) => return Ok(rejection),
    };
    let Ok(body) = to_bytes(body, MAX_FORM_BYTES).await else {
        let message = format!("the form is incomplete, or larger than {MAX_FORM_BYTES} bytes");
        return Ok(user
            .respond_with_error(Error::new(Code::TooLarge, message))
            .await);
    };
    let has_form_id = form_urlencoded::parse(&body).any(|(name, _)| name == FORM_ID_FIELD);
    let body_hash = Checksum::compute(&body);
    let key = Checksum::compute(format!(
        "form {} {} {body_hash}",
        user.caller.token, parts.uri
    ));
    let handler = next.run(Request::from_parts(parts, Body::from(body)));
    // A second click aborts the first request, whose handler must still finish and be recorded.
    let task = tokio::spawn(async move {
        if has_form_id {
            state.submissions.handle_once(key, handler).await
        } else {
            Ok(handler.await)
        }
    });
    Ok(task
        .await
        .with_code(Code::Internal, "the form's task failed")??)
}
