//! The arguments and results of `scene.*`, `entity.*` and `component.*`.

use serde_json::Value;

use crate::SceneId;
use crate::schema::Object;

request_types! {
    /// Creates an empty scene.
    pub struct Create {
        /// Relative to the project's root, ending in `.scene`.
        pub path: String,
    }

    /// Adds an entity to a scene, and returns its id as `entity`.
    pub struct CreateEntity {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// Its display name.
        pub name: String,
        /// The id or name of its parent. Default: none.
        pub parent: Option<String>,
        /// Its components, such as `{"Transform": {"x": 1}}`.
        pub components: Option<Object>,
    }

    /// Sets one field of an entity's component, adding either if it is missing.
    pub struct SetField {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
        /// Such as `Transform`. If absent, `field` starts with it: `Transform.x`.
        pub component: Option<String>,
        /// Such as `x`, or `position.x` for a nested field.
        pub field: String,
        /// Any JSON value.
        pub value: Value,
    }

    /// Renames an entity.
    pub struct RenameEntity {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
        /// The new name.
        pub name: String,
    }

    /// Moves an entity under another, or to the top level.
    pub struct ReparentEntity {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
        /// The id or name of the new parent. Default: none.
        pub parent: Option<String>,
    }

    /// Deletes an entity and its descendants.
    pub struct DeleteEntity {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
    }

    /// Adds a component to an entity.
    pub struct AddComponent {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
        /// Such as `Light`.
        pub component: String,
        /// Its fields. Default: none.
        pub value: Option<Object>,
    }

    /// Removes a component from an entity.
    pub struct RemoveComponent {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
        /// Such as `Light`.
        pub component: String,
    }

    /// Reads a scene: its `id`, `path` and `entities`.
    pub struct Get {
        /// The scene's path. Default: the main scene.
        #[serde(alias = "path")]
        pub document: Option<String>,
    }

    /// Reads one entity: its `id`, `name`, `parent`, `components` and `children`.
    pub struct GetEntity {
        /// The scene's path. Default: the main scene.
        pub document: Option<String>,
        /// The entity's id, its name if that is unique, or `Parent/Name`.
        pub entity: String,
    }
}

result_types! {
    /// The result of `scene.create`.
    pub struct CreateResult {
        pub id: SceneId,
    }

    /// The result of a command that creates or changes an entity.
    pub struct EntityResult {
        /// The entity's id.
        pub entity: String,
    }

    /// The result of `entity.delete`.
    pub struct DeleteEntityResult {
        /// The entity's id.
        pub entity: String,
        /// The number of deleted entities, descendants included.
        pub deleted: usize,
    }
}
