//! Signs a browser in, and uses a signed-in browser to sign a terminal in.

use std::time::Duration;

use ara_proto::method::admin::{AuditEvent, CreateToken, IssuedToken, TerminalSignIn, TokenState};
use ara_proto::method::{Method, get_spec};
use ara_proto::{Checksum, Code, Error, Result, UserId, limits};
use ara_store::{EphemeralKind, NewToken, Sealed, TokenKind};

use super::Accounts;
use crate::service::Caller;

const BROWSER_LOGIN_TTL: Duration = Duration::from_secs(12 * 3600);
/// How long a terminal has to fetch the token that a browser approved for it.
const TERMINAL_TOKEN_PICKUP_TTL: Duration = Duration::from_secs(300);
/// How long after the end of a poll its terminal still counts as waiting.
const TERMINAL_POLL_GAP: Duration = Duration::from_secs(30);

pub struct BrowserLogin {
    pub caller: Caller,
    /// The value of the login cookie.
    pub secret: String,
}

impl Accounts {
    /// Consumes a link from `login.link`. The login ends no later than the token that made the link.
    pub async fn sign_in_with_link(&self, link_secret: &str) -> Result<BrowserLogin> {
        let Ok(link) = self.authenticate(link_secret, TokenKind::Link).await else {
            return Err(invalid_link_error());
        };
        if !self.store.consume_token(&link.token).await? {
            return Err(invalid_link_error());
        }
        let Some(source_id) = &link.made_with else {
            return Err(invalid_link_error());
        };
        let source = self.store.get_token(source_id).await?;
        let Some(source) = source.filter(|source| source.state == TokenState::Active) else {
            return Err(invalid_link_error());
        };
        let mut token = NewToken {
            made_with: Some(source.id),
            is_login: true,
            device: link.device_id.clone(),
            ..self.build_browser_token(link.user.clone())
        };
        token.expires_at = token.expires_at.into_iter().chain(source.expires_at).min();
        self.create_browser_login(token, link.name.clone()).await
    }

    /// Signs in the user with an OIDC identity. Returns `None` if no active user has that identity.
    pub async fn sign_in_with_identity(
        &self,
        issuer: &str,
        subject: &str,
        verified_email: Option<String>,
    ) -> Result<Option<BrowserLogin>> {
        let Some(user) = self
            .store
            .claim_oidc_user(issuer, subject, verified_email)
            .await?
        else {
            return Ok(None);
        };
        let token = self.build_browser_token(user.id);
        self.create_browser_login(token, user.name).await.map(Some)
    }

    fn build_browser_token(&self, user: UserId) -> NewToken {
        let expires_at = self.clock.now() + BROWSER_LOGIN_TTL;
        NewToken {
            name: Some("browser".to_owned()),
            ..NewToken::new(user, TokenKind::Cookie, Some(expires_at))
        }
    }

    async fn create_browser_login(
        &self,
        token: NewToken,
        user_name: String,
    ) -> Result<BrowserLogin> {
        let mut transaction = self.store.begin_audited().await?;
        let (id, secret) = transaction.insert_token(&token).await?;
        let event = AuditEvent {
            user: user_name,
            action: "login.browser".to_owned(),
            subject: id.to_string(),
            token: Some(id),
            ..AuditEvent::default()
        };
        transaction.commit([event]).await?;
        let caller = self.authenticate(&secret, TokenKind::Cookie).await?;
        Ok(BrowserLogin { caller, secret })
    }

    /// Expires the browser's token. Revoking it would also end the runs that the browser started.
    pub async fn sign_out_browser(&self, caller: &Caller) -> Result<()> {
        let mut transaction = self.store.begin_audited().await?;
        transaction.expire_token(&caller.token).await?;
        let event = caller.build_audit_event("login.end", &caller.token);
        Ok(transaction.commit([event]).await?)
    }

    /// Signs out the browser whose cookie has `secret`, if it is still signed in.
    pub async fn end_browser_login(&self, secret: &str) -> Result<()> {
        match self.store.get_login(secret, TokenKind::Cookie).await? {
            Some(login) => self.sign_out_browser(&Caller::new(login)).await,
            None => Ok(()),
        }
    }

    /// Fails unless a terminal is polling for the approval of `request`.
    pub async fn require_waiting_terminal(&self, request: Checksum) -> Result<()> {
        let marker = self
            .store
            .get_ephemeral(EphemeralKind::WaitingTerminal, request)
            .await?;
        marker.map(drop).ok_or_else(no_terminal_error)
    }

    /// Creates a token for the terminal whose sign-in request has the checksum `request`.
    pub async fn approve_terminal(&self, caller: &Caller, request: Checksum) -> Result<()> {
        caller.check_access(get_spec(CreateToken::NAME)?)?;
        let marker = self
            .store
            .take_ephemeral(EphemeralKind::WaitingTerminal, request)
            .await?;
        marker.ok_or_else(no_terminal_error)?;
        let params = CreateToken {
            name: Some("terminal".to_owned()),
            ..CreateToken::default()
        };
        let token = self.create_token(caller, params).await?;
        let Sealed(sealed_token) = self.vault.seal(&token)?;
        let ttl = TERMINAL_TOKEN_PICKUP_TTL;
        self.store
            .put_ephemeral(EphemeralKind::Terminal, request, &sealed_token, ttl)
            .await?;
        self.notifier.notify_all();
        Ok(())
    }

    /// Returns the terminal's token once, or `None` if no browser approves it within `params.wait`.
    pub async fn wait_for_terminal_token(
        &self,
        params: &TerminalSignIn,
    ) -> Result<Option<IssuedToken>> {
        let request = params.compute_request_id();
        let wait = limits::clamp_wait(params.wait);
        self.store
            .put_ephemeral(
                EphemeralKind::WaitingTerminal,
                request,
                "",
                wait + TERMINAL_POLL_GAP,
            )
            .await?;
        let take_token = || async {
            let stored = self.store.take_ephemeral(EphemeralKind::Terminal, request);
            match stored.await? {
                Some(sealed_token) => Ok(Some(self.vault.unseal(&Sealed(sealed_token))?)),
                None => Ok(None),
            }
        };
        let token = self
            .notifier
            .wait_until(wait, take_token, Option::is_some)
            .await?;
        if token.is_some() {
            self.store
                .take_ephemeral(EphemeralKind::WaitingTerminal, request)
                .await?;
        }
        Ok(token)
    }
}

fn no_terminal_error() -> Error {
    Error::new(Code::NotFound, "no terminal is waiting for this sign-in")
}

fn invalid_link_error() -> Error {
    Error::new(Code::NotSignedIn, "this link has been used, or has expired")
        .with_hint("Run `ara open` again")
}
