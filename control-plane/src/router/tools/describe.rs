//! `ara_describe`: lists the projects, targets, commands, queries and actions.

use ara_proto::command::{Command, CommandSpec, Query};
use ara_proto::decode::decode_call;
use ara_proto::method::session::CLOUD;
use ara_proto::schema::{self, Object, build_input_schema};
use ara_proto::tools::{Describe, list_agent_actions};
use ara_proto::{Code, Error, Result};
use serde_json::{Value, json};

use crate::service::{Caller, Services};

/// A command, query or action.
struct Callable {
    name: &'static str,
    scope: Option<String>,
    schema: Object,
}

pub async fn describe(
    services: &Services,
    caller: &Caller,
    mut arguments: Object,
) -> Result<Value> {
    arguments.retain(|name, _| name != "session" && name != "project");
    let params: Describe = decode_call(
        "ara_describe",
        arguments.into(),
        build_input_schema::<Describe>,
    )?;
    let commands = list_callables(Command::SPECS);
    let queries = list_callables(Query::SPECS);
    let actions: Vec<_> = list_agent_actions()
        .map(|(name, spec)| Callable {
            name,
            scope: None,
            schema: spec.build_agent_schema(),
        })
        .collect();
    if let Some(name) = &params.name {
        let name = name.trim_prefix("session.");
        let mut callables = actions.iter().chain(&queries).chain(&commands);
        let Some(found) = callables.find(|callable| callable.name == name) else {
            let message = format!("no command, query or action is named `{name:.80}`");
            return Err(Error::new(Code::UnknownCommand, message));
        };
        return Ok(json!({"name": found.name, "scope": found.scope, "schema": found.schema}));
    }
    let projects = services.projects.list_projects(caller).await?;
    let mut targets = Vec::new();
    for project in &projects {
        if let Some(device) = &project.device {
            targets
                .push(json!({"id": device, "name": project.device_name, "state": project.state}));
        }
    }
    if services.pool.has_hosts().await? {
        targets.push(json!({"id": CLOUD, "name": CLOUD, "state": "online"}));
    }
    targets.sort_by_key(Value::to_string);
    targets.dedup();
    Ok(json!({
        "projects": projects,
        "targets": targets,
        "commands": summarize_callables(&commands),
        "queries": summarize_callables(&queries),
        "actions": summarize_callables(&actions),
    }))
}

fn list_callables(specs: &[CommandSpec]) -> Vec<Callable> {
    let to_callable = |spec: &CommandSpec| Callable {
        name: spec.name,
        scope: Some(spec.required_scope.to_string()),
        schema: (spec.schema)(),
    };
    specs.iter().map(to_callable).collect()
}

fn summarize_callables(callables: &[Callable]) -> Vec<Value> {
    let summarize = |callable: &Callable| {
        json!({
            "name": callable.name,
            "call": schema::format_signature(callable.name, &callable.schema),
            "scope": callable.scope,
            "description": schema::get_description(&callable.schema),
        })
    };
    callables.iter().map(summarize).collect()
}
