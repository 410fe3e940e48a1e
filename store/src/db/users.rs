//! Users.

use ara_proto::UserId;
use ara_proto::method::admin::{Role, User, UserState};
use unicode_normalization::UnicodeNormalization;

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::{Result, StoreError};
use crate::sql::{impl_from_row, sql};

impl_from_row!(User {
    id,
    name,
    role,
    state
});

/// Returns the form in which names are compared. SQLite's `lower` folds only ASCII.
fn fold_name(name: &str) -> String {
    name.trim().to_lowercase().nfc().collect()
}

impl Store {
    /// Returns all users, oldest first, so the list starts with the first admin.
    pub async fn list_users(&self) -> Result<Vec<User>> {
        sql!("SELECT * FROM users ORDER BY added_at")
            .fetch_all(&self.pool)
            .await
    }

    /// Returns the user with this id or, ignoring case, this name. Fails with `NotFound` if there is none.
    pub async fn require_user(&self, name_or_id: &str) -> Result<User> {
        // An exact match comes first: older databases can have names that differ only in case.
        let select = "SELECT * FROM users WHERE id = $1 OR name = $1";
        let mut user = sql!(select, name_or_id).fetch_optional(&self.pool).await?;
        if user.is_none() {
            let expected_name = fold_name(name_or_id);
            let users = self.list_users().await?;
            user = users
                .into_iter()
                .find(|user| fold_name(&user.name) == expected_name);
        }
        user.ok_or_else(|| StoreError::not_found("user", name_or_id, "user list"))
    }

    /// Returns the active user that an OIDC identity signs in as. A new identity is first bound to the user whose name
    /// is `verified_email`, unless that user already has an identity from `issuer`.
    pub async fn claim_oidc_user(
        &self,
        issuer: &str,
        subject: &str,
        verified_email: Option<String>,
    ) -> Result<Option<User>> {
        let issuer_prefix = format!("{issuer} ");
        let identity = format!("{issuer_prefix}{subject}");
        let bind_identity = sql!(
            "UPDATE users SET identity = $1 WHERE lower(name) = lower($2) AND substr(COALESCE(identity, ''), 1, length($3)) <> $3
             AND NOT EXISTS (SELECT 1 FROM users WHERE identity = $1)",
            identity, verified_email, issuer_prefix
        );
        bind_identity.execute(&self.pool).await?;
        let select = "SELECT * FROM users WHERE identity = $1 AND state = 'active'";
        sql!(select, identity).fetch_optional(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    pub async fn insert_user(&mut self, name: &str, role: Role) -> Result<User> {
        let names: Vec<String> = sql!("SELECT name FROM users")
            .fetch_all(&mut *self.tx)
            .await?;
        let folded_name = fold_name(name);
        if let Some(name) = names
            .into_iter()
            .find(|name| fold_name(name) == folded_name)
        {
            return Err(StoreError::UserExists { name });
        }
        let user = User {
            id: UserId::random(),
            name: name.to_owned(),
            role,
            state: UserState::Active,
        };
        let insert = sql!(
            "INSERT INTO users (id, name, role, state, added_at) VALUES ($1, $2, $3, $4, $5) ON CONFLICT DO NOTHING",
            user.id,
            name,
            role,
            user.state,
            self.now()
        );
        if insert.execute_and_count(&mut *self.tx).await? == 0 {
            return Err(StoreError::UserExists { name: user.name });
        }
        Ok(user)
    }

    /// Sets the role of `user`. Returns false, and changes nothing, if no active admin would remain.
    ///
    /// A member may invite only their own devices, so demotion deletes the user's other invitations.
    pub async fn set_user_role(&mut self, user: &UserId, role: Role) -> Result<bool> {
        let update = sql!(
            "UPDATE users SET role = $2 WHERE id = $1
             AND ($2 = 'admin' OR EXISTS (SELECT 1 FROM users WHERE role = 'admin' AND state = 'active' AND id <> $1))",
            user, role
        );
        if update.execute_and_count(&mut *self.tx).await? == 0 {
            return Ok(false);
        }
        let delete_invitations =
            "DELETE FROM invitations WHERE $2 = 'member' AND (pool = 1 OR user_id <> $1)
                                  AND token_id IN (SELECT id FROM tokens WHERE user_id = $1)";
        sql!(delete_invitations, user, role)
            .execute(&mut *self.tx)
            .await?;
        Ok(true)
    }

    /// Enables `user` and clears their OIDC identity, because a person who returns often has a new one.
    pub async fn enable_user(&mut self, user: &UserId) -> Result<()> {
        // A token may have been created at the same time as the user was disabled.
        let revoke_tokens = "UPDATE tokens SET state = 'revoked'
                             WHERE user_id IN (SELECT id FROM users WHERE id = $1 AND state = 'disabled')";
        sql!(revoke_tokens, user).execute(&mut *self.tx).await?;
        let update = "UPDATE users SET state = 'active', identity = NULL WHERE id = $1";
        sql!(update, user).execute(&mut *self.tx).await
    }

    /// Disables `user`, revokes their tokens, and deletes their webhooks and the invitations for or by them. Returns false,
    /// and changes nothing, if they are the last active admin.
    pub async fn disable_user(&mut self, user: &UserId) -> Result<bool> {
        let update = sql!(
            "UPDATE users SET state = 'disabled' WHERE id = $1
             AND EXISTS (SELECT 1 FROM users WHERE role = 'admin' AND state = 'active' AND id <> $1)",
            user
        );
        if update.execute_and_count(&mut *self.tx).await? == 0 {
            return Ok(false);
        }
        let revoke_tokens = "UPDATE tokens SET state = 'revoked' WHERE user_id = $1";
        sql!(revoke_tokens, user).execute(&mut *self.tx).await?;
        sql!("DELETE FROM webhooks WHERE user_id = $1", user)
            .execute(&mut *self.tx)
            .await?;
        let delete_invitations = "DELETE FROM invitations WHERE user_id = $1 OR token_id IN (SELECT id FROM tokens WHERE user_id = $1)";
        sql!(delete_invitations, user)
            .execute(&mut *self.tx)
            .await?;
        Ok(true)
    }
}
