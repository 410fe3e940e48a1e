//! Executing the model's tool calls, and turning their responses into results for the model.

use ara_proto::command::CommandResult;
use ara_proto::command::file::{self, ReadResult};
use ara_proto::method::run::{Model, RunState};
use ara_proto::method::session::{ApprovalState, RequestScopes};
use ara_proto::method::work::{self, ApplyResponse};
use ara_proto::method::{Method, SessionCall};
use ara_proto::{Code, Error, Result, limits};
use serde::Deserialize;
use serde_json::Value;

use super::live_output::LiveOutput;
use super::requests::{ToolRequest, ToolResponse};
use super::{Driver, StartMode, extract_title};
use crate::brain::tools::{
    describe_grant, describe_requested_tool, parse_tool_call, rename_tools_in_error,
};
use crate::brain::transcript::{Entry, ToolCall, ToolResult};
use crate::render::{Image, MAX_IMAGE_BYTES, detect_image_type, render_response};
use crate::service::Attempt;
use crate::truncate::{MAX_RESULT_BYTES, truncate_text, truncate_to_fit};

const MAX_LISTED_CHANGES: usize = 100;
/// How often the same call fails in a row before the model is told, and before the run fails.
const FAILURES_BEFORE_WARNING: usize = 3;
const FAILURES_BEFORE_STOP: usize = 8;

impl Driver {
    /// Executes the pending calls of the model's last turn, and appends their results in order.
    /// Consecutive read-only calls run concurrently.
    pub(super) async fn execute_pending_tool_calls(
        &mut self,
        model: &Model,
        start_mode: StartMode,
    ) -> Result<()> {
        let max_bytes = get_max_result_bytes(model);
        let default_why = extract_title(&self.run.prompt);
        let mut pending_calls: Vec<(ToolCall, ToolRequest)> = Vec::new();
        for call in self.transcript.list_pending_tool_calls() {
            let request = ToolRequest {
                call: parse_tool_call(&call, default_why, max_bytes / 4 * 3),
                attempt: Attempt {
                    is_retry: start_mode == StartMode::Resume,
                    ..Attempt::for_operation(call.operation_id.clone())
                },
            };
            pending_calls.push((call, request));
        }

        let batches: Vec<_> = pending_calls
            .chunk_by(|(_, left), (_, right)| left.is_read_only() && right.is_read_only())
            .collect();
        for batch in batches {
            self.active_run.check_cancellation()?;
            let tasks: Vec<_> = batch
                .iter()
                .map(|(_, request)| self.spawn_request(request))
                .collect();
            for ((call, request), task) in batch.iter().zip(tasks) {
                let live_output = LiveOutput::start(self, call, request);
                let response = self.wait_for_response(request, task).await?;
                drop(live_output);
                let mut result = match describe_requested_tool(call) {
                    Some(description) => build_result(description),
                    None => self.render_result(request, response, max_bytes).await?,
                };
                result.output = truncate_text(&result.output, max_bytes);
                self.attach_nested_instructions(request, &mut result, max_bytes)
                    .await?;
                self.append_result(call, result).await?;
            }
        }
        Ok(())
    }

    /// Appends `result` for `call`. Fails if the model keeps repeating a call that fails: cached
    /// tokens cost no budget, so the budget would end that loop only after hundreds of calls.
    async fn append_result(&mut self, call: &ToolCall, mut result: ToolResult) -> Result<()> {
        let has_failed = !result.ok || result.has_failed_command;
        let failure_count = if has_failed {
            self.transcript.count_repeated_failures(call) + 1
        } else {
            0
        };
        if failure_count >= FAILURES_BEFORE_WARNING {
            result.output += &format!(
                "\n[This same call has now failed {failure_count} times. Do not repeat it: try something else, or tell the user what blocks you.]"
            );
        }
        let result = ToolResult {
            id: call.id.clone(),
            name: call.name.clone(),
            ..result
        };
        self.append_entry(Entry::ToolResult(result)).await?;
        if failure_count >= FAILURES_BEFORE_STOP {
            let message = format!(
                "the model repeated the same failing `{:.80}` call {failure_count} times",
                call.name
            );
            return Err(Error::new(Code::RunStuck, message));
        }
        Ok(())
    }

    async fn render_result(
        &mut self,
        request: &ToolRequest,
        response: Result<ToolResponse>,
        max_bytes: usize,
    ) -> Result<ToolResult> {
        match (&request.call, response) {
            (_, Err(error)) => render_error(error, max_bytes),
            (_, Ok(ToolResponse::Apply(turn))) => {
                self.run
                    .checkpoint
                    .get_or_insert_with(|| turn.checkpoint.clone());
                render_turn(*turn, max_bytes)
            }
            (Ok(SessionCall::Request(scope_request)), _) => {
                self.wait_for_approval(scope_request.clone()).await
            }
            (Ok(SessionCall::Query(query)), Ok(ToolResponse::Json(json))) => {
                self.render_query_result(query, serde_json::from_slice(&json)?, max_bytes)
                    .await
            }
            (_, Ok(ToolResponse::Json(json))) => Ok(build_result(render_response(
                "",
                &Value::Null,
                &serde_json::from_slice(&json)?,
                max_bytes,
            ))),
        }
    }

    async fn render_query_result(
        &mut self,
        query: &work::Query,
        mut response: Value,
        max_bytes: usize,
    ) -> Result<ToolResult> {
        let mut image = None;
        if query.query == "file.read" {
            image = self
                .read_image(&query.args, ReadResult::deserialize(&response)?)
                .await?;
        }
        if let Some(image) = &image {
            response["mimeType"] = image.media_type.as_str().into();
        }
        let output = render_response(&query.query, &query.args, &response, max_bytes);
        Ok(ToolResult {
            image,
            ..build_result(output)
        })
    }

    /// Returns the whole image, if `file` is the start of one that a model accepts.
    async fn read_image(
        &mut self,
        arguments: &Value,
        mut file: ReadResult,
    ) -> Result<Option<Image>> {
        let Some(media_type) =
            detect_image_type(&file).filter(|_| arguments["offset"].as_u64().unwrap_or(0) == 0)
        else {
            return Ok(None);
        };
        if file.truncated {
            let read = file::Read {
                path: arguments["path"].as_str().unwrap_or_default().to_owned(),
                limit: Some(MAX_IMAGE_BYTES),
                ..file::Read::default()
            };
            file = self
                .fetch(ToolRequest::for_query(read))
                .await?
                .unwrap_or_default();
        }
        let base64 = file.base64.filter(|_| !file.truncated);
        Ok(base64.map(|base64| Image {
            media_type: media_type.to_owned(),
            base64,
        }))
    }

    /// Repeats `request` until a person decides it.
    async fn wait_for_approval(&mut self, mut request: RequestScopes) -> Result<ToolResult> {
        loop {
            let session = self.get_live_session().await?;
            let poll = self
                .dependencies
                .approvals
                .request_scopes(&session, request.clone());
            let approval = self.active_run.run_until_cancelled(poll).await??;
            if approval.state != ApprovalState::Pending {
                self.set_state(RunState::Running).await?;
                let granted = self.get_live_session().await?.granted.clone();
                let initial_scopes = self
                    .transcript
                    .get_setup()
                    .map_or(&granted, |setup| &setup.scopes);
                let grant = describe_grant(initial_scopes, &granted);
                return Ok(build_result(format!(
                    "The request for {} is {}. {grant}",
                    approval.scopes, approval.state
                )));
            }
            // Only the first poll has no `wait`, so that readers see the request without delay.
            if request.wait.is_none() {
                request.wait = Some(limits::MAX_WAIT.as_secs_f64());
                self.append_entry(Entry::Approval { approval }).await?;
                self.set_state(RunState::WaitingForApproval).await?;
            }
        }
    }
}

/// Returns the limit on one tool result. One byte per token is about a quarter of the context.
pub(super) fn get_max_result_bytes(model: &Model) -> usize {
    model.context.min(MAX_RESULT_BYTES as u64) as usize
}

fn build_result(output: String) -> ToolResult {
    ToolResult {
        ok: true,
        output,
        ..ToolResult::default()
    }
}

fn render_error(mut error: Error, max_bytes: usize) -> Result<ToolResult> {
    rename_tools_in_error(&mut error);
    *error.details = serde_json::from_value(truncate_to_fit(&*error.details, max_bytes / 2)?)?;
    Ok(ToolResult {
        output: error.format_with_details(),
        ..ToolResult::default()
    })
}

/// Renders `turn` without its diffs, which repeat what the model wrote, and its transaction.
fn render_turn(mut turn: ApplyResponse, max_bytes: usize) -> Result<ToolResult> {
    turn.transaction = None;
    turn.more_changes += turn.changes.len().saturating_sub(MAX_LISTED_CHANGES);
    turn.changes.truncate(MAX_LISTED_CHANGES);
    for change in &mut turn.changes {
        (change.diff, change.fields, change.truncated) = (None, None, false);
    }
    let has_failed_command = turn.results.iter().any(|result| {
        matches!(result, CommandResult::Process(process) if process.exit_code.is_some_and(|code| code != 0))
    });
    let output = render_response(
        work::Apply::NAME,
        &Value::Null,
        &truncate_to_fit(&turn, max_bytes)?,
        max_bytes,
    );
    Ok(ToolResult {
        has_failed_command,
        ..build_result(output)
    })
}
