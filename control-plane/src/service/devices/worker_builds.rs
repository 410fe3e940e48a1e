//! Which worker builds are trusted. Only the Hub's own binary is, until an admin trusts another.

use std::sync::Arc;

use ara_proto::device::WorkerReport;
use ara_proto::method::fleet::{self, TrustWorker, WorkerState};
use ara_proto::{Checksum, Error, ParseError, Result};
use ara_store::{Device, EnrollmentStatus, Store, WorkerBuild, not_found_error};

use super::DeviceConnections;
use crate::service::{Caller, Infrastructure};

/// A shorter checksum prefix could match a build by accident.
const MIN_PREFIX_LENGTH: usize = 8;

pub struct WorkerBuilds {
    store: Arc<Store>,
    connections: Arc<DeviceConnections>,
}

impl WorkerBuilds {
    pub(in crate::service) fn new(
        base: &Infrastructure,
        connections: &Arc<DeviceConnections>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            connections: connections.clone(),
        }
    }

    /// Trusts the Hub's own binary, unless an admin has retired it.
    pub async fn trust_own_build(&self, worker: &WorkerReport) -> Result<()> {
        let builds = self.store.list_worker_builds().await?;
        let is_decided = builds
            .iter()
            .any(|build| build.checksum == worker.checksum && build.state != WorkerState::Waiting);
        if is_decided {
            return Ok(());
        }
        let build = WorkerBuild {
            checksum: worker.checksum,
            identity: Some(worker.identity.clone()),
            state: WorkerState::Trusted,
        };
        let mut transaction = self.store.begin_audited().await?;
        transaction.set_worker_build(&build).await?;
        Ok(transaction.commit([]).await?)
    }

    pub async fn list_builds(&self) -> Result<Vec<fleet::WorkerBuild>> {
        let devices = self.store.list_devices(None).await?;
        let to_view = |build: WorkerBuild| fleet::WorkerBuild {
            id: build.checksum,
            checksum: build.checksum,
            version: build
                .identity
                .as_ref()
                .map(|identity| identity.version.clone()),
            platform: build.identity.map(|identity| identity.platform),
            state: build.state,
            devices: devices
                .iter()
                .filter(|device| runs_build(device, build.checksum))
                .map(|device| device.name.clone())
                .collect(),
        };
        let builds = self.store.list_worker_builds().await?;
        Ok(builds.into_iter().map(to_view).collect())
    }

    pub async fn trust_build(
        &self,
        caller: &Caller,
        params: TrustWorker,
    ) -> Result<fleet::WorkerBuild> {
        let build = WorkerBuild {
            checksum: self.resolve_checksum(&params.checksum).await?,
            identity: params.identity,
            state: WorkerState::Trusted,
        };
        self.set_build_state(caller, "worker.trust", build).await
    }

    pub async fn retire_build(
        &self,
        caller: &Caller,
        checksum: String,
    ) -> Result<fleet::WorkerBuild> {
        let build = WorkerBuild {
            checksum: self.resolve_checksum(&checksum).await?,
            identity: None,
            state: WorkerState::Retired,
        };
        self.set_build_state(caller, "worker.retire", build).await
    }

    async fn set_build_state(
        &self,
        caller: &Caller,
        audit_action: &str,
        build: WorkerBuild,
    ) -> Result<fleet::WorkerBuild> {
        let checksum = build.checksum;
        let mut transaction = self.store.begin_audited().await?;
        transaction.set_worker_build(&build).await?;
        let event = caller.build_audit_event(audit_action, checksum);
        transaction.commit([event]).await?;
        for device in self.store.list_devices(None).await? {
            if runs_build(&device, checksum) {
                self.connections.refresh_admission(&device.id).await?;
            }
        }
        let builds = self.list_builds().await?;
        let updated = builds.into_iter().find(|build| build.checksum == checksum);
        updated.ok_or_else(|| not_found_error("worker", checksum, "worker list"))
    }

    /// Parses a full checksum, or the prefix of exactly one known build.
    async fn resolve_checksum(&self, text: &str) -> Result<Checksum> {
        let mut builds = self.store.list_worker_builds().await?;
        builds.retain(|build| build.checksum.to_string().starts_with(text));
        if text.len() >= MIN_PREFIX_LENGTH
            && let [build] = builds.as_slice()
        {
            return Ok(build.checksum);
        }
        text.parse().map_err(|error: ParseError| {
            Error::from(error)
                .with_hint("Give a binary, a manifest, or a checksum from `ara worker list`")
        })
    }
}

fn runs_build(device: &Device, checksum: Checksum) -> bool {
    let reported_checksum = device.worker.as_ref().map(|worker| worker.checksum);
    device.enrollment_status != EnrollmentStatus::Revoked && reported_checksum == Some(checksum)
}
