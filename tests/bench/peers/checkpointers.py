"""Version control systems, as agents use them for checkpoints."""

from typing import ClassVar

from ..peer import Checkpointer
from ..support import remove_tree


class ShadowGit(Checkpointer):
    name = "git"
    config: ClassVar[dict[str, str]] = {}

    def start(self) -> None:
        self.store = self.home / "shadow.git"
        self.git("init", "--quiet")
        for key, value in self.config.items():
            self.git("config", key, value)

    def git(self, *args: str) -> bytes:
        return self.check_output("git", "--git-dir", self.store, "--work-tree", self.workspace, *args)

    def take_snapshot(self) -> str:
        self.git("add", "-A")
        return self.git("write-tree").decode().strip()

    def diff(self, checkpoint: str) -> bytes:
        self.git("add", "-A")
        return self.git("diff", "--cached", checkpoint)

    def restore(self, checkpoint: str) -> None:
        self.git("add", "-A")  # So that files created since the checkpoint are removed.
        self.git("read-tree", "--reset", "-u", checkpoint)

    def count_files(self, checkpoint: str) -> int:
        return self.git("ls-tree", "-r", checkpoint).count(b"\n")


class TunedShadowGit(ShadowGit):
    name = "git-tuned"
    config: ClassVar[dict[str, str]] = {
        "core.untrackedCache": "true",
        "feature.manyFiles": "true",
        "core.preloadIndex": "true",
    }


class Jujutsu(Checkpointer):
    name = "jj"

    def start(self) -> None:
        self.store = self.workspace / ".jj"
        self.env |= {"JJ_USER": "bench", "JJ_EMAIL": "bench@example.invalid"}
        self.check_output("jj", "git", "init", "--no-colocate")

    def take_snapshot(self) -> str:  # Every jj command snapshots the workspace first.
        return self.check_output("jj", "log", "--no-graph", "-r", "@", "-T", "commit_id").decode()

    def diff(self, checkpoint: str) -> bytes:
        return self.check_output("jj", "diff", "--git", "--from", checkpoint)

    def restore(self, checkpoint: str) -> None:
        self.check_output("jj", "restore", "--from", checkpoint)

    def count_files(self, checkpoint: str) -> int:
        return self.check_output("jj", "file", "list", "-r", checkpoint).count(b"\n")

    def close(self) -> None:
        remove_tree(self.workspace / ".jj")
