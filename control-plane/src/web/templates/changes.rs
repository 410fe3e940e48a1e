//! Diffs and conflicts.

use ara_proto::AuthorKind;
use ara_proto::change::{Change, Conflict};
use maud::{Html, html};
use serde_json::Value;

use super::badge::{BadgeStyle, render_badge, render_state_badge};
use super::components::render_table;
use super::diff_lines::render_diff_lines;
use super::fields::{render_entity_changes, render_field_changes, render_value};

/// Later files start collapsed, so that a long page renders quickly.
const EXPANDED_FILE_COUNT: usize = 25;
const GIT_SYMLINK_MODE: &str = "120000";

pub fn render_changes<'a>(changes: impl IntoIterator<Item = &'a Change>) -> Html {
    render_changes_with_links(changes, |_| html! {})
}

/// Renders `changes`, each followed by the result of `render_links`.
pub fn render_changes_with_links<'a>(
    changes: impl IntoIterator<Item = &'a Change>,
    render_links: impl Fn(&Change) -> Html,
) -> Html {
    html! {
        @for (index, change) in changes.into_iter().enumerate() {
            details.file open[index < EXPANDED_FILE_COUNT] {
                summary {
                    (render_state_badge(change.kind)) " "
                    code { @if let Some(old_path) = &change.from { (old_path) " → " } (change.path) }
                    @if change.unsure { " " (render_badge("unsure", BadgeStyle::Warning)) }
                }
                @for note in describe_diff_headers(change.diff.as_deref().unwrap_or_default()) { p.note { (note) } }
                (render_change_body(change))
                @if change.truncated { p.note { "This change is too large to show whole here." } }
                (render_links(change))
            }
        }
    }
}

/// Renders a scene entity by entity, and any other file as a text diff if it has one.
fn render_change_body(change: &Change) -> Html {
    match (&change.fields, &change.diff) {
        (Some(fields), _) if fields.iter().any(|field| field.entity.is_some()) => {
            render_entity_changes(fields, &change.names)
        }
        (_, Some(diff)) => render_text_diff(diff),
        (Some(fields), None) => html! { section.entity { (render_field_changes(fields)) } },
        (None, None) => html! {},
    }
}

fn render_text_diff(diff: &str) -> Html {
    // `str::lines` would hide a change of line endings.
    let hunk_lines: Vec<_> = diff
        .split_terminator('\n')
        .skip_while(|line| !line.starts_with("@@"))
        .collect();
    html! { @if !hunk_lines.is_empty() { (render_diff_lines(&hunk_lines)) } }
}

/// Describes what the git headers of `diff` say and its hunks do not.
fn describe_diff_headers(diff: &str) -> Vec<String> {
    let headers: Vec<_> = diff
        .lines()
        .take_while(|line| !line.starts_with("@@"))
        .collect();
    let find_header = |prefix| headers.iter().find_map(|line| line.strip_prefix(prefix));
    let mut notes = Vec::new();
    let mut modes = [
        "new file mode ",
        "deleted file mode ",
        "new mode ",
        "index ",
    ]
    .into_iter()
    .filter_map(find_header);
    if modes.any(|mode| mode.rsplit(' ').next() == Some(GIT_SYMLINK_MODE)) {
        notes.push("This is a symbolic link, and its line is its target.".to_owned());
    }
    if let Some(old_mode) = find_header("old mode ")
        && let Some(new_mode) = find_header("new mode ")
    {
        notes.push(format!("Its mode goes from {old_mode} to {new_mode}."));
    }
    if find_header("Binary files ").is_some() {
        notes.push("This file is not text.".to_owned());
    }
    notes
}

fn render_conflict_side(value: &Value) -> Html {
    match value {
        Value::String(text) if text.contains(['\0', char::REPLACEMENT_CHARACTER]) => {
            html! { span.note { "not text" } }
        }
        other => render_value(other),
    }
}

pub fn render_conflicts(conflicts: &[Conflict]) -> Html {
    render_table(
        ["Where", "Changed by", "Now", "If undone"],
        conflicts.iter().map(render_conflict_row),
    )
}

fn render_conflict_row(conflict: &Conflict) -> [Html; 4] {
    let location = html! {
        code { (conflict.path) }
        @if let Some(location) = &conflict.location { ", " (location) }
    };
    let author = match &conflict.author {
        Some(author) if author.kind == AuthorKind::External => html! { "Someone outside Ara" },
        Some(author) => html! { (author) },
        None => html! {},
    };
    [
        location,
        author,
        render_conflict_side(&conflict.theirs),
        render_conflict_side(&conflict.ours),
    ]
}
