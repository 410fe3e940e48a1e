//! The launcher: a small process that forks once for each job.

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;

use crate::error::{IoContext, Result};
use crate::ipc::{Job, LauncherConfig, channel};
use crate::level::Level;
use crate::os::{self, ForkResult};
use crate::supervisor;
use crate::usage::DiskUsage;

const SEND_RESPONSE: &str = "send the launcher's response";

/// Serves the [`Sandbox`](crate::Sandbox) that started this process, until it closes standard input.
/// The process must be single-threaded.
pub fn run_launcher() -> Result<()> {
    let stdin = io::stdin().as_fd().try_clone_to_owned();
    let control_socket = UnixStream::from(stdin.context("duplicate standard input")?);
    let (config, _) = channel::receive::<LauncherConfig>(&control_socket)
        .context("receive the launcher's configuration")?;
    // Leave the caller's session, so that the supervisors survive a signal to its process group and can clean up.
    rustix::process::setsid().context("create the launcher's session")?;
    reset_signal_dispositions();
    if let Err(error) = os::prepare_launcher(config, &control_socket) {
        return channel::send_failure(&control_socket, &error).context(SEND_RESPONSE);
    }
    channel::send_success(&control_socket, &[]).context(SEND_RESPONSE)?;

    while let Ok(((), mut fds)) = channel::receive(&control_socket) {
        let Some(caller) = fds.pop().map(UnixStream::from) else {
            continue;
        };
        match os::fork(config.level).context("fork the launcher") {
            Ok(ForkResult::Parent) => {}
            Ok(ForkResult::Child) => {
                drop(control_socket);
                let result = run_job(&caller, config.level)
                    .or_else(|error| channel::send_failure(&caller, &error));
                std::process::exit(result.is_err().into());
            }
            Err(error) => {
                let _ = channel::send_failure(&caller, &error);
            }
        }
    }
    Ok(())
}

fn run_job(caller: &UnixStream, level: Level) -> Result<()> {
    let (job, namespaces) = channel::receive::<Job>(caller).context("receive the job")?;
    #[cfg(target_os = "linux")]
    for namespace in &namespaces {
        os::network::enter_namespace(namespace)?;
    }
    drop(namespaces);
    match job {
        Job::Spawn(request) => supervisor::supervise(caller, *request, level),
        Job::MeasureDiskUsage(directories) => {
            channel::send_success(caller, &[]).context(SEND_RESPONSE)?;
            channel::send(caller, &DiskUsage::measure(&directories), &[]).context(SEND_RESPONSE)
        }
        #[cfg(target_os = "linux")]
        Job::VerifyProcessLimit => {
            os::user_namespace::verify_process_limit()?;
            channel::send_success(caller, &[]).context(SEND_RESPONSE)
        }
        #[cfg(target_os = "linux")]
        Job::CreateNetworkNamespace => {
            let fds = os::network::create_namespace()?;
            channel::send_success(caller, &fds.each_ref().map(AsFd::as_fd)).context(SEND_RESPONSE)
        }
        #[cfg(target_os = "linux")]
        Job::Connect(address) => {
            let stream = std::net::TcpStream::connect(address)
                .context("connect to a server in the network namespace")?;
            channel::send_success(caller, &[stream.as_fd()]).context(SEND_RESPONSE)
        }
    }
}

/// Restores the default dispositions, so that commands do not inherit the signals that `nohup` or a shell made
/// the caller ignore. Ignores `SIGCHLD`, so that the kernel reaps the launcher's forks.
#[allow(unsafe_code)]
fn reset_signal_dispositions() {
    // SAFETY: no handler is installed, and no other thread exists.
    unsafe {
        for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM] {
            libc::signal(signal, libc::SIG_DFL);
        }
        libc::signal(libc::SIGCHLD, libc::SIG_IGN);
    }
}
