//! Replaces parts of a text file while preserving its encoding, line endings and other bytes.

use std::borrow::Cow;
use std::fmt::Display;
use std::ops::Range;

use memchr::{memchr, memchr_iter, memmem, memrchr};

use super::error::EncodingError;

const UTF8_BOM: &[u8] = "\u{feff}".as_bytes();

/// The encoding that a file's byte order mark declares.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Unmarked,
    Utf8,
    Utf16Le,
    Utf16Be,
}

impl Encoding {
    pub fn detect(bytes: &[u8]) -> Self {
        match bytes {
            [0xef, 0xbb, 0xbf, ..] => Self::Utf8,
            [0xff, 0xfe, ..] => Self::Utf16Le,
            [0xfe, 0xff, ..] => Self::Utf16Be,
            _ => Self::Unmarked,
        }
    }

    /// Strips the byte order mark and converts UTF-16 to UTF-8. Returns `None` if that is lossy.
    fn decode(self, bytes: &[u8]) -> Option<Cow<'_, [u8]>> {
        let text = match self {
            Self::Unmarked => return Some(bytes.into()),
            Self::Utf8 => return Some(bytes[UTF8_BOM.len()..].into()),
            Self::Utf16Le => String::from_utf16le(&bytes[2..]).ok()?,
            Self::Utf16Be => String::from_utf16be(&bytes[2..]).ok()?,
        };
        Some(text.into_bytes().into())
    }

    /// Encodes `text`, with a byte order mark unless the encoding is `Unmarked`.
    pub fn encode(self, text: &[u8]) -> Vec<u8> {
        let with_bom = || [UTF8_BOM, text.strip_prefix(UTF8_BOM).unwrap_or(text)].concat();
        let to_bytes = match self {
            Self::Unmarked => return text.to_vec(),
            Self::Utf8 => return with_bom(),
            Self::Utf16Le => u16::to_le_bytes,
            Self::Utf16Be => u16::to_be_bytes,
        };
        String::from_utf8_lossy(&with_bom())
            .encode_utf16()
            .flat_map(to_bytes)
            .collect()
    }
}

/// How a caller's text is compared with a file.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum MatchMode {
    /// CRLF equals LF and the byte order mark is ignored. The file keeps both.
    Normalized,
    /// Line endings and a UTF-8 byte order mark are part of the text.
    Exact,
}

impl MatchMode {
    /// Selects `Exact` if only line endings or the byte order mark change, since that change must
    /// then be intended.
    pub fn for_change(old: &str, new: &str) -> Self {
        if old != new && normalize_text(old) == normalize_text(new) {
            Self::Exact
        } else {
            Self::Normalized
        }
    }

    /// Returns a caller's `text` as it would appear in [`TextFile::view`].
    pub fn normalize(self, text: &str) -> String {
        match self {
            Self::Normalized => normalize_text(text),
            Self::Exact => text.to_owned(),
        }
    }
}

/// Strips byte order marks and converts CRLF to LF.
pub fn normalize_text(text: &str) -> String {
    text.trim_start_matches('\u{feff}').replace("\r\n", "\n")
}

pub struct TextFile<'a> {
    encoding: Encoding,
    body: Cow<'a, [u8]>,
    /// `body` with each CRLF converted to LF. Empty if `crlf_offsets` is.
    normalized_body: Vec<u8>,
    /// The offsets in `normalized_body` of the line feeds that were CRLF.
    crlf_offsets: Vec<usize>,
}

impl<'a> TextFile<'a> {
    pub fn decode(
        path: impl Display,
        bytes: &'a [u8],
        mode: MatchMode,
    ) -> Result<Self, EncodingError> {
        let mut encoding = Encoding::detect(bytes);
        if mode == MatchMode::Exact && encoding == Encoding::Utf8 {
            encoding = Encoding::Unmarked;
        }
        let body = encoding
            .decode(bytes)
            .ok_or_else(|| EncodingError::InvalidUtf16(path.to_string()))?;

        let mut normalized_body = Vec::new();
        let mut crlf_offsets = Vec::new();
        if mode == MatchMode::Normalized {
            let mut copied = 0;
            for offset in memmem::find_iter(&body, b"\r\n") {
                normalized_body.extend(&body[copied..offset]);
                crlf_offsets.push(normalized_body.len());
                copied = offset + 1;
            }
            if !crlf_offsets.is_empty() {
                normalized_body.extend(&body[copied..]);
            }
        }
        Ok(Self {
            encoding,
            body,
            normalized_body,
            crlf_offsets,
        })
    }

    /// Returns the text to search. All offsets in this type's methods refer to it.
    pub fn view(&self) -> &[u8] {
        if self.crlf_offsets.is_empty() {
            &self.body
        } else {
            &self.normalized_body
        }
    }

    pub fn get_line_number(&self, offset: usize) -> usize {
        1 + memchr_iter(b'\n', &self.view()[..offset]).count()
    }

    /// Returns the file's bytes with each range replaced. The ranges must be in ascending order.
    pub fn replace_ranges<'n>(
        &self,
        replacements: impl IntoIterator<Item = (Range<usize>, &'n str)>,
    ) -> Result<Vec<u8>, EncodingError> {
        let mut output = Vec::with_capacity(self.body.len());
        let mut copied = 0;
        let mut inserts_non_ascii = false;
        for (range, new_text) in replacements {
            // The common prefix and suffix keep their bytes, in case the line endings are mixed.
            let (range, inserted) = self.trim_common_affixes(range, new_text.as_bytes());
            inserts_non_ascii |= !inserted.is_ascii();

            output.extend(&self.body[copied..self.to_body_offset(range.start)]);
            let uses_crlf = inserted.contains(&b'\n') && self.line_ends_in_crlf(range.start);
            for byte in inserted {
                if uses_crlf && *byte == b'\n' {
                    output.push(b'\r');
                }
                output.push(*byte);
            }
            copied = self.to_body_offset(range.end);
        }
        output.extend(&self.body[copied..]);
        if inserts_non_ascii && str::from_utf8(&self.body).is_err() {
            return Err(EncodingError::NonAsciiInsertion);
        }
        Ok(self.encoding.encode(&output))
    }

    fn trim_common_affixes<'n>(
        &self,
        range: Range<usize>,
        new: &'n [u8],
    ) -> (Range<usize>, &'n [u8]) {
        let old = &self.view()[range.clone()];
        let prefix_length = old.iter().zip(new).take_while(|(a, b)| a == b).count();
        let reversed_pairs = old[prefix_length..]
            .iter()
            .rev()
            .zip(new[prefix_length..].iter().rev());
        let suffix_length = reversed_pairs.take_while(|(a, b)| a == b).count();
        (
            range.start + prefix_length..range.end - suffix_length,
            &new[prefix_length..new.len() - suffix_length],
        )
    }

    fn to_body_offset(&self, offset: usize) -> usize {
        offset + self.crlf_offsets.partition_point(|crlf| *crlf < offset)
    }

    /// Tests the line at `offset`, or the previous line if this is the last and has no ending.
    fn line_ends_in_crlf(&self, offset: usize) -> bool {
        let Some(last_crlf) = self.crlf_offsets.last() else {
            return false;
        };
        match memchr(b'\n', &self.normalized_body[offset..]) {
            Some(distance) => self
                .crlf_offsets
                .binary_search(&(offset + distance))
                .is_ok(),
            None => memrchr(b'\n', &self.normalized_body) == Some(*last_crlf),
        }
    }
}

#[cfg(test)]
mod tests {
    use ara_proto::{Code, Result};

    use super::*;

    fn replace_text(bytes: &[u8], old: &str, new: &str) -> Result<Vec<u8>> {
        let text = TextFile::decode("f", bytes, MatchMode::Normalized)?;
        let offset = memmem::find(text.view(), old.as_bytes()).unwrap();
        Ok(text.replace_ranges([(offset..offset + old.len(), new)])?)
    }

    #[test]
    fn mixed_line_endings_are_preserved() {
        let edited = replace_text(b"a\nb\r\nc\nd", "a\nb\nc", "a\nx\ny\nc").unwrap();
        assert_eq!(edited, b"a\nx\r\ny\r\nc\nd");
    }

    #[test]
    fn an_appended_line_uses_the_previous_line_ending() {
        assert_eq!(
            replace_text(b"a\r\nb", "b", "b\nc").unwrap(),
            b"a\r\nb\r\nc"
        );
    }

    #[test]
    fn deleting_a_line_deletes_its_whole_crlf() {
        assert_eq!(replace_text(b"a\r\nb\r\n", "\nb", "").unwrap(), b"a\r\n");
    }

    #[test]
    fn utf16_is_preserved() {
        let edited = replace_text(b"\xff\xfea\0\r\0\n\0", "a", "é").unwrap();
        assert_eq!(edited, b"\xff\xfe\xe9\0\r\0\n\0");
    }

    #[test]
    fn a_file_in_an_unknown_encoding_accepts_ascii() {
        assert_eq!(
            replace_text(b"caf\xe9 a", " a", " b").unwrap(),
            b"caf\xe9 b"
        );
    }

    #[test]
    fn a_file_in_an_unknown_encoding_rejects_non_ascii() {
        let error = replace_text(b"caf\xe9 a", " a", "é").unwrap_err();
        assert_eq!(error.code, Code::BadArguments);
    }
}
