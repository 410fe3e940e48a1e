//! Sends a session's calls to its worker: through the Hub or, under `--offline`, directly.

use ara_device_agent::Settings;
use ara_proto::hands::Request;
use ara_proto::method::admin::Me;
use ara_proto::method::work::Query;
use ara_proto::method::{Method, SessionCall, SessionRequest, SessionSelector};
use ara_proto::{Author, AuthorKind, Code, Error, Result, ResultExt, Scopes, SessionId};
use bytes::Bytes;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::context::Context;
use crate::environment::detect_agent_shell;

/// The way that calls take to the worker.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Route {
    Hub,
    /// Directly to this machine's journal, with every scope.
    Offline,
}

impl Route {
    pub fn from_offline_flag(is_offline: bool) -> Self {
        if is_offline { Self::Offline } else { Self::Hub }
    }
}

pub struct SessionClient<'a> {
    pub context: &'a Context,
    pub selector: SessionSelector,
    route: Route,
}

impl<'a> SessionClient<'a> {
    /// Creates a client for the session that the global options select.
    pub fn new(context: &'a Context, route: Route) -> Result<Self> {
        Self::with_selector(context, route, SessionSelector::default())
    }

    /// Like [`Self::new`], but the fields of `selector` override the global options.
    pub fn with_selector(
        context: &'a Context,
        route: Route,
        selector: SessionSelector,
    ) -> Result<Self> {
        if route == Route::Offline
            && let Some(agent) = detect_agent_shell()
        {
            let message = format!(
                "`--offline` bypasses scope checks, and is not allowed in an agent's shell \
                 ({agent} detected)"
            );
            return Err(Error::new(Code::Forbidden, message).with_hint("Omit `--offline`"));
        }
        Ok(Self {
            context,
            selector: context.resolve_selector(selector)?,
            route,
        })
    }

    pub fn for_session(context: &'a Context, session: SessionId) -> Self {
        let selector = SessionSelector {
            session: Some(session),
            ..SessionSelector::default()
        };
        Self {
            context,
            selector,
            route: Route::Hub,
        }
    }

    /// Runs `action` in the selected session. If that session is the person's own and has ended,
    /// runs `action` again in an ephemeral session, and passes it the id of the ended one.
    pub async fn run_with_ended_session_fallback<T>(
        &self,
        action: impl AsyncFn(&SessionClient<'_>, Option<SessionId>) -> Result<T>,
    ) -> Result<T> {
        let error = match action(self, None).await {
            Ok(value) => return Ok(value),
            Err(error) => error,
        };
        let Some(project_id) = &error.details.ended_in else {
            return Err(error);
        };
        let project = self
            .selector
            .project
            .clone()
            .unwrap_or_else(|| project_id.to_string());
        let selector = SessionSelector {
            ephemeral: Some(self.context.build_begin_params(Some(project))?),
            ..SessionSelector::default()
        };
        action(&Self { selector, ..*self }, self.selector.session.clone()).await
    }

    /// Formats the command line that runs `ara SUBCOMMAND` in this session.
    pub fn format_command_line(&self, subcommand: &str) -> String {
        match &self.selector.session {
            Some(session) => format!("ara {subcommand} --session {session}"),
            None => format!("ara {subcommand}"),
        }
    }

    /// Returns the author of an ephemeral session.
    pub async fn resolve_author(&self) -> Result<Author> {
        if let Some(author) = self.context.detect_author()? {
            return Ok(author);
        }
        let name = match self.route {
            Route::Hub => self.context.call(&Me {}).await?.name,
            Route::Offline => Settings::load(&self.context.home)?.owner,
        };
        Ok(Author::new(AuthorKind::Human, &name)?)
    }

    pub async fn call<M: Method>(&self, params: M) -> Result<M::Response> {
        Ok(serde_json::from_slice(
            &self.call_raw(M::NAME, params).await?,
        )?)
    }

    pub async fn query<T: DeserializeOwned>(
        &self,
        query: impl Into<ara_proto::command::Query>,
    ) -> Result<T> {
        let json = self
            .call_raw(Query::NAME, Query::from_typed(query)?)
            .await?;
        Ok(serde_json::from_slice(&json)?)
    }

    /// Calls the method `name`, and returns its response as JSON text.
    pub async fn call_raw(&self, name: &str, params: impl Serialize) -> Result<Bytes> {
        if self.route == Route::Offline {
            return self.call_offline(name, serde_json::to_value(params)?).await;
        }
        let request = SessionRequest {
            selector: &self.selector,
            params,
        };
        self.context.get_client()?.call_raw(name, &request).await
    }

    async fn call_offline(&self, name: &str, params: serde_json::Value) -> Result<Bytes> {
        let settings = Settings::load(&self.context.home)?;
        let project = self.context.find_local_project(&settings)?;
        let workspace = self
            .context
            .home
            .create_workspace(project, &Scopes::all())?;
        let request = Request {
            session: self
                .selector
                .session
                .clone()
                .unwrap_or_else(SessionId::random),
            author: self.resolve_author().await?,
            scopes: Scopes::all(),
            epoch: None,
            machine: None,
            action: SessionCall::parse(name, params)?.try_into()?,
        };
        tokio::task::spawn_blocking(|| ara_hands::run_offline(workspace, request))
            .await
            .with_code(Code::Internal, "cannot read the journal")?
    }
}
