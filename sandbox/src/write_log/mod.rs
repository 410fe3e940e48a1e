//! The write log: which files a command changes.
//!
//! On Linux the log is complete. The syscall broker announces each [`WriteOperation`] and performs it only after
//! the caller has replied, so the caller can save the old content first:
//!
//! ```text
//! broker ── WriteOperation ──▶ caller
//!        ◀── WriteDecision ──
//!        ── succeeded ──────▶          (only after `Proceed`)
//!        ◀── acknowledgement ─
//! ```
//!
//! The broker holds only this socket, and has no access to whatever the caller stores. On macOS the log is
//! partial, and arrives after the fact: see [`reports`].

pub mod reports;

use std::ffi::OsString;
use std::io;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::{Deserialize, Serialize};

use crate::ipc::channel;

/// How long the caller waits for the broker to perform one system call. It exceeds the kernel's default
/// `lease-break-time` of 45 s, for which an `open` can block.
const OPERATION_TIMEOUT: Duration = Duration::from_secs(60);

/// A path relative to the logged root. It is not a `PathBuf`, whose serialization requires UTF-8.
pub type LoggedPath = OsString;

/// An existing file. Its other hard links change with it, wherever `path` is.
#[derive(Debug, Serialize, Deserialize)]
pub struct LoggedFile {
    /// `None` if the name that the command used is not logged.
    pub path: Option<LoggedPath>,
    pub inode: u64,
    pub link_count: u64,
}

/// A change that the broker is about to make. A path is `None` if it is not logged.
#[derive(Debug, Serialize, Deserialize)]
pub enum WriteOperation {
    /// Creates a regular file, and opens it for writing.
    CreateFile(LoggedPath),
    /// Creates any entry without opening it for writing.
    CreateEntry(LoggedPath),
    /// Opens a regular file for writing. Every write, through `mmap` too, precedes the last close.
    Open(LoggedFile),
    /// Changes the mode, the owner or an extended attribute. `mode` is the new mode, if the call names one.
    SetMetadata {
        file: LoggedFile,
        mode: Option<u32>,
    },
    Remove(LoggedPath),
    Link {
        file: LoggedFile,
        to: Option<LoggedPath>,
    },
    Rename {
        from: Option<LoggedPath>,
        to: Option<LoggedPath>,
        is_exchange: bool,
    },
}

#[derive(Serialize, Deserialize)]
pub(crate) enum WriteDecision {
    Proceed,
    /// Proceed, and announce nothing below this directory while it keeps its name.
    SkipDirectory(LoggedPath),
    /// Fail the system call with this `errno`.
    Deny(i32),
}

pub enum WriteLogEvent {
    /// The broker waits for one call of [`WriteLog::allow`], [`WriteLog::skip_directory`] or [`WriteLog::deny`].
    Operation(WriteOperation),
    Timeout,
    /// The broker has exited, so the command can open no more files for writing.
    Closed,
}

/// The caller's end of a command's write log. Once it is dropped, the command's writes below the root fail.
pub struct WriteLog(UnixStream);

impl WriteLog {
    pub(crate) fn new(socket: UnixStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(OPERATION_TIMEOUT))?;
        Ok(Self(socket))
    }

    /// Waits for the next operation, without a limit if `timeout` is `None`.
    pub fn receive(&self, timeout: Option<Duration>) -> WriteLogEvent {
        let timeout = timeout.and_then(|timeout| Timespec::try_from(timeout).ok());
        let ready_count = poll(&mut [PollFd::new(&self.0, PollFlags::IN)], timeout.as_ref());
        if !matches!(ready_count, Ok(1..)) {
            return WriteLogEvent::Timeout;
        }
        match channel::receive(&self.0) {
            Ok((operation, _)) => WriteLogEvent::Operation(operation),
            Err(_) => WriteLogEvent::Closed,
        }
    }

    /// Lets the broker perform the operation, and returns whether it succeeded. After an error that is unknown.
    /// The command stays blocked until [`Self::acknowledge`].
    pub fn allow(&self) -> io::Result<bool> {
        channel::send(&self.0, &WriteDecision::Proceed, &[])?;
        let (has_succeeded, _) = channel::receive(&self.0)?;
        Ok(has_succeeded)
    }

    pub fn acknowledge(&self) -> io::Result<()> {
        channel::send(&self.0, &(), &[])
    }

    /// Lets the broker perform the operation, and stops the logging of the descendants of `directory`.
    pub fn skip_directory(&self, directory: LoggedPath) -> io::Result<()> {
        channel::send(&self.0, &WriteDecision::SkipDirectory(directory), &[])
    }

    pub fn deny(&self, errno: i32) -> io::Result<()> {
        channel::send(&self.0, &WriteDecision::Deny(errno), &[])
    }
}
