//! Confinement on Linux.
//!
//! Landlock restricts which paths can be read and written, and seccomp blocks the system calls that would bypass
//! it. Landlock rules only add rights, and do not cover modes, owners or timestamps. Read-only [`mounts`] enforce
//! the rest or, without namespaces, a [`SyscallBroker`] does. The broker also protects paths by name.

#![allow(unsafe_code)]

mod landlock;
pub mod mounts;
pub mod network;
mod process_tree;
mod seccomp;
mod syscall_broker;
pub mod user_namespace;

use std::collections::BTreeMap;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::fs::{CWD, Mode, OFlags, ResolveFlags, openat2};
use rustix::process::{Resource, Rlimit};
use rustix::thread::{CapabilitySet, UnshareFlags};

use self::landlock::Subject;
pub use self::process_tree::{has_orphans, signal_process_tree};
pub use self::syscall_broker::SyscallBroker;
use self::syscall_broker::file_operations::FileOperations;
use self::syscall_broker::protection::Protection;
use self::syscall_broker::write_logger::WriteLogger;
use self::user_namespace::{UserIds, drop_privileges};
use crate::error::{IoContext, Result, SandboxError};
use crate::ipc::{LauncherConfig, SpawnRequest, channel};
use crate::level::Level;
use crate::policy::{Access, Policy};
use crate::usage::list_readable_entries;

/// Returns a path to the running executable that stays valid if an upgrade replaces the file.
pub fn get_current_executable() -> io::Result<PathBuf> {
    Ok("/proc/self/exe".into())
}

/// Applies the restrictions that all commands share to the launcher. If the sandbox is isolated, `caller` must
/// call [`map_launcher_ids`] concurrently.
pub fn prepare_launcher(config: LauncherConfig, caller: &UnixStream) -> Result<()> {
    // Landlock version 2 allows moving files between directories, and version 3 restricts truncation.
    let required = if config.level == Level::Namespaces {
        2
    } else {
        3
    };
    let actual = landlock::get_abi_version();
    if actual < required {
        return Err(SandboxError::LandlockVersion { required, actual });
    }
    if config.level == Level::Namespaces {
        enter_user_namespace(config, caller)?;
        unshare(UnshareFlags::NEWIPC).context("create an IPC namespace")?;
    }
    // A core dump would write a command's secrets to disk.
    let zero_limit = Rlimit {
        current: Some(0),
        maximum: Some(0),
    };
    rustix::process::setrlimit(Resource::Core, zero_limit).context("disable core dumps")?;
    seccomp::install_base_filter()
}

/// Moves the launcher to a new user namespace, unless it is not isolated and can already create other namespaces.
fn enter_user_namespace(config: LauncherConfig, caller: &UnixStream) -> Result<()> {
    if config.is_isolated {
        unshare(UnshareFlags::NEWUSER).context("create a user namespace")?;
        channel::send_success(caller, &[]).context("request the launcher's id mappings")?;
        channel::receive_response::<0>(caller)?;
        return Ok(());
    }
    let capabilities =
        rustix::thread::capabilities(None).context("read the launcher's capabilities")?;
    if !capabilities.effective.contains(CapabilitySet::SYS_ADMIN) {
        let ids = UserIds::get_effective();
        unshare(UnshareFlags::NEWUSER).context("create a user namespace")?;
        user_namespace::write_id_maps(Path::new("/proc/self"), ids)?;
    }
    Ok(())
}

/// Writes the id mappings of an isolated launcher's user namespace, which only a process outside it can do.
pub fn map_launcher_ids(pid: u32, launcher: &UnixStream) -> Result<()> {
    channel::receive_response::<0>(launcher)?;
    let proc_directory = Path::new("/proc").join(pid.to_string());
    user_namespace::write_id_maps(&proc_directory, UserIds::get_effective())?;
    channel::send_success(launcher, &[]).context("confirm the launcher's id mappings")
}

fn unshare(namespaces: UnshareFlags) -> io::Result<()> {
    // SAFETY: only unsharing the file descriptor table is unsafe, and no caller passes that flag.
    Ok(unsafe { rustix::thread::unshare_unsafe(namespaces) }?)
}

pub enum ForkResult {
    Parent,
    Child,
}

/// Forks the launcher. With namespaces, the child is PID 1 of a new PID namespace, so no descendant outlives it.
pub fn fork(level: Level) -> io::Result<ForkResult> {
    let mut flags = libc::SIGCHLD;
    if level == Level::Namespaces {
        flags |= libc::CLONE_NEWPID;
    }
    // SAFETY: `clone` without a stack is `fork`, and the launcher has no other thread that could hold a lock.
    let result = unsafe { libc::syscall(libc::SYS_clone, flags as libc::c_long, 0, 0, 0, 0) };
    match check_syscall_result(result)? {
        0 => Ok(ForkResult::Child),
        _ => Ok(ForkResult::Parent),
    }
}

/// Converts the negative result of a system call to the error in `errno`.
fn check_syscall_result(result: impl Into<i64>) -> io::Result<i64> {
    match result.into() {
        ..0 => Err(io::Error::last_os_error()),
        value => Ok(value),
    }
}

/// The state that a supervisor needs to confine its command.
pub struct Confinement {
    level: Level,
    protection: Option<Protection>,
    /// The socket on which the shell sends its seccomp listener, if it needs a [`SyscallBroker`].
    listener_receiver: Option<UnixStream>,
}

impl Confinement {
    /// Prepares the supervisor process itself, including its mounts.
    pub fn prepare(request: &SpawnRequest, level: Level) -> Result<Self> {
        let protection = match &request.policy.protected_paths {
            Some(protected_paths) => Some(Protection::new(protected_paths)?),
            None => None,
        };
        if request.rlimits.is_some() {
            user_namespace::set_oom_score()?;
        }
        if level == Level::Namespaces {
            mounts::set_up_mounts(&request.policy)?;
        } else {
            rustix::process::set_child_subreaper(Some(rustix::process::getpid()))
                .context("make the supervisor a subreaper")?;
        }
        Ok(Self {
            level,
            protection,
            listener_receiver: None,
        })
    }

    /// Returns a command for a shell that confines itself before `exec`.
    pub fn build_shell_command(&mut self, request: &SpawnRequest) -> Result<Command> {
        let mut ruleset = Some(landlock::build_ruleset(
            request,
            self.level,
            Subject::Command,
        )?);
        if request.policy.needs_file_broker() {
            // Restrict the supervisor before it forks: Landlock lets a process inspect only nested domains.
            landlock::build_ruleset(request, self.level, Subject::Supervisor)?.restrict_self()?;
        }
        let filters = seccomp::CommandFilters::compile(request, self.level)?;
        let mut listener_sender = None;
        if filters.needs_broker() {
            let (receiver, sender) =
                UnixStream::pair().context("create the syscall broker's socket")?;
            self.listener_receiver = Some(receiver);
            listener_sender = Some(sender);
        }
        let rlimits = request.rlimits;
        let confine_self = move || {
            drop_privileges(rlimits, CapabilitySet::empty())?;
            if let Some(ruleset) = ruleset.take() {
                ruleset.restrict_self().map_err(io::Error::other)?;
            }
            if let Some(listener) = filters.install()?
                && let Some(sender) = &listener_sender
            {
                channel::send_success(sender, &[listener.as_fd()])?;
            }
            Ok(())
        };
        let shell = request.program.get_shell();
        let mut command = Command::new(shell);
        command.arg0(shell.file_name().unwrap_or_default());
        // SAFETY: the supervisor is single-threaded, so its fork may run any code.
        unsafe { command.pre_exec(confine_self) };
        Ok(command)
    }

    /// Returns the broker of the spawned shell, if it needs one. It logs writes to `log_socket`.
    pub fn start_broker(
        self,
        request: &SpawnRequest,
        log_socket: Option<UnixStream>,
    ) -> Result<Option<SyscallBroker<'_>>> {
        let Some(receiver) = self.listener_receiver else {
            return Ok(None);
        };
        let [listener] = channel::receive_response(&receiver)?;
        let mut file_operations = None;
        if request.policy.needs_file_broker() {
            drop_privileges(
                request.rlimits,
                CapabilitySet::KILL | CapabilitySet::SYS_PTRACE,
            )
            .context("drop the supervisor's privileges")?;
            let logger = match request.policy.get_logged_root().zip(log_socket) {
                Some((root, socket)) => WriteLogger::new(root.to_owned(), socket),
                None => WriteLogger::default(),
            };
            file_operations = Some(FileOperations {
                protection: self.protection,
                logger,
            });
        }
        Ok(Some(SyscallBroker::new(
            listener,
            request,
            self.level,
            file_operations,
        )))
    }
}

/// Opens a policy's `path` with `O_PATH`. Returns `None` if it is missing or contains a symbolic link, which must
/// have been created after the policy was built.
fn open_without_symlinks(path: &Path) -> Option<OwnedFd> {
    let flags = OFlags::PATH | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    openat2(CWD, path, flags, Mode::empty(), ResolveFlags::NO_SYMLINKS).ok()
}

/// Returns the rules of `policy`, with a rule for `/` replaced by one for each top-level entry. The kernel's
/// pseudo file systems are excluded, because root could read the raw disk through them.
fn expand_root_rule(policy: &Policy) -> BTreeMap<PathBuf, Access> {
    let mut rules: BTreeMap<_, _> = policy
        .list_rules()
        .map(|(path, access)| (path.to_owned(), access))
        .collect();
    let root = Path::new("/");
    if let Some(access) = rules.remove(root) {
        for entry in list_readable_entries(root) {
            let is_pseudo_file_system =
                matches!(entry.file_name().to_str(), Some("dev" | "proc" | "sys"));
            if !is_pseudo_file_system
                && entry
                    .file_type()
                    .is_ok_and(|file_type| !file_type.is_symlink())
            {
                rules.entry(entry.path()).or_insert(access);
            }
        }
    }
    rules
}
