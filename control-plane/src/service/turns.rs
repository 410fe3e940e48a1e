//! The Hub's part of a turn. A turn that responds `running` is completed by the `turn.wait` that
//! first sees it end.

use std::sync::Arc;

use ara_proto::command::Query;
use ara_proto::command::history::WaitForTurn;
use ara_proto::hands::{Action, TurnRequest};
use ara_proto::method::SessionCall;
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::work::{self, ApplyResponse};
use ara_proto::{CheckpointId, Code, Error, Execution, Result, Scope, limits};
use ara_store::{EphemeralKind, Session, Store};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

use super::{Attempt, Dispatcher, Infrastructure, Presence, encode_json};
use crate::queue::with_outcome;

/// The only query whose response the Hub adds to.
pub(super) const TURN_WAIT_QUERY: &str = "turn.wait";

/// The stored state of a turn that has responded `running`.
#[derive(Serialize, Deserialize)]
struct PendingTurn {
    #[serde(rename = "deed")]
    audit_event: AuditEvent,
    /// The turn changes the files that other sessions see.
    #[serde(rename = "live")]
    changes_live_files: bool,
}

pub(super) struct Turns {
    store: Arc<Store>,
    dispatcher: Arc<Dispatcher>,
    presence: Arc<Presence>,
}

impl Turns {
    pub fn new(
        base: &Infrastructure,
        dispatcher: &Arc<Dispatcher>,
        presence: &Arc<Presence>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            dispatcher: dispatcher.clone(),
            presence: presence.clone(),
        }
    }

    pub async fn apply(
        &self,
        session: &Session,
        params: work::Apply,
        attempt: Attempt,
    ) -> Result<ApplyResponse> {
        let mut turn = TurnRequest::try_from(params)?;
        // Without the `read` scope, the caller could not call `turn.wait` after a `running` response.
        if !session.granted.allows(&Scope::Read) {
            turn.wait = None;
        }
        let changes_live_files = turn.branch.is_none() && !session.targets_cloud();
        if changes_live_files {
            self.presence
                .wait_for_gestures(session, &turn.commands)
                .await?;
        }
        let mut call = self
            .dispatcher
            .authorize(session, Action::Apply(turn), attempt)
            .await?;
        let response = self.dispatcher.dispatch(session, &mut call).await;
        let outcome = response.and_then(|response| parse_response(&response));
        let audit_event = call.into_audit_event().unwrap_or_default();
        if !session.has_changes && may_have_changed_files(&outcome) {
            self.store
                .record_session_change(&session.id, audit_event.why.clone())
                .await?;
        }
        let mut response = outcome?;
        if response.running.is_some() {
            let pending_turn = serde_json::to_string(&PendingTurn {
                audit_event,
                changes_live_files,
            })?;
            let key = format_turn_key(session, &response.checkpoint);
            let ttl = limits::SESSION_IDLE_TIMEOUT;
            self.store
                .put_ephemeral(EphemeralKind::AwaitedTurn, key, &pending_turn, ttl)
                .await?;
        }
        if changes_live_files {
            self.presence
                .exchange_notices(session, &mut response)
                .await?;
        }
        Ok(response)
    }

    /// Handles the query `turn.wait`.
    pub async fn wait_for_turn(
        &self,
        session: &Session,
        query: work::Query,
        attempt: Attempt,
    ) -> Result<Bytes> {
        let action = Action::try_from(SessionCall::Query(query))?;
        let Action::Query {
            query: Query::TurnWait(WaitForTurn { checkpoint, .. }),
            ..
        } = &action
        else {
            return self.dispatcher.execute(session, action, attempt).await;
        };
        let key = format_turn_key(session, checkpoint);
        let mut outcome = self.dispatcher.execute(session, action, attempt).await;
        let mut response = None;
        let has_ended = match &outcome {
            Ok(json) => response.insert(parse_response(json)?).running.is_none(),
            Err(error) => is_turn_outcome(error),
        };
        if !has_ended {
            return outcome;
        }
        let stored = self.store.take_ephemeral(EphemeralKind::AwaitedTurn, key);
        let Some(pending_turn) = stored.await? else {
            return outcome;
        };
        let mut pending_turn: PendingTurn = serde_json::from_str(&pending_turn)?;
        if session.is_in_cloud()
            && let Err(error) = &mut outcome
            && error.code == Code::NoSuchCheckpoint
        {
            let message = "the turn's host was lost, and none of its changes were kept";
            *error = Error::new(Code::Interrupted, message).with_hint("Run it again");
        }
        pending_turn.audit_event.action = "apply.end".to_owned();
        let event = with_outcome(pending_turn.audit_event, &outcome);
        self.store.record_audit_event(event).await?;
        match response {
            Some(mut response) if pending_turn.changes_live_files => {
                self.presence
                    .exchange_notices(session, &mut response)
                    .await?;
                encode_json(&response)
            }
            _ => outcome,
        }
    }
}

fn parse_response(json: &[u8]) -> Result<ApplyResponse> {
    Ok(serde_json::from_slice(json)?)
}

fn format_turn_key(session: &Session, checkpoint: &CheckpointId) -> String {
    format!("{} {checkpoint}", session.id)
}

/// Returns whether `error` reports how a turn ended, as opposed to a failure to ask about it.
fn is_turn_outcome(error: &Error) -> bool {
    error.execution == Execution::Ran
        || matches!(error.code, Code::SetupFailed | Code::NoSuchCheckpoint)
}

fn may_have_changed_files(outcome: &Result<ApplyResponse>) -> bool {
    match outcome {
        Ok(turn) => {
            turn.transaction.is_some() || turn.running.is_some() || !turn.unrecorded.is_empty()
        }
        Err(error) => error.execution != Execution::NotStarted || is_turn_outcome(error),
    }
}
