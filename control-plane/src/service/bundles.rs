//! Bundle storage for workers. The Hub stores each chunk encrypted, and never parses one.

use std::sync::Arc;

use ara_proto::bundle::{BundleOperation, BundleRequest, Chunk, TransferProgress};
use ara_proto::frame::Frame;
use ara_proto::method::session::stale_epoch_error;
use ara_proto::{Checksum, Code, Error, ProjectId, Result, ResultExt, SessionId, limits};
use ara_store::{
    ChunkExtent, Device, MoveDestination, MoveStage, SealedChunk, Session, Store, TargetKind,
    Vault, encrypt,
};
use bytes::Bytes;

use super::Infrastructure;
use super::devices::{check_admission, parse_recipient};

/// The limits on one session's log and one project's contents, in compressed bytes.
const MAX_LOG_BYTES: u64 = 4 << 30;
const MAX_CONTENT_BYTES: u64 = 20 << 30;

pub struct Bundles {
    store: Arc<Store>,
    vault: Arc<Vault>,
}

/// A worker's relation to a session, which determines its access to the bundle.
#[derive(Clone, Copy, PartialEq)]
enum BundleRole {
    /// The session's cloud sandbox, which reads and appends.
    Sandbox,
    /// The device that the session is leaving, which starts the log anew.
    Exporter,
    /// The device that the session is moving to, which only reads.
    Importer,
}

/// What the sealed value of a stored chunk holds.
#[derive(Clone, Copy)]
enum ChunkPart {
    Body,
    Manifest,
}

impl Bundles {
    pub(super) fn new(base: &Infrastructure) -> Self {
        Self {
            store: base.store.clone(),
            vault: base.vault.clone(),
        }
    }

    /// Returns the requested chunks, encrypted to `device`. The response is empty if there are none.
    pub async fn handle_request(
        &self,
        device: &Device,
        frame: Frame<BundleRequest>,
    ) -> Result<Vec<u8>> {
        let request = &frame.header;
        check_admission(device, &self.store.list_worker_builds().await?)?;
        let (session, role) = self.authorize_request(device, request).await?;
        let project = &session.require_project()?.id;
        match &request.operation {
            BundleOperation::Append { .. } | BundleOperation::Put { .. }
                if role == BundleRole::Importer =>
            {
                Err(stale_epoch_error(&session.id))
            }
            BundleOperation::Append { position, uses } => {
                if role == BundleRole::Exporter && *position == 0 {
                    self.store.delete_bundle_log(&session.id).await?;
                }
                self.append_chunk(&session.id, *position, uses, frame.body)
                    .await?;
                // Check again: a worker that took the session over meanwhile may have read the log
                // without this chunk.
                self.authorize_request(device, request).await?;
                Ok(Vec::new())
            }
            BundleOperation::Put { manifest, progress } => {
                self.put_content(project, manifest, frame.body).await?;
                self.report_progress(&session, "sending", *progress).await?;
                Ok(Vec::new())
            }
            BundleOperation::Read { position } => {
                let chunks = self.store.read_log_chunks(&session.id, *position).await?;
                self.encrypt_chunks(device, chunks, ChunkPart::Body).await
            }
            BundleOperation::List => {
                let chunks = self.store.list_content_manifests(project).await?;
                self.encrypt_chunks(device, chunks, ChunkPart::Manifest)
                    .await
            }
            BundleOperation::Get { id, progress } => {
                self.report_progress(&session, "fetching", *progress)
                    .await?;
                let chunk = self.store.get_content_chunk(project, *id).await?;
                self.encrypt_chunks(device, Vec::from_iter(chunk), ChunkPart::Body)
                    .await
            }
        }
    }

    /// This check is the fence: a discarded sandbox cannot append, even if it is still running.
    async fn authorize_request(
        &self,
        device: &Device,
        request: &BundleRequest,
    ) -> Result<(Arc<Session>, BundleRole)> {
        if let Some(session) = self.store.get_session(&request.session).await?
            && let Some(role) = get_role(device, &session, request)
        {
            return Ok((session, role));
        }
        Err(stale_epoch_error(&request.session))
    }

    async fn append_chunk(
        &self,
        session: &SessionId,
        position: u64,
        used_contents: &[Checksum],
        body: Bytes,
    ) -> Result<()> {
        let mut start = 0;
        if position > 0 {
            let Some(previous) = self.store.get_log_extent(session, position - 1).await? else {
                return Err(stale_epoch_error(session));
            };
            start = previous.start + previous.bytes;
        }
        let bytes = body.len() as u64;
        check_quota(start + bytes, MAX_LOG_BYTES, "a session's turns")?;
        let SealedChunk { id, sealed } = self.seal_chunk(body).await?;
        let extent = ChunkExtent { id, start, bytes };
        let is_inserted = self
            .store
            .append_log_chunk(session, position, &extent, &sealed, used_contents)
            .await?;
        if is_inserted {
            return Ok(());
        }
        // The same chunk at `position` means that the response to an earlier attempt was lost.
        match self.store.get_log_extent(session, position).await? {
            Some(existing) if existing.id == id => Ok(()),
            _ => Err(stale_epoch_error(session)),
        }
    }

    async fn put_content(&self, project: &ProjectId, manifest: &str, body: Bytes) -> Result<()> {
        let bytes = body.len() as u64;
        let total_bytes = self.store.get_content_bytes(project).await? + bytes;
        check_quota(total_bytes, MAX_CONTENT_BYTES, "a project's files")?;
        let sealed_manifest = self.vault.seal_bytes(manifest.as_bytes())?;
        let chunk = self.seal_chunk(body).await?;
        self.store
            .insert_content_chunk(project, &sealed_manifest, &chunk, bytes)
            .await?;
        Ok(())
    }

    async fn seal_chunk(&self, body: Bytes) -> Result<SealedChunk> {
        self.run_blocking(move |vault| {
            Ok(SealedChunk {
                id: Checksum::compute(&body),
                sealed: vault.seal_bytes(&body)?,
            })
        })
        .await
    }

    /// Decrypts `chunks`, encodes each as a frame, and encrypts the result to `device`.
    async fn encrypt_chunks(
        &self,
        device: &Device,
        chunks: Vec<SealedChunk>,
        part: ChunkPart,
    ) -> Result<Vec<u8>> {
        if chunks.is_empty() {
            return Ok(Vec::new());
        }
        let recipient = parse_recipient(&device.recipient)?;
        self.run_blocking(move |vault| {
            let mut frames = Vec::new();
            for SealedChunk { id, sealed } in chunks {
                let plaintext = vault.unseal_bytes(&sealed)?;
                let mut frame = Frame::from(Chunk {
                    id,
                    manifest: String::new(),
                });
                match part {
                    ChunkPart::Body => frame.body = plaintext.into(),
                    ChunkPart::Manifest => {
                        frame.header.manifest = String::from_utf8_lossy_owned(plaintext);
                    }
                }
                frame.encode(&mut frames)?;
            }
            Ok(encrypt(&recipient, &frames)?)
        })
        .await
    }

    /// Runs `operation` on a blocking thread, because encrypting megabytes would delay other calls.
    async fn run_blocking<T: Send + 'static>(
        &self,
        operation: impl FnOnce(&Vault) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        let vault = self.vault.clone();
        tokio::task::spawn_blocking(move || operation(&vault))
            .await
            .with_code(Code::Internal, "the encryption task failed")?
    }

    async fn report_progress(
        &self,
        session: &Session,
        verb: &str,
        progress: TransferProgress,
    ) -> Result<()> {
        if !session.is_moving() {
            return Ok(());
        }
        let done_mib = progress.done as f64 / limits::MIB as f64;
        let total_mib = progress.total as f64 / limits::MIB as f64;
        let text = format!("{verb} files: {done_mib:.1} of {total_mib:.1} MiB");
        Ok(self
            .store
            .set_move_progress(&session.id, Some(text))
            .await?)
    }
}

fn get_role(device: &Device, session: &Session, request: &BundleRequest) -> Option<BundleRole> {
    if let Some(machine_id) = &request.machine {
        let machine = session.get_open_machine()?;
        if machine.id == *machine_id
            && machine.device == device.id
            && machine.target_kind == TargetKind::Cloud
        {
            return Some(BundleRole::Sandbox);
        }
        return None;
    }
    let plan = session.get_move()?;
    if request.epoch != session.epoch {
        return None;
    }
    let (role, expected_device) = match &plan.to {
        MoveDestination::Device { device, .. } if plan.stage == MoveStage::Importing => {
            (BundleRole::Importer, device)
        }
        _ if plan.from == TargetKind::Device => (BundleRole::Exporter, session.get_device_id()?),
        _ => return None,
    };
    if *expected_device != device.id {
        return None;
    }
    Some(role)
}

fn check_quota(total_bytes: u64, max_bytes: u64, description: &str) -> Result<()> {
    if total_bytes <= max_bytes {
        return Ok(());
    }
    let message = format!(
        "the Hub stores at most {} GiB of {description} for the cloud",
        max_bytes >> 30
    );
    Err(Error::new(Code::TooLarge, message).with_hint(
        "Have git ignore large directories, or list them as `caches` under `[history]` in ara.toml",
    ))
}
