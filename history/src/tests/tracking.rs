//! Which paths history tracks, and which it excludes.

use std::fs;

use ara_proto::Code;

use super::harness::*;
use crate::ExclusionReason::{self, Cache, Configured, LargeDirectory};
use crate::{RelPath, Settings};

/// Creates three caches, a large and a small ignored directory, and a directory that is not ignored.
/// A sparse file of 5 GB makes a directory large.
const IGNORED_DIRECTORIES: &str =
    "printf '.cache\\ntarget\\ndata\\nsmall\\n' > .gitignore; mkdir .cache target data small .mypy_cache vendor
     echo '*' > .mypy_cache/.gitignore; touch target/CACHEDIR.TAG small/a; cd data; touch 1; dd if=/dev/null of=sparse bs=1048576 seek=5000";

const CREATE_CACHE: &str = "mkdir .cache; touch .cache/a";

/// Walks the project, and asserts which paths are excluded and why.
#[track_caller]
fn assert_excluded(project: &Project, expected: &[(&str, ExclusionReason)]) {
    let mut turn = project.start_turn(&create_agent("observer"));
    let excluded_paths = turn.begin_command(None).unwrap();
    let actual: Vec<_> = excluded_paths
        .iter()
        .map(|excluded| (excluded.path.as_path().to_str().unwrap(), excluded.reason))
        .collect();
    assert_eq!(actual, expected);
}

#[test]
fn caches_and_large_ignored_directories_are_excluded() {
    let project = Project::new(IGNORED_DIRECTORIES);
    assert_excluded(
        &project,
        &[
            (".cache", Cache),
            (".mypy_cache", Cache),
            ("data", LargeDirectory),
            ("target", Cache),
        ],
    );
}

#[test]
fn dependencies_are_tracked_except_for_the_caches_of_tools() {
    let project = Project::new(
        "printf 'node_modules\\nenv\\n' > .gitignore; mkdir -p node_modules/.cache node_modules/a/.cache env
         touch env/CACHEDIR.TAG env/pyvenv.cfg",
    );
    assert_excluded(&project, &[("node_modules/.cache", Cache)]);
}

#[test]
fn ignored_directory_that_outgrows_the_budget_is_excluded() {
    let project = Project::new("echo data > .gitignore; mkdir data");
    wait_for_newer_timestamps();
    assert_excluded(&project, &[]);
    project.run_shell(
        "cd data; for name in 1 2 3; do dd if=/dev/null of=$name bs=1048576 seek=2000; done",
    );
    assert_excluded(&project, &[("data", LargeDirectory)]);
}

#[test]
fn excluded_paths_survive_a_restart() {
    let mut project = Project::new(IGNORED_DIRECTORIES);
    project.scan().unwrap();
    project.reopen();
    let timeline = project
        .get_timeline(&create_agent("a").session, None)
        .unwrap();
    assert_eq!(
        timeline.outside_history,
        [".cache", ".mypy_cache", "data", "target"]
    );
}

#[test]
fn settings_can_exclude_a_tracked_directory() {
    let project = Project::new("mkdir vendor");
    assert_excluded(&project, &[]);
    project
        .configure(Settings {
            exclude: vec!["vendor".into()],
            ..Settings::default()
        })
        .unwrap();
    assert_excluded(&project, &[("vendor", Configured)]);
}

#[test]
fn structured_edit_in_an_excluded_directory_is_tracked() {
    let project = Project::new(IGNORED_DIRECTORIES);
    let actor = create_agent("a");
    project.scan().unwrap();
    project.write_file(&actor, "data/1", "edited");
    project.run_command(&actor, "touch .cache/new; echo again > data/1");
    let response = project.rollback(&actor).unwrap();
    assert_eq!(list_paths(&response.changes), ["data/1"]);
    assert_eq!(response.not_undone[0].what, ".cache");
}

#[test]
fn git_tracked_file_in_an_excluded_directory_is_tracked() {
    for init_script in [
        "git init -q",
        "git init -q ..",
        "git init -q --separate-git-dir ../apart",
    ] {
        let mut project = Project::new(&format!(
            "{init_script}; printf '.cache\\ndata\\n' > .gitignore; mkdir -p .cache/own data
             echo 1 | tee .cache/own/a .cache/other data/README; (cd data; touch 1; dd if=/dev/null of=sparse bs=1048576 seek=5000)
             git add -f .cache/own/a data/README"
        ));
        project.run_shell("echo unstaged >> .cache/own/a");
        let reinstall = "mkdir -p .cache/own; echo 3 | tee .cache/own/a .cache/own/b";
        for [first_script, second_script] in [
            ["rm -r .cache", ":"],
            ["echo 2 | tee .cache/own/a data/README", ":"],
            ["rm -r .cache/own", reinstall],
            ["rm -r .cache", reinstall],
            [
                "git rm -rqf --cached .cache; echo 2 > .cache/own/a",
                reinstall,
            ],
        ] {
            let actor = create_agent("a");
            let changes = project.run_command(&actor, first_script).changes;
            assert!(
                list_paths(&changes).contains(&".cache/own/a"),
                "{init_script}; {first_script}"
            );
            project.run_command(&actor, second_script);
            project.rollback(&actor).unwrap();
            assert_eq!(
                project.run_shell("cat .cache/own/a data/README"),
                "1\nunstaged\n1\n"
            );
            project.reopen();
        }
        let branch = project.create_branch(&create_agent("b"));
        let branch_directory = project.get_directory(Some(&branch)).unwrap();
        assert_eq!(
            run_shell(&branch_directory, "ls data; ls .cache/own"),
            "README\na\n"
        );
    }
}

#[test]
fn ignore_rules_of_an_enclosing_repository_apply() {
    let project =
        Project::new("git init -q ..; echo .cache > ../.gitignore; mkdir .cache; git init -q lib");
    assert_excluded(&project, &[(".cache", Cache)]);
    wait_for_newer_timestamps();
    project.run_shell(
        "mkdir -p ../.git/info; echo .turbo > ../.git/info/exclude; mkdir .turbo lib/.turbo",
    );
    assert_excluded(&project, &[(".cache", Cache), (".turbo", Cache)]);
}

#[test]
fn enclosing_repository_that_ignores_the_project_is_disregarded() {
    let project = Project::new("git init -q ..; echo .cache > ../.gitignore; mkdir .cache");
    assert_excluded(&project, &[(".cache", Cache)]);
    wait_for_newer_timestamps();
    project.run_shell("echo '*' > ../.gitignore");
    assert_excluded(&project, &[]);
}

#[test]
fn info_exclude_applies_through_a_git_file() {
    let linked_worktree = "git init -q ../main; cd ../main; git commit -q --allow-empty -m one; git worktree add -q ../root";
    let submodule = "git init -q ..; mkdir ../.git/modules; git init -q --separate-git-dir ../.git/modules/root";
    for init_script in [linked_worktree, submodule] {
        let project = Project::new(&format!(
            "({init_script}); mkdir .turbo; cd $(git rev-parse --git-common-dir); mkdir -p info; echo .turbo > info/exclude"
        ));
        assert_excluded(&project, &[(".turbo", Cache)]);
    }
}

const LARGE_NESTED_DIRECTORY: &str = "echo data > .gitignore; mkdir -p .cache in/data; echo 1 > .cache/a; cd in/data; touch 1; dd if=/dev/null of=sparse bs=1048576 seek=5000";

#[test]
fn changed_ignore_rules_apply_from_the_next_command() {
    let project = Project::new(LARGE_NESTED_DIRECTORY);
    let actor = create_agent("a");
    let response = project.run_command(&actor, "echo .cache > .gitignore; echo 2 > .cache/a");
    assert_eq!(list_paths(&response.changes), [".cache/a", ".gitignore"]);
    // `data` becomes tracked, with its existing files as the baseline.
    let response = project.run_command(&actor, "echo 1 > in/data/1");
    assert_eq!(list_paths(&response.changes), ["in/data/1"]);
    project.rollback(&actor).unwrap();
    assert_eq!(project.read_text(".cache/a"), "1\n");
    assert_eq!(
        project
            .run_shell("cat in/data/1; ls in/data | wc -l")
            .trim(),
        "2"
    );
}

#[test]
fn rollback_keeps_a_moved_excluded_directory() {
    let project = Project::new(LARGE_NESTED_DIRECTORY);
    let actor = create_agent("a");
    project.run_command(&actor, "mv in/data moved");
    assert_eq!(project.rollback(&actor).unwrap().not_undone.len(), 2);
    assert_eq!(project.run_shell("ls moved | wc -l").trim(), "2");
}

#[test]
fn symlink_replaced_by_a_cache_is_restored_once_the_cache_is_gone() {
    let project = Project::new("echo .cache > .gitignore; ln -s elsewhere .cache");
    let actor = create_agent("a");
    let before = project.take_snapshot();
    let response = project.run_command(&actor, &format!("rm .cache; {CREATE_CACHE}; touch lock"));
    assert_eq!(list_paths(&response.changes), [".cache", "lock"]);
    let response = project.rollback(&actor).unwrap();
    assert_eq!(list_paths(&response.changes), ["lock"]);
    assert_eq!(response.not_undone[0].what, ".cache");
    project.run_shell("rm .cache/a; rmdir .cache");
    project.rollback(&actor).unwrap();
    assert_eq!(project.take_snapshot(), before);
}

#[test]
fn external_cache_in_place_of_a_deleted_symlink_conflicts() {
    let project = Project::new("echo .cache > .gitignore; ln -s elsewhere .cache");
    let actor = create_agent("a");
    project.run_command(&actor, "rm .cache");
    project.run_shell(CREATE_CACHE);
    project.scan().unwrap();
    assert_eq!(expect_conflicts(project.rollback(&actor))[0].path, ".cache");
}

#[test]
fn long_list_of_irreversible_effects_is_truncated_with_caches_last() {
    let project = Project::new("printf '.cache\\nz\\n' > .gitignore");
    let actor = create_agent("a");
    project.run_command(
        &actor,
        "mkdir -p z $(seq -f %g/.cache 104); cd z; touch 1; dd if=/dev/null of=sparse bs=1048576 seek=5000",
    );
    let skipped = project.rollback(&actor).unwrap().not_undone;
    assert_eq!(skipped[0].what, "z");
    assert_eq!(skipped[100].what, "and 5 more");
}

#[test]
fn rewrite_with_a_restored_mtime_is_detected() {
    let project = Project::new("echo 1 > a; touch -t 200001010000 a");
    let actor = create_agent("a");
    for value in 2..9 {
        let response = project.run_command(
            &actor,
            &format!("echo {value} > a; touch -t 200001010000 a"),
        );
        assert_eq!(list_paths(&response.changes), ["a"]);
    }
}

#[test]
fn rollback_keeps_directories_that_contain_untrackable_entries() {
    let project = Project::new("");
    let actor = create_agent("a");
    project.run_command(
        &actor,
        "mkdir run data; mkfifo run/pipe; touch run/pid data/a",
    );
    let huge_file = fs::File::create(project.root.join("data/huge")).unwrap();
    huge_file.set_len(3 << 30).unwrap();
    assert_eq!(
        list_paths(&project.rollback(&actor).unwrap().changes),
        ["data/a", "run/pid"]
    );
    assert_eq!(
        project.run_shell("ls -d */*; ls ../state/large"),
        "data/huge\nrun/pipe\n"
    );
}

#[test]
fn scene_list_reflects_the_disk() {
    let project = Project::new(
        "mkdir -p levels node_modules; echo node_modules > .gitignore; touch levels/b.scene node_modules/x.scene",
    );
    assert_eq!(
        project.list_scenes(None).unwrap(),
        [RelPath::new("levels/b.scene")]
    );
    project.run_shell("mv levels/b.scene a.scene; mkdir levels/more; touch levels/more/c.scene");
    assert_eq!(
        project.list_scenes(None).unwrap(),
        ["a.scene", "levels/more/c.scene"].map(RelPath::new)
    );
}

#[test]
fn replaced_project_directory_is_reopened() {
    let project = Project::new("echo 1 > a");
    project.scan().unwrap();
    run_shell(&project.home, "mv root old");
    assert_eq!(expect_error_code(project.scan()), Code::Io);
    run_shell(&project.home, "cp -R old root");
    project.write_file(&create_agent("a"), "a", "2");
    assert_eq!(project.run_shell("cat ../old/a a"), "1\n2");
}
