//! Queries over every column that is encrypted with the Hub's key and outlives a restart.

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::Result;
use crate::sql::{impl_from_row, sql};
use crate::vault::{Sealed, Vault};

/// The statements for one column. A value can be megabytes long, so rows are listed by key and read one at a time.
struct SealedColumn {
    select_sample: &'static str,
    select_keys: &'static str,
    select_value: &'static str,
    update_value: &'static str,
}

/// Builds a [`SealedColumn`] whose rows are identified by two text expressions.
#[rustfmt::skip]
macro_rules! sealed_column {
    ($table:literal, $column:literal, key: $first:literal, $second:literal) => {
        SealedColumn {
            select_sample: concat!("SELECT ", $column, " FROM ", $table, " WHERE ", $column, " IS NOT NULL LIMIT 1"),
            select_keys: concat!(
                "SELECT ", $first, " AS first_key, ", $second, " AS second_key FROM ", $table,
                " WHERE ", $column, " IS NOT NULL"
            ),
            select_value: concat!("SELECT ", $column, " FROM ", $table, " WHERE ", $first, " = $1 AND ", $second, " = $2"),
            update_value: concat!("UPDATE ", $table, " SET ", $column, " = $3 WHERE ", $first, " = $1 AND ", $second, " = $2"),
        }
    };
}

const SEALED_COLUMNS: [SealedColumn; 8] = [
    sealed_column!("secrets", "sealed_value", key: "project_id", "name"),
    sealed_column!("models", "sealed_key", key: "name", "''"),
    sealed_column!("projects", "sealed_setup", key: "id", "''"),
    sealed_column!("projects", "sealed_origin", key: "id", "''"),
    sealed_column!("webhooks", "sealed_endpoint", key: "id", "''"),
    sealed_column!("bundle_logs", "sealed", key: "session_id", "CAST(position AS TEXT)"),
    sealed_column!("bundle_contents", "sealed_label", key: "project_id", "id"),
    sealed_column!("bundle_contents", "sealed", key: "project_id", "id"),
];

struct RowKey {
    first: String,
    second: String,
}

impl_from_row!(RowKey { first = "first_key", second = "second_key" });

impl Store {
    /// Returns any one sealed value, with which a key can be tested.
    pub async fn get_sealed_sample(&self) -> Result<Option<Sealed>> {
        for column in &SEALED_COLUMNS {
            if let Some(sample) = sql!(column.select_sample)
                .fetch_optional(&self.pool)
                .await?
            {
                return Ok(Some(sample));
            }
        }
        Ok(None)
    }
}

impl AuditedTransaction<'_> {
    /// Encrypts every sealed value with the current key of `vault`. Returns the number of values that no key could
    /// decrypt, which are left unchanged.
    pub(crate) async fn reseal_values(&mut self, vault: &Vault) -> Result<usize> {
        let mut undecryptable_count = 0;
        for column in &SEALED_COLUMNS {
            let keys: Vec<RowKey> = sql!(column.select_keys).fetch_all(&mut *self.tx).await?;
            for key in keys {
                let select = sql!(column.select_value, key.first, key.second);
                let sealed: Option<Sealed> = select.fetch_optional(&mut *self.tx).await?;
                let Some(plaintext) = sealed.and_then(|sealed| vault.unseal_bytes(&sealed).ok())
                else {
                    undecryptable_count += 1;
                    continue;
                };
                let resealed = vault.seal_bytes(&plaintext)?;
                sql!(column.update_value, key.first, key.second, resealed)
                    .execute(&mut *self.tx)
                    .await?;
            }
        }
        Ok(undecryptable_count)
    }
}
