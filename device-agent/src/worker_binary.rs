//! The executable that workers run, and the report that describes it to the Hub.

use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use ara_proto::device::WorkerReport;
use ara_proto::hands::WorkerIdentity;
use ara_proto::{Code, Result, ResultExt};

use crate::executable::{FileFingerprint, compute_file_checksum};

const IDENTIFY_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub struct WorkerBinary {
    pub path: PathBuf,
    pub report: WorkerReport,
    fingerprint: Option<FileFingerprint>,
}

impl WorkerBinary {
    /// Hashes the file at `path`, then runs it to get its version. If that fails, reports the version as `unknown`,
    /// so that the Hub rejects the worker and shows users why.
    pub async fn inspect(path: &Path) -> Result<Self> {
        let fingerprint = FileFingerprint::read(path);
        let owned_path = path.to_owned();
        let checksum = tokio::task::spawn_blocking(move || compute_file_checksum(&owned_path))
            .await
            .with_code(Code::Internal, "cannot hash the worker")??;
        let identity = query_identity(path)
            .await
            .unwrap_or_else(|| WorkerIdentity {
                version: "unknown".into(),
                min_protocol: 0,
                max_protocol: 0,
                platform: "unknown".into(),
            });
        Ok(Self {
            path: path.to_owned(),
            report: WorkerReport { identity, checksum },
            fingerprint,
        })
    }

    /// Returns an up-to-date description, inspecting the file again only if it has changed.
    pub async fn inspect_if_changed(&self) -> Result<Self> {
        if self.has_changed() {
            return Self::inspect(&self.path).await;
        }
        Ok(self.clone())
    }

    /// Returns whether the file has been written or replaced since it was hashed.
    pub fn has_changed(&self) -> bool {
        FileFingerprint::read(&self.path) != self.fingerprint
    }
}

async fn query_identity(path: &Path) -> Option<WorkerIdentity> {
    let mut command = tokio::process::Command::new(path);
    command
        .args(["hands", "--identify"])
        .stdin(Stdio::null())
        .kill_on_drop(true);
    let Ok(Ok(output)) = tokio::time::timeout(IDENTIFY_TIMEOUT, command.output()).await else {
        return None;
    };
    serde_json::from_slice(&output.stdout).ok()
}
