//! A JSON parser that preserves formatting. It splits an object or array into the source text of
//! its members, so that one member can change while every other byte stays the same.

mod canonical;
mod container;

use serde_json::Value;

pub(crate) use self::canonical::{canonicalize, is_equivalent};
pub use self::container::{Container, Member, get_offset};

/// Values nested deeper than this are compared and merged as a whole.
const MAX_DEPTH: usize = 32;

/// The text of a JSON file, split around its top-level value.
pub struct Document<'a> {
    /// A byte order mark and whitespace.
    pub prefix: &'a str,
    pub value: &'a str,
    /// Whitespace.
    pub suffix: &'a str,
}

impl<'a> Document<'a> {
    pub fn new(text: &'a str) -> Self {
        let trimmed = text.trim_start_matches('\u{feff}').trim_ascii_start();
        let (value, suffix) = trimmed.split_at(trimmed.trim_ascii_end().len());
        Self {
            prefix: &text[..text.len() - trimmed.len()],
            value,
            suffix,
        }
    }

    /// Returns `None` if `bytes` is not UTF-8.
    pub fn from_bytes(bytes: &'a [u8]) -> Option<Self> {
        str::from_utf8(bytes).ok().map(Self::new)
    }

    /// Returns the file's content with its value replaced by `value`.
    pub fn with_value(&self, value: &str) -> Vec<u8> {
        [self.prefix, value, self.suffix].concat().into_bytes()
    }
}

/// Returns whether the file `name` is merged and diffed by field.
pub fn is_json_file(name: &str) -> bool {
    name.ends_with(".json") || is_scene_file(name)
}

pub(crate) fn is_scene_file(name: &str) -> bool {
    name.ends_with(".scene")
}

/// Parses `text`. Returns `None` if it is invalid, or nested so deeply that a response containing
/// it could not be parsed.
pub(crate) fn parse_shallow_value(text: &str) -> Option<Value> {
    serde_json::from_str(text)
        .ok()
        .filter(ara_proto::limits::is_within_nesting_limit)
}

/// Returns the JSON pointer to the member `key` of the value at `parent_pointer`.
pub(crate) fn join_pointer(parent_pointer: &str, key: &str) -> String {
    format!(
        "{parent_pointer}/{}",
        key.replace('~', "~0").replace('/', "~1")
    )
}

/// Returns whether the value at `pointer` is shallow enough to be processed member by member.
pub(crate) fn is_within_depth_limit(pointer: &str) -> bool {
    pointer.matches('/').count() < MAX_DEPTH
}
