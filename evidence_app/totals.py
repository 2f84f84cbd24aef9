"""Turns rollup groups into the five figures. Savings are priced here, under one snapshot, each time they are read."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter
from typing import Any

from evidence_app import figures, rollups, tariffs
from evidence_app.figures import replay_basis
from evidence_app.models import CostState
from evidence_app.models.ledger import SOURCE_TOKEN_COLUMNS, TOKEN_COLUMNS
from evidence_app.outcome import Kind, Status
from evidence_app.selection import Selection
from pricing_app import snapshots
from pricing_app.cards import PriceList
from pricing_app.cost import Priced, Unpriced, price
from pricing_app.money import ZERO
from pricing_app.usage import Tokens, Usage

_own_counts = attrgetter(*TOKEN_COLUMNS)
_source_counts = attrgetter(*SOURCE_TOKEN_COLUMNS)

NO_SOURCE_USAGE = Unpriced("the source request's usage never arrived")
NOTHING_AVOIDED = "would-hit rows were paid for, so nothing was avoided"


@dataclass(frozen=True, kw_only=True)
class Totals:
    """The figures stand side by side. There is no sum of them."""

    requests: int
    errors: int
    counts: dict[str, int]
    hits_by_kind: dict[str, int]
    time_saved_ms: int
    savings: figures.LicensedSavings
    shadow_savings: figures.ShadowSavings
    provider_discount: figures.ProviderDiscount
    spend: figures.Spend
    metacost: figures.Metacost

    def as_json(self) -> dict[str, Any]:
        return {
            name: value.as_json() if isinstance(value, figures.Figure) else value for name, value in vars(self).items()
        }


@dataclass(frozen=True)
class _Replayed:
    requests: int
    unpriced: int
    usd: Decimal


class Accountant:
    """Makes figures from any subset of the groups that it was given, all under the same prices."""

    def __init__(self, groups: Sequence[Any], prices: PriceList | None = None) -> None:
        self.prices = prices or snapshots.current()
        self.snapshot_names = snapshots.names()
        self.tariffs = tariffs.load(
            tariff_id for group in groups for tariff_id in (group.source_tariff_id, group.unpriced_tariff_id)
        )

    def source_usage(self, group: Any) -> Usage | None:
        if group.source_tariff_id is None:
            return None
        return Usage(self.tariffs[group.source_tariff_id], Tokens(*_source_counts(group)))

    def price_source(self, group: Any, *, as_repeat: bool = False) -> Priced | Unpriced:
        if not (usage := self.source_usage(group)):
            return NO_SOURCE_USAGE
        usage = usage.as_repeat() if as_repeat else usage
        return price(usage, self.prices, requests=group.requests, prompt_tokens=group.source_band + 1)

    def totals(self, groups: Sequence[Any]) -> Totals:
        hits = [group for group in groups if group.status == Status.HIT]
        spend, discount = self._spend_and_discount(groups)
        return Totals(
            requests=_requests(groups),
            errors=sum(group.errors for group in groups),
            counts=_counts(groups, "status", Status),
            hits_by_kind=_counts(hits, "kind", Kind),
            time_saved_ms=sum(group.avoided_ms for group in hits),
            savings=self._savings(hits),
            shadow_savings=self._shadow([group for group in groups if group.status == Status.WOULD_HIT]),
            provider_discount=discount,
            spend=spend,
            metacost=figures.Metacost(usd=ZERO, basis=f"no embedding or judging was billed @ {self.prices.name}"),
        )

    def _replayed(self, groups: Sequence[Any], *, as_repeat: bool = False) -> _Replayed:
        usd, unpriced = ZERO, 0
        for group in groups:
            if isinstance(cost := self.price_source(group, as_repeat=as_repeat), Priced):
                usd += cost.usd
            else:
                unpriced += group.requests
        return _Replayed(_requests(groups), unpriced, usd)

    def _savings(self, hits: Sequence[Any]) -> figures.LicensedSavings:
        basis = replay_basis(self.prices.name)
        covered = [group for group in hits if is_licensed(group)]
        licensed, excluded = (
            self._replayed(covered),
            self._replayed([group for group in hits if not is_licensed(group)]),
        )
        return figures.LicensedSavings(
            usd=licensed.usd,
            basis=f"{basis} (hit-only)",
            hits=licensed.requests,
            unpriced_hits=licensed.unpriced + excluded.unpriced,
            excluded_semantic=figures.ExcludedSemantic(
                usd=excluded.usd, basis=f"{basis}; not licensed, so not counted as saved", hits=excluded.requests
            ),
            conservative=figures.ConservativeSavings(
                usd=self._replayed(covered, as_repeat=True).usd,
                basis=f"conservative reading: {basis}, with the source's cache writes priced as reads (hit-only)",
            ),
        )

    def _shadow(self, would_hits: Sequence[Any]) -> figures.ShadowSavings:
        basis = f"{replay_basis(self.prices.name)}; {NOTHING_AVOIDED}"
        exact, semantic = (self._replayed([group for group in would_hits if group.kind == kind]) for kind in Kind)
        parts = {
            name: figures.ShadowPart(
                usd=part.usd, basis=basis, would_hits=part.requests, unpriced_would_hits=part.unpriced
            )
            for name, part in (("exact", exact), ("semantic", semantic))
        }
        return figures.ShadowSavings(
            usd=exact.usd + semantic.usd,
            basis=basis,
            would_hits=exact.requests + semantic.requests,
            unpriced_would_hits=exact.unpriced + semantic.unpriced,
            **parts,
        )

    def _spend_and_discount(self, groups: Sequence[Any]) -> tuple[figures.Spend, figures.ProviderDiscount]:
        states = _counts(groups, "cost_state", CostState)
        exclusions = {"unpriced_rows": states[CostState.UNPRICED], "rows_without_usage": states[CostState.MISSING]}
        used = sorted({group.snapshot_id for group in groups if group.cost_state == CostState.PRICED})
        at = ", ".join(self.snapshot_names[snapshot_id] for snapshot_id in used) or self.prices.name
        tokens = Tokens(*map(sum, zip(*map(_own_counts, groups), strict=True)))
        spend = figures.Spend(
            usd=sum((group.cost_usd for group in groups), ZERO),
            basis=f"reported usage of forwarded calls priced @ {at}",
            priced_rows=states[CostState.PRICED],
            input_tokens=tokens.prompt,
            output_tokens=tokens.completion,
            total_tokens=tokens.prompt + tokens.completion,
            **exclusions,
        )
        discount = figures.ProviderDiscount(
            usd=sum((group.discount_usd for group in groups), ZERO),
            basis=f"forwarded calls at uncached rates less their cost @ {at}",
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write + tokens.cache_write_long,
            **exclusions,
        )
        return spend, discount


def is_licensed(hit: Any) -> bool:
    return bool(hit.kind == Kind.EXACT)


def totals_for(selection: Selection) -> Totals:
    groups = rollups.read(selection)
    return Accountant(groups).totals(groups)


def _requests(groups: Iterable[Any]) -> int:
    return sum(group.requests for group in groups)


def _counts(groups: Iterable[Any], facet: str, values: Iterable[str]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[getattr(group, facet)] += group.requests
    return {str(value): counts[value] for value in values}
