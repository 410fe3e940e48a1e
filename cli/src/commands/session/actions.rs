//! `ara session ACTION`.

use std::convert::Infallible;
use std::time::Duration;

use ara_proto::decode::decode_call;
use ara_proto::format::pluralize;
use ara_proto::method::session::{
    self, Approval, ApprovalState, Begin, BeginResponse, GetStatus, StatusResponse, WhoResponse,
};
use ara_proto::method::{self, Method, MethodSpec, SessionCall, SessionSelector, work};
use ara_proto::schema::{self, Object};
use ara_proto::tools::list_all_actions;
use ara_proto::{Code, Error, Result, SessionId};
use clap::Args;
use serde_json::{Value, json};

use super::catalog::format_catalog;
use super::client::{Route, SessionClient};
use super::review::{DiffStyle, print_session_diff};
use super::undo::{PathFilterArgs, UndoArgs, call_undo_method, print_undo_response};
use crate::context::Context;
use crate::output::{
    BOLD, DIM, YELLOW, changes, escape_control, escape_line, format_diagnostic, format_json,
    format_table, paint,
};
use crate::params::Params;

const PROGRESS_POLL_INTERVAL: Duration = Duration::from_millis(300);

#[derive(Args)]
#[command(after_help = format_action_catalog())]
pub struct Session {
    /// Such as `begin`, `list`, `diff`, `rollback` or `end`
    action: String,
    /// The session, as `--session` names it
    #[arg(value_name = "SESSION")]
    handle: Option<SessionId>,
    #[command(flatten)]
    params: Params,
    #[command(flatten)]
    undo_args: UndoArgs,
    /// For `diff`, `submit` and `discard`: a branch of the session
    #[arg(long)]
    branch: Option<String>,
    #[command(flatten)]
    path_filter: PathFilterArgs,
    /// For `diff` and the actions that undo: use this machine's journal directly, with no Hub
    #[arg(long)]
    offline: bool,
}

fn format_action_catalog() -> String {
    let entries = list_all_actions().map(|(action, spec)| (action, (spec.params_schema)()));
    format_catalog("Actions", entries)
}

impl Session {
    pub async fn run(self, context: &Context) -> Result<()> {
        let spec = method::get_spec(&format!("session.{}", self.action))
            .map_err(|error| error.with_hint("See `ara session --help`"))?;
        let route = Route::from_offline_flag(self.offline);
        let mut params = self.into_params(context, spec)?;
        match spec.name {
            Begin::NAME => return begin_session(context, spec, params).await,
            session::List::NAME => return list_sessions(context, spec, params).await,
            session::Grant::NAME => context.require_person()?,
            _ => {}
        }
        let client =
            SessionClient::with_selector(context, route, SessionSelector::take(&mut params)?)?;
        run_action(&client, spec.name, params).await
    }

    /// Merges `-p`, `--args` and the dedicated options into the parameters of the method `spec`.
    fn into_params(self, context: &Context, spec: &MethodSpec) -> Result<Object> {
        let schema = (spec.params_schema)();
        let mut params = self.params.read_object(&schema)?;
        params.extend(self.undo_args.into_params());
        params.extend(self.path_filter.into_params(context)?);
        if let Some(handle) = self.handle {
            params.insert("session".to_owned(), json!(handle));
        }
        if let Some(branch) = self.branch {
            params.insert("branch".to_owned(), branch.into());
        }
        if let Some(why) = self.params.why
            && schema::list_fields(&schema).any(|field| field.name == "why")
        {
            params.insert("why".to_owned(), why.into());
        }
        Ok(params)
    }
}

async fn begin_session(context: &Context, spec: &MethodSpec, params: Object) -> Result<()> {
    let mut begin: Begin = decode_call(spec.name, params.into(), spec.params_schema)?;
    let defaults = context.build_begin_params(begin.project)?;
    begin.project = defaults.project;
    begin.author = begin.author.or(defaults.author);
    context.call_and_print(&begin, format_begin_response).await
}

async fn list_sessions(context: &Context, spec: &MethodSpec, mut params: Object) -> Result<()> {
    params.shift_remove("session");
    params
        .entry("project")
        .or_insert(json!(context.options.project));
    let filter: session::List = decode_call(spec.name, params.into(), spec.params_schema)?;
    let columns = [
        "id",
        "author",
        "project",
        "deviceName",
        "state",
        "activeAt",
        "label",
        "progress",
    ];
    let empty_message = "No sessions. `-p ended=true` lists those that have ended.";
    context
        .call_and_print_table(&filter, &columns, empty_message)
        .await
}

/// Calls the session method `name`, and prints its response.
async fn run_action(client: &SessionClient<'_>, name: &str, params: Object) -> Result<()> {
    use SessionCall::*;
    let call = SessionCall::parse(name, params.clone().into())?;
    // In an ephemeral session, any other action would silently have no effect.
    let allows_ephemeral_session =
        matches!(call, Who(_) | Status(_) | Undo(_) | Redo(_) | Revert(_));
    if client.selector.session.is_none() && !allows_ephemeral_session {
        return Err(
            Error::new(Code::NoSession, format!("`{name}` needs a session"))
                .with_hint("Pass `--session`, or set ARA_SESSION; `ara session list` shows yours"),
        );
    }
    let output = client.context.output;
    match call {
        Diff(args) => print_session_diff(client, args, DiffStyle::Contents).await?,
        Rollback(_) | Submit(_) | Revert(_) | Undo(_) | Redo(_) => {
            let response = call_undo_method(client, name, &params).await?;
            print_undo_response(output, &response, &params);
        }
        Move(args) => move_session(client, args).await?,
        End(args) => end_session(client, args).await?,
        Status(args) => output.print_result(&client.call(args).await?, format_status),
        Who(args) => output.print_result(&client.call(args).await?, format_participants),
        Claim(args) => output.print_result(&client.call(args).await?, format_claims),
        Release(args) => output.print_result(&client.call(args).await?, format_claims),
        Request(args) => output.print_result(&client.call(args).await?, format_approval),
        Checkpoint(args) => output.print_result(&client.call(args).await?, |checkpoint| {
            format_checkpoint(client, checkpoint)
        }),
        Branch(args) => output.print_result(&client.call(args).await?, |branch| {
            format_new_branch(client, branch)
        }),
        Discard(args) => output.print_result(&client.call(args).await?, |discarded| {
            format!("Discarded {}.", discarded.branch)
        }),
        Grant(args) => output.print_result(&client.call(args).await?, |session| {
            format!("The session has {}.", session.granted)
        }),
        _ => {
            let response: Value = serde_json::from_slice(&client.call_raw(name, params).await?)?;
            output.print_result(&response, format_json);
        }
    }
    Ok(())
}

async fn end_session(client: &SessionClient<'_>, params: session::End) -> Result<()> {
    if client.context.output.is_interactive() {
        confirm_loss_of_branches(client).await?;
    }
    client
        .context
        .output
        .print_result(&client.call(params).await?, |response| {
            let mut text = "Ended. What it changed in the project stays.".to_owned();
            if let Some(machine) = &response.machine {
                text += &format!(
                    " Its machine is {}: {}.",
                    machine.state,
                    escape_line(&machine.reason)
                );
            }
            text
        });
    Ok(())
}

/// Asks before ending a cloud session deletes unsubmitted changes in its branches.
async fn confirm_loss_of_branches(client: &SessionClient<'_>) -> Result<()> {
    let output = client.context.output;
    // A session can be ended while its target is offline, and its branches are then unknown.
    let Ok(status) = client.call(GetStatus::default()).await else {
        return Ok(());
    };
    // The Hub delivers each notice only once.
    output.eprint(changes::format_notices(&status.notices));
    let timeline = status.timeline;
    let is_in_cloud = status.info.target.as_deref() == Some(session::CLOUD);
    if !is_in_cloud || timeline.branches.is_empty() || timeline.unsaved.is_empty() {
        return Ok(());
    }
    output.eprint(format!(
        "Unsubmitted changes are deleted with its branches: {}",
        escape_line(timeline.unsaved.join(", "))
    ));
    let reply = output.prompt("End it? [y/N]").await;
    if reply.is_some_and(|reply| !reply.starts_with(['y', 'Y'])) {
        return Err(Error::new(Code::Cancelled, "the session was not ended")
            .with_hint("Merge a branch with `ara session submit --branch BRANCH`"));
    }
    Ok(())
}

/// Returns the Hub's record of the session `id`, without contacting its target.
pub async fn find_session(context: &Context, id: &SessionId) -> Result<Option<session::Session>> {
    let sessions = context
        .call(&session::List {
            project: None,
            ended: true,
        })
        .await?;
    Ok(sessions.into_iter().find(|session| session.id == *id))
}

async fn move_session(client: &SessionClient<'_>, params: session::Move) -> Result<()> {
    let target = escape_line(&params.target);
    let response = tokio::select! {
        response = client.call(params) => response?,
        never = print_move_progress(client) => match never {},
    };
    client.context.output.print_result(&response, |response| {
        match response.changes.len() + response.more_changes {
            _ if !response.done => {
                "Still moving. `ara session list` shows its progress.".to_owned()
            }
            0 => format!("The session is now on {target}."),
            count => format!(
                "The session is now on {target}, and {} merged in.",
                pluralize(count, "change")
            ),
        }
    });
    Ok(())
}

/// Prints each new progress message of the client's session, until the future is dropped.
async fn print_move_progress(client: &SessionClient<'_>) -> Infallible {
    let mut last_progress = None;
    loop {
        tokio::time::sleep(PROGRESS_POLL_INTERVAL).await;
        if let Some(id) = &client.selector.session
            && let Ok(Some(session)) = find_session(client.context, id).await
            && let Some(progress) = session.progress
            && last_progress.as_ref() != Some(&progress)
        {
            client
                .context
                .output
                .eprint(paint(DIM, escape_line(&progress)));
            last_progress = Some(progress);
        }
    }
}

fn format_begin_response(response: &BeginResponse) -> String {
    let mut text = String::new();
    for warning in &response.warnings {
        text += &(format_diagnostic(YELLOW, "warning", warning) + "\n");
    }
    let session = &response.session;
    text + &format!(
        "Began {session} as {}, with {}.\n\
         To run this shell's commands in it: export ARA_SESSION={session}",
        escape_line(&response.author),
        response.granted
    )
}

fn format_checkpoint(client: &SessionClient<'_>, checkpoint: &work::Checkpoint) -> String {
    let work::Checkpoint { id, revision, .. } = checkpoint;
    let rollback = client.format_command_line("session rollback");
    format!("Checkpoint {id}, at revision {revision}.\nTo return to it: {rollback} -p to={id}")
}

fn format_new_branch(client: &SessionClient<'_>, work::Branch { branch }: &work::Branch) -> String {
    let submit = client.format_command_line("session submit");
    format!(
        "Opened {branch}. Pass it as `--branch` to work in it.\n\
         To merge it: {submit} --branch {branch}"
    )
}

fn format_participants(response: &WhoResponse) -> String {
    escape_control(&response.summary) + "\n" + &changes::format_notices(&response.notices)
}

fn format_claims(response: &session::Claims) -> String {
    format_table(
        &response.claims,
        &["target", "expiresAt"],
        "This session claims nothing.",
    )
}

fn format_approval(
    Approval {
        id, scopes, state, ..
    }: &Approval,
) -> String {
    match state {
        ApprovalState::Pending => format!(
            "Asked for {scopes}. The device's owner decides with `ara approve {id}`.\n\
             Repeat this, with `-p wait=40`, to get the decision."
        ),
        ApprovalState::Granted => format!("The session has {scopes}."),
        ApprovalState::Denied => format!("The session was denied {scopes}."),
    }
}

fn format_status(status: &StatusResponse) -> String {
    let StatusResponse { info, timeline, .. } = status;
    let mut text = format!(
        "{} {} in {} on {}, at revision {}\nScopes: {} (approved by {})\n",
        paint(BOLD, &info.id),
        escape_line(&info.author),
        escape_line(info.project.as_deref().unwrap_or("no project yet")),
        escape_line(info.device_name.as_deref().unwrap_or("no target yet")),
        timeline.revision,
        info.granted,
        escape_line(&info.approved_by),
    );
    let requested_scopes = status.requests.iter().map(|request| &request.scopes);
    text += &format_labeled_list("Waiting for `ara approve`", requested_scopes);
    text += &format_labeled_list("Branches", &timeline.branches);
    text += &format_labeled_list("Unsaved", &timeline.unsaved);
    text += &format_labeled_list("Outside history", &timeline.outside_history);
    let turn_columns = ["checkpoint", "at", "state", "changed", "undone", "why"];
    let manual_checkpoints: Vec<_> = timeline
        .checkpoints
        .iter()
        .filter(|checkpoint| !checkpoint.auto)
        .collect();
    text + &format!(
        "\n{}\n{}{}",
        format_table(&timeline.turns, &turn_columns, "No turns yet."),
        format_table(&manual_checkpoints, &["id", "revision", "label"], ""),
        changes::format_notices(&status.notices),
    )
}

/// Formats the line `LABEL: a, b`, or nothing if there are no `items`.
fn format_labeled_list(label: &str, items: impl IntoIterator<Item = impl ToString>) -> String {
    let items: Vec<_> = items.into_iter().map(|item| item.to_string()).collect();
    if items.is_empty() {
        return String::new();
    }
    format!("{label}: {}\n", escape_line(items.join(", ")))
}
