//! File system errors that keep their operation and path.

use std::io;
use std::path::{Path, PathBuf};

use ara_proto::{Code, Error};

#[derive(Debug, thiserror::Error)]
#[error("cannot {operation} {}", path.display())]
pub struct FileError {
    operation: &'static str,
    path: PathBuf,
    source: io::Error,
}

impl From<FileError> for Error {
    fn from(error: FileError) -> Self {
        Self::from_error(Code::for_io_error(&error.source), &error)
    }
}

pub trait PathContext<T> {
    /// Adds the failed `operation`, as a verb phrase, and its `path` to an I/O error.
    fn path_context(self, operation: &'static str, path: &Path) -> Result<T, FileError>;
}

impl<T> PathContext<T> for io::Result<T> {
    fn path_context(self, operation: &'static str, path: &Path) -> Result<T, FileError> {
        self.map_err(|source| FileError {
            operation,
            path: path.to_owned(),
            source,
        })
    }
}
