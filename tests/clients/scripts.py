"""Model providers on loopback that make Claude Code and Codex call a fixed list of tools."""

import json
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from ..bench.support import HOST, Json


@dataclass
class Call:
    """A tool call of the model. `result` is what the client then sends back."""

    tool: str
    arguments: Json | str | Callable[[], Json]
    result: str = ""

    def get_arguments(self) -> Json | str:
        return self.arguments() if callable(self.arguments) else self.arguments


# One response with one call or with parallel calls, or a function to run between two responses.
Step = Call | list[Call] | Callable[[], object]


@dataclass
class Script:
    """The steps of each conversation, by a text that its first prompt contains."""

    conversations: dict[str, list[Step]]
    calls: dict[str, Call] = field(default_factory=dict)

    def take_calls(self, prompts: str) -> dict[str, Call]:
        """Returns the calls of the next response by their ids, or none at the end of the conversation."""
        steps = next((steps for key, steps in self.conversations.items() if key in prompts), [])
        while steps:
            step = steps.pop(0)
            if isinstance(step, Call | list):
                calls = step if isinstance(step, list) else [step]
                batch = {f"call_{id(call)}": call for call in calls}
                self.calls |= batch
                return batch
            step()
        return {}

    def record_result(self, call_id: str, content: Any) -> None:
        if call_id in self.calls:
            blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
            self.calls[call_id].result = "\n".join(block.get("text", block["type"]) for block in blocks)


def generate_anthropic_events(script: Script, request: Json) -> Iterable[Json]:
    prompts = ""
    for message in request["messages"]:
        content = message["content"]
        for block in content if isinstance(content, list) else [{"type": "text", "text": content}]:
            if block["type"] == "tool_result":
                script.record_result(block["tool_use_id"], block["content"])
            elif message["role"] == "user":
                prompts += block.get("text", "")
    calls = script.take_calls(prompts) if request.get("tools") else {}
    usage = {"input_tokens": 1, "output_tokens": 1}
    identity = {"id": f"msg_{len(script.calls)}_{len(calls)}", "role": "assistant", "model": request["model"]}
    yield {"type": "message_start", "message": {"type": "message", "content": [], "usage": usage, **identity}}
    blocks: list[tuple[Json, Json]] = [
        (
            {"type": "tool_use", "id": call_id, "name": call.tool, "input": {}},
            {"type": "input_json_delta", "partial_json": json.dumps(call.get_arguments())},
        )
        for call_id, call in calls.items()
    ] or [({"type": "text", "text": ""}, {"type": "text_delta", "text": "Done."})]
    for index, (block, delta) in enumerate(blocks):
        yield {"type": "content_block_start", "index": index, "content_block": block}
        yield {"type": "content_block_delta", "index": index, "delta": delta}
        yield {"type": "content_block_stop", "index": index}
    stop_reason = "tool_use" if calls else "end_turn"
    yield {"type": "message_delta", "delta": {"stop_reason": stop_reason}, "usage": usage}
    yield {"type": "message_stop"}


def generate_responses_events(script: Script, request: Json) -> Iterable[Json]:
    for item in request["input"]:
        if item.get("type", "").endswith("call_output"):
            script.record_result(item["call_id"], item["output"])
    prompts = json.dumps([item for item in request["input"] if item.get("role") == "user"])
    items: list[Json] = []
    for call_id, call in (script.take_calls(prompts) if request.get("tools") else {}).items():
        namespace, _, name = call.tool.rpartition(".")
        item = {"call_id": call_id, "name": name} | ({"namespace": namespace} if namespace else {})
        arguments = call.get_arguments()
        if isinstance(arguments, str):
            items.append({"type": "custom_tool_call", "input": arguments, **item})
        else:
            items.append({"type": "function_call", "arguments": json.dumps(arguments), **item})
    answer = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Done."}]}
    yield {"type": "response.created", "response": {"id": "response"}}
    for item in items or [answer]:
        yield {"type": "response.output_item.done", "item": item}
    yield {"type": "response.completed", "response": {"id": "response"}}


class ScriptedProvider(ThreadingHTTPServer):
    """Serves the Anthropic Messages API and the OpenAI Responses API."""

    def __init__(self) -> None:
        super().__init__((HOST, 0), Handler)
        self.script = Script({})
        self.requests: list[Json] = []


class Handler(BaseHTTPRequestHandler):
    server: ScriptedProvider
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_POST(self) -> None:
        request = json.loads(self.rfile.read(int(self.headers["content-length"])))
        if not request.get("stream"):
            self.send_error(404)
            return
        self.server.requests.append(request)
        generate = generate_anthropic_events if "messages" in request else generate_responses_events
        events = generate(self.server.script, request)
        body = "".join(f"event: {event['type']}\ndata: {json.dumps(event)}\n\n" for event in events).encode()
        head = b"HTTP/1.1 200 OK\r\nContent-Type: text/event-stream\r\nContent-Length: %d\r\n\r\n" % len(body)
        self.wfile.write(head + body)

    def log_message(self, format: str, *args: Any) -> None:
        """Keeps the access log out of the test output."""
