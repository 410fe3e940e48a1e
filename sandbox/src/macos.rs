//! Confinement on macOS: `sandbox-exec` with a [`seatbelt`] profile.

#![allow(unsafe_code)]

use std::collections::BTreeSet;
use std::ffi::{CStr, OsStr};
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::path::{Path, PathBuf};
use std::process::Command;

use rustix::process::{
    Pid, Signal, getpid, kill_process, kill_process_group, test_kill_process_group,
};

use crate::error::{IoContext, Result, SandboxError};
use crate::ipc::{LauncherConfig, SpawnRequest};
use crate::level::Level;
use crate::policy::resolve_symlinks;
use crate::seatbelt;

pub fn get_current_executable() -> io::Result<PathBuf> {
    std::env::current_exe()
}

pub fn prepare_launcher(_config: LauncherConfig, _caller: &UnixStream) -> Result<()> {
    Ok(())
}

pub enum ForkResult {
    Parent,
    Child,
}

pub fn fork(_level: Level) -> io::Result<ForkResult> {
    // SAFETY: the launcher has no other thread that could hold a lock.
    match unsafe { libc::fork() } {
        ..0 => Err(io::Error::last_os_error()),
        0 => Ok(ForkResult::Child),
        _ => Ok(ForkResult::Parent),
    }
}

/// An uninhabited type: Seatbelt checks every system call itself, so macOS needs no broker.
pub enum SyscallBroker {}

impl SyscallBroker {
    pub fn handle_notification(&mut self) {
        match *self {}
    }
}

impl AsFd for SyscallBroker {
    fn as_fd(&self) -> BorrowedFd<'_> {
        match *self {}
    }
}

pub struct Confinement;

impl Confinement {
    pub fn prepare(_request: &SpawnRequest, _level: Level) -> Result<Self> {
        Ok(Self)
    }

    /// Returns a command that runs a shell under the Seatbelt profile of `request`.
    pub fn build_shell_command(&mut self, request: &SpawnRequest) -> Result<Command> {
        let names = [
            libc::_CS_DARWIN_USER_TEMP_DIR,
            libc::_CS_DARWIN_USER_CACHE_DIR,
        ];
        let user_directories: Vec<_> = names.into_iter().filter_map(get_user_directory).collect();
        let mut command = Command::new("/usr/bin/sandbox-exec");
        command
            .args(seatbelt::build_arguments(
                &request.policy,
                &request.ports,
                &user_directories,
            ))
            .arg("--")
            .arg(request.program.get_shell());
        Ok(command)
    }

    pub fn start_broker(
        self,
        _request: &SpawnRequest,
        _log_socket: Option<UnixStream>,
    ) -> Result<Option<SyscallBroker>> {
        Ok(None)
    }
}

fn get_user_directory(confstr_name: libc::c_int) -> Option<PathBuf> {
    let mut buffer = [0_u8; libc::PATH_MAX as usize];
    // SAFETY: the length argument is the length of `buffer`.
    unsafe { libc::confstr(confstr_name, buffer.as_mut_ptr().cast(), buffer.len()) };
    let path = CStr::from_bytes_until_nul(&buffer).ok()?;
    if path.is_empty() {
        return None;
    }
    Some(resolve_symlinks(Path::new(OsStr::from_bytes(
        path.to_bytes(),
    ))))
}

/// Returns whether the process group of `shell` has members. macOS reparents orphans to launchd, so the group is
/// the only way to find them.
pub fn has_orphans(shell: Pid) -> bool {
    test_kill_process_group(shell).is_ok()
}

pub fn signal_process_tree(shell: Pid, signal: Signal) {
    let mut pids = list_pids(libc::proc_listpgrppids, shell);
    pids.extend(list_pids(libc::proc_listchildpids, getpid()));
    let mut index = 0;
    while let Some(&parent) = pids.get(index) {
        for child in list_pids(libc::proc_listchildpids, parent) {
            if !pids.contains(&child) {
                pids.push(child);
            }
        }
        index += 1;
    }
    let _ = kill_process_group(shell, signal);
    for pid in pids {
        let _ = kill_process(pid, signal);
    }
}

type ListPidsFn = unsafe extern "C" fn(libc::pid_t, *mut libc::c_void, libc::c_int) -> libc::c_int;

fn list_pids(list_function: ListPidsFn, pid: Pid) -> Vec<Pid> {
    let mut buffer = [0; 4096];
    // SAFETY: the size argument is the size of `buffer` in bytes.
    unsafe {
        list_function(
            pid.as_raw_pid(),
            buffer.as_mut_ptr().cast(),
            size_of_val(&buffer) as libc::c_int,
        )
    };
    buffer.into_iter().map_while(Pid::from_raw).collect()
}

/// Lists the TCP ports on which any user's process listens.
pub fn list_listening_ports() -> Result<BTreeSet<u16>> {
    let output = Command::new("/usr/sbin/netstat")
        .args(["-an", "-p", "tcp"])
        .output()
        .context("run netstat")?;
    if !output.status.success() {
        return Err(SandboxError::Netstat(output.status));
    }
    Ok(seatbelt::parse_netstat_ports(&String::from_utf8_lossy(
        &output.stdout,
    )))
}

/// Lists the TCP ports on which members of `process_groups` listen.
pub fn list_process_group_ports(process_groups: &[Pid]) -> Result<BTreeSet<u16>> {
    if process_groups.is_empty() {
        return Ok(BTreeSet::new());
    }
    let group_ids: Vec<_> = process_groups
        .iter()
        .map(|group| group.as_raw_pid().to_string())
        .collect();
    let output = Command::new("/usr/sbin/lsof")
        .args(["-nP", "-Fn", "-a", "-iTCP", "-sTCP:LISTEN", "-g"])
        .arg(group_ids.join(","))
        .output()
        .context("run lsof")?;
    Ok(seatbelt::parse_lsof_ports(&String::from_utf8_lossy(
        &output.stdout,
    )))
}
