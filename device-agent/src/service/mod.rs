//! Starts the agent at login: as a LaunchAgent on macOS, and as a systemd user unit on Linux.
//!
//! Both implementations are portable code that writes one file and runs one tool, so both are tested on any system.

mod launchd;
mod systemd;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fs, io};

use ara_proto::{Code, Error, Result};

pub use self::launchd::Launchd;
pub use self::systemd::Systemd;
use crate::config_file;
use crate::error::PathContext;
use crate::executable::get_executable_path;
use crate::home::Home;
use crate::keys::KeyStore;

/// The environment variable that marks a definition written by `ara agent install`. Homebrew's definition has the
/// same file name, and lacks this variable.
const INSTALLER_VARIABLE: &str = "ARA_INSTALLED_BY";

#[derive(Debug, thiserror::Error)]
enum ServiceError {
    #[error("cannot find the user's home directory")]
    NoHomeDirectory,
    #[error("the agent must be installed for a user, not for root")]
    RunningAsRoot,
    #[error("{} starts the agent for every user", .0.display())]
    InstalledSystemWide(PathBuf),
    #[error("{} was not installed by `ara agent install`", .0.display())]
    InstalledByOtherTool(PathBuf),
    #[error("cannot run `{command}`")]
    SpawnTool { command: String, source: io::Error },
    #[error("`{command}` failed: {stderr}")]
    ToolFailed { command: String, stderr: String },
    #[error("launchd has not stopped the agent")]
    StopTimeout,
}

impl From<ServiceError> for Error {
    fn from(cause: ServiceError) -> Self {
        let (code, hint) = match cause {
            ServiceError::NoHomeDirectory => (Code::BadSettings, "Set HOME"),
            ServiceError::RunningAsRoot => (Code::Forbidden, "Run this without sudo"),
            ServiceError::InstalledSystemWide(_) => (
                Code::AlreadyExists,
                "Use `ara agent pause`, or ask this machine's admin",
            ),
            ServiceError::InstalledByOtherTool(_) => (
                Code::AlreadyExists,
                "If Homebrew installed it, use `brew services start|stop ara`",
            ),
            ServiceError::SpawnTool { .. } | ServiceError::ToolFailed { .. } => (
                Code::Io,
                "Run this in your own desktop or login session, or start `ara agent run` another way",
            ),
            ServiceError::StopTimeout => (Code::AlreadyRunning, "Log out and in again"),
        };
        Self::from_error(code, &cause).with_hint(hint)
    }
}

pub struct ServiceDefinition {
    pub executable: PathBuf,
    /// The value of `ARA_HOME`, unless the home is the platform's standard one.
    pub home: Option<PathBuf>,
    /// Options for `ara agent run`. They must not need quoting.
    pub options: Vec<String>,
}

impl ServiceDefinition {
    fn build_arguments(&self) -> Vec<String> {
        let mut arguments = Vec::from(["agent", "run", "--service"].map(str::to_owned));
        arguments.extend_from_slice(&self.options);
        arguments
    }

    fn build_environment(&self) -> Vec<(String, String)> {
        let mut variables = Vec::new();
        if let Some(home) = &self.home {
            variables.push(("ARA_HOME".to_owned(), home.display().to_string()));
        }
        variables.push((INSTALLER_VARIABLE.to_owned(), "ara".to_owned()));
        variables
    }
}

pub trait ServiceManager {
    /// The path of this user's service definition.
    fn definition_path(&self) -> &Path;
    /// The path at which an installer package defines the same service for every user.
    fn system_definition_path(&self) -> PathBuf;
    fn render(&self, definition: &ServiceDefinition) -> Result<String>;
    fn is_loaded(&self) -> bool;
    /// Starts the service at [`Self::definition_path`], immediately and at each login.
    fn load(&self) -> Result<()>;
    fn unload(&self) -> Result<()>;

    fn is_installed(&self) -> bool {
        self.definition_path().exists() || self.system_definition_path().exists()
    }
}

/// Returns this system's service manager, for the current user.
pub fn get_manager() -> Result<Box<dyn ServiceManager>> {
    if cfg!(target_os = "macos") {
        let user_home = dirs::home_dir().ok_or(ServiceError::NoHomeDirectory)?;
        let uid = rustix::process::getuid().as_raw();
        return Ok(Box::new(Launchd::new(
            &user_home,
            uid,
            "/bin/launchctl".into(),
        )));
    }
    let config_directory = dirs::config_dir().ok_or(ServiceError::NoHomeDirectory)?;
    Ok(Box::new(Systemd::new(&config_directory)))
}

/// Installs and starts the service, replacing a previous installation. `options` are for `ara agent run`.
pub fn install(manager: &dyn ServiceManager, home: &Home, options: Vec<String>) -> Result<()> {
    if KeyStore::platform_default() == KeyStore::Keyring && rustix::process::geteuid().is_root() {
        return Err(ServiceError::RunningAsRoot.into());
    }
    let definition = ServiceDefinition {
        executable: get_executable_path()?,
        home: if home.is_standard() {
            None
        } else {
            Some(home.root().to_owned())
        },
        options,
    };
    let content = manager.render(&definition)?;
    uninstall(manager)?;
    let path = manager.definition_path();
    let directory = path.parent().unwrap_or(path);
    fs::create_dir_all(directory).path_context("create", directory)?;
    config_file::write_atomically(path, content.as_bytes())?;
    if let Err(error) = manager.load() {
        let _ = fs::remove_file(path);
        return Err(error);
    }
    Ok(())
}

/// Stops and removes the service. Returns whether it was installed.
pub fn uninstall(manager: &dyn ServiceManager) -> Result<bool> {
    let system_path = manager.system_definition_path();
    if system_path.exists() {
        return Err(ServiceError::InstalledSystemWide(system_path).into());
    }
    let path = manager.definition_path();
    let Ok(content) = fs::read(path) else {
        return Ok(false);
    };
    if !String::from_utf8_lossy(&content).contains(INSTALLER_VARIABLE) {
        return Err(ServiceError::InstalledByOtherTool(path.to_owned()).into());
    }
    manager.unload()?;
    fs::remove_file(path).path_context("remove", path)?;
    Ok(true)
}

fn run_tool(tool: &Path, arguments: &[&str]) -> Result<()> {
    let command = format!("{} {}", tool.display(), arguments.join(" "));
    let error = match Command::new(tool).args(arguments).output() {
        Ok(output) if output.status.success() => return Ok(()),
        Ok(output) => ServiceError::ToolFailed {
            command,
            stderr: String::from_utf8_lossy(&output.stderr).trim().to_owned(),
        },
        Err(source) => ServiceError::SpawnTool { command, source },
    };
    Err(error.into())
}
