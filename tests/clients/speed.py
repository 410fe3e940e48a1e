"""Times tool calls in the real clients: bare, under the client's own sandbox, and through Ara.

Usage: python -m tests.clients.speed PATH_TO_ARA

A figure is the median time from the provider's tool call to the client's next request. Both clients
must be on PATH, and Claude Code's sandbox needs bubblewrap and socat.
"""

import itertools
import json
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path

from ..bench.ara.home import Ara
from ..bench.peer import Programs
from ..bench.support import check, serve_in_background
from .agents import PROMPT, Agent, Claude, Codex
from .scripts import Call, Script, ScriptedProvider, Step

CALL_COUNT = 30
CLAUDE_SANDBOX = {"sandbox": {"enabled": True, "failIfUnavailable": True}}
SANDBOX_ARGUMENTS = {
    "claude": ("--settings", json.dumps(CLAUDE_SANDBOX), *Claude.default_arguments),
    "codex": ("exec", "--skip-git-repo-check", "--sandbox", "workspace-write"),
}


def measure_calls(agent: Agent, argv: list[str | Path], build_call: Callable[[int], Call]) -> float:
    """Returns the median duration of the calls, each of which must create the file named by its index."""
    ara = agent.ara
    timestamps: list[float] = []
    steps: list[Step] = []
    for index in range(CALL_COUNT):
        steps += [build_call(index), lambda: timestamps.append(time.perf_counter())]
    agent.provider.script = Script({PROMPT: steps})
    subprocess.run(
        [*argv, PROMPT], cwd=ara.workspace, env=ara.env, input=b"", capture_output=True, check=True
    )
    for index in range(CALL_COUNT):
        check((ara.workspace / str(index)).exists(), f"call {index} of {argv} had no effect")
        (ara.workspace / str(index)).unlink()
    return statistics.median(end - start for start, end in itertools.pairwise(timestamps))


def print_rows(agent: Agent) -> None:
    commands: dict[str, list[str | Path]] = {
        "bare": [agent.name, *agent.default_arguments],
        "own sandbox": [agent.name, *SANDBOX_ARGUMENTS[agent.name]],
        "ara": [agent.ara.programs.ara, agent.name, "--", *agent.default_arguments],
    }
    tools: dict[str, Callable[[int], Call]] = {
        "shell": lambda index: agent.call_shell(f"echo x > {index}"),
        "write": lambda index: agent.call_write(agent.ara.workspace / str(index), "x"),
    }
    for tool, build_call in tools.items():
        cells = [
            f"{mode} {measure_calls(agent, argv, build_call) * 1000:.1f} ms"
            for mode, argv in commands.items()
        ]
        print(f"{agent.name} {tool}: {', '.join(cells)}", flush=True)


def main() -> None:
    for agent_class in (Claude, Codex):
        provider = ScriptedProvider()
        with tempfile.TemporaryDirectory() as directory, serve_in_background(provider) as url:
            home, workspace = Path(directory, "home"), Path(directory, "project")
            home.mkdir()
            workspace.mkdir()
            with closing(Ara(Programs(Path(sys.argv[1]).resolve()), home, workspace)) as ara:
                print_rows(agent_class(ara, provider, url))


if __name__ == "__main__":
    main()
