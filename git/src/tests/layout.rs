//! Repository discovery and refs.

use std::path::Path;

use super::Fixture;
use crate::{LayoutKind, RepositoryLayout};

const LINKED_WORKTREE: &str = "git init -qb main main; cd main; git commit -q --allow-empty -m one; git worktree add -q ../linked";

#[test]
fn subdirectory_belongs_to_the_enclosing_repository() {
    let fixture = Fixture::new("git init -q; mkdir -p a/b");
    let layout = RepositoryLayout::discover(&fixture.root.join("a/b")).unwrap();
    assert_eq!(layout.kind, LayoutKind::Standard);
    assert_eq!(layout.git_directory, fixture.root.join(".git"));
}

#[test]
fn linked_worktree_shares_the_main_git_directory() {
    let fixture = Fixture::new(LINKED_WORKTREE);
    let layout = RepositoryLayout::open_linked_worktree(&fixture.root.join("linked")).unwrap();
    assert_eq!(layout.common_directory, fixture.root.join("main/.git"));
    assert_eq!(
        layout.list_refs_of_other_checkouts(),
        [fixture.root.join("main/.git/refs/heads/main")]
    );
}

#[test]
fn git_file_without_a_back_pointer_is_not_a_linked_worktree() {
    let fixture = Fixture::new(LINKED_WORKTREE);
    fixture.run_script("mkdir copy; cp linked/.git copy");
    assert_eq!(
        RepositoryLayout::open_linked_worktree(&fixture.root.join("copy")),
        None
    );
}

#[test]
fn fifo_in_place_of_a_git_file_does_not_block() {
    let fixture = Fixture::new("mkfifo .git");
    assert_eq!(
        RepositoryLayout::discover(&fixture.root).unwrap().kind,
        LayoutKind::Standard
    );
}

#[test]
fn packing_refs_does_not_change_the_ref_state() {
    let fixture = Fixture::new(&format!("{LINKED_WORKTREE}; git tag -am first v1"));
    let layout = RepositoryLayout::discover(&fixture.root.join("linked")).unwrap();
    let loose_state = layout.read_ref_state();
    assert!(loose_state.contains_key(Path::new("refs/tags/v1")));
    fixture.run_script("git -C main pack-refs --all");
    assert_eq!(layout.read_ref_state(), loose_state);
}
