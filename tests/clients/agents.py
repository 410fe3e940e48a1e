"""Claude Code and Codex, run headless through Ara against a scripted provider."""

import json
import re
import shutil
import subprocess
import tomllib
from pathlib import Path
from typing import Any

from ..bench.ara.home import Ara
from ..bench.ara.http import Connection
from .scripts import Call, Script, ScriptedProvider, Step

PROMPT = "Make the tests pass"


class Agent:
    """A client with its own sandbox and prompts off, unless `run` is given other arguments."""

    name: str
    default_arguments: tuple[str, ...]
    review_tool: str

    def __init__(self, ara: Ara, provider: ScriptedProvider, url: str) -> None:
        self.ara, self.provider = ara, provider
        for program in (self.name, "node"):
            path = shutil.which(program)
            assert path, f"{program} is not on PATH; `.ci/clients` installs it"
            ara.env["PATH"] = f"{Path(path).parent}:{ara.env['PATH']}"
        self.configure(url)

    def configure(self, url: str) -> None:
        raise NotImplementedError

    def run(
        self,
        *steps: Step,
        options: tuple[str, ...] = (),
        arguments: tuple[str, ...] | None = None,
        subagents: dict[str, list[Step]] | None = None,
    ) -> subprocess.CompletedProcess[str]:
        self.provider.script = Script({**(subagents or {}), PROMPT: list(steps)})
        arguments = self.default_arguments if arguments is None else arguments
        return subprocess.run(
            [self.ara.programs.ara, self.name, *options, "--", *arguments, PROMPT],
            cwd=self.ara.workspace, env=self.ara.env, stdin=subprocess.DEVNULL,
            capture_output=True, text=True, timeout=120,
        )  # fmt: skip

    def call_shell(self, command: str) -> Call:
        raise NotImplementedError

    def call_write(self, path: Path, line: str) -> Call:
        raise NotImplementedError

    def call_edit(self, path: Path, old_line: str, new_line: str) -> Call:
        raise NotImplementedError

    def call_read(self, path: Path) -> Call:
        return self.call_shell(f"cat {path}")


class Claude(Agent):
    name = "claude"
    default_arguments = ("--dangerously-skip-permissions", "--print")
    review_tool = "mcp__ara__ara_session"

    def configure(self, url: str) -> None:
        self.ara.env |= {
            "ANTHROPIC_BASE_URL": url,
            "ANTHROPIC_API_KEY": "mock",
            "CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC": "1",
            "IS_SANDBOX": "1",  # Lets root skip the permission prompts.
            "SHELL": "/bin/bash",
        }

    def write_settings(self, settings: object) -> None:
        (self.ara.home / ".claude").mkdir(exist_ok=True)
        (self.ara.home / ".claude/settings.json").write_text(json.dumps(settings))

    def call_shell(self, command: str) -> Call:
        return Call("Bash", {"command": command})

    def call_write(self, path: Path, line: str) -> Call:
        return Call("Write", {"file_path": str(path), "content": line + "\n"})

    def call_edit(self, path: Path, old_line: str, new_line: str) -> Call:
        return Call("Edit", {"file_path": str(path), "old_string": old_line, "new_string": new_line})

    def call_read(self, path: Path) -> Call:
        return Call("Read", {"file_path": str(path)})


class Codex(Agent):
    name = "codex"
    default_arguments = ("exec", "--dangerously-bypass-approvals-and-sandbox")
    review_tool = "mcp__ara_review.ara_session"

    def configure(self, url: str) -> None:
        (self.ara.home / ".codex").mkdir()
        (self.ara.home / ".codex/config.toml").write_text(f"""
            model = "gpt-5.5"
            model_provider = "mock"
            check_for_update_on_startup = false
            analytics.enabled = false
            features.plugins = false
            model_providers.mock = {{ name = "mock", base_url = "{url}/v1", wire_api = "responses" }}
        """)

    def call_shell(self, command: str) -> Call:
        return Call("exec_command", {"cmd": command, "yield_time_ms": 30_000})

    def call_write(self, path: Path, line: str) -> Call:
        return Call("apply_patch", f"*** Begin Patch\n*** Add File: {path}\n+{line}\n*** End Patch")

    def call_edit(self, path: Path, old_line: str, new_line: str) -> Call:
        hunk = f"@@\n-{old_line}\n+{new_line}"
        return Call("apply_patch", f"*** Begin Patch\n*** Update File: {path}\n{hunk}\n*** End Patch")


def find_in_result(pattern: str, call: Call) -> str:
    """Returns the first group of `pattern` in the result of `call`."""
    match = re.search(pattern, call.result)
    assert match, call.result
    return match[1]


def call_hub(ara: Ara, method: str, **params: Any) -> Any:
    """Calls the Hub that a client's launch has started, as its owner."""
    login = tomllib.loads((ara.store / "login.toml").read_text())
    ara.http = Connection(login["hub"]["url"].rstrip("/"), login["token"])
    return ara.rpc(method, **params)


def get_session_status(ara: Ara) -> Any:
    """Returns the status of the only live session."""
    [session] = call_hub(ara, "session.list")
    return call_hub(ara, "session.status", session=session["id"])
