//! Creates sessions, binds them to projects, and resolves the session of a call.

mod mcp;

use std::collections::HashMap;
use std::sync::Arc;

use ara_proto::method::admin::{ListSessions, UserSession};
use ara_proto::method::session::{self, Begin, CLOUD, SessionState, no_session_error};
use ara_proto::{
    Author, AuthorKind, Clock, Code, Error, OperationId, Result, Scopes, SessionId, limits,
};
use ara_store::{
    Location, MoveDestination, MoveStage, Project, Session, SessionFilter, SessionMove, Store,
    TargetKind,
};

pub use self::mcp::McpSessions;
use super::session_lookup::SessionLookup;
use super::{Caller, Infrastructure, Masks, Policies, Projects};

pub struct Sessions {
    store: Arc<Store>,
    clock: Clock,
    projects: Arc<Projects>,
    policies: Arc<Policies>,
    masks: Arc<Masks>,
}

impl Sessions {
    pub(super) fn new(
        base: &Infrastructure,
        projects: &Arc<Projects>,
        policies: &Arc<Policies>,
        masks: &Arc<Masks>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            clock: base.clock.clone(),
            projects: projects.clone(),
            policies: policies.clone(),
            masks: masks.clone(),
        }
    }

    /// Builds a session with its project and scopes, without storing it.
    pub async fn build_session(&self, caller: &Caller, params: Begin) -> Result<Session> {
        limits::check_note("label", params.label.as_deref())?;
        let requested = match &params.scopes {
            Some(names) => Some(parse_scopes_parameter(names)?),
            None => None,
        };
        let author = choose_author(caller, params.author, &params.client)?;
        let mut location = Location::Device;
        if params.target.as_deref() == Some(CLOUD) {
            location = Location::Moving(SessionMove {
                from: TargetKind::Device,
                to: MoveDestination::Cloud,
                stage: MoveStage::Planned,
                operation: OperationId::random(),
            });
        }
        let now = self.clock.now();
        let mut session = Session {
            id: SessionId::random(),
            user_id: caller.user.clone(),
            user_name: caller.name.clone(),
            token_id: caller.token.clone(),
            author,
            created_by_agent: caller.is_agent(),
            label: params.label,
            requested,
            granted: Scopes::default(),
            denied: Scopes::default(),
            approved_by: String::new(),
            epoch: 0,
            project: None,
            location,
            machine: None,
            progress: None,
            state: SessionState::Live,
            has_changes: false,
            claims: Vec::new(),
            editor_state: None,
            began_at: now,
            active_at: now,
        };
        let project = self
            .projects
            .choose_project(
                &caller.user,
                params.project.as_deref(),
                params.target.as_deref(),
            )
            .await?;
        self.bind_project(&mut session, project.as_ref()).await?;
        Ok(session)
    }

    /// Sets the session's project, and the scopes that policy and the device's ceiling allow there.
    pub(super) async fn bind_project(
        &self,
        session: &mut Session,
        project: Option<&Project>,
    ) -> Result<()> {
        let policy = self
            .policies
            .get_effective_policy(&session.user_id, session.author.kind, project)
            .await?;
        let mut allowed = policy.get_allowed_scopes();
        if let Some(project) = project {
            allowed = allowed.intersect(&project.scope_ceiling);
        }
        let requested = session.requested.as_ref().unwrap_or(&allowed);
        session.denied = requested.subtract(&allowed);
        session.granted = requested
            .iter()
            .filter(|scope| allowed.allows(scope))
            .cloned()
            .collect();
        session.approved_by = policy.get_approver(&session.granted).to_owned();
        if !session.denied.is_empty() {
            tracing::warn!(
                code = %Code::ScopeDenied,
                session = %session.id,
                "denied {} to {}",
                session.denied,
                session.author
            );
        }
        if let Some(project) = project {
            session.bind_project(project);
            session.label = self
                .masks
                .mask_note(session, session.label.as_deref())
                .await?;
        }
        Ok(())
    }

    /// Stores a new session, and records `session.begin` in the audit log.
    pub async fn insert_session(
        &self,
        session: &Session,
        mcp_connection: Option<String>,
    ) -> Result<()> {
        self.store.insert_session(session, mcp_connection).await?;
        let mut event = session.build_audit_event("session.begin", &session.granted);
        event.why = session.label.clone();
        event.token = Some(session.token_id.clone());
        if !session.denied.is_empty() {
            event.outcome = Some(format!("{} denied {}", Code::ScopeDenied, session.denied));
        }
        Ok(self.store.record_audit_event(event).await?)
    }

    /// Returns a session, live or ended, without checking who asks.
    pub async fn get_session(&self, id: &SessionId) -> Result<Arc<Session>> {
        self.store.require_session(id).await
    }

    /// Returns a live session, without checking who asks.
    pub async fn get_live_session(&self, id: &SessionId) -> Result<Arc<Session>> {
        self.store.require_live_session(id).await
    }

    /// Returns a session, live or ended, that `caller` may use.
    pub async fn get_own_session(&self, caller: &Caller, id: &SessionId) -> Result<Arc<Session>> {
        let session = self.store.require_session(id).await?;
        if !caller.can_use(&session) {
            return Err(no_session_error(id));
        }
        Ok(session)
    }

    /// Returns the live session that a call names. `project_name` binds a session that has no
    /// project, and must match the project of one that has.
    pub async fn resolve_session(
        &self,
        caller: &Caller,
        id: &SessionId,
        project_name: Option<&str>,
    ) -> Result<Arc<Session>> {
        let mut session = self.get_own_session(caller, id).await?;
        if let Err(mut error) = self.store.check_session_live(&session).await {
            // A person can still review the session, from another one in the same project.
            if error.code == Code::NoSession && !caller.is_agent() && !session.is_in_cloud() {
                error.details.ended_in = session.get_project_id().cloned();
            }
            return Err(error);
        }
        if let Some(project_name) = project_name {
            if session.project.is_none() {
                session = self.open_project(&session, project_name).await?;
            }
            self.check_same_project(&session, project_name).await?;
        }
        self.store.record_session_use(&session).await?;
        Ok(session)
    }

    async fn open_project(&self, session: &Session, project_name: &str) -> Result<Arc<Session>> {
        let project = self
            .projects
            .choose_project(&session.user_id, Some(project_name), None)
            .await?;
        let mut session = session.clone();
        self.bind_project(&mut session, project.as_ref()).await?;
        let mut transaction = self.store.begin_audited().await?;
        transaction.save_session_grant(&session).await?;
        let event = session.build_audit_event("session.open", &session.granted);
        transaction.commit([event]).await?;
        self.store.require_live_session(&session.id).await
    }

    async fn check_same_project(&self, session: &Session, project_name: &str) -> Result<()> {
        if session.is_in_project(project_name) {
            return Ok(());
        }
        let project = self
            .projects
            .choose_project(&session.user_id, Some(project_name), None)
            .await?;
        // A move to another device changes the project's id and keeps its name.
        let has_moved = session.epoch > 0;
        if has_moved && project.is_some_and(|project| session.is_in_project(&project.name)) {
            return Ok(());
        }
        let hint = format!("A session never crosses projects: begin one in `{project_name}`");
        Err(no_session_error(&session.id).with_hint(hint))
    }

    /// Handles `session.list`.
    pub async fn list_own_sessions(
        &self,
        caller: &Caller,
        params: session::List,
    ) -> Result<Vec<session::Session>> {
        let filter = if params.ended {
            SessionFilter::LiveOrChanged
        } else {
            SessionFilter::Live
        };
        let mut sessions = self.store.list_user_sessions(&caller.user, filter).await?;
        sessions.retain(|session| caller.can_use(session));
        if let Some(project) = &params.project {
            sessions.retain(|session| session.is_in_project(project));
        }
        Ok(sessions.iter().map(Session::to_view).collect())
    }

    /// Handles `user.sessions`, which is for admins.
    pub async fn list_user_sessions(&self, params: ListSessions) -> Result<Vec<UserSession>> {
        let user = match params.user {
            Some(name) => Some(self.store.require_user(&name).await?.id),
            None => None,
        };
        let mut runs_by_session = HashMap::new();
        for run in self.store.list_open_runs().await? {
            runs_by_session.insert(run.session_id, run.id);
        }
        let to_user_session = |session: Session| UserSession {
            target: session.to_view().device_name,
            run: runs_by_session.get(&session.id).cloned(),
            project: session.project.map(|project| project.name),
            id: session.id,
            user: session.user_name,
            author: session.author,
            granted: session.granted,
            active_at: session.active_at,
        };
        let sessions = self.store.list_live_sessions(user).await?;
        Ok(sessions.into_iter().map(to_user_session).collect())
    }
}

pub(super) fn parse_scopes_parameter(names: &[String]) -> Result<Scopes> {
    Scopes::parse(names).map_err(|error| Error::from(error).at_parameter("scopes"))
}

/// Chooses a new session's author from the caller's token and the `author` and `client` parameters.
fn choose_author(caller: &Caller, author: Option<Author>, client: &str) -> Result<Author> {
    if let Some(author) = &author {
        if author.kind == AuthorKind::External {
            let message = format!("`author` must be `agent:NAME` or `human:NAME`, got `{author}`");
            return Err(Error::new(Code::BadArguments, message).at_parameter("author"));
        }
        if author.is_human() && caller.is_agent() {
            let message = format!("an agent cannot begin a session as `{author}`");
            return Err(Error::new(Code::Forbidden, message)
                .at_parameter("author")
                .with_hint("Omit `author`, or use `agent:NAME`"));
        }
    }
    if let Some(agent_name) = &caller.agent {
        return Ok(Author::new(AuthorKind::Agent, agent_name)?);
    }
    if let Some(author) = author {
        return Ok(author);
    }
    if client.is_empty() && !caller.is_agent() {
        return Ok(Author::new(AuthorKind::Human, &caller.name)?);
    }
    Author::new(AuthorKind::Agent, client)
        .map_err(|error| Error::from(error).at_parameter("client"))
}
