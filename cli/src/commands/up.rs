//! `ara up` and `ara down`.

use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::time::Duration;

use ara_client::Client;
use ara_device_agent::{ProcessLock, Role, Settings, check_project_directory};
use ara_proto::command::history::{Scan, ScanProgress};
use ara_proto::device::RegisteredProject;
use ara_proto::format::pluralize;
use ara_proto::method::session::Begin;
use ara_proto::method::{SessionRequest, SessionSelector, work};
use ara_proto::{Code, Result, ResultExt};
use clap::Args;
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use serde_json::json;

use super::project::format_missing_root_warnings;
use crate::context::Context;
use crate::local::{LocalServices, StartMode, shut_down};
use crate::output::{BOLD, DIM, escape_line, paint};
use crate::value_parsers::parse_listen_address;

/// How often a foreground `ara up` checks that the services are still running.
const SUPERVISION_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Args)]
pub struct Up {
    /// The project's directory. Default: the current one or, if that cannot be a project, those already registered
    dir: Option<PathBuf>,
    /// Where the Hub listens. Port 0 picks a free one. Default: where it last did, or any free port
    #[arg(long, value_name = "ADDR", value_parser = parse_listen_address)]
    listen: Option<SocketAddr>,
    /// Return once it is ready, and leave it running
    #[arg(long)]
    detach: bool,
}

impl Up {
    pub async fn run(self, context: &Context) -> Result<()> {
        let home = &context.home;
        home.create_directory("")?;
        let has_projects =
            Settings::find(home)?.is_some_and(|settings| !settings.projects.is_empty());
        let directory =
            match check_project_directory(home, self.dir.as_deref().unwrap_or(".".as_ref())) {
                Err(_) if self.dir.is_none() && has_projects => None,
                result => Some(result?),
            };
        let mut services = LocalServices::new(home, self.listen);
        let startup = start_and_report(context, &mut services, directory.as_deref());
        if let Err(error) = context.run_until_interrupted(startup).await {
            services.stop().await?;
            return Err(error);
        }
        if self.detach {
            return Ok(());
        }
        if !services.has_started_any() {
            context
                .output
                .print("\nIt was running already. `ara down` stops it.");
            return Ok(());
        }
        // If another `ara up` is in the foreground, it holds the lock and supervises.
        if let Ok(_supervisor_lock) = ProcessLock::acquire(home, Role::Up) {
            context
                .output
                .print("\nCtrl-C stops it. `ara up --detach` would leave it running.");
            supervise(context, &mut services).await;
        }
        services.stop().await
    }
}

/// Restarts services that exit, until Ctrl-C or SIGTERM.
async fn supervise(context: &Context, services: &mut LocalServices<'_>) {
    loop {
        let sleep = tokio::time::sleep(SUPERVISION_INTERVAL);
        if context.shutdown.run_until_cancelled(sleep).await.is_none() {
            return;
        }
        if let Err(error) = services.restart_exited().await {
            tracing::warn!("{error}");
        }
    }
}

async fn start_and_report(
    context: &Context,
    services: &mut LocalServices<'_>,
    directory: Option<&Path>,
) -> Result<()> {
    let (client, project) = services.start(directory, StartMode::Explicit).await?;
    let url = client.transport().config().address();
    let settings = Settings::load(&context.home)?;
    let project_count = pluralize(settings.projects.len(), "project");
    let mut text = format!("Ara is up at {url}, with {project_count}.");
    if let Some(project) = &project {
        match take_first_snapshot(context, &client, project).await {
            Ok(file_count) => text = format_welcome(url, &settings, project, file_count),
            // The other projects work, and so does an undo that frees space.
            Err(error) if matches!(error.code, Code::HistoryDamaged | Code::DiskLow) => {
                context.output.print_warning(&error);
            }
            Err(error) => return Err(error),
        }
    }
    let project_name = project.map(|project| project.name);
    let result = json!({"url": url, "device": settings.device, "project": project_name});
    context.output.print_result(&result, |_| text);
    context
        .output
        .eprint(format_missing_root_warnings(&settings));
    Ok(())
}

fn format_welcome(
    url: &str,
    settings: &Settings,
    project: &RegisteredProject,
    file_count: u64,
) -> String {
    let heading =
        "Ara is up, and a call has passed through the Hub, the agent and the verified worker.";
    let mut text = format!(
        "{}\n  Hub      {url}\n  Device   {}\n  Project  {} ({}, {})\n\n\
         Try, in the project's directory:\n",
        paint(BOLD, heading),
        escape_line(&settings.name),
        escape_line(&project.name),
        escape_line(&project.path),
        pluralize(file_count as usize, "file"),
    );
    for (command, purpose) in [
        (
            "ara do shell.run -p command='echo hi > hi.txt'",
            "run a confined command",
        ),
        ("ara diff", "see what it changed"),
        ("ara undo", "undo it"),
        ("ara claude", "run Claude Code confined; also `ara codex`"),
        ("ara mcp install", "connect another agent by MCP"),
        ("ara open", "watch and review in a browser"),
    ] {
        text += &format!("  {command:<48} {}\n", paint(DIM, format!("# {purpose}")));
    }
    text
}

/// Takes the project's first snapshot, so that no agent waits for it, and returns its file count.
/// The call also verifies the whole path to the worker.
pub async fn take_first_snapshot(
    context: &Context,
    client: &Client,
    project: &RegisteredProject,
) -> Result<u64> {
    let begin = Begin {
        client: "ara up".to_owned(),
        project: Some(project.id.to_string()),
        ..Begin::default()
    };
    let selector = SessionSelector {
        ephemeral: Some(begin),
        ..SessionSelector::default()
    };
    let request = SessionRequest {
        selector: &selector,
        params: work::Query::from_typed(Scan { wait: Some(0.2) })?,
    };
    let template = "Taking the first snapshot {wide_bar} {human_pos}/{human_len}";
    let style = ProgressStyle::with_template(template)
        .with_code(Code::Internal, "invalid progress bar template")?;
    let bar = if context.output.json {
        ProgressBar::hidden()
    } else {
        ProgressBar::no_length()
    };
    let bar = bar.with_style(style).with_finish(ProgressFinish::AndClear);
    loop {
        let progress: ScanProgress = serde_json::from_value(client.call(&request).await?)?;
        if progress.done {
            return Ok(progress.files);
        }
        bar.set_length(progress.total);
        bar.set_position(progress.files);
    }
}

pub async fn run_down(context: &Context) -> Result<()> {
    // A foreground `ara up` stops first, or it would restart the others.
    let stopped = shut_down(&context.home, &[Role::Up, Role::Agent, Role::Server]).await?;
    let text = if stopped.is_empty() {
        "Nothing was running."
    } else {
        "Ara is down. Your history stays."
    };
    context
        .output
        .print_result(&json!({ "stopped": stopped }), |_| text.to_owned());
    Ok(())
}
