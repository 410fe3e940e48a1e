//! Parses a scene without losing its formatting, and locates syntax errors.

use std::collections::HashSet;

use ara_merge::json::{Container, Document, get_offset};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::error::{DocumentDefect, SceneError};
use super::layout::Layout;

/// A scene split into the source text of its entities, which are deserialized only on demand.
pub(super) struct Scene<'a> {
    pub path: &'a str,
    text: &'a str,
    pub document: Document<'a>,
    pub root: Container<'a>,
    pub entities: Container<'a>,
}

/// The fields of an entity that place it in the hierarchy.
#[derive(Deserialize)]
#[serde(expecting = "an entity")]
pub(super) struct EntityHeader {
    pub name: Option<String>,
    pub parent: Option<String>,
}

impl<'a> Scene<'a> {
    pub fn parse(path: &'a str, bytes: &'a [u8]) -> Result<Self, SceneError> {
        let text = str::from_utf8(bytes).map_err(|error| {
            let valid_prefix = String::from_utf8_lossy(&bytes[..error.valid_up_to()]);
            build_document_error(path, &valid_prefix, DocumentDefect::NotUtf8(error))
        })?;
        let document = Document::new(text);
        if !document.value.starts_with('{') {
            return Err(build_document_error(
                path,
                document.prefix,
                DocumentDefect::NotAnObject,
            ));
        }
        let to_scene_error = |error| locate_json_error(path, text, document.value, error);
        let (root, entities) =
            Container::parse_with_member(document.value, "entities").map_err(to_scene_error)?;
        let entities = match entities {
            Some(entities) => entities,
            None if root.get("entities").is_none() => {
                Container::parse("{}").map_err(to_scene_error)?
            }
            None => {
                let defect = DocumentDefect::EscapedEntitiesKey;
                return Err(build_document_error(path, document.prefix, defect));
            }
        };
        validate_entities(path, text, &entities)?;
        Ok(Self {
            path,
            text,
            document,
            root,
            entities,
        })
    }

    /// Deserializes `fragment`, which must be a slice of the scene's text.
    pub fn deserialize<T: DeserializeOwned>(&self, fragment: &str) -> Result<T, SceneError> {
        serde_json::from_str(fragment)
            .map_err(|error| locate_json_error(self.path, self.text, fragment, error))
    }

    pub fn deserialize_entity<T: DeserializeOwned>(&self, id: &str) -> Result<T, SceneError> {
        self.deserialize(self.entities.get(id).unwrap_or_default())
    }

    /// Returns the id and header of each entity whose source text satisfies `predicate`.
    pub fn read_entity_headers(
        &self,
        predicate: impl Fn(&str) -> bool,
    ) -> Result<Vec<(&str, EntityHeader)>, SceneError> {
        let mut headers = Vec::new();
        for member in &self.entities.members {
            if predicate(&member.value) {
                headers.push((&*member.key, self.deserialize(&member.value)?));
            }
        }
        Ok(headers)
    }

    /// Sets the value at `keys` within `entities`.
    pub fn set_value(&mut self, keys: &[&str], value: &Value) -> Result<(), SceneError> {
        Layout::detect(&self.root).update(
            &mut self.entities,
            &self.root.leading_space,
            keys,
            Some(value),
        )
    }

    /// Removes the value at `keys` within `entities`.
    pub fn remove_value(&mut self, keys: &[&str]) -> Result<(), SceneError> {
        Layout::detect(&self.root).update(&mut self.entities, &self.root.leading_space, keys, None)
    }

    pub fn into_bytes(mut self) -> Vec<u8> {
        let layout = Layout::detect(&self.root);
        layout.set_member_text(&mut self.root, "", "entities", self.entities.to_text());
        self.document.with_value(&self.root.to_text())
    }
}

fn validate_entities(path: &str, text: &str, entities: &Container) -> Result<(), SceneError> {
    let mut ids = HashSet::with_capacity(entities.members.len());
    for member in &entities.members {
        let defect = if !ids.insert(&*member.key) {
            DocumentDefect::DuplicateEntity(member.key.to_string())
        } else if !member.value.starts_with('{') {
            DocumentDefect::EntityNotAnObject(member.key.to_string())
        } else {
            continue;
        };
        return Err(build_document_error(
            path,
            get_text_before(text, &member.key_text),
            defect,
        ));
    }
    Ok(())
}

/// Returns the prefix of `text` that precedes `fragment`, which is a slice of `text`.
fn get_text_before<'a>(text: &'a str, fragment: &str) -> &'a str {
    text.get(..get_offset(text, fragment)).unwrap_or_default()
}

/// Translates the position of `error` from `fragment` to the whole `text`.
fn locate_json_error(
    path: &str,
    text: &str,
    fragment: &str,
    error: serde_json::Error,
) -> SceneError {
    let line_offset: usize = fragment
        .split_inclusive('\n')
        .take(error.line().saturating_sub(1))
        .map(str::len)
        .sum();
    let fragment_offset = get_text_before(text, fragment).len();
    let end = fragment_offset + line_offset + error.column().saturating_sub(1);
    build_document_error(
        path,
        &text[..text.floor_char_boundary(end)],
        DocumentDefect::Json(error),
    )
}

/// Builds the error for a defect at the position that follows `preceding_text`.
fn build_document_error(path: &str, preceding_text: &str, cause: DocumentDefect) -> SceneError {
    let preceding_text = preceding_text.trim_start_matches('\u{feff}');
    let current_line = preceding_text.rsplit('\n').next().unwrap_or_default();
    SceneError::InvalidDocument {
        path: path.to_owned(),
        line: preceding_text.matches('\n').count() + 1,
        column: current_line.chars().count() + 1,
        cause,
    }
}
