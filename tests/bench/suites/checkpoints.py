"""Snapshots, diffs and rollbacks of a tree, which is restored afterwards."""

import os
import random
from pathlib import Path

from ..data import get_first_line
from ..peer import Checkpointer
from ..recorder import Recorder
from ..support import KIB, check


def measure_checkpoints(peer: Checkpointer, recorder: Recorder, files: list[Path]) -> None:
    rng, originals = random.Random(0), dict[Path, bytes]()

    def take_first_snapshot() -> str:
        peer.start()
        return peer.take_snapshot()

    def choose_file() -> Path:
        path = rng.choice(files)
        originals.setdefault(path, path.read_bytes())
        return path

    def add_line(path: Path, line: str) -> None:
        peer.edit(path, get_first_line(path), f"{get_first_line(path)}// {line}\n")

    def edit_and_snapshot(path: Path) -> str:
        add_line(path, "kept")
        return peer.take_snapshot()

    def run_and_snapshot(script: str) -> str:
        peer.run_shell(script)
        return peer.take_snapshot()

    os.sync()
    first = latest = recorder.time("first-snapshot", take_first_snapshot)
    recorder.add_size("disk", int(peer.check_output("du", "-sk", peer.store).split()[0]) * KIB)
    check(peer.count_files(first) == len(files), "files missing from the snapshot")
    os.sync()
    for _ in (
        recorder.iter_rounds(weight=3) if recorder.is_selected("edit-checkpoint", "diff", "rollback") else ()
    ):
        path = choose_file()
        latest = recorder.time("edit-checkpoint", edit_and_snapshot, path)
        expected_content = path.read_bytes()
        check(b"// kept\n" in expected_content, "the edit was not made")
        add_line(path, "shown")
        check_patch(recorder.time("diff", peer.diff, latest), "shown")
        add_line(path, "rolled back")
        recorder.time("rollback", peer.restore, latest)
        check(path.read_bytes() == expected_content, "the rollback missed a change")
    for _ in recorder.iter_rounds(weight=2) if recorder.is_selected("command-checkpoint") else ():
        script = f"echo '// ran' >> {choose_file().relative_to(peer.workspace)}"
        previous, latest = latest, recorder.time("command-checkpoint", run_and_snapshot, script)
        check_patch(peer.diff(previous), "ran")
    check(peer.diff(latest) == b"", "the diff of an unchanged tree is not empty")
    peer.run_shell(f"rm {choose_file().relative_to(peer.workspace)}; echo new > created")
    peer.restore(first)
    check(not (peer.workspace / "created").exists(), "the rollback kept a new file")
    check(
        all(path.read_bytes() == original for path, original in originals.items()),
        "the rollback missed a change",
    )


def check_patch(patch: bytes, added_line: str) -> None:
    check(
        patch.count(b"diff --git") == 1 and f"\n+// {added_line}\n".encode() in patch,
        f"wrong diff: {patch!r}",
    )
