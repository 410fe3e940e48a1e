//! Locates a diff's hunks in one file, and applies them.

use std::fmt::Display;
use std::ops::Range;

use ara_proto::secret::Mask;
use diffy::Line;
use memchr::{memchr_iter, memmem};

use super::diagnostics::{AmbiguousMatch, MAX_LISTED_MATCHES, NoMatch};
use super::error::{HunkError, PatchError};
use super::masked_lines::unmask_context;
use super::text::{MatchMode, TextFile, normalize_text};

#[derive(Default)]
pub struct Hunk {
    pub old_text: String,
    pub new_text: String,
    /// The old line number that the hunk's header gave, if any.
    pub declared_start: Option<usize>,
    /// Lines that precede the hunk, in order. The hunk is the first match after the last of them.
    pub anchors: Vec<String>,
    /// Whether the hunk must end where the file ends.
    pub is_at_end: bool,
}

impl Hunk {
    pub fn new(parsed: &diffy::Hunk<str>, declared_start: Option<usize>) -> Self {
        let mut old_text = String::new();
        let mut new_text = String::new();
        for line in parsed.lines() {
            match line {
                Line::Context(line) => {
                    old_text.push_str(line);
                    new_text.push_str(line);
                }
                Line::Delete(line) => old_text.push_str(line),
                Line::Insert(line) => new_text.push_str(line),
            }
        }
        Self {
            old_text,
            new_text,
            declared_start,
            ..Self::default()
        }
    }
}

/// Returns `bytes` with all `hunks` applied. `path` is for error messages.
pub fn apply_hunks(
    path: impl Display,
    bytes: &[u8],
    hunks: &[Hunk],
    mask: &Mask,
) -> Result<Vec<u8>, PatchError> {
    let needs_exact_match =
        |hunk: &Hunk| MatchMode::for_change(&hunk.old_text, &hunk.new_text) == MatchMode::Exact;
    let mode = if bytes.is_empty() || hunks.iter().all(needs_exact_match) {
        MatchMode::Exact
    } else {
        MatchMode::Normalized
    };
    let path = path.to_string();
    let text = TextFile::decode(&path, bytes, mode)?;
    let line_ends = memchr_iter(b'\n', text.view());
    let mut locator = HunkLocator {
        path: &path,
        text: &text,
        mode,
        mask,
        line_offsets: std::iter::once(0)
            .chain(line_ends.map(|end| end + 1))
            .collect(),
        min_offset: 0,
        line_drift: 0,
    };

    let mut replacements = Vec::with_capacity(hunks.len());
    for (index, hunk) in hunks.iter().enumerate() {
        let replacement = locator
            .locate_hunk(hunk)
            .map_err(|cause| PatchError::Hunk {
                path: path.clone(),
                number: index + 1,
                cause,
            })?;
        replacements.push(replacement);
    }
    let replacements = replacements
        .iter()
        .map(|(range, new_text)| (range.clone(), new_text.as_str()));
    Ok(text.replace_ranges(replacements)?)
}

struct HunkLocator<'a> {
    path: &'a str,
    text: &'a TextFile<'a>,
    mode: MatchMode,
    mask: &'a Mask,
    /// The offset at which each line starts.
    line_offsets: Vec<usize>,
    /// The end of the previous hunk.
    min_offset: usize,
    /// How far the previous hunk was from its declared line. The next is likely just as far off.
    line_drift: isize,
}

impl HunkLocator<'_> {
    /// Returns the range that `hunk` replaces, and the text to insert there.
    fn locate_hunk(&mut self, hunk: &Hunk) -> Result<(Range<usize>, String), HunkError> {
        let view = self.text.view();
        let mut old_text = self.mode.normalize(&hunk.old_text);
        let mut new_text = self.mode.normalize(&hunk.new_text);
        unmask_context(self.mask, view, &mut old_text, &mut new_text);
        let mut declared_index = hunk.declared_start;
        // Line numbers count from 1, but a hunk without old lines names the line that it follows.
        if !old_text.is_empty() {
            declared_index = declared_index.map(|line| line.saturating_sub(1));
        }
        let anchor_range = self.skip_to_anchors(&hunk.anchors)?;
        let mut preferred_offsets = self.list_preferred_offsets(declared_index);
        if hunk.is_at_end {
            // The last line may lack its line feed.
            let start =
                (view.len() + usize::from(!view.ends_with(b"\n"))).saturating_sub(old_text.len());
            self.min_offset = self.min_offset.max(start.min(view.len()));
            preferred_offsets = vec![self.min_offset];
        } else if let Some(range) = &anchor_range
            && old_text.is_empty()
        {
            preferred_offsets = vec![range.end];
        }
        if old_text.is_empty()
            && preferred_offsets == [view.len()]
            && declared_index.is_none()
            && !view.is_empty()
            && !view.ends_with(b"\n")
        {
            self.min_offset = view.len();
            return Ok((
                view.len()..view.len(),
                format!("\n{}", new_text.trim_suffix('\n')),
            ));
        }
        if old_text.is_empty() && preferred_offsets.is_empty() {
            return Err(HunkError::NoContext);
        }

        let mut offsets = find_whole_lines(view, &old_text, self.min_offset, &preferred_offsets);
        // A diff often omits "No newline at end of file". The file then keeps its end as it is.
        if offsets.is_empty()
            && let Some(unterminated) = old_text.strip_suffix('\n')
            && view[self.min_offset..].ends_with(unterminated.as_bytes())
        {
            let offset = view.len() - unterminated.len();
            offsets = find_whole_lines(view, unterminated, offset, &[offset]);
            old_text.pop();
            new_text.truncate(new_text.trim_suffix('\n').len());
        }
        let offset = match offsets[..] {
            [offset] => offset,
            [offset, ..] if anchor_range.is_some() => offset,
            [] => {
                let expected = normalize_text(&hunk.old_text);
                let no_match = NoMatch::diagnose(self.path, self.text, &expected, self.mask);
                return Err(HunkError::NoMatch(no_match));
            }
            _ => {
                let ambiguous = AmbiguousMatch::new(self.path, self.text, &offsets);
                return Err(HunkError::AmbiguousMatch(ambiguous));
            }
        };

        if let Some(declared_index) = declared_index {
            let actual_index = self.line_offsets.partition_point(|start| *start < offset);
            self.line_drift = actual_index.wrapping_sub(declared_index).cast_signed();
        }
        self.min_offset = offset + old_text.len();
        Ok((offset..self.min_offset, new_text))
    }

    /// Advances to the start of the last anchor's line, which the hunk may repeat as context, and
    /// returns that line's range. An anchor is a whole line or else the start of one, without its
    /// indentation.
    fn skip_to_anchors(&mut self, anchors: &[String]) -> Result<Option<Range<usize>>, HunkError> {
        let view = self.text.view();
        let mut range: Option<Range<usize>> = None;
        for anchor in anchors {
            let search_start = range.map_or(self.min_offset, |range| range.end);
            let find_line = |start: usize, is_match: fn(&[u8], &[u8]) -> bool| {
                let first_index = self.line_offsets.partition_point(|offset| *offset < start);
                (first_index..self.line_offsets.len())
                    .map(|index| {
                        self.line_offsets[index]
                            ..self
                                .line_offsets
                                .get(index + 1)
                                .copied()
                                .unwrap_or(view.len())
                    })
                    .find(|line| is_match(view[line.clone()].trim_ascii(), anchor.as_bytes()))
            };
            // Several hunks may name the same function, whose line then precedes the previous hunk.
            let line = [search_start, 0]
                .into_iter()
                .find_map(|start| {
                    find_line(start, <[u8]>::eq).or_else(|| find_line(start, <[u8]>::starts_with))
                })
                .ok_or_else(|| {
                    HunkError::NoMatch(NoMatch::diagnose(self.path, self.text, anchor, self.mask))
                })?;
            self.min_offset = self.min_offset.max(line.start);
            range = Some(line);
        }
        Ok(range)
    }

    /// Returns the offsets of the declared line, with and without the drift.
    fn list_preferred_offsets(&self, declared_index: Option<usize>) -> Vec<usize> {
        let end = self.text.view().len();
        let Some(index) = declared_index else {
            return if end == 0 { vec![0] } else { Vec::new() };
        };
        let get_offset = |index: usize| self.line_offsets.get(index).copied().unwrap_or(end);
        vec![
            get_offset(index.saturating_add_signed(self.line_drift)),
            get_offset(index),
        ]
    }
}

/// Finds `needle` as whole lines at or after `min_offset`. Returns the first of `preferred_offsets`
/// that matches, or else the first few matches.
fn find_whole_lines(
    view: &[u8],
    needle: &str,
    min_offset: usize,
    preferred_offsets: &[usize],
) -> Vec<usize> {
    let spans_whole_lines = |offset: usize| {
        let starts_line = offset == 0 || view[offset - 1] == b'\n';
        let ends_line =
            needle.ends_with('\n') || needle.is_empty() || offset + needle.len() == view.len();
        starts_line && ends_line
    };
    for &offset in preferred_offsets {
        if offset >= min_offset
            && view[offset..].starts_with(needle.as_bytes())
            && spans_whole_lines(offset)
        {
            return vec![offset];
        }
    }
    if needle.is_empty() {
        return Vec::new();
    }

    let finder = memmem::Finder::new(needle.as_bytes());
    let mut offsets = Vec::new();
    let mut search_start = min_offset;
    while offsets.len() < MAX_LISTED_MATCHES
        && let Some(distance) = finder.find(&view[search_start..])
    {
        let offset = search_start + distance;
        if spans_whole_lines(offset) {
            offsets.push(offset);
        }
        // Matches may overlap.
        search_start = offset + 1;
    }
    offsets
}
