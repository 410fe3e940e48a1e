//! The parts of a file that an edit wrote, and the parts that it replaced.

use std::collections::HashSet;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ara_merge::diff::{JsonDiff, LineDiff};
use ara_merge::{MAX_DIFF_BYTES, is_text, quote_json};
use serde_json::Value;

use crate::error::Result;
use crate::file_state::{Edit, FileKind, FileState};
use crate::store::BlobStore;

/// The maximum number of replaced fields that are reported for one edit.
const MAX_REPLACED_FIELDS: usize = 1000;

/// A part of a file's old version.
pub(super) enum Fragment {
    Field { pointer: String, value: Value },
    Line(Vec<u8>),
    WholeFile,
}

/// The parts of a file's new version that an edit wrote.
pub(super) enum WrittenRanges {
    WholeFile,
    /// JSON pointers.
    Fields(Vec<String>),
    /// The results of [`hash_line`].
    Lines(HashSet<u64>),
}

impl WrittenRanges {
    /// Returns whether the edit wrote any part of `fragment`.
    pub fn overlaps(&self, fragment: &Fragment) -> bool {
        match (self, fragment) {
            (Self::WholeFile, _) | (_, Fragment::WholeFile) => true,
            (Self::Fields(written_pointers), Fragment::Field { pointer, .. }) => {
                written_pointers.iter().any(|written| {
                    is_within_pointer(written, pointer) || is_within_pointer(pointer, written)
                })
            }
            (Self::Lines(hashes), Fragment::Line(line)) => {
                hash_line(line).is_some_and(|hash| hashes.contains(&hash))
            }
            _ => false,
        }
    }

    /// Returns the number of fields or lines, as a measure of memory use.
    pub fn count_items(&self) -> usize {
        match self {
            Self::WholeFile => 0,
            Self::Fields(pointers) => pointers.len(),
            Self::Lines(hashes) => hashes.len(),
        }
    }
}

pub(super) struct EditRanges {
    pub replaced: Vec<Fragment>,
    pub written: WrittenRanges,
}

/// Compares the two versions of `edit` by field or by line, if they are small text files.
pub(super) fn compute_edit_ranges(blobs: &mut BlobStore, edit: &Edit) -> Result<EditRanges> {
    let Some(before) = &edit.before else {
        return Ok(EditRanges {
            replaced: Vec::new(),
            written: WrittenRanges::WholeFile,
        });
    };
    let whole_file = || EditRanges {
        replaced: vec![Fragment::WholeFile],
        written: WrittenRanges::WholeFile,
    };
    let Some(after) = &edit.after else {
        return Ok(whole_file());
    };
    if before.has_same_content(after) {
        return Ok(EditRanges {
            replaced: Vec::new(),
            written: WrittenRanges::Lines(HashSet::new()),
        });
    }
    let is_comparable = |state: &FileState| {
        state.kind == FileKind::File
            && state.size <= MAX_DIFF_BYTES
            && !blobs.large.is_omitted(state)
    };
    if !is_comparable(before) || !is_comparable(after) {
        return Ok(whole_file());
    }
    let old = blobs.read(before)?;
    let new = blobs.read(after)?;
    if !is_text(&old) || !is_text(&new) {
        return Ok(whole_file());
    }
    if let Some(json_diff) = JsonDiff::compute(&edit.path.to_string(), Some(&old), Some(&new)) {
        return Ok(collect_field_ranges(json_diff));
    }
    let line_diff = LineDiff::new(&old, &new);
    Ok(EditRanges {
        replaced: line_diff
            .list_removed_lines()
            .map(|line| Fragment::Line(line.to_vec()))
            .collect(),
        written: WrittenRanges::Lines(line_diff.list_added_lines().filter_map(hash_line).collect()),
    })
}

fn collect_field_ranges(json_diff: JsonDiff) -> EditRanges {
    let mut replaced = Vec::new();
    let mut written_pointers = Vec::new();
    for field in json_diff.fields {
        if field.old.is_some() && replaced.len() < MAX_REPLACED_FIELDS {
            replaced.push(Fragment::Field {
                pointer: field.pointer.clone(),
                value: quote_json(field.old),
            });
        }
        written_pointers.push(field.pointer);
    }
    EditRanges {
        replaced,
        written: WrittenRanges::Fields(written_pointers),
    }
}

/// Returns whether the JSON pointer `inner` is `outer` or a descendant of it.
fn is_within_pointer(inner: &str, outer: &str) -> bool {
    inner
        .strip_prefix(outer)
        .is_some_and(|remainder| remainder.is_empty() || remainder.starts_with('/'))
}

/// Returns `None` for a line of only whitespace and punctuation, which identifies no author.
fn hash_line(line: &[u8]) -> Option<u64> {
    if !line
        .iter()
        .any(|byte| byte.is_ascii_alphanumeric() || !byte.is_ascii())
    {
        return None;
    }
    Some(BuildHasherDefault::<DefaultHasher>::new().hash_one(line.trim_ascii_end()))
}
