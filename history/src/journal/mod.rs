//! The journal: one SQLite database, and the only module that contains SQL.
//!
//! [`JournalTransaction::commit`] writes without syncing, which survives a killed process.
//! [`JournalTransaction::commit_durably`] also survives a power failure, and is used just before
//! workspace files change.
//!
//! The schema keeps the names under which it was released:
//!
//! | SQL | Rust |
//! |---|---|
//! | `space` | [`TreeId`] |
//! | `entries`, `entries.notes` | [`JournalEntry`], [`EntryMetadata`] |
//! | `steps` | [`PathChange`] |
//! | `switches` | The changes that an undo toggled |
//! | `files` | [`IndexEntry`] |
//! | `image`, `stamp` | `FileState`, `StatFingerprint` |
//! | `linked_steps` | [`LinkedChange`] |
//! | `left_out` | Excluded paths |
//! | `contents` | [`BlobLocation`] |
//!
//! A unary `+` before a column keeps SQLite from using that column's index, so that it picks a more
//! selective one.

mod blob;
mod branch;
mod change;
mod column;
mod entry;
mod error;
mod index;
mod linked;
mod migrate;
mod prune;
mod rows;
mod session;
mod transfer;
mod undo;
mod usage;
mod write_log;

use std::fs::File;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rusqlite::config::DbConfig;
use rusqlite::types::FromSql;
use rusqlite::{Connection, OptionalExtension, Params};

pub(crate) use self::blob::BlobLocation;
pub(crate) use self::branch::BranchBase;
pub(crate) use self::change::{ChangeId, ChangeState, NewChange, PathChange};
pub(crate) use self::entry::{EntryId, EntryMetadata, JournalEntry, TransactionFilter};
pub use self::error::JournalError;
pub(crate) use self::index::IndexEntry;
pub(crate) use self::linked::LinkedChange;
use self::migrate::{SCHEMA_VERSION, migrate_schema};
pub(crate) use self::rows::Row;
pub(crate) use self::session::OperationRecord;
pub(crate) use self::undo::UndoStack;
use crate::fault;

type Result<T, E = JournalError> = std::result::Result<T, E>;

const DATABASE_NAME: &str = "journal.db";
/// How long to wait for the database lock. Covers a previous worker that is still exiting.
const LOCK_TIMEOUT: Duration = Duration::from_secs(2);

/// Identifies a set of files with its own history: the live directory, or a branch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct TreeId(pub i64);

impl TreeId {
    pub const LIVE: Self = Self(0);
    /// A closed branch of another journal, whose entries were imported with their session.
    pub const FOREIGN_BRANCH: Self = Self(-1);
}

pub(crate) struct Journal {
    connection: Connection,
    /// Empty for a temporary journal.
    path: PathBuf,
    /// The write-ahead log. `None` for a temporary journal.
    wal_file: Option<File>,
}

impl Journal {
    /// Opens or creates the journal in `directory`, locks it exclusively, and migrates its schema.
    pub fn open(directory: &Path) -> Result<Self> {
        Self::open_with_min_version(directory, 0)
    }

    /// Like [`Self::open`], but a missing or empty journal counts as damaged.
    pub fn open_existing(directory: &Path) -> Result<Self> {
        // SQLite would create the database, and delete its write-ahead log.
        let path = directory.join(DATABASE_NAME);
        if !path.try_exists()? || path.metadata()?.len() == 0 {
            let cause = "it is missing or empty, so this project's history is lost".to_owned();
            return Err(JournalError::Damaged { path, cause });
        }
        Self::open_with_min_version(directory, 1)
    }

    fn open_with_min_version(directory: &Path, min_version: usize) -> Result<Self> {
        Self::connect(directory, min_version)
            .map_err(|error| error.with_database_path(&directory.join(DATABASE_NAME)))
    }

    fn connect(directory: &Path, min_version: usize) -> Result<Self> {
        let path = directory.join(DATABASE_NAME);
        let connection = Connection::open(&path)?;
        connection.set_prepared_statement_cache_capacity(128);
        // Without the query planner stability guarantee, a statement that might use a partial index
        // is prepared again for each new parameter value.
        connection.set_db_config(DbConfig::SQLITE_DBCONFIG_ENABLE_QPSG, true)?;
        connection.busy_timeout(LOCK_TIMEOUT)?;
        connection.execute_batch("PRAGMA locking_mode = EXCLUSIVE")?;

        let version = connection.query_row("PRAGMA user_version", [], |row| row.get(0))?;
        if version < min_version {
            let cause = "it has no tables, so this project's history is lost".to_owned();
            return Err(JournalError::Damaged { path, cause });
        }
        if version > SCHEMA_VERSION {
            let directory = directory.to_owned();
            return Err(JournalError::NewerSchema { directory, version });
        }
        connection.execute_batch(
            "PRAGMA auto_vacuum = INCREMENTAL; PRAGMA journal_mode = WAL;
             PRAGMA synchronous = NORMAL; PRAGMA fullfsync = ON;
             PRAGMA cache_size = -8192; PRAGMA journal_size_limit = 4200000;
             BEGIN EXCLUSIVE",
        )?;
        migrate_schema(&connection, version)?;
        connection.execute_batch("COMMIT")?;
        File::open(directory)?.sync_all()?;

        Ok(Self {
            connection,
            path,
            wal_file: Some(File::open(directory.join("journal.db-wal"))?),
        })
    }

    /// Creates an empty temporary journal, which stays in memory while it is small.
    pub fn create_temporary() -> Result<Self> {
        let connection = Connection::open("")?;
        connection.set_prepared_statement_cache_capacity(64);
        migrate_schema(&connection, 0)?;
        connection.execute_batch("DELETE FROM origin")?;
        Ok(Self {
            connection,
            path: PathBuf::new(),
            wal_file: None,
        })
    }

    /// Begins a transaction. At most one may exist at a time.
    pub fn begin(&self) -> Result<JournalTransaction<'_>> {
        // A transaction is still open only if its rollback failed.
        self.rollback_if_open();
        self.execute("BEGIN", [])?;
        Ok(JournalTransaction { journal: self })
    }

    /// Reads the whole database, and returns whether its structure is valid.
    pub fn is_intact(&self) -> Result<bool> {
        let verdict: Option<String> = self.query_value("PRAGMA quick_check(1)", [])?;
        Ok(verdict.as_deref() == Some("ok"))
    }

    /// Returns the size of the database pages in use.
    pub fn get_used_bytes(&self) -> Result<u64> {
        let read_pragma =
            |sql| -> Result<u64> { Ok(self.query_value(sql, [])?.unwrap_or_default()) };
        let used_pages = read_pragma("PRAGMA page_count")? - read_pragma("PRAGMA freelist_count")?;
        Ok(used_pages * read_pragma("PRAGMA page_size")?)
    }

    /// Runs arbitrary SQL, so that a test can alter the journal. Returns the changed row count.
    #[cfg(test)]
    pub fn execute_for_test(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.execute(sql, params)
    }

    fn rollback_if_open(&self) {
        if !self.connection.is_autocommit() {
            // If this fails, the next `BEGIN` reports an error.
            let _ = self.execute("ROLLBACK", []);
        }
    }

    /// Returns the number of changed rows.
    fn execute(&self, sql: &str, params: impl Params) -> Result<usize> {
        self.run_statement(sql, |statement| statement.execute(params))
    }

    /// Returns the id of the inserted row.
    fn insert(&self, sql: &str, params: impl Params) -> Result<i64> {
        self.execute(sql, params)?;
        Ok(self.connection.last_insert_rowid())
    }

    fn query_optional<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnOnce(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Option<T>> {
        self.run_statement(sql, |statement| {
            statement.query_row(params, read_row).optional()
        })
    }

    /// Returns the first column of the first row, or `None` if there is no row or it is NULL.
    fn query_value<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Option<T>> {
        let value = self.query_optional(sql, params, |row| row.get(0))?;
        Ok(value.flatten())
    }

    fn query_all<T>(
        &self,
        sql: &str,
        params: impl Params,
        read_row: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<Vec<T>> {
        self.run_statement(sql, |statement| {
            statement.query_map(params, read_row)?.collect()
        })
    }

    fn run_statement<T>(
        &self,
        sql: &str,
        run: impl FnOnce(&mut rusqlite::Statement) -> rusqlite::Result<T>,
    ) -> Result<T> {
        self.connection
            .prepare_cached(sql)
            .and_then(|mut statement| run(&mut statement))
            .map_err(|error| JournalError::from(error).with_database_path(&self.path))
    }

    /// Returns the first column of every row.
    fn query_column<T: FromSql>(&self, sql: &str, params: impl Params) -> Result<Vec<T>> {
        self.query_all(sql, params, |row| row.get(0))
    }
}

/// An open SQLite transaction. Dropping it rolls back whatever has not been committed.
pub(crate) struct JournalTransaction<'a> {
    journal: &'a Journal,
}

impl JournalTransaction<'_> {
    /// Commits without syncing.
    pub fn commit(self) -> Result<()> {
        self.execute_commit()
    }

    /// Commits and syncs everything so far, then continues in a new SQLite transaction.
    pub fn commit_durably(&self) -> Result<()> {
        self.execute_commit()?;
        fault::inject()?;
        if let Some(wal_file) = &self.journal.wal_file {
            wal_file.sync_data()?;
        }
        self.journal.execute("BEGIN", [])?;
        Ok(())
    }

    /// Commits everything so far without syncing, then continues in a new SQLite transaction.
    pub fn commit_without_sync(&self) -> Result<()> {
        self.execute_commit()?;
        self.journal.execute("BEGIN", [])?;
        Ok(())
    }

    fn execute_commit(&self) -> Result<()> {
        fault::inject()?;
        self.journal.execute("COMMIT", [])?;
        Ok(())
    }
}

impl Drop for JournalTransaction<'_> {
    fn drop(&mut self) {
        self.journal.rollback_if_open();
    }
}
