//! Sends bundle requests to the Hub through the device agent, since a worker has no connection.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};

use ara_history::BundleStore;
use ara_proto::bundle::{BundleOperation, BundleRequest, Chunk};
use ara_proto::frame::Frame;
use ara_proto::hands::{FromWorker, ReplyHeader, Workspace};
use ara_proto::{Code, Error, MachineId, OperationId, Result, SessionId};
use bytes::Bytes;
use parking_lot::Mutex;

use crate::caller::Caller;
use crate::transport::FrameWriter;

#[derive(Default)]
pub struct BundleClient {
    /// `None` while there is no agent to respond.
    connection: Mutex<Option<Connection>>,
}

struct Connection {
    writer: Arc<FrameWriter>,
    pending_requests: HashMap<OperationId, Sender<Result<Bytes>>>,
}

impl BundleClient {
    pub fn connect(&self, writer: Arc<FrameWriter>) {
        *self.connection.lock() = Some(Connection {
            writer,
            pending_requests: HashMap::new(),
        });
    }

    /// Fails the pending requests and all later ones.
    pub fn disconnect(&self) {
        *self.connection.lock() = None;
    }

    /// Passes the agent's `response` to the thread that waits for it.
    pub fn complete_request(&self, response: Frame<ReplyHeader>) {
        if let Some(connection) = self.connection.lock().as_mut()
            && let Some(sender) = connection.pending_requests.remove(&response.header.id)
        {
            let _ = sender.send(response.into_result());
        }
    }

    /// Returns the store for the bundle of the caller's session.
    pub fn open_store(&self, workspace: &Workspace, caller: &Caller) -> HubBundleStore<'_> {
        let is_cloud_sandbox = workspace.cloud_limits.is_some();
        HubBundleStore {
            client: self,
            session: caller.session().clone(),
            epoch: caller.epoch,
            machine: if is_cloud_sandbox {
                caller.machine.clone()
            } else {
                None
            },
        }
    }

    fn send_request(&self, request: &Frame<BundleRequest>) -> Result<Vec<Frame<Chunk>>> {
        let mut body = Vec::new();
        request.encode(&mut body)?;
        let id = OperationId::random();
        let (sender, receiver) = channel();
        let writer = {
            let mut connection = self.connection.lock();
            let connection = connection.as_mut().ok_or_else(disconnected_error)?;
            connection.pending_requests.insert(id.clone(), sender);
            Arc::clone(&connection.writer)
        };
        writer.write_frame(&Frame {
            header: FromWorker::BundleRequest(id),
            body: body.into(),
        })?;
        let response = receiver.recv().map_err(|_| disconnected_error())?;
        Frame::take_all(response?)
    }
}

fn disconnected_error() -> Error {
    Error::new(
        Code::Cancelled,
        "the worker has no agent to reach the Hub through",
    )
}

/// One session's bundle on the Hub.
pub struct HubBundleStore<'a> {
    client: &'a BundleClient,
    session: SessionId,
    epoch: u64,
    /// Present in a cloud sandbox.
    machine: Option<MachineId>,
}

impl BundleStore for HubBundleStore<'_> {
    fn request(&self, frame: Frame<BundleOperation>) -> Result<Vec<Frame<Chunk>>> {
        let header = BundleRequest {
            session: self.session.clone(),
            epoch: self.epoch,
            machine: self.machine.clone(),
            operation: frame.header,
        };
        self.client.send_request(&Frame {
            header,
            body: frame.body,
        })
    }
}
