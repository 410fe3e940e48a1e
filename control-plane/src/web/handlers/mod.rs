//! Request handlers. Each calls services for its data, and passes the data to a template.

pub mod account;
pub mod admin;
pub mod approvals;
pub mod devices;
pub mod fallback;
pub mod home;
pub mod runs;
pub mod session;
pub mod sign_in;
pub mod terminal;
pub mod undo;
pub mod users;
pub mod webhooks;

use serde::Deserialize;

/// The query string of a paginated page.
#[derive(Default, Deserialize)]
pub struct CursorQuery {
    cursor: Option<String>,
    /// On a page of changes, the only file to show.
    path: Option<String>,
}

/// Trims a form field, and treats a blank one as absent.
fn omit_if_blank(field: Option<String>) -> Option<String> {
    let value = field?.trim().to_owned();
    if value.is_empty() { None } else { Some(value) }
}
