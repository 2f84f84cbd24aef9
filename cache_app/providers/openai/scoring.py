"""Moderation and reranking: endpoints that score their input, and generate nothing."""

import math
from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.cacheability import Cacheability, check_gateway_fields
from cache_app.providers.dialect import Api, Dialect, Reader, UncacheableReason
from cache_app.providers.estimates import MAX_PROMPT_TOKENS, text_tokens
from cache_app.providers.request_body import Json, member
from cache_app.providers.usage import count, reported_usd, served
from pricing_app.core.usage import SEARCH_UNIT, Tariff, Tokens, Usage

_DOCUMENTS_A_SEARCH = 100
_TOTALS = ("total_tokens", "prompt_tokens", "input_tokens")


class _Scores(Struct):
    results: list[msgspec.Raw] | None = None
    data: list[msgspec.Raw] | None = None
    """Voyage's name for them."""
    model: Any = None
    usage: Json | None = None
    meta: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Scores).decode


def search_units(request: Json) -> int:
    """The fewest that a reranking is billed: a long document counts as several."""
    documents = request.get("documents")
    return max(math.ceil(len(documents) / _DOCUMENTS_A_SEARCH), 1) if isinstance(documents, list) else 1


class ModerationReader(Reader):
    _scores = _Scores()

    def _body(self, body: bytes) -> None:
        self._scores = self._parse(_decode, body)
        self.has_output = bool(self._scores.results or self._scores.data)

    def _has_final_usage(self) -> bool:
        return self.has_output  # OpenAI's is free, and reports none.

    def _usage(self) -> Usage:
        usage = self._scores.usage or {}
        tariff = served(self.tariff, self._scores.model, None, fees={SEARCH_UNIT: self._search_units()})
        return Usage(tariff, Tokens(0 if tariff.fees else count(usage, *_TOTALS)), reported_usd(usage))

    def _search_units(self) -> int:
        return count(member(self._scores.meta, "billed_units"), "search_units") or count(
            self._scores.usage, "search_units"
        )

    def _judge(self) -> UncacheableReason | None:
        if self._scores.error:
            return UncacheableReason.ERROR
        return None if self.has_output else UncacheableReason.EMPTY


class RerankReader(ModerationReader):
    def _has_final_usage(self) -> bool:
        return bool(self._search_units() or count(self._scores.usage, *_TOTALS))

    def _estimate_input(self) -> int:
        return Rerank().estimate_input(self.request)


class Moderation(Dialect):
    name = "moderations"
    path = "/v1/moderations"
    api = Api.OPENAI
    reader = ModerationReader
    generates_text = False

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        for field in ("input", "query", "documents"):
            cacheability.content(request.get(field))
        check_gateway_fields(request, cacheability)
        return cacheability


class Rerank(Moderation):
    name = "rerank"
    path = "/v1/rerank"
    reader = RerankReader

    def estimate_input(self, request: Json) -> int:
        documents = request.get("documents")
        # The query is read once with each document.
        queries = len(documents) if type(documents) is list else 1
        return min(text_tokens(documents) + text_tokens(request.get("query")) * queries, MAX_PROMPT_TOKENS)

    def ample_usage(self, request: Json, tariff: Tariff) -> Usage:
        """By the search. A model that is billed by the token has no such rate, and is then reserved for by those."""
        return Usage(served(tariff, None, None, fees={SEARCH_UNIT: 2 * search_units(request)}), Tokens())
