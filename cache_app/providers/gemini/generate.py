"""Gemini's `generateContent`, plain and streamed."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from cache_app.providers.cacheability import Bypass, Cacheability
from cache_app.providers.dialect import Api, Dialect, Reader, ToolTurn, UncacheableReason, Unmetered
from cache_app.providers.framing import Splitter
from cache_app.providers.gemini.fields import both_spellings, given, snake_case
from cache_app.providers.gemini.json_array import ArraySplitter
from cache_app.providers.gemini.usage import grounding_fees, read_usage
from cache_app.providers.request_body import (
    Json,
    Parameters,
    choices_of,
    has_short_limit,
    member,
    objects,
    parameters_of,
)
from cache_app.providers.sse import EventSplitter
from cache_app.providers.usage import count, served_model
from pricing_app.core.usage import Tariff, Usage

_CLIENT_TOOLS = both_spellings("functionDeclarations", "computerUse")
_STORES = both_spellings("fileSearch", "retrieval")
_FILES = both_spellings("fileData")
_RESULTS = both_spellings("functionResponse")
_STATE = both_spellings("cachedContent", "continuationToken", "store", "modelArmorConfig")
# Google's older clients ask for enums as numbers.
_STOP, _MAX_TOKENS = ("STOP", 1), ("MAX_TOKENS", 2)
_UNFINISHED = (None, "CONTINUATION", "OTHER")
_LIKELY_SEARCHES = 5


class _Part(Struct, rename="camel", gc=False):
    text: str | None = None
    thought: bool | None = None
    function_call: Json | None = None
    inline_data: Raw = Raw()
    executable_code: Raw = Raw()
    tool_call: Raw = Raw()


class _Content(Struct, gc=False):
    parts: list[_Part] | None = None


class _Candidate(Struct, rename="camel", gc=False):
    index: int = 0
    content: _Content | None = None
    finish_reason: str | int | None = None
    grounding_metadata: Json | None = None


class _Response(Struct, rename="camel", gc=False):
    """A whole reply, or one event of a stream."""

    candidates: list[_Candidate] | None = None
    usage_metadata: Json | None = None
    model_version: Any = None
    prompt_feedback: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Response).decode


class _Answer:
    """One candidate, put together from its fragments."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.other_output = False
        self.finish_reason: str | int | None = None


def _settings(request: Json) -> Json:
    """The parameters that the proxy acts on, under their usual names."""
    if not (config := given(request, "generationConfig")):
        return {}
    limit, choices = given(config, "maxOutputTokens"), given(config, "candidateCount")
    return {
        "temperature": member(config, "temperature"),
        "seed": member(config, "seed"),
        "max_tokens": limit,
        "n": choices,
    }


class GenerateReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._answers: dict[int, _Answer] = defaultdict(_Answer)
        self._reported: Json = {}
        self._model = None
        self._groundings: list[Json] = []
        self._is_blocked = False

    @property
    def is_finishing(self) -> bool:
        answers = self._answers.values()
        is_complete = len(answers) >= choices_of(_settings(self.request)) and all(one.finish_reason for one in answers)
        return self.ended or is_complete or self._is_blocked

    def read_end(self) -> None:
        self.ended = self.is_finishing

    def _body(self, body: bytes) -> None:
        self._event(body)

    def _event(self, data: bytes) -> bool:
        response = self._parse(_decode, data)
        self._model = response.model_version or self._model
        if response.error:
            self.flaw = UncacheableReason.ERROR
        if member(response.prompt_feedback, "blockReason"):
            self._is_blocked = True
        # The last counts stand, even where they fall. Some events have only the traffic's type.
        if (usage := response.usage_metadata) and ("promptTokenCount" in usage or not self._reported):
            self._reported = usage
        for candidate in response.candidates or ():
            answer = self._answers[candidate.index]
            answer.finish_reason = candidate.finish_reason or answer.finish_reason
            if candidate.grounding_metadata:
                self._groundings.append(candidate.grounding_metadata)
            for part in (candidate.content and candidate.content.parts) or ():
                self._extend(answer, part)
        return True

    def _extend(self, answer: _Answer, part: _Part) -> None:
        if part.thought:
            self._note_reasoning(part.text)
        elif part.text:
            answer.text.append(part.text)
            self._note_output(part.text)
        elif part.function_call:
            answer.other_output = True
            self._note_call(part.function_call.get("name"))
            self.output_text.append(str(part.function_call.get("args")))
            self._note_output(self.output_text[-1])
        elif part.inline_data:
            answer.other_output = self.has_output = True
        elif part.executable_code or part.tool_call:
            self.has_output, self.flaw = True, self.flaw or UncacheableReason.SERVER_TOOL

    def _has_final_usage(self) -> bool:
        if self._is_blocked:  # With no counts, nothing was billed.
            return True
        usage = self._reported
        has_written = count(usage, "candidatesTokenCount", "thoughtsTokenCount") or not self.has_output
        return self.is_finishing and bool(count(usage, "promptTokenCount") and has_written)

    def _usage(self) -> Usage:
        fees = grounding_fees(self._groundings, self.request, served_model(self.tariff, self._model))
        return read_usage(self._reported, self.tariff, self._model, fees)

    def _judge(self) -> UncacheableReason | None:
        if self._is_blocked or not self._answers:
            return UncacheableReason.REFUSED if self._is_blocked else UncacheableReason.EMPTY
        wants_json = given(given(self.request, "generationConfig"), "responseMimeType") == "application/json"
        for answer in self._answers.values():
            if answer.finish_reason in _MAX_TOKENS:
                if answer.other_output or not has_short_limit(_settings(self.request)):
                    return UncacheableReason.CUT_SHORT
            elif answer.finish_reason not in _STOP:
                return (
                    UncacheableReason.UNFINISHED if answer.finish_reason in _UNFINISHED else UncacheableReason.REFUSED
                )
            text = "".join(answer.text)
            if flaw := self._judge_answer(
                text, wants_json=wants_json, tool_arguments=[], other_output=answer.other_output
            ):
                return flaw
        return None


class Generate(Dialect):
    name = "generate"
    path = "/models/{model}:generateContent"
    api = Api.GEMINI
    reader = GenerateReader
    turns_field = "contents"
    ignored_fields = frozenset(("labels",))

    def parameters_of(self, request: Json) -> Parameters:
        return parameters_of(_settings(request))

    def splitter_for(self, content_type: bytes, asked_for_stream: bool) -> Splitter | None:
        if b"event-stream" in content_type:
            return EventSplitter()
        return ArraySplitter() if asked_for_stream else None

    def asked_tariff(self, request: Json, tariff: Tariff) -> Tariff:
        return replace(tariff, tier="priority") if str(given(request, "serviceTier")).lower() == "priority" else tariff

    def likely_fees(self, request: Json) -> tuple[tuple[str, int], ...]:
        searches = any("earch" in name or "aps" in name for tool in objects(request.get("tools")) for name in tool)
        return (("web_search", _LIKELY_SEARCHES),) if searches else ()

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        if not _STATE.isdisjoint(request):
            cacheability.names_state("cachedContent", any(map(request.get, both_spellings("cachedContent"))))
            cacheability.flag(Bypass.SERVER_STATE, any(map(request.get, _STATE)))
        for tool in objects(request.get("tools")):
            for name, settings in tool.items():
                cacheability.flag(Bypass.SERVER_TOOL, name not in _CLIENT_TOOLS and settings is not None)
                cacheability.names_state(f"tools.{name}", name in _STORES and settings)
        for field in ("contents", "systemInstruction", "system_instruction"):
            check_files(request.get(field), cacheability)
        return cacheability

    def tool_turn(self, turn: Any) -> ToolTurn | None:
        parts = list(objects(member(turn, "parts")))
        if calls := list(objects([given(part, "functionCall") for part in parts])):
            return ToolTurn([(call.get("name"), call.get("args")) for call in calls])
        results = list(objects([given(part, "functionResponse") for part in parts]))
        rest = [part for part in parts if not given(part, "functionResponse")]
        rest += [attached for result in results for attached in objects(result.get("parts"))]
        return ToolTurn(results=[[_as_text(one.get("response"))] for one in results], rest=rest) if results else None

    def end_users(self, request: Json) -> list[Any]:
        return []


class CountTokens(Unmetered):
    def __init__(self) -> None:
        super().__init__("count_tokens", "/models/{model}:countTokens", Api.GEMINI, Generate())

    def cacheability(self, request: Json) -> Cacheability:
        wrapped = given(request, "generateContentRequest")
        return super().cacheability(request | wrapped if isinstance(wrapped, dict) else request)


def _as_text(response: Any) -> str:
    """A function's result is always an object. The SDK wraps a text in one with a single field."""
    if isinstance(response, dict) and len(response) == 1:
        [response] = response.values()
    return response if isinstance(response, str) else msgspec.json.encode(response).decode()


def check_files(contents: Any, cacheability: Cacheability) -> None:
    """Notes files that parts name by address."""
    for content in objects(contents):
        for part in objects(content.get("parts")):
            for field in part.keys() & _FILES:
                for address in (
                    str(one.get(name)) for one in objects(part[field]) for name in one if snake_case(name) == "file_uri"
                ):
                    cacheability.names_address("fileData.fileUri", address)
            for field in part.keys() & _RESULTS:
                check_files(part[field], cacheability)
