//! Resolving paths, and writing every kind of file with its metadata.

use std::path::Path;

use ara_proto::command::history::ApplyResponse;
use ara_proto::{Code, Error, Result};
use rustix::fs::{XattrFlags, getxattr, setxattr};

use super::harness::*;
use crate::{RelPath, UndoTarget};

const SYMLINKS: &str = "mkdir src ../sibling; ln -s ../sibling out; ln -s src/../src/a.scene alias; ln -s loop loop; echo 1 > file";

/// Creates two ignored outputs and the source `b.c`, which are all older than the source `a.c`.
const STALE_BUILD: &str =
    "printf '*.o\\nout/\\n' > .gitignore; mkdir out; echo old | tee a.o out/app b.c; touch -t 200001010000 a.o out/app b.c
     echo unbuilt > a.c; touch -t 201001010000 a.c";
const RUN_BUILD: &str = "cat a.c | tee a.o out/app b.c";
const LIST_FILES_NEWER_THAN_SOURCE: &str = "find a.o out/app b.c -newer a.c";

fn try_write(project: &Project, path: &str) -> Result<ApplyResponse> {
    project.try_edit(&create_agent("a"), None, |staging| {
        stage_write(staging, path, "x")
    })
}

#[test]
fn every_kind_of_change_is_undone_and_redone_without_git() {
    let project = Project::new(
        "mkdir -p src/deep empty dist; echo a > src/a; echo b > src/deep/b; echo f > file; echo gone > gone; echo r > run
         ln -s src link; printf '.env\\ndist/\\n' > .gitignore; echo key > .env; echo built > dist/out; echo 1 > 'é 名\nx'
         head -c 9000000 /dev/urandom > large",
    );
    let actor = create_agent("a");
    let before = project.take_snapshot();
    let response = project.run_command(
        &actor,
        "mv src/a src/moved; rm -r src/deep gone file link .env dist; rmdir empty; mkdir file new; echo x > file/x
         chmod 755 run; ln -s run link; echo 2 | tee é*; echo more >> large; echo y > src/deep; chmod 555 file",
    );
    let expected = "deleted .env, deleted dist/out, deleted empty, modified file, added file/x, deleted gone, modified large, \
                    modified link, added new, modified run, modified src/deep, deleted src/deep/b, renamed src/moved, modified é 名\nx";
    assert_eq!(summarize_changes(&response.changes).join(", "), expected);
    let after = project.take_snapshot();
    // `assert_eq!` would print the 9 MB file.
    project.rollback(&actor).unwrap();
    assert!(project.take_snapshot() == before);
    project.undo_target(&actor, UndoTarget::Redo).unwrap();
    assert!(project.take_snapshot() == after);
    project.run_shell("chmod 755 file");
}

#[test]
#[cfg(target_os = "linux")]
fn non_utf8_name_is_escaped_in_diffs_and_restored() {
    let project = Project::new(r"echo 1 > $(printf 'caf\351')");
    let actor = create_agent("a");
    let change = project
        .run_command(&actor, "echo 2 > $(ls)")
        .changes
        .remove(0);
    assert_eq!(change.path, r"caf\xe9");
    assert!(change.diff.unwrap().contains(r#"--- "a/caf\351""#));
    project.rollback(&actor).unwrap();
    assert_eq!(project.run_shell(r"cat $(printf 'caf\351')"), "1\n");
}

#[test]
fn edit_and_rename_keep_the_mode_and_extended_attributes() {
    let project = Project::new("echo 1 > a; chmod 750 a");
    let actor = create_agent("a");
    let set_result = setxattr(
        project.root.join("a"),
        "user.tag",
        b"red",
        XattrFlags::empty(),
    );
    project.write_file(&actor, "a", "2");
    project.rename_file(&actor, "a", "b");
    assert_eq!(project.take_snapshot()[Path::new("b")], "750 2");
    // On a file system without extended attributes, both calls fail.
    let get_result = getxattr(project.root.join("b"), "user.tag", &mut [0; 8][..]);
    assert_eq!(get_result.ok(), set_result.ok().map(|()| b"red".len()));
}

#[test]
fn rollback_restores_the_mtime_of_build_outputs_only() {
    let project = Project::new(STALE_BUILD);
    let actor = create_agent("a");
    project.run_command(&actor, RUN_BUILD);
    project.rollback(&actor).unwrap();
    assert_eq!(project.run_shell(LIST_FILES_NEWER_THAN_SOURCE), "b.c\n");
}

#[test]
fn branch_directory_has_the_mtimes_of_its_base() {
    let project = Project::new(STALE_BUILD);
    project.scan().unwrap();
    let branch = project.create_branch(&create_agent("a"));
    wait_for_newer_timestamps();
    project.run_shell("echo rebuilt > a.o");
    let branch_directory = project.get_directory(Some(&branch)).unwrap();
    assert_eq!(
        run_shell(&branch_directory, "find a.c a.o -mtime +1"),
        "a.c\na.o\n"
    );
}

#[test]
fn submitted_build_outputs_are_older_than_a_later_source_edit() {
    let project = Project::new(STALE_BUILD);
    let actor = create_agent("a");
    project.scan().unwrap();
    let branch = project.create_branch(&actor);
    project.get_directory(Some(&branch)).unwrap();
    wait_for_newer_timestamps();
    project.run_shell("echo later > a.c");
    wait_for_newer_timestamps();
    project.run_in_branch(&actor, &branch, RUN_BUILD);
    project.submit(&actor, &branch).unwrap();
    assert_eq!(project.run_shell(LIST_FILES_NEWER_THAN_SOURCE), "b.c\n");
}

#[test]
fn invalid_write_paths_are_rejected() {
    let project = Project::new(SYMLINKS);
    let absolute_path = project.home.join("x").display().to_string();
    for (path, code) in [
        ("out/x", Code::OutsideProject),
        ("src/../../x", Code::OutsideProject),
        (&absolute_path, Code::OutsideProject),
        ("loop", Code::BadArguments),
        ("file/x", Code::WrongKindOfPath),
        ("src", Code::WrongKindOfPath),
    ] {
        assert_eq!(expect_error_code(try_write(&project, path)), code, "{path}");
    }
}

#[test]
fn outside_project_error_names_the_resolved_target() {
    let error = expect_error(try_write(&Project::new(SYMLINKS), "out/x"));
    assert!(error.message.contains("sibling/x"), "{error}");
}

#[test]
fn absolute_path_can_reach_the_root_through_a_symlink() {
    let project = Project::new(SYMLINKS);
    project.run_shell("ln -s root ../root-alias");
    let resolve_via_alias = |path| {
        project.resolve_path(
            None,
            &format!("{}/root-alias/{path}", project.home.display()),
        )
    };
    assert_eq!(
        resolve_via_alias("src/new").unwrap(),
        RelPath::new("src/new")
    );
    assert_eq!(
        expect_error_code(resolve_via_alias("out/x")),
        Code::OutsideProject
    );
}

#[test]
fn symlink_resolves_to_its_normalized_target() {
    let project = Project::new(SYMLINKS);
    assert_eq!(
        project.resolve_path(None, "./alias").unwrap(),
        RelPath::new("src/a.scene")
    );
}

#[test]
fn write_check_sees_resolved_paths_before_any_write() {
    let project = Project::new(SYMLINKS);
    let reject_scenes = |path: &RelPath| {
        if path.is_scene() {
            return Err(Error::new(Code::MissingScope, ""));
        }
        Ok(())
    };
    let mut turn = project.start_turn(&create_agent("a"));
    let result = turn.edit(&reject_scenes, |staging| {
        stage_write(staging, "file", "2")?;
        stage_write(staging, "alias", "{}")
    });
    assert_eq!(expect_error_code(result), Code::MissingScope);
    assert_eq!(project.read_text("file"), "1\n");
}

#[test]
fn undo_does_not_write_through_a_symlink() {
    let project = Project::new("mkdir src ../sibling; echo 1 > src/a");
    let actor = create_agent("a");
    project.run_command(&actor, "rm src/a");
    project.run_shell("rmdir src; ln -s ../sibling src");
    assert_eq!(
        expect_error_code(project.rollback(&actor)),
        Code::UndoConflict
    );
    assert_eq!(project.run_shell("ls ../sibling"), "");
}

#[test]
fn rollback_restores_inaccessible_files_and_directories() {
    let project =
        Project::new("mkdir d fixed; echo 1 > d/a; echo 1 > f; echo 1 > fixed/a; chmod 555 fixed");
    let actor = create_agent("a");
    let before = project.take_snapshot();
    let response = project.run_command(&actor, "echo 2 > fixed/a; chmod 000 d f");
    assert_eq!(response.unrecorded, ["f"]);
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), before);
    project.run_shell("chmod 755 fixed");
}
