//! Errors from accessing a workspace's directory.

use std::fmt::Display;
use std::io;
use std::path::PathBuf;

use ara_proto::Code;
use ara_proto::limits::MAX_PATH_BYTES;

use crate::path::{MAX_NAME_BYTES, RelPath};
use crate::store::StoreError;

/// The maximum number of symlinks that one path resolution follows, as in Linux.
pub(super) const MAX_SYMLINKS: usize = 40;
/// Each of a path's ancestors is opened and recorded, so the cost is quadratic in its depth.
pub(super) const MAX_PATH_COMPONENTS: usize = 256;

pub(super) type Result<T> = std::result::Result<T, DiskError>;

#[derive(Debug, thiserror::Error)]
pub enum DiskError {
    #[error("`{path}`: {source}")]
    Io { path: String, source: io::Error },

    #[error("`{path}` does not exist")]
    NotFound { path: RelPath },

    /// The path's type does not allow the operation. `reason` continues the sentence.
    #[error("`{path}` {reason}")]
    WrongKind { path: RelPath, reason: String },

    #[error("`{path}` was changed by another process while it was being written")]
    ConcurrentWrite { path: RelPath },

    #[error("invalid path `{input:.200}`: {rule}")]
    InvalidPath { input: String, rule: PathRule },

    #[error("`{input}` resolves to `{}`, which is outside the project", target.display())]
    OutsideProject { input: String, target: PathBuf },

    #[error(transparent)]
    Store(#[from] StoreError),
}

/// The requirement that a caller's path violates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PathRule {
    #[error("a path must be at most {MAX_PATH_BYTES} bytes long")]
    MaxLength,
    #[error("a path must have at most {MAX_PATH_COMPONENTS} components")]
    MaxComponents,
    #[error("a path must not contain a NUL byte")]
    NoNulByte,
    #[error("each component must be at most {MAX_NAME_BYTES} bytes long")]
    MaxComponentLength,
    #[error("a path must not use the name that is reserved for Ara's temporary files")]
    NoReservedName,
    #[error("a path must resolve through at most {MAX_SYMLINKS} symlinks")]
    MaxSymlinks,
}

impl DiskError {
    pub(crate) fn not_found(path: &RelPath) -> Self {
        Self::NotFound { path: path.clone() }
    }

    pub(crate) fn wrong_kind(path: &RelPath, reason: &str) -> Self {
        Self::WrongKind {
            path: path.clone(),
            reason: reason.to_owned(),
        }
    }

    pub(super) fn concurrent_write(path: &RelPath) -> Self {
        Self::ConcurrentWrite { path: path.clone() }
    }

    pub(crate) fn is_permission_denied(&self) -> bool {
        matches!(self, Self::Io { source, .. } if source.kind() == io::ErrorKind::PermissionDenied)
    }

    pub fn get_code(&self) -> Code {
        match self {
            Self::Io { source, .. } => Code::for_io_error(source),
            Self::NotFound { .. } => Code::NoSuchFile,
            Self::WrongKind { .. } => Code::WrongKindOfPath,
            Self::ConcurrentWrite { .. } => Code::StaleRevision,
            Self::InvalidPath { .. } => Code::BadArguments,
            Self::OutsideProject { .. } => Code::OutsideProject,
            Self::Store(error) => error.get_code(),
        }
    }
}

impl From<DiskError> for ara_proto::Error {
    fn from(error: DiskError) -> Self {
        let converted = Self::new(error.get_code(), error.to_string());
        match error {
            DiskError::ConcurrentWrite { .. } => {
                converted.with_hint("Read the file again, then retry")
            }
            DiskError::OutsideProject { target, .. } => converted
                .with_details(|details| details.target = Some(target.display().to_string())),
            _ => converted,
        }
    }
}

/// Attaches a path to an operating system error.
pub(crate) trait PathContext<T> {
    fn with_path(self, path: impl Display) -> Result<T>;
}

impl<T, E: Into<io::Error>> PathContext<T> for std::result::Result<T, E> {
    fn with_path(self, path: impl Display) -> Result<T> {
        self.map_err(|source| DiskError::Io {
            path: path.to_string(),
            source: source.into(),
        })
    }
}
