"""The streams that test the brain, and the requests that it sends, validated by the providers' own SDKs."""

import base64
import json
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import anthropic
import jsonschema
import openai
import pydantic
import pytest
from anthropic.types.message_create_params import MessageCreateParamsStreaming
from openai.lib.streaming.chat import ChatCompletionStreamState
from openai.types.chat.completion_create_params import CompletionCreateParamsStreaming
from openai.types.responses.response_create_params import ResponseCreateParamsStreaming

from ..bench.ara.home import Ara
from ..bench.ara.provider import Provider
from ..bench.support import Json, serve_in_background

STREAMS = Path(__file__).parents[1] / "e2e/streams"
STRICT: Json = {"api_key": "unused", "max_retries": 0, "_strict_response_validation": True}
HELLO: Any = [{"role": "user", "content": "Hello"}]


@dataclass
class AssembledTurn:
    """What an SDK assembled from a stream."""

    text: str
    calls: list[tuple[str, str, str]]
    stop_reason: str
    token_counts: tuple[int, int, int]
    """Input, cached and output tokens."""


def read_anthropic_stream(url: str) -> AssembledTurn:
    client = anthropic.Anthropic(base_url=url, **STRICT)
    with client.messages.stream(model="m", max_tokens=100, messages=HELLO) as stream:
        message = stream.get_final_message()
    usage, blocks = message.usage, message.content
    cached = usage.cache_read_input_tokens
    return AssembledTurn(
        "".join(block.text for block in blocks if block.type == "text"),
        [(b.id, b.name, json.dumps(b.input, ensure_ascii=False)) for b in blocks if b.type == "tool_use"],
        {"end_turn": "answer", "tool_use": "call", "max_tokens": "cut", "refusal": "refusal"}[
            message.stop_reason
        ],
        (usage.input_tokens + cached + usage.cache_creation_input_tokens, cached, usage.output_tokens),
    )


def read_responses_stream(url: str) -> AssembledTurn:
    with openai.OpenAI(base_url=f"{url}/v1", **STRICT).responses.stream(model="m", input=HELLO) as stream:
        response = list(stream)[-1].response
    calls = [
        (item.call_id, item.name, item.arguments) for item in response.output if item.type == "function_call"
    ]
    parts = [part.type for item in response.output if item.type == "message" for part in item.content]
    stop_reason = "refusal" if "refusal" in parts else "call" if calls else "answer"
    if response.incomplete_details:
        stop_reason = {"max_output_tokens": "cut"}[response.incomplete_details.reason]
    usage = response.usage
    counts = (usage.input_tokens, usage.input_tokens_details.cached_tokens, usage.output_tokens)
    return AssembledTurn(response.output_text, calls, stop_reason, counts)


def read_chat_stream(url: str) -> AssembledTurn:
    client, state = openai.OpenAI(base_url=f"{url}/v1", **STRICT), ChatCompletionStreamState()
    for chunk in client.chat.completions.create(model="m", messages=HELLO, stream=True):
        state.handle_chunk(chunk)
    [choice], usage = state.current_completion_snapshot.choices, state.current_completion_snapshot.usage
    stop_reason = {"stop": "answer", "tool_calls": "call", "length": "cut"}[choice.finish_reason]
    return AssembledTurn(
        choice.message.content or "",
        [(call.id, call.function.name, call.function.arguments) for call in choice.message.tool_calls or []],
        "refusal" if choice.message.refusal else stop_reason,
        (usage.prompt_tokens, usage.prompt_tokens_details.cached_tokens, usage.completion_tokens),
    )


APIS: dict[str, tuple[Callable[[str], AssembledTurn], Any]] = {
    "anthropic": (read_anthropic_stream, MessageCreateParamsStreaming),
    "responses": (read_responses_stream, ResponseCreateParamsStreaming),
    "chat": (read_chat_stream, CompletionCreateParamsStreaming),
}
CASES = ("answer", "call", "cut", "refusal")


def load_recording(api: str, case: str) -> bytes:
    return (STREAMS / f"{api}-{case}.sse").read_bytes()


def test_every_stream_is_checked() -> None:
    assert {path.stem for path in STREAMS.iterdir()} == {f"{api}-{case}" for api in APIS for case in CASES}


@pytest.mark.parametrize("case", CASES)
@pytest.mark.parametrize("api", APIS)
def test_the_sdk_reads_a_stream_as_the_brain_does(api: str, case: str) -> None:
    with serve_in_background(Provider(lambda _: load_recording(api, case))) as url:
        turn = APIS[api][0](url)
    assert (turn.stop_reason, turn.token_counts) == (case, (100, 80, 20))
    if case == "answer":
        assert (turn.text, turn.calls) == ("All done.", [])
    if case == "call":
        call = ("call_1", "file_write", '{"path": "a.txt", "content": "é\\n"}')
        assert (turn.text, turn.calls) == ("Writing it.", [call])


@pytest.mark.parametrize("api", APIS)
def test_the_sdk_rejects_a_stream_with_an_invalid_field(api: str) -> None:
    broken = load_recording(api, "answer").replace(b'"model":"m"', b'"model":[]')
    validation_errors = (anthropic.APIResponseValidationError, openai.APIResponseValidationError)
    with serve_in_background(Provider(lambda _: broken)) as url, pytest.raises(validation_errors):
        APIS[api][0](url)


def build_closed_schema(params: Any) -> Json:
    """Converts the SDK's parameter type to a JSON schema that rejects undeclared fields."""
    schema = pydantic.TypeAdapter(params).json_schema()
    for definition in (schema, *schema["$defs"].values()):
        if "properties" in definition:
            definition.setdefault("additionalProperties", False)
    return schema


@pytest.mark.parametrize("api", APIS)
def test_brain_requests_match_the_sdk_types(ara: Ara, api: str) -> None:
    # A truncated turn, a tool call and an answer, then a follow-up: every kind of transcript message.
    streams = [load_recording(api, case) for case in ("cut", "call", "answer", "call", "answer")]
    # The follow-up's call reads an image.
    streams[3] = streams[3].replace(b"file_write", b"file_read").replace(b"a.t", b"b.t")
    streams[3] = streams[3].replace(r", \"content\": \"é\\n\"".encode(), b"")
    gif = base64.b64encode(b"GIF89a\x10\0\x10\0" + bytes([255] * 20)).decode()
    ara.cli("do", "file.write", "-p", "path=b.txt", "-p", f"base64={gif}")
    provider = Provider(lambda _: streams.pop(0))
    with serve_in_background(provider) as url:
        ara.cli("model", "add", api, "--api", api, "--base-url", url, "--model", "m", "--effort", "high")
        run = ara.cli("run", "Write a file")
        assert ara.cli("run", "Thanks", "--session", run["session"])["answer"] == "All done."
        with serve_in_background(sdk := Provider(lambda _: load_recording(api, "answer"))) as sdk_url:
            APIS[api][0](sdk_url)
    assert [exchange.path for exchange in provider.exchanges] == [sdk.exchanges[0].path] * 5
    assert gif in json.dumps(provider.exchanges[-1].request)

    validator = jsonschema.Draft202012Validator(build_closed_schema(APIS[api][1]))
    for exchange in provider.exchanges:
        for message in exchange.request["messages"] if api == "chat" else []:
            # Compatible servers require their reasoning to be sent back. OpenAI's never sends this field.
            message.pop("reasoning_content", None)
        validator.validate(exchange.request)
    assert not validator.is_valid(exchange.request | {"unknown": 1})
