//! Methods about notifications: the webhooks that tell a person when something waits for them.

use crate::WebhookId;

request_types! {
    /// Adds a webhook for the caller's requests for scopes and finished runs and, for an admin, for waiting devices and workers.
    pub struct AddWebhook {
        /// A public https:// address. Only an admin may give a private or an http:// one.
        pub url: String,
        /// Default: `json`.
        pub format: Option<WebhookFormat>,
    }

    /// Lists the caller's webhooks.
    pub struct ListWebhooks {}

    /// Removes a webhook of the caller's.
    pub struct RemoveWebhook {
        /// Its id or its URL.
        pub webhook: String,
    }

    /// Sends a test notification now, and fails if it is not accepted.
    pub struct TestWebhooks {
        /// An id or a URL. Default: all of the caller's.
        pub webhook: Option<String>,
    }
}

string_enum! {
    pub enum WebhookFormat { Json, Slack, Ntfy }
}

response_types! {
    pub struct Webhook {
        pub id: WebhookId,
        /// Its URL without the path, which is often a credential.
        pub origin: String,
        pub format: WebhookFormat,
        /// Why the latest attempt failed, if it did.
        pub last_error: Option<String>,
    }

    pub struct AddedWebhook {
        #[serde(flatten)]
        pub webhook: Webhook,
        /// The key of the `webhook-signature` header. It is shown once.
        pub secret: String,
    }
}
