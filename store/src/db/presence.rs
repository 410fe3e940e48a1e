//! What the sessions in one project know of each other: claims, editor states and undelivered notices.

use std::sync::Arc;

use ara_proto::change::Notice;
use ara_proto::method::session::{Claim, OthersClaim};
use ara_proto::{Author, ProjectId, SessionId, Timestamp};

use super::Store;
use crate::error::Result;
use crate::session::{EditorState, Session};
use crate::sql::{Statement, encode_json, impl_from_row, sql};

/// A live session's claims and editor state. If `session` is `None`, the row means that `author` has undelivered
/// notices, so that one query reads both.
#[derive(Clone, Debug)]
pub struct PresenceRow {
    pub session: Option<SessionId>,
    pub author: Author,
    pub claims: Option<Vec<Claim>>,
    pub editor_state: Option<EditorState>,
}

impl_from_row!(PresenceRow { session, author, claims, editor_state = "in_hand" });

#[derive(Default)]
pub struct ProjectPresence {
    rows: Vec<PresenceRow>,
}

impl ProjectPresence {
    /// Iterates over the live sessions that have claims or an editor state.
    pub fn iter_sessions(&self) -> impl Iterator<Item = &PresenceRow> {
        self.rows.iter().filter(|row| row.session.is_some())
    }

    pub fn iter_other_sessions<'a>(
        &'a self,
        excluded: &'a SessionId,
    ) -> impl Iterator<Item = &'a PresenceRow> {
        self.iter_sessions()
            .filter(move |row| row.session.as_ref() != Some(excluded))
    }

    /// Iterates over the claims that have not expired at `now`, except those of the session `excluded`.
    pub fn iter_other_claims<'a>(
        &'a self,
        excluded: &'a SessionId,
        now: Timestamp,
    ) -> impl Iterator<Item = OthersClaim> + 'a {
        self.iter_other_sessions(excluded).flat_map(move |row| {
            let claims = row.claims.as_deref().unwrap_or_default();
            let unexpired = claims.iter().filter(move |claim| now < claim.expires_at);
            unexpired.map(|claim| OthersClaim {
                author: row.author.clone(),
                target: claim.target.clone(),
            })
        })
    }

    pub fn has_notices_for(&self, recipient: &Author) -> bool {
        self.rows
            .iter()
            .any(|row| row.session.is_none() && row.author == *recipient)
    }
}

impl Store {
    pub async fn get_project_presence(&self, project: &ProjectId) -> Result<Arc<ProjectPresence>> {
        let load = async {
            let select = sql!(
                "SELECT id AS session, author, claims, in_hand FROM sessions
                 WHERE project_id = $1 AND state = 'live' AND (claims IS NOT NULL OR in_hand IS NOT NULL)
                 UNION ALL SELECT NULL, author, NULL, NULL FROM notices WHERE project_id = $1 GROUP BY author",
                project
            );
            let rows = select.fetch_all(&self.pool).await?;
            Ok(Some(ProjectPresence { rows }))
        };
        let presence = self.presence_cache.get_or_load(project, load).await?;
        Ok(presence.unwrap_or_default())
    }

    pub async fn save_claims(&self, session: &Session, claims: &[Claim]) -> Result<()> {
        let claims_json = encode_json(claims)?;
        let update = sql!(
            "UPDATE sessions SET claims = $2 WHERE id = $1",
            session.id,
            claims_json
        );
        self.update_presence(session, update).await
    }

    pub async fn save_editor_state(&self, session: &Session, state: &EditorState) -> Result<()> {
        let update = sql!(
            "UPDATE sessions SET in_hand = $2 WHERE id = $1",
            session.id,
            state
        );
        self.update_presence(session, update).await
    }

    async fn update_presence(&self, session: &Session, update: Statement) -> Result<()> {
        self.update_session(&session.id, update).await?;
        if let Some(project) = session.get_project_id() {
            self.presence_cache.invalidate(project);
        }
        Ok(())
    }

    /// Stores `notice` for the author whose work was overwritten.
    pub async fn insert_notice(&self, project: &ProjectId, notice: &Notice) -> Result<()> {
        let insert =
            "INSERT INTO notices (project_id, author, notice, made_at) VALUES ($1, $2, $3, $4)";
        sql!(insert, project, notice.over, notice, self.clock.now())
            .execute(&self.pool)
            .await?;
        self.presence_cache.invalidate(project);
        Ok(())
    }

    /// Deletes and returns the undelivered notices of `recipient`.
    pub async fn take_notices(
        &self,
        project: &ProjectId,
        recipient: &Author,
    ) -> Result<Vec<Notice>> {
        let delete = "DELETE FROM notices WHERE project_id = $1 AND author = $2 RETURNING notice";
        let notices = sql!(delete, project, recipient)
            .fetch_all(&self.pool)
            .await?;
        self.presence_cache.invalidate(project);
        Ok(notices)
    }
}
