//! Truncates results so that they fit a model's context. MCP and the brain both use this.
//!
//! Only content that the model can request again is truncated, and each truncation is marked.

use ara_proto::change::{Change, Changes, Conflict, Notice};
use ara_proto::command::CommandResult;
use ara_proto::command::history::ShowResult;
use ara_proto::command::process::ProcessResult;
use ara_proto::format::truncate_middle;
use ara_proto::method::session::{MoveResponse, StatusResponse, WhoResponse};
use ara_proto::method::work::{ApplyResponse, TransactionResponse};
use ara_proto::{ErrorDetails, Result};
use serde::Serialize;
use serde_json::Value;

/// The limit on one tool result. MCP clients truncate a result at about 25,000 tokens.
pub const MAX_RESULT_BYTES: usize = 48_000;
/// A text is never truncated to less than this. If the limit is lower, the text is omitted.
const MIN_TEXT_BYTES: usize = 200;
const MIN_LIST_ITEMS: usize = 20;
/// The assumed size of one list item, which converts a limit in bytes to a number of items.
const LIST_ITEM_BYTES: usize = 100;

/// A response that has texts or lists of unbounded size.
pub trait Truncate: Clone + Serialize {
    fn truncate(&mut self, truncator: &mut Truncator);
}

/// Truncates plain text to `max_bytes`, keeping its start and its end.
pub fn truncate_text(text: &str, max_bytes: usize) -> String {
    truncate_middle(text, max_bytes)
}

/// Returns `response` as JSON of at most `max_bytes`, if its other fields allow that. The limit on
/// any one text or list is halved until the whole fits, so short texts stay complete.
pub fn truncate_to_fit(response: &impl Truncate, max_bytes: usize) -> Result<Value> {
    let largest = truncate_fields(response, max_bytes)?;
    if measure_json(&largest) <= max_bytes {
        return Ok(largest);
    }
    // If even this does not fit, as with the status of a long session, no limit in between does.
    let smallest = truncate_fields(response, 0)?;
    if measure_json(&smallest) > max_bytes {
        return Ok(smallest);
    }
    let mut max_field_bytes = max_bytes / 2;
    while max_field_bytes >= MIN_TEXT_BYTES {
        let candidate = truncate_fields(response, max_field_bytes)?;
        if measure_json(&candidate) <= max_bytes {
            return Ok(candidate);
        }
        max_field_bytes /= 2;
    }
    Ok(smallest)
}

fn truncate_fields(response: &impl Truncate, max_field_bytes: usize) -> Result<Value> {
    let mut truncator = Truncator {
        max_field_bytes,
        markers: Vec::new(),
    };
    let mut response = response.clone();
    response.truncate(&mut truncator);
    let mut json = serde_json::to_value(response)?;
    for marker in truncator.markers {
        if let Some(Value::Object(object)) = json.pointer_mut(&marker.object_pointer) {
            object.insert(marker.name.to_owned(), marker.value);
        }
    }
    Ok(json)
}

fn measure_json(value: &impl Serialize) -> usize {
    serde_json::to_vec(value).map_or(usize::MAX, |json| json.len())
}

/// Applies one limit to each field of a response.
pub struct Truncator {
    max_field_bytes: usize,
    markers: Vec<Marker>,
}

/// A JSON field that reports a truncation, for a type that has no such field of its own.
struct Marker {
    object_pointer: String,
    name: &'static str,
    value: Value,
}

impl Truncator {
    fn exceeds_limit(&self, value: &impl Serialize) -> bool {
        measure_json(value) > self.max_field_bytes.max(MIN_TEXT_BYTES)
    }

    /// Returns whether `text` was truncated.
    fn limit_text(&self, text: &mut String) -> bool {
        if !self.exceeds_limit(text) {
            return false;
        }
        if self.max_field_bytes < MIN_TEXT_BYTES {
            text.clear();
            return true;
        }
        // Escapes make some texts several times longer as JSON.
        let max_bytes = self.max_field_bytes * text.len() / measure_json(text);
        *text = truncate_text(text, max_bytes);
        true
    }

    /// Truncates a string, or replaces an oversized value with a placeholder. Null would mean that
    /// there was no value. Returns whether `value` changed.
    fn limit_value(&self, value: &mut Value) -> bool {
        if !self.exceeds_limit(value) {
            return false;
        }
        match value {
            Value::String(text) if self.max_field_bytes >= MIN_TEXT_BYTES => {
                self.limit_text(text);
            }
            _ => *value = format!("[{} bytes omitted]", measure_json(value)).into(),
        }
        true
    }

    /// Returns the number of items removed.
    fn limit_list<T>(&self, items: &mut Vec<T>) -> usize {
        let max_items = MIN_LIST_ITEMS.max(self.max_field_bytes / LIST_ITEM_BYTES);
        let removed_count = items.len().saturating_sub(max_items);
        items.truncate(max_items);
        removed_count
    }

    /// Truncates a top-level list, and reports the number of items removed as `counter_name`.
    fn limit_counted_list<T>(&mut self, items: &mut Vec<T>, counter_name: &'static str) {
        let removed_count = self.limit_list(items);
        if removed_count > 0 {
            self.markers.push(Marker {
                object_pointer: String::new(),
                name: counter_name,
                value: removed_count.into(),
            });
        }
    }

    fn mark_truncated(&mut self, object_pointer: String) {
        self.markers.push(Marker {
            object_pointer,
            name: "truncated",
            value: true.into(),
        });
    }

    fn limit_each(&mut self, items: &mut [impl Truncate]) {
        for item in items {
            item.truncate(self);
        }
    }

    fn limit_changes(&mut self, changes: &mut Vec<Change>, more_changes: &mut usize) {
        *more_changes += self.limit_list(changes);
        self.limit_each(changes);
    }

    fn limit_notices(&mut self, notices: &mut Vec<Notice>) {
        self.limit_counted_list(notices, "moreNotices");
        for (index, notice) in notices.iter_mut().enumerate() {
            if self.limit_value(&mut notice.overwritten) {
                self.mark_truncated(format!("/notices/{index}"));
            }
        }
    }

    fn limit_conflicts(&mut self, conflicts: &mut Vec<Conflict>) {
        self.limit_counted_list(conflicts, "moreConflicts");
        for (index, conflict) in conflicts.iter_mut().enumerate() {
            for side in [&mut conflict.base, &mut conflict.ours, &mut conflict.theirs] {
                if self.limit_value(side) {
                    self.mark_truncated(format!("/conflicts/{index}"));
                }
            }
        }
    }
}

impl Truncate for Change {
    fn truncate(&mut self, truncator: &mut Truncator) {
        if let Some(diff) = &mut self.diff
            && truncator.limit_text(diff)
        {
            self.truncated = true;
            self.diff.take_if(|diff| diff.is_empty());
        }
        if truncator.exceeds_limit(&self.fields) {
            self.truncated = true;
            self.fields = None;
        }
    }
}

impl Truncate for Changes {
    /// Keeps every change, because the page's cursor follows the last one.
    fn truncate(&mut self, truncator: &mut Truncator) {
        truncator.limit_each(&mut self.changes);
    }
}

impl Truncate for ShowResult {
    fn truncate(&mut self, truncator: &mut Truncator) {
        self.changes.truncate(truncator);
    }
}

impl Truncate for ProcessResult {
    fn truncate(&mut self, truncator: &mut Truncator) {
        self.truncated |= truncator.limit_text(&mut self.stdout);
        self.truncated |= truncator.limit_text(&mut self.stderr);
    }
}

impl Truncate for CommandResult {
    fn truncate(&mut self, truncator: &mut Truncator) {
        match self {
            Self::Process(result) => result.truncate(truncator),
            Self::ProcessWrite(result) => {
                if let Some(output) = &mut result.output {
                    result.truncated |= truncator.limit_text(&mut output.stdout);
                    result.truncated |= truncator.limit_text(&mut output.stderr);
                }
            }
            _ => {}
        }
    }
}

impl Truncate for ApplyResponse {
    fn truncate(&mut self, truncator: &mut Truncator) {
        truncator.limit_each(&mut self.results);
        truncator.limit_changes(&mut self.changes, &mut self.more_changes);
        truncator.limit_notices(&mut self.notices);
    }
}

impl Truncate for TransactionResponse {
    fn truncate(&mut self, truncator: &mut Truncator) {
        truncator.limit_changes(&mut self.changes, &mut self.more_changes);
        truncator.limit_counted_list(&mut self.not_undone, "moreNotUndone");
    }
}

impl Truncate for MoveResponse {
    fn truncate(&mut self, truncator: &mut Truncator) {
        truncator.limit_changes(&mut self.changes, &mut self.more_changes);
    }
}

impl Truncate for StatusResponse {
    fn truncate(&mut self, truncator: &mut Truncator) {
        truncator.limit_notices(&mut self.notices);
    }
}

impl Truncate for WhoResponse {
    fn truncate(&mut self, truncator: &mut Truncator) {
        truncator.limit_notices(&mut self.notices);
    }
}

impl Truncate for ErrorDetails {
    fn truncate(&mut self, truncator: &mut Truncator) {
        if let Some(conflicts) = &mut self.conflicts {
            truncator.limit_conflicts(conflicts);
        }
        if let Some(unsure) = &mut self.unsure {
            truncator.limit_counted_list(unsure, "moreUnsure");
        }
        if let Some(kept) = &mut self.kept {
            truncator.limit_counted_list(kept, "moreKept");
        }
        if let Some(results) = &mut self.ran {
            truncator.limit_each(results);
        }
        if let Some(setup) = &mut self.setup {
            setup.truncate(truncator);
        }
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::{CheckpointId, TransactionId};
    use serde_json::json;

    use super::*;

    fn build_response(outputs: &[String], change_count: usize) -> ApplyResponse {
        let build_result =
            |stdout| json!({"status": "exited", "exitCode": 0, "stdout": stdout, "stderr": ""});
        let build_change = |index| json!({"path": format!("file{index}"), "kind": "added", "unsure": false, "diff": "+x\n"});
        let response = json!({
            "transaction": TransactionId::random(),
            "checkpoint": CheckpointId::random(),
            "revision": 1,
            "results": Vec::from_iter(outputs.iter().map(build_result)),
            "changes": Vec::from_iter((0..change_count).map(build_change)),
            "notices": [],
        });
        serde_json::from_value(response).unwrap()
    }

    #[test]
    fn small_response_is_unchanged() {
        let response = build_response(&["output".to_owned()], 3);
        let truncated = truncate_to_fit(&response, MAX_RESULT_BYTES).unwrap();
        assert_eq!(truncated, json!(response));
    }

    #[test]
    fn long_output_is_truncated_while_short_output_stays_complete() {
        let response = build_response(&["line\n".repeat(100_000), "short".to_owned()], 0);
        let truncated = truncate_to_fit(&response, MAX_RESULT_BYTES).unwrap();
        assert!(measure_json(&truncated) <= MAX_RESULT_BYTES);
        assert_eq!(truncated["results"][0]["truncated"], true);
        assert_eq!(truncated["results"][1]["stdout"], "short");
    }

    #[test]
    fn removed_changes_are_counted() {
        let truncated = truncate_to_fit(&build_response(&[], 5000), MAX_RESULT_BYTES).unwrap();
        let listed_count = truncated["changes"].as_array().unwrap().len();
        assert_eq!(truncated["moreChanges"], 5000 - listed_count);
    }

    #[test]
    fn list_without_a_counter_field_gets_a_marker() {
        let details = ErrorDetails {
            unsure: Some(vec!["path".to_owned(); 1000]),
            ..ErrorDetails::default()
        };
        let truncated = truncate_to_fit(&details, MAX_RESULT_BYTES).unwrap();
        let listed_count = truncated["unsure"].as_array().unwrap().len();
        assert_eq!(truncated["moreUnsure"], 1000 - listed_count);
    }
}
