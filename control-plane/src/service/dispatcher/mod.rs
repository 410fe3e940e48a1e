//! Gets an action to a session's worker, in two steps: [`Dispatcher::authorize`] checks the scopes
//! and builds the audit event, and [`Dispatcher::dispatch`] sends the action and retries it.

mod retry;

use std::sync::Arc;

use ara_proto::command::Command;
use ara_proto::hands::Action;
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::session::{SessionState, no_session_error, stale_epoch_error};
use ara_proto::{Code, Error, Result, Scope, Scopes, SessionId};
use ara_store::{Session, Store};
use bytes::Bytes;
use serde::de::DeserializeOwned;

use self::retry::{Recovery, choose_recovery, convert_error_after_host_failure};
use super::audit::build_action_event;
use super::session_lookup::SessionLookup;
use super::worker_client::{DispatchRequest, DispatchTarget, WorkerClient, explain_scope_ceiling};
use super::{
    ActivityTracker, Attempt, AuditLog, Infrastructure, MachineLease, Machines, Masks, Moves,
    encode_json,
};
use crate::locks::Locks;
use crate::queue::DEVICE_RECONNECT_TIMEOUT;

pub struct Dispatcher {
    store: Arc<Store>,
    locks: Arc<Locks>,
    audit_log: Arc<AuditLog>,
    masks: Arc<Masks>,
    activity: Arc<ActivityTracker>,
    machines: Arc<Machines>,
    moves: Arc<Moves>,
    workers: Arc<WorkerClient>,
}

/// An action that has passed the Hub's checks.
pub(super) struct AuthorizedCall {
    action: Action,
    attempt: Attempt,
    /// Scopes that the Hub adds to the session's own, for this call only.
    extra_scopes: Scopes,
    /// Present if the action is mutating.
    audit_event: Option<AuditEvent>,
}

impl AuthorizedCall {
    pub fn into_audit_event(self) -> Option<AuditEvent> {
        self.audit_event
    }
}

impl Dispatcher {
    pub(super) fn new(
        base: &Infrastructure,
        audit_log: &Arc<AuditLog>,
        masks: &Arc<Masks>,
        activity: &Arc<ActivityTracker>,
        machines: &Arc<Machines>,
        moves: &Arc<Moves>,
        workers: &Arc<WorkerClient>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            locks: base.locks.clone(),
            audit_log: audit_log.clone(),
            masks: masks.clone(),
            activity: activity.clone(),
            machines: machines.clone(),
            moves: moves.clone(),
            workers: workers.clone(),
        }
    }

    /// Authorizes and dispatches `action`, and returns the worker's response unparsed.
    pub(super) async fn execute(
        &self,
        session: &Session,
        action: Action,
        attempt: Attempt,
    ) -> Result<Bytes> {
        let mut call = self.authorize(session, action, attempt).await?;
        self.dispatch(session, &mut call).await
    }

    pub(super) async fn execute_typed<T: DeserializeOwned>(
        &self,
        session: &Session,
        action: Action,
        attempt: Attempt,
    ) -> Result<T> {
        let response = self.execute(session, action, attempt).await?;
        Ok(serde_json::from_slice(&response)?)
    }

    /// Executes a read-only action for the session's owner, who may review what the session did
    /// even if the session lacks the `read` scope.
    pub async fn execute_as_reviewer<T: DeserializeOwned>(
        &self,
        session: &Session,
        action: Action,
    ) -> Result<T> {
        let extra_scopes = Scopes::from_iter([Scope::Read]);
        let mut call = self
            .authorize_with_scopes(session, action, Attempt::new(), extra_scopes)
            .await?;
        let response = self.dispatch(session, &mut call).await?;
        Ok(serde_json::from_slice(&response)?)
    }

    /// Checks `action` against the session's scopes, and builds its audit event.
    pub(super) async fn authorize(
        &self,
        session: &Session,
        action: Action,
        attempt: Attempt,
    ) -> Result<AuthorizedCall> {
        self.authorize_with_scopes(session, action, attempt, Scopes::default())
            .await
    }

    async fn authorize_with_scopes(
        &self,
        session: &Session,
        action: Action,
        attempt: Attempt,
        extra_scopes: Scopes,
    ) -> Result<AuthorizedCall> {
        let mask = self.masks.get_mask(session).await?;
        let scopes = add_scopes(&session.granted, &extra_scopes);
        if let Err(rejection) = action.authorize(&session.author, &scopes) {
            if rejection.code == Code::MissingScope {
                let event = build_action_event(session, &action, &attempt, &mask);
                self.audit_log.record_rejection(event, &rejection).await?;
            }
            return Err(rejection);
        }
        session.require_project()?;
        if let Some(target_session) = action.get_target_session() {
            self.check_reviewable(session, target_session)
                .await
                .map_err(|error| error.at_parameter("of"))?;
        }
        if let Some(token) = &attempt.token
            && has_command(&action, can_outlive_call)
        {
            self.store.record_session_token(session, token).await?;
        }
        let mut audit_event = None;
        if action.is_mutating() {
            audit_event = Some(build_action_event(session, &action, &attempt, &mask));
        }
        Ok(AuthorizedCall {
            action,
            attempt,
            extra_scopes,
            audit_event,
        })
    }

    /// Checks that `reviewer` may diff, roll back or submit for the session `id`. That must be an
    /// ended session of the same user, in the same project directory.
    async fn check_reviewable(&self, reviewer: &Session, id: &SessionId) -> Result<()> {
        let reviewed = self.store.require_session(id).await?;
        if reviewed.user_id != reviewer.user_id
            || reviewed.get_project_id() != reviewer.get_project_id()
        {
            return Err(no_session_error(id));
        }
        if reviewed.state == SessionState::Live {
            let message = format!("the session {id} has not ended: pass it as `session`");
            return Err(Error::new(Code::BadArguments, message));
        }
        if reviewed.is_in_cloud() {
            return self.store.check_session_live(&reviewed).await;
        }
        if reviewer.targets_cloud() {
            let message = format!("{id} worked on a device, and this session is in the cloud");
            return Err(Error::new(Code::BadArguments, message));
        }
        Ok(())
    }

    /// Sends `call` to the session's worker, and records it as the session's latest activity.
    #[tracing::instrument(
        level = "debug",
        name = "dispatch",
        skip_all,
        fields(operation = %call.attempt.operation_id, session = %session.id)
    )]
    pub(super) async fn dispatch(
        &self,
        session: &Session,
        call: &mut AuthorizedCall,
    ) -> Result<Bytes> {
        // Other sessions see a process while it runs, and any other action once it has succeeded.
        let spawns_process = has_command(&call.action, Command::spawns_process);
        if spawns_process {
            self.record_activity(session, call);
        }
        let was_retry = call.attempt.is_retry;
        let error = match self.send_with_retry(session, call).await {
            Ok(response) => {
                if !spawns_process && call.attempt.acting_author.is_none() {
                    self.record_activity(session, call);
                }
                return Ok(response);
            }
            Err(error) => error,
        };
        if error.code == Code::MissingScope {
            let scopes = add_scopes(&session.granted, &call.extra_scopes);
            return Err(explain_scope_ceiling(&scopes, error));
        }
        let may_have_run_on_failed_host = call.attempt.is_retry && !was_retry;
        if may_have_run_on_failed_host && call.action.is_mutating() {
            return Err(convert_error_after_host_failure(error));
        }
        Err(error)
    }

    fn record_activity(&self, session: &Session, call: &AuthorizedCall) {
        self.activity
            .record_action(&session.id, &call.action, call.audit_event.as_ref());
    }

    /// Sends `call` to the session's current target, following moves and replacing failed sandboxes.
    async fn send_with_retry(&self, session: &Session, call: &mut AuthorizedCall) -> Result<Bytes> {
        let is_interrupt = matches!(call.action, Action::Interrupt);
        let mut reloaded_session = None;
        // A move waits for the session's commands, so an interrupt must not wait for the move.
        if session.is_moving() && !is_interrupt {
            reloaded_session = Some(self.reload_after_move(&session.id).await?);
        }
        let mut attempt_number = 1;
        loop {
            let session = reloaded_session.as_deref().unwrap_or(session);
            let mut lease = MachineLease::from_session(session);
            if lease.is_none() {
                if session.is_in_cloud() && is_interrupt {
                    // Without a sandbox, nothing is running.
                    return encode_json(&());
                }
                if session.is_in_cloud() || has_command(&call.action, Command::spawns_process) {
                    // Boxed, so that calls which need no machine do not pay for this future's size.
                    lease = Some(Box::pin(self.acquire_machine(&session.id)).await?);
                }
            }
            if call.attempt.is_cancelled() {
                let message = "the call was cancelled before it was sent";
                return Err(Error::new(Code::Cancelled, message));
            }
            let error = match self.send_once(session, lease.as_ref(), call).await {
                Ok(response) => return Ok(response),
                Err(error) => error,
            };
            match choose_recovery(&error, session.location.get_target_kind(), attempt_number) {
                Recovery::FollowMove => {}
                Recovery::ReplaceSandbox { may_have_run } => {
                    call.attempt.is_retry |= may_have_run;
                    if let Some(lease) = &lease {
                        self.machines.mark_machine_lost(lease, &error).await?;
                    }
                }
                Recovery::DiscardMachine => {
                    if let Some(lease) = &lease {
                        let reason = "its setup script failed";
                        self.machines.discard_machine(lease, reason).await?;
                    }
                    return Err(error);
                }
                Recovery::Fail => return Err(error),
            }
            tracing::debug!(code = %error.code, attempt_number, "retrying the call");
            reloaded_session = Some(self.reload_after_move(&session.id).await?);
            attempt_number += 1;
        }
    }

    async fn send_once(
        &self,
        session: &Session,
        lease: Option<&MachineLease>,
        call: &AuthorizedCall,
    ) -> Result<Bytes> {
        let target = match lease {
            // Acquiring the machine may have waited for a move.
            Some(lease) if lease.epoch != session.epoch => {
                return Err(stale_epoch_error(&session.id));
            }
            Some(lease) => lease.target.clone(),
            None => DispatchTarget::for_project_directory(session)?,
        };
        let request = DispatchRequest {
            session,
            target,
            action: &call.action,
            attempt: call.attempt.clone(),
            scopes: add_scopes(&session.granted, &call.extra_scopes),
            audit_event: call.audit_event.clone(),
            reconnect_timeout: DEVICE_RECONNECT_TIMEOUT,
        };
        match lease {
            Some(lease) => self.machines.send_to_machine(lease, request).await,
            None => self.workers.send(request).await,
        }
    }

    /// Waits for a move in progress, and fails if the session has ended meanwhile: whoever ended
    /// it must not find the call running afterwards.
    async fn reload_after_move(&self, id: &SessionId) -> Result<Arc<Session>> {
        let session = self.moves.wait_for_move(id).await?;
        self.store.check_session_live(&session).await?;
        Ok(session)
    }

    /// Returns a machine for the session, once no move is in progress.
    pub async fn acquire_machine(&self, id: &SessionId) -> Result<MachineLease> {
        loop {
            self.moves.wait_for_move(id).await?;
            let lock = self.locks.lock_session(id).await?;
            let session = self.store.require_live_session(id).await?;
            if !session.is_moving() {
                return self.machines.assign_machine(&lock, &session).await;
            }
        }
    }
}

fn add_scopes(granted: &Scopes, extra_scopes: &Scopes) -> Scopes {
    if extra_scopes.is_empty() {
        return granted.clone();
    }
    granted.union(extra_scopes)
}

fn has_command(action: &Action, predicate: impl Fn(&Command) -> bool) -> bool {
    matches!(action, Action::Apply(turn) if turn.commands.iter().any(predicate))
}

/// Returns whether `command` can start work that continues after the call. Input written to a
/// running shell can.
fn can_outlive_call(command: &Command) -> bool {
    command.spawns_process() || matches!(command, Command::ProcessWrite(_))
}
