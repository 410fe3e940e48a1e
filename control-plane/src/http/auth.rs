//! Bearer token authentication, and rate limits.

use std::net::{IpAddr, SocketAddr};
use std::num::NonZeroU32;
use std::sync::Arc;

use ara_proto::method::AGENT_HEADER;
use ara_proto::{Code, Error, Result, TokenId};
use ara_store::TokenKind;
use axum::extract::{ConnectInfo, FromRequestParts};
use axum::http::request::Parts;
use governor::{DefaultKeyedRateLimiter, Quota};

use super::{ApiError, ApiState, get_header};
use crate::service::Caller;

const MAX_CALLS_PER_SECOND: NonZeroU32 = NonZeroU32::new(20_000).expect("not zero");
const MAX_FAILURES_PER_MINUTE: NonZeroU32 = NonZeroU32::new(600).expect("not zero");
/// The number of tracked addresses above which those without recent failures are dropped.
const MAX_TRACKED_ADDRESSES: usize = 100_000;

pub struct RateLimiter {
    calls: DefaultKeyedRateLimiter<TokenId>,
    authentication_failures: DefaultKeyedRateLimiter<IpAddr>,
}

impl Default for RateLimiter {
    fn default() -> Self {
        let call_quota = Quota::per_second(MAX_CALLS_PER_SECOND);
        let failure_quota = Quota::per_minute(MAX_FAILURES_PER_MINUTE);
        Self {
            calls: DefaultKeyedRateLimiter::keyed(call_quota),
            authentication_failures: DefaultKeyedRateLimiter::keyed(failure_quota),
        }
    }
}

impl RateLimiter {
    /// Counts `error` if it is an authentication failure, and returns the error to respond with.
    /// Valid credentials are never limited by address, because behind a proxy all callers share one.
    pub(super) fn record_failure(&self, request: &Parts, error: Error) -> Error {
        let is_authentication_failure = matches!(
            error.code,
            Code::NotSignedIn | Code::BadSignature | Code::BadInvitation
        );
        if !is_authentication_failure {
            return error;
        }
        if self.authentication_failures.len() > MAX_TRACKED_ADDRESSES {
            self.authentication_failures.retain_recent();
        }
        if let Some(ConnectInfo(address)) = request.extensions.get::<ConnectInfo<SocketAddr>>()
            && self
                .authentication_failures
                .check_key(&address.ip())
                .is_err()
        {
            return Error::new(Code::RateLimited, "too many requests with bad credentials");
        }
        error
    }

    fn record_call(&self, token: &TokenId) -> Result<()> {
        self.calls.check_key(token).map_err(|_| {
            let message = format!("a token may make at most {MAX_CALLS_PER_SECOND} calls a second");
            Error::new(Code::RateLimited, message)
        })
    }
}

impl FromRequestParts<Arc<ApiState>> for Caller {
    type Rejection = ApiError;

    async fn from_request_parts(
        request: &mut Parts,
        state: &Arc<ApiState>,
    ) -> Result<Self, ApiError> {
        let secret = get_bearer_token(request).unwrap_or_default();
        let authenticated = state
            .services
            .accounts
            .authenticate(secret, TokenKind::Bearer);
        let caller = authenticated
            .await
            .map_err(|error| state.rate_limiter.record_failure(request, error))?;
        state.rate_limiter.record_call(&caller.token)?;
        if request.headers.contains_key(AGENT_HEADER) {
            return Ok(caller.as_agent());
        }
        Ok(caller)
    }
}

fn get_bearer_token(request: &Parts) -> Option<&str> {
    let (scheme, token) = get_header(&request.headers, "authorization")?.split_once(' ')?;
    if !scheme.eq_ignore_ascii_case("bearer") {
        return None;
    }
    Some(token.trim())
}
