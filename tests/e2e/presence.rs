//! Presence, claims, notices and gestures.

use crate::harness::*;

const SCENE: &str = r#"{"id": "sc_akzn9ftc", "entities": {"en_fence": {"name": "Fence", "parent": null, "components": {"Transform": {"x": 1}}}}}"#;

fn set_x(session: &Session, x: u32) -> Value {
    session
        .apply(
            "entity.set",
            json!({"entity": "en_fence", "component": "Transform", "field": "x", "value": x}),
        )
        .unwrap()
}

#[test]
fn who_lists_each_participants_activity() {
    let ara = Ara::start();
    ara.write_file("main.scene", SCENE);
    let designer = ara.begin_session("level-designer");
    let revision = designer
        .apply("entity.create", json!({"name": "Test"}))
        .unwrap()["revision"]
        .take();
    let stdout = ara
        .device
        .run_ok(&["session", "who", "--session", &designer.id]);
    let expected = format!(
        "1 here at revision {revision} (nobody else)\n- level-designer (agent, you): doing entity.create \"Test\" "
    );
    assert!(stdout.starts_with(&expected), "{stdout}");
    assert!(stdout.ends_with(" s ago\n"), "{stdout}");

    let reviewer = ara.begin_session("reviewer");
    reviewer
        .query("file.read", json!({"path": "main.scene"}))
        .unwrap();
    ara.write_file("notes.txt", "by hand\n");
    let presence = designer.call_ok("session.who", json!({}));
    assert_eq!(
        pluck_field(&presence["participants"], "author"),
        ["agent:level-designer", "agent:reviewer", "external"]
    );
    assert!(
        ["looking at main.scene", "external edit \"notes.txt\""]
            .iter()
            .all(|part| expect_str(&presence["summary"]).contains(part)),
        "{presence}"
    );

    reviewer.call_ok("session.end", json!({}));
    let activity = ara.device.run_ok(&["hub", "activity"]);
    assert!(
        activity.starts_with("demo\n  - level-designer (agent)"),
        "{activity}"
    );
    assert!(!activity.contains("reviewer"), "{activity}");
}

#[test]
fn a_persistent_claim_notifies_both_authors_without_blocking_a_write() {
    let mut ara = Ara::start();
    ara.write_file("main.scene", SCENE);
    let holder = ara.begin_session("holder");
    let other = ara.begin_session("other");
    holder.call_ok(
        "session.claim",
        json!({"targets": ["main.scene#en_fence/Transform", "main.scene#en_fence/Light"]}),
    );
    holder.call_ok(
        "session.claim",
        json!({"targets": ["brief.txt"], "expiresIn": 0.001}),
    );
    holder.call_ok(
        "session.release",
        json!({"targets": ["main.scene#en_fence/Light"]}),
    );
    assert_eq!(
        other.call_ok("session.claim", json!({"targets": ["main.scene"]}))["others"],
        json!([{"author": "agent:holder", "target": "main.scene#en_fence/Transform"}])
    );
    other.call_ok("session.release", json!({}));
    ara.hub.kill_and_restart();
    assert!(
        expect_str(&other.call_ok("session.who", json!({}))["summary"])
            .ends_with("; claims main.scene#en_fence/Transform")
    );

    assert_eq!(
        other
            .apply(
                "entity.rename",
                json!({"entity": "en_fence", "name": "Gate"})
            )
            .unwrap()["notices"],
        json!([])
    );
    let notices = set_x(&other, 2)["notices"].take();
    assert_eq!(pluck_field(&notices, "code"), ["ARA2503"]);
    assert_eq!(notices[0]["overwritten"][0]["old"], 1);
    assert_eq!(holder.get_status()["notices"], notices);
    assert_eq!(holder.get_status()["notices"], json!([]));
}

#[test]
fn overwriting_a_recent_change_notifies_both_authors() {
    let ara = Ara::start();
    let first = ara.begin_session("first");
    let second = ara.begin_session("second");
    first.write_file("a.txt", "mine\n");
    let turn = second.write_file("a.txt", "theirs\n");
    let notice = first.write_file("b.txt", "")["notices"][0].take();
    assert_eq!(notice, turn["notices"][0]);
    assert!(notice["overwritten"].to_string().contains("mine"));
    assert!(expect_str(&notice["fix"]).contains(expect_str(&turn["transaction"])));
}

#[test]
fn a_write_waits_a_bounded_time_for_a_gesture() {
    let ara = Ara::start();
    ara.write_file("main.scene", SCENE);
    let editor = ara.begin_session_with(json!({"author": "human:owner"}));
    let agent = ara.begin_session("agent");
    editor.call_ok(
        "session.focus",
        json!({"targets": ["main.scene#en_fence"], "gesture": true, "unsaved": ["main.scene"]}),
    );
    assert_eq!(agent.get_status()["unsaved"], json!(["main.scene"]));
    let started_at = std::time::Instant::now();
    set_x(&agent, 2);
    assert!(started_at.elapsed().as_secs() >= 2);
    assert!(ara.read_file("main.scene").contains("\"x\": 2"));
}

#[test]
fn asynchronous_turns_and_submitted_branches_produce_notices() {
    let ara = Ara::start();
    let holder = ara.begin_session("holder");
    let other = ara.begin_session("other");
    holder.call_ok(
        "session.claim",
        json!({"targets": ["slow.txt", "branch.txt"]}),
    );
    let slow_args = [
        "do",
        "shell.run",
        "-p",
        "command=sleep 0.3; touch slow.txt",
        "--session",
        &other.id,
        "--why",
        "Test",
    ];
    assert!(
        ara.device
            .run(&slow_args)
            .stderr
            .contains("notice[ARA2503]")
    );

    let mut turn = other.build_turn("file.write", json!({"path": "branch.txt", "content": ""}));
    let branch = other.call_ok("session.branch", json!({"why": "Test"}));
    turn["branch"] = branch["branch"].clone();
    ara.hub.api.call_ok("apply", turn);
    other.call_ok("session.submit", branch);
    assert_eq!(
        pluck_field(&holder.get_status()["notices"], "target"),
        ["slow.txt", "branch.txt"]
    );
}

#[test]
fn a_rejected_call_is_not_shown_as_activity() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    session.write_file("a.txt", "a");
    session.read_file("a.txt");
    session
        .query("file.read", json!({"path": "../outside.txt"}))
        .unwrap_err();
    session
        .apply("file.delete", json!({"path": "missing.txt"}))
        .unwrap_err();
    let participant = session.call_ok("session.who", json!({}))["participants"][0].take();
    assert_eq!(participant["lookingAt"], json!(["a.txt"]));
    assert_eq!(participant["doing"], "file.write \"a.txt\"");
}

#[test]
fn notices_carry_over_to_the_authors_next_session() {
    let ara = Ara::start();
    let first = ara.begin_session("coder");
    first.write_file("a.txt", "mine");
    ara.begin_session("other").write_file("a.txt", "theirs");
    ara.device.run_ok(&["session", "end", &first.id]);
    assert_eq!(
        pluck_field(&ara.begin_session("coder").get_status()["notices"], "by"),
        ["agent:other"]
    );
}
