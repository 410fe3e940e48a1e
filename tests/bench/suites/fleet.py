"""Calls to a device with high latency, and the revocation of a device."""

import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager
from functools import partial
from pathlib import Path

from ..ara.home import Ara
from ..ara.interfaces import Session
from ..ara.relay import create_latency_relay
from ..data import make_tree
from ..processes import is_running, list_process_tree
from ..recorder import Recorder
from ..support import serve_in_background, wait_until
from .interfaces import CallTimer

ROUND_TRIP_S = 0.040


@contextmanager
def enroll_second_device(hub: Ara, url: str, workspace: Path) -> Iterator[Ara]:
    with closing(Ara(hub.programs, Path(tempfile.mkdtemp(dir=hub.home)), workspace)) as device:
        device.enroll_with(hub, url)
        yield device


def measure_remote_calls(hub: Ara, recorder: Recorder) -> None:
    hub.start()
    workspace = hub.home / "remote"
    files = make_tree(workspace, 100)
    with (
        serve_in_background(create_latency_relay(hub.url, ROUND_TRIP_S)) as url,
        enroll_second_device(hub, url, workspace) as device,
    ):
        device.start_agent(hub)
        CallTimer(partial(hub.rpc, project=workspace.name), recorder, workspace, files, "").time_all()


def measure_revocation(ara: Ara, recorder: Recorder) -> None:
    def revoke(command: Path) -> None:
        ara.rpc("device.revoke", device=ara.device)
        wait_until(lambda: not is_running(command, "sleep"), "the command outlived its device")

    def find_command() -> Path | None:
        return next((process for process in list_process_tree(agent) if is_running(process, "sleep")), None)

    for _ in recorder.iter_rounds(min_rounds=3):
        ara.start()  # `ara up` replaces a revoked device.
        agent = ara.get_agent_pid()
        Session(ara.rpc).apply_command("shell.run", {"command": "trap '' TERM; exec sleep 60"}, wait=0)
        recorder.time("revoke", revoke, wait_until(find_command, "the command did not start"))
