"""How two snapshots' rates differ, and a card's rates as a flat table."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import UTC, date, datetime
from decimal import Decimal

from msgspec.structs import replace

from pricing_app.core.cards import Card
from pricing_app.core.contracts import DAY, boundaries
from pricing_app.core.names import undated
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
    differing, today = list(after.differing_from(before)), datetime.now(UTC).date()
    dated: dict[str, list[Card]] = defaultdict(list)
    for card in (*before.contracts, *after.contracts):
        dated[card.model if card.discount_percent is None else "*"].append(card)
    for owner, model in dict.fromkeys(_reached(differing, after, providers)):
        provider, fixed = providers.get(owner, owner), [*dated[model.lower()], *dated[undated(model).lower()]]
        starts: list[tuple[date, Card | None, Card | None]] = []
        for day in (date.min, *boundaries(dated["*"] + fixed)):
            old, new = (one.on(day).find(owner, provider, model) for one in (before, after))
            if not starts or starts[-1][1:] != (old, new):
                starts.append((day, old, new))
        for (first, old, new), last in zip(starts, [*(day - DAY for day, _, _ in starts[1:]), None], strict=True):
            if shown := new or old:
                days = {"effective_from": first if first > date.min else None, "effective_to": last}
                yield from _change(replace(shown, provider=owner, model=model, **days), old, new)
    for old, new in differing:
        if (shown := new or old) and not shown.own:
            old, new = (
                one.on(today).discounted("", shown.provider, card) for one, card in ((before, old), (after, new))
            )
            yield from _change(new or shown, old, new)


def dropped_terms(before: PriceList, after: PriceList) -> list[str]:
    """The models and patterns for which only `before` has own rates or a discount."""
    old, new = (
        {key.partition("\t")[0] for key in one.encoded_cards if key.startswith("own:")} for one in (before, after)
    )
    return sorted(key.removeprefix("own:") for key in old - new)


def _reached(
    differing: list[tuple[Card | None, Card | None]], prices: PriceList, providers: Mapping[str, str]
) -> Iterator[tuple[str, str]]:
    """The owner and the model of each price that the own cards could change."""
    for old, new in differing:
        if (card := new or old) and card.own:
            models = prices.models_matching(providers.get(card.provider, card.provider), card.model)
            yield from ((card.provider, model) for model in models)
            if card.discount_percent is None and card.model not in map(str.lower, models):
                yield card.provider, card.model


def _change(card: Card, old: Card | None, new: Card | None) -> Iterator[CardChange]:
    old_rates, new_rates = flat_rates(old), flat_rates(new)
    rates = [
        RateChange(*rate, old_rates.get(rate), new_rates.get(rate))
        for rate in flat_rates(old, with_implied=False) | flat_rates(new, with_implied=False)
        if old_rates.get(rate) != new_rates.get(rate)
    ]
    if rates:
        yield CardChange(card, "changed" if old and new else "added" if new else "removed", rates)
