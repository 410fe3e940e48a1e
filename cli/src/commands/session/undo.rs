//! `ara undo`, `redo` and `revert`, and the question that they ask about unsure changes.

use ara_proto::method::Method;
use ara_proto::method::work::{self, TransactionResponse};
use ara_proto::schema::Object;
use ara_proto::{Code, Result, TransactionId};
use clap::Args;
use serde_json::json;

use super::client::{Route, SessionClient};
use crate::context::Context;
use crate::output::groups::{Group, group_by_directory};
use crate::output::{Output, changes, escape_line};

// The options of every action that undoes. A doc comment here would replace those commands' own help.
#[derive(Args)]
pub struct UndoArgs {
    /// Show the undo's plan and change nothing
    #[arg(long)]
    dry_run: bool,
    /// Undo this unsure path, as it is listed, and keep those that are not named. `DIR/**` and `**` name many
    #[arg(long, value_name = "PATH")]
    undo_unsure: Vec<String>,
    /// Keep every unsure change
    #[arg(long, conflicts_with = "undo_unsure")]
    keep_unsure: bool,
}

impl UndoArgs {
    /// Converts the options that were given to method parameters.
    pub fn into_params(self) -> Object {
        let mut params = Object::new();
        if self.dry_run {
            params.insert("dryRun".to_owned(), true.into());
        }
        if self.keep_unsure || !self.undo_unsure.is_empty() {
            params.insert("undoUnsure".to_owned(), self.undo_unsure.into());
        }
        params
    }
}

// Not for `undo` and `redo`, which would move on to another transaction the next time.
#[derive(Args)]
pub struct PathFilterArgs {
    /// Undo only this file or directory
    #[arg(long)]
    path: Vec<String>,
    /// Leave this file or directory as it is, such as `.git` or one that conflicts
    #[arg(long, value_name = "PATH")]
    keep: Vec<String>,
}

impl PathFilterArgs {
    /// Converts the options that were given to method parameters, relative to the project's root.
    pub fn into_params(self, context: &Context) -> Result<Object> {
        let resolve_path = |argument: &String| {
            let path = context.resolve_project_path(Some(argument))?;
            Ok(path.unwrap_or_else(|| ".".to_owned()))
        };
        let mut params = Object::new();
        for (name, arguments) in [("paths", self.path), ("keep", self.keep)] {
            if !arguments.is_empty() {
                params.insert(
                    name.to_owned(),
                    arguments.iter().map(resolve_path).collect::<Result<_>>()?,
                );
            }
        }
        Ok(params)
    }
}

#[derive(Args)]
pub struct Undo {
    #[command(flatten)]
    undo_args: UndoArgs,
    /// Use this machine's journal directly, with no Hub
    #[arg(long)]
    offline: bool,
    /// Accepted for consistency with other commands, and ignored
    #[arg(long, hide = true)]
    why: Option<String>,
}

#[derive(Args)]
pub struct Revert {
    /// From `ara history`
    transaction: TransactionId,
    #[command(flatten)]
    path_filter: PathFilterArgs,
    #[command(flatten)]
    undo: Undo,
}

impl Revert {
    pub async fn run(self, context: &Context) -> Result<()> {
        let mut params = self.path_filter.into_params(context)?;
        params.insert("transaction".to_owned(), json!(self.transaction));
        self.undo.run(context, work::Revert::NAME, params).await
    }
}

impl Undo {
    pub async fn run(self, context: &Context, method: &str, mut params: Object) -> Result<()> {
        params.extend(self.undo_args.into_params());
        let client = SessionClient::new(context, Route::from_offline_flag(self.offline))?;
        let response = call_undo_method(&client, method, &params).await?;
        print_undo_response(context.output, &response, &params);
        Ok(())
    }
}

/// Calls a `method` that undoes or submits. A rollback or a submit also works on an ended session.
pub async fn call_undo_method(
    client: &SessionClient<'_>,
    method: &str,
    params: &Object,
) -> Result<TransactionResponse> {
    if ![work::Rollback::NAME, work::Submit::NAME].contains(&method) {
        return call_with_unsure_prompt(client, method, params.clone()).await;
    }
    client
        .run_with_ended_session_fallback(async |client, ended_session| {
            let mut params = params.clone();
            if let Some(session) = ended_session {
                params.insert("of".to_owned(), json!(session));
            }
            call_with_unsure_prompt(client, method, params).await
        })
        .await
}

/// Prints the `response` to a call with `params`.
pub fn print_undo_response(output: Output, response: &TransactionResponse, params: &Object) {
    let is_dry_run = params.get("dryRun").is_some_and(|value| value == true);
    output.print_result(response, |response| {
        changes::format_undo(response, is_dry_run)
    });
}

/// Calls `method`. If it finds unsure changes, asks the person which to undo, and calls it again.
async fn call_with_unsure_prompt(
    client: &SessionClient<'_>,
    method: &str,
    mut params: Object,
) -> Result<TransactionResponse> {
    let output = client.context.output;
    let json = match client.call_raw(method, &params).await {
        Err(error) if error.code == Code::UnsureChanges && !output.json => {
            let unsure_paths = error.details.unsure.as_deref().unwrap_or_default();
            let Some(selected_paths) = prompt_for_unsure_paths(output, unsure_paths).await else {
                return Err(error.with_hint(
                    "Name the paths to undo with `--undo-unsure PATH` (`'DIR/**'` for many), or \
                     pass `--keep-unsure`",
                ));
            };
            params.insert("undoUnsure".to_owned(), selected_paths.into());
            client.call_raw(method, &params).await?
        }
        result => result?,
    };
    Ok(serde_json::from_slice(&json)?)
}

/// Lists `paths` in numbered groups, and returns those that the person selects with one reply.
/// Returns `None` without a valid reply.
async fn prompt_for_unsure_paths(output: Output, paths: &[String]) -> Option<Vec<String>> {
    output.eprint("These changed while a command ran, so you may have made the change yourself:");
    let groups = group_by_directory(paths, String::as_str);
    for (index, group) in groups.iter().enumerate() {
        let label = match group {
            Group::Single(path) => escape_line(path),
            Group::Directory { path, items } => changes::format_directory(path, items.len()),
        };
        output.eprint(format!("{:>4}  {label}", index + 1));
    }
    let reply = output
        .prompt("Undo [a]ll of them, [n]one, or which numbers (such as 1 3)?")
        .await?;
    select_paths(&groups, &reply)
}

/// Returns the paths of the `groups` that `reply` selects, or `None` if it is invalid.
fn select_paths(groups: &[Group<'_, String>], reply: &str) -> Option<Vec<String>> {
    let mut selected_groups = Vec::new();
    match reply.to_lowercase().as_str() {
        "" => return None,
        "a" | "all" => selected_groups.extend(groups),
        "n" | "none" => {}
        numbers => {
            for number in numbers.replace(',', " ").split_whitespace() {
                let index = number.parse::<usize>().ok()?.checked_sub(1)?;
                selected_groups.push(groups.get(index)?);
            }
        }
    }
    let mut paths = Vec::new();
    for group in selected_groups {
        match group {
            Group::Single(path) => paths.push((*path).clone()),
            Group::Directory { items, .. } => paths.extend(items.iter().copied().cloned()),
        }
    }
    Some(paths)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_reply_selects_all_none_or_some() {
        let paths = ["a", "b", "c"].map(str::to_owned);
        let groups = group_by_directory(&paths, String::as_str);
        assert_eq!(select_paths(&groups, "A").unwrap(), paths);
        assert_eq!(select_paths(&groups, "none").unwrap(), [""; 0]);
        assert_eq!(select_paths(&groups, "1, 3").unwrap(), ["a", "c"]);
    }

    #[test]
    fn invalid_reply_is_no_decision() {
        let paths = ["a".to_owned()];
        let groups = group_by_directory(&paths, String::as_str);
        for reply in ["", "0", "2", "yes"] {
            assert_eq!(select_paths(&groups, reply), None, "{reply}");
        }
    }
}
