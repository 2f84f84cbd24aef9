"""Reads a file's days as spreadsheets and people write them."""

import re
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, date, datetime

_FORMATS = (
    *("%Y-%m-%d", "%Y/%m/%d", "%Y.%m.%d", "%d.%m.%Y", "%d.%m.%y", "%d/%m/%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d %b %Y", "%d %B %Y", "%b %d %Y", "%B %d %Y", "%d-%b-%Y", "%d-%b-%y"),
)
_EDGE_OF_DAY = re.compile(r"[T ](0?0:00(:00)?|23:59(:59)?|12:00(:00)? AM)(\.\d+)?(Z| UTC|\+00:00)?$", re.IGNORECASE)
_YEARS = range(2020, 3000)


def possible_days(cells: Iterable[str]) -> dict[str, set[date]]:
    """What each cell could mean. Where the order of day and month is unclear, the file's other cells may settle it."""
    readings = {cell: _readings(cell) for cell in set(cells)}
    proven = {next(iter(found)) for found in readings.values() if len(found) == 1}
    return {cell: {found[one] for one in found.keys() & proven or found} for cell, found in readings.items()}


def _readings(cell: str) -> dict[str, date]:
    text, found = _EDGE_OF_DAY.sub("", cell).replace(",", ""), {}
    for spelling in _FORMATS:
        with suppress(ValueError):
            if (day := datetime.strptime(text, spelling).replace(tzinfo=UTC).date()).year in _YEARS:
                found[spelling] = day
    return found
