//! The errors of scene commands, and their conversion to API errors.

use ara_proto::{Code, Error};

use super::MAX_PATH_SEGMENTS;

/// The maximum number of ids that an ambiguous name lists.
const MAX_LISTED_IDS: usize = 10;

#[derive(Debug, thiserror::Error)]
pub enum SceneError {
    #[error("`{path}` is invalid at line {line}, column {column}: {cause}")]
    InvalidDocument {
        path: String,
        line: usize,
        column: usize,
        #[source]
        cause: DocumentDefect,
    },
    #[error("this project has no scene")]
    NoScene,
    #[error("this project has no main scene")]
    NoMainScene,
    #[error("`{path}` has no entity `{selector:.100}`{suggestion}")]
    NoSuchEntity {
        path: String,
        selector: String,
        suggestion: String,
    },
    #[error("`{parent}` has no child `{name:.100}`")]
    NoSuchChild { parent: String, name: String },
    #[error("{} entities are named `{name}`: {}", ids.len(), format_first_ids(ids))]
    AmbiguousName { name: String, ids: Vec<String> },
    #[error("`parent` must not be `{entity}` itself or one of its descendants")]
    ParentCycle { entity: String },
    #[error("`{entity}` already has a `{component}` component")]
    ComponentExists { entity: String, component: String },
    #[error("`{entity}` has no `{component:.100}` component{suggestion}")]
    NoSuchComponent {
        entity: String,
        component: String,
        suggestion: String,
    },
    #[error(
        "`field` must start with a component name if `component` is absent, got `{field:.100}`"
    )]
    MissingComponentName { field: String },
    #[error("`field` must be 1 to {MAX_PATH_SEGMENTS} names separated by dots, got `{field:.100}`")]
    InvalidFieldPath { field: String },
    #[error("`{key:.100}` is not a valid index for an array of length {length}")]
    InvalidIndex { key: String, length: usize },
    #[error("`{key}` is not an object or an array, so it has no field `{field:.100}`")]
    NotAContainer { key: String, field: String },
}

/// Why a document is not a valid scene.
#[derive(Debug, thiserror::Error)]
pub enum DocumentDefect {
    #[error("a scene must be saved as UTF-8")]
    NotUtf8(#[source] std::str::Utf8Error),
    #[error("a scene must be an object")]
    NotAnObject,
    #[error("the key `entities` must be written without escapes")]
    EscapedEntitiesKey,
    #[error("entity `{0:.100}` occurs twice")]
    DuplicateEntity(String),
    #[error("entity `{0:.100}` must be an object")]
    EntityNotAnObject(String),
    #[error("{}", format_without_position(.0))]
    Json(#[source] serde_json::Error),
}

fn format_first_ids(ids: &[String]) -> String {
    ids[..ids.len().min(MAX_LISTED_IDS)].join(", ")
}

/// Drops serde's position, which is relative to the parsed fragment and not to the file.
fn format_without_position(error: &serde_json::Error) -> String {
    let position = format!(" at line {} column {}", error.line(), error.column());
    error.to_string().trim_suffix(&position).to_owned()
}

impl From<SceneError> for Error {
    fn from(error: SceneError) -> Self {
        let message = error.to_string();
        match error {
            SceneError::InvalidDocument {
                path, line, column, ..
            } => Self::new(Code::BadScene, message)
                .at(format!("{path}:{line}:{column}"))
                .with_details(|details| {
                    details.line = Some(line);
                    details.column = Some(column);
                }),
            SceneError::NoScene => Self::new(Code::NoSuchEntity, message)
                .at_argument("document")
                .with_hint("Create one with `scene.create`"),
            SceneError::NoMainScene => Self::new(Code::NoSuchEntity, message)
                .at_argument("document")
                .with_hint("Pass `document`, or set `main_scene` in ara.toml"),
            SceneError::NoSuchEntity { .. } | SceneError::NoSuchChild { .. } => {
                Self::new(Code::NoSuchEntity, message)
            }
            SceneError::AmbiguousName { .. } => Self::new(Code::NoSuchEntity, message)
                .with_hint("Pass its id, or put its parent before it: `Parent/Name`"),
            SceneError::ParentCycle { .. } => {
                Self::new(Code::BadArguments, message).at_argument("parent")
            }
            SceneError::ComponentExists { .. } => Self::new(Code::AlreadyExists, message)
                .with_hint("Change its fields with `entity.set`"),
            SceneError::NoSuchComponent { .. } => {
                Self::new(Code::NoSuchEntity, message).at_argument("component")
            }
            SceneError::MissingComponentName { .. } => Self::new(Code::BadArguments, message)
                .at_argument("field")
                .with_hint("Pass `component`, or a `field` like `Transform.x`"),
            SceneError::InvalidFieldPath { .. }
            | SceneError::InvalidIndex { .. }
            | SceneError::NotAContainer { .. } => {
                Self::new(Code::BadArguments, message).at_argument("field")
            }
        }
    }
}
