"""Turns a log's calls into events, by the proxy's own reading of requests and replies."""

import sys
from collections import Counter
from operator import attrgetter

import msgspec
from msgspec.structs import replace

from cache_app.core.entry import MAX_ANSWER_CHARACTERS, MAX_QUESTION_CHARACTERS
from cache_app.providers.anthropic.messages import MessagesReader
from cache_app.providers.dialect import Dialect, Reply, UncacheableReason
from cache_app.providers.errors import ProxyError
from cache_app.providers.openai.audio import Speech
from cache_app.providers.openai.chat import Chat
from cache_app.providers.request_body import Json, parse_request
from cache_app.providers.sse import EventSplitter, data_of
from cache_app.rules.fingerprint import Sharing, fingerprint, sharing_of
from evidence_app.opportunities.replay import MAX_TEXT_BYTES, Event, Text
from evidence_app.opportunities.sampler import draw_of
from evidence_app.opportunities.semantic_replay import LoggedQuestion
from evidence_app.simulation.calls import Call
from evidence_app.simulation.spending import Spending
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BATCH, Tariff, Usage

_SAMPLE_BYTES = 24 * 2**20
_MIN_BYTES = 2500


class Trace:
    """Keeps a few hundred bytes for each call, and the text of a bounded sample."""

    def __init__(self, prices: PriceList, max_questions: int) -> None:
        self.prices = prices
        self.events: list[Event] = []
        self.counts = Counter[str]()
        self.not_stored = Counter[str]()
        self.spending = Spending(prices)
        self.sample_rate = 1.0
        self.questions: dict[int, LoggedQuestion] | None = {} if max_questions else None
        """By the identity of the event. None once there are too many for the semantic tier."""
        self._max_questions = max_questions
        self._callers: dict[str, int] = {}
        self._sharings: dict[Sharing, Sharing] = {}
        self._sample: list[Event] = []
        self._sample_bytes = 0

    def add(self, call: Call) -> None:
        try:
            request = parse_request(call.request)
            if call.endpoint.model:
                request["model"] = call.endpoint.model
            dialect = call.endpoint.dialect.narrowed(request)
            parameters, cacheability = dialect.parameters_of(request), dialect.cacheability(request)
        except ProxyError as error:
            raise ValueError(str(error)) from error
        reply, estimate = _read_reply(call, dialect, request)
        has_failed = call.has_failed or (reply.flaw is UncacheableReason.ERROR and not (reply.usage or estimate))
        is_billed = dialect.is_billed and not has_failed
        self.counts["requests"] += 1
        usd = self.spending.add(reply.usage or estimate, call.at, is_estimated=bool(estimate)) if is_billed else None
        usd = None if estimate else usd  # As in the proxy, a saving never rests on an estimate.
        if dialect.always_bypasses or cacheability.bypass:
            self.counts["bypass"] += 1
            return
        if reply.flaw and is_billed:
            self.not_stored[reply.flaw] += 1
        context = (call.provider, dialect.path, call.endpoint.streams)
        caller = self._callers.setdefault(call.key, len(self._callers))
        key = fingerprint(context, dialect, request)[:16]
        ended_at = call.at + call.seconds if call.seconds else call.at
        usage, is_storable = reply.usage if usd is None else None, is_billed and not reply.flaw
        event = Event(call.at, ended_at, caller, key, usage, is_storable, is_billed, name=call.place, usd=usd)
        sharing = sharing_of(dialect, request, parameters)
        event.sharing = self._sharings.setdefault(sharing, sharing)
        self.events.append(event)
        if len(call.request) <= MAX_TEXT_BYTES and (draw := draw_of(request)) < self.sample_rate:
            output_text = reply.output_text[:MAX_ANSWER_CHARACTERS]
            setting = f"{call.provider} {call.endpoint.streams} {call.endpoint.model}".encode()
            text = Text(dialect.path, setting, sharing.end_users, call.request, output_text, draw, call.endpoint.model)
            self._keep(replace(event, usage=reply.usage, text=text))
        if self.questions is not None:
            self._note_question(event, context, dialect, request, reply)

    def in_order(self) -> tuple[list[Event], list[Event]]:
        """All events, and the sample with text."""
        for event in self._sample:
            event.weight = 1 / self.sample_rate
        return sorted(self.events, key=attrgetter("at")), sorted(self._sample, key=attrgetter("at"))

    def _keep(self, event: Event) -> None:
        self._sample.append(event)
        self._sample_bytes += _size(event)
        while self._sample_bytes > _SAMPLE_BYTES:
            self.sample_rate = max(self.sample_rate * 0.75, sys.float_info.min)
            self._sample = [kept for kept in self._sample if kept.text and kept.text.draw < self.sample_rate]
            self._sample_bytes = sum(map(_size, self._sample))

    def _note_question(self, event: Event, context: tuple, dialect: Dialect, request: Json, reply: Reply) -> None:
        if self.questions is None or self.counts["requests"] > self._max_questions:
            self.questions = None
        elif (asked := dialect.question(request)) and 0 < len(asked.text.strip()) <= MAX_QUESTION_CHARACTERS:
            partition = fingerprint(context, dialect, asked.rest)
            self.questions[id(event)] = LoggedQuestion(asked.text, partition, reply.text[:MAX_ANSWER_CHARACTERS])


def _size(event: Event) -> int:
    return max(len(event.text.body) + len(event.text.output_text), _MIN_BYTES) if event.text else 0


def _read_reply(call: Call, dialect: Dialect, request: Json) -> tuple[Reply, Usage | None]:
    """Reads the reply, and estimates its usage if it has none. A call with no reply succeeded at an unknown cost."""
    if (
        not (dialect.reader and dialect.is_billed)
        or not (call.response or isinstance(dialect, Speech))
        or call.has_failed
    ):
        return Reply(), None
    model = request.get("model") or ""
    tariff = Tariff(call.provider, call.provider, model, model, modifiers=call.modifiers)
    reader = dialect.reader(request, tariff)
    start = call.response[:20].lstrip()[:1]
    if not call.response:  # A log has no audio, and speech is billed by its text.
        reader.read_head({"content-type": "audio/mpeg"})
    elif start == b"{":
        reader.read_body(call.response)
    elif start == b"[":
        for chunk in msgspec.json.decode(call.response, type=list[msgspec.Raw]):
            reader.read_event(bytes(chunk))
        reader.ended = reader.ended or isinstance(dialect, Chat)  # Its last event, [DONE], is not JSON.
    else:
        splitter = EventSplitter()
        if not (events := list(filter(None, map(data_of, [*splitter.feed(call.response), splitter.rest()])))):
            raise ValueError("its response is neither the provider's JSON nor a stream")
        for data in events:
            reader.read_event(data)
    reader.read_end()
    reply = reader.reply()
    if call.anthropic_usage:
        original = MessagesReader(request, tariff)
        original.read_body(call.anthropic_usage)
        reply = replace(reply, usage=original.reply().usage)
    if call.is_batched and reply.usage:
        reply = replace(reply, usage=replace(reply.usage, tariff=replace(reply.usage.tariff, tier=BATCH)))
    has_generated = reader.has_output or not reply.flaw
    return reply, reader.estimate() if has_generated and not reply.usage else None
