//! `ara do` and `ara apply`: one turn.

use ara_proto::change::Revision;
use ara_proto::command::process::{self, ProcessResult, ProcessStatus};
use ara_proto::command::{Command, CommandResult};
use ara_proto::decode::decode_call;
use ara_proto::hands::TurnRequest;
use ara_proto::method::session::{End, Interrupt};
use ara_proto::method::work::{self, ApplyResponse, CommandCall};
use ara_proto::method::{Method, SessionSelector};
use ara_proto::schema::build_input_schema;
use ara_proto::{BranchId, Code, Result, ResultExt};
use clap::Args;

use super::catalog::{build_argument_schema, format_command_catalog};
use super::client::{Route, SessionClient};
use super::streamer::{OutputStreamer, list_process_results};
use crate::context::Context;
use crate::output::{DIM, YELLOW, changes, escape_control, escape_line, format_json, paint};
use crate::params::Params;

/// The exit status that `timeout(1)` uses.
const EXIT_TIMEOUT: u8 = 124;

#[derive(Args)]
#[command(after_help = format_command_catalog("Commands", Command::SPECS))]
pub struct Do {
    /// Such as `file.edit` or `shell.run`
    command: String,
    #[command(flatten)]
    params: Params,
    /// Work in this branch of the session
    #[arg(long)]
    branch: Option<BranchId>,
    /// Fail if a path that it writes has changed since this revision
    #[arg(long, value_name = "REVISION")]
    if_revision: Option<Revision>,
    /// For `shell.run`: a program and its arguments, in place of `-p command=…`
    #[arg(last = true, value_name = "PROGRAM")]
    argv: Vec<String>,
}

#[derive(Args)]
#[command(
    after_help = r#"Example: ara apply --args '{"commands": [{"cmd": "file.delete", "args": {"path": "old.txt"}}]}'"#
)]
pub struct Apply {
    #[command(flatten)]
    params: Params,
}

impl Do {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut args = self
            .params
            .read_object(&build_argument_schema(&self.command, Command::SPECS))?;
        if !self.argv.is_empty() {
            let command_line = shlex::try_join(self.argv.iter().map(String::as_str))
                .with_code(Code::BadArguments, "cannot quote the command")?;
            args.insert("command".to_owned(), command_line.into());
        }
        // The result of `process.kill` has the status of the killed process, not its own.
        let has_own_status = !self.command.starts_with("process.");
        let apply = work::Apply {
            commands: vec![CommandCall {
                cmd: self.command,
                args: args.into(),
            }],
            why: self.params.why,
            branch: self.branch,
            if_revision: self.if_revision,
            ..Default::default()
        };
        let response = run_and_print_turn(SessionClient::new(context, Route::Hub)?, apply).await?;
        if has_own_status && let Some(result) = list_process_results(&response).next() {
            context.exit_status.set(get_exit_status(result));
        }
        Ok(())
    }
}

impl Apply {
    pub async fn run(self, context: &Context) -> Result<()> {
        let build_schema = build_input_schema::<work::Apply>;
        let mut params = self.params.read_object(&build_schema())?;
        let client =
            SessionClient::with_selector(context, Route::Hub, SessionSelector::take(&mut params)?)?;
        let mut apply: work::Apply = decode_call(work::Apply::NAME, params.into(), build_schema)?;
        apply.why = self.params.why.or(apply.why);
        run_and_print_turn(client, apply).await?;
        Ok(())
    }
}

fn get_exit_status(result: &ProcessResult) -> u8 {
    match result.status {
        ProcessStatus::Running => 0,
        ProcessStatus::Timeout => EXIT_TIMEOUT,
        _ => result
            .exit_code
            .and_then(|code| code.try_into().ok())
            .unwrap_or(1),
    }
}

async fn run_and_print_turn(
    mut client: SessionClient<'_>,
    apply: work::Apply,
) -> Result<ApplyResponse> {
    let context = client.context;
    let commands = TurnRequest::try_from(apply.clone())?.commands;
    let response;
    if commands.iter().any(Command::spawns_process) {
        response = run_streaming_turn(&mut client, apply).await?;
        // Standard output belongs to the command.
        context.output.eprint(format_summary(&client, &response));
    } else {
        response = context.run_until_interrupted(client.call(apply)).await?;
        context.output.print(format_summary(&client, &response));
    }
    context.output.print_if_json(&response);
    Ok(response)
}

/// Runs a turn that starts a process, and stops that process on Ctrl-C.
async fn run_streaming_turn(
    client: &mut SessionClient<'_>,
    mut apply: work::Apply,
) -> Result<ApplyResponse> {
    let context = client.context;
    // Streaming takes several calls, and an ephemeral session would end with the first.
    let owns_session = client.selector.ephemeral.is_some();
    if let Some(begin) = client.selector.ephemeral.take() {
        apply.ends_session = true;
        client.selector.session = Some(context.call(&begin).await?.session);
    }
    let result = context
        .run_until_interrupted(OutputStreamer::new(client).run_turn(apply))
        .await;
    let was_interrupted = result
        .as_ref()
        .is_err_and(|error| error.code == Code::Cancelled);
    // A failure to clean up must not hide the turn's own result.
    if owns_session {
        let _ = client
            .call(End {
                brief: !was_interrupted,
            })
            .await;
    } else if was_interrupted {
        let _ = client.call(Interrupt {}).await;
    }
    result
}

fn format_summary(client: &SessionClient<'_>, response: &ApplyResponse) -> String {
    let mut text = String::new();
    for result in &response.results {
        match result {
            CommandResult::Process(result) => text += &format_process_result(client, result),
            CommandResult::ProcessWrite(process::WriteResult {
                output: Some(reply),
                ..
            }) => {
                text += &escape_control(&reply.stdout);
                text += &escape_control(&reply.stderr);
            }
            CommandResult::Skipped => text += &format_status(ProcessStatus::Skipped),
            CommandResult::Entity(_) | CommandResult::EntityDelete(_) => {
                text += &(format_json(result) + "\n")
            }
            _ => {}
        }
    }
    text += &changes::format_summary(&response.changes, response.more_changes);
    text += &changes::format_unrecorded(&response.unrecorded);
    text += &changes::format_notices(&response.notices);
    if let Some(transaction) = &response.transaction {
        text += &paint(
            DIM,
            format!("Recorded as {transaction}, revision {}.", response.revision),
        );
    }
    text
}

fn format_process_result(client: &SessionClient<'_>, result: &ProcessResult) -> String {
    let mut text = String::new();
    if let Some(note) = &result.note {
        text += &format!("{}.\n", escape_line(note));
    }
    for denial in &result.denials {
        let mut hint = escape_line(&denial.fix);
        // The hint of a denial that has a scope ends with the advice to request it.
        if let Some(scope) = &denial.scope {
            hint += &format!(
                " with `{} -p scopes={scope}`",
                client.format_command_line("session request")
            );
        }
        text += &format!(
            "{} {}: {hint}\n",
            paint(YELLOW, "denied"),
            escape_line(&denial.what)
        );
    }
    match (result.status, &result.process) {
        (ProcessStatus::Exited, _) => {}
        (ProcessStatus::Running, Some(process)) => {
            let command_line = client.format_command_line("query process.read");
            text += &format!("Running. Read it with `{command_line} -p process={process}`.\n");
        }
        (status, _) => text += &format_status(status),
    }
    text
}

fn format_status(status: ProcessStatus) -> String {
    paint(YELLOW, format!("The command's status is `{status}`.")) + "\n"
}
