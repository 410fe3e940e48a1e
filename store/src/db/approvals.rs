//! Sessions' requests for scopes.

use ara_proto::method::session::{Approval, ApprovalState};
use ara_proto::{ApprovalId, SessionId, Timestamp, UserId};

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::Result;
use crate::sql::{impl_from_row, sql};

impl_from_row!(Approval {
    id, session = "session_id", author, project, scopes, why, state, approved_by, asked_at,
});

macro_rules! select_approvals_where {
    ($condition:literal) => {
        concat!(
            "SELECT a.*, s.author, p.name AS project FROM approvals a
             JOIN sessions s ON s.id = a.session_id JOIN projects p ON p.id = s.project_id WHERE ",
            $condition,
            " ORDER BY asked_at"
        )
    };
}

impl Store {
    pub async fn list_session_approvals(&self, session: &SessionId) -> Result<Vec<Approval>> {
        let select = select_approvals_where!("s.id = $1");
        sql!(select, session).fetch_all(&self.pool).await
    }

    pub async fn list_pending_session_approvals(
        &self,
        session: &SessionId,
    ) -> Result<Vec<Approval>> {
        let select = select_approvals_where!("s.id = $1 AND a.state = 'pending'");
        sql!(select, session).fetch_all(&self.pool).await
    }

    /// Deletes the pending requests that `session` has made since `since`.
    pub async fn delete_pending_approvals(
        &self,
        session: &SessionId,
        since: Timestamp,
    ) -> Result<()> {
        let delete =
            "DELETE FROM approvals WHERE session_id = $1 AND state = 'pending' AND asked_at >= $2";
        sql!(delete, session, since).execute(&self.pool).await
    }

    /// Returns the pending requests of the live sessions of `user`.
    pub async fn list_pending_approvals(&self, user: &UserId) -> Result<Vec<Approval>> {
        let select =
            select_approvals_where!("s.user_id = $1 AND s.state = 'live' AND a.state = 'pending'");
        sql!(select, user).fetch_all(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    pub async fn insert_approval(&mut self, approval: &Approval) -> Result<()> {
        let insert = sql!(
            "INSERT INTO approvals (id, session_id, scopes, why, state, asked_at) VALUES ($1, $2, $3, $4, $5, $6)",
            approval.id,
            approval.session,
            approval.scopes,
            approval.why,
            approval.state,
            approval.asked_at
        );
        insert.execute(&mut *self.tx).await
    }

    /// Sets the state of a request, if it is still pending.
    pub async fn decide_approval(
        &mut self,
        id: &ApprovalId,
        state: ApprovalState,
        approved_by: Option<String>,
    ) -> Result<()> {
        let update =
            "UPDATE approvals SET state = $2, approved_by = $3 WHERE id = $1 AND state = 'pending'";
        sql!(update, id, state, approved_by)
            .execute(&mut *self.tx)
            .await
    }
}
