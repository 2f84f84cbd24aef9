"""Vertex's paths, and Claude as Vertex serves it."""

from cache_app.providers.anthropic.messages import Messages
from cache_app.providers.dialect import Api, Unmetered
from cache_app.providers.gemini.provider import VERSION, Gemini, model_routes
from cache_app.providers.openai.chat import Chat
from cache_app.providers.provider import Account, Secret
from cache_app.providers.stored_objects import ModelListing
from cache_app.providers.vertex.account import (
    VertexAccount,
    is_service_account,
    may_get_the_machines_token,
    service_account_problem,
)

_PLACE = f"{VERSION}(/projects/{{segment}}/locations/{{segment}})?"
_CLAUDE = f"POST {_PLACE}/publishers/anthropic/models"


class Vertex(Gemini):
    api = Api.VERTEX
    label = "Vertex AI"
    price_provider = "vertex_ai"
    routes = model_routes(f"{_PLACE}/publishers/google/models") | {
        f"GET {_PLACE}/publishers/google/models": ModelListing("models", "/models", Api.GEMINI, "publisherModels"),
        f"{_CLAUDE}/count-tokens:rawPredict": Unmetered(
            "count_tokens", "/count-tokens:rawPredict", Api.ANTHROPIC, Messages()
        ),
        f"{_CLAUDE}/{{model}}:(rawPredict|streamRawPredict)": Messages(),
        f"POST {_PLACE}/endpoints/openapi/chat/completions": Chat(),
    }
    account = VertexAccount
    has_machine_identity = True
    openai_paths = None
    models_path = ""
    answer_headers = (b"x-vertex-ai-llm-",)

    def credential_problem(self, credential: str) -> str | None:
        return service_account_problem(credential) if is_service_account(credential) else None

    def set_up_problem(self, account: Account) -> tuple[str, str] | None:
        # Otherwise the machine's token could be read by pointing an upstream at one's own server.
        if account.secret is Secret.MACHINE and not may_get_the_machines_token(account.base_url):
            return "base_url", "The machine's identity is sent only to googleapis.com, or to this machine."
        return None
