//! `ara doctor`: tests each step from this machine to the Hub.

use std::path::Path;
use std::time::Duration;

use ara_client::{ConnectionConfig, Transport};
use ara_device_agent::{AgentState, AgentStatus, Device, Settings, service};
use ara_proto::command::file;
use ara_proto::device::RegisteredProject;
use ara_proto::format::pluralize;
use ara_proto::method::admin::Me;
use ara_proto::method::fleet::ListProjects;
use ara_proto::method::session::{Begin, End};
use ara_proto::method::work::{Apply, CommandCall, Rollback};
use ara_proto::{Code, Error, Result, ResultExt, Scopes};
use serde::Serialize;
use serde_json::json;

use super::project::update_settings;
use super::session::SessionClient;
use crate::context::Context;
use crate::login::Login;
use crate::output::{GREEN, RED, escape_line, paint};

/// macOS blocks a read of a protected directory until someone answers its dialog.
const DIRECTORY_READ_TIMEOUT: Duration = Duration::from_secs(10);

#[derive(Serialize)]
struct Check {
    id: String,
    ok: bool,
    detail: String,
    #[serde(rename = "fix")]
    hint: Option<String>,
}

struct Report<'a> {
    context: &'a Context,
    checks: Vec<Check>,
}

impl Report<'_> {
    /// Records and prints the check `id`. Returns whether it passed.
    fn record(&mut self, id: &str, result: Result<String>) -> bool {
        let ok = result.is_ok();
        let (detail, hint) = match result {
            Ok(detail) => (detail, None),
            Err(error) => (error.message, Some(error.hint.to_string())),
        };
        let output = self.context.output;
        let label = if ok {
            paint(GREEN, "ok  ")
        } else {
            paint(RED, "FAIL")
        };
        output.print(format!("{label} {id:<8} {}", escape_line(&detail)));
        if let Some(hint) = &hint {
            output.print(format!("{:14}fix: {}", "", escape_line(hint)));
        }
        self.checks.push(Check {
            id: id.to_owned(),
            ok,
            detail,
            hint,
        });
        ok
    }
}

pub async fn run(context: &Context) -> Result<()> {
    let mut report = Report {
        context,
        checks: Vec::new(),
    };
    report.record("sandbox", check_sandbox());
    match (
        Settings::load(&context.home),
        Login::resolve_hub(&context.home)?,
    ) {
        (Ok(settings), _) => {
            if check_device(&mut report, &settings).await {
                check_projects(&mut report, &settings).await;
            }
        }
        (Err(error), Some(hub)) if error.code == Code::NotEnrolled => {
            if report.record("hub", check_hub(&hub).await) {
                let user = context.call(&Me {}).await;
                report.record(
                    "login",
                    user.map(|user| format!("accepted, as {}", user.name)),
                );
            }
        }
        (Err(error), _) => {
            report.record("device", Err(error));
        }
    }
    let ok = report.checks.iter().all(|check| check.ok);
    if !ok {
        context.exit_status.set(1);
    }
    context
        .output
        .print_if_json(&json!({"ok": ok, "checks": report.checks}));
    Ok(())
}

fn check_sandbox() -> Result<String> {
    let checks = ara_hands::check_sandbox();
    let failures: Vec<_> = checks
        .iter()
        .filter(|check| !check.passed)
        .map(|check| format!("{} ({})", check.name, check.detail))
        .collect();
    if !failures.is_empty() {
        return Err(Error::new(Code::SandboxUnavailable, failures.join("; "))
            .with_hint("See the manual's security page for what this system needs"));
    }
    let get_detail = |index: usize| checks.get(index).map_or("", |check| &check.detail);
    Ok(format!(
        "{}; write log {}; {} passed",
        get_detail(0),
        get_detail(1),
        pluralize(checks.len(), "check")
    ))
}

/// Checks the service, the Hub, the key and the worker. Returns whether the device accepts work.
async fn check_device(report: &mut Report<'_>, settings: &Settings) -> bool {
    let home = &report.context.home;
    let status = AgentStatus::read(home);
    let is_running = report.record("service", check_service(&status));
    if !report.record("hub", check_hub(&settings.hub).await) {
        return false;
    }
    // Reading the key in the foreground also lets the Keychain prompt about an upgraded binary.
    match Device::report_settings(home).await {
        Ok(device) => {
            let detail = format!(
                "in the {} store, and accepted by the Hub",
                settings.key_store
            );
            report.record("key", Ok(detail));
            report.record(
                "clock",
                Ok(describe_clock_skew(device.clock_skew_seconds())),
            );
        }
        Err(error) => {
            report.record("key", Err(error));
        }
    }
    is_running && report.record("worker", check_worker(status))
}

fn describe_clock_skew(seconds: i64) -> String {
    match seconds {
        0 => "agrees with the Hub's".to_owned(),
        _ => format!("{seconds} s off the Hub's, which the agent corrects for"),
    }
}

fn check_worker(status: AgentStatus) -> Result<String> {
    if status.state == AgentState::Online {
        return Ok("trusted".to_owned());
    }
    Err(status.error.unwrap_or_else(|| {
        Error::new(Code::DeviceOffline, "the agent is still connecting")
            .with_hint("Run `ara doctor` again")
    }))
}

/// Checks that the agent can read each project, and run and roll back a turn.
async fn check_projects(report: &mut Report<'_>, settings: &Settings) {
    let context = report.context;
    let skip_reason = if Login::resolve(&context.home).is_err() {
        Some("they need `ara login`")
    } else if !Scopes::for_agents()
        .subtract(&settings.scope_ceiling)
        .is_empty()
    {
        Some("this device's ceiling may not allow them")
    } else {
        None
    };
    if let Some(reason) = skip_reason {
        report.record(
            "turn",
            Ok(format!(
                "directories and a trial turn were not tried: {reason}"
            )),
        );
        return;
    }
    if !report.record("login", check_login(context, settings).await) {
        return;
    }
    for project in &settings.projects {
        report.record(
            "folder",
            context
                .run_until_interrupted(check_directory(context, project))
                .await,
        );
    }
    report.record("turn", check_turn(context).await);
}

/// Checks that the login's user owns this device's projects.
async fn check_login(context: &Context, settings: &Settings) -> Result<String> {
    let hub_projects = context.call(&ListProjects {}).await?;
    let is_listed =
        |local: &RegisteredProject| hub_projects.iter().any(|project| project.id == local.id);
    if settings.projects.iter().all(is_listed) {
        return Ok("accepted by the Hub".to_owned());
    }
    let hint = format!(
        "Run `ara login {}` as the device's owner",
        settings.hub.address()
    );
    Err(Error::new(
        Code::NotSignedIn,
        "the login is for another Hub or user than this device's",
    )
    .with_hint(hint))
}

fn check_service(status: &AgentStatus) -> Result<String> {
    let manager = service::get_manager()?;
    let is_installed = manager.is_installed();
    if let Some(pid) = status.pid {
        let autostart = if is_installed {
            ", and starts at login"
        } else {
            "; `ara agent install` would start it at login"
        };
        return Ok(format!("the agent runs as process {pid}{autostart}"));
    }
    let is_macos = cfg!(target_os = "macos");
    let hint = if !is_installed && is_macos {
        "Run `brew services start ara`, `ara agent install` or `ara up`"
    } else if !is_installed {
        "Run `ara agent install` or `ara up`"
    } else if manager.is_loaded() {
        "It keeps stopping: see the logs directory in Ara's home"
    } else if is_macos {
        "Switch `ara` on under System Settings > General > Login Items, or install it again"
    } else {
        "Run `ara agent install` again"
    };
    Err(Error::new(Code::DeviceOffline, "the agent is not running").with_hint(hint))
}

async fn check_hub(hub: &ConnectionConfig) -> Result<String> {
    Transport::new(hub.clone())?.check_ready().await?;
    Ok(format!("{} responds", hub.address()))
}

async fn begin_session<'a>(
    context: &'a Context,
    project: &RegisteredProject,
) -> Result<SessionClient<'a>> {
    let params = Begin {
        client: "doctor".to_owned(),
        project: Some(project.id.to_string()),
        brief: true,
        ..Begin::default()
    };
    let session = context.call(&params).await?.session;
    Ok(SessionClient::for_session(context, session))
}

/// Lists the project through the agent, since macOS grants access to it and not to this terminal.
async fn check_directory(context: &Context, project: &RegisteredProject) -> Result<String> {
    let client = begin_session(context, project).await?;
    let query = client.query::<file::ListResult>(file::List {
        limit: Some(1),
        ..Default::default()
    });
    let result = tokio::time::timeout(DIRECTORY_READ_TIMEOUT, query).await;
    client.call(End { brief: true }).await?;
    let Ok(listing) = result else {
        let message = format!("the agent is blocked from reading {}", project.path);
        return Err(Error::new(Code::Io, message).with_hint(
            "Answer macOS's dialog, or keep the project outside Desktop, Documents, Downloads and \
             iCloud, as in ~/code",
        ));
    };
    listing?;
    Ok(format!("the agent can read {}", project.path))
}

/// Runs and rolls back a turn in a temporary project.
async fn check_turn(context: &Context) -> Result<String> {
    let home = &context.home;
    let directory = tempfile::Builder::new().prefix("ara-doctor-").tempdir()?;
    let project = update_settings(context, |settings| {
        settings.add_project(home, directory.path(), None)
    })
    .await?;
    let result = context
        .run_until_interrupted(run_and_roll_back(context, &project))
        .await;
    update_settings(context, |settings| settings.remove_project(&project.name)).await?;
    let workspace = home.create_workspace(&project, &Scopes::default())?;
    for path in [workspace.state, workspace.scratch] {
        std::fs::remove_dir_all(&path)
            .with_code(Code::Io, format!("cannot remove {}", path.display()))?;
    }
    result
}

async fn run_and_roll_back(context: &Context, project: &RegisteredProject) -> Result<String> {
    let client = begin_session(context, project).await?;
    let probe_path = Path::new(&project.path).join("probe");
    let command = CommandCall {
        cmd: "shell.run".to_owned(),
        args: json!({"command": "echo ok > probe"}),
    };
    let apply = Apply {
        commands: vec![command],
        why: Some("Check this device".to_owned()),
        ..Apply::default()
    };
    let response = client.call(apply).await?;
    let was_written = probe_path.exists();
    client
        .call(Rollback {
            undo_unsure: Some(vec!["probe".to_owned()]),
            ..Rollback::default()
        })
        .await?;
    client.call(End::default()).await?;
    if was_written && !probe_path.exists() {
        return Ok("a confined command ran in a scratch directory, and was rolled back".to_owned());
    }
    let message = format!(
        "a trial command did not run and roll back: {}",
        json!(response.results)
    );
    Err(Error::new(Code::Internal, message))
}
