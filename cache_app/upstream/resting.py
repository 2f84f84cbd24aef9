"""Remembers, for all workers, which upstreams have just failed, so that their fallbacks are tried first."""

import math
import time
from collections.abc import Mapping, Sequence
from contextlib import suppress
from email.utils import parsedate_to_datetime

from cache_app.storage.keyspace import Keyspace
from cache_app.storage.pipelined import PipelinedRedis, UnavailableError
from cache_app.upstream.target import Target

USUAL_REST_SECONDS, LONGEST_REST_SECONDS = 5, 3600
_REMEMBERED = 10_000


def rest_seconds(headers: Mapping[str, str]) -> float:
    """How long a failed reply asks to be left alone. `Retry-After` holds seconds or a date."""
    seconds, asked = math.nan, headers.get("retry-after", "")
    with suppress(ValueError, OverflowError):
        if "retry-after-ms" in headers:
            seconds = float(headers["retry-after-ms"]) / 1000
        else:
            seconds = parsedate_to_datetime(asked).timestamp() - time.time() if ":" in asked else float(asked)
    return USUAL_REST_SECONDS if math.isnan(seconds) else min(max(seconds, 0), LONGEST_REST_SECONDS)


class Rests:
    """A provider limits and loses one model at a time, so a reply rests its model alone. No reply rests them all."""

    def __init__(self, redis: PipelinedRedis, keys: Keyspace) -> None:
        self._redis, self._prefix = redis, keys.prefix + b"resting:"
        self._until: dict[bytes, float] = {}

    async def begin(self, target: Target, model: str, seconds: float) -> None:
        """With no model, the whole upstream rests."""
        if len(self._until) >= _REMEMBERED:
            self._until.clear()
        if milliseconds := round(seconds * 1000):
            self._until[key := self._key(target, model)] = time.monotonic() + seconds
            with suppress(UnavailableError):
                await self._redis.execute((b"SET", key, b"1", b"PX", milliseconds))

    async def in_order(self, targets: Sequence[Target], model: str) -> list[Target]:
        """Puts those that rest last, where they are tried only if all the others fail."""
        keys = [self._key(target, name) for target in targets for name in ("", model)]
        shared = None
        with suppress(UnavailableError):
            shared = await self._redis.execute((b"MGET", *keys))
        now = time.monotonic()
        resting = {
            key
            for key, mark in zip(keys, shared or [None] * len(keys), strict=True)
            if mark or now < self._until.get(key, 0)
        }
        return sorted(
            targets, key=lambda target: not resting.isdisjoint((self._key(target, ""), self._key(target, model)))
        )

    def _key(self, target: Target, model: str) -> bytes:
        # By its identity, so that a corrected address or key is tried at once.
        return self._prefix + f"{target.identity[:16]}:{model}".encode()
