//! Compiles a policy to a Landlock ruleset.

use std::path::Path;

use landlock::{
    ABI, Access as _, AccessFs, AccessNet, BitFlags, PathBeneath, Ruleset, RulesetAttr,
    RulesetCreated, RulesetCreatedAttr, RulesetError, Scope,
};

use super::{expand_root_rule, open_without_symlinks};
use crate::ipc::SpawnRequest;
use crate::level::Level;
use crate::policy::{Access, Network, Policy};
use crate::usage::list_readable_entries;

/// The newest ABI whose access rights have been reviewed for this code. An older kernel enforces those it supports.
const TARGET_ABI: ABI = ABI::V9;
const SHARED_DEVICES: [&str; 6] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
];
/// Devices that are private to the command if it has a mount namespace.
const PRIVATE_DEVICES: [&str; 3] = ["/dev/ptmx", "/dev/pts", "/dev/shm"];
const KERNEL_PATHS: &[&str] = &["/proc", "/sys"];
/// The paths from which language runtimes read the hardware's size. The rest of `/sys` would reveal the host's
/// other workloads.
const ISOLATED_KERNEL_PATHS: &[&str] = &[
    "/proc",
    "/sys/devices/system",
    "/sys/kernel/mm/transparent_hugepage",
];

/// Returns the kernel's Landlock ABI version, or 0 if Landlock is unavailable.
pub fn get_abi_version() -> i64 {
    const CREATE_RULESET_VERSION: libc::c_long = 1;
    // SAFETY: with this flag the call returns the version, and reads no structure.
    unsafe {
        libc::syscall(
            libc::SYS_landlock_create_ruleset,
            0,
            0,
            CREATE_RULESET_VERSION,
        )
    }
    .max(0)
}

/// The process that a ruleset restricts.
#[derive(Clone, Copy, PartialEq)]
pub enum Subject {
    Command,
    /// The supervisor modifies files for its command, and needs TCP to connect the command to the proxy.
    Supervisor,
}

pub fn build_ruleset(
    request: &SpawnRequest,
    level: Level,
    subject: Subject,
) -> Result<RulesetCreated, RulesetError> {
    let policy = &request.policy;
    let mut ruleset = Ruleset::default()
        .handle_access(AccessFs::from_all(TARGET_ABI))?
        .scope(Scope::Signal)?;
    if !policy.allows_all_sockets() {
        ruleset = ruleset.scope(Scope::AbstractUnixSocket)?;
    }
    if subject == Subject::Command && level == Level::Landlock && policy.network != Network::Any {
        ruleset = ruleset.handle_access(AccessNet::from_all(TARGET_ABI))?;
    }
    let mut builder = RulesetBuilder {
        ruleset: ruleset.create()?,
        policy,
    };

    for (path, access) in expand_root_rule(policy) {
        if level == Level::Landlock {
            builder.allow_except_stricter_rules(&path, access)?;
        } else {
            builder.allow(&path, to_access_rights(access))?;
        }
    }
    for path in SHARED_DEVICES {
        builder.allow(Path::new(path), to_access_rights(Access::Write))?;
    }
    if level == Level::Namespaces {
        for path in PRIVATE_DEVICES {
            builder.allow(Path::new(path), to_access_rights(Access::Write))?;
        }
    }
    let kernel_paths = if request.rlimits.is_some() {
        ISOLATED_KERNEL_PATHS
    } else {
        KERNEL_PATHS
    };
    for path in kernel_paths {
        builder.allow(Path::new(path), to_access_rights(Access::Read))?;
    }
    if policy.get_access(Path::new("/")) != Access::None {
        builder.allow(Path::new("/"), AccessFs::ReadDir.into())?;
    }
    for directory in &policy.socket_directories {
        builder.allow(directory, AccessFs::ResolveUnix.into())?;
    }
    Ok(builder.ruleset)
}

fn to_access_rights(access: Access) -> BitFlags<AccessFs> {
    match access {
        Access::None => BitFlags::EMPTY,
        Access::Read => AccessFs::from_read(TARGET_ABI),
        Access::Write => {
            AccessFs::from_all(TARGET_ABI)
                & !(AccessFs::ResolveUnix | AccessFs::MakeBlock | AccessFs::MakeChar)
        }
    }
}

struct RulesetBuilder<'a> {
    ruleset: RulesetCreated,
    policy: &'a Policy,
}

impl RulesetBuilder<'_> {
    fn allow(&mut self, path: &Path, rights: BitFlags<AccessFs>) -> Result<(), RulesetError> {
        if !rights.is_empty()
            && let Some(fd) = open_without_symlinks(path)
        {
            (&mut self.ruleset).add_rule(PathBeneath::new(fd, rights))?;
        }
        Ok(())
    }

    /// Grants `access` to `path`, except where the policy has a stricter rule below it. Landlock rights apply to a
    /// whole subtree, so a directory that contains such a rule gets only the strictest access, and its other entries
    /// are granted individually.
    fn allow_except_stricter_rules(
        &mut self,
        path: &Path,
        access: Access,
    ) -> Result<(), RulesetError> {
        let strictest_access = self
            .policy
            .list_rules()
            .filter(|(rule_path, _)| rule_path.starts_with(path))
            .map(|(_, rule_access)| rule_access)
            .fold(access, Access::min);
        if strictest_access == access {
            return self.allow(path, to_access_rights(access));
        }
        self.allow(path, to_access_rights(strictest_access) | AccessFs::ReadDir)?;
        for entry in list_readable_entries(path) {
            if entry
                .file_type()
                .is_ok_and(|file_type| !file_type.is_symlink())
                && self.policy.get_access(&entry.path()) == access
            {
                self.allow_except_stricter_rules(&entry.path(), access)?;
            }
        }
        Ok(())
    }
}
