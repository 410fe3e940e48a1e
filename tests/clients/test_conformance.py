"""The official MCP conformance suite, against /mcp. It cannot send a token, so a proxy adds one."""

import subprocess
from pathlib import Path

import pytest

from ..bench.ara.home import Ara
from ..bench.support import serve_in_background
from .proxy import Proxy


@pytest.mark.parametrize("revision", ["2025-11-25", "2026-07-28"])
def test_only_expected_checks_fail(ara: Ara, revision: str) -> None:
    expected_failures = Path(__file__).parent / f"conformance-{revision}.yml"
    with serve_in_background(Proxy(ara.url, ara.token)) as url:
        options = [
            "--url",
            f"{url}/mcp",
            "--requirements",
            revision,
            "--expected-failures",
            expected_failures,
        ]
        subprocess.run(["conformance", "server", *options], cwd=ara.home, check=True, timeout=120)
