//! Relays one MCP client's tool calls to the Hub.

use ara_client::Client;
use ara_control_plane::mcp::Relay;
use ara_device_agent::{FileFingerprint, Home, Role, Settings, check_project_directory};
use ara_proto::method::Method;
use ara_proto::tools::ToolCall;
use ara_proto::{Author, Code, Error, Execution, Result, SessionId};
use bytes::Bytes;
use rmcp::model::Extensions;
use serde_json::Value;
use tokio::sync::Mutex;

use crate::context::Context;
use crate::environment::has_hub_variable;
use crate::local::{LocalServices, StartMode, get_last_shutdown, is_running, uses_remote_hub};
use crate::login::Login;

/// Connects on the first call, so that a failure reaches the model as a tool error that it can read.
pub struct HubRelay {
    home: Home,
    /// `--project`, or the project that contains the current directory.
    project: Option<String>,
    /// Whether `--project` was given.
    has_explicit_project: bool,
    /// Whether `--one-project` was given.
    is_single_project: bool,
    /// Whether no other Hub is configured, so that this process starts the local services.
    starts_local_services: bool,
    /// The last shutdown as of this process's start. The services are restarted after a crash, but
    /// not after a later `ara down`.
    initial_shutdown: Option<FileFingerprint>,
    /// From `--session` or `ARA_SESSION`.
    session: Option<SessionId>,
    /// From `--author` or `ARA_AUTHOR`.
    author: Option<Author>,
    connection: Mutex<Option<Connection>>,
}

#[derive(Clone)]
struct Connection {
    client: Client,
    /// The project for calls that name none.
    project: Option<String>,
}

impl HubRelay {
    pub fn new(context: &Context, is_single_project: bool) -> Result<Self> {
        let home = &context.home;

        // An unregistered directory is sent as the project, so that the Hub rejects the call and
        // does not fall back to the user's only project.
        let project = context.resolve_project().unwrap_or_else(|_| {
            let directory = check_project_directory(home, ".".as_ref()).ok()?;
            Some(directory.display().to_string())
        });
        Ok(Self {
            home: home.clone(),
            project,
            has_explicit_project: context.options.project.is_some(),
            is_single_project,
            starts_local_services: !has_hub_variable() && !uses_remote_hub(home)?,
            initial_shutdown: get_last_shutdown(home),
            session: context.options.resolve_session()?,
            author: context.get_explicit_author()?,
            connection: Mutex::default(),
        })
    }

    async fn get_connection(&self) -> Result<Connection> {
        let mut cached = self.connection.lock().await;
        if let Some(connection) = &*cached {
            return Ok(connection.clone());
        }
        let connection = if self.starts_local_services {
            self.start_local_services().await?
        } else {
            Connection {
                client: Login::resolve(&self.home)?.create_client()?,
                project: self.project.clone(),
            }
        };
        Ok(cached.insert(connection).clone())
    }

    async fn start_local_services(&self) -> Result<Connection> {
        let last_shutdown = get_last_shutdown(&self.home);
        if last_shutdown.is_some() && last_shutdown != self.initial_shutdown {
            return Err(
                Error::new(Code::HubUnreachable, "Ara's owner has stopped it")
                    .with_hint("Ask them to run `ara up`"),
            );
        }
        self.home.create_directory("")?;
        // Some clients start their servers in `/` or the home directory, which cannot be projects.
        let directory = if self.has_explicit_project {
            None
        } else {
            check_project_directory(&self.home, ".".as_ref()).ok()
        };
        let mut services = LocalServices::new(&self.home, None);
        let (client, registered) = services
            .start(directory.as_deref(), StartMode::Automatic)
            .await?;
        let project = registered
            .map(|project| project.id.to_string())
            .or_else(|| self.project.clone());
        Ok(Connection { client, project })
    }

    async fn send(&self, call: &mut ToolCall) -> Result<Bytes> {
        let connection = self.get_connection().await?;
        call.project = connection.project;
        if self.is_single_project {
            self.restrict_to_project(call)?;
        }
        connection.client.call_raw(ToolCall::NAME, call).await
    }

    /// Returns whether the call did not run, and reconnecting or restarting a service may help.
    fn should_reconnect(&self, error: &Error) -> bool {
        match error.code {
            Code::HubUnreachable => error.execution == Execution::NotStarted,
            Code::DeviceOffline => {
                self.starts_local_services && !is_running(&self.home, Role::Agent)
            }
            _ => false,
        }
    }

    /// Names the connection's project in `call`, so that the Hub rejects any other's sessions.
    fn restrict_to_project(&self, call: &mut ToolCall) -> Result<()> {
        let Some(allowed) = call.project.as_deref() else {
            let message = "this connection was not started in a project's directory";
            return Err(Error::new(Code::NoSuchProject, message)
                .with_hint("Its owner adds `--project=NAME` to the arguments of `ara mcp`"));
        };
        let argument = call.arguments.insert("project".to_owned(), allowed.into());
        let requested = argument
            .as_ref()
            .and_then(Value::as_str)
            .unwrap_or_default();
        if requested.is_empty() || self.is_same_project(allowed, requested)? {
            return Ok(());
        }
        let message = format!("this connection serves one project, and not `{requested:.100}`");
        Err(Error::new(Code::Forbidden, message)
            .at_parameter("project")
            .with_hint("Omit `project`"))
    }

    /// Returns whether `left` and `right`, each a name or an id, refer to one project.
    fn is_same_project(&self, left: &str, right: &str) -> Result<bool> {
        if left == right {
            return Ok(true);
        }
        let Some(settings) = Settings::find(&self.home)? else {
            return Ok(false);
        };
        Ok(settings.projects.iter().any(|project| {
            let identifiers = [project.id.as_str(), &project.name];
            identifiers.contains(&left) && identifiers.contains(&right)
        }))
    }
}

impl Relay for HubRelay {
    async fn call(&self, mut call: ToolCall, _: Extensions) -> Result<Bytes> {
        if let Some(author) = &self.author {
            call.client = author.name().to_owned();
        }
        let get_argument = |name| {
            call.arguments
                .get(name)
                .and_then(Value::as_str)
                .unwrap_or_default()
        };
        if let Some(session) = &self.session
            && get_argument("session").is_empty()
            && get_argument("action").trim_prefix("session.") != "begin"
        {
            call.arguments
                .insert("session".to_owned(), session.as_str().into());
        }
        match self.send(&mut call).await {
            Err(error) if self.should_reconnect(&error) => {
                *self.connection.lock().await = None;
                self.send(&mut call).await
            }
            result => result,
        }
    }
}
