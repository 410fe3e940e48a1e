//! Objects and arrays, split into the source text of their members.

use std::borrow::Cow;
use std::collections::HashMap;
use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

/// An object or an array.
#[derive(Clone)]
pub struct Container<'a> {
    pub is_object: bool,
    /// The whitespace after the opening bracket.
    pub leading_space: Cow<'a, str>,
    pub members: Vec<Member<'a>>,
    /// The whitespace before the closing bracket.
    pub trailing_space: Cow<'a, str>,
}

/// A member of an object, or an element of an array.
#[derive(Clone)]
pub struct Member<'a> {
    /// The unescaped key. Empty in an array.
    pub key: Cow<'a, str>,
    /// The preceding comma and its whitespace. Empty for a first or a newly added member.
    pub separator: &'a str,
    /// The source text from the start of the key to the start of the value.
    pub key_text: Cow<'a, str>,
    pub value: Cow<'a, str>,
}

impl<'a> Container<'a> {
    /// Parses `text`, which must have no surrounding whitespace. Nested values are validated at
    /// any depth, but not split.
    pub fn parse(text: &'a str) -> serde_json::Result<Self> {
        let (container, _) = Self::parse_with_optional_member(text, None)?;
        Ok(container)
    }

    /// Parses `text`, and in the same pass the object in its member `key`. This avoids parsing a
    /// scene twice, since `entities` is nearly all of it.
    pub fn parse_with_member(text: &'a str, key: &str) -> serde_json::Result<(Self, Option<Self>)> {
        Self::parse_with_optional_member(text, Some(key))
    }

    /// Returns `None` unless `text` is a valid object.
    pub fn parse_object(text: &'a str) -> Option<Self> {
        if !text.starts_with('{') {
            return None;
        }
        Self::parse(text).ok()
    }

    fn parse_with_optional_member(
        text: &'a str,
        nested_key: Option<&str>,
    ) -> serde_json::Result<(Self, Option<Self>)> {
        let mut deserializer = serde_json::Deserializer::from_str(text);
        let mut nested_object = None;
        let visitor = MemberVisitor {
            text,
            nested_key,
            nested_object: &mut nested_object,
        };
        let raw_members = deserializer.deserialize_any(visitor)?;
        deserializer.end()?;
        let container = Self::from_raw_members(text, raw_members)?;
        let nested_container = match nested_object {
            Some(object) => Some(Self::from_raw_members(object.text, object.members)?),
            None => None,
        };
        Ok((container, nested_container))
    }

    fn from_raw_members(
        text: &'a str,
        raw_members: Vec<RawMember<'a>>,
    ) -> serde_json::Result<Self> {
        let mut members = Vec::with_capacity(raw_members.len());
        let mut leading_space = "";
        let mut previous_end = 1;
        for RawMember { key, value } in raw_members {
            let member_start = get_offset(text, key.unwrap_or(value));
            let value_start = get_offset(text, value);
            let mut separator = &text[previous_end..member_start];
            if members.is_empty() {
                leading_space = std::mem::take(&mut separator);
            }
            let key = match key {
                Some(key) if key.contains('\\') => Cow::Owned(serde_json::from_str(key)?),
                Some(key) => key.trim_matches('"').into(),
                None => Cow::Borrowed(""),
            };
            members.push(Member {
                key,
                separator,
                key_text: text[member_start..value_start].into(),
                value: value.into(),
            });
            previous_end = value_start + value.len();
        }
        Ok(Self {
            is_object: text.starts_with('{'),
            leading_space: leading_space.into(),
            members,
            trailing_space: text[previous_end..text.len() - 1].into(),
        })
    }

    /// Returns each member's value by key, or `None` if a key is duplicated.
    pub fn to_map(&self) -> Option<HashMap<&str, &str>> {
        let mut values = HashMap::with_capacity(self.members.len());
        for member in &self.members {
            if values.insert(&*member.key, &*member.value).is_some() {
                return None;
            }
        }
        Some(values)
    }

    /// Returns the key and value of each member whose value is unmodified since parsing.
    pub(crate) fn into_source_members(self) -> Vec<(Cow<'a, str>, &'a str)> {
        self.members
            .into_iter()
            .filter_map(|member| match member.value {
                Cow::Borrowed(value) => Some((member.key, value)),
                Cow::Owned(_) => None,
            })
            .collect()
    }

    /// Returns the value of the last member named `key`.
    pub fn get(&self, key: &str) -> Option<&str> {
        let member = self.members.iter().rfind(|member| member.key == key)?;
        Some(&member.value)
    }

    /// Serializes the container. An unmodified container yields its source text.
    pub fn to_text(&self) -> String {
        let default_separator = self.infer_separator();
        let mut parts = vec![if self.is_object { "{" } else { "[" }];
        for (index, member) in self.members.iter().enumerate() {
            let separator = if index == 0 {
                &self.leading_space
            } else if member.separator.is_empty() {
                default_separator.as_str()
            } else {
                member.separator
            };
            parts.extend([separator, &member.key_text, &member.value]);
        }
        // A container whose last member was removed collapses to `{}` or `[]`.
        let was_emptied = self.members.is_empty() && !self.leading_space.is_empty();
        if !was_emptied {
            parts.push(&self.trailing_space);
        }
        parts.push(if self.is_object { "}" } else { "]" });
        parts.concat()
    }

    /// Returns the separator for members that have none, in the style of the existing text.
    fn infer_separator(&self) -> String {
        if let Some(member) = self
            .members
            .iter()
            .find(|member| !member.separator.is_empty())
        {
            return member.separator.to_owned();
        }
        let has_space_after_colon = self
            .members
            .iter()
            .any(|member| member.key_text.ends_with(' '));
        if self.leading_space.is_empty() && has_space_after_colon {
            return ", ".to_owned();
        }
        format!(",{}", self.leading_space)
    }
}

/// Returns the byte offset in `text` of `slice`, which must be a subslice of `text`.
pub fn get_offset(text: &str, slice: &str) -> usize {
    slice.as_ptr().addr().wrapping_sub(text.as_ptr().addr())
}

/// The source text of a member's key, if it is in an object, and of its value.
struct RawMember<'a> {
    key: Option<&'a str>,
    value: &'a str,
}

struct RawObject<'a> {
    text: &'a str,
    members: Vec<RawMember<'a>>,
}

/// Collects the [`RawMember`]s of one container.
struct MemberVisitor<'a, 'de> {
    /// The whole input.
    text: &'de str,
    /// The key of the member that is also split, into `nested_object`.
    nested_key: Option<&'a str>,
    nested_object: &'a mut Option<RawObject<'de>>,
}

impl<'de> MemberVisitor<'_, 'de> {
    /// Returns the offset of the first `brace` after the subslice `slice`.
    fn find_brace_after(&self, slice: &str, brace: char) -> usize {
        let slice_end = get_offset(self.text, slice) + slice.len();
        slice_end + self.text[slice_end..].find(brace).unwrap_or(0)
    }
}

impl<'de> DeserializeSeed<'de> for MemberVisitor<'_, 'de> {
    type Value = Vec<RawMember<'de>>;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for MemberVisitor<'_, 'de> {
    type Value = Vec<RawMember<'de>>;

    fn expecting(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(key) = map.next_key()?.map(RawValue::get) {
            if self.nested_key != Some(key.trim_matches('"')) {
                let value = RawValue::get(map.next_value()?);
                members.push(RawMember {
                    key: Some(key),
                    value,
                });
                continue;
            }
            let nested_members = map.next_value_seed(MemberVisitor {
                text: self.text,
                nested_key: None,
                nested_object: &mut None,
            })?;
            // Only a colon and whitespace separate the key and the last value from the braces.
            let last_token = nested_members.last().map_or(key, |member| member.value);
            let value = &self.text
                [self.find_brace_after(key, '{')..=self.find_brace_after(last_token, '}')];
            members.push(RawMember {
                key: Some(key),
                value,
            });
            *self.nested_object = Some(RawObject {
                text: value,
                members: nested_members,
            });
        }
        Ok(members)
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut sequence: A) -> Result<Self::Value, A::Error> {
        let mut members = Vec::new();
        while let Some(value) = sequence.next_element()?.map(RawValue::get) {
            members.push(RawMember { key: None, value });
        }
        Ok(members)
    }
}
