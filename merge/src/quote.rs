//! Bounded excerpts of content, for conflicts and overwrite notices.

use serde_json::Value;

use crate::json::parse_shallow_value;

/// The maximum size of an excerpt.
const MAX_QUOTE_BYTES: usize = 4000;
/// The length of the prefix in which git searches for a NUL byte.
const BINARY_PROBE_BYTES: usize = 8000;

/// Returns whether git would treat `bytes` as text.
pub fn is_text(bytes: &[u8]) -> bool {
    !bytes[..bytes.len().min(BINARY_PROBE_BYTES)].contains(&0)
}

/// Returns the text after a UTF-16 byte order mark, or `None` if `bytes` is anything else.
pub fn decode_utf16_text(bytes: &[u8]) -> Option<String> {
    let text = match bytes {
        [0xff, 0xfe, body @ ..] => String::from_utf16le(body).ok()?,
        [0xfe, 0xff, body @ ..] => String::from_utf16be(body).ok()?,
        _ => return None,
    };
    is_text(text.as_bytes()).then_some(text)
}

/// Returns `bytes` as a JSON string. Long text is truncated and binary data is omitted; both are
/// identified by their size and hash.
pub fn quote_bytes(bytes: &[u8]) -> Value {
    let format_digest = || {
        format!(
            "{} bytes, BLAKE3 {:.16}",
            bytes.len(),
            blake3::hash(bytes).to_hex()
        )
    };
    if !is_text(bytes) {
        return format!("(binary, {})", format_digest()).into();
    }
    match bytes.get(..MAX_QUOTE_BYTES) {
        Some(prefix) => {
            format!("{}… ({})", String::from_utf8_lossy(prefix), format_digest()).into()
        }
        None => String::from_utf8_lossy(bytes).into(),
    }
}

/// Returns the value of the JSON `text`, or an excerpt if it is too long or too deeply nested. An
/// absent value is `null`.
pub fn quote_json(text: Option<&str>) -> Value {
    let Some(text) = text else {
        return Value::Null;
    };
    if text.len() < MAX_QUOTE_BYTES
        && let Some(value) = parse_shallow_value(text)
    {
        return value;
    }
    quote_bytes(text.as_bytes())
}
