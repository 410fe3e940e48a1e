//! Merges text by line.

use std::borrow::Cow;

use ara_proto::change::ConflictLocation;
use bstr::ByteSlice;

use super::context::{MergeContext, Side, Sides, merge_trivially};
use super::regions::{Region, compute_regions, slice_sides};
use crate::diff::compute_hunks;
use crate::quote::quote_bytes;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

impl MergeContext<'_> {
    /// Merges by line. A byte order mark and a missing final newline are merged separately, as
    /// properties of the file rather than of its first and last lines.
    pub(super) fn merge_lines(&mut self, sides: Sides<&[u8]>) -> Vec<u8> {
        let line_ending = detect_line_ending(Side::Ours.select(sides));
        let has_byte_order_mark = sides.map(|text| text.starts_with(BYTE_ORDER_MARK));
        let bodies = sides.map(|text| text.trim_prefix(BYTE_ORDER_MARK));
        let terminated_bodies = bodies.map(|body| {
            if lacks_final_newline(body) {
                Cow::Owned([body, line_ending].concat())
            } else {
                Cow::Borrowed(body)
            }
        });
        let lines = terminated_bodies.each_ref().map(|body| split_lines(body));
        let lines = lines.each_ref().map(Vec::as_slice);

        let mut merged_lines = Vec::new();
        if merge_trivially(has_byte_order_mark) == Some(true) {
            merged_lines.push(BYTE_ORDER_MARK);
        }
        let regions = compute_regions(lines, |_, new_lines| {
            new_lines
                .iter()
                .any(|line| self.restored_lines.contains(line.trim_ascii_end()))
        });
        for region in regions {
            match region {
                Region::Merged(side, range) => merged_lines.extend(&side.select(lines)[range]),
                Region::Conflicting(ranges) => {
                    let versions = slice_sides(lines, &ranges);
                    let our_range = Side::Ours.select(ranges);
                    let first = our_range.start + 1;
                    let location = ConflictLocation::Lines {
                        first,
                        last: our_range.end.max(first),
                    };
                    let quotes = versions.map(|version| quote_bytes(&version.concat()));
                    let winner = self.record_conflict(Some(location), quotes);
                    merged_lines.extend(winner.select(versions));
                }
            }
        }

        let mut merged = merged_lines.concat();
        if merge_trivially(bodies.map(lacks_final_newline)) == Some(true) {
            let unterminated = merged
                .strip_suffix(line_ending)
                .unwrap_or(merged.trim_suffix(b"\n"));
            merged.truncate(unterminated.len());
        }
        merged
    }
}

/// Returns the common lines of `ours` and `theirs`, with git's conflict markers around each
/// difference.
pub(super) fn insert_conflict_markers(ours: &[u8], theirs: &[u8]) -> Vec<u8> {
    let line_ending = detect_line_ending(ours);
    let our_lines = split_lines(ours);
    let their_lines = split_lines(theirs);
    let mut output = Vec::new();
    let mut our_index = 0;
    for hunk in compute_hunks(&our_lines, &their_lines) {
        let common_lines = &our_lines[our_index..hunk.old.start];
        our_index = hunk.old.end;
        for (lines, marker) in [
            (common_lines, "<<<<<<< ours"),
            (&our_lines[hunk.old], "======="),
            (&their_lines[hunk.new], ">>>>>>> theirs"),
        ] {
            output.extend(lines);
            if lines.last().is_some_and(|line| lacks_final_newline(line)) {
                output.push(line_ending);
            }
            output.extend([marker.as_bytes(), line_ending]);
        }
    }
    output.extend(&our_lines[our_index..]);
    output.concat()
}

fn split_lines(text: &[u8]) -> Vec<&[u8]> {
    text.lines_with_terminator().collect()
}

fn lacks_final_newline(text: &[u8]) -> bool {
    !text.is_empty() && !text.ends_with(b"\n")
}

/// Returns the terminator of the first line of `text`, or `\n` if it has none.
fn detect_line_ending(text: &[u8]) -> &'static [u8] {
    let first_line = text.lines_with_terminator().next().unwrap_or_default();
    if first_line.ends_with(b"\r\n") {
        b"\r\n"
    } else {
        b"\n"
    }
}
