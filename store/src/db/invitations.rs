//! Invitations, with which devices enroll.

use ara_proto::method::fleet::{Invite, OpenInvitation};
use ara_proto::{Checksum, InvitationId, Timestamp, TokenId, UserId};

use super::Store;
use super::audit::AuditedTransaction;
use super::tokens::generate_secret;
use crate::error::Result;
use crate::sql::{impl_from_row, sql};

/// The prefix of an invitation's secret.
pub const INVITATION_PREFIX: &str = "arainv";

pub(super) struct RedeemedInvitation {
    pub id: InvitationId,
    pub user_id: UserId,
    pub needs_approval: bool,
    pub is_for_pool_host: bool,
}

impl_from_row!(RedeemedInvitation { id, user_id, needs_approval = "approval", is_for_pool_host = "pool" });
impl_from_row!(OpenInvitation {
    id,
    owner,
    uses,
    approval,
    pool,
    expires_at
});

impl Store {
    /// Returns the usable invitations of `user`, or of all users.
    pub async fn list_invitations(&self, user: Option<UserId>) -> Result<Vec<OpenInvitation>> {
        let select = sql!(
            "SELECT i.*, u.name AS owner FROM invitations i JOIN users u ON u.id = i.user_id
             WHERE uses > 0 AND expires_at > $2 AND user_id = COALESCE($1, user_id) ORDER BY expires_at",
            user,
            self.clock.now()
        );
        select.fetch_all(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    /// Returns the new invitation's id and its secret, of which only a hash is stored.
    pub async fn insert_invitation(
        &mut self,
        created_by: &TokenId,
        owner: &UserId,
        use_count: u64,
        options: &Invite,
        expires_at: Timestamp,
    ) -> Result<(InvitationId, String)> {
        let id = InvitationId::random();
        let secret = generate_secret(INVITATION_PREFIX);
        let insert = sql!(
            "INSERT INTO invitations (id, hash, user_id, uses, approval, expires_at, token_id, pool)
             VALUES ($1, $2, $3, $4, $5, $6, $7, $8)",
            id, Checksum::compute(&secret), owner, use_count, options.approval, expires_at, created_by, options.pool
        );
        insert.execute(&mut *self.tx).await?;
        Ok((id, secret))
    }

    /// Returns false if there is no such invitation, or if `owner` is given and it is another user's.
    pub async fn delete_invitation(
        &mut self,
        id: &InvitationId,
        owner: Option<UserId>,
    ) -> Result<bool> {
        let delete = "DELETE FROM invitations WHERE id = $1 AND user_id = COALESCE($2, user_id)";
        Ok(sql!(delete, id, owner)
            .execute_and_count(&mut *self.tx)
            .await?
            == 1)
    }

    pub async fn delete_invitations_created_by(&mut self, tokens: &[TokenId]) -> Result<()> {
        for token in tokens {
            sql!("DELETE FROM invitations WHERE token_id = $1", token)
                .execute(&mut *self.tx)
                .await?;
        }
        Ok(())
    }

    /// Consumes one use of an invitation. Returns `None` if it is unknown, expired or has no uses left.
    pub(super) async fn redeem_invitation(
        &mut self,
        secret: &str,
    ) -> Result<Option<RedeemedInvitation>> {
        let update = sql!(
            "UPDATE invitations SET uses = uses - 1 WHERE hash = $1 AND uses > 0 AND expires_at > $2
             RETURNING id, user_id, approval, pool",
            Checksum::compute(secret.trim()),
            self.now()
        );
        update.fetch_optional(&mut *self.tx).await
    }
}
