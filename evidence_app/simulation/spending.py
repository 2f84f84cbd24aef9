"""Adds up what a log's calls cost, into the figures that `cache/stats` has."""

from collections import Counter
from dataclasses import dataclass
from decimal import Decimal

from evidence_app.core import figures
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import ZERO
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import NO_TOKENS, Usage


@dataclass(slots=True)
class _Sum:
    rows: int = 0
    usd: Decimal = ZERO
    discount_usd: Decimal = ZERO

    def add(self, cost: Priced) -> None:
        self.rows += 1
        self.usd += cost.usd
        self.discount_usd += cost.discount_usd


class Spending:
    def __init__(self, prices: PriceList) -> None:
        self._prices = prices
        self._tokens = NO_TOKENS
        self._counts = Counter[str]()
        self._priced, self._estimated, self._reported = _Sum(), _Sum(), _Sum()

    def add(self, usage: Usage | None, at: float, *, is_estimated: bool) -> Decimal | None:
        """Counts a billed call. Returns its cost, unless that depends on the hour or has a caveat."""
        if not usage:
            self._counts["rows_without_usage"] += 1
            return None
        self._tokens += usage.tokens
        card = self._prices.card_for(usage.tariff)
        is_timed = bool((card and card.periods) or self._prices.change_days(usage.tariff))
        if not isinstance(cost := price(self._prices.timed(usage, at) if is_timed else usage, self._prices), Priced):
            self._counts.update(unpriced_rows=1, unpriced_estimates=is_estimated)
            return None
        self._priced.add(cost)
        if is_estimated:
            self._estimated.add(cost)
        if cost.is_reported:
            self._reported.add(cost)
        self._counts["rows_with_unpriced_fees"] += bool(cost.unpriced_fees)
        return None if is_timed or cost.is_reported or cost.unpriced_fees else cost.usd

    def spend(self) -> figures.Spend:
        estimated = figures.SOME_ESTIMATED if self._estimated.rows else ""
        reported = figures.SOME_REPORTED if self._reported.rows else ""
        return figures.Spend(
            usd=self._priced.usd,
            basis=figures.with_caveats(f"logged usage priced @ {self._prices.name}", estimated, reported),
            priced_rows=self._priced.rows,
            unpriced_rows=self._counts["unpriced_rows"],
            rows_without_usage=self._counts["rows_without_usage"],
            rows_with_unpriced_fees=self._counts["rows_with_unpriced_fees"],
            estimated_part=self._estimated_part(self._estimated.usd, "spend"),
            reported_part=figures.ReportedPart(usd=self._reported.usd, rows=self._reported.rows),
            input_tokens=self._tokens.prompt,
            output_tokens=self._tokens.completion,
            total_tokens=self._tokens.prompt + self._tokens.completion,
        )

    def discount(self) -> figures.ProviderDiscount:
        basis = f"logged calls at uncached rates less their cost @ {self._prices.name}"
        return figures.ProviderDiscount(
            usd=self._priced.discount_usd,
            basis=figures.with_caveats(basis, figures.SOME_ESTIMATED if self._estimated.discount_usd else ""),
            cache_read_tokens=self._tokens.cache_read,
            cache_write_tokens=self._tokens.cache_write + self._tokens.cache_write_long,
            unpriced_rows=self._counts["unpriced_rows"],
            rows_without_usage=self._counts["rows_without_usage"],
            rows_without_rates=self._reported.rows,
            estimated_part=self._estimated_part(self._estimated.discount_usd, "the discount"),
        )

    def _estimated_part(self, usd: Decimal, whole: str) -> figures.EstimatedPart:
        return figures.EstimatedPart(
            usd=usd,
            basis=f"estimated usage of calls that were logged without it, @ {self._prices.name}; part of {whole}",
            rows=self._estimated.rows,
            unpriced_rows=self._counts["unpriced_estimates"],
        )
