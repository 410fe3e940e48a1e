//! The home page, which lists the user's sessions.

use std::cmp::Reverse;

use ara_proto::Result;
use ara_proto::method::fleet::ListProjects;
use ara_proto::method::session::{self, SessionState};
use axum::extract::Query;
use axum::response::Response;
use maud::Html;
use serde::Deserialize;

use crate::web::templates::home::HomePage;
use crate::web::templates::layout::Section;
use crate::web::user::WebUser;

#[derive(Default, Deserialize)]
pub struct HomeQuery {
    #[serde(default)]
    offset: usize,
}

pub async fn show_home(user: WebUser, Query(query): Query<HomeQuery>) -> Response {
    let content = load_home_page(&user, query.offset).await;
    user.respond(Some(Section::Sessions), "Sessions", content)
        .await
}

async fn load_home_page(user: &WebUser, ended_offset: usize) -> Result<Html> {
    let mut ended_sessions = user
        .call(session::List {
            project: None,
            ended: true,
        })
        .await?;
    ended_sessions.retain(|session| session.state == SessionState::Ended);
    ended_sessions.sort_by_key(|session| Reverse(session.active_at));
    let projects = user.call(ListProjects {}).await?;
    // A separate query, because many short sessions could push a live one out of the bounded list.
    let live_sessions = user.state.presence.list_live_sessions(&user.caller).await?;
    let page = HomePage {
        has_projects: !projects.is_empty(),
        live_sessions,
        ended_sessions,
        ended_offset,
    };
    Ok(page.render(user.now()))
}
