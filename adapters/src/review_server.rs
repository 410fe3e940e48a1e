//! The MCP server through which the agent reviews its session and asks for scopes. It offers only
//! that: any other tool would bypass the user's permission rules, or reach another session.

use std::net::Ipv4Addr;
use std::sync::Arc;

use ara_proto::method::Method;
use ara_proto::method::session::{GetStatus, RequestScopes};
use ara_proto::method::work::{CreateCheckpoint, Diff, Rollback};
use ara_proto::schema::{self, Object};
use ara_proto::tools::{Tool, ToolCall, list_agent_actions};
use ara_proto::{Code, Error, Result, generate_random_text};
use axum::Router;
use axum::extract::Request;
use axum::http::{StatusCode, header};
use axum::middleware::map_request;
use rmcp::model::{
    self, CallToolRequestParams, CallToolResponse, CallToolResult, ContentBlock, Implementation,
    ListToolsResult, PaginatedRequestParams, ServerCapabilities, ServerConfig,
};
use rmcp::service::RequestContext;
use rmcp::transport::streamable_http_server::session::local::LocalSessionManager;
use rmcp::transport::{StreamableHttpServerConfig, StreamableHttpService};
use rmcp::{ErrorData, RoleServer, ServerHandler};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::session::{AgentSession, format_error};

const TOKEN_CHARS: usize = 32;
const METHODS: [&str; 5] = [
    RequestScopes::NAME,
    GetStatus::NAME,
    Diff::NAME,
    CreateCheckpoint::NAME,
    Rollback::NAME,
];

const INSTRUCTIONS: &str = "Your shell commands and file edits run through Ara, which confines them \
    to this project and records them. Without a further scope there is no network, and nothing outside \
    the project is readable or writable. Use relative paths in commands, and create scratch files by \
    shell, in $TMPDIR. A process left running with `&` stops when its command ends. If Ara denies \
    something that the task needs, tell the user to run `ara approve` in another terminal, and ask for \
    the scope with ara_session action `request`.";

/// Where the server listens. Any local user can connect, so each request needs `token`.
pub struct ReviewEndpoint {
    pub url: String,
    pub token: String,
}

#[derive(Clone)]
struct ReviewServer(Arc<AgentSession>);

/// Starts the server on loopback, as a task of `servers`.
pub async fn start_review_server(
    session: Arc<AgentSession>,
    servers: &mut JoinSet<()>,
) -> Result<ReviewEndpoint> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let url = format!("http://{}/mcp", listener.local_addr()?);
    let token = generate_random_text(TOKEN_CHARS);
    let expected_header = format!("Bearer {token}");
    let check_token = move |request: Request| {
        let header = request.headers().get(header::AUTHORIZATION);
        let is_authorized = header.is_some_and(|header| *header == expected_header);
        async move {
            is_authorized
                .then_some(request)
                .ok_or(StatusCode::FORBIDDEN)
        }
    };
    // An idle MCP session would expire, so the server keeps none.
    let config = StreamableHttpServerConfig::default()
        .with_legacy_session_mode(false)
        .with_json_response(true);
    let service = StreamableHttpService::new(
        move || Ok(ReviewServer(session.clone())),
        Arc::new(LocalSessionManager::default()),
        config,
    );
    let router = Router::new()
        .route_service("/mcp", service)
        .route_layer(map_request(check_token));
    servers.spawn(async {
        // `serve` retries after errors, and never returns.
        let _ = axum::serve(listener, router).await;
    });
    Ok(ReviewEndpoint { url, token })
}

impl ReviewServer {
    async fn call_action(&self, mut arguments: Object) -> Result<Value> {
        let action = arguments
            .get("action")
            .and_then(Value::as_str)
            .unwrap_or_default();
        if !METHODS.contains(&format!("session.{action}").as_str()) {
            let message = format!("`action` must be one that the tool lists, got `{action:.80}`");
            return Err(Error::new(Code::BadArguments, message));
        }
        let session = self.0.id().to_string();
        arguments.insert("session".to_owned(), session.as_str().into());
        let call = ToolCall {
            tool: Tool::Session,
            arguments,
            client: "adapter".to_owned(),
            connection: session,
            project: None,
        };
        self.0.client().call(&call).await
    }
}

impl ServerHandler for ReviewServer {
    fn get_info(&self) -> ServerConfig {
        ServerConfig::new(ServerCapabilities::builder().enable_tools().build())
            .with_server_info(Implementation::new("ara", ara_proto::VERSION))
            .with_instructions(INSTRUCTIONS)
    }

    async fn list_tools(
        &self,
        _: Option<PaginatedRequestParams>,
        _: RequestContext<RoleServer>,
    ) -> Result<ListToolsResult, ErrorData> {
        let tools = ListToolsResult::with_all_items(vec![declare_tool()]);
        Ok(tools
            .with_ttl_ms(0)
            .with_cache_scope(model::CacheScope::Private))
    }

    async fn call_tool(
        &self,
        request: CallToolRequestParams,
        _: RequestContext<RoleServer>,
    ) -> Result<CallToolResponse, ErrorData> {
        let result = match self
            .call_action(request.arguments.unwrap_or_default())
            .await
        {
            Ok(response) => CallToolResult::success(vec![ContentBlock::text(response.to_string())]),
            Err(error) => {
                let mut content = vec![ContentBlock::text(format_error(&error))];
                let details = error.details.to_json();
                content.extend(details.map(|details| ContentBlock::text(details.to_string())));
                CallToolResult::error(content)
            }
        };
        Ok(CallToolResponse::Complete(result))
    }
}

/// Declares `ara_session` with only the actions of [`METHODS`], and their fields.
fn declare_tool() -> model::Tool {
    let mut description =
        "Ask for a scope, or review and undo your changes. Set `action` to one of:".to_owned();
    let mut actions = Vec::new();
    let mut properties = Object::new();
    for (action, spec) in list_agent_actions().filter(|(_, spec)| METHODS.contains(&spec.name)) {
        let action_schema = spec.build_agent_schema();
        let signature = schema::format_signature(action, &action_schema);
        description += &format!(
            "\n- {signature}: {}",
            schema::get_description(&action_schema)
        );
        for field in schema::list_fields(&action_schema) {
            properties.insert(field.name.to_owned(), field.schema.clone());
        }
        actions.push(action);
    }
    properties.insert(
        "action".to_owned(),
        json!({"type": "string", "enum": actions}),
    );
    let input_schema = Object::from_iter([
        ("type".to_owned(), json!("object")),
        ("properties".to_owned(), properties.into()),
        ("required".to_owned(), json!(["action"])),
    ]);
    model::Tool::new(Tool::Session.to_string(), description, input_schema)
}
