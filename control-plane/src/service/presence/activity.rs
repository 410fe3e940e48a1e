//! Each session's latest action and focus. Every call updates these, so they stay in the memory of
//! the replica that served the call, and a reader queries all replicas.

use std::collections::HashMap;
use std::time::Duration;

use ara_proto::hands::Action;
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::session::Participant;
use ara_proto::{Clock, SessionId, Target, Timestamp};
use ara_store::Session;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

const RETENTION_PERIOD: Duration = Duration::from_secs(24 * 3600);

pub struct ActivityTracker {
    clock: Clock,
    sessions: Mutex<HashMap<SessionId, SessionActivity>>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct SessionActivity {
    /// The targets of the latest query or `session.focus`.
    looking_at: Option<(Timestamp, Vec<Target>)>,
    /// A summary of the latest mutating action.
    doing: Option<(Timestamp, String)>,
    #[serde(rename = "focused")]
    focused_at: Option<Timestamp>,
    #[serde(rename = "queried")]
    queried_at: Option<Timestamp>,
}

impl SessionActivity {
    /// Keeps the later value of each field.
    pub(super) fn merge(&mut self, other: Self) {
        keep_later(&mut self.looking_at, other.looking_at);
        keep_later(&mut self.doing, other.doing);
        self.focused_at = self.focused_at.max(other.focused_at);
        self.queried_at = self.queried_at.max(other.queried_at);
    }

    fn get_changed_at(&self) -> Option<Timestamp> {
        self.doing.as_ref().map(|(changed_at, _)| *changed_at)
    }

    pub(super) fn into_participant(self, session: &Session, now: Timestamp) -> Participant {
        let active_at = self
            .get_changed_at()
            .or(self.queried_at)
            .max(self.focused_at);
        let editor_state = session.editor_state.clone().unwrap_or_default();
        let mut claims = session.claims.clone();
        claims.retain(|claim| now < claim.expires_at);
        Participant {
            author: session.author.clone(),
            label: session.label.clone(),
            you: false,
            looking_at: self
                .looking_at
                .map(|(_, targets)| targets)
                .unwrap_or_default(),
            doing: self.doing.map(|(_, summary)| summary),
            at: active_at.unwrap_or(session.active_at),
            claims,
            gesture: editor_state
                .gesture
                .is_some_and(|(_, expires_at)| now < expires_at),
            unsaved: editor_state.unsaved,
        }
    }
}

fn keep_later<T>(current: &mut Option<(Timestamp, T)>, candidate: Option<(Timestamp, T)>) {
    let get_time = |entry: &Option<(Timestamp, T)>| entry.as_ref().map(|(time, _)| *time);
    if get_time(&candidate) >= get_time(current) {
        *current = candidate;
    }
}

impl ActivityTracker {
    pub(in crate::service) fn new(clock: Clock) -> Self {
        Self {
            clock,
            sessions: Mutex::default(),
        }
    }

    /// Records a query, or a mutating action, which has an `audit_event` with its masked summary.
    pub(in crate::service) fn record_action(
        &self,
        session: &SessionId,
        action: &Action,
        audit_event: Option<&AuditEvent>,
    ) {
        let now = self.clock.now();
        let mut activity = SessionActivity::default();
        if let Action::Query { query, .. } = action {
            activity.looking_at = query.get_target().map(|target| (now, vec![target]));
            activity.queried_at = Some(now);
        } else if let Some(event) = audit_event {
            let summary = match action {
                Action::Apply(turn) if turn.branch.is_some() => "work in a branch",
                Action::Apply(_) => &event.subject,
                _ => &event.action,
            };
            activity.doing = Some((now, summary.to_owned()));
        } else {
            return;
        }
        self.merge_activity(session, activity);
    }

    pub(super) fn record_focus(&self, session: &SessionId, targets: Vec<Target>) {
        let now = self.clock.now();
        let activity = SessionActivity {
            looking_at: Some((now, targets)),
            focused_at: Some(now),
            ..SessionActivity::default()
        };
        self.merge_activity(session, activity);
    }

    fn merge_activity(&self, session: &SessionId, activity: SessionActivity) {
        let mut sessions = self.sessions.lock();
        sessions.entry(session.clone()).or_default().merge(activity);
    }

    /// Returns what this replica has recorded for the sessions `ids`.
    pub fn get_local_activity(&self, ids: &[SessionId]) -> HashMap<SessionId, SessionActivity> {
        let sessions = self.sessions.lock();
        ids.iter()
            .filter_map(|id| Some((id.clone(), sessions.get(id)?.clone())))
            .collect()
    }

    pub(in crate::service) fn remove_session(&self, session: &SessionId) {
        self.sessions.lock().remove(session);
    }

    /// Removes old entries, which remain when this replica misses the end of a session.
    pub fn prune(&self) {
        let cutoff = self.clock.now() - RETENTION_PERIOD;
        self.sessions.lock().retain(|_, activity| {
            let updated_at = activity
                .get_changed_at()
                .max(activity.focused_at)
                .max(activity.queried_at);
            updated_at > Some(cutoff)
        });
    }
}
