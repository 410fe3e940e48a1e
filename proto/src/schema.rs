//! JSON Schemas of parameters and responses.

use std::borrow::Cow;

use schemars::generate::SchemaSettings;
use schemars::transform::RecursiveTransform;
use schemars::{JsonSchema, Schema, SchemaGenerator};
use serde_json::{Map, Value};

pub type Object = Map<String, Value>;

/// Builds the schema of `T` in the subset that every model provider accepts: no `$defs`, no `null`.
pub fn build_input_schema<T: JsonSchema>() -> Object {
    let settings = SchemaSettings::draft2020_12().with_transform(RecursiveTransform(simplify));
    finish_schema(create_generator(settings).into_root_schema_for::<T>())
}

/// Builds the exact schema of `T` as Ara serializes it, including `null`.
pub fn build_output_schema<T: JsonSchema>() -> Object {
    let settings = SchemaSettings::draft2020_12().for_serialize();
    finish_schema(create_generator(settings).into_root_schema_for::<T>())
}

fn create_generator(mut settings: SchemaSettings) -> SchemaGenerator {
    settings.inline_subschemas = true;
    settings.meta_schema = None;
    settings.into_generator()
}

fn finish_schema(mut schema: Schema) -> Object {
    let mut object = std::mem::take(schema.ensure_object());
    object.shift_remove("title");
    if object.get("type").is_some_and(|kind| kind == "object") {
        object
            .entry("properties")
            .or_insert_with(|| Object::new().into());
    }
    object
}

/// Removes nullable types, line breaks in descriptions, non-standard formats and `null` defaults.
fn simplify(schema: &mut Schema) {
    if let Some(types) = schema.get_mut("type")
        && let Some([first, second]) = types.as_array().map(Vec::as_slice)
        && second == "null"
    {
        *types = first.clone();
    }
    if let Some(Value::String(description)) = schema.get_mut("description") {
        *description = description.replace('\n', " ");
    }
    if schema
        .get("format")
        .is_some_and(|format| format != "date-time")
    {
        schema.remove("format");
    }
    if schema.get("default").is_some_and(Value::is_null) {
        schema.remove("default");
    }
}

/// One top-level field of an object's schema.
pub struct Field<'a> {
    pub name: &'a str,
    pub required: bool,
    pub schema: &'a Value,
}

impl Field<'_> {
    /// Returns the JSON type, or `any`.
    pub fn json_type(&self) -> &str {
        self.schema["type"].as_str().unwrap_or("any")
    }

    pub fn description(&self) -> &str {
        self.schema["description"].as_str().unwrap_or_default()
    }
}

pub fn list_fields(schema: &Object) -> impl Iterator<Item = Field<'_>> {
    let required_names = schema.get("required").and_then(Value::as_array);
    let properties = schema.get("properties").and_then(Value::as_object);
    properties
        .into_iter()
        .flatten()
        .map(move |(name, schema)| Field {
            name,
            required: required_names.is_some_and(|names| names.iter().any(|other| other == name)),
            schema,
        })
}

/// Returns the doc comment of the type that `schema` was built from.
pub fn get_description(schema: &Object) -> &str {
    schema
        .get("description")
        .and_then(Value::as_str)
        .unwrap_or_default()
}

/// Lists the names of the fields, with `?` after each optional one.
pub fn list_parameters(schema: &Object) -> Vec<String> {
    list_fields(schema)
        .map(|field| format!("{}{}", field.name, if field.required { "" } else { "?" }))
        .collect()
}

/// Formats a call as `name(path, limit?)`.
pub fn format_signature(name: &str, schema: &Object) -> String {
    format!("{name}({})", list_parameters(schema).join(", "))
}

/// The schema of a [`Timestamp`](crate::Timestamp), since schemars does not support jiff 1.
pub(crate) struct DateTime;

impl JsonSchema for DateTime {
    fn schema_name() -> Cow<'static, str> {
        "DateTime".into()
    }

    fn inline_schema() -> bool {
        true
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        schemars::json_schema!({ "type": "string", "format": "date-time" })
    }
}
