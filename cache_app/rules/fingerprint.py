"""The hashes that identify a request and its caller, and which end users share an answer.

A field is part of the fingerprint unless its dialect lists it as irrelevant.
"""

import hashlib
from collections.abc import Iterable
from typing import Any, NamedTuple

import msgspec

from cache_app.providers.dialect import Dialect
from cache_app.providers.request_body import Json, Parameters
from cache_app.rules.policy import Scope

SAMPLED = "sampled"
"""The reason of a would-hit that was forwarded because its caller expects another draw."""
KEY_HEADERS = (b"anthropic-version", b"anthropic-beta", b"openai-beta")

_encode = msgspec.msgpack.Encoder().encode


def context_of(
    *,
    scope: Scope,
    project_id: int,
    key_id: int,
    namespace: str,
    upstream: str,
    path: str,
    query: bytes,
    headers: dict[bytes, bytes],
    providers_headers: Iterable[tuple[bytes, bytes]] = (),
) -> tuple[Any, ...]:
    """All that must be equal, outside the body, for two requests to share an answer."""
    answer_headers: list[Any] = [
        (name, sorted({part.strip() for part in headers[name].split(b",")})) for name in KEY_HEADERS if name in headers
    ]
    answer_headers += sorted(providers_headers)
    return project_id, key_id if scope is Scope.KEY else None, namespace, upstream, path, query, answer_headers


def rescoped(context: tuple[Any, ...], scope: Scope, key_id: int) -> tuple[Any, ...]:
    return context[0], key_id if scope is Scope.KEY else None, *context[2:]


def fingerprint(context: tuple[Any, ...], dialect: Dialect, request: Json) -> bytes:
    # Only the top level is sorted: deeper down, as in a JSON schema, the order of keys steers the answer.
    fields = [(name, request[name]) for name in sorted(request) if name not in dialect.ignored_fields]
    try:
        return hashlib.sha256(_encode((context, fields))).digest()
    except OverflowError:
        # MessagePack, which copies text without escaping it, has no integers past 64 bits.
        return hashlib.sha256(msgspec.json.encode((context, fields))).digest()


def name_digest(name: Any) -> str:
    """Hashes an end user's id or a namespace. These are often email addresses, and only need to be compared."""
    return hashlib.sha256(str(name).encode()).hexdigest()[:32]


def digest(secret: bytes) -> str:
    """Hashes a proxy key or a token. Its 192 random bits cannot be guessed, so a slow hash would add nothing."""
    return hashlib.sha256(secret).hexdigest()


def end_users_of(dialect: Dialect, request: Json) -> tuple[str, ...]:
    return tuple([name_digest(name) for name in dialect.end_users(request) if name is not None])


class Sharing(NamedTuple):
    """Which repeats of a request may be given its answer."""

    end_users: tuple[str, ...] = ()
    """The digests of their ids."""
    is_sampled: bool = False
    """Its caller expects another draw, as for best-of-n or a "regenerate" button."""
    is_deterministic: bool = False
    """Any end user would get this answer from the provider too."""

    def sole_users(self, share_across_users: bool) -> tuple[str, ...] | None:
        """The end users that an exact entry must have been made for. None if it may be anyone's."""
        return None if self.is_deterministic or share_across_users else self.end_users


def sharing_of(dialect: Dialect, request: Json, parameters: Parameters) -> Sharing:
    end_users, temperature = end_users_of(dialect, request), parameters.temperature
    if not dialect.generates_text or temperature == 0:
        return Sharing(end_users, is_deterministic=True)
    is_drawn = dialect.is_always_sampled or (temperature or 0) > 0
    return Sharing(end_users, is_sampled=bool(end_users) or (is_drawn and not parameters.has_seed))


def exact_key(context: tuple[Any, ...], dialect: Dialect, request: Json, sole_users: tuple[str, ...] | None) -> bytes:
    # A dialect that ignores no field has its end users in the key already.
    return fingerprint((*context, sole_users) if sole_users and dialect.ignored_fields else context, dialect, request)
