"""A scripted model provider on loopback."""

import json
import time
from collections.abc import Callable
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ..support import HOST, Json

RESPONSE_HEAD = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n"


@dataclass
class Exchange:
    path: str
    request: Json
    received_at: float
    responded_at: float


class Provider(ThreadingHTTPServer):
    """Responds to each request with the event stream that `script` returns for it."""

    def __init__(self, script: Callable[[Json], bytes]) -> None:
        super().__init__((HOST, 0), Handler)
        self.script = script
        self.exchanges: list[Exchange] = []


class Handler(BaseHTTPRequestHandler):
    server: Provider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        body = self.rfile.read(int(self.headers["content-length"]))
        received_at, request = time.perf_counter(), json.loads(body)
        events = self.server.script(request)
        head = RESPONSE_HEAD % len(events)
        self.server.exchanges.append(Exchange(self.path, request, received_at, time.perf_counter()))
        self.wfile.write(head + events)
