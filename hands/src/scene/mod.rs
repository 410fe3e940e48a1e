//! Scenes: JSON documents that people also edit by hand.
//!
//! Each command is a pure function from a document's bytes to new bytes, in which only the fields
//! that the command names differ.

mod commands;
mod document;
mod error;
mod layout;
mod lookup;
#[cfg(test)]
mod tests;

use ara_proto::command::scene::CreateResult;
use ara_proto::{Result, SceneId};
use serde_json::{Value, json};

pub use self::commands::{SceneCommand, apply_command};
use self::document::Scene;
use self::error::SceneError;

/// The maximum number of segments in the path of a field or an entity.
const MAX_PATH_SEGMENTS: usize = 24;

/// Returns the bytes of a new, empty scene, and its id.
pub fn create_scene() -> (Vec<u8>, CreateResult) {
    let id = SceneId::random();
    let text = format!("{:#}\n", json!({"id": id, "entities": {}}));
    (text.into_bytes(), CreateResult { id })
}

/// Returns the `configured` scene, or else the shallowest `main.scene`, or else the only scene.
pub fn select_main_scene<'a>(
    configured: Option<&'a str>,
    documents: &'a [String],
) -> Option<&'a str> {
    if configured.is_some() {
        return configured;
    }
    if let [only] = documents {
        return Some(only);
    }
    documents
        .iter()
        .map(String::as_str)
        .filter(|path| path.rsplit('/').next() == Some("main.scene"))
        .min_by_key(|path| path.matches('/').count())
}

/// Like [`select_main_scene`], but fails if there is no main scene.
pub fn require_main_scene<'a>(
    configured: Option<&'a str>,
    documents: &'a [String],
) -> Result<&'a str> {
    match select_main_scene(configured, documents) {
        Some(path) => Ok(path),
        None if documents.is_empty() => Err(SceneError::NoScene.into()),
        None => Err(SceneError::NoMainScene.into()),
    }
}

/// Returns the scene's id, or `None` if the scene is invalid or has no id.
pub fn read_scene_id(bytes: &[u8]) -> Option<SceneId> {
    let scene = Scene::parse("", bytes).ok()?;
    serde_json::from_str(scene.root.get("id")?).ok()
}

/// Implements `scene.get`.
pub fn get_scene(path: &str, bytes: &[u8]) -> Result<Value> {
    let scene = Scene::parse(path, bytes)?;
    let mut result: Value = scene.deserialize(scene.document.value)?;
    result["path"] = path.into();
    if result["entities"].is_null() {
        result["entities"] = json!({});
    }
    Ok(result)
}

/// Implements `entity.get`.
pub fn get_entity(path: &str, bytes: &[u8], selector: &str) -> Result<Value> {
    let scene = Scene::parse(path, bytes)?;
    let id = scene.find_entity(selector)?;
    let mut result = json!({"id": id, "name": null, "parent": null, "components": {}});
    let fields: serde_json::Map<_, _> = scene.deserialize_entity(&id)?;
    for (key, value) in fields {
        if key != "id" {
            result[key] = value;
        }
    }
    result["children"] = list_children(&scene, &id)?.into();
    Ok(result)
}

fn list_children(scene: &Scene, parent_id: &str) -> Result<Vec<Value>, SceneError> {
    let mut children = Vec::new();
    for (id, header) in scene.read_entity_headers(|_| true)? {
        if header.parent.as_deref() == Some(parent_id) {
            children.push(json!({"id": id, "name": header.name}));
        }
    }
    Ok(children)
}
