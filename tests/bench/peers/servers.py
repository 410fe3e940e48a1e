"""The other tool servers, and a baseline without a server."""

import http.client
import itertools
import json
import secrets
import socket
from pathlib import Path
from typing import Any

from ..peer import Worker
from ..support import HOST, Json, PeerError, check, find_free_port, wait_until


class Direct(Worker):
    """The baseline: the same calls made in this process, with no server."""

    name = "direct"

    def read(self, path: Path) -> bytes:
        return path.read_bytes()

    def write(self, path: Path, data: bytes) -> None:
        path.write_bytes(data)

    def run(self, script: str) -> tuple[int, bytes]:
        return self.call("sh", "-c", script)


class SweRex(Worker):
    name = "swerex"

    def start(self) -> None:
        port, self.token = find_free_port(), secrets.token_hex(32)
        self.spawn(
            "sh", "-c", 'exec "$@" >/dev/null', "sh",  # It logs every request to stdout.
            self.programs.peers / "venv/bin/swerex-remote",
            "--host", HOST, "--port", str(port), "--auth-token", self.token,
        )  # fmt: skip
        self.http = http.client.HTTPConnection(HOST, port)
        self.http.sock = wait_until(lambda: socket.create_connection((HOST, port)))
        self.http.sock.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

    def post(self, route: str, **body: Any) -> Json:
        headers = {"X-API-Key": self.token, "Content-Type": "application/json"}
        self.http.request("POST", route, json.dumps(body).encode(), headers)
        response = self.http.getresponse()
        check(response.status == 200, f"{route}: HTTP {response.status}")
        return dict(json.loads(response.read()))

    def read(self, path: Path) -> bytes:
        return str(self.post("/read_file", path=str(path))["content"]).encode()

    def write(self, path: Path, data: bytes) -> None:
        self.post("/write_file", path=str(path), content=data.decode())

    def run(self, script: str) -> tuple[int, bytes]:
        reply = self.post("/execute", command=["sh", "-c", script], cwd=str(self.workspace))
        return reply["exit_code"], reply["stdout"].encode()


class McpFilesystem(Worker):
    name = "mcp-fs"
    runs_commands = False

    def start(self) -> None:
        server = self.modules / "@modelcontextprotocol/server-filesystem/dist/index.js"
        self.stdin, self.stdout = self.spawn("node", server, self.workspace)
        self.ids = itertools.count(1)
        client = {"name": "bench", "version": "1"}
        self.request("initialize", protocolVersion="2025-06-18", capabilities={}, clientInfo=client)
        self.send(method="notifications/initialized")

    def send(self, **message: Any) -> None:
        self.stdin.write(json.dumps({"jsonrpc": "2.0", **message}).encode() + b"\n")
        self.stdin.flush()

    def request(self, method: str, **params: Any) -> Json:
        self.send(id=next(self.ids), method=method, params=params)
        reply = json.loads(self.stdout.readline())
        if "result" not in reply or reply["result"].get("isError"):
            raise PeerError(f"{method}: {reply}")
        return dict(reply["result"])

    def read(self, path: Path) -> bytes:
        reply = self.request("tools/call", name="read_text_file", arguments={"path": str(path)})
        return str(reply["content"][0]["text"]).encode()

    def write(self, path: Path, data: bytes) -> None:
        arguments = {"path": str(path), "content": data.decode()}
        self.request("tools/call", name="write_file", arguments=arguments)
