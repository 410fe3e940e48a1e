"""Ara as each kind of contender. Every call passes through client, Hub, signed queue, agent and worker."""

import json
from pathlib import Path
from typing import Any

from ..peer import Checkpointer, Sandbox, Worker
from ..support import MIB, check
from .home import Ara
from .interfaces import Session

ACCEPT_RAW_HEADER = "Accept: application/octet-stream\r\n"


class AraSession(Ara):
    def start(self) -> None:
        super().start()
        self.session = Session(self.rpc)

    def to_relative_path(self, path: Path) -> str:
        return str(path).removeprefix(f"{self.workspace}/")  # `relative_to` would add 5% to a read.


class AraWorker(AraSession, Worker):
    STREAM_AFTER_S = 0.01

    def get_server_pid(self) -> int:
        return self.get_agent_pid()

    def read(self, path: Path) -> bytes:
        return self.query_raw("file.read", path=self.to_relative_path(path))[1]

    def query_raw(self, query: str, **args: Any) -> tuple[Any, bytes]:
        call = {"session": self.session.id, "query": query, "args": args}
        status, response = self.http.post_for_bytes("/v1/rpc/query", call, ACCEPT_RAW_HEADER)
        metadata, _, content = response.partition(b"\n")
        check(status == 200, f"{query}: {metadata!r}")
        return json.loads(metadata), content

    def write(self, path: Path, data: bytes) -> None:
        self.session.apply_command(
            "file.write", {"path": self.to_relative_path(path), "content": data.decode()}
        )

    def run(self, script: str) -> tuple[int, bytes]:
        turn = self.session.apply_command("shell.run", {"command": script}, wait=self.STREAM_AFTER_S)
        while "running" in turn and not turn["running"]["process"]:
            turn = self.session.query("turn.wait", checkpoint=turn["checkpoint"], wait=self.STREAM_AFTER_S)
        if "running" in turn:
            response = self.read_process_output(turn["running"]["process"])
            self.session.query("turn.wait", checkpoint=turn["checkpoint"], wait=40)
            return response
        result = turn["results"][0]
        if result.get("truncated"):
            return self.read_process_output(result["process"])
        return result["exitCode"], result["stdout"].encode()

    def read_process_output(self, process: str) -> tuple[int, bytes]:
        chunks, cursor = [], None
        while True:
            page, stdout = self.query_raw(
                "process.read", process=process, cursor=cursor, wait=40, limit=8 * MIB
            )
            chunks.append(stdout)
            if page["status"] != "running" and not page["more"]:
                return page["exitCode"], b"".join(chunks)
            cursor = page["cursor"]


class AraCli(AraWorker):
    """Starts a new process for each call, which begins and ends its own session."""

    name = "ara-cli"
    runs_commands = False

    def read(self, path: Path) -> bytes:
        return self.check_output(
            self.programs.ara, "query", "file.read", "-p", f"path={self.to_relative_path(path)}"
        )

    def write(self, path: Path, data: bytes) -> None:
        self.cli(
            "do", "file.write", "-p", f"path={self.to_relative_path(path)}", "-p", f"content={data.decode()}"
        )


class AraSandbox(AraSession, Sandbox):
    def run(self, script: str) -> tuple[int, bytes]:
        return self.session.run_shell(script)

    def run_read_only(self, script: str) -> tuple[int, bytes]:
        return self.session.run_shell(script, writes=[])


class AraCheckpointer(AraSession, Checkpointer):
    def edit(self, path: Path, old: str, new: str) -> None:
        self.session.apply_command("file.edit", {"path": self.to_relative_path(path), "old": old, "new": new})

    def run_shell(self, script: str) -> None:
        check(self.session.run_shell(script)[0] == 0, f"`{script}` failed")

    def take_snapshot(self) -> str:
        return str(self.session.call_action("checkpoint")["id"])

    def diff(self, checkpoint: str) -> bytes:
        changes = self.session.call_action("diff", checkpoint=checkpoint)["changes"]
        return "".join(change["diff"] for change in changes).encode()

    def restore(self, checkpoint: str) -> None:
        self.session.call_action("rollback", to=checkpoint)

    def count_files(self, checkpoint: str) -> int:
        return int(self.session.query("history.scan")["files"])
