//! The results of turns and processes, and the changes that they made.

use ara_proto::change::Change;
use ara_proto::command::CommandResult;
use ara_proto::command::history::ApplyResponse;
use ara_proto::command::process::{ProcessOutput, ProcessResult, ProcessStatus};
use ara_proto::format::pluralize;
use serde_json::{Value, json};

use super::{FieldNames, Text};

pub fn render_turn(text: &mut Text, turn: &ApplyResponse) -> FieldNames {
    for (index, result) in turn.results.iter().enumerate() {
        if turn.results.len() > 1 {
            text.push_remark(format!("command {index}"));
        }
        push_command_result(text, result);
    }
    let has_process = turn
        .results
        .iter()
        .any(|result| matches!(result, CommandResult::Process(_)));
    // A command's output could otherwise be mistaken for the list of changes.
    if has_process && !turn.changes.is_empty() {
        text.push_remark("changes");
    }
    if !turn.changes.is_empty() || (!has_process && text.0.is_empty()) {
        render_changes(text, &turn.changes);
    }
    if let Some(transaction) = &turn.transaction {
        text.push_remark(format!(
            "transaction {transaction}, revision {}",
            turn.revision
        ));
    }
    if !turn.changes.is_empty() || turn.running.is_some() {
        text.push_remark(format!("checkpoint before this: {}", turn.checkpoint));
    }
    for notice in &turn.notices {
        text.push_remark(format!("notice: {}. {}", notice.message, notice.fix));
    }
    &[
        "results",
        "changes",
        "transaction",
        "revision",
        "checkpoint",
        "notices",
    ]
}

fn push_command_result(text: &mut Text, result: &CommandResult) {
    match result {
        CommandResult::Skipped => text.push_line("Skipped, because an earlier command failed"),
        CommandResult::Process(process) => push_process_result(text, process),
        CommandResult::ProcessWrite(write) if let Some(output) = &write.output => {
            render_process_output(text, output);
        }
        CommandResult::FileEdit(edit) if edit.replaced > 1 => {
            text.push_line(format!(
                "Replaced {}",
                pluralize(edit.replaced, "occurrence")
            ));
        }
        // The turn's changes name the same paths.
        CommandResult::FileWrite(_)
        | CommandResult::FileEdit(_)
        | CommandResult::FilePatch(_)
        | CommandResult::FileMove(_)
        | CommandResult::FileDelete(_) => {}
        result => {
            if let Value::Object(fields) = json!(result) {
                text.push_fields(&fields, &[]);
            }
        }
    }
}

fn push_process_result(text: &mut Text, process: &ProcessResult) {
    push_output(
        text,
        process.status,
        process.exit_code,
        &process.stdout,
        &process.stderr,
    );
    match &process.process {
        Some(id) if process.truncated => text.push_remark(format!(
            "the output is truncated; read all of it from process {id}"
        )),
        Some(id) if process.status == ProcessStatus::Running => {
            text.push_remark(format!("process {id}"))
        }
        _ => {}
    }
    for denial in &process.denials {
        let scope = denial
            .scope
            .as_ref()
            .map(|scope| format!(", which needs the scope `{scope}`"));
        text.push_remark(format!(
            "denied: {}{}. {}",
            denial.what,
            scope.unwrap_or_default(),
            denial.fix
        ));
    }
    if let Value::Object(fields) = json!(process) {
        text.push_fields(
            &fields,
            &[
                "status",
                "exitCode",
                "stdout",
                "stderr",
                "process",
                "truncated",
                "denials",
            ],
        );
    }
}

pub fn render_process_output(text: &mut Text, output: &ProcessOutput) -> FieldNames {
    push_output(
        text,
        output.status,
        output.exit_code,
        &output.stdout,
        &output.stderr,
    );
    if output.dropped > 0 {
        text.push_remark(format!("{} earlier bytes were not kept", output.dropped));
    }
    if let Some(note) = &output.note {
        text.push_remark(note);
    }
    if output.more || output.status == ProcessStatus::Running {
        text.push_remark(format!("continue with cursor: {}", json!(output.cursor)));
    }
    &[
        "status", "exitCode", "stdout", "stderr", "cursor", "more", "dropped", "note",
    ]
}

fn push_output(
    text: &mut Text,
    status: ProcessStatus,
    exit_code: Option<i32>,
    stdout: &str,
    stderr: &str,
) {
    text.push_line(match (status, exit_code) {
        (ProcessStatus::Exited, Some(code)) => format!("Exit status {code}"),
        (status, Some(code)) => format!("Status: {status}, with exit status {code}"),
        (status, None) => format!("Status: {status}"),
    });
    text.push_line(stdout);
    if !stderr.is_empty() {
        text.push_remark("stderr");
        text.push_line(stderr);
    }
}

pub fn render_changes(text: &mut Text, changes: &[Change]) -> FieldNames {
    if changes.is_empty() {
        text.push_line("No changes");
    }
    for change in changes {
        let origin = change.from.as_ref().map(|from| format!(" from {from}"));
        let unsure = if change.unsure { " (unsure)" } else { "" };
        let truncated = if change.truncated {
            " (diff truncated)"
        } else {
            ""
        };
        text.push_line(format!(
            "{} {}{}{unsure}{truncated}",
            change.kind,
            change.path,
            origin.unwrap_or_default()
        ));
        match (&change.diff, &change.fields) {
            (Some(diff), _) => text.push_line(diff),
            (None, Some(fields)) => text.push_line(json!(fields).to_string()),
            (None, None) => {}
        }
    }
    &["changes"]
}
