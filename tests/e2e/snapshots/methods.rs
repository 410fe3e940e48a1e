//! One call of every method, with its response.

use std::collections::BTreeSet;

use super::assert_snapshot;
use crate::harness::*;

/// Records calls and their responses as one text per group of methods.
struct Recorder {
    ara: Ara,
    /// The session that session methods are called in.
    session: Value,
    transcript: String,
    called_methods: BTreeSet<String>,
}

impl Recorder {
    #[track_caller]
    fn call(&mut self, method: &str, mut params: Value) -> Value {
        self.transcript += &format!("> {method} {params}\n");
        if ara_proto::method::get_spec(method).unwrap().in_session {
            params["session"] = self.session.clone();
        }
        // The harness would parse an error, and so drop any field that Ara's own types lack.
        let api = &self.ara.hub.api;
        let request = get_http_client().post(format!("{}/v1/rpc/{method}", api.url));
        let response = request.bearer_auth(&api.token).json(&params).send();
        let response: Value = response.unwrap().json().unwrap();
        self.transcript += &format!("{response:#}\n\n");
        self.called_methods.insert(method.to_owned());
        response
    }

    #[track_caller]
    fn apply(&mut self, commands: &[(&str, Value)]) -> Value {
        let commands: Vec<_> = commands
            .iter()
            .map(|(cmd, args)| json!({"cmd": cmd, "args": args}))
            .collect();
        self.call("apply", json!({"commands": commands, "why": "Test"}))
    }

    #[track_caller]
    fn query(&mut self, query: &str, args: Value) -> Value {
        self.call("query", json!({"query": query, "args": args}))
    }

    /// Compares the calls since the previous snapshot with the snapshot `name`.
    fn assert_snapshot(&mut self, name: &str) {
        let transcript = std::mem::take(&mut self.transcript);
        assert_snapshot(
            &format!("methods-{name}"),
            &self.ara.device.root_dir,
            &transcript,
        );
    }
}

#[test]
fn every_method_returns_the_reviewed_json() {
    let mut recorder = Recorder {
        ara: Ara::start(),
        session: Value::Null,
        transcript: String::new(),
        called_methods: BTreeSet::new(),
    };
    record_file_commands(&mut recorder);
    record_scene_commands(&mut recorder);
    record_review_and_undo(&mut recorder);
    record_errors(&mut recorder);
    record_presence_and_scopes(&mut recorder);
    record_processes(&mut recorder);
    record_runs(&mut recorder);
    record_accounts(&mut recorder);
    record_webhooks(&mut recorder);
    record_fleet(&mut recorder);
    let all_methods = ara_proto::method::list_specs().map(|spec| spec.name.to_owned());
    assert_eq!(recorder.called_methods, all_methods.collect());
}

fn record_file_commands(recorder: &mut Recorder) {
    let params = json!({"client": "coder", "label": "Test", "scopes": ["read", "edit:scene", "edit:assets", "edit:code", "run", "net"]});
    recorder.session = recorder.call("session.begin", params)["session"].take();
    recorder.call("session.open", json!({"project": "demo"}));
    recorder.apply(&[
        (
            "file.write",
            json!({"path": "a.txt", "content": "one\ntwo\n"}),
        ),
        ("file.write", json!({"path": "old.txt", "content": "old\n"})),
        (
            "file.edit",
            json!({"path": "a.txt", "old": "one", "new": "1"}),
        ),
        (
            "file.patch",
            json!({"diff": "--- a/a.txt\n+++ b/a.txt\n@@\n-two\n+2\n"}),
        ),
        ("file.move", json!({"from": "a.txt", "to": "src/a.txt"})),
        ("file.delete", json!({"path": "old.txt"})),
    ]);
    recorder.query("file.read", json!({"path": "src/a.txt"}));
    recorder.query("file.list", json!({}));
    recorder.query("file.search", json!({"pattern": "2"}));
    recorder.assert_snapshot("files");
}

fn record_scene_commands(recorder: &mut Recorder) {
    recorder.apply(&[
        ("scene.create", json!({"path": "main.scene"})),
        ("entity.create", json!({"name": "Fence"})),
        (
            "component.add",
            json!({"entity": "Fence", "component": "Light"}),
        ),
        (
            "entity.set",
            json!({"entity": "Fence", "field": "Transform.x", "value": 1}),
        ),
        (
            "component.remove",
            json!({"entity": "Fence", "component": "Light"}),
        ),
        ("entity.rename", json!({"entity": "Fence", "name": "Gate"})),
        ("entity.reparent", json!({"entity": "Gate"})),
    ]);
    recorder.query("scene.get", json!({}));
    recorder.query("entity.get", json!({"entity": "Gate"}));
    recorder.apply(&[("entity.delete", json!({"entity": "Gate"}))]);
    recorder.assert_snapshot("scenes");
}

fn record_review_and_undo(recorder: &mut Recorder) {
    let checkpoint = recorder.call("session.checkpoint", json!({"label": "Before"}))["id"].take();
    let edit = (
        "file.edit",
        json!({"path": "src/a.txt", "old": "1", "new": "uno"}),
    );
    let transaction = recorder.apply(&[edit])["transaction"].take();
    recorder.call("session.diff", json!({"checkpoint": checkpoint}));
    recorder.query("history.list", json!({"limit": 1}));
    recorder.query("history.show", json!({"transaction": transaction}));
    recorder.call("session.undo", json!({}));
    recorder.call("session.redo", json!({}));
    recorder.call(
        "session.revert",
        json!({"transaction": transaction, "dryRun": true}),
    );
    recorder.call("session.rollback", json!({"to": checkpoint}));
    let discarded = recorder.call("session.branch", json!({"why": "Test"}));
    recorder.call("session.discard", discarded);
    let branch = recorder.call("session.branch", json!({"why": "Test"}))["branch"].take();
    let write = json!({"cmd": "file.write", "args": {"path": "b.txt", "content": "b\n"}});
    recorder.call(
        "apply",
        json!({"commands": [write], "why": "Test", "branch": branch}),
    );
    recorder.call("session.submit", json!({"branch": branch}));
    recorder.call("session.status", json!({}));
    recorder.assert_snapshot("undo");
}

fn record_errors(recorder: &mut Recorder) {
    recorder.call("session.checkpoint", json!({"lable": "Typo"}));
    recorder.apply(&[("file.mvoe", json!({}))]);
    recorder.apply(&[("file.move", json!({"from": 1, "to": "b"}))]);
    recorder.apply(&[(
        "file.write",
        json!({"path": ".git/hooks/pre-commit", "content": ""}),
    )]);
    recorder.apply(&[("task.run", json!({"name": "missing"}))]);
    recorder.apply(&[
        (
            "file.write",
            json!({"path": "c.txt", "content": "same\nsame\n"}),
        ),
        (
            "file.edit",
            json!({"path": "c.txt", "old": "same", "new": "other"}),
        ),
    ]);
    recorder.query("file.read", json!({"path": "missing.txt"}));
    recorder.ara.write_file("b.txt", "edited by a person\n");
    recorder.call("session.undo", json!({}));
    recorder.assert_snapshot("errors");
}

fn record_presence_and_scopes(recorder: &mut Recorder) {
    recorder.call("session.claim", json!({"targets": ["src"]}));
    recorder.call("session.focus", json!({"targets": ["src/a.txt"]}));
    recorder.call("session.who", json!({}));
    recorder.call("hub.activity", json!({}));
    recorder.call("session.release", json!({}));
    let request = json!({"scopes": ["net:example.com"], "why": "Test"});
    let approval = recorder.call("session.request", request)["id"].take();
    recorder.call("approval.list", json!({}));
    recorder.call(
        "approval.decide",
        json!({"approval": approval, "decision": "once"}),
    );
    recorder.call("session.grant", json!({"scopes": ["build"]}));
    recorder.call("session.move", json!({"target": "laptop"}));
    recorder.call("session.list", json!({}));
    let arguments =
        json!({"query": "file.read", "args": {"path": "b.txt"}, "session": recorder.session});
    recorder.call("mcp.call", json!({"tool": "ara_query", "arguments": arguments, "client": "coder", "connection": "test"}));
    recorder.assert_snapshot("presence");
}

fn record_processes(recorder: &mut Recorder) {
    recorder.query("history.scan", json!({"wait": 40}));
    let response = recorder.apply(&[
        (
            "shell.run",
            json!({"command": "echo out; echo err >&2; exit 3"}),
        ),
        ("file.delete", json!({"path": "b.txt"})),
    ]);
    recorder.query("turn.wait", json!({"checkpoint": response["checkpoint"]}));
    recorder.query(
        "process.read",
        json!({"process": response["results"][0]["process"]}),
    );
    let response = recorder.apply(&[(
        "shell.run",
        json!({"command": "cat >/dev/null", "background": true}),
    )]);
    let process = &response["results"][0]["process"];
    recorder.apply(&[(
        "process.write",
        json!({"process": process, "stdin": "input\n"}),
    )]);
    recorder.apply(&[("process.kill", json!({"process": process}))]);
    recorder.query("process.list", json!({}));
    recorder.call("session.interrupt", json!({}));
    recorder.call("session.end", json!({}));
    recorder.call("machine.list", json!({}));
    recorder.assert_snapshot("processes");
}

fn record_runs(recorder: &mut Recorder) {
    let _model = MockModel::start(&recorder.ara.hub, "chat", json!({}), |_, _| {
        ModelReply::from_recording("chat-answer")
    });
    let params = json!({"name": "other", "api": "anthropic", "baseUrl": "https://example.com", "model": "m", "context": 128_000});
    recorder.call("model.add", params);
    recorder.call("model.list", json!({}));
    recorder.call("model.remove", json!({"name": "other"}));
    let run = recorder.call("run.start", json!({"prompt": "Hello"}));
    recorder.ara.wait_for_run_state(&run, "done");
    recorder.call("run.events", json!({"run": run["id"]}));
    recorder.call("run.cancel", json!({"run": run["id"]}));
    recorder.call("spending.cap", json!({"period": "day", "cost": 5}));
    recorder.call("spending.list", json!({}));
    recorder.call("run.list", json!({}));
    recorder.call("user.sessions", json!({}));
    recorder.call("user.end", json!({"session": run["session"]}));
    recorder.assert_snapshot("runs");
}

fn record_accounts(recorder: &mut Recorder) {
    let member = json!({"user": "member"});
    recorder.call("user.me", json!({}));
    recorder.call("user.add", json!({"name": "member"}));
    recorder.call("user.role", json!({"user": "member", "role": "admin"}));
    recorder.call("user.disable", member.clone());
    recorder.call("user.enable", member.clone());
    recorder.call("user.list", json!({}));
    let token = recorder.call("token.create", member);
    let owner_token = std::mem::replace(
        &mut recorder.ara.hub.api.token,
        expect_str(&token["token"]).to_owned(),
    );
    recorder.call("user.me", json!({}));
    let login = recorder.call("login.create", json!({}));
    recorder.ara.hub.api.token = expect_str(&login["token"]).to_owned();
    recorder.call("login.end", json!({}));
    recorder.ara.hub.api.token = owner_token;
    recorder.call("token.revoke", json!({"token": token["id"]}));
    recorder.call("token.restore", json!({}));
    recorder.call("login.link", json!({}));
    recorder.call(
        "policy.set",
        json!({"user": "member", "scopes": ["read"], "firm": true}),
    );
    recorder.call("policy.list", json!({"kind": "human"}));
    recorder.call("audit.list", json!({"action": "user.add"}));
    recorder.assert_snapshot("accounts");
    // These depend on random ids and on the timing of background work, so only their keys are stable.
    let tokens = recorder.call("token.list", json!({}));
    let audit_head = recorder.call("audit.verify", json!({}));
    recorder.transcript = format!(
        "> token.list\n{:?}\n\n> audit.verify\n{:?}\n",
        list_keys(&tokens[0]),
        list_keys(&audit_head)
    );
    recorder.assert_snapshot("account-keys");
}

fn record_webhooks(recorder: &mut Recorder) {
    let address = start_web_server(|_, _| Vec::new());
    let added = recorder.call(
        "notify.add",
        json!({"url": format!("http://{address}/hook")}),
    );
    let listed = recorder.call("notify.list", json!({}));
    assert_eq!(recorder.call("notify.test", json!({})), listed);
    assert_eq!(
        recorder.call("notify.remove", json!({"webhook": added["id"]})),
        json!({})
    );
    // The id, the port and the secret are random, so only the keys are stable.
    assert_eq!(
        list_keys(&added),
        ["id", "origin", "format", "lastError", "secret"]
    );
    assert_eq!(
        list_keys(&listed[0]),
        ["id", "origin", "format", "lastError"]
    );
    recorder.transcript.clear();
}

fn list_keys(object: &Value) -> Vec<&String> {
    object.as_object().unwrap().keys().collect()
}

fn record_fleet(recorder: &mut Recorder) {
    let device = json!({"device": "laptop"});
    recorder.call(
        "project.setup",
        json!({"env": {"STAGE": "test"}, "script": "true"}),
    );
    recorder.call(
        "secret.set",
        json!({"name": "KEY", "value": "secret-value"}),
    );
    recorder.call("secret.list", json!({}));
    recorder.call("secret.remove", json!({"name": "KEY"}));
    recorder.call("project.list", json!({}));
    recorder.call(
        "project.add",
        json!({"url": "https://example.com/site.git"}),
    );
    recorder.call("project.remove", json!({"name": "site"}));
    let invitation = recorder.call("device.invite", json!({}));
    recorder.call("invitation.list", json!({}));
    recorder.call("invitation.revoke", json!({"invitation": invitation["id"]}));
    recorder.call("device.list", json!({}));
    recorder.call("device.show", device.clone());
    recorder.call("device.approve", device.clone());
    recorder.call("worker.list", json!({}));
    let build = json!({"checksum": "ab".repeat(32)});
    recorder.call("worker.trust", build.clone());
    recorder.call("worker.retire", build);
    recorder.call("device.revoke", device);
    recorder.assert_snapshot("fleet");
}
