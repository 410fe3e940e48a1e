//! Users, for admins.

use ara_proto::Result;
use ara_proto::method::admin::{AddUser, DisableUser, EnableUser, ListUsers, Role, SetRole};
use axum::Form;
use axum::extract::Path;
use axum::response::Response;
use serde::Deserialize;

use crate::web::templates::layout::Section;
use crate::web::templates::users::{UserForm, format_user_path, render_user, render_users};
use crate::web::user::WebUser;

pub async fn list_users(user: WebUser) -> Response {
    respond_with_users(user, &UserForm::default()).await
}

async fn respond_with_users(user: WebUser, form: &UserForm) -> Response {
    let users = user.call(ListUsers {}).await;
    let content = users.map(|users| render_users(&users, &user.caller.user, form));
    user.respond(Some(Section::Users), "Users", content).await
}

/// Redirects to the list with `notice`, or shows its error above the list and `form`.
async fn finish_form(user: WebUser, notice: Result<String>, form: &UserForm) -> Response {
    match user.redirect_with_notice("users", notice).await {
        Ok(response) => response,
        Err(error) => respond_with_users(user.with_form_error("users", error), form).await,
    }
}

pub async fn show_user(user: WebUser, Path(user_id): Path<String>) -> Response {
    let access = user
        .state
        .accounts
        .describe_access(&user.caller, &user_id)
        .await;
    let content = access.map(|access| render_user(&access));
    user.respond(Some(Section::Users), "User", content).await
}

pub async fn add_user(user: WebUser, Form(form): Form<UserForm>) -> Response {
    let params = AddUser {
        name: form.name.clone(),
        role: form.role,
    };
    let notice = user
        .call(params)
        .await
        .map(|added| format!("Added {}.", added.name));
    finish_form(user, notice, &form).await
}

pub async fn disable_user(user: WebUser, Path(user_id): Path<String>) -> Response {
    match user.call(DisableUser { user: user_id }).await {
        Ok(disabled) => user.redirect_to(&format_user_path(&disabled.user.id)),
        Err(error) => list_users(user.with_form_error("users", error)).await,
    }
}

pub async fn enable_user(user: WebUser, Path(user_id): Path<String>) -> Response {
    let enabled = user.call(EnableUser { user: user_id }).await;
    let notice = enabled.map(|enabled| {
        format!(
            "{} can sign in again. Their old tokens and devices stay revoked.",
            enabled.name
        )
    });
    finish_form(user, notice, &UserForm::default()).await
}

#[derive(Deserialize)]
pub struct RoleForm {
    role: Role,
}

pub async fn set_role(
    user: WebUser,
    Path(user_id): Path<String>,
    Form(form): Form<RoleForm>,
) -> Response {
    let changed = user
        .call(SetRole {
            user: user_id,
            role: form.role,
        })
        .await;
    let notice =
        changed.map(|changed| format!("{} now has the role {}.", changed.name, changed.role));
    finish_form(user, notice, &UserForm::default()).await
}
