//! Issuing, revoking and restoring tokens.

use std::time::Duration;

use ara_proto::method::admin::{
    CreateToken, IssuedToken, LogIn, RestoreTokens, RevokedToken, SignInLink, Token, TokenState,
};
use ara_proto::{Code, Error, Result, TokenId, limits};
use ara_store::{EnrollmentStatus, NewToken, TokenKind, not_found_error};

use super::Accounts;
use crate::service::{Caller, format_address};

const DEFAULT_TOKEN_TTL: Duration = Duration::from_secs(90 * 24 * 3600);
const SIGN_IN_LINK_TTL: Duration = Duration::from_secs(300);

impl Accounts {
    pub async fn list_tokens(&self, caller: &Caller) -> Result<Vec<Token>> {
        Ok(self.store.list_tokens(caller.get_owner_filter()).await?)
    }

    pub async fn create_token(&self, caller: &Caller, params: CreateToken) -> Result<IssuedToken> {
        let user = caller
            .resolve_subject_user(&self.store, params.user.as_deref())
            .await?;
        for name in [&params.name, &params.agent].into_iter().flatten() {
            limits::check_name("a name", name)?;
        }
        let now = self.clock.now();
        let expires_at = limits::compute_expiry(now, params.expires_in, DEFAULT_TOKEN_TTL)?;
        let token = NewToken {
            name: params.name,
            agent: params.agent,
            made_with: Some(caller.token.clone()),
            // A token created on a device is revoked with that device. Otherwise whoever stole the
            // device could keep access by creating a token.
            device: caller.device_id.clone(),
            ..NewToken::new(user.id, TokenKind::Bearer, Some(expires_at))
        };
        self.issue_token(caller, "token.create", token, user.name)
            .await
    }

    /// Handles `login.create`.
    pub async fn create_login(&self, caller: &Caller, params: LogIn) -> Result<IssuedToken> {
        let mut token = derive_token(caller, TokenKind::Bearer);
        token.name = Some("login".to_owned());
        // A revoked device cannot be revoked again, so a token is never bound to one.
        if let Some(id) = params.device
            && let Some(device) = self.store.get_device(&id).await?
            && device.enrollment_status != EnrollmentStatus::Revoked
        {
            token.device = Some(id);
        }
        self.issue_token(caller, "login.create", token, caller.name.clone())
            .await
    }

    /// Handles `login.link`.
    pub async fn create_sign_in_link(&self, caller: &Caller) -> Result<SignInLink> {
        let mut token = derive_token(caller, TokenKind::Link);
        let link_expires_at = self.clock.now() + SIGN_IN_LINK_TTL;
        if token
            .expires_at
            .is_none_or(|expires_at| link_expires_at < expires_at)
        {
            token.expires_at = Some(link_expires_at);
        }
        let issued = self
            .issue_token(caller, "login.link", token, caller.name.clone())
            .await?;
        let url = format!("{}/signin/{}", format_address(&self.hub_url), issued.token);
        Ok(SignInLink { url })
    }

    async fn issue_token(
        &self,
        caller: &Caller,
        audit_action: &str,
        token: NewToken,
        user_name: String,
    ) -> Result<IssuedToken> {
        let mut transaction = self.store.begin_audited().await?;
        let (id, secret) = transaction.insert_token(&token).await?;
        let event = caller.build_audit_event(audit_action, format!("{id} for {user_name}"));
        transaction.commit([event]).await?;
        Ok(IssuedToken {
            id,
            token: secret,
            user: user_name,
            expires_at: token.expires_at,
        })
    }

    /// Handles `login.end`.
    pub async fn revoke_own_token(&self, caller: &Caller) -> Result<()> {
        self.revoke_token(caller, caller.token.to_string()).await?;
        Ok(())
    }

    pub async fn revoke_token(
        &self,
        caller: &Caller,
        id_or_secret: String,
    ) -> Result<RevokedToken> {
        let id = self.resolve_token_id(id_or_secret.trim()).await?;
        let mut transaction = self.store.begin_audited().await?;
        let revoked_ids = transaction
            .revoke_token(&id, caller.get_owner_filter())
            .await?;
        if revoked_ids.is_empty() {
            return Err(not_found_error("token", &id, "token list"));
        }
        // Signing out keeps the caller's invitations, because a fleet may be enrolling with one.
        if id != caller.token {
            transaction
                .delete_invitations_created_by(&revoked_ids)
                .await?;
        }
        let event = caller.build_audit_event("token.revoke", &id);
        transaction.commit([event]).await?;
        self.terminator.end_expired_sessions().await?;
        let remaining = self.store.list_derived_tokens(id.as_str()).await?;
        Ok(RevokedToken { id, remaining })
    }

    async fn resolve_token_id(&self, id_or_secret: &str) -> Result<TokenId> {
        if let Some(token) = self.store.find_token_by_secret(id_or_secret).await? {
            return Ok(token.id);
        }
        // The value may be a secret, so the error does not repeat it.
        id_or_secret.parse().map_err(|_| {
            Error::new(Code::NotFound, "`token` matches no token id or secret")
                .with_hint("List them with `ara token list`")
        })
    }

    /// Reactivates tokens that are held because the Hub was restored from a backup.
    pub async fn restore_tokens(
        &self,
        caller: &Caller,
        params: RestoreTokens,
    ) -> Result<Vec<Token>> {
        let mut tokens = self.store.list_tokens(None).await?;
        tokens.retain(|token| token.state == TokenState::Held);
        if let Some(ids) = &params.tokens {
            tokens.retain(|token| ids.contains(&token.id));
        }
        let mut transaction = self.store.begin_audited().await?;
        let mut events = Vec::new();
        for token in &mut tokens {
            transaction.release_token(&token.id).await?;
            token.state = TokenState::Active;
            events.push(caller.build_audit_event("token.restore", &token.id));
        }
        transaction.commit(events).await?;
        Ok(tokens)
    }
}

/// Builds a token with the caller's identity, which expires and is revoked with the caller's token.
fn derive_token(caller: &Caller, kind: TokenKind) -> NewToken {
    NewToken {
        agent: caller.agent.clone(),
        made_with: Some(caller.token.clone()),
        is_login: true,
        device: caller.device_id.clone(),
        ..NewToken::new(caller.user.clone(), kind, caller.expires_at)
    }
}
