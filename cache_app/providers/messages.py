"""Anthropic's Messages API."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.dialect import (
    Api,
    Dialect,
    Flaw,
    Json,
    Question,
    Reader,
    asks_for_json,
    is_name,
    last_user_text,
)
from cache_app.providers.needs import Bypass, Needs, member, objects
from cache_app.providers.openai_usage import count, served
from pricing_app.usage import NO_TOKENS, SideCall, Tariff, Tokens, Usage

_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_")
_WHOLE = ("end_turn", "stop_sequence", "tool_use")
_FLAWS = {
    "max_tokens": Flaw.CUT_SHORT,
    "model_context_window_exceeded": Flaw.CUT_SHORT,
    "refusal": Flaw.REFUSED,
    "schema_enforcement_failed": Flaw.INVALID_JSON,
}


class _Event(Struct, gc=False):
    type: str = ""
    index: int = 0
    message: Json | None = None
    content_block: Json | None = None
    delta: Json | None = None
    usage: Json | None = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_message = msgspec.json.Decoder(Json).decode


class MessagesReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._message: Json = {}
        self._usage_is_final = False
        self._block_types: set[str] = set()
        self._text: list[str] = []
        self._arguments: dict[int, list[str]] = defaultdict(list)

    def _body(self, body: bytes) -> None:
        self._start(_decode_message(body))
        self._usage_is_final = True
        if self._message.get("type") == "error":
            self.flaw = Flaw.ERROR

    def _event(self, data: bytes) -> bool:
        event = _decode_event(data)
        if event.type == "content_block_delta" and event.delta:
            if "text" in event.delta:
                self._text.append(event.delta["text"])
            elif "partial_json" in event.delta:
                self._arguments[event.index].append(event.delta["partial_json"])
        elif event.type == "content_block_start" and event.content_block:
            self._block(event.content_block)
        elif event.type == "message_start" and event.message:
            self._start(event.message)
        elif event.type == "message_delta":
            self._update(event)
        elif event.type == "message_stop":
            self.ended = True
        elif event.type == "error":
            self.flaw = Flaw.ERROR
        return True

    def _start(self, message: Json) -> None:
        self._message = message
        self._note_container(message)
        if self.request.get("thread") is not None or self.request.get("diagnostics") is not None:
            self.issued.append(message.get("id", ""))
        for block in objects(message.get("content")):
            self._block(block)

    def _block(self, block: Json) -> None:
        self._block_types.add(block["type"])
        if block["type"] == "text":
            self._text.append(block.get("text", ""))
        elif block.get("input"):
            self.said.append(str(block["input"]))

    def _update(self, event: _Event) -> None:
        self._message |= event.delta or {}
        self._note_container(self._message)
        if event.usage:
            # Counts are cumulative, and the lifetime split comes only with the first event.
            reported = {field: value for field, value in event.usage.items() if value is not None}
            self._message["usage"] = (self._message.get("usage") or {}) | reported
            self._usage_is_final = True

    def _note_container(self, message: Json) -> None:
        if container := member(message.get("container"), "id"):
            self.issued.append(container)

    def _usage(self) -> Usage | None:
        usage = self._message.get("usage")
        if not self._usage_is_final or not usage or usage.get("input_tokens") is None:
            return None
        model = self._message.get("model")
        tokens, side_calls = _split_iterations(usage, model if is_name(model) else self.tariff.model)
        modifiers = [usage["speed"]] if usage.get("speed") == "fast" else []
        modifiers += ["us"] if usage.get("inference_geo") == "us" else []
        searches = count(usage.get("server_tool_use"), "web_search_requests")
        tariff = served(
            self.tariff,
            model,
            usage.get("service_tier"),
            modifiers=tuple(modifiers),
            fees=(("web_search", searches),) if searches else (),
            side_calls=side_calls,
        )
        return Usage(tariff, tokens)

    def _judge(self) -> Flaw | None:
        if (stop_reason := self._message.get("stop_reason")) not in _WHOLE:
            return _FLAWS.get(stop_reason or "", Flaw.UNFINISHED)
        if self._block_types & {"server_tool_use", "mcp_tool_use"}:
            return Flaw.SERVER_TOOL
        answer_format = member(self.request.get("output_config"), "format") or self.request.get("output_format")
        # After a prefilled turn or a stop sequence, the text is only part of the answer, and may be none of it.
        is_part = stop_reason == "stop_sequence" or member(self.request["messages"][-1], "role") == "assistant"
        return self._judge_answer(
            "".join(self._text),
            wants_json=asks_for_json(answer_format) and not is_part,
            tool_arguments=["".join(fragments) for fragments in self._arguments.values()],
            other_output="tool_use" in self._block_types,
        )


def _tokens(usage: Json) -> Tokens:
    written, output = count(usage, "cache_creation_input_tokens"), count(usage, "output_tokens")
    written_long = min(count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"), written)
    thinking = min(count(usage.get("output_tokens_details"), "thinking_tokens"), output)
    return Tokens(
        input=count(usage, "input_tokens"),
        cache_read=count(usage, "cache_read_input_tokens"),
        cache_write=written - written_long,
        cache_write_long=written_long,
        output=output - thinking,
        reasoning=thinking,
    )


def _split_iterations(usage: Json, model: str) -> tuple[Tokens, tuple[SideCall, ...]]:
    """The top level leaves out compaction and advisor calls, and sums prompts that each have their own band."""
    iterations = list(objects(usage.get("iterations")))
    answering = [step for step in iterations if step.get("type") in ("message", "fallback_message")]
    side_calls = tuple(
        SideCall(step["model"] if is_name(step.get("model")) else model, _tokens(step))
        for step in iterations
        if not answering or step is not answering[-1]
    )
    if not side_calls:
        return _tokens(usage), ()
    last = _tokens(answering[-1] if answering else usage)
    return last + sum((call.tokens for call in side_calls), NO_TOKENS), side_calls


class Messages(Dialect):
    name = "messages"
    path = "/v1/messages"
    api = Api.ANTHROPIC
    reader = MessagesReader
    ignored_fields = frozenset(("metadata",))

    def needs(self, request: Json) -> Needs:
        needs = Needs()
        container = request.get("container")
        needs.handle(member(container, "id") or container)
        for skill in objects(member(container, "skills")):
            needs.names_state("container.skills", skill.get("type") != "anthropic")
        needs.handle(member(request.get("thread"), "previous_message_id"))
        needs.handle(member(request.get("diagnostics"), "previous_message_id"))
        needs.flag(Bypass.SERVER_STATE, container or request.get("thread") or request.get("fallback_credit_token"))
        needs.flag(Bypass.SERVER_STATE, member(request.get("resumption"), "type") not in (None, "disabled"))
        needs.flag(Bypass.SIDE_EFFECT, request.get("max_tokens") == 0 or request.get("billing_policy"))
        needs.flag(Bypass.SIDE_EFFECT, request.get("diagnostics") is not None)
        needs.flag(Bypass.SERVER_TOOL, request.get("mcp_servers"))
        needs.tools(request.get("tools"), _runs_on_client)
        needs.content(request.get("system"))
        for message in objects(request.get("messages")):
            for block in objects(message.get("content")):
                if block.get("type") == "tool_addition":
                    added = block.get("tool")
                    needs.tools(member(added, "definition") or added, _runs_on_client)
                else:
                    needs.content(block)
        return needs

    def question(self, request: Json) -> Question | None:
        return last_user_text(request, "messages")

    def end_users(self, request: Json) -> list[Any]:
        return [member(request.get("metadata"), "user_id")]


def _runs_on_client(tool: Json) -> bool:
    kind = tool.get("type")
    # A reference switches on a tool that `tools` lists, and was judged there.
    return kind in (None, "tool_reference") or (isinstance(kind, str) and kind.startswith(_CLIENT_TOOLS))
