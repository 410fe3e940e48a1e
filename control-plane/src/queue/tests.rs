//! Tests of the queue with an SQLite store, on paused time.

use ara_proto::device::{Delivery, OperationEnvelope, PollRequest, PollResponse};
use ara_proto::hands::{OperationHeader, ReplyHeader};
use ara_proto::method::admin::AuditEvent;
use ara_proto::signature::SecretKey;
use ara_proto::{Clock, ConnectionId, ProjectId, Timestamp};
use ara_store::Vault;
use bytes::Bytes;
use tokio::task::JoinHandle;

use super::*;

const TICK: Duration = Duration::from_millis(100);

/// A queue with one connected device.
struct Fixture {
    queue: Arc<Queue>,
    device: DeviceId,
    device_queue: SharedDeviceQueue,
    connection: ConnectionId,
    /// While a blocking task runs, tokio does not advance paused time by itself. Otherwise it would skip to the pool's
    /// timeout whenever the runtime waits for SQLite's thread.
    _auto_advance_inhibitor: std::sync::mpsc::Sender<()>,
    _directory: tempfile::TempDir,
}

impl Fixture {
    async fn new() -> Self {
        let (inhibitor, inhibitor_receiver) = std::sync::mpsc::channel();
        tokio::task::spawn_blocking(move || inhibitor_receiver.recv());
        let directory = tempfile::tempdir().unwrap();
        let started_at = Instant::now();
        let clock = Clock::from_fn(move || Timestamp::UNIX_EPOCH + started_at.elapsed());
        let url = format!("sqlite:{}/hub.db", directory.path().display());
        let store = Arc::new(Store::open(&url, clock).await.unwrap());
        let vault = Vault::open(&directory.path().join("key"), Vec::new(), None).unwrap();
        let shutdown = CancellationToken::new();
        let replicas = Replicas::new(store.clone(), Arc::new(vault), shutdown.clone());
        let queue = Queue::start(store, Arc::new(replicas), shutdown);
        let device = DeviceId::random();
        let (device_queue, connection) = connect_device(&queue, &device).await;
        Self {
            queue,
            device,
            device_queue,
            connection,
            _auto_advance_inhibitor: inhibitor,
            _directory: directory,
        }
    }

    /// Submits a mutating operation, and returns once it is in the device's queue.
    async fn submit_mutation(&self) -> (OperationId, JoinHandle<Outcome>) {
        let id = OperationId::random();
        let request = EnqueueRequest {
            device: self.device.clone(),
            header: OperationHeader {
                id: id.clone(),
                project: ProjectId::random(),
                deadline: self.queue.store.clock().now() + START_TIMEOUT,
                setup: None,
                sandbox: None,
            },
            body: Bytes::from_static(b"{}"),
            audit_event: Some(AuditEvent::default()),
            is_retry: false,
        };
        let queue = self.queue.clone();
        let call =
            tokio::spawn(async move { queue.submit(request, DEVICE_RECONNECT_TIMEOUT).await });
        while !self.device_queue.lock().operations.contains_key(&id) {
            assert!(!call.is_finished(), "the operation was not enqueued");
            tokio::task::yield_now().await;
        }
        (id, call)
    }

    fn start_poll(
        &self,
        sequence: u64,
        reply: Option<Frame<ReplyHeader>>,
    ) -> JoinHandle<Vec<OperationEnvelope>> {
        let poll = self
            .queue
            .admit_poll(&self.device, self.connection.clone(), sequence)
            .unwrap();
        let mut body = Vec::new();
        Frame::from(PollRequest::default())
            .encode(&mut body)
            .unwrap();
        if let Some(reply) = reply {
            reply.encode(&mut body).unwrap();
        }
        let queue = self.queue.clone();
        tokio::spawn(async move {
            let mut response = Bytes::from(queue.poll(poll, body.into()).await.unwrap());
            Frame::<PollResponse>::take(&mut response).unwrap();
            let frames = Frame::take_all(response).unwrap();
            frames.into_iter().map(|frame| frame.header).collect()
        })
    }

    async fn list_stored_states(&self) -> Vec<OperationState> {
        let operations = self
            .queue
            .store
            .list_open_operations(&self.device)
            .await
            .unwrap();
        operations.iter().map(|operation| operation.state).collect()
    }

    fn revoke_device(&self) {
        let revocation = Error::new(Code::DeviceRevoked, "revoked");
        self.queue
            .set_rejection(&self.device_queue, Some(revocation));
    }
}

async fn connect_device(
    queue: &Arc<Queue>,
    device: &DeviceId,
) -> (SharedDeviceQueue, ConnectionId) {
    let routed = queue
        .route(device, || unreachable!("SQLite has one replica"))
        .await;
    let Ok(Routed::Local(device_queue)) = routed else {
        panic!("the queue must be local");
    };
    let key = SecretKey::generate().public_key();
    let connection = queue.open_connection(&device_queue, key, None).unwrap();
    (device_queue, connection)
}

/// Advances time by `duration`, in steps, so that tasks observe each of their timers.
async fn advance_time(duration: Duration) {
    let end = Instant::now() + duration;
    while Instant::now() < end {
        tokio::task::yield_now().await;
        tokio::time::advance(TICK).await;
    }
    tokio::task::yield_now().await;
}

#[tokio::test(start_paused = true)]
async fn reply_completes_the_call() {
    let fixture = Fixture::new().await;
    let (id, call) = fixture.submit_mutation().await;
    let envelopes = fixture.start_poll(1, None).await.unwrap();
    assert_eq!(envelopes[0].header.id, id);
    assert_eq!(
        fixture.list_stored_states().await,
        [OperationState::Delivered]
    );
    let response = Bytes::from_static(b"null");
    fixture.start_poll(2, Some(Frame::from_result(id, Ok(response.clone()))));
    assert_eq!(call.await.unwrap().unwrap(), response);
}

#[tokio::test(start_paused = true)]
async fn undelivered_operation_fails_after_20_seconds() {
    let fixture = Fixture::new().await;
    let (_, call) = fixture.submit_mutation().await;
    advance_time(Duration::from_secs(20) - TICK).await;
    assert!(!call.is_finished());
    advance_time(2 * TICK).await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.code, Code::DeviceOffline);
    assert_eq!(error.execution, Execution::NotStarted);
    assert_eq!(fixture.list_stored_states().await, []);
}

#[tokio::test(start_paused = true)]
async fn delivered_operation_is_unknown_after_20_seconds() {
    let fixture = Fixture::new().await;
    let (_, call) = fixture.submit_mutation().await;
    fixture.start_poll(1, None).await.unwrap();
    advance_time(Duration::from_secs(20) - TICK).await;
    assert!(!call.is_finished());
    advance_time(IN_FLIGHT_CHECK_INTERVAL + 2 * TICK).await;
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.code, Code::OutcomeUnknown);
    assert_eq!(error.execution, Execution::MayHaveRun);
    assert_eq!(
        fixture.list_stored_states().await,
        [OperationState::Unknown]
    );
}

#[tokio::test(start_paused = true)]
async fn idle_poll_returns_after_25_seconds() {
    let fixture = Fixture::new().await;
    let poll = fixture.start_poll(1, None);
    advance_time(Duration::from_secs(25) - TICK).await;
    assert!(!poll.is_finished());
    advance_time(2 * TICK).await;
    assert!(poll.await.unwrap().is_empty());
}

#[tokio::test(start_paused = true)]
async fn device_is_offline_20_seconds_after_its_last_response() {
    let fixture = Fixture::new().await;
    advance_time(Duration::from_secs(20) - TICK).await;
    assert!(fixture.queue.is_online(&fixture.device).await);
    advance_time(TICK).await;
    assert!(!fixture.queue.is_online(&fixture.device).await);
}

#[tokio::test(start_paused = true)]
async fn revocation_before_delivery_has_not_started() {
    let fixture = Fixture::new().await;
    let (_, call) = fixture.submit_mutation().await;
    fixture.revoke_device();
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.code, Code::DeviceRevoked);
    assert_eq!(error.execution, Execution::NotStarted);
}

#[tokio::test(start_paused = true)]
async fn revocation_after_delivery_may_have_run() {
    let fixture = Fixture::new().await;
    let (_, call) = fixture.submit_mutation().await;
    fixture.start_poll(1, None).await.unwrap();
    fixture.revoke_device();
    let error = call.await.unwrap().unwrap_err();
    assert_eq!(error.code, Code::DeviceRevoked);
    assert_eq!(error.execution, Execution::MayHaveRun);
}

#[tokio::test(start_paused = true)]
async fn stored_operation_is_redelivered_after_a_restart() {
    let mut fixture = Fixture::new().await;
    let (id, _call) = fixture.submit_mutation().await;
    fixture.start_poll(1, None).await.unwrap();
    let old_queue = &fixture.queue;
    fixture.queue = Queue::start(
        old_queue.store.clone(),
        old_queue.replicas.clone(),
        CancellationToken::new(),
    );
    (fixture.device_queue, fixture.connection) =
        connect_device(&fixture.queue, &fixture.device).await;
    let envelopes = fixture.start_poll(1, None).await.unwrap();
    assert_eq!(envelopes[0].header.id, id);
    assert_eq!(envelopes[0].delivery, Delivery::Redelivery);
}
