"""Gemini's own API."""

import msgspec
from yarl import URL

from cache_app.providers.dialect import Api, Dialect, Unmetered
from cache_app.providers.errors import ProxyError
from cache_app.providers.gemini.embeddings import Embed
from cache_app.providers.gemini.generate import CountTokens, Generate
from cache_app.providers.openai.provider import INFERENCE
from cache_app.providers.provider import Account, Provider, mounted
from cache_app.providers.stored_objects import ModelListing

_STATUSES = {
    401: "UNAUTHENTICATED",
    403: "PERMISSION_DENIED",
    404: "NOT_FOUND",
    429: "RESOURCE_EXHAUSTED",
    499: "CANCELLED",
    502: "UNAVAILABLE",
    503: "UNAVAILABLE",
    504: "DEADLINE_EXCEEDED",
}
VERSION = r"/v1(alpha|beta|beta1)?"


def model_routes(models: str) -> dict[str, Dialect]:
    """What can be asked of each model under this path."""
    return {
        f"POST {models}/{{model}}:(generateContent|streamGenerateContent)": Generate(),
        f"POST {models}/{{model}}:(embedContent|batchEmbedContents)": Embed(),
        f"POST {models}/(?=[^:]*embed){{model}}:predict": Embed(),  # It also serves models that we cannot meter.
        f"POST {models}/{{model}}:countTokens": CountTokens(),
        f"GET {models}/{{model}}": Unmetered("models", "/models/{model}", Api.GEMINI),
    }


class GeminiAccount(Account):
    def _key_headers(self, url: URL) -> dict[str, str]:
        return self._bearer if "/v1beta/openai/" in url.raw_path else {"x-goog-api-key": self.credential}


class Gemini(Provider):
    api = Api.GEMINI
    label = "Gemini"
    price_provider = "gemini"
    routes = (
        model_routes(f"{VERSION}/models")
        | {f"GET {VERSION}/models": ModelListing("models", "/models", api, "models")}
        | mounted("/v1beta/openai", INFERENCE)
    )
    account: type[Account] = GeminiAccount
    openai_paths: str | None = "/v1beta/openai"
    models_path = "/v1beta/models"

    def error_body(self, error: ProxyError, request_id: str | None = None) -> bytes:
        status = _STATUSES.get(error.status, "INTERNAL" if error.status >= 500 else "INVALID_ARGUMENT")
        info = {"@type": "type.googleapis.com/google.rpc.ErrorInfo", "reason": error.code, "domain": "tokentriage"}
        fields = {"code": error.status, "message": str(error), "status": status, "details": [info]}
        return msgspec.json.encode({"error": fields})
