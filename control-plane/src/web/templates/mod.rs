//! Pure functions from data to HTML. `maud` escapes every interpolated value.
//!
//! All URLs are relative to the page's `<base>`. A region with `data-live` is refreshed by the
//! script, which finds it by its id.

pub mod account;
pub mod admin;
pub mod approvals;
pub mod components;
pub mod devices;
pub mod home;
pub mod layout;
pub mod runs;
pub mod session;
pub mod sign_in;
pub mod timeline;
pub mod undo;
pub mod users;

mod badge;
mod changes;
mod diff_lines;
mod fields;
mod markdown;
mod transcript;
