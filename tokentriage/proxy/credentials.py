"""Finds the proxy key, and any provider key of the caller's own, wherever an SDK puts its key."""

import re
from collections.abc import Iterator
from urllib.parse import unquote_to_bytes

from msgspec import Struct

from cache_app.core.secrets import KEY_PREFIX
from cache_app.providers import PROVIDERS
from cache_app.providers.provider import Secret
from tokentriage.proxy.http.exchange import Client

PREFIX = KEY_PREFIX.encode()
_KEY_HEADERS = (b"x-api-key", b"api-key", b"x-goog-api-key")
_ACCOUNT_HEADERS = [name for provider in PROVIDERS.values() for name in provider.account_headers]
_ACCESS_KEY = re.compile(rb"AWS4-\S+ +Credential=([^/, ]+)/")


class OwnAccount(Struct, frozen=True):
    """The caller's own provider key, and the headers that choose a part of that account."""

    credential: str = ""
    headers: dict[str, str] = {}
    secret: Secret = Secret.CALLERS_KEY

    @property
    def identity(self) -> str:
        return "\n".join([self.credential, *map(":".join, self.headers.items())]) if self.headers else self.credential


NO_ACCOUNT = OwnAccount()


def proxy_key(client: Client) -> bytes:
    """Empty if there is none. boto3 sends it as the access key of a signature, which is not checked."""
    if b"x-tt-key" in client.headers:
        return client.headers[b"x-tt-key"]
    for key, _ in _keys(client):
        if key.startswith(PREFIX):
            return key
    return signed[1] if (signed := _ACCESS_KEY.match(client.headers.get(b"authorization", b""))) else b""


def own_account(client: Client) -> OwnAccount:
    """Reads the caller's own provider key, which may be in the usual place if the proxy key is in X-TT-Key."""
    if b"x-tt-key" in (headers := client.headers):
        for key, secret in _keys(client):
            if key and not key.startswith(PREFIX):
                chosen = {
                    name.decode(): headers[name].decode("latin-1") for name in _ACCOUNT_HEADERS if name in headers
                }
                return OwnAccount(key.decode("latin-1"), chosen, secret)
    return NO_ACCOUNT


def without_key(query: bytes) -> bytes:
    """The query as it is forwarded and keyed."""
    if b"key=" not in query:
        return query
    return b"&".join(parameter for parameter in query.split(b"&") if not parameter.startswith(b"key="))


def _keys(client: Client) -> Iterator[tuple[bytes, Secret]]:
    if (authorization := client.headers.get(b"authorization", b""))[:7].lower() == b"bearer ":
        yield authorization[7:].lstrip(), Secret.CALLERS_TOKEN
    for name in _KEY_HEADERS:
        yield client.headers.get(name, b""), Secret.CALLERS_KEY
    for parameter in client.scope["query_string"].split(b"&"):
        if parameter.startswith(b"key="):
            yield unquote_to_bytes(parameter[4:]), Secret.CALLERS_KEY
