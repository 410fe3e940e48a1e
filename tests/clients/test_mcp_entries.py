"""The entries of `ara mcp install` in the real clients, and what those clients expect of `/mcp`."""

import base64
import json
import subprocess
from http.client import HTTPConnection

from ..bench.ara.home import Ara
from ..bench.support import wait_until
from .agents import PROMPT, Agent, call_hub, get_session_status
from .scripts import Call, Script

PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
CLIENT_ARGUMENTS = {
    "claude": ["--allowedTools=mcp__ara", "--print"],
    "codex": ["exec", "--skip-git-repo-check"],
}


def send_command(ara: Ara, command: str, token: str) -> HTTPConnection:
    """Starts `ara_apply` at revision 2026-07-28, and returns its connection."""
    meta = {
        "io.modelcontextprotocol/protocolVersion": "2026-07-28",
        "io.modelcontextprotocol/clientInfo": {"name": "test", "version": "1"},
        "io.modelcontextprotocol/clientCapabilities": {},
        "progressToken": 7,
    }
    arguments = {"why": "Test", "commands": [{"cmd": "shell.run", "args": {"command": command}}]}
    params = {"name": "ara_apply", "arguments": arguments, "_meta": meta}
    headers = {
        "Authorization": f"Bearer {token}",
        "Accept": "application/json, text/event-stream",
        "Content-Type": "application/json",
        "MCP-Protocol-Version": "2026-07-28",
        "Mcp-Method": "tools/call",
        "Mcp-Name": "ara_apply",
    }
    connection = HTTPConnection(ara.url.removeprefix("http://"), timeout=30)
    body = {"jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params}
    connection.request("POST", "/mcp", json.dumps(body), headers)
    return connection


def test_an_installed_entry_works_at_once(agent: Agent) -> None:
    ara = agent.ara
    (ara.workspace / "pixel.png").write_bytes(base64.b64decode(PIXEL))
    ara.env["PATH"] = f"{ara.programs.ara.parent}:{ara.env['PATH']}"
    ara.cli("mcp", "install", agent.name, "--write")
    prefix = {"claude": "mcp__ara__", "codex": "mcp__ara."}[agent.name]
    write = {"cmd": "file.write", "args": {"path": "new", "content": "text"}}
    image = Call(f"{prefix}ara_query", {"query": "file.read", "args": {"path": "pixel.png"}})
    turn = Call(f"{prefix}ara_apply", {"why": "Test", "commands": [write]})
    agent.provider.script = Script({PROMPT: [turn, image]})

    argv = [agent.name, *CLIENT_ARGUMENTS[agent.name], PROMPT]
    subprocess.run(argv, cwd=ara.workspace, env=ara.env, stdin=subprocess.DEVNULL, timeout=120, check=True)

    assert (ara.workspace / "new").read_text() == "text"
    assert {"image", "input_image"} & set(image.result.splitlines())
    assert "ara_apply" in json.dumps(agent.provider.requests[-1]["tools"])
    if agent.name == "claude":
        assert json.loads((ara.workspace / ".mcp.json").read_text())["mcpServers"]["ara"]["command"] == "ara"


def test_a_call_reports_progress_and_stops_when_its_stream_closes(ara: Ara) -> None:
    connection = send_command(ara, "touch started; sleep 600", ara.token)
    response = connection.getresponse()
    event = next(line for line in response if line.startswith(b"data: {"))
    assert json.loads(event.removeprefix(b"data: "))["params"]["progressToken"] == 7
    wait_until((ara.workspace / "started").exists)
    query = {"session": get_session_status(ara)["id"], "query": "process.list"}

    response.close()
    connection.close()

    wait_until(lambda: call_hub(ara, "query", **query)["processes"][0]["status"] != "running")


def test_an_invalid_token_gets_a_challenge(ara: Ara) -> None:
    response = send_command(ara, "true", "invalid").getresponse()

    assert (response.status, response.headers["WWW-Authenticate"]) == (401, 'Bearer realm="ara"')
