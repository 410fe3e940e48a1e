//! `ara query`.

use ara_proto::command::process::{ProcessOutput, ProcessStatus};
use ara_proto::command::{self, QueryResult, file};
use ara_proto::method::{Method, work};
use ara_proto::{BranchId, Code, Result, ResultExt};
use base64::prelude::{BASE64_STANDARD, Engine};
use clap::Args;
use serde_json::Value;

use super::catalog::{build_argument_schema, format_command_catalog};
use super::client::{Route, SessionClient};
use crate::context::Context;
use crate::output::{
    CYAN, GREEN, Output, escape_control, escape_line, format_json, format_table, paint,
};
use crate::params::Params;

#[derive(Args)]
#[command(after_help = format_command_catalog("Queries", command::Query::SPECS))]
pub struct Query {
    /// Such as `file.read` or `file.search`
    query: String,
    #[command(flatten)]
    params: Params,
    /// Read this branch of the session
    #[arg(long)]
    branch: Option<BranchId>,
}

impl Query {
    pub async fn run(self, context: &Context) -> Result<()> {
        let schema = build_argument_schema(&self.query, command::Query::SPECS);
        let args = Value::from(self.params.read_object(&schema)?);
        let query = command::Query::parse(&self.query, args.clone())?;
        let params = work::Query {
            query: self.query,
            args,
            branch: self.branch,
            raw: false,
        };
        let json = SessionClient::new(context, Route::Hub)?
            .call_raw(work::Query::NAME, params)
            .await?;
        let output = context.output;
        if output.json {
            output.print_json(&json);
            return Ok(());
        }
        match query.parse_result(&json)? {
            QueryResult::FileRead(result) => print_file(output, result)?,
            QueryResult::FileList(result) => print_listing(output, &result),
            QueryResult::FileSearch(result) => print_matches(output, &result),
            QueryResult::ProcessRead(result) => print_process_output(output, &result),
            QueryResult::ProcessList(result) => {
                let columns = ["id", "status", "exitCode", "startedAt", "command"];
                output.print(format_table(
                    &result.processes,
                    &columns,
                    "This session has no processes.",
                ));
            }
            result => output.print(format_json(&result)),
        }
        Ok(())
    }
}

/// Tells the user which `parameter` and `value` continue a truncated result.
fn print_continuation(output: Output, parameter: &str, value: impl std::fmt::Display) {
    output.eprint(format!(
        "There is more: add `-p {parameter}={}`.",
        escape_line(value)
    ));
}

fn print_file(output: Output, result: file::ReadResult) -> Result<()> {
    let bytes = match result.content {
        Some(text) => text.into_bytes(),
        None => BASE64_STANDARD
            .decode(result.base64.unwrap_or_default())
            .with_code(Code::Internal, "invalid base64")?,
    };
    output.write_raw(std::io::stdout(), &bytes);
    if let Some(line) = result.next_line {
        print_continuation(output, "line", line);
    } else if let Some(offset) = result.next {
        print_continuation(output, "offset", offset);
    }
    Ok(())
}

fn print_listing(output: Output, result: &file::ListResult) {
    let mut text = String::new();
    for entry in &result.files {
        text += &escape_line(&entry.path);
        if entry.kind == file::EntryKind::Directory {
            text.push('/');
        }
        text.push('\n');
    }
    output.print(text);
    if let Some(cursor) = &result.cursor {
        print_continuation(output, "cursor", cursor);
    }
}

fn print_matches(output: Output, result: &file::SearchResult) {
    let mut text = String::new();
    for found in &result.matches {
        let separator = if found.context { '-' } else { ':' };
        text += &format!(
            "{}{separator}{}{separator}{}\n",
            paint(CYAN, escape_line(&found.path)),
            paint(GREEN, found.line),
            escape_control(&found.text)
        );
    }
    output.print(text);
    if let Some(cursor) = &result.cursor {
        print_continuation(output, "cursor", cursor);
    } else if let Some(note) = &result.note {
        output.eprint(escape_line(note) + ".");
    }
}

fn print_process_output(output: Output, result: &ProcessOutput) {
    output.write_raw(std::io::stdout(), result.stdout.as_bytes());
    output.write_raw(std::io::stderr(), result.stderr.as_bytes());
    if result.more {
        return print_continuation(output, "cursor", &result.cursor);
    }
    output.eprint(match (result.status, result.exit_code) {
        (ProcessStatus::Running, _) => {
            format!(
                "It is still running. For what it prints next, add `-p cursor={}`.",
                escape_line(&result.cursor)
            )
        }
        (ProcessStatus::Exited, Some(code)) => format!("It exited with {code}."),
        (status, _) => format!("Its status is `{status}`."),
    });
}
