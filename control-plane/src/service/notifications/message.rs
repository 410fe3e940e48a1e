//! Which audit entries a user is notified of, and the body of a notification in each format.
//!
//! A notification has no prompt, reason or error message, since those can quote a file.

use ara_proto::method::admin::{AuditEntry, AuditEvent, Role, User};
use ara_proto::method::fleet::WorkerState;
use ara_proto::method::notify::WebhookFormat;
use ara_proto::method::session::ApprovalState;
use ara_proto::{Result, Scopes, Timestamp, generate_random_text};
use ara_store::{EnrollmentStatus, Store};
use serde::Serialize;
use serde_json::json;

use super::endpoint::WebhookRequest;

#[derive(Serialize)]
pub struct Notification {
    id: String,
    at: Timestamp,
    #[serde(flatten)]
    event: Event,
    text: String,
    /// The page on which the event is resolved.
    link: String,
}

#[derive(Serialize)]
#[serde(tag = "event")]
enum Event {
    #[serde(rename = "session.request")]
    ScopesRequested { scopes: Scopes },
    #[serde(rename = "run.end")]
    RunEnded { run: String, outcome: String },
    #[serde(rename = "device.wait")]
    DeviceWaiting,
    #[serde(rename = "worker.wait")]
    WorkerWaiting,
    #[serde(rename = "test")]
    Test,
}

/// An event, its sentence, and the path of its page.
type Description = (Event, String, String);

/// Returns `None` if `entry` does not concern `user`, or no longer waits for them.
pub async fn build_notification(
    store: &Store,
    entry: &AuditEntry,
    user: &User,
    hub_address: &str,
) -> Result<Option<Notification>> {
    let event = &entry.event;
    let is_owner = event.user == user.name;
    let is_admin = user.role == Role::Admin;
    let description = match event.action.as_str() {
        "session.request" if is_owner => describe_request(store, event).await?,
        "run.end" if is_owner => Some(describe_run_end(event)),
        "device.enroll" if is_admin => describe_enrollment(store, event).await?,
        "worker.wait" if is_admin => describe_worker(store, event).await?,
        _ => None,
    };
    Ok(description.map(|(event, text, path)| Notification {
        id: format!("msg_{:.24}", entry.hash),
        at: entry.at,
        event,
        text,
        link: format!("{hub_address}/{path}"),
    }))
}

async fn describe_request(store: &Store, event: &AuditEvent) -> Result<Option<Description>> {
    let Some(session_id) = &event.session else {
        return Ok(None);
    };
    let approvals = store.list_session_approvals(session_id).await?;
    let pending = approvals.into_iter().find(|approval| {
        approval.state == ApprovalState::Pending && approval.scopes.to_string() == event.subject
    });
    Ok(pending.map(|approval| {
        let text = format!(
            "{} asks for {} in {}.",
            approval.author, approval.scopes, approval.project
        );
        (
            Event::ScopesRequested {
                scopes: approval.scopes,
            },
            text,
            "approvals".to_owned(),
        )
    }))
}

/// The event's subject starts with the run's id, and its outcome with the run's state.
fn describe_run_end(event: &AuditEvent) -> Description {
    let get_first_word = |text: &str| text.split([' ', ',']).next().unwrap_or_default().to_owned();
    let run = get_first_word(&event.subject);
    let summary = event.outcome.as_deref().unwrap_or_default();
    let text = format!(
        "A run in {} ended: {summary}.",
        event.project.as_deref().unwrap_or("a project")
    );
    let path = format!("runs/{run}");
    (
        Event::RunEnded {
            run,
            outcome: get_first_word(summary),
        },
        text,
        path,
    )
}

async fn describe_enrollment(store: &Store, event: &AuditEvent) -> Result<Option<Description>> {
    if let Some(device_id) = &event.device
        && let Some(device) = store.get_device(device_id).await?
        && device.enrollment_status == EnrollmentStatus::Pending
    {
        let text = format!(
            "The device {} of {} waits for approval.",
            device.name, device.owner
        );
        return Ok(Some((Event::DeviceWaiting, text, "devices".to_owned())));
    }
    Ok(None)
}

async fn describe_worker(store: &Store, event: &AuditEvent) -> Result<Option<Description>> {
    let builds = store.list_worker_builds().await?;
    let waiting = builds.iter().find(|build| {
        build.state == WorkerState::Waiting && build.checksum.to_string() == event.subject
    });
    Ok(waiting.map(|build| {
        let text = format!(
            "The worker {:.12} on a device of {} waits to be trusted.",
            build.checksum, event.user
        );
        (Event::WorkerWaiting, text, "devices".to_owned())
    }))
}

impl Notification {
    pub fn for_test(hub_address: &str, now: Timestamp) -> Self {
        Self {
            id: format!("msg_{}", generate_random_text(24)),
            at: now,
            event: Event::Test,
            text: "This is a test notification from Ara.".to_owned(),
            link: format!("{hub_address}/account"),
        }
    }

    pub fn build_request(&self, format: WebhookFormat) -> Result<WebhookRequest> {
        let mut headers = vec![("content-type", "application/json".to_owned())];
        let body = match format {
            WebhookFormat::Json => serde_json::to_string(self)?,
            WebhookFormat::Slack => {
                // Unescaped, a name could be a link or a mention.
                let text = self
                    .text
                    .replace('&', "&amp;")
                    .replace('<', "&lt;")
                    .replace('>', "&gt;");
                json!({"text": format!("{text} <{}|Open in Ara>", self.link)}).to_string()
            }
            WebhookFormat::Ntfy => {
                headers = vec![
                    ("content-type", "text/plain; charset=utf-8".to_owned()),
                    ("title", "Ara".to_owned()),
                    ("click", self.link.clone()),
                ];
                self.text.clone()
            }
        };
        Ok(WebhookRequest {
            id: self.id.clone(),
            headers,
            body,
        })
    }
}
