//! The state that every command starts from: the home, the Hub, the author and the project.

use std::cell::{Cell, OnceCell};
use std::path::{Path, PathBuf};

use ara_client::Client;
use ara_device_agent::{Home, Settings};
use ara_proto::device::RegisteredProject;
use ara_proto::method::session::{Begin, no_session_error};
use ara_proto::method::{Method, SessionSelector};
use ara_proto::{Author, AuthorKind, Code, Error, Result, ResultExt, SessionId};
use clap::Args;
use serde::Serialize;
use tokio_util::sync::CancellationToken;

use crate::environment::{detect_agent_shell, get_variable};
use crate::login::Login;
use crate::output::{Output, format_table};

#[derive(Args)]
#[command(next_help_heading = "Options for every command")]
pub struct GlobalOptions {
    /// Print one JSON value, errors included
    #[arg(long, global = true)]
    pub json: bool,
    /// The project. Default: the session's, or the one that contains the current directory
    #[arg(long, global = true, value_name = "NAME")]
    pub project: Option<String>,
    /// The session to work in. Default: ARA_SESSION, or one just for this command
    #[arg(long, global = true, value_name = "HANDLE")]
    pub session: Option<String>,
    /// `agent:NAME` or `human:NAME`. Default: ARA_AUTHOR, the agent whose shell this is, or you
    #[arg(long, global = true)]
    pub author: Option<Author>,
}

impl GlobalOptions {
    /// Returns the session from `--session`, or else from `ARA_SESSION`.
    pub fn resolve_session(&self) -> Result<Option<SessionId>> {
        let Some(handle) = self.session.clone().or_else(|| get_variable("ARA_SESSION")) else {
            return Ok(None);
        };
        let session = handle.parse().map_err(|_| no_session_error(handle))?;
        Ok(Some(session))
    }
}

pub struct Context {
    pub home: Home,
    pub output: Output,
    pub options: GlobalOptions,
    /// Cancelled by Ctrl-C or SIGTERM.
    pub shutdown: CancellationToken,
    /// The exit status of a command that returns `Ok`.
    pub exit_status: Cell<u8>,
    client: OnceCell<Client>,
}

impl Context {
    pub fn new(options: GlobalOptions) -> Result<Self> {
        Ok(Self {
            home: Home::locate()?,
            output: Output { json: options.json },
            options,
            shutdown: CancellationToken::new(),
            exit_status: Cell::new(0),
            client: OnceCell::new(),
        })
    }

    /// Returns the client for the current login, which is created on first use.
    pub fn get_client(&self) -> Result<&Client> {
        if let Some(client) = self.client.get() {
            return Ok(client);
        }
        let mut client = Login::resolve(&self.home)?.create_client()?;
        if detect_agent_shell().is_some()
            || self
                .get_explicit_author()?
                .is_some_and(|author| !author.is_human())
        {
            client = client.for_agent();
        }
        Ok(self.client.get_or_init(|| client))
    }

    pub async fn call<M: Method>(&self, params: &M) -> Result<M::Response> {
        self.get_client()?.call(params).await
    }

    /// Calls a method, and prints its response as JSON or through `format_text`.
    pub async fn call_and_print<M: Method>(
        &self,
        params: &M,
        format_text: impl FnOnce(&M::Response) -> String,
    ) -> Result<()> {
        let response = self.call(params).await?;
        self.output.print_result(&response, format_text);
        Ok(())
    }

    /// Calls a method that returns a list, and prints it. See [`format_table`].
    pub async fn call_and_print_table<T: Serialize>(
        &self,
        params: &impl Method<Response = Vec<T>>,
        columns: &[&str],
        empty_message: &str,
    ) -> Result<()> {
        self.call_and_print(params, |rows| format_table(rows, columns, empty_message))
            .await
    }

    /// Runs `future`, or fails with [`Code::Cancelled`] on Ctrl-C or SIGTERM.
    pub async fn run_until_interrupted<T>(
        &self,
        future: impl Future<Output = Result<T>>,
    ) -> Result<T> {
        match self.shutdown.run_until_cancelled(future).await {
            Some(result) => result,
            None => Err(Error::new(Code::Cancelled, "interrupted")),
        }
    }

    /// Returns the author from `--author`, or else from `ARA_AUTHOR`.
    pub fn get_explicit_author(&self) -> Result<Option<Author>> {
        if let Some(author) = &self.options.author {
            return Ok(Some(author.clone()));
        }
        let Some(text) = get_variable("ARA_AUTHOR") else {
            return Ok(None);
        };
        match text.trim().parse::<Author>() {
            Ok(author) => Ok(Some(author)),
            Err(cause) => Err(Error::from(cause).at("ARA_AUTHOR")),
        }
    }

    /// Returns the explicit author, or else the agent in whose shell this process runs.
    pub fn detect_author(&self) -> Result<Option<Author>> {
        if let Some(author) = self.get_explicit_author()? {
            return Ok(Some(author));
        }
        let agent = detect_agent_shell().map(|name| Author::new(AuthorKind::Agent, name));
        Ok(agent.transpose()?)
    }

    /// Builds the parameters of a session for this command alone. Without an author, the Hub uses
    /// the token's user.
    pub fn build_begin_params(&self, project: Option<String>) -> Result<Begin> {
        let project = match project {
            Some(project) => Some(project),
            None => self.resolve_project()?,
        };
        Ok(Begin {
            author: self.detect_author()?,
            project,
            brief: true,
            ..Begin::default()
        })
    }

    /// Completes `selector` from the global options. Without a session, selects an ephemeral one.
    pub fn resolve_selector(&self, selector: SessionSelector) -> Result<SessionSelector> {
        let project = selector.project.or_else(|| self.options.project.clone());
        let session = selector.session.or(self.options.resolve_session()?);
        if session.is_some() {
            return Ok(SessionSelector {
                session,
                project,
                ephemeral: None,
            });
        }
        Ok(SessionSelector {
            ephemeral: Some(self.build_begin_params(project)?),
            ..SessionSelector::default()
        })
    }

    /// Fails if the author is an agent, since only a person may decide a request for scopes.
    pub fn require_person(&self) -> Result<()> {
        if let Some(author) = self.detect_author()?
            && !author.is_human()
        {
            let message = format!("{author} may not decide requests for scopes");
            return Err(Error::new(Code::Forbidden, message)
                .with_hint("Ask the device's owner to do it in their own terminal"));
        }
        Ok(())
    }

    /// Returns `--project`, or else the id of the project that contains the current directory.
    pub fn resolve_project(&self) -> Result<Option<String>> {
        if self.options.project.is_some() {
            return Ok(self.options.project.clone());
        }
        match Settings::find(&self.home)? {
            Some(settings) if !settings.projects.is_empty() => {
                Ok(Some(self.find_local_project(&settings)?.id.to_string()))
            }
            // On a machine without projects, the Hub selects the caller's only one.
            _ => Ok(None),
        }
    }

    /// Finds `--project`, or else the current directory's project, in this device's `settings`.
    pub fn find_local_project<'a>(&self, settings: &'a Settings) -> Result<&'a RegisteredProject> {
        let project = match &self.options.project {
            Some(name) => settings
                .projects
                .iter()
                .find(|project| project.name == *name),
            None => settings.find_project_at(".".as_ref()),
        };
        project.ok_or_else(|| {
            let message = match &self.options.project {
                Some(name) => format!("no project `{name}` on this machine"),
                None => "the current directory is not in a project".to_owned(),
            };
            Error::new(Code::NoSuchProject, message).with_hint(
                "Run this in a project's directory, pass `--project`, or register this one with \
                 `ara project add`",
            )
        })
    }

    /// Converts a path as a shell passes it, absolute or relative to the current directory, to one
    /// relative to its project's root. The root itself is `None`.
    ///
    /// A path outside this device's projects, or in another than `--project`, is assumed to be
    /// relative to the root already.
    pub fn resolve_project_path(&self, argument: Option<&str>) -> Result<Option<String>> {
        let Some(argument) = argument else {
            return Ok(None);
        };
        let absolute_path = std::path::absolute(argument)
            .with_code(Code::BadArguments, format!("`{argument}` is not a path"))?;
        let canonical_path = canonicalize_existing_ancestor(&absolute_path);
        let mut projects = Settings::find(&self.home)?
            .map(|settings| settings.projects)
            .unwrap_or_default();
        if let Some(name) = &self.options.project {
            projects.retain(|project| project.name == *name);
        }
        let relative_path = projects
            .iter()
            .find_map(|project| canonical_path.strip_prefix(&project.path).ok()?.to_str())
            .unwrap_or(argument);
        if relative_path.is_empty() {
            return Ok(None);
        }
        Ok(Some(relative_path.to_owned()))
    }
}

/// Canonicalizes the longest existing prefix of `path`, since a deleted file cannot be resolved.
/// A final symbolic link is not followed: it names itself.
fn canonicalize_existing_ancestor(path: &Path) -> PathBuf {
    let skipped_count = usize::from(path.is_symlink());
    for ancestor in path.ancestors().skip(skipped_count) {
        if let Ok(canonical) = ancestor.canonicalize()
            && let Ok(rest) = path.strip_prefix(ancestor)
        {
            return canonical.join(rest);
        }
    }
    path.to_owned()
}
