"""Anthropic's Messages API."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.anthropic.usage import read_usage, updated
from cache_app.providers.cacheability import Bypass, Cacheability, check_gateway_fields
from cache_app.providers.dialect import Api, Dialect, Reader, ToolTurn, UncacheableReason, asks_for_json
from cache_app.providers.request_body import Json, has_short_limit, member, objects
from cache_app.providers.usage import count, plugin_fees
from pricing_app.core.usage import Tariff, Usage

DEFAULT_FALLBACK = "claude-(default fallback)"
"""Stands for the model that Anthropic picks under `"fallbacks": "default"`, which can be any Claude."""
_CLIENT_TOOLS = ("custom", "bash_", "text_editor_", "computer_", "memory_", "wait_", "browser_toolset_")
_FIRST_COUNT = 8
_WHOLE = ("end_turn", "stop_sequence", "tool_use")
_FLAWS = {
    "max_tokens": UncacheableReason.CUT_SHORT,
    "model_context_window_exceeded": UncacheableReason.CUT_SHORT,
    "refusal": UncacheableReason.REFUSED,
    "schema_enforcement_failed": UncacheableReason.INVALID_JSON,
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
        self._last_block = ""
        self._is_in_block = False
        self._handovers: list[Json] = []
        self._searches = 0
        self._text: list[str] = []
        self._arguments: dict[int, list[str]] = defaultdict(list)

    @property
    def is_finishing(self) -> bool:
        """Nothing says that a block is the last, but after thinking or a server tool the model always goes on."""
        is_after_answer = not self._is_in_block and self._last_block in ("text", "tool_use")
        return self.ended or is_after_answer or bool(self._message.get("stop_reason"))

    def _body(self, body: bytes) -> None:
        self._start(self._parse(_decode_message, body))
        self._usage_is_final = True
        if self._message.get("type") == "error":
            self.flaw = UncacheableReason.ERROR

    def _event(self, data: bytes) -> bool:
        if data.startswith(b"[DONE]"):  # OpenRouter adds it.
            return True
        event = self._parse(_decode_event, data)
        if event.type == "content_block_delta" and event.delta:
            if "text" in event.delta:
                self._text.append(event.delta["text"])
                self._note_output(event.delta["text"])
            elif "partial_json" in event.delta:
                self._arguments[event.index].append(event.delta["partial_json"])
                self._note_output(event.delta["partial_json"])
            else:
                self._note_reasoning(event.delta.get("thinking"))
        elif event.type == "content_block_start" and event.content_block:
            self._is_in_block = True
            self._block(event.content_block)
        elif event.type == "content_block_stop":
            self._is_in_block = False
        elif event.type == "message_start" and event.message:
            self._start(event.message)
        elif event.type == "message_delta":
            self._update(event)
        elif event.type == "message_stop":
            self.ended = True
        elif event.type == "error":
            self.flaw = UncacheableReason.ERROR
        return True

    def _start(self, message: Json) -> None:
        self._message = message
        self._note_container(message)
        if self.request.get("thread") is not None or self.request.get("diagnostics") is not None:
            self.issued.append(message.get("id", ""))
        for block in objects(message.get("content")):
            self._block(block)

    def _block(self, block: Json) -> None:
        self._block_types.add(kind := block["type"])
        self._last_block = kind
        if kind == "fallback":
            self._handovers.append(block)
            return
        self.has_output |= kind != "text"  # Thinking is billed even when none of it is shown.
        if kind == "text":
            self._text.append(block.get("text", ""))
            self._note_output(block.get("text"))
        elif kind == "thinking":
            self._note_reasoning(block.get("thinking"))
        elif kind == "web_search_tool_result" and isinstance(block.get("content"), list):  # A failed search is free.
            self._searches += 1
        elif kind.endswith("code_execution_tool_result"):
            (made := Cacheability()).content(block)
            self.issued += made.provider_ids
        elif "input" in block:
            self._note_call(block.get("name"))
            if block["input"]:
                self.output_text.append(str(block["input"]))
                self._note_output(self.output_text[-1])

    def _update(self, event: _Event) -> None:
        self._message |= event.delta or {}
        self._note_container(self._message)
        if event.usage:
            self._message["usage"] = updated(self._message.get("usage"), event.usage)
            self._usage_is_final = event.usage.get("output_tokens") is not None

    def _note_container(self, message: Json) -> None:
        if container := member(message.get("container"), "id"):
            self.issued.append(container)

    def _has_final_usage(self) -> bool:
        usage = self._message.get("usage")
        if not self._usage_is_final or None in (member(usage, "input_tokens"), member(usage, "output_tokens")):
            return False
        # A server that does not count sends zeros.
        return not self.has_output or bool(count(usage, "input_tokens", "output_tokens"))

    def _usage(self) -> Usage:
        fees = plugin_fees(self.request)
        if not self._usage_is_final:
            fees["web_search"] = self._searches
            # The first event's count of searches is 0, and must not replace this one.
            message = self._message | {"usage": (self._message.get("usage") or {}) | {"server_tool_use": None}}
        else:
            message = self._message
        # A stream's first event counts a few tokens of output, whether or not any follows.
        is_empty = self._last_block in ("", "fallback") and count(message.get("usage"), "output_tokens") <= _FIRST_COUNT
        return read_usage(message, self.tariff, self._handovers, fees, is_empty=is_empty)

    def _uncounted_searches(self) -> int:
        return 0 if self._usage_is_final else self._searches

    def _judge(self) -> UncacheableReason | None:
        stop_reason = self._message.get("stop_reason")
        is_label = stop_reason == "max_tokens" and "tool_use" not in self._block_types and has_short_limit(self.request)
        if stop_reason not in _WHOLE and not is_label:
            return _FLAWS.get(stop_reason or "", UncacheableReason.UNFINISHED)
        if self._block_types & {"server_tool_use", "mcp_tool_use"}:
            return UncacheableReason.SERVER_TOOL
        answer_format = member(self.request.get("output_config"), "format") or self.request.get("output_format")
        # After a prefilled turn or a stop sequence, the text is only part of the answer, and may be none of it.
        is_part = stop_reason == "stop_sequence" or member(self.request["messages"][-1], "role") == "assistant"
        return self._judge_answer(
            "".join(self._text),
            wants_json=asks_for_json(answer_format) and not is_part,
            tool_arguments=["".join(fragments) for fragments in self._arguments.values()],
            other_output="tool_use" in self._block_types,
        )


class Messages(Dialect):
    name = "messages"
    path = "/v1/messages"
    api = Api.ANTHROPIC
    reader = MessagesReader
    turns_field = "messages"
    ignored_fields = frozenset(("metadata",))
    takes_cache_control = True

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        container = request.get("container")
        cacheability.names_id(member(container, "id") or container)
        for skill in objects(member(container, "skills")):
            cacheability.names_state("container.skills", skill.get("type") != "anthropic")
        cacheability.names_id(member(request.get("thread"), "previous_message_id"))
        cacheability.names_id(member(request.get("diagnostics"), "previous_message_id"))
        cacheability.flag(
            Bypass.SERVER_STATE, container or request.get("thread") or request.get("fallback_credit_token")
        )
        cacheability.flag(Bypass.SERVER_STATE, member(request.get("resumption"), "type") not in (None, "disabled"))
        cacheability.flag(Bypass.SIDE_EFFECT, request.get("max_tokens") == 0 or request.get("billing_policy"))
        cacheability.flag(Bypass.SIDE_EFFECT, request.get("diagnostics") is not None)
        cacheability.flag(Bypass.SERVER_TOOL, request.get("mcp_servers"))
        cacheability.tools(request.get("tools"), _runs_on_client)
        cacheability.content(request.get("system"))
        for message in objects(request.get("messages")):
            for block in objects(message.get("content")):
                if block.get("type") == "tool_addition":
                    added = block.get("tool")
                    cacheability.tools(member(added, "definition") or added, _runs_on_client)
                else:
                    cacheability.content(block)
        is_default = request.get("fallbacks") == "default"
        check_gateway_fields(request | {"fallbacks": DEFAULT_FALLBACK} if is_default else request, cacheability)
        return cacheability

    def tool_turn(self, turn: Any) -> ToolTurn | None:
        blocks = list(objects(member(turn, "content")))
        if calls := [(block.get("name"), block.get("input")) for block in blocks if block.get("type") == "tool_use"]:
            return ToolTurn(calls)
        others = [block for block in blocks if block.get("type") != "tool_result"]
        results = [ToolTurn.of_result(block.get("content")) for block in blocks if block.get("type") == "tool_result"]
        texts, rest = [text for one in results for text in one.results], [part for one in results for part in one.rest]
        return ToolTurn(results=texts, rest=rest + others) if results else None

    def end_users(self, request: Json) -> list[Any]:
        return [member(request.get("metadata"), "user_id")]


def _runs_on_client(tool: Json) -> bool:
    kind = tool.get("type")
    # A reference switches on a tool that `tools` lists, and was judged there.
    return kind in (None, "tool_reference") or (isinstance(kind, str) and kind.startswith(_CLIENT_TOOLS))
