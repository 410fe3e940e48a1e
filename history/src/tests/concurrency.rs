//! `ifRevision`, and several authors who write at the same time.

use std::fs;

use ara_proto::change::Revision;
use ara_proto::command::history::ApplyResponse;
use ara_proto::{Code, Result};
use serde_json::json;

use super::harness::*;
use crate::UndoTarget::Undo;
use crate::{Actor, RelPath, Turn, TurnOptions, UndoOptions};

#[test]
fn save_between_planning_and_writing_is_kept() {
    let project = Project::new("echo 1 > a; echo 1 > b");
    let actor = create_agent("a");
    project.run_command(&actor, "echo 2 > a; echo 2 > b");
    // The write check runs after the plan is complete, and before the first write.
    let save_concurrently = |_: &RelPath| Ok(fs::write(project.root.join("b"), "3\n")?);
    let result = project.undo(&actor, &UndoOptions::new(Undo), &save_concurrently);
    assert_eq!(expect_error_code(result), Code::StaleRevision);
    assert_eq!(project.run_shell("ls -A; cat a b"), "a\nb\n2\n3\n");
}

/// Returns a project and a revision after which `a`, `c` and `unread` changed, but `b` did not.
fn set_up_stale_revision() -> (Project, Revision) {
    let project = Project::new("echo 1 > a; echo 1 > b; echo 1 > c; echo 1 > unread");
    let revision = project.write_file(&create_agent("b"), "c", "2").revision;
    project.write_file(&create_agent("b"), "a", "2");
    wait_for_newer_timestamps();
    project.run_shell("echo 3 > c; echo 3 > unread");
    (project, revision)
}

fn start_turn_at_revision(project: &Project, revision: Revision) -> Turn {
    let options = TurnOptions {
        if_revision: Some(revision),
        ..TurnOptions::default()
    };
    project.begin_turn(&create_agent("a"), options).unwrap()
}

fn write_at_revision(project: &Project, path: &str, revision: Revision) -> Result<ApplyResponse> {
    let mut turn = start_turn_at_revision(project, revision);
    turn.edit(ALLOW_ALL, |staging| stage_write(staging, path, "mine"))?;
    try_commit(turn)
}

#[test]
fn if_revision_rejects_only_edits_to_changed_paths() {
    let (project, revision) = set_up_stale_revision();
    write_at_revision(&project, "b", revision).unwrap();
    for path in ["a", "c", "unread"] {
        let error = expect_error(write_at_revision(&project, path, revision));
        assert_eq!(error.code, Code::StaleRevision, "{path}");
        write_at_revision(&project, path, error.details.revision.unwrap()).unwrap();
    }
}

#[test]
fn if_revision_rejects_a_command_that_may_write_a_changed_path() {
    let (project, revision) = set_up_stale_revision();
    let mut turn = start_turn_at_revision(&project, revision);
    assert_eq!(
        expect_error_code(turn.begin_command(Some(&[RelPath::new("a")]))),
        Code::StaleRevision
    );
}

const SHARED_FILES: [&str; 2] = ["main.scene", "code.rs"];
const INCREMENT_COUNT: usize = 10;

/// Increments the counter `{index}:N` in both shared files, one turn at a time.
fn increment_counter_in_turns(project: &Project, actor: &Actor, index: usize) {
    for value in 0..INCREMENT_COUNT {
        let old = format!("{index}:{value}");
        let new = format!("{index}:{}", value + 1);
        let response = project.try_edit(actor, None, |staging| {
            SHARED_FILES
                .iter()
                .try_for_each(|path| stage_replace(staging, path, &old, &new))
        });
        assert!(response.unwrap().notices.is_empty());
    }
}

#[test]
fn concurrent_edits_and_rollbacks_of_shared_files_lose_nothing() {
    let entities: Vec<_> = (0..9)
        .map(|index| format!(r#""en_{index}": {{"parent": null, "x": "{index}:0"}}"#))
        .collect();
    let scene = format!(r#"{{"entities": {{{}}}}}"#, entities.join(", "));
    let project = Project::new(&format!(
        "printf '%s' '{scene}' > main.scene; seq -f '%g:0' 0 8 > code.rs"
    ));
    let actors: Vec<_> = (0..8)
        .map(|index| create_agent(&index.to_string()))
        .collect();
    std::thread::scope(|scope| {
        for (index, actor) in actors.iter().enumerate() {
            let project = &project;
            scope.spawn(move || {
                increment_counter_in_turns(project, actor, index);
                if index % 2 == 0 {
                    project.rollback(actor).unwrap();
                }
            });
        }
        // A person increments counter 8. The lock makes each read and write atomic, because
        // otherwise the person would be the one who overwrites an agent's edit.
        for value in 0..INCREMENT_COUNT {
            let _state_guard = project.lock_state();
            for path in SHARED_FILES {
                let text = project
                    .read_text(path)
                    .replace(&format!("8:{value}"), &format!("8:{}", value + 1));
                fs::write(project.root.join(path), text).unwrap();
            }
        }
    });
    assert_eq!(
        project.read_text("code.rs"),
        "0:0\n1:10\n2:0\n3:10\n4:0\n5:10\n6:0\n7:10\n8:10\n"
    );
    assert_eq!(
        json!(project.list_changes(&actors[3])[1].fields),
        json!([{"entity": "en_3", "pointer": "/x", "old": "3:0", "new": "3:10"}])
    );
    for actor in &actors {
        project.rollback(actor).unwrap();
    }
    assert_eq!(
        project.read_text("main.scene"),
        scene.replace("8:0", "8:10")
    );
}
