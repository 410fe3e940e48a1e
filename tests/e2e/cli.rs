//! The CLI: arguments, paths, authors and command execution.

use rustix::process::Signal;

use crate::harness::*;

#[test]
fn do_forwards_the_output_and_exit_status_of_a_command() {
    let ara = Ara::start();
    let output = ara.device.run(&[
        "do",
        "shell.run",
        "-p",
        "command=echo out; echo err >&2; exit 7",
    ]);
    assert_eq!(output.status, 7);
    assert_eq!(output.stdout, "out\n");
    assert_eq!(output.stderr, "err\n");
    let expected: String = (1..=300_000).map(|number| format!("{number}\n")).collect();
    let stdout = ara
        .device
        .run_ok(&["do", "shell.run", "-p", "command=seq 300000"]);
    assert!(
        stdout == expected,
        "got {} bytes, expected {}",
        stdout.len(),
        expected.len()
    );
    assert_eq!(
        ara.device
            .run(&[
                "do",
                "shell.run",
                "-p",
                "command=sleep 600",
                "-p",
                "timeout=0.1"
            ])
            .status,
        124
    );
    assert_eq!(
        ara.device
            .run_error(&[
                "do",
                "shell.run",
                "-p",
                "command=true",
                "-p",
                "background=true"
            ])
            .code,
        Code::BadArguments
    );
    wait_until_eq(
        "no session is live",
        || ara.device.run_json(&["session", "list"]),
        json!([]),
    );
}

#[test]
fn ctrl_c_interrupts_a_command_whose_output_is_streaming() {
    let ara = Ara::start();
    let session = ara.begin_session_with(json!({"author": "human:owner"}));
    for session_args in [&[][..], &["--session", &session.id]] {
        let mut client = ara.device.spawn(
            &[
                &["do", "shell.run", "-p", "command=echo started; sleep 600"],
                session_args,
            ]
            .concat(),
        );
        assert_eq!(client.read_line(), "started\n");
        client.send_signal(Signal::INT);
        assert_eq!(client.wait().code(), Some(130));
    }
    wait_until(
        "the process is interrupted",
        || session.query("process.list", json!({})).unwrap()["processes"].clone(),
        |list| pluck_field(list, "status") == ["interrupted"],
    );
    wait_until(
        "the turn is interrupted",
        || session.get_status()["turns"].clone(),
        |list| pluck_field(list, "state") == ["interrupted"],
    );
}

#[test]
fn author_precedence_is_flag_variable_agent_shell_user() {
    let ara = Ara::start();
    let resolve_author = |args: &[&str], env: &[(&str, &str)]| {
        let output = run_command(
            ara.device
                .build_ara_command(&["session", "begin", "--json"])
                .args(args)
                .envs(env.iter().copied()),
        );
        let response: Value = serde_json::from_str(&output.stdout).unwrap();
        expect_str(response.get("author").unwrap_or(&response["error"]["code"])).to_owned()
    };
    let variable = ("ARA_AUTHOR", "agent:from-variable");
    let shell = ("CLAUDE_CODE_CHILD_SESSION", "1");
    assert_eq!(
        resolve_author(&["--author", "agent:from-flag"], &[variable, shell]),
        "agent:from-flag"
    );
    assert_eq!(
        resolve_author(&[], &[variable, shell]),
        "agent:from-variable"
    );
    assert_eq!(resolve_author(&[], &[shell]), "agent:claude-code");
    assert_eq!(resolve_author(&["-p", "client=named"], &[]), "agent:named");
    assert_eq!(resolve_author(&[], &[]), "human:owner");
    assert_eq!(
        resolve_author(&["--author", "human:owner"], &[shell]),
        "ARA1802"
    );
}

#[test]
fn parameters_are_parsed_according_to_the_schema() {
    let ara = Ara::start();
    ara.device.run_ok(&[
        "do",
        "file.write",
        "-p",
        "path=-a é.txt",
        "-p",
        "content=42",
    ]);
    assert_eq!(
        ara.device.run_ok(&[
            "query",
            "file.read",
            "-p",
            "path=-a é.txt",
            "-p",
            "limit=1.0"
        ]),
        "4"
    );
    assert_eq!(
        ara.device.run_ok(&[
            "do",
            "shell.run",
            "-p",
            "command=echo $N",
            "-p",
            "env.N=7",
            "-p",
            "writes="
        ]),
        "7\n"
    );
    assert_eq!(
        ara.device
            .run_error(&["query", "file.read", "-p", "path=a", "-p", "limit=many"])
            .location
            .unwrap()
            .to_string(),
        "args.limit"
    );
}

#[test]
fn an_arguments_file_may_have_a_byte_order_mark_and_crlf() {
    let ara = Ara::start();
    let file = ara.device.root_dir.join("args.json");
    std::fs::write(
        &file,
        "\u{feff}\r\n{\r\n  \"path\": \"b.txt\",\r\n  \"content\": \"b\"\r\n}\r\n\r\n",
    )
    .unwrap();
    ara.device.run_ok(&[
        "do",
        "file.write",
        "--args",
        &format!("@{}", file.display()),
    ]);
    assert_eq!(ara.read_file("b.txt"), "b");
}

#[test]
fn outside_a_project_a_command_needs_a_project_or_session() {
    let ara = Ara::start();
    let run_outside_project = |args: &[&str]| {
        run_command(
            ara.device
                .build_ara_command(args)
                .current_dir(&ara.device.user_dir),
        )
    };
    let write_args = ["do", "file.write", "-p", "path=a.txt", "-p", "content=a"];
    assert!(run_outside_project(&write_args).stderr.contains("ARA1901"));
    assert!(ara.read_tree().is_empty());
    run_outside_project(&[&write_args[..], &["--project", "demo"]].concat()).expect_success();

    let session = ara.begin_session_with(json!({"client": "runner", "scopes": ["run"]}));
    let turn = session.build_turn("shell.run", json!({"command": "sleep 0.3; cat a.txt"}));
    assert_eq!(
        run_outside_project(&["apply", "--args", &turn.to_string()]).expect_success(),
        "a"
    );
}

#[test]
fn paths_may_contain_spaces_accents_and_a_leading_dash() {
    let mut home = Home::new();
    home.project_dir = home.root_dir.join("-mon prójet");
    home.user_dir = home.root_dir.join("-josé m");
    std::fs::create_dir(&home.project_dir).unwrap();
    std::fs::create_dir(&home.user_dir).unwrap();
    std::fs::write(
        home.project_dir.join("-é args.json"),
        r#"{"path": "-dé j/-à b.scene"}"#,
    )
    .unwrap();
    let before = read_tree(&home.project_dir);
    assert_eq!(
        home.run_json(&["up", "--detach", "--listen", "127.0.0.1:0"])["project"],
        "-mon prójet"
    );

    home.run_ok(&[
        "do",
        "scene.create",
        "--args",
        "@-é args.json",
        "--project=-mon prójet",
    ]);
    home.run_ok(&[
        "do",
        "shell.run",
        "-p",
        "command=cp ./*.scene ./-çopy",
        "-p",
        "cwd=-dé j",
        "-p",
        "writes=-dé j",
    ]);
    assert_eq!(
        home.run_json(&["history", "--path=-dé j/-çopy"])["transactions"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
    assert!(
        home.run_ok(&["diff", "--patch", "--", "-dé j"])
            .starts_with("diff --git a/-dé j/-çopy b/-dé j/-çopy\n")
    );
    assert!(
        home.run_ok(&[
            "query",
            "file.search",
            "-p",
            "pattern=entities",
            "-p",
            "glob=-dé j/*"
        ])
        .contains("-à b.scene")
    );
    home.run_ok(&["undo", "--undo-unsure=-dé j/-çopy"]);
    home.run_ok(&["undo"]);
    assert_eq!(read_tree(&home.project_dir), before);

    home.run_ok(&[
        "mcp",
        "install",
        "claude-code",
        "--write",
        "--project=-mon prójet",
    ]);
    let settings: Value =
        serde_json::from_slice(&std::fs::read(home.project_dir.join(".mcp.json")).unwrap())
            .unwrap();
    let args = settings["mcpServers"]["ara"]["args"]
        .as_array()
        .unwrap()
        .iter()
        .map(expect_str);
    home.run_ok(&args.chain(["--help"]).collect::<Vec<_>>());
}

#[test]
fn a_path_argument_is_resolved_from_the_working_directory() {
    let ara = Ara::start();
    ara.write_file("src/gone.txt", "old\n");
    let session = ara.begin_session("agent");
    for path in ["src/a.txt", "top.txt"] {
        session
            .apply("file.write", json!({"path": path, "content": "new\n"}))
            .unwrap();
    }
    session
        .apply("file.delete", json!({"path": "src/gone.txt"}))
        .unwrap();
    std::os::unix::fs::symlink(ara.get_path("src"), ara.device.root_dir.join("link")).unwrap();
    let run_in_src = |args: &[&str]| {
        let output = run_command(
            ara.device
                .build_ara_command(args)
                .args(["--session", &session.id, "--json"])
                .current_dir(ara.get_path("src")),
        );
        serde_json::from_str::<Value>(&output.expect_success()).unwrap()
    };
    let symlinked_path = ara.device.root_dir.join("link/gone.txt");
    for (path_arg, expected_paths) in [
        ("a.txt", &["src/a.txt"][..]),
        (symlinked_path.to_str().unwrap(), &["src/gone.txt"]),
        ("../top.txt", &["top.txt"]),
        (".", &["src/a.txt", "src/gone.txt"]),
        ("..", &["src/a.txt", "src/gone.txt", "top.txt"]),
    ] {
        assert_eq!(
            pluck_field(&run_in_src(&["diff", path_arg])["changes"], "path"),
            expected_paths,
            "{path_arg}"
        );
        assert_eq!(
            pluck_field(
                &run_in_src(&["history", "--path", path_arg])["transactions"],
                "id"
            )
            .len(),
            expected_paths.len()
        );
    }
}

#[test]
fn a_home_does_not_fall_back_to_a_database_that_it_stopped_using() {
    let mut hub = Hub::start_on_sqlite();
    hub.process = None;
    let other_database = format!(
        "sqlite:{}",
        hub.home.root_dir.join("elsewhere.db").display()
    );
    hub.home
        .spawn(&["server", "--listen", "0", "--database", &other_database])
        .read_line();
    let error = hub.home.run_error(&["server", "backup", "stale.jsonl"]);
    assert_eq!(error.code, Code::BadSettings);
    hub.home.run_ok(&[
        "server",
        "backup",
        "fresh.jsonl",
        "--database",
        &other_database,
    ]);

    let hint = error.hint.to_string();
    let default_database = hint.split(' ').next_back().unwrap();
    hub.home
        .spawn(&["server", "--listen", "0", "--database", default_database])
        .read_line();
    hub.home.run_ok(&["server", "backup", "own.jsonl"]);
}

#[test]
fn token_create_rejects_options_that_it_cannot_honor() {
    let hub = Hub::start(&[]);
    for option in ["--project=demo", "--author=agent:ci"] {
        assert_eq!(
            hub.home.run_error(&["token", "create", option]).code,
            Code::BadArguments
        );
    }
    assert_eq!(
        hub.home
            .run(&["token", "create", "--expires-in", "7"])
            .status,
        2
    );
    assert_eq!(
        pluck_field(&hub.home.run_json(&["token", "list"]), "id").len(),
        1
    );
}

#[test]
fn worker_trust_rejects_a_file_that_is_not_a_worker_or_manifest() {
    let hub = Hub::start(&[]);
    std::fs::write(hub.home.project_dir.join("release.tar.gz"), "not a program").unwrap();
    assert_eq!(
        hub.home
            .run_error(&["worker", "trust", "release.tar.gz"])
            .code,
        Code::BadArguments
    );
    assert_eq!(
        hub.home
            .run_error(&["worker", "trust", "manifest.jsn"])
            .code,
        Code::NoSuchFile
    );
}

#[test]
fn common_shorthand_forms_are_accepted() {
    let ara = Ara::start();
    let session = ara.begin_session_with(json!({"author": "human:owner"}));
    let run = |args: &[&str]| {
        ara.device
            .run(&[&["--session", &session.id], args].concat())
    };
    run(&[
        "do",
        "shell.run",
        "--",
        "sh",
        "-c",
        "echo \"$0\" > 'a b.txt'",
        "$HOME; *",
    ])
    .expect_success();
    assert_eq!(ara.read_file("a b.txt"), "$HOME; *\n");
    let transaction = ara.device.run_json(&["log"])["transactions"][0]["id"].take();
    for id in [&session.id, expect_str(&transaction)] {
        assert!(ara.device.run_ok(&["diff", id]).contains("+$HOME"));
        let stat_output = ara.device.run_ok(&["diff", id, "--stat"]);
        assert!(stat_output.contains("a b.txt"), "{stat_output}");
        assert!(!stat_output.contains("$HOME"), "{stat_output}");
    }
    run(&[
        "do",
        "process.kill",
        "-p",
        &format!(
            "process={}",
            expect_str(&session.start_process("sleep 600"))
        ),
    ])
    .expect_success();
    ara.device.run_ok(&[
        "session",
        "rollback",
        &session.id,
        "--undo-unsure",
        "a b.txt",
    ]);
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_backup_does_not_overwrite_an_existing_file() {
    let hub = Hub::start(&[]);
    let key = hub.home.ara_dir.join("hub/key");
    assert_eq!(
        hub.home
            .run_error(&["server", "backup", key.to_str().unwrap()])
            .code,
        Code::AlreadyExists
    );
}

#[test]
fn an_offline_undo_acts_as_the_devices_owner() {
    let mut ara = Ara::start();
    ara.device.set_env("USER", "another-name");
    ara.device
        .run_ok(&["do", "file.write", "-p", "path=a", "-p", "content="]);
    ara.device.run_ok(&["undo", "--offline"]);
    assert!(ara.read_tree().is_empty());
}
