//! The names of the Hub's locks.

use std::fmt;

use ara_proto::{Checksum, DeviceId, OperationId, RunId, SessionId, WebhookId};

/// Precedes the device id in the name of a [`LockKey::DeviceQueue`] lease.
pub(crate) const DEVICE_QUEUE_PREFIX: &str = "lane ";

/// Identifies a lock, and the lease that makes it exclusive among replicas.
///
/// The `Display` form is stored in `leases.name`. Replicas of different versions exclude each other only while that
/// text stays the same.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum LockKey {
    /// Held to move a session, and to assign or close its machine.
    Session(SessionId),
    /// Held to request or grant scopes for a session.
    SessionScopes(SessionId),
    /// Held to update a session's claims.
    SessionClaims(SessionId),
    /// Held while an MCP connection begins a session, so that parallel first calls share one.
    McpConnection(String),
    /// Held by the replica that drives a run.
    Run(RunId),
    /// Held by the replica that owns a device's queue.
    DeviceQueue(DeviceId),
    /// Held locally to handle a device's hello, key rotation or change of status.
    DeviceAdmission(DeviceId),
    /// Held locally during the first attempt of a call that has an idempotency key.
    Attempt(OperationId),
    /// Held during each later attempt of such a call.
    IdempotencyKey(Checksum),
    /// Held to allocate a sandbox in the cloud pool.
    Pool,
    /// Held by the replica that runs the maintenance task of this name.
    Maintenance(&'static str),
    /// Held to create the first admin of an empty database.
    FirstAdmin,
    /// Held to deliver notifications to a webhook.
    Webhook(WebhookId),
}

impl fmt::Display for LockKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Session(session) => write!(f, "{session}"),
            Self::SessionScopes(session) => write!(f, "scopes of {session}"),
            Self::SessionClaims(session) => write!(f, "claims of {session}"),
            Self::McpConnection(connection) => f.write_str(connection),
            Self::Run(run) => write!(f, "{run}"),
            Self::DeviceQueue(device) => write!(f, "{DEVICE_QUEUE_PREFIX}{device}"),
            Self::DeviceAdmission(device) => write!(f, "{device}"),
            Self::Attempt(operation) => write!(f, "{operation}"),
            Self::IdempotencyKey(hash) => write!(f, "{hash}"),
            Self::Webhook(webhook) => write!(f, "{webhook}"),
            Self::Pool => f.write_str("pool"),
            Self::Maintenance(task) => write!(f, "upkeep {task}"),
            Self::FirstAdmin => f.write_str("the first admin"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lease_names_keep_their_stored_text() {
        let session = SessionId::random();
        let device = DeviceId::random();
        let run = RunId::random();
        let cases = [
            (LockKey::Session(session.clone()), session.to_string()),
            (
                LockKey::SessionScopes(session.clone()),
                format!("scopes of {session}"),
            ),
            (
                LockKey::SessionClaims(session.clone()),
                format!("claims of {session}"),
            ),
            (LockKey::Run(run.clone()), run.to_string()),
            (
                LockKey::DeviceQueue(device.clone()),
                format!("lane {device}"),
            ),
            (LockKey::Pool, "pool".to_owned()),
            (LockKey::FirstAdmin, "the first admin".to_owned()),
        ];
        for (key, expected) in cases {
            assert_eq!(key.to_string(), expected);
        }
    }
}
