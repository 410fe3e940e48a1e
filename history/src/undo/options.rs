//! The parameters of an undo, and their conversion from the four API methods.

use ara_proto::change::TransactionKind;
use ara_proto::method::work::{Redo, Revert, Rollback, Undo};
use ara_proto::{CheckpointId, SessionId, TransactionId};

#[derive(Clone, Debug)]
pub enum UndoTarget {
    /// The actor's session, from a checkpoint or from its start.
    Rollback(Option<CheckpointId>),
    /// Another session, from a checkpoint or from its start.
    RollbackSession(SessionId, Option<CheckpointId>),
    Revert(TransactionId),
    /// The author's latest transaction that is not undone.
    Undo,
    /// The author's latest undo.
    Redo,
}

impl UndoTarget {
    pub(super) fn get_transaction_kind(&self) -> TransactionKind {
        match self {
            Self::Rollback(_) | Self::RollbackSession(..) => TransactionKind::Rollback,
            Self::Revert(_) => TransactionKind::Revert,
            Self::Undo => TransactionKind::Undo,
            Self::Redo => TransactionKind::Redo,
        }
    }
}

#[derive(Clone, Debug)]
pub struct UndoOptions {
    pub target: UndoTarget,
    pub dry_run: bool,
    /// The unsure paths to undo. If `None`, any unsure change makes the undo fail.
    pub undo_unsure: Option<Vec<String>>,
    /// Undo only these files and directories.
    pub paths: Option<Vec<String>>,
    /// Leave these files and directories unchanged.
    pub keep: Option<Vec<String>>,
}

impl UndoOptions {
    /// Returns options that undo all of `target`, and fail if it has unsure changes.
    pub fn new(target: UndoTarget) -> Self {
        Self {
            target,
            dry_run: false,
            undo_unsure: None,
            paths: None,
            keep: None,
        }
    }
}

impl From<Rollback> for UndoOptions {
    fn from(request: Rollback) -> Self {
        let target = match request.of {
            Some(session) => UndoTarget::RollbackSession(session, request.to),
            None => UndoTarget::Rollback(request.to),
        };
        Self {
            target,
            dry_run: request.dry_run,
            undo_unsure: request.undo_unsure,
            paths: request.paths,
            keep: request.keep,
        }
    }
}

impl From<Revert> for UndoOptions {
    fn from(request: Revert) -> Self {
        Self {
            target: UndoTarget::Revert(request.transaction),
            dry_run: request.dry_run,
            undo_unsure: request.undo_unsure,
            paths: request.paths,
            keep: request.keep,
        }
    }
}

impl From<Undo> for UndoOptions {
    fn from(request: Undo) -> Self {
        Self {
            dry_run: request.dry_run,
            undo_unsure: request.undo_unsure,
            ..Self::new(UndoTarget::Undo)
        }
    }
}

impl From<Redo> for UndoOptions {
    fn from(request: Redo) -> Self {
        Self {
            dry_run: request.dry_run,
            undo_unsure: request.undo_unsure,
            ..Self::new(UndoTarget::Redo)
        }
    }
}
