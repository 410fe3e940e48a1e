//! Backups: every row of one snapshot as JSON Lines, so that a backup of SQLite can be restored to PostgreSQL.

use std::io::{BufRead, Write};

use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};
use sqlx::any::AnyRow;
use sqlx::{AnyConnection, AssertSqlSafe, Column, Row};

use super::Store;
use crate::error::{Result, StoreError};
use crate::sql::{encode_json, format_placeholders, sql};

const FORMAT_VERSION: u32 = 1;

/// The tables in a backup, each after those that it references. Operations, invitations and idempotency keys are
/// omitted: a restore must not run anything again, or revive an invitation that has since been used.
const TABLES: &[&str] = &[
    "users",
    "workers",
    "devices",
    "tokens",
    "projects",
    "secrets",
    "secret_pulls",
    "policies",
    "sessions",
    "approvals",
    "machines",
    "bundle_logs",
    "bundle_contents",
    "bundle_uses",
    "models",
    "runs",
    "transcripts",
    "run_messages",
    "spending",
    "spending_caps",
    "audit",
    "webhooks",
];

/// One line of a backup.
#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
enum Record {
    Start {
        format: u32,
    },
    Row {
        table: String,
        /// The row's columns by name, without those that are NULL.
        values: Map<String, Value>,
    },
    /// A backup without this record is truncated.
    End,
}

impl Store {
    pub(crate) async fn write_backup(&self, output: &mut impl Write) -> Result<()> {
        let mut tx = self.pool.begin().await?;
        if self.is_shared() {
            sql!("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")
                .execute(&mut *tx)
                .await?;
        }
        write_record(
            output,
            &Record::Start {
                format: FORMAT_VERSION,
            },
        )?;
        for &table in TABLES {
            let select = AssertSqlSafe(format!("SELECT * FROM {table}"));
            let mut rows = sqlx::query(select).fetch(&mut *tx);
            while let Some(row) = rows.try_next().await? {
                let record = Record::Row {
                    table: table.to_owned(),
                    values: read_values(&row),
                };
                write_record(output, &record)?;
            }
        }
        write_record(output, &Record::End)
    }

    /// Fills an empty database from `backup`, in one transaction. Live sessions, runs and machines are ended. Every
    /// credential is suspended, because it may have been revoked after the backup was made.
    pub(crate) async fn restore_backup(&self, backup: impl BufRead) -> Result<()> {
        if !self.list_users().await?.is_empty() {
            return Err(StoreError::DatabaseNotEmpty);
        }
        let mut tx = self.pool.begin().await?;
        let mut is_complete = false;
        for record in serde_json::Deserializer::from_reader(backup).into_iter() {
            match record.map_err(StoreError::ParseBackup)? {
                Record::Start {
                    format: FORMAT_VERSION,
                } => {}
                Record::Start { format } => return Err(StoreError::NewerBackup { format }),
                Record::Row { table, values } => insert_row(&mut tx, table, values).await?,
                Record::End => is_complete = true,
            }
        }
        if !is_complete {
            return Err(StoreError::TruncatedBackup);
        }
        for statement in [
            sql!("UPDATE tokens SET state = 'held' WHERE state = 'active'"),
            sql!("UPDATE devices SET standing = 'pending', instance = NULL WHERE standing = 'enrolled'"),
            sql!("UPDATE sessions SET state = 'ended', moving = NULL, progress = NULL"),
            sql!("UPDATE runs SET state = 'cancelled' WHERE state NOT IN ('done', 'failed')"),
            sql!(
                "UPDATE machines SET state = 'discarded', reason = 'the Hub was restored from a backup', changed_at = $1
                 WHERE state NOT IN ('discarded', 'expired')",
                self.clock.now()
            ),
        ] {
            statement.execute(&mut *tx).await?;
        }
        Ok(tx.commit().await?)
    }
}

fn write_record(output: &mut impl Write, record: &Record) -> Result<()> {
    writeln!(output, "{}", encode_json(record)?).map_err(StoreError::WriteBackup)
}

/// Returns the columns of `row` that are not NULL. The schema has only `BIGINT` and `TEXT` columns.
fn read_values(row: &AnyRow) -> Map<String, Value> {
    let mut values = Map::new();
    for column in row.columns() {
        if let Ok(number) = row.try_get::<i64, _>(column.ordinal()) {
            values.insert(column.name().to_owned(), number.into());
        } else if let Ok(text) = row.try_get::<String, _>(column.ordinal()) {
            values.insert(column.name().to_owned(), text.into());
        }
    }
    values
}

async fn insert_row(
    connection: &mut AnyConnection,
    table: String,
    values: Map<String, Value>,
) -> Result<()> {
    // The table and column names come from the file and become SQL text, so they are validated first.
    if !TABLES.contains(&table.as_str()) {
        return Err(StoreError::UnknownBackupName { name: table });
    }
    if let Some(name) = values.keys().find(|name| !is_plain_identifier(name)) {
        return Err(StoreError::UnknownBackupName { name: name.clone() });
    }
    let columns: Vec<_> = values.keys().map(String::as_str).collect();
    let placeholders = format_placeholders(1, columns.len());
    let text = format!(
        "INSERT INTO {table} ({}) VALUES {placeholders}",
        columns.join(", ")
    );
    let mut insert = sqlx::query(AssertSqlSafe(text));
    for value in values.into_values() {
        insert = match value {
            Value::String(text) => insert.bind(text),
            number => insert.bind(number.as_i64()),
        };
    }
    insert.execute(connection).await?;
    Ok(())
}

fn is_plain_identifier(name: &str) -> bool {
    name.bytes()
        .all(|byte| byte.is_ascii_lowercase() || byte == b'_')
}
