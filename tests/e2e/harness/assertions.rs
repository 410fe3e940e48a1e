//! Assertions on call results and JSON values.

use std::fmt::Debug;

use serde::de::DeserializeOwned;

use super::{Code, Error, Value, json};

/// Asserts that `result` is an error, and returns its code.
#[track_caller]
pub fn expect_error_code<T: Debug>(result: Result<T, Error>) -> Code {
    result.expect_err("expected the call to fail").code
}

#[track_caller]
pub fn expect_str(value: &Value) -> &str {
    let Some(string) = value.as_str() else {
        panic!("expected a string, got {value}");
    };
    string
}

#[track_caller]
pub fn expect_array(value: &Value) -> &[Value] {
    let Some(array) = value.as_array() else {
        panic!("expected an array, got {value}");
    };
    array
}

#[track_caller]
pub fn expect_pid(value: &Value) -> u32 {
    parse_json(value)
}

/// Returns the value of `key` in `object`. Unlike indexing, panics if `key` is missing.
#[track_caller]
pub fn expect_field<'a>(object: &'a Value, key: &str) -> &'a Value {
    let Some(value) = object.get(key) else {
        panic!("missing key `{key}` in {object}");
    };
    value
}

/// Asserts that `object` has `key`, and that its value is `null`.
///
/// `object[key].is_null()` also passes for a misspelled or renamed key. To check a key that is
/// omitted when empty, deserialize the object with [`parse_json`] and assert on the field.
#[track_caller]
pub fn assert_null(object: &Value, key: &str) {
    assert!(
        expect_field(object, key).is_null(),
        "expected `{key}` to be null in {object}"
    );
}

/// Deserializes `value` as a `T`.
#[track_caller]
pub fn parse_json<T: DeserializeOwned>(value: &Value) -> T {
    match serde_json::from_str(&value.to_string()) {
        Ok(parsed) => parsed,
        Err(error) => panic!("invalid {}: {error}: {value}", std::any::type_name::<T>()),
    }
}

/// Returns the value of `key` in each element of `array`. Panics if an element lacks `key`.
#[track_caller]
pub fn pluck_field<'a>(array: &'a Value, key: &str) -> Vec<&'a Value> {
    let mut values = Vec::new();
    for element in expect_array(array) {
        values.push(expect_field(element, key));
    }
    values
}

/// Returns the `details` object of `error` as the API serializes it.
pub fn get_error_details(error: &Error) -> Value {
    json!(error)["details"].take()
}

/// Asserts that `text` contains each of `substrings`, in that order.
#[track_caller]
pub fn assert_contains_in_order(text: &str, substrings: impl IntoIterator<Item: AsRef<str>>) {
    let mut remainder = text;
    for substring in substrings {
        let substring = substring.as_ref();
        let Some((_, after)) = remainder.split_once(substring) else {
            panic!("{substring:?} is missing or out of order in:\n{text}");
        };
        remainder = after;
    }
}
