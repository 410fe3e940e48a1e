//! The identity under which a change is recorded.

use ara_proto::{Author, OperationId, SessionId};

/// The session and author that request a change.
#[derive(Clone, Debug)]
pub struct Actor {
    pub session: SessionId,
    pub author: Author,
    /// The id under which the response is recorded, in the same commit as the change.
    pub operation: Option<OperationId>,
}
