"""OpenAI's Responses API."""

from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.cacheability import Bypass, Cacheability, check_gateway_fields
from cache_app.providers.dialect import (
    Api,
    Dialect,
    JobKind,
    Question,
    Reader,
    ToolTurn,
    UncacheableReason,
    asks_for_json,
)
from cache_app.providers.openai.chat import check_prompt_cache_options
from cache_app.providers.openai.usage import has_totals, read_usage
from cache_app.providers.request_body import Json, has_short_limit, is_true, member, objects
from cache_app.providers.stored_objects import StoredObject
from cache_app.providers.tool_fees import container_of, response_fees
from cache_app.providers.usage import plugin_fees
from pricing_app.core.usage import MODEL_ROUTER, Tariff, Usage

_CLIENT_TOOLS = ("function", "custom", "computer", "computer_use_preview", "local_shell", "apply_patch")
_CLIENT_CALLS = (
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "tool_search_call",
)
_DEFAULT_IMAGE_MODEL = "gpt-image-2.6-sunburst"
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_FLAWS = {"incomplete": UncacheableReason.CUT_SHORT, "failed": UncacheableReason.ERROR}
_TOOL_LISTS = ("additional_tools", "tool_search_output")


class _Event(Struct, gc=False):
    type: str = ""
    response: Json | None = None
    item: Json | None = None
    delta: Any = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(Json).decode


class ResponsesReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._response: Json = {}
        self._streamed_items: list[Json] = []
        self._open_item: Json | None = None

    @property
    def is_finishing(self) -> bool:
        """Nothing says that an item is the last, but after reasoning or a server tool the model always goes on."""
        if self.ended or self._open_item or not self._streamed_items:
            return self.ended
        last = self._streamed_items[-1]
        return last.get("type") in ("message", "function_call", *_CLIENT_CALLS) and last.get("phase") != "commentary"

    @property
    def job(self) -> Any:
        is_running = self._response.get("status") in ("queued", "in_progress")
        return self._response.get("id") if is_running and is_true(self.request.get("background")) else None

    def _body(self, body: bytes) -> None:
        self._take(self._parse(_decode_response, body))

    def _event(self, data: bytes) -> bool:
        if data.startswith(b"[DONE]"):  # OpenRouter adds it.
            return True
        event = self._parse(_decode_event, data)
        if event.type == "error" or event.error:
            self.flaw = UncacheableReason.ERROR
        if event.delta:
            if event.type != "response.audio.delta":  # That is base64.
                (self._note_reasoning if "reasoning" in event.type else self._note_output)(event.delta)
        elif event.response:
            self._take(event.response)
            self.ended = event.type in _LAST_EVENTS
        elif event.item and event.type == "response.output_item.added":
            self._open_item = event.item
            self._note_item(event.item)
        elif event.item and event.type == "response.output_item.done":
            self._open_item, self.has_output = None, True
            self._streamed_items.append(event.item)
            self._note_ids(event.item)
            if event.item.get("type") == "reasoning" and not event.item.get("content"):
                self._output_seen.add_hidden_reasoning(event.item.get("encrypted_content"))
        return True

    def _take(self, response: Json) -> None:
        self._response = response
        self.issued.append(response.get("id", ""))
        is_unseen = not self.has_output
        for item in objects(response.get("output")):
            self._note_ids(item)
            if is_unseen:
                self._note_item(item)

    def _note_item(self, item: Json) -> None:
        self.has_output |= item.get("type") != "message"  # Reasoning is billed even when none of it is shown.
        if "call_id" in item:
            self._note_call(item.get("name"))
        self._note_output(item.get("arguments"))
        for part in (*objects(item.get("content")), *objects(item.get("summary"))):
            (self._note_reasoning if item.get("type") == "reasoning" else self._note_output)(part.get("text"))

    def _note_ids(self, item: Json) -> None:
        if container := container_of(item):
            self.issued.append(container)
        if self.request.get("store") is not False:
            self.issued.append(item.get("id", ""))

    @property
    def _output(self) -> list[Json]:
        return list(objects(self._response.get("output"))) or [*self._streamed_items, *objects(self._open_item)]

    def _has_final_usage(self) -> bool:
        return self.ended and not self.job and has_totals(self._response.get("usage"), has_output=self.has_output)

    def _usage(self) -> Usage:
        response, request, fees = self._response, self.request, plugin_fees(self.request)
        items = self._output
        provider_ids = Responses().cacheability(request).provider_ids if any(map(container_of, items)) else []
        is_continued = bool(request.get("previous_response_id") or request.get("conversation"))
        fees |= response_fees(response, items, _tools_of(request), provider_ids, is_continued=is_continued)
        modifiers = (MODEL_ROUTER,) if response.get("model_selection_details") else ()
        usage, tier = response.get("usage"), response.get("service_tier")
        return read_usage(usage, self.tariff, response.get("model"), tier, fees, modifiers)

    def _uncounted_searches(self) -> int:
        searches = sum(item.get("type") == "web_search_call" for item in self._streamed_items)
        return 0 if self._response.get("usage") else searches

    def _judge(self) -> UncacheableReason | None:
        if self._response.get("error"):
            return UncacheableReason.ERROR
        if (status := self._response.get("status")) != "completed" and not self._is_label():
            return _FLAWS.get(status or "", UncacheableReason.UNFINISHED)
        text, arguments, other_output = "", [], False
        for item in self._output:
            kind = item.get("type")
            if kind == "message":
                parts = list(objects(item.get("content")))
                if any(part.get("type") == "refusal" for part in parts):
                    return UncacheableReason.REFUSED
                text = "".join(part.get("text", "") for part in parts) or text
            elif kind == "function_call":
                arguments.append(item.get("arguments") or "")
            elif kind in _CLIENT_CALLS:
                self.output_text.append(str(item))
                other_output = True
            elif kind not in ("reasoning", "compaction"):
                return UncacheableReason.SERVER_TOOL
        wants_json = asks_for_json(member(self.request.get("text"), "format"))
        return self._judge_answer(text, wants_json=wants_json, tool_arguments=arguments, other_output=other_output)

    def _is_label(self) -> bool:
        return (
            self._response.get("status") == "incomplete"
            and member(self._response.get("incomplete_details"), "reason") == "max_output_tokens"
            and has_short_limit(self.request)
            and all(item.get("type") in ("message", "reasoning") for item in self._output)
        )


class Responses(Dialect):
    """No field is ignored: the reply echoes `user` and `metadata`, so a replay would show them to another caller."""

    name = "responses"
    path = "/v1/responses"
    api = Api.OPENAI
    reader = ResponsesReader
    job_kind = JobKind.RESPONSE
    turns_field = "input"

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        cacheability.names_id(request.get("previous_response_id"))
        cacheability.names_id(member(request.get("conversation"), "id") or request.get("conversation"))
        cacheability.names_state("prompt", request.get("prompt"))
        cacheability.names_state("continuation_id", member(request.get("background_options"), "continuation_id"))
        cacheability.flag(Bypass.BACKGROUND, request.get("background"))
        cacheability.tools(tools := _tools_of(request), _runs_on_client)
        if any(tool.get("type") == "image_generation" and not tool.get("model") for tool in tools):
            cacheability.may_call(_DEFAULT_IMAGE_MODEL)
        check_gateway_fields(request, cacheability)
        check_prompt_cache_options(request, cacheability)
        for item in objects(request.get("input")):
            if _is_reference(item):
                cacheability.names_id(item.get("id"))
            if item.get("type") not in _TOOL_LISTS:
                cacheability.content(item)
        return cacheability

    def question(self, request: Json) -> Question | None:
        if isinstance(text := request.get("input"), str) and not request.get("tools"):
            return Question(text, request | {"input": None})
        return super().question(request)

    def tool_turn(self, turn: Any) -> ToolTurn | None:
        match member(turn, "type"):
            case "function_call" | "custom_tool_call":
                return ToolTurn([(turn.get("name"), turn.get("arguments") or turn.get("input"))])
            case "function_call_output" | "custom_tool_call_output":
                return ToolTurn.of_result(turn.get("output"))
            case "reasoning":
                return ToolTurn()
            case "message" if turn.get("phase") == "commentary" or (turn.get("role") == "assistant" and "id" in turn):
                return ToolTurn()  # What the model said on its way to a call.
        return None


class CompactionReader(ResponsesReader):
    def _judge(self) -> UncacheableReason | None:
        if self._response.get("error"):
            return UncacheableReason.ERROR
        return None if self._output else UncacheableReason.EMPTY


class Compaction(Responses):
    name = "compact"
    path = "/v1/responses/compact"
    reader = CompactionReader
    turns_field = ""

    def question(self, request: Json) -> Question | None:
        return None


class ConversationItems(StoredObject):
    """Makes a conversation, or adds to one. Its items can name files and other items, as a response's input can."""

    def cacheability(self, request: Json) -> Cacheability:
        return Responses().cacheability({"input": request.get("items")})


def _tools_of(request: Json) -> list[Json]:
    """The request's tools, with those added in mid-conversation."""
    holders = [request, *(item for item in objects(request.get("input")) if item.get("type") in _TOOL_LISTS)]
    return [tool for holder in holders for tool in objects(holder.get("tools"))]


def _is_reference(item: Json) -> bool:
    """Does the provider fill this item in from its own store?"""
    kind = item.get("type")
    if kind == "reasoning":
        return not item.get("encrypted_content") and not item.get("content")
    if kind == "image_generation_call":
        return not item.get("result")
    return kind == "item_reference" or (kind is None and "role" not in item)


def _runs_on_client(tool: Json) -> bool:
    kind = tool.get("type")
    if kind == "namespace":
        return all(map(_runs_on_client, objects(tool.get("tools"))))
    if kind == "shell":
        return bool(member(tool.get("environment"), "type") == "local")
    if kind == "tool_search":
        return tool.get("execution") == "client"
    return kind in _CLIENT_TOOLS
