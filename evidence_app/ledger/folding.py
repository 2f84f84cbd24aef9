"""Decides what each row is summed under, once its project is past an allowance (see `name_limits`).

The decision is stored on the row, so that a later change to the row finds the rollups that it is in.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from decimal import Decimal
from functools import partial
from typing import Any, NamedTuple
from uuid import UUID

from django.db import transaction
from django.db.models import Q
from msgspec import Struct

from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.core.outcome import Outcome
from evidence_app.core.periods import Grain
from evidence_app.ledger import revising, rollup_queries, tariffs
from evidence_app.ledger.name_limits import FOLDED_AS, OTHER_TAGS, Allowance, Name, beyond_allowance
from evidence_app.ledger.selection import Selection
from evidence_app.ledger.shared_tariffs import shared
from evidence_app.models import BandEdge, KeptName, Row
from evidence_app.models.ledger import FOLDED_TARIFF, source_tokens_of, tokens_of
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tariff, Usage
from pricing_app.snapshots import snapshot_store


class Fold(NamedTuple):
    """The columns of a row that say how it is summed. The defaults mean that nothing is folded."""

    summed_tags: list[str] | None = None
    is_model_folded: bool = False
    summed_tariff_id: UUID | None = None
    summed_source_tariff_id: UUID | None = None
    source_extras: Decimal | None = None


NOT_FOLDED = Fold()


class Choices(Struct, frozen=True, gc=False):
    """The parts of a row's rollup key that its caller chooses. A batch has few distinct ones."""

    project_id: int
    month: datetime
    model: str
    tags: tuple[str, ...]
    tariff: Tariff | None
    lacks_a_price: bool
    source_tariff: Tariff | None


class _Names(NamedTuple):
    model: Name
    tariff: Name | None
    source_tariff: Name | None
    tags: Sequence[Name]


class _SharedTariffs:
    """Finds shared tariffs under the current prices, and stores them."""

    def __init__(self) -> None:
        self._prices, self._edges = snapshot_store.current(), BandEdge.in_order()
        self._found: set[Tariff] = set()

    def columns(self, usage: Usage | None, source: Usage | None) -> tuple[UUID | None, UUID | None, Decimal | None]:
        # A call's own tariff is summed only to say what has no price, which a reported cost must not hide.
        tariff_id = self._share(Usage(usage.tariff, usage.tokens))[0] if usage else None
        source_tariff_id, extras = self._share(source) if source else (None, None)
        return tariff_id, source_tariff_id, extras

    def save(self) -> None:
        tariffs.save(self._found)

    def _share(self, usage: Usage) -> tuple[UUID, Decimal]:
        tariff, extras = shared(usage, self._prices, self._edges)
        self._found.add(tariff)
        return tariffs.id_of(tariff), extras


def fold(outcomes: Sequence[Outcome], choices: Sequence[Choices], prices: PriceList) -> list[Fold]:
    """Returns how each outcome is summed. `prices` says which models are listed. Hold Lock.LEDGER."""
    counts = Counter(choices)
    names = {chosen: _names_of(chosen, prices) for chosen in counts}
    uses: Counter[Name] = Counter()
    for chosen, own in names.items():
        for name in filter(None, (own.model, own.tariff, own.source_tariff, *own.tags)):
            uses[name] += counts[chosen]
    if not (beyond := beyond_allowance(uses)):
        return [NOT_FOLDED] * len(outcomes)
    shared_tariffs, folds = _SharedTariffs(), []
    for outcome, chosen in zip(outcomes, choices, strict=True):
        own = names[chosen]
        kept = [tag for tag, name in zip(outcome.tags, own.tags, strict=True) if name not in beyond]
        usage = outcome.usage if own.tariff in beyond else None
        source = outcome.source_usage if own.source_tariff in beyond else None
        summed_tags = [*kept, OTHER_TAGS] if len(kept) < len(outcome.tags) else None
        folds.append(Fold(summed_tags, own.model in beyond, *shared_tariffs.columns(usage, source)))
    shared_tariffs.save()
    return folds


def _names_of(chosen: Choices, prices: PriceList) -> _Names:
    name = partial(Name, chosen.project_id, chosen.month)
    tariff, source, allowance = chosen.tariff, chosen.source_tariff, Allowance.REFUSED_MODELS
    if served := tariff or source:
        allowance = Allowance.LISTED_MODELS if prices.card_for(served) else Allowance.UNLISTED_MODELS
    return _Names(
        name(allowance, (chosen.model, served.model if served else chosen.model)),
        name(Allowance.TARIFFS, tariffs.id_of(tariff)) if tariff and chosen.lacks_a_price else None,
        name(Allowance.TARIFFS, tariffs.id_of(source)) if source else None,
        [name(Allowance.TAGS, tag) for tag in chosen.tags],
    )


def refold() -> int:
    """Moves rows to the shared tariffs that the current prices give them, as when a folded model gets a price."""
    return revising.in_batches(Row.objects.filter(FOLDED_TARIFF), _refold)


def _refold(rows: Sequence[Row]) -> int:
    terms = tariffs.load(tariff_id for row in rows for tariff_id in (row.tariff_id, row.source_tariff_id))
    shared_tariffs, moved = _SharedTariffs(), []
    for row in rows:
        usage = source = None
        if row.tariff_id and row.summed_tariff_id:
            usage = Usage(terms[row.tariff_id], tokens_of(row))
        if row.source_tariff_id and row.summed_source_tariff_id:
            source = Usage(terms[row.source_tariff_id], source_tokens_of(row), row.source_reported_usd)
        columns = shared_tariffs.columns(usage, source)
        if columns != (row.summed_tariff_id, row.summed_source_tariff_id, row.source_extras):
            moved.append((row.id, *columns))
    shared_tariffs.save()
    return revising.assign(("summed_tariff_id", "summed_source_tariff_id", "source_extras"), moved)


def gaps_in_filter(selection: Selection) -> Iterator[dict[str, Any]]:
    """The requests that a filter by tag or model cannot place: their names were folded, and their rows are gone."""
    filters = selection.filters()
    if filters.keys().isdisjoint(FOLDED_AS) or selection.start >= (kept_from := rollup_queries.rows_kept_from()):
        return
    past = replace(selection, end=min(selection.end, kept_from), tag=None, model=None)
    for dimension, folded_name in FOLDED_AS.items():
        if filters.get(dimension) in (None, [folded_name]):
            continue
        folded, kind = replace(past, **{dimension.column: folded_name}), dimension.name  # type: ignore[arg-type]
        rows = sum(group.requests for group in rollup_queries.groups(folded, named=False))
        if rows and (days := rollup_queries.days_with(folded, Q())):
            cause = f"they are past their retention and had {kind}s that were folded, so this filter may leave some out"
            yield {"start": days[0], "end": days[1], "rows": rows, "cause": cause}


@transaction.atomic
def forget_before(horizon: datetime) -> None:
    """Deletes the names and tariffs that were kept for rows before the horizon. Call it once the rows are gone."""
    advisory_lock(Lock.LEDGER)
    KeptName.objects.filter(month__lt=Grain.MONTH.floor(horizon)).delete()
    tariffs.delete_unused(horizon)
