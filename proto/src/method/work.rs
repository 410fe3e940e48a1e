//! Methods that a session's worker serves: turns, queries, checkpoints, undo and branches.

use serde_json::Value;

use crate::change::{Change, Revision, SkippedChange};
pub use crate::command::history::{ApplyResponse, RunningTurn};
use crate::{
    BranchId, CheckpointId, ProcessId, SceneId, SessionId, Timestamp, TransactionId, is_default,
};

request_types! {
    /// Runs commands as one turn: a checkpoint, then one transaction. If a command fails, the turn's file
    /// changes are rolled back.
    #[derive(Default)]
    pub struct Apply {
        /// Run in order. After a non-zero exit status the rest are skipped.
        pub commands: Vec<CommandCall>,
        /// One line that tells a reviewer what this is for. Required of agents.
        pub why: Option<String>,
        /// Work in this branch instead of the live files.
        pub branch: Option<BranchId>,
        /// Reject the turn if a path that its file or scene commands write changed after this revision.
        pub if_revision: Option<Revision>,
        /// Seconds after which a shell command returns `running` while its turn continues. Default: wait for it.
        pub wait: Option<f64>,
        /// Whether the session ends with this turn, so that nothing may continue in the background.
        #[serde(default, rename = "last", skip_serializing_if = "is_default")]
        #[schemars(skip)]
        pub ends_session: bool,
    }

    pub struct CommandCall {
        /// The command's name, such as `file.edit`.
        pub cmd: String,
        /// Its arguments.
        #[serde(default)]
        #[schemars(with = "crate::schema::Object")]
        pub args: Value,
    }

    /// Reads the project without changing it.
    pub struct Query {
        /// The query's name, such as `file.read`.
        pub query: String,
        /// Its arguments.
        #[serde(default)]
        #[schemars(with = "crate::schema::Object")]
        pub args: Value,
        /// Read this branch instead of the live files.
        pub branch: Option<BranchId>,
        /// Whether the caller accepts [`RAW_CONTENT_TYPE`](super::RAW_CONTENT_TYPE).
        #[serde(skip)]
        pub raw: bool,
    }

    /// Marks a point that this session can roll back to.
    #[derive(Default)]
    pub struct CreateCheckpoint {
        /// A name for people to read.
        pub label: Option<String>,
    }

    /// Shows what this session changed, shell commands included.
    #[derive(Default)]
    pub struct Diff {
        /// Show changes after this checkpoint. Default: since the session began.
        pub checkpoint: Option<CheckpointId>,
        /// Only this file or directory.
        pub path: Option<String>,
        /// The `cursor` of the previous page.
        pub cursor: Option<String>,
        /// A branch of this session.
        pub branch: Option<BranchId>,
        /// Make each `diff` part of a whole patch for `git apply`, with binary files and without `.git`.
        #[serde(default)]
        pub patch: bool,
        /// A session of yours that has ended, in place of this one. For people only.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub of: Option<SessionId>,
    }

    /// Undoes this session's changes, all or nothing. Other people's work stays.
    #[derive(Default)]
    pub struct Rollback {
        /// The checkpoint to return to. Default: the session's beginning.
        pub to: Option<CheckpointId>,
        /// Undo only these files and directories.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub paths: Option<Vec<String>>,
        /// Leave these files and directories as they are, such as `.git` or one that conflicts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub keep: Option<Vec<String>>,
        /// Show the plan and change nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// The unsure paths to undo, or `DIRECTORY/**` for all in one. The other unsure ones are kept.
        pub undo_unsure: Option<Vec<String>>,
        /// A session of yours that has ended, in place of this one. For people only.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub of: Option<SessionId>,
    }

    /// Undoes one transaction, and keeps what came after it.
    pub struct Revert {
        /// From `history.list`.
        pub transaction: TransactionId,
        /// Undo only these files and directories.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub paths: Option<Vec<String>>,
        /// Leave these files and directories as they are, such as `.git` or one that conflicts.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub keep: Option<Vec<String>>,
        /// Show the plan and change nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// The unsure paths to undo, or `DIRECTORY/**` for all in one. The other unsure ones are kept.
        pub undo_unsure: Option<Vec<String>>,
    }

    /// Undoes this author's latest transaction, from any session but another live one that is active at the same time.
    #[derive(Default)]
    pub struct Undo {
        /// Show the plan and change nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// The unsure paths to undo, or `DIRECTORY/**` for all in one. The other unsure ones are kept.
        pub undo_unsure: Option<Vec<String>>,
    }

    /// Reapplies what this author last undid.
    #[derive(Default)]
    pub struct Redo {
        /// Show the plan and change nothing.
        #[serde(default)]
        pub dry_run: bool,
        /// The unsure paths to undo, or `DIRECTORY/**` for all in one. The other unsure ones are kept.
        pub undo_unsure: Option<Vec<String>>,
    }

    /// Opens a private copy of the project. Pass its id as `branch` to work in it, with relative paths. It lacks
    /// `node_modules` and the like: a command there can copy them, as with `cp -R "$ARA_LIVE/node_modules" .`.
    pub struct OpenBranch {
        /// What the branch is for. Required of agents.
        pub why: Option<String>,
    }

    /// Merges a branch into the live files, all or nothing, as one transaction.
    pub struct Submit {
        /// A branch of this session.
        pub branch: BranchId,
        /// Default: the branch's own reason.
        pub why: Option<String>,
        /// Paths where the branch's side wins, in the conflicts that an earlier attempt reported.
        #[serde(default, skip_serializing_if = "is_default")]
        pub overwrite: Vec<String>,
        /// Leave these files and directories as the project has them, such as `.git`. The branch's changes to them are lost.
        #[serde(default, skip_serializing_if = "is_default")]
        pub keep: Vec<String>,
        /// A session of yours that has ended, in place of this one. For people only.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub of: Option<SessionId>,
    }

    /// Deletes a branch and its changes.
    pub struct Discard {
        /// A branch of this session.
        pub branch: BranchId,
    }
}

impl Query {
    /// Builds the parameters that send a typed `query`.
    pub fn from_typed(query: impl Into<crate::command::Query>) -> serde_json::Result<Self> {
        serde_json::from_value(serde_json::to_value(query.into())?)
    }
}

string_enum! {
    pub enum TurnState { Running, Done, Failed, Interrupted }

    pub enum DocumentKind { Scene }
}

response_types! {
    pub struct Checkpoint {
        pub id: CheckpointId,
        pub revision: Revision,
        pub label: Option<String>,
        /// Whether a turn created it.
        pub auto: bool,
    }

    /// The response to a rollback, revert, undo, redo or submit.
    pub struct TransactionResponse {
        /// Null on a dry run, or if there was nothing to change.
        pub transaction: Option<TransactionId>,
        pub revision: Revision,
        pub changes: Vec<Change>,
        /// How many more changes there are than are listed.
        #[serde(default, skip_serializing_if = "is_default")]
        pub more_changes: usize,
        pub not_undone: Vec<SkippedChange>,
        /// The transaction that a revert, undo or redo applied to, in its previous state.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub of: Option<crate::change::Transaction>,
    }

    pub struct Branch {
        pub branch: BranchId,
    }

    pub struct Document {
        pub path: String,
        pub kind: DocumentKind,
        /// Null if the document is invalid.
        pub id: Option<SceneId>,
    }

    /// A project as a new session finds it.
    pub struct Overview {
        pub revision: Revision,
        pub documents: Vec<Document>,
        pub main_scene: Option<String>,
    }

    pub struct TurnSummary {
        pub checkpoint: CheckpointId,
        pub transaction: Option<TransactionId>,
        pub state: TurnState,
        pub why: Option<String>,
        #[schemars(with = "crate::schema::DateTime")]
        pub at: Timestamp,
        /// One line for each of its first commands.
        pub commands: Vec<String>,
        /// The processes that it started.
        pub processes: Vec<ProcessId>,
        /// How many paths it changed.
        pub changed: usize,
        pub undone: bool,
    }

    /// One page of a session's turns, oldest first, ending at the newest.
    #[derive(Default)]
    pub struct Timeline {
        pub revision: Revision,
        pub turns: Vec<TurnSummary>,
        pub turn_count: usize,
        pub checkpoints: Vec<Checkpoint>,
        /// Present if there are earlier turns: pass it as `cursor`.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub cursor: Option<String>,
        pub branches: Vec<BranchId>,
        /// Documents changed in a branch and not submitted, or open and changed in an editor.
        pub unsaved: Vec<String>,
        /// The paths that history excludes, as of its last scan.
        pub outside_history: Vec<String>,
        /// The size of this project's history on its device.
        pub history_bytes: u64,
    }
}
