//! `ara claude` and `ara codex`: run the user's own agent in a session.

use std::ffi::OsString;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::ExitStatus;
use std::sync::Arc;

use ara_adapters::{AgentSession, LaunchOptions, claude, codex};
use ara_client::Client;
use ara_device_agent::{Settings, check_project_directory, get_executable_path};
use ara_proto::change::Changes;
use ara_proto::device::RegisteredProject;
use ara_proto::method::session::{Begin, CLOUD, End, GetStatus, Move};
use ara_proto::method::work::Diff;
use ara_proto::{Code, Error, Result, SessionId};
use clap::Args;
use serde_json::json;

use super::project::update_settings;
use super::up::take_first_snapshot;
use crate::context::Context;
use crate::environment::has_hub_variable;
use crate::local::{LocalServices, StartMode, uses_remote_hub};
use crate::output::changes::{format_summary, format_unrecorded};
use crate::output::{BOLD, paint};

/// A process that a signal ended has this exit status, plus the signal's number.
const SIGNAL_EXIT_BASE: i32 = 128;

#[derive(Args)]
pub struct ClientArgs {
    /// The new session's scopes. Default: all that policy allows agents
    #[arg(long, value_delimiter = ',', conflicts_with = "session")]
    scopes: Option<Vec<String>>,
    /// The client's own arguments
    #[arg(last = true, value_name = "ARGS")]
    arguments: Vec<OsString>,
}

#[derive(Args)]
pub struct CodexArgs {
    /// Work in the copy on this target: a device's name or id, or `cloud`. Default: this machine
    #[arg(long)]
    target: Option<String>,
    #[command(flatten)]
    client: ClientArgs,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ClientKind {
    ClaudeCode,
    Codex,
}

impl ClientKind {
    fn get_author_name(self) -> &'static str {
        match self {
            Self::ClaudeCode => "claude-code",
            Self::Codex => "codex",
        }
    }

    fn get_resume_command(self) -> &'static str {
        match self {
            Self::ClaudeCode => "ara claude -- --continue",
            Self::Codex => "ara codex -- resume --last",
        }
    }
}

impl CodexArgs {
    pub async fn run(self, context: &Context) -> Result<()> {
        self.client
            .run(context, ClientKind::Codex, self.target)
            .await
    }
}

impl ClientArgs {
    pub async fn run_claude(self, context: &Context) -> Result<()> {
        self.run(context, ClientKind::ClaudeCode, None).await
    }

    async fn run(self, context: &Context, kind: ClientKind, target: Option<String>) -> Result<()> {
        let (client, project) = connect_project(context).await?;
        let device = Settings::load(&context.home)?.device.to_string();
        if target.is_none() {
            take_first_snapshot(context, &client, &project).await?;
        }
        let existing_id = context.options.resolve_session()?;
        let id = match existing_id.clone() {
            Some(id) => id,
            None => {
                let begin = Begin {
                    client: kind.get_author_name().to_owned(),
                    author: context.get_explicit_author()?,
                    scopes: self.scopes,
                    project: Some(get_project_handle(&project, target.as_deref())),
                    target: Some(target.clone().unwrap_or_else(|| device.clone())),
                    brief: true,
                    ..Begin::default()
                };
                begin_session(context, &client, &begin).await?
            }
        };
        let session = Arc::new(AgentSession::new(client, id, PathBuf::from(&project.path)));
        if existing_id.is_some() {
            check_session(&session, &project, kind, &device).await?;
            if let Some(target) = target {
                session.call(Move { target, wait: None }).await?;
            }
        }
        let outcome = run_client(context, kind, session.clone(), self.arguments).await;
        if outcome.is_ok() {
            report_changes(context, &session).await;
            if context.output.is_interactive() {
                // The client prints its own command, which would resume without Ara.
                context
                    .output
                    .eprint(format!("Resume:    {}", kind.get_resume_command()));
            }
        }
        if existing_id.is_none()
            && let Err(error) = end_session(context, &session, &device).await
        {
            context.output.print_warning(&error);
        }
        context.exit_status.set(convert_exit_status(outcome?));
        Ok(())
    }
}

/// Starts the local services unless another Hub is configured, and registers the current directory.
async fn connect_project(context: &Context) -> Result<(Client, RegisteredProject)> {
    let home = &context.home;
    home.create_directory("")?;
    let directory = check_project_directory(home, ".".as_ref())?;
    if !has_hub_variable() && !uses_remote_hub(home)? {
        let mut services = LocalServices::new(home, None);
        services
            .start(Some(&directory), StartMode::Automatic)
            .await?;
    }
    let project = match Settings::load(home)?.find_project_at(&directory) {
        Some(project) => project.clone(),
        None => {
            update_settings(context, |settings| {
                settings.add_project(home, &directory, None)
            })
            .await?
        }
    };
    if let Some(name) = &context.options.project
        && *name != project.name
    {
        let message = format!("the client runs in the current directory, which is not in `{name}`");
        return Err(Error::new(Code::BadArguments, message).with_hint("Omit `--project`"));
    }
    Ok((context.get_client()?.clone(), project))
}

/// Returns the id of `project`. Another device has its own project of the same name instead.
fn get_project_handle(project: &RegisteredProject, target: Option<&str>) -> String {
    match target {
        None | Some(CLOUD) => project.id.to_string(),
        Some(_) => project.name.clone(),
    }
}

async fn begin_session(context: &Context, client: &Client, begin: &Begin) -> Result<SessionId> {
    let response = client.clone().for_agent().call(begin).await?;
    if begin.scopes.is_some() {
        for warning in &response.warnings {
            context.output.print_warning(warning);
        }
    }
    Ok(response.session)
}

/// Checks that a client in `project`, on `device`, can work in the session that `--session` names.
async fn check_session(
    session: &AgentSession,
    project: &RegisteredProject,
    kind: ClientKind,
    device: &str,
) -> Result<()> {
    let info = session.call(GetStatus::default()).await?.info;
    let problem = if info.project.as_ref() != Some(&project.name) {
        "is not in the current directory's project"
    } else if kind == ClientKind::ClaudeCode && info.target.as_deref() != Some(device) {
        // Claude Code validates an edit against the files on this machine.
        "is not on this machine, which Claude Code needs"
    } else {
        return Ok(());
    };
    Err(Error::new(
        Code::BadArguments,
        format!("session `{}` {problem}", info.id),
    )
    .with_hint("Omit `--session`"))
}

async fn run_client(
    context: &Context,
    kind: ClientKind,
    session: Arc<AgentSession>,
    arguments: Vec<OsString>,
) -> Result<ExitStatus> {
    let options = LaunchOptions {
        arguments,
        private_directory: context.home.create_directory("run")?,
        executable: get_executable_path()?,
    };
    let launch = match kind {
        ClientKind::ClaudeCode => claude::prepare_launch(session, options).await?,
        ClientKind::Codex => codex::prepare_launch(session, options).await?,
    };
    launch.run_client().await
}

/// Prints what the session changed. Standard output is the client's, so text goes to standard error.
async fn report_changes(context: &Context, session: &AgentSession) {
    let id = session.id();
    match session.call(Diff::default()).await {
        Ok(changes) => {
            context.output.eprint(format_report(id, &changes));
            let paths: Vec<_> = changes.changes.iter().map(|change| &change.path).collect();
            let result = json!({"session": id, "paths": paths, "total": changes.total});
            context.output.print_if_json(&result);
        }
        Err(error) => {
            let hint = format!("Once Ara is up, see the changes with `ara diff --session {id}`");
            context.output.print_warning(&error.with_hint(hint));
        }
    }
}

fn format_report(id: &SessionId, changes: &Changes) -> String {
    let unrecorded = format_unrecorded(&changes.unrecorded);
    if changes.total == 0 {
        return format!("{unrecorded}Ara: this session changed no files.");
    }
    format!(
        "\n{}\n{}{unrecorded}Review:    ara diff --session {id}\nRoll back: ara rollback --session {id}",
        paint(BOLD, "Ara recorded these changes:"),
        format_summary(
            &changes.changes,
            changes.total.saturating_sub(changes.changes.len())
        ),
    )
}

/// Ends the session, which stops its processes. One on another target stays live, so that its
/// changes can still be moved here.
async fn end_session(context: &Context, session: &AgentSession, device: &str) -> Result<()> {
    let status = session.call(GetStatus::default()).await?;
    let has_changes = status.timeline.turn_count > 0;
    if has_changes && status.info.target.as_deref() != Some(device) {
        let id = session.id();
        context.output.eprint(format!(
            "The session stays on its target. Merge it here: ara session move --session {id} -p target={device}"
        ));
        return Ok(());
    }
    session.call(End { brief: true }).await?;
    Ok(())
}

fn convert_exit_status(status: ExitStatus) -> u8 {
    let code = status
        .code()
        .or(status.signal().map(|signal| SIGNAL_EXIT_BASE + signal));
    code.and_then(|code| code.try_into().ok())
        .unwrap_or(u8::MAX)
}
