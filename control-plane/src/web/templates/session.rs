//! How a session is named and linked, and its subpages: changes, one turn, and command output.

use anstream::adapter::strip_str as strip_ansi_escapes;
use ara_proto::change::{Change, Changes};
use ara_proto::command::history::ShowResult;
use ara_proto::command::process::{ProcessOutput, ProcessStatus};
use ara_proto::format::pluralize;
use ara_proto::method::session::{CLOUD, Session};
use ara_proto::{ProcessId, RunId, SessionId, Timestamp};
use maud::{Html, html};

use super::badge::{BadgeStyle, render_badge, render_state_badge};
use super::changes::render_changes_with_links;
use super::components::{
    format_url, render_breadcrumb, render_empty_state, render_next_page_link, render_time,
};
use super::undo::UndoTarget;

pub fn format_session_path(session_id: &SessionId) -> String {
    format!("sessions/{session_id}")
}

pub fn format_run_path(run_id: &RunId) -> String {
    format!("runs/{run_id}")
}

/// Returns the session's label, or its id if the label is blank.
pub fn get_session_title(session: &Session) -> &str {
    match &session.label {
        Some(label) if !label.trim().is_empty() => label,
        _ => session.id.as_str(),
    }
}

/// Renders the session's author, project and location.
pub fn render_session_summary(session: &Session) -> Html {
    html! {
        (session.author) " in " strong { (session.project.as_deref().unwrap_or("no project yet")) }
        @if session.target.as_deref() == Some(CLOUD) { ", in the cloud" }
        @if let Some(progress) = &session.progress { " (" (progress) ")" }
    }
}

/// Renders `content` below a link back to the timeline of `session`.
pub fn render_subpage(session: &Session, content: Html) -> Html {
    html! {
        (render_breadcrumb(&format_session_path(&session.id), get_session_title(session)))
        (content)
    }
}

pub fn render_diff(session_id: &SessionId, page: &Changes) -> Html {
    let page_path = format!("{}/diff", format_session_path(session_id));
    html! {
        h1 { (pluralize(page.total, "change")) }
        (render_changes_page(session_id, &page_path, page, &UndoTarget::default()))
    }
}

pub fn render_turn(session_id: &SessionId, turn: &ShowResult, now: Timestamp) -> Html {
    let ShowResult {
        transaction,
        changes,
    } = turn;
    let page_path = format!(
        "{}/turns/{}",
        format_session_path(session_id),
        transaction.id
    );
    let target = UndoTarget {
        transaction: Some(transaction.id.clone()),
        ..UndoTarget::default()
    };
    html! {
        h1 { (transaction.why.as_deref().unwrap_or("No reason given")) }
        p.meta {
            (transaction.author) ", " (render_time(transaction.at, now)) ", "
            (pluralize(changes.total, "change"))
        }
        (render_changes_page(session_id, &page_path, changes, &target))
    }
}

/// Renders `page`. Each file has a link that undoes its part of `target`.
fn render_changes_page(
    session_id: &SessionId,
    page_path: &str,
    page: &Changes,
    target: &UndoTarget,
) -> Html {
    let session_path = format_session_path(session_id);
    let render_links = |change: &Change| {
        let file_target = UndoTarget {
            path: Some(change.path.clone()),
            from: change.from.clone(),
            ..target.clone()
        };
        html! {
            p.links {
                @if change.truncated { a href=(format_url(page_path, "path", &change.path)) { "Show the whole change" } }
                a href=(file_target.format_url(&session_path, "undo")) { "Undo this file…" }
            }
        }
    };
    html! {
        @for path in &page.unrecorded {
            p.note { code { (path) } " may have changed. History leaves it out, so that cannot be undone." }
        }
        @for branch in &page.unsubmitted {
            p.note {
                "The branch " code { (branch) } " has changes that are not submitted. "
                code { "ara diff --branch" } " shows them."
            }
        }
        @if page.changes.is_empty() { (render_empty_state("There are no changes.")) }
        (render_changes_with_links(&page.changes, render_links))
        @if let Some(cursor) = &page.cursor { (render_next_page_link(page_path, cursor, "Next files")) }
    }
}

pub fn render_output(
    session_id: &SessionId,
    process_id: &ProcessId,
    command: Option<&str>,
    output: &ProcessOutput,
) -> Html {
    let page_path = format!("{}/output/{process_id}", format_session_path(session_id));
    let status_badge = match (output.status, output.exit_code) {
        (ProcessStatus::Exited, Some(exit_code)) if exit_code != 0 => {
            render_badge("failed", BadgeStyle::Failure)
        }
        (status, _) => render_state_badge(status),
    };
    html! {
        h1 { "Command output" }
        @if let Some(command) = command { p { code { (command) } } }
        div #output data-live[output.status == ProcessStatus::Running] {
            p {
                (status_badge)
                @if let Some(exit_code) = output.exit_code { " with status " (exit_code) }
            }
            @if output.dropped > 0 { p.note { (output.dropped) " bytes were not kept." } }
            (render_output_stream("Standard output", &output.stdout))
            (render_output_stream("Standard error", &output.stderr))
            @if output.stdout.is_empty() && output.stderr.is_empty() {
                (render_empty_state("It has printed nothing."))
            }
            @if output.more { (render_next_page_link(&page_path, &output.cursor, "More")) }
        }
    }
}

fn render_output_stream(heading: &str, text: &str) -> Html {
    html! {
        @if !text.is_empty() {
            h2 { (heading) }
            pre.output { (strip_ansi_escapes(text).to_string()) }
        }
    }
}
