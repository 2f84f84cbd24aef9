"""Reads sums for any period and filter: whole months, days and hours from the rollups, and the edges from rows."""

from collections import namedtuple
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime
from typing import Any

from django.db import connection, transaction
from django.db.models import Q

from cache_app.models import Installation
from evidence_app.ids import first_id_at
from evidence_app.models import Rollup
from evidence_app.models.ledger import FACETS
from evidence_app.periods import Grain, pieces
from evidence_app.rollups import FROM_ROW, LEVELS, MEASURES, ROLLUPS, ROWS, Level, summed
from evidence_app.selection import Selection

Periods = Sequence[tuple[datetime, datetime]]

Group: Any = namedtuple("Group", ("part", "owner", *FACETS, *MEASURES))  # type: ignore[misc]
"""Sums over rows with equal facets. `part` is the position of their period; `owner` holds the columns asked for."""


class RowsDeletedError(Exception):
    pass


def groups(
    selection: Selection,
    *,
    by: Sequence[str] = (),
    among: Collection[Any] | None = None,
    periods: Periods | None = None,
) -> list[Any]:
    """All from one statement, and so from one moment.

    `by` names owner columns to keep apart, `among` limits the first of them, and `periods` replaces the selection's.
    """
    limits = {by[0]: list(among)} if among is not None else {}
    rest = len(by) + 1
    found = _read(selection, (*by, *FACETS), tuple(MEASURES), limits, periods)
    return [Group._make((row[0], row[1:rest], *row[rest:])) for row in found]


def by_spend(selection: Selection, owner: str) -> list[Any]:
    """The owners that had requests, those that spent most first."""
    found = _read(selection, (owner,), ("cost_usd", "requests"), {}, None)
    return [row[1] for row in sorted(found, key=lambda row: (-row[2], -row[3], row[1]))]


def span() -> tuple[datetime, datetime] | None:
    """The hours from the first request to the last."""
    hours = Rollup.objects.filter(level="all", grain=Grain.HOUR).order_by("start").values_list("start", flat=True)
    first, last = hours.first(), hours.last()
    return (first, Grain.HOUR.after(last)) if first and last else None


def days_with(selection: Selection, condition: Q) -> tuple[datetime, datetime] | None:
    """From the first to the last day that may hold such a row."""
    limits = selection.owners()
    level = next(level for level in LEVELS if limits.keys() <= {*level.owners} or "tag" in level.owners)
    days = Rollup.objects.filter(condition, level=level.name, grain=Grain.DAY, requests__gt=0).filter(
        start__gte=Grain.DAY.floor(selection.start),
        start__lt=selection.end,
        **{f"{owner}__in": values for owner, values in limits.items() if owner in level.owners},
    )
    if selection.model is not None:
        days = days.filter(Q(model=selection.model) | Q(served_model=selection.model))
    starts = days.order_by("start").values_list("start", flat=True)
    first = starts.first()
    return (first, Grain.DAY.after(starts.last() or first)) if first else None


def _read(
    selection: Selection,
    columns: Sequence[str],
    measures: Sequence[str],
    limits: dict[str, list[Any]],
    periods: Periods | None,
) -> list[tuple[Any, ...]]:
    limits = selection.owners() | limits
    needed = {*limits, *columns, *(() if selection.model is None else ("model",))}
    fitting = [level for level in LEVELS if needed <= {*level.owners, *level.facets}]
    level = min(fitting, key=lambda level: (len(level.owners), len(level.facets)), default=None)
    grains, kept_from = level.grains if level else (), Installation.objects.values_list("rows_kept_from", flat=True)[0]
    cut = [
        (part, *piece)
        for part, period in enumerate([(selection.start, selection.end)] if periods is None else periods)
        for piece in pieces(_reachable(period[0], grains, kept_from), _reachable(period[1], grains, kept_from), grains)
    ]
    whole = [piece for piece in cut if piece[1]]
    edges = [(part, first_id_at(start), first_id_at(end)) for part, grain, start, end in cut if not grain]
    parameters: dict[str, Any] = limits | {"model": selection.model}
    sources = []
    if level and whole:
        parameters |= _arrays(("parts", "grains", "starts", "ends"), whole)
        sources.append(_from_rollups(level, columns, measures, _conditions(selection, limits, {})))
    if edges:
        parameters |= _arrays(("edges", "lows", "highs"), edges)
        sources.append(
            _from_rows(columns, measures, _conditions(selection, limits, FROM_ROW), with_tags="tag" in needed)
        )
    if not sources:
        return []
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL jit = off; SET LOCAL work_mem = '64MB'")
        cursor.execute(
            f"SELECT part, {', '.join(columns)}, {', '.join(summed(name, name) for name in measures)} "
            f"FROM ({' UNION ALL '.join(sources)}) found GROUP BY part, {', '.join(columns)} HAVING sum(requests) <> 0",
            parameters,
        )
        found: list[tuple[Any, ...]] = cursor.fetchall()
        return found


def _reachable(moment: datetime, grains: Sequence[Grain], kept_from: datetime) -> datetime:
    """Where rows are gone, a period's edge moves back to the start of its hour, or for a key its UTC day."""
    if moment >= kept_from:
        return moment
    if not grains:
        raise RowsDeletedError(
            f"Rows before {kept_from:%Y-%m-%d} are deleted, so a key and a tag cannot be combined there."
        )
    return grains[-1].floor(moment.astimezone(UTC))


def _arrays(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, list[Any]]:
    return dict(zip(names, map(list, zip(*rows, strict=True)), strict=True))


# In both, OFFSET 0 keeps each piece an index scan of its own: the planner cannot tell how little a piece covers.
def _from_rollups(level: Level, columns: Sequence[str], measures: Sequence[str], conditions: str) -> str:
    return (
        "SELECT p.part, found.* FROM unnest(%(parts)s::int[], %(grains)s::text[], %(starts)s::timestamptz[], "
        f"%(ends)s::timestamptz[]) p(part, grain, low, high), LATERAL (SELECT {', '.join((*columns, *measures))} "
        f"FROM {ROLLUPS} r WHERE r.level = '{level.name}' AND r.grain = p.grain AND r.start >= p.low "
        f"AND r.start < p.high {conditions} OFFSET 0) found"
    )


def _from_rows(columns: Sequence[str], measures: Sequence[str], conditions: str, *, with_tags: bool) -> str:
    values = [f"{(FROM_ROW | MEASURES)[name]} AS {name}" for name in (*columns, *measures)]
    return (
        "SELECT p.part, found.* FROM unnest(%(edges)s::int[], %(lows)s::uuid[], %(highs)s::uuid[]) p(part, low, high), "
        f"LATERAL (SELECT {', '.join(values)} FROM {ROWS} r{', unnest(r.tags) tag' if with_tags else ''} "
        f"WHERE r.id >= p.low AND r.id < p.high {conditions} OFFSET 0) found"
    )


def _conditions(selection: Selection, limits: Mapping[str, list[Any]], spelling: Mapping[str, str]) -> str:
    tests = [
        f"{spelling.get(owner, f'r.{owner}')} = ANY(%({owner})s::{'text' if owner == 'tag' else 'bigint'}[])"
        for owner in limits
    ]
    if selection.model is not None:
        tests.append("%(model)s IN (r.model, r.served_model)")
    return "".join(f" AND {test}" for test in tests)
