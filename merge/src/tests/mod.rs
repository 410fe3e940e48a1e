//! Tests of the public diff and merge functions.

mod fields;
mod fuzz;
mod lines;
#[path = "../../../tests/mutator.rs"]
mod mutator;
mod random_json;
mod sequence;

use ara_proto::change::ConflictLocation;

use crate::merge_file;

/// The merged text, or the location of each conflict.
type MergeResult = Result<String, Vec<Option<ConflictLocation>>>;

fn merge_text(name: &str, base: &str, ours: &str, theirs: &str) -> MergeResult {
    let output = merge_file(name, base.as_bytes(), ours.as_bytes(), theirs.as_bytes());
    if output.conflicts.is_empty() {
        return Ok(String::from_utf8(output.bytes).unwrap());
    }
    Err(output
        .conflicts
        .into_iter()
        .map(|conflict| conflict.location)
        .collect())
}

/// Returns the merged text, including any conflict markers.
fn merge_with_markers(name: &str, base: &str, ours: &str, theirs: &str) -> String {
    let output = merge_file(name, base.as_bytes(), ours.as_bytes(), theirs.as_bytes());
    String::from_utf8(output.bytes).unwrap()
}
