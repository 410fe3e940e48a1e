//! Adapts a method's response for a model: renders its hints, and truncates it.

use ara_proto::change::{ChangeKind, Changes};
use ara_proto::command::history::ShowResult;
use ara_proto::method::Method;
use ara_proto::method::session::{
    self, Approval, ApprovalState, MoveResponse, StatusResponse, WhoResponse,
};
use ara_proto::method::work::{self, ApplyResponse, TransactionResponse};
use ara_proto::schema::Object;
use ara_proto::{Error, Result};
use serde::de::DeserializeOwned;
use serde_json::Value;

use super::hints::{render_denial_hints, render_error_hints, render_notice_hints};
use crate::truncate::{MAX_RESULT_BYTES, Truncate, truncate_to_fit};

/// The diff of a file that a turn wrote in full only repeats the call, so a longer one is omitted.
const MAX_REDUNDANT_DIFF_BYTES: usize = 1000;

/// A tool's result, before a notice about its session is added.
pub struct ToolResponse {
    pub json: Value,
    /// What the model should do next, if the call is not complete.
    pub next_step: Option<String>,
}

impl From<Value> for ToolResponse {
    fn from(json: Value) -> Self {
        Self {
            json,
            next_step: None,
        }
    }
}

impl ToolResponse {
    pub fn parse_unchanged(response: &[u8]) -> Result<Self> {
        Ok(serde_json::from_slice::<Value>(response)?.into())
    }
}

/// Adapts the response to an action of `ara_session`.
pub fn adapt_action_response(method_name: &str, response: &[u8]) -> Result<ToolResponse> {
    match method_name {
        work::Diff::NAME => parse_and_truncate::<Changes>(response),
        work::Rollback::NAME
        | work::Revert::NAME
        | work::Undo::NAME
        | work::Redo::NAME
        | work::Submit::NAME => parse_and_truncate::<TransactionResponse>(response),
        session::Move::NAME => parse_and_truncate::<MoveResponse>(response),
        session::GetStatus::NAME => {
            let mut status: StatusResponse = serde_json::from_slice(response)?;
            render_notice_hints(&mut status.notices);
            truncate_response(&status)
        }
        session::Who::NAME => {
            let mut who: WhoResponse = serde_json::from_slice(response)?;
            render_notice_hints(&mut who.notices);
            truncate_response(&who)
        }
        session::RequestScopes::NAME => adapt_approval(&serde_json::from_slice(response)?),
        _ => ToolResponse::parse_unchanged(response),
    }
}

fn adapt_approval(approval: &Approval) -> Result<ToolResponse> {
    let mut response = ToolResponse::from(serde_json::to_value(approval)?);
    if approval.state == ApprovalState::Pending {
        response.next_step = Some(format!(
            "Tell the user to decide with `ara approve {}`. Then repeat this call, with `wait: 40`.",
            approval.id
        ));
    }
    Ok(response)
}

pub fn adapt_show_result(response: &[u8]) -> Result<ToolResponse> {
    parse_and_truncate::<ShowResult>(response)
}

/// Adapts the response to `apply` or `turn.wait`. The call wrote or deleted `replaced_paths` in full.
pub fn adapt_turn_response(response: &[u8], replaced_paths: &[String]) -> Result<ToolResponse> {
    let mut turn: ApplyResponse = serde_json::from_slice(response)?;
    drop_redundant_diffs(&mut turn, replaced_paths);
    render_denial_hints(&mut turn.results);
    render_notice_hints(&mut turn.notices);
    let mut response = truncate_response(&turn)?;
    if turn.running.is_some() {
        response.next_step = Some(format!(
            "The turn is still running. Wait for it with the query turn.wait and args \
             {{\"checkpoint\": \"{}\"}}.",
            turn.checkpoint
        ));
    }
    Ok(response)
}

/// Lists the paths that the commands in the arguments of `ara_apply` write or delete in full.
pub fn list_replaced_paths(arguments: &Object) -> Vec<String> {
    let Some(Value::Array(commands)) = arguments.get("commands") else {
        return Vec::new();
    };
    commands
        .iter()
        .filter(|command| command["cmd"] == "file.write" || command["cmd"] == "file.delete")
        .filter_map(|command| command["args"]["path"].as_str())
        .map(str::to_owned)
        .collect()
}

fn drop_redundant_diffs(turn: &mut ApplyResponse, replaced_paths: &[String]) {
    for change in &mut turn.changes {
        let diff_bytes = change.diff.as_ref().map_or(0, String::len);
        if diff_bytes > MAX_REDUNDANT_DIFF_BYTES
            && change.kind != ChangeKind::Modified
            && replaced_paths.contains(&change.path)
        {
            change.diff = None;
            change.fields = None;
            change.truncated = true;
        }
    }
}

pub fn adapt_error(mut error: Error) -> Result<Error> {
    render_error_hints(&mut error);
    let details = truncate_to_fit(&*error.details, MAX_RESULT_BYTES)?;
    *error.details = serde_json::from_value(details)?;
    Ok(error)
}

fn parse_and_truncate<T: Truncate + DeserializeOwned>(response: &[u8]) -> Result<ToolResponse> {
    truncate_response(&serde_json::from_slice::<T>(response)?)
}

fn truncate_response(response: &impl Truncate) -> Result<ToolResponse> {
    Ok(truncate_to_fit(response, MAX_RESULT_BYTES)?.into())
}
