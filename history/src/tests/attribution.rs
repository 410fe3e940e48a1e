//! Which turn a change belongs to when it happens while commands run.

use ara_proto::Code;
use ara_proto::method::work::Diff;

use super::harness::*;
use crate::{Actor, RelPath, Settings, UndoOptions, UndoTarget};

/// Returns a project in which the actor edited `notes` and then ran an unreported command.
fn set_up_unreported_command() -> (Project, Actor) {
    let project = Project::new("printf '1\\n2\\n3\\n' > notes; echo old > from");
    let actor = create_agent("a");
    project.replace_text(&actor, "notes", "1", "one");
    project.run_unreported_command(
        &actor,
        "mkdir out; echo built > out/a; mv from to; echo person >> notes",
    );
    (project, actor)
}

#[test]
fn changes_of_an_unreported_command_are_unsure() {
    let (project, actor) = set_up_unreported_command();
    assert_eq!(
        summarize_changes(&project.list_changes(&actor)),
        ["modified notes?", "added out/a?", "renamed to?"]
    );
}

#[test]
fn rollback_of_unsure_changes_requires_a_decision() {
    let (project, actor) = set_up_unreported_command();
    let before = project.take_snapshot();
    let error = expect_error(project.rollback(&actor));
    assert_eq!(error.code, Code::UnsureChanges);
    assert_eq!(
        error.details.unsure.unwrap(),
        ["from", "notes", "out/a", "to"]
    );
    assert_eq!(project.take_snapshot(), before);
}

#[test]
fn rollback_undoes_only_the_named_unsure_changes() {
    let (project, actor) = set_up_unreported_command();
    let response = project
        .undo_unsure(&actor, ROLLBACK_ALL, &["out/a", "to"])
        .unwrap();
    assert_eq!(response.not_undone[0].what, "notes");
    assert_eq!(
        project.run_shell("ls; cat notes"),
        "from\nnotes\n1\n2\n3\nperson\n"
    );
}

#[test]
fn unmatched_unsure_path_does_not_undo_another_turn() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.write_file(&actor, "earlier", "1");
    project.run_unreported_command(&actor, "mkdir out; touch out/a out/b other");
    let undo_pattern = |pattern| project.undo_unsure(&actor, UndoTarget::Undo, &[pattern]);
    assert_eq!(expect_error_code(undo_pattern("out")), Code::BadArguments);
    assert_eq!(
        list_paths(&undo_pattern("out/**").unwrap().changes),
        ["out/a", "out/b"]
    );
    assert_eq!(expect_error_code(undo_pattern("other")), Code::BadArguments);
    assert_eq!(project.run_shell("ls"), "earlier\nother\n");
}

#[test]
fn change_without_a_report_is_unsure() {
    let project = Project::new("echo 1 > reported; echo 1 > saved");
    let turn = project.start_unreported_command(&create_agent("a"));
    project.report_writes(&turn, &["reported", "unchanged"]);
    project.run_shell("echo 2 > reported; echo 3 > saved");
    assert_eq!(
        summarize_changes(&commit_turn(turn).changes),
        ["modified reported", "modified saved?"]
    );
}

#[test]
fn late_report_confirms_only_the_change_of_its_own_command() {
    let project = Project::new("");
    let actor = create_agent("a");
    let turn = project.start_unreported_command(&actor);
    let command_id = turn.get_command_id().unwrap();
    project.run_shell("echo 1 > a");
    commit_turn(turn);
    project.run_unreported_command(&actor, "echo 2 > b");
    for path in ["a", "b"] {
        project.add_write_report(command_id, RelPath::new(path));
    }
    assert_eq!(
        summarize_changes(&project.list_changes(&actor)),
        ["added a", "added b?"]
    );
}

#[test]
fn report_removes_a_change_from_the_concurrent_turn() {
    let project = Project::new("");
    let actors = ["a", "b"].map(create_agent);
    let turns = actors
        .each_ref()
        .map(|actor| project.start_unreported_command(actor));
    project.report_writes(&turns[0], &["a", "both"]);
    project.report_writes(&turns[1], &["b", "both"]);
    project.run_shell("echo 1 > a; echo 2 > b; echo 3 > both");
    for turn in turns {
        commit_turn(turn);
    }
    assert_eq!(
        summarize_changes(&project.list_changes(&actors[0])),
        ["added a", "added both?"]
    );
    assert_eq!(
        summarize_changes(&project.list_changes(&actors[1])),
        ["added b", "added both?"]
    );
}

#[test]
fn background_report_is_evidence_for_one_change_only() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.set_reports_everything(false);
    project.scan().unwrap();
    let turn = project.start_turn(&actor);
    let command_id = turn.begin_reported_command();
    commit_turn(turn);
    project.add_write_report(command_id, RelPath::new("log"));
    project.run_shell("echo server > log; echo person > notes");
    project.flush_write_reports().unwrap();
    project.run_shell("echo person >> log");
    project.scan().unwrap();
    let changes = project.list_changes(&actor);
    assert_eq!(summarize_changes(&changes), ["added log"]);
    assert!(!changes[0].diff.as_ref().unwrap().contains("person"));
}

#[test]
fn edits_by_other_sessions_are_not_attributed_to_a_running_command() {
    let project = Project::new("echo 1 > a; echo 1 > b");
    let [runner, editor] = ["runner", "editor"].map(create_agent);
    project.scan().unwrap();
    project.run_shell("echo before > early");
    let turn = project.start_command(&runner);
    project.run_shell("echo command > a");
    project.write_file(&editor, "b", "2");
    project.rollback(&editor).unwrap();
    project.write_file(&editor, "c", "3");
    project.replace_text(&editor, "a", "\n", "\nedit\n");
    assert_eq!(list_paths(&commit_turn(turn).changes), ["a"]);
    project.rollback(&runner).unwrap();
    assert_eq!(
        project.run_shell("cat a b c early"),
        "1\nedit\n1\n3before\n"
    );
}

#[test]
fn changes_during_concurrent_commands_are_unsure_for_both() {
    let project = Project::new("mkdir a b");
    let [first, second] = ["a", "b"].map(create_agent);
    let turns = [&first, &second].map(|actor| project.start_command(actor));
    project.run_shell("echo 1 > a/x; echo 2 > b/x");
    for turn in turns {
        assert_eq!(
            summarize_changes(&commit_turn(turn).changes),
            ["added a/x?", "added b/x?"]
        );
    }
    project.undo_unsure(&first, ROLLBACK_ALL, &["a/x"]).unwrap();
    assert_eq!(project.run_shell("ls */*"), "b/x\n");
}

#[test]
fn concurrent_commands_with_disjoint_write_sets_get_their_own_changes() {
    let project = Project::new("mkdir a b");
    project.set_reports_everything(false);
    let turns = [("a", "a"), ("b", "b/new")].map(|(name, writable_path)| {
        let mut turn = project.start_turn(&create_agent(name));
        turn.begin_command(Some(&[RelPath::new(writable_path)]))
            .unwrap();
        turn
    });
    project.run_shell("echo 1 > a/y; mkdir b/new; echo 2 > b/new/y");
    let [first, second] = turns.map(commit_turn);
    assert_eq!(summarize_changes(&first.changes), ["added a/y?"]);
    assert_eq!(summarize_changes(&second.changes), ["added b/new/y?"]);
}

#[test]
fn protected_paths_are_restored_after_a_command() {
    let project = Project::new("echo 1 > ara.toml");
    let mut turn = project.start_command(&create_agent("a"));
    project.run_shell("echo 2 > ara.toml; echo 2 > a");
    turn.end_command().unwrap();
    let restored_paths = turn.restore_protected_paths(&|path| path.file_name() == b"ara.toml");
    assert_eq!(restored_paths.unwrap(), [RelPath::new("ara.toml")]);
    assert_eq!(list_paths(&commit_turn(turn).changes), ["a"]);
    assert_eq!(project.read_text("ara.toml"), "1\n");
}

#[test]
fn file_created_and_deleted_between_walks_is_not_restored() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.scan().unwrap();
    project.write_file(&create_agent("b"), "a", "old");
    project.run_shell("rm a");
    project.run_command(&actor, "echo new > a");
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), Snapshot::new());
}

#[test]
fn directory_replaced_by_a_file_is_recorded_once() {
    let project = Project::new("mkdir a");
    let response = project.run_command(&create_agent("a"), "rmdir a; echo 1 > a");
    let id = response.transaction.unwrap();
    let changes = project.transact(|transaction| {
        let entry = transaction.journal.find_transaction(&id)?.unwrap();
        Ok(transaction.journal.list_changes(entry.id)?)
    });
    assert_eq!(changes.unwrap().len(), 1);
}

#[test]
fn file_that_may_come_from_an_excluded_directory_is_unsure() {
    let project = Project::new("mkdir data; echo 1 > data/raw");
    let settings = Settings {
        exclude: to_strings(&["data/"]),
        ..Settings::default()
    };
    project.configure(settings).unwrap();
    let actor = create_agent("a");
    let mut turn = project.start_turn(&actor);
    turn.begin_command(Some(&[RelPath::default(), RelPath::new("data")]))
        .unwrap();
    project.run_shell("mv data/raw raw");
    assert_eq!(
        summarize_changes(&commit_turn(turn).changes),
        ["added raw?"]
    );
    assert_eq!(
        project.diff_session(&actor, &Diff::default()).unrecorded,
        ["data"]
    );

    let mut options = UndoOptions::new(ROLLBACK_ALL);
    assert!(project.has_undecided_changes(&actor, &options).unwrap());
    options.undo_unsure = Some(Vec::new());
    assert!(!project.has_undecided_changes(&actor, &options).unwrap());
}
