//! Undo, redo and revert, with several authors.

#[path = "../../../merge/src/tests/random_json.rs"]
#[expect(dead_code, reason = "only the tests of `ara-merge` read `combined`")]
mod random_json;

use std::fs;
use std::path::Path;

use ara_proto::change::{Conflict, ConflictLocation};
use ara_proto::{Code, TransactionId};
use rand::rngs::StdRng;
use rand::{RngExt, SeedableRng};
use serde_json::json;

use self::random_json::DivergedJson;
use super::harness::*;
use crate::UndoTarget::{Redo, Revert, Undo};
use crate::{Actor, UndoOptions, UndoTarget};

/// Returns options that undo only `path`.
fn select_path(target: UndoTarget, path: &str) -> UndoOptions {
    UndoOptions {
        paths: Some(vec![path.to_owned()]),
        ..UndoOptions::new(target)
    }
}

/// Returns options that undo everything except `path`.
fn keep_path(target: UndoTarget, path: &str) -> UndoOptions {
    UndoOptions {
        keep: Some(vec![path.to_owned()]),
        ..UndoOptions::new(target)
    }
}

/// Three agents edit one file. The returned transaction is the second's, which overwrites the first's line.
fn create_overwritten_edit() -> (Project, [Actor; 3], TransactionId) {
    let project = Project::new("seq 5 > f");
    let [first, second, third] = ["a", "b", "c"].map(create_agent);
    project.replace_text(&first, "f", "2", "two");
    project.write_file(&first, "other", "x");
    let overwriting_id = project
        .replace_text(&second, "f", "two", "TWO")
        .transaction
        .unwrap();
    project.replace_text(&third, "f", "5", "five");
    (project, [first, second, third], overwriting_id)
}

#[test]
fn rollback_conflict_names_the_later_transaction() {
    let (project, [first, second, _], overwriting_id) = create_overwritten_edit();

    let before = project.take_snapshot();
    let error = expect_error(project.rollback(&first));
    let expected = Conflict {
        path: "f".to_owned(),
        location: Some(ConflictLocation::Lines { first: 2, last: 2 }),
        author: Some(second.author),
        transaction: Some(overwriting_id.clone()),
        base: json!("two\n"),
        ours: json!("2\n"),
        theirs: json!("TWO\n"),
    };
    assert_eq!(error.details.conflicts, Some(vec![expected]));
    assert_hint_contains(&error, overwriting_id.as_str());
    assert_eq!(project.take_snapshot(), before);
}

#[test]
fn rollback_keeps_later_work_once_the_conflicting_transaction_is_reverted() {
    let (project, [first, _, third], overwriting_id) = create_overwritten_edit();
    project.undo_target(&third, Revert(overwriting_id)).unwrap();
    project.rollback(&first).unwrap();
    assert_eq!(project.run_shell("ls; cat f"), "f\n1\n2\n3\n4\nfive\n");
}

#[test]
fn undo_stack_belongs_to_the_author_across_sessions() {
    let project = Project::new("echo 0 > a");
    for value in ["1", "2"] {
        project.write_file(&create_agent("a"), "a", value);
        project.write_file(&create_agent("b"), "b", value);
    }
    // `None` means that there is nothing to undo or redo.
    for (target, expected_text) in [
        (Redo, None),
        (Undo, Some("1")),
        (Undo, Some("0\n")),
        (Undo, None),
        (Redo, Some("1")),
        (Redo, Some("2")),
        (Redo, None),
        (Undo, Some("1")),
    ] {
        let result = project.undo_target(&create_agent("a"), target);
        if let Some(text) = expected_text {
            result.unwrap();
            assert_eq!(project.read_text("a"), text);
        } else {
            assert_eq!(expect_error_code(result), Code::NothingToUndo);
        }
    }
    assert_eq!(project.read_text("b"), "2");
}

#[test]
fn new_turn_clears_the_redo_stack() {
    let project = Project::new("");
    project.write_file(&create_agent("a"), "a", "1");
    project.undo_target(&create_agent("a"), Undo).unwrap();
    project.write_file(&create_agent("a"), "a", "2");
    assert_eq!(
        expect_error_code(project.undo_target(&create_agent("a"), Redo)),
        Code::NothingToUndo
    );
}

#[test]
fn rollback_can_be_undone() {
    let project = Project::new("echo 0 > a");
    let actor = create_agent("a");
    project.write_file(&actor, "a", "3");
    project.rollback(&actor).unwrap();
    project.undo_target(&create_agent("a"), Undo).unwrap();
    assert_eq!(project.read_text("a"), "3");
}

#[test]
fn redo_does_not_skip_a_later_turn_whose_undo_changed_nothing() {
    let project = Project::new("git init -q; touch new; git commit -q --allow-empty -m one");
    let actor = create_agent("a");
    project.write_file(&actor, "earlier", "1");
    project.undo_target(&actor, Undo).unwrap();
    project.run_command(&actor, "git add -N new");
    for (target, expected_status) in [(Undo, "?? new\n"), (Redo, " A new\n")] {
        project.undo_target(&actor, target).unwrap();
        assert_eq!(project.run_shell("git status --short"), expected_status);
    }
    project.run_shell("git reset -q");
    assert_eq!(project.undo_target(&actor, Undo).unwrap().transaction, None);
    assert_eq!(
        expect_error_code(project.undo_target(&actor, Redo)),
        Code::NothingToUndo
    );
}

#[test]
fn undo_skips_a_concurrent_session_of_the_same_author_until_it_ends() {
    let project = Project::new("git init -q");
    let [own, concurrent] = ["a", "a"].map(create_agent);
    for actor in [&own, &concurrent] {
        project.admit_session(&actor.session, 0).unwrap();
    }
    let own_id = project.write_file(&own, "one", "1").transaction.unwrap();
    project.write_file(&concurrent, "two", "2");
    // A turn with an empty diff is skipped too.
    project.run_command(&own, "echo unseen > .git/COMMIT_EDITMSG");
    assert_eq!(
        project.undo_target(&own, Undo).unwrap().of.unwrap().id,
        own_id
    );
    assert_eq!(
        expect_error_code(project.undo_target(&own, Undo)),
        Code::NothingToUndo
    );
    project.end_session(&concurrent.session).unwrap();
    assert_eq!(
        list_paths(&project.undo_target(&own, Undo).unwrap().changes),
        ["two"]
    );
}

#[test]
fn undo_stack_includes_turns_in_a_branch() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.admit_session(&actor.session, 0).unwrap();
    project.write_file(&actor, "live", "1");
    let branch = project.create_branch(&actor);
    project
        .try_edit(&actor, Some(&branch), |staging| {
            stage_write(staging, "private", "3")
        })
        .unwrap();
    for (target, expected_path) in [
        (Undo, "private"),
        (Redo, "private"),
        (Undo, "private"),
        (Undo, "live"),
    ] {
        assert_eq!(
            list_paths(&project.undo_target(&actor, target).unwrap().changes),
            [expected_path]
        );
    }
}

#[test]
fn change_that_was_stashed_during_a_rollback_can_be_rolled_back_later() {
    let project = Project::new("git init -q; echo 1 > a; git add a; git commit -qm one");
    let actor = create_agent("a");
    project.write_file(&actor, "a", "2");
    project.run_shell("git stash -q");
    assert_eq!(project.rollback(&actor).unwrap().not_undone[0].what, "a");
    project.run_shell("git stash pop -q");
    assert_eq!(list_paths(&project.list_changes(&actor)), ["a"]);
    project.rollback(&actor).unwrap();
    assert_eq!(project.read_text("a"), "1\n");
}

#[test]
fn rollback_warns_about_an_open_database() {
    let project = Project::new("touch dev.db dev.db-wal");
    let actor = create_agent("a");
    project.run_command(&actor, "echo 1 > dev.db-wal");
    assert_eq!(
        project.rollback(&actor).unwrap().not_undone[0].what,
        "dev.db"
    );
}

#[test]
fn unmatched_keep_path_is_rejected() {
    let project = Project::new("");
    let actor = create_agent("a");
    let id = project.write_file(&actor, "a", "1").transaction.unwrap();
    assert_eq!(
        expect_error_code(project.undo_with(&actor, &keep_path(Revert(id), "typo"))),
        Code::BadArguments
    );
}

#[test]
fn turn_can_be_undone_in_parts() {
    let project = Project::new("echo 1 > a; echo 1 > b; echo moved > old");
    let actor = create_agent("a");
    let before = project.take_snapshot();
    let response = project.run_command(
        &actor,
        "echo 2 > a; echo 2 > b; mkdir d; mv old d/new; touch d/x",
    );
    let target = Revert(response.transaction.unwrap());
    for (options, expected_change) in [
        (select_path(target.clone(), "./a"), "modified a"),
        (keep_path(target.clone(), "d/"), "modified b"),
        (select_path(target, "d/new"), "renamed old"),
    ] {
        let response = project.undo_with(&actor, &options).unwrap();
        assert_eq!(summarize_changes(&response.changes), [expected_change]);
    }
    assert!(!project.get_timeline(&actor.session, None).unwrap().turns[0].undone);
    assert_eq!(list_paths(&project.list_changes(&actor)), ["d/x"]);
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), before);
}

#[test]
fn directory_restored_for_one_file_has_its_old_mode() {
    for options in [
        select_path(ROLLBACK_ALL, "keys/a"),
        keep_path(ROLLBACK_ALL, "keys/b"),
    ] {
        let project = Project::new("mkdir -m 700 keys; echo 1 > keys/a; echo 2 > keys/b");
        let actor = create_agent("a");
        let before = project.take_snapshot();
        project
            .try_edit(&actor, None, |staging| stage_remove(staging, "keys"))
            .unwrap();
        project.undo_with(&actor, &options).unwrap();
        assert_eq!(project.take_snapshot()[Path::new("keys")], "700 directory");
        project.rollback(&actor).unwrap();
        assert_eq!(project.take_snapshot(), before);
    }
}

#[test]
fn conflict_suggests_the_paths_to_keep() {
    let project = Project::new(
        "git init -q; git commit -q --allow-empty -m one; echo venv > .gitignore; mkdir venv",
    );
    let actor = create_agent("a");
    project.run_command(
        &actor,
        "echo junk > notes; git commit -q --allow-empty -m two; touch venv/1 venv/2",
    );
    project.run_shell("git commit -q --allow-empty -m mine; echo 1 | tee venv/1 venv/2");
    project.scan().unwrap();
    let keep = expect_error(project.rollback(&actor)).details.keep;
    assert_eq!(keep.as_deref().unwrap(), [".git", "venv"]);
    let options = UndoOptions {
        keep,
        ..UndoOptions::new(ROLLBACK_ALL)
    };
    assert_eq!(
        list_paths(&project.undo_with(&actor, &options).unwrap().changes),
        ["notes"]
    );
    assert_eq!(
        project.run_shell("git log --format=%s; git status --short"),
        "mine\ntwo\none\n?? .gitignore\n"
    );
}

#[test]
fn kept_file_is_kept_under_its_later_names() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.write_file(&actor, "first", "agent\n");
    project.write_file(&actor, "other", "agent's other\n");
    project.run_shell("echo owner >> first");
    project.rename_file(&actor, "first", "second");
    project.rename_file(&actor, "second", "third");
    project
        .undo_with(&actor, &keep_path(ROLLBACK_ALL, "first"))
        .unwrap();
    assert_eq!(project.run_shell("ls; cat third"), "third\nagent\nowner\n");
}

#[test]
fn dry_run_changes_nothing() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.write_file(&actor, "a", "1");
    let options = UndoOptions {
        dry_run: true,
        ..UndoOptions::new(Undo)
    };
    let response = project.undo_with(&actor, &options).unwrap();
    assert_eq!(summarize_changes(&response.changes), ["deleted a"]);
    assert_eq!(response.transaction, None);
    assert_eq!(project.read_text("a"), "1");
}

#[test]
fn deleted_lines_are_restored_in_order_for_any_revert_order() {
    let project = Project::new("");
    let actor = create_agent("a");
    let mut reverted_count = 0;
    for seed in 0..150 {
        let mut rng = StdRng::seed_from_u64(seed);
        let path = &format!("{seed}.txt");
        let mut lines: Vec<_> = (10..16).map(|number| format!("{number}\n")).collect();
        project.write_file(&actor, path, &lines.concat());
        let mut deletion_ids = Vec::new();
        for _ in 0..4 {
            lines.remove(rng.random_range(0..lines.len()));
            deletion_ids.push(
                project
                    .write_file(&actor, path, &lines.concat())
                    .transaction
                    .unwrap(),
            );
        }
        while !deletion_ids.is_empty() {
            let id = deletion_ids.remove(rng.random_range(0..deletion_ids.len()));
            match project.undo_target(&actor, Revert(id)) {
                Ok(_) => reverted_count += 1,
                Err(error) => assert_eq!(error.code, Code::UndoConflict),
            }
            let text = project.read_text(path);
            assert!(text.lines().is_sorted(), "seed {seed}: {text}");
        }
    }
    assert!(
        reverted_count > 400,
        "only adjacent deletions may conflict, but just {reverted_count} of 600 were reverted"
    );
}

#[test]
fn undo_and_redo_of_json_fields_keep_external_field_edits() {
    let project = Project::new("");
    let json_path = project.root.join("a.json");
    for seed in 0..60 {
        let [base, ours, theirs] = DivergedJson::generate(seed).format_sides();
        if ours == base {
            continue;
        }
        let output = ara_merge::merge_file(
            "a.json",
            base.as_bytes(),
            ours.as_bytes(),
            theirs.as_bytes(),
        );
        let merged = String::from_utf8(output.bytes).unwrap();
        let actor = create_agent("a");
        fs::write(&json_path, &base).unwrap();
        project.write_file(&actor, "a.json", &ours);
        fs::write(&json_path, &merged).unwrap();
        project.undo_target(&actor, Undo).unwrap();
        assert_eq!(
            DivergedJson::parse(&project.read_text("a.json")),
            DivergedJson::parse(&theirs),
            "seed {seed}"
        );
        project.undo_target(&actor, Redo).unwrap();
        assert_eq!(project.read_text("a.json"), merged, "seed {seed}");
    }
}
