"""`ara codex`, with the real Codex."""

from contextlib import closing
from pathlib import Path

from ..bench.ara.home import Ara
from .agents import Codex, find_in_result
from .scripts import Call

EXEC = ("exec", "--skip-git-repo-check")


def test_a_terminal_takes_input_and_project_instructions_load(codex: Codex) -> None:
    (codex.ara.workspace / "AGENTS.md").write_text("Indent with seven spaces.")
    terminal = Call("exec_command", {"cmd": "sed s/^/got:/", "tty": True, "yield_time_ms": 250})

    def call_stdin(text: str) -> Call:
        return Call(
            "write_stdin",
            lambda: {
                "session_id": int(find_in_result(r"ID (\d+)", terminal)),
                "chars": text,
                "yield_time_ms": 2000,
            },
        )

    codex.run(terminal, reply := call_stdin("hello\n"), interrupt := call_stdin("\x03"))

    assert "got:hello" in reply.result
    assert "exited with code 130" in interrupt.result
    request = codex.provider.requests[0]
    assert "Indent with seven spaces." in str(request["input"])
    assert "web_search" not in [tool["type"] for tool in request["tools"]]


def test_the_users_read_only_sandbox_stays_in_force(codex: Codex) -> None:
    root = codex.ara.workspace

    codex.run(
        shell := codex.call_shell("touch shell; echo ran"),
        codex.call_write(root / "tool", "x"),
        arguments=(*EXEC, "--sandbox", "read-only"),
    )

    assert "ran" in shell.result
    assert list(root.iterdir()) == []


def test_a_resumed_conversation_is_confined(codex: Codex, tmp_path: Path) -> None:
    codex.ara.check_output("codex", *EXEC, "Start without Ara")

    codex.run(
        denied := codex.call_shell(f"touch inside {tmp_path}/outside"),
        arguments=("exec", "resume", "--last", "--dangerously-bypass-approvals-and-sandbox"),
    )

    assert "Start without Ara" in str(codex.provider.requests[-1]["input"])
    assert (codex.ara.workspace / "inside").exists(), denied.result
    assert not (tmp_path / "outside").exists()


def test_another_executor_is_refused(codex: Codex) -> None:
    (codex.ara.home / ".codex/environments.toml").write_text("include_local = true")

    assert "environments.toml selects another executor" in codex.run().stderr
    assert codex.provider.requests == []


def test_a_target_gets_the_changes_in_its_copy(codex: Codex, tmp_path: Path) -> None:
    ara = codex.ara
    home, copy = tmp_path / "remote-home", tmp_path / "remote/project"
    home.mkdir()
    copy.mkdir(parents=True)
    (copy / "file").write_text("one\n")
    ara.start()
    with closing(Ara(ara.programs, home, copy)) as remote:
        remote.enroll_with(ara, ara.url)
        remote.start_agent(ara)

        completed = codex.run(
            codex.call_edit(Path("file"), "one", "two"),
            codex.call_shell("cp file copy"),
            options=("--target", "remote"),
        )

    assert (copy / "copy").read_text() == "two\n", completed.stderr
    assert list(ara.workspace.iterdir()) == []
    assert "ara session move --session" in completed.stderr
