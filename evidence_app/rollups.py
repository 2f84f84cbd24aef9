"""Keeps the rollups equal to the rows, and reads sums from them.

Every statement that changes rows goes through `apply`, so the rollups change in the same transaction.
"""

from collections import namedtuple
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

from django.db import connection, transaction

from evidence_app.ids import first_id_at
from evidence_app.models import Rollup, Row
from evidence_app.models.ledger import FACETS, OWNERS, SOURCE_TOKEN_COLUMNS, TOKEN_COLUMNS
from evidence_app.periods import Grain, pieces
from evidence_app.selection import Selection

ROWS, ROLLUPS = Row._meta.db_table, Rollup._meta.db_table


@dataclass(frozen=True)
class Level:
    name: str
    owners: tuple[str, ...]
    grains: tuple[Grain, ...] = tuple(Grain)


# From the fewest groups to the most. An hour of one key and model is seldom more than one row, so it is not kept.
LEVELS = (
    Level("all", ()),
    Level("project", ("project_id", "rule_id")),
    Level("key", ("project_id", "rule_id", "key_id"), (Grain.MONTH, Grain.DAY)),
    Level("tag", ("project_id", "rule_id", "tag")),
)

# How a row, called r, gives each column of a rollup.
_FROM_ROW = {column: f"r.{column}" for column in (*OWNERS, *FACETS)} | {
    "rule_id": "coalesce(r.rule_id, 0)",
    "tag": "tag",
    "unpriced_tariff_id": "CASE WHEN r.cost_state = 'unpriced' THEN r.tariff_id END",
}
_MEASURES = {
    "requests": "1",
    "errors": "(r.error <> '')::int",
    "cost_usd": "coalesce(r.cost_usd, 0)",
    "discount_usd": "coalesce(r.discount_usd, 0)",
    "avoided_ms": "CASE WHEN r.status = 'hit' THEN greatest(r.source_duration_ms - r.duration_ms, 0) ELSE 0 END",
} | {column: f"r.{column}" for column in (*TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS)}

Group: Any = namedtuple("Group", ("part", "owner", *FACETS, *_MEASURES))  # type: ignore[misc]
"""Sums over rows with equal facets. `part` is the position of their period; `owner` holds the columns asked for."""


def _sum(measure: str, expression: str) -> str:
    return f"sum({expression}){'' if measure.endswith('_usd') else '::bigint'} AS {measure}"


def _upsert() -> str:
    grouped = [f"{_FROM_ROW[column]} AS {column}" for column in (*OWNERS, *FACETS) if column != "tag"]
    hours = (
        f"SELECT date_trunc('hour', r.created_at, 'UTC') AS hour, r.tags, {', '.join(grouped)}, "
        f"{', '.join(_sum(name, f'r.sign * {value}') for name, value in _MEASURES.items())} "
        f"FROM changed r GROUP BY {', '.join(str(position) for position in range(1, len(grouped) + 3))}"
    )
    selects = []
    for level in LEVELS:
        grains = ", ".join(f"('{grain}')" for grain in level.grains)
        owners = [
            owner if owner in level.owners else f"NULL::{'text' if owner == 'tag' else 'bigint'}" for owner in OWNERS
        ]
        selects.append(
            f"SELECT '{level.name}', grain, date_trunc(grain, hour, 'UTC'), {', '.join((*owners, *FACETS))}, "
            f"{', '.join(_sum(name, name) for name in _MEASURES)} "
            f"FROM hours, (VALUES {grains}) grains(grain){', unnest(tags) tag' if 'tag' in level.owners else ''} "
            f"GROUP BY 2, 3, {', '.join((*level.owners, *FACETS))}"
        )
    key = ", ".join(("level", "grain", "start", *OWNERS, *FACETS))
    additions = ", ".join(f"{name} = {ROLLUPS}.{name} + excluded.{name}" for name in _MEASURES)
    return (
        f"hours AS ({hours}), rolled AS (INSERT INTO {ROLLUPS} ({key}, {', '.join(_MEASURES)}) "
        f"{' UNION ALL '.join(selects)} ON CONFLICT ({key}) DO UPDATE SET {additions}) SELECT count(*) FROM changed"
    )


_UPSERT = _upsert()


def apply(statement: str, parameters: Mapping[str, Any] | None = None) -> int:
    """Run a statement that returns rows with a `sign`, 1 to count them and -1 to take them out. Hold Lock.LEDGER."""
    with connection.cursor() as cursor:
        cursor.execute(f"WITH changed AS ({statement}), {_UPSERT}", parameters)
        count: int = cursor.fetchone()[0]
        return count


def update(condition: str, assignments: str, parameters: Mapping[str, Any] | None = None, joined: str = "") -> int:
    """Change the rows, called r, that meet the condition, and move their sums with them. Hold Lock.LEDGER."""
    apply(f"SELECT r.*, -1 AS sign FROM {ROWS} r{joined and f', {joined}'} WHERE {condition}", parameters)
    source = joined and f"FROM {joined}"
    return apply(f"UPDATE {ROWS} r SET {assignments} {source} WHERE {condition} RETURNING r.*, 1 AS sign", parameters)


def read(
    selection: Selection, *, by: Sequence[str] = (), periods: Sequence[tuple[datetime, datetime]] | None = None
) -> list[Any]:
    """Groups for the selection, in one statement so that they all come from one moment.

    `by` names owner columns to keep apart, and `periods` replaces the selection's own period with several.
    """
    needed = {*selection.owners(), *by}
    level = next((level for level in LEVELS if needed <= set(level.owners)), None)
    cut = [
        (part, *piece)
        for part, period in enumerate([(selection.start, selection.end)] if periods is None else periods)
        for piece in pieces(*period, level.grains if level else ())
    ]
    whole = [piece for piece in cut if piece[1]]
    edges = [(part, first_id_at(start), first_id_at(end)) for part, grain, start, end in cut if not grain]
    parameters = selection.owners() | {"model": selection.model, "project_id": list(selection.project_ids or ())}
    columns = (*by, *FACETS)
    sources = []
    # OFFSET 0 keeps each piece an index scan of its own: the planner cannot tell how little a piece covers.
    if level and whole:
        parameters |= dict(zip(("parts", "grains", "starts", "ends"), map(list, zip(*whole, strict=True)), strict=True))
        sources.append(
            "SELECT p.part, found.* FROM unnest(%(parts)s::int[], %(grains)s::text[], %(starts)s::timestamptz[], "
            f"%(ends)s::timestamptz[]) p(part, grain, low, high), LATERAL (SELECT {', '.join((*columns, *_MEASURES))} "
            f"FROM {ROLLUPS} r WHERE r.level = '{level.name}' AND r.grain = p.grain AND r.start >= p.low "
            f"AND r.start < p.high {_conditions(selection, {})} OFFSET 0) found"
        )
    if edges:
        parameters |= dict(zip(("edges", "lows", "highs"), map(list, zip(*edges, strict=True)), strict=True))
        values = [f"{_FROM_ROW[column]} AS {column}" for column in columns]
        values += [f"{value} AS {name}" for name, value in _MEASURES.items()]
        sources.append(
            "SELECT p.part, found.* FROM unnest(%(edges)s::int[], %(lows)s::uuid[], %(highs)s::uuid[]) "
            f"p(part, low, high), LATERAL (SELECT {', '.join(values)} FROM {ROWS} r"
            f"{', unnest(r.tags) tag' if 'tag' in needed else ''} "
            f"WHERE r.id >= p.low AND r.id < p.high {_conditions(selection, _FROM_ROW)} OFFSET 0) found"
        )
    if not sources:
        return []
    with transaction.atomic(), connection.cursor() as cursor:
        cursor.execute("SET LOCAL jit = off; SET LOCAL work_mem = '64MB'")
        cursor.execute(
            f"SELECT part, {', '.join(columns)}, {', '.join(_sum(name, name) for name in _MEASURES)} "
            f"FROM ({' UNION ALL '.join(sources)}) found GROUP BY part, {', '.join(columns)} HAVING sum(requests) <> 0",
            parameters,
        )
        rest = len(by) + 1
        return [Group(found[0], found[1:rest], *found[rest:]) for found in cursor.fetchall()]


def _conditions(selection: Selection, spelling: Mapping[str, str]) -> str:
    tests = [
        f"{spelling.get(owner, f'r.{owner}')} = " + ("ANY(%(project_id)s)" if owner == "project_id" else f"%({owner})s")
        for owner in selection.owners()
    ]
    if selection.model is not None:
        tests.append("%(model)s IN (r.model, r.served_model)")
    return "".join(f" AND {test}" for test in tests)
