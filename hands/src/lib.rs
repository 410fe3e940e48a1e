//! The worker: runs turns, commands and processes in one workspace.
//!
//! The layers, lowest first. A module imports only from earlier layers, or from earlier in its own.
//!
//! 1. Utilities: `io_context`, `threads`, `transport` (frames on standard input and output),
//!    `lock`, `git_config`, `open`.
//! 2. Masking: `secrets` (the known values), `credentials` (those in the project's files),
//!    `redact` (which fields are masked), `response`.
//! 3. The project and its rules: `caller`, `scene`, `config`, `permissions`, `project`,
//!    `equivalent_path`.
//! 4. Runtime state: `machine`, `process`, `operations`.
//! 5. Commands and queries: `edit` (structured commands), `shell` (scopes to a sandbox policy),
//!    `query`, `cloud` (a sandbox's bundle).
//! 6. Actions: `turn`, and `actions` for undo, branches and the end of a session.
//! 7. `worker`, the composition root, which admits each operation and runs it at most once.
//! 8. Entry points: `offline`, `serve`, `doctor`.
//!
//! What a turn changed, and how to undo it, is recorded by `ara_history`.

mod actions;
mod caller;
mod cloud;
mod config;
mod credentials;
mod doctor;
mod edit;
mod equivalent_path;
mod git_config;
mod io_context;
mod lock;
mod machine;
#[cfg(test)]
#[path = "../../tests/mutator.rs"]
mod mutator;
mod offline;
mod open;
mod operations;
mod permissions;
mod process;
mod project;
mod query;
mod redact;
mod response;
mod scene;
mod secrets;
mod serve;
mod shell;
mod threads;
mod transport;
mod turn;
mod worker;

pub use doctor::{Check, check_sandbox};
pub use offline::{run_offline, set_history_aside};
pub use serve::serve;
pub use shell::check_isolation;
