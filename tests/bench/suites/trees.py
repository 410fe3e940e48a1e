"""Searching a large tree, branching it, and editing a large scene."""

import json
from pathlib import Path

from ..ara.contenders import AraSession
from ..data import get_first_line
from ..peer import Peer
from ..peers.checkpointers import ShadowGit
from ..recorder import Recorder
from ..support import check, remove_tree

PATTERN, MATCHING_FILES = r"^// 4\d$", slice(40, 50)
ENTITY_COUNT = 10_000


class Ripgrep(Peer):
    name = "ripgrep"


def measure_search(peer: Ripgrep | AraSession, recorder: Recorder, files: list[Path]) -> None:
    def find_matches() -> list[str]:
        if isinstance(peer, Ripgrep):
            return peer.check_output("rg", "--line-number", PATTERN, peer.workspace).decode().splitlines()
        matches = peer.session.query("file.search", pattern=PATTERN)["matches"]
        return [f"{peer.workspace}/{match['path']}:{match['line']}:{match['text']}" for match in matches]

    peer.start()
    expected = sorted(f"{path}:1:{get_first_line(path).strip()}" for path in files[MATCHING_FILES])
    for _ in recorder.iter_rounds(weight=2):
        check(sorted(recorder.time("search", find_matches)) == expected, "wrong matches")


def measure_branches(peer: ShadowGit | AraSession, recorder: Recorder, files: list[Path]) -> None:
    """Measures the time to create a private copy of the tree and run a first command in it."""
    peer.start()
    script, expected = f"cat {files[-1].relative_to(peer.workspace)}", files[-1].read_bytes()
    if isinstance(peer, ShadowGit):
        measure_git_worktrees(peer, recorder, script, expected)
    else:
        measure_ara_branches(peer, recorder, script, expected)


def measure_git_worktrees(git: ShadowGit, recorder: Recorder, script: str, expected: bytes) -> None:
    git.git("add", "-A")
    git.git("-c", "user.name=bench", "-c", "user.email=bench@example.invalid", "-c", "gc.auto=0",
            "-c", "maintenance.auto=false", "commit", "--quiet", "--message", "Tree")  # fmt: skip

    def run_in_new_branch(copy: Path) -> bytes:
        git.git("worktree", "add", "--quiet", "--detach", str(copy))
        return git.check_output("sh", "-c", f'cd "$0" && {script}', copy)

    for index in recorder.iter_rounds(min_rounds=3):
        check(
            recorder.time("branch-shell", run_in_new_branch, git.home / f"copy-{index}") == expected,
            "wrong output",
        )
        remove_tree(git.home / f"copy-{index}")


def measure_ara_branches(ara: AraSession, recorder: Recorder, script: str, expected: bytes) -> None:
    def open_branch() -> str:
        return str(ara.session.call_action("branch", why="Measure")["branch"])

    def run_in_new_branch() -> tuple[str, bytes]:
        name = open_branch()
        turn = ara.session.apply_command("shell.run", {"command": script}, branch=name)
        return name, turn["results"][0]["stdout"].encode()

    for _ in recorder.iter_rounds() if recorder.is_selected("branch-open") else ():
        name = recorder.time("branch-open", open_branch)
        turn = ara.session.apply_command("file.write", {"path": "private", "content": "x"}, branch=name)
        check(
            len(turn["changes"]) == 1 and not (ara.workspace / "private").exists(),
            "the branch is not private",
        )
        ara.session.call_action("discard", branch=name)
    for _ in recorder.iter_rounds(min_rounds=3) if recorder.is_selected("branch-shell") else ():
        name, output = recorder.time("branch-shell", run_in_new_branch)
        check(output == expected, "wrong output")
        ara.session.call_action("discard", branch=name)


def measure_scene_edit(ara: AraSession, recorder: Recorder) -> None:
    path, ids = ara.workspace / "main.scene", [f"en_{index:012}" for index in range(ENTITY_COUNT)]
    components = {"Transform": {"x": 0, "y": 1.5, "z": -2}, "Mesh": {"source": "assets/fence.glb"}}
    entities = {id: {"name": f"Fence {id}", "parent": None, "components": components} for id in ids}
    path.write_text(json.dumps({"id": "sc_000000000000", "entities": entities}, indent=2) + "\n")
    ara.start()
    for index in recorder.iter_rounds():
        entity = ids[index * 7919 % ENTITY_COUNT]
        args = {"entity": entity, "component": "Transform", "field": "x", "value": index + 1}
        [change] = recorder.time("entity-set", ara.session.apply_command, "entity.set", args)["changes"]
        field = {"entity": entity, "pointer": "/components/Transform/x", "old": 0, "new": index + 1}
        check(change["fields"] == [field], f"wrong change: {change['fields']}")
        entities[entity] = entities[entity] | {
            "components": components | {"Transform": {"x": index + 1, "y": 1.5, "z": -2}}
        }
    check(json.loads(path.read_bytes())["entities"] == entities, "wrong scene saved")
