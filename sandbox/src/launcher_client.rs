//! The caller's handle to the launcher process.

use std::env;
use std::fs::File;
use std::io;
use std::net::Shutdown;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};

use parking_lot::Mutex;

use crate::error::{IoContext, Result};
use crate::ipc::{Job, LauncherConfig, channel};
use crate::os;

/// A running launcher. Dropping this handle shuts the launcher down.
pub struct LauncherClient {
    config: LauncherConfig,
    control_socket: UnixStream,
    process: Mutex<Child>,
    /// A fork that was requested while the previous job ran, so that the next job does not wait for one.
    spare_fork: Mutex<Option<UnixStream>>,
}

impl LauncherClient {
    /// Starts this executable with `args`, and waits until it is ready. The launcher and its forks inherit
    /// `lock_file`.
    pub fn start(config: LauncherConfig, args: &[&str], lock_file: Option<&File>) -> Result<Self> {
        let (control_socket, process) =
            spawn_launcher(args, lock_file).context("spawn the launcher")?;
        let client = Self {
            config,
            control_socket,
            process: Mutex::new(process),
            spare_fork: Mutex::new(None),
        };
        channel::send(&client.control_socket, &config, &[]).context("configure the launcher")?;
        #[cfg(target_os = "linux")]
        if config.is_isolated {
            os::map_launcher_ids(client.process.lock().id(), &client.control_socket)?;
        }
        channel::receive_response::<0>(&client.control_socket)?;
        Ok(client)
    }

    pub fn config(&self) -> LauncherConfig {
        self.config
    }

    pub fn is_alive(&self) -> bool {
        matches!(self.process.lock().try_wait(), Ok(None))
    }

    /// Starts `job` in a fork of the launcher, inside `network_namespace` if given. Returns the socket to that
    /// fork and the file descriptors of its response.
    pub fn start_job<const FD_COUNT: usize>(
        &self,
        job: &Job,
        network_namespace: Option<BorrowedFd>,
    ) -> Result<(UnixStream, [OwnedFd; FD_COUNT])> {
        let fork = self
            .send_job(job, network_namespace.as_slice())
            .context("send a job to the launcher")?;
        let fds = channel::receive_response(&fork)?;
        let mut spare_fork = self.spare_fork.lock();
        if spare_fork.is_none() {
            *spare_fork = self.request_fork().ok();
        }
        Ok((fork, fds))
    }

    fn send_job(&self, job: &Job, fds: &[BorrowedFd]) -> io::Result<UnixStream> {
        let spare_fork = self.spare_fork.lock().take();
        if let Some(fork) = spare_fork
            && channel::send(&fork, job, fds).is_ok()
        {
            return Ok(fork);
        }
        let fork = self.request_fork()?;
        channel::send(&fork, job, fds)?;
        Ok(fork)
    }

    /// Asks the launcher to fork. The fork waits for a job on the returned socket.
    fn request_fork(&self) -> io::Result<UnixStream> {
        let (caller_end, fork_end) = UnixStream::pair()?;
        // The lock serializes writes to `control_socket`.
        let _guard = self.process.lock();
        channel::send(&self.control_socket, &(), &[fork_end.as_fd()])?;
        Ok(caller_end)
    }
}

impl Drop for LauncherClient {
    fn drop(&mut self) {
        let _ = self.control_socket.shutdown(Shutdown::Both);
        let _ = self.process.get_mut().wait();
    }
}

fn spawn_launcher(args: &[&str], lock_file: Option<&File>) -> io::Result<(UnixStream, Child)> {
    let (caller_end, launcher_end) = UnixStream::pair()?;
    let stdout = match lock_file {
        Some(file) => Stdio::from(file.try_clone()?),
        None => Stdio::null(),
    };
    let process = Command::new(os::get_current_executable()?)
        .arg0(env::args_os().next().unwrap_or_default())
        .args(args)
        .current_dir("/")
        .stdin(OwnedFd::from(launcher_end))
        .stdout(stdout)
        .spawn()?;
    Ok((caller_end, process))
}
