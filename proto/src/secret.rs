//! Masking of secret values, for the Hub and the worker alike.

use std::collections::BTreeSet;
use std::ops::{Bound, Range};

use aho_corasick::AhoCorasick;
pub use secrecy::{ExposeSecret, SecretString};
use serde_json::Value;

/// The text that replaces a secret.
pub const MASK: &str = "***";

/// A shorter value would occur in unrelated text, and masking it there would reveal it.
pub const MIN_SECRET_BYTES: usize = 4;

/// The shortest line of a multi-line secret that is masked on its own.
pub const MIN_LINE_BYTES: usize = 8;

/// Finds and replaces a set of secrets in one pass.
#[derive(Clone, Default)]
pub struct Mask {
    /// `None` if there is nothing to search for.
    matcher: Option<AhoCorasick>,
    patterns: BTreeSet<Vec<u8>>,
    max_pattern_bytes: usize,
}

impl Mask {
    /// Creates a mask that matches each of `secrets`, as it is, as JSON escapes it, and in UTF-16.
    pub fn new<S: AsRef<str>>(secrets: impl IntoIterator<Item = S>) -> Self {
        let mut patterns = BTreeSet::new();
        for secret in secrets {
            for pattern in list_patterns(secret.as_ref()) {
                patterns.insert(Vec::from(pattern));
                patterns.insert(escape_json(pattern).into_bytes());
                for to_bytes in [u16::to_le_bytes, u16::to_be_bytes] {
                    patterns.insert(pattern.encode_utf16().flat_map(to_bytes).collect());
                }
            }
        }
        let Some(max_pattern_bytes) = patterns.iter().map(Vec::len).max() else {
            return Self::default();
        };
        // Building fails only past 2^31 states, far beyond the limit on the size of a setup.
        let matcher = AhoCorasick::new(&patterns).ok();
        Self {
            matcher,
            patterns,
            max_pattern_bytes,
        }
    }

    pub fn is_empty(&self) -> bool {
        self.matcher.is_none()
    }

    /// Returns the length of the longest match, which a reader of chunks must overlap them by.
    pub fn max_pattern_bytes(&self) -> usize {
        self.max_pattern_bytes
    }

    /// Returns whether more bytes could complete `bytes` to a secret, so that a stream must hold
    /// them back.
    pub fn is_proper_prefix(&self, bytes: &[u8]) -> bool {
        let mut successors = self
            .patterns
            .range::<[u8], _>((Bound::Excluded(bytes), Bound::Unbounded));
        successors
            .next()
            .is_some_and(|pattern| pattern.starts_with(bytes))
    }

    /// Returns the byte ranges of the secrets in `bytes`, in order. Secrets that overlap form one
    /// range, so that no part of either stays visible.
    pub fn find_matches(&self, bytes: &[u8]) -> impl Iterator<Item = Range<usize>> + use<> {
        let mut ranges: Vec<Range<usize>> = Vec::new();
        if let Some(matcher) = &self.matcher {
            // Matches arrive in the order of their ends.
            for found in matcher.find_overlapping_iter(bytes) {
                let mut range = found.range();
                while let Some(previous) = ranges.pop_if(|previous| previous.end > range.start) {
                    range.start = range.start.min(previous.start);
                }
                ranges.push(range);
            }
        }
        ranges.into_iter()
    }

    /// Replaces each secret in `text` with [`MASK`].
    pub fn mask_text(&self, text: impl Into<String>) -> String {
        let text = text.into();
        let mut masked = String::new();
        let mut copied_bytes = 0;
        for range in self.find_matches(text.as_bytes()) {
            // A UTF-16 pattern can start or end within a UTF-8 character.
            let start = text.floor_char_boundary(range.start).max(copied_bytes);
            masked.push_str(&text[copied_bytes..start]);
            masked.push_str(MASK);
            copied_bytes = text.ceil_char_boundary(range.end);
        }
        if copied_bytes == 0 {
            return text;
        }
        masked + &text[copied_bytes..]
    }

    /// Overwrites each secret with asterisks, so that offsets into `bytes` stay valid.
    /// Zero bytes stay, so that UTF-16 decodes to asterisks too. Returns whether there was one.
    pub fn mask_in_place(&self, bytes: &mut [u8]) -> bool {
        let ranges: Vec<_> = self.find_matches(bytes).collect();
        for range in &ranges {
            for byte in bytes[range.clone()].iter_mut().filter(|byte| **byte != 0) {
                *byte = b'*';
            }
        }
        !ranges.is_empty()
    }
}

/// Returns the texts to search for: the whole `secret` and each of its lines, because a diff, a
/// search or a terminal changes the bytes between lines.
pub fn list_patterns(secret: &str) -> Vec<&str> {
    let mut patterns = Vec::new();
    if secret.trim().len() >= MIN_SECRET_BYTES {
        patterns.push(secret.trim());
    }
    let lines = secret.lines().map(str::trim);
    patterns.extend(lines.filter(|line| line.len() >= MIN_LINE_BYTES));
    patterns
}

fn escape_json(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted.trim_prefix('"').trim_suffix('"').to_owned()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn longest_secret_wins_when_one_contains_another() {
        let mask = Mask::new(["hunter", "hunter2000"]);
        assert_eq!(mask.mask_text("a hunter2000 b hunter"), "a *** b ***");
    }

    #[test]
    fn overlapping_secrets_are_masked_together() {
        let mask = Mask::new(["abcd", "cdefghijkl"]);
        assert_eq!(mask.mask_text("<abcdefghijkl>"), "<***>");
    }

    #[test]
    fn json_escaped_form_is_masked() {
        let mask = Mask::new(["pass\"word\""]);
        assert_eq!(mask.mask_text(r#"{"a":"pass\"word\""}"#), r#"{"a":"***"}"#);
    }

    #[test]
    fn each_long_line_of_a_secret_is_masked() {
        let mask = Mask::new(["first line\nend\nsecond line"]);
        assert_eq!(mask.mask_text("+second line\n+end"), "+***\n+end");
    }

    #[test]
    fn a_utf16_match_within_a_character_masks_that_character() {
        assert_eq!(Mask::new(["©abc"]).mask_text("xé\0a\0b\0c\0"), "x***");
    }

    #[test]
    fn masking_in_place_preserves_offsets() {
        let mut bytes = *b"a hunter b";
        assert!(Mask::new(["hunter"]).mask_in_place(&mut bytes));
        assert_eq!(&bytes, b"a ****** b");
    }
}
