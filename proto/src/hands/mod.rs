//! The Hands protocol: the requests that a worker serves on any target, and its replies.
//!
//! A worker reads [`ToWorker`] frames from its standard input and writes [`FromWorker`] frames, in
//! any order, to its standard output. When its input closes, it stops its processes, flushes its
//! journal and exits.

mod action;
mod setup;

use std::path::PathBuf;

use bytes::Bytes;
use serde::{Deserialize, Serialize};

pub use action::{Action, Request, ShutdownStatus, TurnRequest};
pub use setup::{Origin, Setup, SetupKey};

use crate::frame::Frame;
pub use crate::worker_identity::WorkerIdentity;
use crate::{MachineId, OperationId, ProjectId, Result, Scopes, Timestamp};

response_types! {
    /// The directories that a worker uses, and the limits that the device's owner set.
    pub struct Workspace {
        pub project: ProjectId,
        /// The project's directory, with symbolic links resolved.
        pub root: PathBuf,
        /// The worker's own directory, for its journal. No command may access it.
        pub state: PathBuf,
        /// Holds machines' scratch directories, branches and package caches, which commands use.
        pub scratch: PathBuf,
        /// The directories with Ara's keys, logins and journals. They may contain `scratch`.
        pub denied_paths: Vec<PathBuf>,
        /// The roots of the device's other projects, which other sessions write.
        #[serde(default)]
        pub other_project_roots: Vec<PathBuf>,
        /// The most that any session gets, whatever the Hub grants.
        pub scope_ceiling: Scopes,
        /// Present for a cloud sandbox, whose commands are isolated from the host whatever their
        /// scopes.
        pub cloud_limits: Option<ResourceLimits>,
    }

    /// The resources that all commands of one cloud sandbox may use together.
    #[derive(Copy, PartialEq, Eq)]
    pub struct ResourceLimits {
        pub memory_bytes: u64,
        pub processes: u32,
        pub disk_bytes: u64,
    }

    /// The part of an operation that relays read. The frame's body is a [`Request`].
    ///
    /// The Hub stores it as JSON, so the field names are a stored format.
    pub struct OperationHeader {
        pub id: OperationId,
        pub project: ProjectId,
        /// The latest time at which the operation may start. The agent converts it to its clock.
        #[schemars(with = "crate::schema::DateTime")]
        pub deadline: Timestamp,
        /// The setup that the agent pulls before it relays the operation.
        pub setup: Option<SetupKey>,
        /// Present if the operation is for a cloud sandbox, and not for the project's directory.
        #[serde(default, skip_serializing_if = "Option::is_none")]
        pub sandbox: Option<SandboxRef>,
    }

    pub struct SandboxRef {
        pub machine: MachineId,
        /// Whether this is the sandbox's last operation, after which the agent removes it.
        #[serde(rename = "last")]
        pub remove_after: bool,
    }

    /// The header of a reply. The frame's body is the action's response or an error, as JSON.
    pub struct ReplyHeader {
        pub id: OperationId,
        pub ok: bool,
    }
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum ToWorker {
    /// Always the first frame.
    Open(Workspace),
    /// Precedes the first operation that needs it.
    Setup(Setup),
    Operation(OperationHeader),
    /// The worker replies at once, with an empty body, however busy it is.
    Ping(OperationId),
    /// The Hub's response to a [`FromWorker::BundleRequest`], already decrypted.
    BundleResponse(ReplyHeader),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum FromWorker {
    /// The body is a [`BundleRequest`](crate::bundle::BundleRequest) frame, which the agent sends
    /// to the Hub.
    BundleRequest(OperationId),
    #[serde(untagged)]
    Reply(ReplyHeader),
}

impl Frame<ReplyHeader> {
    /// Builds the reply to operation `id`.
    pub fn from_result(id: OperationId, result: Result<Bytes>) -> Self {
        let header = ReplyHeader {
            id,
            ok: result.is_ok(),
        };
        let body = result.unwrap_or_else(|error| error.to_internal_json().into());
        Self { header, body }
    }

    /// Returns the response as JSON text, or the error that the reply carries.
    pub fn into_result(self) -> Result<Bytes> {
        if self.header.ok {
            Ok(self.body)
        } else {
            Err(serde_json::from_slice(&self.body)?)
        }
    }
}
