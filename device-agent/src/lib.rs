//! The device agent: its keys, enrollment, poll loop and workers. It relays operations without parsing them.
//!
//! The layers, lowest first:
//!
//! 1. `error`, [`config_file`], `executable`, `home`: files and directories.
//! 2. `keys`, `lock`, `settings`, `worker_binary`: the device's local state.
//! 3. `device`, `mdm`: enrollment, and signed calls to the Hub.
//! 4. `agent`: the poll loop and the supervision of workers. [`service`] starts it at login.
//!
//! Modules define their own error enums, and public functions convert them to [`ara_proto::Error`].

pub mod config_file;
pub mod service;

mod agent;
mod device;
mod error;
mod executable;
mod home;
mod keys;
mod lock;
mod mdm;
mod settings;
mod worker_binary;

pub use agent::{AgentOptions, AgentState, AgentStatus, PoolConfig, run};
pub use device::{Device, Enrollment};
pub use executable::{FileFingerprint, compute_file_checksum, get_executable_path};
pub use home::Home;
pub use keys::KeyStore;
pub use lock::{LockOwner, ProcessLock, Role};
pub use mdm::MDM_SETTINGS_PATH;
pub use settings::{Settings, check_project_directory};
pub use worker_binary::WorkerBinary;
