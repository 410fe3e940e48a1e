//! Machines and the audit log.

use std::time::Duration;

use ara_proto::method::admin::{AuditEntry, ListAudit};
use ara_proto::method::fleet::{ListDevices, ListMachines};
use ara_proto::{Code, Error, Result, Timestamp};
use axum::extract::Query;
use axum::response::Response;

use super::omit_if_blank;
use crate::web::templates::admin::{AUDIT_PAGE_SIZE, AuditPage, AuditQuery, render_machines};
use crate::web::templates::layout::Section;
use crate::web::user::WebUser;

pub async fn list_machines(user: WebUser) -> Response {
    let machines = user.call(ListMachines {}).await;
    let content = machines.map(|machines| render_machines(&machines, user.now()));
    user.respond(Some(Section::Machines), "Machines", content)
        .await
}

pub async fn list_audit_entries(mut user: WebUser, Query(query): Query<AuditQuery>) -> Response {
    let entries = match search_audit_log(&user, &query).await {
        Ok(entries) => Some(entries),
        Err(error) if error.code == Code::Forbidden => return user.respond_with_error(error).await,
        Err(error) => {
            user = user.with_form_error("audit", error);
            None
        }
    };
    let devices = user.call(ListDevices {}).await;
    let content = devices.map(|devices| {
        AuditPage {
            query,
            entries,
            devices,
        }
        .render(user.now())
    });
    user.respond(Some(Section::Audit), "Audit log", content)
        .await
}

async fn search_audit_log(user: &WebUser, query: &AuditQuery) -> Result<Vec<AuditEntry>> {
    let get_field = |value: &String| omit_if_blank(Some(value.clone()));
    let mut filter = ListAudit {
        text: get_field(&query.text),
        user: get_field(&query.user),
        project: get_field(&query.project),
        action: get_field(&query.action),
        device: get_field(&query.device),
        before: query.before,
        // The extra entry shows whether there is another page.
        limit: Some(AUDIT_PAGE_SIZE as u32 + 1),
        ..ListAudit::default()
    };
    if let Some(name) = get_field(&query.agent) {
        filter.author = Some(format!("agent:{}", name.trim_prefix("agent:")).parse()?);
    }
    if let Some(date) = get_field(&query.from) {
        filter.since = Some(parse_day_start(&date)?);
    }
    if let Some(date) = get_field(&query.to) {
        filter.until = parse_day_start(&date)?
            .checked_add(Duration::from_hours(24))
            .ok();
    }
    user.call(filter).await
}

/// Returns the start of `date` in UTC.
fn parse_day_start(date: &str) -> Result<Timestamp> {
    format!("{date}T00:00Z").parse().map_err(|_| {
        Error::new(
            Code::BadArguments,
            format!("a date must be YYYY-MM-DD, got `{date:.40}`"),
        )
    })
}
