//! The error for a call that the Hub's shutdown interrupts.

use ara_proto::{Code, Error, Execution};

/// Returns a transient error. The call may already have reached its worker, so a retry needs the same idempotency key.
pub fn shutdown_error() -> Error {
    Error::new(Code::HubUnreachable, "the Hub is stopping")
        .with_hint("Try again")
        .with_details(|details| details.sent = Some(true))
        .with_execution(Execution::MayHaveRun)
}
