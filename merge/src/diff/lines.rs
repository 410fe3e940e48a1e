//! Compares two versions of a text by line.

use std::fmt::Write;
use std::ops::Range;

use bstr::ByteSlice;

use super::sequence::{Hunk, compute_hunks, count_equal};

/// The number of unchanged lines around each hunk of a unified diff.
const CONTEXT_LINES: usize = 3;
/// Common prefixes and suffixes are first compared in blocks of this size, which is faster.
const BLOCK_BYTES: usize = 64;

/// Whether a diff fitted within its size limit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Completeness {
    Complete,
    Truncated,
}

/// The changed part of a text, as lines.
pub struct LineDiff<'a> {
    /// The number of common lines that precede `old_lines` and `new_lines`.
    skipped_line_count: usize,
    old_lines: Vec<&'a [u8]>,
    new_lines: Vec<&'a [u8]>,
    hunks: Vec<Hunk>,
}

impl<'a> LineDiff<'a> {
    pub fn new(old: &'a [u8], new: &'a [u8]) -> Self {
        // Most edits change a few lines of a long file, so only those and their context are split.
        let (prefix_length, suffix_length) = measure_common_affixes(old, new);
        let start = old[..prefix_length]
            .rfind_iter("\n")
            .nth(CONTEXT_LINES)
            .map_or(0, |newline| newline + 1);
        let suffix = &old[old.len() - suffix_length..];
        let omitted_suffix_length = suffix
            .find_iter("\n")
            .nth(CONTEXT_LINES)
            .map_or(0, |newline| suffix.len() - newline - 1);
        let split_lines = |text: &'a [u8]| -> Vec<_> {
            text[start..text.len() - omitted_suffix_length]
                .lines_with_terminator()
                .collect()
        };
        let old_lines = split_lines(old);
        let new_lines = split_lines(new);
        Self {
            skipped_line_count: old[..start].find_iter("\n").count(),
            hunks: compute_hunks(&old_lines, &new_lines),
            old_lines,
            new_lines,
        }
    }

    pub fn list_removed_lines(&self) -> impl Iterator<Item = &'a [u8]> {
        self.hunks
            .iter()
            .flat_map(|hunk| self.old_lines[hunk.old.clone()].iter().copied())
    }

    pub fn list_added_lines(&self) -> impl Iterator<Item = &'a [u8]> {
        self.hunks
            .iter()
            .flat_map(|hunk| self.new_lines[hunk.new.clone()].iter().copied())
    }

    /// Appends the hunks in unified format to `output`, and stops before it exceeds `max_bytes`.
    pub fn write_unified(&self, output: &mut String, max_bytes: usize) -> Completeness {
        let shares_context =
            |hunk: &Hunk, next: &Hunk| next.old.start - hunk.old.end <= 2 * CONTEXT_LINES;
        for group in self.hunks.chunk_by(shares_context) {
            let first = &group[0];
            let last = &group[group.len() - 1];
            let leading_context = first.old.start.min(CONTEXT_LINES);
            let trailing_context = (self.old_lines.len() - last.old.end).min(CONTEXT_LINES);
            let old_range = first.old.start - leading_context..last.old.end + trailing_context;
            let new_range = first.new.start - leading_context..last.new.end + trailing_context;
            let _ = writeln!(
                output,
                "@@ -{} +{} @@",
                self.format_range(&old_range),
                self.format_range(&new_range)
            );

            let mut blocks = Vec::new();
            let mut old_index = old_range.start;
            for hunk in group {
                blocks.push((' ', &self.old_lines[old_index..hunk.old.start]));
                blocks.push(('-', &self.old_lines[hunk.old.clone()]));
                blocks.push(('+', &self.new_lines[hunk.new.clone()]));
                old_index = hunk.old.end;
            }
            blocks.push((' ', &self.old_lines[old_index..old_range.end]));
            for (marker, lines) in blocks {
                for line in lines {
                    if output.len() + line.len() > max_bytes {
                        return Completeness::Truncated;
                    }
                    output.push(marker);
                    output.push_str(&String::from_utf8_lossy(line));
                    if !line.ends_with(b"\n") {
                        output.push_str("\n\\ No newline at end of file\n");
                    }
                }
            }
        }
        Completeness::Complete
    }

    /// Formats a range of line indexes for a hunk header.
    fn format_range(&self, range: &Range<usize>) -> String {
        let preceding_line_count = self.skipped_line_count + range.start;
        match range.len() {
            0 => format!("{preceding_line_count},0"),
            1 => format!("{}", preceding_line_count + 1),
            line_count => format!("{},{line_count}", preceding_line_count + 1),
        }
    }
}

/// Returns the lines of `new`, without trailing whitespace, in each hunk that increases the number
/// of lines.
pub fn list_added_lines(old: &[u8], new: &[u8]) -> Vec<Vec<u8>> {
    let old_lines: Vec<_> = old.lines().collect();
    let new_lines: Vec<_> = new.lines().collect();
    let mut added_lines = Vec::new();
    for hunk in compute_hunks(&old_lines, &new_lines) {
        if hunk.new.len() > hunk.old.len() {
            added_lines.extend(
                new_lines[hunk.new]
                    .iter()
                    .map(|line| line.trim_ascii_end().to_vec()),
            );
        }
    }
    added_lines
}

/// Returns the lengths of the common prefix and of the common suffix, which do not overlap.
pub(super) fn measure_common_affixes(old: &[u8], new: &[u8]) -> (usize, usize) {
    let (old_blocks, _) = old.as_chunks::<BLOCK_BYTES>();
    let (new_blocks, _) = new.as_chunks::<BLOCK_BYTES>();
    let mut prefix_length = count_equal(old_blocks, new_blocks) * BLOCK_BYTES;
    prefix_length += count_equal(&old[prefix_length..], &new[prefix_length..]);
    let old = &old[prefix_length..];
    let new = &new[prefix_length..];
    let mut suffix_length = count_equal(
        old.rchunks_exact(BLOCK_BYTES),
        new.rchunks_exact(BLOCK_BYTES),
    ) * BLOCK_BYTES;
    suffix_length += count_equal(
        old.iter().rev().skip(suffix_length),
        new.iter().rev().skip(suffix_length),
    );
    (prefix_length, suffix_length)
}
