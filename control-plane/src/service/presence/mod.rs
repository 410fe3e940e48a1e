//! Presence: who is working in a project, their claims and gestures, and overwrite notices. None of
//! these blocks an edit.

mod activity;
mod claims;
mod notices;

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::change::{Revision, Transaction};
use ara_proto::command::history;
use ara_proto::hands::Action;
use ara_proto::method::session::{self, Activity, Participant, WhoResponse};
use ara_proto::method::work::Overview;
use ara_proto::{Author, Clock, Result, Scope, SessionId, limits};
use ara_store::{Session, SessionFilter, Store};

pub use self::activity::ActivityTracker;
use self::activity::SessionActivity;
use super::{Attempt, Caller, Dispatcher, Infrastructure};
use crate::locks::Locks;
use crate::notifier::ChangeNotifier;
use crate::replicas::{Message, Replicas};

/// A live session without claims is not listed after this long without a call.
const INACTIVITY_TIMEOUT: Duration = Duration::from_secs(30 * 60);

pub struct Presence {
    store: Arc<Store>,
    locks: Arc<Locks>,
    notifier: Arc<ChangeNotifier>,
    replicas: Arc<Replicas>,
    clock: Clock,
    activity: Arc<ActivityTracker>,
    dispatcher: Arc<Dispatcher>,
}

impl Presence {
    pub(super) fn new(
        base: &Infrastructure,
        activity: &Arc<ActivityTracker>,
        dispatcher: &Arc<Dispatcher>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            locks: base.locks.clone(),
            notifier: base.notifier.clone(),
            replicas: base.replicas.clone(),
            clock: base.clock.clone(),
            activity: activity.clone(),
            dispatcher: dispatcher.clone(),
        }
    }

    /// Merges what every replica has recorded for the sessions `ids`.
    async fn gather_activity(&self, ids: Vec<SessionId>) -> HashMap<SessionId, SessionActivity> {
        let mut activities = self.activity.get_local_activity(&ids);
        let responses: Vec<HashMap<SessionId, SessionActivity>> = self
            .replicas
            .query_peers(|| Message::GetSessionActivity(ids))
            .await;
        for (id, activity) in responses.into_iter().flatten() {
            activities.entry(id).or_default().merge(activity);
        }
        activities
    }

    /// Pairs each session with the participant that other sessions see.
    async fn attach_participants(&self, sessions: Vec<Session>) -> Vec<(Session, Participant)> {
        let ids = sessions.iter().map(|session| session.id.clone()).collect();
        let mut activities = self.gather_activity(ids).await;
        let now = self.clock.now();
        let attach_participant = |session: Session| {
            let activity = activities.remove(&session.id).unwrap_or_default();
            let participant = activity.into_participant(&session, now);
            (session, participant)
        };
        sessions.into_iter().map(attach_participant).collect()
    }

    /// Drops inactive participants, and sorts the rest: the caller first, then the most recently active.
    fn select_active(&self, mut participants: Vec<Participant>) -> Vec<Participant> {
        let now = self.clock.now();
        participants.retain(|participant| {
            participant.you
                || !participant.claims.is_empty()
                || now < participant.at + INACTIVITY_TIMEOUT
        });
        participants.sort_by_key(|participant| Reverse((participant.you, participant.at)));
        participants
    }

    /// Handles `session.who`.
    pub(super) async fn list_participants(&self, session: &Session) -> Result<WhoResponse> {
        let project = &session.require_project()?.id;
        let sessions = self.store.list_project_sessions(project).await?;
        let mut participants = Vec::new();
        for (other_session, mut participant) in self.attach_participants(sessions).await {
            participant.you = other_session.id == session.id;
            participants.push(participant);
        }
        let mut participants = self.select_active(participants);
        let revision = self.add_external_editor(session, &mut participants).await?;
        let mut summary = format!("{} here at revision {revision}", participants.len());
        if participants.len() == 1 {
            summary.push_str(" (nobody else)");
        }
        let now = self.clock.now();
        for participant in &participants {
            summary.push('\n');
            summary.push_str(&participant.format_line(now));
        }
        Ok(WhoResponse {
            summary,
            revision,
            participants,
            notices: self.take_notices(session).await?,
        })
    }

    /// Adds a participant for a recent edit made outside Ara, which has no session and appears only
    /// in history. Returns the project's revision.
    async fn add_external_editor(
        &self,
        session: &Session,
        participants: &mut Vec<Participant>,
    ) -> Result<Revision> {
        if !session.granted.allows(&Scope::Read) {
            let overview: Overview = self
                .dispatcher
                .execute_typed(session, Action::Overview, Attempt::new())
                .await?;
            return Ok(overview.revision);
        }
        let query = Action::from_query(history::List {
            author: Some(Author::external()),
            limit: Some(1),
            scan: true,
            ..history::List::default()
        });
        let history: history::ListResult = self
            .dispatcher
            .execute_typed(session, query, Attempt::new())
            .await?;
        for edit in history.transactions {
            if self.clock.now() < edit.at + limits::OVERWRITE_NOTICE_WINDOW {
                participants.push(build_external_participant(edit));
            }
        }
        Ok(history.revision)
    }

    /// Handles `hub.activity`.
    pub async fn list_activity(&self, caller: &Caller) -> Result<Vec<Activity>> {
        let mut participants_by_project: HashMap<_, Vec<_>> = HashMap::new();
        for (session, participant) in self.list_user_participants(caller).await? {
            if let Some(project) = session.project {
                let participants = participants_by_project.entry(project.id).or_default();
                participants.push(participant);
            }
        }
        let mut activity = Vec::new();
        for project in self.store.list_projects(&caller.user).await? {
            let participants = participants_by_project
                .remove(&project.id)
                .unwrap_or_default();
            activity.push(Activity {
                project: project.name,
                participants: self.select_active(participants),
            });
        }
        Ok(activity)
    }

    /// Lists the live sessions of the caller's user, newest first.
    pub async fn list_live_sessions(
        &self,
        caller: &Caller,
    ) -> Result<Vec<(session::Session, Option<Participant>)>> {
        let sessions = self.list_user_participants(caller).await?;
        Ok(sessions
            .into_iter()
            .map(|(session, participant)| (session.to_view(), Some(participant)))
            .collect())
    }

    async fn list_user_participants(&self, caller: &Caller) -> Result<Vec<(Session, Participant)>> {
        let sessions = self
            .store
            .list_user_sessions(&caller.user, SessionFilter::Live)
            .await?;
        Ok(self.attach_participants(sessions).await)
    }
}

fn build_external_participant(edit: Transaction) -> Participant {
    Participant {
        author: edit.author,
        label: None,
        you: false,
        looking_at: Vec::new(),
        doing: Some(format!("external edit \"{}\"", edit.paths.join(", "))),
        at: edit.at,
        claims: Vec::new(),
        gesture: false,
        unsaved: Vec::new(),
    }
}
