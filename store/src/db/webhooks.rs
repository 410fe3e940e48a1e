//! Webhooks, and how far each has read the audit log.

use ara_proto::method::admin::AuditEntry;
use ara_proto::method::notify::{self, WebhookFormat};
use ara_proto::{Timestamp, UserId, WebhookId};

use super::Store;
use super::audit::AuditedTransaction;
use crate::error::Result;
use crate::sql::{impl_from_row, impl_text_column, sql};
use crate::vault::Sealed;

impl_text_column!(WebhookFormat, WebhookId);

pub struct Webhook {
    pub id: WebhookId,
    pub user_id: UserId,
    pub format: WebhookFormat,
    pub origin: String,
    pub sealed_endpoint: Sealed,
    /// The id of the last audit entry that was delivered or skipped.
    pub audit_cursor: u64,
    /// The number of failed attempts since the last delivery.
    pub failure_count: u64,
    pub next_attempt_at: Timestamp,
    pub last_error: Option<String>,
}

impl_from_row!(Webhook {
    id,
    user_id,
    format,
    origin,
    sealed_endpoint,
    audit_cursor,
    failure_count,
    next_attempt_at,
    last_error,
});

impl Webhook {
    pub fn to_view(&self) -> notify::Webhook {
        notify::Webhook {
            id: self.id.clone(),
            origin: self.origin.clone(),
            format: self.format,
            last_error: self.last_error.clone(),
        }
    }
}

impl Store {
    pub async fn list_webhooks(&self, user: &UserId) -> Result<Vec<Webhook>> {
        sql!(
            "SELECT * FROM webhooks WHERE user_id = $1 ORDER BY origin, id",
            user
        )
        .fetch_all(&self.pool)
        .await
    }

    pub async fn get_webhook(&self, id: &WebhookId) -> Result<Option<Webhook>> {
        sql!("SELECT * FROM webhooks WHERE id = $1", id)
            .fetch_optional(&self.pool)
            .await
    }

    /// Lists the webhooks that have unread audit entries, and are not waiting for a retry.
    pub async fn list_due_webhooks(&self) -> Result<Vec<WebhookId>> {
        let select = "SELECT id FROM webhooks WHERE next_attempt_at <= $1 AND audit_cursor < (SELECT MAX(id) FROM audit)";
        sql!(select, self.clock.now()).fetch_all(&self.pool).await
    }

    pub async fn get_last_audit_id(&self) -> Result<u64> {
        let select = sql!("SELECT id FROM audit ORDER BY id DESC LIMIT 1");
        Ok(select.fetch_optional(&self.pool).await?.unwrap_or(0))
    }

    /// Returns the first audit entry with an id in `after + 1..=last` that can cause a notification.
    pub async fn find_notifiable_entry(&self, after: u64, last: u64) -> Result<Option<AuditEntry>> {
        let select = "SELECT * FROM audit WHERE id > $1 AND id <= $2
                      AND action IN ('session.request', 'run.end', 'device.enroll', 'worker.wait') ORDER BY id LIMIT 1";
        sql!(select, after, last).fetch_optional(&self.pool).await
    }

    pub async fn save_webhook_progress(&self, webhook: &Webhook) -> Result<()> {
        let update = sql!(
            "UPDATE webhooks SET audit_cursor = $2, failure_count = $3, next_attempt_at = $4, last_error = $5 WHERE id = $1",
            webhook.id,
            webhook.audit_cursor,
            webhook.failure_count,
            webhook.next_attempt_at,
            webhook.last_error
        );
        update.execute(&self.pool).await
    }
}

impl AuditedTransaction<'_> {
    /// Returns false, and changes nothing, if the webhook's user already has `max_count`.
    pub async fn insert_webhook(&mut self, webhook: &Webhook, max_count: u64) -> Result<bool> {
        let insert = sql!(
            "INSERT INTO webhooks (id, user_id, format, origin, sealed_endpoint, audit_cursor, failure_count, next_attempt_at)
             SELECT $1, $2, $3, $4, $5, $6, 0, $7 WHERE (SELECT COUNT(*) FROM webhooks WHERE user_id = $2) < $8",
            webhook.id, webhook.user_id, webhook.format, webhook.origin, webhook.sealed_endpoint,
            webhook.audit_cursor, webhook.next_attempt_at, max_count
        );
        Ok(insert.execute_and_count(&mut *self.tx).await? == 1)
    }

    pub async fn delete_webhook(&mut self, id: &WebhookId) -> Result<()> {
        sql!("DELETE FROM webhooks WHERE id = $1", id)
            .execute(&mut *self.tx)
            .await
    }
}
