//! `ara notify`.

use ara_proto::Result;
use ara_proto::method::notify::{self, AddedWebhook, WebhookFormat};
use clap::Subcommand;

use crate::context::Context;
use crate::output::escape_line;

#[derive(Subcommand)]
pub enum Notify {
    /// Add a webhook, and print the secret that signs its requests
    Add {
        url: String,
        /// `json`, `slack` or `ntfy`
        #[arg(long, default_value = "json")]
        format: WebhookFormat,
    },
    /// List your webhooks, each with its latest error
    List,
    /// Remove a webhook
    Remove {
        /// Its id or its URL
        webhook: String,
    },
    /// Send a test notification
    Test {
        /// An id or a URL. Default: all of yours
        webhook: Option<String>,
    },
}

impl Notify {
    pub async fn run(self, context: &Context) -> Result<()> {
        match self {
            Self::Add { url, format } => {
                let format_response = |added: &AddedWebhook| {
                    format!(
                        "Added {}. Its requests are signed with this secret, which is shown only now:\n\n  {}",
                        added.webhook.id,
                        escape_line(&added.secret)
                    )
                };
                context
                    .call_and_print(
                        &notify::AddWebhook {
                            url,
                            format: Some(format),
                        },
                        format_response,
                    )
                    .await
            }
            Self::List => {
                let columns = ["id", "origin", "format", "lastError"];
                let empty_message = "No webhooks. Add one with `ara notify add URL`.";
                context
                    .call_and_print_table(&notify::ListWebhooks {}, &columns, empty_message)
                    .await
            }
            Self::Remove { webhook } => {
                context
                    .call_and_print(&notify::RemoveWebhook { webhook }, |_| {
                        "Removed.".to_owned()
                    })
                    .await
            }
            Self::Test { webhook } => {
                context
                    .call_and_print(&notify::TestWebhooks { webhook }, |_| {
                        "Delivered.".to_owned()
                    })
                    .await
            }
        }
    }
}
