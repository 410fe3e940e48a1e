//! `ara rollback`, and which session it selects.

use crate::harness::*;

#[test]
fn rollback_selects_the_latest_agent_session_that_made_changes() {
    let ara = Ara::start();
    ara.begin_session("earlier").write_file("earlier.txt", "x");
    let latest = ara.begin_session("latest");
    latest.write_file("latest.txt", "x");
    ara.begin_session("reader").read_file("latest.txt");
    ara.device.run_ok(&[
        "do",
        "file.write",
        "-p",
        "path=person.txt",
        "-p",
        "content=x",
    ]);

    let stdout = ara.device.run_ok(&["rollback"]);

    assert!(stdout.contains(latest.id.as_str()), "{stdout}");
    assert!(!ara.get_path("latest.txt").exists());
    assert!(ara.get_path("earlier.txt").exists());
    assert!(ara.get_path("person.txt").exists());
}

#[test]
fn repeated_rollback_does_not_continue_to_an_earlier_session() {
    let ara = Ara::start();
    ara.begin_session("earlier").write_file("earlier.txt", "x");
    ara.begin_session("latest").write_file("latest.txt", "x");
    ara.device.run_ok(&["rollback"]);

    let stdout = ara.device.run_ok(&["rollback"]);

    assert!(stdout.contains("already rolled back"), "{stdout}");
    assert!(ara.get_path("earlier.txt").exists());
}

#[test]
fn rollback_undoes_an_ended_session_with_and_without_the_hub() {
    for args in [&["rollback"][..], &["rollback", "--offline"]] {
        let ara = Ara::start();
        let session = ara.begin_session("coder");
        session.write_file("a.txt", "x");
        session.call_ok("session.end", json!({}));

        let result = ara.device.run_json(args);

        assert_eq!(result["session"], session.id.as_str());
        assert!(!ara.get_path("a.txt").exists());
    }
}

#[test]
fn session_option_overrides_the_default() {
    let ara = Ara::start();
    let earlier = ara.begin_session("earlier");
    earlier.write_file("earlier.txt", "x");
    ara.begin_session("latest").write_file("latest.txt", "x");

    ara.device
        .run_ok(&["rollback", "--session", earlier.id.as_str()]);

    assert!(!ara.get_path("earlier.txt").exists());
    assert!(ara.get_path("latest.txt").exists());
}

#[test]
fn rollback_without_an_agent_session_is_an_error() {
    let ara = Ara::start();
    ara.device.run_ok(&[
        "do",
        "file.write",
        "-p",
        "path=person.txt",
        "-p",
        "content=x",
    ]);
    assert_eq!(
        ara.device.run_error(&["rollback"]).code,
        Code::NothingToUndo
    );
}

#[test]
fn long_list_of_changes_has_one_line_per_directory() {
    let ara = Ara::start();
    let build_write = |index| json!({"cmd": "file.write", "args": {"path": format!("dist/{index}.js"), "content": ""}});
    let commands: Vec<_> = (0..50).map(build_write).collect();
    ara.begin_session("coder")
        .call_ok("apply", json!({"commands": commands, "why": "Build"}));

    let stdout = ara.device.run_ok(&["rollback"]);

    assert!(stdout.contains("dist/ (50 paths)"), "{stdout}");
    assert_eq!(stdout.lines().count(), 3, "{stdout}");
}

#[cfg(target_os = "linux")]
#[test]
fn rollback_selects_a_later_session_in_the_cloud() {
    let ara = Ara::start();
    let _host = ara.start_pool_host(&[]);
    ara.begin_session("local").write_file("local.txt", "x");
    let cloud = ara.begin_session_with(json!({"client": "remote", "target": "cloud"}));
    cloud.write_file("cloud.txt", "x");

    let result = ara.device.run_json(&["rollback"]);

    assert_eq!(result["session"], cloud.id.as_str());
    assert_eq!(pluck_field(&result["changes"], "path"), ["cloud.txt"]);
    assert!(ara.get_path("local.txt").exists());
}
