//! The automatic rollback of a turn that fails.

use ara_proto::{Code, TransactionId};

use super::harness::*;
use crate::{Actor, UndoTarget};

/// Commits a turn that writes `earlier`, and then fails a turn during which a person saved `a` and
/// `new`. Returns the transaction that rolled the second turn back.
fn fail_turn_with_concurrent_save() -> (Project, Actor, TransactionId) {
    let project = Project::new("echo 1 > a");
    let actor = create_agent("a");
    project.write_file(&actor, "earlier", "1");
    let mut turn = project.start_command(&actor);
    project.run_shell("echo mine | tee -a a new");
    turn.end_command().unwrap();
    let rollback_id = turn.rollback().unwrap().undo.unwrap();
    (project, actor, rollback_id)
}

#[test]
fn failed_turn_keeps_only_its_unsure_changes() {
    let project = Project::new("echo 1 > a; echo 1 > shared");
    project.write_file(&create_agent("b"), "shared", "2");
    let mut turn = project.start_turn(&create_agent("a"));
    turn.edit(ALLOW_ALL, |staging| stage_write(staging, "a", "edited"))
        .unwrap();
    project.set_reports_everything(false);
    turn.begin_command(None).unwrap();
    project.run_shell("echo 3 > shared");
    assert_eq!(turn.rollback().unwrap().paths, ["shared"]);
    assert_eq!(project.run_shell("cat a shared"), "1\n3\n");
}

#[test]
fn failed_turn_is_not_in_the_diff_or_on_the_undo_stack() {
    let (project, actor, _) = fail_turn_with_concurrent_save();
    assert_eq!(project.run_shell("ls; cat a"), "a\nearlier\n1\n");
    assert_eq!(list_paths(&project.list_changes(&actor)), ["earlier"]);
    assert_eq!(
        expect_error_code(project.undo_target(&actor, UndoTarget::Redo)),
        Code::NothingToUndo
    );
    let response = project.undo_target(&actor, UndoTarget::Undo).unwrap();
    assert_eq!(list_paths(&response.changes), ["earlier"]);
}

#[test]
fn save_rolled_back_with_a_failed_turn_can_be_restored() {
    let (project, actor, rollback_id) = fail_turn_with_concurrent_save();
    project.undo_target(&actor, UndoTarget::Undo).unwrap();
    project
        .undo_target(&create_agent("person"), UndoTarget::Revert(rollback_id))
        .unwrap();
    assert_eq!(project.run_shell("cat a new"), "1\nmine\nmine\n");
}

#[test]
fn failed_turn_keeps_what_a_concurrent_turn_may_have_written() {
    let project = Project::new("");
    let actor = create_agent("a");
    let succeeding_turn = project.start_command(&actor);
    let mut failing_turn = project.start_turn(&actor);
    failing_turn
        .edit(ALLOW_ALL, |staging| stage_write(staging, "edited", "1"))
        .unwrap();
    failing_turn.begin_command(None).unwrap();
    project.run_shell("echo 1 > good");
    commit_turn(succeeding_turn);
    assert_eq!(failing_turn.rollback().unwrap().paths, ["good"]);
    assert_eq!(project.run_shell("ls"), "good\n");
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), Snapshot::new());
}

#[test]
fn moved_file_survives_under_at_least_one_name() {
    for script in [
        "mv notes new; echo more >> new",
        "mv notes other",
        "mv notes new; echo fresh > notes",
    ] {
        let project = Project::new("echo 1 > notes; echo 1 > other");
        let actor = create_agent("a");
        project.write_file(&create_agent("b"), "notes", "only copy\n");
        let turn = project.start_unreported_command(&actor);
        project.report_writes(&turn, &["new", "other"]);
        project.run_shell(script);
        turn.rollback().unwrap();
        project.undo_unsure(&actor, ROLLBACK_ALL, &[]).unwrap();
        assert!(project.run_shell("cat *").contains("only copy"), "{script}");
    }
}

#[test]
fn failed_turn_keeps_a_new_repository_with_an_unsure_commit() {
    let project = Project::new("echo 1 > a");
    let mut turn = project.start_command(&create_agent("a"));
    project.run_shell("git init -q");
    project.set_reports_everything(false);
    turn.begin_command(None).unwrap();
    project.run_shell("git add a; git commit -qm one");
    turn.end_command().unwrap();
    turn.rollback().unwrap();
    assert_eq!(
        project.run_shell("git --git-dir .git log --format=%s"),
        "one\n"
    );
}

#[test]
fn failed_turn_keeps_a_new_repository_with_an_external_commit() {
    let project = Project::new("echo 1 > a");
    let mut turn = project.start_command(&create_agent("a"));
    project.run_shell("git init -q");
    turn.begin_command(None).unwrap();
    turn.end_command().unwrap();
    project.run_shell("git add a; git commit -qm one");
    turn.rollback().unwrap();
    assert_eq!(
        project.run_shell("git --git-dir .git log --format=%s"),
        "one\n"
    );
}
