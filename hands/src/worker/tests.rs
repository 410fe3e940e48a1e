use std::fs;

use ara_proto::hands::{Action, OperationHeader, Request};
use ara_proto::method::work::Apply;
use ara_proto::{Code, Execution, OperationId, ProjectId, Scopes, SessionId, Timestamp};
use serde_json::{Value, json};
use tempfile::TempDir;

use super::*;

struct Fixture {
    worker: Arc<Worker>,
    session: SessionId,
    header: OperationHeader,
    _directory: TempDir,
}

impl Fixture {
    fn create() -> Self {
        let directory = tempfile::tempdir().unwrap();
        let workspace = Workspace {
            project: ProjectId::random(),
            root: directory.path().join("project"),
            state: directory.path().join("state"),
            scratch: directory.path().join("scratch"),
            denied_paths: Vec::new(),
            other_project_roots: Vec::new(),
            scope_ceiling: Scopes::all(),
            cloud_limits: None,
        };
        fs::create_dir(&workspace.root).unwrap();
        fs::write(workspace.root.join("a.txt"), "a\n").unwrap();
        fs::write(
            workspace.root.join("ara.toml"),
            "history.min_free = \"0 B\"",
        )
        .unwrap();
        let lock = WorkspaceLock::acquire(&workspace).unwrap();
        Self {
            header: OperationHeader {
                id: OperationId::random(),
                project: workspace.project.clone(),
                deadline: Timestamp::MAX,
                setup: None,
                sandbox: None,
            },
            worker: Worker::open(workspace, lock).unwrap(),
            session: SessionId::random(),
            _directory: directory,
        }
    }

    /// Delivers a turn. Every delivery has the same operation id.
    fn deliver_turn(&self, commands: &[Value]) -> Result<Value> {
        let apply: Apply = serde_json::from_value(json!({"commands": commands, "why": "test"}))?;
        let request = Request {
            session: self.session.clone(),
            author: "agent:test".parse()?,
            scopes: Scopes::all(),
            epoch: None,
            machine: None,
            action: Action::Apply(apply.try_into()?),
        };
        let response = self
            .worker
            .run_operation(&self.header, request, Instant::now())?;
        Ok(serde_json::from_slice(&response)?)
    }

    fn read_file(&self) -> String {
        fs::read_to_string(self.worker.workspace().root.join("a.txt")).unwrap()
    }
}

fn build_edit(old: &str, new: &str) -> Value {
    json!({"cmd": "file.edit", "args": {"path": "a.txt", "old": old, "new": new}})
}

#[test]
fn a_redelivered_turn_replays_its_response_and_does_not_run_again() {
    let fixture = Fixture::create();
    let commands = [build_edit("a", "ab")];
    let response = fixture.deliver_turn(&commands).unwrap();
    assert_eq!(fixture.deliver_turn(&commands).unwrap(), response);
    assert_eq!(fixture.read_file(), "ab\n");
}

#[test]
fn a_late_turn_is_rejected_as_not_started() {
    let mut fixture = Fixture::create();
    fixture.header.deadline = Timestamp::MIN;
    let error = fixture.deliver_turn(&[build_edit("a", "b")]).unwrap_err();
    assert_eq!(error.code, Code::DeviceOffline);
    assert_eq!(error.execution, Execution::NotStarted);
    assert_eq!(fixture.read_file(), "a\n");
}

#[test]
fn a_late_redelivery_gets_the_recorded_response() {
    let mut fixture = Fixture::create();
    let commands = [build_edit("a", "b")];
    let response = fixture.deliver_turn(&commands).unwrap();
    fixture.header.deadline = Timestamp::MIN;
    assert_eq!(fixture.deliver_turn(&commands).unwrap(), response);
}

#[test]
fn a_failed_turn_is_rolled_back_and_reports_what_ran_on_every_delivery() {
    let fixture = Fixture::create();
    let commands = [build_edit("a", "b"), build_edit("absent", "c")];
    for _ in 0..2 {
        let error = fixture.deliver_turn(&commands).unwrap_err();
        assert_eq!(error.code, Code::NoMatch);
        assert_eq!(error.execution, Execution::Ran);
        assert_eq!(
            json!(error.details.ran),
            json!([{"path": "a.txt", "replaced": 1}])
        );
        assert_eq!(fixture.read_file(), "a\n");
    }
}

#[test]
fn an_invalid_shell_command_is_rejected_before_earlier_commands_run() {
    let fixture = Fixture::create();
    let invalid = json!({"cmd": "shell.run", "args": {"command": "true", "timeout": 0}});
    let error = fixture
        .deliver_turn(&[build_edit("a", "b"), invalid])
        .unwrap_err();
    assert_eq!(error.code, Code::BadArguments);
    assert_eq!(error.execution, Execution::NotStarted);
    assert_eq!(error.location.unwrap().to_string(), "call #1, args.timeout");
}

#[test]
fn a_replay_masks_a_secret_that_is_newer_than_the_record() {
    let fixture = Fixture::create();
    let commands = [build_edit("a", "hunter2")];
    let response = fixture.deliver_turn(&commands).unwrap().to_string();
    assert!(response.contains("hunter2"), "{response}");
    fixture.worker.secrets.add_secrets(["hunter2"]);
    let replayed = fixture.deliver_turn(&commands).unwrap().to_string();
    assert_eq!(replayed, response.replace("hunter2", "***"));
}
