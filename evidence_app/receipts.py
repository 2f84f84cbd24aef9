"""One request's dollars, each with its basis and the tokens and rates behind it."""

from collections.abc import Sequence
from dataclasses import dataclass
from decimal import Decimal

from evidence_app import figures, tariffs
from evidence_app.figures import replay_basis
from evidence_app.models import CostState, Row
from evidence_app.outcome import Status
from evidence_app.totals import NO_SOURCE_USAGE, NOTHING_AVOIDED, is_licensed
from pricing_app import snapshots
from pricing_app.cards import PriceList
from pricing_app.cost import Charge, Priced, Unpriced, price
from pricing_app.usage import Usage


@dataclass(frozen=True, kw_only=True)
class Receipt:
    row: Row
    cost: figures.RowCost
    cost_charges: Sequence[Charge] = ()
    provider_discount: figures.RowDiscount | None = None
    reported_cost: figures.RowReportedCost | None = None
    saved: figures.RowSaving | None = None
    would_have_saved: figures.RowShadowSaving | None = None
    source_charges: Sequence[Charge] = ()


def receipts_for(rows: Sequence[Row], current: PriceList | None = None) -> list[Receipt]:
    current = current or snapshots.current()
    names = snapshots.names()
    terms = tariffs.load(tariff_id for row in rows for tariff_id in (row.tariff_id, row.source_tariff_id))
    receipts = []
    for row in rows:
        cost = source = None
        if row.tariff_id:
            cost = price(Usage(terms[row.tariff_id], row.tokens), snapshots.load(row.snapshot_id))
        if row.source_tariff_id:
            source = price(Usage(terms[row.source_tariff_id], row.source_tokens), current)
        receipts.append(_receipt(row, cost, names[row.snapshot_id], source or NO_SOURCE_USAGE, current.name))
    return receipts


def _receipt(row: Row, cost: Priced | Unpriced | None, then: str, source: Priced | Unpriced, now: str) -> Receipt:
    discount = reported = saved = would_have_saved = None
    if isinstance(cost, Priced):
        discount = figures.RowDiscount(usd=row.discount_usd, basis=f"cost at uncached rates less cost @ {then}")
    if row.reported_usd is not None:
        reported = figures.RowReportedCost(usd=row.reported_usd, basis="reported by the provider; in no total")
    usd, basis = _replay(source, now)
    if row.status == Status.HIT:
        saved = figures.RowSaving(usd=usd, basis=basis if is_licensed(row) else f"{basis}; not licensed")
    elif row.status == Status.WOULD_HIT:
        would_have_saved = figures.RowShadowSaving(usd=usd, basis=f"{basis}; {NOTHING_AVOIDED}")
    return Receipt(
        row=row,
        cost=figures.RowCost(usd=row.cost_usd, basis=_cost_basis(row, cost, then)),
        cost_charges=cost.charges if isinstance(cost, Priced) else (),
        provider_discount=discount,
        reported_cost=reported,
        saved=saved,
        would_have_saved=would_have_saved,
        source_charges=source.charges if isinstance(source, Priced) else (),
    )


def _replay(source: Priced | Unpriced, snapshot: str) -> tuple[Decimal | None, str]:
    if isinstance(source, Priced):
        return source.usd, replay_basis(snapshot)
    return None, f"unpriced @ {snapshot}: {source.reason}"


def _cost_basis(row: Row, cost: Priced | Unpriced | None, snapshot: str) -> str:
    if isinstance(cost, Priced):
        carried = sorted({charge.card.carried_from for charge in cost.charges} - {""})
        return f"reported usage priced @ {snapshot}" + "".join(f", rate carried from {name}" for name in carried)
    if isinstance(cost, Unpriced):
        return f"unpriced @ {snapshot}: {cost.reason}"
    if row.cost_state == CostState.MISSING:
        return f"unpriced @ {snapshot}: the provider's usage never arrived"
    return f"{'replayed from the cache' if row.status == Status.HIT else 'not a billed call'}, no charge @ {snapshot}"
