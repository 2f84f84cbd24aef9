"""Bedrock's Converse API, plain and streamed."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cache_app.providers.anthropic.messages import Messages
from cache_app.providers.bedrock.event_stream import FrameSplitter
from cache_app.providers.cacheability import Bypass, Cacheability
from cache_app.providers.dialect import Api, Dialect, Reader, ToolTurn, UncacheableReason, Unmetered, asks_for_json
from cache_app.providers.framing import Splitter
from cache_app.providers.request_body import (
    Json,
    Parameters,
    has_short_limit,
    holds,
    is_name,
    member,
    objects,
    parameters_of,
)
from cache_app.providers.usage import count, plain_name, served, unknown_counts
from pricing_app.core.usage import Tariff, Tokens, Usage

GUARDRAIL = "guardrail"
"""The fee of a call that a guardrail read. It is billed apart, by policy and by length."""
_READ = ("cacheReadInputTokens", "cacheReadInputTokenCount")
_WRITTEN = ("cacheWriteInputTokens", "cacheWriteInputTokenCount")
_KNOWN = dict.fromkeys(("inputTokens", "outputTokens", "totalTokens", "cacheDetails", *_READ, *_WRITTEN))
_WHOLE = ("end_turn", "tool_use", "stop_sequence")
_FLAWS = {
    "max_tokens": UncacheableReason.CUT_SHORT,
    "model_context_window_exceeded": UncacheableReason.CUT_SHORT,
    "guardrail_intervened": UncacheableReason.REFUSED,
    "content_filtered": UncacheableReason.REFUSED,
}
_IN_A_BUCKET = ("s3Location", "s3Uri")
_CALLERS_OWN_JSON = ("input", "json", "inputSchema", "input_schema", "parameters")


class _Event(Struct, rename="camel", gc=False):
    content_block_delta: Json | None = None
    content_block_start: Json | None = None
    message_stop: Json | None = None
    metadata: Json | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_reply = msgspec.json.Decoder(Json).decode


def _settings(request: Json) -> Json:
    """The parameters that the proxy acts on, under their usual names."""
    if not isinstance(config := request.get("inferenceConfig"), dict):
        return {}
    return {
        "temperature": config.get("temperature"),
        "max_tokens": config.get("maxTokens", config.get("max_new_tokens")),
    }


def check_resources(request: Json, cacheability: Cacheability) -> None:
    """Notes what is read from the account: files in S3, and a prompt that is kept there."""
    cacheability.names_state("s3Location", holds(request, _IN_A_BUCKET, _CALLERS_OWN_JSON))
    cacheability.names_state("prompt", ":prompt/" in request.get("model", ""))


def latency_modifiers(latency: Any) -> list[str]:
    return [f"latency_{plain_name(latency)}"] if is_name(latency) and latency != "standard" else []


class ConverseReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._metadata: Json = {}
        self._stop_reason: Any = None
        self._text: list[str] = []
        self._arguments: dict[Any, list[str]] = defaultdict(list)
        self._other_output = False
        self._server_tools = 0

    @property
    def is_finishing(self) -> bool:
        return self.ended or bool(self._stop_reason)

    def _body(self, body: bytes) -> None:
        self._metadata = reply = self._parse(_decode_reply, body)
        self._stop_reason = reply.get("stopReason")
        for block in objects(member(member(reply.get("output"), "message"), "content")):
            self._take(block, None)

    def _event(self, data: bytes) -> bool:
        event = self._parse(_decode_event, data)
        if block := event.content_block_delta or event.content_block_start:
            self._take(block.get("delta") or block.get("start") or {}, block.get("contentBlockIndex"))
        elif event.message_stop:
            self._stop_reason = event.message_stop.get("stopReason")
        elif event.metadata:
            self._metadata, self.ended = event.metadata, bool(self._stop_reason)
        elif event.error:
            self.flaw = UncacheableReason.ERROR
        return True

    def _take(self, block: Json, index: Any) -> None:
        """Reads a block of content, or a stream's fragment of one."""
        if "text" in block:
            self._text.append(block["text"])
            self._note_output(block["text"])
        elif thought := block.get("reasoningContent"):
            self.has_output = True
            self._note_reasoning(thought.get("text") or member(thought.get("reasoningText"), "text"))
        elif call := block.get("toolUse"):
            self._other_output = True
            self._server_tools += call.get("type") == "server_tool_use"
            if "name" in call:
                self._note_call(call["name"])
            if isinstance(arguments := call.get("input"), str) and index is not None:
                self._arguments[index].append(arguments)
                self._note_output(arguments)
            elif arguments:
                self.output_text.append(str(arguments))
                self._note_output(self.output_text[-1])
        elif block:
            self._other_output = self.has_output = True

    def _has_final_usage(self) -> bool:
        return member(self._metadata.get("usage"), "outputTokens") is not None

    def _usage(self) -> Usage:
        metadata, usage = self._metadata, self._metadata.get("usage") or {}
        written = count(usage, *_WRITTEN)
        long_lived = [part for part in objects(usage.get("cacheDetails")) if part.get("ttl") == "1h"]
        for_long = min(sum(count(part, "inputTokens") for part in long_lived), written)
        tokens = Tokens(
            count(usage, "inputTokens"),
            count(usage, *_READ),
            written - for_long,
            for_long,
            0,
            count(usage, "outputTokens"),
        )
        routed_to = member(member(metadata.get("trace"), "promptRouter"), "invokedModelId")
        modifiers = unknown_counts(usage, _KNOWN) + latency_modifiers(
            member(metadata.get("performanceConfig"), "latency")
        )
        fees = {GUARDRAIL: int(bool(self.request.get("guardrailConfig"))), "server_tool": self._server_tools}
        return Usage(
            served(self.tariff, routed_to, member(metadata.get("serviceTier"), "type"), modifiers, fees), tokens
        )

    def _judge(self) -> UncacheableReason | None:
        is_label = (
            self._stop_reason == "max_tokens" and not self._other_output and has_short_limit(_settings(self.request))
        )
        if self._stop_reason not in _WHOLE and not is_label:
            return _FLAWS.get(self._stop_reason, UncacheableReason.UNFINISHED)
        if self._server_tools:
            return UncacheableReason.SERVER_TOOL
        return self._judge_answer(
            "".join(self._text),
            wants_json=asks_for_json(member(self.request.get("outputConfig"), "textFormat")),
            tool_arguments=["".join(fragments) for fragments in self._arguments.values()],
            other_output=self._other_output,
        )


class BedrockDialect(Dialect):
    api: Api | None = Api.BEDROCK

    def splitter_for(self, content_type: bytes, asked_for_stream: bool) -> Splitter | None:
        return FrameSplitter() if b"eventstream" in content_type else None


class Converse(BedrockDialect):
    name = "converse"
    path = "/model/{model}/converse"
    reader: type[Reader] = ConverseReader
    turns_field = "messages"
    ignored_fields = frozenset(("requestMetadata",))

    def parameters_of(self, request: Json) -> Parameters:
        return parameters_of(_settings(request))

    def asked_tariff(self, request: Json, tariff: Tariff) -> Tariff:
        return replace(tariff, tier="priority") if member(request.get("serviceTier"), "type") == "priority" else tariff

    def cacheability(self, request: Json) -> Cacheability:
        # These fields reach the model as they are, and Claude takes its own tools among them.
        passed_on = request.get("additionalModelRequestFields")
        cacheability = Messages().cacheability(passed_on) if isinstance(passed_on, dict) else Cacheability()
        check_resources(request, cacheability)
        cacheability.flag(Bypass.SERVER_STATE, request.get("guardrailConfig") or request.get("promptVariables"))
        tools = member(request.get("toolConfig"), "tools")
        cacheability.flag(Bypass.SERVER_TOOL, tools and any("systemTool" in tool for tool in objects(tools)))
        return cacheability

    def tool_turn(self, turn: Any) -> ToolTurn | None:
        blocks = list(objects(member(turn, "content")))
        if calls := list(objects([block.get("toolUse") for block in blocks])):
            return ToolTurn([(call.get("name"), call.get("input")) for call in calls])
        results = [
            ToolTurn.of_result([_as_text(part) for part in objects(result.get("content"))])
            for result in objects([block.get("toolResult") for block in blocks])
        ]
        texts, rest = [text for one in results for text in one.results], [part for one in results for part in one.rest]
        return (
            ToolTurn(results=texts, rest=rest + [one for one in blocks if "toolResult" not in one]) if results else None
        )

    def end_users(self, request: Json) -> list[Any]:
        return []


def _as_text(part: Json) -> Json:
    return {"text": msgspec.json.encode(part["json"]).decode()} if "json" in part else part


class CountTokens(Unmetered):
    def __init__(self) -> None:
        super().__init__("count_tokens", "/model/{model}/count-tokens", Api.BEDROCK)

    def cacheability(self, request: Json) -> Cacheability:
        return Converse().cacheability(next(objects(member(request.get("input"), "converse")), {}))
