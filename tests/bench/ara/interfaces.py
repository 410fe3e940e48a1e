"""Ara's interfaces (HTTP, CLI and MCP) behind one call signature, and a session client for any of them."""

import itertools
import json
from typing import Any, Protocol

from ..support import Json, PeerError
from .home import Ara

MCP_REVISION = "2026-07-28"
MCP_META = {
    "io.modelcontextprotocol/protocolVersion": MCP_REVISION,
    "io.modelcontextprotocol/clientCapabilities": {},
}


class Interface(Protocol):
    def __call__(self, method: str, /, **params: Any) -> Any: ...


class Cli:
    """Starts a new `ara` process for each call."""

    def __init__(self, ara: Ara) -> None:
        self.ara = ara

    def __call__(self, method: str, /, **params: Any) -> Any:
        session_flags = ["--session", params.pop("session")] if "session" in params else []
        if method == "query":
            return self.ara.cli(
                *session_flags, "query", params["query"], "--args", json.dumps(params["args"])
            )
        return self.ara.cli(*session_flags, *method.split("."), "--args", json.dumps(params))


class Mcp:
    def __init__(self, ara: Ara) -> None:
        self.ara, self.ids = ara, itertools.count(1)

    def exchange(self, request: Json) -> Any:
        raise NotImplementedError

    def __call__(self, method: str, /, **params: Any) -> Any:
        tool, _, action = method.partition(".")
        arguments = params | {"action": action} if action else params
        call = {"name": f"ara_{tool}", "arguments": arguments, "_meta": MCP_META}
        response = self.exchange(
            {"jsonrpc": "2.0", "id": next(self.ids), "method": "tools/call", "params": call}
        )
        if "result" not in response or response["result"].get("isError"):
            raise PeerError(f"{method}: {response}")
        return response["result"]["structuredContent"]


class McpStdio(Mcp):
    def __init__(self, ara: Ara) -> None:
        super().__init__(ara)
        self.stdin, self.stdout = ara.spawn(ara.programs.ara, "mcp")

    def exchange(self, request: Json) -> Any:
        self.stdin.write(json.dumps(request).encode() + b"\n")
        self.stdin.flush()
        return json.loads(self.stdout.readline())


class McpHttp(Mcp):
    def exchange(self, request: Json) -> Any:
        headers = (
            f"Accept: application/json, text/event-stream\r\nMCP-Protocol-Version: {MCP_REVISION}\r\n"
            f"Mcp-Method: {request['method']}\r\nMcp-Name: {request['params']['name']}\r\n"
        )
        return self.ara.http.post("/mcp", request, headers)[1]


class Session:
    """An agent's session, with the scopes that the default policy gives."""

    def __init__(self, interface: Interface, **begin_params: Any) -> None:
        self.interface = interface
        self.id: str = interface("session.begin", client="bench", **begin_params)["session"]

    def call_action(self, action: str, **params: Any) -> Any:
        return self.interface(f"session.{action}", session=self.id, **params)

    def query(self, query: str, **args: Any) -> Any:
        return self.interface("query", session=self.id, query=query, args=args)

    def apply_command(self, command: str, args: Json, **apply_params: Any) -> Any:
        commands = [{"cmd": command, "args": args}]
        return self.interface("apply", session=self.id, commands=commands, why="Measure", **apply_params)

    def run_shell(self, script: str, **args: Any) -> tuple[int, bytes]:
        """Runs `script`, whose output must fit in the result, and returns its exit code and stdout."""
        result = self.apply_command("shell.run", {"command": script, **args})["results"][0]
        return result["exitCode"], result["stdout"].encode()
