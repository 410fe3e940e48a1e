"""The latency that the brain adds to a model that responds immediately."""

import itertools
import json
import time
from pathlib import Path
from typing import Any

from ..ara.contenders import AraSession
from ..ara.home import Ara
from ..ara.provider import Exchange, Provider
from ..data import get_first_line
from ..recorder import Recorder
from ..support import Json, check, serve_in_background
from .fleet import enroll_second_device

STEP_COUNT = 20


def read_then_answer(request: Json) -> bytes:
    """Scripts a Chat Completions model that reads PATH COUNT times for the prompt `COUNT PATH`."""
    messages = request["messages"]
    start = max(index for index, message in enumerate(messages) if message["role"] == "user")
    count, path = messages[start]["content"].split()
    choice: Json = {"delta": {"content": "Done."}, "finish_reason": "stop"}
    if sum(message["role"] == "tool" for message in messages[start:]) < int(count):
        function = {"name": "file_read", "arguments": json.dumps({"path": path})}
        call = {"index": 0, "id": f"call_{len(messages)}", "type": "function", "function": function}
        choice = {"delta": {"tool_calls": [call]}, "finish_reason": "tool_calls"}
    chunk = {"choices": [{"index": 0, **choice}], "usage": {"prompt_tokens": 100, "completion_tokens": 10}}
    return f"data: {json.dumps(chunk)}\n\ndata: [DONE]\n\n".encode()


def measure_brain(ara: AraSession, recorder: Recorder, files: list[Path]) -> None:
    provider, path = Provider(read_then_answer), files[0]
    name = str(path.relative_to(ara.workspace))

    def complete_run(steps: int, **start: Any) -> tuple[str, list[Exchange]]:
        provider.exchanges = []
        state = ara.rpc("run.start", prompt=f"{steps} {name}", **start)
        while state["state"] in ("running", "waitingForDevice"):
            state = ara.rpc("run.events", run=state["run"], cursor=state.get("cursor"), wait=40)
        check(state["state"] == "done" and state["machine"]["state"] == "warm", f"the run ended as {state}")
        results = [exchange.request["messages"][-1]["content"] for exchange in provider.exchanges[1:]]
        check(
            [get_first_line(path).strip() in result for result in results] == [True] * steps,
            "wrong tool results",
        )
        return state["session"], provider.exchanges

    def record_first_result(workload: str, started_at: float, **start: Any) -> None:
        recorder.add(workload, complete_run(1, **start)[1][1].received_at - started_at)

    ara.start()
    with serve_in_background(provider) as url:
        ara.rpc("model.add", name="scripted", api="chat", baseUrl=url, model="scripted")
        for _ in recorder.iter_rounds(min_rounds=2):
            for previous, following in itertools.pairwise(complete_run(STEP_COUNT)[1]):
                recorder.add("step", following.received_at - previous.responded_at)
            for _ in range(STEP_COUNT):
                response = recorder.time("direct-read", ara.session.query, "file.read", path=name)
                check(response["content"] == path.read_text(), "wrong content read")
        for _ in recorder.iter_rounds():
            session = complete_run(1)[0]
            record_first_result("warm", time.perf_counter(), session=session)
        with enroll_second_device(ara, ara.url, ara.workspace) as device:
            device.start_agent(ara)
            session = complete_run(1, target=device.device, project=ara.workspace.name)[0]
            for _ in recorder.iter_rounds():
                stop_agent(device, ara)
                started_at = time.perf_counter()
                device.start_agent(ara)
                record_first_result("cold", started_at, session=session)


def stop_agent(device: Ara, hub: Ara) -> None:
    device.close()
    check(hub.rpc("device.show", device=device.device)["state"] == "offline", "the agent did not disconnect")
