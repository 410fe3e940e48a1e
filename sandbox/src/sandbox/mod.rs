//! The public entry point: starts the launcher, verifies that it confines commands, and spawns them.

mod self_test;

use std::fs::File;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;

use crate::error::{IoContext, Result};
use crate::ipc::{ExitStatus, Job, LauncherConfig, LoopbackPorts, Program, SpawnRequest, channel};
use crate::launcher_client::LauncherClient;
use crate::level::Level;
use crate::limits::{Limits, MonitoredCommand, ResourceMonitor};
use crate::network::Loopback;
use crate::policy::{Network, Policy};
use crate::write_log::WriteLog;

pub struct SandboxOptions<'a> {
    pub level: Level,
    /// Makes the sandbox isolated. Requires [`Level::Namespaces`].
    pub limits: Option<Limits>,
    /// The arguments that make this executable call [`run_launcher`](crate::run_launcher).
    pub launcher_args: &'a [&'a str],
    /// The directory in which the self-test creates its temporary files.
    pub scratch_directory: &'a Path,
    /// A file that stays open until the last confined process exits, so that a lock on it survives a crash of
    /// the caller.
    pub lock_file: Option<&'a File>,
}

/// A launcher that has passed its self-test.
pub struct Sandbox {
    launcher: Arc<LauncherClient>,
    /// Present if the sandbox is isolated.
    monitor: Option<Arc<ResourceMonitor>>,
}

/// A confined process. If it has a terminal, `stdin` and `stdout` are that terminal and `stderr` is empty.
pub struct Child {
    pub stdin: File,
    pub stdout: File,
    pub stderr: File,
    pub process_tree: ProcessTreeHandle,
    /// Present if the policy has [`WriteLogging::Broker`](crate::WriteLogging::Broker). The command's writes block
    /// until they are answered.
    pub write_log: Option<WriteLog>,
}

/// A handle to a process and its descendants. Dropping it terminates them. Its file descriptor becomes readable
/// when they have exited.
pub struct ProcessTreeHandle {
    supervisor_socket: UnixStream,
    monitored_command: Option<Arc<MonitoredCommand>>,
}

impl ProcessTreeHandle {
    /// Starts terminating the processes, without waiting for them.
    pub fn stop(&self) {
        // This fails only if the supervisor has already exited.
        let _ = self.supervisor_socket.shutdown(Shutdown::Write);
    }

    pub fn wait(&self) -> ExitStatus {
        let mut status = match channel::receive(&self.supervisor_socket) {
            Ok((status, _)) => status,
            Err(_) => ExitStatus {
                code: None,
                all_exited: false,
                terminated_orphans: false,
                exceeded_limit: None,
            },
        };
        if let Some(command) = &self.monitored_command {
            status.exceeded_limit = command.find_exceeded_limit();
        }
        status
    }
}

impl AsFd for ProcessTreeHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.supervisor_socket.as_fd()
    }
}

impl Sandbox {
    /// Starts a launcher and runs the self-test.
    pub fn start(options: SandboxOptions) -> Result<Arc<Self>> {
        let config = LauncherConfig {
            level: options.level,
            is_isolated: options.limits.is_some(),
        };
        let launcher = Arc::new(LauncherClient::start(
            config,
            options.launcher_args,
            options.lock_file,
        )?);
        let monitor = options
            .limits
            .map(|limits| ResourceMonitor::new(limits, Arc::clone(&launcher)));
        let sandbox = Self { launcher, monitor };
        self_test::run_self_test(&sandbox, options.scratch_directory)?;
        if let Some(monitor) = &sandbox.monitor {
            monitor.start_monitoring()?;
        }
        Ok(Arc::new(sandbox))
    }

    pub fn level(&self) -> Level {
        self.launcher.config().level
    }

    pub fn is_alive(&self) -> bool {
        self.launcher.is_alive()
    }

    fn is_isolated(&self) -> bool {
        self.monitor.is_some()
    }

    /// Creates a loopback network for a group of commands to share.
    pub fn open_loopback(&self) -> Result<Arc<Loopback>> {
        Loopback::open(&self.launcher)
    }

    pub fn spawn(
        &self,
        mut program: Program,
        policy: &Policy,
        loopback: &Loopback,
    ) -> Result<Child> {
        let uses_host_network = policy.network == Network::Any && !self.is_isolated();
        let mut ports = LoopbackPorts::default();
        let mut network_namespace = None;
        if !uses_host_network {
            ports = loopback.configure_proxy(policy, &mut program.env)?;
            network_namespace = loopback.namespace_fd();
        }
        let limits = match &self.monitor {
            Some(monitor) => Some(monitor.compute_command_limits()?),
            None => None,
        };
        let job = Job::Spawn(Box::new(SpawnRequest {
            program,
            policy: policy.clone(),
            ports,
            rlimits: limits.map(|limits| limits.rlimits),
        }));
        let (supervisor_socket, streams) = self.launcher.start_job(&job, network_namespace)?;
        let mut write_log = None;
        if policy.get_logged_root().is_some() {
            let [socket] = channel::receive_response(&supervisor_socket)?;
            write_log = Some(WriteLog::new(socket.into()).context("open the write log")?);
        }
        #[cfg(target_os = "macos")]
        loopback.register_process_group(&supervisor_socket)?;
        let mut monitored_command = None;
        if let Some(monitor) = &self.monitor
            && let Some(limits) = limits
        {
            monitored_command = Some(monitor.register_command(&supervisor_socket, limits)?);
        }
        let [stdin, stdout, stderr] = streams.map(File::from);
        Ok(Child {
            stdin,
            stdout,
            stderr,
            write_log,
            process_tree: ProcessTreeHandle {
                supervisor_socket,
                monitored_command,
            },
        })
    }
}
