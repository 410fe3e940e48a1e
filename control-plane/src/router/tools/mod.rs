//! `mcp.call`: translates MCP's tools to methods, for a caller that is a model.

mod arguments;
mod describe;
mod hints;
mod responses;

use ara_proto::command::file::ReadResult;
use ara_proto::decode::decode_call;
use ara_proto::method::session::{self, Begin, BeginResponse};
use ara_proto::method::{Method, MethodSpec, work};
use ara_proto::schema::{Object, build_input_schema};
use ara_proto::tools::{Tool, ToolCall};
use ara_proto::{Code, Error, Result, SessionId};
use bytes::Bytes;
use serde_json::Value;

use self::arguments::DEFAULT_READ_BYTES;
pub use self::arguments::normalize_query_args;
use self::responses::ToolResponse;
use super::MethodRouter;
use crate::render::{MAX_IMAGE_BYTES, detect_image_type};
use crate::service::{Caller, encode_json};

const MAX_SUGGESTED_PROJECTS: usize = 50;

/// The state of one tool call.
struct ToolHandler<'a> {
    router: &'a MethodRouter,
    caller: Caller,
    call: ToolCall,
    idempotency_key: Option<&'a str>,
}

impl MethodRouter {
    pub(super) async fn call_tool(
        &self,
        caller: &Caller,
        mut call: ToolCall,
        idempotency_key: Option<&str>,
    ) -> Result<Bytes> {
        // A client chooses its connection's name, so the name is scoped to the client's token.
        call.connection = format!("{} {}", caller.token, call.connection);
        let arguments = std::mem::take(&mut call.arguments);
        let handler = ToolHandler {
            router: self,
            caller: caller.as_agent(),
            call,
            idempotency_key,
        };
        match handler.run_tool(arguments).await {
            Ok(response) => encode_json(&response),
            Err(error) if error.code == Code::NoSuchProject && error.is_at_parameter("project") => {
                Err(handler.suggest_projects(error).await?)
            }
            Err(error) => Err(responses::adapt_error(error)?),
        }
    }
}

impl ToolHandler<'_> {
    async fn run_tool(&self, mut arguments: Object) -> Result<Value> {
        let services = &self.router.services;
        arguments::remove_blank_arguments(&mut arguments);
        let spec = match self.call.tool {
            Tool::Describe => return describe::describe(services, &self.caller, arguments).await,
            Tool::Apply => arguments::normalize_apply(&mut arguments)?,
            Tool::Query => arguments::normalize_query(&mut arguments)?,
            Tool::Session => arguments::normalize_action(&mut arguments)?,
        };
        if spec.name == Begin::NAME {
            return self.begin_session(arguments).await;
        }
        let mut session_notice = None;
        if spec.in_session && !arguments.contains_key("session") {
            let project_name = arguments.get("project").and_then(Value::as_str);
            let session = services
                .mcp_sessions
                .get_or_begin_session(&self.caller, &self.call, project_name)
                .await?;
            arguments.insert("session".to_owned(), session.id.as_str().into());
            session_notice = session.notice;
        }
        let mut response = match self.call_and_adapt(spec, arguments).await {
            Ok(response) => response,
            Err(mut error) => {
                if let Some(notice) = session_notice {
                    error.hint.push(format!(". {notice}"));
                }
                return Err(error);
            }
        };
        if let Some(hint) = response.next_step.or(session_notice)
            && let Value::Object(fields) = &mut response.json
        {
            fields.insert("hint".to_owned(), hint.into());
        }
        Ok(response.json)
    }

    async fn begin_session(&self, mut arguments: Object) -> Result<Value> {
        arguments
            .entry("client")
            .or_insert(self.call.client.clone().into());
        arguments
            .entry("project")
            .or_insert(self.call.project.clone().into());
        let params = decode_call(Begin::NAME, arguments.into(), build_input_schema::<Begin>)?;
        let session_calls = &self.router.services.session_calls;
        let response = session_calls.begin_session(&self.caller, params).await?;
        self.choose_session(response).await
    }

    /// Makes the session of `response` the default of the connection's later calls.
    async fn choose_session(&self, mut response: BeginResponse) -> Result<Value> {
        let mcp_sessions = &self.router.services.mcp_sessions;
        mcp_sessions
            .choose_session(&response.session, &self.call.connection)
            .await?;
        for warning in &mut response.warnings {
            // Each warning has the default hint of its code, and JSON does not keep its references.
            warning.hint = warning.code.default_hint();
            hints::render_error_hints(warning);
        }
        Ok(serde_json::to_value(response)?)
    }

    async fn call_method(&self, method_name: &str, params: Value) -> Result<Bytes> {
        self.router
            .call(&self.caller, method_name, params, self.idempotency_key)
            .await
    }

    async fn call_and_adapt(&self, spec: &MethodSpec, arguments: Object) -> Result<ToolResponse> {
        if spec.name == work::Query::NAME {
            return self.run_query(arguments.into()).await;
        }
        let replaced_paths = responses::list_replaced_paths(&arguments);
        let params = Value::Object(arguments);
        let is_patch = params["patch"] == true;
        let session_id = params["session"].as_str().map(str::parse::<SessionId>);
        let response = self.call_method(spec.name, params).await?;
        match spec.name {
            work::Apply::NAME => responses::adapt_turn_response(&response, &replaced_paths),
            // A truncated patch cannot be applied.
            work::Diff::NAME if is_patch => ToolResponse::parse_unchanged(&response),
            session::Open::NAME => {
                let response = serde_json::from_slice(&response)?;
                Ok(self.choose_session(response).await?.into())
            }
            session::End::NAME => {
                if let Some(Ok(id)) = session_id {
                    self.router
                        .services
                        .mcp_sessions
                        .acknowledge_end(&id)
                        .await?;
                }
                ToolResponse::parse_unchanged(&response)
            }
            _ => responses::adapt_action_response(spec.name, &response),
        }
    }

    /// Most queries are paginated, so their results need no truncation.
    async fn run_query(&self, params: Value) -> Result<ToolResponse> {
        let response = self.call_method(work::Query::NAME, params.clone()).await?;
        let args = &params["args"];
        let is_default_read = args["limit"] == DEFAULT_READ_BYTES && args["offset"].is_null();
        match params["query"].as_str() {
            Some("turn.wait") => responses::adapt_turn_response(&response, &[]),
            Some("history.show") if args["patch"] != true => {
                responses::adapt_show_result(&response)
            }
            Some("file.read") if is_default_read => self.complete_image(params, response).await,
            _ => ToolResponse::parse_unchanged(&response),
        }
    }

    /// If `response` is the start of an image that a model accepts, reads all of it and adds its
    /// media type.
    async fn complete_image(&self, mut params: Value, response: Bytes) -> Result<ToolResponse> {
        let mut file: ReadResult = serde_json::from_slice(&response)?;
        let Some(media_type) = detect_image_type(&file) else {
            return Ok(serde_json::to_value(file)?.into());
        };
        if file.truncated {
            params["args"]["limit"] = MAX_IMAGE_BYTES.into();
            file = serde_json::from_slice(&self.call_method(work::Query::NAME, params).await?)?;
        }
        let mut json = serde_json::to_value(file)?;
        json["mimeType"] = media_type.into();
        Ok(json.into())
    }

    async fn suggest_projects(&self, error: Error) -> Result<Error> {
        let projects = self
            .router
            .services
            .projects
            .list_projects(&self.caller)
            .await?;
        let mut names: Vec<_> = projects.into_iter().map(|project| project.name).collect();
        names.dedup();
        names.truncate(MAX_SUGGESTED_PROJECTS);
        let register_hint = "The owner registers a directory with `ara project add`";
        if names.is_empty() {
            return Ok(error.with_hint(register_hint));
        }
        Ok(error.with_hint(format!(
            "Choose one with ara_session action \"open\" and `project`: {}. {register_hint}",
            names.join(", ")
        )))
    }
}
