//! Starting, following and cancelling runs.

use ara_proto::method::fleet::ListProjects;
use ara_proto::method::run::{self, Budget, Cancel, ListModels, ReadEvents, Run, Start};
use ara_proto::method::session::ListApprovals;
use ara_proto::{Code, Error, Result, RunId, SessionId};
use axum::Form;
use axum::extract::Path;
use axum::response::{Html as HtmlResponse, Response};
use maud::{Html, html};

use super::omit_if_blank;
use crate::brain::add_usage;
use crate::http::ApiError;
use crate::web::templates::layout::{Section, render_approval_count};
use crate::web::templates::runs::{
    ConversationPage, PromptForm, RunProgress, RunTranscript, RunsPage,
};
use crate::web::templates::session::format_run_path;
use crate::web::user::WebUser;

/// The most runs that a page shows besides its session's newest.
const MAX_EARLIER_RUNS: usize = 20;

pub async fn list_runs(user: WebUser) -> Response {
    respond_with_runs(user, PromptForm::default()).await
}

async fn respond_with_runs(user: WebUser, form: PromptForm) -> Response {
    let content = load_runs_page(&user, form).await;
    user.respond(Some(Section::Runs), "Runs", content).await
}

async fn load_runs_page(user: &WebUser, form: PromptForm) -> Result<Html> {
    let page = RunsPage {
        models: user.call(ListModels {}).await?,
        runs: user.call(run::List::default()).await?,
        projects: user.call(ListProjects {}).await?,
        has_cloud: user.state.pool.has_hosts().await?,
        form,
    };
    Ok(page.render(user.now()))
}

pub async fn start_run(user: WebUser, Form(form): Form<PromptForm>) -> Response {
    match (submit_prompt(&user, &form).await, form.run.clone()) {
        (Ok(run), _) => user.redirect_to(&format!("{}#status", format_run_path(&run.id))),
        (Err(error), None) => respond_with_runs(user.with_form_error("runs", error), form).await,
        (Err(error), Some(run_id)) => {
            let user = user.with_form_error(&format_run_path(&run_id), error);
            respond_with_conversation(user, &run_id, form).await
        }
    }
}

async fn submit_prompt(user: &WebUser, form: &PromptForm) -> Result<Run> {
    let mut params = Start {
        // Browsers submit a textarea with CRLF line endings.
        prompt: form.prompt.replace("\r\n", "\n"),
        project: form.project.clone(),
        target: omit_if_blank(form.target.clone()),
        model: form.model.clone(),
        ..Start::default()
    };
    if let Some(text) = omit_if_blank(form.budget.clone()) {
        let Some(cost) = text.parse().ok().filter(|cost: &f64| cost.is_finite()) else {
            let message = format!("the budget must be a number of dollars, got `{text:.40}`");
            return Err(Error::new(Code::BadArguments, message));
        };
        params.budget = Some(Budget {
            tokens: None,
            cost: Some(cost),
        });
    }
    if let Some(run_id) = &form.run {
        params.session = Some(read_events(user, run_id, None).await?.run.session);
    }
    user.call(params).await
}

pub async fn cancel_run(user: WebUser, Path(run): Path<RunId>) -> Response {
    let run_path = format_run_path(&run);
    match user
        .call(Cancel {
            run: run.clone(),
            session: None,
        })
        .await
    {
        Ok(_) => user.redirect_to(&run_path),
        Err(error) => show_run(user.with_form_error(&run_path, error), Path(run)).await,
    }
}

pub async fn show_run(user: WebUser, Path(run): Path<RunId>) -> Response {
    respond_with_conversation(user, &run, PromptForm::default()).await
}

async fn respond_with_conversation(user: WebUser, run_id: &RunId, form: PromptForm) -> Response {
    let content = load_conversation(&user, run_id, form).await;
    user.respond(Some(Section::Runs), "Run", content).await
}

/// Loads the newest run of the session of `run_id`, and a range of earlier ones that includes `run_id`.
async fn load_conversation(user: &WebUser, run_id: &RunId, form: PromptForm) -> Result<Html> {
    let session_id = read_events(user, run_id, None).await?.run.session;
    let runs = list_session_runs(user, &session_id).await?;
    let newest_id = runs.first().map_or(run_id, |run| &run.id);
    let earlier_runs = runs.get(1..).unwrap_or_default();
    let index = earlier_runs
        .iter()
        .position(|run| run.id == *run_id)
        .unwrap_or(0);
    let skipped_run_count = index - index % MAX_EARLIER_RUNS;
    let mut transcripts = Vec::new();
    for run in earlier_runs
        .iter()
        .skip(skipped_run_count)
        .take(MAX_EARLIER_RUNS)
        .rev()
    {
        transcripts.push(load_transcript(user, &run.id).await?);
    }
    let session = user
        .state
        .sessions
        .get_own_session(&user.caller, &session_id)
        .await?;
    let page = ConversationPage {
        session: session.to_view(),
        earlier_runs: transcripts,
        previous_run: earlier_runs
            .get(skipped_run_count + MAX_EARLIER_RUNS)
            .map(|run| run.id.clone()),
        skipped_run_count,
        progress: load_progress(user, newest_id).await?,
        models: user.call(ListModels {}).await?,
        form,
    };
    Ok(page.render(user.now()))
}

/// Responds with the parts of a run's page that change. It does not wait for events, because a
/// browser has only six connections to a host for all of its tabs.
pub async fn poll_events(
    user: WebUser,
    Path(run): Path<RunId>,
) -> Result<HtmlResponse<String>, ApiError> {
    let progress = load_progress(&user, &run).await?;
    let approval_count = user.call(ListApprovals {}).await?.len();
    let fragment = html! { (render_approval_count(approval_count)) (progress.render(user.now())) };
    Ok(HtmlResponse(fragment.into_string()))
}

async fn load_progress(user: &WebUser, run_id: &RunId) -> Result<RunProgress> {
    let transcript = load_transcript(user, run_id).await?;
    let session_id = &transcript.run.session;
    let mut pending_approvals = user.call(ListApprovals {}).await?;
    pending_approvals.retain(|approval| approval.session == *session_id);
    let mut other_runs = list_session_runs(user, session_id).await?;
    other_runs.retain(|run| run.id != *run_id);
    let usages = other_runs.into_iter().map(|run| run.usage);
    Ok(RunProgress {
        earlier_usage: usages.reduce(|total, usage| add_usage(total, &usage)),
        transcript,
        pending_approvals,
    })
}

/// Reads pages of events until the run has ended, or there are no more for now.
async fn load_transcript(user: &WebUser, run_id: &RunId) -> Result<RunTranscript> {
    let mut events = Vec::new();
    let mut cursor = None;
    loop {
        let page = read_events(user, run_id, cursor.clone()).await?;
        let has_stored_events = page
            .events
            .iter()
            .any(|event| matches!(event, run::Event::ToolResult { .. }));
        events.extend(page.events);
        // Streamed text could extend the loop indefinitely, and a full page always has a tool's result.
        if page.run.state.is_terminal() || !has_stored_events {
            return Ok(RunTranscript {
                run: page.run,
                events,
            });
        }
        cursor = Some(page.cursor);
    }
}

async fn read_events(
    user: &WebUser,
    run_id: &RunId,
    cursor: Option<String>,
) -> Result<run::Events> {
    user.call(ReadEvents {
        run: run_id.clone(),
        session: None,
        cursor,
        wait: None,
    })
    .await
}

/// Lists the runs of a session, newest first.
async fn list_session_runs(user: &WebUser, session_id: &SessionId) -> Result<Vec<Run>> {
    user.call(run::List {
        session: Some(session_id.clone()),
        project: None,
    })
    .await
}
