//! The manual's reference pages, generated from the tables that the program runs on.

use std::path::Path;

use ara_proto::command::{Command, CommandSpec, Query};
use ara_proto::method::{self, Access, Idempotency, MethodSpec, SessionSelector};
use ara_proto::schema::{self, Object};
use ara_proto::{Code, Result, ResultExt};
use serde_json::Value;

const GENERATED_NOTICE: &str =
    "<!-- Made by `cargo run -- reference docs/reference`. Edit the source, not this page. -->";

/// Writes every page into `directory`. `root` is the definition of the command line.
pub fn write_pages(root: clap::Command, directory: &Path) -> Result<()> {
    let context = format!("cannot write to {}", directory.display());
    std::fs::create_dir_all(directory).with_code(Code::Io, &context)?;
    for (name, page) in [
        ("cli.md", format_cli_page(root)),
        ("commands.md", format_commands_page()),
        ("api.md", format_api_page()),
        ("errors.md", format_errors_page()),
    ] {
        let content = format!("{GENERATED_NOTICE}\n\n{}\n", page.trim_end());
        std::fs::write(directory.join(name), content).with_code(Code::Io, &context)?;
    }
    Ok(())
}

fn format_cli_page(mut root: clap::Command) -> String {
    root.build();
    format!(
        "# Command line\n\nExit status: 0 done, 1 rejected or failed, 2 usage, 130 interrupted. \
         `ara do shell.run` exits with the command's own.\n\n{}",
        format_cli_section(&root, "")
    )
}

/// Formats `command` and its subcommands. `parent` holds the words that precede its name.
fn format_cli_section(command: &clap::Command, parent: &str) -> String {
    let name = format!("{parent} {}", command.get_name());
    let about = command
        .get_about()
        .map(ToString::to_string)
        .unwrap_or_default();
    let mut text = format!("## {}\n\n{}.\n\n", name.trim(), about.trim_suffix('.'));
    let mut rows = String::new();
    for argument in command.get_arguments() {
        // The options for every command are listed once, at the root.
        let is_inherited =
            argument.is_global_set() && argument.get_help_heading().is_some() && !parent.is_empty();
        if !argument.is_hide_set() && argument.get_id() != "help" && !is_inherited {
            rows += &format_argument_row(argument);
        }
    }
    if !rows.is_empty() {
        text += &format!("| Argument | |\n|---|---|\n{rows}\n");
    }
    for subcommand in command.get_subcommands() {
        if !subcommand.is_hide_set() && subcommand.get_name() != "help" {
            text += &format_cli_section(subcommand, &name);
        }
    }
    text
}

fn format_argument_row(argument: &clap::Arg) -> String {
    let mut sentences = Vec::from_iter(argument.get_help().map(ToString::to_string));
    if argument.get_action().takes_values() {
        for value in argument.get_default_values() {
            sentences.push(format!("Default: `{}`", value.display()));
        }
    }
    format!(
        "| `{}` | {} |\n",
        escape_cell(&argument.to_string()),
        escape_cell(&sentences.join(". "))
    )
}

fn format_commands_page() -> String {
    format!(
        "# Commands and queries\n\n## Commands\n\nRun by `ara do`, `apply` and `ara_apply`.\n\n{}\
         ## Queries\n\nRun by `ara query`, `query` and `ara_query`.\n\n{}",
        String::from_iter(Command::SPECS.iter().map(format_command)),
        String::from_iter(Query::SPECS.iter().map(format_command)),
    )
}

fn format_command(spec: &CommandSpec) -> String {
    let notes = format!("Needs: {}.", spec.required_scope);
    format_entry(spec.name, &(spec.schema)(), &notes)
}

fn format_api_page() -> String {
    let selector_schema = schema::build_input_schema::<SessionSelector>();
    format!(
        "# HTTP API\n\n`POST /v1/rpc/METHOD` with `Authorization: Bearer TOKEN` and a JSON body. An \
         error is `{{\"error\": {{\"code\", \"message\", \"at\", \"fix\", \"details\"}}}}`. With an \
         `Idempotency-Key` header, a method that takes one runs once and replays its response, for 24 \
         hours. `/openapi.json` has the full schemas.\n\n## Methods\n\n{}{}",
        format_entry("Any method in a session", &selector_schema, ""),
        String::from_iter(method::list_specs().map(format_method)),
    )
}

fn format_method(spec: &MethodSpec) -> String {
    let mut notes = Vec::new();
    if spec.in_session {
        notes.push("In a session.".to_owned());
    }
    match spec.access {
        Access::Anyone => {}
        Access::Person => notes.push("Not for an agent's token.".to_owned()),
        Access::Admin => notes.push("For admins.".to_owned()),
    }
    if spec.idempotency == Idempotency::RequiresKey {
        notes.push("Takes an idempotency key.".to_owned());
    }
    notes.extend(describe_response(&(spec.response_schema)()));
    format_entry(spec.name, &(spec.params_schema)(), &notes.join(" "))
}

/// Names the fields of a response, or of its items if it is a list.
fn describe_response(response: &Object) -> Option<String> {
    let (prefix, object) = match response.get("items").and_then(Value::as_object) {
        Some(item) => ("a list of ", item),
        None => ("", response),
    };
    let names: Vec<_> = schema::list_fields(object)
        .map(|field| format!("`{}`", field.name))
        .collect();
    if names.is_empty() {
        return None;
    }
    Some(format!("Returns {prefix}{}.", names.join(", ")))
}

/// Formats a section with the description of `schema`, then `notes`, then a table of its fields.
fn format_entry(name: &str, schema: &Object, notes: &str) -> String {
    let description = format!("{} {notes}", schema::get_description(schema));
    let mut text = format!("### {name}\n\n{}\n\n", description.trim());
    let rows: String = schema::list_fields(schema).map(format_field_row).collect();
    if !rows.is_empty() {
        text += &format!("| Field | Type | |\n|---|---|---|\n{rows}\n");
    }
    text
}

fn format_field_row(field: schema::Field) -> String {
    let optional = if field.required { "" } else { ", optional" };
    format!(
        "| `{}` | {}{optional} | {} |\n",
        field.name,
        field.json_type(),
        escape_cell(field.description())
    )
}

fn format_errors_page() -> String {
    let mut text = "# Error codes\n\n`ara why CODE` prints the same.\n\n\
                    | Code | Meaning | Why | Fix |\n|---|---|---|---|\n"
        .to_owned();
    for code in Code::ALL {
        text += &format!(
            "| {code} | {} | {} | {}. |\n",
            code.title(),
            escape_cell(code.explanation()),
            escape_cell(&code.default_hint().to_string())
        );
    }
    text
}

fn escape_cell(text: &str) -> String {
    text.replace('|', "\\|")
}
