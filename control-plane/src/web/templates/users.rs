//! The list of users, and what one user has access to.

use ara_proto::UserId;
use ara_proto::method::admin::{DisabledUser, Role, User, UserState};
use maud::{Html, html};
use serde::Deserialize;

use super::account::{render_token_form, render_token_table};
use super::badge::render_state_badge;
use super::components::{render_breadcrumb, render_form_id, render_post_button, render_table};
use super::devices::{format_device_path, render_device_exposure};

#[derive(Default, Deserialize)]
pub struct UserForm {
    pub name: String,
    pub role: Option<Role>,
}

pub fn format_user_path(user_id: &UserId) -> String {
    format!("users/{user_id}")
}

pub fn render_users(users: &[User], current_user_id: &UserId, form: &UserForm) -> Html {
    let rows = users.iter().map(|user| {
        [
            html! { a href=(format_user_path(&user.id)) { strong { (user.name) } } },
            html! { (user.role) },
            render_state_badge(user.state),
            html! { @if user.id != *current_user_id { (render_user_actions(user)) } },
        ]
    });
    html! {
        h1 { "Users" }
        (render_table(["User", "Role", "State", "Actions"], rows))
        h2 { "Add a user" }
        form.card method="post" action="users" {
            (render_form_id())
            div.fields {
                label { "Name or email address" input name="name" value=(form.name) required; }
                label {
                    "Role"
                    select name="role" {
                        @for role in [Role::Member, Role::Admin] { option selected[form.role == Some(role)] { (role) } }
                    }
                }
                button.primary { "Add" }
            }
            p.note { "They sign in by OIDC with that address, or with a token that you make on their page." }
        }
    }
}

fn render_user_actions(user: &User) -> Html {
    let user_path = format_user_path(&user.id);
    if user.state == UserState::Disabled {
        return render_post_button(&format!("{user_path}/enable"), "Enable", None);
    }
    let other_role = match user.role {
        Role::Admin => Role::Member,
        Role::Member => Role::Admin,
    };
    let role_confirmation = format!("Give {} the role {other_role}?", user.name);
    let disable_confirmation = format!(
        "Disable {}? Their tokens, devices and sessions all end.",
        user.name
    );
    html! {
        form.inline method="post" action={ (user_path) "/role" } data-confirm=(role_confirmation) {
            (render_form_id())
            button name="role" value=(other_role) { "Make " (other_role) }
        }
        " "
        (render_post_button(&format!("{user_path}/disable"), "Disable", Some(&disable_confirmation)))
    }
}

pub fn render_user(access: &DisabledUser) -> Html {
    let user = &access.user;
    let token_caption = match user.state {
        UserState::Active => "These tokens are theirs, or were made with theirs.",
        UserState::Disabled => "They made these tokens for others, which still work.",
    };
    html! {
        (render_breadcrumb("users", "Users"))
        h1 { (user.name) " " (render_state_badge(user.state)) }
        p.meta { "Role: " (user.role) }
        (render_token_table(token_caption, &access.remaining))
        @if user.state == UserState::Active { (render_token_form(Some(user.id.as_str()))) }
        @for details in &access.devices {
            h2 {
                a href=(format_device_path(&details.device.id)) { (details.device.name) } " "
                (render_state_badge(details.device.state))
            }
            (render_device_exposure(details))
        }
    }
}
