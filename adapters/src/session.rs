//! Typed calls in the session that a client works in.

use std::path::{Component, Path, PathBuf};

use ara_client::Client;
use ara_proto::change::Notice;
use ara_proto::command::{Command, Query};
use ara_proto::method::session::GetStatus;
use ara_proto::method::work::{self, Apply, ApplyResponse, CreateCheckpoint};
use ara_proto::method::{Method, SessionRequest, SessionSelector};
use ara_proto::{Code, Error, Reference, Result, Scopes, SessionId};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

/// The length to which a prompt or a description is truncated, as a `why` or a `label`.
const MAX_SUMMARY_CHARS: usize = 200;
const DEFAULT_WHY: &str = "A tool call of the client";

pub struct AgentSession {
    client: Client,
    id: SessionId,
    /// The project's root, as the client names it.
    root: PathBuf,
    /// The summary of the user's latest prompt.
    prompt: Mutex<Option<String>>,
}

impl AgentSession {
    pub fn new(client: Client, id: SessionId, root: PathBuf) -> Self {
        Self {
            client: client.for_agent(),
            id,
            root,
            prompt: Mutex::default(),
        }
    }

    pub fn id(&self) -> &SessionId {
        &self.id
    }

    pub(crate) fn client(&self) -> &Client {
        &self.client
    }

    pub(crate) fn root(&self) -> &Path {
        &self.root
    }

    pub async fn call<M: Method>(&self, params: M) -> Result<M::Response> {
        let selector = SessionSelector {
            session: Some(self.id.clone()),
            ..SessionSelector::default()
        };
        let request = SessionRequest {
            selector: &selector,
            params,
        };
        self.client.call(&request).await
    }

    pub(crate) async fn query<T: DeserializeOwned>(&self, query: impl Into<Query>) -> Result<T> {
        let response = self.call(work::Query::from_typed(query)?).await?;
        Ok(serde_json::from_value(response)?)
    }

    pub(crate) async fn get_scopes(&self) -> Result<Scopes> {
        Ok(self.call(GetStatus::default()).await?.info.granted)
    }

    /// Runs `command` as a turn whose `why` is the user's prompt.
    pub(crate) async fn apply(&self, command: impl Into<Command>) -> Result<ApplyResponse> {
        self.call(self.build_turn(command, None)?).await
    }

    /// Builds a turn whose `why` is `description`, or else the user's prompt.
    pub(crate) fn build_turn(
        &self,
        command: impl Into<Command>,
        description: Option<&str>,
    ) -> Result<Apply> {
        let why = description
            .and_then(summarize_text)
            .or_else(|| self.prompt.lock().clone())
            .unwrap_or_else(|| DEFAULT_WHY.to_owned());
        let call = serde_json::from_value(serde_json::to_value(command.into())?)?;
        Ok(Apply {
            commands: vec![call],
            why: Some(why),
            ..Apply::default()
        })
    }

    /// Creates a checkpoint for `prompt`, which becomes the default `why` of later turns.
    pub(crate) async fn record_prompt(&self, prompt: &str) -> Result<()> {
        let label = summarize_text(prompt);
        self.prompt.lock().clone_from(&label);
        self.call(CreateCheckpoint { label }).await?;
        Ok(())
    }

    /// Converts the client's absolute `path` to the form that commands take: relative to the root
    /// if it is in the project. The worker resolves links, and decides whether it is allowed.
    pub(crate) fn to_project_path(&self, path: &Path) -> String {
        let path = normalize_path(path);
        let relative = match path.strip_prefix(&self.root) {
            Ok(relative) if relative.as_os_str().is_empty() => Path::new("."),
            Ok(relative) => relative,
            Err(_) => &path,
        };
        relative.to_string_lossy().into_owned()
    }
}

/// Resolves `.` and `..` in an absolute `path` lexically, as the clients do.
pub(crate) fn normalize_path(path: &Path) -> PathBuf {
    let mut normalized = PathBuf::new();
    for component in path.components() {
        if component == Component::ParentDir {
            normalized.pop();
        } else {
            normalized.push(component);
        }
    }
    normalized
}

/// Returns the start of `text` as one line, or `None` if it is blank.
fn summarize_text(text: &str) -> Option<String> {
    let words: Vec<_> = text.split_whitespace().take(MAX_SUMMARY_CHARS).collect();
    if words.is_empty() {
        return None;
    }
    Some(format!("{:.MAX_SUMMARY_CHARS$}", words.join(" ")))
}

/// Formats `error` for a model that has the client's own tools and `ara_session`.
pub(crate) fn format_error(error: &Error) -> String {
    let hint = error.hint.render(|reference| match reference {
        Reference::Method(name) => format!("ara_session action `{}`", name.trim_prefix("session.")),
        Reference::History => "ara_session action `status`".to_owned(),
        other => other.to_string(),
    });
    let mut text = format!("Ara error {}: {}. {hint}.", error.code, error.message);
    if error.code == Code::NoMatch
        && let Some(nearest) = &error.details.nearest
    {
        text += &format!(" The most similar text is:\n{nearest}");
    }
    text
}

pub(crate) fn format_notice(notice: &Notice) -> String {
    format!("Ara notice {}: {}", notice.code, notice.message)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_summary_is_one_bounded_line() {
        assert_eq!(summarize_text(" a\n\tb ").as_deref(), Some("a b"));
        assert_eq!(summarize_text(" \n"), None);
        let summary = summarize_text(&"é".repeat(9000)).expect("a summary");
        assert_eq!(summary.chars().count(), MAX_SUMMARY_CHARS);
    }
}
