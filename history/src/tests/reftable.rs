//! Repositories that store their refs in reftables.

use super::git::{create_repository_with_options, describe_repository};
use super::harness::*;
use crate::UndoTarget;

const REFTABLE: &str = "--ref-format=reftable";

#[test]
fn a_commit_is_shown_and_undone_by_ref_beside_a_later_tag() {
    for options in [REFTABLE, "--ref-format=reftable --object-format=sha256"] {
        let project = create_repository_with_options(options, ":");
        let actor = create_agent("a");
        let response = project.run_command(&actor, "git commit -qam three");
        let expected_paths = [".git/index", ".git/refs/heads/main"];
        assert_eq!(list_paths(&response.changes), expected_paths);
        project.run_shell("git tag -am mine unrelated v1^{}; git pack-refs --all");
        let describe = || {
            project.run_shell("git fsck --no-dangling; git reflog --format=%s -1; git show-ref -d --tags; git stash list")
        };
        let committed = describe();

        let response = project.undo_target(&actor, UndoTarget::Undo).unwrap();
        assert_eq!(list_paths(&response.changes), expected_paths);
        assert_eq!(
            project.run_shell("git log --format=%s; git tag"),
            "two\none\nunrelated\nv1\n"
        );
        project.undo_target(&actor, UndoTarget::Redo).unwrap();
        assert_eq!(describe(), committed);
    }
}

#[test]
fn a_stack_of_many_blocks_is_rewritten_without_loss() {
    let script = "seq 1500 | sed 's|.*|create refs/heads/many/& HEAD|' | git update-ref --stdin";
    let project = create_repository_with_options(REFTABLE, script);
    let describe = || {
        project.run_shell(
            "git show-ref; git reflog many/1499; git reflog main; git rev-parse many/700",
        )
    };
    let before = describe();
    let actor = create_agent("a");
    project.run_command(&actor, "git commit -qam three");
    project.rollback(&actor).unwrap();
    assert_eq!(describe(), before);
    project.run_shell("git tag later; git pack-refs --all; git tag -d later");
    assert_eq!(describe(), before);
}

#[test]
fn a_later_commit_or_checkout_conflicts() {
    for (script, expected_path) in [
        (
            "git commit -qm person --allow-empty",
            ".git/refs/heads/main",
        ),
        (
            "git checkout -qb other; git commit -qm person --allow-empty",
            ".git/HEAD",
        ),
    ] {
        let project = create_repository_with_options(REFTABLE, ":");
        let actor = create_agent("a");
        project.run_command(&actor, "git commit -qam three");
        project.run_shell(script);
        let before = describe_repository(&project);
        assert_eq!(
            expect_conflicts(project.rollback(&actor))[0].path,
            expected_path
        );
        assert_eq!(describe_repository(&project), before);
    }
}

#[test]
fn a_submit_merges_a_commit_with_a_later_tag() {
    let project = create_repository_with_options(REFTABLE, ":");
    let actor = create_agent("a");
    let branch = project.create_branch(&actor);
    project.run_in_branch(&actor, &branch, "git commit -qam three");
    project.run_shell("git tag unrelated");
    project.submit(&actor, &branch).unwrap();
    let describe = || project.run_shell("git fsck --no-dangling; git log --format=%s; git tag");
    assert_eq!(describe(), "three\ntwo\none\nunrelated\nv1\n");
    project.rollback(&actor).unwrap();
    assert_eq!(describe(), "two\none\nunrelated\nv1\n");
}

#[test]
fn a_new_repository_is_removed_by_rollback() {
    let project = Project::new("echo 1 > a");
    let actor = create_agent("a");
    project.run_command(
        &actor,
        "git init -q --ref-format=reftable; git add a; git commit -qm one",
    );
    project.rollback(&actor).unwrap();
    assert_eq!(project.run_shell("ls -A"), "a\n");
    project.undo_target(&actor, UndoTarget::Redo).unwrap();
    assert_eq!(project.run_shell("git log --format=%s"), "one\n");
}
