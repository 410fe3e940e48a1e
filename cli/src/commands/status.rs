//! `ara status`.

use ara_client::Transport;
use ara_device_agent::{AgentStatus, LockOwner, Role, Settings};
use ara_proto::Result;
use ara_proto::format::pluralize;
use ara_proto::method::admin::Me;
use ara_proto::method::session::ListApprovals;
use serde_json::json;

use super::project::format_missing_root_warnings;
use crate::context::Context;
use crate::local::uses_remote_hub;
use crate::login::Login;
use crate::output::{YELLOW, escape_line, format_diagnostic};

pub async fn run(context: &Context) -> Result<()> {
    let home = &context.home;
    let hub = Login::resolve_hub(home)?;
    let settings = Settings::find(home)?;
    let agent = AgentStatus::read(home).with_revocation(settings.as_ref());
    let server_pid = LockOwner::find(home, Role::Server).map(|server| server.pid);
    let is_reachable = match &hub {
        Some(hub) => Transport::new(hub.clone())?.check_ready().await.is_ok(),
        None => false,
    };
    let mut request_count = 0;
    let mut user = None;
    if is_reachable {
        // A caller who may not list requests, such as an agent, could not decide them either.
        request_count = context
            .call(&ListApprovals {})
            .await
            .unwrap_or_default()
            .len();
        user = Some(context.call(&Me {}).await);
    }
    context.output.print_if_json(&json!({
        "url": hub.as_ref().map(|hub| hub.address()),
        "reachable": is_reachable,
        "pids": {"server": server_pid, "agent": agent.pid, "workers": agent.worker_pids},
        "device": settings.as_ref().map(|settings| &settings.device),
        "state": agent.state,
        "user": user.as_ref().and_then(|user| user.as_ref().ok()),
        "requests": request_count,
        "projects": settings.as_ref().map_or(&[][..], |settings| &settings.projects),
    }));

    let output = context.output;
    let Some(hub) = &hub else {
        output.print("Nothing is set up here. Run `ara up` in a project's directory.");
        return Ok(());
    };
    let hub_state = if is_reachable { "up" } else { "down" };
    output.print(format!(
        "Hub      {} ({hub_state}{})",
        hub.address(),
        format_pid(server_pid)
    ));
    match &user {
        Some(Ok(user)) => output.print(format!(
            "Login    {} ({})",
            escape_line(&user.name),
            user.role
        )),
        Some(Err(error)) => output.print(format!("Login    {}", escape_line(&error.message))),
        None => {}
    }
    if let Some(settings) = &settings {
        output.print(format_device(settings, &agent));
    }
    if let Some(error) = &agent.error {
        output.print(format_diagnostic(YELLOW, "warning", error));
    }
    if let Some(settings) = &settings {
        output.print(format_missing_root_warnings(settings));
    }
    if request_count > 0 {
        let requests = pluralize(request_count, "request");
        output.print(format!("Waiting for you: {requests}. See `ara approve`."));
    } else if !is_reachable && matches!(uses_remote_hub(home), Ok(false)) {
        output.print("Start it with `ara up`.");
    }
    Ok(())
}

/// Formats one line for the device, and one for each of its projects.
fn format_device(settings: &Settings, agent: &AgentStatus) -> String {
    let mut text = format!(
        "Device   {} ({}{}, {})\n",
        escape_line(&settings.name),
        agent.state,
        format_pid(agent.pid),
        pluralize(agent.worker_pids.len(), "worker")
    );
    for project in &settings.projects {
        text += &format!(
            "Project  {} ({})\n",
            escape_line(&project.name),
            escape_line(&project.path)
        );
    }
    text
}

fn format_pid(pid: Option<u32>) -> String {
    pid.map(|pid| format!(", process {pid}"))
        .unwrap_or_default()
}
