//! The Hub: sessions, policy, queue, machines and the brain.
//!
//! The layers, lowest first. Each imports only those before it, and all state is in `ara-store`.
//!
//! 1. `shutdown`, `tasks`, `metrics`, `truncate`, `render`: utilities.
//! 2. `locks`, `replicas`, `notifier`, `queue`: coordination among the processes that serve one
//!    database, and the delivery of operations to devices.
//! 3. `service`: the services, such as `Dispatcher`, `Machines`, `Moves` and `Accounts`.
//! 4. `brain`: Ara's own agent loop, which is one more caller of the services.
//! 5. `router`, `background`: the entry point of every method call, and the maintenance tasks.
//! 6. [`mcp`], `http`, `web`: the MCP server, the HTTP API and the pages.
//! 7. `hub`, `server`: the composition root, and its listeners.

pub mod mcp;

mod background;
mod brain;
mod http;
mod hub;
mod locks;
mod metrics;
mod notifier;
mod queue;
mod render;
mod replicas;
mod router;
mod server;
mod service;
mod shutdown;
mod tasks;
mod truncate;
mod web;

pub use ara_store::Maintenance;
pub use http::build_openapi_document;
pub use hub::Config;
pub use server::{ListenConfig, Server};
pub use web::OidcConfig;
