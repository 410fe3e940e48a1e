//! Handles the system calls that Landlock cannot check, through seccomp user notifications. Without namespaces,
//! those are the calls that read-only mounts and the namespaces would restrict. For a command with
//! [`ProtectedPaths`](crate::ProtectedPaths) or a write log, they include every call that modifies a file.
//!
//! A command could change a path between its check and its use, so the broker never lets such a call continue. It
//! opens the file itself, checks the file's real path, and performs the operation on the command's behalf.
//!
//! Errors here are plain `errno` values, because they become the result of the command's system call.

pub mod file_operations;
pub mod metadata;
mod notification;
mod path_resolution;
pub mod protection;
pub mod write_logger;

use std::io;
use std::net::{Ipv4Addr, TcpStream};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::sync::Arc;

use libc::{c_int, c_long};
use rustix::fs::OFlags;
use rustix::io::Errno;
use rustix::process::{Pid, getpgid};

use self::file_operations::FileOperations;
use self::metadata::MetadataChange;
use self::notification::{Notification, Response};
use self::path_resolution::get_real_path;
use super::process_tree;
use crate::ipc::SpawnRequest;
use crate::level::Level;
use crate::policy::Access;

/// The system calls that the broker handles at [`Level::Landlock`].
pub const SYSCALLS_WITHOUT_NAMESPACES: &[c_long] = &[
    #[cfg(target_arch = "x86_64")]
    libc::SYS_chown,
    #[cfg(target_arch = "x86_64")]
    libc::SYS_lchown,
    libc::SYS_fchown,
    libc::SYS_fchownat,
    libc::SYS_utimensat,
    libc::SYS_connect,
    libc::SYS_kill,
    libc::SYS_tkill,
    libc::SYS_tgkill,
    libc::SYS_rt_sigqueueinfo,
    libc::SYS_rt_tgsigqueueinfo,
];

pub struct SyscallBroker<'a> {
    listener: Arc<OwnedFd>,
    request: &'a SpawnRequest,
    level: Level,
    file_operations: Option<FileOperations>,
}

impl<'a> SyscallBroker<'a> {
    pub fn new(
        listener: OwnedFd,
        request: &'a SpawnRequest,
        level: Level,
        file_operations: Option<FileOperations>,
    ) -> Self {
        notification::enable_sync_wakeup(&listener);
        Self {
            listener: Arc::new(listener),
            request,
            level,
            file_operations,
        }
    }

    /// Receives one pending notification and responds to it.
    pub fn handle_notification(&mut self) {
        if let Ok(notification) = Notification::receive(&self.listener) {
            notification.respond(self.handle_syscall(&notification));
        }
    }

    fn handle_syscall(&mut self, notification: &Notification) -> io::Result<Response> {
        let args = notification.arguments();
        let fd = args[0] as c_int;
        if let Some((file, change)) = MetadataChange::parse(notification)? {
            self.change_metadata(&file, &change)?;
            return Ok(Response::Success);
        }
        match notification.syscall_number() {
            libc::SYS_connect => self.connect_to_proxy(notification, fd, args[1]),
            // The remaining system calls of that list send signals.
            syscall if SYSCALLS_WITHOUT_NAMESPACES.contains(&syscall) => {
                check_signal_target(args[0] as i32)
            }
            _ => match &mut self.file_operations {
                Some(file_operations) => file_operations.execute(notification),
                None => Err(Errno::NOSYS.into()),
            },
        }
    }

    fn change_metadata(&mut self, file: &OwnedFd, change: &MetadataChange) -> io::Result<()> {
        let path = get_real_path(file)?;
        // A pipe or a socket has no absolute path. With namespaces, read-only mounts enforce the policy's rules.
        if self.level == Level::Landlock
            && path.is_absolute()
            && self.request.policy.get_access(&path) != Access::Write
        {
            return Err(Errno::ACCESS.into());
        }
        match &mut self.file_operations {
            Some(file_operations) => file_operations.change_metadata(file, change),
            None => change.apply_to(file),
        }
    }

    /// If the command connects to the proxy, replaces `socket_fd` with a socket that the broker has connected.
    /// Landlock can filter ports but not hosts, so it denies every TCP connection that the command makes itself.
    fn connect_to_proxy(
        &self,
        notification: &Notification,
        socket_fd: c_int,
        sockaddr_address: u64,
    ) -> io::Result<Response> {
        let Some(port) = self.request.ports.proxy else {
            return Ok(Response::Continue);
        };
        let family = (libc::AF_INET as u16).to_ne_bytes();
        let proxy_sockaddr = [
            &family[..],
            &port.to_be_bytes(),
            &Ipv4Addr::LOCALHOST.octets(),
        ]
        .concat();
        if notification.read_memory::<8>(sockaddr_address)?[..] != proxy_sockaddr {
            return Ok(Response::Continue);
        }
        let raw_flags = notification.read_octal_field(&format!("fdinfo/{socket_fd}"), "flags:")?;
        let flags = OFlags::from_bits_retain(raw_flags);
        let stream = TcpStream::connect((Ipv4Addr::LOCALHOST, port))?;
        stream.set_nonblocking(flags.contains(OFlags::NONBLOCK))?;
        notification.inject_fd(stream.into(), Some(socket_fd), flags)?;
        Ok(Response::Success)
    }
}

impl AsFd for SyscallBroker<'_> {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.listener.as_fd()
    }
}

/// Allows a signal only to the command's own processes. `target` is as for `kill`: a process id, the sender's group
/// (0), all processes (-1) or a negated group id.
fn check_signal_target(target: i32) -> io::Result<Response> {
    let Some(pid) = target.checked_abs().and_then(Pid::from_raw) else {
        return Ok(Response::Continue);
    };
    let belongs_to_command = if target > 0 {
        process_tree::is_descendant(pid)
    } else {
        process_tree::list_descendants().any(|member| getpgid(Some(member)) == Ok(pid))
    };
    if !belongs_to_command {
        // As in a PID namespace, other processes appear not to exist.
        return Err(Errno::SRCH.into());
    }
    Ok(Response::Continue)
}
