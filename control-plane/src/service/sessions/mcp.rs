//! The state of MCP connections: which session serves a tool call that names none, and each
//! client's handshake.

use std::sync::Arc;
use std::time::Duration;

use ara_proto::format::format_elapsed;
use ara_proto::method::session::{Begin, SessionState};
use ara_proto::tools::ToolCall;
use ara_proto::{Clock, Result, SessionId};
use ara_store::{EphemeralKind, McpSession, Session, Store};

use super::Sessions;
use crate::locks::{LockKey, Locks};
use crate::service::{Caller, Infrastructure};

/// How long after its handshake a client can be served by a replica that lacks it in memory.
const HANDSHAKE_TTL: Duration = Duration::from_secs(30 * 24 * 3600);

pub struct McpSessions {
    store: Arc<Store>,
    locks: Arc<Locks>,
    clock: Clock,
    sessions: Arc<Sessions>,
}

/// The session of a tool call that named none.
pub struct DefaultSession {
    pub id: SessionId,
    /// Tells the model that the session is new, if it may expect an earlier one.
    pub notice: Option<String>,
}

enum SessionSearch {
    Found(SessionId),
    NotFound {
        /// The project in which to begin a session.
        project: Option<String>,
        /// The session to replace, which someone else ended. Its replacement must not get more scopes.
        ended_session: Option<McpSession>,
    },
}

impl McpSessions {
    pub(in crate::service) fn new(base: &Infrastructure, sessions: &Arc<Sessions>) -> Self {
        Self {
            store: base.store.clone(),
            locks: base.locks.clone(),
            clock: base.clock.clone(),
            sessions: sessions.clone(),
        }
    }

    /// Returns a live session of the call's connection, and begins one if there is none.
    pub async fn get_or_begin_session(
        &self,
        caller: &Caller,
        call: &ToolCall,
        project_name: Option<&str>,
    ) -> Result<DefaultSession> {
        if let SessionSearch::Found(id) = self.find_session(caller, call, project_name).await? {
            return Ok(DefaultSession { id, notice: None });
        }
        // Concurrent first calls must share one session, so search again under the lock.
        let lock_key = LockKey::McpConnection(call.connection.clone());
        let _connection_lock = self.locks.acquire(lock_key).await?;
        match self.find_session(caller, call, project_name).await? {
            SessionSearch::Found(id) => Ok(DefaultSession { id, notice: None }),
            SessionSearch::NotFound {
                project,
                ended_session,
            } => {
                self.begin_session(caller, call, project, ended_session)
                    .await
            }
        }
    }

    async fn begin_session(
        &self,
        caller: &Caller,
        call: &ToolCall,
        project: Option<String>,
        ended_session: Option<McpSession>,
    ) -> Result<DefaultSession> {
        let mut params = Begin {
            client: call.client.clone(),
            project,
            ..Begin::default()
        };
        if let Some(ended_session) = &ended_session
            && let Some(requested) = &ended_session.requested
        {
            params.scopes = Some(requested.iter().map(ToString::to_string).collect());
        }
        let session = self.sessions.build_session(caller, params).await?;
        self.sessions
            .insert_session(&session, Some(call.connection.clone()))
            .await?;
        let Some(ended_session) = ended_session else {
            let notice = self.describe_earlier_session(caller, &session).await?;
            return Ok(DefaultSession {
                id: session.id,
                notice,
            });
        };
        if ended_session.chosen {
            self.choose_session(&session.id, &call.connection).await?;
        }
        self.acknowledge_end(&ended_session.id).await?;
        let notice = format!(
            "Your session {} was ended, so this call began a new one. Its diff and rollback do not \
             cover the earlier work.",
            ended_session.id
        );
        Ok(DefaultSession {
            id: session.id,
            notice: Some(notice),
        })
    }

    /// Only `begin` and `open` change the default project of later calls. A call that names another
    /// project does not, and neither does the end of a session.
    async fn find_session(
        &self,
        caller: &Caller,
        call: &ToolCall,
        project_name: Option<&str>,
    ) -> Result<SessionSearch> {
        let sessions = self.store.list_mcp_sessions(&call.connection).await?;
        let default_project = match sessions.first() {
            Some(first) if first.chosen || call.project.is_none() => first.project.as_deref(),
            _ => None,
        };
        let project = project_name.or(default_project).or(call.project.as_deref());
        let mut ended_session = None;
        for session in &sessions {
            if session.state == SessionState::Live {
                match self
                    .sessions
                    .resolve_session(caller, &session.id, project)
                    .await
                {
                    Ok(_) => return Ok(SessionSearch::Found(session.id.clone())),
                    Err(error) if error.is_transient() => return Err(error),
                    Err(_) => {}
                }
            } else if !session.end_acknowledged && matches_project(session, project) {
                ended_session = Some(session.clone());
                break;
            }
        }
        Ok(SessionSearch::NotFound {
            project: project.map(str::to_owned),
            ended_session,
        })
    }

    /// Points to a live session of the same author that has changes. A client that restarts has a
    /// new connection, and would otherwise conclude that its work is lost.
    async fn describe_earlier_session(
        &self,
        caller: &Caller,
        new_session: &Session,
    ) -> Result<Option<String>> {
        let Some(project) = new_session.get_project_id() else {
            return Ok(None);
        };
        let mut sessions = self.store.list_project_sessions(project).await?;
        sessions.retain(|session| {
            session.has_changes && session.author == new_session.author && caller.can_use(session)
        });
        let Some(earlier) = sessions.iter().max_by_key(|session| session.active_at) else {
            return Ok(None);
        };
        Ok(Some(format!(
            "This call began a new session. Another session with your name, {}, was used {}. If that \
             was you, before a restart, continue in it: ara_session action \"open\", with its id as \
             `session`.",
            earlier.id,
            format_elapsed(earlier.active_at, self.clock.now())
        )))
    }

    /// Makes the session the default of `connection`, and of no other connection.
    pub async fn choose_session(&self, id: &SessionId, connection: &str) -> Result<()> {
        Ok(self.store.choose_mcp_session(id, connection).await?)
    }

    /// Records that the client knows that the session has ended.
    pub async fn acknowledge_end(&self, id: &SessionId) -> Result<()> {
        Ok(self.store.acknowledge_session_end(id).await?)
    }

    pub async fn load_handshake(&self, connection: &str) -> Result<Option<String>> {
        let kind = EphemeralKind::McpClient;
        Ok(self.store.get_ephemeral(kind, connection).await?)
    }

    pub async fn save_handshake(&self, connection: &str, handshake: &str) -> Result<()> {
        self.store
            .put_ephemeral(
                EphemeralKind::McpClient,
                connection,
                handshake,
                HANDSHAKE_TTL,
            )
            .await?;
        Ok(())
    }

    pub async fn delete_handshake(&self, connection: &str) -> Result<()> {
        let kind = EphemeralKind::McpClient;
        self.store.take_ephemeral(kind, connection).await?;
        Ok(())
    }
}

/// Returns whether `session` could have served a call for `project`, which is a name or an id.
fn matches_project(session: &McpSession, project: Option<&str>) -> bool {
    project.is_none()
        || session.project.is_none()
        || session.project.as_deref() == project
        || session.project_name.as_deref() == project
}
