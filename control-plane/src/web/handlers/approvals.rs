//! Agents' pending requests for scopes, and the grants that outlast a session.

use ara_proto::method::run;
use ara_proto::method::session::{Approval, Decide, Decision, ListApprovals};
use ara_proto::{ApprovalId, AuthorKind, ProjectId, Result, RunId, Scope};
use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use maud::Html;
use serde::Deserialize;

use crate::web::templates::approvals::ApprovalsPage;
use crate::web::templates::layout::Section;
use crate::web::templates::session::format_run_path;
use crate::web::user::WebUser;

pub async fn list_approvals(user: WebUser) -> Response {
    let content = load_approvals_page(&user).await;
    user.respond(Some(Section::Approvals), "Approvals", content)
        .await
}

async fn load_approvals_page(user: &WebUser) -> Result<Html> {
    let approvals = user.call(ListApprovals {}).await?;
    let mut active_runs = Vec::new();
    if !approvals.is_empty() {
        active_runs = user.call(run::List::default()).await?;
        active_runs.retain(|run| !run.state.is_terminal());
    }
    let page = ApprovalsPage {
        approvals,
        active_runs,
        grants: user
            .state
            .approvals
            .list_persistent_grants(&user.caller)
            .await?,
    };
    Ok(page.render(user.now()))
}

async fn finish_form(user: WebUser, next_path: &str, notice: Result<String>) -> Response {
    match user.redirect_with_notice(next_path, notice).await {
        Ok(response) => response,
        Err(error) => list_approvals(user.with_form_error("approvals", error)).await,
    }
}

#[derive(Deserialize)]
pub struct DecisionForm {
    decision: Decision,
    /// The run to whose page the browser returns.
    run: Option<RunId>,
}

pub async fn decide_approval(
    user: WebUser,
    Path(approval): Path<ApprovalId>,
    Form(DecisionForm { decision, run }): Form<DecisionForm>,
) -> Response {
    let next_path = match &run {
        Some(run_id) => format_run_path(run_id),
        None => "approvals".to_owned(),
    };
    let decided = user.call(Decide { approval, decision }).await;
    let notice = decided.map(|approval| describe_decision(&approval, decision));
    finish_form(user, &next_path, notice).await
}

fn describe_decision(approval: &Approval, decision: Decision) -> String {
    let Approval {
        scopes, project, ..
    } = approval;
    match decision {
        Decision::Once => format!("Granted `{scopes}` until that session ends."),
        Decision::Always => format!("Granted `{scopes}` always, in {project}."),
        Decision::Deny => format!("Denied `{scopes}`."),
    }
}

#[derive(Deserialize)]
pub struct GrantForm {
    kind: AuthorKind,
    scope: Scope,
}

pub async fn withdraw_grant(
    user: WebUser,
    Path(project): Path<ProjectId>,
    Form(GrantForm { kind, scope }): Form<GrantForm>,
) -> Response {
    let approvals = &user.state.approvals;
    let result = approvals
        .withdraw_persistent_grant(&user.caller, &project, kind, &scope)
        .await;
    let notice =
        result.map(|()| format!("Withdrew `{scope}`. Live sessions keep it until they end."));
    finish_form(user, "approvals", notice).await
}
