"""`ara claude`, with the real Claude Code."""

import json
import os
import signal
import subprocess
from pathlib import Path

import pytest

from ..bench.support import wait_until
from .agents import Claude, call_hub, find_in_result, get_session_status
from .scripts import Call


def list_process_states(claude: Claude) -> list[str]:
    session = get_session_status(claude.ara)["id"]
    response = call_hub(claude.ara, "query", session=session, query="process.list", args={})
    return [process["status"] for process in response["processes"]]


def test_the_shell_behaves_as_in_the_client_alone(claude: Claude) -> None:
    root = claude.ara.workspace
    (root / "sub").mkdir()
    turns = []
    server = Call("Bash", {"command": "echo listening; touch ready; sleep 60", "run_in_background": True})

    def get_output_path() -> Path:
        return Path(find_in_result(r"written to: (\S+\.output)", server))

    claude.run(
        change := Call("Bash", {"command": "cd sub # a comment", "description": "Enter the directory"}),
        directory := claude.call_shell("cat <<'END'\n$HOME it's\nEND\npwd; exit 3"),
        large := claude.call_shell("seq 100000 | tail -c 20000; seq 100000 > /dev/null"),
        server,
        lambda: wait_until(lambda: "listening" in get_output_path().read_text()),
        output := Call("Read", lambda: {"file_path": str(get_output_path())}),
        Call("ToolSearch", {"query": "select:TaskStop"}),
        Call("TaskStop", lambda: {"task_id": find_in_result(r"ID: (\w+)", server)}),
        lambda: wait_until(lambda: "running" not in list_process_states(claude)),
        lambda: turns.extend(get_session_status(claude.ara)["turns"]),
    )

    assert "ara-cwd" not in change.result
    assert f"Exit code 3\n$HOME it's\n{root}/sub" in directory.result
    assert "99999\n100000" in large.result
    assert "listening" in output.result
    assert turns[0]["why"] == "Enter the directory"


def test_a_subagent_is_confined_and_edits_what_it_wrote(claude: Claude, tmp_path: Path) -> None:
    path = claude.ara.workspace / "file"
    steps = [
        claude.call_write(path, "one"),
        claude.call_edit(path, "one", "two"),
        claude.call_write(tmp_path / "tool", "x"),
        claude.call_shell(f"touch {tmp_path}/shell"),
    ]
    delegation = {"description": "Delegate", "prompt": "Subtask", "run_in_background": False}

    claude.run(
        Call("Agent", delegation),
        worktree := Call("Agent", delegation | {"isolation": "worktree"}),
        # This model may edit only a file whose current version the client has read.
        arguments=("--model", "claude-haiku-4-5", *claude.default_arguments),
        subagents={"Subtask": list(steps)},
    )

    assert path.read_text() == "two\n"
    assert "ARA1401" in steps[2].result
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "project"]
    assert "cannot be confined" in worktree.result


def test_the_users_rules_and_hooks_stay_in_force(claude: Claude, tmp_path: Path) -> None:
    root = claude.ara.workspace
    hook = {"type": "command", "command": f"cat >> {tmp_path}/hook.log"}
    claude.write_settings({
        "permissions": {"allow": ["Edit(./allowed*)", "Bash(touch *)"], "deny": ["Bash(touch denied)"]},
        "hooks": {"PostToolUse": [{"matcher": "Write", "hooks": [hook]}]},
        "env": {"CLAUDE_CODE_SHELL_PREFIX": ""},
    })  # fmt: skip
    option_settings = json.dumps({"permissions": {"deny": ["Edit(./allowed-not)"]}})

    claude.run(
        claude.call_write(root / "allowed", "x"),
        claude.call_write(root / "allowed-not", "x"),
        claude.call_write(root / "unlisted", "x"),
        claude.call_shell("touch denied"),
        claude.call_shell("touch touched"),
        arguments=("--settings", option_settings, "--permission-mode", "manual", "--print"),
    )

    assert sorted(path.name for path in root.iterdir()) == ["allowed", "touched"]
    assert json.loads((tmp_path / "hook.log").read_text())["tool_input"]["content"] == "x\n"
    assert len(claude.ara.cli("history", "--by", "agent:claude-code")["transactions"]) == 2


def test_reads_are_masked_and_web_tools_need_a_scope(claude: Claude) -> None:
    ara, root = claude.ara, claude.ara.workspace
    (root / ".env").write_text("KEY=hunter2hunter2\n")
    ara.start()
    ara.rpc("secret.set", name="KEY", value="hunter2hunter2")
    plan = ara.home / ".claude/plans/plan.md"

    claude.run(
        claude.call_shell("true"),
        read := claude.call_read(root / ".env"),
        login := claude.call_read(ara.store / "login.toml"),
        claude.call_write(plan, "The plan"),
        Call("ToolSearch", {"query": "select:WebFetch,WebSearch"}),
        fetch := Call("WebFetch", {"url": f"{ara.url}/healthz", "prompt": "Summarize"}),
        search := Call("WebSearch", {"query": "anything"}),
    )

    assert "KEY=***" in read.result
    assert "hunter2" not in json.dumps(claude.provider.requests)
    assert "Ara error" in login.result
    assert plan.read_text() == "The plan\n"
    assert f"`net:{ara.url.removeprefix('http://')}`" in fetch.result
    assert "the scope `net`" in search.result


def test_tools_that_ara_cannot_confine_are_disabled(claude: Claude) -> None:
    root = claude.ara.workspace
    (root / ".claude").mkdir()
    notebook = root / "a.ipynb"
    notebook.write_text('{"cells": [], "metadata": {}, "nbformat": 4, "nbformat_minor": 5}')
    new_cell = {"new_source": "inserted", "cell_type": "code", "edit_mode": "insert"}

    claude.run(
        claude.call_read(notebook),
        Call("ToolSearch", {"query": "select:NotebookEdit,CronCreate"}),
        Call("NotebookEdit", {"notebook_path": str(notebook), **new_cell}),
        schedule := Call("CronCreate", {"cron": "0 0 1 1 *", "prompt": "Later", "durable": True}),
        claude.call_write(root / ".claude/skills/mine/SKILL.md", "A skill can declare hooks."),
        skill := Call("Skill", {"skill": "plugin-authoring"}),
        subagent := Call("Agent", {"description": "Delegate", "prompt": "Subtask"}),
    )

    assert "inserted" not in notebook.read_text()
    assert "cannot be confined" in schedule.result
    assert "skills and subagents are disabled" in skill.result
    assert "skills and subagents are disabled" in subagent.result


def test_tools_fail_closed_when_the_adapter_is_killed(claude: Claude) -> None:
    root = claude.ara.workspace

    def kill_adapter() -> None:
        adapter = subprocess.check_output(["pgrep", "-P", str(os.getpid()), "-x", "ara"])
        os.kill(int(adapter), signal.SIGKILL)

    calls = [claude.call_shell("touch shell"), claude.call_write(root / "tool", "x")]
    claude.run(kill_adapter, *calls)

    assert list(root.iterdir()) == []
    assert all("no tool runs without it" in call.result for call in calls)


@pytest.mark.parametrize("cause", ["option", "variable", "setting"])
def test_a_client_without_hooks_is_not_started(claude: Claude, cause: str) -> None:
    if cause == "variable":
        claude.ara.env["CLAUDE_CODE_SAFE_MODE"] = "1"
    claude.write_settings({"disableAllHooks": cause == "setting"})

    completed = claude.run(arguments=("--print", "--bare") if cause == "option" else None)

    assert "ARA1620" in completed.stderr
    assert claude.provider.requests == []
