//! Every command and query, declared once, with its arguments, scope and result.
//!
//! The MCP tools, the brain's tools, the CLI's help and the reference all derive from the two
//! tables here. The doc comments of an argument struct are what models and people read about it.

pub mod file;
pub mod history;
pub mod process;
pub mod scene;
mod summary;

use std::fmt;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::schema::{Object, build_input_schema};
use crate::{Scope, Scopes};

/// The scope that a command or query needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RequiredScope {
    Scope(Scope),
    /// The `edit:` scope of each path that the command writes.
    PathClass,
    /// The scope that `ara.toml` gives the task.
    Task,
}

/// A row of one of the tables.
pub struct CommandSpec {
    pub name: &'static str,
    pub required_scope: RequiredScope,
    /// Builds the schema of the arguments.
    pub schema: fn() -> Object,
}

/// Generates an enum of calls, with its table of specifications.
macro_rules! declare_calls {
    ($(#[$meta:meta])* $enum:ident tagged $tag:literal {
        $($name:literal $variant:ident($args:ty) $scope:expr;)*
    }) => {
        $(#[$meta])*
        #[derive(Clone, Debug, Serialize, Deserialize)]
        #[serde(tag = $tag, content = "args")]
        pub enum $enum {
            $(#[serde(rename = $name)] $variant($args),)*
        }

        impl $enum {
            pub const SPECS: &[CommandSpec] = &[$(CommandSpec {
                name: $name,
                required_scope: $scope,
                schema: build_input_schema::<$args>,
            }),*];

            pub fn name(&self) -> &'static str {
                match self { $(Self::$variant(_) => $name,)* }
            }

            pub fn get_required_scope(&self) -> RequiredScope {
                match self { $(Self::$variant(_) => $scope,)* }
            }
        }

        $(impl From<$args> for $enum {
            fn from(args: $args) -> Self {
                Self::$variant(args)
            }
        })*
    };
}

/// Generates [`Command`] and [`CommandResult`] from commands that are grouped by their result.
macro_rules! declare_commands {
    ($($result_variant:ident($result:ty) for { $($commands:tt)* })*) => {
        declare_calls! {
            /// An action that changes a workspace, as part of a turn.
            Command tagged "cmd" { $($($commands)*)* }
        }

        /// The result of one command.
        // No two variants have the same fields, so the JSON needs no tag.
        #[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
        #[serde(untagged)]
        pub enum CommandResult {
            /// An earlier command of the turn did not succeed.
            #[serde(with = "process::skipped")]
            #[schemars(with = "process::ProcessResult")]
            Skipped,
            $($result_variant($result),)*
        }

        $(impl From<$result> for CommandResult {
            fn from(result: $result) -> Self {
                Self::$result_variant(result)
            }
        })*
    };
}

/// Generates [`Query`] and [`QueryResult`].
macro_rules! declare_queries {
    ($($name:literal $variant:ident($args:ty) -> $result:ty;)*) => {
        declare_calls! {
            /// A read-only action, which is safe to repeat.
            Query tagged "query" { $($name $variant($args) RequiredScope::Scope(Scope::Read);)* }
        }

        /// The result of one query. Its JSON is that of the variant's value.
        #[derive(Clone, Debug, Serialize)]
        #[serde(untagged)]
        pub enum QueryResult {
            $($variant($result),)*
        }

        impl Query {
            /// Deserializes the JSON that a worker returned for this query.
            pub fn parse_result(&self, json: &[u8]) -> serde_json::Result<QueryResult> {
                match self {
                    $(Self::$variant(_) => serde_json::from_slice(json).map(QueryResult::$variant),)*
                }
            }
        }
    };
}

declare_commands! {
    FileWrite(file::WriteResult) for {
        "file.write" FileWrite(file::Write) RequiredScope::PathClass;
    }
    FileEdit(file::EditResult) for {
        "file.edit" FileEdit(file::Edit) RequiredScope::PathClass;
    }
    FilePatch(file::PatchResult) for {
        "file.patch" FilePatch(file::Patch) RequiredScope::PathClass;
    }
    FileMove(file::MoveResult) for {
        "file.move" FileMove(file::Move) RequiredScope::PathClass;
    }
    FileDelete(file::DeleteResult) for {
        "file.delete" FileDelete(file::Delete) RequiredScope::PathClass;
    }
    Process(process::ProcessResult) for {
        "shell.run" ShellRun(process::Run) RequiredScope::Scope(Scope::Run);
        "task.run" TaskRun(process::Task) RequiredScope::Task;
        "process.kill" ProcessKill(process::Kill) RequiredScope::Scope(Scope::Run);
    }
    ProcessWrite(process::WriteResult) for {
        "process.write" ProcessWrite(process::Write) RequiredScope::Scope(Scope::Run);
    }
    SceneCreate(scene::CreateResult) for {
        "scene.create" SceneCreate(scene::Create) RequiredScope::Scope(Scope::EditScene);
    }
    Entity(scene::EntityResult) for {
        "entity.create" EntityCreate(scene::CreateEntity) RequiredScope::Scope(Scope::EditScene);
        "entity.set" EntitySet(scene::SetField) RequiredScope::Scope(Scope::EditScene);
        "entity.rename" EntityRename(scene::RenameEntity) RequiredScope::Scope(Scope::EditScene);
        "entity.reparent" EntityReparent(scene::ReparentEntity) RequiredScope::Scope(Scope::EditScene);
        "component.add" ComponentAdd(scene::AddComponent) RequiredScope::Scope(Scope::EditScene);
        "component.remove" ComponentRemove(scene::RemoveComponent) RequiredScope::Scope(Scope::EditScene);
    }
    EntityDelete(scene::DeleteEntityResult) for {
        "entity.delete" EntityDelete(scene::DeleteEntity) RequiredScope::Scope(Scope::EditScene);
    }
}

// A scene may have keys of its own, which are returned as they are, so its results are JSON.
declare_queries! {
    "file.read" FileRead(file::Read) -> file::ReadResult;
    "file.list" FileList(file::List) -> file::ListResult;
    "file.search" FileSearch(file::Search) -> file::SearchResult;
    "process.read" ProcessRead(process::Read) -> process::ProcessOutput;
    "process.list" ProcessList(process::List) -> process::ListResult;
    "turn.wait" TurnWait(history::WaitForTurn) -> history::ApplyResponse;
    "scene.get" SceneGet(scene::Get) -> Value;
    "entity.get" EntityGet(scene::GetEntity) -> Value;
    "history.list" HistoryList(history::List) -> history::ListResult;
    "history.show" HistoryShow(history::Show) -> history::ShowResult;
    "history.scan" HistoryScan(history::Scan) -> history::ScanProgress;
}

impl RequiredScope {
    /// Returns whether some `ara.toml` would let a session with `scopes` meet this requirement.
    pub fn may_be_met_by(&self, scopes: &Scopes) -> bool {
        match self {
            Self::Scope(scope) => scopes.allows(scope),
            Self::PathClass => Scope::EDITS.iter().any(|scope| scopes.allows(scope)),
            Self::Task => Scope::TASKS.iter().any(|scope| scopes.allows(scope)),
        }
    }
}

impl fmt::Display for RequiredScope {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Scope(scope) => scope.fmt(f),
            Self::PathClass => f.write_str("the path's edit: class"),
            Self::Task => f.write_str("the task's scope"),
        }
    }
}

impl Command {
    /// Returns whether the command starts a process, and so needs a machine.
    pub fn spawns_process(&self) -> bool {
        matches!(self, Self::ShellRun(_) | Self::TaskRun(_))
    }
}

impl CommandResult {
    /// Returns the bytes of standard output and standard error in this result.
    pub fn get_output_size(&self) -> usize {
        match self {
            Self::Process(result) => result.stdout.len() + result.stderr.len(),
            Self::ProcessWrite(process::WriteResult {
                output: Some(output),
                ..
            }) => output.stdout.len() + output.stderr.len(),
            _ => 0,
        }
    }

    /// Removes standard output and standard error, and marks the result as truncated if it had any.
    pub fn clear_output(&mut self) {
        if self.get_output_size() == 0 {
            return;
        }
        match self {
            Self::Process(result) => {
                result.stdout.clear();
                result.stderr.clear();
                result.truncated = true;
            }
            Self::ProcessWrite(process::WriteResult {
                output: Some(output),
                truncated,
                ..
            }) => {
                output.stdout.clear();
                output.stderr.clear();
                *truncated = true;
            }
            _ => {}
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::schema;

    #[test]
    fn every_schema_is_flat() {
        for spec in Command::SPECS.iter().chain(Query::SPECS) {
            let text = Value::Object((spec.schema)()).to_string();
            for keyword in ["$ref", "$defs", "oneOf", "anyOf"] {
                assert!(!text.contains(keyword), "{text}");
            }
        }
    }

    #[test]
    fn every_command_and_argument_has_a_description() {
        for spec in Command::SPECS.iter().chain(Query::SPECS) {
            let schema = (spec.schema)();
            assert_ne!(schema::get_description(&schema), "", "{}", spec.name);
            for field in schema::list_fields(&schema) {
                assert_ne!(field.description(), "", "{}: {}", spec.name, field.name);
            }
        }
    }

    #[test]
    fn each_result_deserializes_to_its_own_variant() {
        let process = |status| json!({"status": status, "exitCode": null, "stdout": "", "stderr": "", "process": null});
        let output = json!({
            "status": "running", "exitCode": null, "stdout": "", "stderr": "",
            "cursor": "0", "more": false, "process": "pr_1",
        });
        for (json, variant) in [
            (json!({"path": "a", "size": 1}), "FileWrite("),
            (json!({"path": "a", "replaced": 1}), "FileEdit("),
            (json!({"paths": ["a"]}), "FilePatch("),
            (json!({"from": "a", "to": "b"}), "FileMove("),
            (json!({"path": "a"}), "FileDelete("),
            (process("running"), "Process("),
            (process("skipped"), "Skipped"),
            (json!({"process": "pr_1"}), "ProcessWrite("),
            (output, "ProcessWrite("),
            (json!({"id": "sc_1"}), "SceneCreate("),
            (json!({"entity": "en_1"}), "Entity("),
            (json!({"entity": "en_1", "deleted": 2}), "EntityDelete("),
        ] {
            let result: CommandResult = serde_json::from_value(json.clone()).unwrap();
            assert!(format!("{result:?}").starts_with(variant), "{result:?}");
            assert_eq!(serde_json::to_value(result).unwrap(), json);
        }
    }
}
