//! Access control: every method is called by each user who must not see or modify the owner's
//! resources.

use ara_proto::method;

use crate::harness::*;

#[derive(Clone, Copy, PartialEq)]
enum Access {
    /// The call fails as forbidden or not found.
    Denied,
    /// The call succeeds, and the response contains none of the owner's data.
    Filtered,
    /// The call is permitted. It is not made, because its effects would invalidate later cases.
    Allowed,
}

use Access::{Allowed, Denied, Filtered};

#[test]
fn every_method_denies_other_users_access_to_the_owners_resources() {
    let ara = Ara::start();
    let hub = &ara.hub;
    let owner = &ara.hub.api;
    MockModel::start(&ara.hub, "chat", json!({}), |_, _| ModelReply::Hang);
    owner.call_ok(
        "secret.set",
        json!({"name": "PRIVATE_NAME", "value": "hidden"}),
    );
    let session = ara.begin_session("private-client");
    let transaction = session.write_file("a.txt", "a")["transaction"].take();
    let branch = session.call_ok("session.branch", json!({"why": "Test"}))["branch"].take();
    let approval =
        session.call_ok("session.request", json!({"scopes": ["net"], "why": "Test"}))["id"].take();
    let run = owner.call_ok(
        "run.start",
        json!({"prompt": "private prompt", "session": session.id}),
    )["id"]
        .take();
    let token = owner.call_ok("token.create", json!({"name": "private token"}))["id"].take();
    let invitation = owner.call_ok("device.invite", json!({}))["id"].take();
    let checksum = owner.call_ok("worker.list", json!({}))[0]["checksum"].take();
    let project = owner.call_ok("project.list", json!({}))[0]["id"].take();
    owner.call_ok(
        "project.add",
        json!({"url": "https://example.com/private-repository.git"}),
    );

    let member = hub.add_user("member", "member");
    let admin = hub.add_user("admin", "admin");
    let agent = hub.create_token(json!({"agent": "ci"}));
    let revoked_device = hub.enroll_device(&hub.url, "stolen");
    let login = owner.call_ok(
        "login.create",
        json!({"device": revoked_device.run_json(&["agent", "status"])["id"]}),
    );
    owner.call_ok("device.revoke", json!({"device": "stolen"}));
    let unauthenticated_clients =
        ["", "ara_guess", expect_str(&login["token"])].map(|token| owner.with_token(token));

    let build_session_case = |name, mut params: Value| {
        params["session"] = session.id.as_str().into();
        (name, params, [Denied; 3])
    };
    let no_params = json!({});
    let laptop = json!({"device": "laptop"});
    let tool_call = json!({"tool": "ara_session", "arguments": {"action": "diff", "session": session.id}, "client": "x", "connection": "x"});
    // The expected access is for another member, another admin, and an agent token of the owner.
    let mut cases = vec![
        build_session_case(
            "apply",
            session.build_turn("file.delete", json!({"path": "a.txt"})),
        ),
        build_session_case("query", json!({"query": "file.list"})),
        build_session_case("session.revert", json!({"transaction": transaction})),
        build_session_case("session.claim", json!({"targets": ["a.txt"]})),
        build_session_case("session.submit", json!({"branch": branch})),
        build_session_case("session.discard", json!({"branch": branch})),
        build_session_case("session.request", json!({"scopes": ["net"], "why": "Test"})),
        build_session_case("session.move", json!({"target": "laptop"})),
        (
            "project.add",
            json!({"url": "https://example.com/a.git"}),
            [Allowed, Allowed, Denied],
        ),
        (
            "project.remove",
            json!({"name": "private-repository"}),
            [Denied; 3],
        ),
        build_session_case("run.start", json!({"prompt": "Hello"})),
        (
            "session.begin",
            json!({"client": "x", "project": project}),
            [Denied, Denied, Allowed],
        ),
        ("session.list", no_params.clone(), [Filtered; 3]),
        (
            "hub.activity",
            no_params.clone(),
            [Filtered, Filtered, Allowed],
        ),
        ("mcp.call", tool_call, [Denied; 3]),
        (
            "approval.list",
            no_params.clone(),
            [Filtered, Filtered, Denied],
        ),
        (
            "approval.decide",
            json!({"approval": approval, "decision": "always"}),
            [Denied; 3],
        ),
        ("run.events", json!({"run": run}), [Denied; 3]),
        ("run.cancel", json!({"run": run}), [Denied, Allowed, Denied]),
        ("run.list", no_params.clone(), [Filtered; 3]),
        (
            "model.add",
            json!({"name": "x", "api": "chat", "baseUrl": hub.url, "model": "x"}),
            [Denied, Allowed, Denied],
        ),
        (
            "spending.cap",
            json!({"period": "day"}),
            [Denied, Allowed, Denied],
        ),
        (
            "spending.list",
            no_params.clone(),
            [Filtered, Allowed, Denied],
        ),
        ("model.list", no_params.clone(), [Filtered; 3]),
        (
            "model.remove",
            json!({"name": "chat"}),
            [Denied, Allowed, Denied],
        ),
        (
            "project.list",
            no_params.clone(),
            [Filtered, Filtered, Allowed],
        ),
        (
            "project.setup",
            json!({"project": project, "script": "true"}),
            [Denied; 3],
        ),
        (
            "secret.set",
            json!({"project": project, "name": "X", "value": "value"}),
            [Denied; 3],
        ),
        (
            "secret.list",
            no_params.clone(),
            [Filtered, Filtered, Denied],
        ),
        (
            "secret.remove",
            json!({"project": project, "name": "PRIVATE_NAME"}),
            [Denied; 3],
        ),
        (
            "device.invite",
            json!({"user": "owner"}),
            [Denied, Allowed, Denied],
        ),
        (
            "invitation.list",
            no_params.clone(),
            [Filtered, Allowed, Denied],
        ),
        (
            "invitation.revoke",
            json!({"invitation": invitation}),
            [Denied, Allowed, Denied],
        ),
        (
            "user.enable",
            json!({"user": "owner"}),
            [Denied, Allowed, Denied],
        ),
        ("login.end", no_params.clone(), [Allowed; 3]),
        (
            "device.list",
            no_params.clone(),
            [Filtered, Allowed, Denied],
        ),
        ("device.show", laptop.clone(), [Denied, Allowed, Denied]),
        ("device.approve", laptop.clone(), [Denied, Allowed, Denied]),
        ("device.revoke", laptop, [Denied, Allowed, Denied]),
        (
            "worker.trust",
            json!({"checksum": checksum}),
            [Denied, Allowed, Denied],
        ),
        (
            "worker.retire",
            json!({"checksum": checksum}),
            [Denied, Allowed, Denied],
        ),
        (
            "machine.list",
            no_params.clone(),
            [Filtered, Allowed, Denied],
        ),
        ("user.me", no_params.clone(), [Filtered; 3]),
        (
            "user.add",
            json!({"name": "x", "role": "admin"}),
            [Denied, Allowed, Denied],
        ),
        (
            "user.role",
            json!({"user": "member", "role": "admin"}),
            [Denied, Allowed, Denied],
        ),
        (
            "user.disable",
            json!({"user": "owner"}),
            [Denied, Allowed, Denied],
        ),
        (
            "user.sessions",
            no_params.clone(),
            [Denied, Allowed, Denied],
        ),
        (
            "user.end",
            json!({"session": session.id}),
            [Denied, Allowed, Denied],
        ),
        (
            "token.create",
            json!({"user": "owner"}),
            [Denied, Allowed, Denied],
        ),
        ("token.list", no_params.clone(), [Filtered, Allowed, Denied]),
        (
            "token.revoke",
            json!({"token": token}),
            [Denied, Allowed, Denied],
        ),
        ("login.create", no_params.clone(), [Filtered; 3]),
        (
            "notify.add",
            json!({"url": "http://127.0.0.1:1/private"}),
            [Denied, Allowed, Denied],
        ),
        (
            "notify.list",
            no_params.clone(),
            [Filtered, Filtered, Denied],
        ),
        (
            "notify.remove",
            json!({"webhook": "http://127.0.0.1:1/private"}),
            [Denied; 3],
        ),
        ("notify.test", no_params.clone(), [Denied; 3]),
        (
            "login.link",
            no_params.clone(),
            [Filtered, Filtered, Denied],
        ),
        (
            "policy.set",
            json!({"user": "owner", "project": project}),
            [Denied, Allowed, Denied],
        ),
        (
            "policy.list",
            no_params.clone(),
            [Filtered, Allowed, Denied],
        ),
    ];
    let parameterless_methods = "open status checkpoint diff rollback undo redo who release focus branch grant interrupt end";
    let parameterless_methods: Vec<_> = parameterless_methods
        .split(' ')
        .map(|action| format!("session.{action}"))
        .collect();
    cases.extend(
        parameterless_methods
            .iter()
            .map(|name| build_session_case(name.as_str(), no_params.clone())),
    );
    let admin_methods = [
        "worker.list",
        "user.list",
        "token.restore",
        "audit.list",
        "audit.verify",
    ];
    cases.extend(admin_methods.map(|name| (name, no_params.clone(), [Denied, Allowed, Denied])));

    for spec in method::list_specs() {
        let case = cases.iter().find(|(name, ..)| *name == spec.name);
        let (name, params, expected) =
            case.unwrap_or_else(|| panic!("`{}` has no row in this test", spec.name));
        for client in &unauthenticated_clients {
            assert!(
                [Code::NotSignedIn, Code::RateLimited]
                    .contains(&expect_error_code(client.call(name, params.clone()))),
                "{name}"
            );
        }
        for (client, expected) in [&member, &admin, &agent]
            .into_iter()
            .zip(expected)
            .filter(|(_, expected)| **expected != Allowed)
        {
            match (client.call(name, params.clone()), expected) {
                (Err(error), Denied) => {
                    assert!(
                        [
                            Code::Forbidden,
                            Code::NoSession,
                            Code::NoSuchProject,
                            Code::NotFound
                        ]
                        .contains(&error.code),
                        "{name}: {error}"
                    );
                }
                (Ok(response), Filtered) => {
                    let response = response.to_string().to_lowercase();
                    assert!(
                        !["private", "demo", "laptop", &session.id, MODEL_KEY]
                            .iter()
                            .any(|private_text| response.contains(private_text)),
                        "{name}: {response}"
                    );
                }
                (response, _) => panic!("{name}: {response:?}"),
            }
        }
    }
    assert_eq!(ara.read_file("a.txt"), "a");
    assert_eq!(owner.call_ok("run.list", json!({}))[0]["state"], "running");
    assert_eq!(owner.call_ok("approval.list", json!({}))[0]["id"], approval);
}

#[test]
fn an_agent_token_acts_only_as_its_agent() {
    let ara = Ara::start();
    let agent = ara.hub.create_token(json!({"agent": "ci"}));
    assert_eq!(
        expect_error_code(agent.call("session.begin", json!({"author": "human:owner"}))),
        Code::Forbidden
    );
    let login_client = agent.with_token(expect_str(
        &agent.call_ok("login.create", json!({}))["token"],
    ));
    for client in [agent, login_client] {
        let session =
            client.begin_session(json!({"client": "someone-else", "scopes": ["edit:code", "net"]}));
        assert_eq!(session.begin_response["author"], "agent:ci");
        assert_eq!(session.begin_response["denied"], json!(["net"]));
        assert_eq!(
            expect_error_code(session.call("session.grant", json!({"scopes": ["net"]}))),
            Code::Forbidden
        );
        session.write_file("a.txt", "a");
    }
}

#[test]
fn an_oversized_or_malformed_body_is_rejected() {
    let hub = Hub::start(&[]);
    let post = |body: Vec<u8>| {
        get_http_client()
            .post(format!("{}/v1/rpc/session.list", hub.url))
            .bearer_auth(&hub.api.token)
            .body(body)
            .send()
    };
    assert_eq!(post("{".into()).unwrap().status(), 400);
    assert_eq!(post("[".repeat(100_000).into()).unwrap().status(), 400);
    // The Hub responds without reading the body, so the upload may fail first.
    assert!(
        post(vec![b' '; ara_proto::limits::MAX_REQUEST_BYTES + 1])
            .map_or(true, |response| response.status() == 413)
    );
    assert_eq!(post(Vec::new()).unwrap().status(), 200);
}

#[test]
fn repeated_invalid_tokens_are_rate_limited_without_affecting_valid_ones() {
    let hub = Hub::start(&[]);
    let invalid_client = hub.api.with_token("ara_guess");
    assert!((0..5000).any(
        |_| expect_error_code(invalid_client.call("user.me", json!({}))) == Code::RateLimited
    ));
    hub.api.call_ok("user.me", json!({}));
}
