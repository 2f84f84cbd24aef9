"""Finds rates that are probably in the wrong unit or column."""

from collections.abc import Iterator
from decimal import Decimal

from pricing_app.cards import Card
from pricing_app.money import digits

# In the bundled list, input rates run from $0.001 to $150 a million tokens, and output rates up to $600.
_LEAST, _MOST = Decimal("0.0005"), Decimal(2000)


def doubts(card: Card) -> Iterator[str]:
    name = f"{card.provider}/{card.model}"
    for rates in (band.usd_per_mtok for bands in card.tiers.values() for band in bands):
        for bucket, rate in rates.items():
            said = f"{name}: {bucket} would cost ${digits(rate)} a million tokens."
            if 0 < rate < _LEAST and (card.own or bucket in ("input", "output")):
                yield f"{said} Is that a price per token?"
            elif rate > _MOST:
                yield f"{said} Is a price per million tokens written as one per token?"
            elif card.own and bucket == "cache_read" and rate > rates["input"]:
                yield f"{said} That is more than uncached input. Are columns swapped?"
            elif card.own and bucket == "cache_write" and rate > 10 * rates["input"]:
                yield f"{said} That is over ten times its input. Has a decimal comma shifted the columns?"
