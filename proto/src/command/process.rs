//! The arguments and results of `shell.run`, `task.run` and `process.*`.

use std::collections::BTreeMap;

use crate::{ProcessId, Scope, Timestamp, is_default};

request_types! {
    /// Runs a bash command, confined by the operating system to this session's scopes. What it changes in
    /// the project is recorded and can be rolled back, unless it runs in the `background`. What it leaves running
    /// with `&` is stopped when it ends. Each command starts in the project's
    /// root. Scratch files go in `$TMPDIR`, not /tmp. A non-zero `exitCode` is a result, not an error.
    #[derive(Default)]
    pub struct Run {
        /// Run by `bash -c`.
        pub command: String,
        /// The directory to run in, relative to the project's root.
        pub cwd: Option<String>,
        /// Variables to add to the environment.
        pub env: Option<BTreeMap<String, String>>,
        /// Text for its standard input, which in the foreground is otherwise the null device.
        pub stdin: Option<String>,
        /// Seconds until it is stopped. Default: 600, or none in the background.
        pub timeout: Option<f64>,
        /// The only paths in the project that it may write. `[]` makes it read-only, and fastest.
        pub writes: Option<Vec<String>>,
        /// Return at once and keep it running, as for a dev server. Follow it with `process.read`. No rollback
        /// undoes what it writes.
        #[serde(default)]
        pub background: bool,
        /// Give it a terminal.
        #[serde(default)]
        pub tty: bool,
    }

    /// Runs a task that the project's `ara.toml` names, as `shell.run` would.
    pub struct Task {
        /// A key under `[tasks]`.
        pub name: String,
    }

    /// Sends text to a background process's standard input.
    pub struct Write {
        /// From `shell.run`.
        pub process: ProcessId,
        /// The text. End it with a newline to enter a line.
        #[serde(default, alias = "data", alias = "input")]
        pub stdin: String,
        /// Then close the input.
        #[serde(default)]
        pub close: bool,
        /// Seconds to wait for what it prints in reply, which is then returned as by `process.read`. At most 40.
        pub wait: Option<f64>,
    }

    /// Stops a process and everything that it started. `kill` in another command cannot.
    pub struct Kill {
        /// From `shell.run`.
        pub process: ProcessId,
    }

    /// Reads a process's output, while it runs or afterwards.
    pub struct Read {
        /// From `shell.run`.
        pub process: ProcessId,
        /// From the previous read. Default: the start.
        pub cursor: Option<String>,
        /// Return the latest output, skipping what would not fit in `limit`.
        #[serde(default)]
        pub tail: bool,
        /// Seconds to wait for new output or for the end. At most 40.
        pub wait: Option<f64>,
        /// The most bytes to return. Default: 1 MiB; at most 8 MiB.
        pub limit: Option<usize>,
    }

    /// Lists this session's processes.
    pub struct List {}
}

string_enum! {
    #[derive(Default)]
    pub enum ProcessStatus { Exited, Running, Timeout, Killed, Interrupted, #[default] Skipped }
}

response_types! {
    /// The result of `shell.run`, `task.run` and `process.kill`.
    #[derive(Default)]
    #[serde(deny_unknown_fields)]
    pub struct ProcessResult {
        pub status: ProcessStatus,
        /// 128 plus the signal, if one ended it.
        pub exit_code: Option<i32>,
        pub stdout: String,
        pub stderr: String,
        pub process: Option<ProcessId>,
        /// Only the head and tail of the output are here. `process.read` has the rest.
        #[serde(default, skip_serializing_if = "is_default")]
        pub truncated: bool,
        /// The accesses that the sandbox denied, as far as Ara can tell.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub denials: Vec<Denial>,
        /// A fact about the process that its output does not show.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub note: Option<String>,
    }

    #[derive(PartialEq)]
    pub struct Denial {
        /// A path or a host.
        pub what: String,
        /// The scope that would allow it, if any does.
        pub scope: Option<Scope>,
        pub fix: String,
    }

    /// The result of `process.read`.
    pub struct ProcessOutput {
        pub status: ProcessStatus,
        pub exit_code: Option<i32>,
        pub stdout: String,
        pub stderr: String,
        pub cursor: String,
        /// More output is waiting at `cursor`.
        pub more: bool,
        /// Bytes skipped here, because the process printed more than is kept.
        #[serde(default, skip_serializing_if = "is_default")]
        pub dropped: u64,
        /// A fact about the process that its output does not show.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub note: Option<String>,
    }

    /// The result of `process.write`.
    pub struct WriteResult {
        /// Present if the command gave `wait`.
        #[serde(flatten)]
        pub output: Option<ProcessOutput>,
        pub process: ProcessId,
        /// Whether the output was omitted, to keep the response small.
        #[serde(default, skip_serializing_if = "is_default")]
        pub truncated: bool,
    }

    /// The result of `process.list`.
    pub struct ListResult {
        pub processes: Vec<ProcessInfo>,
    }

    pub struct ProcessInfo {
        pub id: ProcessId,
        pub command: String,
        pub status: ProcessStatus,
        pub exit_code: Option<i32>,
        pub background: bool,
        #[schemars(with = "crate::schema::DateTime")]
        pub started_at: Timestamp,
    }
}

/// Serializes a skipped command, whatever its kind, as a process whose status is `skipped`.
pub(super) mod skipped {
    use serde::de::Error;
    use serde::{Deserialize, Deserializer, Serialize, Serializer};

    use super::{ProcessResult, ProcessStatus};

    pub fn serialize<S: Serializer>(serializer: S) -> Result<S::Ok, S::Error> {
        ProcessResult::default().serialize(serializer)
    }

    pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<(), D::Error> {
        #[derive(Deserialize)]
        struct StatusField {
            status: ProcessStatus,
        }

        match StatusField::deserialize(deserializer)?.status {
            ProcessStatus::Skipped => Ok(()),
            _ => Err(D::Error::custom("`status` must be `skipped`")),
        }
    }
}
