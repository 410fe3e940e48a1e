//! Errors of the blob store.

use std::io;
use std::path::{Path, PathBuf};

use ara_proto::Code;

use crate::file_state::BlobHash;
use crate::journal::JournalError;

pub(super) type Result<T, E = StoreError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum StoreError {
    #[error("cannot access the blob store at `{}`: {source}", path.display())]
    Io { path: PathBuf, source: io::Error },

    #[error("cannot compress file content: {0}")]
    Compression(#[source] io::Error),

    #[error("the stored content {:.16} is missing or damaged", hex::encode(hash))]
    Damaged { hash: BlobHash },

    #[error("the content of a file of {} MiB is not in history, because the disk was full", size >> 20)]
    Omitted { size: u64 },

    #[error(transparent)]
    Journal(#[from] JournalError),
}

impl StoreError {
    pub(super) fn from_io(path: &Path, source: io::Error) -> Self {
        Self::Io {
            path: path.to_owned(),
            source,
        }
    }

    pub fn get_code(&self) -> Code {
        match self {
            Self::Io { source, .. } | Self::Compression(source) => Code::for_io_error(source),
            Self::Damaged { .. } => Code::HistoryDamaged,
            Self::Omitted { .. } => Code::DiskLow,
            Self::Journal(error) => error.get_code(),
        }
    }
}

impl From<StoreError> for ara_proto::Error {
    fn from(error: StoreError) -> Self {
        match error {
            StoreError::Journal(error) => error.into(),
            _ => Self::new(error.get_code(), error.to_string()),
        }
    }
}
