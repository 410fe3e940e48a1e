//! Finds entities by id, name or path, and reads their components and descendants.

use std::collections::{HashMap, HashSet};

use ara_proto::did_you_mean;
use serde_json::{Map, Value};

use super::MAX_PATH_SEGMENTS;
use super::document::Scene;
use super::error::SceneError;

impl Scene<'_> {
    /// Returns the id of the entity that `selector` names: an id, a unique name, or a path such as
    /// `House/Window`.
    pub fn find_entity(&self, selector: &str) -> Result<String, SceneError> {
        // A name may contain a slash, so the whole selector is tried first.
        let error = match self.find_by_id_or_name(selector) {
            Ok(id) => return Ok(id),
            Err(error) => error,
        };
        let Some((first_segment, descendants)) = selector.split_once('/') else {
            return Err(error);
        };
        let Ok(mut id) = self.find_by_id_or_name(first_segment) else {
            return Err(error);
        };
        for name in descendants.splitn(MAX_PATH_SEGMENTS - 1, '/') {
            id = self.find_by_name(Some(&id), name)?;
        }
        Ok(id)
    }

    pub fn find_optional_entity(
        &self,
        selector: Option<&str>,
    ) -> Result<Option<String>, SceneError> {
        selector
            .map(|selector| self.find_entity(selector))
            .transpose()
    }

    fn find_by_id_or_name(&self, selector: &str) -> Result<String, SceneError> {
        if self.entities.get(selector).is_some() {
            return Ok(selector.to_owned());
        }
        self.find_by_name(None, selector)
    }

    /// Searches the children of `parent`, or all entities if `parent` is `None`.
    fn find_by_name(&self, parent: Option<&str>, name: &str) -> Result<String, SceneError> {
        // Most entities are ruled out without being parsed. An escape could hide the name.
        let candidates =
            self.read_entity_headers(|text| text.contains(name) || text.contains('\\'))?;
        let mut ids = Vec::new();
        for (id, header) in candidates {
            let is_in_scope = parent.is_none() || header.parent.as_deref() == parent;
            if is_in_scope && header.name.as_deref() == Some(name) {
                ids.push(id.to_owned());
            }
        }
        if ids.len() > 1 {
            let name = name.to_owned();
            return Err(SceneError::AmbiguousName { name, ids });
        }
        if let Some(id) = ids.pop() {
            return Ok(id);
        }

        let headers = self.read_entity_headers(|_| true)?;
        if let Some(parent) = parent {
            return Err(SceneError::NoSuchChild {
                parent: parent.to_owned(),
                name: name.to_owned(),
            });
        }
        let known_names = headers.into_iter().filter_map(|(_, header)| header.name);
        Err(SceneError::NoSuchEntity {
            path: self.path.to_owned(),
            selector: name.to_owned(),
            suggestion: did_you_mean(name, known_names),
        })
    }

    pub fn read_components(&self, id: &str) -> Result<Map<String, Value>, SceneError> {
        #[derive(serde::Deserialize)]
        #[serde(expecting = "an entity")]
        struct Entity {
            components: Option<Map<String, Value>>,
        }
        let entity: Entity = self.deserialize_entity(id)?;
        Ok(entity.components.unwrap_or_default())
    }

    /// Returns `root_id` and the ids of all its descendants.
    pub fn collect_subtree(&self, root_id: &str) -> Result<HashSet<String>, SceneError> {
        let mut children_by_parent = HashMap::<_, Vec<_>>::new();
        for (id, header) in self.read_entity_headers(|_| true)? {
            if let Some(parent) = header.parent {
                children_by_parent.entry(parent).or_default().push(id);
            }
        }
        let mut subtree = HashSet::new();
        let mut pending = vec![root_id];
        while let Some(id) = pending.pop() {
            subtree.insert(id.to_owned());
            pending.extend(children_by_parent.remove(id).unwrap_or_default());
        }
        Ok(subtree)
    }
}
