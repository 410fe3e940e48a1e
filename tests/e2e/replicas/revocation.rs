//! Revocation and replay protection apply on all replicas.

use crate::harness::*;

#[test]
#[ignore = "needs PostgreSQL"]
fn revoking_a_token_user_or_session_applies_on_all_replicas_immediately() {
    let cluster = Cluster::start(3);
    let (ara, _proxy) = cluster.start_device_on(0);
    let admin = &cluster.replicas[1].api;
    let route_to_all = |api: &Api| [0, 1, 2].map(|index| cluster.route_to_replica(index, api));
    let issued = admin.call_ok("token.create", json!({}));
    let token = Api {
        url: String::new(),
        token: expect_str(&issued["token"]).to_owned(),
    };
    let member = ara.hub.add_user("member", "member");
    let session = ara.begin_session("coder");
    let session_params = json!({"session": session.id});
    for (api, method, params, (revoke_method, revoke_params), expected_code) in [
        (
            &token,
            "user.me",
            json!({}),
            ("token.revoke", json!({"token": issued["id"]})),
            Code::NotSignedIn,
        ),
        (
            &member,
            "user.me",
            json!({}),
            ("user.disable", json!({"user": "member"})),
            Code::NotSignedIn,
        ),
        (
            admin,
            "session.status",
            session_params.clone(),
            ("session.end", session_params),
            Code::NoSession,
        ),
    ] {
        for api in route_to_all(api).iter() {
            api.call_ok(method, params.clone());
        }
        admin.call_ok(revoke_method, revoke_params);
        assert_eq!(
            route_to_all(api).map(|api| expect_error_code(api.call(method, params.clone()))),
            [expected_code; 3]
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn worker_and_device_revocation_reach_the_devices_replica() {
    let cluster = Cluster::start(2);
    let (mut ara, _proxy) = cluster.start_device_on(0);
    let session = ara.begin_session("coder");
    let other_api = &cluster.replicas[1].api;
    let write = |index: usize| {
        cluster.replicas[index].api.call(
            "apply",
            session.build_turn("file.write", json!({"path": "a", "content": ""})),
        )
    };
    let worker = json!({"checksum": other_api.call_ok("worker.list", json!({}))[0]["checksum"]});
    other_api.call_ok("worker.retire", worker.clone());
    assert_eq!(
        [0, 1].map(|index| expect_error_code(write(index))),
        [Code::WorkerNotTrusted; 2]
    );
    assert!(ara.read_tree().is_empty());
    other_api.call_ok("worker.trust", worker);
    write(1).unwrap();

    std::thread::scope(|scope| {
        let running = scope
            .spawn(|| session.apply("shell.run", json!({"command": "touch started; sleep 600"})));
        wait_for_path(ara.get_path("started"));
        other_api.call_ok("device.revoke", json!({"device": "laptop"}));
        assert_eq!(
            expect_error_code(running.join().unwrap()),
            Code::DeviceRevoked
        );
    });
    assert_eq!(
        [0, 1].map(|index| expect_error_code(write(index))),
        [Code::DeviceRevoked; 2]
    );
    assert_eq!(ara.agent.as_mut().unwrap().wait().code(), Some(1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_revocation_applies_without_a_notification() {
    let cluster = Cluster::start(1);
    let (mut ara, _proxy) = cluster.start_device_on(0);
    // This is the state that a replica leaves if it crashes right after its commit.
    run_psql(
        &cluster.database_url,
        "UPDATE devices SET standing = 'revoked', unheard = unheard + 1",
    );
    assert_eq!(ara.agent.as_mut().unwrap().wait().code(), Some(1));
}

#[test]
#[ignore = "needs PostgreSQL"]
fn a_replayed_request_is_rejected_by_all_replicas() {
    let mut cluster = Cluster::start(3);
    let (ara, proxy) = cluster.start_device_on(0);
    ara.begin_session("coder").run_shell("echo a result");
    let mut requests = proxy.get_requests();
    // Replaying a poll that has not reached the Hub would succeed, so keep only those that carry
    // the result.
    requests.retain(|request| !request.path.contains("poll") || request.body_contains("a result"));
    assert!(
        ["hello", "poll"]
            .iter()
            .all(|route| requests.iter().any(|request| request.path.contains(route)))
    );
    let replay_all = |cluster: &Cluster, index: usize| -> Vec<_> {
        requests
            .iter()
            .map(|request| request.clone().replay(&cluster.replicas[index].url))
            .collect()
    };
    for error in (0..3).flat_map(|index| replay_all(&cluster, index)) {
        assert!(error.message.starts_with("replayed request"), "{error}");
    }
    cluster.replicas[0].kill();
    cluster.wait_for_members(2);
    for error in (1..3).flat_map(|index| replay_all(&cluster, index)) {
        assert!(
            [Code::BadSignature, Code::LinkLost].contains(&error.code),
            "{error}"
        );
    }
}

#[test]
#[ignore = "needs PostgreSQL"]
fn the_peer_port_rejects_callers_without_the_peer_password() {
    let cluster = Cluster::start(1);
    let get_column = |column: &str| {
        run_psql(
            &cluster.database_url,
            &format!("SELECT {column} FROM replicas"),
        )
    };
    let certificate = reqwest::Certificate::from_pem(get_column("certificate").as_bytes()).unwrap();
    let http = reqwest::blocking::Client::builder()
        .no_proxy()
        .tls_certs_only([certificate])
        .build()
        .unwrap();
    let admin = &cluster.replicas[0].api;
    let build_url = |base: &str| format!("{base}/v1/replica");
    for password in [&admin.token, &get_column("sealed_password"), ""] {
        let request = http
            .post(build_url(&format!("https://{}", get_column("address"))))
            .bearer_auth(password);
        assert_eq!(request.send().unwrap().status(), 401);
    }
    assert_eq!(
        http.post(build_url(&admin.url))
            .bearer_auth(&admin.token)
            .send()
            .unwrap()
            .status(),
        404
    );
}
