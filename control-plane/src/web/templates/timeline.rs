//! A session's main page: its scopes, its actions, and its turns and checkpoints.

use ara_proto::command::process::{ProcessInfo, ProcessStatus};
use ara_proto::format::pluralize;
use ara_proto::method::session::{CLOUD, Session, SessionState};
use ara_proto::method::work::{Checkpoint, Timeline, TurnState, TurnSummary};
use ara_proto::{DeviceId, Result, Scopes, Timestamp};
use maud::{Html, html};

use super::badge::{BadgeStyle, render_badge, render_state_badge};
use super::components::{
    format_url, render_empty_state, render_error, render_next_page_link, render_post_button,
    render_time,
};
use super::session::{format_session_path, get_session_title, render_session_summary};

const MAX_UNTRACKED_PATHS: usize = 20;

/// A location to which the session can move.
pub enum MoveTarget {
    Cloud,
    Device { id: DeviceId, name: String },
}

pub struct TimelinePage<'a> {
    pub session: Session,
    pub is_in_cloud: bool,
    pub granted_scopes: &'a Scopes,
    pub approved_by: &'a str,
    pub began_at: Timestamp,
    /// Empty once the session has ended.
    pub processes: Vec<ProcessInfo>,
    pub move_targets: Vec<MoveTarget>,
    /// An error replaces only the timeline, so the actions stay usable while the device is offline.
    pub timeline: Result<Timeline>,
}

impl TimelinePage<'_> {
    pub fn render(&self, now: Timestamp) -> Html {
        html! {
            div #timeline data-live[self.is_live()] {
                h1 { (get_session_title(&self.session)) " " (render_state_badge(self.session.state)) }
                p.meta { (render_session_summary(&self.session)) ", begun " (render_time(self.began_at, now)) }
                p.chips {
                    span.note { "Scopes, approved by " (self.approved_by) ":" } " "
                    @for scope in self.granted_scopes.iter() { code { (scope) } " " }
                }
                (self.render_actions())
                @match &self.timeline {
                    Ok(timeline) => (self.render_timeline(timeline, now)),
                    Err(error) => (render_error(error)),
                }
            }
        }
    }

    fn is_live(&self) -> bool {
        self.session.state == SessionState::Live
    }

    /// Returns whether the changes can be diffed and rolled back. Those of an ended cloud session
    /// must be merged into a device first.
    fn is_reviewable(&self) -> bool {
        self.is_live() || !self.is_in_cloud
    }

    fn render_actions(&self) -> Html {
        let session_path = format_session_path(&self.session.id);
        let end_confirmation = "End this session and stop its commands? Its changes stay.";
        html! {
            div.actions {
                @if self.is_reviewable() {
                    a.button.primary href={ (session_path) "/diff" } { "Review all changes" }
                    a.button href={ (session_path) "/undo" } { "Roll back all…" }
                }
                @if self.is_live() || self.is_in_cloud {
                    @for target in &self.move_targets { (render_move_button(&session_path, target)) }
                }
                @if self.is_live() {
                    (render_post_button(&format!("{session_path}/end"), "End session", Some(end_confirmation)))
                }
            }
        }
    }

    fn render_timeline(&self, timeline: &Timeline, now: Timestamp) -> Html {
        html! {
            h2 { (pluralize(timeline.turn_count, "turn")) }
            @if timeline.checkpoints.is_empty() {
                (render_empty_state("Nothing has been changed yet. Each turn shows here as it happens."))
            }
            ol.timeline {
                @for checkpoint in timeline.checkpoints.iter().rev() {
                    @match timeline.turns.iter().find(|turn| turn.checkpoint == checkpoint.id) {
                        Some(turn) => (self.render_turn_item(checkpoint, turn, now)),
                        None => (self.render_checkpoint_item(checkpoint)),
                    }
                }
            }
            @if let Some(cursor) = &timeline.cursor {
                (render_next_page_link(&format_session_path(&self.session.id), cursor, "Earlier turns"))
            }
            @if !timeline.outside_history.is_empty() {
                p.note {
                    "Not covered by history: "
                    @for path in timeline.outside_history.iter().take(MAX_UNTRACKED_PATHS) { code { (path) } " " }
                }
            }
        }
    }

    /// Renders a checkpoint that was created explicitly, without a turn.
    fn render_checkpoint_item(&self, checkpoint: &Checkpoint) -> Html {
        html! {
            li.checkpoint {
                h3 { "Checkpoint: " (checkpoint.label.as_deref().unwrap_or("unnamed")) }
                p.links { (self.render_rollback_link(checkpoint, "Roll back to here…")) }
            }
        }
    }

    fn render_turn_item(
        &self,
        checkpoint: &Checkpoint,
        turn: &TurnSummary,
        now: Timestamp,
    ) -> Html {
        let session_path = format_session_path(&self.session.id);
        html! {
            li.undone[turn.undone] {
                h3 {
                    (turn.why.as_deref().unwrap_or("No reason given")) " "
                    @if turn.undone {
                        (render_badge("undone", BadgeStyle::Neutral))
                    } @else if turn.state != TurnState::Done {
                        (render_state_badge(turn.state))
                    }
                    @for process in self.processes.iter().filter(|process| turn.processes.contains(&process.id)) {
                        " " (render_failure_badge(process))
                    }
                    " " span.note { (render_time(turn.at, now)) }
                }
                p.chips { @for command in &turn.commands { code { (command) } " " } }
                p.links {
                    @if let Some(transaction) = &turn.transaction {
                        a href={ (session_path) "/turns/" (transaction) } {
                            (pluralize(turn.changed, "path")) " changed"
                        }
                        @if !turn.undone {
                            a href=(self.format_undo_url("transaction", transaction.as_str())) { "Revert this turn…" }
                        }
                    }
                    @if self.is_live() {
                        @for process in &turn.processes { a href={ (session_path) "/output/" (process) } { "Output" } }
                    }
                    (self.render_rollback_link(checkpoint, "Roll back to before this…"))
                }
            }
        }
    }

    fn render_rollback_link(&self, checkpoint: &Checkpoint, label: &str) -> Html {
        html! {
            @if self.is_reviewable() { a href=(self.format_undo_url("to", checkpoint.id.as_str())) { (label) } }
        }
    }

    fn format_undo_url(&self, parameter: &str, value: &str) -> String {
        format_url(
            &format!("{}/undo", format_session_path(&self.session.id)),
            parameter,
            value,
        )
    }
}

/// Renders how `process` ended, unless it succeeded or is still running.
fn render_failure_badge(process: &ProcessInfo) -> Html {
    match (process.status, process.exit_code) {
        (ProcessStatus::Running, _) | (ProcessStatus::Exited, Some(0) | None) => html! {},
        (ProcessStatus::Exited, Some(exit_code)) => {
            render_badge(&format!("exit {exit_code}"), BadgeStyle::Failure)
        }
        (status, _) => render_state_badge(status),
    }
}

fn render_move_button(session_path: &str, target: &MoveTarget) -> Html {
    let (target, label) = match target {
        MoveTarget::Cloud => (CLOUD, "Move to the cloud".to_owned()),
        MoveTarget::Device { id, name } => (id.as_str(), format!("Merge into {name}")),
    };
    render_post_button(&format!("{session_path}/move/{target}"), &label, None)
}
