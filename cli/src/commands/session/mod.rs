//! The commands that work in a session: turns, queries, review and undo.

mod actions;
mod activity;
mod catalog;
mod client;
mod merge;
mod query;
mod review;
mod rollback;
mod streamer;
mod turn;
mod undo;

pub use self::actions::{Session, find_session};
pub use self::activity::Hub;
pub use self::client::SessionClient;
pub use self::merge::Merge;
pub use self::query::Query;
pub use self::review::{Diff, DiffStyle, History, print_session_diff};
pub use self::rollback::Rollback;
pub use self::turn::{Apply, Do};
pub use self::undo::{Revert, Undo};
