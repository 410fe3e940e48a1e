//! The four MCP tools, derived from the tables of methods and commands.

use serde_json::{Value, json};

use crate::command::{Command, CommandSpec, Query};
use crate::method::{self, Method, MethodSpec, SessionSelector, session, work};
use crate::schema::{self, Object, build_input_schema};

/// The instructions that an MCP client receives when it connects.
pub const INSTRUCTIONS: &str = "Ara edits files and runs commands in a project on its owner's machine. \
    Look with ara_query and change with ara_apply; a session begins by itself. Every change, a shell command's \
    too, can be reviewed and undone: ara_session with action \"diff\", \"checkpoint\" or \"rollback\". \
    Commands have no network and cannot leave the project; if one is denied, ask with action \"request\".";

pub use crate::method::tool::{Tool, ToolCall};

request_types! {
    /// Lists your projects and their devices, and every command, query and session action with its arguments.
    pub struct Describe {
        /// Give the full schema of only this command, query or action.
        #[serde(alias = "command")]
        pub name: Option<String>,
    }
}

/// Lists the `session.*` methods, each with its action: the name without that prefix.
pub fn list_all_actions() -> impl Iterator<Item = (&'static str, &'static MethodSpec)> {
    method::list_specs().filter_map(|spec| Some((spec.name.strip_prefix("session.")?, spec)))
}

/// Lists the actions that `ara_session` offers, which excludes `grant`: no agent may call it.
pub fn list_agent_actions() -> impl Iterator<Item = (&'static str, &'static MethodSpec)> {
    list_all_actions().filter(|(_, spec)| spec.access == method::Access::Anyone)
}

impl Tool {
    pub const ALL: [Self; 4] = [Self::Session, Self::Apply, Self::Query, Self::Describe];

    pub fn is_read_only(self) -> bool {
        matches!(self, Self::Query | Self::Describe)
    }

    pub fn build_description(self) -> String {
        match self {
            Self::Session => {
                let actions: String = list_agent_actions()
                    .map(|(action, spec)| format_list_item(action, &spec.build_agent_schema()))
                    .collect();
                format!("Review, undo and manage your work. Set `action` to one of:{actions}")
            }
            Self::Apply => format!(
                "Change files and run commands, as one turn that can be rolled back. Example: {}. \
                 If a command is rejected or cannot run, the whole turn is rolled back. A non-zero \
                 exit status is a result: the changes so far stay, and later commands are skipped. \
                 A command that takes over 40 s returns `running`: follow it with the query \
                 `turn.wait`. The response's `checkpoint` is the state before the turn. Commands:{}",
                json!({"why": "Fix the greeting", "commands": [
                    {"cmd": "file.edit", "args": {"path": "src/main.rs", "old": "Helo", "new": "Hello"}},
                    {"cmd": "shell.run", "args": {"command": "cargo test"}},
                ]}),
                format_command_list(Command::SPECS),
            ),
            Self::Query => format!(
                "Read the project without changing it. Example: {}. Queries:{}",
                json!({"query": "file.search", "args": {"pattern": "fn main", "glob": "*.rs"}}),
                format_command_list(Query::SPECS),
            ),
            Self::Describe => schema::get_description(&build_input_schema::<Describe>()).to_owned(),
        }
    }

    /// Builds the schema of the arguments as one flat object: providers reject a top-level `oneOf`.
    pub fn build_schema(self) -> Object {
        let mut schema = match self {
            Self::Session => build_session_schema(),
            Self::Apply => build_input_schema::<work::Apply>(),
            Self::Query => build_input_schema::<work::Query>(),
            Self::Describe => return build_input_schema::<Describe>(),
        };
        schema.shift_remove("description");
        if self == Self::Apply {
            schema["required"] = json!(["commands", "why"]);
            schema["properties"]["wait"]["description"] =
                "Seconds after which to return `running`. At most, and by default, 40.".into();
        }
        let selector = build_input_schema::<SessionSelector>();
        for field in schema::list_fields(&selector).filter(|field| field.name != "once") {
            schema["properties"][field.name] = field.schema.clone();
        }
        schema["properties"]["session"]["description"] =
            "Optional. Default: this connection's session.".into();
        schema
    }
}

fn format_command_list(specs: &[CommandSpec]) -> String {
    specs
        .iter()
        .map(|spec| format_list_item(spec.name, &(spec.schema)()))
        .collect()
}

fn format_list_item(name: &str, schema: &Object) -> String {
    let signature = schema::format_signature(name, schema);
    format!("\n- {signature}: {}", schema::get_description(schema))
}

/// Builds the union of all actions' fields. Each has the description of the first action that takes
/// it, starting with `begin`.
fn build_session_schema() -> Object {
    let mut properties = Object::new();
    let names: Vec<_> = list_agent_actions().map(|(action, _)| action).collect();
    properties.insert(
        "action".to_owned(),
        json!({"type": "string", "enum": names}),
    );
    let begin = list_agent_actions().filter(|(_, spec)| spec.name == session::Begin::NAME);
    for (_, spec) in begin.chain(list_agent_actions()) {
        for field in schema::list_fields(&spec.build_agent_schema()) {
            properties
                .entry(field.name)
                .or_insert_with(|| field.schema.clone());
        }
    }
    let mut schema = Object::new();
    schema.insert("type".to_owned(), json!("object"));
    schema.insert("properties".to_owned(), Value::Object(properties));
    schema.insert("required".to_owned(), json!(["action"]));
    schema
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn tools_have_flat_schemas() {
        for tool in Tool::ALL {
            let schema = Value::Object(tool.build_schema());
            assert_eq!(schema["type"], "object");
            assert!(
                !["$ref", "$defs", "oneOf", "anyOf"]
                    .iter()
                    .any(|word| schema.to_string().contains(word))
            );
        }
    }

    #[test]
    fn agents_are_not_offered_grant() {
        let actions: Vec<_> = list_agent_actions().map(|(action, _)| action).collect();
        assert!(actions.contains(&"request"));
        assert!(!actions.contains(&"grant"));
    }
}
