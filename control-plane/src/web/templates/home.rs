//! The home page, which lists the user's sessions.

use ara_proto::Timestamp;
use ara_proto::method::session::{Participant, Session};
use maud::{Html, html};

use super::components::{render_empty_state, render_table, render_time};
use super::session::{format_session_path, get_session_title, render_session_summary};

const ENDED_PAGE_SIZE: usize = 30;

pub struct HomePage {
    pub has_projects: bool,
    pub live_sessions: Vec<(Session, Option<Participant>)>,
    /// Most recently active first.
    pub ended_sessions: Vec<Session>,
    /// The index of the first ended session to show.
    pub ended_offset: usize,
}

impl HomePage {
    pub fn render(&self, now: Timestamp) -> Html {
        let ended_rows = self
            .ended_sessions
            .iter()
            .skip(self.ended_offset)
            .take(ENDED_PAGE_SIZE)
            .map(|session| {
                [
                    render_session_link(session),
                    html! { (session.author) },
                    html! { (session.project.as_deref().unwrap_or("-")) },
                    render_time(session.active_at, now),
                ]
            });
        html! {
            h1 { "Sessions" }
            div #sessions data-live {
                @if !self.has_projects {
                    (render_empty_state("You have no project yet. Run `ara up` in a project's folder, or `ara project add` on an enrolled device."))
                } @else if self.live_sessions.is_empty() {
                    (render_empty_state("Nobody is working now. Connect an agent with `ara mcp install`, or start one under Runs."))
                } @else {
                    ul.cards {
                        @for (session, presence) in &self.live_sessions {
                            (render_session_card(session, presence.as_ref(), now))
                        }
                    }
                }
                @if !self.ended_sessions.is_empty() {
                    h2 { "Ended" }
                    (render_table(["Session", "Author", "Project", "Ended"], ended_rows))
                    @let next_offset = self.ended_offset.saturating_add(ENDED_PAGE_SIZE);
                    @if next_offset < self.ended_sessions.len() {
                        p { a.button href={ "./?offset=" (next_offset) } { "Older sessions" } }
                    }
                }
            }
        }
    }
}

fn render_session_link(session: &Session) -> Html {
    html! { a href=(format_session_path(&session.id)) { (get_session_title(session)) } }
}

fn render_session_card(session: &Session, presence: Option<&Participant>, now: Timestamp) -> Html {
    html! {
        li.card {
            h2 { (render_session_link(session)) }
            p.meta { (render_session_summary(session)) }
            @if let Some(presence) = presence {
                p {
                    @if let Some(activity) = &presence.doing { code { (activity) } } @else { "Began" }
                    " " span.note { (render_time(presence.at, now)) }
                }
                @if !presence.claims.is_empty() {
                    p.note { "Claims " @for claim in &presence.claims { code { (claim.target) } " " } }
                }
            }
        }
    }
}
