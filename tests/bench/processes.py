"""Statistics from /proc about a process and its descendants."""

from contextlib import suppress
from pathlib import Path

from .support import KIB


def list_process_tree(pid: int) -> list[Path]:
    """Returns the /proc directories of process `pid` and its descendants."""
    processes = [Path(f"/proc/{pid}")]
    for children in processes[0].glob("task/*/children"):
        with suppress(FileNotFoundError, ProcessLookupError):
            processes += [
                process for child in children.read_text().split() for process in list_process_tree(int(child))
            ]
    return processes


def is_running(process: Path, name: str) -> bool:
    with suppress(FileNotFoundError, ProcessLookupError):
        _, found, state = (process / "stat").read_text().partition(f" ({name}) ")
        return bool(found) and state[0] not in "ZX"
    return False


def get_memory_bytes(pid: int, field: str) -> int:
    """Returns the sum of `field` (Rss or Pss) over the process tree, in bytes."""
    rollups = ((process / "smaps_rollup").read_text() for process in list_process_tree(pid))
    return sum(int(rollup.partition(f"\n{field}:")[2].split()[0]) * KIB for rollup in rollups if rollup)


def get_cpu_nanoseconds(pid: int) -> dict[Path, int]:
    """Returns the CPU time of each thread separately, since threads start and exit between samples."""
    threads = (stat for process in list_process_tree(pid) for stat in process.glob("task/*/schedstat"))
    return {stat: int(stat.read_text().split()[0]) for stat in threads}
