"""A TCP relay on loopback that adds latency."""

import socket
import socketserver
import time
from contextlib import suppress
from queue import SimpleQueue
from threading import Thread
from urllib.parse import urlsplit

from ..support import HOST, MIB


def forward_with_delay(source: socket.socket, sink: socket.socket, delay: float) -> None:
    """Forwards each chunk `delay` seconds after its own arrival, so that delays do not accumulate."""
    in_flight = SimpleQueue[tuple[float, bytes]]()

    def receive() -> None:
        with suppress(OSError):
            while chunk := source.recv(MIB):
                in_flight.put((time.monotonic() + delay, chunk))
        in_flight.put((0, b""))

    Thread(target=receive, daemon=True).start()
    with suppress(OSError):
        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        for due_at, chunk in iter(in_flight.get, (0, b"")):
            time.sleep(max(0, due_at - time.monotonic()))
            sink.sendall(chunk)
        sink.shutdown(socket.SHUT_WR)


def create_latency_relay(url: str, round_trip: float) -> socketserver.TCPServer:
    class Handler(socketserver.BaseRequestHandler):
        def handle(self) -> None:
            with socket.create_connection((HOST, urlsplit(url).port or 80)) as upstream:
                Thread(
                    target=forward_with_delay, args=(self.request, upstream, round_trip / 2), daemon=True
                ).start()
                forward_with_delay(upstream, self.request, round_trip / 2)

    server = socketserver.ThreadingTCPServer((HOST, 0), Handler)
    server.daemon_threads = True
    return server
