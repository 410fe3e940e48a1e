//! Reports which resource limit of a cloud sandbox a command reached.

use ara_proto::command::process::{Denial, ProcessResult};
use ara_proto::hands::ResourceLimits;
use ara_proto::limits::MIB;
use ara_sandbox::Limit;

/// How shells and runtimes report that the kernel denied them a process or a thread.
const SPAWN_FAILURE_MESSAGES: [&str; 7] = [
    "cannot fork",
    "can't fork",
    "resource temporarily unavailable",
    "can't start new thread",
    "unable to create native thread",
    "failed to create new os thread",
    " eagain",
];

const REDUCE_LOAD_FIX: &str =
    "Run fewer jobs at once, or stop a background command with `process.kill`";
const FREE_DISK_FIX: &str = "Delete files from the workspace, $TMPDIR or the caches, or roll back. \
    Until then commands cannot write";

/// Describes the limit for which the sandbox stopped the command, or else the one that the
/// command's output points to.
pub fn diagnose_limit(
    limits: ResourceLimits,
    exceeded: Option<Limit>,
    result: &ProcessResult,
) -> Option<Denial> {
    let limit = match exceeded {
        Some(limit) => limit,
        None if reports_spawn_failure(result) => Limit::Processes,
        None => return None,
    };
    let (description, fix) = match limit {
        Limit::Memory => (
            format!("memory limit of {} MiB", limits.memory_bytes / MIB as u64),
            REDUCE_LOAD_FIX,
        ),
        Limit::Processes => (
            format!("limit of {} processes and threads", limits.processes),
            REDUCE_LOAD_FIX,
        ),
        Limit::Disk => (
            format!("disk limit of {} MiB", limits.disk_bytes / MIB as u64),
            FREE_DISK_FIX,
        ),
    };
    Some(Denial {
        what: format!("the sandbox's {description}"),
        scope: None,
        fix: fix.to_owned(),
    })
}

fn reports_spawn_failure(result: &ProcessResult) -> bool {
    if matches!(result.exit_code, None | Some(0)) {
        return false;
    }
    let output = result.stderr.to_ascii_lowercase() + &result.stdout.to_ascii_lowercase();
    SPAWN_FAILURE_MESSAGES
        .iter()
        .any(|message| output.contains(message))
}
