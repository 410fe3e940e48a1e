//! Every replica gives the same responses.

use ara_proto::Checksum;

use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn replicas_that_start_concurrently_share_one_admin_and_key() {
    let cluster = Cluster::start(3);
    assert_eq!(
        pluck_field(
            &cluster.replicas[2].api.call_ok("user.list", json!({})),
            "name"
        ),
        ["owner"]
    );
    let keys: Vec<_> = cluster
        .replicas
        .iter()
        .map(|hub| std::fs::read(hub.home.ara_dir.join("hub/key")).unwrap())
        .collect();
    assert!(keys.iter().all(|key| *key == keys[0]));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replica_with_a_different_key_cannot_join() {
    let cluster = Cluster::start(1);
    let other_cluster = Cluster::start(1);
    let joining_hub = cluster.as_hub();
    let key = other_cluster.replicas[0].home.ara_dir.join("hub/key");
    let error = joining_hub.home.run_error(&[
        "server",
        "--listen",
        "0",
        "--key-file",
        key.to_str().unwrap(),
    ]);
    assert!(
        error.message.contains("is not the one that the replica at"),
        "{error}"
    );
    assert_eq!(cluster.count_members(), 1);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn concurrent_duplicates_of_a_call_run_once_across_replicas() {
    let cluster = Cluster::start(3);
    let (ara, _proxy) = cluster.start_device_on(0);
    let turn = ara
        .begin_session("coder")
        .build_turn("shell.run", json!({"command": "echo ran >> count"}));
    for (method, params) in [
        ("apply", turn),
        ("session.begin", json!({"client": "racer"})),
    ] {
        let send = |index: usize| {
            cluster.replicas[index]
                .api
                .try_call(method, &params, Some(method))
                .unwrap()
                .unwrap()
        };
        let responses = std::thread::scope(|scope| {
            [0, 1, 2, 0, 1, 2]
                .map(|index| scope.spawn(move || send(index)))
                .map(|thread| thread.join().unwrap())
        });
        assert!(
            responses.iter().all(|response| *response == responses[0]),
            "{responses:#?}"
        );
    }
    assert_eq!(ara.read_file("count"), "ran\n");
    assert_eq!(
        pluck_field(&ara.hub.api.call_ok("session.list", json!({})), "author"),
        ["agent:racer", "agent:coder"]
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn presence_claims_and_approvals_are_shared_by_all_replicas() {
    let cluster = Cluster::start(3);
    let (ara, _proxy) = cluster.start_device_on(0);
    let via_replica = |index: usize, session: &Session| Session {
        api: cluster.replicas[index].api.clone(),
        ..session.clone()
    };
    let holder = ara.begin_session("holder");
    let writer = ara.begin_session("writer");
    assert!(
        cluster
            .replicas
            .iter()
            .all(|replica| replica.get_device_state("laptop") == "online")
    );

    via_replica(0, &holder).call_ok("session.claim", json!({"targets": ["a.txt"]}));
    let notices = via_replica(1, &writer).write_file("a.txt", "a")["notices"].take();
    via_replica(2, &writer)
        .query("file.read", json!({"path": "a.txt"}))
        .unwrap();
    let presence = via_replica(0, &holder).call_ok("session.who", json!({}));
    assert_eq!(pluck_field(&notices, "over"), ["agent:holder"]);
    assert_eq!(presence["notices"], notices);
    let participant = &presence["participants"][1];
    assert_eq!(expect_str(&participant["doing"]), "file.write \"a.txt\"");
    assert_eq!(participant["lookingAt"], json!(["a.txt"]));

    let request = json!({"scopes": ["net"], "why": "Test", "wait": 40});
    std::thread::scope(|scope| {
        let requester = scope.spawn(|| via_replica(1, &writer).call_ok("session.request", request));
        let admin = &cluster.replicas[2].api;
        let approval = wait_for_some("the request is pending", || {
            admin.call_ok("approval.list", json!({})).get(0).cloned()
        });
        admin.call_ok(
            "approval.decide",
            json!({"approval": approval["id"], "decision": "once"}),
        );
        assert_eq!(requester.join().unwrap()["state"], "granted");
    });
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_run_can_be_followed_and_cancelled_from_another_replica() {
    let cluster = Cluster::start(3);
    let (ara, _proxy) = cluster.start_device_on(0);
    MockModel::start_with_tool_calls(
        &ara.hub,
        vec![("shell_run", json!({"command": "touch started; sleep 600"}))],
    );
    let run = cluster.replicas[1]
        .api
        .call_ok("run.start", json!({"prompt": "Wait"}));
    let other_api = &cluster.replicas[2].api;
    wait_for_path(ara.get_path("started"));
    let events = other_api.call_ok("run.events", json!({"run": run["id"], "wait": 40}));
    assert!(
        pluck_field(&events["events"], "name").contains(&&json!("shell_run")),
        "{events}"
    );
    assert_eq!(
        other_api.call_ok("run.cancel", json!({"run": run["id"]}))["state"],
        "cancelled"
    );
}

#[test]
#[ignore = "needs PostgreSQL"]
fn mcp_sessions_and_browser_logins_are_valid_on_all_replicas() {
    let cluster = Cluster::start(3);
    let (ara, _proxy) = cluster.start_device_on(0);
    let post = |index: usize, method: &str, params: Value| {
        let request = get_http_client()
            .post(format!("{}/mcp", cluster.replicas[index].url))
            .bearer_auth(&ara.hub.api.token);
        let message = json!({"jsonrpc": "2.0", "id": 1, "method": method, "params": params});
        request
            .header("accept", "application/json, text/event-stream")
            .json(&message)
    };
    let initialize_params = json!({"protocolVersion": "2025-11-25", "capabilities": {}, "clientInfo": {"name": "remote", "version": "1"}});
    let initialize_response = post(0, "initialize", initialize_params).send().unwrap();
    for index in [1, 2] {
        let call = post(
            index,
            "tools/call",
            json!({"name": "ara_session", "arguments": {"action": "status"}}),
        );
        let response = call
            .header(
                "mcp-session-id",
                &initialize_response.headers()["mcp-session-id"],
            )
            .send()
            .unwrap()
            .text()
            .unwrap();
        assert!(response.contains("agent:remote"), "{response}");
    }
    assert_eq!(
        pluck_field(&ara.hub.api.call_ok("session.list", json!({})), "author"),
        ["agent:remote"]
    );

    let link = cluster.replicas[0].api.call_ok("login.link", json!({}))["url"].take();
    let open_link = |index: usize| {
        get_http_client()
            .get(expect_str(&link).replace(&cluster.replicas[0].url, &cluster.replicas[index].url))
            .send()
            .unwrap()
    };
    let first = open_link(1);
    let second = open_link(2);
    assert_eq!(first.status().as_u16(), 200);
    assert_eq!(second.status().as_u16(), 401);
    let cookie = first.headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    for replica in &cluster.replicas {
        let page = get_http_client()
            .get(&replica.url)
            .header("cookie", cookie)
            .send()
            .unwrap()
            .text()
            .unwrap();
        assert!(page.contains("agent:remote"), "{page}");
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_terminal_login_approved_on_one_replica_completes_on_another() {
    let issuer = serve_router(axum::Router::new());
    let cluster = Cluster::start_with_args(
        2,
        &[
            "--drain",
            "1ms",
            "--oidc-issuer",
            &issuer,
            "--oidc-client-id",
            "ara",
        ],
    );
    let [browser, terminal] = [0, 1].map(|index| &cluster.replicas[index]);
    let sign_in_response = get_http_client()
        .get(expect_str(
            &browser.api.call_ok("login.link", json!({}))["url"],
        ))
        .send()
        .unwrap();
    let cookie = sign_in_response.headers()["set-cookie"]
        .to_str()
        .unwrap()
        .split(';')
        .next()
        .unwrap();
    let poll_login = || {
        let request = get_http_client()
            .post(format!("{}/v1/signin", terminal.url))
            .json(&json!({"secret": "secret"}));
        request.send().unwrap().json::<Value>().unwrap()
    };
    assert_eq!(poll_login(), Value::Null);
    let approve_request = get_http_client().post(format!(
        "{}/terminal/{}",
        browser.url,
        Checksum::compute("secret")
    ));
    approve_request
        .header("cookie", cookie)
        .header("origin", &browser.url)
        .send()
        .unwrap()
        .error_for_status()
        .unwrap();

    assert_eq!(expect_str(&poll_login()["user"]), "owner");
    assert_eq!(poll_login(), Value::Null);
}

#[test]
#[ignore = "needs PostgreSQL"]
fn old_nonces_keys_and_operations_are_pruned() {
    let mut cluster = Cluster::start(1);
    let ara = Ara::start_with_hub(cluster.as_hub());
    let turn = ara
        .begin_session("coder")
        .build_turn("shell.run", json!({"command": "touch started; sleep 600"}));
    std::thread::scope(|scope| {
        scope.spawn(|| ara.hub.api.try_call("apply", &turn, Some("key")));
        wait_for_path(ara.get_path("started"));
        cluster.replicas[0].kill();
    });
    let api = ara.hub.api.clone();
    drop(ara);
    let database = cluster.database_url.clone();
    let count_rows = |table: &str| run_psql(&database, &format!("SELECT count(*) FROM {table}"));
    let tables = ["nonces", "idempotency_keys", "operations"];
    assert!(tables.iter().all(|table| count_rows(table) != "0"));
    run_psql(
        &cluster.database_url,
        r#"UPDATE nonces SET seen_at = 0; UPDATE idempotency_keys SET made_at = 0;
           UPDATE operations SET ticket = (ticket::jsonb || '{"deadline": "2020-01-01T00:00:00Z"}')::text"#,
    );
    cluster.restart_replica(0);
    wait_until_eq("the rows are pruned", || tables.map(count_rows), ["0"; 3]);
    assert_eq!(
        cluster
            .route_to_replica(0, &api)
            .call_ok("audit.list", json!({"action": "apply"}))[0]["outcome"],
        "unknown"
    );
}
