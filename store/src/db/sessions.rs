//! Sessions.

use std::fmt;
use std::sync::Arc;

use ara_proto::method::session::SessionState;
use ara_proto::{ProjectId, Scopes, SessionId, TokenId, UserId, limits};

use super::audit::AuditedTransaction;
use super::session_row::{StoredMove, select_sessions_where};
use super::{DAY, Store};
use crate::error::{BoxError, Result};
use crate::session::{Session, SessionMove};
use crate::sql::{Column, Statement, impl_from_row, sql};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SessionFilter {
    Live,
    /// Live sessions, and ended sessions that may have changed files.
    LiveOrChanged,
}

/// One of the sessions of an MCP connection.
#[derive(Clone, Debug)]
pub struct McpSession {
    pub id: SessionId,
    pub state: SessionState,
    /// The project's id, because projects on different devices can share a name. If the project has been removed or
    /// its device revoked, this is the name instead, which the successor has too.
    pub project: Option<String>,
    pub project_name: Option<String>,
    pub requested: Option<Scopes>,
    /// Whether the client has ended the session itself, or has been told that it ended.
    pub end_acknowledged: bool,
    /// Whether the client chose the session with `begin` or `open`.
    pub chosen: bool,
}

impl_from_row!(McpSession {
    id, state, project, project_name, requested, end_acknowledged = "end_known", chosen = "chosen_at",
});

/// A live session that must end.
#[derive(Clone, Debug)]
pub struct ExpiredSession {
    pub id: SessionId,
    pub reason: ExpiryReason,
}

impl_from_row!(ExpiredSession { id, reason });

/// The `Display` form is the subject of the `session.end` audit event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ExpiryReason {
    UserDisabled,
    DeviceRevoked,
    TokenRevoked,
    /// Another token that started work in the session was revoked.
    OtherTokenRevoked,
    TokenExpired,
    ProjectRemoved,
    Idle,
}

impl fmt::Display for ExpiryReason {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::UserDisabled => "its user was disabled",
            Self::DeviceRevoked => "its device was revoked",
            Self::TokenRevoked => "its token was revoked",
            Self::OtherTokenRevoked => "a token that had started work in it was revoked",
            Self::TokenExpired => "its token expired",
            Self::ProjectRemoved => "its project was removed",
            Self::Idle => "it was idle for 7 days",
        })
    }
}

/// The variant's name, as [`Store::list_expired_sessions`] selects it.
impl Column for ExpiryReason {
    type Raw = String;

    fn to_raw(&self) -> Result<String, BoxError> {
        Ok(format!("{self:?}"))
    }

    fn from_raw(name: String) -> Result<Self, BoxError> {
        match name.as_str() {
            "UserDisabled" => Ok(Self::UserDisabled),
            "DeviceRevoked" => Ok(Self::DeviceRevoked),
            "TokenRevoked" => Ok(Self::TokenRevoked),
            "OtherTokenRevoked" => Ok(Self::OtherTokenRevoked),
            "TokenExpired" => Ok(Self::TokenExpired),
            "ProjectRemoved" => Ok(Self::ProjectRemoved),
            "Idle" => Ok(Self::Idle),
            _ => Err(format!("unknown expiry reason `{name}`").into()),
        }
    }
}

impl Store {
    pub async fn insert_session(
        &self,
        session: &Session,
        mcp_connection: Option<String>,
    ) -> Result<()> {
        let insert = sql!(
            "INSERT INTO sessions (id, user_id, token_id, author, label, project_id, requested, granted, denied,
                                   approved_by, epoch, state, connection, chosen_at, began_at, active_at, in_cloud, moving,
                                   marked)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9, $10, $11, $12, $13, 0, $14, $14, $15, $16, $17)",
            session.id, session.user_id, session.token_id, session.author, session.label,
            session.get_project_id().cloned(), session.requested, session.granted, session.denied,
            session.approved_by, session.epoch, session.state, mcp_connection, session.began_at,
            session.location.get_target_kind(), session.get_move().map(StoredMove::from), session.created_by_agent
        );
        insert.execute(&self.pool).await
    }

    pub async fn get_session(&self, id: &SessionId) -> Result<Option<Arc<Session>>> {
        let load = async {
            let select = select_sessions_where!("s.id = $1");
            sql!(select, id).fetch_optional(&self.pool).await
        };
        self.session_cache.get_or_load(id, load).await
    }

    /// Returns the newest sessions of `user`.
    pub async fn list_user_sessions(
        &self,
        user: &UserId,
        filter: SessionFilter,
    ) -> Result<Vec<Session>> {
        let include_changed = filter == SessionFilter::LiveOrChanged;
        let select = select_sessions_where!(
            "s.user_id = $1 AND (s.state = 'live' OR $2 = 1 AND worked = 1) ORDER BY began_at DESC LIMIT 1000"
        );
        sql!(select, user, include_changed)
            .fetch_all(&self.pool)
            .await
    }

    /// Returns the most recently active live sessions of `user`, or of all users.
    pub async fn list_live_sessions(&self, user: Option<UserId>) -> Result<Vec<Session>> {
        let select = select_sessions_where!(
            "s.state = 'live' AND s.user_id = COALESCE($1, s.user_id) ORDER BY active_at DESC LIMIT 1000"
        );
        sql!(select, user).fetch_all(&self.pool).await
    }

    /// Returns the live sessions in `project`.
    pub async fn list_project_sessions(&self, project: &ProjectId) -> Result<Vec<Session>> {
        let select = select_sessions_where!("s.project_id = $1 AND s.state = 'live'");
        sql!(select, project).fetch_all(&self.pool).await
    }

    pub async fn list_moving_sessions(&self) -> Result<Vec<Session>> {
        let select = select_sessions_where!("s.moving IS NOT NULL");
        sql!(select).fetch_all(&self.pool).await
    }

    /// Returns the live sessions that must end. The expiry of a person's token does not end their sessions, because
    /// their next token can use those too.
    pub async fn list_expired_sessions(&self) -> Result<Vec<ExpiredSession>> {
        let now = self.clock.now();
        let idle_cutoff = now - limits::SESSION_IDLE_TIMEOUT;
        let select = "SELECT * FROM (
                SELECT s.id, CASE WHEN u.state = 'disabled' THEN 'UserDisabled'
                                  WHEN d.standing = 'revoked' THEN 'DeviceRevoked'
                                  WHEN t.state = 'revoked' THEN 'TokenRevoked'
                                  WHEN EXISTS (SELECT 1 FROM session_guests g JOIN tokens guest ON guest.id = g.token_id
                                               WHERE g.session_id = s.id AND guest.state = 'revoked')
                                      THEN 'OtherTokenRevoked'
                                  WHEN t.agent IS NOT NULL AND t.expires_at <= $1 THEN 'TokenExpired'
                                  WHEN p.removed = 1 THEN 'ProjectRemoved'
                                  WHEN s.active_at < $2 THEN 'Idle' END AS reason
                FROM sessions s JOIN users u ON u.id = s.user_id LEFT JOIN tokens t ON t.id = s.token_id
                LEFT JOIN projects p ON p.id = s.project_id LEFT JOIN devices d ON d.id = p.device_id WHERE s.state = 'live'
            ) AS live WHERE reason IS NOT NULL";
        sql!(select, now, idle_cutoff).fetch_all(&self.pool).await
    }

    /// Records that `token` is starting work in `session` that can outlast the call, so that revoking the token ends
    /// the session.
    pub async fn record_session_token(&self, session: &Session, token: &TokenId) -> Result<()> {
        if *token == session.token_id {
            return Ok(());
        }
        let insert = "INSERT INTO session_guests (session_id, token_id) VALUES ($1, $2) ON CONFLICT DO NOTHING";
        sql!(insert, session.id, token).execute(&self.pool).await
    }

    /// Returns the sessions of an MCP connection that are live or ended within a day. Those that the client chose come
    /// first, newest first, and then those that began implicitly, oldest first.
    pub async fn list_mcp_sessions(&self, connection: &str) -> Result<Vec<McpSession>> {
        let day_ago = self.clock.now() - DAY;
        let select = "SELECT s.id, state, requested, end_known, p.name AS project_name, chosen_at,
                             CASE WHEN removed = 1 OR standing = 'revoked' THEN p.name ELSE p.id END AS project
                      FROM sessions s LEFT JOIN projects p ON p.id = project_id LEFT JOIN devices d ON d.id = p.device_id
                      WHERE connection = $1 AND (state = 'live' OR active_at > $2) ORDER BY chosen_at DESC, began_at";
        sql!(select, connection, day_ago)
            .fetch_all(&self.pool)
            .await
    }

    /// Makes a session the current one of `connection`, and detaches it from any other connection.
    pub async fn choose_mcp_session(&self, id: &SessionId, connection: &str) -> Result<()> {
        let update = "UPDATE sessions SET chosen_at = $2, connection = $3 WHERE id = $1";
        sql!(update, id, self.clock.now(), connection)
            .execute(&self.pool)
            .await
    }

    pub async fn acknowledge_session_end(&self, id: &SessionId) -> Result<()> {
        let update = sql!("UPDATE sessions SET end_known = 1 WHERE id = $1", id);
        self.update_session(id, update).await
    }

    /// Records the start of a move, and increments the epoch, which fences off every operation that was sent earlier.
    pub async fn begin_move(&self, id: &SessionId, pending: &SessionMove) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET moving = $2, epoch = epoch + 1 WHERE id = $1",
            id,
            StoredMove::from(pending)
        );
        self.update_session(id, update).await
    }

    /// Durably records the next stage of a move.
    pub async fn update_move(&self, id: &SessionId, pending: &SessionMove) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET moving = $2 WHERE id = $1",
            id,
            StoredMove::from(pending)
        );
        self.update_session(id, update).await?;
        self.sync_wal().await
    }

    /// Durably abandons a move. The session stays at its source.
    pub async fn clear_move(&self, id: &SessionId) -> Result<()> {
        let update = sql!("UPDATE sessions SET moving = NULL WHERE id = $1", id);
        self.update_session(id, update).await?;
        self.sync_wal().await
    }

    /// Durably switches a session to the project and location of `moved`, in one write.
    pub async fn finish_move(&self, moved: &Session) -> Result<()> {
        // Scopes that were granted during the move are kept, unless the project changes.
        let update = sql!(
            "UPDATE sessions SET granted = CASE WHEN project_id = $2 THEN granted ELSE $3 END, project_id = $2,
                                 in_cloud = $4, moving = NULL, progress = NULL WHERE id = $1",
            moved.id, moved.get_project_id().cloned(), moved.granted, moved.location.get_target_kind()
        );
        self.update_session(&moved.id, update).await?;
        self.sync_wal().await
    }

    pub async fn set_move_progress(&self, id: &SessionId, progress: Option<String>) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET progress = $2 WHERE id = $1",
            id,
            progress
        );
        self.update_session(id, update).await
    }

    /// Sets `has_changes`. A session without a label takes the `why` of its first change as its label.
    pub async fn record_session_change(&self, id: &SessionId, why: Option<String>) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET worked = 1, label = COALESCE(label, $2) WHERE id = $1",
            id,
            why
        );
        self.update_session(id, update).await
    }

    /// Sets `active_at` to the current time.
    pub async fn touch_session(&self, id: &SessionId) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET active_at = $2 WHERE id = $1",
            id,
            self.clock.now()
        );
        self.update_session(id, update).await
    }

    /// Returns false if the session had already ended.
    pub async fn end_session(&self, id: &SessionId) -> Result<bool> {
        // The returned project is NULL unless the session is part of that project's presence.
        let update = sql!(
            "UPDATE sessions SET state = 'ended', active_at = $2 WHERE id = $1 AND state = 'live'
             RETURNING CASE WHEN COALESCE(claims, in_hand) IS NOT NULL THEN project_id END",
            id,
            self.clock.now()
        );
        let row: Option<Option<ProjectId>> = update.fetch_optional(&self.pool).await?;
        self.session_cache.invalidate(id);
        if let Some(Some(project)) = &row {
            self.presence_cache.invalidate(project);
        }
        Ok(row.is_some())
    }

    /// Executes `update`, and invalidates the cached session.
    pub(super) async fn update_session(&self, id: &SessionId, update: Statement) -> Result<()> {
        update.execute(&self.pool).await?;
        self.session_cache.invalidate(id);
        Ok(())
    }
}

impl AuditedTransaction<'_> {
    /// Saves the project and the scopes of `session`. Does nothing if it is already bound to a different project.
    pub async fn save_session_grant(&mut self, session: &Session) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET project_id = $2, granted = $3, denied = $4, approved_by = $5,
                                 in_cloud = CASE WHEN project_id IS NULL THEN $6 ELSE in_cloud END
             WHERE id = $1 AND COALESCE(project_id, $2) = $2",
            session.id,
            session.get_project_id().cloned(),
            session.granted,
            session.denied,
            session.approved_by,
            session.location.get_target_kind()
        );
        update.execute(&mut *self.tx).await
    }
}
