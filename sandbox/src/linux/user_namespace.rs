//! User ids, capabilities and resource limits, which separate an isolated sandbox from the host's other tenants.
//!
//! Each isolated sandbox has a user namespace, in which the kernel counts processes against `RLIMIT_NPROC`. Root is
//! exempt from that limit, so root's commands run as [`SANDBOX_UID`], with root's file-access capabilities for the
//! paths that their policy allows.

use std::path::Path;
use std::{fs, io, thread};

use rustix::io::Errno;
use rustix::process::{Resource, Rlimit, Uid, getegid, geteuid, getrlimit, setrlimit};
use rustix::thread::{CapabilitiesSecureBits, CapabilitySet, CapabilitySets};

use crate::error::{IoContext, Result, SelfTestError};
use crate::ipc::Rlimits;

/// The user `nobody`.
const SANDBOX_UID: u32 = 65534;

#[derive(Clone, Copy)]
pub struct UserIds {
    uid: u32,
    gid: u32,
}

impl UserIds {
    pub fn get_effective() -> Self {
        Self {
            uid: geteuid().as_raw(),
            gid: getegid().as_raw(),
        }
    }
}

/// Maps `uid` and `gid` to themselves in the new user namespace of the process at `proc_directory`.
pub fn write_id_maps(proc_directory: &Path, UserIds { uid, gid }: UserIds) -> Result<()> {
    let write_file = |name: &str, content: &str| {
        let path = proc_directory.join(name);
        fs::write(&path, content).path_context("write", &path)
    };
    write_file("setgroups", "deny")?;
    write_file("gid_map", &format!("{gid} {gid} 1"))?;
    // Only a process that is root outside the namespace may map a second user.
    write_file(
        "uid_map",
        &format!("{uid} {uid} 1\n{SANDBOX_UID} {SANDBOX_UID} 1"),
    )
    .or_else(|_| write_file("uid_map", &format!("{uid} {uid} 1\n")))
}

/// Makes the OOM killer choose this command rather than a worker, if the host runs out of memory between two checks
/// of the resource monitor.
pub fn set_oom_score() -> Result<()> {
    let path = "/proc/self/oom_score_adj";
    fs::write(path, "1000").path_context("write", path)
}

/// Gives this process a command's user id, `rlimits` and capabilities, plus `extra_capabilities`.
///
/// When running as root, keeps the file-access capabilities, because root often works on another user's project.
/// Landlock still restricts the paths, and `no_new_privs` prevents regaining the other capabilities.
pub fn drop_privileges(
    rlimits: Option<Rlimits>,
    extra_capabilities: CapabilitySet,
) -> io::Result<()> {
    let mut allowed = extra_capabilities;
    if geteuid().is_root() {
        allowed |= CapabilitySet::CHOWN | CapabilitySet::DAC_OVERRIDE | CapabilitySet::FOWNER;
    }
    let mut is_sandbox_user = false;
    if let Some(rlimits) = rlimits {
        is_sandbox_user = switch_from_root_to_sandbox_user()?;
        set_rlimits(rlimits)?;
    }
    let retained = rustix::thread::capabilities(None)?.permitted & allowed;
    let inheritable = if is_sandbox_user {
        retained
    } else {
        CapabilitySet::empty()
    };
    let capabilities = CapabilitySets {
        effective: retained,
        permitted: retained,
        inheritable,
    };
    rustix::thread::set_capabilities(None, capabilities)?;
    // Ambient capabilities survive `exec`, as root's do.
    for capability in inheritable.iter() {
        rustix::thread::configure_capability_in_ambient_set(capability, true)?;
    }
    Ok(())
}

/// Switches this single-threaded process to [`SANDBOX_UID`] if it is root. Returns whether it switched.
fn switch_from_root_to_sandbox_user() -> io::Result<bool> {
    if !geteuid().is_root() {
        return Ok(false);
    }
    rustix::thread::set_capabilities_secure_bits(CapabilitiesSecureBits::NO_SETUID_FIXUP)?;
    match rustix::thread::set_thread_uid(Uid::from_raw(SANDBOX_UID)) {
        Ok(()) => Ok(true),
        // The process is root only in a container's user namespace, so it is not exempt from `RLIMIT_NPROC`.
        Err(Errno::INVAL) => Ok(false),
        Err(errno) => Err(errno.into()),
    }
}

fn set_rlimits(rlimits: Rlimits) -> io::Result<()> {
    for (resource, requested) in [
        (Resource::Nproc, rlimits.processes),
        (Resource::Fsize, rlimits.file_bytes),
    ] {
        let hard_limit = getrlimit(resource).maximum.unwrap_or(u64::MAX);
        let limit = Some(requested.min(hard_limit));
        setrlimit(
            resource,
            Rlimit {
                current: limit,
                maximum: limit,
            },
        )?;
    }
    Ok(())
}

/// Verifies that the kernel enforces `RLIMIT_NPROC` for this user. This lowers the limits irreversibly, so call it
/// in a disposable fork.
pub fn verify_process_limit() -> Result<()> {
    switch_from_root_to_sandbox_user().context("switch to the sandbox user")?;
    set_rlimits(Rlimits {
        processes: 1,
        file_bytes: 0,
    })
    .context("set resource limits")?;
    match thread::Builder::new().spawn(|| ()) {
        Ok(_) => Err(SelfTestError::ProcessLimitNotEnforced.into()),
        Err(_) => Ok(()),
    }
}
