//! `run.start`: validating a prompt, choosing its session, model and budget, and storing the run.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::method::admin::AuditEvent;
use ara_proto::method::run::{self, Budget, Model, RunState, Start, Usage};
use ara_proto::method::session::Begin;
use ara_proto::{AuthorKind, Code, Error, Result, RunId, Scope, limits};
use ara_store::{Run, Session};

use super::Runs;
use crate::brain::RunsDependencies;
use crate::brain::driver::{StartMode, extract_title};
use crate::brain::spending::check_spending_caps;
use crate::brain::usage::check_limits_are_positive;
use crate::service::{Attempt, Caller};

const DEFAULT_TOKEN_BUDGET: u64 = 2_000_000;
const DEFAULT_COST_BUDGET: f64 = 10.0;
const MAX_PROMPT_BYTES: usize = limits::MIB;
/// How long a message waits for a run that is closing its machine, before it starts the next run.
const FINISH_TIMEOUT: Duration = Duration::from_secs(40);
const FINISH_POLL_INTERVAL: Duration = Duration::from_millis(100);
/// The client name of the sessions that runs begin. Their author is `agent:ara`.
const CLIENT_NAME: &str = "ara";

impl Runs {
    /// Implements `run.start`. The run continues in the background after this returns.
    pub async fn start(
        self: &Arc<Self>,
        caller: &Caller,
        params: Start,
        attempt: Attempt,
    ) -> Result<run::Run> {
        let RunsDependencies {
            store,
            sessions,
            masks,
            models,
            clock,
            ..
        } = &*self.dependencies;
        // Derived from the operation id, so that a retry finds a run that was stored before a crash.
        let run_id: RunId = attempt
            .operation_id
            .as_str()
            .replacen("op_", "run_", 1)
            .parse()?;
        if attempt.is_retry
            && let Some(run) = store.get_run(&run_id).await?
        {
            self.spawn_driver(&run, StartMode::Resume).await?;
            return self.build_run_view(run).await;
        }

        if attempt.is_retry
            && let Some(run) = store.get_run_of_message(&attempt.operation_id).await?
        {
            return self.build_run_view(run).await;
        }

        check_prompt(&params.prompt)?;
        let title = extract_title(&params.prompt);
        let session = self.resolve_session(caller, &params, title).await?;
        self.require_generate_scope(caller, &session).await?;
        let masked_title = masks.get_mask(&session).await?.mask_text(title);
        let build_audit_event = |action: &str, run: &Run| AuditEvent {
            why: Some(masked_title.clone()),
            token: Some(caller.token.clone()),
            ..session.build_audit_event(action, format!("{} on {}", run.id, run.model))
        };
        let filter = run::List {
            session: Some(session.id.clone()),
            project: None,
        };
        let earlier_runs = store.list_runs(&caller.user, filter).await?;
        if let Some(run) = earlier_runs.iter().find(|run| !run.state.is_terminal())
            && self.steer_run(run, &params, &attempt).await?
        {
            store.record_session_token(&session, &caller.token).await?;
            store
                .record_audit_event(build_audit_event("run.message", run))
                .await?;
            return self.build_run_view(run.clone()).await;
        }

        let last_model_name = earlier_runs.first().map(|run| run.model.as_str());
        let model = models
            .get_provider(params.model.as_deref().or(last_model_name))
            .await?
            .model;
        let budget = resolve_budget(params.budget.unwrap_or_default(), &model)?;
        check_spending_caps(store, &session.user_id, &model, clock.now()).await?;

        if params.session.is_none() {
            sessions.insert_session(&session, None).await?;
        }
        store.record_session_token(&session, &caller.token).await?;
        let run = Run {
            id: run_id,
            session_id: session.id.clone(),
            state: RunState::Running,
            prompt: params.prompt,
            model: model.id,
            budget,
            effort: params.effort,
            answer: None,
            error: None,
            checkpoint: None,
            machine_id: None,
            usage: Usage::default(),
            started_at: clock.now(),
        };
        if !store.insert_run(&run).await? {
            let message = format!("session {} already has an active run", session.id);
            return Err(Error::new(Code::RunActive, message));
        }
        let audit_event = build_audit_event("run.start", &run);
        // The run is stored, so it needs a driver even if the audit event cannot be recorded.
        let audit_result = store.record_audit_event(audit_event).await;
        self.spawn_driver(&run, StartMode::New).await?;
        audit_result?;
        self.build_run_view(run).await
    }

    /// Returns the agent session that `params` names, or builds a new one without storing it.
    async fn resolve_session(
        &self,
        caller: &Caller,
        params: &Start,
        title: &str,
    ) -> Result<Arc<Session>> {
        let sessions = &self.dependencies.sessions;
        let session = match &params.session {
            Some(session_id) => {
                sessions
                    .resolve_session(caller, session_id, params.project.as_deref())
                    .await?
            }
            None => {
                let begin = Begin {
                    client: CLIENT_NAME.to_owned(),
                    label: Some(title.to_owned()),
                    scopes: params.scopes.clone(),
                    project: params.project.clone(),
                    target: params.target.clone(),
                    ..Begin::default()
                };
                Arc::new(sessions.build_session(&caller.as_agent(), begin).await?)
            }
        };
        if session.author.is_human() {
            let message = format!(
                "`session` must be an agent's session, and {} is a person's",
                session.id
            );
            return Err(Error::new(Code::Forbidden, message)
                .at_parameter("session")
                .with_hint(
                    "Omit the session (unset ARA_SESSION), so that the run begins its own",
                ));
        }
        Ok(session)
    }

    /// Requires `generate:$` from the caller's policy or the session's grant. The caller's policy
    /// suffices, so the model does not have to hold the scope with which it could start runs.
    async fn require_generate_scope(&self, caller: &Caller, session: &Session) -> Result<()> {
        let RunsDependencies {
            projects, policies, ..
        } = &*self.dependencies;
        let project = projects.get_session_project(session).await?;
        let author_kind = if caller.is_agent() {
            AuthorKind::Agent
        } else {
            AuthorKind::Human
        };
        let policy = policies
            .get_effective_policy(&caller.user, author_kind, Some(&project))
            .await?;
        let scopes = policy.get_allowed_scopes().union(&session.granted);
        match scopes.require(&Scope::Generate, "run.start") {
            Err(error) if !caller.is_agent() => {
                Err(error.with_hint("An admin gives it to you with `ara policy set --humans`"))
            }
            result => result,
        }
    }

    /// Queues the prompt of `params` for the model of `run`, and returns true. If `run` is past its
    /// last step, waits for it to finish and returns false.
    async fn steer_run(&self, run: &Run, params: &Start, attempt: &Attempt) -> Result<bool> {
        let store = &self.dependencies.store;
        let has_other_model = params
            .model
            .as_ref()
            .is_some_and(|model| *model != run.model);
        if has_other_model || params.budget.is_some() || params.effort.is_some() {
            let message = format!(
                "{} is active, and a message to it cannot set `model`, `budget` or `effort`",
                run.id
            );
            return Err(Error::new(Code::RunActive, message));
        }
        if store
            .insert_run_message(&run.id, &attempt.operation_id, &params.prompt)
            .await?
        {
            return Ok(true);
        }
        let deadline = tokio::time::Instant::now() + FINISH_TIMEOUT;
        while !store.are_all_runs_finished(&run.session_id).await?
            && tokio::time::Instant::now() < deadline
        {
            tokio::time::sleep(FINISH_POLL_INTERVAL).await;
        }
        Ok(false)
    }
}

fn check_prompt(prompt: &str) -> Result<()> {
    let message = if prompt.trim().is_empty() {
        "`prompt` must not be empty".to_owned()
    } else if prompt.len() > MAX_PROMPT_BYTES {
        format!("`prompt` must be at most 1 MiB, got {} bytes", prompt.len())
    } else {
        return Ok(());
    };
    Err(Error::new(Code::BadArguments, message).at_parameter("prompt"))
}

/// Validates `requested`, and fills in the default of each limit that it omits.
fn resolve_budget(requested: Budget, model: &Model) -> Result<Budget> {
    check_limits_are_positive(&requested, "budget.")
        .map_err(|error| error.at_parameter("budget"))?;
    if requested.cost.is_some() && model.prices.is_none() {
        let message = format!(
            "`budget.cost` cannot be enforced: the model `{}` has no prices",
            model.id
        );
        return Err(Error::new(Code::BadArguments, message)
            .with_hint("Add it again with `--prices`, or budget in tokens"));
    }
    Ok(Budget {
        tokens: requested.tokens.or(Some(DEFAULT_TOKEN_BUDGET)),
        cost: requested.cost.or(Some(DEFAULT_COST_BUDGET)),
    })
}
