//! The test harness: fixtures that run the real `ara` binary, loopback servers, and assertions.

#![allow(
    dead_code,
    reason = "some helpers are used only by tests that are not compiled on this platform"
)]

mod api;
mod ara;
mod assertions;
mod cluster;
mod file_tree;
mod home;
mod hub;
mod load_balancer;
mod loopback;
mod mcp;
mod model;
#[cfg(target_os = "linux")]
mod pool;
mod postgres;
mod process;
mod proxy;
mod session;
mod wait;

pub use ara_proto::{Code, Error};
pub use serde_json::{Value, json};

pub use self::api::{Api, CallResult, get_http_client, parse_error};
pub use self::ara::{Ara, GIT};
pub use self::assertions::*;
pub use self::cluster::Cluster;
pub use self::file_tree::{FileTree, assert_no_file_contains, find_files_containing, read_tree};
pub use self::home::{ARA_BINARY, Home};
pub use self::hub::Hub;
pub use self::load_balancer::LoadBalancer;
pub use self::loopback::{ReservedPort, serve_router, start_web_server};
pub use self::mcp::McpClient;
pub use self::model::{MODEL_KEY, MockModel, ModelReply, read_recorded_stream};
#[cfg(target_os = "linux")]
pub use self::pool::PoolHost;
pub use self::postgres::{PostgresServer, create_database, run_psql};
pub use self::process::{CommandOutput, Process, is_alive, run_command, send_signal};
pub use self::proxy::{Proxy, ProxyAction, RecordedRequest};
pub use self::session::{Session, has_complete_write_log};
pub use self::wait::*;
