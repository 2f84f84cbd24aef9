"""OpenAI's API, which compatible servers and gateways also speak."""

import re

import msgspec

from cache_app.providers.dialect import Api, Dialect, Unmetered
from cache_app.providers.errors import ProxyError
from cache_app.providers.framing import Splitter
from cache_app.providers.openai.audio import Speech, Transcription
from cache_app.providers.openai.batches import BATCHED, Batches, NewFile
from cache_app.providers.openai.chat import Chat
from cache_app.providers.openai.responses import Compaction, ConversationItems, Responses
from cache_app.providers.openai.scoring import Rerank
from cache_app.providers.provider import Account, Provider
from cache_app.providers.stored_objects import FILE_CONTENT, MODEL, MODELS, Listing, StoredObject

_TRANSCRIPTS = (Transcription("/v1/audio/transcriptions"), Transcription("/v1/audio/translations"))
INFERENCE: dict[str, Dialect] = {
    f"POST {one.path}": one for one in (*BATCHED.values(), Compaction(), Speech(), *_TRANSCRIPTS, Rerank())
} | {
    "POST /v1/responses/input_tokens": Unmetered("count_tokens", "/v1/responses/input_tokens", Api.OPENAI, Responses())
}
_RESPONSE = StoredObject("stored_responses", "/v1/responses/{id}", Api.OPENAI)
_CONVERSATION = StoredObject("conversations", "/v1/conversations/{id}", Api.OPENAI)
_BATCH = StoredObject("batches", "/v1/batches/{id}", Api.OPENAI)
STORED: dict[str, Dialect] = {
    "(GET|DELETE) /v1/responses/{id}": _RESPONSE,
    "GET /v1/responses/{id}/input_items": _RESPONSE,
    "POST /v1/responses/{id}/cancel": _RESPONSE,
    "POST /v1/conversations(/{id}/items)?": ConversationItems("conversations", "/v1/conversations", Api.OPENAI),
    "(GET|POST|DELETE) /v1/conversations/{id}": _CONVERSATION,
    "GET /v1/conversations/{id}/items": _CONVERSATION,
    "(GET|DELETE) /v1/conversations/{id}/items/{item}": _CONVERSATION,
    "POST /v1/batches": Batches(),
    "GET /v1/batches": Listing("batches", "/v1/batches", Api.OPENAI),
    "GET /v1/batches/{id}": _BATCH,
    "POST /v1/batches/{id}/cancel": _BATCH,
    "POST /v1/files": NewFile("files", "/v1/files", None),
    "GET /v1/files": Listing("files", "/v1/files", None),
    "(GET|DELETE) /v1/files/{id}": StoredObject("files", "/v1/files/{id}", None),
    "GET /v1/files/{id}/content": FILE_CONTENT,
    "GET /v1/models": MODELS,
    "GET /v1/models/{model_path}": MODEL,
}


class OpenAIAccount(Account):
    def url(self, path: str) -> str:
        """The base URL holds the version. Cohere's reranking has another."""
        base_url = self.base_url.rstrip("/")
        return base_url + path[3:] if path.startswith("/v1/") else re.sub(r"/v\d$", "", base_url) + path

    def takes_stream_options(self, path: str, query: str) -> bool:
        return self.provider not in ("mistral", "codestral")  # They refuse the field, and send the usage anyway.


class OpenAI(Provider):
    api = Api.OPENAI
    label = "OpenAI"
    routes = INFERENCE | STORED | {"POST /v2/rerank": Rerank()}
    account: type[Account] = OpenAIAccount
    account_headers: tuple[bytes, ...] = (b"openai-organization", b"openai-project")

    def error_body(self, error: ProxyError, request_id: str | None = None) -> bytes:
        return msgspec.json.encode({"error": _error_fields(error)})

    def error_event(self, error: ProxyError, dialect: Dialect, splitter: Splitter) -> bytes | None:
        if isinstance(dialect, Chat):
            return splitter.error_event(self.error_body(error))
        # Responses' own error event is flat, but the SDK raises only on a nested one, so this is both.
        fields = _error_fields(error)
        return splitter.error_event(msgspec.json.encode(fields | {"type": "error", "error": fields}), b"error")


def _error_fields(error: ProxyError) -> dict[str, str | None]:
    kind = "server_error" if error.status >= 500 else "invalid_request_error"
    return {"message": str(error), "type": kind, "param": None, "code": error.code}
