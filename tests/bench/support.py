"""Assertions, polling and other shared helpers."""

import itertools
import os
import socket
import socketserver
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, TypeVar

T = TypeVar("T")
Json = dict[str, Any]
KIB, MIB = 1 << 10, 1 << 20
HOST = "127.0.0.1"


class PeerError(Exception):
    """A peer failed or returned an incorrect result."""


def check(condition: object, message: str) -> None:
    if not condition:
        raise PeerError(message)


def wait_until(probe: Callable[[], T | None], message: str = "the server did not start") -> T:
    """Retries `probe` for up to 30 s, while it returns a falsy value or its connection is refused."""
    deadline = time.monotonic() + 30
    while True:
        with suppress(ConnectionRefusedError):
            if result := probe():
                return result
        check(time.monotonic() < deadline, message)
        time.sleep(0.001)


def find_free_port() -> int:
    with socket.create_server((HOST, 0)) as listener:
        return int(listener.getsockname()[1])


@contextmanager
def serve_in_background(server: socketserver.TCPServer) -> Iterator[str]:
    """Runs a loopback server in the background, and yields its URL."""
    with server:
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        try:
            yield f"http://{HOST}:{server.server_address[1]}"
        finally:
            server.shutdown()


def read_exactly(stream: IO[bytes], size: int) -> bytes:
    data = stream.read(size)
    check(len(data) == size, "connection closed")
    return data


def remove_tree(root: Path) -> None:
    """Deletes in parallel: on disks mounted with `discard`, each unlink can wait a millisecond."""

    def remove(entry: tuple[str, list[str], list[str]]) -> None:
        directory, links, files = entry  # Real subdirectories are gone by now.
        for name in files + links:
            with suppress(FileNotFoundError):
                os.unlink(os.path.join(directory, name))
        os.rmdir(directory)

    deepest_first = sorted(os.walk(root), key=lambda entry: -entry[0].count(os.sep))
    with ThreadPoolExecutor(32) as pool:
        for _, level in itertools.groupby(deepest_first, lambda entry: entry[0].count(os.sep)):
            list(pool.map(remove, level))
