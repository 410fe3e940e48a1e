//! Two-way comparison of sequences, of text by line, and of JSON by field.

mod fields;
mod lines;
mod sequence;

pub use self::fields::{FieldDiff, JsonDiff};
pub use self::lines::{Completeness, LineDiff, list_added_lines};
pub use self::sequence::{Hunk, compute_hunks};

/// Files larger than this are not compared for review.
pub const MAX_DIFF_BYTES: u64 = 16 << 20;
