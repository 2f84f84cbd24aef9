"""Keeps one project from reading another's state through the provider account that they share."""

import asyncio
from collections.abc import Iterable, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import LiteralString

import msgspec
from msgspec import Struct

from cache_app.models import IssuedId
from cache_app.providers.cacheability import Cacheability, Workload
from cache_app.providers.errors import ProxyError
from cache_app.providers.request_body import is_name
from cache_app.storage.bulk import insert
from cache_app.storage.keyspace import Keyspace
from cache_app.storage.pipelined import PipelinedRedis, Script, UnavailableError
from cache_app.storage.postgres import PipelinedPostgres

_MAX_IDS = 10_000
_REDIS_SECONDS = 3600
"""Redis only bridges the time until Postgres has the id."""
_NOTE = Script(
    0,
    """
    for position = 3, #ARGV do
        redis.call('SADD', ARGV[position], ARGV[1])
        redis.call('EXPIRE', ARGV[position], ARGV[2])
    end
    """,
)
_RECORDED: LiteralString = "SELECT name, (project_id, holding) FROM cache_app_issuedid WHERE name = ANY(%b::text[])"
_ALLOW = "An administrator can turn on allow_provider_state for the project."


class Holding(Struct, frozen=True, array_like=True):
    """Whose an id is, and where."""

    project_id: int
    upstream_id: int | None = None
    job: bytes = b""
    """The request that began the batch or the background response whose result this is."""
    workloads: list[Workload] | None = None
    """What it asks for, if it is a batch's file."""
    fingerprint: bytes = b""
    """Where the cache may keep it, if it is a response."""


class Issued(Struct, frozen=True, array_like=True):
    project_id: int
    at: float
    names: tuple[str, ...]
    holding: Holding | None = None
    is_lasting: bool = False


_encode, _decode = msgspec.msgpack.Encoder().encode, msgspec.msgpack.Decoder(Holding).decode


class ProviderIds:
    def __init__(self, redis: PipelinedRedis, postgres: PipelinedPostgres, keys: Keyspace) -> None:
        self._redis, self._postgres, self._keys = redis, postgres, keys

    async def note(self, issued: Issued) -> None:
        keys = [self._keys.holders + name.encode() for name in issued.names]
        with suppress(UnavailableError):
            await self._redis.execute(_NOTE(_encode(issued.holding), _REDIS_SECONDS, *keys))

    async def check(self, project_id: int, cacheability: Cacheability, *, allows_state: bool) -> dict[str, Holding]:
        """Refuses a request that names provider-side state which may be another project's. Returns what is its own."""
        if cacheability.state and not allows_state:
            message = (
                f"'{cacheability.state}' names something held in the provider account that projects share. {_ALLOW}"
            )
            raise ProxyError(403, "provider_state_not_allowed", message)
        names = dict.fromkeys(cacheability.provider_ids)
        if len(names) > _MAX_IDS or not all(map(is_name, names)):
            raise ProxyError(400, "invalid_id", "The request names too many stored items, or one with a malformed id.")
        found = await self.holdings(project_id, names)
        for name, holding in found.items():
            if holding.project_id != project_id if holding else not allows_state:
                # One message for both cases, so that it does not reveal whether another project has the id.
                message = f"'{name}' was not issued to this project through TokenTriage."
                raise ProxyError(403, "not_your_id", message if allows_state else f"{message} {_ALLOW}")
        return {name: holding for name, holding in found.items() if holding}

    async def holdings(self, project_id: int, names: Iterable[str]) -> dict[str, Holding | None]:
        """For each id, this project's holding if it has one, or else another's, or else None."""
        names = list(names)
        try:
            found = await asyncio.gather(*(self._holding(project_id, name) for name in names))
        except UnavailableError:
            message = "TokenTriage cannot reach its database to check whose an id is. Try again shortly."
            raise ProxyError(503, "database_unavailable", message, retry=True) from None
        return dict(zip(names, found, strict=True))

    async def _holding(self, project_id: int, name: str) -> Holding | None:
        known: list[Holding] = []
        with suppress(UnavailableError):
            known += map(_decode, await self._redis.execute((b"SMEMBERS", self._keys.holders + name.encode())) or ())
        if all(holding.project_id != project_id for holding in known):
            recorded = await self._postgres.execute((_RECORDED, name))
            known += (_decode(packed) if packed else Holding(owner) for owner, packed in recorded)
        return max(known, key=lambda holding: (holding.project_id == project_id, bool(holding.job)), default=None)


def save_issued(batch: Sequence[Issued]) -> None:
    rows = [
        # Code that a provider runs can make a file too.
        (name, ids.project_id, at, holding, ids.is_lasting or name.startswith("file"))
        for ids in batch
        for at, holding in [(datetime.fromtimestamp(ids.at, UTC), ids.holding and _encode(ids.holding))]
        for name in ids.names
    ]
    insert(IssuedId._meta.db_table, ("name", "project_id", "issued_at", "holding", "is_lasting"), rows)
