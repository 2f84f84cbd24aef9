"""Finds the upstream and the endpoint that a request's method and path name."""

import re
from functools import lru_cache
from urllib.parse import unquote

from msgspec import Struct

from cache_app.providers import PROVIDERS
from cache_app.providers.dialect import Api, Dialect, Unmetered
from cache_app.providers.provider import Endpoint, Provider
from cache_app.upstream.target import Target
from tokentriage.proxy import key_info
from tokentriage.proxy.http.exchange import Client

MAX_PATH_LENGTH = 2048
_OPENAI, _ANTHROPIC = PROVIDERS[Api.OPENAI], PROVIDERS[Api.ANTHROPIC]
_PLAIN = (Api.OPENAI, Api.ANTHROPIC)
"""An upstream of either of these formats is sent the paths of both, since gateways serve both."""
_SHOWN_SEGMENT = re.compile(r"v\d\w{0,6}|[A-Za-z][a-zA-Z_-]{0,23}")
_METHODS = ("GET", "POST", "DELETE")


class Route(Struct, frozen=True, gc=False):
    upstream: str
    """The name that the caller addressed."""
    method: str
    path: str
    """Without `/u/NAME`. It is in the cache key, with any model that it holds."""
    escaped_path: str
    """The same as the caller wrote it, which is how it is forwarded: an ARN holds slashes."""
    dialect: Dialect
    provider: Provider
    """Whose format the proxy's own errors have."""
    host: Provider
    """That of the upstream."""
    model: str = ""
    object_id: str = ""
    streams: bool = False
    refusal: str = ""
    """Why it is not proxied."""

    @property
    def label(self) -> str:
        """The upstream's name, made fit for a row or a message."""
        return self.upstream[:64] if self.upstream.isprintable() else ""


def upstream_named(client: Client) -> str:
    """The name after `/u/`, if there is one."""
    path: str = client.scope["path"]
    return path[3:].partition("/")[0] if path.startswith("/u/") else ""


def route_of(client: Client, target: Target | None) -> Route:
    """`target` is the upstream that the path names, if there is such a one."""
    scope = client.scope
    escaped = scope["raw_path"][: MAX_PATH_LENGTH + 1]
    return _route(scope["method"], escaped, target.api if target else None, b"anthropic-version" in client.headers)


@lru_cache(maxsize=4096)
def _route(method: str, raw_path: bytes, api: Api | None, is_anthropics_sdk: bool) -> Route:
    escaped, upstream = raw_path.decode("latin-1"), ""
    if escaped.startswith("/u/"):
        upstream, slash, rest = escaped[3:].partition("/")
        escaped, upstream = slash + rest, unquote(upstream)
    path = unquote(escaped)
    if api and api not in _PLAIN:
        candidates = [PROVIDERS[api]]
    else:
        candidates = [_ANTHROPIC, _OPENAI] if is_anthropics_sdk or "/v1/messages" in path else [_OPENAI, _ANTHROPIC]
    endpoint = _match(candidates, method, escaped) if len(raw_path) <= MAX_PATH_LENGTH else None
    if endpoint:
        provider = PROVIDERS[endpoint.dialect.api] if endpoint.dialect.api else candidates[0]
        host = PROVIDERS[api] if api else provider
        return Route(
            upstream or provider.api.value, method, path, escaped, endpoint.dialect, provider, host, *endpoint[1:]
        )
    owner = next((one for one in PROVIDERS.values() if one not in candidates and one.match(method, escaped)), None)
    provider = owner or candidates[0]
    refusal = _refusal(method, escaped, candidates, owner)
    dialect = Unmetered(f"{method[:10]} {_without_ids(path)}", path, None)
    return Route(
        upstream or candidates[0].api.value, method, path, escaped, dialect, provider, provider, refusal=refusal
    )


def _match(candidates: list[Provider], method: str, escaped: str) -> Endpoint | None:
    if (method, escaped) == ("GET", key_info.ENDPOINT.path):
        return Endpoint(key_info.ENDPOINT)
    return next(filter(None, (provider.match(method, escaped) for provider in candidates)), None)


def _refusal(method: str, escaped: str, candidates: list[Provider], owner: Provider | None) -> str:
    refused = f"{method[:10]} {escaped[:200]} is not proxied"
    if owner:
        return (
            f"{refused} here. It is {owner.label}'s: put /u/NAME before it, for an upstream of the format {owner.api}."
        )
    if others := [other for other in _METHODS if other != method and _match(candidates, other, escaped)]:
        return f"{refused}. Use {' or '.join(others)}."
    if _match(candidates, method, f"/v1{escaped}"):
        return f"{refused}. The base URL needs /v1 at its end."
    if _match(candidates, method, escaped.removeprefix("/v1")):
        return (
            f"{refused}. This SDK adds the path's start itself, so leave it off the base URL: it should not end in /v1."
        )
    return f"{refused}, as projects share the provider's account. The manual's page on endpoints lists what is."


def _without_ids(path: str) -> str:
    """The path as a row shows it. A row holds no text, and an id could be anything."""
    pieces = re.split("([/:])", path, maxsplit=16)
    return "".join(piece if piece in "/:" or _SHOWN_SEGMENT.fullmatch(piece) else "…" for piece in pieces)
