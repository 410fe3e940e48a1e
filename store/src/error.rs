//! The crate's error type, and its conversion to the error that callers of the API see.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use ara_proto::{Code, Error};

pub(crate) type Result<T, E = StoreError> = std::result::Result<T, E>;
pub(crate) type BoxError = Box<dyn std::error::Error + Send + Sync>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("the database URL must start with `sqlite:` or `postgres://`")]
    UnsupportedUrl,
    #[error("cannot open the database")]
    Connect(#[source] sqlx::Error),
    #[error("cannot migrate the database")]
    Migrate(#[source] sqlx::migrate::MigrateError),
    #[error("the database has format {version}, which is newer than this version of Ara supports")]
    NewerSchema { version: i64 },
    #[error("the database failed")]
    Query(#[from] sqlx::Error),
    #[error("cannot encode a value for the database")]
    Encode(#[source] BoxError),
    #[error("the database has an invalid value in column `{column}`")]
    Decode { column: String, source: BoxError },
    #[error("the database returned no row for a statement on `{table}` that must return one")]
    MissingRow { table: &'static str },
    #[error("cannot sync the database's write-ahead log")]
    Sync(#[source] io::Error),
    #[error("cannot lock {path}")]
    LockFile { path: String, source: io::Error },
    #[error("another Hub is using {path}")]
    FileInUse { path: String },
    #[error("the replica at {address} is using this database")]
    ReplicaRunning { address: String },
    #[error("this replica has been evicted")]
    Evicted,

    #[error("no {kind} `{name:.100}`")]
    NotFound {
        kind: String,
        name: String,
        /// The arguments of the `ara` command that lists items of this kind.
        list_command: String,
    },
    #[error("user `{name}` already exists")]
    UserExists { name: String },
    #[error("the audit log was altered at entry {entry}")]
    AuditChainBroken { entry: u64 },

    #[error("this database is empty: no Hub has used it")]
    EmptyDatabase,
    #[error("cannot restore a backup: the database is not empty")]
    DatabaseNotEmpty,
    #[error("cannot write the backup")]
    WriteBackup(#[source] io::Error),
    #[error("the file is not a valid backup")]
    ParseBackup(#[source] serde_json::Error),
    #[error("the backup is truncated: it has no end record")]
    TruncatedBackup,
    #[error("the backup names an unknown table or column `{name:.100}`")]
    UnknownBackupName { name: String },
    #[error("the backup has format {format}, which this version of Ara does not support")]
    NewerBackup { format: u32 },

    #[error("cannot use the Hub's key in {}", path.display())]
    KeyFileIo { path: PathBuf, source: io::Error },
    #[error("cannot replace {}", path.display())]
    ReplaceKeyFile { path: PathBuf, source: io::Error },
    #[error("cannot use the Hub's key in {}: {reason}", path.display())]
    InvalidKeyFile { path: PathBuf, reason: &'static str },
    #[error("the Hub's key file {} is missing, and the database has values that need it", path.display())]
    MissingKeyFile { path: PathBuf },
    #[error("cannot decrypt a stored value with any key in {}", path.display())]
    NoMatchingKey { path: PathBuf },
    #[error("cannot encrypt a value")]
    Encrypt(#[source] age::EncryptError),
    #[error("a sealed value is not valid base64")]
    SealedEncoding(#[source] base64::DecodeError),
    #[error("the plaintext of a sealed value is not the expected JSON")]
    SealedJson(#[source] serde_json::Error),
}

impl StoreError {
    pub(crate) fn not_found(kind: &str, name: impl Display, list_command: &str) -> Self {
        Self::NotFound {
            kind: kind.to_owned(),
            name: name.to_string(),
            list_command: list_command.to_owned(),
        }
    }

    /// Returns the error's code. Callers retry `Database`, so a value that can never be encoded or decoded is
    /// `Internal`.
    pub fn get_code(&self) -> Code {
        match self {
            Self::Connect(_)
            | Self::Migrate(_)
            | Self::Query(_)
            | Self::MissingRow { .. }
            | Self::Sync(_)
            | Self::Evicted
            | Self::SealedEncoding(_) => Code::Database,
            Self::Encode(_) | Self::Decode { .. } | Self::Encrypt(_) | Self::SealedJson(_) => {
                Code::Internal
            }
            Self::UnsupportedUrl
            | Self::ParseBackup(_)
            | Self::TruncatedBackup
            | Self::UnknownBackupName { .. } => Code::BadArguments,
            Self::NewerSchema { .. } | Self::NewerBackup { .. } => Code::NewerFormat,
            Self::WriteBackup(source) => Code::for_io_error(source),
            Self::LockFile { .. } | Self::KeyFileIo { .. } | Self::ReplaceKeyFile { .. } => {
                Code::Io
            }
            Self::FileInUse { .. } | Self::ReplicaRunning { .. } => Code::AlreadyRunning,
            Self::NotFound { .. } | Self::EmptyDatabase => Code::NotFound,
            Self::UserExists { .. } | Self::DatabaseNotEmpty => Code::AlreadyExists,
            Self::AuditChainBroken { .. } => Code::AuditBroken,
            Self::InvalidKeyFile { .. }
            | Self::MissingKeyFile { .. }
            | Self::NoMatchingKey { .. } => Code::BadSettings,
        }
    }
}

impl From<StoreError> for Error {
    fn from(cause: StoreError) -> Self {
        let error = Self::from_error(cause.get_code(), &cause);
        match cause {
            StoreError::UnsupportedUrl => error.at("--database"),
            StoreError::AuditChainBroken { entry } => {
                error.with_details(|details| details.entry = Some(entry))
            }
            StoreError::NotFound { list_command, .. } => {
                error.with_hint(format!("List them with `ara {list_command}`"))
            }
            StoreError::FileInUse { .. } => {
                error.with_hint("Stop that Hub. Several Hubs can share only a PostgreSQL database")
            }
            StoreError::ReplicaRunning { .. } => error.with_hint("Stop every replica first"),
            StoreError::UserExists { .. } => error.with_hint(
                "Choose another name. If that user is disabled, enable them with `ara user enable`",
            ),
            StoreError::EmptyDatabase => {
                error.with_hint("Set ARA_HOME or `--database` to the values that the Hub uses")
            }
            StoreError::DatabaseNotEmpty => {
                error.with_hint("Restore into a new ARA_HOME or a new database")
            }
            StoreError::TruncatedBackup | StoreError::UnknownBackupName { .. } => {
                error.with_hint("Give a file from `ara server backup`")
            }
            StoreError::MissingKeyFile { .. } => error.with_hint(
                "Put the key there, or name it with `--key-file`. If it is lost, make one with `age-keygen -pq`",
            ),
            StoreError::NoMatchingKey { .. } => error.with_hint(
                "Add the key that this database was used with to the key file, or set the secret or model again",
            ),
            _ => error,
        }
    }
}

/// Returns the `NotFound` error for a `kind` of item, with a hint to run `ara {list_command}`.
pub fn not_found_error(kind: &str, name: impl Display, list_command: &str) -> Error {
    StoreError::not_found(kind, name, list_command).into()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn conversion_keeps_the_source_message() {
        let error = Error::from(StoreError::Sync(io::Error::other("disk detached")));
        assert_eq!(error.code, Code::Database);
        assert_eq!(
            error.message,
            "cannot sync the database's write-ahead log: disk detached"
        );
    }

    #[test]
    fn backup_to_a_full_disk_is_disk_low() {
        let error = StoreError::WriteBackup(io::ErrorKind::StorageFull.into());
        assert_eq!(error.get_code(), Code::DiskLow);
    }
}
