//! The cloud sandboxes of a pool host.

use std::path::Path;
use std::process::Stdio;

use ara_proto::hands::ResourceLimits;
use tokio::process::Command;

#[derive(Clone, Copy)]
pub struct PoolConfig {
    /// The maximum number of concurrent sandboxes.
    pub max_sandboxes: u32,
    /// The limits of each sandbox.
    pub limits: ResourceLimits,
}

/// Removes `directory`. Uses `chmod` and `rm`, because commands can leave read-only and very deep trees in it.
pub(super) async fn remove_sandbox_directory(directory: &Path) {
    if !directory.exists() {
        return;
    }
    for (program, arguments) in [("chmod", ["-R", "u+rwx"]), ("rm", ["-r", "-f"])] {
        let _ = Command::new(program)
            .args(arguments)
            .arg(directory)
            .stdin(Stdio::null())
            .status()
            .await;
    }
    if directory.exists() {
        tracing::error!(
            "cannot remove {}, which contains a sandbox's files",
            directory.display()
        );
    }
}
