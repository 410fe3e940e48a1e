//! The brain, tested with mock providers and one real model.

mod conformance;
mod context;
mod durability;
mod failures;
mod providers;
mod runs;
mod spending;
mod stand_in;
