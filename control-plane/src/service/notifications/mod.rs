//! Notifications: users' webhooks, and delivery to them.
//!
//! Each webhook has a cursor in the audit log. So a notification is as durable as its audit entry,
//! and no call waits for one. Delivery is in order and at least once.

mod endpoint;
mod message;

use std::sync::Arc;
use std::time::Duration;

use ara_proto::method::admin::{Role, User, UserState};
use ara_proto::method::notify::{self, AddWebhook, AddedWebhook, TestWebhooks, WebhookFormat};
use ara_proto::{Clock, Code, Error, Result, Timestamp, WebhookId};
use ara_store::{Store, Vault, Webhook};
use tokio_util::sync::CancellationToken;
use url::Url;

use self::endpoint::{AddressPolicy, Endpoint};
use self::message::{Notification, build_notification};
use super::{Caller, Infrastructure, format_address};
use crate::locks::{LockKey, Locks};
use crate::tasks::spawn_until_shutdown;

const MAX_WEBHOOKS_PER_USER: u64 = 10;
/// An older notification is dropped.
const MAX_NOTIFICATION_AGE: Duration = Duration::from_hours(24);
const MAX_RETRY_DELAY: Duration = Duration::from_mins(10);

pub struct Notifications {
    store: Arc<Store>,
    vault: Arc<Vault>,
    locks: Arc<Locks>,
    clock: Clock,
    shutdown: CancellationToken,
    hub_url: Url,
}

impl Notifications {
    pub(super) fn new(base: &Infrastructure) -> Self {
        Self {
            store: base.store.clone(),
            vault: base.vault.clone(),
            locks: base.locks.clone(),
            clock: base.clock.clone(),
            shutdown: base.shutdown.clone(),
            hub_url: base.url.clone(),
        }
    }

    /// Handles `notify.add`.
    pub async fn add_webhook(&self, caller: &Caller, params: AddWebhook) -> Result<AddedWebhook> {
        caller.require_person("add a webhook")?;
        let endpoint = Endpoint::create(&params.url, get_address_policy(caller.role)).await?;
        let webhook = Webhook {
            id: WebhookId::random(),
            user_id: caller.user.clone(),
            format: params.format.unwrap_or(WebhookFormat::Json),
            origin: endpoint.format_origin()?,
            sealed_endpoint: self.vault.seal(&endpoint)?,
            audit_cursor: self.store.get_last_audit_id().await?,
            failure_count: 0,
            next_attempt_at: Timestamp::UNIX_EPOCH,
            last_error: None,
        };
        let mut transaction = self.store.begin_audited().await?;
        if !transaction
            .insert_webhook(&webhook, MAX_WEBHOOKS_PER_USER)
            .await?
        {
            let message = format!("a user may have at most {MAX_WEBHOOKS_PER_USER} webhooks");
            return Err(Error::new(Code::TooLarge, message).with_hint("Remove one first"));
        }
        let event = caller.build_audit_event(
            "notify.add",
            format!("{} at {}", webhook.id, webhook.origin),
        );
        transaction.commit([event]).await?;
        Ok(AddedWebhook {
            webhook: webhook.to_view(),
            secret: endpoint.format_secret(),
        })
    }

    /// Handles `notify.list`.
    pub async fn list_webhooks(&self, caller: &Caller) -> Result<Vec<notify::Webhook>> {
        let webhooks = self.store.list_webhooks(&caller.user).await?;
        Ok(webhooks.iter().map(Webhook::to_view).collect())
    }

    /// Handles `notify.remove`.
    pub async fn remove_webhook(&self, caller: &Caller, id_or_url: String) -> Result<()> {
        caller.require_person("remove a webhook")?;
        let webhooks = self.find_webhooks(caller, Some(&id_or_url)).await?;
        let mut transaction = self.store.begin_audited().await?;
        let mut events = Vec::new();
        for webhook in webhooks {
            transaction.delete_webhook(&webhook.id).await?;
            events.push(caller.build_audit_event("notify.remove", &webhook.id));
        }
        Ok(transaction.commit(events).await?)
    }

    /// Handles `notify.test`. Every webhook is tried, and the first failure is returned.
    pub async fn test_webhooks(
        &self,
        caller: &Caller,
        params: TestWebhooks,
    ) -> Result<Vec<notify::Webhook>> {
        caller.require_person("test a webhook")?;
        let webhooks = self
            .find_webhooks(caller, params.webhook.as_deref())
            .await?;
        let notification = Notification::for_test(format_address(&self.hub_url), self.clock.now());
        let attempts = webhooks
            .iter()
            .map(|webhook| self.send(webhook, caller.role, &notification));
        for result in futures_util::future::join_all(attempts).await {
            result?;
        }
        Ok(webhooks.iter().map(Webhook::to_view).collect())
    }

    /// Returns the caller's webhooks that match `id_or_url`, or all of them. Fails if there are none.
    async fn find_webhooks(
        &self,
        caller: &Caller,
        id_or_url: Option<&str>,
    ) -> Result<Vec<Webhook>> {
        let mut webhooks = self.store.list_webhooks(&caller.user).await?;
        if let Some(text) = id_or_url {
            let has_url = |webhook: &Webhook| {
                let endpoint = self.vault.unseal::<Endpoint>(&webhook.sealed_endpoint);
                endpoint.is_ok_and(|endpoint| endpoint.url == text.trim())
            };
            webhooks.retain(|webhook| webhook.id.as_str() == text || has_url(webhook));
        }
        if webhooks.is_empty() {
            // A URL may be a credential, so the error does not repeat it.
            return Err(
                Error::new(Code::NotFound, "you have no such webhook").with_hint(
                    "List them with `ara notify list`, or add one with `ara notify add URL`",
                ),
            );
        }
        Ok(webhooks)
    }

    /// Starts a delivery task for each due webhook, so that a slow one delays no other.
    pub async fn start_deliveries(self: &Arc<Self>) -> Result<()> {
        for id in self.store.list_due_webhooks().await? {
            let Some(lock) = self.locks.try_acquire(LockKey::Webhook(id.clone())).await? else {
                continue;
            };
            let service = self.clone();
            spawn_until_shutdown(&self.shutdown, async move {
                let _webhook_lock = lock;
                if let Err(error) = service.deliver_unread_entries(&id).await {
                    tracing::warn!(webhook = %id, "cannot deliver notifications: {}", error.message);
                }
            });
        }
        Ok(())
    }

    /// Delivers until the cursor reaches the end of the audit log, or an attempt fails.
    async fn deliver_unread_entries(&self, id: &WebhookId) -> Result<()> {
        let last_id = self.store.get_last_audit_id().await?;
        // Each round reloads the webhook and its user, either of which may have changed.
        while let Some(mut webhook) = self.store.get_webhook(id).await?
            && webhook.audit_cursor < last_id
            && webhook.next_attempt_at <= self.clock.now()
        {
            let user = self.store.require_user(webhook.user_id.as_str()).await?;
            self.deliver_next_entry(&mut webhook, &user, last_id)
                .await?;
            self.store.save_webhook_progress(&webhook).await?;
        }
        Ok(())
    }

    /// Advances the cursor of `webhook` past one entry, or schedules a retry of that entry.
    async fn deliver_next_entry(
        &self,
        webhook: &mut Webhook,
        user: &User,
        last_id: u64,
    ) -> Result<()> {
        let Some(entry) = self
            .store
            .find_notifiable_entry(webhook.audit_cursor, last_id)
            .await?
        else {
            webhook.audit_cursor = last_id;
            return Ok(());
        };
        if user.state == UserState::Active
            && self.clock.now() < entry.at + MAX_NOTIFICATION_AGE
            && let Some(notification) =
                build_notification(&self.store, &entry, user, format_address(&self.hub_url)).await?
        {
            if let Err(error) = self.send(webhook, user.role, &notification).await {
                let delay = Duration::from_secs(1 << webhook.failure_count.min(10));
                webhook.next_attempt_at = self.clock.now() + delay.min(MAX_RETRY_DELAY);
                webhook.failure_count += 1;
                webhook.last_error = Some(error.message.clone());
                return Ok(());
            }
            webhook.failure_count = 0;
            webhook.last_error = None;
        }
        webhook.audit_cursor = entry.id;
        Ok(())
    }

    async fn send(&self, webhook: &Webhook, role: Role, notification: &Notification) -> Result<()> {
        let endpoint: Endpoint = self.vault.unseal(&webhook.sealed_endpoint)?;
        let request = notification.build_request(webhook.format)?;
        endpoint
            .post(get_address_policy(role), request, self.clock.now())
            .await
    }
}

fn get_address_policy(role: Role) -> AddressPolicy {
    match role {
        Role::Admin => AddressPolicy::Any,
        Role::Member => AddressPolicy::PublicOnly,
    }
}
