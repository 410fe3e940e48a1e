//! Spawning a worker process, and the frames on its pipes.

use std::io;
use std::path::PathBuf;
use std::process::Stdio;

use ara_proto::frame::Frame;
use ara_proto::hands::{FromWorker, ToWorker};
use ara_proto::{Code, Error, ProjectId, Result};
use bytes::{Buf, BytesMut};
use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, Command};
use tokio_util::codec::Decoder;

use crate::device::Device;
use crate::worker_binary::WorkerBinary;

/// The variables that pass the agent's proxy setting to a worker. Programs differ in which case they read.
const PROXY_VARIABLES: [&str; 4] = ["HTTPS_PROXY", "https_proxy", "HTTP_PROXY", "http_proxy"];
const NO_PROXY_VARIABLES: [&str; 2] = ["NO_PROXY", "no_proxy"];
const MIN_READ_CAPACITY: usize = 16 * 1024;

#[derive(Debug, thiserror::Error)]
enum SpawnError {
    #[error("cannot start the worker {}", path.display())]
    Io { path: PathBuf, source: io::Error },
    #[error("the worker {} changed while it was being verified", .0.display())]
    BinaryChanged(PathBuf),
}

impl From<SpawnError> for Error {
    fn from(error: SpawnError) -> Self {
        match error {
            SpawnError::Io { .. } => Self::from_error(Code::Io, &error),
            SpawnError::BinaryChanged(_) => {
                Self::from_error(Code::WorkerNotTrusted, &error).with_hint("Try again")
            }
        }
    }
}

/// Asks the Hub to verify `binary`, and then spawns it as the worker of `project`.
pub async fn spawn_verified_worker(
    binary: WorkerBinary,
    device: &Device,
    project: &ProjectId,
) -> Result<Child> {
    device.client.call(&binary.report).await?;
    let mut command = Command::new(&binary.path);
    command
        .arg("hands")
        .env_remove("ARA_TOKEN")
        .current_dir("/")
        .process_group(0)
        .kill_on_drop(true)
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped());
    if let Some(proxy_url) = &device.client.config().proxy {
        command.envs(PROXY_VARIABLES.map(|name| (name, proxy_url.as_str())));
        if NO_PROXY_VARIABLES
            .iter()
            .all(|name| std::env::var_os(name).is_none())
        {
            command.envs(NO_PROXY_VARIABLES.map(|name| (name, "localhost,127.0.0.1,::1")));
        }
    }
    let mut worker = command.spawn().map_err(|source| SpawnError::Io {
        path: binary.path.clone(),
        source,
    })?;
    if binary.has_changed() {
        return Err(SpawnError::BinaryChanged(binary.path).into());
    }
    if let Some(stderr) = worker.stderr.take() {
        tokio::spawn(forward_log(stderr, project.clone()));
    }
    Ok(worker)
}

async fn forward_log(stderr: ChildStderr, project: ProjectId) {
    let mut lines = BufReader::new(stderr).lines();
    while let Ok(Some(line)) = lines.next_line().await {
        tracing::info!(%project, "worker: {line}");
    }
}

/// Writes `frame` without copying its body.
pub async fn write_frame(stdin: &mut ChildStdin, frame: Frame<ToWorker>) -> Result<()> {
    let preamble = frame.encode_preamble()?;
    stdin
        .write_all_buf(&mut Buf::chain(preamble.as_slice(), frame.body))
        .await?;
    Ok(())
}

/// Decodes the frames on a worker's standard output.
pub struct WorkerFrameDecoder;

impl Decoder for WorkerFrameDecoder {
    type Item = Frame<FromWorker>;
    type Error = Error;

    fn decode(&mut self, buffer: &mut BytesMut) -> Result<Option<Self::Item>> {
        let frame = Frame::decode(buffer)?;
        if frame.is_none() {
            buffer.reserve(MIN_READ_CAPACITY);
        }
        Ok(frame)
    }
}
