//! The parent links between the entities of a scene.

use std::collections::{BTreeSet, HashMap, HashSet};

use serde::Deserialize;

#[derive(Default, Deserialize)]
pub(crate) struct Hierarchy {
    entities: HashMap<String, Entity>,
}

#[derive(Deserialize)]
struct Entity {
    parent: Option<String>,
}

impl Hierarchy {
    /// Returns `None` if `text` is not a scene.
    pub fn parse(text: &str) -> Option<Self> {
        serde_json::from_str(text).ok()
    }

    pub fn get_parent(&self, entity_id: &str) -> Option<&str> {
        self.entities.get(entity_id)?.parent.as_deref()
    }

    /// Returns the ids of the entities whose parent is missing, and of those in a parent cycle.
    pub fn find_orphans(&self) -> BTreeSet<&str> {
        let mut orphans = BTreeSet::new();
        let mut visited = HashSet::new();
        for start_id in self.entities.keys() {
            let mut chain = Vec::new();
            let mut next_id = Some(start_id.as_str());
            while let Some(entity_id) = next_id {
                if !self.entities.contains_key(entity_id) {
                    orphans.extend(chain.last());
                    break;
                }
                if !visited.insert(entity_id) {
                    // If this chain visited the entity, the chain from there on is a cycle.
                    orphans.extend(chain.iter().skip_while(|id| **id != entity_id));
                    break;
                }
                chain.push(entity_id);
                next_id = self.get_parent(entity_id);
            }
        }
        orphans
    }
}
