//! `ara.toml`: tasks, path classes and syntax errors.

use crate::harness::*;

#[test]
fn a_task_requires_only_its_declared_scope() {
    let ara = Ara::start();
    ara.write_file("ara.toml", "\u{feff}assets = ['art/']\r\n\r\n[tasks.light]\r\ncommand = '''\r\necho $Q > art/map\r\n'''\r\nscope = 'bake'\r\nwrites = ['art']\r\nenv.Q = 'high'\r\n");
    let begin =
        |scopes: &[&str]| ara.begin_session_with(json!({"client": "artist", "scopes": scopes}));
    let run_task = |session: &Session, name: &str| session.apply("task.run", json!({"name": name}));

    let error = run_task(&begin(&["run", "build", "edit:assets"]), "light").unwrap_err();
    assert_eq!(
        error.message,
        "`task.run` needs the `bake` scope, which this session lacks"
    );
    let baker = begin(&["bake", "edit:assets"]);
    assert!(
        run_task(&baker, "lihgt")
            .unwrap_err()
            .message
            .ends_with("did you mean `light`?")
    );
    assert_eq!(
        expect_error_code(baker.apply("shell.run", json!({"command": "true"}))),
        Code::MissingScope
    );
    run_task(&baker, "light").unwrap();
    assert_eq!(ara.read_file("art/map"), "high\n");
    baker.roll_back_allowing_unsure(&["art", "art/map"]);
    assert!(!ara.get_path("art").exists());
}

#[test]
fn an_invalid_ara_toml_blocks_tasks_until_a_human_fixes_it() {
    let ara = Ara::start();
    ara.write_file("ara.toml", "[tasks.test]\n\ncomand = 'true'\n");
    let agent = ara.begin_session("coder");
    let human = ara.begin_session_with(json!({"client": "me", "author": "human:me"}));
    for session in [&agent, &human] {
        let error = session
            .apply("task.run", json!({"name": "test"}))
            .unwrap_err();
        assert_eq!(error.code, Code::BadSettings, "{error}");
        assert!(error.message.contains("line 3"), "{error}");
    }
    agent
        .query("file.read", json!({"path": "ara.toml"}))
        .unwrap();
    human
        .apply(
            "file.edit",
            json!({"path": "ara.toml", "old": "comand", "new": "command"}),
        )
        .unwrap();
    assert_eq!(
        agent.apply("task.run", json!({"name": "test"})).unwrap()["results"][0]["exitCode"],
        0
    );
}

#[test]
fn a_background_task_requires_a_persistent_session() {
    let ara = Ara::start();
    ara.write_file(
        "ara.toml",
        "[tasks.dev]\ncommand = 'touch ran'\nbackground = true\n",
    );
    let error = ara.device.run_error(&["do", "task.run", "-p", "name=dev"]);
    assert!(error.hint.to_string().contains("`--session`"), "{error}");
    assert!(!ara.get_path("ran").exists(), "{error}");
}

#[cfg(target_os = "linux")]
#[test]
fn a_denial_names_the_output_directory_that_a_build_cannot_remove() {
    for ara in Ara::start_at_each_sandbox_level() {
        for path in ["dist/old", "src/new"] {
            ara.write_file(path, "");
        }
        let agent = ara.begin_session("coder");
        let build = |writes| {
            agent.run_shell_with(
                json!({"command": "rm -r dist && cp -r src dist", "writes": writes}),
            )
        };
        let result = build(json!(["dist/"]));
        assert_ne!(result["exitCode"], 0, "{result}");
        assert_eq!(result["denials"][0]["what"], "dist", "{result}");
        assert_eq!(build(json!([".", "dist/"]))["exitCode"], 0);
        assert!(ara.get_path("dist/new").exists());
    }
}
