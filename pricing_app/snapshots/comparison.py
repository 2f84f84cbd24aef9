"""How two snapshots' rates differ, and a card's rates as a flat table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal
from itertools import pairwise

from msgspec.structs import replace

from pricing_app.core.cards import Card
from pricing_app.core.contracts import DAY, boundaries
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BUCKETS, PARTS, STANDARD, billed_as

_FURTHER_BUCKETS = set(BUCKETS) - {"input", "output"}
_FURTHER_ITEMS = {*_FURTHER_BUCKETS, *PARTS}


@dataclass(frozen=True)
class RateChange:
    rate: str
    unit: str
    before: Decimal | None
    after: Decimal | None


@dataclass(frozen=True)
class CardChange:
    card: Card
    """For own terms, with the name and the days that the change is for."""
    change: str
    rates: list[RateChange]


def flat_rates(card: Card | None, *, with_implied: bool = True) -> dict[tuple[str, str], Decimal]:
    """Returns a card's rates, keyed by description and unit. An implied one is the same as input, or as output."""
    if not card:
        return {}
    rates = {}
    for period, tiers in [("", card.tiers), *((period.name, period.tiers) for period in card.periods)]:
        for tier, bands in sorted(tiers.items(), key=lambda pair: pair[0] != STANDARD):
            for band in bands:
                terms = (tier != STANDARD and tier, band.above_tokens and f"above {band.above_tokens:,} tokens", period)
                for bucket, rate in sorted(band.usd_per_mtok.items(), key=lambda pair: pair[0] in _FURTHER_ITEMS):
                    is_implied = bucket in _FURTHER_BUCKETS and rate == band.usd_per_mtok.get(billed_as(bucket))
                    if with_implied or not is_implied:
                        rates[", ".join([bucket, *map(str, filter(None, terms))]), "usd_per_mtok"] = rate
    rates |= {(fee, "usd_per_call"): rate for fee, rate in card.usd_per_call.items()}
    return rates | {(name, "multiplier"): factor for name, factor in card.multipliers.items()}


def changes(before: PriceList, after: PriceList, providers: Mapping[str, str]) -> Iterator[CardChange]:
    """Own terms come first, each as the rates that a call would get. `providers` gives each upstream's provider."""
    differing = list(after.differing_from(before))
    for (owner, pattern), days in _own_stretches(differing).items():
        provider = providers.get(owner, owner)
        for model in after.models_matching(provider, pattern) or [pattern]:
            for first, last in days:
                old, new = (one.on(_nearest_today(first, last)).find(owner, provider, model) for one in (before, after))
                ends = {
                    "effective_from": first if first > date.min else None,
                    "effective_to": last if last < date.max else None,
                }
                if card := new or old:
                    yield from _change(replace(card, provider=owner, model=model, **ends), old, new)
    for old, new in differing:
        if (card := new or old) and not card.own:
            yield from _change(card, old, new)


def day_of_change(before: PriceList, after: PriceList) -> date:
    """Today, or if the own terms that differ do not hold today, their nearest day."""
    today = datetime.now(UTC).date()
    if not (before.contract_days or after.contract_days):
        return today
    stretches = _own_stretches(list(after.differing_from(before)))
    days = (_nearest_today(*ends) for own in stretches.values() for ends in own)
    return min(days, key=lambda day: abs(day - today), default=today)


def _own_stretches(differing: list[tuple[Card | None, Card | None]]) -> dict[tuple[str, str], list[tuple[date, date]]]:
    """For each provider and model, the first and last days of each time for which its own terms differ."""
    sides: dict[tuple[str, str], tuple[list[Card], list[Card]]] = defaultdict(lambda: ([], []))
    for pair in differing:
        for side, card in enumerate(pair):
            if card and card.own:
                sides[card.provider, card.model][side].append(card)
    stretches = {}
    for name, (old, new) in sides.items():
        starts = (date.min, *boundaries(old + new))
        ends = [*((first, following - DAY) for first, following in pairwise(starts)), (starts[-1], date.max)]
        stretches[name] = [(first, last) for first, last in ends if _terms_on(first, old) != _terms_on(first, new)]
    return stretches


def _terms_on(day: date, cards: list[Card]) -> list[Card]:
    return [replace(card, effective_from=None, effective_to=None) for card in cards if card.holds_on(day)]


def _nearest_today(first: date, last: date) -> date:
    return min(max(datetime.now(UTC).date(), first), last)


def _change(card: Card, old: Card | None, new: Card | None) -> Iterator[CardChange]:
    old_rates, new_rates = flat_rates(old), flat_rates(new)
    rates = [
        RateChange(*rate, old_rates.get(rate), new_rates.get(rate))
        for rate in flat_rates(old, with_implied=False) | flat_rates(new, with_implied=False)
        if old_rates.get(rate) != new_rates.get(rate)
    ]
    if rates:
        yield CardChange(card, "changed" if old and new else "added" if new else "removed", rates)
