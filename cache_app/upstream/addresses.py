"""Checks an upstream's address and credential, and tells whose prices an address implies."""

import re

from yarl import URL

from pricing_app.core.usage import FEDRAMP, REGION, REGIONAL

# By the names that the price list uses.
_PROVIDERS = {
    "api.openai.com": "openai",
    "api.anthropic.com": "anthropic",
    "openai.azure.com": "azure",
    "cognitiveservices.azure.com": "azure",
    "services.ai.azure.com": "azure_ai",
    "openrouter.ai": "openrouter",
    "api.groq.com": "groq",
    "api.mistral.ai": "mistral",
    "api.deepseek.com": "deepseek",
    "api.cohere.com": "cohere",
    "api.voyageai.com": "voyage",
    "api.jina.ai": "jina_ai",
    "api.x.ai": "xai",
    "api.z.ai": "zai",
    "api.cerebras.ai": "cerebras",
    "api.perplexity.ai": "perplexity",
    "api.together.xyz": "together_ai",
    "api.fireworks.ai": "fireworks_ai",
    "api.deepinfra.com": "deepinfra",
    "generativelanguage.googleapis.com": "gemini",
}
# The hosts at which a model can cost more than at its provider's global one.
_MODIFIERS = {
    r"(mtls-)?[a-z]{2}\.api\.openai\.com": REGIONAL,
    r"us\.api\.x\.ai|api\.[a-z]{2}\.mistral\.ai": REGIONAL,
    r"gov\.api\.openai\.com": FEDRAMP,
    r"[a-z]+-[a-z]+\d+-aiplatform\.googleapis\.com|aiplatform\.[a-z]+\.rep\.googleapis\.com": REGIONAL,
    r"bedrock-(?:mantle|runtime|runtime-fips)\.([a-z0-9-]+)\.(?:api\.aws|amazonaws\.com)": rf"{REGION}\1",
    r".+\.azure\.us": f"{REGION}us-gov",
}


def modifiers_at(base_url: str) -> tuple[str, ...]:
    """What the address adds to the tariff of every call to it."""
    matches = ((re.fullmatch(host, URL(base_url).host or ""), modifier) for host, modifier in _MODIFIERS.items())
    return tuple(match.expand(modifier) for match, modifier in matches if match)


def provider_at(base_url: str) -> str:
    host = f".{URL(base_url).host}"
    return next((provider for domain, provider in _PROVIDERS.items() if host.endswith(f".{domain}")), "")


def address_problem(base_url: str) -> str:
    try:
        url = URL(base_url)
    except ValueError as error:
        return f"This is not an address: {error}."
    if url.scheme not in ("http", "https") or not url.host or not base_url.isprintable() or " " in base_url:
        return "The address must start with http:// or https://, name a host, and hold no spaces."
    if url.user or url.password or "?" in base_url or "#" in base_url:
        return "The address cannot hold a user name, password, query or fragment."
    if url.path.rstrip("/").endswith(("/chat/completions", "/responses", "/embeddings", "/messages")):
        return "Give the base URL, without the endpoint at its end."
    return ""


def credential_problem(credential: str) -> str:
    if credential.isascii() and credential.isprintable() and " " not in credential:
        return ""
    return "An API key is plain ASCII with no spaces. Check that it was pasted whole and alone."
