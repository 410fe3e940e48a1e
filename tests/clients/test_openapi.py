"""/openapi.json is valid, and every method's real request and response match it."""

import http.server
import json
import threading
import urllib.request
from typing import Any

import jsonschema
import openapi_spec_validator

from ..bench.ara.home import Ara
from ..bench.ara.interfaces import Session
from ..bench.ara.provider import Provider
from ..bench.suites.brain import read_then_answer
from ..bench.suites.fleet import enroll_second_device
from ..bench.support import serve_in_background


class ValidatingClient:
    """Calls the Hub, and validates each request and response against the document."""

    def __init__(self, ara: Ara) -> None:
        self.ara = ara
        with urllib.request.urlopen(f"{ara.url}/openapi.json") as response:
            self.document = json.load(response)
        self.uncalled_methods = {path.removeprefix("/v1/rpc/") for path in self.document["paths"]}

    def validate(self, value: Any, method: str, part: str) -> None:
        # Through the document, so that each `$ref` resolves as it would for a client generator.
        pointer = f"#/paths/~1v1~1rpc~1{method}/post/{part}/content/application~1json/schema"
        validator = jsonschema.Draft202012Validator
        validator(self.document | {"$ref": pointer}, format_checker=validator.FORMAT_CHECKER).validate(value)

    def __call__(self, method: str, /, **params: Any) -> Any:
        self.validate(params, method, "requestBody")
        response = self.ara.rpc(method, **params)
        self.validate(response, method, "responses/200")
        self.uncalled_methods.discard(method)
        return response


def test_the_document_is_valid(ara: Ara) -> None:
    openapi_spec_validator.validate(ValidatingClient(ara).document)


def test_error_responses_match_the_document(ara: Ara) -> None:
    call = ValidatingClient(ara)
    for method, params in (
        ("session.begin", {"scopes": ["fly"]}),
        ("apply", {}),
        ("device.show", {"device": "x"}),
    ):
        status, response = ara.http.post(f"/v1/rpc/{method}", params)
        assert 400 <= status < 500
        call.validate(response, method, "responses/default")


def test_every_method_matches_the_document(ara: Ara) -> None:
    call = ValidatingClient(ara)
    for exercise in (
        exercise_session_methods,
        exercise_presence_methods,
        exercise_run_methods,
        exercise_user_methods,
        exercise_fleet_methods,
        exercise_webhook_methods,
    ):
        exercise(call)
    call("login.end")
    assert not call.uncalled_methods


def exercise_session_methods(call: ValidatingClient) -> None:
    session = Session(
        call, label="A tour", scopes=["read", "edit:assets", "edit:code", "edit:scene", "run", "net"]
    )
    session.call_action("open", project=call.ara.workspace.name)
    checkpoint = session.call_action("checkpoint", label="Start")["id"]
    session.apply_command("scene.create", {"path": "main.scene"})
    session.apply_command("entity.create", {"name": "Fence"})
    session.apply_command("shell.run", {"command": "sleep 60"}, wait=0.1)
    session.call_action("interrupt")
    turn = session.apply_command("shell.run", {"command": "echo hi > a.txt"})
    session.query("file.read", path="a.txt")
    session.call_action("diff")
    session.call_action("undo", undoUnsure=["a.txt"])  # On a busy machine, any command can be slow enough.
    session.call_action("redo")
    session.call_action("revert", transaction=turn["transaction"], dryRun=True)
    for action in ("submit", "discard"):
        branch = session.call_action("branch", why="Try")["branch"]
        session.apply_command("file.write", {"path": "b.txt", "content": action}, branch=branch)
        session.call_action(action, branch=branch)
    session.call_action("move", target=session.call_action("status")["target"])
    session.call_action("rollback", to=checkpoint, undoUnsure=["a.txt"])
    session.call_action("end")
    call("session.list", ended=True)
    call("machine.list")
    call("mcp.call", tool="ara_describe", arguments={}, client="tour", connection="tour")


def exercise_presence_methods(call: ValidatingClient) -> None:
    agent, person = Session(call), Session(call, author="human:Ada")
    person.call_action("claim", targets=["a.txt"])
    person.call_action("focus", targets=["a.txt"], unsaved=["a.txt"])
    assert agent.apply_command("file.write", {"path": "a.txt", "content": "mine\n"})["notices"]
    person.call_action("who")
    person.call_action("release")
    call("hub.activity")
    agent.call_action("request", scopes=["net:example.invalid"], why="Fetch")
    call("approval.decide", approval=call("approval.list")[0]["id"], decision="deny")
    agent.call_action("grant", scopes=["net:example.invalid"])


def exercise_run_methods(call: ValidatingClient) -> None:
    with serve_in_background(Provider(read_then_answer)) as url:
        call("model.add", name="m", api="chat", baseUrl=url, model="m", prices={"input": 1, "output": 2})
        state = call("run.start", prompt="1 a.txt")
        while state["state"] == "running":
            cursor = {"cursor": state["cursor"]} if "cursor" in state else {}
            state = call("run.events", run=state["run"], wait=40, **cursor)
        assert state["state"] == "done"
    call("run.cancel", run=state["run"])
    call("spending.cap", period="day", tokens=1_000_000)
    call("spending.list")
    call("run.list")
    call("model.list")
    call("model.remove", name="m")


class WebhookReceiver(http.server.BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        self.send_response(204)
        self.end_headers()


def exercise_webhook_methods(call: ValidatingClient) -> None:
    with http.server.HTTPServer(("127.0.0.1", 0), WebhookReceiver) as server:
        threading.Thread(target=server.handle_request, daemon=True).start()
        webhook = call("notify.add", url=f"http://127.0.0.1:{server.server_port}")["id"]
        call("notify.list")
        call("notify.test")
        call("notify.remove", webhook=webhook)


def exercise_user_methods(call: ValidatingClient) -> None:
    call("user.add", name="ada")
    call("user.role", user="ada", role="admin")
    call("token.revoke", token=call("token.create", user="ada")["id"])
    for method in ("user.disable", "user.enable"):
        call(method, user="ada")
    call("session.begin", client="ended by an admin", brief=True)
    call("user.end", session=call("user.sessions")[0]["id"])
    call("policy.set", scopes=["read"])
    for method in ("user.me", "user.list", "token.list", "token.restore", "policy.list", "audit.list"):
        call(method)
    for method in ("audit.verify", "login.link", "login.create"):
        call(method)


def exercise_fleet_methods(call: ValidatingClient) -> None:
    call("project.setup", env={"MODE": "test"})
    call("project.add", url="https://example.com/app.git", ref="main")
    call("project.remove", name="app")
    call("secret.set", name="KEY", value="not-a-real-secret")
    invitation = call("device.invite")["id"]
    for method in ("secret.list", "project.list", "invitation.list", "device.list", "worker.list"):
        call(method)
    call("invitation.revoke", invitation=invitation)
    call("secret.remove", name="KEY")
    for method in ("worker.trust", "worker.retire"):
        call(method, checksum="ab" * 32)
    with enroll_second_device(call.ara, call.ara.url, call.ara.workspace) as device:
        for method in ("device.show", "device.approve", "device.revoke"):
            call(method, device=device.device)
