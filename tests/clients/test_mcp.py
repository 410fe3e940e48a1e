"""The official Python MCP client edits a real repository, then rolls every change back."""

import asyncio
import shutil
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Any

import httpx2
import jsonschema
import pytest
from mcp import Client, StdioServerParameters
from mcp.client.streamable_http import streamable_http_client
from mcp.types import Implementation

from ..bench.ara.home import Ara

MODES = {"2025-11-25": "legacy", "2026-07-28": "auto"}
CLIENT = Implementation(name="official-client", version="1")
SCRIPT = "rm -r tests README.md && mkdir -p notes/empty && echo hi > notes/new.txt && chmod +x src/lib.rs"


def snapshot_tree(root: Path) -> dict[str, tuple[int, bytes | None]]:
    """Returns the mode and content of every file and directory, including those in `.git`."""
    return {
        str(path.relative_to(root)): (path.stat().st_mode, path.read_bytes() if path.is_file() else None)
        for path in root.rglob("*")
    }


@asynccontextmanager
async def connect(ara: Ara, transport: str, mode: str) -> AsyncIterator[Client]:
    if transport == "stdio":  # With no Hub running, `ara mcp` starts one.
        server = StdioServerParameters(
            command=str(ara.programs.ara), args=["mcp"], env=ara.env, cwd=ara.workspace
        )
        async with Client(server, mode=mode, client_info=CLIENT, read_timeout_seconds=60) as client:
            yield client
        return
    ara.start()
    async with httpx2.AsyncClient(
        headers={"Authorization": f"Bearer {ara.token}"}, timeout=60, trust_env=False
    ) as http:
        stream = streamable_http_client(f"{ara.url}/mcp", http_client=http)
        async with Client(stream, mode=mode, client_info=CLIENT, read_timeout_seconds=60) as client:
            yield client


async def edit_and_roll_back(client: Client, root: Path) -> None:
    schemas = {tool.name: tool.input_schema for tool in (await client.list_tools()).tools}
    assert set(schemas) == {"ara_session", "ara_apply", "ara_query", "ara_describe"}

    texts: list[str] = []

    async def call(tool: str, **arguments: Any) -> Any:
        jsonschema.validate(arguments, schemas[tool])
        result = await client.call_tool(tool, arguments)
        assert not result.is_error, result.content
        texts.append(result.content[0].text)
        return result.structured_content

    before, line = snapshot_tree(root), "pub struct Version {"
    [match] = (await call("ara_query", query="file.search", args={"pattern": r"^pub struct Version \{"}))[
        "matches"
    ]
    assert (root / match["path"]).read_text().splitlines()[match["line"] - 1] == line
    assert texts == [f"{match['path']}\n{match['line']}:{line}"]

    edit = {"cmd": "file.edit", "args": {"path": match["path"], "old": line, "new": "pub struct Release {"}}
    await call("ara_apply", commands=[edit], why="Rename a type")
    turn = await call(
        "ara_apply", commands=[{"cmd": "shell.run", "args": {"command": SCRIPT}}], why="Tidy up"
    )
    assert turn["results"][0]["exitCode"] == 0, turn["results"]
    assert texts[-1].startswith("Exit status 0\n")
    assert turn["checkpoint"] in texts[-1]
    assert not (root / "tests").exists()

    failed_result = await client.call_tool("ara_apply", {"commands": [edit], "why": "The same again"})
    assert failed_result.is_error
    assert failed_result.structured_content["error"]["code"] in failed_result.content[0].text

    changes = {change["path"]: change for change in (await call("ara_session", action="diff"))["changes"]}
    deleted = [path for path, (_, data) in before.items() if path.startswith("tests/") and data is not None]
    expected = dict.fromkeys([*deleted, "README.md"], "deleted") | {
        "src/lib.rs": "modified",
        "notes/new.txt": "added",
    }
    assert {path: change["kind"] for path, change in changes.items() if "diff" in change} == expected
    assert f"\n-{line}\n+pub struct Release {{\n" in changes["src/lib.rs"]["diff"]
    assert (await call("ara_session", action="status"))["author"] == f"agent:{CLIENT.name}"

    # On a busy machine the script can last long enough to be unsure.
    unsure = [path for path, change in changes.items() if change["unsure"]]
    assert (await call("ara_session", action="rollback", undoUnsure=unsure))["notUndone"] == []
    assert snapshot_tree(root) == before


@pytest.mark.parametrize("revision", MODES)
@pytest.mark.parametrize("transport", ["stdio", "http"])
def test_rollback_restores_the_tree_byte_for_byte(
    stopped_ara: Ara, crate_source: Path, transport: str, revision: str
) -> None:
    shutil.copytree(crate_source, stopped_ara.workspace, dirs_exist_ok=True)
    git = "git -c user.name=Test -c user.email=test@example.invalid -c maintenance.auto=false"
    stopped_ara.check_output("sh", "-c", f"{git} init -q && {git} add -A && {git} commit -qm Import")

    async def run_session() -> None:
        async with connect(stopped_ara, transport, MODES[revision]) as client:
            assert client.protocol_version == revision
            await edit_and_roll_back(client, stopped_ara.workspace)

    asyncio.run(run_session())
