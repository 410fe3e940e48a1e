//! The record of operations, which makes a redelivered operation take effect only once.

use ara_proto::method::work::TurnState;
use ara_proto::{CheckpointId, Code, OperationId, SessionId};
use serde::Serialize;

use crate::actor::Actor;
use crate::capacity::release_reserve_if_disk_is_full;
use crate::error::{Error, Result};
use crate::history::History;
use crate::journal::{Journal, OperationRecord};
use crate::selection::get_checkpoint_entry;

/// An operation's response as JSON, or its error.
pub type OperationOutcome = ara_proto::Result<Vec<u8>>;

impl History {
    /// Records that operation `id` starts, and returns `None`. If it had already started, returns
    /// its outcome instead.
    pub fn start_operation(&self, id: &OperationId) -> Result<Option<OperationOutcome>> {
        release_reserve_if_disk_is_full(self);
        self.transact(|transaction| {
            if transaction.journal.insert_operation(id)? {
                return Ok(None);
            }
            find_outcome(transaction.journal, id)
        })
    }

    /// Returns the outcome of operation `id`, or `None` if it never started. An operation without a
    /// recorded outcome counts as interrupted.
    pub fn get_operation_outcome(&self, id: &OperationId) -> Result<Option<OperationOutcome>> {
        self.transact(|transaction| find_outcome(transaction.journal, id))
    }

    /// Records an outcome that is not committed together with a change. Replaces any earlier one.
    pub fn record_operation_outcome(
        &self,
        id: &OperationId,
        outcome: Result<&[u8], &ara_proto::Error>,
    ) -> Result<()> {
        let outcome = outcome.map_err(ara_proto::Error::to_internal_json);
        let outcome = match &outcome {
            Ok(response) => Ok(*response),
            Err(error) => Err(error.as_slice()),
        };
        self.transact(|transaction| Ok(transaction.journal.put_operation_outcome(id, outcome)?))
    }

    /// Returns the outcome of the turn that created `checkpoint`.
    pub fn get_turn_outcome(
        &self,
        session: &SessionId,
        checkpoint: &CheckpointId,
    ) -> Result<OperationOutcome> {
        self.transact(|transaction| {
            let entry = get_checkpoint_entry(transaction.journal, session, checkpoint)?;
            if entry.kind.is_some()
                && let Some(id) = &entry.operation
                && let Some(outcome) = find_outcome(transaction.journal, id)?
            {
                return Ok(outcome);
            }
            if entry.state == TurnState::Interrupted {
                return Ok(Err(build_interrupted_error()));
            }
            Err(Error::NoTurnOutcome(checkpoint.clone()))
        })
    }
}

/// Records `response` as the outcome of the actor's operation, if it has one.
pub(crate) fn record_response(
    journal: &Journal,
    actor: &Actor,
    response: &impl Serialize,
) -> Result<()> {
    if let Some(id) = &actor.operation {
        journal.put_operation_outcome(id, Ok(&serde_json::to_vec(response)?))?;
    }
    Ok(())
}

fn find_outcome(journal: &Journal, id: &OperationId) -> Result<Option<OperationOutcome>> {
    let Some(record) = journal.find_operation(id)? else {
        return Ok(None);
    };
    Ok(Some(match record {
        OperationRecord::Succeeded(response) => Ok(response),
        OperationRecord::Failed(error) => Err(serde_json::from_slice(&error)?),
        OperationRecord::Unfinished => Err(build_interrupted_error()),
    }))
}

fn build_interrupted_error() -> ara_proto::Error {
    let message = "the worker stopped before it could respond";
    ara_proto::Error::new(Code::Interrupted, message)
}
