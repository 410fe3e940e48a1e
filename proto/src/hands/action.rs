//! The body of an operation.
//!
//! The Hub stores a mutating request as JSON until it completes, so the serialized names of those
//! actions are a stored format.

use serde::{Deserialize, Serialize};

use crate::change::Revision;
use crate::command::{Command, Query};
use crate::method::SessionCall;
use crate::method::work::{
    self, CreateCheckpoint, Diff, Discard, OpenBranch, Redo, Revert, Rollback, Submit, Undo,
};
use crate::{Author, BranchId, Code, Error, MachineId, Result, Scope, Scopes, SessionId, limits};

/// Everything that a worker needs for one operation, so that it can restart at any time.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Request<A = Action> {
    pub session: SessionId,
    pub author: Author,
    pub scopes: Scopes,
    /// Increases when the session moves. A worker rejects an epoch older than one that it has seen.
    /// `None` for the device's owner under `--offline`.
    pub epoch: Option<u64>,
    /// Present if the session holds a machine, as it does for any turn that starts a process.
    pub machine: Option<MachineId>,
    pub action: A,
}

/// A [`work::Apply`] whose commands have been parsed.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TurnRequest {
    pub commands: Vec<Command>,
    pub why: Option<String>,
    pub branch: Option<BranchId>,
    pub if_revision: Option<Revision>,
    /// Seconds after which to respond with `running`.
    pub wait: Option<f64>,
    /// Whether the session ends with this turn.
    #[serde(default, rename = "last")]
    pub ends_session: bool,
}

/// What a worker is asked to do. Each variant's comment names the type of its response.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Action {
    /// Returns an [`Overview`](work::Overview).
    Overview,
    /// Returns an [`ApplyResponse`](work::ApplyResponse).
    Apply(TurnRequest),
    /// Returns a [`QueryResult`](crate::command::QueryResult).
    Query {
        query: Query,
        branch: Option<BranchId>,
        /// Whether to respond as [`RAW_CONTENT_TYPE`](crate::method::RAW_CONTENT_TYPE).
        #[serde(default, skip_serializing_if = "crate::is_default")]
        raw: bool,
    },
    /// Returns a [`Checkpoint`](work::Checkpoint).
    Checkpoint(CreateCheckpoint),
    /// Returns [`Changes`](crate::change::Changes).
    Diff(Diff),
    /// Returns a [`Timeline`](work::Timeline).
    Timeline {
        cursor: Option<String>,
    },
    /// Returns a [`TransactionResponse`](work::TransactionResponse), as do the next four.
    Rollback(Rollback),
    Revert(Revert),
    Undo(Undo),
    Redo(Redo),
    Submit(Submit),
    /// Returns a [`Branch`](work::Branch), as does `Discard`.
    Branch(OpenBranch),
    Discard(Discard),
    /// Waits for the session's turns, stops its processes and completes its bundle. Returns `null`.
    ExportSession {
        /// Whether to export the files too, for a destination that has none.
        include_files: bool,
    },
    /// Merges the session's bundle in. Returns a [`TransactionResponse`](work::TransactionResponse).
    #[serde(rename = "arrive")]
    ImportSession {
        /// Whether the session has ended, and its branches with it.
        ended: bool,
        /// Whether this directory is another than the one that the session was exported from.
        #[serde(rename = "stranger")]
        different_project: bool,
    },
    /// Stops the commands that the session's turns are waiting for. Returns `null`.
    Interrupt,
    /// Shuts down the request's machine, if it names one. Returns a [`ShutdownStatus`].
    Close {
        /// Whether the session has ended too, so that its history may be pruned.
        ended: bool,
    },
    /// Removes the processes, scratch directory and setup of the request's machine. Returns `null`.
    DestroyMachine,
}

/// A target's report on a machine that the Hub has closed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ShutdownStatus {
    /// The machine's processes have exited and its journal is flushed.
    Clean,
    /// The machine's worker had already exited, with no operation or process left running.
    AlreadyFinished,
    /// The worker crashed during an operation, left a process running or did not flush its journal.
    Unconfirmed { reason: String },
}

impl TryFrom<work::Apply> for TurnRequest {
    type Error = Error;

    fn try_from(apply: work::Apply) -> Result<Self> {
        check_command_count(apply.commands.len())?;
        let mut commands = Vec::with_capacity(apply.commands.len());
        for (index, call) in apply.commands.into_iter().enumerate() {
            let command = Command::parse(&call.cmd, call.args);
            commands.push(command.map_err(|error| error.at_command_index(index))?);
        }
        Ok(Self {
            commands,
            why: apply.why,
            branch: apply.branch,
            if_revision: apply.if_revision,
            wait: apply.wait,
            ends_session: apply.ends_session,
        })
    }
}

fn check_command_count(count: usize) -> Result<()> {
    let code = match count {
        0 => Code::BadArguments,
        1..=limits::MAX_COMMANDS_PER_TURN => return Ok(()),
        _ => Code::TooLarge,
    };
    let message = format!(
        "`commands` must have 1 to {} commands, got {count}",
        limits::MAX_COMMANDS_PER_TURN
    );
    Err(Error::new(code, message).at_parameter("commands"))
}

/// Converts the methods that a worker serves without the Hub.
impl TryFrom<SessionCall> for Action {
    type Error = Error;

    fn try_from(call: SessionCall) -> Result<Self> {
        Ok(match call {
            SessionCall::Apply(params) => Self::Apply(params.try_into()?),
            SessionCall::Query(params) => Self::Query {
                query: Query::parse(&params.query, params.args)?,
                branch: params.branch,
                raw: params.raw,
            },
            SessionCall::Checkpoint(params) => Self::Checkpoint(params),
            SessionCall::Diff(params) => Self::Diff(params),
            SessionCall::Rollback(params) => Self::Rollback(params),
            SessionCall::Revert(params) => Self::Revert(params),
            SessionCall::Undo(params) => Self::Undo(params),
            SessionCall::Redo(params) => Self::Redo(params),
            SessionCall::Branch(params) => Self::Branch(params),
            SessionCall::Submit(params) => Self::Submit(params),
            SessionCall::Discard(params) => Self::Discard(params),
            _ => {
                let error = Error::new(Code::BadArguments, "this method requires the Hub");
                return Err(error.with_hint("Omit `--offline`"));
            }
        })
    }
}

impl Action {
    /// Builds a query of the live files, with a JSON response.
    pub fn from_query(query: impl Into<Query>) -> Self {
        Self::Query {
            query: query.into(),
            branch: None,
            raw: false,
        }
    }

    /// Returns whether running the action twice could differ from running it once. The Hub stores
    /// such an operation before it sends it, and a worker replays its recorded result.
    pub fn is_mutating(&self) -> bool {
        match self {
            Self::Apply(_)
            | Self::Checkpoint(_)
            | Self::Submit(_)
            | Self::Branch(_)
            | Self::Discard(_)
            | Self::ImportSession { .. } => true,
            Self::Rollback(Rollback { dry_run, .. })
            | Self::Revert(Revert { dry_run, .. })
            | Self::Undo(Undo { dry_run, .. })
            | Self::Redo(Redo { dry_run, .. }) => !dry_run,
            Self::Query { .. }
            | Self::Overview
            | Self::Diff(_)
            | Self::Timeline { .. }
            | Self::ExportSession { .. }
            | Self::Interrupt
            | Self::Close { .. }
            | Self::DestroyMachine => false,
        }
    }

    /// Returns the ended session that the action targets in place of its own: the `of` parameter.
    pub fn get_target_session(&self) -> Option<&SessionId> {
        match self {
            Self::Diff(Diff { of, .. })
            | Self::Rollback(Rollback { of, .. })
            | Self::Submit(Submit { of, .. }) => of.as_ref(),
            _ => None,
        }
    }

    /// Performs the checks that need no files. The Hub makes them, and the worker repeats them.
    /// Undo and submit also require each path's `edit:` scope, which only the worker can determine.
    pub fn authorize(&self, author: &Author, scopes: &Scopes) -> Result<()> {
        if self.get_target_session().is_some() && !author.is_human() {
            let error = Error::new(Code::Forbidden, "only a person may act on another session");
            return Err(error.at_parameter("of").with_hint("Omit `of`"));
        }
        match self {
            Self::Apply(turn) => {
                for (index, command) in turn.commands.iter().enumerate() {
                    command
                        .authorize(scopes)
                        .map_err(|error| error.at_command_index(index))?;
                }
                check_why(author, turn.why.as_deref())
            }
            Self::Query { query, .. } => scopes.require(&Scope::Read, query.name()),
            Self::Diff(_) => scopes.require(&Scope::Read, "session.diff"),
            Self::ExportSession { .. } | Self::ImportSession { .. } => {
                scopes.require(&Scope::Read, "session.move")
            }
            Self::Branch(params) => {
                scopes.require(&Scope::Read, "session.branch")?;
                check_why(author, params.why.as_deref())
            }
            Self::Checkpoint(params) => limits::check_note("label", params.label.as_deref()),
            Self::Submit(params) => limits::check_note("why", params.why.as_deref()),
            _ => Ok(()),
        }
    }
}

/// Checks the length of `why`, and that an agent gave one.
fn check_why(author: &Author, why: Option<&str>) -> Result<()> {
    limits::check_note("why", why)?;
    if author.is_human() || why.is_some_and(|why| !why.trim().is_empty()) {
        return Ok(());
    }
    let message = "an agent must give a non-empty `why` for each change";
    Err(Error::new(Code::MissingWhy, message).at_parameter("why"))
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    #[test]
    fn stored_import_action_keeps_its_serialized_names() {
        let stored = r#"{"arrive": {"ended": false, "stranger": true}}"#;
        assert_matches!(
            serde_json::from_str(stored).unwrap(),
            Action::ImportSession {
                ended: false,
                different_project: true
            }
        );
    }
}
