"""Gives a call a tariff that many calls share, and that prices their sum as their own tariffs would.

A tariff holds what varies by call: the names that the caller chose, the number of each tool's uses, and the tokens of
side calls. A shared one names the cards that priced the call, and the counts (its extras) are summed beside it.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from decimal import Decimal
from itertools import islice

from msgspec.structs import astuple, replace

from evidence_app.ledger.name_limits import OTHER_MODELS
from pricing_app.core.cost import Priced, price
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BUCKETS, SideCall, Tariff, Tokens, Usage

# No call has a negative count, so a shared tariff with extras is never mistaken for a call's own.
_SUMMED_APART = -1
# Extras stand side by side in the digits of one number, so that Postgres adds them as it does any measure.
_PLACE = 10**18


def shared(usage: Usage, prices: PriceList, edges: Sequence[int]) -> tuple[Tariff, Decimal]:
    """A call's shared tariff and packed extras. All calls that these prices have no rates for share one."""
    own, cost = usage.tariff, price(usage, prices)
    if not isinstance(cost, Priced) or cost.is_reported:
        return Tariff(own.upstream, own.provider, OTHER_MODELS, OTHER_MODELS), Decimal(0)
    card = prices.card_for(own)
    assert card
    calls = tuple(SideCall(_listed_name(own, call.model, prices), call.tokens) for call in own.side_calls)
    # The card's name serves for both unless one of them matters, as a router's or a deployment's does.
    choices = (
        replace(own, model=model, requested_model=requested, side_calls=calls)
        for model, requested in ((card.model, card.model), (card.model, own.requested_model), (own.model, own.model))
    )
    tariff = next((one for one in choices if price(replace(usage, tariff=one), prices) == cost), own)
    side_calls = sorted(tariff.side_calls, key=lambda call: (call.model, call.tokens.prompt))
    counts = [*(uses for _, uses in tariff.fees), *(count for call in side_calls for count in astuple(call.tokens))]
    without_counts = replace(
        tariff,
        fees=tuple((tool, _SUMMED_APART) for tool, _ in tariff.fees),
        side_calls=tuple(
            SideCall(call.model, Tokens(input=band_of(call.tokens.prompt, edges), output=_SUMMED_APART))
            for call in side_calls
        ),
    )
    return without_counts, Decimal(sum(count * _PLACE**place for place, count in enumerate(counts)))


def has_extras_apart(tariff: Tariff) -> bool:
    return _SUMMED_APART in (*(uses for _, uses in tariff.fees), *(call.tokens.output for call in tariff.side_calls))


def with_extras(tariff: Tariff, packed: Decimal) -> Tariff:
    """Puts the sums of its calls' counts back into a shared tariff."""
    counts = _unpacked(int(packed))
    fees = tuple((tool, next(counts)) for tool, _ in tariff.fees)
    side_calls = tuple(SideCall(call.model, Tokens(*islice(counts, len(BUCKETS)))) for call in tariff.side_calls)
    return replace(tariff, fees=fees, side_calls=side_calls)


def band_of(prompt_tokens: int, edges: Sequence[int]) -> int:
    """The highest of the sorted edges that the prompt is longer than, or the first."""
    return edges[max(bisect_left(edges, prompt_tokens) - 1, 0)]


def _unpacked(packed: int) -> Iterator[int]:
    while True:
        packed, count = divmod(packed, _PLACE)
        yield count


def _listed_name(tariff: Tariff, model: str, prices: PriceList) -> str:
    card = prices.card_for(tariff if model == tariff.model else replace(tariff, model=model, requested_model=model))
    return card.model if card else model
