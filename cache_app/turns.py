"""Lets background work give way to the requests that share its core.

The kernel often leaves a busy process its core until the next tick, which is several times as long as a whole request.
Lowering its priority does not change that, and would starve it under load. So it pauses by itself, and only for as
long as it has time to spare.
"""

import os
import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

Item = TypeVar("Item")

_TURN_SECONDS = 0.00003
_ROWS_A_TURN = 8
_STATEMENT_SECONDS = 0.3
"""How long one statement goes on pausing."""
_until = ContextVar("giving way until", default=0.0)


@contextmanager
def giving_way(until: float) -> Iterator[None]:
    token = _until.set(until)
    try:
        yield
    finally:
        _until.reset(token)


def in_turns(items: Iterable[Item]) -> Iterable[Item]:
    return _pausing(items, until) if (until := _until.get()) else items


def _pausing(items: Iterable[Item], until: float) -> Iterator[Item]:
    turn_ends = time.time() + _TURN_SECONDS
    for item in items:
        yield item
        if turn_ends < time.time() < until:
            os.sched_yield()
            turn_ends = time.time() + _TURN_SECONDS


def rows_in_turns(table: str) -> str:
    """The same for Postgres: what to select from in place of the table."""
    if time.time() > _until.get() - _STATEMENT_SECONDS:
        return table
    has_time = f"clock_timestamp() < statement_timestamp() + interval '{_STATEMENT_SECONDS} s'"
    return (
        f"(SELECT *, row_number() OVER () AS place FROM {table}) numbered WHERE "
        f"CASE WHEN mod(place, {_ROWS_A_TURN}) = 0 AND {has_time} THEN pg_sleep(0.0005) IS NOT NULL ELSE true END"
    )
