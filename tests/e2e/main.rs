//! End-to-end tests: the real `ara` binary, real processes and a real database on loopback.
//!
//! Each test has its own Hub, device and project. If `ARA_TEST_POSTGRES` is set to a server's URL,
//! the Hubs use PostgreSQL instead of SQLite.

#![allow(
    clippy::unwrap_used,
    reason = "a panic in a test helper fails the test, as an assertion does"
)]

mod harness;

mod access;
mod admin;
mod approvals;
mod attribution;
mod audit;
mod bash;
mod brain;
mod cli;
mod cli_messages;
mod cloud;
mod conformance;
mod credentials;
mod devices;
mod edits;
mod file_tools;
mod fleet;
mod history;
mod history_git;
mod history_space;
mod hub_key;
mod limits;
mod machines;
mod manual;
mod mcp;
mod network;
mod patches;
mod presence;
mod protected_files;
mod queue;
mod reading;
mod released;
mod replicas;
mod rollback;
mod scenes;
mod scopes;
mod sessions;
mod setup;
mod shell;
mod snapshots;
mod soak;
mod tasks;
mod toolchains;
mod tools;
mod up;
mod web;
mod web_access;
mod workers;
