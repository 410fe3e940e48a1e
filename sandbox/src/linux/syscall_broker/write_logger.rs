//! The broker's end of the [write log](crate::write_log).

use std::collections::HashSet;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};

use rustix::fs::FileType;
use rustix::io::Errno;

use super::path_resolution::get_real_path;
use crate::ipc::channel;
use crate::write_log::{LoggedFile, LoggedPath, WriteDecision, WriteOperation};

/// Announces changes to the caller before it makes them. The default logs nothing.
#[derive(Default)]
pub struct WriteLogger {
    connection: Option<Connection>,
    /// The directories whose descendants are not logged, relative to the root.
    skipped_directories: HashSet<PathBuf>,
}

struct Connection {
    root: PathBuf,
    socket: UnixStream,
}

impl WriteLogger {
    pub fn new(root: PathBuf, socket: UnixStream) -> Self {
        Self {
            connection: Some(Connection { root, socket }),
            skipped_directories: HashSet::new(),
        }
    }

    /// Logs `perform`, which applies `build_operation`'s change to the entry at the real path `path`.
    pub fn log_entry_change<T>(
        &mut self,
        path: &Path,
        build_operation: fn(LoggedPath) -> WriteOperation,
        perform: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(path) = self.to_logged_path(path) else {
            return perform();
        };
        let operation = build_operation(path.clone());
        let result = self.log_operation(&operation, perform);
        if matches!(operation, WriteOperation::Remove(_)) && result.is_ok() {
            self.skipped_directories.remove(Path::new(&path));
        }
        result
    }

    /// Logs `perform`, which applies `build_operation`'s change to `file`.
    pub fn log_file_change<T>(
        &mut self,
        file: &OwnedFd,
        build_operation: impl FnOnce(LoggedFile) -> WriteOperation,
        perform: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        if self.connection.is_none() {
            return perform();
        }
        let file = self.describe_file(file)?;
        if file.path.is_none() && file.link_count <= 1 {
            return perform();
        }
        self.log_operation(&build_operation(file), perform)
    }

    pub fn log_link(
        &mut self,
        file: &OwnedFd,
        to: &Path,
        perform: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        let file = self.describe_file(file)?;
        let to = self.to_logged_path(to);
        if file.path.is_none() && to.is_none() {
            return perform();
        }
        self.log_operation(&WriteOperation::Link { file, to }, perform)
    }

    pub fn log_rename(
        &mut self,
        [from, to]: [&Path; 2],
        is_exchange: bool,
        perform: impl FnOnce() -> io::Result<()>,
    ) -> io::Result<()> {
        // Under another name, the root's files would not be logged.
        if let Some(Connection { root, .. }) = &self.connection
            && (root.starts_with(from) || root.starts_with(to))
        {
            return Err(Errno::BUSY.into());
        }
        let from = self.to_logged_path(from);
        let to = self.to_logged_path(to);
        if from.is_none() && to.is_none() {
            return perform();
        }
        let operation = WriteOperation::Rename {
            from: from.clone(),
            to: to.clone(),
            is_exchange,
        };
        let result = self.log_operation(&operation, perform);
        for path in [from, to].into_iter().flatten() {
            self.skipped_directories
                .retain(|directory| !directory.starts_with(&path));
        }
        result
    }

    fn to_logged_path(&self, real_path: &Path) -> Option<LoggedPath> {
        let path = real_path
            .strip_prefix(&self.connection.as_ref()?.root)
            .ok()?;
        let mut ancestors = path.ancestors().skip(1);
        if ancestors.any(|ancestor| self.skipped_directories.contains(ancestor)) {
            return None;
        }
        Some(path.into())
    }

    fn describe_file(&self, file: &OwnedFd) -> io::Result<LoggedFile> {
        let stat = rustix::fs::fstat(file)?;
        let mut path = None;
        if stat.st_nlink > 0 {
            path = self.to_logged_path(&get_real_path(file)?);
        }
        #[allow(
            clippy::unnecessary_cast,
            reason = "the field's type differs between architectures"
        )]
        let link_count = match FileType::from_raw_mode(stat.st_mode) {
            // A directory's link count is the number of its subdirectories.
            FileType::Directory => 1,
            _ => stat.st_nlink as u64,
        };
        Ok(LoggedFile {
            path,
            inode: stat.st_ino,
            link_count,
        })
    }

    /// Fails without calling `perform` if the caller denies `operation` or has died.
    fn log_operation<T>(
        &mut self,
        operation: &WriteOperation,
        perform: impl FnOnce() -> io::Result<T>,
    ) -> io::Result<T> {
        let Some(Connection { socket, .. }) = &self.connection else {
            return perform();
        };
        let (decision, _) = channel::send(socket, operation, &[])
            .and_then(|()| channel::receive(socket))
            .map_err(|_| Errno::IO)?;
        match decision {
            WriteDecision::Deny(errno) => Err(io::Error::from_raw_os_error(errno)),
            WriteDecision::SkipDirectory(directory) => {
                self.skipped_directories.insert(directory.into());
                perform()
            }
            WriteDecision::Proceed => {
                let result = perform();
                channel::send(socket, &result.is_ok(), &[])
                    .and_then(|()| channel::receive::<()>(socket))
                    .map_err(|_| Errno::IO)?;
                result
            }
        }
    }
}
