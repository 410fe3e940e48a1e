//! Journal rows in the form that bundles hold, and tracking of the rows that have changed.

use rusqlite::types::{FromSql, FromSqlError, FromSqlResult, ToSqlOutput, ValueRef};
use rusqlite::{Params, ToSql, params_from_iter};
use serde::{Deserialize, Serialize};

use super::{Journal, Result};
use crate::file_state::FileState;
use crate::path::RelPath;

/// A table that bundles contain. A bundle stores the variant's index, and the cells in the order of
/// [`Table::get_columns`], so changing either requires a new bundle format.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) enum Table {
    Origin,
    Entries,
    Steps,
    Switches,
    Branches,
    Operations,
    Files,
}

impl Table {
    /// All tables except the file index.
    pub(super) const HISTORY: [Self; 6] = [
        Self::Origin,
        Self::Entries,
        Self::Steps,
        Self::Switches,
        Self::Branches,
        Self::Operations,
    ];

    pub(super) fn get_name(self) -> &'static str {
        match self {
            Self::Origin => "origin",
            Self::Entries => "entries",
            Self::Steps => "steps",
            Self::Switches => "switches",
            Self::Branches => "branches",
            Self::Operations => "operations",
            Self::Files => "files",
        }
    }

    fn get_columns(self) -> &'static str {
        match self {
            Self::Origin => "created, revision",
            Self::Entries => {
                "id, space, kind, state, session, author, operation, why, at, checkpoint, tx, \
                 revision, changed, undone, reverses, notes"
            }
            Self::Steps => "id, entry, space, path, before, after, at, state, unsure",
            Self::Switches => "entry, step, undone",
            Self::Branches => "space, id, base_step, base_revision, conflicts",
            Self::Operations => "id, at, ok, answer",
            Self::Files => "space, path, image",
        }
    }

    /// Returns the key's columns. A single-column key is repeated.
    fn get_key_columns(self) -> [&'static str; 2] {
        match self {
            Self::Origin => ["created"; 2],
            Self::Entries | Self::Steps | Self::Operations => ["id"; 2],
            Self::Switches => ["entry", "step"],
            Self::Branches => ["space"; 2],
            Self::Files => ["space", "path"],
        }
    }

    fn build_key_condition(self) -> String {
        let [first, second] = self.get_key_columns();
        format!("{first} = ? AND {second} = ?")
    }
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) enum Cell {
    Null,
    Integer(i64),
    Text(String),
    Blob(#[serde(with = "serde_bytes")] Vec<u8>),
}

#[derive(Serialize, Deserialize)]
pub(crate) enum Row {
    /// The cells of a row that was inserted or updated.
    Upsert(Table, Vec<Cell>),
    /// The key of a row that was deleted.
    Delete(Table, [Cell; 2]),
}

impl Cell {
    fn as_blob(&self) -> Option<&[u8]> {
        match self {
            Self::Blob(bytes) => Some(bytes),
            _ => None,
        }
    }
}

impl Row {
    pub fn estimate_size(&self) -> usize {
        let cells = match self {
            Self::Upsert(_, cells) => &cells[..],
            Self::Delete(_, key) => key,
        };
        let get_size = |cell: &Cell| match cell {
            Cell::Text(text) => text.len(),
            Cell::Blob(bytes) => bytes.len(),
            Cell::Null | Cell::Integer(_) => size_of::<i64>(),
        };
        cells.iter().map(get_size).sum()
    }

    /// Returns the file states in a path change or an index entry.
    pub fn file_states(&self) -> impl Iterator<Item = FileState> {
        let cells = match self {
            Self::Upsert(Table::Steps, cells) => cells.get(4..6),
            Self::Upsert(Table::Files, cells) => cells.get(2..3),
            _ => None,
        };
        cells
            .unwrap_or_default()
            .iter()
            .filter_map(|cell| FileState::decode(cell.as_blob()?))
    }

    /// Returns the path of a path change or an index entry.
    pub fn get_path(&self) -> Option<RelPath> {
        let cell = match self {
            Self::Upsert(Table::Steps, cells) => cells.get(3)?,
            Self::Upsert(Table::Files, cells) => cells.get(1)?,
            _ => return None,
        };
        cell.as_blob().map(RelPath::new)
    }
}

impl Journal {
    /// Returns the rows of the file index.
    pub fn export_index_rows(&self) -> Result<Vec<Row>> {
        self.query_rows(Table::Files, "TRUE", [])
    }

    /// Returns the rows of all bundled tables except the file index.
    pub fn export_history_rows(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for table in Table::HISTORY {
            rows.extend(self.query_rows(table, "TRUE", [])?);
        }
        Ok(rows)
    }

    pub fn apply_rows(&self, rows: &[Row]) -> Result<()> {
        for row in rows {
            match row {
                Row::Upsert(table, cells) => {
                    let name = table.get_name();
                    let columns = table.get_columns();
                    let placeholders = vec!["?"; columns.split(',').count()].join(",");
                    let sql = format!(
                        "INSERT OR REPLACE INTO {name} ({columns}) VALUES ({placeholders})"
                    );
                    self.execute(&sql, params_from_iter(cells))?;
                }
                Row::Delete(table, key) => {
                    let name = table.get_name();
                    let sql = format!("DELETE FROM {name} WHERE {}", table.build_key_condition());
                    self.execute(&sql, params_from_iter(key))?;
                }
            }
        }
        Ok(())
    }

    /// Starts to track changed rows for [`Self::take_changed_rows`].
    ///
    /// In the file index, only the live tree's file states are tracked: a branch's follow from its
    /// path changes, and a fingerprint has no meaning on another machine.
    pub fn start_tracking_rows(&self) -> Result<()> {
        let mut script = "CREATE TEMP TABLE IF NOT EXISTS changed_rows
                              (name, first, second, PRIMARY KEY (name, first, second));
                          DELETE FROM changed_rows;"
            .to_owned();
        for table in Table::HISTORY.into_iter().chain([Table::Files]) {
            let name = table.get_name();
            let [first, second] = table.get_key_columns();
            for (event, row) in [("INSERT", "NEW"), ("UPDATE", "NEW"), ("DELETE", "OLD")] {
                let (timing, condition) = match (table, row) {
                    (Table::Files, "NEW") => (
                        "BEFORE",
                        "NEW.space = 0 AND NEW.image IS NOT
                             (SELECT image FROM files WHERE space = 0 AND path = NEW.path)",
                    ),
                    (Table::Files, _) => ("AFTER", "OLD.space = 0"),
                    _ => ("AFTER", "TRUE"),
                };
                script += &format!(
                    "CREATE TEMP TRIGGER IF NOT EXISTS {name}_{event}
                     {timing} {event} ON main.{name} WHEN {condition} BEGIN
                         INSERT INTO changed_rows VALUES ('{name}', {row}.{first}, {row}.{second})
                         ON CONFLICT DO NOTHING;
                     END;"
                );
            }
        }
        Ok(self.connection.execute_batch(&script)?)
    }

    /// Returns the current value of each row that has changed since the previous call.
    pub fn take_changed_rows(&self) -> Result<Vec<Row>> {
        let mut rows = Vec::new();
        for table in Table::HISTORY.into_iter().chain([Table::Files]) {
            let sql = "DELETE FROM changed_rows WHERE name = ? RETURNING first, second";
            let keys = self.query_all(sql, [table.get_name()], |row| {
                Ok([row.get(0)?, row.get(1)?])
            })?;
            let condition = table.build_key_condition();
            for key in keys {
                let mut matches = self.query_rows(table, &condition, params_from_iter(&key))?;
                rows.push(matches.pop().unwrap_or(Row::Delete(table, key)));
            }
        }
        Ok(rows)
    }

    pub(super) fn query_rows(
        &self,
        table: Table,
        condition: &str,
        params: impl Params,
    ) -> Result<Vec<Row>> {
        let name = table.get_name();
        let columns = table.get_columns();
        let sql = format!("SELECT {columns} FROM {name} WHERE {condition}");
        self.query_all(&sql, params, |row| {
            let cells = (0..row.as_ref().column_count()).map(|index| row.get(index));
            Ok(Row::Upsert(table, cells.collect::<rusqlite::Result<_>>()?))
        })
    }
}

impl ToSql for Cell {
    fn to_sql(&self) -> rusqlite::Result<ToSqlOutput<'_>> {
        Ok(ToSqlOutput::Borrowed(match self {
            Self::Null => ValueRef::Null,
            Self::Integer(number) => ValueRef::Integer(*number),
            Self::Text(text) => ValueRef::Text(text.as_bytes()),
            Self::Blob(bytes) => ValueRef::Blob(bytes),
        }))
    }
}

impl FromSql for Cell {
    fn column_result(value: ValueRef<'_>) -> FromSqlResult<Self> {
        match value {
            ValueRef::Null => Ok(Self::Null),
            ValueRef::Integer(number) => Ok(Self::Integer(number)),
            ValueRef::Text(_) => Ok(Self::Text(value.as_str()?.to_owned())),
            ValueRef::Blob(bytes) => Ok(Self::Blob(bytes.to_vec())),
            ValueRef::Real(_) => Err(FromSqlError::InvalidType),
        }
    }
}
