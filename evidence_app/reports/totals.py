"""Turns rollup groups into the five figures. Savings are priced here, under one snapshot, each time they are read."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from decimal import Decimal
from operator import attrgetter
from typing import Any

from msgspec.structs import astuple, replace

from cache_app.rules.fingerprint import SAMPLED
from evidence_app.core import figures
from evidence_app.core.figures import LABELLED_WRONG, NOT_LICENSED, with_caveats
from evidence_app.core.groups import Group, split
from evidence_app.core.outcome import REQUEST_STATUSES, Claim, Kind, Note, Status, claim_of
from evidence_app.core.worth import Worth, shadow_savings
from evidence_app.ledger import rollup_queries, tariffs
from evidence_app.ledger.selection import Selection
from evidence_app.ledger.shared_tariffs import has_extras_apart, with_extras
from evidence_app.models import CostState
from pricing_app.core.cost import Priced, Unpriced, price
from pricing_app.core.money import ZERO
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tokens, Usage
from pricing_app.snapshots import snapshot_store

_tariff_ids = attrgetter("source_tariff_id", "unpriced_tariff_id", "unpriced_embed_tariff_id")

NO_SOURCE_USAGE = Unpriced("the source request's usage never arrived")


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
    partial_savings: figures.PartialSavings
    provider_discount: figures.ProviderDiscount
    spend: figures.Spend
    metacost: figures.Metacost
    semantic_skipped: dict[str, int]
    sharing_across_users: figures.SharingGain

    def as_json(self) -> dict[str, Any]:
        return {
            name: value.as_json() if isinstance(value, figures.Figure) else value for name, value in vars(self).items()
        }


class Accountant:
    """Makes figures from any subset of the groups that it was given, all under the same prices."""

    def __init__(self, groups: Sequence[Group], prices: PriceList | None = None) -> None:
        self.prices = prices or snapshot_store.current()
        self.snapshot_names = snapshot_store.names()
        self.tariffs = tariffs.load(tariff_id for group in groups for tariff_id in _tariff_ids(group))

    def price_source(self, group: Group, *, as_repeat: bool = False) -> Priced | Unpriced:
        if group.source_tariff_id is None:
            return NO_SOURCE_USAGE
        reported_usd = group.source_reported_usd if group.is_source_cost_reported else None
        tariff = self.tariffs[group.source_tariff_id]
        if are_sums := has_extras_apart(tariff):
            tariff = with_extras(tariff, group.source_extras)
        usage = Usage(tariff, group.source_tokens, reported_usd)
        usage = usage.as_repeat() if as_repeat else usage
        return price(
            usage, self.prices, requests=group.requests, prompt_tokens=group.source_band + 1, extras_are_sums=are_sums
        )

    def totals(self, groups: Sequence[Group]) -> Totals:
        requests = [group for group in groups if group.status != Status.JUDGING]
        by_status = split(requests, attrgetter("status"))
        hits, partial = by_status[Status.HIT], self.worth(by_status[Status.PARTIAL_HIT])
        statuses = (*REQUEST_STATUSES, Status.PARTIAL_HIT) if partial.seen else REQUEST_STATUSES
        spend, discount = self._spend_and_discount(requests)
        return Totals(
            requests=_requests(requests),
            errors=sum(group.errors for group in requests),
            counts=_counts(requests, "status", statuses),
            hits_by_kind=_counts(hits, "kind", Kind),
            time_saved_ms=sum(group.avoided_ms for group in hits),
            savings=self._savings(hits),
            shadow_savings=self._shadow(by_status[Status.WOULD_HIT]),
            partial_savings=figures.PartialSavings(
                usd=partial.usd,
                basis=partial.basis(self.prices.name, figures.APPORTIONED),
                partial_hits=partial.seen,
                unpriced_partial_hits=round(partial.unpriced),
            ),
            provider_discount=discount,
            spend=spend,
            metacost=self._metacost(groups),
            semantic_skipped=_counts(requests, "semantic_note", (Note.OVERLOAD, Note.UNAVAILABLE, Note.TOO_LONG)),
            sharing_across_users=self._sharing(requests),
        )

    def worth(self, groups: Sequence[Group], *, as_repeat: bool = False) -> Worth:
        usd, unpriced, reported, with_unpriced_fees = ZERO, 0, 0, 0
        for group in _merged(groups):
            if isinstance(cost := self.price_source(group, as_repeat=as_repeat), Priced):
                usd += cost.usd
                reported += group.requests if cost.is_reported else 0
                with_unpriced_fees += group.requests if cost.unpriced_fees else 0
            else:
                unpriced += group.requests
        requests = _requests(groups)
        return Worth(requests, requests, unpriced, usd, reported, with_unpriced_fees)

    def _savings(self, hits: Sequence[Group]) -> figures.LicensedSavings:
        claims, snapshot = split(hits, claim_of), self.prices.name
        licensed = self.worth(claims[Claim.LICENSED])
        semantic, flagged = self.worth(claims[Claim.EXCLUDED_SEMANTIC]), self.worth(claims[Claim.EXCLUDED_FLAGGED])
        sources = [group.source_tokens for group in claims[Claim.LICENSED]]
        wrote = any(tokens.cache_write or tokens.cache_write_long for tokens in sources)
        conservative = self.worth(claims[Claim.LICENSED], as_repeat=True) if wrote else licensed
        served, basis = licensed.plus(semantic).plus(flagged), licensed.basis(snapshot)
        return figures.LicensedSavings(
            usd=licensed.usd,
            basis=f"{basis} (hit-only)",
            hits=licensed.seen,
            unpriced_hits=round(served.unpriced),
            hits_with_unpriced_fees=served.with_unpriced_fees,
            excluded_semantic=figures.Excluded(
                usd=semantic.usd, basis=semantic.basis(snapshot, NOT_LICENSED), hits=semantic.seen
            ),
            excluded_flagged=figures.Excluded(
                usd=flagged.usd, basis=flagged.basis(snapshot, LABELLED_WRONG), hits=flagged.seen
            ),
            conservative=figures.ConservativeSavings(
                usd=conservative.usd,
                basis=f"conservative reading: {basis}, with the source's cache writes priced as reads (hit-only)",
            ),
        )

    def _shadow(self, would_hits: Sequence[Group]) -> figures.ShadowSavings:
        by_kind = split(would_hits, attrgetter("kind"))
        tiers = {kind.value: self.worth(by_kind[kind]) for kind in Kind}
        sampled = self.worth([group for group in would_hits if group.shadow_reason == SAMPLED])
        return shadow_savings(self.prices.name, sampled=sampled, **tiers)

    def _sharing(self, groups: Sequence[Group]) -> figures.SharingGain:
        worth = self.worth([group for group in groups if group.semantic_note == Note.ACROSS_USERS])
        caveat = "misses that share_across_users would have matched; nothing was avoided"
        return figures.SharingGain(**vars(worth.as_would_hits(self.prices.name, caveat)))

    def _spend_and_discount(self, groups: Sequence[Group]) -> tuple[figures.Spend, figures.ProviderDiscount]:
        states = _counts(groups, "cost_state", CostState)
        exclusions = {"unpriced_rows": states[CostState.UNPRICED], "rows_without_usage": states[CostState.MISSING]}
        priced = [group for group in groups if group.cost_state == CostState.PRICED]
        estimated = [group for group in priced if group.is_estimated]
        reported = [group for group in priced if group.is_cost_reported]
        at, estimated_at = (self._named(group.snapshot_id for group in part) for part in (priced, estimated))
        estimated_counts = {
            "rows": _requests(estimated),
            "unpriced_rows": _requests(
                group for group in groups if group.is_estimated and group.cost_state == CostState.UNPRICED
            ),
        }
        tokens = _tokens(group.tokens for group in groups)
        spend = figures.Spend(
            usd=_dollars(groups, "cost_usd"),
            basis=with_caveats(
                f"reported usage of forwarded calls priced @ {at}",
                figures.SOME_ESTIMATED if estimated else "",
                figures.SOME_REPORTED if reported else "",
            ),
            priced_rows=states[CostState.PRICED],
            rows_with_unpriced_fees=_requests(group for group in priced if group.has_unpriced_fees),
            estimated_part=figures.EstimatedPart(
                usd=_dollars(estimated, "cost_usd"),
                basis=f"estimated usage of calls that ended without it, priced @ {estimated_at}; part of spend",
                **estimated_counts,
            ),
            reported_part=figures.ReportedPart(usd=_dollars(reported, "cost_usd"), rows=_requests(reported)),
            input_tokens=tokens.prompt,
            output_tokens=tokens.completion,
            total_tokens=tokens.prompt + tokens.completion,
            **exclusions,
        )
        discount = figures.ProviderDiscount(
            usd=_dollars(groups, "discount_usd"),
            basis=with_caveats(
                f"forwarded calls at uncached rates less their cost @ {at}",
                figures.SOME_ESTIMATED if any(group.discount_usd for group in estimated) else "",
            ),
            cache_read_tokens=tokens.cache_read,
            cache_write_tokens=tokens.cache_write + tokens.cache_write_long,
            rows_without_rates=_requests(reported),
            estimated_part=figures.EstimatedPart(
                usd=_dollars(estimated, "discount_usd"),
                basis=f"estimated usage at uncached rates less its cost @ {estimated_at}; part of the discount",
                **estimated_counts,
            ),
            **exclusions,
        )
        return spend, discount

    def _metacost(self, groups: Sequence[Group]) -> figures.Metacost:
        judging = [group for group in groups if group.status == Status.JUDGING]
        embedding = [group for group in groups if group.embed_snapshot_id]
        at = self._named([*(one.snapshot_id for one in judging), *(one.embed_snapshot_id for one in embedding)])
        unpriced = [group for group in judging if group.cost_state in (CostState.UNPRICED, CostState.MISSING)]
        return figures.Metacost(
            usd=sum([group.cost_usd for group in judging] + [group.embed_usd for group in embedding], ZERO),
            basis=f"metered embedding and judging priced @ {at}",
            unpriced_calls=_requests(unpriced + [group for group in embedding if group.unpriced_embed_tariff_id]),
        )

    def _named(self, snapshot_ids: Iterable[int | None]) -> str:
        return ", ".join(self.snapshot_names[pk] for pk in sorted(set(filter(None, snapshot_ids)))) or self.prices.name


def totals_for(selection: Selection) -> Totals:
    groups = rollup_queries.groups(selection, named=False)
    return Accountant(groups).totals(groups)


def _merged(groups: Sequence[Group]) -> Iterator[Group]:
    """Merges the groups that differ in nothing that a saving depends on, so that they are priced once."""
    for same in split(groups, attrgetter("source_tariff_id", "source_band", "is_source_cost_reported")).values():
        if len(same) == 1:
            yield same[0]
        else:
            yield replace(
                same[0],
                requests=_requests(same),
                source_reported_usd=_dollars(same, "source_reported_usd"),
                source_extras=_dollars(same, "source_extras"),
                source_tokens=_tokens(group.source_tokens for group in same),
            )


def _tokens(counts: Iterable[Tokens]) -> Tokens:
    return Tokens(*map(sum, zip(*map(astuple, counts), strict=True)))


def _dollars(groups: Iterable[Group], measure: str) -> Decimal:
    return sum((getattr(group, measure) for group in groups), ZERO)


def _requests(groups: Iterable[Group]) -> int:
    return sum(group.requests for group in groups)


def _counts(groups: Iterable[Group], facet: str, values: Iterable[str]) -> dict[str, int]:
    counts: Counter[str] = Counter()
    for group in groups:
        counts[getattr(group, facet)] += group.requests
    return {str(value): counts[value] for value in values}
