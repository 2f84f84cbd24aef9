"""OpenAI's embeddings."""

from typing import Any

import msgspec
from msgspec import Struct

from cache_app.providers.cacheability import Cacheability, check_gateway_fields
from cache_app.providers.dialect import Api, Dialect, Reader, UncacheableReason
from cache_app.providers.estimates import text_tokens
from cache_app.providers.openai.usage import read_usage
from cache_app.providers.request_body import Json
from cache_app.providers.usage import count
from pricing_app.core.usage import Usage

_TOTALS = ("prompt_tokens", "input_tokens", "total_tokens")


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
        self.has_output = b'"embedding"' in body
        self._vectors = self._parse(_decode, body)

    def _has_final_usage(self) -> bool:
        return any((self._vectors.usage or {}).get(field) is not None for field in _TOTALS)

    def _usage(self) -> Usage:
        usage = self._vectors.usage or {}
        # All of it is input, whichever total the server gives.
        tokens = count(usage, *_TOTALS)
        return read_usage(usage | dict.fromkeys(_TOTALS, tokens), self.tariff, self._vectors.model, None, {})

    def _estimate_input(self) -> int:
        return text_tokens(self.request.get("input"))

    def _judge(self) -> UncacheableReason | None:
        if self._vectors.error:
            return UncacheableReason.ERROR
        if not self._vectors.data:
            return UncacheableReason.EMPTY
        inputs = self.request.get("input")
        # An array of numbers is one tokenised input.
        is_batch = isinstance(inputs, list) and inputs and not isinstance(inputs[0], int)
        return (
            UncacheableReason.CUT_SHORT if is_batch and len(self._vectors.data) < len(self.request["input"]) else None
        )


class Embeddings(Dialect):
    name = "embeddings"
    path = "/v1/embeddings"
    api = Api.OPENAI
    reader = EmbeddingsReader
    ignored_fields = frozenset(("user",))
    generates_text = False

    def cacheability(self, request: Json) -> Cacheability:
        cacheability = Cacheability()
        cacheability.content(request.get("input"))  # Multimodal embedders take image addresses.
        check_gateway_fields(request, cacheability)
        return cacheability

    def estimate_input(self, request: Json) -> int:
        return text_tokens(request.get("input"))
