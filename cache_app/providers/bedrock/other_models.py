"""Reads the formats that only InvokeModel has: those of Titan, Llama, Mistral, Cohere and Claude 2, and embedders."""

from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from cache_app.providers.dialect import Reader, UncacheableReason
from cache_app.providers.estimates import text_tokens
from cache_app.providers.openai.scoring import search_units
from cache_app.providers.request_body import Json, has_short_limit, holds, objects
from cache_app.providers.usage import count, served
from pricing_app.core.usage import IMAGE, SEARCH_UNIT, Tariff, Tokens, Usage

_LIMITS = ("max_tokens", "max_tokens_to_sample", "max_gen_len", "maxTokenCount")
_WHOLE = ("stop", "stop_sequence", "end_turn", "complete", "finish", "finished", "stop_criteria_met")
_AT_LIMIT = ("length", "max_tokens")
_MEDIA = ("inputImage", "images", "image", "image_url", "audio", "video")


class _Output(Struct, rename={"output_text": "outputText", "completion_reason": "completionReason"}):
    """A reply, one of its choices, or an event. Each family has its own names for the same things."""

    results: "list[_Output]" = []
    generations: "list[_Output]" = []
    outputs: "list[_Output]" = []
    choices: "list[_Output]" = []
    text: Any = None
    completion: Any = None
    generation: Any = None
    output_text: Any = None
    stop_reason: Any = None
    finish_reason: Any = None
    completion_reason: Any = None
    embedding: Raw = Raw()
    embeddings: Raw = Raw()
    relevance_score: Any = None
    images: list[Raw] | None = None
    artifacts: list[Raw] | None = None
    error: Any = None
    # Bedrock's counts are used in place of these, but a log seldom has its headers.
    inputTextTokenCount: Any = None
    prompt_token_count: Any = None
    tokenCount: Any = None
    generation_token_count: Any = None

    def with_choices(self) -> "Iterator[_Output]":
        return iter((self, *self.results, *self.generations, *self.outputs, *self.choices))


_decode = msgspec.json.Decoder(_Output).decode


def settings_of(request: Json) -> Json:
    """The parameters that the proxy acts on, under their usual names."""
    fields = request | next(objects(request.get("textGenerationConfig")), {})
    limit = next((fields[name] for name in _LIMITS if name in fields), None)
    return {
        "temperature": fields.get("temperature"),
        "seed": fields.get("seed"),
        "max_tokens": limit,
        "n": fields.get("num_generations"),
    }


class OtherModelReader(Reader):
    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._stop_reasons: set[str] = set()
        self._has_vectors = self._has_ranks = False
        self._read = self._written = self._images = 0

    @property
    def is_finishing(self) -> bool:
        return self.ended or bool(self._stop_reasons)

    def _body(self, body: bytes) -> None:
        self._event(body)

    def _event(self, data: bytes) -> bool:
        for part in self._parse(_decode, data).with_choices():
            self._note_output(part.text or part.completion or part.generation or part.output_text)
            if reason := part.stop_reason or part.finish_reason or part.completion_reason:
                self._stop_reasons.add(reason.lower())
            self._has_vectors |= len(part.embedding) + len(part.embeddings) > len("null")
            self._images += len(part.images or part.artifacts or ())
            self._has_ranks |= part.relevance_score is not None
            read = count({"n": part.inputTextTokenCount or part.prompt_token_count}, "n")
            self._read = max(self._read, read)
            self._written = max(self._written, count({"n": part.tokenCount or part.generation_token_count}, "n"))
            if part.error:
                self.flaw = UncacheableReason.ERROR
        self.has_output |= self._has_vectors or self._has_ranks or bool(self._images)
        return True

    def _has_final_usage(self) -> bool:
        return self.ended and bool(self._read and (self._written or self._has_vectors))

    def _usage(self) -> Usage:
        fees = {}
        if self._has_ranks:
            fees[SEARCH_UNIT] = search_units(self.request)
        elif self._images:
            fees[IMAGE] = self._images
        elif holds(self.request, _MEDIA) or not (self.has_output or self._stop_reasons):
            fees["media"] = 1  # Images, audio and video are billed by the piece or by the second.
        return Usage(served(self.tariff, None, None, fees=fees), Tokens(self._read, output=self._written))

    def _estimate_input(self) -> int:
        return 0 if self._has_ranks or self._images else text_tokens(self.request)

    def _judge(self) -> UncacheableReason | None:
        if self._has_vectors or self._has_ranks:
            return None
        if not self._stop_reasons:
            return UncacheableReason.UNREADABLE
        if self._stop_reasons.difference(_WHOLE, _AT_LIMIT):
            return UncacheableReason.REFUSED
        if self._stop_reasons.difference(_WHOLE) and not has_short_limit(settings_of(self.request)):
            return UncacheableReason.CUT_SHORT
        return self._judge_answer(
            "".join(self._output_seen.written), wants_json=False, tool_arguments=[], other_output=False
        )
