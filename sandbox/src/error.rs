//! Errors from starting a sandbox or a command in it.

use std::error::Error;
use std::io;
use std::path::{Path, PathBuf};

pub type Result<T, E = SandboxError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum SandboxError {
    #[error("cannot {operation}")]
    Io {
        operation: &'static str,
        source: io::Error,
    },
    #[error("cannot {operation} {}", path.display())]
    Path {
        operation: &'static str,
        path: PathBuf,
        source: io::Error,
    },
    /// An error in the launcher or one of its forks, formatted there with its sources.
    #[error("{0}")]
    Launcher(String),
    /// The kernel drops attached descriptors that do not fit in the receiver's table.
    #[error(
        "received {received} of {expected} file descriptors from the launcher: too many files are open"
    )]
    MissingDescriptors { expected: usize, received: usize },
    #[error("the self-test failed")]
    SelfTest(#[from] SelfTestError),
    #[cfg(target_os = "linux")]
    #[error("the kernel's Landlock version must be at least {required}, got {actual}")]
    LandlockVersion { required: i64, actual: i64 },
    #[cfg(target_os = "linux")]
    #[error("cannot apply the Landlock ruleset")]
    Landlock(#[from] landlock::RulesetError),
    #[cfg(target_os = "linux")]
    #[error("cannot compile the seccomp filter")]
    Seccomp(#[from] seccompiler::BackendError),
    #[cfg(target_os = "linux")]
    #[error("the mount point {} was replaced by a symbolic link", .0.display())]
    MountPointReplaced(PathBuf),
    #[cfg(target_os = "macos")]
    #[error("cannot list the ports that a command must not reach: netstat failed with {0}")]
    Netstat(std::process::ExitStatus),
}

/// A restriction that the kernel did not enforce, or an access that it wrongly denied.
#[derive(Debug, thiserror::Error)]
pub enum SelfTestError {
    #[error("a confined command could not write to a writable directory: {stderr}")]
    WriteDenied { stderr: String },
    #[error("a confined command read a file that its policy denies")]
    ReadAllowed,
    #[error("a confined command modified a file that its policy protects")]
    WriteAllowed,
    #[error("an isolated command can see the host's {resource}")]
    HostVisible { resource: String },
    #[error("a command's memory usage cannot be measured")]
    MemoryNotMeasurable,
    #[error("the kernel does not enforce RLIMIT_NPROC for this user")]
    ProcessLimitNotEnforced,
}

impl SandboxError {
    /// Returns the kind of the underlying I/O error, if that occurred in this process.
    pub fn io_error_kind(&self) -> Option<io::ErrorKind> {
        match self {
            Self::Io { source, .. } | Self::Path { source, .. } => Some(source.kind()),
            _ => None,
        }
    }

    /// Formats the error followed by its chain of sources, on one line.
    pub fn format_with_sources(&self) -> String {
        format_with_sources(self)
    }
}

pub fn format_with_sources(error: &(dyn Error + 'static)) -> String {
    let messages: Vec<_> = std::iter::successors(Some(error), |&error| error.source())
        .map(ToString::to_string)
        .collect();
    messages.join(": ")
}

/// Adds the failed operation, as a verb phrase, to an I/O error.
pub trait IoContext<T> {
    fn context(self, operation: &'static str) -> Result<T>;
    fn path_context(self, operation: &'static str, path: impl AsRef<Path>) -> Result<T>;
}

impl<T, E: Into<io::Error>> IoContext<T> for Result<T, E> {
    fn context(self, operation: &'static str) -> Result<T> {
        self.map_err(|source| SandboxError::Io {
            operation,
            source: source.into(),
        })
    }

    fn path_context(self, operation: &'static str, path: impl AsRef<Path>) -> Result<T> {
        self.map_err(|source| SandboxError::Path {
            operation,
            path: path.as_ref().to_owned(),
            source: source.into(),
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn path_error_keeps_its_operation_path_and_source() {
        let result: io::Result<()> = Err(io::Error::new(io::ErrorKind::StorageFull, "disk full"));
        let error = result.path_context("create", "/a").unwrap_err();
        assert_eq!(error.format_with_sources(), "cannot create /a: disk full");
        assert_eq!(error.io_error_kind(), Some(io::ErrorKind::StorageFull));
    }
}
