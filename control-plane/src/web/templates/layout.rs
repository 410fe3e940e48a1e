//! The document that surrounds every page's content.

use ara_proto::Error;
use maud::{DOCTYPE, Html, html};

use super::components::{render_error, render_message};

/// An item of the navigation bar.
#[derive(Clone, Copy, PartialEq)]
pub enum Section {
    Sessions,
    Runs,
    Approvals,
    Devices,
    Machines,
    Users,
    Audit,
}

impl Section {
    const ALL: [Self; 7] = [
        Self::Sessions,
        Self::Runs,
        Self::Approvals,
        Self::Devices,
        Self::Machines,
        Self::Users,
        Self::Audit,
    ];

    pub fn get_path(self) -> &'static str {
        match self {
            Self::Sessions => "./",
            Self::Runs => "runs",
            Self::Approvals => "approvals",
            Self::Devices => "devices",
            Self::Machines => "machines",
            Self::Users => "users",
            Self::Audit => "audit",
        }
    }

    fn get_label(self) -> &'static str {
        match self {
            Self::Sessions => "Sessions",
            Self::Runs => "Runs",
            Self::Approvals => "Approvals",
            Self::Devices => "Devices",
            Self::Machines => "Machines",
            Self::Users => "Users",
            Self::Audit => "Audit",
        }
    }

    fn is_admin_only(self) -> bool {
        matches!(self, Self::Users | Self::Audit)
    }
}

/// What the header shows to a signed-in user.
pub struct Navigation<'a> {
    pub user_name: &'a str,
    pub is_admin: bool,
    pub current_section: Option<Section>,
    pub pending_approval_count: usize,
    /// The URL that shows this page again, if the request's URL does not.
    pub canonical_url: Option<&'a str>,
}

/// Renders a complete document. `navigation` is `None` if the user is not signed in.
pub fn render_page(
    base_path: &str,
    title: &str,
    navigation: Option<Navigation>,
    content: Html,
) -> Html {
    html! {
        (DOCTYPE)
        html lang="en" {
            head {
                meta charset="utf-8";
                meta name="viewport" content="width=device-width, initial-scale=1";
                base href=(base_path);
                title { (title) " · Ara" }
                @if let Some(url) = navigation.as_ref().and_then(|navigation| navigation.canonical_url) {
                    link rel="canonical" href=(url);
                }
                link rel="icon" href="assets/ara.svg";
                link rel="stylesheet" href="assets/ara.css";
                script src="assets/ara.js" defer {}
            }
            body {
                header {
                    a.brand href="./" { img src="assets/ara.svg" alt="" width="22" height="22"; "Ara" }
                    @if let Some(navigation) = &navigation { (render_navigation(navigation)) }
                }
                main {
                    p #offline-warning.warning role="status" hidden {
                        "The Hub does not answer, so this page may be out of date. Still trying…"
                    }
                    (content)
                }
            }
        }
    }
}

/// Renders the content of a page that could not be loaded.
pub fn render_error_content(title: &str, error: &Error) -> Html {
    html! { h1 { (title) } (render_error(error)) }
}

/// Renders `content` below the confirmation or the error of the form that led to it.
pub fn render_with_feedback(notice: Option<&str>, error: Option<&Error>, content: Html) -> Html {
    html! {
        @if let Some(notice) = notice { p #notice.callout.success { (render_message(notice)) } }
        @if let Some(error) = error { (render_error(error)) }
        (content)
    }
}

fn render_navigation(navigation: &Navigation) -> Html {
    html! {
        nav aria-label="Sections" {
            @for section in Section::ALL {
                @if navigation.is_admin || !section.is_admin_only() {
                    (render_section_link(section, navigation))
                }
            }
        }
        form.account method="post" action="signout" {
            a href="account" { (navigation.user_name) }
            button.quiet { "Sign out" }
        }
    }
}

fn render_section_link(section: Section, navigation: &Navigation) -> Html {
    let aria_current = if navigation.current_section == Some(section) {
        Some("page")
    } else {
        None
    };
    html! {
        a href=(section.get_path()) aria-current=[aria_current] {
            (section.get_label())
            @if section == Section::Approvals {
                (render_approval_count(navigation.pending_approval_count))
            }
        }
    }
}

pub fn render_approval_count(count: usize) -> Html {
    html! { span #approval-count data-also { @if count > 0 { span.count { (count) } } } }
}
