//! Calls within a session: resolves the session, then passes the call to the service that handles it.

use std::sync::Arc;

use ara_proto::hands::Action;
use ara_proto::method::session::{
    Begin, BeginResponse, CLOUD, GetStatus, SessionState, StatusResponse, no_session_error,
};
use ara_proto::method::work::{self, ApplyResponse, Overview, Timeline, TransactionResponse};
use ara_proto::method::{SessionCall, SessionSelector};
use ara_proto::schema::Object;
use ara_proto::{Code, Error, Result, SessionId};
use ara_store::{Session, Store};
use bytes::Bytes;

use super::turns::{TURN_WAIT_QUERY, Turns};
use super::{
    ActivityTracker, Approvals, Attempt, Caller, Dispatcher, Moves, Presence, SessionTerminator,
    Sessions, handle_empty_method, handle_method,
};

const USAGE_HINT: &str = "Look with ara_query (file.list, file.search, file.read). Change things with ara_apply, \
    giving a `why`. Review with ara_session action \"diff\", and undo with \"rollback\". ara_describe lists every \
    command.";
const NO_PROJECT_HINT: &str = "Choose a project: ara_session action \"open\", or `project` on the next call. \
    ara_describe lists the projects.";

pub struct SessionCalls {
    pub(super) store: Arc<Store>,
    pub(super) activity: Arc<ActivityTracker>,
    pub(super) approvals: Arc<Approvals>,
    pub(super) dispatcher: Arc<Dispatcher>,
    pub(super) moves: Arc<Moves>,
    pub(super) presence: Arc<Presence>,
    pub(super) sessions: Arc<Sessions>,
    pub(super) terminator: Arc<SessionTerminator>,
    pub(super) turns: Turns,
}

impl SessionCalls {
    /// Resolves the session that `params` selects, and executes the method `method_name` in it.
    pub async fn call_method(
        &self,
        caller: &Caller,
        method_name: &str,
        mut params: Object,
        mut attempt: Attempt,
    ) -> Result<Bytes> {
        attempt.token = Some(caller.token.clone());
        let selector = take_selector(&mut params)?;
        let mut call = SessionCall::parse(method_name, params.into())?;
        if let SessionCall::Query(query) = &mut call {
            query.raw = caller.accepts_raw && query.query != TURN_WAIT_QUERY;
        }
        let id = match (selector.session, selector.ephemeral) {
            (Some(id), None) => id,
            (None, Some(mut begin)) => {
                begin.project = begin.project.or(selector.project);
                let session = self.sessions.build_session(caller, begin).await?;
                return self.execute_ephemeral(&session, call, attempt).await;
            }
            (Some(_), Some(_)) => {
                let message = "`session` and `once` must not both be given";
                return Err(Error::new(Code::BadArguments, message).at("params"));
            }
            (None, None) => {
                let message =
                    "no session was given; begin one with `session.begin` and pass its id";
                return Err(Error::new(Code::NoSession, message).at_parameter("session"));
            }
        };
        let session = self
            .resolve_session(caller, &id, selector.project.as_deref(), &call)
            .await?;
        if matches!(call, SessionCall::Rollback(_) | SessionCall::Revert(_)) {
            attempt.acting_author = caller.get_acting_author(&session)?;
        }
        match call {
            SessionCall::Grant(params) => {
                handle_method(params, |params| {
                    self.approvals.grant_scopes(caller, &session.id, params)
                })
                .await
            }
            call => self.execute(&session, call, attempt).await,
        }
    }

    async fn resolve_session(
        &self,
        caller: &Caller,
        id: &SessionId,
        project_name: Option<&str>,
        call: &SessionCall,
    ) -> Result<Arc<Session>> {
        // Changes made in the cloud exist nowhere else, so an ended session can still move to a device.
        if let SessionCall::Move(params) = call
            && params.target != CLOUD
        {
            let session = self.sessions.get_own_session(caller, id).await?;
            if session.state == SessionState::Ended && session.is_in_cloud() {
                return Ok(session);
            }
        }
        self.sessions
            .resolve_session(caller, id, project_name)
            .await
    }

    /// Executes one call in a session that ends with it.
    async fn execute_ephemeral(
        &self,
        session: &Session,
        mut call: SessionCall,
        attempt: Attempt,
    ) -> Result<Bytes> {
        session.require_project()?;
        match &mut call {
            // A query changes nothing, so its session need not be stored.
            SessionCall::Query(_)
                if session.get_setup_version() == 0 && !session.targets_cloud() =>
            {
                let response = self.execute(session, call, attempt).await;
                self.activity.remove_session(&session.id);
                return response;
            }
            // The record of the first attempt was in the sandbox of another ephemeral session.
            SessionCall::Apply(_) if attempt.is_retry && session.targets_cloud() => {
                let message = "an earlier attempt may have run, in a sandbox of its own";
                return Err(Error::new(Code::OutcomeUnknown, message)
                    .with_hint("Use a new idempotency key to run it again"));
            }
            SessionCall::Apply(apply) => {
                apply.wait = None;
                apply.ends_session = true;
            }
            _ => {}
        }
        self.store.insert_session(session, None).await?;
        let response = self.execute(session, call, attempt).await;
        self.terminator.end_ephemeral_session(session).await?;
        response
    }

    /// Executes `call` for a caller whose right to `session` has been checked, and returns JSON.
    pub async fn execute(
        &self,
        session: &Session,
        call: SessionCall,
        attempt: Attempt,
    ) -> Result<Bytes> {
        let presence = &self.presence;
        match call {
            SessionCall::Apply(params) => {
                handle_method(params, |params| self.apply(session, params, attempt)).await
            }
            SessionCall::Query(params) if params.query == TURN_WAIT_QUERY => {
                self.turns.wait_for_turn(session, params, attempt).await
            }
            SessionCall::Submit(params) => {
                handle_method(params, |params| self.submit(session, params, attempt)).await
            }
            SessionCall::Rollback(params) => {
                handle_method(params, |params| {
                    self.undo(session, Action::Rollback(params), attempt)
                })
                .await
            }
            SessionCall::Revert(params) => {
                handle_method(params, |params| {
                    self.undo(session, Action::Revert(params), attempt)
                })
                .await
            }
            SessionCall::Interrupt(params) => {
                handle_empty_method(params, |_| self.interrupt(session, attempt)).await
            }
            SessionCall::Open(params) => {
                session.require_project()?;
                handle_method(params, |_| self.describe_with_overview(session)).await
            }
            SessionCall::Status(params) => {
                handle_method(params, |params| self.get_status(session, params)).await
            }
            SessionCall::Who(params) => {
                handle_method(params, |_| presence.list_participants(session)).await
            }
            SessionCall::Claim(params) => {
                handle_method(params, |params| presence.add_claims(session, params)).await
            }
            SessionCall::Release(params) => {
                handle_method(params, |params| presence.release_claims(session, params)).await
            }
            SessionCall::Focus(params) => {
                handle_method(params, |params| presence.set_focus(session, params)).await
            }
            SessionCall::Request(params) => {
                handle_method(params, |params| {
                    self.approvals.request_scopes(session, params)
                })
                .await
            }
            SessionCall::Move(params) => {
                // Boxed, so that other calls do not pay for this future's size.
                handle_method(params, |params| {
                    Box::pin(self.moves.move_session(session, params))
                })
                .await
            }
            SessionCall::End(params) => {
                handle_method(params, |params| {
                    self.terminator.end_on_request(session, params)
                })
                .await
            }
            // The Hub adds nothing to the other responses, so they pass through unparsed.
            call => {
                self.dispatcher
                    .execute(session, call.try_into()?, attempt)
                    .await
            }
        }
    }

    /// Handles `apply`.
    pub async fn apply(
        &self,
        session: &Session,
        params: work::Apply,
        attempt: Attempt,
    ) -> Result<ApplyResponse> {
        self.turns.apply(session, params, attempt).await
    }

    async fn submit(
        &self,
        session: &Session,
        params: work::Submit,
        attempt: Attempt,
    ) -> Result<TransactionResponse> {
        let merge = self
            .dispatcher
            .execute_typed(session, Action::Submit(params), attempt)
            .await?;
        if !session.is_in_cloud() {
            self.presence.notify_of_merge(session, &merge).await?;
        }
        Ok(merge)
    }

    async fn undo(
        &self,
        session: &Session,
        action: Action,
        attempt: Attempt,
    ) -> Result<TransactionResponse> {
        let author = attempt
            .acting_author
            .as_ref()
            .unwrap_or(&session.author)
            .clone();
        let undo = self
            .dispatcher
            .execute_typed(session, action, attempt)
            .await?;
        self.presence.notify_of_undo(session, author, &undo).await?;
        Ok(undo)
    }

    async fn interrupt(&self, session: &Session, attempt: Attempt) -> Result<()> {
        self.dispatcher
            .execute(session, Action::Interrupt, attempt)
            .await?;
        Ok(())
    }

    /// Handles `session.begin`.
    pub async fn begin_session(&self, caller: &Caller, params: Begin) -> Result<BeginResponse> {
        let is_brief = params.brief;
        let session = self.sessions.build_session(caller, params).await?;
        if is_brief {
            self.sessions.insert_session(&session, None).await?;
            return Ok(describe_session(&session));
        }
        if !session.targets_cloud() {
            // The worker is asked first, so that a device that cannot serve leaves no session behind.
            let response = self.describe_with_overview(&session).await?;
            self.sessions.insert_session(&session, None).await?;
            return Ok(response);
        }
        // The session is stored first, so that others can see it wait for its sandbox.
        self.sessions.insert_session(&session, None).await?;
        match self.describe_with_overview(&session).await {
            Ok(response) => Ok(response),
            Err(still_moving) if still_moving.code == Code::Moved => {
                let mut response = describe_session(&session);
                response.warnings.push(still_moving);
                Ok(response)
            }
            Err(error) => {
                self.terminator
                    .end_session(&session, "it got no sandbox")
                    .await?;
                Err(error)
            }
        }
    }

    async fn describe_with_overview(&self, session: &Session) -> Result<BeginResponse> {
        let mut response = describe_session(session);
        if session.project.is_some() {
            response.overview = self
                .dispatcher
                .execute_typed(session, Action::Overview, Attempt::new())
                .await?;
        }
        Ok(response)
    }

    async fn get_status(&self, session: &Session, params: GetStatus) -> Result<StatusResponse> {
        let mut timeline = Timeline::default();
        if session.project.is_some() {
            let action = Action::Timeline {
                cursor: params.cursor,
            };
            timeline = self
                .dispatcher
                .execute_typed(session, action, Attempt::new())
                .await?;
        }
        timeline
            .unsaved
            .extend(self.presence.list_unsaved_documents(session).await?);
        timeline.unsaved.sort();
        timeline.unsaved.dedup();
        // Dispatching may have waited for a move or started a sandbox, so reload the session.
        let reloaded_session = self.store.get_session(&session.id).await?;
        let session = reloaded_session.as_deref().unwrap_or(session);
        let machine = match &session.machine {
            Some(machine) => self.store.get_machine(&machine.id).await?,
            None => None,
        };
        Ok(StatusResponse {
            session: session.id.clone(),
            info: session.to_view(),
            timeline,
            machine,
            notices: self.presence.take_notices(session).await?,
            requests: self
                .store
                .list_pending_session_approvals(&session.id)
                .await?,
        })
    }
}

/// Removes the selector's fields from `params`. A malformed session id is reported like an unknown one.
fn take_selector(params: &mut Object) -> Result<SessionSelector> {
    let session_text = params.get("session").and_then(|value| value.as_str());
    let session_text = session_text.map(|text| format!("{text:.80}"));
    SessionSelector::take(params).map_err(|error| match session_text {
        Some(text) if error.is_at_parameter("session") => no_session_error(text),
        _ => error,
    })
}

/// Builds the response to `session.begin`, with an empty overview.
fn describe_session(session: &Session) -> BeginResponse {
    let hint = if session.project.is_some() {
        USAGE_HINT
    } else {
        NO_PROJECT_HINT
    };
    let build_warning = |scope| {
        Error::new(Code::ScopeDenied, format!("the `{scope}` scope was denied"))
            .at_parameter("scopes")
    };
    BeginResponse {
        session: session.id.clone(),
        author: session.author.clone(),
        granted: session.granted.clone(),
        denied: session.denied.clone(),
        approved_by: session.approved_by.clone(),
        overview: Overview {
            revision: 0,
            documents: Vec::new(),
            main_scene: None,
        },
        project: session.get_project_name().map(str::to_owned),
        warnings: session.denied.iter().map(build_warning).collect(),
        hint: hint.to_owned(),
    }
}
