"""Prices outcomes and writes them as rows."""

from collections.abc import Sequence
from datetime import UTC, datetime
from decimal import Decimal
from operator import attrgetter
from typing import Any, NamedTuple
from uuid import UUID

from django.db import connection
from msgspec import defstruct
from msgspec.structs import astuple

from cache_app.rules.fingerprint import SAMPLED
from cache_app.storage.bulk import insertion, stage
from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.core.ids import first_id_at, time_of
from evidence_app.core.outcome import Outcome, UsageSource
from evidence_app.core.periods import Grain
from evidence_app.ledger import budget_spend, folding, rollups, tariffs
from evidence_app.ledger.folding import NOT_FOLDED
from evidence_app.ledger.rollups import ROWS
from evidence_app.ledger.shared_tariffs import band_of
from evidence_app.models import BandEdge, CostState, Row
from evidence_app.models.ledger import SOURCE_TOKEN_COLUMNS, TOKEN_COLUMNS
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import ZERO
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Usage
from pricing_app.snapshots import snapshot_store


class Cost(NamedTuple):
    """The columns of a row that say what its call cost."""

    cost_state: CostState
    cost_usd: Decimal | None = None
    discount_usd: Decimal | None = None
    is_cost_reported: bool = False
    unpriced_fees: Sequence[str] = []


# The fields of an outcome that are columns of the same name and type.
_COPIED = (
    *("project_id", "key_id", "rule_id", "snapshot_id", "endpoint", "upstream", "model", "stream", "namespace"),
    *("status", "kind", "reason", "not_stored", "http_status", "error", "duration_ms", "provider_request_id"),
    *("usage_source", "source_duration_ms", "similarity", "licence_id", "semantic_note", "revision"),
    "first_byte_ms",
)
_COUNTS = ("prompt_tokens", "source_prompt_tokens", "source_band", "embed_tokens")
_DEFAULTS = (
    dict.fromkeys((*_COPIED, *(field.attname for field in Row._meta.concrete_fields)))
    | dict.fromkeys((*_COUNTS, *TOKEN_COLUMNS, *SOURCE_TOKEN_COLUMNS), 0)
    | {"is_wrong": False, **NOT_FOLDED._asdict()}
)
_COLUMNS = tuple(_DEFAULTS)
_NewRow: Any = defstruct("NewRow", [(column, Any, default) for column, default in _DEFAULTS.items()], gc=False)
"""A field for each column of `Row`, the copied ones first. A struct is cheaper to fill than a dict."""
_SHADOW_REASONS = (SAMPLED, "trial")
_copied = attrgetter(*_COPIED)
_usages = attrgetter("usage", "source_usage", "embed_usage")
_MISSING, _FREE = Cost(CostState.MISSING), Cost(CostState.FREE, ZERO, ZERO)
_MAY_BE_BILLED = (UsageSource.MISSING, UsageSource.ESTIMATED)


def save_outcomes(outcomes: Sequence[Outcome]) -> None:
    """Writes their rows and rollups. Call it in a transaction.

    It is safe to repeat, in any order: a request keeps the row of its highest revision.
    """
    advisory_lock(Lock.LEDGER)
    latest = [*{outcome.id: outcome for outcome in sorted(outcomes, key=attrgetter("revision"))}.values()]
    if not latest:
        return
    times = [time_of(outcome.id) for outcome in latest]
    months = {day: datetime(day.year, day.month, 1, tzinfo=UTC) for day in set(map(datetime.date, times))}
    for month in set(months.values()):
        ensure_partition(month)
    prices = {pk: snapshot_store.load(pk) for pk in {outcome.snapshot_id for outcome in latest}}
    for outcome, at in zip(latest, times, strict=True):
        if outcome.embed_usage:  # The matcher, which made the call, has no prices.
            outcome.embed_usage = prices[outcome.snapshot_id].timed(outcome.embed_usage, at.timestamp())
    tariffs.save((usage.tariff for outcome in latest for usage in _usages(outcome) if usage), max(times))
    edges = BandEdge.in_order()
    costs = [_own_cost(outcome, prices[outcome.snapshot_id]) for outcome in latest]
    choices = [_choices(one, cost, months[at.date()]) for one, cost, at in zip(latest, costs, times, strict=True)]
    folds = folding.fold(latest, choices, prices[max(prices)])
    rows = (
        _row(outcome, at, cost, fold, prices[outcome.snapshot_id], edges)
        for outcome, at, cost, fold in zip(latest, times, costs, folds, strict=True)
    )
    staged = stage(ROWS, _COLUMNS, rows)
    if revised := [UUID(bytes=outcome.id) for outcome in latest if outcome.revision]:
        rollups.apply(
            f"DELETE FROM {ROWS} r USING {staged} s WHERE r.id = ANY(%(ids)s) AND r.id = s.id "
            "AND r.revision < s.revision RETURNING r.*, -1 AS sign",
            {"ids": revised},
        )
    rollups.add(insertion(ROWS, _COLUMNS, staged))
    budget_spend.note_recorded(tally for outcome in latest for tally in outcome.tallies)


def cost_of(usage: Usage, prices: PriceList) -> Cost:
    cost = price(usage, prices)
    if not isinstance(cost, Priced):
        return Cost(CostState.UNPRICED)
    return Cost(CostState.PRICED, cost.usd, cost.discount_usd, cost.is_reported, list(cost.unpriced_fees))


def _own_cost(outcome: Outcome, prices: PriceList) -> Cost:
    if outcome.usage:
        return cost_of(outcome.usage, prices)
    return _MISSING if outcome.usage_source in _MAY_BE_BILLED else _FREE


def _choices(outcome: Outcome, cost: Cost, month: datetime) -> folding.Choices:
    usage, source = outcome.usage, outcome.source_usage
    tariff, source_tariff = usage.tariff if usage else None, source.tariff if source else None
    lacks_a_price = cost.cost_usd is None or bool(cost.unpriced_fees)
    return folding.Choices(outcome.project_id, month, outcome.model, outcome.tags, tariff, lacks_a_price, source_tariff)


def _row(
    outcome: Outcome, created_at: datetime, cost: Cost, fold: folding.Fold, prices: PriceList, edges: list[int]
) -> tuple[Any, ...]:
    """The value of each of `_COLUMNS`."""
    usage, source = outcome.usage, outcome.source_usage
    served = usage or source
    row = _NewRow(*_copied(outcome))
    row.id = UUID(bytes=outcome.id)
    row.created_at = created_at
    row.served_model = served.tariff.model if served else outcome.model
    row.tags = list(outcome.tags)
    _assign(row, Cost._fields, cost)
    if fold is not NOT_FOLDED:
        _assign(row, fold._fields, fold)
    if outcome.failed_attempts:
        row.failed_attempts = list(map(astuple, outcome.failed_attempts))
    if outcome.reason in _SHADOW_REASONS:
        row.shadow_reason = outcome.reason
    if usage:
        row.tariff_id = tariffs.id_of(usage.tariff)
        row.prompt_tokens = usage.prompt_tokens
        row.reported_usd = usage.reported_usd
        _assign(row, TOKEN_COLUMNS, astuple(usage.tokens))
    if outcome.source_request:
        row.source_request = UUID(bytes=outcome.source_request)
    if source:
        row.source_tariff_id = tariffs.id_of(source.tariff)
        row.source_prompt_tokens = length = source.prompt_tokens
        row.source_band = band_of(length, edges)
        row.source_reported_usd = source.reported_usd
        _assign(row, SOURCE_TOKEN_COLUMNS, astuple(source.tokens))
    if embed := outcome.embed_usage:
        row.embed_tariff_id = tariffs.id_of(embed.tariff)
        row.embed_tokens = embed.tokens.prompt
        row.embed_snapshot_id = outcome.snapshot_id
        row.embed_usd = cost_of(Usage(embed.tariff, embed.tokens), prices).cost_usd
    return astuple(row)


def _assign(row: Any, columns: Sequence[str], values: Sequence[Any]) -> None:
    for position, column in enumerate(columns):
        setattr(row, column, values[position])


def partition_name(month: datetime) -> str:
    return f"{ROWS}_{month:%Y_%m}"


def ensure_partition(month: datetime) -> None:
    name = partition_name(month)
    with connection.cursor() as cursor:
        cursor.execute("SELECT to_regclass(%s)", [name])
        if cursor.fetchone()[0] is None:
            # Attaching does not wait for readers, as creating it in place would.
            cursor.execute(f"CREATE TABLE {name} (LIKE {ROWS} INCLUDING DEFAULTS INCLUDING CONSTRAINTS)")
            bounds = f"FROM ('{first_id_at(month)}') TO ('{first_id_at(Grain.MONTH.after(month))}')"
            cursor.execute(f"ALTER TABLE {ROWS} ATTACH PARTITION {name} FOR VALUES {bounds}")
