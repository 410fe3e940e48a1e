"""The suites, and the contenders that each one measures."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

from ..ara.contenders import AraCheckpointer, AraCli, AraSandbox, AraSession, AraWorker
from ..ara.home import Ara
from ..peer import Peer
from ..peers.checkpointers import Jujutsu, ShadowGit, TunedShadowGit
from ..peers.codex import Codex, CodexQuickAck
from ..peers.sandboxes import Bubblewrap, CodexSandbox, CodexServerSandbox, Srt, SrtLibrary, Unconfined
from ..peers.servers import Direct, McpFilesystem, SweRex
from ..peers.ssh import Sftp, Ssh
from . import brain, checkpoints, fleet, interfaces, tools, trees

Size = Literal["small", "large"]


@dataclass(frozen=True)
class Suite:
    measure: Callable[..., None]
    """Takes a contender, a recorder and, if there is a tree, its files."""
    contenders: Sequence[type[Peer]]
    tree_size: Size | None = None


WORKERS = (AraWorker, AraCli, Direct, Codex, CodexQuickAck, SweRex, Ssh, Sftp, McpFilesystem)
SANDBOXES = (AraSandbox, Unconfined, Bubblewrap, CodexSandbox, CodexServerSandbox, Srt, SrtLibrary)
CHECKPOINTERS = (AraCheckpointer, ShadowGit, TunedShadowGit, Jujutsu)

SUITES = {
    "tools": Suite(tools.measure_tool_calls, WORKERS),
    "sandbox": Suite(tools.measure_sandbox, SANDBOXES),
    "scene": Suite(trees.measure_scene_edit, [AraSession]),
    "distance": Suite(fleet.measure_remote_calls, [Ara]),
    "revocation": Suite(fleet.measure_revocation, [Ara]),
    "brain": Suite(brain.measure_brain, [AraSession], "small"),
    "checkpoints-small": Suite(checkpoints.measure_checkpoints, CHECKPOINTERS, "small"),
    "interfaces-small": Suite(interfaces.measure_interfaces, [Ara], "small"),
    "checkpoints-large": Suite(checkpoints.measure_checkpoints, CHECKPOINTERS, "large"),
    "interfaces-large": Suite(interfaces.measure_interfaces, [Ara], "large"),
    "search": Suite(trees.measure_search, [AraSession, trees.Ripgrep], "large"),
    "branch": Suite(trees.measure_branches, [AraSession, ShadowGit], "large"),
}
