"""Ara with default settings, in a temporary home directory."""

import json
import tomllib
from pathlib import Path
from typing import Any

from ..peer import Peer, Programs
from ..support import HOST, PeerError, wait_until
from .http import Connection


class Ara(Peer):
    name = "ara"

    def __init__(self, programs: Programs, home: Path, workspace: Path) -> None:
        super().__init__(programs, home, workspace)
        self.store = home / "ara"
        self.env |= {"ARA_HOME": str(self.store), "ARA_KEY_STORE": "file"}

    def start(self) -> None:
        """Starts a Hub and an agent, and takes the workspace's first snapshot."""
        started = self.cli("up", "--detach", "--listen", f"{HOST}:0")
        self.url: str = started["url"]
        self.device: str = started["device"]
        self.token: str = tomllib.loads((self.store / "login.toml").read_text())["token"]
        self.http = Connection(self.url, self.token)

    def close(self) -> None:
        self.cli("down")
        super().close()

    def cli(self, *arguments: str | Path) -> Any:
        return json.loads(self.check_output(self.programs.ara, "--json", *arguments))

    def rpc(self, method: str, /, **params: Any) -> Any:
        status, response = self.http.post(f"/v1/rpc/{method}", params)
        if status != 200:
            raise PeerError(f"{method}: {response}")
        return response

    def get_agent_pid(self) -> int:
        return int(self.cli("status")["pids"]["agent"])

    def enroll_with(self, hub: "Ara", url: str) -> None:
        """Enrolls this home as a second device of `hub`, through `url`. Call it instead of `start`."""
        invitation = hub.rpc("device.invite")["token"]
        self.device = self.cli("enroll", url, "--token", invitation, "--name", "remote")["id"]
        self.cli("project", "add", self.workspace)

    def start_agent(self, hub: "Ara") -> None:
        """Starts an enrolled home's agent, and waits until `hub` reports the device as online."""
        self.spawn(self.programs.ara, "agent", "run")
        wait_until(
            lambda: hub.rpc("device.show", device=self.device)["state"] == "online",
            "the agent did not connect",
        )
