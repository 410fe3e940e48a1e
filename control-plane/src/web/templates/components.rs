//! Small elements that several pages use.

use ara_proto::format::format_elapsed;
use ara_proto::{Code, Error, Timestamp, generate_random_text};
use maud::{Html, html};
use url::form_urlencoded;

/// The hidden field that distinguishes a repeated submission from a new one with the same values.
pub const FORM_ID_FIELD: &str = "form_id";

/// Renders a new form id. Every form that changes something has one, so that it acts once.
pub fn render_form_id() -> Html {
    html! { input type="hidden" name=(FORM_ID_FIELD) value=(generate_random_text(16)); }
}

pub fn render_copyable_command(command: &str) -> Html {
    html! {
        pre.output #command { (command) }
        button.primary type="button" data-copy="command" { "Copy" }
    }
}

/// Formats a relative URL with one query parameter.
pub fn format_url(path: &str, parameter: &str, value: &str) -> String {
    let query = form_urlencoded::Serializer::new(String::new())
        .append_pair(parameter, value)
        .finish();
    format!("{path}?{query}")
}

/// Renders one of Ara's own messages, with each span between backticks as `<code>`.
pub fn render_message(text: &str) -> Html {
    html! {
        @for (index, part) in text.split('`').enumerate() {
            @if index % 2 == 1 { code { (part) } } @else { (part) }
        }
    }
}

pub fn render_error(error: &Error) -> Html {
    html! {
        div.error role="alert" {
            p { strong { (error.code) } " " (render_message(&error.message)) }
            p { (render_hint(error)) "." }
        }
    }
}

/// Renders the advice for `error`. Where the API's hint names a flag or a method and the pages
/// offer the same action, it names the page instead.
fn render_hint(error: &Error) -> Html {
    let hint = error.hint.to_string();
    match error.code {
        Code::UndoConflict => {
            html! { "Someone changed the same lines afterwards, and Ara never overwrites their work" }
        }
        Code::StaleRevision => html! { "Check the new preview below" },
        Code::NoSession => html! { "Look for it under " a href="./" { "Sessions" } },
        Code::NotFound => {
            html! { "Check the name or the address. It may have been decided or removed already" }
        }
        Code::NoSuchProcess => html! { "Output is kept only while its session and its worker run" },
        Code::NoSuchCheckpoint | Code::NoSuchTransaction => {
            html! { "Choose a turn on the session's page" }
        }
        Code::WorkerNotTrusted if error.details.checksum.is_some() => {
            html! { "If this build is yours, an admin trusts it under " a href="devices" { "Devices" } }
        }
        Code::AwaitingApproval => {
            html! { "An admin approves it under " a href="devices" { "Devices" } }
        }
        Code::DeviceOffline => {
            html! { "Wake the device. " a href="devices" { "Devices" } " shows when it is back" }
        }
        Code::BudgetSpent => html! { "Send a follow-up to continue with a new budget" },
        Code::OutcomeUnknown | Code::Interrupted => {
            html! { "Check the session's page once the device is back" }
        }
        Code::Forbidden if hint.contains("ara user enable") && !hint.contains("ara user add") => {
            html! { "Enable them under " a href="users" { "Users" } }
        }
        _ => render_message(&hint),
    }
}

/// Renders the placeholder for an empty list. `message` should say how to fill the list.
pub fn render_empty_state(message: &str) -> Html {
    html! { p.empty { (render_message(message)) } }
}

/// Renders `time` relative to `now`, with the absolute time as its tooltip.
pub fn render_time(time: Timestamp, now: Timestamp) -> Html {
    html! { time datetime=(time) title=(time.strftime("%F %T UTC")) { (format_elapsed(time, now)) } }
}

/// Renders a table. On a narrow screen, the stylesheet turns it into a list of labelled cards.
pub fn render_table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [Html; N]>,
) -> Html {
    html! {
        table.list {
            thead { tr { @for heading in headings { th scope="col" { (heading) } } } }
            tbody {
                @for row in rows {
                    tr {
                        @for (heading, cell) in headings.iter().zip(row) {
                            td data-label=(heading) { div { (cell) } }
                        }
                    }
                }
            }
        }
    }
}

/// Renders a button that posts to `action`. With a `confirmation`, the script asks that first.
pub fn render_post_button(action: &str, label: &str, confirmation: Option<&str>) -> Html {
    html! {
        form.inline method="post" action=(action) data-confirm=[confirmation] {
            (render_form_id())
            button.danger[confirmation.is_some()] { (label) }
        }
    }
}

/// Renders a link to the page of `path` that starts at `cursor`.
pub fn render_next_page_link(path: &str, cursor: &str, label: &str) -> Html {
    html! { p { a.button href=(format_url(path, "cursor", cursor)) { (label) } } }
}

/// Renders a link back to the parent page.
pub fn render_breadcrumb(path: &str, label: &str) -> Html {
    html! { p.breadcrumb { a href=(path) { "← " (label) } } }
}
