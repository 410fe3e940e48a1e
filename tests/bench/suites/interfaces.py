"""The main calls, through each of Ara's interfaces."""

from collections.abc import Callable
from pathlib import Path

from ..ara.home import Ara
from ..ara.interfaces import Cli, Interface, McpHttp, McpStdio, Session
from ..data import get_first_line
from ..recorder import Recorder
from ..support import check
from .trees import MATCHING_FILES, PATTERN

INTERFACES: dict[str, Callable[[Ara], Interface]] = {
    "HTTP": lambda ara: ara.rpc,
    "ara mcp": McpStdio,
    "/mcp": McpHttp,
    "CLI": Cli,
}
PAGE_SIZE = 1000


def measure_interfaces(ara: Ara, recorder: Recorder, files: list[Path]) -> None:
    ara.start()
    for name, connect in INTERFACES.items():
        CallTimer(connect(ara), recorder, ara.workspace, files, f"{name}: ").time_all()


class CallTimer:
    """Times each call as the workload `prefix` + its name, and restores the tree afterwards."""

    def __init__(
        self, interface: Interface, recorder: Recorder, workspace: Path, files: list[Path], prefix: str
    ) -> None:
        self.interface = interface
        self.recorder = recorder
        self.workspace = workspace
        self.files = files
        self.prefix = prefix
        self.path, self.name = files[0], str(files[0].relative_to(workspace))
        self.session = Session(interface)

    def time_all(self) -> None:
        for step in (
            self.time_read,
            self.time_list,
            self.time_search,
            self.time_edits,
            self.time_command,
            self.time_read_only_command,
            self.time_session_calls,
        ):
            for _ in self.recorder.iter_rounds(weight=0.4):
                step()
        self.session.call_action("end")

    def time_read(self) -> None:
        response = self.recorder.time(self.prefix + "read", self.session.query, "file.read", path=self.name)
        check(response["content"] == self.path.read_text(), "wrong content read")

    def time_list(self) -> None:
        entries = self.recorder.time(self.prefix + "list", self.session.query, "file.list")["files"]
        check(len(entries) == min(PAGE_SIZE, len(self.files)), "wrong number of files listed")
        check(
            all((self.workspace / file["path"]).stat().st_size == file["size"] for file in entries),
            "wrong listing",
        )

    def time_search(self) -> None:
        response = self.recorder.time(
            self.prefix + "search", self.session.query, "file.search", pattern=PATTERN
        )
        check(
            {self.workspace / match["path"] for match in response["matches"]}
            == set(self.files[MATCHING_FILES]),
            "wrong matches",
        )

    def time_edits(self) -> None:
        time, prefix, session = self.recorder.time, self.prefix, self.session
        original, line = self.path.read_text(), get_first_line(self.path)
        checkpoint = time(prefix + "checkpoint", session.call_action, "checkpoint")["id"]
        time(
            prefix + "write",
            session.apply_command,
            "file.write",
            {"path": self.name, "content": original + "// end\n"},
        )
        time(
            prefix + "edit",
            session.apply_command,
            "file.edit",
            {"path": self.name, "old": line, "new": "// edited\n"},
        )
        check(
            self.path.read_text() == original.replace(line, "// edited\n") + "// end\n",
            "wrong content written",
        )
        [change] = time(prefix + "diff", session.call_action, "diff", checkpoint=checkpoint)["changes"]
        check("\n+// edited\n" in change["diff"] and "\n+// end\n" in change["diff"], "wrong diff")
        time(prefix + "rollback", session.call_action, "rollback", to=checkpoint)
        check(self.path.read_text() == original, "the rollback missed a change")

    def time_command(self) -> None:
        result = self.recorder.time(self.prefix + "shell.run", self.session.run_shell, "echo hi")
        check(result == (0, b"hi\n"), "wrong exit code or output")

    def time_read_only_command(self) -> None:
        result = self.recorder.time(
            self.prefix + "shell.run, writes: []", self.session.run_shell, "echo hi", writes=[]
        )
        check(result == (0, b"hi\n"), "wrong exit code or output")

    def time_session_calls(self) -> None:
        other = self.recorder.time(self.prefix + "session.begin", Session, self.interface)
        check(other.id != self.session.id, "the session is not new")
        status = self.recorder.time(self.prefix + "status", self.session.call_action, "status")
        check(status["session"] == self.session.id and status["turns"], "wrong status")
        who = self.recorder.time(self.prefix + "who", self.session.call_action, "who")
        check(any(participant["you"] for participant in who["participants"]), "the caller is not listed")
        other.call_action("end")
