//! Several replicas on one PostgreSQL database behave as one Hub.

mod faults;
mod revocation;
mod sharing;
