"""A minimal HTTP/1.1 client that posts JSON on one keep-alive connection, comparable to the Codex client."""

import json
import socket
from typing import IO, Any, cast
from urllib.parse import urlsplit

from ..support import KIB, Json, check, read_exactly


class Connection:
    def __init__(self, url: str, token: str) -> None:
        address = urlsplit(url)
        self.socket = socket.create_connection((address.hostname, address.port or 80))
        self.socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.reader = cast(IO[bytes], self.socket.makefile("rb", 256 * KIB))
        self.headers = (
            f"Host: {address.netloc}\r\nAuthorization: Bearer {token}\r\nContent-Type: application/json\r\n"
        )

    def post(self, path: str, message: Json, headers: str = "") -> tuple[int, Any]:
        status, response = self.post_for_bytes(path, message, headers)
        return status, json.loads(response)

    def post_for_bytes(self, path: str, message: Json, headers: str) -> tuple[int, bytes]:
        """Returns the status and the response body. Each line of `headers` must end in CRLF."""
        body = json.dumps(message).encode()
        head = f"POST {path} HTTP/1.1\r\n{self.headers}{headers}Content-Length: {len(body)}\r\n\r\n"
        self.socket.sendall(head.encode() + body)
        status, size = self.reader.readline(), None
        check(status, "connection closed")
        while line := self.reader.readline().strip():
            if line[:15].lower() == b"content-length:":
                size = int(line[15:])
        response = self.read_chunks() if size is None else read_exactly(self.reader, size)
        return int(status[9:12]), response

    def read_chunks(self) -> bytes:
        chunks: list[bytes] = []
        while not chunks or chunks[-1]:
            chunks.append(read_exactly(self.reader, int(self.reader.readline(), 16)))
            self.reader.readline()
        return b"".join(chunks)
