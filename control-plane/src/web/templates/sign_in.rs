//! Signing a browser or a terminal in.

use ara_proto::method::admin::TerminalSignIn;
use ara_proto::{Checksum, Error};
use maud::{Html, html};

use super::components::{format_url, render_error, render_form_id};

/// Renders the page for a user who is not signed in. `return_path` is the page that they requested.
pub fn render_sign_in(has_oidc: bool, return_path: &str, error: Option<&Error>) -> Html {
    let oidc_url = format_url("oidc/start", "next", return_path.trim_start_matches('/'));
    html! {
        h1 { "Sign in" }
        @if let Some(error) = error { (render_error(error)) }
        @if has_oidc { p { a.button.primary href=(oidc_url) { "Sign in with your organization" } } }
        p {
            "In a terminal that is signed in, run " code { "ara open" }
            ", or " code { "ara open --qr" } " for a phone."
        }
    }
}

pub fn render_terminal_request(request_id: Checksum, user_name: &str) -> Html {
    html! {
        h1 { "Sign a terminal in" }
        p {
            "Go on only if you have just run " code { "ara login" } " yourself, and it shows this code. "
            "Whoever ran it will act as you."
        }
        p.code { (TerminalSignIn::format_code(request_id)) }
        form method="post" action={ "terminal/" (request_id) } {
            (render_form_id())
            button.primary { "Sign it in as " (user_name) }
        }
    }
}

pub fn render_terminal_approved() -> Html {
    html! {
        h1 { "The terminal is signed in" }
        p { "You can close this page." }
    }
}
