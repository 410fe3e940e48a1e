//! Callers' idempotency keys, and the outcomes of their calls.

use ara_proto::{Checksum, Error, OperationId, ReplicaId};
use sqlx::any::AnyRow;

use super::Store;
use crate::error::{Result, StoreError};
use crate::sql::{FromRow, read_column, sql};

/// The first call that used an idempotency key.
#[derive(Clone, Debug)]
pub struct IdempotencyRecord {
    /// The hash of the call's method and parameters.
    pub fingerprint: Checksum,
    /// Every attempt of the call uses this id, so that the worker runs it at most once.
    pub operation_id: OperationId,
    /// The replica that made the first attempt.
    pub replica_id: ReplicaId,
    /// The response as JSON, or the error. `None` until an outcome is saved.
    pub outcome: Option<Result<String, Error>>,
}

impl FromRow for IdempotencyRecord {
    fn from_row(row: &AnyRow) -> Result<Self> {
        let outcome = match read_column::<Option<bool>>(row, "ok")? {
            Some(true) => Some(Ok(read_column(row, "answer")?)),
            Some(false) => Some(Err(read_column(row, "answer")?)),
            None => None,
        };
        Ok(Self {
            fingerprint: read_column(row, "fingerprint")?,
            operation_id: read_column(row, "operation_id")?,
            replica_id: read_column(row, "replica_id")?,
            outcome,
        })
    }
}

impl Store {
    /// Records `key` if it is new, and returns the record of its first use. The record has `operation` as its id only
    /// if this is that first use.
    pub async fn claim_idempotency_key(
        &self,
        key: Checksum,
        fingerprint: Checksum,
        operation: &OperationId,
    ) -> Result<IdempotencyRecord> {
        let upsert = sql!(
            "INSERT INTO idempotency_keys (hash, fingerprint, operation_id, replica_id, made_at)
             VALUES ($1, $2, $3, $4, $5)
             ON CONFLICT (hash) DO UPDATE SET hash = $1 RETURNING fingerprint, operation_id, replica_id, ok, answer",
            key, fingerprint, operation, self.replica_id(), self.clock.now()
        );
        let record = upsert.fetch_optional(&self.pool).await?;
        record.ok_or(StoreError::MissingRow {
            table: "idempotency_keys",
        })
    }

    /// Deletes the key of a call that did not run, so that the caller can use it again.
    pub async fn delete_idempotency_key(&self, key: Checksum) -> Result<()> {
        sql!("DELETE FROM idempotency_keys WHERE hash = $1", key)
            .execute(&self.pool)
            .await
    }

    pub async fn save_idempotency_outcome(
        &self,
        key: Checksum,
        outcome: Result<&str, &Error>,
    ) -> Result<()> {
        let text = "UPDATE idempotency_keys SET ok = $2, answer = $3 WHERE hash = $1";
        let is_ok = outcome.is_ok();
        let update = match outcome {
            Ok(response) => sql!(text, key, is_ok, response),
            Err(error) => sql!(text, key, is_ok, error),
        };
        update.execute(&self.pool).await
    }
}
