"""Gemini's `embedContent` and `batchEmbedContents`, and `predict` for Vertex's older embedders."""

from typing import Any

import msgspec
from msgspec import Raw, Struct
from msgspec.structs import replace

from cache_app.providers.cacheability import Cacheability
from cache_app.providers.dialect import Api, Dialect, Reader, UncacheableReason
from cache_app.providers.estimates import text_tokens
from cache_app.providers.gemini.fields import both_spellings
from cache_app.providers.gemini.generate import check_files
from cache_app.providers.gemini.usage import read_embedding_usage
from cache_app.providers.request_body import Json, Parameters, holds, objects
from cache_app.providers.usage import count
from pricing_app.core.usage import Usage


class _Embedding(Struct, gc=False):
    statistics: Json | None = None


class _Prediction(Struct, gc=False):
    embeddings: _Embedding | None = None


class _Vectors(Struct, rename="camel"):
    embedding: Raw = Raw()
    embeddings: list[Raw] = []
    predictions: list[_Prediction] = []
    usage_metadata: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Vectors).decode


def _inputs(request: Json) -> list[Any]:
    return [
        one.get("content") or one.get("text")
        for one in objects(request.get("requests") or request.get("instances") or request)
    ]


class EmbedReader(Reader):
    _vectors = _Vectors()
    _count = 0

    def _body(self, body: bytes) -> None:
        self.has_output = b'"values"' in body
        self._vectors = vectors = self._parse(_decode, body)
        self._count = len(vectors.embeddings) + bool(vectors.embedding) + len(vectors.predictions)
        self.has_output |= bool(self._count)

    def _reported(self) -> Json:
        counts = [
            count(one.embeddings.statistics, "token_count") for one in self._vectors.predictions if one.embeddings
        ]
        return self._vectors.usage_metadata or {"promptTokenCount": sum(counts)}

    def _has_final_usage(self) -> bool:
        return bool(count(self._reported(), "promptTokenCount", "totalTokenCount"))

    def _usage(self) -> Usage:
        usage = read_embedding_usage(self._reported(), self.tariff)
        has_media = holds(self.request.get("instances"), ("image", "video"))  # These are billed by the piece.
        return replace(usage, tariff=replace(usage.tariff, fees=(("media", 1),))) if has_media else usage

    def _estimate_input(self) -> int:
        return text_tokens(_inputs(self.request))

    def _judge(self) -> UncacheableReason | None:
        if self._vectors.error:
            return UncacheableReason.ERROR
        if not self._count:
            return UncacheableReason.EMPTY
        return UncacheableReason.CUT_SHORT if self._count < len(_inputs(self.request)) else None


class Embed(Dialect):
    name = "embeddings"
    path = "/models/{model}:embedContent"
    api = Api.GEMINI
    reader = EmbedReader
    generates_text = False
    ignored_fields = frozenset(("labels",))

    def parameters_of(self, request: Json) -> Parameters:
        return Parameters()

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        check_files(_inputs(request), cacheability)
        cacheability.names_state("gcsUri", holds(request, both_spellings("gcsUri", "storageUri")))
        return cacheability

    def estimate_input(self, request: Json) -> int:
        return text_tokens(_inputs(request))

    def end_users(self, request: Json) -> list[Any]:
        return []
