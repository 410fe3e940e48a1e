//! Streams a run's events, and then prints what it changed and cost.

use ara_proto::method::fleet::ListProjects;
use ara_proto::method::run::{Event, Events, ReadEvents, Run, RunState, Start, Usage};
use ara_proto::method::session::{CLOUD, Decide};
use ara_proto::method::work;
use ara_proto::{CheckpointId, Code, Error, Result, RunId, SessionId, limits};

use super::printer::EventPrinter;
use crate::commands::approve::prompt_for_decision;
use crate::commands::session::{DiffStyle, SessionClient, find_session, print_session_diff};
use crate::context::Context;
use crate::output::input::{is_foreground_job, read_line};
use crate::output::{DIM, YELLOW, escape_line, paint};

/// Follows the run `id` to its end. An interruption stops the output, and not the run.
pub async fn watch_run(context: &Context, id: RunId) -> Result<()> {
    let run = match context
        .run_until_interrupted(stream_events(context, id.clone()))
        .await
    {
        Err(error) if matches!(error.code, Code::Cancelled | Code::HubUnreachable) => {
            return Err(error.with_hint(format!(
                "The run continues. Watch it with `ara run --attach {id}`, or stop it with \
                 `ara run --cancel {id}`"
            )));
        }
        result => result?,
    };
    if let Some(checkpoint) = &run.checkpoint
        && !context.output.json
    {
        print_changes(context, &run.session, checkpoint).await;
    }
    context.output.print(format!(
        "Follow up:    ara run --session {} \"…\"",
        run.session
    ));
    context.output.print(paint(DIM, format_usage(&run.usage)));
    let failure = match run.state {
        RunState::Cancelled => Some(Error::new(Code::Cancelled, "the run was cancelled")),
        _ => run.error.clone(),
    };
    if let Some(error) = failure {
        return Err(error.with_details(|details| {
            details.run = Some(run.id);
            details.session = Some(run.session);
            details.usage = Some(run.usage);
        }));
    }
    context.output.print_if_json(&run);
    Ok(())
}

/// Prints what `session` changed after `checkpoint`, and the commands that act on those changes.
async fn print_changes(context: &Context, session: &SessionId, checkpoint: &CheckpointId) {
    let output = context.output;
    let client = SessionClient::for_session(context, session.clone());
    let params = work::Diff {
        checkpoint: Some(checkpoint.clone()),
        ..Default::default()
    };
    output.print(" ");
    let printing = print_session_diff(&client, params, DiffStyle::Contents);
    if let Err(error) = context.run_until_interrupted(printing).await {
        let warning = format!("The diff cannot be shown: {}", escape_line(error.message));
        output.eprint(paint(YELLOW, warning));
    }
    output.print(" ");
    if let Ok(Some(advice)) = context
        .run_until_interrupted(format_cloud_advice(context, session))
        .await
    {
        output.print(advice);
    }
    output.print(format!(
        "Roll it back: ara session rollback --session {session} -p to={checkpoint}"
    ));
}

/// Explains how to retrieve the changes of the session `id`, if it runs in the cloud.
async fn format_cloud_advice(context: &Context, id: &SessionId) -> Result<Option<String>> {
    let session = match find_session(context, id).await? {
        Some(session) if session.target.as_deref() == Some(CLOUD) => session,
        _ => return Ok(None),
    };
    let mut move_commands = String::new();
    for project in context.call(&ListProjects {}).await? {
        if let Some(device) = &project.device
            && session.project.as_ref() == Some(&project.name)
        {
            let is_shell_safe =
                |character: char| character.is_alphanumeric() || "-_.".contains(character);
            let target = if project.device_name.chars().all(is_shell_safe) {
                &project.device_name
            } else {
                device.as_str()
            };
            move_commands +=
                &format!("\nMerge it in:  ara session move --session {id} -p target={target}");
        }
    }
    Ok(Some(if move_commands.is_empty() {
        format!("This work is in the cloud only.\nTake it:      ara diff --session {id} --patch")
    } else {
        format!("This work is in the cloud. Your directory is unchanged.{move_commands}")
    }))
}

async fn stream_events(context: &Context, id: RunId) -> Result<Run> {
    let output = context.output;
    let mut printer = EventPrinter::new(output);
    let mut session = None;
    let mut params = ReadEvents {
        run: id,
        session: None,
        cursor: None,
        // The first response comes at once, since typed lines need the session that it names.
        wait: None,
    };
    let mut previous_state = RunState::Running;
    loop {
        let Events {
            events,
            cursor,
            run,
        } = read_events(context, &mut params, session.as_ref()).await?;
        let mut pending_request = None;
        for event in events {
            printer.print_event(&event);
            if let Event::Approval { approval } = event {
                pending_request = Some(approval);
            }
        }
        if run.state.is_terminal() {
            printer.finish_line();
            return Ok(run);
        }
        if run.state == RunState::WaitingForDevice && previous_state != run.state {
            output.print(paint(YELLOW, "Waiting for the device to come back."));
        }
        previous_state = run.state;
        // The call fails if someone decided the request elsewhere, which later events will show.
        if let Some(request) = pending_request
            && let Some(decision) = prompt_for_decision(output, &request).await
            && let Err(error) = context
                .call(&Decide {
                    approval: request.id,
                    decision,
                })
                .await
        {
            output.print_error(&error);
        }
        params.cursor = Some(cursor);
        params.wait = Some(limits::MAX_WAIT.as_secs_f64());
        session = Some(run.session);
    }
}

/// Reads the next events. Meanwhile, each line typed at the terminal is sent to the run in `session`, and
/// `params` follows the new run that a line starts if it comes too late for this one.
async fn read_events(
    context: &Context,
    params: &mut ReadEvents,
    session: Option<&SessionId>,
) -> Result<Events> {
    let Some(session) = session.filter(|_| context.output.is_interactive() && is_foreground_job())
    else {
        return context.call(params).await;
    };
    loop {
        let prompt = tokio::select! {
            events = context.call(params) => return events,
            Some(line) = read_line() => line,
        };
        if prompt.is_empty() {
            continue;
        }
        match context
            .call(&Start {
                prompt,
                session: Some(session.clone()),
                ..Start::default()
            })
            .await
        {
            Ok(run) if run.id == params.run => context
                .output
                .eprint(paint(DIM, "The model gets that at its next step.")),
            Ok(run) => (params.run, params.cursor) = (run.id, None),
            Err(error) => context.output.print_error(&error),
        }
    }
}

fn format_usage(usage: &Usage) -> String {
    let qualifier = if usage.estimated { "about " } else { "" };
    let cost = usage
        .cost
        .map(|cost| format!(", costing ${cost:.4}"))
        .unwrap_or_default();
    format!(
        "Used {qualifier}{} input tokens ({} cached) and {} output tokens{cost}.",
        usage.input_tokens, usage.cache_read_tokens, usage.output_tokens
    )
}
