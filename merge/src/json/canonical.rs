//! Compares JSON values regardless of whitespace, string escapes and number notation, all of which
//! a tool may change when it saves a file.

use bstr::ByteSlice;
use serde_json::Value;

/// Returns `text` without whitespace, and with one notation for each string and number.
pub(crate) fn canonicalize(text: &str) -> Vec<u8> {
    let mut remaining = text.as_bytes();
    let mut canonical = Vec::with_capacity(text.len());
    while let Some(first_byte) = remaining.first() {
        let token_length = match first_byte {
            b'"' => measure_string(remaining),
            b'-' | b'0'..=b'9' => remaining
                .find_not_byteset("0123456789+-.eE")
                .unwrap_or(remaining.len()),
            _ => 1,
        };
        let (token, tail) = remaining.split_at(token_length);
        remaining = tail;
        if first_byte.is_ascii_whitespace() {
            continue;
        }
        match normalize_token(token) {
            Some(normalized) => canonical.extend(normalized.as_bytes()),
            None => canonical.extend(token),
        }
    }
    canonical
}

/// Returns whether two values have the same canonical form. `None` is an absent value.
pub(crate) fn is_equivalent(left: Option<&str>, right: Option<&str>) -> bool {
    match (left, right) {
        (Some(left), Some(right)) => left == right || canonicalize(left) == canonicalize(right),
        _ => left == right,
    }
}

/// Returns the length, including both quotes, of the string literal at the start of `input`.
fn measure_string(input: &[u8]) -> usize {
    let mut is_escaped = false;
    for (index, byte) in input.iter().enumerate().skip(1) {
        if *byte == b'"' && !is_escaped {
            return index + 1;
        }
        is_escaped = *byte == b'\\' && !is_escaped;
    }
    input.len()
}

/// Returns the canonical notation of `token`, or `None` to keep it as written.
fn normalize_token(token: &[u8]) -> Option<String> {
    match token.first()? {
        b'"' if token.contains(&b'\\') => {
            let string: String = serde_json::from_slice(token).ok()?;
            Some(Value::from(string).to_string())
        }
        // Integers are kept as written, because they can have more digits than an `f64` preserves.
        b'-' | b'0'..=b'9' if token.find_byteset(".eE").is_some() => {
            let number: f64 = token.to_str_lossy().parse().ok()?;
            Some(number.to_string())
        }
        _ => None,
    }
}
