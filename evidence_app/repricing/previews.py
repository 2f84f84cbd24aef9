"""What new prices, or pricing past rows, would come to. Nothing here writes."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import date, timedelta
from decimal import Decimal
from itertools import pairwise
from typing import Any

from django.db.models import BooleanField, Count, ExpressionWrapper, Max, Q, QuerySet, Sum
from django.utils import timezone
from msgspec.structs import replace

from evidence_app.core.figures import Change, Figure
from evidence_app.core.outcome import Status
from evidence_app.ledger import tariffs
from evidence_app.ledger.row_queries import Listing, band_number
from evidence_app.ledger.selection import Selection
from evidence_app.models import BandEdge, CostState, Row
from evidence_app.models.ledger import TOKEN_COLUMNS
from evidence_app.reports.row_json import charge_json
from evidence_app.repricing import activation
from evidence_app.repricing.unpriced import adds_only_fees
from pricing_app.core.cost import Charge, Priced, Unpriced, price
from pricing_app.core.money import ZERO
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tokens, Usage
from pricing_app.snapshots import snapshot_store

DAYS, _MAX_LATER_DAYS = 30, 12
_Move = tuple[int, Decimal | None, Decimal | None]
"""A number of calls, and their cost before and after."""
_IS_REPORTED = ExpressionWrapper(Q(reported_usd__isnull=False), BooleanField())


@dataclass(frozen=True)
class _Calls:
    """Calls that can be priced from their sums."""

    usage: Usage
    count: int
    longest: int
    snapshot_id: int

    def cost(self, prices: PriceList) -> Priced | Unpriced:
        return price(self.usage, prices, requests=self.count, prompt_tokens=self.longest)


def _calls(rows: QuerySet[Row], edges: set[int]) -> Iterator[_Calls]:
    found: list[Any] = list(
        rows.filter(tariff_id__isnull=False)
        .order_by()
        .values("tariff_id", "snapshot_id", band=band_number(edges), is_reported=_IS_REPORTED)
        .annotate(count=Count("*"), longest=Max("prompt_tokens"), reported=Sum("reported_usd"))
        .annotate(**{f"all_{column}": Sum(column) for column in TOKEN_COLUMNS})
    )
    terms = tariffs.load(group["tariff_id"] for group in found)
    for group in found:
        tokens = Tokens(*(group[f"all_{column}"] for column in TOKEN_COLUMNS))
        usage = Usage(terms[group["tariff_id"]], tokens, group["reported"])
        yield _Calls(usage, group["count"], group["longest"], group["snapshot_id"])


def of_new_prices(before: PriceList, after: PriceList, project_ids: tuple[int, ...] | None = None) -> dict[str, Any]:
    """What the last 30 days' calls would have cost under each list, and what their hits would have saved.

    Each is valued by the terms of its own day. `cost_later` values them all by terms that are yet to begin.
    """
    now, edges = timezone.now(), before.thresholds | after.thresholds
    recent = Selection(start=now - timedelta(days=DAYS), project_ids=project_ids)
    dated = [
        (day, calls)
        for day, part in activation.stretches(recent, before, after)
        for calls in _calls(part.rows().exclude(status=Status.JUDGING), edges)
    ]
    basis = f"{activation.comparison_basis(before, after)}; the last {DAYS} days"
    days = sorted({day for day in (*before.contract_days, *after.contract_days) if day > now.date()})[:_MAX_LATER_DAYS]
    moves = [(day, _moved([(day, calls) for _, calls in dated], before, after)) for day in (now.date(), *days)]
    return {
        "cost": _cost(_moved(dated, before, after), f"{basis}; recorded spend does not move"),
        "cost_later": [
            {"day": day, **_cost(moved, f"{basis}, had the terms of {day} held")}
            for (_, earlier), (day, moved) in pairwise(moves)
            if moved and moved != earlier
        ],
        "savings": activation.effect(recent, before, after),
    }


def _moved(dated: list[tuple[date, _Calls]], before: PriceList, after: PriceList) -> dict[str, list[_Move]]:
    """For each model, the calls whose cost differs, by the terms of the day given with them."""
    moved: dict[str, list[_Move]] = defaultdict(list)
    for day, calls in dated:
        old, new = (_usd(calls.cost(prices.on(day))) for prices in (before, after))
        if old != new:
            moved[calls.usage.tariff.model].append((calls.count, old, new))
    return moved


def _cost(moved: dict[str, list[_Move]], basis: str) -> dict[str, Any]:
    models = [{"model": model, **_cost_move(parts, basis)} for model, parts in sorted(moved.items())]
    return {
        "summary": basis,
        **_cost_move([part for parts in moved.values() for part in parts], basis),
        "models": models,
    }


def _usd(cost: Priced | Unpriced) -> Decimal | None:
    return cost.usd if isinstance(cost, Priced) else None


def _cost_move(parts: list[_Move], basis: str) -> dict[str, Any]:
    move: dict[str, Any] = {"calls": sum(part[0] for part in parts)}
    totals = []
    for name, costs in (
        ("before", [(count, old) for count, old, _ in parts]),
        ("after", [(count, new) for count, _, new in parts]),
    ):
        known = [usd for _, usd in costs if usd is not None]
        totals.append(sum(known, ZERO))
        unpriced = {"unpriced_rows": sum(count for count, usd in costs if usd is None)}
        move[name] = Figure(usd=totals[-1] if known or not costs else None, basis=basis).as_json() | unpriced
    return move | {"change": Change(usd=totals[1] - totals[0], basis=basis).as_json()}


def of_backfill(model: str | None = None) -> dict[str, Any]:
    """The rates that a backfill would apply, and what it would add to spend."""
    prices, selection = snapshot_store.current(), Selection(model=model)
    rows, edges = selection.rows().exclude(status=Status.JUDGING), {*BandEdge.in_order()}
    added: list[tuple[_Calls, list[Charge], Decimal]] = []
    for calls in _calls(rows.filter(cost_state=CostState.UNPRICED), edges):
        if isinstance(cost := calls.cost(prices), Priced):
            added.append((calls, cost.charges, cost.usd))
    for calls in _calls(Listing(selection, "rows_with_unpriced_fees").all(), edges):
        then, now = calls.cost(snapshot_store.load(calls.snapshot_id)), calls.cost(prices)
        if isinstance(then, Priced) and isinstance(now, Priced) and adds_only_fees(then, now):
            added.append((calls, [fee for fee in now.charges if fee.item in then.unpriced_fees], now.usd - then.usd))
    counts = Counter[tuple[str, str, Decimal]]()
    examples: dict[tuple[str, str, Decimal], Charge] = {}
    for charge in (charge for _, charges, _ in added for charge in charges):
        examples[line := (charge.card.key, charge.item, charge.usd_each)] = charge
        counts[line] += charge.count
    basis = f"usage that had no price, priced @ {prices.name}"
    return {
        "rows": sum(calls.count for calls, _, _ in added),
        "added_spend": Change(usd=sum((usd for _, _, usd in added), ZERO), basis=basis).as_json(),
        "charges": [charge_json(replace(examples[line], count=counts[line]), basis) for line in sorted(counts)],
    }
