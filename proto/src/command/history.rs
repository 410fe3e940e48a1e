//! The arguments and results of `history.*` and `turn.wait`.

use super::CommandResult;
use crate::change::{Change, Changes, Notice, Revision, Transaction};
use crate::{Author, CheckpointId, ProcessId, SessionId, TransactionId, is_default};

request_types! {
    /// Lists the project's transactions, newest first: who changed what, and why.
    #[derive(Default)]
    pub struct List {
        /// Only this author's, such as `agent:claude`.
        pub author: Option<Author>,
        /// Only this session's.
        pub session: Option<SessionId>,
        /// Only those that changed this file or directory.
        pub path: Option<String>,
        /// First scan the project for edits that were made outside Ara.
        #[serde(default)]
        pub scan: bool,
        /// The `cursor` of the previous page.
        pub cursor: Option<String>,
        /// The most to return. Default: 50.
        pub limit: Option<usize>,
    }

    /// Shows one transaction with its changes.
    pub struct Show {
        /// From `history.list`.
        pub transaction: TransactionId,
        /// Only this file or directory.
        pub path: Option<String>,
        /// The `cursor` of the previous page.
        pub cursor: Option<String>,
        /// Make each `diff` part of a whole patch for `git apply`, with binary files and without `.git`.
        #[serde(default)]
        pub patch: bool,
    }

    /// Takes the snapshot that shell commands are compared with, and reports its progress.
    /// The first shell command does this by itself.
    pub struct Scan {
        /// Seconds to wait for it to finish. At most 40.
        pub wait: Option<f64>,
    }

    /// Waits for a turn that returned `running`, and returns its response.
    pub struct WaitForTurn {
        /// The `checkpoint` in that turn's response.
        pub checkpoint: CheckpointId,
        /// Seconds to wait. At most 40.
        pub wait: Option<f64>,
    }
}

response_types! {
    /// The response to a turn.
    pub struct ApplyResponse {
        /// Null if the turn changed nothing, or is still running.
        pub transaction: Option<TransactionId>,
        /// Roll back to this to undo the turn.
        pub checkpoint: CheckpointId,
        pub revision: Revision,
        /// One for each command.
        pub results: Vec<CommandResult>,
        pub changes: Vec<Change>,
        /// How many more changes there are than are listed.
        #[serde(default, skip_serializing_if = "is_default")]
        pub more_changes: usize,
        /// Paths outside history, caches aside, that it may have changed. No diff shows that, and no undo reaches it.
        #[serde(default, skip_serializing_if = "is_default")]
        pub unrecorded: Vec<String>,
        pub notices: Vec<Notice>,
        /// Present while the turn continues. `turn.wait` returns its final response.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub running: Option<RunningTurn>,
    }

    pub struct RunningTurn {
        pub session: SessionId,
        /// The command that the turn is waiting for, once it has started.
        pub process: Option<ProcessId>,
    }

    /// The result of `history.list`.
    pub struct ListResult {
        pub transactions: Vec<Transaction>,
        pub revision: Revision,
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
    }

    /// The result of `history.show`.
    pub struct ShowResult {
        #[serde(flatten)]
        pub transaction: Transaction,
        #[serde(flatten)]
        pub changes: Changes,
    }

    /// The result of `history.scan`.
    #[derive(Default)]
    pub struct ScanProgress {
        pub done: bool,
        /// Files recorded so far.
        pub files: u64,
        /// Files found so far.
        pub total: u64,
    }
}
