//! Caps on what a user's runs spend.

use crate::harness::*;

/// Starts a model that never finishes. Each call meters 40 tokens, and costs $0.12 if it has `prices`.
fn start_endless_model(ara: &Ara, params: Value) -> MockModel {
    MockModel::start(&ara.hub, "chat", params, |_, _| {
        ModelReply::from_recording("chat-call")
    })
}

#[test]
fn a_run_stops_at_its_users_cap_and_no_other_starts() {
    let ara = Ara::start();
    let model = start_endless_model(&ara, json!({"prices": {"input": 1000, "output": 1000}}));
    ara.device
        .run_ok(&["spending", "cap", "$0.30", "--per", "month"]);
    for _ in 0..2 {
        let error = ara.device.run_error(&["run", "Go"]);
        assert_eq!(error.code, Code::SpendingCapReached, "{error}");
        assert!(error.message.contains("month: $0.3600 of $0.3"), "{error}");
        assert_eq!(model.get_requests().len(), 3);
    }
    assert_eq!(
        pluck_field(&ara.device.run_json(&["run", "--list"]), "state"),
        ["failed"]
    );

    // A user's own cap replaces the default one.
    ara.device.run_ok(&[
        "spending", "cap", "200", "--per", "month", "--user", "owner",
    ]);
    assert!(
        ara.device
            .run_error(&["run", "Go"])
            .message
            .contains("200 of 200 tokens")
    );
    assert_contains_in_order(
        &ara.device.run_ok(&["spending", "list"]),
        ["month", "200", "$0.60", "200 tokens"],
    );
    ara.device.run_ok(&[
        "spending", "cap", "--remove", "--per", "month", "--user", "owner",
    ]);
    assert!(
        ara.device
            .run_error(&["run", "Go"])
            .message
            .contains("of $0.3")
    );

    let member = ara.hub.add_user("member", "member");
    let rows = member.call_ok("spending.list", json!({}));
    assert_eq!(pluck_field(&rows, "user"), ["member", "member"]);
    assert_eq!(pluck_field(&rows, "tokens"), [0, 0]);
}

#[test]
fn a_model_without_prices_cannot_evade_a_cap_in_dollars() {
    let ara = Ara::start();
    let model = start_endless_model(&ara, json!({}));
    ara.device
        .run_ok(&["spending", "cap", "$5", "--per", "day"]);
    assert_eq!(
        ara.device.run_error(&["run", "Go"]).code,
        Code::SpendingCapReached
    );
    assert!(model.get_requests().is_empty());
    assert_eq!(
        ara.device
            .run_error(&["spending", "cap", "0", "--per", "day"])
            .code,
        Code::BadArguments
    );
}
