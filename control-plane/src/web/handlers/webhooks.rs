//! The forms for the user's webhooks, which are on their account's page.

use ara_proto::Result;
use ara_proto::method::notify::{AddWebhook, RemoveWebhook, TestWebhooks};
use axum::Form;
use axum::extract::Path;
use axum::response::Response;

use super::account::respond_with_account;
use crate::web::templates::account::WebhookForm;
use crate::web::user::WebUser;

pub async fn add_webhook(user: WebUser, Form(form): Form<WebhookForm>) -> Response {
    let added = user
        .call(AddWebhook {
            url: form.url.clone(),
            format: form.format,
        })
        .await;
    let notice = added.map(|added| {
        format!(
            "Added. Its requests are signed with `{}`, which is shown only now.",
            added.secret
        )
    });
    finish_form(user, notice, &form).await
}

pub async fn remove_webhook(user: WebUser, Path(webhook): Path<String>) -> Response {
    let result = user.call(RemoveWebhook { webhook }).await;
    finish_form(
        user,
        result.map(|_| "Removed the webhook.".to_owned()),
        &WebhookForm::default(),
    )
    .await
}

pub async fn test_webhook(user: WebUser, Path(webhook): Path<String>) -> Response {
    let result = user
        .call(TestWebhooks {
            webhook: Some(webhook),
        })
        .await;
    finish_form(
        user,
        result.map(|_| "Delivered a test notification.".to_owned()),
        &WebhookForm::default(),
    )
    .await
}

async fn finish_form(user: WebUser, notice: Result<String>, form: &WebhookForm) -> Response {
    match user.redirect_with_notice("account", notice).await {
        Ok(response) => response,
        Err(error) => respond_with_account(user.with_form_error("account", error), form).await,
    }
}
