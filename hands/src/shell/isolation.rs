//! Isolation for a cloud sandbox, which shares its host with others and has resource limits.

use std::fs::{self, File};
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;

use ara_proto::hands::Workspace;
use ara_proto::{Code, Error, Result};
use ara_sandbox::{Access, Level, Limits, Policy, Sandbox, SandboxOptions};

use super::{LAUNCHER_ARGS, are_namespaces_disabled};
use crate::io_context::IoContext;

const WORLD_READABLE: u32 = 0o004;

/// Verifies that this host can isolate sandboxes and limit their resources. The test uses a
/// directory within `scratch`, and must be called from the `ara` executable.
pub fn check_isolation(scratch: &Path) -> Result<()> {
    fs::create_dir_all(scratch).with_path("create", scratch)?;
    let limits = Limits {
        memory_bytes: 1 << 30,
        processes: 64,
        disk_bytes: 1 << 30,
        directories: Vec::new(),
    };
    start_isolated_sandbox(limits, scratch, None)?;
    Ok(())
}

/// Returns `None` unless `workspace` is a cloud sandbox.
pub fn get_limits(workspace: &Workspace) -> Option<Limits> {
    let limits = workspace.cloud_limits?;
    Some(Limits {
        memory_bytes: limits.memory_bytes,
        processes: limits.processes,
        disk_bytes: limits.disk_bytes,
        directories: vec![workspace.scratch.clone(), workspace.root.clone()],
    })
}

pub fn start_isolated_sandbox(
    limits: Limits,
    scratch_directory: &Path,
    lock_file: Option<&File>,
) -> Result<Arc<Sandbox>> {
    if !Level::CANDIDATES.contains(&Level::Namespaces) {
        return Err(isolation_error("that needs Linux").with_hint("Run the pool on a Linux host"));
    }
    if are_namespaces_disabled() {
        return Err(isolation_error("`ARA_NAMESPACES` is `off`")
            .with_hint("Unset `ARA_NAMESPACES` for the pool's agent"));
    }
    let options = SandboxOptions {
        level: Level::Namespaces,
        limits: Some(limits),
        launcher_args: &LAUNCHER_ARGS,
        scratch_directory,
        lock_file,
    };
    Sandbox::start(options).map_err(|error| {
        isolation_error(&error.format_with_sources()).with_hint(
            "Use Linux 5.19 or later with Landlock, as an ordinary user who may create user \
             namespaces. In a container, also unmask /proc and lift the seccomp and AppArmor \
             profiles",
        )
    })
}

fn isolation_error(cause: &str) -> Error {
    Error::new(
        Code::SandboxUnavailable,
        format!("this host cannot isolate cloud sandboxes: {cause}"),
    )
}

/// Denies everything below `directory` that is not world-readable. Commands run as the agent's
/// user, which may be able to read it.
pub fn deny_private_files(policy: &mut Policy, directory: &Path) {
    let Ok(entries) = fs::read_dir(directory) else {
        return;
    };
    for entry in entries.flatten() {
        let Ok(metadata) = entry.metadata() else {
            continue;
        };
        if metadata.mode() & WORLD_READABLE == 0 {
            policy.set_access(&entry.path(), Access::None);
        } else if metadata.is_dir() {
            deny_private_files(policy, &entry.path());
        }
    }
}
