//! Decides where each of Claude Code's tools runs. A tool that is not listed here is denied.

use std::path::PathBuf;
use std::sync::Arc;

use ara_proto::method::work::Diff;
use ara_proto::{Code, Error, Result, ResultExt, Scope, Scopes};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use url::Url;

use super::client_files::ClientFiles;
use super::files::{self, EditInput, ReadInput, ReadOutput, WriteInput, WriteOutput};
use super::shell::{CommandDetails, Shell};
use crate::session::AgentSession;

/// The tools that neither run a command nor touch the project, and those of MCP.
const CLIENT_TOOLS: &[&str] = &[
    "AskUserQuestion",
    "CronDelete",
    "CronList",
    "EndConversation",
    "EnterPlanMode",
    "ExitPlanMode",
    "GetGoal",
    "GetTask",
    "ListAgents",
    "ListMcpResourcesTool",
    "PauseGoal",
    "PushNotification",
    "ReadMcpResourceDirTool",
    "ReadMcpResourceTool",
    "ReadNotifications",
    "ReportFindings",
    "ScheduleWakeup",
    "SendUserMessage",
    "SetGoal",
    "StructuredOutput",
    "TaskCreate",
    "TaskGet",
    "TaskList",
    "TaskStop",
    "TaskUpdate",
    "TodoWrite",
    "ToolSearch",
    "WaitForMcpServers",
];

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct RunRequest {
    /// The tool's input, with its name as `tool`.
    call: Value,
    /// The client's current `CLAUDE_CODE_SHELL_PREFIX`.
    shell_prefix: Option<PathBuf>,
    /// The conversation's subagents, for `SendMessage`.
    agents: Vec<Subagent>,
}

#[derive(Deserialize)]
struct Subagent {
    id: String,
    name: Option<String>,
}

#[derive(Serialize)]
#[serde(tag = "action", rename_all = "camelCase")]
pub enum RunResponse {
    RunInClient,
    Read {
        result: ReadOutput,
    },
    Written {
        result: WriteOutput,
        notices: Vec<String>,
    },
    Deny {
        reason: String,
    },
}

#[derive(Deserialize)]
#[serde(tag = "tool")]
enum ToolCall {
    Bash {
        command: String,
        description: Option<String>,
        run_in_background: Option<bool>,
    },
    Monitor {
        command: Option<String>,
        description: Option<String>,
        ws: Option<Value>,
    },
    Read(ReadInput),
    Edit(EditInput),
    Write(WriteInput),
    WebFetch {
        url: Url,
    },
    WebSearch,
    Skill,
    Agent {
        isolation: Option<String>,
    },
    SendMessage {
        to: String,
    },
    CronCreate {
        durable: Option<bool>,
    },
    #[serde(other)]
    Other,
}

pub struct Tools {
    pub session: Arc<AgentSession>,
    pub shell: Shell,
    client_files: ClientFiles,
    shell_prefix: PathBuf,
}

impl Tools {
    pub fn new(
        session: Arc<AgentSession>,
        client_files: ClientFiles,
        shell_prefix: PathBuf,
    ) -> Self {
        Self {
            shell: Shell::new(session.clone()),
            session,
            client_files,
            shell_prefix,
        }
    }

    pub async fn run(&self, request: RunRequest) -> Result<RunResponse> {
        let name = request.call["tool"].as_str().unwrap_or_default();
        let call = ToolCall::deserialize(&request.call)
            .with_code(Code::BadArguments, format!("unexpected input of `{name}`"))?;
        match call {
            ToolCall::Bash {
                command,
                description,
                run_in_background,
            } => {
                let details = CommandDetails {
                    description,
                    is_background: run_in_background == Some(true),
                };
                self.expect_command(&request, command, details)?;
            }
            ToolCall::Monitor {
                command: Some(command),
                description,
                ws: None,
            } => {
                let details = CommandDetails {
                    description,
                    is_background: true,
                };
                self.expect_command(&request, command, details)?;
            }
            ToolCall::Read(input) if self.client_files.is_readable(&input.file_path) => {}
            ToolCall::Edit(input) if self.client_files.is_writable(&input.file_path) => {}
            ToolCall::Write(input) if self.client_files.is_writable(&input.file_path) => {}
            ToolCall::Read(input) => {
                if let Some(result) = files::read_file(&self.session, input).await? {
                    return Ok(RunResponse::Read { result });
                }
            }
            ToolCall::Edit(input) => {
                let (result, notices) = files::edit_file(&self.session, input).await?;
                return Ok(RunResponse::Written { result, notices });
            }
            ToolCall::Write(input) => {
                let (result, notices) = files::write_file(&self.session, input).await?;
                return Ok(RunResponse::Written { result, notices });
            }
            ToolCall::WebFetch { url } => check_url(&self.session.get_scopes().await?, &url)?,
            ToolCall::WebSearch => {
                if !self.session.get_scopes().await?.allows(&Scope::Net) {
                    return Err(missing_scope_error(name, &Scope::Net.to_string()));
                }
            }
            ToolCall::Skill | ToolCall::Agent { isolation: None } => {
                self.check_definitions_unchanged().await?
            }
            // Any other recipient is another conversation, which is not confined.
            ToolCall::SendMessage { to } if request.has_agent(&to) => {}
            // A durable schedule is a file in the project, which the client would write.
            ToolCall::CronCreate {
                durable: None | Some(false),
            } => {}
            ToolCall::Other if CLIENT_TOOLS.contains(&name) || name.starts_with("mcp__") => {}
            _ => {
                let message = format!("this use of `{name}` cannot be confined, and is disabled");
                return Err(Error::new(Code::Forbidden, message)
                    .with_hint("Use Bash, Read, Edit, Write, or an Agent without `isolation`"));
            }
        }
        Ok(RunResponse::RunInClient)
    }

    /// Fails if the session has changed a `.claude` directory. A skill or a subagent that is
    /// defined there can declare hooks, which the client would run unconfined.
    pub async fn check_definitions_unchanged(&self) -> Result<()> {
        let mut diff = Diff::default();
        loop {
            let page = self.session.call(diff.clone()).await?;
            let mut paths = page.changes.iter().map(|change| change.path.to_lowercase());
            if let Some(path) = paths.find(|path| format!("/{path}/").contains("/.claude/")) {
                let message = format!(
                    "skills and subagents are disabled, since this session changed `{path}`"
                );
                return Err(Error::new(Code::Forbidden, message)
                    .with_hint("Ask the user to review that change, and restart `ara claude`"));
            }
            if page.cursor.is_none() {
                return Ok(());
            }
            diff.cursor = page.cursor;
        }
    }

    /// Fails unless the client will pass `command` to the adapter's shell prefix.
    fn expect_command(
        &self,
        request: &RunRequest,
        command: String,
        details: CommandDetails,
    ) -> Result<()> {
        if request.shell_prefix.as_ref() != Some(&self.shell_prefix) {
            let message = "a setting has replaced `CLAUDE_CODE_SHELL_PREFIX`";
            return Err(Error::new(Code::SandboxUnavailable, message)
                .with_hint("Ask the user to remove it from Claude Code's managed settings"));
        }
        self.shell.expect_command(command, details);
        Ok(())
    }
}

impl RunRequest {
    fn has_agent(&self, recipient: &str) -> bool {
        let is_recipient =
            |agent: &Subagent| agent.id == recipient || agent.name.as_deref() == Some(recipient);
        self.agents.iter().any(is_recipient)
    }
}

/// Checks that `scopes` allow a GET request to `url`.
fn check_url(scopes: &Scopes, url: &Url) -> Result<()> {
    let host = url.host_str().unwrap_or_default();
    let address = format!("{host}:{}", url.port_or_known_default().unwrap_or_default());
    let is_allowed = [host, &address]
        .iter()
        .flat_map(|target| [format!("net:{target}"), format!("net:read:{target}")])
        .filter_map(|name| name.parse().ok())
        .any(|scope| scopes.allows(&scope));
    if is_allowed {
        return Ok(());
    }
    let target = if url.port().is_some() { &address } else { host };
    Err(missing_scope_error("WebFetch", &format!("net:{target}")))
}

fn missing_scope_error(tool: &str, scope: &str) -> Error {
    Error::new(
        Code::MissingScope,
        format!("`{tool}` needs the scope `{scope}`"),
    )
    .with_hint("Ask for it with ara_session action `request`")
}
