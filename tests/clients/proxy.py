"""A reverse proxy on loopback, which records the requests that it forwards."""

import http.client
from contextlib import closing, suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from ..bench.support import HOST


@dataclass
class Request:
    method: str
    url: str
    headers: dict[str, str]
    body: bytes


class Proxy(ThreadingHTTPServer):
    def __init__(self, upstream: str, token: str | None = None) -> None:
        super().__init__((HOST, 0), Handler)
        self.upstream, self.token = upstream, token
        self.requests: list[Request] = []


class Handler(BaseHTTPRequestHandler):
    server: Proxy

    def forward(self) -> None:
        proxy, origin = self.server, f"http://{HOST}:{self.server.server_port}"
        body = self.rfile.read(int(self.headers.get("content-length", 0)))
        headers = {name.lower(): value for name, value in self.headers.items()}
        proxy.requests.append(Request(self.command, origin + self.path, dict(headers), body))
        if proxy.token:
            headers["authorization"] = f"Bearer {proxy.token}"
        if headers.get("origin") == origin:  # Any other origin is forwarded for the Hub to check.
            headers["origin"] = proxy.upstream
        upstream = http.client.HTTPConnection(proxy.upstream.removeprefix("http://"))
        with closing(upstream), suppress(ConnectionError, http.client.IncompleteRead):
            upstream.request(self.command, self.path, body, headers)
            response = upstream.getresponse()
            self.send_response_only(response.status)
            for name, value in response.getheaders():
                if name.lower() != "transfer-encoding":  # In HTTP/1.0 a stream ends with its connection.
                    self.send_header(name, value)
            self.end_headers()
            while chunk := response.read1():
                self.wfile.write(chunk)

    do_GET = do_POST = do_DELETE = forward
