//! Records what one command changes: from its write log, or else by scans before and after it.

use std::io;
use std::path::Path;
use std::sync::mpsc;

use ara_history::{
    CommandId, CommandLog, ExcludedPath, ExclusionReason, FileOperation, History, OperationStatus,
    RelPath, Turn, UntrackedAccess, WriteVerdict,
};
use ara_proto::Result;
use ara_proto::command::process::Denial;
use ara_sandbox::{WriteLog, WriteLogging};

use super::execute::convert_write_error;
use super::write_log::{WriteLogMode, serve_write_log};
use super::write_set::WriteSet;
use crate::threads::spawn_thread;

pub struct Recording {
    history: History,
    method: Method,
    /// The paths that history could not restore.
    pub excluded_paths: Vec<ExcludedPath>,
    pub write_logging: Option<WriteLogging>,
}

enum Method {
    /// Holds the id under which a partial log's reports are accepted.
    Scans(Option<CommandId>),
    Log(Box<CommandLog>),
    /// A thread has the log, and returns it when the broker has exited.
    Served {
        socket_sender: mpsc::Sender<WriteLog>,
        log_receiver: mpsc::Receiver<(Box<CommandLog>, Vec<Denial>)>,
    },
    /// A background command without a complete log.
    Reports(CommandId),
}

impl Recording {
    pub fn begin(
        history: &History,
        turn: &mut Turn,
        write_set: &WriteSet,
        mode: &WriteLogMode,
    ) -> Result<Self> {
        let writes = write_set.get_scan_paths();
        let root = write_set.root.clone();
        let history = history.clone();
        // In a branch or a cloud workspace, scans are evidence enough.
        if matches!(mode, WriteLogMode::Complete)
            && !write_set.is_empty()
            && turn.has_external_writers()
        {
            let access = UntrackedAccess {
                declared_paths: write_set.declared_paths.clone(),
                may_discard_large_files: write_set.may_discard_large_files,
            };
            let (log, mut excluded_paths) = turn
                .begin_logged_command(writes, access)
                .map_err(convert_write_error)?;
            // The log decides about these file by file, as they are when the command changes them.
            excluded_paths.retain(|excluded| {
                !excluded.reason.is_size_limit() && excluded.reason != ExclusionReason::Unreadable
            });
            return Ok(Self {
                history,
                method: Method::Log(Box::new(log)),
                excluded_paths,
                write_logging: Some(WriteLogging::Broker { root }),
            });
        }
        let excluded_paths = turn.begin_command(writes).map_err(convert_write_error)?;
        let id = turn
            .get_command_id()
            .filter(|_| turn.has_external_writers());
        Ok(Self {
            history,
            method: Method::Scans(id),
            excluded_paths,
            write_logging: id.and_then(|id| mode.request_reports(root, id)),
        })
    }

    pub fn has_complete_log(&self) -> bool {
        matches!(self.write_logging, Some(WriteLogging::Broker { .. }))
    }

    /// Makes a change on the command's behalf, before it starts or after it has exited.
    pub fn change_entry(
        &mut self,
        path: &RelPath,
        build_operation: fn(RelPath) -> FileOperation,
        mut change: impl FnMut() -> io::Result<()>,
    ) -> io::Result<()> {
        let Method::Log(log) = &mut self.method else {
            return change();
        };
        let mut result = Ok(());
        let verdict = log.log_operation(&build_operation(path.clone()), || {
            result = change();
            match result {
                Ok(()) => OperationStatus::Succeeded,
                Err(_) => OperationStatus::Failed,
            }
        });
        match verdict.map_err(io::Error::other)? {
            WriteVerdict::Performed => result,
            WriteVerdict::SkipDirectory(_) => change(),
            WriteVerdict::Denied(_) => Err(io::ErrorKind::ReadOnlyFilesystem.into()),
        }
    }

    /// Ends the scans of a background command before it starts, since no scan can wait for it.
    /// `created_paths` have been created for it.
    pub fn detach_from_scans<'a>(
        &mut self,
        turn: &mut Turn,
        root: &Path,
        mode: &WriteLogMode,
        created_paths: impl Iterator<Item = &'a RelPath>,
    ) -> Result<()> {
        let Method::Scans(Some(scan_id)) = self.method else {
            return Ok(());
        };
        for path in created_paths {
            self.history.add_write_report(scan_id, path.clone());
        }
        turn.end_command()?;
        let id = turn.begin_reported_command();
        self.method = Method::Reports(id);
        self.write_logging = mode.request_reports(root.to_owned(), id);
        Ok(())
    }

    /// Starts the thread that will serve the log, so that no command is left without one.
    pub fn start_thread(&mut self) -> Result<()> {
        let mut log = match std::mem::replace(&mut self.method, Method::Scans(None)) {
            Method::Log(log) => log,
            method => {
                self.method = method;
                return Ok(());
            }
        };
        let (socket_sender, socket_receiver) = mpsc::channel();
        let (log_sender, log_receiver) = mpsc::channel();
        spawn_thread(move || {
            let denials = match socket_receiver.recv() {
                Ok(socket) => serve_write_log(&socket, &mut log),
                Err(_) => Vec::new(),
            };
            let _ = log_sender.send((log, denials));
        })?;
        self.method = Method::Served {
            socket_sender,
            log_receiver,
        };
        Ok(())
    }

    pub fn serve(&self, socket: Option<WriteLog>) {
        if let Method::Served { socket_sender, .. } = &self.method
            && let Some(socket) = socket
        {
            // If the thread has died, the socket is dropped, and the command's writes fail.
            let _ = socket_sender.send(socket);
        }
    }

    /// Waits until the broker has exited. Returns the writes that history denied.
    pub fn join_thread(&mut self) -> Vec<Denial> {
        match std::mem::replace(&mut self.method, Method::Scans(None)) {
            Method::Served {
                socket_sender,
                log_receiver,
            } => {
                drop(socket_sender);
                let Ok((log, denials)) = log_receiver.recv() else {
                    return Vec::new();
                };
                self.method = Method::Log(log);
                denials
            }
            method => {
                self.method = method;
                Vec::new()
            }
        }
    }

    /// Records the command's remaining writes. All of its processes must have exited. A scanned
    /// command still needs [`Turn::end_command`].
    pub fn finish(&mut self) -> Result<()> {
        self.join_thread();
        match std::mem::replace(&mut self.method, Method::Scans(None)) {
            Method::Log(log) => Ok(log.finish()?),
            Method::Reports(id) => Ok(self.history.end_reported_command(id)?),
            Method::Scans(_) | Method::Served { .. } => Ok(()),
        }
    }

    /// Moves the recording of a background command out, to be finished when that command exits.
    pub fn take(&mut self) -> Self {
        Self {
            history: self.history.clone(),
            method: std::mem::replace(&mut self.method, Method::Scans(None)),
            excluded_paths: Vec::new(),
            write_logging: None,
        }
    }
}

impl Drop for Recording {
    fn drop(&mut self) {
        if let Method::Reports(id) = self.method {
            let _ = self.history.end_reported_command(id);
        }
    }
}
