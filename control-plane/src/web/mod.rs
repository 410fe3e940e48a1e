//! The Hub's pages: server-rendered HTML over the same services as the API, with one small script.
//!
//! - `templates`: pure functions from data to HTML.
//! - `oidc`, `state`: the OpenID Connect client, and the state that all requests share.
//! - `user`, `session_context`: extractors that authenticate a request and call services for it.
//! - `handlers`: one function per route, which loads data and passes it to a template.
//! - `forms`: the deduplication of submissions, and their stored results.
//! - `guard`: the `Host` and `Origin` checks, and the security headers.

mod forms;
mod guard;
mod handlers;
mod oidc;
mod session_context;
mod state;
mod templates;
mod user;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::middleware::from_fn_with_state;
use axum::routing::{MethodRouter, get, post};

pub use self::forms::Submissions;
use self::handlers::{
    account, admin, approvals, devices, fallback, home, runs, session, sign_in, terminal, undo,
    users, webhooks,
};
pub use self::oidc::{Oidc, OidcConfig};
pub use self::state::WebState;

/// Builds the routes of all pages, and `POST /v1/signin`.
pub fn build_router(state: WebState) -> Router {
    let state = Arc::new(state);
    build_page_routes()
        .method_not_allowed_fallback(fallback::show_missing_page)
        .route_layer(from_fn_with_state(
            state.clone(),
            forms::deduplicate_submission,
        ))
        .merge(build_asset_routes())
        .route_layer(from_fn_with_state(state.clone(), guard::check_request))
        // The CLI calls this route without a cookie or an `Origin`, so it is added after the guard.
        .route("/v1/signin", post(terminal::wait_for_token))
        .fallback(fallback::reject_unknown_address)
        .with_state(state)
}

fn build_page_routes() -> Router<Arc<WebState>> {
    Router::new()
        .route("/", get(home::show_home))
        .route("/sessions/{session}", get(session::show_timeline))
        .route("/sessions/{session}/diff", get(session::show_diff))
        .route(
            "/sessions/{session}/turns/{transaction}",
            get(session::show_turn),
        )
        .route(
            "/sessions/{session}/output/{process}",
            get(session::show_output),
        )
        .route(
            "/sessions/{session}/undo",
            get(undo::preview_undo).post(undo::apply_undo),
        )
        .route("/sessions/{session}/stop", post(undo::stop_commands))
        .route(
            "/sessions/{session}/undone/{result}",
            get(undo::show_undo_result),
        )
        .route("/sessions/{session}/end", post(session::end_session))
        .route(
            "/sessions/{session}/move/{target}",
            post(session::move_session),
        )
        .route("/runs", get(runs::list_runs).post(runs::start_run))
        .route("/runs/{run}", get(runs::show_run))
        .route("/runs/{run}/events", get(runs::poll_events))
        .route("/runs/{run}/cancel", post(runs::cancel_run))
        .route("/approvals", get(approvals::list_approvals))
        .route("/approvals/{approval}", post(approvals::decide_approval))
        .route(
            "/devices",
            get(devices::list_devices).post(devices::create_invitation),
        )
        .route(
            "/grants/{project}/withdraw",
            post(approvals::withdraw_grant),
        )
        .route("/invitations/new/{result}", get(devices::show_invitation))
        .route(
            "/invitations/{invitation}/revoke",
            post(devices::revoke_invitation),
        )
        .route("/devices/{device}", get(devices::show_device))
        .route("/devices/{device}/approve", post(devices::approve_device))
        .route("/devices/{device}/revoke", post(devices::revoke_device))
        .route("/workers/{checksum}/trust", post(devices::trust_worker))
        .route("/machines", get(admin::list_machines))
        .route("/users", get(users::list_users).post(users::add_user))
        .route("/users/{user}/disable", post(users::disable_user))
        .route("/users/{user}/enable", post(users::enable_user))
        .route("/users/{user}/role", post(users::set_role))
        .route("/users/{user}", get(users::show_user))
        .route("/account", get(account::show_account))
        .route("/webhooks", post(webhooks::add_webhook))
        .route("/webhooks/{webhook}/remove", post(webhooks::remove_webhook))
        .route("/webhooks/{webhook}/test", post(webhooks::test_webhook))
        .route("/tokens", post(account::create_token))
        .route("/tokens/new/{result}", get(account::show_issued_token))
        .route("/tokens/{token}/revoke", post(account::revoke_token))
        .route("/terminal/approved", get(terminal::show_approval))
        .route("/audit", get(admin::list_audit_entries))
        .route("/signin/{link}", get(sign_in::sign_in_with_link))
        .route("/signout", post(sign_in::sign_out))
        .route("/oidc/start", get(sign_in::start_oidc_flow))
        .route("/oidc/callback", get(sign_in::finish_oidc_flow))
        .route(
            "/terminal/{request}",
            get(terminal::show_request).post(terminal::approve_request),
        )
}

fn build_asset_routes() -> Router<Arc<WebState>> {
    let stylesheet = serve_asset("text/css; charset=utf-8", include_str!("assets/ara.css"));
    let script = serve_asset(
        "text/javascript; charset=utf-8",
        include_str!("assets/ara.js"),
    );
    let icon = serve_asset("image/svg+xml", include_str!("assets/ara.svg"));
    Router::new()
        .route("/assets/ara.css", stylesheet)
        .route("/assets/ara.js", script)
        .route("/assets/ara.svg", icon)
}

fn serve_asset(content_type: &'static str, content: &'static str) -> MethodRouter<Arc<WebState>> {
    get(move || async move { ([(CONTENT_TYPE, content_type)], content) })
}
