//! Models, runs and transcripts.

use ara_proto::method::run::{Budget, Effort, List, Model, RunState, Usage};
use ara_proto::{CheckpointId, Error, MachineId, OperationId, RunId, SessionId, Timestamp, UserId};
use serde::Serialize;
use serde::de::DeserializeOwned;
use sqlx::any::AnyRow;

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::Result;
use crate::sql::{FromRow, decode_json, encode_json, impl_from_row, read_column, sql};
use crate::vault::Sealed;

#[derive(Clone, Debug)]
pub struct StoredModel {
    pub model: Model,
    /// The API key and the extra headers for the model's provider.
    pub sealed_key: Option<Sealed>,
    pub is_default: bool,
}

#[derive(Clone, Debug)]
pub struct Run {
    pub id: RunId,
    pub session_id: SessionId,
    pub state: RunState,
    pub prompt: String,
    pub model: String,
    pub budget: Budget,
    pub effort: Option<Effort>,
    pub answer: Option<String>,
    pub error: Option<Error>,
    /// The checkpoint of the run's first turn.
    pub checkpoint: Option<CheckpointId>,
    pub machine_id: Option<MachineId>,
    pub usage: Usage,
    pub started_at: Timestamp,
}

impl_from_row!(StoredModel {
    model,
    sealed_key,
    is_default
});
impl_from_row!(Run {
    id,
    session_id,
    state,
    prompt,
    model,
    budget,
    effort,
    answer,
    error,
    checkpoint,
    machine_id,
    usage,
    started_at,
});

/// One entry of a session's transcript. The caller defines `Entry`, which is stored as JSON.
#[derive(Clone, Debug)]
pub struct TranscriptRow<Entry> {
    pub position: u64,
    pub run_id: RunId,
    pub entry: Entry,
}

impl<Entry: DeserializeOwned> FromRow for TranscriptRow<Entry> {
    fn from_row(row: &AnyRow) -> Result<Self> {
        let entry_json: String = read_column(row, "entry")?;
        Ok(Self {
            position: read_column(row, "position")?,
            run_id: read_column(row, "run_id")?,
            entry: decode_json("entry", &entry_json)?,
        })
    }
}

impl Store {
    /// Returns all models. If there is only one, it is the default.
    pub async fn list_models(&self) -> Result<Vec<StoredModel>> {
        let mut models: Vec<StoredModel> = sql!("SELECT * FROM models ORDER BY name")
            .fetch_all(&self.pool)
            .await?;
        let is_only_model = models.len() == 1;
        for stored in &mut models {
            stored.model.default = is_only_model || stored.is_default;
        }
        Ok(models)
    }

    /// Whether `session` has at least one run, and no open run.
    pub async fn are_all_runs_finished(&self, session: &SessionId) -> Result<bool> {
        let select = "SELECT state FROM runs WHERE session_id = $1 ORDER BY state IN ('done', 'failed', 'cancelled') LIMIT 1";
        let state = sql!(select, session).fetch_optional(&self.pool).await?;
        Ok(state.is_some_and(RunState::is_terminal))
    }

    /// Returns false if the run's session already has an open run.
    pub async fn insert_run(&self, run: &Run) -> Result<bool> {
        let insert = sql!(
            "INSERT INTO runs (id, session_id, state, prompt, model, budget, usage, started_at, effort)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING",
            run.id,
            run.session_id,
            run.state,
            run.prompt,
            run.model,
            run.budget,
            run.usage,
            run.started_at,
            run.effort
        );
        Ok(insert.execute_and_count(&self.pool).await? == 1)
    }

    /// Saves the run's state, answer, error, machine and usage.
    pub async fn update_run(&self, run: &Run) -> Result<()> {
        let update = sql!(
            "UPDATE runs SET state = $2, answer = $3, error = $4, machine_id = $5, usage = $6 WHERE id = $1",
            run.id,
            run.state,
            run.answer,
            run.error,
            run.machine_id,
            run.usage
        );
        update.execute(&self.pool).await
    }

    /// Sets the checkpoint of `run`, unless it has one.
    pub async fn record_first_checkpoint(
        &self,
        run: &RunId,
        checkpoint: &CheckpointId,
    ) -> Result<()> {
        let update = "UPDATE runs SET checkpoint = $2 WHERE id = $1 AND checkpoint IS NULL";
        sql!(update, run, checkpoint).execute(&self.pool).await
    }

    pub async fn get_run(&self, id: &RunId) -> Result<Option<Run>> {
        sql!("SELECT * FROM runs WHERE id = $1", id)
            .fetch_optional(&self.pool)
            .await
    }

    /// Returns the newest runs of `user` that match `filter`.
    pub async fn list_runs(&self, user: &UserId, filter: List) -> Result<Vec<Run>> {
        let select = sql!(
            "SELECT r.* FROM runs r JOIN sessions s ON s.id = r.session_id JOIN projects p ON p.id = s.project_id
             WHERE s.user_id = $1 AND s.id = COALESCE($2, s.id) AND COALESCE($3, p.id) IN (p.id, p.name)
             ORDER BY started_at DESC LIMIT 200",
            user, filter.session, filter.project
        );
        select.fetch_all(&self.pool).await
    }

    pub async fn list_open_runs(&self) -> Result<Vec<Run>> {
        let select = "SELECT * FROM runs WHERE state NOT IN ('done', 'failed', 'cancelled')";
        sql!(select).fetch_all(&self.pool).await
    }

    /// Queues `text` for the model of `run`. Returns false if the run no longer accepts messages.
    pub async fn insert_run_message(
        &self,
        run: &RunId,
        id: &OperationId,
        text: &str,
    ) -> Result<bool> {
        let mut tx = self.pool.begin().await?;
        let update = sql!(
            "UPDATE runs SET message_count = message_count + 1 WHERE id = $1 AND accepts_messages = 1",
            run
        );
        if update.execute_and_count(&mut *tx).await? == 0 {
            return Ok(false);
        }
        let insert = sql!(
            "INSERT INTO run_messages (id, run_id, position, text) SELECT $2, id, message_count - 1, $3 FROM runs WHERE id = $1",
            run,
            id,
            text.to_owned()
        );
        insert.execute(&mut *tx).await?;
        tx.commit().await?;
        Ok(true)
    }

    /// Returns the run that the message `id` was sent to.
    pub async fn get_run_of_message(&self, id: &OperationId) -> Result<Option<Run>> {
        let select =
            "SELECT r.* FROM runs r JOIN run_messages m ON m.run_id = r.id WHERE m.id = $1";
        sql!(select, id).fetch_optional(&self.pool).await
    }

    /// Returns the messages that were sent to `run`, oldest first, without the first `skip_count`.
    pub async fn list_run_messages(&self, run: &RunId, skip_count: u64) -> Result<Vec<String>> {
        let select =
            "SELECT text FROM run_messages WHERE run_id = $1 AND position >= $2 ORDER BY position";
        sql!(select, run, skip_count).fetch_all(&self.pool).await
    }

    /// Makes `run` refuse further messages. Returns false, and changes nothing, if it has more than `delivered_count`.
    pub async fn close_run_messages(&self, run: &RunId, delivered_count: u64) -> Result<bool> {
        let update = "UPDATE runs SET accepts_messages = 0 WHERE id = $1 AND message_count <= $2";
        Ok(sql!(update, run, delivered_count)
            .execute_and_count(&self.pool)
            .await?
            == 1)
    }

    pub async fn append_transcript_row<Entry: Serialize>(
        &self,
        session: &SessionId,
        row: &TranscriptRow<Entry>,
    ) -> Result<()> {
        let entry_json = encode_json(&row.entry)?;
        let insert =
            "INSERT INTO transcripts (session_id, position, run_id, entry) VALUES ($1, $2, $3, $4)";
        sql!(insert, session, row.position, row.run_id, entry_json)
            .execute(&self.pool)
            .await
    }

    pub async fn list_session_transcript<Entry: DeserializeOwned>(
        &self,
        session: &SessionId,
    ) -> Result<Vec<TranscriptRow<Entry>>> {
        let select = "SELECT * FROM transcripts WHERE session_id = $1 ORDER BY position";
        sql!(select, session).fetch_all(&self.pool).await
    }

    pub async fn list_run_transcript<Entry: DeserializeOwned>(
        &self,
        run: &RunId,
        first_position: u64,
        limit: u64,
    ) -> Result<Vec<TranscriptRow<Entry>>> {
        let select = "SELECT * FROM transcripts WHERE run_id = $1 AND position >= $2 ORDER BY position LIMIT $3";
        sql!(select, run, first_position, limit)
            .fetch_all(&self.pool)
            .await
    }
}

impl AuditedTransaction<'_> {
    pub async fn set_model(&mut self, model: &Model, api_key: Option<Sealed>) -> Result<()> {
        let update_others = if model.default {
            "UPDATE models SET is_default = 0"
        } else {
            // The only model has been the default implicitly, and stays the default.
            "UPDATE models SET is_default = 1 WHERE (SELECT COUNT(*) FROM models) = 1"
        };
        sql!(update_others).execute(&mut *self.tx).await?;
        let upsert = sql!(
            "INSERT INTO models (name, model, sealed_key, is_default) VALUES ($1, $2, $3, $4)
             ON CONFLICT (name) DO UPDATE SET model = $2, sealed_key = $3,
                 is_default = CASE WHEN $4 = 1 THEN 1 ELSE models.is_default END",
            model.id,
            model,
            api_key,
            model.default
        );
        upsert.execute(&mut *self.tx).await
    }

    /// Returns false if there is no model `name`.
    pub async fn remove_model(&mut self, name: &str) -> Result<bool> {
        let delete = sql!("DELETE FROM models WHERE name = $1", name);
        Ok(delete.execute_and_count(&mut *self.tx).await? == 1)
    }
}
