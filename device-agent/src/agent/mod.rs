//! The agent's main loop: connect to the Hub, poll until the connection fails, and reconnect.

mod connection;
mod hub_client;
mod pool;
mod status;
mod supervisor;
mod worker_process;
mod workers;

use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use ara_client::build_backoff;
use ara_proto::device::{HelloRequest, HelloResponse};
use ara_proto::{Checksum, Code, Error, PROTOCOL, Result, ResultExt, generate_random_text};
use backon::{BackoffBuilder, ExponentialBackoff};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use self::connection::Connection;
use self::hub_client::HubClient;
pub use self::pool::PoolConfig;
use self::status::StatusWriter;
pub use self::status::{AgentState, AgentStatus};
use self::workers::Workers;
use crate::device::{Device, Enrollment, record_revocation};
use crate::error::PathContext;
use crate::executable::{FileFingerprint, get_executable_path};
use crate::home::Home;
use crate::keys::{self, StoredKeys};
use crate::lock::{ProcessLock, Role};
use crate::settings::Settings;
use crate::worker_binary::WorkerBinary;

const MAX_RECONNECT_DELAY: Duration = Duration::from_secs(5);
/// The soft limit on open files to request. launchd starts jobs with 256.
const OPEN_FILE_LIMIT: u64 = 10_240;

pub struct AgentOptions {
    /// Default: this executable.
    pub worker_path: Option<PathBuf>,
    /// Whether launchd or systemd runs the agent and restarts it. A service keeps retrying after errors that would
    /// stop a foreground agent, and exits after an upgrade.
    pub is_service: bool,
    /// The MDM settings with which a service enrolls.
    pub mdm_settings_path: PathBuf,
    /// Present if the device offers cloud sandboxes.
    pub pool: Option<PoolConfig>,
}

struct Agent {
    home: Home,
    options: AgentOptions,
    status_writer: Arc<StatusWriter>,
    workers: Workers,
    worker_binary: WorkerBinary,
    /// Cached, because the keychain may be locked later.
    keys: Option<StoredKeys>,
    /// Present once the Hub has accepted a `hello` from this process.
    hub_client: Option<HubClient>,
    reconnect_backoff: ExponentialBackoff,
    settings_fingerprint: Option<FileFingerprint>,
    executable_path: PathBuf,
    /// The fingerprint of `executable_path` when the agent started.
    executable_fingerprint: Option<FileFingerprint>,
    instance_id: String,
    /// Computed once, because it includes the host name, which on a Mac can change with the network.
    home_identity: Checksum,
    /// `ara` sends `SIGHUP` after it changes the settings.
    reload_signal: Signal,
    shutdown: CancellationToken,
}

/// Runs the agent until `shutdown` is cancelled, or until the Hub rejects it permanently.
pub async fn run(home: Home, options: AgentOptions, shutdown: CancellationToken) -> Result<()> {
    // Install the handler first: other processes send `SIGHUP` as soon as the lock file identifies this one.
    let reload_signal = signal(SignalKind::hangup()).with_code(Code::Io, "cannot handle SIGHUP")?;
    let _lock = ProcessLock::acquire(&home, Role::Agent)?;
    rlimit::increase_nofile_limit(OPEN_FILE_LIMIT)
        .with_code(Code::Io, "cannot raise the limit on open files")?;
    if options.is_service {
        keys::disable_keychain_dialogs();
    }
    // Remove the sandboxes of an agent that was killed. The Hub has a copy of their content.
    for directory in home.get_sandbox_roots() {
        pool::remove_sandbox_directory(&directory).await;
    }
    let status_writer = Arc::new(StatusWriter::new(&home));
    let executable_path = get_executable_path()?;
    let worker_path = match &options.worker_path {
        Some(path) => std::path::absolute(path).path_context("resolve", path)?,
        None => executable_path.clone(),
    };
    let mut agent = Agent {
        home_identity: home.compute_identity()?,
        workers: Workers::new(home.clone(), status_writer.clone(), options.pool),
        home,
        options,
        status_writer,
        worker_binary: WorkerBinary::inspect(&worker_path).await?,
        keys: None,
        hub_client: None,
        reconnect_backoff: build_backoff(MAX_RECONNECT_DELAY).build(),
        settings_fingerprint: None,
        executable_fingerprint: FileFingerprint::read(&executable_path),
        executable_path,
        instance_id: generate_random_text(20),
        reload_signal,
        shutdown,
    };
    let result = agent.reconnect_loop().await;
    agent.workers.stop_all_and_wait().await;
    result
}

impl Agent {
    async fn reconnect_loop(&mut self) -> Result<()> {
        while !self.should_exit() {
            let Err(error) = self.serve_connection().await else {
                continue;
            };
            if error.code == Code::BadSignature {
                self.keys = None;
            }
            if error.code == Code::LinkLost {
                self.status_writer.set_state(AgentState::Connecting, None);
            } else {
                self.status_writer
                    .set_state(AgentState::from_error(&error), Some(&error));
            }
            if self.is_permanent_rejection(&error) {
                self.workers.stop_all_and_wait().await;
                if !self.options.is_service {
                    return Err(error);
                }
            }
            let delay = match error.code {
                Code::DeviceRevoked | Code::Superseded => MAX_RECONNECT_DELAY,
                _ => self.reconnect_backoff.next().unwrap_or(MAX_RECONNECT_DELAY),
            };
            tokio::select! {
                () = tokio::time::sleep(delay) => {}
                _ = self.reload_signal.recv() => {}
                () = self.shutdown.cancelled() => {}
            }
        }
        Ok(())
    }

    /// Returns whether `error` persists until a person intervenes.
    fn is_permanent_rejection(&self, error: &Error) -> bool {
        match error.code {
            Code::DeviceRevoked | Code::Superseded | Code::NotEnrolled => true,
            Code::Forbidden => self.options.pool.is_some(),
            _ => false,
        }
    }

    fn reset_reconnect_backoff(&mut self) {
        self.reconnect_backoff = build_backoff(MAX_RECONNECT_DELAY).build();
    }

    /// Returns whether shutdown was requested, or the agent is an idle service whose executable has been upgraded.
    fn should_exit(&self) -> bool {
        let is_upgraded_service = self.options.is_service
            && FileFingerprint::read(&self.executable_path) != self.executable_fingerprint;
        self.shutdown.is_cancelled() || (is_upgraded_service && self.workers.is_idle())
    }

    /// Opens one connection and polls on it. Returns `Ok` if the agent should reconnect without a delay, or exit.
    async fn serve_connection(&mut self) -> Result<()> {
        if self.options.is_service
            && Settings::find(&self.home)?.is_none()
            && let Some(enrollment) =
                Enrollment::from_mdm_settings(&self.options.mdm_settings_path)?
        {
            Device::enroll(&self.home, enrollment).await?;
        }
        let settings = self.reload_settings()?;
        if settings.revoked {
            let message = format!("the device `{}` has been revoked", settings.name);
            return Err(Error::new(Code::DeviceRevoked, message));
        }
        let result = self.connect_and_poll(&settings).await;
        result.inspect_err(|error| record_revocation(&self.home, &settings, error))
    }

    async fn connect_and_poll(&mut self, settings: &Settings) -> Result<()> {
        let shutdown = self.shutdown.clone();
        let Some(hello_result) = shutdown
            .run_until_cancelled(self.send_hello(settings))
            .await
        else {
            return Ok(());
        };
        let (hub_client, response) = hello_result?;
        Connection::new(self, hub_client, settings.clone(), response)
            .serve()
            .await
    }

    /// Reads the owner's settings and applies them to the workers, even if the Hub is unreachable.
    fn reload_settings(&mut self) -> Result<Settings> {
        let fingerprint = FileFingerprint::read(&Settings::get_path(&self.home));
        let settings = Settings::load(&self.home)?;
        self.settings_fingerprint = fingerprint;
        self.workers.apply_settings(&settings);
        Ok(settings)
    }

    fn have_settings_changed(&self) -> bool {
        FileFingerprint::read(&Settings::get_path(&self.home)) != self.settings_fingerprint
    }

    async fn send_hello(&mut self, settings: &Settings) -> Result<(HubClient, HelloResponse)> {
        let keys = match self.keys.take() {
            Some(keys) if keys.current.is_some() => keys,
            _ => Device::load_keys(&self.home, settings).await?,
        };
        let keys = self.keys.insert(keys);
        let current_binary = self.worker_binary.inspect_if_changed().await?;
        let previous_binary = std::mem::replace(&mut self.worker_binary, current_binary);
        // The Hub trusts a device by the binary that it reports, so workers of any other binary must stop.
        if previous_binary.report != self.worker_binary.report {
            self.workers.stop_all_and_wait().await;
        }
        let request = HelloRequest {
            protocol: *PROTOCOL.end(),
            instance: self.instance_id.clone(),
            home: self.home_identity,
            resuming: self.hub_client.is_some(),
            worker: self.worker_binary.report.clone(),
            report: settings.to_report(),
            sandboxes: self.options.pool.map_or(0, |pool| pool.max_sandboxes),
        };
        let (device, response) = Device::connect(settings, keys, &request).await?;
        let device = Arc::new(device);
        let hub_client = self
            .hub_client
            .get_or_insert_with(|| HubClient::new(device.clone()));
        hub_client.set_device(device);
        Ok((hub_client.clone(), response))
    }
}
