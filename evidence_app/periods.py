"""Calendar arithmetic: cuts a period into the whole months, days and hours that rollups are kept for."""

from collections.abc import Iterator, Sequence
from datetime import UTC, datetime, timedelta, tzinfo
from enum import StrEnum

from evidence_app.ids import EPOCH

BEGINNING = EPOCH
END = datetime(9000, 1, 1, tzinfo=UTC)


class Grain(StrEnum):
    MONTH = "month"
    DAY = "day"
    HOUR = "hour"

    def floor(self, moment: datetime) -> datetime:
        """In the moment's own time zone."""
        hour = moment.replace(minute=0, second=0, microsecond=0)
        if self is Grain.HOUR:
            return hour
        return hour.replace(hour=0, fold=0, day=1 if self is Grain.MONTH else hour.day)

    def after(self, start: datetime) -> datetime:
        if self is Grain.HOUR:  # Clock time repeats and skips hours.
            return (start.astimezone(UTC) + timedelta(hours=1)).astimezone(start.tzinfo)
        return self.floor(start + timedelta(days=32 if self is Grain.MONTH else 1))

    def ceiling(self, moment: datetime) -> datetime:
        floor = self.floor(moment)
        return moment if floor == moment else self.after(floor)


def pieces(
    start: datetime, end: datetime, grains: Sequence[Grain]
) -> Iterator[tuple[Grain | None, datetime, datetime]]:
    """Cover the period once with runs of the largest UTC grains that fit. What is left over has no grain."""
    start, end = start.astimezone(UTC), end.astimezone(UTC)
    if start >= end:
        return
    if not grains:
        yield None, start, end
        return
    first, last = grains[0].ceiling(start), grains[0].floor(end)
    if first < last:
        yield from pieces(start, first, grains[1:])
        yield grains[0], first, last
        yield from pieces(last, end, grains[1:])
    else:
        yield from pieces(start, end, grains[1:])


def steps(start: datetime, end: datetime, grain: Grain, zone: tzinfo) -> Iterator[tuple[datetime, datetime]]:
    """The period cut at each start of a local hour, day or month, in UTC."""
    start, end = start.astimezone(UTC), end.astimezone(UTC)
    while start < end:
        following = min(grain.after(grain.floor(start.astimezone(zone))).astimezone(UTC), end)
        yield start, following
        start = following
