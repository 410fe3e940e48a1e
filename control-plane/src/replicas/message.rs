//! The messages that replicas send each other.
//!
//! Replicas of two versions run side by side during a rolling upgrade, so the serialized names must not change.

use std::time::Duration;

use ara_proto::device::{HelloRequest, PublicKeys};
use ara_proto::hands::OperationHeader;
use ara_proto::method::admin::AuditEvent;
use ara_proto::method::run::ReadEvents;
use ara_proto::{DeviceId, Error, OperationId, RunId, SessionId};
use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub const MESSAGE_ROUTE: &str = "/v1/replica";

#[derive(Serialize, Deserialize)]
pub enum Message {
    // For the replica that owns a device's queue.
    /// Has the request and its reconnect timeout. The request's `body` is the body of the frame.
    #[serde(rename = "submit")]
    Enqueue(Box<EnqueueRequest>, Duration),
    #[serde(rename = "hello")]
    Hello(DeviceId, Box<HelloRequest>),
    #[serde(rename = "rotate")]
    RotateKeys(DeviceId, Box<PublicKeys>),
    #[serde(rename = "reconsider")]
    RefreshDeviceAdmission(DeviceId),

    // For the replica that drives a run.
    #[serde(rename = "follow")]
    ReadRunEvents(ReadEvents),
    #[serde(rename = "stop")]
    StopRun(RunId),

    // For the replica that made the first attempt of a call.
    /// The response is sent once that attempt has finished.
    #[serde(rename = "outwait")]
    WaitForAttempt(OperationId),

    // For all replicas.
    #[serde(rename = "sightings")]
    GetDeviceLiveness(Vec<DeviceId>),
    #[serde(rename = "traces")]
    GetSessionActivity(Vec<SessionId>),
    #[serde(rename = "ended")]
    SessionEnded(SessionId),
    #[serde(rename = "joined")]
    ReplicaJoined,
    #[serde(rename = "news")]
    DatabaseChanged,
}

/// An operation to add to a device's queue, on whichever replica owns that.
#[derive(Clone, Serialize, Deserialize)]
pub struct EnqueueRequest {
    pub device: DeviceId,
    #[serde(rename = "ticket")]
    pub header: OperationHeader,
    /// The JSON of a `hands::Request`.
    #[serde(skip)]
    pub body: Bytes,
    /// The event to log with the outcome. Present if and only if the operation is mutating.
    #[serde(rename = "deed")]
    pub audit_event: Option<AuditEvent>,
    /// Whether an earlier attempt with the same id may have reached the device.
    #[serde(rename = "repeated")]
    pub is_retry: bool,
}

/// The body of an error response to another replica. Unlike the public form, it keeps `error.execution` and the
/// structure of the hint.
#[derive(Serialize, Deserialize)]
pub struct PeerErrorResponse {
    #[serde(with = "ara_proto::internal_error")]
    pub error: Error,
}

#[cfg(test)]
mod tests {
    use ara_proto::{Code, Execution};

    use super::*;

    #[test]
    fn error_response_preserves_execution() {
        let error =
            Error::new(Code::DeviceRevoked, "revoked").with_execution(Execution::MayHaveRun);
        let json = serde_json::to_vec(&PeerErrorResponse { error }).unwrap();
        let received: PeerErrorResponse = serde_json::from_slice(&json).unwrap();
        assert_eq!(received.error.execution, Execution::MayHaveRun);
    }
}
