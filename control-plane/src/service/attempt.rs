//! The per-call state that accompanies an action from its caller to the queue.

use ara_proto::{Author, OperationId, TokenId};
use tokio_util::sync::CancellationToken;

/// One attempt of a call that may reach a worker.
#[derive(Clone, Debug)]
pub struct Attempt {
    /// The same for every attempt of one call, so that the worker runs the call at most once.
    pub operation_id: OperationId,
    /// An earlier attempt with this `operation_id` may have run.
    pub is_retry: bool,
    /// Once cancelled, a call that is still waiting in the Hub is not sent.
    pub cancellation: Option<CancellationToken>,
    /// The person who makes the call, if that is in the session of one of their agents.
    pub acting_author: Option<Author>,
    /// The token that authenticated the call, for the audit log.
    pub token: Option<TokenId>,
}

impl Attempt {
    /// Creates the first attempt of a new operation.
    pub fn new() -> Self {
        Self::for_operation(OperationId::random())
    }

    pub fn for_operation(operation_id: OperationId) -> Self {
        Self {
            operation_id,
            is_retry: false,
            cancellation: None,
            acting_author: None,
            token: None,
        }
    }

    pub fn is_cancelled(&self) -> bool {
        self.cancellation
            .as_ref()
            .is_some_and(CancellationToken::is_cancelled)
    }
}
