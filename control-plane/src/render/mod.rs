//! Renders results as plain text for a model. The brain and MCP both use this.
//!
//! A field that has no rendering of its own follows as `name: value`, so that none is lost.

mod files;
mod image;
#[cfg(test)]
mod tests;
mod turns;

use serde::Deserialize;
use serde_json::Value;

pub use self::image::{Image, MAX_IMAGE_BYTES, detect_image_type};

/// Renders the `response` of the query or method `name`, which was called with `arguments`. A
/// file's text ends at the line where it would exceed `max_bytes`.
pub fn render_response(
    name: &str,
    arguments: &Value,
    response: &Value,
    max_bytes: usize,
) -> String {
    let mut text = Text::default();
    let rendered_fields = render_known_fields(&mut text, name, arguments, response, max_bytes);
    match response.as_object() {
        Some(fields) => text.push_fields(fields, rendered_fields.unwrap_or_default()),
        None => text.push_line(response.to_string()),
    }
    text.finish()
}

/// Returns the fields that it rendered, or `None` if `name` has no rendering.
fn render_known_fields(
    text: &mut Text,
    name: &str,
    arguments: &Value,
    response: &Value,
    max_bytes: usize,
) -> Option<FieldNames> {
    Some(match name {
        "file.read" => files::render_file(
            text,
            &parse(response)?,
            arguments,
            response["mimeType"].as_str(),
            max_bytes,
        ),
        "file.list" => files::render_listing(text, &parse(response)?),
        "file.search" => files::render_matches(text, &parse(response)?),
        "process.read" => turns::render_process_output(text, &parse(response)?),
        "apply" | "turn.wait" => turns::render_turn(text, &parse(response)?),
        // The response to a diff, an undo or a move.
        _ => turns::render_changes(text, &parse::<Vec<_>>(response.get("changes")?)?),
    })
}

type FieldNames = &'static [&'static str];

fn parse<'a, T: Deserialize<'a>>(value: &'a Value) -> Option<T> {
    T::deserialize(value).ok()
}

/// A text that is built line by line.
#[derive(Default)]
struct Text(String);

impl Text {
    /// Appends `line` unless it is empty, and ends it with a line break unless it has one.
    fn push_line(&mut self, line: impl AsRef<str>) {
        let line = line.as_ref();
        self.0.push_str(line);
        if !line.is_empty() && !line.ends_with('\n') {
            self.0.push('\n');
        }
    }

    /// Appends a remark of Ara's, which is not part of a file or of a command's output.
    fn push_remark(&mut self, remark: impl AsRef<str>) {
        self.push_line(format!("[{}]", remark.as_ref()));
    }

    /// Appends each field that is not empty, and is not in `excluded`.
    fn push_fields(&mut self, fields: &serde_json::Map<String, Value>, excluded: &[&str]) {
        for (name, value) in fields
            .iter()
            .filter(|(name, _)| !excluded.contains(&name.as_str()))
        {
            match value {
                Value::Null => {}
                Value::Array(items) if items.is_empty() => {}
                Value::String(string) => self.push_line(format!("{name}: {string}")),
                value => self.push_line(format!("{name}: {value}")),
            }
        }
    }

    /// Never returns an empty text, which providers reject.
    fn finish(self) -> String {
        match self.0.trim_suffix('\n') {
            "" => "Done.".to_owned(),
            text => text.to_owned(),
        }
    }
}
