//! Failures of the journal's database.

use std::io;
use std::path::{Path, PathBuf};

use ara_proto::Code;
use rusqlite::ErrorCode;

#[derive(Debug, thiserror::Error)]
pub enum JournalError {
    #[error("another process has this project's history open")]
    Locked,
    #[error("the history in `{}` has format {version}, which is newer than this release supports", directory.display())]
    NewerSchema { directory: PathBuf, version: usize },
    #[error("the history journal `{}` is damaged: {cause}", path.display())]
    Damaged { path: PathBuf, cause: String },
    #[error("the journal has no entry with id {0}")]
    MissingEntry(i64),
    #[error("cannot write or sync the history journal")]
    Io(#[from] io::Error),
    #[error("a query on the history journal failed")]
    Sqlite(#[source] rusqlite::Error),
}

impl JournalError {
    /// Names the database at `path` if this error reports its corruption.
    pub(super) fn with_database_path(self, path: &Path) -> Self {
        match &self {
            Self::Sqlite(error) if self.get_code() == Code::HistoryDamaged => Self::Damaged {
                path: path.to_owned(),
                cause: error.to_string(),
            },
            _ => self,
        }
    }

    pub fn get_code(&self) -> Code {
        match self {
            Self::Locked => Code::AlreadyRunning,
            Self::NewerSchema { .. } => Code::NewerFormat,
            Self::Damaged { .. } | Self::MissingEntry(_) => Code::HistoryDamaged,
            Self::Io(error) => Code::for_io_error(error),
            Self::Sqlite(error) => match error.sqlite_error_code() {
                Some(ErrorCode::DiskFull) => Code::DiskLow,
                Some(ErrorCode::SystemIoFailure | ErrorCode::CannotOpen | ErrorCode::ReadOnly) => {
                    Code::Io
                }
                Some(ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase) => Code::HistoryDamaged,
                _ => Code::Internal,
            },
        }
    }
}

impl From<rusqlite::Error> for JournalError {
    fn from(error: rusqlite::Error) -> Self {
        match error.sqlite_error_code() {
            Some(ErrorCode::DatabaseBusy) => Self::Locked,
            _ => Self::Sqlite(error),
        }
    }
}

impl From<JournalError> for ara_proto::Error {
    fn from(error: JournalError) -> Self {
        let base = Self::from_error(error.get_code(), &error);
        match error {
            JournalError::Damaged { .. } => base.with_hint(
                "Restore it from a backup. Or run `ara project reset-history` on the device, in \
                 the project's directory: it sets this history aside and keeps the files",
            ),
            _ => base,
        }
    }
}
