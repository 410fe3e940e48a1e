//! Commands, tasks and setup scripts behave as in the owner's bash.

use crate::harness::*;

/// Prints `a b` in bash, and `{a,b}` in dash.
const BASH_ONLY_SCRIPT: &str = "echo {a,b}";

#[test]
fn bash_syntax_works_at_each_sandbox_level() {
    for ara in Ara::start_at_each_sandbox_level() {
        ara.write_file("activate", "name=sourced\n");
        let session = ara.begin_session("coder");
        for (command, expected) in [
            ("mkdir -p src/{a,b} && ls src", "a\nb\n"),
            ("{ echo out; echo err >&2; } &> log; cat log", "out\nerr\n"),
            (r"echo -e 'a\tb'; echo 'a\tb'", "a\tb\na\\tb\n"),
            ("for i in {1..3}; do echo -n $i; done", "123"),
            ("if [[ -f activate ]]; then echo found; fi", "found\n"),
            ("source ./activate; echo $name", "sourced\n"),
            ("set -o pipefail; false | true; echo $?", "1\n"),
            ("cat <(echo a) <(echo b)", "a\nb\n"),
            ("echo a | tee >(cat) >/dev/null | cat", "a\n"),
            ("cat <<< text", "text\n"),
            ("items=(x y); echo ${items[1]}", "y\n"),
        ] {
            assert_eq!(session.run_shell_ok(command), expected, "{command}");
        }
    }
}

#[test]
fn tasks_and_setup_scripts_run_in_bash() {
    let ara = Ara::start();
    ara.write_file(
        "ara.toml",
        format!("[tasks.print]\ncommand = '{BASH_ONLY_SCRIPT}; cat log'\n"),
    );
    let script = format!("{BASH_ONLY_SCRIPT} > log");
    ara.hub.api.call_ok(
        "project.setup",
        json!({"project": "demo", "script": script}),
    );
    let response = ara
        .begin_session("coder")
        .apply("task.run", json!({"name": "print"}))
        .unwrap();
    assert_eq!(response["results"][0]["stdout"], "a b\na b\n");
}

#[test]
fn a_bash_in_the_project_is_not_the_shell() {
    let mut ara = Ara::start();
    ara.run_script("mkdir bin; printf '#!/bin/sh\necho replaced\n' > bin/bash; chmod +x bin/bash");
    let inherited_path = std::env::var("PATH").unwrap();
    let search_path = format!("{}:{inherited_path}", ara.get_path("bin").display());
    ara.device.set_env("PATH", search_path);
    ara.start_agent();
    assert_eq!(
        ara.begin_session("coder").run_shell_ok(BASH_ONLY_SCRIPT),
        "a b\n"
    );
}

#[test]
fn stdin_is_the_null_device_unless_there_is_input() {
    let script = "if [[ -p /dev/stdin ]]; then echo pipe; elif [[ -c /dev/stdin ]]; then echo device; fi; cat";
    for ara in Ara::start_at_each_sandbox_level() {
        let session = ara.begin_session("coder");
        assert_eq!(session.run_shell_ok(script), "device\n");
        for input in ["", "text"] {
            let result = session.run_shell_with(json!({"command": script, "stdin": input}));
            assert_eq!(result["stdout"], format!("pipe\n{input}"));
        }
        session.wait_for_output(&session.start_process(script), "pipe\n");
    }
}
