//! The authenticated caller, and the access checks that depend only on its identity.

use std::ops::Deref;
use std::sync::Arc;

use ara_proto::method::admin::{AuditEvent, Role, UserState};
use ara_proto::method::{Access, MethodSpec};
use ara_proto::{Author, AuthorKind, Code, Error, Result, UserId};
use ara_store::{Device, Login, Session, Store};

#[derive(Clone)]
pub struct Caller {
    login: Arc<Login>,
    /// An agent is using a person's token: an MCP client, or the CLI in an agent's shell.
    is_delegated: bool,
    /// The caller accepts a query's response as [`RAW_CONTENT_TYPE`](ara_proto::method::RAW_CONTENT_TYPE).
    pub accepts_raw: bool,
}

/// The user on whose behalf a call acts.
pub struct SubjectUser {
    pub id: UserId,
    pub name: String,
}

impl Deref for Caller {
    type Target = Login;

    fn deref(&self) -> &Login {
        &self.login
    }
}

impl Caller {
    pub(super) fn new(login: Arc<Login>) -> Self {
        Self {
            login,
            is_delegated: false,
            accepts_raw: false,
        }
    }

    /// Returns this caller with the restrictions of an agent.
    #[must_use]
    pub fn as_agent(&self) -> Self {
        Self {
            is_delegated: true,
            ..self.clone()
        }
    }

    pub fn is_agent(&self) -> bool {
        self.is_delegated || self.agent.is_some()
    }

    pub fn is_admin(&self) -> bool {
        self.role == Role::Admin && self.agent.is_none()
    }

    /// Returns the user whose devices, tokens and machines the caller may see. An admin gets
    /// `None`, which means all users.
    pub fn get_owner_filter(&self) -> Option<UserId> {
        if self.is_admin() {
            return None;
        }
        Some(self.user.clone())
    }

    /// Returns whether the caller may use `session`. A session id is not a credential: a session
    /// serves only its own user, an agent never uses a person's session, and an agent's token uses
    /// only the sessions that it began.
    pub fn can_use(&self, session: &Session) -> bool {
        if session.user_id != self.user {
            return false;
        }
        if self.is_agent() && session.author.is_human() {
            return false;
        }
        self.agent.is_none() || session.token_id == self.token
    }

    /// Returns the caller as an author, if the caller is certainly a person acting in an agent's
    /// session. A program that began the session with the person's token, and did not declare
    /// itself an agent, is indistinguishable from the person.
    pub(super) fn get_acting_author(&self, session: &Session) -> Result<Option<Author>> {
        if self.is_agent() || session.author.is_human() {
            return Ok(None);
        }
        if !session.created_by_agent && session.token_id == self.token {
            return Ok(None);
        }
        Ok(Some(Author::new(AuthorKind::Human, &self.name)?))
    }

    /// Returns the user named `user_name`, which requires an admin, or the caller by default.
    pub(super) async fn resolve_subject_user(
        &self,
        store: &Store,
        user_name: Option<&str>,
    ) -> Result<SubjectUser> {
        let user_name = user_name.unwrap_or(&self.name);
        if user_name == self.name || user_name == self.user.as_str() {
            return Ok(SubjectUser {
                id: self.user.clone(),
                name: self.name.clone(),
            });
        }
        self.require_admin("act for another user")?;
        let user = store.require_user(user_name).await?;
        if user.state == UserState::Disabled {
            let message = format!("the user `{}` is disabled", user.name);
            return Err(
                Error::new(Code::Forbidden, message).with_hint("Run `ara user enable` first")
            );
        }
        Ok(SubjectUser {
            id: user.id,
            name: user.name,
        })
    }

    pub fn check_access(&self, spec: &MethodSpec) -> Result<()> {
        match spec.access {
            Access::Anyone => Ok(()),
            Access::Person | Access::Admin if self.agent.is_some() => {
                let message = format!("an agent's token cannot call `{}`", spec.name);
                Err(Error::new(Code::Forbidden, message))
            }
            Access::Person => Ok(()),
            Access::Admin => self.require_admin(&format!("call `{}`", spec.name)),
        }
    }

    /// `operation` completes the sentence "only an admin may …".
    pub(super) fn require_admin(&self, operation: &str) -> Result<()> {
        if self.is_admin() {
            return Ok(());
        }
        let message = format!("only an admin may {operation}");
        Err(Error::new(Code::Forbidden, message))
    }

    /// `operation` completes the sentence "an agent may not …".
    pub(super) fn require_person(&self, operation: &str) -> Result<()> {
        if !self.is_agent() {
            return Ok(());
        }
        let message = format!("an agent may not {operation}");
        Err(Error::new(Code::Forbidden, message)
            .with_hint("Ask the device's owner to do it in their own terminal"))
    }

    pub fn build_audit_event(&self, action: &str, subject: impl ToString) -> AuditEvent {
        let mut event = AuditEvent {
            user: self.name.clone(),
            action: action.to_owned(),
            subject: subject.to_string(),
            token: Some(self.token.clone()),
            ..AuditEvent::default()
        };
        if self.is_agent() {
            let agent_name = self.agent.as_deref().unwrap_or("unnamed");
            event.author = Some(format!("agent:{agent_name}"));
        }
        event
    }

    pub(super) fn build_project_event(
        &self,
        project_name: &str,
        action: &str,
        subject: impl ToString,
    ) -> AuditEvent {
        AuditEvent {
            project: Some(project_name.to_owned()),
            ..self.build_audit_event(action, subject)
        }
    }

    pub(super) fn build_device_event(&self, device: &Device, action: &str) -> AuditEvent {
        AuditEvent {
            device: Some(device.id.clone()),
            ..self.build_audit_event(action, &device.name)
        }
    }
}
