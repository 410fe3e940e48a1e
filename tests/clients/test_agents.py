"""What `ara claude` and `ara codex` have in common, with the real clients."""

import os
import shutil
import signal
import socket
import subprocess
import threading
from pathlib import Path

import pytest

from ..bench.support import HOST, wait_until
from .agents import PROMPT, Agent, call_hub, get_session_status
from .scripts import Call

CORRECT_LINE = '            write!(formatter, "{}.{}.{}", self.major, self.minor, self.patch)?;'
BROKEN_LINE = CORRECT_LINE.replace("{}.{}.{}", "{}-{}.{}")
RUN_TESTS = """
    rustc --edition 2021 -Awarnings --crate-type lib --crate-name semver src/lib.rs --out-dir $TMPDIR &&
    rustc --edition 2021 --test tests/test_version.rs --extern semver=$TMPDIR/libsemver.rlib -o $TMPDIR/t &&
    $TMPDIR/t"""
GIT = "git -c user.name=Test -c user.email=test@example.com"


def read_files(root: Path) -> dict[Path, bytes]:
    return {
        path: path.read_bytes() for path in root.rglob("*") if path.is_file() and ".git" not in path.parts
    }


def test_rollback_leaves_only_the_persons_edit(agent: Agent, crate_source: Path) -> None:
    ara, root = agent.ara, agent.ara.workspace
    sysroot = subprocess.check_output(["rustc", "--print", "sysroot"], text=True).strip()
    ara.env["PATH"] += f":{sysroot}/bin"
    shutil.copytree(crate_source, root, dirs_exist_ok=True)
    source = root / "src/display.rs"
    source.write_text(source.read_text().replace(CORRECT_LINE, BROKEN_LINE))
    ara.check_output("sh", "-c", f"git init -q && git add -A && {GIT} commit -qm First")
    expected_files = read_files(root)
    expected_files[source] += b"// The person's edit.\n"
    statuses = []

    def edit_as_person() -> None:
        with source.open("a") as file:
            file.write("// The person's edit.\n")

    completed = agent.run(
        failing := agent.call_shell(RUN_TESTS),
        agent.call_read(source),
        agent.call_edit(source, BROKEN_LINE, CORRECT_LINE),
        edit_as_person,
        [agent.call_write(root / "notes/a.md", "a"), agent.call_write(root / "notes/b.md", "b")],
        passing := agent.call_shell(RUN_TESTS),
        agent.call_shell(f"rm -r benches && git add -A && {GIT} commit -qm Fix"),
        diff := Call(agent.review_tool, {"action": "diff", "path": "src"}),
        lambda: statuses.append(get_session_status(ara)),
    )

    assert completed.returncode == 0, completed.stderr
    assert "test result: FAILED" in failing.result
    assert "test result: ok" in passing.result
    assert "{}-{}.{}" in diff.result
    assert ara.check_output("git", "log", "--format=%s") == b"Fix\nFirst\n"
    assert not (root / "benches").exists()
    assert (root / "notes/b.md").read_text() == "b\n"
    [status] = statuses
    assert {turn["why"] for turn in status["turns"]} == {PROMPT}
    assert [checkpoint["label"] for checkpoint in status["checkpoints"] if not checkpoint["auto"]] == [PROMPT]
    assert "modified src/display.rs" in completed.stderr
    assert f"ara rollback --session {status['id']}" in completed.stderr

    ara.cli("rollback")
    assert read_files(root) == expected_files
    assert ara.check_output("git", "log", "--format=%s") == b"First\n"


def test_tools_stay_within_the_scopes_until_a_person_grants_one(agent: Agent, tmp_path: Path) -> None:
    ara, root = agent.ara, agent.ara.workspace
    outside = tmp_path / "outside"
    outside.mkdir()
    (outside / "private").write_text("confidential\n")
    (root / "link").symlink_to(outside)
    ara.check_output("git", "init", "-q")

    def approve_request() -> None:
        [approval] = call_hub(ara, "approval.list")
        ara.cli("approve", approval["id"])

    with socket.create_server((HOST, 0)) as listener:
        connect = f"bash -c 'echo > /dev/tcp/{HOST}/{listener.getsockname()[1]}' && echo status=$?"
        agent.run(
            agent.call_shell(f"echo x > {outside}/shell"),
            denied_write := agent.call_write(outside / "tool", "x"),
            agent.call_write(root / "link/tool", "x"),
            agent.call_edit(root / "link/private", "confidential", "x"),
            agent.call_write(root / ".git/hooks/pre-commit", "x"),
            denied_read := agent.call_read(root / "link/private"),
            denied_connection := agent.call_shell(connect),
            denied_grant := Call(agent.review_tool, {"action": "grant", "scopes": ["net"]}),
            Call(agent.review_tool, {"action": "request", "scopes": ["net"], "why": "A test"}),
            approve_request,
            allowed_connection := agent.call_shell(connect),
        )

    assert read_files(outside) == {outside / "private": b"confidential\n"}
    assert not (root / ".git/hooks/pre-commit").exists()
    assert "outside" in denied_write.result
    assert "confidential" not in denied_read.result
    assert "status=0" not in denied_connection.result
    assert "ARA1602" in denied_grant.result
    assert "status=0" in allowed_connection.result


@pytest.mark.parametrize("role", ["server", "worker"])
def test_tools_fail_closed_when_ara_is_killed(agent: Agent, tmp_path: Path, role: str) -> None:
    ara, root = agent.ara, agent.ara.workspace

    def kill_during_command() -> None:
        wait_until((root / "started").exists)
        pids = ara.cli("status")["pids"]
        if role == "worker":
            children = subprocess.check_output(["pgrep", "-P", str(pids["agent"])])
            pids["worker"] = int(children.split()[0])
        os.kill(pids[role], signal.SIGKILL)

    killer = threading.Thread(target=kill_during_command)
    agent.run(
        killer.start,
        interrupted := agent.call_shell(f"touch started; sleep 60; touch {tmp_path}/late"),
        killer.join,
        later_shell := agent.call_shell(f"touch {tmp_path}/shell"),
        agent.call_write(tmp_path / "tool", "x"),
        agent.call_write(root / "inside", "x"),
    )

    assert "Ara" in interrupted.result
    assert sorted(path.name for path in tmp_path.iterdir()) == ["home", "project"]
    # The device agent replaces a worker, but nothing restarts the Hub.
    assert (root / "inside").exists() == (role == "worker")
    assert ("ARA2001" in later_shell.result) == (role == "server")


def test_an_unknown_version_is_not_started(agent: Agent, tmp_path: Path) -> None:
    program = tmp_path / "bin" / agent.name
    program.parent.mkdir()
    program.write_text(f'#!/bin/sh\necho "$@" >> {tmp_path}/arguments\necho codex-cli 0.100.0\n')
    program.chmod(0o755)
    agent.ara.env["PATH"] = f"{program.parent}:{agent.ara.env['PATH']}"

    completed = agent.run()

    assert completed.returncode == 1
    assert "ARA1620" in completed.stderr
    assert PROMPT not in (tmp_path / "arguments").read_text()
