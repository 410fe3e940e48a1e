//! Typed parameters and rows, for statements that run unchanged on SQLite and PostgreSQL.

mod column;

use sqlx::any::{AnyArguments, AnyRow};
use sqlx::{Any, Arguments, AssertSqlSafe, Executor, Row, SqlSafeStr, SqlStr};

pub use self::column::{Column, decode_json, encode_json};
pub(crate) use self::column::{impl_json_column, impl_text_column};
use crate::error::{BoxError, Result, StoreError};

/// The most rows that [`Statement::build_batches`] puts in one statement.
const MAX_BATCH_ROWS: usize = 128;

/// A value that can be bound to a statement's placeholder.
pub trait Parameter {
    fn bind_to(&self, arguments: &mut AnyArguments) -> Result<(), BoxError>;
}

impl<T: Column> Parameter for T {
    fn bind_to(&self, arguments: &mut AnyArguments) -> Result<(), BoxError> {
        arguments.add(self.to_raw()?)
    }
}

impl Parameter for str {
    fn bind_to(&self, arguments: &mut AnyArguments) -> Result<(), BoxError> {
        arguments.add(column::replace_nul(self))
    }
}

pub trait FromRow: Sized {
    fn from_row(row: &AnyRow) -> Result<Self>;
}

/// Reads the first column of the row.
impl<T: Column> FromRow for T {
    fn from_row(row: &AnyRow) -> Result<Self> {
        let raw = row.try_get(0)?;
        T::from_raw(raw).map_err(|cause| decode_error(sqlx::Column::name(row.column(0)), cause))
    }
}

pub fn read_column<T: Column>(row: &AnyRow, column: &str) -> Result<T> {
    T::from_raw(row.try_get(column)?).map_err(|cause| decode_error(column, cause))
}

fn decode_error(column: &str, source: BoxError) -> StoreError {
    StoreError::Decode {
        column: column.to_owned(),
        source,
    }
}

/// Implements [`FromRow`] for a struct. Each field is read from the column of the same name, or from the column that
/// follows `=`.
macro_rules! impl_from_row {
    ($type:ty { $($field:ident $(= $column:literal)?),* $(,)? }) => {
        impl $crate::sql::FromRow for $type {
            fn from_row(row: &sqlx::any::AnyRow) -> $crate::error::Result<Self> {
                Ok(Self {
                    $($field: $crate::sql::read_column(row, $crate::sql::impl_from_row!(@column $field $($column)?))?),*
                })
            }
        }
    };
    (@column $field:ident) => { stringify!($field) };
    (@column $field:ident $column:literal) => { $column };
}

/// Builds a [`Statement`]: `sql!("SELECT * FROM users WHERE id = $1", id)`.
macro_rules! sql {
    ($text:expr) => {
        $crate::sql::Statement::new($text, |_| Ok(()))
    };
    ($text:expr, $($value:expr),+ $(,)?) => {{
        use $crate::sql::Parameter as _;
        $crate::sql::Statement::new($text, |arguments| {
            $($value.bind_to(arguments)?;)+
            Ok(())
        })
    }};
}

pub(crate) use {impl_from_row, sql};

/// A statement with its parameters. The text is `'static`, so a caller's input cannot become SQL.
pub struct Statement {
    text: SqlStr,
    /// An error here is reported when the statement runs.
    arguments: Result<AnyArguments, BoxError>,
}

impl Statement {
    pub fn new(
        text: &'static str,
        bind: impl FnOnce(&mut AnyArguments) -> Result<(), BoxError>,
    ) -> Self {
        Self::from_sql_str(text.into_sql_str(), bind)
    }

    fn from_sql_str(
        text: SqlStr,
        bind: impl FnOnce(&mut AnyArguments) -> Result<(), BoxError>,
    ) -> Self {
        let mut arguments = AnyArguments::default();
        Self {
            text,
            arguments: bind(&mut arguments).map(|()| arguments),
        }
    }

    /// Builds statements that together cover `rows`. In each, a batch of rows replaces the word `ROWS` in `template`.
    /// Batch sizes are powers of two, so that the database prepares few distinct statements.
    pub fn build_batches<'a, const WIDTH: usize>(
        template: &'static str,
        rows: impl IntoIterator<Item = [&'a dyn Parameter; WIDTH]>,
    ) -> Vec<Self> {
        let rows: Vec<_> = rows.into_iter().collect();
        let mut remaining = rows.as_slice();
        let mut statements = Vec::new();
        while let Some(exponent) = remaining.len().min(MAX_BATCH_ROWS).checked_ilog2() {
            let (batch, rest) = remaining.split_at(1 << exponent);
            let text = template.replace("ROWS", &format_placeholders(batch.len(), WIDTH));
            let bind = |arguments: &mut AnyArguments| {
                for value in batch.iter().flatten() {
                    value.bind_to(arguments)?;
                }
                Ok(())
            };
            statements.push(Self::from_sql_str(AssertSqlSafe(text).into_sql_str(), bind));
            remaining = rest;
        }
        statements
    }

    fn into_query(self) -> Result<sqlx::query::Query<'static, Any, AnyArguments>> {
        let arguments = self.arguments.map_err(StoreError::Encode)?;
        Ok(sqlx::query_with(self.text, arguments))
    }

    pub async fn execute<'e>(self, executor: impl Executor<'e, Database = Any>) -> Result<()> {
        self.execute_and_count(executor).await?;
        Ok(())
    }

    /// Executes the statement, and returns the number of rows that it changed.
    pub async fn execute_and_count<'e>(
        self,
        executor: impl Executor<'e, Database = Any>,
    ) -> Result<u64> {
        Ok(self.into_query()?.execute(executor).await?.rows_affected())
    }

    pub async fn fetch_all<'e, T: FromRow>(
        self,
        executor: impl Executor<'e, Database = Any>,
    ) -> Result<Vec<T>> {
        let rows = self.into_query()?.fetch_all(executor).await?;
        rows.iter().map(T::from_row).collect()
    }

    /// Runs the statement to completion, and returns its first row.
    pub async fn fetch_optional<'e, T: FromRow>(
        self,
        executor: impl Executor<'e, Database = Any>,
    ) -> Result<Option<T>> {
        Ok(self.fetch_all(executor).await?.into_iter().next())
    }
}

/// Returns `($1, $2), ($3, $4)` for two rows of two columns.
pub fn format_placeholders(row_count: usize, column_count: usize) -> String {
    let format_row = |row: usize| {
        let placeholders: Vec<_> = (1..=column_count)
            .map(|column| format!("${}", row * column_count + column))
            .collect();
        format!("({})", placeholders.join(", "))
    };
    let rows: Vec<_> = (0..row_count).map(format_row).collect();
    rows.join(", ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn batch_sizes_are_powers_of_two() {
        let value = 7_u64;
        let rows = [[&value as &dyn Parameter, &value]; 3];
        let statements = Statement::build_batches("VALUES ROWS", rows);
        let texts: Vec<_> = statements.iter().map(|batch| batch.text.as_str()).collect();
        assert_eq!(texts, ["VALUES ($1, $2), ($3, $4)", "VALUES ($1, $2)"]);
    }
}
