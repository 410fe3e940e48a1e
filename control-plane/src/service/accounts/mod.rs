//! Accounts: authentication, users, tokens and browser sign-in.

mod browser;
mod tokens;
mod users;

use std::sync::Arc;

use ara_proto::method::admin::TokenState;
use ara_proto::{Clock, Code, Error, Result};
use ara_store::{INVITATION_PREFIX, Store, TokenKind, Vault};
use url::Url;

use super::{AuditLog, Caller, Devices, Infrastructure, SessionTerminator};
use crate::locks::Locks;
use crate::notifier::ChangeNotifier;

const RENEW_TOKEN_HINT: &str = "Run `ara login` with a new one, from an admin's `ara token create`";

pub struct Accounts {
    store: Arc<Store>,
    vault: Arc<Vault>,
    locks: Arc<Locks>,
    notifier: Arc<ChangeNotifier>,
    clock: Clock,
    hub_url: Url,
    audit_log: Arc<AuditLog>,
    devices: Arc<Devices>,
    terminator: Arc<SessionTerminator>,
}

impl Accounts {
    pub(super) fn new(
        base: &Infrastructure,
        audit_log: &Arc<AuditLog>,
        devices: &Arc<Devices>,
        terminator: &Arc<SessionTerminator>,
    ) -> Self {
        Self {
            store: base.store.clone(),
            vault: base.vault.clone(),
            locks: base.locks.clone(),
            notifier: base.notifier.clone(),
            clock: base.clock.clone(),
            hub_url: base.url.clone(),
            audit_log: audit_log.clone(),
            devices: devices.clone(),
            terminator: terminator.clone(),
        }
    }

    pub async fn authenticate(&self, secret: &str, kind: TokenKind) -> Result<Caller> {
        match self.store.get_login(secret, kind).await? {
            Some(login) => Ok(Caller::new(login)),
            None => Err(self.explain_invalid_token(secret).await?),
        }
    }

    /// Builds the error for a `secret` that did not authenticate, and audits the use of a revoked one.
    async fn explain_invalid_token(&self, secret: &str) -> Result<Error> {
        let build_error = |message: &str| Error::new(Code::NotSignedIn, message);
        let error = match self.store.find_token_by_secret(secret).await? {
            Some(token) if token.state == TokenState::Held => {
                build_error("the token is held, because the Hub was restored from a backup")
                    .with_hint("An admin releases it with `ara token restore`")
            }
            Some(token) if token.state == TokenState::Expired => {
                build_error("the token has expired").with_hint(RENEW_TOKEN_HINT)
            }
            Some(token) if token.state == TokenState::Revoked => {
                let error = build_error("the token, or its device or user, has been revoked")
                    .with_hint(RENEW_TOKEN_HINT);
                self.audit_log
                    .record_revoked_token_use(token, &error)
                    .await?;
                error
            }
            _ if secret.starts_with(INVITATION_PREFIX) => {
                build_error("this is an invitation, not a token")
                    .with_hint("Give it to `ara enroll`")
            }
            _ => build_error("the token is missing or unknown"),
        };
        Ok(error)
    }
}
