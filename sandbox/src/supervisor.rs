//! The supervisor: spawns one confined command, and ensures that none of its processes outlives it.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::ffi::OsStringExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::{Errno, FdFlags};
use rustix::process::{Pid, Signal, WaitOptions};
use rustix::{pty, termios};

use crate::error::{IoContext, Result};
use crate::ipc::{ExitStatus, Limit, Program, SpawnRequest, channel};
use crate::level::Level;
use crate::os;
use crate::policy::Access;

/// The delay between `SIGTERM` and `SIGKILL`.
const TERMINATION_GRACE_PERIOD: Duration = Duration::from_millis(250);
/// How long to wait for the process tree to exit. A process that survives this long is blocked in the kernel.
const KILL_TIMEOUT: Duration = Duration::from_secs(3);
/// How often to check processes whose exit sends no `SIGCHLD` to the supervisor.
const POLL_INTERVAL: Timespec = Timespec {
    tv_sec: 0,
    tv_nsec: 20_000_000,
};
const TERMINAL_SIZE: termios::Winsize = termios::Winsize {
    ws_row: 40,
    ws_col: 120,
    ws_xpixel: 0,
    ws_ypixel: 0,
};

/// Runs the command of `request`. Sends `caller` the command's standard streams, and later its [`ExitStatus`].
pub fn supervise(caller: &UnixStream, mut request: SpawnRequest, level: Level) -> Result<()> {
    let sigchld_pipe = register_sigchld_pipe().context("install the SIGCHLD handler")?;
    let mut confinement = os::Confinement::prepare(&request, level)?;

    let streams = if request.program.tty {
        StandardStreams::open_terminal().context("open a pseudoterminal")?
    } else {
        StandardStreams::open_pipes().context("create the command's pipes")?
    };
    if let Some(path) = &streams.terminal_path {
        request.policy.set_access(path, Access::Write);
    }
    let command = confinement.build_shell_command(&request)?;
    let shell = spawn_shell(command, &request.program, streams.child_ends)
        .path_context("spawn the shell in", &request.program.cwd)?;

    // The sockets are created after the shell's fork, so that no process of the command ever holds one.
    let log_sockets = request.policy.get_logged_root().map(|_| UnixStream::pair());
    let (broker_log_socket, caller_log_socket) = log_sockets
        .transpose()
        .context("create the write log's socket")
        .inspect_err(|_| os::signal_process_tree(shell, Signal::KILL))?
        .unzip();
    let broker = confinement
        .start_broker(&request, broker_log_socket)
        .inspect_err(|_| os::signal_process_tree(shell, Signal::KILL))?;
    // Send errors are ignored: if the caller has died, `ProcessTree::wait` sees its closed socket.
    let _ = channel::send_success(caller, &streams.caller_ends.each_ref().map(AsFd::as_fd));
    if let Some(socket) = caller_log_socket {
        let _ = channel::send_success(caller, &[socket.as_fd()]);
    }
    #[cfg(target_os = "macos")]
    let _ = channel::send(caller, &shell.as_raw_pid(), &[]);
    #[cfg(target_os = "linux")]
    if request.rlimits.is_some() {
        let directories = os::mounts::open_stats_directories()?;
        let _ = channel::send_success(caller, &directories.each_ref().map(AsFd::as_fd));
    }
    drop(streams.caller_ends);

    let tree = ProcessTree {
        shell,
        allow_orphans: request.program.allow_orphans,
        exit_code: None,
        terminating_since: None,
        terminated_orphans: false,
    };
    let status = tree.wait(caller, &sigchld_pipe, broker);
    channel::send(caller, &status, &[]).context("send the exit status")
}

/// Returns a socket that becomes readable when a child process exits.
fn register_sigchld_pipe() -> io::Result<UnixStream> {
    let (reader, writer) = UnixStream::pair()?;
    signal_hook::low_level::pipe::register(libc::SIGCHLD, writer)?;
    Ok(reader)
}

/// Spawns `command` in a new session. That detaches it from the caller's terminal, so a password prompt fails
/// immediately.
#[allow(unsafe_code)]
fn spawn_shell(
    mut command: Command,
    program: &Program,
    [stdin, stdout, stderr]: [OwnedFd; 3],
) -> io::Result<Pid> {
    command
        .arg("-c")
        .arg(&program.script)
        .current_dir(&program.cwd)
        .env_clear()
        .envs(&program.env)
        .stdin(stdin)
        .stdout(stdout)
        .stderr(stderr);
    if program.has_null_stdin {
        command.stdin(Stdio::null());
    }
    let has_terminal = program.tty;
    let start_session = move || {
        rustix::process::setsid()?;
        if has_terminal {
            rustix::process::ioctl_tiocsctty(io::stdin())?;
        }
        Ok(())
    };
    // SAFETY: the supervisor is single-threaded, so its fork may run any code.
    unsafe { command.pre_exec(start_session) };
    Ok(Pid::from_child(&command.spawn()?))
}

/// Both ends of standard input, output and error.
struct StandardStreams {
    caller_ends: [OwnedFd; 3],
    child_ends: [OwnedFd; 3],
    terminal_path: Option<PathBuf>,
}

impl StandardStreams {
    fn open_pipes() -> io::Result<Self> {
        let (stdin_reader, stdin_writer) = io::pipe()?;
        let (stdout_reader, stdout_writer) = io::pipe()?;
        let (stderr_reader, stderr_writer) = io::pipe()?;
        Ok(Self {
            caller_ends: [
                stdin_writer.into(),
                stdout_reader.into(),
                stderr_reader.into(),
            ],
            child_ends: [
                stdin_reader.into(),
                stdout_writer.into(),
                stderr_writer.into(),
            ],
            terminal_path: None,
        })
    }

    fn open_terminal() -> io::Result<Self> {
        let master = pty::openpt(pty::OpenptFlags::RDWR | pty::OpenptFlags::NOCTTY)?;
        rustix::io::fcntl_setfd(&master, FdFlags::CLOEXEC)?;
        pty::grantpt(&master)?;
        pty::unlockpt(&master)?;
        let slave_name = pty::ptsname(&master, Vec::new())?;
        let slave_path = PathBuf::from(OsString::from_vec(slave_name.into()));
        let flags = OFlags::RDWR | OFlags::NOCTTY | OFlags::CLOEXEC;
        let slave = rustix::fs::open(&slave_path, flags, Mode::empty())?;
        termios::tcsetwinsize(&slave, TERMINAL_SIZE)?;
        Ok(Self {
            caller_ends: [master.try_clone()?, master, File::open("/dev/null")?.into()],
            child_ends: [slave.try_clone()?, slave.try_clone()?, slave],
            terminal_path: Some(slave_path),
        })
    }
}

/// The shell and its descendants.
struct ProcessTree {
    shell: Pid,
    allow_orphans: bool,
    exit_code: Option<i32>,
    terminating_since: Option<Instant>,
    terminated_orphans: bool,
}

impl ProcessTree {
    /// Serves `broker` until every process has exited. Terminates the tree if `caller` closes its socket or sends
    /// an exceeded [`Limit`].
    fn wait(
        mut self,
        caller: &UnixStream,
        mut sigchld_pipe: &UnixStream,
        mut broker: Option<os::SyscallBroker>,
    ) -> ExitStatus {
        let mut is_stop_requested = false;
        let all_exited = loop {
            let has_children = self.reap_children();
            if !has_children && !os::has_orphans(self.shell) {
                break true;
            }
            let has_disallowed_orphans = self.exit_code.is_some() && !self.allow_orphans;
            match self.terminating_since.map(|since| since.elapsed()) {
                None if is_stop_requested || has_disallowed_orphans => {
                    self.terminating_since = Some(Instant::now());
                    self.terminated_orphans = !is_stop_requested;
                    os::signal_process_tree(self.shell, Signal::TERM);
                }
                Some(elapsed) if elapsed > KILL_TIMEOUT => break false,
                Some(elapsed) if elapsed > TERMINATION_GRACE_PERIOD => {
                    os::signal_process_tree(self.shell, Signal::KILL);
                }
                _ => {}
            }

            let mut poll_fds = vec![PollFd::new(sigchld_pipe, PollFlags::IN)];
            if let Some(broker) = &broker {
                poll_fds.push(PollFd::new(broker, PollFlags::IN));
            }
            // A closed socket is always readable, so `caller` is polled only until it requests a stop.
            if !is_stop_requested {
                poll_fds.push(PollFd::new(caller, PollFlags::IN));
            }
            let timeout = if self.terminating_since.is_some() || !has_children {
                Some(&POLL_INTERVAL)
            } else {
                None
            };
            if poll(&mut poll_fds, timeout).is_err() {
                continue;
            }
            let events: Vec<_> = poll_fds.iter().map(PollFd::revents).collect();
            if !is_stop_requested && events.last().is_some_and(|flags| !flags.is_empty()) {
                is_stop_requested = true;
                if channel::receive::<Limit>(caller).is_ok() {
                    os::signal_process_tree(self.shell, Signal::KILL);
                }
            }
            if let Some(broker) = &mut broker
                && events[1].contains(PollFlags::IN)
            {
                broker.handle_notification();
            }
            if !events[0].is_empty() {
                let _ = sigchld_pipe.read(&mut [0; 256]);
            }
        };
        ExitStatus {
            code: self.exit_code,
            all_exited,
            terminated_orphans: self.terminated_orphans,
            exceeded_limit: None,
        }
    }

    /// Reaps the children that have exited. Returns whether any child remains.
    fn reap_children(&mut self) -> bool {
        loop {
            match rustix::process::wait(WaitOptions::NOHANG) {
                Ok(Some((pid, status))) if pid == self.shell => {
                    let signal_code = status.terminating_signal().map(|signal| 128 + signal);
                    self.exit_code = status.exit_status().or(signal_code);
                }
                Ok(Some(_)) | Err(Errno::INTR) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }
}
