//! Turns a [`Policy`] of paths and network access into a confined process.
//!
//! ```text
//! caller ──▶ launcher ──forks──▶ supervisor ──spawns──▶ the command, confined
//! ```
//!
//! The launcher is this same executable, started once and kept small and single-threaded, so that forking it is
//! fast and its forks can run arbitrary Rust code. Each command has a supervisor, which stays outside the
//! confinement and terminates the command's process tree on request, or when the caller dies.
//!
//! A policy compiles to a Seatbelt profile on macOS, and to Landlock, seccomp and namespaces on Linux.
//! A sandbox that has [`Limits`] is also *isolated*: it shares its host with other tenants.
//!
//! The layers, lowest first:
//!
//! 1. `error`, `level`, `upstream`, `usage`: errors, confinement levels, the host's proxy, resource measurement.
//! 2. `policy`: what a command may access.
//! 3. `ipc`, `write_log`: the messages between the caller, the launcher and the supervisors.
//! 4. `seatbelt`, `macos`, `linux`: enforcement on each operating system.
//! 5. `supervisor`, `launcher`: the code that runs in the helper processes.
//! 6. `launcher_client`, `limits`, `network`: the caller's side.
//! 7. `sandbox`: the public entry point and its self-test.

mod error;
mod ipc;
mod launcher;
mod launcher_client;
mod level;
mod limits;
#[cfg(target_os = "linux")]
mod linux;
#[cfg(target_os = "macos")]
mod macos;
mod network;
mod policy;
mod sandbox;
#[cfg(any(target_os = "macos", test))]
mod seatbelt;
mod supervisor;
mod upstream;
mod usage;
mod write_log;

pub use error::{SandboxError, SelfTestError};
pub use ipc::{ExitStatus, Limit, Program};
pub use launcher::run_launcher;
pub use level::Level;
pub use limits::Limits;
#[cfg(target_os = "linux")]
use linux as os;
#[cfg(target_os = "macos")]
use macos as os;
pub use network::Loopback;
pub use policy::{
    Access, Network, PartiallyWritableDir, Policy, ProtectedPaths, RepositoryPattern, WriteLogging,
    resolve_symlinks,
};
pub use sandbox::{Child, ProcessTreeHandle, Sandbox, SandboxOptions};
pub use upstream::UpstreamProxy;
pub use write_log::reports::{WriteReport, build_report_command, read_reports};
pub use write_log::{LoggedFile, LoggedPath, WriteLog, WriteLogEvent, WriteOperation};
