"""OpenAI's embeddings."""

from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.dialect import Api, Dialect, Flaw, Json, Reader
from cache_app.providers.needs import Needs
from cache_app.providers.openai_usage import read_usage
from pricing_app.usage import Usage


class _Vectors(Struct):
    data: list[msgspec.Raw] | None = None
    """Left unparsed: a batch holds millions of numbers."""
    model: Any = None
    usage: Json | None = None
    error: Any = None


_decode = msgspec.json.Decoder(_Vectors).decode


class EmbeddingsReader(Reader):
    _vectors = _Vectors()

    def _body(self, body: bytes) -> None:
        self._vectors = _decode(body)

    def _usage(self) -> Usage | None:
        return read_usage(self._vectors.usage, self.tariff, self._vectors.model, None, {})

    def _judge(self) -> Flaw | None:
        if self._vectors.error:
            return Flaw.ERROR
        if not self._vectors.data:
            return Flaw.EMPTY
        inputs = self.request.get("input")
        # An array of numbers is one tokenised input.
        is_batch = isinstance(inputs, list) and inputs and not isinstance(inputs[0], int)
        return Flaw.CUT_SHORT if is_batch and len(self._vectors.data) < len(self.request["input"]) else None


class Embeddings(Dialect):
    name = "embeddings"
    path = "/v1/embeddings"
    api = Api.OPENAI
    reader = EmbeddingsReader
    ignored_fields = frozenset(("user",))

    def needs(self, request: Json) -> Needs:
        needs = Needs()
        needs.content(request.get("input"))  # Multimodal embedders take image addresses.
        return needs
