//! Machines and the audit log.

use ara_proto::Timestamp;
use ara_proto::method::admin::AuditEntry;
use ara_proto::method::fleet::{Device, Machine};
use maud::{Html, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::badge::render_state_badge;
use super::components::{render_empty_state, render_table, render_time};

const MAX_ROWS: usize = 200;
pub const AUDIT_PAGE_SIZE: usize = 100;
/// The `approvedBy` of an audit event whose scopes needed no person's approval.
const APPROVED_BY_POLICY: &str = "policy";

pub fn render_machines(machines: &[Machine], now: Timestamp) -> Html {
    let rows = machines.iter().take(MAX_ROWS).map(|machine| {
        [
            html! { code { (machine.id) } },
            html! { (machine.device_name) },
            render_state_badge(machine.state),
            html! { (machine.reason) },
            render_time(machine.changed_at, now),
        ]
    });
    html! {
        h1 { "Machines" }
        p {
            "A machine is what a session holds on its device: processes, a scratch folder and its setup. "
            "It is used again only if its shutdown was confirmed."
        }
        div #machines data-live {
            @if machines.is_empty() {
                (render_empty_state("No machines yet. A session gets one with its first command."))
            } @else {
                (render_table(["Machine", "Device", "State", "Why", "Since"], rows))
            }
        }
    }
}

/// The fields of the audit log's search form.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct AuditQuery {
    pub text: String,
    pub user: String,
    pub agent: String,
    pub device: String,
    pub project: String,
    pub action: String,
    /// The first day, in UTC.
    pub from: String,
    /// The last day, in UTC.
    pub to: String,
    pub before: Option<u64>,
}

/// An input of the search form: its label, name, type and value.
type SearchField<'a> = (&'static str, &'static str, &'static str, &'a str);

impl AuditQuery {
    fn list_fields(&self) -> [SearchField<'_>; 8] {
        [
            ("Text", "text", "search", &self.text),
            ("User", "user", "text", &self.user),
            ("Agent", "agent", "text", &self.agent),
            ("Device", "device", "text", &self.device),
            ("Project", "project", "text", &self.project),
            ("Action starts with", "action", "text", &self.action),
            ("From (UTC)", "from", "date", &self.from),
            ("To (UTC)", "to", "date", &self.to),
        ]
    }

    /// Formats the URL of the entries that match this query and precede the entry `before`.
    fn format_page_url(&self, before: u64) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        for (_, name, _, value) in self.list_fields() {
            if !value.is_empty() {
                query.append_pair(name, value);
            }
        }
        format!(
            "audit?{}",
            query.append_pair("before", &before.to_string()).finish()
        )
    }
}

pub struct AuditPage {
    pub query: AuditQuery,
    /// Oldest first, with one more than a page if there is another page. `None` if the search failed.
    pub entries: Option<Vec<AuditEntry>>,
    pub devices: Vec<Device>,
}

impl AuditPage {
    pub fn render(&self, now: Timestamp) -> Html {
        html! {
            h1 { "Audit log" }
            form.fields.search action="audit" {
                @for (label, name, input_type, value) in self.query.list_fields() {
                    label { (label) input name=(name) type=(input_type) value=(value); }
                }
                button.primary { "Filter" }
            }
            @if let Some(entries) = &self.entries { (self.render_entries(entries, now)) }
        }
    }

    fn render_entries(&self, entries: &[AuditEntry], now: Timestamp) -> Html {
        let page = &entries[entries.len().saturating_sub(AUDIT_PAGE_SIZE)..];
        let Some(oldest) = page.first() else {
            return render_empty_state("Nothing matches.");
        };
        let rows = page.iter().rev().map(|entry| self.render_row(entry, now));
        html! {
            (render_table(["When", "Who", "Action", "What", "Why", "Outcome"], rows))
            @if entries.len() > page.len() {
                p { a.button href=(self.query.format_page_url(oldest.id)) { "Older entries" } }
            }
        }
    }

    fn render_row(&self, entry: &AuditEntry, now: Timestamp) -> [Html; 6] {
        let event = &entry.event;
        let approver = event
            .approved_by
            .as_deref()
            .filter(|approver| *approver != APPROVED_BY_POLICY);
        let device = self
            .devices
            .iter()
            .find(|device| Some(&device.id) == event.device.as_ref());
        [
            render_time(entry.at, now),
            html! {
                (event.user)
                @if let Some(author) = &event.author { br; span.note.word { (author) } }
            },
            html! { code.word { (event.action) } },
            html! {
                (event.subject)
                @if let Some(project) = &event.project { span.note { " in " (project) } }
                @if let Some(device) = device { span.note title=(device.id) { " on " (device.name) } }
                @if let Some(script) = &event.script { details { summary.note { "Script" } pre { (script) } } }
            },
            html! {
                (event.why.as_deref().unwrap_or_default())
                @if let Some(approver) = approver { br; span.note { "approved by " (approver) } }
            },
            html! { (event.outcome.as_deref().unwrap_or_default()) },
        ]
    }
}
