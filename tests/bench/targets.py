"""The rows of the headline table: what Ara is compared with, and what it aims for."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Source:
    """Selects a figure in a suite: the best contender, or the worst workload if `workload` is None."""

    suite: str
    workload: str | None
    contenders: tuple[str, ...] = ("ara",)


@dataclass(frozen=True)
class Target:
    text: str
    is_met: Callable[[float, float], bool]
    """Takes Ara's figure and the peer's."""


@dataclass(frozen=True)
class Row:
    title: str
    ara: Source
    peers: tuple[Source, ...]
    """The figures of these sources are summed."""
    target: Target


def require_speedup(factor: float) -> Target:
    return Target("level" if factor == 1 else f"{factor:g}x", lambda ara, peer: ara * factor <= peer)


def require_max_latency(limit: float) -> Target:
    return Target(f"under {limit:g} ms", lambda ara, _: ara < limit)


def require_max_overhead(limit: float) -> Target:
    return Target(f"adds under {limit:g} ms", lambda ara, peer: ara - peer < limit)


def build_peer_row(title: str, suite: str, workload: str, peers: tuple[str, ...], target: Target) -> Row:
    return Row(title, Source(suite, workload), (Source(suite, workload, peers),), target)


SERVERS = ("codex-quickack", "codex", "swerex")
FILE_SERVERS = (*SERVERS, "sftp", "mcp-fs")
VERSION_CONTROL_PEERS = ("git", "git-tuned", "jj")
CONFINED = Source("sandbox", "confined-true", ("codex-warm", "srt-warm"))
LARGE_CHECKPOINTS_SUITE = "checkpoints-large"


def build_command_row(size: str, factor: int) -> Row:
    suite = f"checkpoints-{size}"
    return Row(
        f"Confined command plus checkpoint, {{{size}:,}} files",
        Source(suite, "command-checkpoint"),
        (CONFINED, Source(suite, "edit-checkpoint", VERSION_CONTROL_PEERS)),
        require_speedup(factor),
    )


ROWS = {
    "edit": build_peer_row(
        "Edit plus checkpoint, {large:,} files",
        LARGE_CHECKPOINTS_SUITE,
        "edit-checkpoint",
        VERSION_CONTROL_PEERS,
        require_speedup(100),
    ),
    "diff": build_peer_row(
        "Diff of one file, {large:,} files",
        LARGE_CHECKPOINTS_SUITE,
        "diff",
        VERSION_CONTROL_PEERS,
        require_speedup(100),
    ),
    "rollback": build_peer_row(
        "Rollback of one file, {large:,} files",
        LARGE_CHECKPOINTS_SUITE,
        "rollback",
        VERSION_CONTROL_PEERS,
        require_speedup(100),
    ),
    "command-small": build_command_row("small", 5),
    "command-large": build_command_row("large", 2),
    "read-only": Row(
        "Confined command that writes nothing",
        Source("sandbox", "confined-true"),
        (CONFINED,),
        require_speedup(15),
    ),
    "snapshot": build_peer_row(
        "First snapshot, {large:,} files",
        LARGE_CHECKPOINTS_SUITE,
        "first-snapshot",
        VERSION_CONTROL_PEERS,
        require_speedup(4),
    ),
    "disk": build_peer_row(
        "Disk used by that snapshot",
        LARGE_CHECKPOINTS_SUITE,
        "disk",
        VERSION_CONTROL_PEERS,
        require_speedup(3),
    ),
    "read-1m": build_peer_row("Read 1 MiB", "tools", "read-1m", FILE_SERVERS, require_speedup(2)),
    "output": build_peer_row(
        "32 MiB of command output", "tools", "stream-32m", (*SERVERS, "ssh"), require_speedup(2)
    ),
    "read-4k": build_peer_row("Read 4 KiB", "tools", "read-4k", FILE_SERVERS, require_speedup(1)),
    "write-4k": build_peer_row("Write 4 KiB", "tools", "write-4k", FILE_SERVERS, require_speedup(1)),
    "cli": Row(
        "One read from a fresh process",
        Source("tools", "read-4k", ("ara-cli",)),
        (Source("tools", "read-4k", ("ssh",)),),
        require_speedup(3),
    ),
    "idle-memory": build_peer_row(
        "Idle memory of agent plus worker", "tools", "idle-rss", SERVERS, require_speedup(2)
    ),
    "idle-cpu": Row(
        "Their CPU time in an idle second", Source("tools", "idle-cpu"), (), require_max_latency(0.1)
    ),
    "search": build_peer_row(
        "Search, {large:,} files",
        "search",
        "search",
        ("ripgrep",),
        Target("within 1.2x", lambda ara, peer: ara <= 1.2 * peer),
    ),
    "distance": Row(
        "Slowest short call, 40 ms from the Hub", Source("distance", None), (), require_max_latency(45)
    ),
    "spawn": build_peer_row(
        "Confined `sh -c true`", "sandbox", "confined-true", ("unconfined",), require_max_overhead(2)
    ),
    "scene": Row("`entity.set`, 10,000 entities", Source("scene", "entity-set"), (), require_max_latency(20)),
    "branch-open": Row(
        "Open a branch, {large:,} files", Source("branch", "branch-open"), (), require_max_latency(10)
    ),
    "branch-shell": build_peer_row(
        "A branch and its first command, {large:,} files",
        "branch",
        "branch-shell",
        ("git",),
        require_speedup(1),
    ),
    "step": Row(
        "One step of the brain",
        Source("brain", "step"),
        (Source("brain", "direct-read"),),
        require_max_overhead(2),
    ),
    "follow-up": Row(
        "A follow-up's first tool result, {small:,} files",
        Source("brain", "warm"),
        (Source("brain", "cold"),),
        Target("10x, and under 10 ms", lambda warm, cold: warm < 10 and warm * 10 <= cold),
    ),
    "revoke": Row(
        "From `device.revoke` to a command's end",
        Source("revocation", "revoke"),
        (),
        require_max_latency(1000),
    ),
}
