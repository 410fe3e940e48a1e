//! A client that is ready to start, with the servers that receive its tool calls.

use std::ffi::OsString;
use std::fs::Permissions;
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::process::{ExitStatus, Output, Stdio};
use std::time::Duration;

use ara_proto::{Code, Error, Result};
use rustix::process::{Pid, Signal, kill_process};

use tempfile::TempDir;
use tokio::process::Command;
use tokio::signal::unix::{SignalKind, signal};
use tokio::task::JoinSet;

const PROBE_TIMEOUT: Duration = Duration::from_secs(60);

pub struct LaunchOptions {
    /// The user's arguments for the client.
    pub arguments: Vec<OsString>,
    /// A directory that no confined command can reach, for the adapter's files.
    pub private_directory: PathBuf,
    /// The `ara` executable, which also acts as the clients' hooks.
    pub executable: PathBuf,
}

/// Dropping this stops the servers, and deletes the directories.
pub struct Launch {
    pub(crate) command: Command,
    pub(crate) _servers: JoinSet<()>,
    pub(crate) _directories: Vec<TempDir>,
}

impl Launch {
    /// Runs the client on this process's terminal until it exits.
    pub async fn run_client(mut self) -> Result<ExitStatus> {
        // The terminal sends these two to the client as well, which decides what they mean.
        let _interrupts = signal(SignalKind::interrupt())?;
        let _quits = signal(SignalKind::quit())?;
        let mut terminations = signal(SignalKind::terminate())?;
        let mut hangups = signal(SignalKind::hangup())?;
        bypass_proxy_for_loopback(&mut self.command);
        let spawned = self.command.spawn();
        let mut child = spawned.map_err(|cause| spawn_error(&self.command, &cause))?;
        loop {
            let forwarded = tokio::select! {
                status = child.wait() => return Ok(status?),
                _ = terminations.recv() => Signal::TERM,
                _ = hangups.recv() => Signal::HUP,
            };
            if let Some(pid) = child.id().and_then(|id| Pid::from_raw(id.cast_signed())) {
                // This fails only if the client has just exited.
                let _ = kill_process(pid, forwarded);
            }
        }
    }
}

/// Keeps the client from sending its requests to the adapter through the user's proxy.
fn bypass_proxy_for_loopback(command: &mut Command) {
    const NAMES: [&str; 2] = ["no_proxy", "NO_PROXY"];
    let hosts = match NAMES.iter().find_map(|name| std::env::var(name).ok()) {
        Some(hosts) if hosts == "*" => return,
        Some(hosts) if !hosts.is_empty() => format!("{hosts},127.0.0.1"),
        _ => "127.0.0.1".to_owned(),
    };
    command.envs(NAMES.map(|name| (name, &hosts)));
}

/// Creates a directory for sockets, whose paths must be shorter than Ara's home may allow.
pub(crate) fn create_socket_directory() -> std::io::Result<TempDir> {
    tempfile::Builder::new()
        .prefix("ara-")
        .permissions(Permissions::from_mode(0o700))
        .tempdir_in("/tmp")
}

/// Runs `command`, which asks a client about itself, and returns its output.
pub(crate) async fn probe_client(command: &mut Command) -> Result<Output> {
    let output = command.stdin(Stdio::null()).kill_on_drop(true).output();
    match tokio::time::timeout(PROBE_TIMEOUT, output).await {
        Ok(output) => output.map_err(|cause| spawn_error(command, &cause)),
        Err(elapsed) => Err(spawn_error(command, &elapsed)),
    }
}

fn spawn_error(command: &Command, cause: &dyn std::error::Error) -> Error {
    let program = command.as_std().get_program().display();
    Error::from_cause(Code::Io, format!("cannot run `{program}`"), cause).with_hint(format!(
        "Install `{program}`, and check that it is on `PATH`"
    ))
}

/// Returns the error for a client that would run tools outside Ara because of `reason`.
pub(crate) fn unconfined_error(reason: impl std::fmt::Display) -> Error {
    let message = format!("the client was not started, since it would not be confined: {reason}");
    Error::new(Code::SandboxUnavailable, message)
}

/// Fails if `arguments` has one of `options`, alone or as `OPTION=VALUE`.
pub(crate) fn reject_options(arguments: &[OsString], options: &[&str]) -> Result<()> {
    for argument in arguments.iter().take_while(|argument| *argument != "--") {
        let argument = argument.to_string_lossy();
        let name = argument.split('=').next().unwrap_or_default();
        if options.contains(&name) {
            return Err(unconfined_error(format!("`{name}` runs tools outside Ara"))
                .with_hint(format!("Omit `{name}`")));
        }
    }
    Ok(())
}
