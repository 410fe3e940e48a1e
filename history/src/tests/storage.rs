//! Pruning, disk space limits, and a damaged or unavailable store.

use std::time::Duration;

use ara_proto::command::history::List;
use ara_proto::{Code, SessionId};

use super::harness::*;
use crate::Settings;

fn get_history_size(project: &Project) -> u64 {
    project
        .get_timeline(&SessionId::random(), None)
        .unwrap()
        .history_bytes
}

fn set_retention(project: &Project, retention: Duration) {
    project
        .configure(Settings {
            retention,
            ..Settings::default()
        })
        .unwrap();
}

fn build_small_quota() -> Settings {
    Settings {
        quota_bytes: 1_000_000,
        ..Settings::default()
    }
}

#[test]
fn pruning_removes_only_ended_sessions() {
    let project = Project::new("");
    let [ended, live] = ["ended", "live"].map(create_agent);
    for actor in [&ended, &live] {
        project.admit_session(&actor.session, 0).unwrap();
    }
    project.run_command(
        &ended,
        "head -c 9000000 /dev/urandom > large; head -c 900000 /dev/urandom > small",
    );
    project.run_command(&ended, "rm large; echo kept > small");
    project.write_file(&live, "small", "new");
    project.write_file(&create_agent("later"), "other", "x");
    set_retention(&project, Duration::ZERO);
    project.write_file(&live, "a", "1");
    assert!(get_history_size(&project) > 9_900_000);

    project.end_session(&ended.session).unwrap();
    set_retention(&project, Duration::from_nanos(1));
    assert_eq!(project.write_file(&live, "a", "2").revision, 6);
    assert!(get_history_size(&project) < 500_000);
    assert_eq!(
        project
            .list_transactions(&List::default())
            .unwrap()
            .transactions
            .len(),
        4
    );
    project.rollback(&live).unwrap();
    assert_eq!(project.read_text("small"), "kept\n");
}

#[test]
fn branch_is_pruned_only_after_its_session_ends_and_retention_expires() {
    let project = Project::new("echo 1 > a");
    let actor = create_agent("a");
    project.admit_session(&actor.session, 0).unwrap();
    let branch = project.create_branch(&actor);
    project.run_in_branch(&actor, &branch, "echo 2 > a");
    let prune_and_check_branch = |retention| {
        set_retention(&project, retention);
        project.write_file(&create_agent("b"), "b", &format!("{retention:?}"));
        project.check_branch(&actor.session, &branch)
    };
    prune_and_check_branch(Duration::ZERO).unwrap();
    project.end_session(&actor.session).unwrap();
    prune_and_check_branch(Duration::from_secs(3600)).unwrap();
    assert_eq!(
        expect_error_code(prune_and_check_branch(Duration::from_nanos(1))),
        Code::NoSuchBranch
    );
}

#[test]
fn lack_of_space_rejects_growing_turns_but_not_undo() {
    for settings in [
        build_small_quota(),
        Settings {
            min_free_bytes: u64::MAX,
            ..Settings::default()
        },
    ] {
        let project = Project::new("");
        let actor = create_agent("a");
        project.admit_session(&actor.session, 0).unwrap();
        project.run_command(&actor, "head -c 2000000 /dev/urandom > a");
        project.configure(settings).unwrap();
        let mut turn = project.start_command(&actor);
        project.run_shell("echo new > b");
        turn.end_command().unwrap();
        assert_eq!(expect_error_code(try_commit(turn)), Code::DiskLow);
        project.rollback(&actor).unwrap();
        assert_eq!(project.take_snapshot(), Snapshot::new());
    }
}

#[test]
fn scan_stops_at_the_quota_and_completes_with_a_larger_one() {
    let mut project = Project::new("head -c 3000000 /dev/urandom > a");
    project.configure(build_small_quota()).unwrap();
    assert_eq!(expect_error_code(project.scan()), Code::DiskLow);
    project.reopen();
    project.scan().unwrap();
    assert_eq!(project.get_scan_progress().files, 1);
}

#[test]
fn opening_deletes_temporary_blobs() {
    let mut project = Project::new("");
    project.run_shell("touch ../state/large/.tmpleft");
    project.reopen();
    assert_eq!(project.run_shell("ls -A ../state/large"), "");
}

#[test]
fn rollback_with_a_missing_blob_changes_nothing() {
    let project = Project::new("echo 1 > a; head -c 20000000 /dev/zero > large");
    let actor = create_agent("a");
    project.run_command(&actor, "echo 2 > a; echo 2 > large");
    project.run_shell("rm ../state/large/*");
    assert_eq!(
        expect_error_code(project.rollback(&actor)),
        Code::HistoryDamaged
    );
    assert_eq!(project.run_shell("ls -A; cat a large"), "a\nlarge\n2\n2\n");
}

#[test]
fn history_cannot_be_opened_twice() {
    assert_eq!(
        expect_error_code(Project::new("").open_history()),
        Code::AlreadyRunning
    );
}

#[test]
fn newer_journal_format_is_rejected() {
    let mut project = Project::new("");
    project.execute_sql("PRAGMA user_version = 1000", []);
    project.close();
    assert_eq!(expect_error_code(project.open_history()), Code::NewerFormat);
}
