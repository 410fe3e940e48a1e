//! Explains why a text does not occur exactly once, by showing its occurrences or the nearest text.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt::{self, Display};

use ara_proto::secret::{MASK, Mask};
use ara_proto::{Code, Error};

use super::text::TextFile;

pub const MAX_LISTED_MATCHES: usize = 20;
const MAX_QUOTED_LINES: usize = 40;
const MAX_QUOTED_LINE_CHARS: usize = 300;
/// The similarity search is slow, so it covers only this many lines.
const MAX_COMPARED_LINES: usize = 20_000;
const MIN_SIMILARITY: f64 = 0.4;

#[derive(Debug, thiserror::Error)]
#[error(
    "the text occurs more than once in `{path}`, at line {}",
    join_numbers(lines)
)]
pub struct AmbiguousMatch {
    path: String,
    lines: Vec<usize>,
}

impl AmbiguousMatch {
    pub fn new(path: impl Display, text: &TextFile, offsets: &[usize]) -> Self {
        let listed = offsets.iter().take(MAX_LISTED_MATCHES);
        Self {
            path: path.to_string(),
            lines: listed.map(|offset| text.get_line_number(*offset)).collect(),
        }
    }
}

fn join_numbers(numbers: &[usize]) -> String {
    let numbers: Vec<_> = numbers.iter().map(ToString::to_string).collect();
    numbers.join(", ")
}

impl From<AmbiguousMatch> for Error {
    fn from(error: AmbiguousMatch) -> Self {
        Self::from_error(Code::AmbiguousMatch, &error)
            .with_details(|details| details.lines = Some(error.lines))
    }
}

#[derive(Debug, thiserror::Error)]
pub struct NoMatch {
    path: String,
    nearest: Option<NearestText>,
    /// The line at which the replacement text already occurs.
    pub replacement_line: Option<usize>,
}

#[derive(Debug)]
struct NearestText {
    line: usize,
    text: String,
    difference: Option<Difference>,
}

/// A difference that is easy to overlook.
#[derive(Clone, Copy, Debug)]
enum Difference {
    MaskedSecret,
    FileHasTabs,
    FileHasSpaces,
    TrailingWhitespace,
    OtherWhitespace,
}

impl NoMatch {
    /// Searches `text` for the passage that is most similar to `expected`.
    pub fn diagnose(path: impl Display, text: &TextFile, expected: &str, mask: &Mask) -> Self {
        Self {
            path: path.to_string(),
            nearest: find_nearest_text(text, expected, mask),
            replacement_line: None,
        }
    }
}

impl Display for NoMatch {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the text was not found in `{}`", self.path)?;
        let Some(nearest) = &self.nearest else {
            return Ok(());
        };
        if let Some(difference) = nearest.difference {
            write!(f, ": {difference}")?;
        }
        write!(
            f,
            ". The nearest text is at line {}:\n{}",
            nearest.line, nearest.text
        )
    }
}

impl Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::MaskedSecret => "the asterisks there mask a secret, so omit that line",
            Self::FileHasTabs => "the file has tabs where yours has spaces",
            Self::FileHasSpaces => "the file has spaces where yours has tabs",
            Self::TrailingWhitespace => "the whitespace at the end of a line differs",
            Self::OtherWhitespace => "only whitespace differs",
        })
    }
}

impl From<NoMatch> for Error {
    fn from(no_match: NoMatch) -> Self {
        let mut error = Self::from_error(Code::NoMatch, &no_match);
        if let Some(nearest) = no_match.nearest {
            error.details.line = Some(nearest.line);
            error.details.nearest = Some(nearest.text);
        }
        if let Some(line) = no_match.replacement_line {
            error.hint.push(format!(
                ". The new text is at line {line}, so the edit may have been made"
            ));
        }
        error
    }
}

fn find_nearest_text(text: &TextFile, expected: &str, mask: &Mask) -> Option<NearestText> {
    // Masking comes first: a secret could not be found once its line is truncated.
    let masked = mask.mask_text(String::from_utf8_lossy(text.view()));
    let lines: Vec<_> = masked.lines().collect();
    let expected_lines: Vec<_> = expected
        .trim_matches('\n')
        .lines()
        .take(MAX_QUOTED_LINES)
        .collect();
    let start = find_by_equal_lines(&lines, &expected_lines)
        .or_else(|| find_by_similarity(&lines, &expected_lines))?;

    let actual_lines = &lines[start..lines.len().min(start + expected_lines.len())];
    let quoted: Vec<_> = actual_lines
        .iter()
        .map(|line| truncate_line(line))
        .collect();
    let quoted = quoted.join("\n");
    let difference = if quoted.contains(MASK) && masked.len() != text.view().len() {
        Some(Difference::MaskedSecret)
    } else {
        find_whitespace_difference(actual_lines, &expected_lines)
    };
    Some(NearestText {
        line: start + 1,
        text: quoted,
        difference,
    })
}

fn truncate_line(line: &str) -> String {
    format!("{line:.MAX_QUOTED_LINE_CHARS$}")
}

fn remove_whitespace(line: &str) -> String {
    line.split_whitespace().collect()
}

/// Returns the start index at which the most bytes of `expected` match, ignoring whitespace.
fn find_by_equal_lines(lines: &[&str], expected: &[&str]) -> Option<usize> {
    let expected_indexes: HashMap<_, _> = expected
        .iter()
        .map(|line| remove_whitespace(line))
        .zip(0..)
        .collect();
    let mut score_by_start = HashMap::<usize, usize>::new();
    for (index, line) in lines.iter().enumerate() {
        let line = remove_whitespace(line);
        if !line.is_empty()
            && let Some(expected_index) = expected_indexes.get(&line)
            && let Some(start) = index.checked_sub(*expected_index)
        {
            *score_by_start.entry(start).or_default() += line.len();
        }
    }
    let (start, _) = score_by_start
        .into_iter()
        .max_by_key(|(start, score)| (*score, Reverse(*start)))?;
    Some(start)
}

/// Returns the index of the first line that is most similar to the first `expected` line.
fn find_by_similarity(lines: &[&str], expected: &[&str]) -> Option<usize> {
    let target = truncate_line(expected.first()?.trim());
    let compact_target = remove_whitespace(&target);
    let mut best_index = None;
    let mut best_similarity = 0.0;
    for (index, line) in lines.iter().take(MAX_COMPARED_LINES).enumerate() {
        let similarity = if remove_whitespace(line).contains(&compact_target) {
            1.0
        } else {
            strsim::sorensen_dice(&truncate_line(line.trim()), &target)
        };
        if similarity >= MIN_SIMILARITY && similarity > best_similarity {
            best_index = Some(index);
            best_similarity = similarity;
        }
    }
    best_index
}

/// Classifies the first differing line, if only its whitespace differs.
fn find_whitespace_difference(actual: &[&str], expected: &[&str]) -> Option<Difference> {
    let mut pairs = actual.iter().zip(expected);
    let (actual, expected) = pairs.find(|(actual, expected)| !actual.ends_with(**expected))?;
    if !remove_whitespace(actual).contains(&remove_whitespace(expected)) {
        return None;
    }
    Some(if actual.contains('\t') && !expected.contains('\t') {
        Difference::FileHasTabs
    } else if !actual.contains('\t') && expected.contains('\t') {
        Difference::FileHasSpaces
    } else if actual.trim_end() == expected.trim_end() {
        Difference::TrailingWhitespace
    } else {
        Difference::OtherWhitespace
    })
}
