//! `ara hands`: reads operations from standard input, and writes replies to standard output.
//!
//! The threads follow the leader/followers pattern: one at a time reads the input, and the thread
//! that reads an operation also runs it and writes its reply. No call waits for a handoff.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use ara_proto::frame::Frame;
use ara_proto::hands::{OperationHeader, Request, ToWorker, Workspace};
use ara_proto::{Code, Error, OperationId, Result, ResultExt};
use bytes::Bytes;
use parking_lot::{Mutex, RwLock};
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use signal_hook::iterator::{Handle, Signals};

use crate::lock::WorkspaceLock;
use crate::offline::{WAKE_SIGNAL, serve_offline_requests};
use crate::shell::LAUNCHER_ARGS;
use crate::threads::{spawn_thread, thread_spawn_error};
use crate::transport::{FrameReader, FrameWriter};
use crate::worker::Worker;

/// The maximum number of threads that read the input or wait to read it.
const MAX_IDLE_THREADS: usize = 3;
/// How long the worker waits at exit for replies that are being written.
const REPLY_DRAIN_TIMEOUT: Duration = Duration::from_millis(100);

/// Runs the worker until its input closes or it receives a termination signal.
pub fn serve() -> Result<()> {
    if std::env::args_os().skip(1).eq(LAUNCHER_ARGS) {
        return ara_sandbox::run_launcher().with_code(Code::Io, "the sandbox launcher failed");
    }
    let mut reader = FrameReader::from_stdin()?;
    let Some(ToWorker::Open(workspace)) = reader.read_frame()?.map(|frame| frame.header) else {
        let error = Error::new(Code::BadArguments, "`ara hands` was not given a workspace");
        return Err(error.with_hint("Run `ara up` or `ara agent run`, which start it"));
    };
    let worker = open_worker(workspace);
    let mut signals = Signals::new([SIGTERM, SIGINT, SIGHUP, WAKE_SIGNAL.as_raw()])?;
    let writer = Arc::new(FrameWriter::from_stdout()?);
    if let Ok(worker) = &worker {
        worker.bundle_client().connect(Arc::clone(&writer));
    }
    let server = Arc::new(Server {
        worker,
        reader: Mutex::new(reader),
        writer,
        idle_thread_count: AtomicUsize::new(0),
        pending_replies: RwLock::new(()),
        signal_loop: signals.handle(),
    });
    server.spawn_reader_thread()?;

    for signal in signals.forever() {
        if signal != WAKE_SIGNAL.as_raw() {
            break;
        }
        if let Ok(worker) = server.worker.clone() {
            // If no thread is available, the requester sends the signal again.
            let _ = spawn_thread(move || serve_offline_requests(&worker));
        }
    }
    let shutdown_result = server.worker.clone()?.shut_down();
    // The lock is never released, so that the exit cannot truncate a reply.
    std::mem::forget(server.pending_replies.try_write_for(REPLY_DRAIN_TIMEOUT));
    shutdown_result
}

fn open_worker(workspace: Workspace) -> Result<Arc<Worker>> {
    // History would start this pool at its first scan, and panic if it could not.
    rayon::ThreadPoolBuilder::new()
        .build_global()
        .map_err(thread_spawn_error)?;
    let lock = WorkspaceLock::acquire(&workspace)?;
    Worker::open(workspace, lock)
}

struct Server {
    /// If the worker cannot open, the error is the reply to the first operation, so a person sees
    /// it.
    worker: Result<Arc<Worker>>,
    reader: Mutex<FrameReader>,
    writer: Arc<FrameWriter>,
    /// The threads that are reading the input or waiting to.
    idle_thread_count: AtomicUsize,
    /// Each operation holds a read lock until its reply is written.
    pending_replies: RwLock<()>,
    /// Closing it makes [`serve`] shut the worker down.
    signal_loop: Handle,
}

struct ReceivedOperation {
    header: OperationHeader,
    body: Bytes,
    received_at: Instant,
}

enum ThreadExit {
    /// Enough other threads are idle.
    Idle,
    /// The server has to stop.
    Shutdown,
}

impl Server {
    fn spawn_reader_thread(self: &Arc<Self>) -> Result<()> {
        let server = Arc::clone(self);
        spawn_thread(move || {
            match server.serve_operations() {
                Ok(ThreadExit::Idle) => return,
                Ok(ThreadExit::Shutdown) => {}
                Err(error) => {
                    tracing::error!("the connection to the agent failed: {}", error.message)
                }
            }
            server.signal_loop.close();
        })
    }

    fn serve_operations(self: &Arc<Self>) -> Result<ThreadExit> {
        while self.idle_thread_count.fetch_add(1, Ordering::SeqCst) < MAX_IDLE_THREADS {
            let Some(operation) = self.read_operation()? else {
                return Ok(ThreadExit::Shutdown);
            };
            let was_last_idle_thread = self.idle_thread_count.fetch_sub(1, Ordering::SeqCst) == 1;
            let mut overload = None;
            if was_last_idle_thread {
                overload = self.spawn_reader_thread().err();
            }

            let _pending_reply = self.pending_replies.read();
            let id = operation.header.id.clone();
            let worker = match &self.worker {
                Ok(worker) => worker,
                Err(error) => {
                    self.write_reply(id, Err(error.clone()))?;
                    return Ok(ThreadExit::Shutdown);
                }
            };
            match run_or_shed(worker, operation, overload) {
                // Without a reply, the agent delivers the operation to the next worker.
                Err(error) if error.code == Code::Cancelled && worker.is_shutting_down() => {}
                outcome => self.write_reply(id, outcome)?,
            }
        }
        self.idle_thread_count.fetch_sub(1, Ordering::SeqCst);
        Ok(ThreadExit::Idle)
    }

    /// Handles control frames until an operation arrives. Returns `None` at the end of the input.
    fn read_operation(&self) -> Result<Option<ReceivedOperation>> {
        let mut reader = self.reader.lock();
        while let Some(Frame { header, body }) = reader.read_frame()? {
            match (header, &self.worker) {
                (ToWorker::Operation(header), _) => {
                    let received_at = Instant::now();
                    return Ok(Some(ReceivedOperation {
                        header,
                        body,
                        received_at,
                    }));
                }
                (ToWorker::Ping(id), _) => self.write_reply(id, Ok(Bytes::new()))?,
                (ToWorker::Setup(setup), Ok(worker)) => worker.apply_setup(setup),
                (ToWorker::BundleResponse(header), Ok(worker)) => {
                    worker
                        .bundle_client()
                        .complete_request(Frame { header, body });
                }
                (ToWorker::Open(_), _) | (_, Err(_)) => {}
            }
        }
        Ok(None)
    }

    fn write_reply(&self, id: OperationId, outcome: Result<Bytes>) -> Result<()> {
        self.writer.write_frame(&Frame::from_result(id, outcome))
    }
}

/// `overload` is set if no other thread could take over the input. This thread then rejects the
/// operation if it may, in order to resume reading at once.
fn run_or_shed(
    worker: &Arc<Worker>,
    operation: ReceivedOperation,
    overload: Option<Error>,
) -> Result<Bytes> {
    let ReceivedOperation {
        header,
        body,
        received_at,
    } = operation;
    let request: Request = serde_json::from_slice(&body)?;
    // A body can be 64 MiB, and the operation can run for hours.
    drop(body);
    if let Some(rejection) = overload
        && worker.can_shed_operation(&header.id, &request.action)
    {
        return worker.reject_operation(&header.id, &request.action, rejection);
    }
    worker.run_operation(&header, request, received_at)
}
