//! Rewrites a diff's hunk headers to agree with their bodies.
//!
//! The parser trusts the line counts in a header and skips any further lines, and a diff that a
//! person or a model wrote often has wrong counts.

use super::error::PatchError;

/// The line that `git format-patch` writes after the last hunk, before its version.
const SIGNATURE_SEPARATOR: &str = "-- \n";

/// A diff with correct line counts. Its line numbers are synthetic, and only keep hunks in order.
pub struct RecountedDiff {
    pub text: String,
    /// For each hunk, the old line number that its original header gave, if any.
    pub declared_starts: Vec<Option<usize>>,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
struct LineCounts {
    old: usize,
    new: usize,
}

#[derive(Clone, Copy)]
struct HunkHeader {
    old_start: usize,
    counts: LineCounts,
}

pub fn recount_hunks(diff: &str) -> Result<RecountedDiff, PatchError> {
    let lines: Vec<_> = diff.split_inclusive('\n').collect();
    let mut text = String::with_capacity(diff.len());
    let mut declared_starts = Vec::new();
    let mut index = 0;
    let mut synthetic_start = 1;
    // A commit message or git's extended headers may precede a file header. Only hunks follow one.
    let mut in_preamble = true;
    while let Some(&line) = lines.get(index) {
        if starts_with_file_header(&lines[index..]) {
            text.extend([line, lines[index + 1]]);
            index += 2;
            in_preamble = false;
        } else if line.starts_with("@@") && !in_preamble {
            let header = parse_hunk_header(line);
            let (body, counts) =
                take_hunk_body(&lines[index + 1..], header.map(|header| header.counts));
            write_hunk(&mut text, synthetic_start, counts, body);
            declared_starts.push(header.map(|header| header.old_start));
            index += 1 + body.len();
            synthetic_start += counts.old.max(counts.new);
        } else {
            if line == SIGNATURE_SEPARATOR
                || line.starts_with("diff ")
                || line.starts_with("Index: ")
            {
                in_preamble = true;
            }
            if in_preamble && !line.starts_with("+++ ") && !line.starts_with("@@") {
                text += line;
            } else if !is_empty_line(line) && line.trim_end() != "```" {
                return Err(PatchError::StrayLine {
                    number: index + 1,
                    text: line.lines().next().unwrap_or_default().to_owned(),
                });
            }
            index += 1;
        }
    }
    Ok(RecountedDiff {
        text,
        declared_starts,
    })
}

fn write_hunk(output: &mut String, start: usize, counts: LineCounts, body: &[&str]) {
    output.push_str(&format!(
        "@@ -{start},{} +{start},{} @@\n",
        counts.old, counts.new
    ));
    for line in body {
        // Editors strip the leading space from an empty context line.
        if is_empty_line(line) {
            output.push(' ');
        }
        output.push_str(line);
    }
}

fn is_empty_line(line: &str) -> bool {
    matches!(line, "\n" | "\r\n")
}

fn starts_with_file_header(lines: &[&str]) -> bool {
    let [old, new, hunk, ..] = lines else {
        return false;
    };
    old.starts_with("--- ") && new.starts_with("+++ ") && hunk.starts_with("@@")
}

fn parse_hunk_header(line: &str) -> Option<HunkHeader> {
    let (ranges, _) = line.strip_prefix("@@ -")?.split_once(" @@")?;
    let (old_range, new_range) = ranges.split_once(" +")?;
    let (old_start, old) = parse_range(old_range)?;
    let (_, new) = parse_range(new_range)?;
    Some(HunkHeader {
        old_start,
        counts: LineCounts { old, new },
    })
}

/// Parses `START,COUNT`, or `START` for one line.
fn parse_range(range: &str) -> Option<(usize, usize)> {
    let (start, count) = range.split_once(',').unwrap_or((range, "1"));
    Some((start.parse().ok()?, count.parse().ok()?))
}

/// Returns the hunk body at the start of `lines`, and its actual line counts.
fn take_hunk_body<'a>(
    lines: &'a [&'a str],
    declared: Option<LineCounts>,
) -> (&'a [&'a str], LineCounts) {
    let mut counts = LineCounts::default();
    let mut body_length = 0;
    let mut body_counts = counts;
    for (index, line) in lines.iter().enumerate() {
        let is_signature = *line == SIGNATURE_SEPARATOR
            && Some(counts) == declared
            && lines
                .get(index + 1)
                .is_some_and(|version| version.starts_with(char::is_numeric));
        if is_signature || starts_with_file_header(&lines[index..]) {
            break;
        }
        if line.starts_with('-') {
            counts.old += 1;
        } else if line.starts_with('+') {
            counts.new += 1;
        } else if line.starts_with(' ') || is_empty_line(line) {
            counts.old += 1;
            counts.new += 1;
        } else if !line.starts_with('\\') {
            break;
        }
        // Trailing empty lines are only separators, unless the header counts them.
        if !is_empty_line(line) || Some(counts) == declared {
            body_length = index + 1;
            body_counts = counts;
        }
    }
    (&lines[..body_length], body_counts)
}
