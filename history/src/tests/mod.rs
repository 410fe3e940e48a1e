//! Tests of the whole crate against real directories, shells and git.

mod attribution;
mod branches;
mod bundles;
mod chunks;
mod concurrency;
mod crash;
mod failed_turns;
mod git;
mod harness;
mod model;
mod paths;
mod reftable;
mod review;
mod storage;
mod tracking;
mod undo;
