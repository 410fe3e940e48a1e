//! Authentication and authorization of the Hub's pages. `tests/browser/` tests their appearance and
//! behavior.

use reqwest::blocking::{RequestBuilder, Response};

use crate::harness::*;

pub struct Browser {
    hub_url: String,
    cookie: String,
}

impl Browser {
    /// Opens a sign-in link. Returns the browser and the response to that request.
    pub fn sign_in(api: &Api) -> (Self, Response) {
        let response = get_http_client()
            .get(expect_str(&api.call_ok("login.link", json!({}))["url"]))
            .send()
            .unwrap();
        let cookie = response.headers()["set-cookie"]
            .to_str()
            .unwrap()
            .split(';')
            .next()
            .unwrap()
            .to_owned();
        (
            Self {
                hub_url: api.url.clone(),
                cookie,
            },
            response,
        )
    }

    pub fn get(&self, path: &str) -> RequestBuilder {
        get_http_client()
            .get(format!("{}/{path}", self.hub_url))
            .header("cookie", &self.cookie)
    }

    fn post(&self, path: &str, origin: &str) -> Response {
        let request = get_http_client()
            .post(format!("{}/{path}", self.hub_url))
            .header("cookie", &self.cookie)
            .header("origin", origin);
        let mut form = Vec::new();
        if path.starts_with("approvals") {
            form.push(("decision", "once"));
        }
        request.form(&form).send().unwrap()
    }

    /// Submits a form, and follows its redirect.
    pub fn submit(&self, path: &str, fields: &[(&str, &str)]) -> Response {
        let request = get_http_client().post(format!("{}/{path}", self.hub_url));
        let request = request
            .header("cookie", &self.cookie)
            .header("origin", &self.hub_url);
        request.form(fields).send().unwrap()
    }

    /// Returns the value of the first field called `name` on the page at `path`.
    pub fn get_field(&self, path: &str, name: &str) -> String {
        let html = self.get_text(path);
        let (_, rest) = html
            .split_once(&format!(r#"name="{name}" value=""#))
            .expect(&html);
        rest.split('"').next().unwrap().to_owned()
    }

    pub fn get_text(&self, path: &str) -> String {
        self.get(path).send().unwrap().text().unwrap()
    }
}

#[test]
fn a_sign_in_link_works_once() {
    let ara = Ara::start();
    ara.begin_session_with(json!({"client": "coder", "label": "Block out the yard"}));
    let link = ara.device.run_json(&["open"])["url"].take();
    let response = get_http_client().get(expect_str(&link)).send().unwrap();
    let cookie = response.headers()["set-cookie"].clone();
    let policy = response.headers()["content-security-policy"].clone();
    assert!(
        ["HttpOnly", "SameSite=Lax"]
            .iter()
            .all(|flag| cookie.to_str().unwrap().contains(flag))
    );
    assert!(policy.to_str().unwrap().starts_with("default-src 'none'"));
    assert!(response.text().unwrap().contains("Block out the yard"));
    assert_eq!(
        get_http_client()
            .get(expect_str(&link))
            .send()
            .unwrap()
            .status(),
        401
    );
}

#[test]
fn a_cookie_is_valid_only_for_pages_and_until_sign_out() {
    let ara = Ara::start();
    let (browser, _) = Browser::sign_in(&ara.hub.api);
    let cookie_client = ara
        .hub
        .api
        .with_token(browser.cookie.split_once('=').unwrap().1);
    assert_eq!(
        expect_error_code(cookie_client.call("user.me", json!({}))),
        Code::NotSignedIn
    );
    browser.post("signout", &browser.hub_url);
    assert_eq!(browser.get("devices").send().unwrap().status(), 401);
}

#[test]
fn user_text_is_escaped_on_every_page() {
    let ara = Ara::start();
    let markup = "<img src=x onerror=alert(1)>";
    let session = ara.begin_session_with(json!({"client": markup, "label": markup}));
    let mut turn = session.build_turn(
        "shell.run",
        json!({"command": format!("echo '{markup}' | tee '{markup}'")}),
    );
    turn["why"] = markup.into();
    let turn = ara.hub.api.call_ok("apply", turn);
    session.call_ok("session.request", json!({"scopes": ["net"], "why": markup}));
    MockModel::start_with_tool_calls(&ara.hub, vec![("file_read", json!({"path": markup}))]);
    let run = ara.device.run_json(&["run", markup]);

    let browser = Browser::sign_in(&ara.hub.api).0;
    let session_path = format!("sessions/{}", session.id);
    let turn_page = format!("turns/{}", expect_str(&turn["transaction"]));
    let output_page = format!("output/{}", expect_str(&turn["results"][0]["process"]));
    let subpages =
        ["diff", "undo", &turn_page, &output_page].map(|page| format!("{session_path}/{page}"));
    for page in [
        "",
        "approvals",
        "audit",
        "runs",
        &session_path,
        &format!("runs/{}", expect_str(&run["id"])),
    ]
    .into_iter()
    .chain(subpages.iter().map(String::as_str))
    {
        let html = browser.get_text(page);
        assert!(html.contains("&lt;img src=x"), "/{page}: {html}");
        assert!(!html.contains("<img src=x"), "/{page}: {html}");
    }
}

#[test]
fn pages_reject_other_origins_hosts_and_users() {
    let ara = Ara::start();
    let session = ara.begin_session_with(json!({"client": "coder", "label": "private label"}));
    let turn = session.write_file("a.txt", "private content");
    let request = session.call_ok(
        "session.request",
        json!({"scopes": ["net"], "why": "private reason"}),
    );
    let owner = Browser::sign_in(&ara.hub.api).0;
    let session_path = format!("sessions/{}", session.id);
    let actions = [
        format!("{session_path}/undo"),
        format!("{session_path}/end"),
        format!("approvals/{}", expect_str(&request["id"])),
    ];
    for action in &actions {
        for origin in ["http://127.0.0.1:1", "null", "https://elsewhere.invalid"] {
            assert_eq!(owner.post(action, origin).status(), 403);
        }
    }
    assert_eq!(
        owner
            .get("")
            .header("host", "rebound.invalid")
            .send()
            .unwrap()
            .status(),
        421
    );

    for role in ["member", "admin"] {
        let other = Browser::sign_in(&ara.hub.add_user(role, role)).0;
        let subpages = [
            "diff",
            "undo",
            &format!("turns/{}", expect_str(&turn["transaction"])),
        ]
        .map(|page| format!("{session_path}/{page}"));
        for page in ["", "approvals", "runs", &session_path]
            .into_iter()
            .chain(subpages.iter().map(String::as_str))
        {
            assert!(!other.get_text(page).contains("private"), "/{page}");
        }
        assert!(
            actions
                .iter()
                .all(|action| other.post(action, &other.hub_url).status() == 404)
        );
        assert_eq!(
            other.get("audit").send().unwrap().status(),
            if role == "admin" { 200 } else { 403 }
        );
    }
    assert_eq!(ara.read_file("a.txt"), "private content");
    session.call_ok("session.end", json!({}));
    assert!(
        owner
            .get_text(&format!("{session_path}/diff"))
            .contains("private content")
    );
    assert_eq!(owner.post(&actions[0], &owner.hub_url).status(), 409);
    let preview_hash = owner.get_field(&actions[0], "previewed");
    assert_eq!(
        owner
            .submit(&actions[0], &[("previewed", &preview_hash)])
            .status(),
        200
    );
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_rollback_with_a_stale_preview_is_rejected() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let browser = Browser::sign_in(&ara.hub.api).0;
    let page = format!("sessions/{}/undo", session.id);
    let get_preview_hash = || browser.get_field(&page, "previewed");
    let submit_form = |hash: &str| browser.submit(&page, &[("previewed", hash)]).status();
    session.write_file("a.txt", "a");
    let stale_hash = get_preview_hash();
    session.write_file("b.txt", "b");
    assert_eq!(submit_form(&stale_hash), 409);
    assert_eq!(ara.read_tree().len(), 2);
    assert_eq!(submit_form(&get_preview_hash()), 200);
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_live_session_stays_on_the_first_page_among_many_ended_ones() {
    let ara = Ara::start();
    let live = ara.begin_session_with(json!({"client": "coder", "label": "Block out the yard"}));
    for number in 0..1000 {
        let write =
            json!({"cmd": "file.write", "args": {"path": "a.txt", "content": number.to_string()}});
        ara.hub.api.call_ok(
            "apply",
            json!({"once": {"project": "demo"}, "why": "Count", "commands": [write]}),
        );
    }
    let ended_sessions = ara.hub.api.call_ok("session.list", json!({"ended": true}));
    assert!(
        !pluck_field(&ended_sessions, "id").contains(&&json!(live.id)),
        "the test must create enough sessions to fill the list"
    );
    let page = Browser::sign_in(&ara.hub.api).1.text().unwrap();
    assert!(page.contains("Block out the yard"));
    assert!(page.contains("Count"));
}
