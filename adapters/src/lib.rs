//! Makes an unmodified Claude Code or Codex the brain of a session, by translating its built-in
//! tools into session calls. A call that cannot be translated fails: it never runs unconfined.
//!
//! The layers, lowest first:
//!
//! 1. `session`: typed calls in one session, and paths relative to its project.
//! 2. `process`, `review_server`, `launch`: a confined command with streamed output, the agent's
//!    MCP tool, and a prepared client.
//! 3. [`claude`], [`codex`]: one adapter for each client.

pub mod claude;
pub mod codex;

mod launch;
mod process;
mod review_server;
mod session;

use std::ffi::OsString;
use std::process::ExitCode;

pub use launch::{Launch, LaunchOptions};
pub use session::AgentSession;

/// Runs the hook or shell prefix that `arguments[0]` names. Returns `None` if it names none.
pub fn run_helper(arguments: &[OsString]) -> Option<ExitCode> {
    claude::run_helper(arguments).or_else(|| codex::run_helper(arguments))
}
