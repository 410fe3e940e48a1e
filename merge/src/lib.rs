//! Diffs and three-way merges of file contents: by field for JSON and scenes, by line for other
//! text, and as a whole for binary data. This crate does no I/O.
//!
//! Layers, lowest first:
//!
//! 1. [`json`]: a JSON parser that preserves formatting. `hierarchy`: the entity tree of a scene.
//! 2. `quote`: bounded excerpts of content, for conflicts and notices.
//! 3. [`diff`]: two-way comparison of sequences, lines and fields.
//! 4. `merge`: the three-way merge.

pub mod diff;
mod hierarchy;
pub mod json;
mod merge;
mod quote;
#[cfg(test)]
mod tests;

pub use crate::diff::{MAX_DIFF_BYTES, list_added_lines};
pub use crate::merge::{
    MAX_MERGE_BYTES, MergeContext, MergeOutput, Side, Sides, merge_file, merge_trivially,
};
pub use crate::quote::{decode_utf16_text, is_text, quote_bytes, quote_json};
