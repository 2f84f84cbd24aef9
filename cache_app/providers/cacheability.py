"""Finds what a request depends on outside its own bytes. Any such thing keeps it out of the cache."""

import re
from collections.abc import Callable
from enum import StrEnum
from typing import Any

from msgspec import Struct

from cache_app.providers.request_body import Json, member, objects


class Bypass(StrEnum):
    SERVER_STATE = "server_state"
    SERVER_TOOL = "server_tool"
    REMOTE_CONTENT = "remote_content"
    BACKGROUND = "background"
    SIDE_EFFECT = "side_effect"


_STATE_IDS = ("vector_store_ids", "video_id", "skill_id", "memory_store_id", "tunnel_id")
_URLS = ("url", "image_url", "file_url", "video_url", "audio_url", "document_url", "file_data")
_ADDRESS = re.compile(r"(gs|s3|https?)://\S+", re.IGNORECASE)
_IN_THE_ACCOUNT = re.compile(r"https?://([^/]*@)?generativelanguage\.googleapis\.com", re.IGNORECASE)
# The caller's own JSON, where a key named `file_id` or `url` means nothing to the provider.
_FREE_FORM = frozenset(
    ("input", "arguments", "parameters", "input_schema", "output_schema", "input_examples", "function", "headers")
) | {"annotations", "citations", "metadata"}
# Models that search the web with no tool in the request.
_SEARCHING_MODEL = re.compile(r"-search(-|$)|:online(:|@|$)|(^|/)(sonar|compound)(-|$)|^perplexity/|deep-research")
_SEARCH_FIELDS = (
    "web_search_options",
    "search_settings",
    "search_parameters",
    "enable_search",
    "plugins",
    "data_sources",
)
_MODEL_FIELDS = ("models", "fallbacks", "context_window_fallbacks", "content_policy_fallbacks")
_GATEWAY_FIELDS = frozenset((*_SEARCH_FIELDS, *_MODEL_FIELDS, "providerOptions", "preset"))
_GEMINI_FIELDS = frozenset(("cached_content", "cachedContent", "google", "extra_body"))
_PRESET = "@preset/"
_CALLERS_OWN_SETTINGS = ("headers", "properties", "input_examples", "metadata", "filters", "configs")


class Workload(Struct, array_like=True):
    """The requests that a batch makes of one model."""

    model: str
    calls: int = 0
    input_tokens: int = 0
    output_limits: int = 0
    """The sum of the limits that its requests set."""
    unlimited_outputs: int = 0


class Cacheability(Struct):
    """Filled in by a dialect as it reads a request. A shape that it does not expect is left to the upstream."""

    bypass: Bypass | None = None
    provider_ids: list[str] = []
    """Ids that the provider issued in a reply, and that belong to the project that got the reply."""
    models: list[str] = []
    """Models that the provider may call besides the requested one, as fallbacks or advisors."""
    state: str = ""
    """A field naming provider-side state whose owner the proxy cannot know."""
    workloads: list[Workload] | None = None
    """What it asks for, if it is a batch or a batch's file."""

    def flag(self, reason: Bypass, condition: Any = True) -> None:
        if condition and not self.bypass:
            self.bypass = reason

    def names_id(self, value: Any) -> None:
        if isinstance(value, str) and value:
            self.provider_ids.append(value)
            self.flag(Bypass.SERVER_STATE)

    def names_state(self, field: str, value: Any) -> None:
        if value:
            self.state = field
            self.flag(Bypass.SERVER_STATE)

    def names_address(self, field: str, address: str) -> None:
        """Notes content that the provider fetches. It reads a bucket or an upload with the account's own rights."""
        is_public = address[:8].lower().startswith(("http://", "https://")) and not _IN_THE_ACCOUNT.match(address)
        self.flag(Bypass.REMOTE_CONTENT, is_public)
        self.names_state(field, not is_public)

    def tools(self, tools: Any, runs_on_client: Callable[[dict[str, Any]], bool]) -> None:
        for tool in objects(tools):
            if not runs_on_client(tool):
                self.flag(Bypass.SERVER_TOOL)
                self.models_within(tool)
            self.content(tool)

    def may_call(self, models: Any) -> None:
        """Notes other models, given as a name, a list of names or objects, or LiteLLM's lists by failed model."""
        if isinstance(models, str):
            self.models.append(models)
        elif isinstance(models, list):
            for model in models:
                self.may_call(model)
        elif isinstance(models, dict):
            self.may_call(models["model"] if "model" in models else list(models.values()))

    def models_within(self, settings: Any) -> None:
        """Look through a server tool's or a plugin's settings, at any depth, for the models that it calls."""
        for holder in objects(settings):
            for field, inner in holder.items():
                if field.rpartition("_")[2] in ("model", "models"):
                    self.may_call(inner)
                elif field not in _CALLERS_OWN_SETTINGS:
                    self.models_within(inner)

    def content(self, value: Any) -> None:
        """Look through content parts, at any depth, for files and addresses."""
        for part in objects(value):
            for field, inner in part.items():
                if field in _STATE_IDS:
                    self.names_state(field, inner)
                elif field in ("file_id", "container_id") or (field == "container" and isinstance(inner, str)):
                    self.names_id(inner)
                elif field == "file_ids":
                    for name in inner if isinstance(inner, list) else [inner]:
                        self.names_id(name)
                elif isinstance(inner, str):
                    if (field in _URLS and "://" in inner[:16]) or (field == "data" and _ADDRESS.fullmatch(inner)):
                        self.names_address(field, inner)
                elif field not in _FREE_FORM:
                    self.content(inner)


def check_gateway_fields(request: Json, cacheability: Cacheability) -> None:
    """Notes what gateways add to a request in any format: searches, presets, caches and fallbacks."""
    if not _GATEWAY_FIELDS.isdisjoint(request):
        _check_options(request, cacheability)
    for model in (str(request.get("model")), *cacheability.models):
        if _SEARCHING_MODEL.search(model):
            cacheability.flag(Bypass.SERVER_TOOL)
        if _PRESET in model:
            cacheability.flag(Bypass.SERVER_STATE)
    if not _GEMINI_FIELDS.isdisjoint(request):
        # An SDK's `extra_body` argument lifts its content to the top level.
        for holder in objects([request, request.get("google"), member(request.get("extra_body"), "google")]):
            cacheability.names_state("cached_content", holder.get("cached_content") or holder.get("cachedContent"))


def _check_options(request: Json, cacheability: Cacheability) -> None:
    for field in _MODEL_FIELDS:
        cacheability.may_call(request.get(field))
    cacheability.may_call(member(member(request.get("providerOptions"), "gateway"), "models"))  # Vercel's.
    cacheability.models_within(request.get("plugins"))
    # OpenRouter keeps a preset's prompt, settings and models on its side, where they can change.
    if preset := request.get("preset"):
        cacheability.may_call(_PRESET + str(preset).removeprefix(_PRESET))
    for field in _SEARCH_FIELDS:
        cacheability.flag(Bypass.SERVER_TOOL, request.get(field) not in (None, False, []))
