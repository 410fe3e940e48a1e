//! HTTP clients for the Hub. They share one [`Transport`], and with it the proxy and CA settings.
//!
//! The layers, lowest first:
//!
//! 1. `config`, `retry`: connection settings, and the retry policy.
//! 2. `error`: transport errors, and their conversion to [`ara_proto::Error`].
//! 3. `transport`: the HTTP connection pool.
//! 4. `rpc_client`, `device_client`: calls with a bearer token, and calls signed with a device's key.

mod config;
mod device_client;
mod error;
mod retry;
mod rpc_client;
mod transport;

pub use config::ConnectionConfig;
pub use device_client::{DeviceClient, Signer};
pub use retry::build_backoff;
pub use rpc_client::Client;
pub use transport::Transport;
