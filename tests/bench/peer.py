"""The interfaces that the suites require of a contender. Ara implements them too."""

import os
import shlex
import signal
import subprocess
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from .support import check


@dataclass(frozen=True)
class Programs:
    ara: Path
    peers: Path = Path("/nonexistent")
    """The directory in which install.sh installed the peers."""


class Peer:
    """A contender with a temporary HOME and a workspace. `close` kills the processes that it spawned."""

    name: str

    def __init__(self, programs: Programs, home: Path, workspace: Path) -> None:
        self.programs, self.home, self.workspace = programs, home, workspace
        self.modules = programs.peers / "npm/node_modules"
        self.env = {
            "HOME": str(home),
            "TMPDIR": tempfile.mkdtemp(dir=home),
            "PATH": f"{programs.peers}/conda/bin:/usr/local/bin:/usr/bin:/bin",
            "LANG": "C.UTF-8",
            "GIT_CONFIG_NOSYSTEM": "1",
        }
        self.children: list[subprocess.Popen[bytes]] = []

    def start(self) -> None:
        """Starts the peer, and returns when it is ready for its first call."""

    def close(self) -> None:
        while self.children:
            with self.children.pop() as child, suppress(ProcessLookupError):
                os.killpg(child.pid, signal.SIGKILL)

    def spawn(self, *argv: str | Path) -> tuple[IO[bytes], IO[bytes]]:
        """Starts a long-lived process and returns its stdin and stdout."""
        with open(self.home / "stderr.log", "ab") as log:
            child = subprocess.Popen(
                argv, cwd=self.workspace, env=self.env, start_new_session=True,
                stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log,
            )  # fmt: skip
        self.children.append(child)
        assert child.stdin
        assert child.stdout
        return child.stdin, child.stdout

    def call(self, *argv: str | Path, stdin: bytes = b"") -> tuple[int, bytes]:
        """Runs a process to completion and returns its exit code and stdout."""
        with open(self.home / "stderr.log", "ab") as log:
            completed = subprocess.run(
                argv, cwd=self.workspace, env=self.env, input=stdin, stdout=subprocess.PIPE, stderr=log
            )
        return completed.returncode, completed.stdout

    def check_output(self, *argv: str | Path, stdin: bytes = b"") -> bytes:
        code, stdout = self.call(*argv, stdin=stdin)
        check(code == 0, f"{shlex.join(map(str, argv))} exited with {code}: {stdout[:500]!r}")
        return stdout


class Worker(Peer):
    """Executes tool calls. `start` spawns the server first, then connects to it."""

    runs_commands = True

    def get_server_pid(self) -> int | None:
        """Returns the root of the long-lived process tree on the machine that holds the files."""
        return self.children[0].pid if self.children else None

    def read(self, path: Path) -> bytes:
        raise NotImplementedError

    def write(self, path: Path, data: bytes) -> None:
        raise NotImplementedError

    def run(self, script: str) -> tuple[int, bytes]:
        """Runs `sh -c script` in the workspace; returns the exit code and stdout."""
        raise NotImplementedError


class Sandbox(Peer):
    """Runs a command with the workspace writable, the rest read-only, and no network."""

    confines = True
    prefix: tuple[str | Path, ...] = ()

    def run(self, script: str) -> tuple[int, bytes]:
        return self.call(*self.prefix, "sh", "-c", script)

    def run_read_only(self, script: str) -> tuple[int, bytes]:
        """Runs a `script` that is known to write nothing."""
        return self.run(script)


class Checkpointer(Peer):
    """Records, compares and restores a workspace."""

    store: Path

    def edit(self, path: Path, old: str, new: str) -> None:
        path.write_text(path.read_text().replace(old, new))

    def run_shell(self, script: str) -> None:
        self.check_output("sh", "-c", script)

    def take_snapshot(self) -> str:
        """Records the workspace; returns the id of that state."""
        raise NotImplementedError

    def diff(self, checkpoint: str) -> bytes:
        """Returns a git-style patch from the checkpoint to the workspace as it is now."""
        raise NotImplementedError

    def restore(self, checkpoint: str) -> None:
        raise NotImplementedError

    def count_files(self, checkpoint: str) -> int:
        raise NotImplementedError
