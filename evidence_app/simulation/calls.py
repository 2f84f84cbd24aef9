"""One call of a log, whatever form the log has."""

import re
from functools import lru_cache
from itertools import product
from typing import NamedTuple
from urllib.parse import urlsplit

from cache_app.providers import PROVIDERS
from cache_app.providers.dialect import Api
from cache_app.providers.provider import Endpoint
from cache_app.upstream.addresses import modifiers_at
from pricing_app.core.usage import REGIONAL

_LONGEST_START = 200
# pandas writes a count as 1200.0, and BigQuery as "1200". Inside a string the quotes are escaped, so text is safe.
_RESPELLED = re.compile(
    rb'":(?:(?<=[tT]okens":)|(?<=TokenCount":)|(?<=tokenCount":)|(?<=index":)|(?<=_requests":)|(?<=_number":)|(?<=cost":)|(?<=_ticks":))\s*'
    rb'(?:"(\d+)(?:\.0+|(\.\d+(?:[eE]-?\d+)?))?"|(\d+)\.0+(?![\deE]))'
)


class Call(NamedTuple):
    place: str | int
    at: float
    endpoint: Endpoint
    provider: str
    key: str
    request: bytes
    response: bytes
    """A body, a stream, a JSON list of a stream's events, or empty if the log has none."""
    has_failed: bool = False
    seconds: float = 0
    anthropic_usage: bytes = b""
    """A Messages reply that has the usage, where the log has translated the response into another format."""
    modifiers: tuple[str, ...] = ()
    """What the address that was called adds to the price, as a regional one may."""
    is_batched: bool = False


@lru_cache(maxsize=1024)
def route(address: str) -> tuple[Endpoint, str]:
    """The endpoint that a path or URL names, whatever comes before that in it, and whose prices apply."""
    path = "/" + urlsplit(address.strip()).path.strip("/")
    endings = [path[slash.start() :] for slash in re.finditer("/", path[:_LONGEST_START])]
    is_azure = "azure" in address or "api-version=" in address
    for method, start, ending, provider in product(("POST", "GET"), ("", "/v1"), endings, PROVIDERS.values()):
        found = provider.match(method, start + ending)
        # Other servers have `/openai` in their paths too, and only Azure has deployments.
        if found and (is_azure or found.model or provider.api not in (Api.AZURE, Api.BEDROCK)):
            named = path.split("/")[2] if path.startswith("/u/") else str(found.dialect.api or provider.api)
            return found, provider.price_provider or named
    raise ValueError(f"the path {path[:80]} is not proxied")


@lru_cache(maxsize=1024)
def modifiers_of(address: str) -> tuple[str, ...]:
    is_regional = re.search(r"/locations/(?!global/)[^/]+/publishers/", address)
    return modifiers_at(address.strip()) or ((REGIONAL,) if is_regional else ())


def with_plain_numbers(response: bytes) -> bytes:
    """Restores the response's counts, indexes and costs to the form that the provider wrote."""
    return _RESPELLED.sub(rb'":\1\2\3', response)
