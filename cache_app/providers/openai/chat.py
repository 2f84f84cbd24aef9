"""OpenAI's chat completions."""

from collections import defaultdict
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.cacheability import Bypass, Cacheability, check_gateway_fields
from cache_app.providers.dialect import Api, Dialect, Reader, ToolTurn, UncacheableReason, asks_for_json
from cache_app.providers.lenient_json import editing
from cache_app.providers.openai.usage import has_totals, read_usage
from cache_app.providers.request_body import Json, choices_of, has_short_limit, is_true, member, objects
from cache_app.providers.usage import plugin_fees, running, search_fee
from pricing_app.core.usage import MODEL_ROUTER, Tariff, Usage

_WHOLE = ("stop", "tool_calls", "function_call", "eos", "eos_token", "end_turn", "stop_sequence")
_FLAWS = {
    "content_filter": UncacheableReason.REFUSED,
    "error": UncacheableReason.ERROR,
    None: UncacheableReason.UNFINISHED,
}


class _Message(Struct, gc=False):
    content: Any = None
    reasoning: Any = None
    reasoning_content: Any = None
    refusal: Any = None
    tool_calls: list[Json] | None = None
    function_call: Json | None = None
    audio: Any = None
    images: Any = None


class _Choice(Struct, gc=False):
    index: int | None = 0
    message: _Message | None = None
    delta: _Message | None = None
    text: Any = None
    """In a legacy completion."""
    finish_reason: str | None = None
    usage: Json | None = None
    error: Any = None


class _Completion(Struct, gc=False):
    """A whole reply, or one chunk of a stream."""

    choices: list[_Choice] | None = None
    model: Any = None
    service_tier: Any = None
    usage: Json | None = None
    x_groq: Json | None = None
    model_selection_details: Any = None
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
        self._is_running_count = False
        self._model = self._tier = None
        self._is_routed = False

    @property
    def is_finishing(self) -> bool:
        answers = self._answers.values()
        return self.ended or (len(answers) >= self._choices() and all(one.finish_reason for one in answers))

    def _choices(self) -> int:
        return choices_of(self.request)

    def _body(self, body: bytes) -> None:
        self._take(self._parse(_decode, body))

    def _event(self, data: bytes) -> bool:
        if data.startswith(b"[DONE]"):
            self.ended = True
            return True
        chunk = self._parse(_decode, data)
        self._take(chunk)
        # Several servers put usage on a chunk that also has choices, and that one must reach the client.
        return bool(chunk.choices or not chunk.usage or chunk.error or _wants_usage(self.request))

    def _take(self, completion: _Completion) -> None:
        self._model = completion.model or self._model
        self._tier = completion.service_tier or self._tier
        if completion.model_selection_details:
            self._is_routed = True
        if completion.error or (completion.x_groq and completion.x_groq.get("error")):
            self.flaw = UncacheableReason.ERROR
        usage = completion.usage or (completion.x_groq and completion.x_groq.get("usage"))
        for choice in completion.choices or ():
            answer = self._answers[choice.index]
            if choice.finish_reason:
                answer.finish_reason = choice.finish_reason
            if choice.error:
                self.flaw = UncacheableReason.ERROR
            if message := choice.delta or choice.message:
                self._extend(answer, message)
            elif choice.text:
                self._extend(answer, _Message(choice.text))
            usage = usage or choice.usage  # Moonshot puts it here.
        if usage:
            self._reported = running(self._reported, usage)
            # Some servers report the counts so far with every chunk.
            self._is_running_count = not (self.is_finishing or (self._answers and not completion.choices))

    def _extend(self, answer: _Answer, message: _Message) -> None:
        if type(message.content) is str:
            answer.text.append(message.content)
            self._note_output(message.content)
        elif message.content:  # Mistral's reasoning models send typed parts.
            for part in objects(message.content):
                if part.get("type") == "text":
                    answer.text.append(part["text"])
                    self._note_output(part["text"])
                for thought in objects(part.get("thinking")):
                    self._note_reasoning(thought.get("text"))
        if thought := message.reasoning_content or message.reasoning:
            self._note_reasoning(thought)
        if message.refusal:
            self.flaw = self.flaw or UncacheableReason.REFUSED
            self._note_output(message.refusal)
        if message.audio or message.images:
            answer.other_output = self.has_output = True
        if message.tool_calls:
            for position, call in enumerate(message.tool_calls):
                self._extend_call(answer, call.get("index", call.get("id", position)), call.get("function"))
                self._note_output(member(call.get("custom"), "input"))
        if message.function_call:
            self._extend_call(answer, None, message.function_call)

    def _extend_call(self, answer: _Answer, key: Any, function: Any) -> None:
        fragment = member(function, "arguments")
        if key not in answer.arguments:
            self._note_call(member(function, "name"))
        answer.arguments.setdefault(key, []).append(fragment if isinstance(fragment, str) else "")
        self._note_output(fragment)

    def _has_final_usage(self) -> bool:
        return (self.ended or not self._is_running_count) and has_totals(self._reported, has_output=self.has_output)

    def _is_whole(self) -> bool:
        """A stream is whole without [DONE] too, which some servers never send."""
        return self.ended or (self.is_finishing and self._has_final_usage())

    def _usage(self) -> Usage:
        fees = plugin_fees(self.request)
        if self.tariff.provider in ("openai", "azure") and "-search-" in self.tariff.model:
            # OpenAI's search models search once for each request and do not report it.
            fees[search_fee(member(self.request.get("web_search_options"), "search_context_size"))] = 1
        modifiers = (MODEL_ROUTER,) if self._is_routed else ()
        return read_usage(self._reported, self.tariff, self._model, self._tier, fees, modifiers)

    def _judge(self) -> UncacheableReason | None:
        if not self._answers:
            return UncacheableReason.EMPTY
        for answer in self._answers.values():
            is_label = answer.finish_reason == "length" and not answer.arguments and has_short_limit(self.request)
            if answer.finish_reason not in _WHOLE and not is_label:
                return _FLAWS.get(answer.finish_reason, UncacheableReason.CUT_SHORT)
            text = "".join(answer.text)
            flaw = self._judge_answer(
                text,
                wants_json=asks_for_json(self.request.get("response_format")),
                tool_arguments=["".join(fragments) for fragments in answer.arguments.values()],
                # A classifier that reads the probabilities can use even a blank token.
                other_output=answer.other_output or (is_label and text.isspace() and "logprobs" in self.request),
            )
            if flaw:
                return flaw
        return None


class Chat(Dialect):
    name = "chat"
    path = "/v1/chat/completions"
    api = Api.OPENAI
    reader = ChatReader
    turns_field = "messages"
    ignored_fields = frozenset(("metadata", "user", "safety_identifier", "prompt_cache_key"))

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        for message in objects(request.get("messages")):
            if type(message.get("content")) is not str:
                cacheability.content(message.get("content"))
            if "audio" in message:
                cacheability.names_state("audio.id", member(message["audio"], "id"))
        if "tools" in request:
            cacheability.tools(request["tools"], lambda tool: tool.get("type") in ("function", "custom", None))
        cacheability.flag(Bypass.SERVER_STATE, request.get("store"))
        check_gateway_fields(request, cacheability)
        check_prompt_cache_options(request, cacheability)
        return cacheability

    def tool_turn(self, turn: Any) -> ToolTurn | None:
        if member(turn, "role") in ("tool", "function"):
            return ToolTurn.of_result(turn.get("content"))
        calls = [call.get("function") or call.get("custom") for call in objects(member(turn, "tool_calls"))]
        if calls := list(objects([*calls, member(turn, "function_call")])):
            return ToolTurn([(call.get("name"), call.get("arguments") or call.get("input")) for call in calls])
        return None

    def asking_for_usage(self, body: bytes, request: Json) -> bytes:
        if not is_true(request.get("stream")) or _wants_usage(request):
            return body
        if "stream_options" not in request:
            return body.rstrip()[:-1] + b',"stream_options":{"include_usage":true}}'
        options = request["stream_options"] or {}
        if not isinstance(options, dict):
            return body
        asking = {"stream_options": options | {"include_usage": True}}
        return editing(body, lambda strict: msgspec.json.encode(_decode_fields(strict) | asking))


def check_prompt_cache_options(request: Json, cacheability: Cacheability) -> None:
    if options := request.get("prompt_cache_options"):
        cacheability.flag(Bypass.SIDE_EFFECT, member(options, "prewarm"))
        cacheability.names_id(member(options, "comparison_response_id"))


def _wants_usage(request: Json) -> bool:
    return is_true(member(request.get("stream_options"), "include_usage"))
