//! The conversion of a caller's JSON into typed parameters, commands and queries.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::command::{Command, CommandSpec, Query};
use crate::schema::{self, Object};
use crate::{Code, Error, Reference, Result, did_you_mean, limits};

/// Floats below this magnitude represent every integer exactly.
const MAX_EXACT_FLOAT: f64 = 1e15;

/// Parses JSON as editors save it: a byte order mark is skipped, and blank input is `null`.
/// `description` names the input in the error message.
pub fn parse_json(bytes: &[u8], description: &str) -> Result<Value> {
    let bytes = bytes.strip_prefix("\u{feff}".as_bytes()).unwrap_or(bytes);
    if bytes.trim_ascii().is_empty() {
        return Ok(Value::Null);
    }
    serde_json::from_slice(bytes).map_err(|cause| {
        Error::new(
            Code::BadArguments,
            format!("{description} is not JSON: {cause}"),
        )
        .with_hint("Correct the syntax at that position; JSON must be UTF-8")
    })
}

/// Deserializes a method's parameters. An error is located at the offending field below `params`.
pub fn decode_params<T: DeserializeOwned>(params: Value) -> Result<T> {
    serde_path_to_error::deserialize(replace_null(params)).map_err(|cause| {
        let (error, path) = split_error(&cause);
        match path {
            Some(path) => error.at_parameter(path),
            None => error.at("params"),
        }
    })
}

/// Deserializes the parameters of the method `name`. An error's hint shows the method's signature.
pub fn decode_call<T: DeserializeOwned>(
    name: &str,
    params: Value,
    build_schema: fn() -> Object,
) -> Result<T> {
    let params = normalize(params, "params", build_schema)?;
    decode_params(params).map_err(|error| add_signature(error, name, build_schema))
}

impl Command {
    /// Builds the command `name` from its JSON arguments.
    pub fn parse(name: &str, args: Value) -> Result<Self> {
        decode_tagged("cmd", find_spec(name, Self::SPECS)?, args)
    }
}

impl Query {
    /// Builds the query `name` from its JSON arguments.
    pub fn parse(name: &str, args: Value) -> Result<Self> {
        decode_tagged("query", find_spec(name, Self::SPECS)?, args)
    }
}

/// Deserializes the variant that `spec` describes, of an enum that is tagged with `tag`.
fn decode_tagged<T: DeserializeOwned>(tag: &str, spec: &CommandSpec, args: Value) -> Result<T> {
    let args = normalize(args, "args", spec.schema)?;
    let mut tagged = Object::new();
    tagged.insert(tag.to_owned(), spec.name.into());
    tagged.insert("args".to_owned(), args);
    serde_path_to_error::deserialize(Value::Object(tagged)).map_err(|cause| {
        let (error, path) = split_error(&cause);
        let error = error.at(path.unwrap_or_else(|| "args".to_owned()));
        add_signature(error, spec.name, spec.schema)
    })
}

fn find_spec(name: &str, specs: &'static [CommandSpec]) -> Result<&'static CommandSpec> {
    let has_name = |spec: &CommandSpec| spec.name == name;
    if let Some(spec) = specs.iter().find(|spec| has_name(spec)) {
        return Ok(spec);
    }
    let build_error = |message: String| Error::new(Code::UnknownCommand, message);
    if Query::SPECS.iter().any(has_name) {
        return Err(build_error(format!("`{name}` is a query, not a command"))
            .with_hint("Call it with `ara_query` or `ara query`"));
    }
    if Command::SPECS.iter().any(has_name) {
        return Err(build_error(format!("`{name}` is a command, not a query"))
            .with_hint("Call it with `ara_apply` or `ara do`"));
    }
    let suggestion = did_you_mean(name, specs.iter().map(|spec| spec.name));
    Err(build_error(format!(
        "unknown command `{name:.80}`{suggestion}"
    )))
}

/// Checks the nesting depth of `value`, which is the input named `root`, and converts floats to
/// integers where the schema expects one: to JSON Schema `20.0` is an integer, and some models
/// write every number that way.
fn normalize(value: Value, root: &str, build_schema: fn() -> Object) -> Result<Value> {
    if !limits::is_within_nesting_limit(&value) {
        let message = format!(
            "`{root}` must be nested at most {} levels deep",
            limits::MAX_NESTING_DEPTH
        );
        return Err(Error::new(Code::TooLarge, message)
            .at(root)
            .with_hint("Flatten the value"));
    }
    let mut value = replace_null(value);
    let Some(fields) = value.as_object_mut() else {
        return Ok(value);
    };
    let mut schema = None;
    for (name, field) in fields {
        let Some(integer) = convert_whole_float(field) else {
            continue;
        };
        if schema.get_or_insert_with(build_schema)["properties"][name]["type"] == "integer" {
            *field = integer.into();
        }
    }
    Ok(value)
}

fn convert_whole_float(value: &Value) -> Option<i64> {
    let float = value.as_f64()?;
    if value.is_f64() && float.fract() == 0.0 && float.abs() < MAX_EXACT_FLOAT {
        return Some(float as i64);
    }
    None
}

/// Treats absent parameters as an empty object.
fn replace_null(value: Value) -> Value {
    match value {
        Value::Null => Object::new().into(),
        value => value,
    }
}

/// Returns the error without a location, and the path of the offending field unless it is the root.
fn split_error(cause: &serde_path_to_error::Error<serde_json::Error>) -> (Error, Option<String>) {
    let message = format!("{:.600}", cause.inner().to_string());
    let error = Error::new(Code::BadArguments, message);
    if cause.path().iter().next().is_none() {
        return (error, None);
    }
    (error, Some(format!("{:.200}", cause.path().to_string())))
}

fn add_signature(error: Error, name: &str, build_schema: fn() -> Object) -> Error {
    let signature = Reference::Signature {
        name: name.to_owned(),
        parameters: schema::list_parameters(&build_schema()),
    };
    error.with_hint(hint!["Call ", signature])
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::Target;

    #[test]
    fn invalid_argument_error_has_its_location_and_the_signature() {
        let error = Command::parse("file.move", json!({"from": 1, "to": "b"})).unwrap_err();
        assert_eq!(error.code, Code::BadArguments);
        assert_eq!(error.location.unwrap().to_string(), "args.from");
        assert_eq!(error.hint.to_string(), "Call file.move(from, to)");
    }

    #[test]
    fn whole_float_is_accepted_as_an_integer() {
        let query = Query::parse("file.read", json!({"path": "a", "line": 20.0})).unwrap();
        std::assert_matches!(query, Query::FileRead(args) if args.line == Some(20));
    }

    #[test]
    fn patch_that_deletes_a_file_targets_that_file() {
        let diff = "--- a/gone\n+++ /dev/null\n@@ -1 +0,0 @@\n-a\n\
                    --- /dev/null\n+++ b/new\n@@ -0,0 +1 @@\n+++ a\n";
        let command = Command::parse("file.patch", json!({"diff": diff})).unwrap();
        assert_eq!(command.get_targets(), ["gone", "new"].map(Target::file));
    }
}
