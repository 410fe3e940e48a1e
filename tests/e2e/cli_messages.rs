//! What the CLI prints: errors, hints, help and the reference pages.

use crate::harness::*;

#[test]
fn an_error_prints_its_code_location_and_hint() {
    let ara = Ara::start();
    let output = ara.device.run(&["do", "file.wirte"]);
    assert_eq!(output.status, 1);
    assert!(output.stderr.starts_with(
        "error[ARA1601]: unknown command `file.wirte`; did you mean `file.write`?\n  --> call #0\n  = fix: "
    ));
}

#[test]
fn a_usage_error_exits_with_status_2() {
    let home = Home::new();
    assert_eq!(home.run(&["do"]).status, 2);
    let usage = home.run(&["do", "--json"]);
    assert_eq!(usage.status, 2);
    assert_eq!(
        serde_json::from_str::<Value>(&usage.stdout).unwrap()["error"]["code"],
        "ARA1602"
    );
}

#[test]
fn why_explains_an_error_code() {
    let home = Home::new();
    assert_eq!(home.run_json(&["why", "ARA1603"])["title"], "missing scope");
}

#[test]
fn completions_prints_a_shell_script() {
    let home = Home::new();
    assert!(
        home.run_ok(&["completions", "zsh"])
            .starts_with("#compdef ara")
    );
}

#[test]
fn help_lists_command_signatures() {
    let home = Home::new();
    assert!(
        home.run_ok(&["do", "--help"])
            .contains("file.edit(path, old, new, all?)")
    );
}

#[test]
fn control_characters_from_an_agent_are_escaped() {
    let ara = Ara::start();
    let session = ara.begin_session("coder");
    let control_sequence = "\u{1b}]0;title\u{7}\u{9b}2J\u{202e}";
    let mut turn = session.build_turn(
        "file.write",
        json!({"path": "a.txt", "content": control_sequence}),
    );
    turn["why"] = control_sequence.into();
    ara.hub.api.call_ok("apply", turn);
    for args in [
        &["history"][..],
        &["diff"],
        &["session", "status", "--session", &session.id],
        &["audit"],
    ] {
        let stdout = run_command(
            ara.device
                .build_ara_command(args)
                .env("CLICOLOR_FORCE", "1"),
        )
        .expect_success();
        assert!(stdout.contains("title"), "{stdout:?}");
        assert!(
            !["\u{1b}]", "\u{7}", "\u{9b}", "\u{202e}"]
                .iter()
                .any(|raw| stdout.contains(raw)),
            "{stdout:?}"
        );
    }
}

#[test]
fn doctor_runs_every_check_and_leaves_no_project_behind() {
    let ara = Ara::start();
    let report = ara.device.run_json(&["doctor"]);
    assert_eq!(
        pluck_field(&report["checks"], "id"),
        [
            "sandbox", "service", "hub", "key", "clock", "worker", "login", "folder", "turn"
        ]
    );
    assert_eq!(
        pluck_field(&ara.device.run_json(&["project", "list"]), "name"),
        ["demo"]
    );
}

#[test]
fn doctor_reports_a_stopped_agent_with_a_hint() {
    let mut ara = Ara::start();
    ara.agent = None;
    let output = ara.device.run(&["doctor"]);
    assert_eq!(output.status, 1, "{}", output.stdout);
    assert!(output.stdout.contains("FAIL service"), "{}", output.stdout);
    assert!(
        output.stdout.contains("ara agent install"),
        "{}",
        output.stdout
    );
}

#[test]
fn the_reference_pages_are_up_to_date() {
    let home = Home::new();
    let reference_dir = std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("../docs/reference");
    home.run_ok(&["reference", "."]);
    for (page, (_, generated)) in read_tree(&home.project_dir) {
        let is_current = std::fs::read(reference_dir.join(&page)).unwrap_or_default() == generated;
        assert!(
            is_current,
            "{} is stale: run `cargo run -- reference docs/reference`",
            page.display()
        );
    }
}

#[test]
fn each_printed_hint_is_a_working_command() {
    let ara = Ara::start();
    let session = ara.begin_session_with(json!({"author": "human:owner"}));
    let run = |args: &[&str]| {
        ara.device
            .run(&[args, &["--session", &session.id]].concat())
    };
    let run_hint = |output: String| {
        let hint = output
            .split_once("ara ")
            .unwrap()
            .1
            .split(['`', '\n'])
            .next()
            .unwrap();
        ara.device.run_ok(&hint.split(' ').collect::<Vec<_>>())
    };
    let start_output = run(&[
        "do",
        "shell.run",
        "-p",
        "command=echo up; sleep 600",
        "-p",
        "background=true",
    ])
    .stderr;
    wait_until_eq(
        "the hinted command prints the output",
        || run_hint(start_output.clone()),
        "up\n",
    );

    let checkpoint_output = run(&["session", "checkpoint"]).expect_success();
    let branch_output = run(&["session", "branch"]).expect_success();
    let branch = branch_output.split_whitespace().last().unwrap().to_owned();
    run(&[
        "do",
        "file.write",
        "-p",
        "path=a.txt",
        "-p",
        "content=hi",
        "--branch",
        &branch,
    ])
    .expect_success();
    assert!(
        run(&["diff", "--branch", &branch])
            .expect_success()
            .contains("+hi")
    );
    assert!(
        run(&["session", "status"])
            .expect_success()
            .contains(&branch)
    );
    run_hint(branch_output);
    assert!(ara.get_path("a.txt").exists());
    assert!(ara.device.run_ok(&["history"]).contains(&session.id));
    run_hint(checkpoint_output);
    assert!(ara.read_tree().is_empty());
}

#[test]
fn undo_previews_its_transaction_and_explains_a_conflict() {
    let ara = Ara::start();
    let content: String = (0..100).map(|number| format!("line {number}\n")).collect();
    let response = ara.device.run_json(&[
        "do",
        "file.write",
        "-p",
        "path=a",
        "-p",
        &format!("content={content}"),
        "--why",
        "Count",
    ]);
    let plan = ara.device.run_ok(&["undo", "--dry-run"]);
    assert!(
        plan.contains(expect_str(&response["transaction"])),
        "{plan}"
    );
    assert!(plan.contains("Count"), "{plan}");
    ara.write_file("a", content.replace("line 70", "mine 70"));
    let stderr = ara.device.run(&["undo"]).stderr;
    assert!(stderr.contains("now       …\"mine 70"), "{stderr}");
    assert!(stderr.contains("if undone nothing"), "{stderr}");
}

#[test]
fn login_as_another_user_warns_about_the_devices_owner() {
    let ara = Ara::start();
    let output = ara.device.run(&[
        "login",
        "--token",
        &ara.hub.add_user("colleague", "member").token,
    ]);
    assert!(
        output.stderr.contains("belongs to owner"),
        "{}",
        output.stderr
    );
}

#[cfg(target_os = "linux")]
#[test]
fn a_failed_write_to_stdout_exits_with_an_error() {
    let hub = Hub::start(&[]);
    for args in [
        &["audit", "--export"][..],
        &["token", "create"],
        &["user", "list", "--json"],
    ] {
        let output = run_command(
            hub.home
                .build_ara_command(args)
                .stdout(std::fs::File::create("/dev/full").unwrap()),
        );
        assert_eq!(output.status, 1, "{args:?}: {}", output.stderr);
        assert!(
            output.stderr.contains("ARA1002"),
            "{args:?}: {}",
            output.stderr
        );
    }
}
