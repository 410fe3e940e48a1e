//! The transfer of a workspace between machines.
//!
//! A *bundle* is a log of chunks that the Hub stores for one session. Larger blobs are in chunks of
//! their own, which all sessions of a project share. Only workers can parse a chunk. A worker has
//! no network connection, so its agent sends each [`BundleRequest`] on its behalf.

use serde::{Deserialize, Serialize};

use crate::{Checksum, MachineId, SessionId};

/// `POST /v1/device/bundle`. The request is a [`BundleRequest`] frame. The response is one
/// [`Chunk`] frame per chunk, all encrypted with age to the device.
pub const ROUTE: &str = "bundle";

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum BundleOperation {
    /// Appends the frame's body to the log, which must have exactly `position` chunks. `uses`
    /// lists the blob chunks that it depends on.
    Append { position: u64, uses: Vec<Checksum> },
    /// Returns the log's chunks from `position` on, or none at its end.
    Read { position: u64 },
    /// Lists the project's blob chunks, without their bodies.
    List,
    /// Stores the frame's body as a blob chunk.
    Put {
        manifest: String,
        progress: TransferProgress,
    },
    /// Returns one blob chunk.
    Get {
        id: Checksum,
        progress: TransferProgress,
    },
}

/// An operation on a bundle, with the facts that authorize it.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BundleRequest {
    pub session: SessionId,
    pub epoch: u64,
    /// Present if the request comes from a cloud sandbox.
    pub machine: Option<MachineId>,
    pub operation: BundleOperation,
}

response_types! {
    pub struct Chunk {
        /// The checksum of the chunk's body.
        pub id: Checksum,
        /// Lists the blobs in the chunk, so that no blob is transferred twice.
        pub manifest: String,
    }

    /// Progress in bytes, counting only the blobs that the receiver lacked.
    #[derive(Copy, Default, PartialEq, Eq)]
    pub struct TransferProgress {
        pub done: u64,
        pub total: u64,
    }
}
