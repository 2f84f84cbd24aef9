"""Anthropic's API."""

import msgspec
from yarl import URL

from cache_app.providers.anthropic.batches import MessageBatches
from cache_app.providers.anthropic.messages import Messages
from cache_app.providers.dialect import Api, Dialect, Unmetered
from cache_app.providers.errors import ProxyError
from cache_app.providers.framing import Splitter
from cache_app.providers.provider import Account, Provider
from cache_app.providers.stored_objects import Download, Listing, StoredObject

_ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
}


MESSAGES: dict[str, Dialect] = {
    "POST /v1/messages": Messages(),
    "POST /v1/messages/count_tokens": Unmetered("count_tokens", "/v1/messages/count_tokens", Api.ANTHROPIC, Messages()),
}
_BATCH = StoredObject("batches", "/v1/messages/batches/{id}", Api.ANTHROPIC)


class AnthropicAccount(Account):
    def sign(self, method: str, url: URL, headers: dict[str, str], body: bytes) -> dict[str, str]:
        if self.credential.startswith("sk-ant-api"):  # Anthropic takes no API key as a bearer token.
            return {"x-api-key": self.credential}
        return super().sign(method, url, headers, body)

    def _key_headers(self, url: URL) -> dict[str, str]:
        if self.credential.startswith("sk-ant-oat") or self.provider.startswith("bedrock"):
            return self._bearer
        # Of the servers that imitate it, some read one header and some, such as vLLM, the other.
        takes_no_bearer = self.provider.startswith(("anthropic", "azure"))
        return {"x-api-key": self.credential} | ({} if takes_no_bearer else self._bearer)


class Anthropic(Provider):
    """It has files and a list of models too, at the same paths as OpenAI's."""

    api = Api.ANTHROPIC
    label = "Anthropic"
    routes = MESSAGES | {
        "POST /v1/messages/batches": MessageBatches(),
        "GET /v1/messages/batches": Listing("batches", "/v1/messages/batches", api),
        "(GET|DELETE) /v1/messages/batches/{id}": _BATCH,
        "POST /v1/messages/batches/{id}/cancel": _BATCH,
        "GET /v1/messages/batches/{id}/results": Download("batches", "/v1/messages/batches/{id}/results", api),
    }
    account = AnthropicAccount
    account_headers = (b"anthropic-workspace-id", b"anthropic-user-profile-id")
    request_id_header = b"request-id"

    def error_body(self, error: ProxyError, request_id: str | None = None) -> bytes:
        kind = _ERROR_TYPES.get(error.status, "api_error" if error.status >= 500 else "invalid_request_error")
        fields = {"type": kind, "message": str(error)}
        return msgspec.json.encode({"type": "error", "error": fields, "request_id": request_id})

    def error_event(self, error: ProxyError, dialect: Dialect, splitter: Splitter) -> bytes | None:
        return splitter.error_event(self.error_body(error), b"error")
