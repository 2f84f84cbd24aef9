"""Spares a busy caller the wait for Redis, by reserving from its budgets for many calls at once.

An advance is an ordinary reservation, so a budget is never overdrawn. It is a thousandth of what is left at most, and
what no call has drawn goes back within a second, so a budget that is nearly spent is counted call by call.
"""

import asyncio
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from cache_app.counters import Counters, Reservation
from cache_app.limits import Limit, Measure

_SECONDS = 1
_PARTS_OF_ROOM = 1000
_MOST_CALLS = 100

_Budgets = tuple[tuple[Limit, str], ...]


@dataclass(slots=True)
class _Advance:
    timer: asyncio.TimerHandle
    room: int = 0
    """What the budgets had left when Redis was last asked. One call at a time may use it to ask for more."""
    size: int = 0
    undrawn: int = 0


class Advances:
    def __init__(self, counters: Counters) -> None:
        self._counters = counters
        self._open: dict[_Budgets, _Advance] = {}

    async def reserve(self, amounts: Sequence[tuple[Limit, int]], now: float) -> Reservation:
        """As `Counters.reserve`. A call takes the same amount from each budget."""
        if any(limit.measure is not Measure.NANODOLLARS for limit, _ in amounts):
            return await self._counters.reserve(amounts, now)
        budgets, amount = tuple([(limit, limit.counter(now)) for limit, _ in amounts]), amounts[0][1]
        advance = self._advance(budgets)
        if amount < advance.undrawn:
            advance.undrawn -= amount
            return _part(budgets, amount)
        extra, advance.room = min(advance.room // _PARTS_OF_ROOM - advance.undrawn, amount * _MOST_CALLS), 0
        if extra > amount:
            whole = await self._counters.reserve([(limit, amount + extra) for limit, _ in budgets], now)
            if not whole.refused_by:
                advance = self._advance(budgets)
                advance.room, advance.undrawn = whole.room, advance.undrawn + extra
                advance.size = advance.undrawn
                return _part(budgets, amount)
        reservation = await self._counters.reserve(amounts, now)
        advance.room = reservation.room
        return reservation

    def settle(self, reservation: Reservation, actual: Callable[[Limit], int | None]) -> None:
        """As `Counters.settle`. What a call did not use tops up an advance, if that has room for it."""
        held = reservation.held
        advance = self._open.get(tuple([(limit, counter) for limit, counter, _ in held]))
        if advance and (used := actual(held[0][0])) is not None:
            undrawn = advance.undrawn + held[0][2] - used
            if 0 <= undrawn <= advance.size:
                advance.undrawn, reservation.held = undrawn, []
        self._counters.settle(reservation, actual)

    def give_back_all(self) -> None:
        for budgets in list(self._open):
            self._give_back(budgets)

    def _advance(self, budgets: _Budgets) -> _Advance:
        if not (advance := self._open.get(budgets)):
            timer = asyncio.get_running_loop().call_later(_SECONDS, self._give_back, budgets)
            advance = self._open[budgets] = _Advance(timer)
        return advance

    def _give_back(self, budgets: _Budgets) -> None:
        advance = self._open.pop(budgets)
        advance.timer.cancel()
        self._counters.settle(_part(budgets, advance.undrawn), lambda _: 0)


def _part(budgets: _Budgets, amount: int) -> Reservation:
    return Reservation(held=[(limit, counter, amount) for limit, counter in budgets])
