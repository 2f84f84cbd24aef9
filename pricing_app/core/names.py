"""The other names under which a price list may have a provider or a model."""

import re

# LiteLLM files one cloud's models under several providers, and a cloud's address does not tell which.
_RELATED_PROVIDERS = {
    "openai": ("text-completion-openai",),
    "azure": ("azure_ai", "azure_text"),
    "azure_ai": ("azure",),
    "bedrock": ("bedrock_converse", "bedrock_mantle"),
    "bedrock_converse": ("bedrock", "bedrock_mantle"),
    "bedrock_mantle": ("bedrock_converse", "bedrock"),
    "cohere": ("cohere_chat",),
    "cohere_chat": ("cohere",),
    "vertex_ai_beta": ("vertex_ai",),
}
VERTEX = "vertex_ai"
"""The prefix of all of the list's provider names for Vertex."""
# The prefixes that a caller may put before a model's name, keyed by the start of the provider's name.
_ROUTES = {
    "bedrock": re.compile(r"^(bedrock/)?(converse/|invoke/)?(arn:.*:(inference-profile|foundation-model)/)?"),
    "gemini": re.compile(r"^models/"),
    VERTEX: re.compile(r"^(vertex_ai/)?(google/|(.*/)?publishers/[^/]+/models/)?"),
}
_MONTH, _DAY = "(0[1-9]|1[0-2])", "[0-3][0-9]"
_DATE = re.compile(rf"-((20)?\d\d-?{_MONTH}-?{_DAY}|{_MONTH}-?{_DAY}|{_MONTH}-20\d\d|2\d{_MONTH}|00\d)$")
# A path, and Bedrock's wrapping, as in `us.anthropic.claude-sonnet-4-5-20250929-v1:0`.
_WRAPPING = re.compile(r"^.*/|(?<![^/])([a-z-]+\.)+(?=[a-z])|-v\d+:\d+$")
_MAKERS = {"google": "gemini", "x-ai": "xai", "mistralai": "mistral", "z-ai": "zai", "moonshotai": "moonshot"}
_ROUTER = re.compile("model[-_]?router", re.IGNORECASE)


def related_providers(provider: str) -> tuple[str, ...]:
    """Lists the provider, and then its other names in the list."""
    return provider, *_RELATED_PROVIDERS.get(provider, ())


def base_of_fine_tune(model: str) -> str:
    """Shortens `ft:<base>:<org>::<id>` to `ft:<base>`, under which it is listed."""
    return ":".join(model.split(":")[:2]) if model.startswith("ft:") else model


def spellings(provider: str, model: str) -> tuple[str, ...]:
    """Lists the names under which a model may be listed, starting with the given one."""
    bare = (route.sub("", model) for start, route in _ROUTES.items() if provider.startswith(start))
    return tuple(dict.fromkeys((model, base_of_fine_tune(model), *bare)))


def undated(model: str) -> str:
    return _DATE.sub("", model.replace("@", "-"))


def is_same_model(one: str, other: str) -> bool:
    """Whether the names differ only in that one has a date or a cloud's wrapping. Two dates are two models."""
    one, other = (_WRAPPING.sub("", name.lower()).replace("@", "-").removesuffix("-latest") for name in (one, other))
    return one in (other, undated(other)) or undated(one) == other


def is_azure_router(provider: str, model: str) -> bool:
    """Recognises Azure's router by the deployment's name, since a reply names only the model that it chose."""
    return provider.startswith("azure") and bool(_ROUTER.search(model))


def makers_names(provider: str, model: str) -> list[tuple[str, str]]:
    """Turns an OpenRouter name like `anthropic/claude-haiku-4.5` into its maker's names. Their prices are the same."""
    maker, _, name = model.partition("/")
    if provider != "openrouter" or not name or name.endswith(":free"):
        return []
    name = name.partition(":")[0]
    return [(_MAKERS.get(maker, maker), spelling) for spelling in (name, name.replace(".", "-"))]
