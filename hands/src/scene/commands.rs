//! The `entity.*` and `component.*` commands.

use ara_proto::command::CommandResult;
use ara_proto::command::scene::{
    AddComponent, CreateEntity, DeleteEntity, DeleteEntityResult, EntityResult, RemoveComponent,
    RenameEntity, ReparentEntity, SetField,
};
use ara_proto::{EntityId, Result, did_you_mean, limits};
use serde_json::{Map, Value, json};

use super::MAX_PATH_SEGMENTS;
use super::document::Scene;
use super::error::SceneError;

/// A command that edits an existing scene.
#[derive(Clone, Copy)]
pub enum SceneCommand<'a> {
    CreateEntity(&'a CreateEntity),
    SetField(&'a SetField),
    RenameEntity(&'a RenameEntity),
    ReparentEntity(&'a ReparentEntity),
    DeleteEntity(&'a DeleteEntity),
    AddComponent(&'a AddComponent),
    RemoveComponent(&'a RemoveComponent),
}

impl<'a> SceneCommand<'a> {
    /// Returns the `document` argument. `None` stands for the main scene.
    pub fn get_document(self) -> Option<&'a str> {
        match self {
            Self::CreateEntity(args) => args.document.as_deref(),
            Self::SetField(args) => args.document.as_deref(),
            Self::RenameEntity(args) => args.document.as_deref(),
            Self::ReparentEntity(args) => args.document.as_deref(),
            Self::DeleteEntity(args) => args.document.as_deref(),
            Self::AddComponent(args) => args.document.as_deref(),
            Self::RemoveComponent(args) => args.document.as_deref(),
        }
    }
}

/// Applies `command` to the scene in `bytes`, and returns the new bytes and the command's result.
pub fn apply_command(
    path: &str,
    bytes: &[u8],
    command: SceneCommand,
) -> Result<(Vec<u8>, CommandResult)> {
    let mut scene = Scene::parse(path, bytes)?;
    let result = match command {
        SceneCommand::CreateEntity(args) => create_entity(&mut scene, args)?.into(),
        SceneCommand::SetField(args) => set_field(&mut scene, args)?.into(),
        SceneCommand::RenameEntity(args) => rename_entity(&mut scene, args)?.into(),
        SceneCommand::ReparentEntity(args) => reparent_entity(&mut scene, args)?.into(),
        SceneCommand::DeleteEntity(args) => delete_entity(&mut scene, args)?.into(),
        SceneCommand::AddComponent(args) => add_component(&mut scene, args)?.into(),
        SceneCommand::RemoveComponent(args) => remove_component(&mut scene, args)?.into(),
    };
    Ok((scene.into_bytes(), result))
}

fn create_entity(scene: &mut Scene, args: &CreateEntity) -> Result<EntityResult> {
    limits::check_name("an entity's name", &args.name)?;
    let parent = scene.find_optional_entity(args.parent.as_deref())?;
    let id = EntityId::random().to_string();
    let components = args.components.clone().unwrap_or_default();
    let entity = json!({"name": args.name, "parent": parent, "components": components});
    scene.set_value(&[&id], &entity)?;
    Ok(EntityResult { entity: id })
}

fn rename_entity(scene: &mut Scene, args: &RenameEntity) -> Result<EntityResult> {
    limits::check_name("an entity's name", &args.name)?;
    let id = scene.find_entity(&args.entity)?;
    scene.set_value(&[&id, "name"], &json!(args.name))?;
    Ok(EntityResult { entity: id })
}

fn reparent_entity(scene: &mut Scene, args: &ReparentEntity) -> Result<EntityResult> {
    let id = scene.find_entity(&args.entity)?;
    let parent = scene.find_optional_entity(args.parent.as_deref())?;
    let subtree = scene.collect_subtree(&id)?;
    if let Some(parent) = &parent
        && subtree.contains(parent)
    {
        let entity = args.entity.clone();
        return Err(SceneError::ParentCycle { entity }.into());
    }
    scene.set_value(&[&id, "parent"], &json!(parent))?;
    Ok(EntityResult { entity: id })
}

fn delete_entity(scene: &mut Scene, args: &DeleteEntity) -> Result<DeleteEntityResult> {
    let id = scene.find_entity(&args.entity)?;
    let subtree = scene.collect_subtree(&id)?;
    let members = &mut scene.entities.members;
    members.retain(|member| !subtree.contains(&*member.key));
    Ok(DeleteEntityResult {
        entity: id,
        deleted: subtree.len(),
    })
}

fn add_component(scene: &mut Scene, args: &AddComponent) -> Result<EntityResult> {
    limits::check_name("a component's name", &args.component)?;
    let id = scene.find_entity(&args.entity)?;
    if scene.read_components(&id)?.contains_key(&args.component) {
        let error = SceneError::ComponentExists {
            entity: args.entity.clone(),
            component: args.component.clone(),
        };
        return Err(error.into());
    }
    let fields = Value::Object(args.value.clone().unwrap_or_default());
    scene.set_value(&[&id, "components", &args.component], &fields)?;
    Ok(EntityResult { entity: id })
}

fn remove_component(scene: &mut Scene, args: &RemoveComponent) -> Result<EntityResult> {
    let id = scene.find_entity(&args.entity)?;
    let components = scene.read_components(&id)?;
    if !components.contains_key(&args.component) {
        let error = SceneError::NoSuchComponent {
            entity: args.entity.clone(),
            component: args.component.clone(),
            suggestion: did_you_mean(&args.component, components.keys()),
        };
        return Err(error.into());
    }
    scene.remove_value(&[&id, "components", &args.component])?;
    Ok(EntityResult { entity: id })
}

fn set_field(scene: &mut Scene, args: &SetField) -> Result<EntityResult> {
    let id = scene.find_entity(&args.entity)?;
    let components = scene.read_components(&id)?;
    let (component, field) = split_component_name(args, &components)?;
    limits::check_name("a component's name", component)?;

    let has_field = |name: &str| {
        let fields = components.get(component);
        fields.is_some_and(|fields| fields.get(name).is_some())
    };
    // A field's own name may contain a dot or a bracket.
    let mut segments: Vec<_> = if has_field(field) {
        vec![field]
    } else {
        field.split('.').flat_map(split_indexes).collect()
    };
    // Callers often repeat the component's name in `field`.
    if segments.len() > 1 && segments[0] == component && !has_field(component) {
        segments.remove(0);
    }
    if segments.len() > MAX_PATH_SEGMENTS || segments.contains(&"") {
        let field = args.field.clone();
        return Err(SceneError::InvalidFieldPath { field }.into());
    }

    let mut keys = vec![&*id, "components", component];
    keys.extend(segments);
    scene.set_value(&keys, &args.value)?;
    Ok(EntityResult { entity: id })
}

/// Returns the component's name, and the path of the field within that component.
fn split_component_name<'a>(
    args: &'a SetField,
    components: &Map<String, Value>,
) -> Result<(&'a str, &'a str), SceneError> {
    if let Some(component) = &args.component {
        return Ok((component, &args.field));
    }
    // `field` may be spelled as `entity.get` shows it, unless a component is named `components`.
    let mut path = args.field.as_str();
    if !components.contains_key("components") {
        path = path.trim_prefix("components.");
    }
    path.split_once('.')
        .ok_or_else(|| SceneError::MissingComponentName {
            field: args.field.clone(),
        })
}

/// Splits `size[0]` into `size` and `0`.
fn split_indexes(segment: &str) -> Vec<&str> {
    let Some((array, indexes)) = segment
        .strip_suffix(']')
        .and_then(|text| text.split_once('['))
    else {
        return vec![segment];
    };
    let indexes = indexes.split("][");
    if indexes.clone().any(|index| index.parse::<usize>().is_err()) {
        return vec![segment];
    }
    std::iter::once(array).chain(indexes).collect()
}
