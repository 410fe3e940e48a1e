"""Ara, started as a user would start it. `.ci/clients` runs these tests."""

import json
import os
import subprocess
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

import pytest

from ..bench.ara.home import Ara
from ..bench.peer import Programs
from ..bench.support import serve_in_background
from .agents import Agent, Claude, Codex
from .scripts import ScriptedProvider


@pytest.fixture
def stopped_ara(tmp_path: Path) -> Iterator[Ara]:
    home, workspace = tmp_path / "home", tmp_path / "project"
    home.mkdir()
    workspace.mkdir()
    with closing(Ara(Programs(Path(os.environ["ARA_BINARY"])), home, workspace)) as ara:
        yield ara


@pytest.fixture
def ara(stopped_ara: Ara) -> Ara:
    stopped_ara.start()
    return stopped_ara


@pytest.fixture(scope="session")
def crate_source() -> Path:
    """The published source of `semver`, at the version in Cargo.lock."""
    metadata = subprocess.check_output(["cargo", "metadata", "--format-version", "1", "--locked"])
    return next(
        Path(p["manifest_path"]).parent for p in json.loads(metadata)["packages"] if p["name"] == "semver"
    )


@pytest.fixture
def provider() -> Iterator[tuple[ScriptedProvider, str]]:
    server = ScriptedProvider()
    with serve_in_background(server) as url:
        yield server, url


@pytest.fixture
def claude(stopped_ara: Ara, provider: tuple[ScriptedProvider, str]) -> Claude:
    return Claude(stopped_ara, *provider)


@pytest.fixture
def codex(stopped_ara: Ara, provider: tuple[ScriptedProvider, str]) -> Codex:
    return Codex(stopped_ara, *provider)


@pytest.fixture(params=["claude", "codex"])
def agent(request: pytest.FixtureRequest) -> Agent:
    agent: Agent = request.getfixturevalue(request.param)
    return agent
