//! Which write log this machine has, and the passing of a complete log's operations to history.

use std::path::{Path, PathBuf};
use std::{env, fmt};

use ara_history::{
    CommandId, CommandLog, FileOperation, FileTarget, History, OperationStatus, RelPath,
    WriteVerdict,
};
use ara_proto::command::process::Denial;
use ara_proto::hands::Workspace;
use ara_sandbox::{
    Level, LoggedFile, LoggedPath, Sandbox, WriteLog, WriteLogEvent, WriteLogging, WriteOperation,
};

use super::denial::{MAX_DENIALS, describe_excluded_path, describe_unsaved_write};
use super::write_reports::ReportReader;

/// `off` selects scans. `replay:PATH` reads Seatbelt's reports from a FIFO, for tests on Linux.
const MODE_VARIABLE: &str = "ARA_WRITE_LOG";

pub enum WriteLogMode {
    /// The syscall broker logs every write.
    Complete,
    /// Scans find the changes, and reports confirm some of them.
    Partial(ReportReader),
    /// Scans find the changes, and all are unsure. Holds the reason.
    Off(String),
}

impl WriteLogMode {
    pub fn detect(sandbox: &Sandbox, workspace: &Workspace, history: &History) -> Self {
        let setting = env::var(MODE_VARIABLE).unwrap_or_default();
        let reader = if setting == "off" {
            return Self::Off(format!("`{MODE_VARIABLE}` is `off`"));
        } else if let Some(path) = setting.strip_prefix("replay:") {
            ReportReader::replay(Path::new(path), workspace, history)
        } else if sandbox.level() == Level::Seatbelt {
            ReportReader::start(sandbox, workspace, history)
        } else {
            return Self::Complete;
        };
        match reader {
            Ok(reader) => Self::Partial(reader),
            Err(error) => Self::Off(error.message),
        }
    }

    /// Returns the logging that makes the sandbox report the writes of command `id` below `root`.
    pub fn request_reports(&self, root: PathBuf, id: CommandId) -> Option<WriteLogging> {
        let Self::Partial(reader) = self else {
            return None;
        };
        let tag = reader.format_tag(id);
        Some(WriteLogging::Reports { root, tag })
    }
}

impl fmt::Display for WriteLogMode {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Complete => f.write_str("complete"),
            Self::Partial(_) => {
                f.write_str("partial, so a change without a sandbox report is unsure")
            }
            Self::Off(reason) => write!(f, "off ({reason}), so commands' changes are unsure"),
        }
    }
}

/// Answers the broker until it exits. Returns the writes that history denied.
pub fn serve_write_log(socket: &WriteLog, log: &mut CommandLog) -> Vec<Denial> {
    let mut denials = Vec::new();
    loop {
        let operation = match socket.receive(log.get_idle_timeout()) {
            WriteLogEvent::Operation(operation) => convert_operation(operation),
            WriteLogEvent::Timeout => {
                if let Err(error) = log.record_closed_writes() {
                    tracing::warn!(%error, "cannot record a command's writes");
                }
                continue;
            }
            WriteLogEvent::Closed => return denials,
        };
        let reply = match operation {
            Some(operation) => answer_operation(socket, log, &operation),
            None => socket.deny(libc::ENAMETOOLONG).map(|()| None),
        };
        match reply {
            Ok(Some(denial)) if denials.len() < MAX_DENIALS && !denials.contains(&denial) => {
                denials.push(denial);
            }
            Ok(_) => {}
            Err(_) => return denials,
        }
    }
}

/// Fails if the broker can no longer be reached.
fn answer_operation(
    socket: &WriteLog,
    log: &mut CommandLog,
    operation: &FileOperation,
) -> std::io::Result<Option<Denial>> {
    let mut outcome = None;
    let verdict = log.log_operation(operation, || match outcome.insert(socket.allow()) {
        Ok(true) => OperationStatus::Succeeded,
        Ok(false) => OperationStatus::Failed,
        Err(_) => OperationStatus::Unknown,
    });
    if let Some(outcome) = outcome {
        if let Err(error) = verdict {
            tracing::warn!(%error, "cannot note the result of a command's write");
        }
        outcome?;
        socket.acknowledge()?;
        return Ok(None);
    }
    match verdict {
        Ok(WriteVerdict::SkipDirectory(directory)) => {
            socket.skip_directory(directory.as_path().into())?;
            Ok(None)
        }
        Ok(WriteVerdict::Denied(denial)) => {
            socket.deny(libc::EROFS)?;
            Ok(Some(describe_excluded_path(&denial.path, denial.reason)))
        }
        Ok(WriteVerdict::Performed) => socket.deny(libc::EIO).map(|()| None),
        Err(error) => {
            let error = ara_proto::Error::from(error);
            socket.deny(libc::EIO)?;
            Ok(Some(describe_unsaved_write(&error)))
        }
    }
}

/// Returns `None` if a path is not one that history can hold.
fn convert_operation(operation: WriteOperation) -> Option<FileOperation> {
    let convert_path = |path: LoggedPath| RelPath::from_path(Path::new(&path));
    let convert_optional = |path: Option<LoggedPath>| match path {
        Some(path) => convert_path(path).map(Some),
        None => Some(None),
    };
    let convert_file = |file: LoggedFile| {
        Some(FileTarget {
            path: convert_optional(file.path)?,
            inode: file.inode,
            link_count: file.link_count,
        })
    };
    Some(match operation {
        WriteOperation::CreateFile(path) => FileOperation::CreateFile(convert_path(path)?),
        WriteOperation::CreateEntry(path) => FileOperation::CreateEntry(convert_path(path)?),
        WriteOperation::Open(file) => FileOperation::Open(convert_file(file)?),
        WriteOperation::SetMetadata { file, mode } => FileOperation::SetMetadata {
            file: convert_file(file)?,
            mode,
        },
        WriteOperation::Remove(path) => FileOperation::Remove(convert_path(path)?),
        WriteOperation::Link { file, to } => FileOperation::Link {
            file: convert_file(file)?,
            to: convert_optional(to)?,
        },
        WriteOperation::Rename {
            from,
            to,
            is_exchange,
        } => FileOperation::Rename {
            from: convert_optional(from)?,
            to: convert_optional(to)?,
            is_exchange,
        },
    })
}
