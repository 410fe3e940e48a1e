//! Converts a model's tool arguments to a method's parameters, correcting unambiguous mistakes.

use ara_proto::method::{Method, MethodSpec, get_spec, session, work};
use ara_proto::schema::{self, Object};
use ara_proto::tools::list_agent_actions;
use ara_proto::{Code, Error, Reference, Result, did_you_mean, hint, limits};
use serde_json::Value;

/// The `limit` of a read that gives none.
pub const DEFAULT_READ_BYTES: u64 = 40_000;
/// Parameters that hold an id or a cursor, so that an empty string is never a valid value.
const ID_PARAMETERS: [&str; 6] = ["session", "project", "branch", "cursor", "checkpoint", "to"];

/// Removes null values and empty ids, which models send for parameters that they mean to omit. The
/// parameter `value`, of a scene field, can be null.
pub fn remove_blank_arguments(arguments: &mut Object) {
    arguments.retain(|name, value| {
        let is_null = value.is_null() && name != "value";
        let is_empty_id = value == "" && ID_PARAMETERS.contains(&name.as_str());
        !is_null && !is_empty_id
    });
}

/// Normalizes the arguments of `ara_apply`, and returns its method.
pub fn normalize_apply(arguments: &mut Object) -> Result<&'static MethodSpec> {
    if let Some(commands) = arguments.get_mut("commands") {
        parse_embedded_json(commands);
        if let Value::Array(commands) = commands {
            for command in commands.iter_mut().filter_map(Value::as_object_mut) {
                normalize_args(command, &["cmd"]);
            }
        }
    }
    limit_wait(arguments);
    get_spec(work::Apply::NAME)
}

/// Normalizes the arguments of `ara_query`, and returns its method.
pub fn normalize_query(arguments: &mut Object) -> Result<&'static MethodSpec> {
    arguments.remove("why");
    let query = arguments
        .get("query")
        .and_then(Value::as_str)
        .unwrap_or_default();
    if let Some(spec) = find_action(query) {
        let message = format!("`{query}` is not a query");
        return Err(Error::new(Code::UnknownCommand, message)
            .with_hint(hint!["Call ", Reference::method(spec.name)]));
    }
    let default_argument = match query {
        "file.read" | "process.read" => Some(("limit", DEFAULT_READ_BYTES)),
        "turn.wait" => Some(("wait", limits::MAX_WAIT.as_secs())),
        _ => None,
    };
    let args = normalize_args(
        arguments,
        &["query", "branch", "session", "project", "once"],
    );
    if let Some(args) = args
        && let Some((name, value)) = default_argument
    {
        args.entry(name).or_insert(value.into());
    }
    get_spec(work::Query::NAME)
}

/// Returns the `args` with which `ara_query` runs its query, given the tool's `arguments`.
pub fn normalize_query_args(mut arguments: Object) -> Value {
    match normalize_query(&mut arguments) {
        Ok(_) => arguments.remove("args").unwrap_or_default(),
        Err(_) => Value::Null,
    }
}

/// Normalizes the arguments of `ara_session`, and returns the method of its action.
pub fn normalize_action(arguments: &mut Object) -> Result<&'static MethodSpec> {
    let action = arguments.remove("action").unwrap_or_default();
    let Some(spec) = action.as_str().and_then(find_action) else {
        return Err(unknown_action_error(action.as_str()));
    };
    // All actions share one schema, so a model may use a parameter of another action.
    match spec.name {
        work::CreateCheckpoint::NAME | session::Begin::NAME => {
            rename_argument(arguments, "why", "label");
        }
        work::Rollback::NAME => rename_argument(arguments, "checkpoint", "to"),
        _ => {}
    }
    let is_parameter =
        |name: &str| schema::list_fields(&(spec.params_schema)()).any(|field| field.name == name);
    arguments.retain(|name, value| !is_ignorable(name, value) || is_parameter(name));
    if spec.name == session::Move::NAME {
        limit_wait(arguments);
    }
    Ok(spec)
}

/// Returns whether dropping an argument that the action does not take cannot change what was meant.
fn is_ignorable(name: &str, value: &Value) -> bool {
    name == "why" || value == false || value == "" || value.as_array().is_some_and(Vec::is_empty)
}

fn rename_argument(arguments: &mut Object, synonym: &str, name: &str) {
    if !arguments.contains_key(name)
        && let Some(value) = arguments.remove(synonym)
    {
        arguments.insert(name.to_owned(), value);
    }
}

/// Makes the call respond before an MCP client times out. `wait` defaults to its maximum.
fn limit_wait(arguments: &mut Object) {
    let wait = match arguments.get("wait") {
        Some(seconds) => limits::clamp_wait(seconds.as_f64()),
        None => limits::MAX_WAIT,
    };
    arguments.insert("wait".to_owned(), wait.as_secs_f64().into());
}

/// Parses a string that holds JSON, because some clients send a list or an object that way.
fn parse_embedded_json(value: &mut Value) {
    if let Value::String(text) = value
        && let Ok(parsed) = serde_json::from_str(text)
    {
        *value = parsed;
    }
}

/// Moves every field of `call` that is not in `top_level_fields` into its `args`, and returns those.
fn normalize_args<'a>(call: &'a mut Object, top_level_fields: &[&str]) -> Option<&'a mut Object> {
    let (top_level, misplaced): (Object, Object) = std::mem::take(call)
        .into_iter()
        .partition(|(name, _)| name == "args" || top_level_fields.contains(&name.as_str()));
    *call = top_level;
    let args = call.entry("args").or_insert_with(|| Object::new().into());
    parse_embedded_json(args);
    let args = args.as_object_mut()?;
    for (name, value) in misplaced {
        args.entry(name).or_insert(value);
    }
    remove_blank_arguments(args);
    Some(args)
}

fn find_action(name: &str) -> Option<&'static MethodSpec> {
    let name = name.trim_prefix("session.");
    let (_, spec) = list_agent_actions().find(|(action, _)| *action == name)?;
    Some(spec)
}

fn unknown_action_error(name: Option<&str>) -> Error {
    let actions: Vec<_> = list_agent_actions().map(|(action, _)| action).collect();
    let error = match name.map(|name| name.trim_prefix("session.")) {
        Some("grant") => {
            let message = "only the device's owner grants scopes; ask with `request`";
            Error::new(Code::Forbidden, message)
        }
        Some(name) => {
            let message = format!(
                "unknown action `{name:.80}`{}",
                did_you_mean(name, &actions)
            );
            Error::new(Code::BadArguments, message)
        }
        None => Error::new(Code::BadArguments, "`action` is missing"),
    };
    error
        .at_parameter("action")
        .with_hint(format!("Use one of: {}", actions.join(", ")))
}
