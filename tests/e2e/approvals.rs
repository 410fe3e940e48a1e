//! Policy rules, and scope requests by agents.

use crate::harness::*;

fn request_scope(session: &Session, scope: &str) -> Value {
    session.call_ok(
        "session.request",
        json!({"scopes": [scope], "why": "To finish the job"}),
    )
}

#[test]
fn an_approval_grants_the_scope_and_records_the_approver() {
    let ara = Ara::start();
    let session = ara.begin_session_with(json!({"client": "coder", "scopes": ["read"]}));
    let request = request_scope(&session, "edit:code");
    assert_eq!(request["state"], "pending");
    assert_eq!(request_scope(&session, "edit:code")["id"], request["id"]);
    assert!(
        ara.device
            .run_ok(&["approve"])
            .contains("To finish the job")
    );

    let agent_shell_output = run_command(
        ara.device
            .build_ara_command(&["approve", expect_str(&request["id"])])
            .env("CLAUDE_CODE_CHILD_SESSION", "1"),
    );
    assert!(agent_shell_output.stderr.contains("ARA1802"));
    assert_eq!(
        ara.device
            .run_error(&[
                "session",
                "grant",
                "--session",
                &session.id,
                "--author",
                "agent:coder"
            ])
            .code,
        Code::Forbidden
    );
    std::thread::scope(|scope| {
        let waiter = scope.spawn(|| {
            session.call_ok(
                "session.request",
                json!({"scopes": ["edit:code"], "wait": 40}),
            )
        });
        ara.device.run_ok(&["approve", expect_str(&request["id"])]);
        assert_eq!(waiter.join().unwrap()["approvedBy"], "owner");
    });
    session.write_file("a.txt", "a");
    assert_eq!(session.get_status()["approvedBy"], "owner");
    let audit_entry = wait_for_some("the turn is logged", || {
        ara.hub
            .api
            .call_ok("audit.list", json!({"action": "apply"}))
            .get(0)
            .cloned()
    });
    assert_eq!(audit_entry["approvedBy"], "owner");
    assert_eq!(audit_entry["why"], "Test");
    assert_eq!(audit_entry["author"], "agent:coder");
}

#[test]
fn a_denied_request_stays_denied_for_the_session() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.device.run_ok(&[
        "approve",
        expect_str(&request_scope(&session, "fs:outside-project")["id"]),
        "--deny",
    ]);
    assert_eq!(
        request_scope(&session, "fs:outside-project")["state"],
        "denied"
    );
}

#[test]
fn an_always_approval_applies_to_the_project_until_it_is_reset() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.device.run_ok(&[
        "approve",
        expect_str(&request_scope(&session, "net:registry.test")["id"]),
        "--always",
    ]);

    let begin_params = json!({"client": "next", "scopes": ["net:registry.test", "net:other.test"]});
    let begin_response = ara.begin_session_with(begin_params.clone()).begin_response;
    assert_eq!(begin_response["granted"], json!(["net:registry.test"]));
    assert_eq!(begin_response["approvedBy"], "owner");
    ara.device.run_ok(&["policy", "reset", "--project", "demo"]);
    assert_eq!(
        ara.begin_session_with(begin_params).begin_response["granted"],
        json!([])
    );
}

#[test]
fn the_most_specific_rule_applies_within_the_scope_ceiling() {
    let ara = Ara::start();
    for (args, expected) in [
        (
            &["policy", "set", "read,run", "--project", "demo"][..],
            json!(["read", "run"]),
        ),
        (
            &["policy", "set", "read,net", "--user", "owner"],
            json!(["read", "run"]),
        ),
        (&["policy", "set", "read"], json!(["read", "run"])),
        (
            &["policy", "reset", "--project", "demo"],
            json!(["read", "net"]),
        ),
        (
            &["agent", "ceiling", "read,run,net:one.test"],
            json!(["read", "net:one.test"]),
        ),
        (&["policy", "reset", "--user", "owner"], json!(["read"])),
    ] {
        ara.device.run_ok(args);
        assert_eq!(
            ara.begin_session("coder").begin_response["granted"],
            expected,
            "after {args:?}"
        );
    }
}

#[test]
fn a_rule_with_an_unknown_scope_is_rejected() {
    let ara = Ara::start();
    assert_eq!(
        ara.device.run_error(&["policy", "set", "reed"]).code,
        Code::UnknownScope
    );
}

#[test]
fn a_readded_project_keeps_its_rules_but_not_its_approvals() {
    let mut ara = Ara::start();
    ara.device
        .run_ok(&["policy", "set", "read", "--project", "demo"]);
    ara.device.run_ok(&[
        "approve",
        expect_str(&request_scope(&ara.begin_session("coder"), "run")["id"]),
        "--always",
    ]);
    ara.agent = None;
    ara.device.run_ok(&["project", "remove", "demo"]);
    ara.device.run_ok(&["project", "add"]);
    ara.start_agent();
    assert_eq!(
        ara.begin_session("coder").begin_response["granted"],
        json!(["read"])
    );
    assert_eq!(
        pluck_field(&ara.device.run_json(&["policy"]), "id"),
        ["agent/*/*", "human/*/*", "agent/owner/demo"]
    );

    ara.device.run_ok(&["project", "remove", "demo"]);
    assert_eq!(
        pluck_field(
            &ara.device
                .run_json(&["policy", "reset", "--project", "demo"]),
            "id"
        )
        .len(),
        2
    );
    assert_eq!(
        ara.device
            .run_error(&["policy", "reset", "--project", "demo"])
            .code,
        Code::NoSuchProject
    );
}

#[test]
fn an_approval_cannot_override_a_firm_rule() {
    let ara = Ara::start();
    let earlier_session = ara.begin_session("coder");
    ara.device.run_ok(&[
        "approve",
        expect_str(&request_scope(&earlier_session, "net")["id"]),
        "--always",
    ]);
    let pending_id = request_scope(&earlier_session, "fs:outside-project")["id"].take();
    assert_eq!(
        pluck_field(&earlier_session.get_status()["requests"], "id"),
        [&pending_id]
    );

    ara.device.run_ok(&["policy", "set", "read,run", "--firm"]);
    assert_eq!(
        ara.device
            .run_error(&["approve", expect_str(&pending_id)])
            .code,
        Code::ScopeDenied
    );
    let session = ara.begin_session("coder");
    assert_eq!(session.begin_response["granted"], json!(["read", "run"]));
    assert_eq!(
        expect_error_code(
            session.call("session.request", json!({"scopes": ["net"], "why": "Test"}))
        ),
        Code::ScopeDenied
    );
}

#[test]
fn a_missing_scope_error_names_a_lowered_ceiling() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    ara.device.run_ok(&["agent", "ceiling", "read"]);
    let error = wait_until(
        "the worker applies the ceiling",
        || session.apply("file.write", json!({"path": "a", "content": ""})),
        |result| {
            result
                .as_ref()
                .is_err_and(|error| error.code == Code::MissingScope)
        },
    )
    .unwrap_err();
    assert!(error.message.contains("ceiling"), "{error}");
    assert!(
        error.hint.to_string().contains("ara agent ceiling"),
        "{error}"
    );
}

#[test]
fn a_firm_rule_limits_a_more_specific_rule() {
    let ara = Ara::start();
    ara.hub.api.call_ok(
        "policy.set",
        json!({"scopes": ["read", "run"], "firm": true}),
    );
    ara.hub
        .api
        .call_ok("policy.set", json!({"scopes": ["read"], "project": "demo"}));
    let session = ara.begin_session("coder");
    assert_eq!(
        expect_error_code(session.call("session.grant", json!({"scopes": ["net"]}))),
        Code::ScopeDenied
    );
    assert_eq!(
        session.call_ok("session.grant", json!({"scopes": ["run"]}))["granted"],
        json!(["read", "run"])
    );
}
