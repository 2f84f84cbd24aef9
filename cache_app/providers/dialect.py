"""What a provider's folder implements for each endpoint: a `Dialect` for its requests, a `Reader` for its replies."""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from enum import StrEnum
from typing import Any, NamedTuple, TypeVar

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from cache_app.providers.cacheability import Cacheability
from cache_app.providers.estimates import ROUGH_WINDOW_CHARS, Output, prompt_tokens, search_tokens
from cache_app.providers.framing import Splitter
from cache_app.providers.lenient_json import repaired
from cache_app.providers.request_body import (
    Json,
    Parameters,
    content_field,
    content_of,
    is_name,
    objects,
    parameters_of,
    role_of,
    tools_of,
)
from cache_app.providers.sse import EventSplitter
from cache_app.providers.tool_fees import likely_fees
from pricing_app.core.usage import NO_TOKENS, Tariff, Usage

# What reading JSON of an unexpected shape raises. msgspec's errors are ValueErrors.
MISSHAPEN = (ValueError, TypeError, KeyError, AttributeError, IndexError, RecursionError)
_OUTPUT_STRING = re.compile(rb'"(?:content|text|thinking|reasoning_content|arguments)"\s*:\s*"((?:[^"\\]++|\\.)++)')
_DEARER_TIERS = {"priority": "priority", "fast": "priority", "ultrafast": "ultrafast"}
_Parsed = TypeVar("_Parsed")


class Api(StrEnum):
    """A provider's name, as an upstream's `format` stores it."""

    OPENAI = "openai"
    ANTHROPIC = "anthropic"
    AZURE = "azure"
    GEMINI = "gemini"
    VERTEX = "vertex"
    BEDROCK = "bedrock"


class JobKind(StrEnum):
    """Work that a provider goes on with, and bills for, after its reply has ended."""

    RESPONSE = "response"
    OPENAI_BATCH = "openai_batch"
    ANTHROPIC_BATCH = "anthropic_batch"


class UncacheableReason(StrEnum):
    """Why a reply is relayed but not stored."""

    ERROR = "upstream_error"
    UNREADABLE = "unreadable_reply"
    UNFINISHED = "unfinished_reply"
    CUT_SHORT = "cut_short"
    REFUSED = "refused"
    EMPTY = "empty_reply"
    INVALID_JSON = "invalid_json_reply"
    SERVER_TOOL = "server_tool"
    TOO_LARGE = "reply_too_large"
    EXPIRING = "expiring_link"


class Reply(Struct, frozen=True):
    usage: Usage | None = None
    """None unless the provider's usage is final and whole."""
    flaw: UncacheableReason | None = None
    issued: tuple[str, ...] = ()
    """Ids under which the provider now holds state for the caller."""
    text: str = ""
    """The answer, if it is complete and nothing but text."""
    output_text: str = ""
    """All that the model wrote, tool calls included."""
    job: str = ""
    """The id of a batch or a background response that has begun, and whose usage is yet to come."""


class PassageList(NamedTuple):
    """The passages of one slot, or of one tool's result."""

    size: int
    is_loose: bool = True
    """Nothing marks where an article ends, so a passage may be part of the same one as its neighbour."""


class Question(Struct, frozen=True):
    """The text of a request that the semantic tier compares."""

    text: str
    rest: Json
    """The request without that text, and without its retrieved context."""
    passages: list[bytes] | None = None
    """None if it has no place for retrieved context."""
    lists: list[PassageList] = []


class ToolTurn(Struct, frozen=True):
    """A turn in which the model calls tools, or is given their results."""

    calls: list[tuple[Any, Any]] = []
    """Each tool's name and arguments."""
    results: list[list[str]] = []
    """The texts of each."""
    rest: list[Any] = []
    """All else that it gives the model, such as an image."""

    @classmethod
    def of_result(cls, content: Any) -> "ToolTurn":
        texts, rest = split_content(content)
        return cls(results=[texts], rest=rest)


def split_content(content: Any) -> tuple[list[str], list[Json]]:
    """Splits a message's content into its texts and its other parts."""
    parts: list[Json] = [{"text": content}] if isinstance(content, str) else list(objects(content))
    texts = [part["text"] for part in parts if isinstance(part.get("text"), str)]
    return texts, [part for part in parts if not isinstance(part.get("text"), str)]


class Reader(ABC):
    """Follows one reply, whole or event by event, and then sums it up."""

    def __init__(self, request: Json, tariff: Tariff) -> None:
        self.request = request
        self.tariff = tariff
        self.flaw: UncacheableReason | None = None
        self.issued: list[str] = []
        self.text = ""
        self._is_all_text = True
        self.output_text: list[str] = []
        self.ended = False
        """The stream's last event, or the whole body, has been read."""
        self.has_output = False
        """The model has begun to write text, reasoning or a tool call."""
        self._output_seen = Output()

    @property
    def is_finishing(self) -> bool:
        """All the output that has begun is complete, so the usage should be next. More output makes it false again."""
        return self.ended

    @property
    def job(self) -> Any:
        """The id of work that the provider goes on with, if the reply so far leaves any."""
        return None

    def read_head(self, headers: Mapping[str, str]) -> None:  # noqa: B027
        """Takes the reply's headers, before anything else."""

    def read_end(self) -> None:  # noqa: B027
        """Notes that the provider ended its stream in good order, for a format that has no last event."""

    def read_body(self, body: bytes) -> None:
        self.ended = True
        try:
            self._body(body)
        except MISSHAPEN:
            self.flaw = UncacheableReason.UNREADABLE
            if not self.has_output:  # A body that broke off still shows some of what was generated.
                for text in _OUTPUT_STRING.findall(body):
                    self._note_output(text.decode(errors="replace"))

    def read_event(self, data: bytes) -> bool:
        """Take one event's data. False means that the client did not ask for it and must not see it."""
        try:
            return self._event(data)
        except MISSHAPEN:
            self.flaw = self.flaw or UncacheableReason.UNREADABLE
            return True

    def reply(self) -> Reply:
        usage, flaw = None, self.flaw
        try:
            usage = self._usage() if self._has_final_usage() else None
            flaw = flaw or (self._judge() if self._is_whole() else UncacheableReason.UNFINISHED)
        except MISSHAPEN:
            flaw = flaw or UncacheableReason.UNREADABLE
        issued = tuple({name for name in self.issued if is_name(name)}) if self.issued else ()
        text, job = self.text if self._is_all_text and not flaw else "", None if usage else self.job
        return Reply(usage, flaw, issued, text, "\n".join(self.output_text), job if is_name(job) else "")

    def estimate(self) -> Usage:
        """Estimates a call with no final usage: the reported counts, and the rest from the request and the output."""
        try:
            reported = self._usage()
        except MISSHAPEN:
            reported = Usage(self.tariff, NO_TOKENS)
        tokens, model = reported.tokens, reported.tariff.model
        if not tokens.prompt:
            tokens = replace(tokens, input=self._estimate_input())
        tokens = replace(tokens, input=tokens.input + search_tokens(self._uncounted_searches(), model))
        seen = self._output_seen.tokens(model)
        if seen.completion > tokens.completion:
            tokens = replace(tokens, output=seen.output, reasoning=seen.reasoning, audio_output=0)
        # A cost that was reported part of the way is not the cost of these tokens.
        return Usage(reported.tariff, tokens)

    def _estimate_input(self) -> int:
        return prompt_tokens(self.request)

    def _uncounted_searches(self) -> int:
        """The web searches whose results the reported counts do not yet include."""
        return 0

    def _note_output(self, text: Any) -> None:
        if text and type(text) is str:
            self.has_output = True
            self._output_seen.written.append(text)

    def _note_reasoning(self, text: Any) -> None:
        if text and type(text) is str:
            self.has_output = True
            self._output_seen.thought.append(text)

    def _note_call(self, name: Any) -> None:
        """Counts a tool call, which takes some tokens besides its arguments."""
        self.has_output = True
        self._output_seen.tool_calls += 1
        self._note_output(name)

    def _parse(self, decode: Callable[[bytes], _Parsed], data: bytes) -> _Parsed:
        try:
            return decode(data)
        except ValueError:
            data, is_not_finite = repaired(data)
        if is_not_finite:  # The call was billed, but most clients cannot parse this.
            self.flaw = self.flaw or UncacheableReason.UNREADABLE
        return decode(data)

    def _is_whole(self) -> bool:
        return self.ended

    def _judge_answer(
        self, text: str, *, wants_json: bool, tool_arguments: list[str], other_output: bool
    ) -> UncacheableReason | None:
        """Refuses an empty answer, or JSON that does not parse: its caller will retry, and must not get it again."""
        self.output_text += [text, *tool_arguments]
        if any(arguments and not is_json(arguments) for arguments in tool_arguments):
            return UncacheableReason.INVALID_JSON
        if tool_arguments or other_output:
            self._is_all_text = False  # Even if another of its choices is.
            return None
        if not text.strip():
            return UncacheableReason.EMPTY
        self.text = f"{self.text}\n\n{text}" if self.text else text
        return UncacheableReason.INVALID_JSON if wants_json and not is_json(text) else None

    @abstractmethod
    def _body(self, body: bytes) -> None: ...

    def _event(self, data: bytes) -> bool:
        raise ValueError("this endpoint does not stream")

    @abstractmethod
    def _usage(self) -> Usage:
        """What has been reported so far, with 0 for each count that has not."""

    @abstractmethod
    def _has_final_usage(self) -> bool: ...

    @abstractmethod
    def _judge(self) -> UncacheableReason | None:
        """Could the caller use this complete reply?"""


class Dialect:
    """One endpoint's requests and replies. A model that the path names is given to it as the request's `model`."""

    name: str
    path: str
    """Its address at its first provider, by which samples name it."""
    api: Api | None
    """Whose format its errors have. None for that of the upstream."""
    reader: type[Reader] | None = None
    """None where nothing is wanted from the reply."""
    is_billed = True
    names_model = True
    always_bypasses = ""
    """The reason, if it is never cached."""
    makes_objects = False
    """It makes, lists or reads what one upstream keeps, so no other can answer in its place."""
    job_kind: JobKind | None = None
    takes_uploads = False
    ignored_fields: frozenset[str] = frozenset()
    """Top-level request fields known not to change the reply."""
    generates_text = True
    """False where one request always gets one reply, or as good a one."""
    is_always_sampled = False
    """Whoever asks again without a seed wants another draw."""
    takes_cache_control = False
    turns_field = ""
    """The field that holds the conversation, if it has one."""

    def narrowed(self, request: Json) -> "Dialect":
        """The dialect of this body, where one path takes several."""
        return self

    def parameters_of(self, request: Json) -> Parameters:
        return parameters_of(request)

    def splitter_for(self, content_type: bytes, asked_for_stream: bool) -> Splitter | None:
        """How to cut a successful reply into events. None if it is to be read whole."""
        is_stream = b"event-stream" in content_type or (asked_for_stream and b"json" not in content_type)
        return EventSplitter() if is_stream else None

    def asked_tariff(self, request: Json, tariff: Tariff) -> Tariff:
        """The tariff with any dearer service that the request asks for. Gateways take these fields in every format."""
        if not ("service_tier" in request or "speed" in request or "inference_geo" in request):
            return tariff
        asked = [value for field in ("speed", "inference_geo") if (value := request.get(field)) in ("fast", "us")]
        tier = _DEARER_TIERS.get(str(request.get("service_tier")))
        return replace(tariff, tier=tier or tariff.tier, modifiers=(*tariff.modifiers, *asked))

    def likely_fees(self, request: Json) -> tuple[tuple[str, int], ...]:
        """What a budget reserves for the server tools that a request offers."""
        return likely_fees(request)

    def ample_usage(self, request: Json, tariff: Tariff) -> Usage | None:
        """What a budget reserves, for an endpoint whose cost does not follow from a prompt and a limit on output."""
        return None

    def cacheability(self, request: Json) -> Cacheability:
        return Cacheability()

    def estimate_input(self, request: Json) -> int:
        """Estimates the input tokens. It cannot see what the provider holds or fetches, such as an earlier response."""
        return prompt_tokens(request, ROUGH_WINDOW_CHARS)

    def question(self, request: Json) -> Question | None:
        """What the semantic tier may compare. None unless the request is plain text."""
        return last_user_text(request, self.turns_field)

    def tool_turn(self, turn: Any) -> ToolTurn | None:
        """Reads a turn of the conversation, if it belongs to a round of tool calls."""
        return None

    def end_users(self, request: Json) -> list[Any]:
        """The fields in which a caller says whose request this is."""
        return [request.get("user"), request.get("safety_identifier")]

    def asking_for_usage(self, body: bytes, request: Json) -> bytes:
        """The bytes to forward so that the reply reports its usage."""
        return body


class Unmetered(Dialect):
    """Passed through, never cached, never billed. `counts_for` is the endpoint whose tokens it counts, if it does."""

    is_billed = False
    always_bypasses = "passed_through"

    def __init__(self, name: str, path: str, api: Api | None, counts_for: Dialect | None = None) -> None:
        self.name, self.path, self.api = name, path, api
        self.names_model = bool(counts_for) or "{model" in path
        self._counts_for = counts_for

    def cacheability(self, request: Json) -> Cacheability:
        # A token count can name a stored response or a file too.
        return self._counts_for.cacheability(request) if self._counts_for else Cacheability()


def is_json(text: str) -> bool:
    try:
        msgspec.json.decode(text, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True


def last_user_text(request: Json, field: str) -> Question | None:
    """The last turn of the conversation in `field`, if it is the user's and no turn holds anything but text."""
    turns = request.get(field)
    if tools_of(request) or request.get("functions") or not turns or not isinstance(turns, list):
        return None
    if not all(map(_is_plain_turn, turns)) or role_of(last := turns[-1]) != "user":
        return None
    if isinstance(content := content_of(last), str):
        text, blank = content, None
    else:
        text = "\n".join(part["text"] for part in content if "text" in part)
        blank = [part | {"text": None} for part in content]
    return Question(text, request | {field: [*turns[:-1], last | {content_field(last): blank}]})


def _is_plain_turn(turn: Any) -> bool:
    if role_of(turn) in ("tool", "function", None) or turn.get("tool_calls"):
        return False
    content = content_of(turn)
    return isinstance(content, str) or (isinstance(content, list) and all(map(_is_plain_part, content)))


def _is_plain_part(part: Any) -> bool:
    return isinstance(part, dict) and (isinstance(part.get("text"), str) or part.keys() == {"cachePoint"})


def asks_for_json(answer_format: Any) -> bool:
    return isinstance(answer_format, dict) and answer_format.get("type") in ("json_object", "json_schema")
