"""The providers' wire formats, one folder for each provider. Raw provider JSON stops here."""

from cache_app.providers.anthropic.provider import Anthropic
from cache_app.providers.azure.provider import Azure
from cache_app.providers.bedrock.invoke import INVOKED
from cache_app.providers.bedrock.provider import Bedrock
from cache_app.providers.dialect import Api, Dialect
from cache_app.providers.gemini.provider import Gemini
from cache_app.providers.openai.provider import OpenAI
from cache_app.providers.provider import Provider
from cache_app.providers.vertex.provider import Vertex

PROVIDERS: dict[Api, Provider] = {
    provider.api: provider for provider in (OpenAI(), Anthropic(), Azure(), Gemini(), Vertex(), Bedrock())
}

DIALECTS: dict[str, Dialect] = {
    dialect.path: dialect
    for dialect in (*(dialect for provider in PROVIDERS.values() for dialect in provider.routes.values()), *INVOKED)
    if not dialect.makes_objects
}
