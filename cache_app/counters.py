"""Holds limits across workers, by reserving in Redis before a call and settling after it."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from cache_app.batching import UnavailableError
from cache_app.keyspace import Keyspace
from cache_app.limits import Limit, Span
from cache_app.pipes import RedisPipe, Script

_KEEP_SECONDS = {Span.MINUTE: 120, Span.DAY: 3600, Span.MONTH: 3600}
"""A counter that admits nothing for this long lapses and is rebuilt from the rows, which frees what a killed worker
had reserved."""
_MEMORY_SECONDS = 60

# Each counter has an epoch, so that a worker can tell that Redis has lost it, and put back what it last saw.
_RESERVE = Script(
    0,
    """
    local answer = {0}
    for at = 2, #ARGV, 7 do
        local stored = redis.call('HMGET', ARGV[at], 'used', 'epoch')
        local epoch = stored[2] or ARGV[1]
        local seen = epoch ~= ARGV[at + 4] and tonumber(ARGV[at + 5]) or 0
        local used = math.max(tonumber(stored[1]) or 0, tonumber(ARGV[at + 3]), seen)
        local ceiling = tonumber(ARGV[at + 1])
        if answer[1] == 0 and used + math.max(tonumber(ARGV[at + 2]), 1) > ceiling then answer[1] = (at + 5) / 7 end
        table.insert(answer, used)
        table.insert(answer, epoch)
        table.insert(answer, 0)
    end
    for at = 2, #ARGV, 7 do
        local place = 3 * (at + 5) / 7 - 1
        if answer[1] == 0 then answer[place] = answer[place] + tonumber(ARGV[at + 2]) end
        redis.call('HSET', ARGV[at], 'used', string.format('%.0f', answer[place]), 'epoch', answer[place + 1])
        -- Refusals must not keep alive the reservation that causes them.
        if answer[1] == 0 or redis.call('TTL', ARGV[at]) < 0 then redis.call('EXPIRE', ARGV[at], ARGV[at + 6]) end
        answer[place + 2] = redis.call('TTL', ARGV[at])
    end
    return answer
    """,
)
_ADJUST = Script(1, "if redis.call('EXISTS', KEYS[1]) == 1 then redis.call('HINCRBY', KEYS[1], 'used', ARGV[1]) end")


@dataclass(slots=True)
class _Memory:
    """What this worker last knew of one counter."""

    used: int = 0
    epoch: bytes = b""
    at: float = 0
    good_until: float = 0
    """A counter that is gone before this was lost. After it, it may have lapsed, and must not be put back."""
    share: int | None = None
    """What this worker may still use while Redis is away."""


@dataclass(slots=True)
class Reservation:
    refused_by: Limit | None = None
    used: int = 0
    held: list[tuple[Limit, str, int]] = field(default_factory=list)
    room: int = 0
    """What the fullest of its counters had left afterwards. Zero unless Redis has confirmed it."""


class Counters:
    def __init__(
        self, redis: RedisPipe, keys: Keyspace, recorded: Callable[[str], int], workers: Callable[[], int]
    ) -> None:
        """`recorded` gives what the rows already show for a counter, and `workers` how many share the limits."""
        self._redis, self._prefix, self._recorded, self._workers = redis, keys.prefix + b"limit:", recorded, workers
        self._memories: dict[str, _Memory] = {}
        self._tidied_at = 0.0

    async def reserve(self, amounts: Sequence[tuple[Limit, int]], now: float) -> Reservation:
        """All of the amounts, or none."""
        held = [(limit, limit.counter(now), amount) for limit, amount in amounts]
        memories = [self._memory(counter, now) for _, counter, _ in held]
        arguments: list[bytes | int] = [os.urandom(6)]
        for (limit, counter, amount), memory in zip(held, memories, strict=True):
            seen = memory.used if now < memory.good_until else 0
            arguments += (self._prefix + counter.encode(), limit.ceiling, amount, self._recorded(counter))
            arguments += (memory.epoch, seen, _KEEP_SECONDS[limit.span])
        try:
            answer = await self._redis.ask(_RESERVE(*arguments))
        except UnavailableError:
            answer = None
        if answer is None:
            return self._reserve_from_share(held, memories, now)
        for memory, used, epoch, lasts in zip(memories, answer[1::3], answer[2::3], answer[3::3], strict=True):
            memory.used, memory.epoch, memory.at, memory.share = used, epoch, now, None
            memory.good_until = now + min(lasts - 1, _MEMORY_SECONDS)
        if refusing := answer[0]:
            return Reservation(held[refusing - 1][0], memories[refusing - 1].used)
        room = min(limit.ceiling - used for (limit, _), used in zip(amounts, answer[1::3], strict=True))
        return Reservation(held=held, room=room)

    def _reserve_from_share(
        self, held: list[tuple[Limit, str, int]], memories: list[_Memory], now: float
    ) -> Reservation:
        for (limit, counter, amount), memory in zip(held, memories, strict=True):
            left = limit.ceiling - max(memory.used, self._recorded(counter))
            if memory.share is None:
                memory.share = max(left // self._workers(), min(left, 1))
            if max(amount, 1) > min(memory.share, left):
                return Reservation(limit, limit.ceiling - max(min(memory.share, left), 0))
        for (_, _, amount), memory in zip(held, memories, strict=True):
            self._use(memory, amount)
            memory.at, memory.epoch = now, b""  # So that Redis is told of it when it is back.
            memory.good_until = now + _MEMORY_SECONDS
        return Reservation(held=held)

    def settle(self, reservation: Reservation, actual: Callable[[Limit], int | None]) -> None:
        """Replace each reserved amount with the real one. None leaves it as reserved."""
        for limit, counter, amount in reservation.held:
            if (used := actual(limit)) is not None and used != amount:
                self._redis.tell(_ADJUST(self._prefix + counter.encode(), used - amount))
                if memory := self._memories.get(counter):
                    self._use(memory, used - amount)
        reservation.held = []

    def _use(self, memory: _Memory, amount: int) -> None:
        memory.used += amount
        if memory.share is not None:
            memory.share -= amount

    def _memory(self, counter: str, now: float) -> _Memory:
        if now - self._tidied_at > _MEMORY_SECONDS:
            self._tidied_at = now
            # A share is kept for as long as Redis is away, or each pause in the traffic would grant a new one.
            self._memories = {
                name: memory
                for name, memory in self._memories.items()
                if now - memory.at < 2 * _MEMORY_SECONDS or (memory.share is not None and ":budget:" in name)
            }
        return self._memories.setdefault(counter, _Memory(at=now))
