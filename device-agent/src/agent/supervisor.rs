//! Supervises the worker of one workspace: starts it, relays its operations, and restarts it if it crashes.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use ara_proto::device::{Delivery, OperationEnvelope};
use ara_proto::frame::Frame;
use ara_proto::hands::{FromWorker, OperationHeader, ReplyHeader, SetupKey, ToWorker, Workspace};
use ara_proto::{Code, Error, Execution, MachineId, OperationId, Result};
use bytes::Bytes;
use futures_util::StreamExt;
use parking_lot::Mutex;
use tokio::process::{Child, ChildStdin, ChildStdout};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::JoinSet;
use tokio_util::codec::FramedRead;

use super::hub_client::{HubClient, is_retryable};
use super::pool::remove_sandbox_directory;
use super::status::StatusWriter;
use super::worker_process::{WorkerFrameDecoder, spawn_verified_worker, write_frame};
use crate::worker_binary::WorkerBinary;

/// How long a worker has to finish after its input is closed. launchd allows the agent five seconds in total.
const SHUTDOWN_TIMEOUT: Duration = Duration::from_secs(3);
/// How long to then wait for its exit status before killing it.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);
/// The number of worker exits after which a pending operation is considered their cause, and fails.
const MAX_CRASHES_PER_OPERATION: u32 = 3;
/// How often to ping a worker that has pending operations.
const PING_INTERVAL: Duration = Duration::from_secs(5);
/// The number of intervals without output after which such a worker is replaced.
const MAX_MISSED_PINGS: u32 = 6;
/// The delay before requeuing an operation for which a request to the Hub failed.
const REQUEUE_DELAY: Duration = Duration::from_millis(500);

pub type OperationFrame = Frame<OperationEnvelope>;

pub enum WorkerEvent {
    Completed(Frame<ReplyHeader>),
    /// The operation has no result, so the Hub should deliver it again.
    Requeue(OperationId),
}

/// An operation that has no result yet.
struct PendingOperation {
    frame: OperationFrame,
    /// The number of workers that have exited while it was pending.
    crash_count: u32,
}

/// A worker's encoded request to the Hub's bundle storage.
struct BundleRequest {
    id: OperationId,
    body: Bytes,
}

#[derive(Clone, Copy, PartialEq)]
enum WorkerExit {
    Clean,
    Crashed,
    NotStarted,
}

pub struct Supervisor {
    workspace: Workspace,
    hub_client: HubClient,
    worker_binary: WorkerBinary,
    status_writer: Arc<StatusWriter>,
    event_sender: UnboundedSender<WorkerEvent>,
    /// In order of arrival.
    pending_operations: Mutex<Vec<PendingOperation>>,
}

impl Supervisor {
    pub fn new(
        workspace: Workspace,
        hub_client: HubClient,
        worker_binary: WorkerBinary,
        status_writer: Arc<StatusWriter>,
        event_sender: UnboundedSender<WorkerEvent>,
    ) -> Self {
        Self {
            workspace,
            hub_client,
            worker_binary,
            status_writer,
            event_sender,
            pending_operations: Mutex::default(),
        }
    }

    /// Serves `operations` until that channel is closed. Starts a worker when the first one arrives.
    pub async fn run(self, mut operations: UnboundedReceiver<OperationFrame>) {
        while let Some(operation) = operations.recv().await {
            self.add_pending_operation(operation);
            self.run_workers_until_idle(&mut operations).await;
        }
        if self.workspace.cloud_limits.is_some()
            && let Some(files_directory) = self.workspace.root.parent()
        {
            remove_sandbox_directory(files_directory).await;
            remove_sandbox_directory(&self.workspace.state).await;
        }
        for OperationEnvelope { header, .. } in self.take_pending_operations() {
            let event = if removes_sandbox(&header) {
                WorkerEvent::Completed(Frame::from_result(
                    header.id,
                    Ok(Bytes::from_static(b"null")),
                ))
            } else {
                WorkerEvent::Requeue(header.id)
            };
            self.send_event(event);
        }
    }

    /// Runs one worker after another, until one exits with no operation pending.
    async fn run_workers_until_idle(&self, operations: &mut UnboundedReceiver<OperationFrame>) {
        let mut has_restarted_for_cleanup = false;
        while !operations.is_closed() {
            let exit = match self.spawn_worker().await {
                Ok(worker) => self.serve_worker(worker, operations).await,
                Err(error) => {
                    self.requeue_or_fail_operations(self.take_pending_operations(), &error)
                        .await;
                    WorkerExit::NotStarted
                }
            };
            self.record_worker_exit();
            if self.has_pending_operations() {
                continue;
            }
            // After a crash, restart once even without work: the new worker kills the processes that were left.
            if exit != WorkerExit::Crashed || has_restarted_for_cleanup {
                break;
            }
            has_restarted_for_cleanup = true;
        }
    }

    async fn spawn_worker(&self) -> Result<Child> {
        let binary = self.worker_binary.inspect_if_changed().await?;
        spawn_verified_worker(
            binary,
            &self.hub_client.get_device(),
            &self.workspace.project,
        )
        .await
    }

    /// Exchanges frames with `worker` until it has exited.
    async fn serve_worker(
        &self,
        mut worker: Child,
        operations: &mut UnboundedReceiver<OperationFrame>,
    ) -> WorkerExit {
        let _registration = self.status_writer.register_worker(worker.id());
        if let Some(stdin) = worker.stdin.take()
            && let Some(stdout) = worker.stdout.take()
        {
            let (bundle_sender, bundle_receiver) = unbounded_channel();
            let write_until_shutdown_timeout = async {
                let _ = self.write_loop(stdin, operations, bundle_receiver).await;
                tokio::time::sleep(SHUTDOWN_TIMEOUT).await;
            };
            tokio::select! {
                () = write_until_shutdown_timeout => {}
                () = self.read_loop(stdout, bundle_sender) => {}
            }
        }
        let exit = tokio::time::timeout(EXIT_TIMEOUT, worker.wait()).await;
        if matches!(&exit, Ok(Ok(status)) if status.success()) {
            return WorkerExit::Clean;
        }
        tracing::warn!(project = %self.workspace.project, "the worker stopped unexpectedly: {exit:?}");
        let _ = worker.kill().await;
        WorkerExit::Crashed
    }

    /// Writes operations, bundle responses and pings to the worker. Returning closes `stdin`, which makes the worker
    /// shut down.
    async fn write_loop(
        &self,
        mut stdin: ChildStdin,
        operations: &mut UnboundedReceiver<OperationFrame>,
        mut bundle_requests: UnboundedReceiver<BundleRequest>,
    ) -> Result<()> {
        write_frame(&mut stdin, ToWorker::Open(self.workspace.clone()).into()).await?;
        let mut backlog = self.clone_pending_operations().into_iter();
        let mut sent_setups = SentSetups::default();
        let mut bundle_tasks = JoinSet::new();
        loop {
            let operation = match backlog.next() {
                Some(operation) => operation,
                None => tokio::select! {
                    operation = operations.recv() => {
                        let Some(operation) = operation else { return Ok(()) };
                        self.add_pending_operation(operation.clone());
                        operation
                    }
                    Some(request) = bundle_requests.recv() => {
                        bundle_tasks.spawn(forward_bundle_request(self.hub_client.clone(), request));
                        continue;
                    }
                    Some(Ok(response)) = bundle_tasks.join_next() => {
                        write_frame(&mut stdin, response).await?;
                        continue;
                    }
                    () = tokio::time::sleep(PING_INTERVAL), if self.has_pending_operations() => {
                        write_frame(&mut stdin, ToWorker::Ping(OperationId::random()).into()).await?;
                        continue;
                    }
                },
            };
            if removes_sandbox(&operation.header.header) {
                return Ok(());
            }
            self.write_operation(&mut stdin, operation, &mut sent_setups)
                .await?;
        }
    }

    /// Writes `operation`, preceded by its setup if the worker lacks that. If the setup cannot be pulled, fails the
    /// operation instead.
    async fn write_operation(
        &self,
        stdin: &mut ChildStdin,
        operation: OperationFrame,
        sent_setups: &mut SentSetups,
    ) -> Result<()> {
        let Frame {
            header: envelope,
            body,
        } = operation;
        if let Some(setup_key) = &envelope.header.setup
            && !sent_setups.contains(setup_key)
        {
            let device = self.hub_client.get_device();
            match device.pull_setup(setup_key, &envelope.header.project).await {
                Ok(setup) => write_frame(stdin, ToWorker::Setup(setup).into()).await?,
                Err(error) => {
                    self.remove_pending_operation(&envelope.header.id);
                    self.requeue_or_fail_operations(vec![envelope], &error)
                        .await;
                    return Ok(());
                }
            }
            sent_setups.insert(setup_key.clone());
        }
        let header = ToWorker::Operation(envelope.header);
        write_frame(stdin, Frame { header, body }).await
    }

    /// Reads the worker's frames. Returns when its output ends or is malformed, or when it has pending operations
    /// and misses [`MAX_MISSED_PINGS`] pings.
    async fn read_loop(
        &self,
        stdout: ChildStdout,
        bundle_requests: UnboundedSender<BundleRequest>,
    ) {
        let mut frames = FramedRead::new(stdout, WorkerFrameDecoder);
        let mut missed_pings = 0;
        while missed_pings < MAX_MISSED_PINGS {
            let buffered_bytes = frames.read_buffer().len();
            let Frame { header, body } =
                match tokio::time::timeout(PING_INTERVAL, frames.next()).await {
                    Ok(Some(Ok(frame))) => frame,
                    Ok(Some(Err(_)) | None) => return,
                    Err(_) => {
                        // Part of a frame also shows that the worker is alive.
                        let has_received_bytes = frames.read_buffer().len() != buffered_bytes;
                        if has_received_bytes || !self.has_pending_operations() {
                            missed_pings = 0;
                        } else {
                            missed_pings += 1;
                        }
                        continue;
                    }
                };
            missed_pings = 0;
            match header {
                FromWorker::BundleRequest(id) => {
                    let _ = bundle_requests.send(BundleRequest { id, body });
                }
                FromWorker::Reply(header) => {
                    // A reply that matches no pending operation is the reply to a ping.
                    if self.remove_pending_operation(&header.id) {
                        self.send_event(WorkerEvent::Completed(Frame { header, body }));
                    }
                }
            }
        }
    }

    /// Counts a worker's exit against each pending operation, which the next worker receives as a redelivery. Fails
    /// the operations that reach [`MAX_CRASHES_PER_OPERATION`].
    fn record_worker_exit(&self) {
        let mut pending_operations = self.pending_operations.lock();
        for pending in pending_operations.iter_mut() {
            let envelope = &mut pending.frame.header;
            if envelope.delivery == Delivery::First {
                envelope.delivery = Delivery::Redelivery;
            }
            pending.crash_count += 1;
        }
        for pending in pending_operations.extract_if(.., |pending| {
            pending.crash_count >= MAX_CRASHES_PER_OPERATION
        }) {
            let id = pending.frame.header.header.id;
            let message = format!(
                "the worker stopped {MAX_CRASHES_PER_OPERATION} times while running this call"
            );
            tracing::warn!(operation = %id, "{message}");
            let error = Error::new(Code::Interrupted, message)
                .with_hint("See the agent's log on the device");
            self.send_event(WorkerEvent::Completed(Frame::from_result(id, Err(error))));
        }
    }

    /// Handles operations that `cause` kept from the worker: requeues them if it is retryable, and otherwise fails
    /// them.
    async fn requeue_or_fail_operations(&self, envelopes: Vec<OperationEnvelope>, cause: &Error) {
        if !is_retryable(cause) {
            for envelope in envelopes {
                self.send_event(WorkerEvent::Completed(build_delivery_failure(
                    &envelope, cause,
                )));
            }
            return;
        }
        tokio::time::sleep(REQUEUE_DELAY).await;
        for envelope in envelopes {
            self.send_event(WorkerEvent::Requeue(envelope.header.id));
        }
    }

    fn send_event(&self, event: WorkerEvent) {
        // Sending fails only if the agent is exiting.
        let _ = self.event_sender.send(event);
    }

    fn has_pending_operations(&self) -> bool {
        !self.pending_operations.lock().is_empty()
    }

    fn add_pending_operation(&self, frame: OperationFrame) {
        self.pending_operations.lock().push(PendingOperation {
            frame,
            crash_count: 0,
        });
    }

    /// Removes the operation `id`, and returns whether it was pending.
    fn remove_pending_operation(&self, id: &OperationId) -> bool {
        let mut pending_operations = self.pending_operations.lock();
        let original_count = pending_operations.len();
        pending_operations.retain(|pending| pending.frame.header.header.id != *id);
        pending_operations.len() < original_count
    }

    fn clone_pending_operations(&self) -> Vec<OperationFrame> {
        let pending_operations = self.pending_operations.lock();
        pending_operations
            .iter()
            .map(|pending| pending.frame.clone())
            .collect()
    }

    fn take_pending_operations(&self) -> Vec<OperationEnvelope> {
        let mut pending_operations = self.pending_operations.lock();
        pending_operations
            .drain(..)
            .map(|pending| pending.frame.header)
            .collect()
    }
}

/// Returns whether the operation only asks the agent to remove its sandbox. No worker receives such an operation.
pub fn removes_sandbox(header: &OperationHeader) -> bool {
    header
        .sandbox
        .as_ref()
        .is_some_and(|sandbox| sandbox.remove_after)
}

/// Builds the result of an operation that `cause` kept from its worker.
pub fn build_delivery_failure(envelope: &OperationEnvelope, cause: &Error) -> Frame<ReplyHeader> {
    let id = envelope.header.id.clone();
    tracing::debug!(operation = %id, code = %cause.code, "cannot deliver the operation: {}", cause.message);
    // The execution state of `cause` describes the agent's own request, not the operation.
    let cause = cause.clone().with_execution(Execution::NotStarted);
    Frame::from_result(id, Err(envelope.to_delivery_error(&cause)))
}

async fn forward_bundle_request(hub_client: HubClient, request: BundleRequest) -> Frame<ToWorker> {
    let result = hub_client.send_bundle_request(request.body).await;
    let Frame { header, body } = Frame::from_result(request.id, result);
    Frame {
        header: ToWorker::BundleResponse(header),
        body,
    }
}

/// The latest setup that one worker has received for each machine.
#[derive(Default)]
struct SentSetups(HashMap<Option<MachineId>, SetupKey>);

impl SentSetups {
    fn contains(&self, key: &SetupKey) -> bool {
        match key.machine {
            Some(_) => self.0.get(&key.machine) == Some(key),
            // Such a key only supplies the values to mask, which are the same for every session of a project.
            None => self.0.values().any(|sent| sent.version == key.version),
        }
    }

    fn insert(&mut self, key: SetupKey) {
        self.0.insert(key.machine.clone(), key);
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::{ProjectId, Timestamp};

    use super::*;

    fn get_delivery_error(delivery: Delivery) -> Error {
        let header = OperationHeader {
            id: OperationId::random(),
            project: ProjectId::random(),
            deadline: Timestamp::UNIX_EPOCH,
            setup: None,
            sandbox: None,
        };
        let cause = Error::new(Code::SetupFailed, "no setup").with_execution(Execution::MayHaveRun);
        let reply = build_delivery_failure(&OperationEnvelope { header, delivery }, &cause);
        reply.into_result().unwrap_err()
    }

    #[test]
    fn failed_first_delivery_did_not_start() {
        let error = get_delivery_error(Delivery::First);
        assert_eq!(error.code, Code::SetupFailed);
        assert_eq!(error.execution, Execution::NotStarted);
    }

    #[test]
    fn failed_redelivery_may_have_run() {
        let error = get_delivery_error(Delivery::Redelivery);
        assert_eq!(error.code, Code::OutcomeUnknown);
        assert_eq!(error.execution, Execution::MayHaveRun);
    }
}
