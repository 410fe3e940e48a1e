//! The errors of `process.*` commands and queries, and their conversion to API errors.

use std::io;

use ara_proto::{Code, Error, Execution, ProcessId};

#[derive(Debug, thiserror::Error)]
pub enum ProcessError {
    #[error("this session has no process `{0}`")]
    NotFound(ProcessId),
    #[error("this session has {limit} commands running, which is the limit")]
    TooManyRunning { limit: usize },
    #[error("`cursor` must come from an earlier read, got `{0:.80}`")]
    InvalidCursor(String),
    #[error("`{0}` takes no more input")]
    StdinClosed(ProcessId),
    #[error("`{process}` accepted only {sent_bytes} bytes of its input")]
    StdinWrite {
        process: ProcessId,
        sent_bytes: usize,
        source: io::Error,
    },
    #[error("cannot make the command's pipes non-blocking")]
    NonBlocking(#[source] io::Error),
}

impl From<ProcessError> for Error {
    fn from(error: ProcessError) -> Self {
        let with_code = |code| Self::from_error(code, &error);
        match &error {
            ProcessError::NotFound(_) => with_code(Code::NoSuchProcess).at_argument("process"),
            ProcessError::TooManyRunning { .. } => {
                with_code(Code::TooLarge).with_hint("Stop one with `process.kill`")
            }
            ProcessError::InvalidCursor(_) => with_code(Code::BadArguments).at_argument("cursor"),
            ProcessError::StdinClosed(_) => with_code(Code::NoSuchProcess)
                .with_hint("Start it with `background: true`, and do not close its input"),
            ProcessError::StdinWrite { sent_bytes, .. } => {
                let execution = if *sent_bytes > 0 {
                    Execution::Ran
                } else {
                    Execution::NotStarted
                };
                with_code(Code::Io)
                    .with_hint("See what it is doing with `process.read`")
                    .with_execution(execution)
            }
            ProcessError::NonBlocking(_) => with_code(Code::Io).with_execution(Execution::Ran),
        }
    }
}
