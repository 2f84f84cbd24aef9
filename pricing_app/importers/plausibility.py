"""Finds rates that are probably in the wrong unit or column, or under a misspelt name."""

import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from decimal import Decimal
from difflib import get_close_matches
from functools import lru_cache

from pricing_app.core.cards import Card
from pricing_app.core.money import ZERO, digits
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BATCH, STANDARD

# In the bundled list, input rates run from $0.001 to $150 a million tokens, and output rates up to $600.
MIN_RATE, MAX_RATE = Decimal("0.0005"), Decimal(2000)
MIN_UNLISTED_INPUT_RATE = Decimal("0.01")
MIN_SHARE_OF_LIST = Decimal("0.02")
MAX_USUAL_DISCOUNT = 70
MIN_NAME_SIMILARITY = 0.85
_TIERS = (STANDARD, BATCH, "flex", "priority", "scale", "ultrafast", "balanced")


@dataclass(frozen=True)
class KnownNames:
    """The names in use in this installation, which are not typos even if no price list has them."""

    providers: Mapping[str, str] = field(default_factory=dict)
    """Each upstream's provider, with both names in lower case."""
    was_called: Callable[[str], bool] = lambda model: False


def doubts(card: Card, prices: PriceList, known: KnownNames) -> Iterator[str]:
    found = list(_about_size(card))
    if card.own:
        provider = known.providers.get(card.provider, card.provider)
        listed = prices.listed(provider, (prices.models_matching(provider, card.model) or [card.model])[0])
        found = found or list(_about_unit(card, listed))
        found += _about_provider_and_tiers(card, prices, known)
        typo = "" if listed else _about_model(card.model, provider, prices)
        if card.discount_percent is not None:
            found += _about_discount(card.discount_percent, typo, is_listed=bool(listed))
        elif typo and not known.was_called(card.model):
            found.append(typo)
    return (f"{card.provider}/{card.model}: {doubt}" for doubt in found)


def _about_discount(percent: Decimal, typo: str, *, is_listed: bool) -> Iterator[str]:
    if not is_listed:
        yield typo or "no listed model of this provider has such a name, so the discount would apply to nothing."
    if percent > MAX_USUAL_DISCOUNT:
        yield f"the discount would be {percent}%. Is that the share that you pay?"


def _about_size(card: Card) -> Iterator[str]:
    for rates in (band.usd_per_mtok for bands in card.tiers.values() for band in bands):
        for bucket, rate in rates.items():
            problem = f"{bucket} would cost ${digits(rate)} a million tokens."
            if 0 < rate < MIN_RATE and (card.own or bucket in ("input", "output")):
                yield f"{problem} Is that a price per token{', or per 1,000 tokens' if card.own else ''}?"
            elif rate > MAX_RATE:
                yield f"{problem} Is a price per million tokens written as one per token?"
            elif card.own and bucket == "cache_read" and rate > rates["input"]:
                yield f"{problem} That is more than uncached input. Are columns swapped?"
            elif card.own and bucket == "cache_write" and rate > 10 * rates["input"]:
                yield f"{problem} That is over ten times its input. Has a decimal comma shifted the columns?"


def _about_unit(card: Card, listed: Card | None) -> Iterator[str]:
    reference = listed.tiers[STANDARD][0].usd_per_mtok if listed and listed.tiers else {}
    for (band,) in card.tiers.values():
        for bucket, rate in band.usd_per_mtok.items():
            if bucket in reference:
                minimum = reference[bucket] * MIN_SHARE_OF_LIST
                beside = f", against ${digits(reference[bucket])} at list"
            else:
                minimum, beside = MIN_UNLISTED_INPUT_RATE if bucket == "input" else ZERO, ""
            if 0 < rate < minimum:
                yield f"{bucket} would cost ${digits(rate)} a million tokens{beside}. Is that a price per 1,000 tokens?"
                break


def _about_provider_and_tiers(card: Card, prices: PriceList, known: KnownNames) -> Iterator[str]:
    providers = {*known.providers, *known.providers.values(), *prices.providers}
    if card.provider not in providers and (meant := _closest(card.provider, _by_letters(providers))):
        yield f"no upstream or provider has this name. Did you mean '{meant}'?"
    for tier in card.tiers:
        if tier not in _TIERS:
            yield f"the tier '{tier}' is not one of {', '.join(_TIERS)}."


def _about_model(model: str, provider: str, prices: PriceList) -> str:
    names, bare = _models_by_letters(prices, provider), model.rpartition("/")[2]
    if meant := _closest(model, names) or (bare != model and _closest(bare, names)):
        return f"no list has this model, and no call has named it. Did you mean '{meant}'?"
    if odd := re.search(r"[^!-~]", model):
        return f"the name holds the character {odd[0]!a}, and no call has named it."
    return ""


@lru_cache(maxsize=64)
def _models_by_letters(prices: PriceList, provider: str) -> dict[str, str]:
    return _by_letters(prices.models_of(provider))


def _by_letters(names: Iterable[str]) -> dict[str, str]:
    return {_letters(name): name for name in sorted(names)}


def _closest(name: str, by_letters: dict[str, str]) -> str | None:
    """Finds the most similar name, ignoring punctuation and spaces, which people most often get wrong."""
    found = get_close_matches(_letters(name), by_letters, 1, MIN_NAME_SIMILARITY)
    return by_letters[found[0]] if found else None


def _letters(name: str) -> str:
    return re.sub("[^a-z0-9]", "", name.lower())
