//! One session: its timeline, its changes, and its commands' output.

use ara_proto::change::Changes;
use ara_proto::command::{history, process};
use ara_proto::hands::Action;
use ara_proto::method::fleet::ListProjects;
use ara_proto::method::session::{End, Move};
use ara_proto::method::{Method, work};
use ara_proto::{ProcessId, Result, SessionId, TransactionId};
use axum::extract::{Path, Query};
use axum::response::Response;
use maud::Html;

use super::CursorQuery;
use crate::web::session_context::SessionContext;
use crate::web::templates::layout::Section;
use crate::web::templates::session::{render_diff, render_output, render_turn};
use crate::web::templates::timeline::{MoveTarget, TimelinePage};

const OUTPUT_PAGE_BYTES: usize = 200_000;

pub async fn show_timeline(context: SessionContext, Query(query): Query<CursorQuery>) -> Response {
    let content = load_timeline_page(&context, query.cursor).await;
    context
        .user
        .respond(Some(Section::Sessions), "Session", content)
        .await
}

async fn load_timeline_page(context: &SessionContext, cursor: Option<String>) -> Result<Html> {
    let session = &context.session;
    let timeline = context
        .execute_as_reviewer(Action::Timeline { cursor })
        .await;
    let mut processes = Vec::new();
    if timeline.is_ok() && !context.has_ended() {
        let list = context
            .execute_as_reviewer(Action::from_query(process::List {}))
            .await;
        processes = list.map_or_default(|list: process::ListResult| list.processes);
    }
    let page = TimelinePage {
        timeline,
        processes,
        move_targets: list_move_targets(context).await?,
        session: session.to_view(),
        is_in_cloud: session.is_in_cloud(),
        granted_scopes: &session.granted,
        approved_by: &session.approved_by,
        began_at: session.began_at,
    };
    Ok(page.render(context.user.now()))
}

/// Lists where the session can move: to the cloud, or from there to a device that has its project.
async fn list_move_targets(context: &SessionContext) -> Result<Vec<MoveTarget>> {
    let SessionContext { user, session } = context;
    let mut targets = Vec::new();
    if !session.targets_cloud() {
        if user.state.pool.has_hosts().await? {
            targets.push(MoveTarget::Cloud);
        }
        return Ok(targets);
    }
    for project in user.call(ListProjects {}).await? {
        if session.get_project_name() == Some(project.name.as_str())
            && let Some(id) = project.device
        {
            targets.push(MoveTarget::Device {
                id,
                name: project.device_name,
            });
        }
    }
    Ok(targets)
}

pub async fn move_session(
    context: SessionContext,
    Path((_, target)): Path<(SessionId, String)>,
) -> Response {
    // The method clamps `wait` to its maximum.
    submit_form(
        context,
        Move {
            target,
            wait: Some(f64::MAX),
        },
    )
    .await
}

pub async fn end_session(context: SessionContext) -> Response {
    submit_form(context, End { brief: true }).await
}

/// Calls a form's method in the session, and then shows its timeline.
async fn submit_form(context: SessionContext, params: impl Method) -> Response {
    let session_path = context.get_path();
    match context.call_in_session(params).await {
        Ok(_) => context.user.redirect_to(&session_path),
        Err(error) => {
            show_timeline(
                context.with_form_error(&session_path, error),
                Query(CursorQuery::default()),
            )
            .await
        }
    }
}

pub async fn show_diff(context: SessionContext, Query(query): Query<CursorQuery>) -> Response {
    let mut diff = work::Diff {
        cursor: query.cursor,
        path: query.path,
        ..work::Diff::default()
    };
    let changes: Result<Changes> = if context.has_ended() {
        diff.of = Some(context.session.id.clone());
        context.call_in_project(diff).await
    } else {
        context.execute_as_reviewer(Action::Diff(diff)).await
    };
    let content = changes.map(|changes| render_diff(&context.session.id, &changes));
    context.respond("Changes", content).await
}

pub async fn show_turn(
    context: SessionContext,
    Path((_, transaction)): Path<(SessionId, TransactionId)>,
    Query(query): Query<CursorQuery>,
) -> Response {
    let show = history::Show {
        transaction,
        path: query.path,
        cursor: query.cursor,
        patch: false,
    };
    let content = load_turn_page(&context, show).await;
    context.respond("Turn", content).await
}

async fn load_turn_page(context: &SessionContext, show: history::Show) -> Result<Html> {
    let result = context
        .call_in_project(work::Query::from_typed(show)?)
        .await?;
    let turn: history::ShowResult = serde_json::from_value(result)?;
    Ok(render_turn(&context.session.id, &turn, context.user.now()))
}

pub async fn show_output(
    context: SessionContext,
    Path((_, process_id)): Path<(SessionId, ProcessId)>,
    Query(query): Query<CursorQuery>,
) -> Response {
    let content = load_output_page(&context, process_id, query.cursor).await;
    context.respond("Output", content).await
}

async fn load_output_page(
    context: &SessionContext,
    process_id: ProcessId,
    cursor: Option<String>,
) -> Result<Html> {
    let session_id = &context.session.id;
    // Output is discarded when its session ends.
    context
        .user
        .state
        .sessions
        .get_live_session(session_id)
        .await?;
    let read = process::Read {
        process: process_id.clone(),
        cursor,
        tail: false,
        wait: None,
        limit: Some(OUTPUT_PAGE_BYTES),
    };
    let output = context
        .execute_as_reviewer(Action::from_query(read))
        .await?;
    let list: process::ListResult = context
        .execute_as_reviewer(Action::from_query(process::List {}))
        .await?;
    let process = list
        .processes
        .iter()
        .find(|process| process.id == process_id);
    Ok(render_output(
        session_id,
        &process_id,
        process.map(|process| process.command.as_str()),
        &output,
    ))
}
