//! Undo in git repositories: garbage collection, reftables and linked worktrees.

use crate::harness::*;

const REF_FORMATS: [&str; 2] = ["files", "reftable"];

/// Builds a script that creates the file `name` and commits it.
fn build_commit_script(name: &str) -> String {
    format!("echo 1 > {name}; git add {name}; {GIT} commit -qm {name}")
}

fn start_with_repository(ref_format: &str) -> Ara {
    let ara = Ara::start();
    let commit = build_commit_script("first");
    ara.run_script(&format!(
        "git init -qb main --ref-format={ref_format}; {commit}"
    ));
    ara
}

fn start_in_linked_worktree(ref_format: &str) -> Ara {
    let ara = Ara::start();
    let commit = build_commit_script("first");
    ara.run_script(&format!(
        "git init -qb main --ref-format={ref_format} ../main; cd ../main; {commit}; git worktree add -q ../demo"
    ));
    ara
}

fn list_commits(ara: &Ara) -> String {
    ara.run_script("git fsck --no-dangling; git log --format=%s; git status --short")
}

#[test]
fn a_rollback_restores_no_pack_that_a_later_one_covers() {
    let ara = start_with_repository("files");
    ara.run_script(&format!(
        "head -c 4000000 /dev/urandom > large; git add large; {GIT} commit -qm large; git gc -q"
    ));
    let get_git_kibibytes = || -> u64 {
        ara.run_script("du -sk .git | cut -f1")
            .trim()
            .parse()
            .unwrap()
    };
    let previous_kibibytes = get_git_kibibytes();
    let session = ara.begin_session("a");
    for name in ["a", "b", "c"] {
        session.run_shell_ok(&format!("{}; git gc -q", build_commit_script(name)));
    }
    session.roll_back_allowing_unsure(&["a", "b", "c", ".git/**"]);
    assert_eq!(list_commits(&ara), "large\nfirst\n");
    assert!(get_git_kibibytes() < previous_kibibytes + 1000);

    // A pack with objects that no other has does come back.
    session.run_shell_ok(
        "git reset -q --hard HEAD~; git reflog expire --expire=now --all; git gc -q --prune=now",
    );
    session.roll_back_allowing_unsure(&["large", ".git/**"]);
    assert_eq!(list_commits(&ara), "large\nfirst\n");
}

#[test]
fn undo_and_redo_pair_up_across_garbage_collection() {
    let ara = start_with_repository("files");
    let session = ara.begin_session("a");
    session.write_file("a", "1");
    session.run_shell_ok("git gc -q");
    let undone = [json!({"undoUnsure": ["**"]}), json!({})]
        .map(|params| session.call_ok("session.undo", params));
    assert!(!ara.get_path("a").exists());
    for undo in undone.iter().rev() {
        assert_eq!(
            session.call_ok("session.redo", json!({}))["of"]["id"],
            undo["transaction"]
        );
    }
    assert_eq!(ara.read_file("a"), "1");
    assert_eq!(
        expect_error_code(session.call("session.redo", json!({}))),
        Code::NothingToUndo
    );
}

#[test]
fn a_later_tag_stays_and_a_later_commit_is_named() {
    for ref_format in REF_FORMATS {
        let ara = start_with_repository(ref_format);
        let session = ara.begin_session("a");
        session.run_shell_ok(&build_commit_script("a"));
        let changes = session.call_ok("session.diff", json!({}))["changes"].take();
        assert_eq!(
            pluck_field(&changes, "path"),
            ["a", ".git/index", ".git/refs/heads/main"]
        );
        ara.run_script("git tag unrelated HEAD~");
        session.roll_back_allowing_unsure(&["a", ".git/**"]);
        assert_eq!(
            list_commits(&ara) + &ara.run_script("git tag"),
            "first\nunrelated\n"
        );

        session.run_shell_ok(&build_commit_script("b"));
        ara.run_script(&build_commit_script("mine"));
        let error = session
            .call("session.rollback", json!({"undoUnsure": ["**"]}))
            .unwrap_err();
        assert_contains_in_order(&error.message, ["you have committed since", "`main`"]);
    }
}

#[test]
#[cfg(target_os = "linux")]
fn a_commit_in_the_cloud_merges_into_a_reftable() {
    let ara = start_with_repository("reftable");
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_session("a");
    session.move_to("cloud");
    session.run_shell_ok(&build_commit_script("a"));
    ara.run_script("git tag unrelated; git pack-refs --all");
    session.move_to("laptop");
    assert_eq!(
        list_commits(&ara) + &ara.run_script("git tag"),
        "a\nfirst\nunrelated\n"
    );
    session.roll_back();
    assert_eq!(
        list_commits(&ara) + &ara.run_script("git tag"),
        "first\nunrelated\n"
    );
}

#[test]
fn a_linked_worktrees_branch_moves_back_and_forward() {
    for ref_format in REF_FORMATS {
        let ara = start_in_linked_worktree(ref_format);
        let session = ara.begin_session("a");
        session.write_file("a", "1");
        session.run_shell_ok(&format!("git add a; {GIT} commit -qm a"));
        session.call_ok("session.undo", json!({}));
        assert_eq!(list_commits(&ara), "first\n?? a\n");
        session.call_ok("session.redo", json!({}));
        assert_eq!(list_commits(&ara), "a\nfirst\n");

        session.run_shell_ok(&format!(
            "git checkout -qb topic/b; {}; git tag shared",
            build_commit_script("b")
        ));
        let response = session.roll_back_allowing_unsure(&["b"]);
        assert_eq!(
            pluck_field(&response["notUndone"], "what"),
            ["refs/tags/shared"]
        );
        assert_eq!(list_commits(&ara), "first\n");
        assert_eq!(ara.run_script("git branch"), "* demo\n+ main\n");
    }
}

#[test]
fn a_later_commit_in_a_linked_worktree_conflicts() {
    let ara = start_in_linked_worktree("files");
    let session = ara.begin_session("a");
    session.run_shell_ok(&build_commit_script("a"));
    ara.run_script(&build_commit_script("mine"));
    let error = session
        .call("session.rollback", json!({"undoUnsure": ["**"]}))
        .unwrap_err();
    assert_contains_in_order(&error.message, ["you have committed since", "`demo`"]);
    assert_eq!(list_commits(&ara), "mine\na\nfirst\n");
    let keep = get_error_details(&error)["keep"].take();
    session.call_ok(
        "session.rollback",
        json!({"undoUnsure": ["**"], "keep": keep}),
    );
    assert_eq!(list_commits(&ara), "mine\na\nfirst\n D a\n");
}
