//! The types that Ara's components exchange. This crate performs no I/O.
//!
//! A call passes through these modules in order: a client calls a [`method`], which may carry a
//! [`command`]; the Hub delivers it to a [`device`] over a channel that a [`signature`]
//! authenticates; the device relays it, as a [`frame`], to its worker ([`hands`]).
//!
//! The layers, lowest first:
//!
//! 1. Values: ids, scopes, authors, targets, checksums, hints and error codes.
//! 2. [`change`], and the tables in [`command`].
//! 3. [`Error`], whose details can hold any of the above.
//! 4. Validation: [`limits`], [`decode`] and scope checks.
//! 5. The tables in [`method`], and the MCP [`tools`] derived from them.
//! 6. The [`hands`] and [`device`] protocols.

#[macro_use]
mod macros;

pub mod bundle;
pub mod change;
pub mod command;
pub mod decode;
pub mod device;
pub mod format;
pub mod frame;
pub mod hands;
pub mod limits;
pub mod method;
pub mod schema;
pub mod secret;
pub mod signature;
pub mod tools;

mod address;
mod author;
mod authorize;
mod checksum;
mod clock;
mod code;
mod error;
mod hint;
mod id;
mod parse_error;
mod scope;
mod target;
mod usage;
mod worker_identity;

pub use address::{is_loopback, parse_url};
pub use author::{Author, AuthorKind};
pub use checksum::Checksum;
pub use clock::Clock;
pub use code::{Code, Execution};
pub use error::{
    Error, ErrorDetails, ErrorLocation, ErrorResponse, Result, ResultExt, internal_error,
};
pub use format::did_you_mean;
pub use hint::{Hint, Reference};
pub use id::*;
pub use jiff::Timestamp;
pub use parse_error::{ParseError, ParseErrorKind};
pub use scope::{Scope, Scopes};
pub use target::Target;

/// The release version, which every component of one build shares.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

/// The versions of the device and Hands protocols that this build supports.
pub const PROTOCOL: std::ops::RangeInclusive<u32> = 2..=2;

/// Returns whether `value` is its type's default. For `skip_serializing_if`.
pub(crate) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
