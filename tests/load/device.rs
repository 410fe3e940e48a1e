//! Simulated devices. Each polls as the device agent does, and immediately completes every operation
//! as a turn without changes.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use ara_client::{DeviceClient, Signer, Transport};
use ara_proto::device::{
    EnrollRequest, HelloRequest, MAX_PENDING_POLLS, NEW_DEVICE_KEY_ID, OperationEnvelope,
    PollRequest, PollResponse, PublicKeys, RegisteredProject, SettingsReport, WorkerReport,
    format_poll_route,
};
use ara_proto::frame::Frame;
use ara_proto::hands::ReplyHeader;
use ara_proto::signature::SecretKey;
use ara_proto::{Checksum, ConnectionId, Error, OperationId, PROTOCOL, ProjectId, Result, Scopes};
use bytes::Bytes;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

const APPLY_RESPONSE: &str = r#"{"transaction": null, "checkpoint": "cp_1", "revision": 1, "results": [{"path": "a.txt", "size": 200}], "changes": [], "notices": []}"#;

pub struct Fleet {
    transport: Transport,
    worker: WorkerReport,
    /// The age recipient that all devices share.
    recipient: String,
    pub delivered_count: AtomicUsize,
    /// The first error that ended a device's connection.
    pub first_error: OnceLock<Error>,
}

impl Fleet {
    pub fn new(transport: Transport, worker: WorkerReport) -> Arc<Self> {
        Arc::new(Self {
            transport,
            worker,
            recipient: age::pq::Identity::generate().to_public().to_string(),
            delivered_count: AtomicUsize::new(0),
            first_error: OnceLock::new(),
        })
    }

    /// Enrolls the device `name` with a project of the same name, and spawns its poll loop.
    pub async fn add_device(self: &Arc<Self>, invitation: &str, name: &str) -> Result<()> {
        let key = SecretKey::generate();
        let build_client = |key_id: &str| {
            let signer = Signer {
                key_id: key_id.to_owned(),
                key: key.clone(),
            };
            DeviceClient::new(self.transport.clone(), signer)
        };
        let enroll_request = EnrollRequest {
            invitation: invitation.to_owned(),
            name: name.to_owned(),
            keys: PublicKeys {
                signing: key.public_key(),
                recipient: self.recipient.clone(),
            },
        };
        let device_id = build_client(NEW_DEVICE_KEY_ID)
            .call(&enroll_request)
            .await?
            .device;
        let client = build_client(device_id.as_str());
        let project = RegisteredProject {
            id: ProjectId::random(),
            name: name.to_owned(),
            path: "/project".to_owned(),
        };
        let hello_request = HelloRequest {
            protocol: *PROTOCOL.end(),
            instance: name.to_owned(),
            home: Checksum::compute(name),
            resuming: false,
            sandboxes: 0,
            worker: self.worker.clone(),
            report: SettingsReport {
                revision: 0,
                projects: vec![project],
                ceiling: Scopes::all(),
                paused: false,
            },
        };
        let connection = client.call(&hello_request).await?.connection;
        let fleet = self.clone();
        tokio::spawn(async move {
            if let Err(error) = fleet.run_poll_loop(&client, &connection).await {
                fleet.first_error.get_or_init(|| error);
            }
        });
        Ok(())
    }

    async fn run_poll_loop(&self, client: &DeviceClient, connection: &ConnectionId) -> Result<()> {
        // Maps the sequence number of each pending poll to the operations whose results it carries.
        let mut pending_polls = BTreeMap::<u64, Vec<OperationId>>::new();
        let mut responses = FuturesUnordered::new();
        let mut completed_operations = Vec::new();
        let mut target_poll_count = 1;
        for sequence in 1.. {
            while completed_operations.is_empty() && pending_polls.len() >= target_poll_count {
                let next: Option<(u64, Result<Bytes>)> = responses.next().await;
                let Some((completed_sequence, response)) = next else {
                    break;
                };
                pending_polls.remove(&completed_sequence);
                let mut response = response?;
                Frame::<PollResponse>::take(&mut response)?;
                while !response.is_empty() {
                    let envelope = Frame::<OperationEnvelope>::take(&mut response)?.header;
                    completed_operations.push(envelope.header.id);
                    self.delivered_count.fetch_add(1, Ordering::Relaxed);
                    target_poll_count = MAX_PENDING_POLLS;
                }
            }
            let body = encode_poll(&pending_polls, &completed_operations)?;
            pending_polls.insert(sequence, std::mem::take(&mut completed_operations));
            responses.push(async move {
                let route = format_poll_route(connection, sequence);
                (sequence, client.post(&route, body).await)
            });
        }
        Ok(())
    }
}

/// Encodes a poll request, followed by a result for each of `completed_operations`.
fn encode_poll(
    pending_polls: &BTreeMap<u64, Vec<OperationId>>,
    completed_operations: &[OperationId],
) -> Result<Bytes> {
    let request = PollRequest {
        received_operations: pending_polls.values().flatten().cloned().collect(),
        pending_polls: pending_polls.keys().copied().collect(),
        ..PollRequest::default()
    };
    let mut body = Vec::new();
    Frame::from(request).encode(&mut body)?;
    for id in completed_operations {
        Frame::<ReplyHeader>::from_result(id.clone(), Ok(APPLY_RESPONSE.into()))
            .encode(&mut body)?;
    }
    Ok(body.into())
}
