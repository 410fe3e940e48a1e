"""Codex's exec-server, over its WebSocket."""

import base64
import itertools
import json
import os
import secrets
import socket
import struct
from collections.abc import Iterator
from pathlib import Path
from typing import IO, Any, cast

from ..peer import Peer, Worker
from ..support import HOST, KIB, Json, check, find_free_port, read_exactly, wait_until


class WebSocket:
    """A minimal RFC 6455 client that exchanges JSON messages."""

    def __init__(self, port: int, token: str) -> None:
        self.socket = socket.create_connection((HOST, port))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = cast(IO[bytes], self.socket.makefile("rb", 256 * KIB))
        self.socket.sendall(
            f"GET / HTTP/1.1\r\nHost: {HOST}:{port}\r\nAuthorization: Bearer {token}\r\n"
            "Upgrade: websocket\r\nConnection: Upgrade\r\nSec-WebSocket-Version: 13\r\n"
            f"Sec-WebSocket-Key: {base64.b64encode(os.urandom(16)).decode()}\r\n\r\n".encode()
        )
        check(b" 101 " in self.reader.readline(), "WebSocket upgrade refused")
        while self.reader.readline().strip():
            pass

    def send(self, message: Json) -> None:
        self.send_frame(0x1, json.dumps(message).encode())

    def send_frame(self, opcode: int, body: bytes) -> None:
        if len(body) < 126:
            header = struct.pack("!BB", 0x80 | opcode, 0x80 | len(body))
        elif len(body) < 1 << 16:
            header = struct.pack("!BBH", 0x80 | opcode, 0x80 | 126, len(body))
        else:
            header = struct.pack("!BBQ", 0x80 | opcode, 0x80 | 127, len(body))
        self.socket.sendall(header + bytes(4) + body)  # A zero mask keeps the client's cost low.

    def receive(self) -> Json:
        parts = []
        while True:
            flags, size = read_exactly(self.reader, 2)
            if size >= 126:
                size = int.from_bytes(read_exactly(self.reader, 2 if size == 126 else 8))
            body, opcode = read_exactly(self.reader, size), flags & 0xF
            check(opcode != 0x8, "WebSocket closed")
            if opcode == 0x9:
                self.send_frame(0xA, body)
            elif opcode <= 0x2:
                parts.append(body)
                if flags & 0x80:
                    return dict(json.loads(b"".join(parts)))


def prepare_codex(peer: Peer) -> Path:
    """Turns off Codex's telemetry and returns its native binary, skipping the Node launcher."""
    (peer.home / ".codex").mkdir(exist_ok=True)
    (peer.home / ".codex/config.toml").write_text(
        "check_for_update_on_startup = false\n"
        "analytics.enabled = false\nfeedback.enabled = false\n"
        'otel = { exporter = "none", trace_exporter = "none", metrics_exporter = "none" }\n'
    )
    binaries = list(peer.modules.glob("@openai/codex-linux-*/vendor/*/bin/codex"))
    check(binaries, "codex is not installed")
    return binaries[0]


class Codex(Worker):
    name = "codex"
    quick_ack = False
    sandbox: Json | None = None

    def start(self) -> None:
        port, token = find_free_port(), secrets.token_hex(32)
        (self.home / "token").write_text(token)
        self.spawn(
            prepare_codex(self), "exec-server", "--listen", f"ws://{HOST}:{port}",
            "--ws-auth", "capability-token", "--ws-token-file", self.home / "token",
        )  # fmt: skip
        self.ws, self.ids = wait_until(lambda: WebSocket(port, token)), itertools.count(1)
        self.request("initialize", clientName="bench")
        self.ws.send({"method": "initialized", "params": {}})

    def exchange(self, method: str, params: Json) -> Iterator[Json]:
        self.ws.send({"id": next(self.ids), "method": method, "params": params})
        while True:
            if self.quick_ack:
                self.ws.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_QUICKACK, 1)
            message = self.ws.receive()
            check("error" not in message, f"{method}: {message.get('error')}")
            yield message

    def request(self, method: str, **params: Any) -> Json:
        return dict(next(m["result"] for m in self.exchange(method, params) if "result" in m))

    def read(self, path: Path) -> bytes:
        return base64.b64decode(self.request("fs/readFile", path=path.as_uri())["dataBase64"])

    def write(self, path: Path, data: bytes) -> None:
        self.request("fs/writeFile", path=path.as_uri(), dataBase64=base64.b64encode(data).decode())

    def run(self, script: str) -> tuple[int, bytes]:
        params = {
            "processId": str(next(self.ids)), "argv": ["sh", "-c", script], "tty": False,
            "cwd": self.workspace.as_uri(), "env": self.env, "sandbox": self.sandbox,
        }  # fmt: skip
        code, chunks, pending = -1, {}, {"reply", "process/exited", "process/closed"}
        messages = self.exchange("process/start", params)
        while pending:
            message = next(messages)
            kind, event = message.get("method", "reply"), message.get("params", {})
            pending.discard(kind)
            if kind == "process/output" and event["stream"] == "stdout":
                chunks[event["seq"]] = base64.b64decode(event["chunk"])
            elif kind == "process/exited":
                code = event["exitCode"]
        return code, b"".join(chunks[seq] for seq in sorted(chunks))


class CodexQuickAck(Codex):
    """Codex's exit event waits about 40 ms for a delayed TCP ACK; this client ACKs at once."""

    name = "codex-quickack"
    quick_ack = True
