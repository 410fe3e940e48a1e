//! Data that the first release stored still opens, and can be used.
//!
//! The `record` script wrote the archives in `v1/` with that release's binary. They are never
//! regenerated: a later format gets archives of its own.

use std::path::{Path, PathBuf};

use crate::harness::*;

/// A recorded home, extracted to a temporary directory.
struct Fixture {
    hub: Hub,
}

impl Fixture {
    /// Extracts the archive for the database under test, and loads its dump into PostgreSQL.
    fn extract() -> Self {
        let Some(database_url) = create_database() else {
            return Self::extract_archive("sqlite", None);
        };
        let fixture = Self::extract_archive("postgres", Some(database_url.clone()));
        let mut psql = std::process::Command::new("psql");
        psql.args([&database_url, "--quiet", "--set=ON_ERROR_STOP=1", "--file"]);
        run_command(psql.arg(fixture.get_recorded_path("hub.sql"))).expect_success();
        fixture
    }

    fn extract_archive(name: &str, database_url: Option<String>) -> Self {
        let mut hub = Hub::with_database(database_url, &[]);
        let home = &mut hub.home;
        let archive = Path::new(env!("CARGO_MANIFEST_DIR"))
            .join(format!("../tests/e2e/released/v1/{name}.tar.gz"));
        let mut tar = home.build_command("tar");
        run_command(tar.arg("-xzf").arg(archive).arg("-C").arg(&home.root_dir)).expect_success();
        home.ara_dir = home.root_dir.join("home");
        home.run_ok(&["project", "move", "demo"]);
        Self { hub }
    }

    /// Extracts the fixture, and starts its Hub and its device.
    fn start() -> Self {
        let mut fixture = Self::extract();
        fixture.hub.start_server();
        fixture.hub.home.run_ok(&["up", "--detach"]);
        fixture
    }

    fn get_recorded_path(&self, name: &str) -> PathBuf {
        self.hub.home.root_dir.join("recorded").join(name)
    }

    /// Returns the JSON that the released binary printed for the step `name` of `record`.
    fn read_recording(&self, name: &str) -> Value {
        let json = std::fs::read(self.get_recorded_path(&format!("{name}.json"))).unwrap();
        serde_json::from_slice(&json).unwrap()
    }

    fn get_session_id(&self, name: &str) -> String {
        expect_str(&self.read_recording(name)["session"]).to_owned()
    }

    /// Calls `method` in the session that the step `session_name` began.
    #[track_caller]
    fn call(&self, session_name: &str, method: &str, mut params: Value) -> CallResult {
        params["session"] = self.get_session_id(session_name).into();
        self.hub.api.call(method, params)
    }

    /// Returns the text of a project file, or `None` if it does not exist.
    fn read_file(&self, path: &str) -> Option<String> {
        std::fs::read_to_string(self.hub.home.project_dir.join(path)).ok()
    }
}

#[test]
fn journal_has_the_recorded_transactions() {
    let fixture = Fixture::start();
    let history = fixture.hub.home.run_json(&["history"]);
    let recorded = fixture.read_recording("history");
    assert_eq!(history["transactions"], recorded["transactions"]);
}

#[test]
fn live_session_has_the_recorded_diff() {
    let fixture = Fixture::start();
    let diff = fixture.call("live", "session.diff", json!({})).unwrap();
    assert_eq!(diff, fixture.read_recording("diff"));
}

#[test]
fn every_kind_of_excluded_path_is_read_from_the_journal() {
    let mut fixture = Fixture::extract();
    fixture.hub.start_server();
    // `ara up` would scan the project, and so replace the stored exclusions.
    fixture.hub.home.run_ok(&["enroll", &fixture.hub.url]);
    let _agent = fixture.hub.home.spawn(&["agent", "run"]);
    fixture.hub.home.wait_for_agent_state("online");
    let status = fixture.call("live", "session.status", json!({})).unwrap();
    let recorded = fixture.read_recording("status");
    assert_eq!(expect_array(&recorded["outsideHistory"]).len(), 6);
    for field in [
        "outsideHistory",
        "turns",
        "checkpoints",
        "branches",
        "granted",
    ] {
        assert_eq!(status[field], recorded[field], "{field}");
    }
}

#[test]
fn recorded_unsure_change_still_needs_a_decision() {
    let fixture = Fixture::start();
    let error = fixture
        .call("live", "session.rollback", json!({}))
        .unwrap_err();
    assert_eq!(error.code, Code::UnsureChanges);
    assert_eq!(error.details.unsure.unwrap(), ["slow.txt"]);
}

#[test]
fn live_session_rolls_back_and_keeps_the_external_edit() {
    let fixture = Fixture::start();
    let params = json!({"undoUnsure": ["slow.txt"]});
    fixture.call("live", "session.rollback", params).unwrap();
    assert_eq!(
        fixture.read_file("notes.txt").unwrap(),
        "one\ntwo\nthree\nfour\nFIVE\n"
    );
    for path in ["made/file", "link", "slow.txt"] {
        assert_eq!(fixture.read_file(path), None, "{path}");
    }
    assert_eq!(fixture.read_file("finished.txt").unwrap(), "finished");
}

#[test]
fn ended_session_rolls_back_offline() {
    let fixture = Fixture::extract();
    let session = fixture.get_session_id("ended");
    fixture
        .hub
        .home
        .run_ok(&["session", "rollback", &session, "--offline"]);
    assert_eq!(fixture.read_file("finished.txt"), None);
}

#[test]
fn branch_is_submitted() {
    let fixture = Fixture::start();
    let params = fixture.read_recording("branch");
    fixture.call("live", "session.submit", params).unwrap();
    assert_eq!(fixture.read_file("draft.txt").unwrap(), "draft");
}

#[test]
fn cloud_session_is_imported_from_its_bundle() {
    let fixture = Fixture::start();
    let device = fixture.hub.home.run_json(&["agent", "status"]);
    let params = json!({"target": device["id"]});
    fixture.call("cloud", "session.move", params).unwrap();
    assert_eq!(fixture.read_file("cloud.txt").unwrap(), "cloud");
    fixture
        .call("cloud", "session.rollback", json!({}))
        .unwrap();
    assert_eq!(fixture.read_file("cloud.txt"), None);
}

#[test]
fn follow_up_continues_the_recorded_transcript() {
    let fixture = Fixture::start();
    let model = MockModel::start_with_tool_calls(&fixture.hub, Vec::new());
    let session = fixture.get_session_id("run");
    let run = fixture
        .hub
        .home
        .run_json(&["run", "--session", &session, "Continue"]);
    assert_eq!(run["state"], "done");
    let messages = model.get_requests()[0]["messages"].to_string();
    let expected = [
        "Write a.txt",
        "file_write",
        "call_1",
        "All done.",
        "Continue",
    ];
    assert_contains_in_order(&messages, expected);
}

#[test]
fn setup_and_secret_reach_a_task_of_the_recorded_project() {
    let fixture = Fixture::start();
    let home = &fixture.hub.home;
    assert_eq!(
        home.run_ok(&["do", "task.run", "-p", "name=greet"]),
        "hello\n"
    );
    let command = "command=echo $STAGE $API_KEY ${#API_KEY}";
    assert_eq!(
        home.run_ok(&["do", "shell.run", "-p", command]),
        "fixture *** 20\n"
    );
}

#[test]
fn device_settings_keep_their_ceiling() {
    let fixture = Fixture::extract();
    let output = fixture.hub.home.run_json(&["agent", "ceiling"]);
    let ceiling = expect_array(&output["ceiling"]);
    assert!(ceiling.contains(&json!("net")), "{output}");
    assert!(!ceiling.contains(&json!("fs:outside-project")), "{output}");
}

#[test]
fn audit_chain_verifies_and_continues() {
    let fixture = Fixture::start();
    let api = &fixture.hub.api;
    api.call_ok("user.add", json!({"name": "newcomer"}));
    let recorded_head = fixture.read_recording("audit");
    let recorded_count = recorded_head["entries"].as_u64().unwrap();
    let entries = api.call_ok(
        "audit.list",
        json!({"after": recorded_count - 1, "limit": 1}),
    );
    assert_eq!(entries[0]["hash"], recorded_head["hash"]);
    let head = api.call_ok("audit.verify", json!({}));
    assert!(head["entries"].as_u64().unwrap() > recorded_count, "{head}");
}

#[test]
fn backup_restores_into_an_empty_database() {
    let fixture = Fixture::extract();
    let mut restored = Hub::new(&[]);
    let backup_path = fixture.get_recorded_path("backup.jsonl");
    restored
        .home
        .run_ok(&["server", "restore", backup_path.to_str().unwrap()]);
    std::fs::copy(
        fixture.hub.home.ara_dir.join("hub/key"),
        restored.home.ara_dir.join("hub/key"),
    )
    .unwrap();
    restored.start_server();
    restored.api.call_ok("audit.verify", json!({}));
    let policies = restored
        .api
        .call_ok("policy.list", json!({"user": "member", "kind": "agent"}));
    assert_eq!(
        expect_array(&policies).last().unwrap()["scopes"],
        json!(["read", "run"])
    );
    let setup = restored
        .api
        .call_ok("project.setup", json!({"project": "demo"}));
    assert_eq!(setup["env"], json!({"STAGE": "fixture"}));
}

#[test]
fn worker_manifest_is_trusted() {
    let fixture = Fixture::start();
    let path = fixture.get_recorded_path("manifest.json");
    let builds = fixture
        .hub
        .home
        .run_json(&["worker", "trust", path.to_str().unwrap()]);
    let manifest = fixture.read_recording("manifest");
    assert_eq!(builds[0]["checksum"], manifest["workers"][0]["checksum"]);
    assert_eq!(builds[0]["state"], "trusted");
}
