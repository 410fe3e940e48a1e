//! The lifetime of a browser's login, names of users, grants, and search of the audit log.

use crate::harness::*;
use crate::web::Browser;

#[test]
fn a_cookie_expires_with_the_token_that_made_its_link() {
    let ara = Ara::start();
    let token = ara
        .hub
        .api
        .call_ok("token.create", json!({"expiresIn": 600}));
    Browser::sign_in(&ara.hub.api.with_token(expect_str(&token["token"])));
    let tokens = ara.hub.api.call_ok("token.list", json!({}));
    let tokens = tokens.as_array().unwrap();
    let find_expiry = |field: &str| {
        let found = tokens.iter().find(|listed| listed[field] == token["id"]);
        &found.unwrap()["expiresAt"]
    };
    assert_eq!(find_expiry("madeWith"), find_expiry("id"));
}

#[test]
fn a_second_link_ends_the_login_that_it_replaces() {
    let ara = Ara::start();
    let browser = Browser::sign_in(&ara.hub.api).0;
    let link = ara.hub.api.call_ok("login.link", json!({}));
    let (_, secret) = expect_str(&link["url"]).rsplit_once('/').unwrap();
    assert_eq!(
        browser
            .get(&format!("signin/{secret}"))
            .send()
            .unwrap()
            .status(),
        200
    );
    assert_eq!(browser.get("devices").send().unwrap().status(), 401);
}

#[test]
fn a_result_is_shown_only_to_the_login_that_submitted_its_form() {
    let ara = Ara::start();
    let response = Browser::sign_in(&ara.hub.api).0.submit("devices", &[]);
    let result_path = response.url().path()[1..].to_owned();
    assert!(response.text().unwrap().contains("ara enroll"));
    let other = Browser::sign_in(&ara.hub.api).0;
    assert_eq!(other.get(&result_path).send().unwrap().status(), 404);
}

#[test]
fn user_names_ignore_case_and_normalization_beyond_ascii() {
    let ara = Ara::start();
    let user = ara.hub.api.call_ok("user.add", json!({"name": "Émile"}));
    for name in ["émile", "E\u{301}MILE"] {
        let duplicate = ara.hub.api.call("user.add", json!({"name": name}));
        assert_eq!(expect_error_code(duplicate), Code::AlreadyExists);
        assert_eq!(
            ara.hub.api.call_ok("user.enable", json!({"user": name}))["id"],
            user["id"]
        );
    }
}

#[test]
fn a_member_cannot_review_another_users_access() {
    let ara = Ara::start();
    let member = Browser::sign_in(&ara.hub.add_user("dana", "member")).0;
    assert_eq!(member.get("users/owner").send().unwrap().status(), 403);
}

#[test]
fn the_audit_log_is_searched_and_paged_from_the_cli() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    for command in ["true\necho \"100%\" Needle", "echo 1000 needle"] {
        ara.hub.api.call_ok(
            "apply",
            session.build_turn("shell.run", json!({"command": command})),
        );
    }
    let search = |options: &[&str]| {
        let entries = ara.device.run_json(&[&["audit"], options].concat());
        entries.as_array().unwrap().clone()
    };
    let matches = search(&["--search", "NEEDLE", "--action", " Apply "]);
    assert_eq!(matches.len(), 2);
    assert_eq!(search(&["--search", "\"100%\""]), matches[..1]);
    assert_eq!(search(&["--search", "100%"]), matches[..1]);
    assert_eq!(
        search(&[
            "--search",
            "needle",
            "--before",
            &matches[1]["id"].to_string()
        ]),
        matches[..1]
    );
    assert!(search(&["--until", "2020-01-01"]).is_empty());
}
