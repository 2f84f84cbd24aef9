"""Bedrock's InvokeModel, whose body is in the model's own format. Bedrock bills by its own count of the tokens."""

import re
from collections.abc import Mapping
from typing import Any

import msgspec
from msgspec.structs import replace

from cache_app.providers.anthropic.messages import Messages, MessagesReader
from cache_app.providers.bedrock.converse import (
    GUARDRAIL,
    BedrockDialect,
    Converse,
    ConverseReader,
    check_resources,
    latency_modifiers,
)
from cache_app.providers.bedrock.other_models import OtherModelReader, settings_of
from cache_app.providers.cacheability import Cacheability
from cache_app.providers.dialect import Api, Dialect, Reader
from cache_app.providers.estimates import text_tokens
from cache_app.providers.openai.chat import Chat, ChatReader
from cache_app.providers.request_body import Json, Parameters, is_name, parameters_of
from cache_app.providers.usage import count, served
from pricing_app.core.usage import Tariff, Tokens, Usage

_COUNT_HEADERS = {
    "inputTokenCount": "x-amzn-bedrock-input-token-count",
    "outputTokenCount": "x-amzn-bedrock-output-token-count",
    "cacheReadInputTokenCount": "x-amzn-bedrock-cache-read-input-token-count",
    "cacheWriteInputTokenCount": "x-amzn-bedrock-cache-write-input-token-count",
}
REPLAYED_HEADERS = tuple(name.encode() for name in (*_COUNT_HEADERS.values(), "x-amzn-bedrock-content-type"))
_METRICS, _GUARDRAIL_ACTION = "amazon-bedrock-invocationMetrics", "amazon-bedrock-guardrailAction"
_EMBEDDER = re.compile("embed|rerank")


class _Additions(msgspec.Struct, rename={"metrics": _METRICS, "guardrail": _GUARDRAIL_ACTION}):
    metrics: Json | None = None
    guardrail: Any = None


_decode_additions = msgspec.json.Decoder(_Additions).decode


class _Invoked(Reader):
    """Lays Bedrock's counts over those of the model's own reader, which comes after it among a class's bases."""

    def __init__(self, request: Json, tariff: Tariff) -> None:
        super().__init__(request, tariff)
        self._counts: Json = {}
        self._headers: Mapping[str, str] = {}
        self._has_guardrail = False

    def read_head(self, headers: Mapping[str, str]) -> None:
        self._headers = headers
        self._counts = {
            name: int(headers[key]) for name, key in _COUNT_HEADERS.items() if headers.get(key, "").isdecimal()
        }

    def read_body(self, body: bytes) -> None:
        super().read_body(body)
        self._read_additions(body)

    def read_event(self, data: bytes) -> bool:
        super().read_event(data)
        self._read_additions(data)
        return True

    def _read_additions(self, data: bytes) -> None:
        if b'"amazon-bedrock-' not in data:
            return
        try:
            additions = _decode_additions(data)
        except ValueError:
            return
        self._has_guardrail |= bool(additions.guardrail)
        if additions.metrics:
            self._counts, self.ended = additions.metrics, True

    def _has_final_usage(self) -> bool:
        return (self.ended and "inputTokenCount" in self._counts) or super()._has_final_usage()  # type: ignore[safe-super]

    def _usage(self) -> Usage:
        own: Usage = super()._usage()  # type: ignore[safe-super]
        tariff, headers = own.tariff, self._headers
        modifiers = [*tariff.modifiers, *latency_modifiers(headers.get("x-amzn-bedrock-performanceconfig-latency"))]
        tier = named if is_name(named := headers.get("x-amzn-bedrock-service-tier")) else tariff.tier
        fees = dict(tariff.fees) | {GUARDRAIL: int(self._has_guardrail)}
        # The price is that of Bedrock's id, with its prefix, and not of the name that the model gives itself.
        calls = tuple(
            replace(call, model=self.tariff.model) if call.model == tariff.model else call for call in tariff.side_calls
        )
        tokens = self._counted(own.tokens) if "inputTokenCount" in self._counts and not calls else own.tokens
        return Usage(served(self.tariff, None, tier, modifiers, fees, calls), tokens)

    def _counted(self, own: Tokens) -> Tokens:
        """Bedrock's totals, split as the model's own usage splits them."""
        counts = self._counts
        written = count(counts, "cacheWriteInputTokenCount") or own.cache_write + own.cache_write_long
        output = count(counts, "outputTokenCount")
        for_long, thought = min(own.cache_write_long, written), min(own.reasoning, output)
        read = count(counts, "cacheReadInputTokenCount") or own.cache_read
        return Tokens(
            count(counts, "inputTokenCount"), read, written - for_long, for_long, 0, output - thought, thought
        )


class _ClaudeReader(_Invoked, MessagesReader): ...


class _NovaReader(_Invoked, ConverseReader): ...


class _ChatReader(_Invoked, ChatReader): ...


class _OtherReader(_Invoked, OtherModelReader): ...


class _Claude(BedrockDialect, Messages):
    name = "invoke"
    path = "/model/{model}/invoke#messages"
    api = Api.BEDROCK
    reader = _ClaudeReader


class _Nova(Converse):
    name = "invoke"
    path = "/model/{model}/invoke#nova"
    reader = _NovaReader


class _Chat(BedrockDialect, Chat):
    name = "invoke"
    path = "/model/{model}/invoke#chat"
    api = Api.BEDROCK
    reader = _ChatReader

    def asking_for_usage(self, body: bytes, request: Json) -> bytes:
        return body


class Invoke(BedrockDialect):
    """A model that continues a text, or one whose format is not known. Other bodies are narrowed to their dialect."""

    name = "invoke"
    path = "/model/{model}/invoke"
    reader = _OtherReader

    def narrowed(self, request: Json) -> Dialect:
        if "messages" not in request:
            return _EMBEDDING if _EMBEDDER.search(request["model"]) else self
        if "anthropic_version" in request:
            return _CLAUDE
        is_nova = "nova" in request["model"] or "schemaVersion" in request or "inferenceConfig" in request
        return _NOVA if is_nova else _CHAT

    def parameters_of(self, request: Json) -> Parameters:
        return parameters_of(settings_of(request))

    def cacheability(self, request: Json) -> Cacheability:
        check_resources(request, cacheability := Cacheability())
        return cacheability

    def estimate_input(self, request: Json) -> int:
        return text_tokens(request)


class _Embedding(Invoke):
    path = "/model/{model}/invoke#embedding"
    generates_text = False


INVOKED = _CLAUDE, _NOVA, _CHAT, _EMBEDDING = _Claude(), _Nova(), _Chat(), _Embedding()
