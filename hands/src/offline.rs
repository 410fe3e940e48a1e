//! Runs an operation for the device's owner, without the Hub.
//!
//! If a worker is running, the owner writes a request file into its state directory and signals it.
//! No command can access that directory, so write access to it authenticates the request.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use ara_history::History;
use ara_proto::frame::Frame;
use ara_proto::hands::{OperationHeader, ReplyHeader, Request, Workspace};
use ara_proto::{Code, Error, OperationId, Result, Timestamp};
use bytes::Bytes;
use rustix::process::{Signal, kill_process};
use serde::Serialize;

use crate::io_context::IoContext;
use crate::lock::{WorkspaceLock, create_private_directory};
use crate::project::get_history_directory;
use crate::worker::Worker;

/// Tells a worker to look for requests. It is ignored by default, so it cannot harm a process that
/// has reused a dead worker's id.
pub const WAKE_SIGNAL: Signal = Signal::URG;
const POLL_INTERVAL: Duration = Duration::from_millis(20);
/// A request that is older than this does not start, since its sender may have been killed.
const START_TIMEOUT: Duration = Duration::from_secs(30);

const REQUEST_FILE: &str = "request";
/// The name of the request file once a worker has claimed it.
const CLAIMED_FILE: &str = "taken";
const REPLY_FILE: &str = "reply";

/// Runs one operation on the running worker, or in this process if there is none.
pub fn run_offline(workspace: Workspace, request: Request) -> Result<Bytes> {
    let mut header = build_local_header(&workspace);
    let parent = get_request_directory(&workspace);
    create_private_directory(&parent)?;
    // The directory is removed on drop, so that a request does not outlive its sender.
    let exchange = tempfile::tempdir_in(&parent).with_path("create a directory in", &parent)?;
    let frame = Frame {
        header: &header,
        body: serde_json::to_vec(&request)?.into(),
    };
    write_frame_atomically(&exchange.path().join(REQUEST_FILE), &frame)?;

    loop {
        if let Ok(reply) = fs::read(exchange.path().join(REPLY_FILE)) {
            return Frame::<ReplyHeader>::take(&mut reply.into())?.into_result();
        }
        if let Some(lock) = WorkspaceLock::try_acquire(&workspace)? {
            // If a worker died after claiming the request, the operation id prevents a second run.
            let worker = Worker::open(workspace, lock)?;
            header.deadline = Timestamp::MAX;
            let outcome = worker.run_operation(&header, request, Instant::now());
            worker.shut_down()?;
            return outcome;
        }
        if let Some(holder) = WorkspaceLock::read_holder(&workspace)? {
            let _ = kill_process(holder, WAKE_SIGNAL);
        }
        sleep(POLL_INTERVAL);
    }
}

/// Renames the workspace's damaged history, and returns its new path.
pub fn set_history_aside(workspace: &Workspace) -> Result<PathBuf> {
    let Some(_lock) = WorkspaceLock::try_acquire(workspace)? else {
        let message = "nothing was changed: a worker has this project's history open";
        return Err(Error::new(Code::AlreadyRunning, message)
            .with_hint("Stop the device agent, for example with `ara down`, and try again"));
    };
    Ok(History::set_aside(&get_history_directory(workspace))?)
}

/// Runs every unclaimed request in the worker's request directory.
pub fn serve_offline_requests(worker: &Arc<Worker>) {
    let Ok(entries) = fs::read_dir(get_request_directory(worker.workspace())) else {
        return;
    };
    for entry in entries.flatten() {
        // Each signal triggers a pass over all requests, so most have been claimed already.
        let _ = serve_request(worker, &entry.path());
    }
}

fn serve_request(worker: &Arc<Worker>, exchange: &Path) -> Result<()> {
    let claimed = exchange.join(CLAIMED_FILE);
    fs::rename(exchange.join(REQUEST_FILE), &claimed)
        .with_path("claim the request in", exchange)?;
    let message = fs::read(&claimed).with_path("read", &claimed)?;
    let Frame::<OperationHeader> { header, body } = Frame::take(&mut message.into())?;
    let outcome = worker.run_operation(&header, serde_json::from_slice(&body)?, Instant::now());
    write_frame_atomically(
        &exchange.join(REPLY_FILE),
        &Frame::from_result(header.id, outcome),
    )
}

/// Builds the header of an operation that originates on this device.
pub fn build_local_header(workspace: &Workspace) -> OperationHeader {
    OperationHeader {
        id: OperationId::random(),
        project: workspace.project.clone(),
        deadline: Timestamp::now() + START_TIMEOUT,
        setup: None,
        sandbox: None,
    }
}

fn get_request_directory(workspace: &Workspace) -> PathBuf {
    workspace.state.join("offline")
}

fn write_frame_atomically(path: &Path, frame: &Frame<impl Serialize>) -> Result<()> {
    let mut message = Vec::new();
    frame.encode(&mut message)?;
    let temporary_path = path.with_extension("partial");
    fs::write(&temporary_path, message).with_path("write", &temporary_path)?;
    fs::rename(&temporary_path, path).with_path("rename", &temporary_path)
}
