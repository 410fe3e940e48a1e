//! The user's own page, and the token elements that other pages share.

use ara_proto::method::admin::{IssuedToken, Token};
use ara_proto::method::notify::{Webhook, WebhookFormat};
use maud::{Html, html};
use serde::Deserialize;

use super::components::{
    render_breadcrumb, render_copyable_command, render_form_id, render_post_button, render_table,
};

#[derive(Default, Deserialize)]
pub struct WebhookForm {
    pub url: String,
    pub format: Option<WebhookFormat>,
}

pub fn render_account(
    user_name: &str,
    tokens: &[Token],
    webhooks: &[Webhook],
    form: &WebhookForm,
) -> Html {
    html! {
        h1 { (user_name) }
        h2 { "Notifications" }
        p { "A webhook tells you when an agent asks for a scope, or a run ends. Admins also hear of waiting devices and workers." }
        @if !webhooks.is_empty() {
            (render_table(["Webhook", "Format", "Last error", "Actions"], webhooks.iter().map(render_webhook_row)))
        }
        form.card method="post" action="webhooks" {
            (render_form_id())
            div.fields {
                label { "Webhook URL" input name="url" type="url" size="40" value=(form.url) required; }
                label {
                    "Format"
                    select name="format" {
                        @for format in [WebhookFormat::Json, WebhookFormat::Slack, WebhookFormat::Ntfy] {
                            option selected[form.format == Some(format)] { (format) }
                        }
                    }
                }
                button.primary { "Add" }
            }
        }
        h2 { "Tokens" }
        (render_token_table("These act as you.", tokens))
        (render_token_form(None))
    }
}

fn render_webhook_row(webhook: &Webhook) -> [Html; 4] {
    let actions = html! {
        (render_post_button(&format!("webhooks/{}/test", webhook.id), "Test", None)) " "
        (render_post_button(&format!("webhooks/{}/remove", webhook.id), "Remove", Some("Remove this webhook?")))
    };
    [
        html! { (webhook.origin) },
        html! { (webhook.format) },
        html! { (webhook.last_error.as_deref().unwrap_or_default()) },
        actions,
    ]
}

/// Renders `tokens` with a button to revoke each, or nothing if there are none.
pub fn render_token_table(caption: &str, tokens: &[Token]) -> Html {
    let rows = tokens.iter().map(|token| {
        let confirmation = format!("Revoke {}? The sessions that it began end.", token.id);
        [
            html! { code { (token.id) } " " (token.name.as_deref().unwrap_or_default()) },
            html! { (token.user) @if let Some(agent) = &token.agent { " " span.note { "agent " (agent) } } },
            html! { @if let Some(time) = token.expires_at { (time.strftime("%F %R UTC")) } @else { "never" } },
            render_post_button(&format!("tokens/{}/revoke", token.id), "Revoke", Some(&confirmation)),
        ]
    });
    html! {
        @if !tokens.is_empty() {
            p { (caption) }
            (render_table(["Token", "User", "Expires", "Actions"], rows))
        }
    }
}

/// Renders the form that issues a token for `user_id`, or else for the signed-in user.
pub fn render_token_form(user_id: Option<&str>) -> Html {
    html! {
        form.card method="post" action="tokens" {
            (render_form_id())
            @if let Some(user_id) = user_id { input type="hidden" name="user" value=(user_id); }
            div.fields {
                label { "What it is for" input name="name" maxlength="60"; }
                button { "Make a token" }
            }
        }
    }
}

pub fn render_issued_token(token: &IssuedToken, hub_url: &str) -> Html {
    html! {
        (render_breadcrumb("account", "Account"))
        h1 { "New token for " (token.user) }
        p { "This command signs a terminal in with it. Only this browser can show it, for one hour." }
        (render_copyable_command(&format!("ara login {} --token {}", hub_url.trim_end_matches('/'), token.token)))
    }
}
