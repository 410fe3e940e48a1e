//! Tokens. Only the hash of each secret is stored.

use std::sync::Arc;

use ara_proto::method::admin::{Role, Token, TokenState};
use ara_proto::{
    Checksum, DeviceId, Timestamp, TokenId, UserId, generate_random_text, string_enum,
};
use sqlx::{Any, Executor};

use super::audit::AuditedTransaction;
use super::{DAY, Store};
use crate::error::Result;
use crate::sql::{impl_from_row, impl_text_column, sql};

string_enum! {
    /// Where a token is accepted: in the `Authorization` header, in a cookie, or in a sign-in link.
    pub enum TokenKind { Bearer, Cookie, Link }
}
impl_text_column!(TokenKind);

/// An active token and its user.
#[derive(Clone, Debug)]
pub struct Login {
    pub token: TokenId,
    pub kind: TokenKind,
    pub user: UserId,
    /// The name of the user.
    pub name: String,
    pub role: Role,
    pub agent: Option<String>,
    pub made_with: Option<TokenId>,
    pub device_id: Option<DeviceId>,
    pub expires_at: Option<Timestamp>,
}

impl_from_row!(Login { token, kind, user = "user_id", name, role, agent, made_with, device_id, expires_at });
impl_from_row!(Token { id, name, user = "user_name", agent, device = "device_id", made_with, state, expires_at });

/// Selects [`Token`] rows. `$2` must be the current time.
macro_rules! select_tokens_where {
    ($condition:literal) => {
        concat!(
            "SELECT t.id, t.name, u.name AS user_name, agent, device_id, made_with, expires_at,
                    CASE WHEN t.state <> 'revoked' AND expires_at <= $2 THEN 'expired' ELSE t.state END AS state
             FROM tokens t JOIN users u ON u.id = t.user_id WHERE kind <> 'link' AND ",
            $condition,
            " ORDER BY u.name, t.name, t.id"
        )
    };
}

pub struct NewToken {
    pub kind: TokenKind,
    pub user: UserId,
    pub name: Option<String>,
    /// The name of the AI agent that the token is for.
    pub agent: Option<String>,
    /// The token that authorized the creation of this one.
    pub made_with: Option<TokenId>,
    /// Whether revoking `made_with` revokes this token too.
    pub is_login: bool,
    /// The device that keeps the token, or on which it was created. Revoking the device revokes the token.
    pub device: Option<DeviceId>,
    pub expires_at: Option<Timestamp>,
}

impl NewToken {
    pub fn new(user: UserId, kind: TokenKind, expires_at: Option<Timestamp>) -> Self {
        Self {
            kind,
            user,
            name: None,
            agent: None,
            made_with: None,
            is_login: false,
            device: None,
            expires_at,
        }
    }
}

/// Generates a secret of 200 random bits, for which an unsalted hash is safe to store. `prefix` lets secret scanners
/// recognize a leaked one.
pub fn generate_secret(prefix: &str) -> String {
    format!("{prefix}_{}", generate_random_text(40))
}

/// See [`Store::list_derived_tokens`].
pub(super) async fn fetch_derived_tokens(
    executor: impl Executor<'_, Database = Any>,
    root_id: &str,
    now: Timestamp,
) -> Result<Vec<Token>> {
    let select = select_tokens_where!(
        "t.id IN (
             WITH RECURSIVE derived (id) AS (
                 SELECT id FROM tokens WHERE $1 IN (id, user_id, device_id)
                 UNION SELECT child.id FROM tokens child JOIN derived parent ON child.made_with = parent.id
             ) SELECT id FROM derived
         )"
    );
    let mut tokens = sql!(select, root_id, now).fetch_all(executor).await?;
    tokens.retain(is_valid);
    Ok(tokens)
}

/// Whether `token` is neither revoked nor expired.
fn is_valid(token: &Token) -> bool {
    matches!(token.state, TokenState::Active | TokenState::Held)
}

impl Store {
    /// Returns the login for `secret`, if its token has `kind` and is active and unexpired, and its user is active.
    pub async fn get_login(&self, secret: &str, kind: TokenKind) -> Result<Option<Arc<Login>>> {
        let hash = Checksum::compute(secret);
        let load = async {
            let select = "SELECT t.id AS token, kind, user_id, u.name, role, agent, made_with, device_id, expires_at
                          FROM tokens t JOIN users u ON u.id = t.user_id
                          WHERE hash = $1 AND t.state = 'active' AND u.state = 'active'";
            sql!(select, hash).fetch_optional(&self.pool).await
        };
        let Some(login) = self.login_cache.get_or_load(&hash, load).await? else {
            return Ok(None);
        };
        let is_expired = login
            .expires_at
            .is_some_and(|expires_at| expires_at <= self.clock.now());
        if login.kind != kind || is_expired {
            return Ok(None);
        }
        Ok(Some(login))
    }

    /// Returns the token for `secret`, whatever its state.
    pub async fn find_token_by_secret(&self, secret: &str) -> Result<Option<Token>> {
        let select = select_tokens_where!("hash = $1");
        sql!(select, Checksum::compute(secret), self.clock.now())
            .fetch_optional(&self.pool)
            .await
    }

    pub async fn get_token(&self, id: &TokenId) -> Result<Option<Token>> {
        sql!(select_tokens_where!("t.id = $1"), id, self.clock.now())
            .fetch_optional(&self.pool)
            .await
    }

    /// Returns the tokens of `user`, or of all users.
    pub async fn list_tokens(&self, user: Option<UserId>) -> Result<Vec<Token>> {
        let select = select_tokens_where!("user_id = COALESCE($1, user_id)");
        sql!(select, user, self.clock.now())
            .fetch_all(&self.pool)
            .await
    }

    /// Returns the valid tokens among those whose own id, user or device is `root_id`, and those that were created
    /// with them, transitively.
    pub async fn list_derived_tokens(&self, root_id: &str) -> Result<Vec<Token>> {
        fetch_derived_tokens(&self.pool, root_id, self.clock.now()).await
    }

    /// Returns the valid tokens that were exchanged for the logins of `device`, and that revoking it does not revoke.
    pub async fn list_source_tokens(&self, device: &DeviceId) -> Result<Vec<Token>> {
        let select = select_tokens_where!(
            "COALESCE(device_id, '') <> $1 AND t.id IN (
                 WITH RECURSIVE sources (id) AS (
                     SELECT made_with FROM tokens WHERE device_id = $1 AND is_login = 1
                     UNION SELECT made_with FROM tokens login JOIN sources s ON login.id = s.id WHERE is_login = 1
                 ) SELECT id FROM sources
             )"
        );
        let mut tokens = sql!(select, device, self.clock.now())
            .fetch_all(&self.pool)
            .await?;
        tokens.retain(is_valid);
        Ok(tokens)
    }

    /// Deletes a single-use token. Returns true for only one of any number of concurrent callers.
    pub async fn consume_token(&self, token: &TokenId) -> Result<bool> {
        let delete = sql!("DELETE FROM tokens WHERE id = $1", token);
        let deleted_count = delete.execute_and_count(&self.pool).await?;
        self.invalidate_caches();
        Ok(deleted_count == 1)
    }
}

impl AuditedTransaction<'_> {
    /// Returns the new token's id and its secret, which cannot be read again.
    pub async fn insert_token(&mut self, token: &NewToken) -> Result<(TokenId, String)> {
        let id = TokenId::random();
        let secret = generate_secret("ara");
        let insert = sql!(
            "INSERT INTO tokens (id, hash, kind, user_id, name, agent, made_with, device_id, state, expires_at, is_login)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8, 'active', $9, $10)",
            id, Checksum::compute(&secret), token.kind, token.user, token.name, token.agent, token.made_with,
            token.device, token.expires_at, token.is_login
        );
        insert.execute(&mut *self.tx).await?;
        Ok((id, secret))
    }

    /// Revokes `token` and the logins that were created with it, and returns their ids. If `owner` is given, only that
    /// user's tokens are revoked.
    pub async fn revoke_token(
        &mut self,
        token: &TokenId,
        owner: Option<UserId>,
    ) -> Result<Vec<TokenId>> {
        let update = sql!(
            "UPDATE tokens SET state = 'revoked' WHERE user_id = COALESCE($2, user_id) AND id IN (
                 WITH RECURSIVE derived (id) AS (
                     SELECT CAST($1 AS TEXT)
                     UNION SELECT child.id FROM tokens child JOIN derived parent ON child.made_with = parent.id AND is_login = 1
                 ) SELECT id FROM derived
             ) RETURNING id",
            token, owner
        );
        update.fetch_all(&mut *self.tx).await
    }

    pub async fn expire_token(&mut self, token: &TokenId) -> Result<()> {
        // A day in the past, so that the token has also expired on a replica whose clock is behind.
        let expires_at = self.now() - DAY;
        let update = "UPDATE tokens SET expires_at = $2 WHERE id = $1";
        sql!(update, token, expires_at).execute(&mut *self.tx).await
    }

    /// Reactivates a token that has been held since a restore.
    pub async fn release_token(&mut self, token: &TokenId) -> Result<()> {
        let update = "UPDATE tokens SET state = 'active' WHERE id = $1 AND state = 'held'";
        sql!(update, token).execute(&mut *self.tx).await
    }
}
