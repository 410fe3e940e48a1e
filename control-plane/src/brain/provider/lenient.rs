//! Accessors for stream events that tolerate missing and mistyped fields.
//!
//! Events are not deserialized into structs: compatible servers omit fields, and fields that
//! providers add must be sent back unchanged.

use ara_proto::schema::Object;
use serde_json::Value;

/// Bounds each count that a provider reports, so that sums of counts cannot overflow.
const MAX_COUNT: u64 = 1 << 40;

/// Returns `value` as a string, or `""` if it is not one.
pub fn get_str(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Returns `value` as a count of at most [`MAX_COUNT`], or 0 if it is not an unsigned integer.
pub fn get_count(value: &Value) -> u64 {
    value.as_u64().unwrap_or(0).min(MAX_COUNT)
}

/// Returns the elements of `value`, or an empty slice if it is not an array.
pub fn get_array(value: &Value) -> &[Value] {
    value.as_array().map_or(&[], Vec::as_slice)
}

/// Appends a streamed `delta` to the string in `object[field]`, or replaces any other value.
pub fn append_delta(object: &mut Object, field: &str, delta: &str) {
    match object.entry(field).or_insert(Value::Null) {
        Value::String(text) => text.push_str(delta),
        other => *other = delta.into(),
    }
}
