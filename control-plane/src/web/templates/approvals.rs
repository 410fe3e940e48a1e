//! Agents' pending requests for scopes, and the grants that outlast a session.

use ara_proto::method::run::Run;
use ara_proto::method::session::{Approval, Decision};
use ara_proto::{RunId, Scope, Timestamp};
use ara_store::PolicyRule;
use maud::{Html, html};

use super::components::{render_empty_state, render_form_id, render_table, render_time};
use super::session::{format_run_path, format_session_path};

pub struct ApprovalsPage {
    pub approvals: Vec<Approval>,
    pub active_runs: Vec<Run>,
    pub grants: Vec<PolicyRule>,
}

/// Where a request's form is shown.
#[derive(Clone, Copy)]
pub enum ApprovalOrigin<'a> {
    /// In the list, with the run that made the request, if one did.
    List(Option<&'a Run>),
    /// On the page of this run, to which the form returns.
    RunPage(&'a RunId),
}

impl ApprovalsPage {
    pub fn render(&self, now: Timestamp) -> Html {
        let grant_rows = self.grants.iter().flat_map(|grant| {
            grant
                .scopes
                .iter()
                .map(move |scope| render_grant_row(grant, scope))
        });
        html! {
            h1 { "Approvals" }
            div #approvals data-live {
                @if self.approvals.is_empty() {
                    (render_empty_state("Nobody is asking for anything. When an agent needs a scope that it lacks, it shows here."))
                }
                @for approval in &self.approvals {
                    @let run = self.active_runs.iter().find(|run| run.session == approval.session);
                    (render_approval_form(approval, ApprovalOrigin::List(run), now))
                }
                @if !self.grants.is_empty() {
                    h2 { "Granted always" }
                    (render_table(["Scope", "Project", "To", "Actions"], grant_rows))
                }
            }
        }
    }
}

fn render_grant_row(grant: &PolicyRule, scope: &Scope) -> [Html; 4] {
    let action = html! {
        @if let Some(project_id) = &grant.project_id {
            form.inline method="post" action={ "grants/" (project_id) "/withdraw" } {
                (render_form_id())
                input type="hidden" name="kind" value=(grant.kind);
                button name="scope" value=(scope) { "Withdraw" }
            }
        }
    };
    [
        html! { code { (scope) } },
        html! { (grant.project_name.as_deref().unwrap_or_default()) },
        html! { "every " (grant.kind) },
        action,
    ]
}

pub fn render_approval_form(approval: &Approval, origin: ApprovalOrigin, now: Timestamp) -> Html {
    html! {
        form.card.approval method="post" action={ "approvals/" (approval.id) } {
            (render_form_id())
            h2 {
                (approval.author) " asks for "
                @for scope in approval.scopes.iter() { code { (scope) } " " }
            }
            @for effect in approval.scopes.iter().filter_map(describe_scope) { p { strong { (effect) } } }
            blockquote { (approval.why) }
            p.meta {
                "In " a href=(format_session_path(&approval.session)) { (approval.project) }
                @if let ApprovalOrigin::List(Some(run)) = origin {
                    ", for the run " a href=(format_run_path(&run.id)) { (format!("{:.80}", run.prompt)) }
                }
                ", " (render_time(approval.asked_at, now))
            }
            @if let ApprovalOrigin::RunPage(run_id) = origin { input type="hidden" name="run" value=(run_id); }
            div.actions {
                button.primary name="decision" value=(Decision::Once) { "Allow once" }
                button name="decision" value=(Decision::Always) { "Always in this project" }
                button.danger name="decision" value=(Decision::Deny) { "Deny" }
            }
            p.note { "Allowing once, or denying, lasts until this session ends." }
        }
    }
}

/// Describes what `scope` permits, by the longest prefix of its name that has a description.
fn describe_scope(scope: &Scope) -> Option<&'static str> {
    const EFFECTS: [(&str, &str); 11] = [
        (
            "fs:outside-project",
            "It could then read and write all of your files, your SSH keys included.",
        ),
        (
            "fs:read:",
            "It could then read that path, which is outside the project.",
        ),
        (
            "fs:write:",
            "It could then change that path, and no rollback undoes a change outside the project.",
        ),
        ("net:read:", "It could then download from that host."),
        (
            "net:unix:",
            "It could then use the service behind that socket, with your rights.",
        ),
        (
            "net:",
            "It could then exchange data with that host, and send it whatever it can read.",
        ),
        (
            "net",
            "It could then send whatever it can read to anyone, and reach services on your machine.",
        ),
        (
            "edit:",
            "It could then change those files in the project. You can roll that back.",
        ),
        ("generate:", "It could then start runs, which cost money."),
        ("read", "It could then read the project's files."),
        ("run", "It could then run shell commands in the sandbox."),
    ];
    let name = scope.to_string();
    let (_, effect) = EFFECTS
        .iter()
        .find(|(prefix, _)| name.starts_with(prefix))?;
    Some(effect)
}
