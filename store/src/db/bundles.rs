//! Bundles: each session's log of chunks, and the content chunks that a project's sessions share.

use std::time::Duration;

use ara_proto::{Checksum, ProjectId, SessionId, Timestamp};

use super::{DAY, Store};
use crate::error::Result;
use crate::sql::{Parameter, Statement, impl_from_row, sql};
use crate::vault::Sealed;

/// One read of a log returns the chunks that start within this many bytes.
const READ_WINDOW_BYTES: u64 = 8 << 20;
/// How long the work of a session that ended in the cloud can still be moved to a device.
const LOG_RETENTION: Duration = DAY.saturating_mul(30);
/// How long a content chunk that no log uses is kept, so that the next move need not upload it again.
const CONTENT_RETENTION: Duration = DAY.saturating_mul(7);

#[derive(Clone, Debug)]
pub struct SealedChunk {
    /// The checksum of the chunk's plaintext.
    pub id: Checksum,
    pub sealed: Sealed,
}

/// The byte range of a chunk within its log.
#[derive(Clone, Debug)]
pub struct ChunkExtent {
    pub id: Checksum,
    pub start: u64,
    pub bytes: u64,
}

impl_from_row!(SealedChunk { id, sealed });
impl_from_row!(ChunkExtent { id, start, bytes });

impl Store {
    pub async fn get_log_extent(
        &self,
        session: &SessionId,
        position: u64,
    ) -> Result<Option<ChunkExtent>> {
        let select =
            "SELECT id, start, bytes FROM bundle_logs WHERE session_id = $1 AND position = $2";
        sql!(select, session, position)
            .fetch_optional(&self.pool)
            .await
    }

    /// Durably appends a chunk that refers to `used_contents`. Returns false if `position` already has a chunk.
    pub async fn append_log_chunk(
        &self,
        session: &SessionId,
        position: u64,
        extent: &ChunkExtent,
        sealed: &Sealed,
        used_contents: &[Checksum],
    ) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        let insert = sql!(
            "INSERT INTO bundle_logs (session_id, position, id, start, bytes, sealed) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT DO NOTHING",
            session, position, extent.id, extent.start, extent.bytes, sealed
        );
        let is_new = insert.execute_and_count(&mut *tx).await? == 1;
        let insert_uses = Statement::build_batches(
            "INSERT INTO bundle_uses (session_id, contents_id) VALUES ROWS ON CONFLICT DO NOTHING",
            used_contents
                .iter()
                .map(|id| [session as &dyn Parameter, id]),
        );
        for statement in insert_uses {
            statement.execute(&mut *tx).await?;
        }
        tx.commit().await?;
        self.sync_wal().await?;
        Ok(is_new)
    }

    /// Returns consecutive chunks from `position`: at most 1,000, and about [`READ_WINDOW_BYTES`] in all.
    pub async fn read_log_chunks(
        &self,
        session: &SessionId,
        position: u64,
    ) -> Result<Vec<SealedChunk>> {
        let Some(first) = self.get_log_extent(session, position).await? else {
            return Ok(Vec::new());
        };
        let window_end = first.start + READ_WINDOW_BYTES;
        let select = "SELECT id, sealed FROM bundle_logs WHERE session_id = $1 AND position >= $2 AND position < $2 + 1000
                      AND start < $3 ORDER BY position";
        sql!(select, session, position, window_end)
            .fetch_all(&self.pool)
            .await
    }

    /// Deletes a session's log, and starts the retention period of the content chunks that it used.
    pub async fn delete_bundle_log(&self, session: &SessionId) -> Result<()> {
        for statement in [
            sql!(
                "UPDATE bundle_contents SET used_at = $2 WHERE id IN (SELECT contents_id FROM bundle_uses WHERE session_id = $1)",
                session,
                self.clock.now()
            ),
            sql!("DELETE FROM bundle_logs WHERE session_id = $1", session),
            sql!("DELETE FROM bundle_uses WHERE session_id = $1", session),
        ] {
            statement.execute(&self.pool).await?;
        }
        Ok(())
    }

    /// Returns the manifest of each content chunk of `project`. The caller is about to use some of those chunks, so
    /// all are retained for at least another day.
    pub async fn list_content_manifests(&self, project: &ProjectId) -> Result<Vec<SealedChunk>> {
        let min_used_at = self.clock.now() - CONTENT_RETENTION + DAY;
        let update =
            "UPDATE bundle_contents SET used_at = $2 WHERE project_id = $1 AND used_at < $2";
        sql!(update, project, min_used_at)
            .execute(&self.pool)
            .await?;
        let select = "SELECT id, sealed_label AS sealed FROM bundle_contents WHERE project_id = $1";
        sql!(select, project).fetch_all(&self.pool).await
    }

    /// Returns the total size of the content chunks of `project`.
    pub async fn get_content_bytes(&self, project: &ProjectId) -> Result<u64> {
        let select = "SELECT CAST(COALESCE(SUM(bytes), 0) AS BIGINT) FROM bundle_contents WHERE project_id = $1";
        let total_bytes = sql!(select, project).fetch_optional(&self.pool).await?;
        Ok(total_bytes.unwrap_or(0))
    }

    pub async fn insert_content_chunk(
        &self,
        project: &ProjectId,
        manifest: &Sealed,
        chunk: &SealedChunk,
        bytes: u64,
    ) -> Result<()> {
        let insert = sql!(
            "INSERT INTO bundle_contents (project_id, id, bytes, used_at, sealed_label, sealed) VALUES ($1, $2, $3, $4, $5, $6)
             ON CONFLICT DO NOTHING",
            project, chunk.id, bytes, self.clock.now(), manifest, chunk.sealed
        );
        insert.execute(&self.pool).await
    }

    pub async fn get_content_chunk(
        &self,
        project: &ProjectId,
        id: Checksum,
    ) -> Result<Option<SealedChunk>> {
        let select = "SELECT id, sealed FROM bundle_contents WHERE project_id = $1 AND id = $2";
        sql!(select, project, id).fetch_optional(&self.pool).await
    }

    pub(super) async fn prune_bundles(&self, now: Timestamp) -> Result<()> {
        let log_cutoff = now - LOG_RETENTION;
        let select = "SELECT sessions.id FROM sessions JOIN bundle_logs ON session_id = sessions.id AND position = 0
                      WHERE state = 'ended' AND active_at < $1";
        for session in sql!(select, log_cutoff).fetch_all(&self.pool).await? {
            self.delete_bundle_log(&session).await?;
        }
        let content_cutoff = now - CONTENT_RETENTION;
        let delete = "DELETE FROM bundle_contents WHERE used_at < $1
                      AND NOT EXISTS (SELECT 1 FROM bundle_uses WHERE contents_id = bundle_contents.id)";
        sql!(delete, content_cutoff).execute(&self.pool).await
    }
}
