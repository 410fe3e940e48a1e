//! The adapter's two sockets: HTTP for the plugin, and lines of JSON for the helpers.

use std::collections::HashSet;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use ara_proto::{Result, limits};
use axum::extract::{DefaultBodyLimit, State};
use axum::routing::post;
use axum::{Json, Router};
use parking_lot::Mutex;
use serde::Deserialize;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::net::{UnixListener, UnixStream};

use super::client_files::ClientFiles;
use super::protocol::{EXIT_BLOCK, HelperRequest, ToolUse};
use super::shell::send_event;
use super::tools::{RunRequest, RunResponse, Tools};
use crate::process::ProcessEvent;
use crate::session::{AgentSession, format_error};

pub struct Adapter {
    tools: Tools,
    has_plugin_started: AtomicBool,
    /// The ids of the calls that the plugin has heard, and the guard has not yet checked.
    announced_calls: Mutex<HashSet<String>>,
}

#[derive(Deserialize)]
struct Prompt {
    text: String,
}

impl Adapter {
    pub fn new(session: Arc<AgentSession>, files: ClientFiles, shell_prefix: PathBuf) -> Self {
        Self {
            tools: Tools::new(session, files, shell_prefix),
            has_plugin_started: AtomicBool::new(false),
            announced_calls: Mutex::default(),
        }
    }

    pub fn has_plugin_started(&self) -> bool {
        self.has_plugin_started.load(Ordering::Relaxed)
    }

    pub async fn serve_plugin(self: Arc<Self>, listener: UnixListener) {
        let router = Router::new()
            .route("/start", post(handle_start))
            .route("/prompt", post(handle_prompt))
            .route("/announce", post(handle_announce))
            .route("/run", post(handle_run))
            .layer(DefaultBodyLimit::max(limits::MAX_REQUEST_BYTES))
            .with_state(self);
        // `serve` retries after errors, and never returns.
        let _ = axum::serve(listener, router).await;
    }

    pub async fn serve_helpers(self: Arc<Self>, mut listener: UnixListener) {
        loop {
            let (stream, _) = axum::serve::Listener::accept(&mut listener).await;
            // After an error the connection closes, which the helper reports.
            tokio::spawn(self.clone().serve_helper(stream));
        }
    }

    async fn serve_helper(self: Arc<Self>, mut stream: UnixStream) -> Result<()> {
        let mut line = String::new();
        BufReader::new(&mut stream).read_line(&mut line).await?;
        match serde_json::from_str(&line)? {
            HelperRequest::Run(request) => self.tools.shell.serve(request, stream).await,
            HelperRequest::Guard(call) => send_event(&mut stream, &self.check_call(&call)).await,
        }
    }

    fn check_call(&self, call: &ToolUse) -> ProcessEvent {
        let (code, report) = if self.announced_calls.lock().remove(&call.tool_use_id) {
            (0, "")
        } else {
            (
                EXIT_BLOCK,
                "Ara's plugin is not loaded. Ask the user to restart `ara claude`.",
            )
        };
        let report = report.to_owned();
        ProcessEvent::Exit { code, report }
    }
}

async fn handle_start(State(adapter): State<Arc<Adapter>>) -> Json<()> {
    adapter.has_plugin_started.store(true, Ordering::Relaxed);
    Json(())
}

/// Responds with the reason to drop the prompt, if there is one.
async fn handle_prompt(
    State(adapter): State<Arc<Adapter>>,
    prompt: Json<Prompt>,
) -> Json<Option<String>> {
    // The model can schedule a prompt, and so invoke a skill without the Skill tool.
    if prompt.text.trim_start().starts_with('/')
        && let Err(error) = adapter.tools.check_definitions_unchanged().await
    {
        return Json(Some(format_error(&error)));
    }
    // The client also submits the completion of a background task as a prompt.
    if !prompt.text.starts_with("<task-notification>") {
        // If Ara is down, the first tool call reports it.
        let _ = adapter.tools.session.record_prompt(&prompt.text).await;
    }
    Json(None)
}

async fn handle_announce(State(adapter): State<Arc<Adapter>>, call: Json<ToolUse>) -> Json<()> {
    adapter.announced_calls.lock().insert(call.0.tool_use_id);
    Json(())
}

async fn handle_run(
    State(adapter): State<Arc<Adapter>>,
    Json(request): Json<RunRequest>,
) -> Json<RunResponse> {
    let response = adapter.tools.run(request).await;
    Json(response.unwrap_or_else(|error| RunResponse::Deny {
        reason: format_error(&error),
    }))
}
