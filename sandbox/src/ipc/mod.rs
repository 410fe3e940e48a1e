//! The messages between the caller, the launcher and the supervisors.

pub mod channel;

use std::collections::{BTreeMap, BTreeSet};
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::level::Level;
use crate::policy::Policy;

/// The first message that the launcher receives.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct LauncherConfig {
    pub level: Level,
    pub is_isolated: bool,
}

/// A request to a fork of the launcher. If a network namespace is attached, the fork enters it first.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Spawn(Box<SpawnRequest>),
    /// Measures directories from inside the user namespace, where a command cannot hide a directory's contents
    /// by changing its mode.
    MeasureDiskUsage(Vec<PathBuf>),
    #[cfg(target_os = "linux")]
    VerifyProcessLimit,
    #[cfg(target_os = "linux")]
    CreateNetworkNamespace,
    #[cfg(target_os = "linux")]
    Connect(std::net::SocketAddr),
}

#[derive(Serialize, Deserialize)]
pub struct SpawnRequest {
    pub program: Program,
    pub policy: Policy,
    pub ports: LoopbackPorts,
    /// Present if the sandbox is isolated.
    pub rlimits: Option<Rlimits>,
}

/// A shell script.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Program {
    /// The executable that runs `script`. Default: `/bin/sh`.
    pub shell: Option<PathBuf>,
    pub script: String,
    pub cwd: PathBuf,
    /// The complete environment. No variable is inherited.
    pub env: BTreeMap<String, String>,
    pub tty: bool,
    /// Whether standard input is the null device instead of a pipe.
    pub has_null_stdin: bool,
    /// Whether background processes may keep running after the shell exits.
    pub allow_orphans: bool,
}

impl Program {
    pub(crate) fn get_shell(&self) -> &Path {
        self.shell.as_deref().unwrap_or(Path::new("/bin/sh"))
    }
}

/// The loopback ports that a command's confinement depends on.
#[derive(Default, Serialize, Deserialize)]
pub struct LoopbackPorts {
    pub proxy: Option<u16>,
    /// The ports on which other programs listen, where commands share the host's loopback interface.
    pub foreign: BTreeSet<u16>,
}

/// The limits that the kernel enforces on one command.
#[derive(Clone, Copy, Serialize, Deserialize)]
pub struct Rlimits {
    pub processes: u64,
    pub file_bytes: u64,
}

/// A resource that an isolated sandbox limits.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Limit {
    Memory,
    Processes,
    Disk,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct ExitStatus {
    /// The shell's exit code, or 128 plus the number of the signal that terminated it.
    pub code: Option<i32>,
    /// Whether every process of the tree is known to have exited.
    pub all_exited: bool,
    /// Whether the shell exited before its background processes, which were then terminated.
    pub terminated_orphans: bool,
    /// The limit for which the command was terminated, or that was exhausted when it exited.
    pub exceeded_limit: Option<Limit>,
}
