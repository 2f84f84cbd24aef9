"""The exact tier: looks entries up and stores them, with single-flight across workers.

Of identical requests in flight, one leads: it holds a lease in Redis and makes the call. The others follow it.
"""

import asyncio
import time
from collections.abc import Awaitable, Callable
from contextlib import suppress
from dataclasses import dataclass, field, replace
from typing import Any, Protocol, Self

from msgspec import Struct

from cache_app.core.entry import ID_BYTES, Entry, pack, unpack
from cache_app.exact.large import LARGE_BYTES, LargeEntries
from cache_app.exact.reader import EntryReader
from cache_app.purge.tombstones import NOTICE_SECONDS, Tombstones
from cache_app.storage.keyspace import Keyspace
from cache_app.storage.pipelined import PipelinedRedis, Script, UnavailableError

_LEASE_MS = 3000
_RENEW_SECONDS = 0.75
_WITHDRAWN_MS = 60_000
"""An entry with no body hides the one that it replaces, until Postgres and every write buffer have lost that."""
_MAX_LEADERS = 2
"""A request stops following after this many leaders have failed, so that an outage does not form a queue."""
_UNSHARED = b"unshared"
"""Left in place of a leader whose reply could not be stored, which the next one's would not be either."""
_TIMED_OUT = b"timed out"
"""Left in place of a leader to which the upstream never answered."""
_LEAD, _FOUND, _FOLLOW = range(3)

# Of a large entry it returns only the id, which is all that its first bytes hold.
_READ = f"redis.call('GETRANGE', KEYS[1], 0, redis.call('STRLEN', KEYS[1]) > {LARGE_BYTES} and {ID_BYTES - 1} or -1)"
_FETCH = Script(1, f"return {_READ}")
_LOOK = Script(
    3,
    f"""
    local purge_mark = redis.call('GET', KEYS[3]) or ''
    local entry = {_READ}
    if entry ~= '' and string.sub(entry, 1, {ID_BYTES}) ~= ARGV[1] then return {{purge_mark, {_FOUND}, entry}} end
    local leader = redis.call('GET', KEYS[2])
    if leader and leader ~= ARGV[2] then return {{purge_mark, {_FOLLOW}, leader}} end
    redis.pcall('SET', KEYS[2], ARGV[2], 'PX', ARGV[3])
    return {{purge_mark, {_LEAD}, ''}}
    """,
)
_SET_LEASE = Script(
    1,
    """
    if redis.call('GET', KEYS[1]) ~= ARGV[1] then return end
    if ARGV[2] == '' then redis.call('DEL', KEYS[1]) else redis.call('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]) end
    """,
)
_STORE = Script(
    2,
    """
    -- A full Redis must not go on serving the entry that this one replaces.
    if redis.pcall('SET', KEYS[1], ARGV[2], 'PX', ARGV[3]).err then redis.call('DEL', KEYS[1]) end
    if redis.call('GET', KEYS[2]) == ARGV[1] then redis.call('DEL', KEYS[2]) end
    """,
)


class Waiter(Protocol):
    """The client that is waiting for a request's reply."""

    def is_listening(self) -> bool: ...

    def has_left(self) -> bool: ...


class NullWaiter:
    """Stands in for the client once its reply has gone."""

    def is_listening(self) -> bool:
        return True

    def has_left(self) -> bool:
        return False


class Lookup(Struct, frozen=True, gc=False):
    """What a look found. With neither an entry nor a leader, the request makes its own call."""

    entry: Entry | None = None
    leader: bytes | None = None
    """The id of the identical request that is in flight."""
    leader_timed_out: bool = False


@dataclass(slots=True, eq=False)
class ExactTier:
    """What the leases of one worker share."""

    redis: PipelinedRedis
    reader: EntryReader
    large: LargeEntries
    keys: Keyspace
    tombstones: Tombstones
    reload_tombstones: Callable[[], Awaitable[Any]]
    leading: set["Lease"] = field(default_factory=set)
    _checked_mark: tuple[int, bytes] | None = None

    async def check_purges(self, purge_mark: bytes) -> int:
        """Reloads the purges if there may be a new one, and returns the id of the latest.

        A purge changes the mark in Redis before it answers. A new connection may lead to a Redis restored from before.
        """
        seen = (self.redis.connections_made, purge_mark)
        if seen != self._checked_mark:
            await self.reload_tombstones()
            self._checked_mark = seen
        elif time.monotonic() > self.tombstones.confirmed_at + NOTICE_SECONDS and self.reader.postgres.available:
            with suppress(UnavailableError):  # Redis may have been put back while this worker had no turn to run.
                await self.reload_tombstones()
        return self.tombstones.latest

    async def keep_renewing_leases(self) -> None:
        """A leader whose client has left, or has stopped reading, loses its lease so that nobody waits for it."""
        while True:
            await asyncio.sleep(_RENEW_SECONDS)
            self.reader.write_buffer.drop_expired()
            for lease in list(self.leading):
                if lease.waiter.has_left():
                    lease.release()
                elif lease.waiter.is_listening():
                    lease.set_holder(lease.request_id)


@dataclass(slots=True, eq=False)
class Lease:
    """One request's claim on a fingerprint. `look` takes it if it is free; `store`, or leaving its block, ends it."""

    tier: ExactTier
    request_id: bytes
    fingerprint: bytes
    waiter: Waiter
    max_age_seconds: float | None = None
    sole_users: tuple[str, ...] | None = None
    """The end users that an entry must have been made for. None if it may be anyone's."""
    last_purge: int = field(default=0, init=False)
    """The latest purge at the last look. Any later one covers the entry that this request stores."""
    found_too_old: bool = field(default=False, init=False)
    _refused: bytes = field(default=b"", init=False)
    """The id of an entry that was found and cannot be served."""
    _held_until: float = field(default=0, init=False)
    """When the lease first ends, on the monotonic clock. A renewal is not confirmed, so it does not count."""

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()

    async def look(self) -> Lookup:
        """Finds an entry, or a leader to follow, or else makes this request the leader."""
        try:
            found = await self._look_in_redis()
        except UnavailableError:
            found, self.last_purge = Lookup(), self.tier.tombstones.latest
        # What Redis holds is at least as new as the record, so after a refusal there the record is no better.
        if found.entry or found.leader or self._refused or not self.tier.reader.may_have(self.fingerprint):
            return found
        return Lookup(await self._look_in_postgres(), None, found.leader_timed_out)

    async def follow(self, found: Lookup) -> Lookup:
        """Waits until the leader's entry is there, the client leaves, or this request must make its own call."""
        leaders, pause = set(), 0.004
        while found.leader and not self.waiter.has_left():
            leaders.add(found.leader)
            if len(leaders) > _MAX_LEADERS:
                return Lookup()
            await asyncio.sleep(pause)
            pause = min(pause * 1.5, 0.05)
            found = await self.look()
        return found

    async def skip(self) -> None:
        """Prepares to replace an entry without looking at it."""
        tier = self.tier
        with suppress(UnavailableError):
            await tier.check_purges(await tier.redis.execute((b"GET", tier.keys.purge_mark)) or b"")
        self.last_purge = tier.tombstones.latest

    def for_key(self, fingerprint: bytes) -> Self:
        """The same request's conditions, for an entry under another fingerprint."""
        return replace(self, fingerprint=fingerprint)

    async def fetch(self) -> Entry | None:
        """Finds the entry without taking the lease or following its holder."""
        entry = None
        with suppress(UnavailableError):
            if value := await self.tier.redis.execute(_FETCH(self.tier.keys.entry + self.fingerprint)):
                entry = await self._unpacked(value)
        if not entry:
            return await self._look_in_postgres()
        return entry if self._accepts(entry) else None

    def is_purged(self, entry: Entry) -> bool:
        tombstones = self.tier.tombstones
        return entry.last_purge < tombstones.latest and tombstones.covers(entry)

    async def store(self, entry: Entry, packed: bytes, *, confirm: bool = False) -> None:
        """Stores the entry, which is then a hit on every worker: without Redis, once Postgres has it.

        `confirm` waits for Redis's answer. The lease makes only identical requests wait for the entry.
        """
        self.tier.reader.write_buffer.keep(self.fingerprint, packed)
        await self._write_to_redis(entry, packed, confirm=confirm)

    def release(self, *, unshared: bool = False, timed_out: bool = False) -> None:
        """Stops leading, without an entry."""
        if self in self.tier.leading:
            self.tier.leading.discard(self)
            self.set_holder(_TIMED_OUT if timed_out else _UNSHARED if unshared else b"")

    def set_holder(self, holder: bytes) -> None:
        """Renews, replaces or (with no holder) deletes the lease in Redis, if it is still this request's."""
        key = self.tier.keys.flight + self.fingerprint
        self.tier.redis.send_nowait(_SET_LEASE(key, self.request_id, holder, _LEASE_MS))

    async def _write_to_redis(self, entry: Entry, packed: bytes, *, confirm: bool) -> None:
        tier, redis = self.tier, self.tier.redis
        keys = tier.keys.entry + self.fingerprint, tier.keys.flight + self.fingerprint
        lifetime_ms = max(1, int((entry.expires_at - time.time()) * 1000)) if entry.body else _WITHDRAWN_MS
        if len(packed) > LARGE_BYTES:
            if not (redis.available and await tier.large.to_redis(self.fingerprint, packed, lifetime_ms)):
                redis.send_nowait((b"DEL", keys[0]))  # A full Redis must not go on serving the entry that it replaces.
            self.release()
            return
        command = _STORE(*keys, self.request_id, packed, lifetime_ms)
        is_held = self in tier.leading and time.monotonic() < self._held_until - _RENEW_SECONDS
        tier.leading.discard(self)
        if is_held and not (self._refused or confirm):
            redis.send_nowait(command)  # A repeat that outruns it finds the lease, and waits.
            return
        with suppress(UnavailableError):
            await redis.execute(command)

    async def _look_in_redis(self) -> Lookup:
        tier = self.tier
        keys = tier.keys.entry + self.fingerprint, tier.keys.flight + self.fingerprint, tier.keys.purge_mark
        while True:
            asked_at = time.monotonic()
            answer = await tier.redis.execute(_LOOK(*keys, self._refused, self.request_id, _LEASE_MS))
            if answer is None:
                raise UnavailableError("Redis")
            purge_mark, state, value = answer
            if state == _LEAD:
                tier.leading.add(self)
                self._held_until = asked_at + _LEASE_MS / 1000
            self.last_purge = await tier.check_purges(purge_mark)
            if state != _FOUND:
                leader = value if state == _FOLLOW and value not in (_UNSHARED, _TIMED_OUT) else None
                return Lookup(None, leader, value == _TIMED_OUT)
            if not (entry := await self._unpacked(value)):
                raise UnavailableError("Redis")
            if self._accepts(entry):
                return Lookup(entry)

    async def _unpacked(self, value: bytes) -> Entry | None:
        return unpack(value) if len(value) > ID_BYTES else await self.tier.large.from_redis(self.fingerprint, value)

    async def _look_in_postgres(self) -> Entry | None:
        """Looks there and in this worker's write buffer, and copies what it finds back to Redis."""
        tier, copies = self.tier, []
        if value := await tier.reader.packed(self.fingerprint):
            is_whole = len(value) > ID_BYTES
            copies.append(unpack(value) if is_whole else await tier.large.from_postgres(self.fingerprint, value))
        if buffered := tier.reader.write_buffer.packed(self.fingerprint):
            with suppress(UnavailableError):
                await tier.reload_tombstones()  # A Redis that has lost the entry may have lost a purge's mark too.
                copies.append(unpack(buffered))
        entry = max(filter(None, copies), key=lambda copy: copy.created_at, default=None) if copies else None
        if not (entry and self._accepts(entry)):
            return None
        await self._write_to_redis(entry, pack(entry), confirm=True)
        return entry

    def _accepts(self, entry: Entry) -> bool:
        now = time.time()
        if now >= entry.expires_at or self.sole_users not in (None, entry.end_users) or self.is_purged(entry):
            self._refused = entry.id
            return False
        if self.max_age_seconds is not None and now - entry.created_at > self.max_age_seconds:
            self._refused, self.found_too_old = entry.id, True
            return False
        return True
