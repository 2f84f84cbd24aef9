"""OpenAI's chat completions."""

import re
from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.dialect import Api, Dialect, Flaw, Json, Question, Reader, asks_for_json, last_user_text
from cache_app.providers.needs import Bypass, Needs, member, objects
from cache_app.providers.openai_usage import count, read_usage, search_fee
from pricing_app.usage import Tariff, Usage

# Models that search the web with no tool in the request.
_SEARCHING_MODEL = re.compile(r"-search(-|$)|:online$|(^|/)(sonar|compound)(-|$)|^perplexity/|deep-research")
_SEARCH_FIELDS = ("web_search_options", "search_settings", "search_parameters", "enable_search", "plugins")
_WHOLE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_FLAWS = {"content_filter": Flaw.REFUSED, "error": Flaw.ERROR, None: Flaw.UNFINISHED}


class _Message(Struct, gc=False):
    content: Any = None
    refusal: Any = None
    tool_calls: list[Json] | None = None
    function_call: Json | None = None
    audio: Any = None
    images: Any = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    message: _Message | None = None
    delta: _Message | None = None
    finish_reason: str | None = None
    error: Any = None


class _Completion(Struct, gc=False):
    """A whole reply, or one chunk of a stream."""

    choices: list[_Choice] | None = None
    model: Any = None
    service_tier: Any = None
    usage: Json | None = None
    x_groq: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Completion).decode
_decode_fields = msgspec.json.Decoder(dict[str, msgspec.Raw]).decode


class _Answer:
    """One choice, put together from its fragments."""

    def __init__(self) -> None:
        self.text: list[str] = []
        self.arguments: dict[Any, list[str]] = {}
        self.other_output = False
        self.finish_reason: str | None = None


class ChatReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._answers: dict[int | None, _Answer] = defaultdict(_Answer)
        self._reported: Json | None = None
        self._model = self._tier = None

    def _body(self, body: bytes) -> None:
        self._take(_decode(body))

    def _event(self, data: bytes) -> bool:
        if data.startswith(b"[DONE]"):
            self.ended = True
            return True
        chunk = _decode(data)
        self._take(chunk)
        # Several servers put usage on a chunk that also has choices, and that one must reach the client.
        return bool(chunk.choices or not chunk.usage or chunk.error or _wants_usage(self.request))

    def _take(self, completion: _Completion) -> None:
        self._model = completion.model or self._model
        self._tier = completion.service_tier or self._tier
        if completion.usage or completion.x_groq:
            self._reported = completion.usage or member(completion.x_groq, "usage") or self._reported
        if completion.error:
            self.flaw = Flaw.ERROR
        for choice in completion.choices or ():
            answer = self._answers[choice.index]
            if choice.finish_reason:
                answer.finish_reason = choice.finish_reason
            if choice.error:
                self.flaw = Flaw.ERROR
            if message := choice.delta or choice.message:
                self._extend(answer, message)

    def _extend(self, answer: _Answer, message: _Message) -> None:
        if type(message.content) is str:
            answer.text.append(message.content)
        elif message.content:  # Mistral's reasoning models send typed parts.
            answer.text.extend(part["text"] for part in objects(message.content) if part.get("type") == "text")
        if message.refusal:
            self.flaw = self.flaw or Flaw.REFUSED
        if message.audio or message.images:
            answer.other_output = True
        for position, call in enumerate(message.tool_calls or ()):
            fragment = member(call.get("function"), "arguments")
            fragments = answer.arguments.setdefault(call.get("index", call.get("id", position)), [])
            fragments.append(fragment if isinstance(fragment, str) else "")
        if message.function_call:
            answer.arguments.setdefault(None, []).append(message.function_call.get("arguments") or "")

    def _usage(self) -> Usage | None:
        fees = {}
        if self._reported and "server_tool_use_details" in self._reported:
            fees["web_search"] = count(self._reported["server_tool_use_details"], "web_search_requests")
        elif self.tariff.provider in ("openai", "azure") and "-search-" in self.tariff.model:
            # OpenAI's search models search once for each request and do not report it.
            fees[search_fee(member(self.request.get("web_search_options"), "search_context_size"))] = 1
        return read_usage(self._reported, self.tariff, self._model, self._tier, fees)

    def _judge(self) -> Flaw | None:
        if not self._answers:
            return Flaw.EMPTY
        for answer in self._answers.values():
            if answer.finish_reason not in _WHOLE:
                return _FLAWS.get(answer.finish_reason, Flaw.CUT_SHORT)
            flaw = self._judge_answer(
                "".join(answer.text),
                wants_json=asks_for_json(self.request.get("response_format")),
                tool_arguments=["".join(fragments) for fragments in answer.arguments.values()],
                other_output=answer.other_output,
            )
            if flaw:
                return flaw
        return None


class Chat(Dialect):
    name = "chat"
    path = "/v1/chat/completions"
    api = Api.OPENAI
    reader = ChatReader
    ignored_fields = frozenset(("metadata", "user", "safety_identifier", "prompt_cache_key"))

    def needs(self, request: Json) -> Needs:
        needs = Needs()
        for message in objects(request.get("messages")):
            if type(message.get("content")) is not str:
                needs.content(message.get("content"))
            if "audio" in message:
                needs.names_state("audio.id", member(message["audio"], "id"))
        if "tools" in request:
            needs.tools(request["tools"], lambda tool: tool.get("type") in ("function", "custom", None))
        for field in _SEARCH_FIELDS:
            needs.flag(Bypass.SERVER_TOOL, request.get(field) not in (None, False, []))
        needs.flag(Bypass.SERVER_TOOL, searches_by_itself(request))
        # OpenRouter keeps a preset's prompt and settings on its side, where they can change.
        needs.flag(Bypass.SERVER_STATE, request.get("store") or request.get("preset"))
        prompt_cache_needs(request, needs)
        return needs

    def question(self, request: Json) -> Question | None:
        return last_user_text(request, "messages")

    def asking_for_usage(self, body: bytes, request: Json) -> bytes:
        if request.get("stream") is not True or _wants_usage(request):
            return body
        if "stream_options" not in request:
            return body.rstrip()[:-1] + b',"stream_options":{"include_usage":true}}'
        options = request["stream_options"] or {}
        if not isinstance(options, dict):
            return body
        return msgspec.json.encode(_decode_fields(body) | {"stream_options": options | {"include_usage": True}})


def searches_by_itself(request: Json) -> bool:
    return bool(_SEARCHING_MODEL.search(request.get("model") or ""))


def prompt_cache_needs(request: Json, needs: Needs) -> None:
    if options := request.get("prompt_cache_options"):
        needs.flag(Bypass.SIDE_EFFECT, member(options, "prewarm"))
        needs.handle(member(options, "comparison_response_id"))


def _wants_usage(request: Json) -> bool:
    return bool(member(request.get("stream_options"), "include_usage"))
