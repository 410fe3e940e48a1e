//! Scheduling sessions on pool hosts, and recovery from the loss of a host.

use ara_proto::method::work::ApplyResponse;
use base64::prelude::{BASE64_STANDARD, Engine};

use crate::harness::*;

/// Asserts that the Hub stores at least one bundle chunk, and that each is an age ciphertext.
#[track_caller]
fn assert_bundles_are_encrypted(hub: &Hub) {
    let chunks = hub.query_column(
        "SELECT sealed FROM bundle_logs UNION ALL SELECT sealed FROM bundle_contents",
    );
    assert!(!chunks.is_empty());
    for chunk in chunks {
        let ciphertext = BASE64_STANDARD.decode(chunk).unwrap();
        assert!(ciphertext.starts_with(b"age-encryption.org/v1\n"));
    }
}

fn get_machine(ara: &Ara, session: &Session) -> Value {
    let id = session.get_status()["machine"]["id"].take();
    let machines = ara.hub.api.call_ok("machine.list", json!({}));
    machines
        .as_array()
        .unwrap()
        .iter()
        .find(|machine| machine["id"] == id)
        .unwrap()
        .clone()
}

#[test]
fn a_member_cannot_invite_a_pool_host() {
    let ara = Ara::start();
    assert_eq!(
        expect_error_code(
            ara.hub
                .add_user("member", "member")
                .call("device.invite", json!({"pool": true}))
        ),
        Code::Forbidden
    );
}

#[test]
fn a_device_without_a_pool_invitation_cannot_run_as_a_pool_host() {
    let ara = Ara::start();
    let error = ara
        .hub
        .enroll_device(&ara.hub.url, "desktop")
        .run_error(&["agent", "run", "--pool"]);
    assert_eq!(error.code, Code::Forbidden, "{error}");
    assert!(error.hint.to_string().contains("--pool"), "{error}");
}

#[test]
fn a_pool_host_requires_namespaces() {
    let ara = Ara::start();
    let mut host = PoolHost::enroll(&ara.hub, &ara.hub.url, None);
    host.home.set_env("ARA_NAMESPACES", "off");
    assert_eq!(
        host.home.run_error(&["agent", "run", "--pool"]).code,
        Code::SandboxUnavailable
    );
}

#[test]
fn a_cloud_session_without_capacity_fails_without_running_on_the_device() {
    let ara = Ara::start_with_hub(Hub::start(&["--capacity-timeout", "1s"]));
    let session =
        ara.begin_session_with(json!({"client": "early", "target": "cloud", "brief": true}));
    assert_eq!(
        expect_error_code(session.apply("file.write", json!({"path": "a", "content": ""}))),
        Code::NoCapacity
    );
    assert_eq!(
        expect_error_code(
            ara.begin_session("home")
                .call("session.move", json!({"target": "cloud"}))
        ),
        Code::NoCapacity
    );
    assert!(ara.read_tree().is_empty());
}

#[test]
fn a_cloud_session_waits_for_a_free_sandbox() {
    let ara = Ara::start_with_hub(Hub::start(&["--capacity-timeout", "10m"]));
    let _host = ara.start_pool_host(&["--sandboxes", "1"]);
    let first = ara.begin_cloud_session("first");
    std::thread::scope(|scope| {
        let second = scope.spawn(|| ara.begin_cloud_session("second"));
        wait_until(
            "the session is listed as waiting",
            || ara.device.run_ok(&["session", "list"]),
            |stdout| stdout.contains("waiting for a free cloud sandbox"),
        );
        first.call_ok("session.end", json!({}));
        let second = second.join().unwrap();
        assert_eq!(second.run_shell_ok("echo in"), "in\n");
        wait_until_eq(
            "the metrics count the sandbox",
            || ["sandboxes_offered", "sandboxes_in_use"].map(|name| ara.hub.get_metric(name)),
            [Some(1); 2],
        );
        second.call_ok("session.end", json!({}));
    });
}

#[test]
fn a_cloud_run_prints_how_to_move_its_changes_to_the_device() {
    let ara = Ara::start();
    let _host = ara.start_pool_host(&["--sandboxes", "1"]);
    let _model = MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("file_write", json!({"path": "a", "content": "a"}))],
    );
    let stdout = ara.device.run_ok(&["run", "Write", "--target", "cloud"]);
    assert!(stdout.contains("Your directory is unchanged"), "{stdout}");
    assert!(stdout.contains("-p target=laptop"), "{stdout}");
}

#[test]
fn a_warm_sandbox_keeps_its_caches_but_not_the_previous_sessions_files() {
    let ara = Ara::start();
    ara.write_file(".gitignore", "node_modules\n");
    ara.write_file("a.txt", "old");
    ara.hub.api.call_ok(
        "project.setup",
        json!({"script": "mkdir -p node_modules; echo ran >>node_modules/log"}),
    );
    let hosts = [ara.start_pool_host(&[]), ara.start_pool_host(&[])];
    let list_workers = || {
        hosts
            .each_ref()
            .map(|host| host.run_json(&["status"])["pids"]["workers"].take())
    };

    let first = ara.begin_cloud_session("first");
    let concurrent = ara.begin_cloud_session("beside");
    assert_ne!(
        get_machine(&ara, &first)["target"],
        get_machine(&ara, &concurrent)["target"],
        "the less loaded host must be selected"
    );
    first.run_shell_ok("echo mine >left.txt; mkdir shut; touch shut/a; chmod 500 shut");
    let ended = first.call_ok("session.end", json!({}));
    let workers_before = list_workers();
    ara.write_file("a.txt", "new");

    let next = ara.begin_cloud_session("next");
    assert_eq!(
        next.run_shell_ok("cat node_modules/log a.txt; ls"),
        "ran\nnewa.txt\nnode_modules\n"
    );
    assert_eq!(next.get_status()["machine"]["id"], ended["machine"]["id"]);
    assert_eq!(list_workers(), workers_before);
    assert_eq!(
        next.query("history.list", json!({})).unwrap()["transactions"],
        json!([])
    );
}

#[test]
fn a_setup_script_reruns_if_its_output_was_removed_with_the_previous_session() {
    let ara = Ara::start();
    ara.hub
        .api
        .call_ok("project.setup", json!({"script": "echo made >generated"}));
    let _host = ara.start_pool_host(&[]);
    for _ in 0..2 {
        let session = ara.begin_cloud_session("tester");
        assert_eq!(session.run_shell_ok("cat generated"), "made\n");
        session.call_ok("session.end", json!({}));
    }
}

#[test]
fn a_session_continues_after_its_idle_sandbox_is_removed() {
    let ara = Ara::start_with_hub(Hub::start(&["--warm-for", "1s"]));
    let host = ara.start_pool_host(&["--sandboxes", "1"]);
    let session = ara.begin_cloud_session("tester");
    session.write_file("a.txt", "kept by the Hub");
    wait_until(
        "the sandbox's files are removed",
        || find_files_containing(&host.home.ara_dir.join("scratch"), "kept by the Hub"),
        Vec::is_empty,
    );
    assert_eq!(session.read_file("a.txt"), "kept by the Hub");
}

#[test]
fn acknowledged_work_survives_the_loss_of_a_host() {
    let ara = Ara::start();
    let mut first_host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("tester");
    let checkpoint = session
        .apply(
            "shell.run",
            json!({"command": "printf plain-%s marker >a.txt"}),
        )
        .unwrap()["checkpoint"]
        .take();
    assert_no_file_contains(&ara.hub.home.ara_dir, "plain-marker");
    assert_bundles_are_encrypted(&ara.hub);
    let checksum = session.run_shell_ok("head -c 9000000 /dev/urandom >large; cksum <large");
    let branch = session.call_ok("session.branch", json!({"why": "Test"}))["branch"].take();
    let mut branch_turn = session.build_turn("shell.run", json!({"command": "mv a.txt b.txt"}));
    branch_turn["branch"] = branch.clone();
    session.call_ok("apply", branch_turn);
    session.write_file("later.txt", "not in the branch");

    // The host is killed during this turn. The turn has no network access, so it is safe to retry.
    let lost_machine = get_machine(&ara, &session);
    let _second_host = ara.start_pool_host(&[]);
    let hang_on_first_host = format!(
        "case $PWD in '{}'*) sleep 600; esac",
        first_host.home.root_dir.display()
    );
    std::thread::scope(|scope| {
        let turn = scope
            .spawn(|| session.run_shell_ok(&format!("echo once >>count; {hang_on_first_host}")));
        wait_for_ok("the command starts", || {
            session.query("file.read", json!({"path": "count"}))
        });
        first_host.kill();
        turn.join().unwrap();
    });
    assert_ne!(
        get_machine(&ara, &session)["target"],
        lost_machine["target"]
    );
    assert_eq!(
        session.run_shell_ok("cat count; cksum <large"),
        format!("once\n{checksum}")
    );
    let listing = session
        .call_ok("query", json!({"query": "file.list", "branch": branch}))
        .to_string();
    assert!(listing.contains("b.txt"), "{listing}");
    assert!(!listing.contains("a.txt"), "{listing}");
    assert!(!listing.contains("later.txt"), "{listing}");
    session.call_ok("session.submit", json!({"branch": branch}));
    session.call_ok("session.rollback", json!({"to": checkpoint}));
    assert_eq!(session.run_shell_ok("ls"), "");
}

#[test]
fn a_networked_turn_on_a_partitioned_host_is_neither_stored_nor_retried() {
    let ara = Ara::start();
    let proxy = Proxy::start(&ara.hub.url);
    let mut first_host = PoolHost::enroll(&ara.hub, &proxy.url, None);
    first_host.start_agent(&[]);
    let session = ara.begin_session_with(json!({"author": "human:me", "target": "cloud"}));
    let _second_host = ara.start_pool_host(&[]);
    std::thread::scope(|scope| {
        let command =
            json!({"command": "touch started; until [ -e go ]; do sleep 0.1; done; touch late"});
        let turn = scope.spawn(|| session.apply("shell.run", command));
        let find_marker = || {
            read_tree(&first_host.home.ara_dir)
                .into_keys()
                .find(|path| path.ends_with("started"))
        };
        let marker_path = wait_for_some("the command starts", find_marker);
        proxy.set_rule(|_| ProxyAction::DropRequest);
        // This call completes the polls that were pending before requests began to be dropped.
        let _ = session.query("file.list", json!({}));
        assert_eq!(expect_error_code(turn.join().unwrap()), Code::Interrupted);
        std::fs::write(
            first_host
                .home
                .ara_dir
                .join(marker_path)
                .with_file_name("go"),
            "",
        )
        .unwrap();
    });
    proxy.set_rule(|_| ProxyAction::Forward);
    wait_until(
        "the host reconnects and removes the sandbox",
        || Vec::from_iter(read_tree(&first_host.home.ara_dir).into_keys()),
        |paths| !paths.iter().any(|path| path.ends_with("started")),
    );
    session.call_ok("session.end", json!({}));
    session.move_to("laptop");
    assert!(ara.read_tree().is_empty());
}

#[test]
fn an_idle_sandbox_is_evicted_for_a_waiting_session() {
    let ara = Ara::start_with_hub(Hub::start(&[
        "--warm-for",
        "96s",
        "--capacity-timeout",
        "2s",
    ]));
    let _host = ara.start_pool_host(&["--sandboxes", "1"]);
    let idle = ara.begin_cloud_session("idle");
    idle.write_file("a.txt", "a");
    let begin_params = json!({"client": "next", "project": "demo", "target": "cloud"});
    let next = wait_for_ok("a sandbox is free", || {
        ara.hub.api.call("session.begin", begin_params.clone())
    });
    ara.hub
        .api
        .call_ok("session.end", json!({"session": next["session"]}));
    assert_eq!(idle.read_file("a.txt"), "a");
}

#[test]
fn a_running_turn_is_reported_as_interrupted_when_its_host_is_lost() {
    let ara = Ara::start();
    let mut first_host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("coder");
    let _second_host = ara.start_pool_host(&[]);
    let mut turn = session.build_turn("shell.run", json!({"command": "sleep 600"}));
    turn["wait"] = 0.into();
    let checkpoint = ara.hub.api.call_ok("apply", turn)["checkpoint"].take();
    first_host.kill();
    assert_eq!(
        expect_error_code(session.query("turn.wait", json!({"checkpoint": checkpoint}))),
        Code::Interrupted
    );
    assert!(
        expect_str(
            &ara.hub
                .api
                .call_ok("audit.list", json!({"action": "apply.end"}))[0]["outcome"]
        )
        .starts_with("ARA2106")
    );
}

#[test]
fn a_session_and_its_secrets_go_to_a_host_whose_ceiling_allows_its_scopes() {
    let ara = Ara::start();
    ara.hub
        .api
        .call_ok("secret.set", json!({"name": "KEY", "value": "hidden"}));
    let restricted_host = ara.start_pool_host(&["--sandboxes", "4"]);
    let _unrestricted_host = ara.start_pool_host(&["--sandboxes", "1"]);
    restricted_host.run_json(&["agent", "ceiling", "read"]);
    let session = ara.begin_cloud_session("coder");
    session.run_shell_ok("true");
    let host = ara.hub.api.call_ok(
        "device.show",
        json!({"device": get_machine(&ara, &session)["target"]}),
    );
    assert_eq!(host["sandboxes"], 1);
    assert_eq!(host["secrets"], json!(["owner: demo/KEY"]));
}

#[test]
fn reviewing_a_finished_run_does_not_retain_its_sandbox() {
    let ara = Ara::start();
    let _host = ara.start_pool_host(&["--sandboxes", "1"]);
    MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("file_write", json!({"path": "a", "content": "a"}))],
    );
    let first_session =
        ara.device.run_json(&["run", "Write", "--target", "cloud"])["session"].take();
    ara.hub
        .api
        .call_ok("session.diff", json!({"session": first_session}));
    assert_eq!(
        ara.device.run_json(&["run", "Again", "--target", "cloud"])["state"],
        "done"
    );

    ara.hub
        .api
        .call_ok("session.end", json!({"session": first_session}));
    assert_eq!(
        expect_error_code(ara.hub.api.call(
            "session.move",
            json!({"session": first_session, "target": "cloud"})
        )),
        Code::NoSession
    );
}

#[test]
fn a_turn_survives_key_rotation_on_its_host() {
    let ara = Ara::start();
    let host = ara.start_pool_host(&[]);
    let session = ara.begin_cloud_session("agent");
    let args = json!({"command": "until [ -e go ]; do sleep 0.05; done; touch done"});
    let turn = session.call_ok(
        "apply",
        json!({"why": "Wait", "wait": 0, "commands": [{"cmd": "shell.run", "args": args}]}),
    );
    host.run_json(&["agent", "rotate-key"]);
    session
        .apply("file.write", json!({"path": "go", "content": ""}))
        .unwrap();
    let params = json!({"checkpoint": turn["checkpoint"], "wait": 1});
    wait_until(
        "the turn completes",
        || parse_json::<ApplyResponse>(&session.query("turn.wait", params.clone()).unwrap()),
        |response| response.running.is_none(),
    );
    assert_eq!(session.read_file("done"), "");
}

#[test]
fn a_device_ceiling_applies_to_its_project_in_the_cloud() {
    let ara = Ara::start();
    let _host = ara.start_pool_host(&[]);
    let session = ara.begin_session("coder");
    let busy = ara.begin_cloud_session("busy");
    let process = busy.start_process("sleep 600");
    ara.device.run_ok(&["agent", "ceiling", "read"]);
    let _ = wait_until(
        "the command stops",
        || busy.query("process.read", json!({"process": process})),
        |result| {
            !result
                .as_ref()
                .is_ok_and(|output| output["status"] == "running")
        },
    );
    session.move_to("cloud");
    let error = session
        .apply("shell.run", json!({"command": "true"}))
        .unwrap_err();
    assert_eq!(error.code, Code::MissingScope, "{error}");
    assert!(error.message.contains("ceiling"), "{error}");
}
