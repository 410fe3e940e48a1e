//! The preview and the result of a rollback or revert.

use std::collections::BTreeMap;

use ara_proto::command::process::ProcessInfo;
use ara_proto::format::pluralize;
use ara_proto::method::run::Run;
use ara_proto::method::work::{Timeline, TransactionResponse, TurnSummary};
use ara_proto::{CheckpointId, Error, Result, TransactionId};
use maud::{Html, html};
use serde::Deserialize;
use url::form_urlencoded;

use super::changes::{render_changes, render_conflicts};
use super::components::{
    render_empty_state, render_error, render_form_id, render_message, render_post_button,
};

/// With more unsure paths than this, checkboxes select a whole directory, or all paths.
const MAX_UNGROUPED_PATHS: usize = 3;
const MAX_NAMED_TURNS: usize = 5;

/// What to undo. Without `to` or `transaction`, the whole session is rolled back.
#[derive(Clone, Default, Deserialize)]
pub struct UndoTarget {
    pub to: Option<CheckpointId>,
    pub transaction: Option<TransactionId>,
    /// Undo only this file.
    pub path: Option<String>,
    /// The previous path of that file, if it was renamed.
    pub from: Option<String>,
    /// Leave the files that conflict as they are, and undo the rest.
    #[serde(default)]
    pub keep_conflicts: bool,
}

impl UndoTarget {
    pub fn get_label(&self) -> &'static str {
        match self.transaction {
            Some(_) => "Revert",
            None => "Roll back",
        }
    }

    /// Formats the URL of the session's subpage `page`, with this target as its query.
    pub fn format_url(&self, session_path: &str, page: &str) -> String {
        let mut query = form_urlencoded::Serializer::new(String::new());
        query.extend_pairs(self.to.iter().map(|id| ("to", id.as_str())));
        query.extend_pairs(
            self.transaction
                .iter()
                .map(|id| ("transaction", id.as_str())),
        );
        query.extend_pairs(self.path.iter().map(|path| ("path", path)));
        query.extend_pairs(self.from.iter().map(|path| ("from", path)));
        if self.keep_conflicts {
            query.append_pair("keep_conflicts", "true");
        }
        format!("{session_path}/{page}?{}", query.finish())
    }

    /// Returns the turns on this page of `timeline` that the target covers, oldest first.
    pub fn select_turns<'a>(&self, timeline: &'a Timeline) -> Vec<&'a TurnSummary> {
        let find_index = |id: &CheckpointId| {
            timeline
                .checkpoints
                .iter()
                .position(|checkpoint| checkpoint.id == *id)
        };
        let first_index = self.to.as_ref().and_then(find_index);
        let is_covered = |turn: &&TurnSummary| match &self.transaction {
            Some(_) => turn.transaction == self.transaction,
            None => find_index(&turn.checkpoint) >= first_index,
        };
        timeline.turns.iter().filter(is_covered).collect()
    }
}

pub struct UndoPreview<'a> {
    pub target: &'a UndoTarget,
    pub session_path: String,
    /// The newest page of the session's turns.
    pub timeline: Timeline,
    /// The session's runs, newest first.
    pub runs: Vec<Run>,
    /// The running processes that the undo would stop.
    pub processes: Vec<ProcessInfo>,
    /// The conflicting paths that the undo leaves as they are.
    pub kept_paths: Vec<String>,
    /// The dry run that leaves unsure changes in place.
    pub plan: Result<TransactionResponse>,
    /// Identifies `plan`, so that the form does not apply anything else.
    pub fingerprint: Option<String>,
    /// The dry run that also undoes all unsure changes, if there are any.
    pub plan_with_unsure: Option<Result<TransactionResponse>>,
    pub unsure_fingerprint: Option<String>,
}

impl UndoPreview<'_> {
    pub fn render(&self) -> Html {
        let has_foreground_command = self.processes.iter().any(|process| !process.background);
        html! {
            h1 { (self.target.get_label()) ": preview" }
            div #preview data-live[has_foreground_command] {
                (self.render_coverage())
                (self.render_processes())
                @if has_foreground_command {
                    p { "A command's changes are listed once it has ended, so stop it or wait for it." }
                    (render_post_button(&self.target.format_url(&self.session_path, "stop"), "Stop it, and list its changes", None))
                } @else {
                    @match &self.plan {
                        Ok(plan) => (self.render_plan(plan)),
                        Err(error) => (self.render_plan_error(error)),
                    }
                }
            }
        }
    }

    /// Names the turns that the undo covers and, for a run, its follow-ups.
    fn render_coverage(&self) -> Html {
        let mut turns = self.target.select_turns(&self.timeline);
        turns.retain(|turn| !turn.undone);
        let is_target = |run: &Run| run.checkpoint.is_some() && run.checkpoint == self.target.to;
        let follow_ups = &self.runs[..self.runs.iter().position(is_target).unwrap_or(0)];
        html! {
            @if let Some(path) = &self.target.path { p { "Only " code { (path) } "." } }
            @if !turns.is_empty() {
                p.meta {
                    "It covers "
                    @for (index, turn) in turns.iter().rev().take(MAX_NAMED_TURNS).enumerate() {
                        @if index > 0 { ", " }
                        q { (turn.why.as_deref().unwrap_or("No reason given")) }
                    }
                    @if turns.len() > MAX_NAMED_TURNS { " and earlier turns" }
                    "."
                }
            }
            @if !follow_ups.is_empty() {
                p.callout.warning {
                    "This also undoes the run's " (pluralize(follow_ups.len(), "follow-up")) ":"
                    @for run in follow_ups.iter().rev() { " " q { (format!("{:.80}", run.prompt)) } }
                }
            }
        }
    }

    fn render_processes(&self) -> Html {
        html! {
            @for process in &self.processes {
                p.callout.warning {
                    code { (format!("{:.200}", process.command)) } " is still running"
                    @if process.background { " in the background, and will be stopped" }
                    "."
                }
            }
        }
    }

    fn render_plan_error(&self, error: &Error) -> Html {
        let target = UndoTarget {
            keep_conflicts: true,
            ..self.target.clone()
        };
        html! {
            (render_undo_error(error))
            @if error.details.keep.is_some() && !self.target.keep_conflicts {
                div.actions {
                    a.button.primary href=(target.format_url(&self.session_path, "undo")) { "Keep these files, and undo the rest…" }
                    a.button href=(self.session_path) { "Cancel" }
                }
            }
        }
    }

    fn render_plan(&self, plan: &TransactionResponse) -> Html {
        let unsure_paths = list_unsure_paths(plan);
        html! {
            @if !self.kept_paths.is_empty() {
                p.chips { "These conflict, and stay as they are: " @for path in &self.kept_paths { code { (path) } " " } }
            }
            @if plan.changes.is_empty() && unsure_paths.is_empty() && self.processes.is_empty() {
                (render_empty_state("There is nothing to undo."))
                (render_irreversible_changes(plan))
            } @else {
                (self.render_form(plan, &unsure_paths))
                (render_undo_changes(plan))
                @if let Some(plan) = &self.plan_with_unsure {
                    h2 { "If you tick them" }
                    @match plan {
                        Ok(plan) => {
                            (render_changes(plan.changes.iter().filter(|change| change.unsure)))
                            (render_omitted_count(plan))
                        }
                        Err(error) => (render_undo_error(error)),
                    }
                }
            }
        }
    }

    fn render_form(&self, plan: &TransactionResponse, unsure_paths: &[String]) -> Html {
        html! {
            form method="post" action=(self.target.format_url(&self.session_path, "undo")) {
                (render_form_id())
                p {
                    "This will change " (format_path_count(plan))
                    @if !unsure_paths.is_empty() { ", and those that you tick" }
                    ". Other people's work stays."
                }
                input type="hidden" name="previewed" value=[&self.fingerprint];
                @if let Some(fingerprint) = &self.unsure_fingerprint {
                    input type="hidden" name="previewed_unsure" value=(fingerprint);
                }
                @if !unsure_paths.is_empty() { (render_unsure_checkboxes(unsure_paths)) }
                (render_irreversible_changes(plan))
                div.actions {
                    button.primary { (self.target.get_label()) }
                    a.button href=(self.session_path) { "Cancel" }
                }
            }
        }
    }
}

pub fn render_undo_result(session_path: &str, response: &TransactionResponse) -> Html {
    let unsure_paths = list_unsure_paths(response);
    html! {
        h1 { "Undone" }
        p { (format_path_count(response)) " changed. " }
        @if let Some(transaction) = &response.transaction {
            p { a href={ (session_path) "/undo?transaction=" (transaction) } { "Take this back…" } }
        }
        @if !unsure_paths.is_empty() {
            h2 { "Kept, since you did not tick them" }
            ul { @for path in &unsure_paths { li { code { (path) } } } }
        }
        (render_irreversible_changes(response))
        (render_undo_changes(response))
    }
}

/// Lists the paths that the undo skipped because their author is ambiguous.
pub fn list_unsure_paths(response: &TransactionResponse) -> Vec<String> {
    let unsure_changes = response.not_undone.iter().filter(|skipped| skipped.unsure);
    unsure_changes.map(|skipped| skipped.what.clone()).collect()
}

fn format_path_count(response: &TransactionResponse) -> String {
    pluralize(response.changes.len() + response.more_changes, "path")
}

fn render_undo_error(error: &Error) -> Html {
    html! {
        (render_error(error))
        @if let Some(conflicts) = &error.details.conflicts { (render_conflicts(conflicts)) }
    }
}

fn render_undo_changes(response: &TransactionResponse) -> Html {
    html! {
        @if !response.changes.is_empty() { h2 { "Changes" } }
        (render_changes(&response.changes))
        (render_omitted_count(response))
    }
}

fn render_omitted_count(response: &TransactionResponse) -> Html {
    html! {
        @if response.more_changes > 0 { p.note { "Not shown: " (pluralize(response.more_changes, "more change")) "." } }
    }
}

fn render_unsure_checkboxes(unsure_paths: &[String]) -> Html {
    let has_groups = unsure_paths.len() > MAX_UNGROUPED_PATHS;
    let mut paths_by_directory = BTreeMap::<&str, Vec<&str>>::new();
    for path in unsure_paths {
        let directory = path.find('/').map_or("", |index| &path[..=index]);
        paths_by_directory.entry(directory).or_default().push(path);
    }
    html! {
        fieldset {
            legend { "Unsure changes" }
            p {
                "These changed while a command ran, so you may have made the change yourself. "
                "Tick those to undo too."
            }
            @if has_groups {
                label.choice { input type="checkbox" name="unsure_prefix" value=""; "All " (unsure_paths.len()) }
            }
            @for (directory, paths) in paths_by_directory {
                @if has_groups && !directory.is_empty() && paths.len() > 1 {
                    label.choice { input type="checkbox" name="unsure_prefix" value=(directory); "All in " (directory) }
                }
                @for path in paths {
                    label.choice { input type="checkbox" name="unsure" value=(path); code { (path) } }
                }
            }
        }
    }
}

/// Renders what the undo skipped for any reason other than an ambiguous author.
fn render_irreversible_changes(response: &TransactionResponse) -> Html {
    let irreversible: Vec<_> = response
        .not_undone
        .iter()
        .filter(|skipped| !skipped.unsure)
        .collect();
    html! {
        @if !irreversible.is_empty() {
            h2 { "What cannot be undone" }
            ul {
                @for skipped in irreversible {
                    li { code { (skipped.what) } ": " (render_message(&skipped.reason)) }
                }
            }
        }
    }
}
