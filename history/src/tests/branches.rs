//! Branches, and submitting them to the live tree.

use ara_proto::{BranchId, Code, Result};
use serde_json::json;

use super::harness::*;
use crate::{Actor, RelPath, UndoTarget};

/// A restarted project whose live tree and branch have both changed since the branch was opened.
struct DivergedBranch {
    project: Project,
    actor: Actor,
    branch: BranchId,
    live_snapshot: Snapshot,
}

impl DivergedBranch {
    fn new() -> Self {
        let mut project = Project::new(
            "mkdir -p old/deep; echo x > old/deep/x; seq 3 > a; echo 1 > b; ln -s a link; echo {} > a.scene",
        );
        let [actor, other] = ["a", "b"].map(create_agent);
        let branch = project.create_branch(&actor);
        project.replace_text(&other, "a", "3", "live");
        project.run_command(&other, "rm b; echo late > late; echo {} > late.scene");
        let live_snapshot = project.take_snapshot();
        let result = project.try_edit(&actor, Some(&branch), |staging| {
            stage_replace(staging, "link", "1", "branch")?;
            stage_rename(staging, "old", "new")
        });
        result.unwrap();
        project.reopen();
        Self {
            project,
            actor,
            branch,
            live_snapshot,
        }
    }

    /// Adds `made` with a command, restarts, and runs and rolls back another command.
    fn run_commands(&mut self) {
        let Self {
            project,
            actor,
            branch,
            ..
        } = self;
        project.run_in_branch(actor, branch, "cat b link > made");
        project.reopen();
        let checkpoint = project.run_in_branch(actor, branch, "rm -r new").checkpoint;
        project
            .undo_target(actor, UndoTarget::Rollback(Some(checkpoint)))
            .unwrap();
    }
}

fn read_branch_text(project: &Project, branch: &BranchId, path: &str) -> Result<String> {
    let excerpt = project.read_file(Some(branch), path, 0, u64::MAX)?;
    Ok(String::from_utf8(excerpt.bytes).unwrap())
}

/// Creates a scanned project from `script`, and opens a branch in it.
fn set_up_branch(script: &str) -> (Project, Actor, BranchId) {
    let project = Project::new(script);
    let actor = create_agent("a");
    project.scan().unwrap();
    let branch = project.create_branch(&actor);
    (project, actor, branch)
}

#[test]
fn branch_reads_see_its_own_edits_but_not_later_live_changes() {
    let DivergedBranch {
        project, branch, ..
    } = DivergedBranch::new();
    assert_eq!(
        read_branch_text(&project, &branch, "a").unwrap(),
        "branch\n2\n3\n"
    );
    assert_eq!(
        expect_error_code(read_branch_text(&project, &branch, "late")),
        Code::NoSuchFile
    );
    assert_eq!(
        project.list_scenes(Some(&branch)).unwrap(),
        [RelPath::new("a.scene")]
    );
}

#[test]
fn branch_is_invisible_to_other_sessions() {
    let DivergedBranch {
        project, branch, ..
    } = DivergedBranch::new();
    assert_eq!(
        expect_error_code(project.check_branch(&create_agent("b").session, &branch)),
        Code::NoSuchBranch
    );
}

#[test]
fn command_in_a_branch_sees_the_base_with_the_branch_edits() {
    let DivergedBranch {
        project,
        actor,
        branch,
        ..
    } = DivergedBranch::new();
    let response = project.run_in_branch(
        &actor,
        &branch,
        "find . | sort | xargs > ../listing; cat b link > made",
    );
    assert_eq!(summarize_changes(&response.changes), ["added made"]);
    assert_eq!(
        project.run_shell("cat ../branches/listing"),
        ". ./a ./a.scene ./b ./link ./new ./new/deep ./new/deep/x\n"
    );
}

#[test]
fn branch_changes_stay_out_of_the_live_tree_until_submitted() {
    let mut fixture = DivergedBranch::new();
    fixture.run_commands();
    let timeline = fixture
        .project
        .get_timeline(&fixture.actor.session, None)
        .unwrap();
    assert_eq!(timeline.unsaved, ["a", "made", "old/deep/x", "new/deep/x"]);
    assert_eq!(fixture.project.take_snapshot(), fixture.live_snapshot);
}

#[test]
fn submit_merges_a_branch_as_one_undoable_transaction() {
    let mut fixture = DivergedBranch::new();
    fixture.run_commands();
    let DivergedBranch {
        project,
        actor,
        branch,
        live_snapshot,
    } = fixture;
    project.submit(&actor, &branch).unwrap();
    assert_eq!(
        project.run_shell("ls; cat a new/deep/x"),
        "a\na.scene\nlate\nlate.scene\nlink\nmade\nnew\nbranch\n2\nlive\nx\n"
    );
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), live_snapshot);
}

#[test]
fn branch_cannot_be_submitted_twice() {
    let DivergedBranch {
        project,
        actor,
        branch,
        ..
    } = DivergedBranch::new();
    project.submit(&actor, &branch).unwrap();
    assert_eq!(
        expect_error_code(project.submit(&actor, &branch)),
        Code::NoSuchBranch
    );
}

#[test]
fn submit_conflict_is_resolved_by_editing_the_branch() {
    let project = Project::new(r#"printf '{"x": 1, "y": 2}' > a.json"#);
    let actor = create_agent("a");
    let branch = project.create_branch(&actor);
    let edit_branch = |old, new| {
        project
            .try_edit(&actor, Some(&branch), |staging| {
                stage_replace(staging, "a.json", old, new)
            })
            .unwrap();
    };
    let live_id = project
        .write_file(&create_agent("b"), "a.json", r#"{"x": 5, "y": 6}"#)
        .transaction;
    edit_branch(r#"1, "y": 2"#, r#"3, "y": 4"#);
    let conflicts = expect_conflicts(project.submit(&actor, &branch));
    assert_eq!(
        json!(conflicts[0]),
        json!({"path": "a.json", "at": "/x", "author": "agent:b", "transaction": live_id, "base": 1, "ours": 3, "theirs": 5})
    );
    assert_eq!(expect_conflicts(project.submit(&actor, &branch)), conflicts);
    edit_branch("3", "35");
    assert_eq!(
        expect_conflicts(project.submit(&actor, &branch)),
        conflicts[1..]
    );
    edit_branch("4", "6");
    project.submit(&actor, &branch).unwrap();
    assert_eq!(project.read_text("a.json"), r#"{"x": 35, "y": 6}"#);
}

#[test]
fn overwrite_applies_only_to_previously_reported_conflicts() {
    let project = Project::new("echo 1 > a");
    let actor = create_agent("a");
    let branch = project.create_branch(&actor);
    project
        .try_edit(&actor, Some(&branch), |staging| {
            stage_write(staging, "a", "mine\n")
        })
        .unwrap();
    for live_text in ["theirs\n", "newer\n"] {
        project.write_file(&create_agent("b"), "a", live_text);
        let conflicts = expect_conflicts(project.submit_overwriting(&actor, &branch, &["a"]));
        assert_eq!(conflicts[0].theirs, live_text);
    }
    project.submit_overwriting(&actor, &branch, &["a"]).unwrap();
    assert_eq!(project.read_text("a"), "mine\n");
}

#[test]
fn submit_includes_a_commit_made_in_the_branch() {
    let project = Project::new("git init -q; echo 1 > a; git add a; git commit -qm one");
    let actor = create_agent("a");
    let branch = project.create_branch(&actor);
    project.run_in_branch(&actor, &branch, "echo 2 > a; git commit -qam two");
    project.run_shell("echo b > b; git add b");
    project.submit(&actor, &branch).unwrap();
    assert_eq!(
        project.run_shell("git fsck; git log --format=%s; git status --short"),
        "two\none\nA  b\n"
    );
}

#[test]
fn overwrite_cannot_discard_an_external_commit() {
    let (project, actor, branch) =
        set_up_branch("git init -qb main; git commit -q --allow-empty -m one");
    project.run_in_branch(&actor, &branch, "touch a; git add a; git commit -qm agent");
    project.run_shell("git commit -q --allow-empty -m person");
    for _ in 0..2 {
        let error =
            expect_error(project.submit_overwriting(&actor, &branch, &[".git/refs/heads/main"]));
        assert_hint_contains(&error, "git reset --soft");
        project.run_in_branch(&actor, &branch, "git commit -q --allow-empty -m again");
    }
    project.run_in_branch(&actor, &branch, "git reset -q --soft HEAD~3");
    project.submit(&actor, &branch).unwrap();
    assert_eq!(
        project.run_shell("git log --format=%s; git status --short"),
        "person\none\nA  a\n"
    );
}

#[test]
fn index_conflict_is_resolved_by_the_hinted_git_reset() {
    let (project, actor, branch) =
        set_up_branch("git init -q; seq 3 > a; git add a; git commit -qm one");
    project.run_in_branch(&actor, &branch, "seq 4 > a; git add a");
    project.run_shell("seq 0 3 > a; git add a");
    assert_hint_contains(
        &expect_error(project.submit(&actor, &branch)),
        "`git reset`",
    );
    project.run_in_branch(&actor, &branch, "git reset -q");
    project.submit(&actor, &branch).unwrap();
    assert_eq!(
        project.run_shell("git status --short; cat a"),
        "MM a\n0\n1\n2\n3\n4\n"
    );
}

#[test]
fn deleted_branch_directory_is_recreated() {
    let (mut project, actor, branch) = set_up_branch("echo 1 > a; echo 1 > b");
    project.run_in_branch(&actor, &branch, "rm a; echo 2 > b");
    project.run_shell("rm -r ../branches");
    project.reopen();
    let directory = project.get_directory(Some(&branch)).unwrap();
    assert_eq!(run_shell(&directory, "ls; cat b"), "b\n2\n");

    project.run_shell("rm -r ../branches");
    let response = project.run_in_branch(&actor, &branch, "ls > ../listing; cp b c");
    assert_eq!(list_paths(&response.changes), ["c"]);
    assert_eq!(project.run_shell("cat ../branches/listing"), "b\n");
}

#[test]
fn ending_a_session_deletes_its_branch_directory() {
    let (project, actor, branch) = set_up_branch("echo 1 > b");
    project.run_in_branch(&actor, &branch, "echo 2 > b");
    let directory = project.get_directory(Some(&branch)).unwrap();
    project.end_session(&actor.session).unwrap();
    assert!(!directory.exists());
    assert_eq!(project.read_text("b"), "1\n");
}

#[test]
fn submit_does_not_delete_a_checked_out_git_branch() {
    let (project, actor, branch) =
        set_up_branch("git init -q; git commit -q --allow-empty -m one; git branch x");
    project.run_in_branch(&actor, &branch, "git branch -qD x");
    project.run_shell("git checkout -q x");
    assert_eq!(
        expect_conflicts(project.submit(&actor, &branch))[0].path,
        ".git/refs/heads/x"
    );
}

#[test]
fn commits_are_submitted_only_onto_their_original_checkout() {
    let commit_own = build_commit_script("own");
    for (script, external_script, uncommit_script) in [
        (
            format!("git checkout -qb agent; {commit_own}"),
            build_commit_script("theirs"),
            "git symbolic-ref HEAD refs/heads/main",
        ),
        (
            commit_own,
            "git checkout -q feat".to_owned(),
            "git reset -q --soft HEAD~",
        ),
    ] {
        let (project, actor, branch) = set_up_branch(&format!(
            "git init -qb main; {}; git branch feat; {}",
            build_commit_script("a"),
            build_commit_script("b")
        ));
        project.run_in_branch(&actor, &branch, &script);
        project.run_shell(&external_script);
        let head_before = project.run_shell("git symbolic-ref HEAD; git rev-parse HEAD");
        assert_hint_contains(
            &expect_error(project.submit(&actor, &branch)),
            "has checked out a different commit",
        );
        project.run_in_branch(&actor, &branch, uncommit_script);
        project.submit(&actor, &branch).unwrap();
        assert_eq!(
            project.run_shell("git symbolic-ref HEAD; git rev-parse HEAD; git status -s"),
            head_before + "A  own\n"
        );
    }
}
