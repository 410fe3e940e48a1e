//! Merge conflicts as text.

use ara_proto::change::Conflict;
use ara_proto::{Code, Error};
use serde_json::Value;

use super::{RED, escape_line, paint};

const MAX_LISTED_CONFLICTS: usize = 20;
const MAX_CHARS_PER_SIDE: usize = 200;

/// Formats the conflicts in the details of `error`, if there are any.
pub fn format_conflicts(error: &Error) -> String {
    let labels = match error.code {
        Code::UndoConflict => ["it left", "now", "if undone"],
        _ => ["base", "theirs", "ours"],
    };
    let conflicts = error.details.conflicts.as_deref().unwrap_or_default();
    conflicts
        .iter()
        .take(MAX_LISTED_CONFLICTS)
        .map(|conflict| format_conflict(conflict, labels))
        .collect()
}

/// Formats `conflict`, with `labels` for its base, their side and our side.
fn format_conflict(conflict: &Conflict, labels: [&str; 3]) -> String {
    let mut heading = conflict.path.clone();
    if let Some(location) = &conflict.location {
        heading += &format!(", {location}");
    }
    if let Some(author) = &conflict.author {
        heading += &format!(", changed by {author}");
    }
    if let Some(transaction) = &conflict.transaction {
        heading += &format!(", in {transaction}");
    }
    let mut text = format!("\n  {} {}", paint(RED, "conflict"), escape_line(heading));
    let sides = [&conflict.base, &conflict.theirs, &conflict.ours];
    if sides.iter().all(|side| side.is_null()) {
        return text;
    }
    // Lines that all sides start with would push the difference past the length limit.
    let side_texts: Vec<_> = sides.iter().filter_map(|side| side.as_str()).collect();
    let prefix_bytes = measure_common_lines(&side_texts);
    for (label, side) in labels.into_iter().zip(sides) {
        text += &format!("\n    {label:<9} {}", format_side(side, prefix_bytes));
    }
    text
}

/// Formats one side of a conflict. A text loses its first `prefix_bytes`.
fn format_side(side: &Value, prefix_bytes: usize) -> String {
    let text = match side {
        Value::Null => "nothing".to_owned(),
        Value::String(text) if prefix_bytes > 0 => {
            format!("…{}", Value::from(&text[prefix_bytes..]))
        }
        value => value.to_string(),
    };
    if text.chars().count() > MAX_CHARS_PER_SIDE {
        return escape_line(format!("{text:.MAX_CHARS_PER_SIDE$}…"));
    }
    escape_line(text)
}

/// Returns the size in bytes of the whole lines that all `texts` start with.
fn measure_common_lines(texts: &[&str]) -> usize {
    let [first, others @ ..] = texts else {
        return 0;
    };
    let measure_against_first = |other: &&str| {
        let line_pairs = first.split_inclusive('\n').zip(other.split_inclusive('\n'));
        line_pairs
            .take_while(|(left, right)| left == right)
            .map(|(line, _)| line.len())
            .sum()
    };
    others.iter().map(measure_against_first).min().unwrap_or(0)
}
