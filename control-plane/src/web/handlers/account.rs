//! The signed-in user's own page, and the token forms that other pages share.

use ara_proto::Result;
use ara_proto::method::admin::{CreateToken, IssuedToken, ListTokens, RevokeToken, TokenState};
use ara_proto::method::notify::ListWebhooks;
use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use maud::Html;
use serde::Deserialize;

use super::omit_if_blank;
use crate::web::templates::account::{WebhookForm, render_account, render_issued_token};
use crate::web::user::WebUser;

pub async fn show_account(user: WebUser) -> Response {
    respond_with_account(user, &WebhookForm::default()).await
}

pub async fn respond_with_account(user: WebUser, form: &WebhookForm) -> Response {
    let content = load_account_page(&user, form).await;
    user.respond(None, "Account", content).await
}

async fn load_account_page(user: &WebUser, form: &WebhookForm) -> Result<Html> {
    let mut tokens = user.call(ListTokens {}).await?;
    tokens.retain(|token| {
        token.user == user.caller.name
            && token.state == TokenState::Active
            && token.id != user.caller.token
    });
    let webhooks = user.call(ListWebhooks {}).await?;
    Ok(render_account(&user.caller.name, &tokens, &webhooks, form))
}

#[derive(Deserialize)]
pub struct TokenForm {
    name: Option<String>,
    user: Option<String>,
}

pub async fn create_token(user: WebUser, Form(form): Form<TokenForm>) -> Response {
    let params = CreateToken {
        name: omit_if_blank(form.name),
        user: form.user,
        ..CreateToken::default()
    };
    let token = user.call(params).await;
    match user.redirect_to_result("tokens/new", token).await {
        Ok(response) => response,
        Err(error) => show_account(user.with_form_error("account", error)).await,
    }
}

pub async fn show_issued_token(user: WebUser, Path(result_id): Path<String>) -> Response {
    let token = user.load_result::<IssuedToken>(&result_id).await;
    let content = token.map(|token| render_issued_token(&token, user.state.hub_url.as_str()));
    user.respond(None, "New token", content).await
}

/// Revokes a token, and returns to the page that listed it.
pub async fn revoke_token(user: WebUser, Path(token): Path<String>) -> Response {
    let revoked = user.call(RevokeToken { token }).await;
    let notice = revoked.map(|revoked| {
        let mut notice = format!("Revoked `{}`.", revoked.id);
        for token in &revoked.remaining {
            notice += &format!(
                " `{}` of {} was made with it, and still works.",
                token.id, token.user
            );
        }
        notice
    });
    let return_path = user.return_path.clone();
    match user.redirect_with_notice(&return_path, notice).await {
        Ok(response) => response,
        Err(error) => show_account(user.with_form_error("account", error)).await,
    }
}
