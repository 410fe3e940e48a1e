//! Cloud sessions. Pool hosts require Linux.

#![cfg(target_os = "linux")]

mod isolation;
mod move_faults;
mod moves;
mod pool;
mod repositories;
