"""Works out the rates that an operator left blank, from the proportions of the list's."""

from decimal import Context, Decimal

from pricing_app.core.money import digits
from pricing_app.core.usage import BUCKETS, PARTS, billed_as

Rates = dict[str, Decimal]

# A rate is written whole into statements, which are checked from it. Twelve digits also survive a spreadsheet.
_RATE_DIGITS = Context(prec=12)


def rate_of(rates: Rates, bucket: str) -> Decimal:
    return rates.get(bucket, rates[billed_as(bucket)])


def in_proportion(own: Rates, reference: Rates, listed: Rates) -> Rates:
    """Scales the `listed` rates for an operator who pays `own` where the list says `reference`."""
    if not {"input", "output"} <= listed.keys() & reference.keys():
        return {}
    rates = {}
    for bucket in BUCKETS:
        given = _nearest_given(bucket, own)
        rates[bucket] = scaled(rate_of(listed, bucket), own[given], rate_of(reference, given))
    for part in PARTS.keys() & listed.keys():
        given = _nearest_given(PARTS[part], own)
        rates[part] = scaled(listed[part], own[given], rate_of(reference, given))
    return rates


def without_a_list(own: Rates) -> Rates:
    return {bucket: own[_nearest_given(bucket, own)] for bucket in BUCKETS}


def scaled(rate: Decimal, own: Decimal, reference: Decimal) -> Decimal:
    """Multiplies the rate by `own / reference`. A reference of zero gives no ratio, so the rate is kept."""
    if rate == reference:
        return own
    return Decimal(digits(_RATE_DIGITS.divide(rate * own, reference))) if reference else rate


def _nearest_given(bucket: str, own: Rates) -> str:
    nearer = (bucket, "cache_write") if bucket == "cache_write_long" else (bucket,)
    return next((name for name in nearer if name in own), billed_as(bucket))
