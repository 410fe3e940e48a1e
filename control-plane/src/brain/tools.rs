//! The model's tools: one for each command and query, and one for each of a few session methods.
//!
//! Only the common ones are declared to the model. It calls the others through [`GENERIC_TOOL`].

use std::sync::LazyLock;

use ara_proto::command::{Command, Query, RequiredScope};
use ara_proto::method::{self, Method, SessionCall, session, work};
use ara_proto::schema::{self, Object};
use ara_proto::{Code, Error, Result, Scope, Scopes, decode, did_you_mean};
use serde::Deserialize;
use serde_json::{Value, json};

use super::transcript::{ToolCall, ToolDefinition};

const GENERIC_TOOL: &str = "ara_call";
/// The session methods that are offered as tools.
const METHOD_TOOLS: [&str; 4] = [
    work::CreateCheckpoint::NAME,
    work::Diff::NAME,
    work::Rollback::NAME,
    session::RequestScopes::NAME,
];
/// The tools that are declared in every project.
const COMMON_TOOLS: [&str; 10] = [
    "file.read",
    "file.list",
    "file.search",
    "file.write",
    "file.edit",
    "shell.run",
    "process.read",
    work::Diff::NAME,
    work::Rollback::NAME,
    session::RequestScopes::NAME,
];
const SCENE_TOOL_PREFIXES: [&str; 3] = ["scene.", "entity.", "component."];
/// The queries that take a `limit` in bytes, and return a cursor when they reach it.
const PAGED_READ_QUERIES: [&str; 2] = ["file.read", "process.read"];
/// The API's own description is about its JSON.
const FILE_READ_DESCRIPTION: &str = "Reads a file, or some `lines` from a `line` on. Each line comes after its number \
    and a tab, which are not part of the file. An image is shown as an image.";

/// What a project has that makes further tools worth declaring.
#[derive(Clone, Copy, Default)]
pub struct ProjectFeatures {
    pub has_tasks: bool,
    pub has_scenes: bool,
}

struct Tool {
    /// The name that the model uses, such as `file_read`. Providers do not allow dots in it.
    name: String,
    /// The name of the command, query or method, such as `file.read`.
    api_name: &'static str,
    kind: ToolKind,
    required_scope: Option<RequiredScope>,
    schema: Object,
}

#[derive(Clone, Copy)]
enum ToolKind {
    Command,
    Query,
    Method,
}

/// The arguments of [`GENERIC_TOOL`].
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct GenericCall {
    name: String,
    args: Option<Value>,
    #[serde(default)]
    describe: bool,
}

static TOOLS: LazyLock<Vec<Tool>> = LazyLock::new(build_tools);

impl Tool {
    fn new(
        api_name: &'static str,
        kind: ToolKind,
        required_scope: Option<RequiredScope>,
        schema: Object,
    ) -> Self {
        Self {
            name: api_name.replace('.', "_"),
            api_name,
            kind,
            required_scope,
            schema,
        }
    }

    fn is_allowed(&self, scopes: &Scopes) -> bool {
        self.required_scope
            .as_ref()
            .is_none_or(|required| required.may_be_met_by(scopes))
    }

    fn is_declared(&self, features: ProjectFeatures) -> bool {
        let is_scene_tool = SCENE_TOOL_PREFIXES
            .iter()
            .any(|prefix| self.api_name.starts_with(prefix));
        COMMON_TOOLS.contains(&self.api_name)
            || (features.has_tasks && self.api_name == "task.run")
            || (features.has_scenes && is_scene_tool)
    }

    fn format_signature(&self) -> String {
        schema::format_signature(&self.name, &self.schema)
    }

    fn build_definition(&self) -> ToolDefinition {
        let description = match self.api_name {
            "file.read" => FILE_READ_DESCRIPTION.to_owned(),
            _ => rename_tools(schema::get_description(&self.schema)),
        };
        let mut schema = self.schema.clone();
        schema.shift_remove("description");
        for property in schema["properties"]
            .as_object_mut()
            .into_iter()
            .flat_map(Object::values_mut)
        {
            if let Some(Value::String(description)) = property.get_mut("description") {
                *description = rename_tools(description);
            }
        }
        ToolDefinition {
            name: self.name.clone(),
            description,
            schema,
        }
    }
}

fn build_tools() -> Vec<Tool> {
    let mut tools = Vec::new();
    for spec in Command::SPECS {
        let mut schema = (spec.schema)();
        schema["properties"]["why"] =
            json!({"type": "string", "description": "One line for whoever reviews this."});
        tools.push(Tool::new(
            spec.name,
            ToolKind::Command,
            Some(spec.required_scope.clone()),
            schema,
        ));
    }
    for spec in Query::SPECS {
        tools.push(Tool::new(
            spec.name,
            ToolKind::Query,
            Some(spec.required_scope.clone()),
            (spec.schema)(),
        ));
    }
    for spec in method::list_specs().filter(|spec| METHOD_TOOLS.contains(&spec.name)) {
        let required_scope = match spec.name {
            work::Diff::NAME => Some(RequiredScope::Scope(Scope::Read)),
            _ => None,
        };
        let mut schema = spec.build_agent_schema();
        // The driver waits for an approval itself, and a run has no branches.
        if let Some(properties) = schema["properties"].as_object_mut() {
            properties.retain(|name, _| name != "wait" && name != "branch");
        }
        tools.push(Tool::new(
            spec.name,
            ToolKind::Method,
            required_scope,
            schema,
        ));
    }
    tools
}

/// Builds the tools of a session that has `scopes`, in a stable order.
pub fn list_tool_definitions(scopes: &Scopes, features: ProjectFeatures) -> Vec<ToolDefinition> {
    let allowed_tools = TOOLS.iter().filter(|tool| tool.is_allowed(scopes));
    let (declared, others): (Vec<_>, Vec<_>) =
        allowed_tools.partition(|tool| tool.is_declared(features));
    let signatures: Vec<_> = others.into_iter().map(Tool::format_signature).collect();
    let properties = json!({
        "name": {"type": "string", "description": "The tool's name."},
        "args": {"type": "object", "description": "Its arguments."},
        "describe": {"type": "boolean", "description": "Return the tool's description and schema instead."},
    });
    let schema = [
        ("type", json!("object")),
        ("properties", properties),
        ("required", json!(["name"])),
    ];
    let generic_tool = ToolDefinition {
        name: GENERIC_TOOL.to_owned(),
        description: format!(
            "Calls a less common tool, or one that a later scope allows: {}.",
            signatures.join(", ")
        ),
        schema: schema
            .into_iter()
            .map(|(name, value)| (name.to_owned(), value))
            .collect(),
    };
    declared
        .into_iter()
        .map(Tool::build_definition)
        .chain([generic_tool])
        .collect()
}

/// Tells the model its `granted` scopes, and the tools that its `initial` ones did not allow.
pub fn describe_grant(initial: &Scopes, granted: &Scopes) -> String {
    let new_tools = TOOLS
        .iter()
        .filter(|tool| tool.is_allowed(granted) && !tool.is_allowed(initial));
    let signatures: Vec<_> = new_tools.map(Tool::format_signature).collect();
    if signatures.is_empty() {
        return format!("Your scopes are: {granted}.");
    }
    format!(
        "Your scopes are: {granted}. Call these through {GENERIC_TOOL}: {}.",
        signatures.join(", ")
    )
}

/// Returns the definition that `call` asks for, if it is the generic tool with `describe`.
pub fn describe_requested_tool(call: &ToolCall) -> Option<String> {
    let generic: GenericCall = serde_json::from_str(&call.arguments).ok()?;
    if call.name != GENERIC_TOOL || !generic.describe {
        return None;
    }
    let definition = find_tool(&generic.name).ok()?.build_definition();
    Some(format!(
        "{}\n{}",
        definition.description,
        Value::Object(definition.schema)
    ))
}

/// Translates `call` to a session call, which is then authorized like any other caller's.
///
/// `default_why` is the reason of a command that gives none. `max_read_bytes` caps the `limit` of a
/// paged read: a short page has a cursor to continue from, and a truncated result does not.
pub fn parse_tool_call(
    call: &ToolCall,
    default_why: &str,
    max_read_bytes: usize,
) -> Result<SessionCall> {
    let (tool, mut arguments) = resolve_call(call)?;
    // Models send null for a parameter that they mean to omit. A scene field's `value` can be null.
    arguments.retain(|name, value| !value.is_null() || name == "value");
    match tool.kind {
        ToolKind::Command => {
            let why = match arguments.shift_remove("why") {
                Some(Value::String(why)) if !why.trim().is_empty() => why,
                _ => default_why.to_owned(),
            };
            let command = work::CommandCall {
                cmd: tool.api_name.to_owned(),
                args: arguments.into(),
            };
            Ok(SessionCall::Apply(work::Apply {
                commands: vec![command],
                why: Some(why),
                ..work::Apply::default()
            }))
        }
        ToolKind::Query => {
            if PAGED_READ_QUERIES.contains(&tool.api_name) {
                let requested_limit = arguments.get("limit").and_then(Value::as_u64);
                let limit = requested_limit
                    .unwrap_or(u64::MAX)
                    .min(max_read_bytes as u64);
                arguments.insert("limit".to_owned(), limit.into());
            }
            Ok(SessionCall::Query(work::Query {
                query: tool.api_name.to_owned(),
                args: arguments.into(),
                branch: None,
                raw: false,
            }))
        }
        ToolKind::Method => {
            arguments.shift_remove("wait");
            SessionCall::parse(tool.api_name, arguments.into())
        }
    }
}

/// Returns the tool that `call` means, directly or through the generic tool, and its arguments.
fn resolve_call(call: &ToolCall) -> Result<(&'static Tool, Object)> {
    let parse_json = |text: &str| decode::parse_json(text.as_bytes(), "`arguments`");
    let (tool, arguments) = if call.name == GENERIC_TOOL {
        let generic: GenericCall = decode::decode_params(parse_json(&call.arguments)?)?;
        let tool = find_tool(&generic.name)?;
        if generic.describe {
            return Err(Error::new(
                Code::BadArguments,
                "a call with `describe` runs nothing",
            ));
        }
        match generic.args {
            Some(Value::String(text)) => (tool, parse_json(&text)?),
            args => (tool, args.unwrap_or(json!({}))),
        }
    } else {
        (find_tool(&call.name)?, parse_json(&call.arguments)?)
    };
    Ok((
        tool,
        decode::decode_params(arguments).map_err(|error| error.at("args"))?,
    ))
}

/// Finds a tool by `name`, which may be spelled with underscores or with dots.
fn find_tool(name: &str) -> Result<&'static Tool> {
    if let Some(tool) = TOOLS
        .iter()
        .find(|tool| tool.name == name || tool.api_name == name)
    {
        return Ok(tool);
    }
    let suggestion = did_you_mean(name, TOOLS.iter().map(|tool| &tool.name));
    let message = format!("unknown tool `{name:.80}`{suggestion}");
    Err(Error::new(Code::UnknownCommand, message).with_hint("Use a tool that you were given"))
}

/// Spells the commands and methods that `error` names as the model knows them.
pub fn rename_tools_in_error(error: &mut Error) {
    error.message = rename_tools(&error.message);
    error.hint = rename_tools(&error.hint.to_string()).into();
}

/// Replaces each word of `text` that is a tool's API name. A path that only contains one is kept.
fn rename_tools(text: &str) -> String {
    let is_separator =
        |character: char| !character.is_alphanumeric() && !"._-/".contains(character);
    let rename_word = |piece: &str| {
        let word = piece.trim_end_matches(is_separator).trim_end_matches('.');
        match TOOLS.iter().find(|tool| tool.api_name == word) {
            Some(tool) => piece.replacen(word, &tool.name, 1),
            None => piece.to_owned(),
        }
    };
    text.split_inclusive(is_separator)
        .map(rename_word)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::assert_matches;

    use super::*;

    fn parse_call(name: &str, arguments: &str) -> Result<SessionCall> {
        parse_tool_call(
            &ToolCall::new("call_1", name, arguments),
            "default reason",
            100,
        )
    }

    #[test]
    fn read_limit_is_capped() {
        let call = parse_call("file_read", r#"{"path": "a.txt", "limit": 5000}"#);
        assert_matches!(call, Ok(SessionCall::Query(query)) if query.args["limit"] == 100);
    }

    #[test]
    fn blank_why_is_replaced_by_the_default() {
        let call = parse_call("file_delete", r#"{"path": "a.txt", "why": " "}"#);
        assert_matches!(call, Ok(SessionCall::Apply(apply)) if apply.why.as_deref() == Some("default reason"));
    }

    #[test]
    fn method_that_is_not_offered_is_unknown() {
        assert_eq!(
            parse_call("session.grant", "{}").unwrap_err().code,
            Code::UnknownCommand
        );
        assert_eq!(
            parse_call(GENERIC_TOOL, r#"{"name": "session.grant"}"#)
                .unwrap_err()
                .code,
            Code::UnknownCommand
        );
    }

    #[test]
    fn every_tool_is_declared_or_listed_by_the_generic_tool() {
        let features = ProjectFeatures {
            has_tasks: true,
            has_scenes: false,
        };
        let definitions = list_tool_definitions(&Scopes::all(), features);
        assert!(definitions.len() <= 14);
        let generic_description = &definitions.last().unwrap().description;
        for tool in TOOLS.iter() {
            let is_declared = definitions
                .iter()
                .any(|definition| definition.name == tool.name);
            assert_ne!(
                is_declared,
                generic_description.contains(&tool.format_signature()),
                "{}",
                tool.name
            );
        }
    }

    #[test]
    fn describing_a_tool_does_not_run_it() {
        let arguments = r#"{"name": "file_delete", "args": {"path": "a"}, "describe": true}"#;
        assert_matches!(parse_call(GENERIC_TOOL, arguments), Err(_));
        let description =
            describe_requested_tool(&ToolCall::new("call_1", GENERIC_TOOL, arguments));
        assert!(description.unwrap().starts_with("Deletes"));
    }

    #[test]
    fn api_names_are_renamed_but_paths_are_not() {
        let text = "Call file.edit(path), or `shell.run`, or file.read. See src/file.read and file.read.rs";
        let expected = "Call file_edit(path), or `shell_run`, or file_read. See src/file.read and file.read.rs";
        assert_eq!(rename_tools(text), expected);
    }
}
