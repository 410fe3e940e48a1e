//! The method router: the one entry point of every call, from HTTP, MCP or a page.
//!
//! A call within a session passes four layers:
//!
//! 1. [`MethodRouter::call`] checks the caller's access, and deduplicates by idempotency key.
//! 2. `SessionCalls::call_method` resolves the session.
//! 3. `Dispatcher::authorize` checks the scopes, and builds the audit event.
//! 4. `Dispatcher::dispatch` sends the action to the worker, and retries it.

mod hub_calls;
mod idempotency;
mod tools;

use std::sync::Arc;
use std::time::Instant;

use ara_proto::decode::decode_params;
use ara_proto::method::{HubCall, Idempotency, Method, MethodSpec, get_spec, session};
use ara_proto::tools::ToolCall;
use ara_proto::{Code, Result, ResultExt};
use bytes::Bytes;
use serde_json::Value;

use self::idempotency::{Deduplicator, hash_key};
pub use self::tools::normalize_query_args;
use crate::brain::{Models, Runs};
use crate::metrics::Metrics;
use crate::service::{Attempt, Caller, Infrastructure, Services};

pub struct MethodRouter {
    services: Services,
    runs: Arc<Runs>,
    models: Arc<Models>,
    metrics: Arc<Metrics>,
    deduplicator: Deduplicator,
}

impl MethodRouter {
    pub fn new(
        base: &Infrastructure,
        services: Services,
        runs: Arc<Runs>,
        models: Arc<Models>,
        metrics: Arc<Metrics>,
    ) -> Self {
        Self {
            services,
            runs,
            models,
            metrics,
            deduplicator: Deduplicator {
                store: base.store.clone(),
                locks: base.locks.clone(),
                replicas: base.replicas.clone(),
            },
        }
    }

    /// Runs a call in its own task, so that a caller who disconnects does not leave it half done.
    pub async fn call_to_completion(
        self: &Arc<Self>,
        caller: Caller,
        method_name: String,
        params: Value,
        idempotency_key: Option<String>,
    ) -> Result<Bytes> {
        let router = self.clone();
        let task = tokio::spawn(async move {
            router
                .call(&caller, &method_name, params, idempotency_key.as_deref())
                .await
        });
        task.await
            .with_code(Code::Internal, "the call's task failed")?
    }

    /// Like [`Self::call_to_completion`], with typed parameters and a typed response.
    pub async fn call_typed<M: Method>(
        self: &Arc<Self>,
        caller: &Caller,
        params: M,
    ) -> Result<M::Response> {
        let params = serde_json::to_value(params)?;
        let response = self
            .call_to_completion(caller.clone(), M::NAME.to_owned(), params, None)
            .await?;
        Ok(serde_json::from_slice(&response)?)
    }

    async fn call(
        &self,
        caller: &Caller,
        method_name: &str,
        params: Value,
        idempotency_key: Option<&str>,
    ) -> Result<Bytes> {
        let spec = get_spec(method_name)?;
        // A tool call translates to another method, and the idempotency key and metrics apply to that one.
        if spec.name == ToolCall::NAME {
            let call = decode_params(params)?;
            return Box::pin(self.call_tool(caller, call, idempotency_key)).await;
        }
        let started_at = Instant::now();
        let outcome = match (caller.check_access(spec), idempotency_key) {
            (Err(rejection), _) => Err(rejection),
            (Ok(()), Some(key)) if spec.idempotency == Idempotency::RequiresKey => {
                let route = |params, attempt| self.route(caller, spec, params, attempt);
                self.deduplicator
                    .call_once(hash_key(caller, key), spec, params, route)
                    .await
            }
            (Ok(()), _) => self.route(caller, spec, params, Attempt::new()).await,
        };
        if let Err(rejection) = &outcome
            && rejection.code == Code::Forbidden
        {
            let event = caller.build_audit_event(spec.name, "");
            self.services
                .audit_log
                .record_rejection(event, rejection)
                .await?;
        }
        let elapsed = started_at.elapsed();
        let error_code = outcome.as_ref().err().map(|error| error.code);
        tracing::debug!(user = caller.name, ?elapsed, ?error_code, "{}", spec.name);
        self.metrics.record_call(spec.name, elapsed, error_code);
        outcome
    }

    #[tracing::instrument(
        name = "call",
        skip_all,
        fields(method = spec.name, operation = %attempt.operation_id)
    )]
    async fn route(
        &self,
        caller: &Caller,
        spec: &MethodSpec,
        mut params: Value,
        attempt: Attempt,
    ) -> Result<Bytes> {
        if spec.in_session {
            let params = match params {
                Value::Object(params) => params,
                other => decode_params(other)?,
            };
            let session_calls = &self.services.session_calls;
            return session_calls
                .call_method(caller, spec.name, params, attempt)
                .await;
        }
        remove_unused_selector(spec, &mut params);
        let call = HubCall::parse(spec.name, params)?;
        // Boxed, so that calls within a session do not pay for the size of these many futures.
        Box::pin(self.call_hub_method(caller, call, attempt)).await
    }
}

/// Some clients add `session` and `project` to every call. The methods that they use accept that,
/// even where the parameter has no meaning.
fn remove_unused_selector(spec: &MethodSpec, params: &mut Value) {
    let is_lenient = spec.name == session::List::NAME || spec.name.starts_with("run.");
    if !is_lenient {
        return;
    }
    let Value::Object(params) = params else {
        return;
    };
    for name in ["session", "project"] {
        if params.contains_key(name) && (spec.params_schema)()["properties"].get(name).is_none() {
            params.shift_remove(name);
        }
    }
}
