//! Changes, transactions and notices as text.

use anstyle::Style;
use ara_proto::change::{Change, ChangeKind, FieldChange, Notice, SkippedChange, Transaction};
use ara_proto::format::{format_elapsed, pluralize};
use ara_proto::method::work::TransactionResponse;
use ara_proto::{Error, Timestamp};
use serde_json::Value;

use super::groups::{Group, group_by_directory};
use super::{
    BOLD, CYAN, DIM, GREEN, RED, YELLOW, escape_control, escape_line, format_diagnostic, paint,
};

/// The lines of a diff's header that the change's heading already covers.
const REDUNDANT_HEADER_PREFIXES: [&str; 5] = ["diff ", "index ", "--- ", "+++ ", "rename "];

fn format_heading(change: &Change) -> String {
    let color = match change.kind {
        ChangeKind::Added => GREEN,
        ChangeKind::Deleted => RED,
        ChangeKind::Modified | ChangeKind::Renamed => YELLOW,
    };
    let mut heading = paint(color, format!("{:<8}", change.kind.to_string())) + " ";
    if let Some(from) = &change.from {
        heading += &format!("{} -> ", escape_line(from));
    }
    heading += &escape_line(&change.path);
    if change.unsure {
        heading += &paint(YELLOW, " (unsure)");
    }
    heading
}

/// Formats one line per change.
pub fn format_list(changes: &[Change]) -> String {
    changes.iter().map(format_list_item).collect()
}

fn format_list_item(change: &Change) -> String {
    format!("  {}\n", format_heading(change))
}

/// Like [`format_list`], but a long list has one line per directory. A last line counts the
/// `omitted_count` changes that the response left out.
pub fn format_summary(changes: &[Change], omitted_count: usize) -> String {
    let mut text = String::new();
    for group in group_by_directory(changes, |change| &change.path) {
        text += &match group {
            Group::Single(change) => format_list_item(change),
            Group::Directory { path, items } => {
                format!(
                    "  {} {}\n",
                    paint(YELLOW, "changed "),
                    format_directory(path, items.len())
                )
            }
        };
    }
    if omitted_count > 0 {
        text += &format!("  and {omitted_count} more\n");
    }
    text
}

/// Formats the line that stands for `path_count` paths in `directory`.
pub fn format_directory(directory: &str, path_count: usize) -> String {
    format!(
        "{}/ ({})",
        escape_line(directory),
        pluralize(path_count, "path")
    )
}

/// Returns whether `path` is git's internal state. Hooks and configuration are not: they can run
/// programs, so they need review.
fn is_git_internal(path: &str) -> bool {
    let mut components = path.split('/').skip_while(|name| *name != ".git");
    components.next().is_some()
        && !components.any(|name| ara_git::EXECUTABLE_CONFIG_NAMES.contains(&name))
}

/// Formats scenes by field, and other files by line. Git's internal files get one line in all,
/// unless `requested_path` is among them.
pub fn format_diff(changes: &[Change], requested_path: Option<&str>) -> String {
    let shows_git_internals = requested_path.is_some_and(is_git_internal);
    let (hidden, shown): (Vec<_>, Vec<_>) = changes
        .iter()
        .partition(|change| !shows_git_internals && is_git_internal(&change.path));
    let mut sections: Vec<_> = shown.into_iter().map(format_change).collect();
    if let [first, others @ ..] = &hidden[..] {
        let paths = append_omitted_count(escape_line(&first.path), others.len());
        let summary = format!("Git's own files: {paths}. Name their directory to see them.");
        sections.push(paint(DIM, summary) + "\n");
    }
    sections.join("\n")
}

fn append_omitted_count(text: String, omitted_count: usize) -> String {
    match omitted_count {
        0 => text,
        _ => format!("{text} and {omitted_count} more"),
    }
}

fn format_change(change: &Change) -> String {
    let mut text = format_heading(change) + "\n";
    let fields = change.fields.as_deref().unwrap_or_default();
    let is_scene = fields.iter().any(|field| field.entity.is_some());
    match &change.diff {
        Some(diff) if !is_scene => text += &format_hunks(diff),
        _ => text.extend(fields.iter().map(|field| format_field(change, field))),
    }
    if change.truncated {
        text += &paint(DIM, "(truncated; name the path to see more)\n");
    }
    text
}

fn format_hunks(diff: &str) -> String {
    let mut text = String::new();
    let mut is_in_header = true;
    for line in diff.lines() {
        if line.starts_with("@@") {
            is_in_header = false;
        }
        let is_redundant = |prefix: &&str| line.starts_with(prefix);
        if is_in_header && REDUNDANT_HEADER_PREFIXES.iter().any(is_redundant) {
            continue;
        }
        let style = match line.bytes().next() {
            _ if is_in_header => DIM,
            Some(b'+') => GREEN,
            Some(b'-') => RED,
            Some(b'@') => CYAN,
            _ => Style::new(),
        };
        text += &paint(style, escape_control(line));
        text.push('\n');
    }
    text
}

fn format_field(change: &Change, field: &FieldChange) -> String {
    let describe_entity = |id: &str| change.names.get(id).map(|name| format!("{name} ({id})"));
    let format_value = |value: &Value| match value.as_str().and_then(describe_entity) {
        Some(entity) => escape_line(entity),
        None => escape_line(value),
    };
    let entity = field.entity.as_deref().unwrap_or_default();
    let location = match describe_entity(entity) {
        Some(description) => format!("{description} {}", field.pointer),
        None => format!("{entity}{}", field.pointer),
    };
    format!(
        "  {}: {} -> {}\n",
        escape_line(location.trim_end()),
        paint(RED, format_value(&field.old)),
        paint(GREEN, format_value(&field.new))
    )
}

pub fn format_transaction(transaction: &Transaction) -> String {
    let paths = match &transaction.paths[..] {
        [] => "git's own files".to_owned(),
        paths => append_omitted_count(
            paths.join(", "),
            transaction.changed.saturating_sub(paths.len()),
        ),
    };
    let mut origin = format_elapsed(transaction.at, Timestamp::now());
    if let Some(session) = &transaction.session {
        origin += &format!(", in {session}");
    }
    format!(
        "{} {} {}{}\n    {}\n    {}",
        paint(YELLOW, &transaction.id),
        paint(BOLD, escape_line(&transaction.author)),
        paint(DIM, origin),
        if transaction.undone { " (undone)" } else { "" },
        format_reason(transaction),
        paint(DIM, escape_line(paths)),
    )
}

fn format_reason(transaction: &Transaction) -> String {
    match &transaction.why {
        Some(why) => escape_line(why),
        None => transaction.kind.to_string(),
    }
}

/// Formats the response to an undo or a submit.
pub fn format_undo(response: &TransactionResponse, is_dry_run: bool) -> String {
    let mut text = String::new();
    if let Some(target) = &response.of {
        text += &format!(
            "Undoing {}, by {}, {}: {}\n",
            target.id,
            escape_line(&target.author),
            format_elapsed(target.at, Timestamp::now()),
            format_reason(target)
        );
    }
    text += &format_summary(&response.changes, response.more_changes);
    let (kept, notes): (Vec<_>, Vec<_>) = response
        .not_undone
        .iter()
        .cloned()
        .partition(|entry| entry.unsure);
    for group in group_by_directory(&kept, |entry| &entry.what) {
        text += &match group {
            Group::Single(entry) => format_skipped_changes(std::slice::from_ref(entry)),
            Group::Directory { path, items } => {
                format!(
                    "  {} {}\n",
                    paint(YELLOW, "kept    "),
                    format_directory(path, items.len())
                )
            }
        };
    }
    let notes_by_subject = notes.chunk_by(|left, right| left.what == right.what);
    text.extend(notes_by_subject.map(format_skipped_changes));
    let paths = pluralize(response.changes.len() + response.more_changes, "path");
    text + &match &response.transaction {
        Some(id) => format!("Changed {paths} in {id}. `ara revert {id}` undoes that."),
        None if is_dry_run => format!("This would change {paths}. Nothing was changed."),
        None => "There was nothing to change.".to_owned(),
    }
}

/// Formats a non-empty `group` of entries about one path or command.
fn format_skipped_changes(group: &[SkippedChange]) -> String {
    let label = if group[0].unsure {
        "kept    "
    } else {
        "note on "
    };
    let reasons: Vec<_> = group
        .iter()
        .map(|entry| escape_line(&entry.reason))
        .collect();
    format!(
        "  {} `{}`: {}\n",
        paint(YELLOW, label),
        escape_line(&group[0].what),
        reasons.join("; ")
    )
}

/// Formats a warning for each path outside history that a command may have changed.
pub fn format_unrecorded(paths: &[String]) -> String {
    let mut text = String::new();
    for path in paths {
        let warning = format!(
            "`{}` may have changed. History excludes it, so that cannot be undone.",
            escape_line(path)
        );
        text += &paint(YELLOW, warning);
        text.push('\n');
    }
    text
}

pub fn format_notices(notices: &[Notice]) -> String {
    let mut text = String::new();
    for notice in notices {
        let error = Error::new(notice.code, &notice.message)
            .at(notice.target.to_string())
            .with_hint(&notice.fix);
        text += &format_diagnostic(YELLOW, "notice", &error);
        text.push('\n');
    }
    text
}
