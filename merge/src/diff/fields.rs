//! Compares two versions of a JSON document by field.

use std::borrow::Cow;
use std::collections::{BTreeMap, HashMap, HashSet};

use ara_proto::change::FieldChange;

use super::lines::measure_common_affixes;
use super::sequence::count_equal;
use crate::json::{
    Container, Document, get_offset, is_equivalent, is_json_file, is_scene_file,
    is_within_depth_limit, join_pointer, parse_shallow_value,
};

const EMPTY_SCENE: &str = r#"{"entities":{}}"#;

/// A value that differs between two versions, as source text. `None` is an absent field.
pub struct FieldDiff<'a> {
    pub pointer: String,
    pub old: Option<&'a str>,
    pub new: Option<&'a str>,
}

impl FieldDiff<'_> {
    /// Returns the approximate serialized size in bytes.
    pub fn get_size(&self) -> usize {
        self.pointer.len() + self.old.map_or(0, str::len) + self.new.map_or(0, str::len)
    }
}

/// The fields that differ between two versions of a JSON file.
pub struct JsonDiff<'a> {
    pub fields: Vec<FieldDiff<'a>>,
    is_scene: bool,
    /// The id and source text of each entity in the old version of a scene.
    old_entities: Vec<(Cow<'a, str>, &'a str)>,
}

impl<'a> JsonDiff<'a> {
    /// Compares two versions of the file `name`. Returns `None` unless it is a JSON file and both
    /// versions are objects. An absent scene counts as an empty one.
    pub fn compute(name: &str, old: Option<&'a [u8]>, new: Option<&'a [u8]>) -> Option<Self> {
        if !is_json_file(name) {
            return None;
        }
        let is_scene = is_scene_file(name);
        let get_value = |content: Option<&'a [u8]>| match content {
            Some(bytes) => Some(Document::from_bytes(bytes)?.value),
            None if is_scene => Some(EMPTY_SCENE),
            None => None,
        };
        let old = get_value(old)?;
        let new = get_value(new)?;
        let mut old_entities = Vec::new();
        if is_scene && let Ok((_, Some(entities))) = Container::parse_with_member(old, "entities") {
            old_entities = entities.into_source_members();
        }
        let fields =
            diff_single_entity(old, new, &old_entities).or_else(|| diff_objects("", old, new))?;
        Some(Self {
            fields,
            is_scene,
            old_entities,
        })
    }

    /// Converts `field` for a response. In a scene, its pointer becomes relative to its entity.
    /// Returns `None` if a value is nested too deeply to be sent.
    pub fn to_field_change(&self, field: &FieldDiff) -> Option<FieldChange> {
        let mut entity = None;
        let mut pointer = field.pointer.as_str();
        if self.is_scene
            && let Some(remainder) = pointer.strip_prefix("/entities/")
        {
            let id_length = remainder.find('/').unwrap_or(remainder.len());
            entity = Some(remainder[..id_length].replace("~1", "/").replace("~0", "~"));
            pointer = &remainder[id_length..];
        }
        Some(FieldChange {
            entity,
            pointer: pointer.to_owned(),
            old: parse_shallow_value(field.old.unwrap_or("null"))?,
            new: parse_shallow_value(field.new.unwrap_or("null"))?,
        })
    }

    /// Returns, by id, the new names of the entities that `changes` modify or refer to as parents.
    pub fn collect_entity_names(&self, changes: &[FieldChange]) -> BTreeMap<String, String> {
        let mut referenced_ids = HashSet::new();
        let mut names = BTreeMap::new();
        for change in changes {
            let Some(id) = &change.entity else {
                continue;
            };
            referenced_ids.insert(id.as_str());
            let mut new_name = None;
            match change.pointer.as_str() {
                "" => {
                    new_name = change.new["name"].as_str();
                    referenced_ids.extend(change.old["parent"].as_str());
                    referenced_ids.extend(change.new["parent"].as_str());
                }
                "/name" => new_name = change.new.as_str(),
                "/parent" => {
                    referenced_ids.extend(change.old.as_str());
                    referenced_ids.extend(change.new.as_str());
                }
                _ => {}
            }
            if let Some(name) = new_name {
                names.insert(id.clone(), name.to_owned());
            }
        }
        // In reverse, so that the last of any duplicated ids is used.
        for (id, entity_text) in self.old_entities.iter().rev() {
            if referenced_ids.contains(&**id)
                && let Some(name) = parse_entity_name(entity_text)
            {
                names.entry(id.to_string()).or_insert(name);
            }
        }
        names
    }
}

fn parse_entity_name(entity_text: &str) -> Option<String> {
    serde_json::from_str(Container::parse_object(entity_text)?.get("name")?).ok()
}

/// Compares only one entity if it contains every changed byte, as is usual in a large scene.
fn diff_single_entity<'a>(
    old: &'a str,
    new: &'a str,
    old_entities: &[(Cow<'a, str>, &'a str)],
) -> Option<Vec<FieldDiff<'a>>> {
    let (prefix_length, suffix_length) = measure_common_affixes(old.as_bytes(), new.as_bytes());
    let (id, old_entity) = old_entities
        .iter()
        .rfind(|(_, entity)| get_offset(old, entity) < prefix_length)?;
    let entity_start = get_offset(old, old_entity);
    let trailing_length = old.len() - entity_start - old_entity.len();
    if trailing_length >= suffix_length {
        return None;
    }
    let new_entity = new.get(entity_start..new.len() - trailing_length)?;
    diff_objects(&join_pointer("/entities", id), old_entity, new_entity)
}

/// Compares the values at `pointer` recursively. Returns `None` unless both are objects.
fn diff_objects<'a>(pointer: &str, old: &'a str, new: &'a str) -> Option<Vec<FieldDiff<'a>>> {
    let old_members = Container::parse_object(old)?.into_source_members();
    let new_members = Container::parse_object(new)?.into_source_members();
    // Unchanged members at either end need no lookup.
    let prefix_length = count_equal(&old_members, &new_members);
    let suffix_length = count_equal(
        old_members[prefix_length..].iter().rev(),
        new_members[prefix_length..].iter().rev(),
    );
    let old_members = &old_members[prefix_length..old_members.len() - suffix_length];
    let new_members = &new_members[prefix_length..new_members.len() - suffix_length];

    let mut fields = Vec::new();
    let mut diff_member = |key: &str, old: Option<&'a str>, new: Option<&'a str>| {
        if old == new {
            return;
        }
        let member_pointer = join_pointer(pointer, key);
        if is_within_depth_limit(pointer)
            && let (Some(old), Some(new)) = (old, new)
            && let Some(nested_fields) = diff_objects(&member_pointer, old, new)
        {
            fields.extend(nested_fields);
        } else if !is_equivalent(old, new) {
            fields.push(FieldDiff {
                pointer: member_pointer,
                old,
                new,
            });
        }
    };
    let mut unmatched: HashMap<_, _> = old_members
        .iter()
        .map(|(key, value)| (&**key, *value))
        .collect();
    for (key, value) in new_members {
        diff_member(key, unmatched.remove(&**key), Some(value));
    }
    for (key, value) in old_members {
        if unmatched.contains_key(&**key) {
            diff_member(key, Some(value), None);
        }
    }
    Some(fields)
}
