//! The three-way merge of one file.

mod context;
mod fields;
mod lines;
mod regions;

use ara_proto::change::Conflict;

pub use self::context::{MergeContext, Side, Sides, merge_trivially};
use self::lines::insert_conflict_markers;
use crate::json::is_json_file;
use crate::quote::{is_text, quote_bytes};

/// Files larger than this are merged as a whole.
pub const MAX_MERGE_BYTES: u64 = 64 << 20;

pub struct MergeOutput {
    /// The merged content. If there are conflicts, text has git's conflict markers, and binary
    /// data is our version.
    pub bytes: Vec<u8>,
    pub conflicts: Vec<Conflict>,
}

/// Whether a merge first tries to parse the sides as JSON.
#[derive(Clone, Copy, PartialEq)]
enum Strategy {
    FieldsThenLines,
    Lines,
}

/// Applies the changes from `base` to `theirs` to `ours`.
///
/// The extension of `name` selects a merge by field. If `name` has no extension, or is one of the
/// temporary names that git passes to a merge driver, the content decides.
pub fn merge_file(name: &str, base: &[u8], ours: &[u8], theirs: &[u8]) -> MergeOutput {
    let sides = [base, ours, theirs];
    let may_be_json = is_json_file(name) || name.contains(".merge_file_") || !name.contains('.');
    let strategy = if may_be_json {
        Strategy::FieldsThenLines
    } else {
        Strategy::Lines
    };

    let mut context = MergeContext::new(name, &|_| false);
    let mut bytes = context.merge_with_strategy(sides, strategy);
    if !context.conflicts.is_empty() && sides.into_iter().all(is_text) {
        let mut their_context = MergeContext::preferring_theirs(name);
        let their_bytes = their_context.merge_with_strategy(sides, strategy);
        bytes = if their_context.conflicts.is_empty() {
            insert_conflict_markers(&bytes, &their_bytes)
        } else {
            // Choosing a side does not resolve an orphan or a cycle, so mark every difference.
            insert_conflict_markers(ours, theirs)
        };
    }
    MergeOutput {
        bytes,
        conflicts: context.conflicts,
    }
}

impl MergeContext<'_> {
    /// Merges three versions of the file's content. An unresolved conflict keeps our version.
    pub fn merge_content(&mut self, sides: Sides<&[u8]>) -> Vec<u8> {
        let strategy = if is_json_file(self.file_name) {
            Strategy::FieldsThenLines
        } else {
            Strategy::Lines
        };
        self.merge_with_strategy(sides, strategy)
    }

    fn merge_with_strategy(&mut self, sides: Sides<&[u8]>, strategy: Strategy) -> Vec<u8> {
        if let Some(merged) = merge_trivially(sides) {
            return merged.to_vec();
        }
        if !sides.into_iter().all(is_text) {
            let winner = self.record_conflict(None, sides.map(quote_bytes));
            return winner.select(sides).to_vec();
        }
        if strategy == Strategy::FieldsThenLines
            && let Some(merged) = self.merge_json(sides)
        {
            return merged;
        }
        self.merge_lines(sides)
    }
}
