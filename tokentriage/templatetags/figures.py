"""How amounts are written on a page."""

from datetime import tzinfo
from decimal import Decimal
from functools import cache, lru_cache
from typing import Any
from zoneinfo import available_timezones

from django import template
from django.template.defaultfilters import pluralize
from django.utils.html import format_html_join

from evidence_app.statements import wording
from pricing_app.core import money
from pricing_app.core.cards import Card

_known_zones = cache(available_timezones)
register = template.Library()


@register.filter
def usd(amount: Decimal | int | None) -> str:
    return "unpriced" if amount is None else money.display(amount)


@register.filter
def signed_usd(amount: Decimal | int) -> str:
    return f"+{money.display(amount)}" if amount > 0 else money.display(amount)


@register.filter
def exact_usd(amount: Decimal | int | None) -> str:
    """Writes every digit, for a reader who is checking."""
    if amount is None:
        return "unpriced"
    whole, _, fraction = money.digits(abs(Decimal(amount))).partition(".")
    return f"{'−' if amount < 0 else ''}${int(whole):,}.{fraction:0<2}"


@register.filter
def rate(value: Decimal | int | None, unit: str) -> str:
    if value is None:
        return "none"
    if unit == "multiplier":
        return f"×{money.digits(Decimal(value))}"
    return f"{exact_usd(value)} a call" if unit == "usd_per_call" else exact_usd(value)


@register.filter
def terms(card: Card) -> str:
    """What sets a card apart from the list's, as in "10% off list, from 2027-01-01"."""
    kind = "own rate" if card.own else ""
    if card.discount_percent is not None:
        kind = f"{money.digits(card.discount_percent)}% off list"
    days = (f"{word} {day}" for word, day in (("from", card.effective_from), ("until", card.effective_to)) if day)
    return ", ".join(filter(None, (kind, *days)))


@register.filter
def percent(share: float | None, places: int = 1) -> str:
    return "–" if share is None else f"{share:.{places}%}"


@register.filter
def duration(milliseconds: float) -> str:
    for unit, size in (("days", 86_400_000), ("hours", 3_600_000), ("min", 60_000), ("s", 1000)):
        if milliseconds >= 2 * size:
            return f"{milliseconds / size:,.1f} {unit}"
    return f"{milliseconds:,.0f} ms"


@register.filter
def lifetime(seconds: int) -> str:
    """Writes a duration in the largest unit that divides it."""
    units = (("day", 86_400), ("hour", 3600), ("minute", 60), ("second", 1))
    unit, count = next((unit, seconds // size) for unit, size in units if seconds % size == 0)
    return f"{count:,} {unit}{pluralize(count)}"


@register.filter
def words(name: str) -> str:
    return name.replace("_", " ")


@register.filter
def exclusions(figure: Any) -> list[str]:
    return list(wording.exclusions_of(figure if isinstance(figure, dict) else figure.as_json()))


@register.filter
def caveats(figure: Any) -> list[str]:
    return wording.caveats_of(figure if isinstance(figure, dict) else money.as_read(figure.as_json()))


@register.filter
def estimate(figure: Any) -> str:
    return wording.estimate_of(money.as_read(figure.as_json()))


register.filter(wording.coverage)


@register.simple_tag
@lru_cache(maxsize=32)
def zone_options(zone: tzinfo) -> str:
    chosen = str(zone)
    places = {name for name in _known_zones() if "/" in name and not name.startswith(("Etc/", "System"))}
    names = ["UTC", *sorted((places | {chosen}) - {"UTC"})]
    options = ((" selected" if name == chosen else "", name) for name in names)
    return format_html_join("", "<option{}>{}</option>", options)
