//! Lists as aligned columns.

use std::io::Write;

use ara_proto::Timestamp;
use ara_proto::format::{format_elapsed, split_camel_case};
use serde::Serialize;
use serde_json::Value;

use super::{BOLD, escape_line, paint};

const MAX_CELL_CHARS: usize = 100;

/// Formats `rows` with one column per JSON field in `columns`, or returns `empty_message`.
pub fn format_table(rows: &[impl Serialize], columns: &[&str], empty_message: &str) -> String {
    if rows.is_empty() {
        return empty_message.to_owned();
    }
    let headings: Vec<_> = columns.iter().map(|name| format_heading(name)).collect();
    let mut lines = vec![headings.join("\t")];
    for row in rows {
        let row = serde_json::to_value(row).unwrap_or_default();
        let cells: Vec<_> = columns
            .iter()
            .map(|name| format_cell(name, &row[name]))
            .collect();
        lines.push(cells.join("\t"));
    }
    let table = align_columns(&lines);
    let (header, body) = table.split_once('\n').unwrap_or_default();
    format!("{}\n{body}", paint(BOLD, header))
}

fn align_columns(lines: &[String]) -> String {
    let mut writer = tabwriter::TabWriter::new(Vec::new());
    // Writing to a vector cannot fail.
    let _ = writeln!(writer, "{}", lines.join("\n"));
    String::from_utf8_lossy_owned(writer.into_inner().unwrap_or_default())
}

/// Converts `lastSeen` to `LAST SEEN`, and `expiresAt` to `EXPIRES`.
fn format_heading(column: &str) -> String {
    split_camel_case(column.trim_suffix("At")).to_uppercase()
}

fn format_cell(column: &str, value: &Value) -> String {
    match value {
        Value::Null | Value::Bool(false) => "-".to_owned(),
        Value::Bool(true) => "yes".to_owned(),
        Value::Array(items) => {
            let cells: Vec<_> = items.iter().map(|item| format_cell("", item)).collect();
            cells.join(", ")
        }
        Value::String(text) => format_text_cell(column, text),
        value => escape_line(value),
    }
}

fn format_text_cell(column: &str, text: &str) -> String {
    let is_time_column = column.ends_with("At") || ["at", "lastSeen"].contains(&column);
    if is_time_column && let Ok(time) = text.parse::<Timestamp>() {
        let now = Timestamp::now();
        if time > now {
            return time.strftime("%F %R UTC").to_string();
        }
        return format_elapsed(time, now);
    }
    if column == "checksum" {
        return format!("{text:.12}");
    }
    if text.chars().count() > MAX_CELL_CHARS {
        return escape_line(format!("{text:.0$}…", MAX_CELL_CHARS - 1));
    }
    escape_line(text)
}
