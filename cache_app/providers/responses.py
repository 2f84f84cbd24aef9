"""OpenAI's Responses API."""

from collections import Counter
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.chat import prompt_cache_needs, searches_by_itself
from cache_app.providers.dialect import Api, Dialect, Flaw, Json, Question, Reader, asks_for_json, last_user_text
from cache_app.providers.needs import Bypass, Needs, member, objects
from cache_app.providers.openai_usage import count, read_usage
from pricing_app.usage import Tariff, Usage

_CLIENT_TOOLS = ("function", "custom", "computer", "computer_use_preview", "local_shell", "apply_patch")
_CLIENT_CALLS = (
    "custom_tool_call",
    "computer_call",
    "local_shell_call",
    "shell_call",
    "apply_patch_call",
    "tool_search_call",
)
_LAST_EVENTS = ("response.completed", "response.incomplete", "response.failed")
_FLAWS = {"incomplete": Flaw.CUT_SHORT, "failed": Flaw.ERROR}
_CHARGED_CALLS = {"file_search_call": "file_search", "image_generation_call": "image_generation"}


class _Event(Struct, gc=False):
    type: str = ""
    response: Json | None = None
    item: Json | None = None
    error: Any = None


_decode_event = msgspec.json.Decoder(_Event).decode
_decode_response = msgspec.json.Decoder(Json).decode


class ResponsesReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._response: Json = {}
        self._streamed_items: list[Json] = []

    def _body(self, body: bytes) -> None:
        self._take(_decode_response(body))

    def _event(self, data: bytes) -> bool:
        if data.startswith(b"[DONE]"):  # OpenRouter adds it.
            return True
        event = _decode_event(data)
        if event.type == "error" or event.error:
            self.flaw = Flaw.ERROR
        if event.response:
            self._take(event.response)
            self.ended = event.type in _LAST_EVENTS
        elif event.item and event.type == "response.output_item.done":
            self._streamed_items.append(event.item)
            self._note_ids(event.item)
        return True

    def _take(self, response: Json) -> None:
        self._response = response
        self.issued.append(response.get("id", ""))
        for item in objects(response.get("output")):
            self._note_ids(item)

    def _note_ids(self, item: Json) -> None:
        if container := item.get("container_id") or member(item.get("environment"), "container_id"):
            self.issued.append(container)
        if self.request.get("store") is not False:
            self.issued.append(item.get("id", ""))

    @property
    def _output(self) -> list[Json]:
        return list(objects(self._response.get("output"))) or self._streamed_items

    def _usage(self) -> Usage | None:
        response = self._response
        return read_usage(
            response.get("usage"), self.tariff, response.get("model"), response.get("service_tier"), self._fees()
        )

    def _fees(self) -> dict[str, int]:
        output = self._output
        fees = Counter(_CHARGED_CALLS[item["type"]] for item in output if item.get("type") in _CHARGED_CALLS)
        # A container is billed once, by the request that starts it.
        if containers := {item["container_id"] for item in output if item.get("container_id")}:
            fees["container"] = len(containers - set(Responses().needs(self.request).handles))
        searches = sum(
            item.get("type") == "web_search_call" and member(item.get("action"), "type") in ("search", None)
            for item in output
        )
        if reported := member(self._response.get("tool_usage"), "web_search"):
            searches = count(reported, "num_requests")
        elif reported := member(self._response.get("usage"), "server_side_tool_usage_details"):
            searches = count(reported, "web_search_calls")
        return {**fees, "web_search": searches}

    def _judge(self) -> Flaw | None:
        if self._response.get("error"):
            return Flaw.ERROR
        if (status := self._response.get("status")) != "completed":
            return _FLAWS.get(status or "", Flaw.UNFINISHED)
        text, arguments, other_output = "", [], False
        for item in self._output:
            kind = item.get("type")
            if kind == "message":
                parts = list(objects(item.get("content")))
                if any(part.get("type") == "refusal" for part in parts):
                    return Flaw.REFUSED
                text = "".join(part.get("text", "") for part in parts) or text
            elif kind == "function_call":
                arguments.append(item.get("arguments") or "")
            elif kind in _CLIENT_CALLS:
                self.said.append(str(item))
                other_output = True
            elif kind not in ("reasoning", "compaction"):
                return Flaw.SERVER_TOOL
        wants_json = asks_for_json(member(self.request.get("text"), "format"))
        return self._judge_answer(text, wants_json=wants_json, tool_arguments=arguments, other_output=other_output)


class Responses(Dialect):
    """No field is ignored: the reply echoes `user` and `metadata`, so a replay would show them to another caller."""

    name = "responses"
    path = "/v1/responses"
    api = Api.OPENAI
    reader = ResponsesReader

    def needs(self, request: Json) -> Needs:
        needs = Needs()
        needs.handle(request.get("previous_response_id"))
        needs.names_state("conversation", request.get("conversation"))
        needs.names_state("prompt", request.get("prompt"))
        needs.names_state("continuation_id", member(request.get("background_options"), "continuation_id"))
        needs.flag(Bypass.BACKGROUND, request.get("background"))
        needs.tools(request.get("tools"), _runs_on_client)
        needs.flag(Bypass.SERVER_TOOL, searches_by_itself(request) or request.get("plugins"))
        prompt_cache_needs(request, needs)
        for item in objects(request.get("input")):
            if _is_reference(item):
                needs.handle(item.get("id"))
            if item.get("type") in ("additional_tools", "tool_search_output"):
                needs.tools(item.get("tools"), _runs_on_client)
            else:
                needs.content(item)
        return needs

    def question(self, request: Json) -> Question | None:
        if isinstance(text := request.get("input"), str) and not request.get("tools"):
            return Question(text, request | {"input": None})
        return last_user_text(request, "input")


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
