//! The results of `file.read`, `file.list` and `file.search`.

use ara_proto::command::file::{EntryKind, ListResult, ReadResult, SearchResult};
use serde_json::Value;

use super::{FieldNames, Text};

/// The bytes that are reserved for the remarks after a file's text.
const REMARK_BYTES: usize = 300;
/// A binary file's bytes are shown only up to this length, since a model can do little with them.
const MAX_BASE64_BYTES: usize = 1024;

pub fn render_file(
    text: &mut Text,
    file: &ReadResult,
    arguments: &Value,
    media_type: Option<&str>,
    max_bytes: usize,
) -> FieldNames {
    let is_byte_range = arguments["offset"]
        .as_f64()
        .is_some_and(|offset| offset > 0.0);
    match (&file.content, media_type) {
        (_, Some(media_type)) => text.push_remark(format!("{media_type}, {} bytes", file.size)),
        (None, None) => {
            text.push_remark(format!(
                "a binary file of {} bytes, and not an image that can be shown",
                file.size
            ));
            if let Some(base64) = file
                .base64
                .as_ref()
                .filter(|base64| base64.len() <= MAX_BASE64_BYTES)
            {
                text.push_line(format!("base64: {base64}"));
            }
        }
        (Some(_), None) if file.size == 0 => text.push_remark("the file is empty"),
        (Some(content), None) if content.is_empty() => {
            text.push_remark(format!("nothing there: the file has {} bytes", file.size))
        }
        // The line at which a byte range starts is unknown.
        (Some(content), None) if is_byte_range => {
            text.push_line(content);
            push_next_offset(text, file);
        }
        (Some(content), None) => {
            let first_line = arguments["line"]
                .as_f64()
                .map_or(1, |line| line as u64)
                .max(1);
            push_numbered_lines(
                text,
                file,
                content,
                first_line,
                max_bytes.saturating_sub(REMARK_BYTES),
            );
        }
    }
    if file.lossy {
        text.push_remark("some bytes are not UTF-8, and are shown as U+FFFD");
    }
    if file.masked {
        text.push_remark("asterisks replace a secret");
    }
    &[
        "content",
        "base64",
        "mimeType",
        "size",
        "truncated",
        "next",
        "nextLine",
        "lossy",
        "masked",
    ]
}

fn push_numbered_lines(
    text: &mut Text,
    file: &ReadResult,
    content: &str,
    first_line: u64,
    max_bytes: usize,
) {
    let mut number = first_line;
    let mut has_more = file.truncated;
    for line in content.split_inclusive('\n') {
        let numbered_line = format!("{number}\t{line}");
        let is_partial = file.truncated && !line.ends_with('\n');
        if number > first_line && (is_partial || text.0.len() + numbered_line.len() > max_bytes) {
            has_more = true;
            break;
        }
        text.push_line(numbered_line);
        // One line exceeds the limit, so only a byte offset can continue it.
        if is_partial {
            return push_next_offset(text, file);
        }
        number = number.saturating_add(1);
    }
    if has_more {
        text.push_remark(format!(
            "the file has {} bytes; continue with line: {number}",
            file.size
        ));
    }
}

fn push_next_offset(text: &mut Text, file: &ReadResult) {
    if let Some(offset) = file.next {
        text.push_remark(format!(
            "the file has {} bytes; continue with offset: {offset}",
            file.size
        ));
    }
}

pub fn render_listing(text: &mut Text, listing: &ListResult) -> FieldNames {
    if listing.files.is_empty() {
        text.push_remark("no files");
    }
    for entry in &listing.files {
        let suffix = match entry.kind {
            EntryKind::File => "",
            EntryKind::Link => " (link)",
            EntryKind::Directory => "/",
        };
        text.push_line(format!("{}{suffix}", entry.path));
    }
    push_next_cursor(text, listing.cursor.as_deref());
    &["files", "truncated", "cursor"]
}

/// Renders matches as ripgrep does: under their path, with `:` after a match's number and `-` after
/// that of a context line.
pub fn render_matches(text: &mut Text, result: &SearchResult) -> FieldNames {
    if result.matches.is_empty() {
        text.push_remark("no matches");
    }
    for matches in result
        .matches
        .chunk_by(|left, right| left.path == right.path)
    {
        text.push_line(&matches[0].path);
        for line in matches {
            let separator = if line.context { '-' } else { ':' };
            text.push_line(format!("{}{separator}{}", line.line, line.text));
        }
    }
    push_next_cursor(text, result.cursor.as_deref());
    &["matches", "truncated", "cursor"]
}

fn push_next_cursor(text: &mut Text, cursor: Option<&str>) {
    if let Some(cursor) = cursor {
        text.push_remark(format!(
            "there is more; continue with cursor: {}",
            Value::from(cursor)
        ));
    }
}
