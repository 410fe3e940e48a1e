//! The machine-readable facts of an error.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::change::{Conflict, Revision};
use crate::command::CommandResult;
use crate::command::process::ProcessResult;
use crate::usage::Usage;
use crate::{Checksum, OperationId, ProjectId, RunId, Scope, SessionId, Timestamp, TransactionId};

/// Declares [`ErrorDetails`] with every field optional, and omitted from JSON when absent.
macro_rules! error_details {
    ($($(#[$meta:meta])* $name:ident: $type:ty,)*) => {
        /// Facts for programs. The error's code determines which are present.
        #[derive(Clone, Debug, Default, Serialize, Deserialize)]
        #[serde(rename_all = "camelCase")]
        pub struct ErrorDetails {$(
            $(#[$meta])*
            #[serde(skip_serializing_if = "Option::is_none")]
            pub $name: Option<$type>,
        )*}

        impl ErrorDetails {
            pub fn is_empty(&self) -> bool {
                $(self.$name.is_none())&&*
            }
        }
    };
}

error_details! {
    /// The conflicts that stopped an undo or a merge.
    conflicts: Vec<Conflict>,
    /// The value of the `keep` parameter that would avoid those conflicts.
    keep: Vec<String>,
    /// The paths whose author is ambiguous.
    unsure: Vec<String>,
    /// The scope that the session lacks.
    scope: Scope,
    /// The path that the error is about.
    path: String,
    /// Where a path outside the project resolves to.
    target: String,
    /// The workspace's current revision.
    revision: Revision,
    history_bytes: u64,
    free_bytes: u64,
    /// The Hub's time, for a device whose clock is off.
    now: Timestamp,
    /// Whether the request left the client.
    sent: bool,
    /// The HTTP status of a response that did not come from a Hub.
    status: u16,
    line: usize,
    column: usize,
    /// The lines at which an ambiguous text occurs.
    lines: Vec<usize>,
    /// The text that is most similar to the one that was not found.
    nearest: String,
    /// The tasks that `ara.toml` declares.
    tasks: Vec<String>,
    /// The result of a setup script that failed.
    setup: ProcessResult,
    /// The results of the commands that ran before their turn failed.
    ran: Vec<CommandResult>,
    /// The transaction that rolled a failed turn back.
    undo: TransactionId,
    /// The paths that the rollback of a failed turn left unchanged.
    kept: Vec<String>,
    /// The transaction that holds the changes to `kept`.
    transaction: TransactionId,
    /// The project of an ended session, in which the `of` parameter can name it.
    ended_in: ProjectId,
    run: RunId,
    session: SessionId,
    usage: Usage,
    /// The operation whose outcome is unknown.
    operation: OperationId,
    /// The checksum of an untrusted worker.
    checksum: Checksum,
    /// The id of the first altered audit entry.
    entry: u64,
    /// The number of items that truncation for a model removed from `conflicts`.
    more_conflicts: usize,
    /// The same for `unsure`.
    more_unsure: usize,
    /// The same for `kept`.
    more_kept: usize,
}

impl ErrorDetails {
    /// Returns the details as a JSON object, or `None` if there are none.
    pub fn to_json(&self) -> Option<Value> {
        if self.is_empty() {
            return None;
        }
        serde_json::to_value(self).ok()
    }
}
