"""One request's dollars, each with its basis and the tokens and rates behind it."""

from collections.abc import Sequence
from operator import attrgetter
from typing import Any

from evidence_app.core import figures
from evidence_app.core.figures import RowFigure, RowSaving, saving_basis, usage_basis, with_caveats
from evidence_app.core.outcome import Claim, Status, Tried, UsageSource, claim_of
from evidence_app.ledger import tariffs
from evidence_app.models import CostState
from evidence_app.models.ledger import source_tokens_of, tokens_of
from evidence_app.reports.totals import NO_SOURCE_USAGE
from pricing_app.core.cards import Card
from pricing_app.core.cost import Charge, Priced, Unpriced, price
from pricing_app.core.money import digits
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tariff, Usage
from pricing_app.snapshots import snapshot_store

REPORTED_COST = "reported_cost"
"""The item for the provider's own figure, which is one amount with a count of 1."""


def charges_of(cost: Priced | Unpriced, tariff: Tariff) -> list[Charge]:
    """Itemises a cost, including one that the provider reported as a lump sum."""
    if isinstance(cost, Unpriced):
        return []
    if cost.is_reported:
        return [Charge(Card(tariff.provider, tariff.model, {}), REPORTED_COST, 1, cost.usd, cost.usd)]
    return cost.charges


class Receipt:
    """The figures of a Row, or of anything with its columns.

    Each column that a basis depends on must be in the CSV export's `_Shape`.
    """

    def __init__(self, row: Any, terms: dict[Any, Tariff], names: dict[int, str], current: PriceList) -> None:
        self.row = row
        self.tokens = tokens_of(row) if row.tariff_id else None
        self.source_tokens = source_tokens_of(row) if row.source_tariff_id else None
        self.claim = claim_of(row)
        self.is_estimated = row.usage_source == UsageSource.ESTIMATED
        self._terms, self._snapshot = terms, names[row.snapshot_id]
        self.cost = RowFigure(usd=row.cost_usd, basis=self._cost_basis())
        self.provider_discount = self.reported_cost = self.embed_cost = self.saved = self.would_have_saved = None
        self.partly_saved = None
        self.source_charges: Sequence[Charge] = ()
        if row.cost_state == CostState.PRICED and row.status != Status.JUDGING and not row.is_cost_reported:
            estimated = ", of estimated usage" if self.is_estimated else ""
            basis = f"cost at uncached rates less cost @ {self._snapshot}{estimated}"
            self.provider_discount = RowFigure(usd=row.discount_usd, basis=basis)
        if row.reported_usd is not None:
            basis = f"reported by the provider; {'it is the cost' if row.is_cost_reported else 'in no total'}"
            self.reported_cost = RowFigure(usd=row.reported_usd, basis=basis)
        if row.embed_tariff_id:
            priced = "unpriced" if row.embed_usd is None else "priced"
            embedded = f"{row.embed_tokens} tokens on {terms[row.embed_tariff_id].model}"
            basis = f"metacost: {embedded}, {priced} @ {names[row.embed_snapshot_id]}"
            self.embed_cost = RowFigure(usd=row.embed_usd, basis=basis)
        if self.claim or row.status == Status.PARTIAL_HIT:
            source: Priced | Unpriced = NO_SOURCE_USAGE
            if self.source_tokens:
                source = price(Usage(terms[row.source_tariff_id], self.source_tokens, row.source_reported_usd), current)
                self.source_charges = charges_of(source, terms[row.source_tariff_id])
            usd = source.usd if isinstance(source, Priced) else None
            saving = RowSaving(usd=usd, basis=saving_basis(source, current.name, self._caveat()))
            if self.claim is Claim.SHADOW:
                self.would_have_saved = saving
            elif self.claim:
                self.saved = saving
            else:
                self.partly_saved = saving

    @property
    def cost_charges(self) -> Sequence[Charge]:
        """The stored cost, worked out again under the row's own snapshot."""
        row = self.row
        if not self.tokens or row.cost_state != CostState.PRICED:
            return ()
        usage = Usage(self._terms[row.tariff_id], self.tokens, row.reported_usd if row.is_cost_reported else None)
        return charges_of(price(usage, snapshot_store.load(row.snapshot_id)), usage.tariff)

    @property
    def attempts(self) -> list[Tried]:
        """Each call to an upstream, in order. The last is the row's own, and need not have failed."""
        row = self.row
        failed = [Tried(*attempt) for attempt in row.failed_attempts or ()]
        if row.first_byte_ms is None:
            return failed
        return [*failed, Tried(row.upstream, row.http_status, row.error, row.first_byte_ms)]

    def _caveat(self) -> str:
        if self.claim is Claim.SHADOW:
            return figures.NOTHING_AVOIDED
        if not self.claim:
            return figures.APPORTIONED
        if self.claim is Claim.LICENSED:
            return ""
        return figures.LABELLED_WRONG if self.row.is_wrong else figures.NOT_LICENSED

    def _cost_basis(self) -> str:
        row, at = self.row, f"@ {self._snapshot}"
        if row.cost_state == CostState.FREE:
            return f"{'replayed from the cache' if row.source_request else 'not a billed call'}, no charge {at}"
        if not self.tokens:
            return f"unpriced {at}: the usage never arrived"
        tariff, prices = self._terms[row.tariff_id], snapshot_store.load(row.snapshot_id)
        if row.cost_state == CostState.UNPRICED:
            cost = price(Usage(tariff, self.tokens), prices)
            reason = cost.reason if isinstance(cost, Unpriced) else "it had no price when it was recorded"
            return with_caveats(f"unpriced {at}: {reason}", "estimated usage" if self.is_estimated else "")
        if row.is_cost_reported:
            basis = f"cost reported by the provider, as no price is listed {at}"
        else:
            card = prices.card_for(tariff)
            carried = f", rate carried from {card.carried_from}" if card and card.carried_from else ""
            discount = f", {digits(card.discount_percent)}% off list" if card and card.discount_percent else ""
            basis = f"{usage_basis(is_estimated=self.is_estimated)} priced {at}{discount}{carried}"
        basis = with_caveats(basis, figures.fees_left_out(row.unpriced_fees))
        return f"metacost: {basis}" if row.status == Status.JUDGING else basis


def receipts_for(rows: Sequence[Any], current: PriceList | None = None) -> list[Receipt]:
    current, names = current or snapshot_store.current(), snapshot_store.names()
    ids = attrgetter("tariff_id", "source_tariff_id", "embed_tariff_id")
    terms = tariffs.load(tariff_id for row in rows for tariff_id in ids(row))
    return [Receipt(row, terms, names, current) for row in rows]
