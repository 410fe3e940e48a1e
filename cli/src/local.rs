//! A Hub and an agent that run from one home, and connect over loopback.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::{Duration, Instant};

use ara_client::Client;
use ara_device_agent::{
    AgentState, AgentStatus, Device, Enrollment, FileFingerprint, Home, LockOwner, Role, Settings,
    get_executable_path,
};
use ara_proto::device::RegisteredProject;
use ara_proto::method::fleet::{self, DeviceState};
use ara_proto::{Code, Error, ErrorResponse, Result, ResultExt};
use rustix::process::Signal;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use url::Url;

use crate::login::Login;
use crate::value_parsers::DEFAULT_LISTEN_ADDRESS;

const ANY_PORT_ADDRESS: &str = "127.0.0.1:0";
const START_TIMEOUT: Duration = Duration::from_secs(60);
const STOP_TIMEOUT: Duration = Duration::from_secs(10);
const POLL_INTERVAL: Duration = Duration::from_millis(5);

/// The reason for starting the local services.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StartMode {
    /// A person ran `ara up`. This also replaces a revoked device, and processes of another binary.
    Explicit,
    /// A call needs the services, or one of them exited.
    Automatic,
}

pub struct LocalServices<'a> {
    home: &'a Home,
    listen_address: Option<SocketAddr>,
    /// The services that this process started, as opposed to found running.
    started_roles: Vec<Role>,
}

impl<'a> LocalServices<'a> {
    pub fn new(home: &'a Home, listen_address: Option<SocketAddr>) -> Self {
        Self {
            home,
            listen_address,
            started_roles: Vec::new(),
        }
    }

    /// Starts the services that are not running, and registers the project that contains
    /// `directory`.
    pub async fn start(
        &mut self,
        directory: Option<&Path>,
        mode: StartMode,
    ) -> Result<(Client, Option<RegisteredProject>)> {
        let home = self.home;
        if uses_remote_hub(home)? {
            return Err(remote_hub_error());
        }
        let _start_lock = home.lock_directory("run")?;
        if get_last_shutdown(home).is_some() {
            std::fs::remove_file(get_shutdown_marker_path(home))?;
        }
        if mode == StartMode::Explicit {
            stop_outdated_processes(home).await?;
        }
        let previous_url = Login::load(home)?.map(|login| login.hub.url);
        let login = self.start_server().await?;
        let client = login.create_client()?;
        if needs_enrollment(home, &client, previous_url, mode).await? {
            stop_process(home, Role::Agent).await?;
            let enrollment = Enrollment {
                hub: login.hub.clone(),
                invitation: client.call(&fleet::Invite::default()).await?.token,
                name: None,
            };
            Device::enroll(home, enrollment).await?;
        }
        let project = Settings::update(home, |settings| {
            settings.hub = login.hub;
            let Some(directory) = directory else {
                return Ok(None);
            };
            match settings.find_project_at(directory) {
                Some(project) => Ok(Some(project.clone())),
                None => settings.add_project(home, directory, None).map(Some),
            }
        })?;
        Device::report_settings(home).await?;
        self.start_agent().await?;
        Ok((client, project))
    }

    pub fn has_started_any(&self) -> bool {
        !self.started_roles.is_empty()
    }

    /// Stops the services that this process started.
    pub async fn stop(self) -> Result<()> {
        let mut roles = vec![Role::Agent, Role::Server];
        roles.retain(|role| self.started_roles.contains(role));
        shut_down(self.home, &roles).await?;
        Ok(())
    }

    pub async fn restart_exited(&mut self) -> Result<()> {
        if !is_running(self.home, Role::Server) || !is_running(self.home, Role::Agent) {
            self.start(None, StartMode::Automatic).await?;
        }
        Ok(())
    }

    async fn start_server(&mut self) -> Result<Login> {
        if !is_running(self.home, Role::Server) {
            let previous_address = Login::load(self.home)?
                .and_then(|login| login.hub.url.socket_addrs(|| None).ok()?.pop());
            let requested_address = self
                .listen_address
                .filter(|address| address.port() != 0 || previous_address.is_none());
            let address = match requested_address.or(previous_address) {
                Some(address) => address.to_string(),
                None if self.home.is_standard() => DEFAULT_LISTEN_ADDRESS.to_owned(),
                // Homes that all preferred one port would find each other's Hubs after a restart.
                None => ANY_PORT_ADDRESS.to_owned(),
            };
            match self.spawn_server(&address).await {
                Err(error) if error.code == Code::AddressInUse && requested_address.is_none() => {
                    self.spawn_server(ANY_PORT_ADDRESS).await?;
                }
                result => result?,
            }
        }
        Login::load(self.home)?.ok_or_else(|| {
            Error::new(Code::NotSignedIn, "this home has no login for its Hub")
                .with_hint("Run `ara server login`")
        })
    }

    /// Starts the Hub, and waits until it listens on `address`.
    async fn spawn_server(&mut self, address: &str) -> Result<()> {
        let child = self.spawn_daemon(Role::Server, &["server", "--listen", address])?;
        read_startup_result(child).await
    }

    /// Starts the agent if it is not running, and waits until it has connected or been rejected.
    async fn start_agent(&mut self) -> Result<()> {
        let mut child = None;
        if !is_running(self.home, Role::Agent) {
            child = Some(self.spawn_daemon(Role::Agent, &["agent", "run"])?);
        }
        let deadline = Instant::now() + START_TIMEOUT;
        loop {
            let status = AgentStatus::read(self.home);
            if let Some(exited) = child.take_if(|child| !matches!(child.try_wait(), Ok(None))) {
                return read_startup_result(exited).await;
            }
            let is_starting = matches!(
                status.state,
                AgentState::Stopped | AgentState::Connecting | AgentState::Offline
            );
            if !is_starting || Instant::now() > deadline {
                return status.error.map_or(Ok(()), Err);
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }

    fn spawn_daemon(&mut self, role: Role, arguments: &[&str]) -> Result<Child> {
        let mut command = Command::new(get_executable_path()?);
        command
            .args(arguments)
            .args(["--daemon", "--json"])
            .current_dir("/")
            .env_remove("ARA_TOKEN")
            .stdin(Stdio::null())
            .stdout(Stdio::piped())
            .stderr(Stdio::null());
        if !self.home.is_standard() {
            command.env("ARA_HOME", self.home.root());
        }
        self.started_roles.push(role);
        command
            .spawn()
            .with_code(Code::Io, format!("cannot start the {role}"))
    }
}

/// Returns whether `home` is signed in to, or enrolled with, a Hub that does not run from it.
pub fn uses_remote_hub(home: &Home) -> Result<bool> {
    let is_enrolled = Settings::find(home)?.is_some_and(|settings| !settings.revoked);
    Ok(match Login::load(home)? {
        Some(login) => !login.own_hub,
        None => is_enrolled,
    })
}

fn remote_hub_error() -> Error {
    let message = "this home belongs to a Hub that runs elsewhere";
    Error::new(Code::AlreadyExists, message).with_hint(
        "Use `ara login` and `ara project add` with that Hub. To leave it, run `ara device revoke` \
         and `ara logout`",
    )
}

/// Returns whether the device must enroll with the local Hub, which last ran at `previous_url`.
/// Fails rather than replace an enrollment with another Hub.
async fn needs_enrollment(
    home: &Home,
    client: &Client,
    previous_url: Option<Url>,
    mode: StartMode,
) -> Result<bool> {
    let devices = client.call(&fleet::ListDevices {}).await?;
    let Some(settings) = Settings::find(home)? else {
        return Ok(true);
    };
    match devices.iter().find(|device| device.id == settings.device) {
        Some(device) => Ok(mode == StartMode::Explicit && device.state == DeviceState::Revoked),
        None if !settings.revoked && Some(settings.hub.url) != previous_url => {
            Err(remote_hub_error())
        }
        None => Ok(true),
    }
}

/// Reads a daemon's first line of output, which reports either its readiness or an error.
async fn read_startup_result(mut child: Child) -> Result<()> {
    let mut first_line = None;
    if let Some(stdout) = child.stdout.take() {
        first_line = BufReader::new(stdout).lines().next_line().await?;
    }
    let Some(first_line) = first_line else {
        return Err(
            Error::new(Code::Internal, "the process exited without any output")
                .with_hint("See the logs directory in Ara's home"),
        );
    };
    let Ok(ErrorResponse { error }) = serde_json::from_str(&first_line) else {
        return Ok(());
    };
    child.wait().await?;
    Err(error)
}

pub fn is_running(home: &Home, role: Role) -> bool {
    LockOwner::find(home, role).is_some()
}

/// Stops `roles` in order, at their owner's request. Returns those that were running.
pub async fn shut_down(home: &Home, roles: &[Role]) -> Result<Vec<Role>> {
    let mut stopped_roles = Vec::new();
    for &role in roles {
        if is_running(home, role) {
            std::fs::write(get_shutdown_marker_path(home), "")?;
            stop_process(home, role).await?;
            stopped_roles.push(role);
        }
    }
    Ok(stopped_roles)
}

/// Identifies the latest [`shut_down`], which distinguishes it from an earlier one and from a
/// crash. Returns `None` once the services have been started again.
pub fn get_last_shutdown(home: &Home) -> Option<FileFingerprint> {
    FileFingerprint::read(&get_shutdown_marker_path(home))
}

fn get_shutdown_marker_path(home: &Home) -> PathBuf {
    home.root().join("run/down")
}

/// Stops the services that were started from another executable than this one.
async fn stop_outdated_processes(home: &Home) -> Result<()> {
    let executable = FileFingerprint::read(&get_executable_path()?);
    for role in [Role::Agent, Role::Server] {
        if LockOwner::find(home, role).is_some_and(|process| process.executable != executable) {
            stop_process(home, role).await?;
        }
    }
    Ok(())
}

async fn stop_process(home: &Home, role: Role) -> Result<()> {
    let Some(process) = LockOwner::find(home, role) else {
        return Ok(());
    };
    for signal in [Signal::TERM, Signal::KILL] {
        process.send_signal(signal);
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline {
            if LockOwner::find(home, role).is_none_or(|current| current.pid != process.pid) {
                return Ok(());
            }
            tokio::time::sleep(POLL_INTERVAL).await;
        }
    }
    let message = format!("the {role}, process {}, did not stop", process.pid);
    Err(Error::new(Code::AlreadyRunning, message).with_hint("Kill the process manually"))
}
