//! The MCP server. `/mcp` and `ara mcp` share this handler, and differ in their [`Relay`].

use std::collections::HashMap;
use std::sync::{LazyLock, OnceLock};
use std::time::{Duration, Instant};

use ara_proto::schema::Object;
use ara_proto::tools::{self, Tool, ToolCall};
use ara_proto::{Code, Error, ErrorResponse, Result, generate_random_text, limits};
use bytes::Bytes;
use parking_lot::Mutex;
use rmcp::model::{
    self, CacheScope, CallToolRequestParams, CallToolResponse, CallToolResult,
    CancelledNotificationParam, ContentBlock, CustomRequest, CustomResult, ErrorCode, Extensions,
    Implementation, InitializeRequestParams, InitializeResult, ListToolsResult,
    PaginatedRequestParams, ProgressNotificationParam, ProtocolVersion, RequestId,
    ServerCapabilities, ServerConfig, ToolAnnotations,
};
use rmcp::service::{NotificationContext, RequestContext};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};

use crate::render::render_response;
use crate::router::normalize_query_args;
use crate::truncate::MAX_RESULT_BYTES;

/// MCP clients time out after about a minute.
const CALL_TIMEOUT: Duration = Duration::from_secs(44);
const PROGRESS_INTERVAL: Duration = Duration::from_secs(2);
/// An image up to this size also stays in the result's `base64` field.
const MAX_INLINE_IMAGE_BYTES: usize = 4096;
const CONNECTION_ID_LENGTH: usize = 20;
const TOOL_LIST_TTL_MILLISECONDS: u64 = 3_600_000;

static TOOLS: LazyLock<Vec<model::Tool>> =
    LazyLock::new(|| Tool::ALL.into_iter().map(declare_tool).collect());

/// Delivers a tool call to the Hub's `mcp.call` method.
pub trait Relay: Send + Sync + 'static {
    fn call(
        &self,
        call: ToolCall,
        extensions: Extensions,
    ) -> impl Future<Output = Result<Bytes>> + Send;

    /// Returns whether the server is stopping, which closes every stream without cancelling its call.
    fn is_shutting_down(&self) -> bool {
        false
    }
}

pub struct McpServer<R> {
    relay: R,
    /// Unset for a stateless client, which is identified only by its name.
    connection_id: OnceLock<String>,
    /// For each request that waits for a turn, the call that interrupts that turn.
    interrupt_calls: Mutex<HashMap<RequestId, (ToolCall, Extensions)>>,
}

impl<R: Relay> McpServer<R> {
    /// Creates a server for a transport that serves one client for its whole lifetime.
    pub fn for_single_client(relay: R) -> Self {
        Self {
            connection_id: generate_random_text(CONNECTION_ID_LENGTH).into(),
            ..Self::new(relay)
        }
    }

    pub(crate) fn new(relay: R) -> Self {
        Self {
            relay,
            connection_id: OnceLock::new(),
            interrupt_calls: Mutex::default(),
        }
    }

    async fn relay_with_timeout(
        &self,
        call: ToolCall,
        extensions: Extensions,
    ) -> Result<CallToolResult> {
        let is_codex = call.client.starts_with("codex");
        let (name, arguments) = identify_call(&call);
        let relayed = self.relay.call(call, extensions);
        let Ok(response) = tokio::time::timeout(CALL_TIMEOUT, relayed).await else {
            let message = format!(
                "the call did not finish within {} s, and is still running",
                CALL_TIMEOUT.as_secs()
            );
            return Err(Error::new(Code::OutcomeUnknown, message)
                .with_hint("See how it ended with ara_session action \"status\""));
        };
        let mut result = build_success_result(&name, &arguments, &response?)?;
        // Codex ignores the content of a result that has structured content.
        if is_codex
            && result
                .content
                .iter()
                .any(|block| block.as_image().is_some())
        {
            result.structured_content = None;
        }
        Ok(result)
    }

    /// Interrupts the turn that the request `request_id` waits for, if it waits for one.
    async fn interrupt_request(&self, request_id: &RequestId) {
        let Some((call, extensions)) = self.interrupt_calls.lock().remove(request_id) else {
            return;
        };
        if let Err(error) = self.relay.call(call, extensions).await {
            tracing::warn!("cannot interrupt a cancelled turn: {}", error.message);
        }
    }

    /// Reports progress until it is dropped. From revision 2026-07-28 a client cancels an HTTP
    /// request by closing its stream, so that interrupts the turn.
    async fn supervise_request(&self, context: &RequestContext<RoleServer>) -> ! {
        context
            .ct
            .run_until_cancelled(report_progress(context))
            .await;
        let is_stateless = self.connection_id.get().is_none()
            && context.protocol_version() >= Some(ProtocolVersion::V_2026_07_28);
        if is_stateless && !self.relay.is_shutting_down() {
            self.interrupt_request(&context.id).await;
        }
        std::future::pending().await
    }
}

impl<R: Relay> ServerHandler for McpServer<R> {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("ara", ara_proto::VERSION))
            .with_instructions(tools::INSTRUCTIONS)
    }

    async fn initialize(
        &self,
        request: InitializeRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<InitializeResult, ErrorData> {
        self.connection_id
            .get_or_init(|| generate_random_text(CONNECTION_ID_LENGTH));
        context.peer.set_peer_info(request.clone());
        self.negotiate_initialize(&request)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        Ok(ListToolsResult::with_all_items(TOOLS.clone())
            .with_ttl_ms(TOOL_LIST_TTL_MILLISECONDS)
            .with_cache_scope(CacheScope::Public))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        context: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let Ok(tool) = request.name.parse() else {
            let message = format!("unknown tool `{:.80}`", request.name);
            return Err(ErrorData::invalid_params(message, None));
        };
        let client = get_client_name(&context);
        let call = ToolCall {
            tool,
            arguments: request.arguments.unwrap_or_default(),
            connection: self.connection_id.get().unwrap_or(&client).clone(),
            client,
            project: None,
        };
        if let Some(interrupt_call) = build_interrupt_call(&call) {
            let entry = (interrupt_call, context.extensions.clone());
            self.interrupt_calls
                .lock()
                .insert(context.id.clone(), entry);
        }
        let outcome = tokio::select! {
            outcome = self.relay_with_timeout(call, context.extensions.clone()) => outcome,
            never = self.supervise_request(&context) => never,
        };
        self.interrupt_calls.lock().remove(&context.id);
        Ok(CallToolResponse::Complete(
            outcome.unwrap_or_else(build_error_result),
        ))
    }

    async fn on_custom_request(
        &self,
        request: CustomRequest,
        _: RequestContext<RoleServer>,
    ) -> Result<CustomResult, ErrorData> {
        Err(ErrorData::new(
            ErrorCode::METHOD_NOT_FOUND,
            request.method,
            None,
        ))
    }

    /// Interrupts a turn when the user cancels its request.
    async fn on_cancelled(
        &self,
        notification: CancelledNotificationParam,
        _: NotificationContext<RoleServer>,
    ) {
        if let Some(request_id) = notification.request_id {
            self.interrupt_request(&request_id).await;
        }
    }
}

/// Sends the elapsed seconds as progress, if the client asked for it. Never returns.
async fn report_progress(context: &RequestContext<RoleServer>) {
    let Some(token) = context.meta.get_progress_token() else {
        return std::future::pending().await;
    };
    let started_at = Instant::now();
    loop {
        tokio::time::sleep(PROGRESS_INTERVAL).await;
        let seconds = started_at.elapsed().as_secs_f64();
        let progress = ProgressNotificationParam::new(token.clone(), seconds)
            .with_message(format!("Running for {seconds:.0} s"));
        // This fails only if the client has disconnected.
        let _ = context.peer.notify_progress(progress).await;
    }
}

fn declare_tool(tool: Tool) -> model::Tool {
    let annotations = ToolAnnotations::new()
        .read_only(tool.is_read_only())
        .idempotent(tool.is_read_only())
        .open_world(tool == Tool::Apply);
    model::Tool::new(
        tool.to_string(),
        tool.build_description(),
        tool.build_schema(),
    )
    .annotate(annotations)
}

fn get_client_name(context: &RequestContext<RoleServer>) -> String {
    // rmcp substitutes its own name for that of a client that gave none.
    if let Some(client) = context.client_info()
        && client.name != "rmcp"
        && limits::check_name("a client's name", &client.name).is_ok()
    {
        return client.name;
    }
    "mcp".to_owned()
}

/// Builds the call that interrupts `call`, if `call` runs a turn or waits for one.
fn build_interrupt_call(call: &ToolCall) -> Option<ToolCall> {
    let is_turn_wait = call
        .arguments
        .get("query")
        .is_some_and(|query| query == "turn.wait");
    if call.tool != Tool::Apply && !is_turn_wait {
        return None;
    }
    let mut arguments = Object::new();
    for name in ["session", "project"] {
        if let Some(value) = call.arguments.get(name) {
            arguments.insert(name.to_owned(), value.clone());
        }
    }
    arguments.insert("action".to_owned(), "interrupt".into());
    Some(ToolCall {
        tool: Tool::Session,
        arguments,
        client: call.client.clone(),
        connection: call.connection.clone(),
        project: None,
    })
}

/// Returns the name of the query that `call` makes, or `apply`, with the query's arguments.
fn identify_call(call: &ToolCall) -> (String, Value) {
    let get_argument = |name: &str| call.arguments.get(name).unwrap_or(&Value::Null);
    match call.tool {
        Tool::Apply => ("apply".to_owned(), Value::Null),
        Tool::Query => {
            let name = get_argument("query").as_str().unwrap_or_default();
            (
                name.to_owned(),
                normalize_query_args(call.arguments.clone()),
            )
        }
        Tool::Session | Tool::Describe => (String::new(), Value::Null),
    }
}

/// Returns `response` as plain text for the model, and as structured content for programs.
fn build_success_result(name: &str, arguments: &Value, response: &[u8]) -> Result<CallToolResult> {
    let mut json: Value = serde_json::from_slice(response)?;
    let image = extract_image(&mut json);
    let text = render_response(name, arguments, &json, MAX_RESULT_BYTES);
    let mut content = vec![ContentBlock::text(text)];
    content.extend(image);
    // Clients of the older protocol revision require structured content to be an object.
    if !json.is_object() {
        json = json!({ "items": json });
    }
    let mut result = CallToolResult::success(content);
    result.structured_content = Some(json);
    Ok(result)
}

/// Moves an image out of `response`. As base64 text it costs many tokens, and a model cannot see it.
fn extract_image(response: &mut Value) -> Option<ContentBlock> {
    let base64 = response.get("base64")?.as_str()?;
    let image = ContentBlock::image(base64, response.get("mimeType")?.as_str()?);
    if base64.len() > MAX_INLINE_IMAGE_BYTES {
        response.as_object_mut()?.shift_remove("base64");
    }
    Some(image)
}

fn build_error_result(error: Error) -> CallToolResult {
    let mut result = CallToolResult::error(vec![ContentBlock::text(error.format_with_details())]);
    result.structured_content = Some(json!(ErrorResponse { error }));
    result
}
