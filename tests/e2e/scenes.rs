//! Scenes and branches, with multiple authors.

use crate::harness::*;

const SCENE_PATH: &str = "levels/main.scene";

/// Builds a scene with the entities `en_0`, `en_1` and so on, with a byte order mark and CRLF line
/// endings.
fn build_scene(entity_count: usize) -> String {
    let build_entity = |index| {
        (
            format!("en_{index}"),
            json!({"name": format!("E{index}"), "parent": null, "components": {"T": {"x": 0, "y": 0}}}),
        )
    };
    let document = json!({"id": "sc_yard", "note": "kept", "entities": (0..entity_count).map(build_entity).collect::<Value>()});
    format!("\u{feff}{document:#}\n").replace('\n', "\r\n")
}

fn set_field(session: &Session, branch: &Value, entity: &str, field: &str, value: usize) -> Value {
    let mut turn = session.build_turn(
        "entity.set",
        json!({"entity": entity, "component": "T", "field": field, "value": value}),
    );
    turn["branch"] = branch.clone();
    session.call_ok("apply", turn)
}

#[test]
fn session_begin_lists_valid_and_invalid_scenes() {
    let ara = Ara::start();
    ara.write_file(SCENE_PATH, build_scene(2));
    ara.write_file("broken.scene", "{\n  \"entities\": {,}\n}");
    let session_a = ara.begin_session("a");
    assert_eq!(session_a.begin_response["mainScene"], SCENE_PATH);
    assert_eq!(
        pluck_field(&session_a.begin_response["documents"], "id"),
        [&Value::Null, &json!("sc_yard")]
    );
    let error = session_a
        .query("scene.get", json!({"document": "broken.scene"}))
        .unwrap_err();
    assert!(
        error
            .location
            .unwrap()
            .to_string()
            .ends_with("broken.scene:2:16")
    );
}

#[test]
fn scene_changes_are_diffed_and_rolled_back_by_field() {
    let ara = Ara::start();
    ara.write_file(SCENE_PATH, build_scene(2));
    let session_a = ara.begin_session("a");
    let session_b = ara.begin_session("b");
    set_field(&session_a, &Value::Null, "E0", "x", 5);
    let gate = session_a
        .apply("entity.create", json!({"name": "Gate", "parent": "E0"}))
        .unwrap()["results"][0]["entity"]
        .take();
    set_field(&session_b, &Value::Null, "E0", "y", 7);
    let fields = session_a.call_ok("session.diff", json!({}))["changes"][0]["fields"].take();
    assert_eq!(
        fields[0],
        json!({"entity": "en_0", "pointer": "/components/T/x", "old": 0, "new": 5})
    );
    assert_eq!(pluck_field(&fields, "entity"), [&json!("en_0"), &gate]);

    // Removing `Gate` would orphan another author's entity.
    session_b
        .apply("entity.create", json!({"name": "Latch", "parent": gate}))
        .unwrap();
    assert_eq!(
        expect_error_code(session_a.call("session.rollback", json!({}))),
        Code::UndoConflict
    );
    session_b.call_ok("session.undo", json!({}));
    session_a.roll_back();
    assert_eq!(
        ara.read_file(SCENE_PATH),
        build_scene(2).replacen("\"y\": 0", "\"y\": 7", 1)
    );
}

#[test]
fn concurrent_rollbacks_revert_only_their_own_sessions_changes() {
    let ara = Ara::start();
    let source = (0..9)
        .map(|index| format!("let v{index} = 0;\n"))
        .collect::<String>();
    ara.write_file(SCENE_PATH, build_scene(9));
    ara.write_file("main.rs", &source);
    let sessions: Vec<_> = (0..8)
        .map(|index| ara.begin_session(&format!("a{index}")))
        .collect();
    let run_concurrently = |work: &(dyn Fn(usize, &Session) + Sync)| {
        std::thread::scope(|scope| {
            for (index, session) in sessions.iter().enumerate() {
                scope.spawn(move || work(index, session));
            }
        });
    };
    for round in 0..3 {
        run_concurrently(&|index, session| {
            set_field(
                session,
                &Value::Null,
                &format!("en_{index}"),
                "x",
                round + 1,
            );
            let [old, new] = [round, round + 1].map(|value| format!("v{index} = {value}"));
            session
                .apply(
                    "file.edit",
                    json!({"path": "main.rs", "old": old, "new": new}),
                )
                .unwrap();
        });
        ara.write_file(
            "main.rs",
            ara.read_file("main.rs")
                .replace(&format!("v8 = {round}"), &format!("v8 = {}", round + 1)),
        );
        ara.write_file(
            SCENE_PATH,
            ara.read_file(SCENE_PATH).replace("kept", "kept!"),
        );
    }
    run_concurrently(&|index, session| {
        if index % 2 == 0 {
            session.roll_back();
        }
    });
    assert_eq!(
        ara.read_file("main.rs"),
        (0..9)
            .map(|index| format!(
                "let v{index} = {};\n",
                if index % 2 == 0 && index < 8 { 0 } else { 3 }
            ))
            .collect::<String>()
    );
    run_concurrently(&|_, session| {
        session.roll_back();
    });
    assert_eq!(ara.read_file("main.rs"), source.replace("v8 = 0", "v8 = 3"));
    assert_eq!(
        ara.read_file(SCENE_PATH),
        build_scene(9).replace("kept", "kept!!!")
    );
}

#[test]
fn a_branch_can_be_submitted_after_a_worker_restart_and_a_conflict() {
    let mut ara = Ara::start();
    ara.write_file(SCENE_PATH, build_scene(1));
    let session_a = ara.begin_session("a");
    let session_b = ara.begin_session("b");
    let branch = session_a.call_ok("session.branch", json!({"why": "Try"}))["branch"].take();
    set_field(&session_b, &Value::Null, "E0", "x", 1);
    set_field(&session_a, &branch, "E0", "x", 2);
    let mut turn = session_a.build_turn(
        "shell.run",
        json!({"command": "grep -c '\"x\": 2' levels/main.scene > count"}),
    );
    turn["branch"] = branch.clone();
    session_a.call_ok("apply", turn);
    ara.start_agent();
    let query = json!({"query": "file.search", "args": {"pattern": "^1$"}, "branch": branch});
    assert_eq!(
        session_a.call_ok("query", query.clone())["matches"][0]["path"],
        "count"
    );
    assert_eq!(
        expect_error_code(session_b.call("query", query)),
        Code::NoSuchBranch
    );
    assert_eq!(
        session_a.get_status()["unsaved"],
        json!(["count", SCENE_PATH])
    );

    let before = ara.read_tree();
    let error = session_a
        .call("session.submit", json!({"branch": branch}))
        .unwrap_err();
    let conflict = get_error_details(&error)["conflicts"][0].take();
    assert_eq!(error.code, Code::MergeConflict);
    assert!(!ara.get_path("count").exists());
    assert_eq!(
        ["base", "ours", "theirs", "author"].map(|side| &conflict[side]),
        [&json!(0), &json!(2), &json!(1), &json!("agent:b")]
    );
    set_field(&session_a, &branch, "E0", "x", 3);
    assert_eq!(
        pluck_field(
            &session_a.call_ok("session.submit", json!({"branch": branch}))["changes"],
            "path"
        ),
        ["count", SCENE_PATH]
    );
    assert_eq!(
        session_b
            .query("entity.get", json!({"entity": "E0"}))
            .unwrap()["components"]["T"]["x"],
        3
    );
    session_a.roll_back_allowing_unsure(&["count"]);
    assert_eq!(ara.read_tree(), before);
}

#[test]
fn only_the_owner_can_submit_an_ended_sessions_branch() {
    let mut ara = Ara::start();
    ara.write_file("a.txt", "1\n");
    let session = ara.begin_session("a");
    let [branch, empty_branch] =
        [(); 2].map(|()| session.call_ok("session.branch", json!({"why": "Try"}))["branch"].take());
    let mut turn = session.build_turn(
        "shell.run",
        json!({"command": "echo 2 | tee a.txt c.txt; echo new > b.txt"}),
    );
    turn["branch"] = branch.clone();
    session.call_ok("apply", turn);
    session.call_ok("session.end", json!({}));
    let other_agent_result = ara.begin_session("b").call(
        "session.submit",
        json!({"branch": branch, "of": session.id}),
    );
    assert_eq!(expect_error_code(other_agent_result), Code::Forbidden);

    ara.start_agent();
    ara.write_file("a.txt", "the owner's\n");
    let owner = &ara.hub.home;
    assert_eq!(
        owner.run_json(&["diff", "--session", &session.id])["unsubmitted"],
        json!([branch])
    );
    assert_eq!(
        owner
            .run_error(&[
                "diff",
                "--session",
                &session.id,
                "--branch",
                expect_str(&empty_branch)
            ])
            .code,
        Code::NoSuchBranch
    );
    assert!(
        owner
            .run_ok(&[
                "diff",
                "--session",
                &session.id,
                "--branch",
                expect_str(&branch)
            ])
            .contains("+new")
    );
    let submit_args = [
        "session",
        "submit",
        "--session",
        &session.id,
        "--branch",
        expect_str(&branch),
    ];
    assert_eq!(owner.run_error(&submit_args).code, Code::MergeConflict);
    assert_eq!(
        owner
            .run_error(&[&submit_args[..], &["-p", "overwrite=a.text"]].concat())
            .hint
            .to_string(),
        "Name some of: a.txt"
    );
    let resolve_args = [
        &submit_args[..],
        &["-p", "overwrite=a.txt", "-p", "keep=c.txt"],
    ]
    .concat();
    owner.run_ok(&resolve_args);
    assert!(!ara.get_path("c.txt").exists());
    assert_eq!(
        [ara.read_file("a.txt"), ara.read_file("b.txt")],
        ["2\n", "new\n"]
    );
    owner.run_ok(&["undo"]);
    assert_eq!(ara.read_file("a.txt"), "the owner's\n");
}
