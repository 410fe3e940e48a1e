//! What the helpers send to the adapter: one line of JSON on a Unix socket. The adapter responds
//! with one [`ProcessEvent`](crate::process::ProcessEvent) on each line.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

/// The file names under which the `ara` executable acts as a helper.
pub const SHELL_HELPER: &str = "ara-claude-shell";
pub const GUARD_HELPER: &str = "ara-claude-guard";

pub const SOCKET_VARIABLE: &str = "ARA_CLAUDE_SOCKET";
/// Claude Code sets this for hooks, the status line and MCP servers, and not for tools.
pub const PROJECT_VARIABLE: &str = "CLAUDE_PROJECT_DIR";

/// The exit code with which a hook blocks a tool call.
pub const EXIT_BLOCK: i32 = 2;

#[derive(Serialize, Deserialize)]
pub enum HelperRequest {
    Run(ShellRequest),
    Guard(ToolUse),
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
pub struct ShellRequest {
    pub command: String,
    pub cwd: PathBuf,
    /// The file from which the client reads the command's final working directory.
    pub cwd_file: PathBuf,
}

#[derive(Serialize, Deserialize)]
pub struct ToolUse {
    pub tool_use_id: String,
}
