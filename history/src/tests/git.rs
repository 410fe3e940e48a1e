//! Undoing what git did to its own directory.

use ara_proto::Code;
use ara_proto::command::history::List;

use super::harness::*;
use crate::{Actor, UndoTarget};

/// Creates tags, branches, a stash, and ignored, modified, staged and untracked files.
const POPULATE_REPOSITORY: &str = "
    echo 1 > a; echo 1 > b; echo .env > .gitignore; echo secret > .env
    git add .; git commit -qm one; git tag -am first v1
    git checkout -qb side/topic; echo side > s; git add s; git commit -qm side; git checkout -q main
    echo 2 > a; git commit -qam two; echo 0 > b; git stash -q
    echo 3 > a; echo staged > c; git add c; echo loose > untracked";

/// Leaves refs loose, or packs them.
const REF_STORAGE_SCRIPTS: [&str; 2] = [":", "git gc -q"];

fn create_repository(extra_script: &str) -> Project {
    create_repository_with_options("", extra_script)
}

pub(super) fn create_repository_with_options(init_options: &str, extra_script: &str) -> Project {
    Project::new(&format!(
        "git init -qb main {init_options}; {POPULATE_REPOSITORY}; {extra_script}"
    ))
}

/// Returns the repository's state as git reports it.
pub(super) fn describe_repository(project: &Project) -> String {
    project.run_shell("git fsck --no-dangling --strict 2>&1; git status; git log --all --format='%H %D'; git stash list; cat .env")
}

#[test]
fn rollback_restores_the_repository() {
    for (init_options, extra_script) in [
        ("", ":"),
        ("", "git gc -q; git update-index --index-version 4"),
        ("--object-format=sha256", "git add -N untracked"),
        ("--ref-format=reftable", ":"),
    ] {
        let project = create_repository_with_options(init_options, extra_script);
        let before = describe_repository(&project);
        for script in [
            "git commit -qam three",
            "git checkout -qb other; git add .; git commit -qm other",
            "git reset -q --hard HEAD~",
            "git clean -qfdx",
            "git add .; git stash -q",
            "git stash drop -q",
            "git branch -qD side/topic; git tag -d v1; git branch side",
            "git branch -qD side/topic; git reflog expire --expire=now --all; git gc -q --prune=now",
            "git commit -qam three; git merge -q side/topic --no-edit; git gc -q",
            "rm -rf .git/*",
            "rm -rf .git; git init -q",
        ] {
            let actor = create_agent("a");
            project.run_command(&actor, script);
            project
                .rollback(&actor)
                .unwrap_or_else(|error| panic!("{script}: {error}"));
            assert_eq!(
                describe_repository(&project),
                before,
                "{script} after `{init_options} {extra_script}`"
            );
        }
    }
}

#[test]
fn later_git_status_does_not_conflict_with_a_rollback() {
    for storage_script in REF_STORAGE_SCRIPTS {
        let project = create_repository(storage_script);
        let actor = create_agent("a");
        let before = describe_repository(&project);
        let response = project.run_command(&actor, "git commit -qam three");
        assert_eq!(
            list_paths(&response.changes),
            [".git/index", ".git/refs/heads/main"]
        );
        project.run_shell(&format!("touch b; git status; {storage_script}"));
        project.rollback(&actor).unwrap();
        assert_eq!(describe_repository(&project), before);
    }
}

#[test]
fn commit_on_top_of_a_redone_commit_conflicts_with_a_rollback() {
    for storage_script in REF_STORAGE_SCRIPTS {
        let project = create_repository(storage_script);
        let actor = create_agent("a");
        project.run_command(&actor, "git commit -qam three");
        project.run_shell(&format!("touch b; git status; {storage_script}"));
        project.rollback(&actor).unwrap();
        project.undo_target(&actor, UndoTarget::Redo).unwrap();
        project.run_shell(&format!(
            "echo 4 > b; git commit -qam person; {storage_script}"
        ));
        let before = describe_repository(&project);
        assert_eq!(
            expect_conflicts(project.rollback(&actor))[0].path,
            ".git/refs/heads/main"
        );
        assert_eq!(describe_repository(&project), before);
    }
}

#[test]
fn transaction_summary_omits_git_objects() {
    let project = create_repository(":");
    project.run_command(
        &create_agent("a"),
        "mkdir new; (cd new; seq 300 | xargs -I. sh -c 'echo . > .x'); git add new; mv b moved",
    );
    let transaction = &project
        .list_transactions(&List::default())
        .unwrap()
        .transactions[0];
    assert_eq!(transaction.changed, 302);
    assert_eq!(transaction.paths[..2], ["moved", "new/100x"]);
}

#[test]
fn index_is_rolled_back_by_entry() {
    let project = create_repository(":");
    let actor = create_agent("a");
    project.run_command(&actor, "git add a");
    project.run_shell("git add untracked");
    project.rollback(&actor).unwrap();
    assert_eq!(
        project.run_shell("git status --short"),
        " M a\nA  c\nA  untracked\n"
    );
}

#[test]
fn deleted_git_branch_is_restored_after_garbage_collection() {
    let project = create_repository(":");
    let actor = create_agent("a");
    let before = describe_repository(&project);
    project.run_command(&actor, "git branch -qD side/topic");
    project.run_shell("git reflog expire --expire=now HEAD; git gc -q --prune=now");
    project.rollback(&actor).unwrap();
    assert_eq!(describe_repository(&project), before);
}

#[test]
fn new_repository_is_removed_by_rollback_and_restored_by_redo() {
    let project = Project::new("echo 1 > a");
    let actor = create_agent("a");
    let before = project.take_snapshot();
    project.run_command(
        &actor,
        "git init -q; git add a; git commit -qm one; git gc -q; git clone -q . inner",
    );
    project.run_shell("touch a; git status");
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), before);
    project.undo_target(&actor, UndoTarget::Redo).unwrap();
    assert_eq!(
        project.run_shell("git fsck; git -C inner fsck; git -C inner log --format=%s"),
        "one\n"
    );
}

const NESTED_REPOSITORY: &str = "git init -q; echo logs > .gitignore; git init -q lib; cd lib; echo 1 > a; git add a; git commit -qm one";

#[test]
fn scan_and_checkpoint_do_not_modify_repositories() {
    let project = Project::new(NESTED_REPOSITORY);
    let before = project.take_snapshot();
    project.scan().unwrap();
    project.create_checkpoint(&create_agent("a"), None).unwrap();
    assert_eq!(project.take_snapshot(), before);
}

#[test]
fn commit_in_a_nested_repository_is_rolled_back() {
    let project = Project::new(NESTED_REPOSITORY);
    let actor = create_agent("a");
    project.run_command(&actor, "cd lib; echo 2 > a; git commit -qam two");
    project.rollback(&actor).unwrap();
    let state = project.run_shell(
        "cd lib; git fsck --no-dangling; git status --short; git reflog --format=%s; cat a",
    );
    assert_eq!(state, "one\n1\n");
}

/// Runs `script` as an unreported command in a repository with two stashes and an unreachable commit, and
/// asserts that `roll_back` restores the repository and its reflog.
fn assert_unreported_command_is_restored(script: &str, roll_back: impl Fn(&Project, &Actor)) {
    let project =
        create_repository("git stash -q; git commit -q --allow-empty -m lost; git reset -q HEAD~");
    let actor = create_agent("a");
    let describe_with_reflog = || describe_repository(&project) + &project.run_shell("git reflog");
    let before = describe_with_reflog();
    project.run_unreported_command(&actor, script);
    assert_ne!(describe_with_reflog(), before);
    roll_back(&project, &actor);
    assert_eq!(describe_with_reflog(), before);
}

#[test]
fn stash_dropped_by_an_unreported_command_is_restored_after_a_decision() {
    assert_unreported_command_is_restored("git stash drop -q 'stash@{1}'", |project, actor| {
        assert_eq!(
            expect_error_code(project.rollback(actor)),
            Code::UnsureChanges
        );
        project.undo_including_unsure(actor, ROLLBACK_ALL).unwrap();
    });
}

#[test]
fn reflog_expired_by_an_unreported_command_is_restored_after_a_decision() {
    assert_unreported_command_is_restored(
        "git reflog expire --expire=now HEAD main; git prune",
        |project, actor| {
            assert_eq!(
                expect_error_code(project.rollback(actor)),
                Code::UnsureChanges
            );
            project.undo_including_unsure(actor, ROLLBACK_ALL).unwrap();
        },
    );
}

#[test]
fn rollback_does_not_delete_a_checked_out_git_branch() {
    for external_script in [
        "git checkout -q x",
        "git pack-refs --all; git worktree add -q ../tree x",
    ] {
        let project = create_repository(":");
        let actor = create_agent("a");
        project.run_command(&actor, "git branch x");
        project.run_shell(external_script);
        assert_eq!(
            expect_conflicts(project.rollback(&actor))[0].path,
            ".git/refs/heads/x"
        );
    }
}

#[test]
fn rollback_deletes_a_git_branch_that_the_same_turn_checked_out() {
    let project = Project::new("git init -q");
    let actor = create_agent("a");
    project.run_command(
        &actor,
        "git commit -q --allow-empty -m one; git checkout -qb other",
    );
    project.rollback(&actor).unwrap();
    assert_eq!(project.run_shell("git for-each-ref"), "");
}

const COMMIT_OWN: &str = "echo more >> own; git add own; git commit -qm own";
const COMMIT_THEIRS: &str = "echo more >> theirs; git add theirs; git commit -qm theirs";
const START_CONFLICTING_REBASE: &str = "! git rebase feat >/dev/null 2>&1";

/// Runs the actor's `script` and then a person's `external_script`, in a repository whose branch
/// `feat` conflicts with `main` and which has a linked worktree.
fn set_up_checkout_change(script: &str, external_script: &str) -> (Project, Actor) {
    let project = create_repository(&format!(
        "{}; git checkout -qb feat HEAD~; echo other > a; git add a; git commit -qm a; git checkout -q main
         git worktree add -q ../side side/topic",
        build_commit_script("a")
    ));
    let actor = create_agent("a");
    project.run_command(&actor, script);
    project.run_shell(external_script);
    (project, actor)
}

#[test]
fn rollback_that_would_make_head_inconsistent_with_the_index_conflicts() {
    let commit_on_feat = format!("git checkout -q feat; {COMMIT_OWN}; git checkout -q main");
    for (script, external_script, conflict_path) in [
        (COMMIT_OWN, START_CONFLICTING_REBASE, ".git/HEAD"),
        (COMMIT_OWN, "git checkout -qb new", ".git/HEAD"),
        (COMMIT_OWN, "touch .git/index.lock", ".git/index.lock"),
        ("git checkout -q feat", COMMIT_THEIRS, ".git/HEAD"),
        (
            &commit_on_feat,
            "git checkout -q feat",
            ".git/refs/heads/feat",
        ),
        (
            &commit_on_feat,
            "git worktree add -q ../tree feat",
            ".git/refs/heads/feat",
        ),
    ] {
        let (project, actor) = set_up_checkout_change(script, external_script);
        let conflicts = expect_conflicts(project.rollback(&actor));
        assert_eq!(
            conflicts[0].path, conflict_path,
            "{script}; then {external_script}"
        );
    }
}

#[test]
fn rollback_that_keeps_head_consistent_with_the_index_succeeds() {
    let commit_on_feat = format!("git checkout -q feat; {COMMIT_OWN}; git checkout -q main");
    let commit_in_worktree = format!("git worktree add -q tree feat; cd tree; {COMMIT_OWN}");
    for (script, external_script) in [
        (commit_on_feat.as_str(), COMMIT_THEIRS),
        (COMMIT_OWN, "git checkout -q feat"),
        ("git update-ref refs/heads/side/topic main", ":"),
        ("git tag v2", COMMIT_THEIRS),
        (START_CONFLICTING_REBASE, ":"),
        (&commit_in_worktree, COMMIT_THEIRS),
    ] {
        let (project, actor) = set_up_checkout_change(script, external_script);
        project
            .rollback(&actor)
            .unwrap_or_else(|error| panic!("{script}; then {external_script}: {error}"));
        let leftovers = project.run_shell("git status -s -uno; git log --all --oneline --grep own");
        assert_eq!(leftovers, "", "{script}; then {external_script}");
    }
}

fn create_repository_with_two_branches() -> Project {
    Project::new(&format!(
        "git init -qb main; {}; git branch other; {}",
        build_commit_script("a"),
        build_commit_script("b")
    ))
}

#[test]
fn commits_on_two_git_branches_are_rolled_back_together() {
    let project = create_repository_with_two_branches();
    let actor = create_agent("a");
    let describe_refs = || project.run_shell("git status -s; git for-each-ref");
    let before = describe_refs();
    project.run_command(&actor, &build_commit_script("first"));
    project.run_shell("git checkout -q other");
    project.run_command(&actor, &build_commit_script("second"));
    project.rollback(&actor).unwrap();
    assert_eq!(describe_refs(), before);
}

#[test]
fn commit_is_redone_only_on_its_original_checkout() {
    let project = create_repository_with_two_branches();
    let actor = create_agent("a");
    project.run_command(&actor, &build_commit_script("third"));
    project.run_shell("git checkout -q other");
    project.undo_target(&actor, UndoTarget::Undo).unwrap();
    let error = expect_error(project.undo_target(&actor, UndoTarget::Redo));
    assert_hint_contains(&error, "first go back to main at");
    project.run_shell("git checkout -q main");
    project.undo_target(&actor, UndoTarget::Redo).unwrap();
    assert_eq!(
        project.run_shell("git status -s; git log -1 --format=%s"),
        "third\n"
    );
}

/// Names whose last component may be mistaken for an entry of a git directory, and one control.
const SUBMODULE_NAMES: [&str; 3] = ["a/lib", "a/logs", "a/lfs"];

fn create_project_with_submodule(name: &str) -> Project {
    Project::new(&format!(
        "git init -qb main ../origin; git -C ../origin commit -q --allow-empty -m one
         git init -q; git -c protocol.file.allow=always submodule -q add \"$PWD/../origin\" {name}
         cd {name}; git branch side; git pack-refs --all"
    ))
}

#[test]
fn submodule_refs_are_rolled_back_whatever_its_name() {
    for name in SUBMODULE_NAMES {
        let project = create_project_with_submodule(name);
        let actor = create_agent("a");
        let describe_submodule = || {
            project.run_shell(&format!(
                "cd {name}; git status; git log --all --format='%H %D'; git reflog"
            ))
        };
        let before = describe_submodule();
        project.run_command(&actor, &format!("cd {name}; git branch -qD side; git checkout -qb new; git commit -q --allow-empty -m two"));
        let head_path = format!(".git/modules/{name}/HEAD");
        assert!(list_paths(&project.list_changes(&actor)).contains(&head_path.as_str()));
        project.rollback(&actor).unwrap();
        assert_eq!(describe_submodule(), before, "{name}");
    }
}

#[test]
fn later_submodule_commit_conflicts_whatever_its_name() {
    for name in SUBMODULE_NAMES {
        let project = create_project_with_submodule(name);
        let actor = create_agent("a");
        project.run_command(
            &actor,
            &format!("cd {name}; git commit -q --allow-empty -m two"),
        );
        project.run_shell(&format!("cd {name}; git commit -q --allow-empty -m person"));
        assert_eq!(
            expect_conflicts(project.rollback(&actor))[0].path,
            format!(".git/modules/{name}/refs/heads/main")
        );
    }
}
