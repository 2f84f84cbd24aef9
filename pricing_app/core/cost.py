"""The one pricing function. Every dollar in the product comes from `price`."""

from decimal import Decimal
from functools import lru_cache
from itertools import compress

from msgspec import Struct
from msgspec.structs import astuple, replace

from pricing_app.core.cards import PER_REQUEST_FEE, Band, Card
from pricing_app.core.money import PER_MILLION, ZERO
from pricing_app.core.price_list import PriceList
from pricing_app.core.proportions import rate_of
from pricing_app.core.usage import (
    BUCKETS,
    CACHED_AUDIO,
    IMAGE_OUTPUT,
    MODEL_ROUTER,
    NO_TOKENS,
    PARTS,
    REGION,
    STANDARD,
    UNITS,
    UNKNOWN,
    UPLIFTS,
    Tariff,
    Tokens,
    Usage,
    period_parts,
)

CACHE_ITEMS = ("cache_read", "cache_write", "cache_write_long", CACHED_AUDIO)
TOKEN_ITEMS = (*BUCKETS, *PARTS)
# A tool's variant costs what the tool does, unless it has a fee of its own.
_VARIANT_OF = {f"web_search_{name}": "web_search" for name in ("preview", "low", "high")} | {
    "container_1g": "container"
}
_GOVERNMENT = "us-gov"


class Charge(Struct, frozen=True, gc=False):
    """One line of a bill: so many tokens of one bucket, or so many calls of one tool."""

    card: Card
    item: str
    count: int
    usd_each: Decimal
    uncached_usd_each: Decimal
    tier: str = ""
    """Why the rate is not the card's usual one, as in "batch, above 200,000 tokens"."""

    @property
    def usd(self) -> Decimal:
        return self.count * self.usd_each

    @property
    def is_of_tokens(self) -> bool:
        return self.item in TOKEN_ITEMS

    @property
    def quoted_for(self) -> int:
        """A rate is quoted for a million tokens, or for one call."""
        return 1_000_000 if self.is_of_tokens else 1

    @property
    def quoted_usd(self) -> Decimal:
        return self.usd_each * self.quoted_for


class Priced(Struct, frozen=True):
    usd: Decimal
    discount_usd: Decimal
    """The cost had the provider cached nothing, less `usd`. Negative when writes outweigh reads."""
    charges: list[Charge]
    unpriced_fees: tuple[str, ...] = ()
    """The tools that were used and have no fee. `usd` leaves them out."""
    is_reported: bool = False
    """No rate applies, so `usd` is the provider's own figure."""


class Unpriced(Struct, frozen=True):
    reason: str


class _NoRateError(Exception):
    pass


def price(
    usage: Usage,
    prices: PriceList,
    *,
    requests: int = 1,
    prompt_tokens: int | None = None,
    extras_are_sums: bool = False,
) -> Priced | Unpriced:
    """Prices one request, or the sums of `requests` that share a tariff and the band of `prompt_tokens`.

    For several requests `reported_usd` is a sum too, so either all of them have one or none has. The tariff's fees
    and side calls count once for each request, or once in all if `extras_are_sums` is set.
    """
    prices = prices.for_tariff(usage.tariff)
    reported_usd = None if prices.has_first_rules else usage.reported_usd
    prompt_tokens = usage.prompt_tokens if prompt_tokens is None else prompt_tokens
    try:
        cost = _at_rates(usage, prices, requests, prompt_tokens, times=1 if extras_are_sums else requests)
    except _NoRateError as missing:
        return Unpriced(str(missing)) if reported_usd is None else _reported(reported_usd)
    # The reported cost includes the fee that we cannot price. An own rate still wins: it is what the operator pays.
    if cost.unpriced_fees and reported_usd is not None and not any(charge.card.own for charge in cost.charges):
        return _reported(reported_usd)
    return cost


def _reported(usd: Decimal) -> Priced:
    return Priced(usd, ZERO, [], is_reported=True)


def _at_rates(usage: Usage, prices: PriceList, requests: int, prompt_tokens: int, *, times: int) -> Priced:
    tariff, tokens = usage.tariff, usage.tokens
    if tariff.fees and tokens == NO_TOKENS and any(item in UNITS for item, _ in tariff.fees):
        return _by_units(tariff, prices, times)
    rates = _rates(prices, tariff, tariff.model)
    card, router = rates.card, rates.router
    further: list[Charge] = []
    for call in tariff.side_calls:
        mean_prompt_tokens = call.tokens.prompt * times // max(requests, 1)
        further += _rates(prices, tariff, call.model).charges(call.tokens * times, mean_prompt_tokens, {})
        tokens += call.tokens * -times
    if fee := card.usd_per_call.get(PER_REQUEST_FEE):
        further.append(Charge(card, PER_REQUEST_FEE, requests, fee, fee))
    if not router and MODEL_ROUTER in tariff.modifiers and not card.own:
        raise _NoRateError(f"no price for {tariff.provider}/model-router")
    if router and tokens.prompt:
        fee = router.tiers[STANDARD][0].usd_per_mtok["input"] * PER_MILLION
        further.append(Charge(router, "input", tokens.prompt, fee, fee))
    unpriced_fees, parts = [], {}
    for tool, calls in tariff.fees:
        if tool in PARTS:
            parts[tool] = calls * times
        elif found := _fee(prices, tariff, tool):
            holder, fee = found
            further.append(Charge(holder, tool, calls * times, fee, fee))
        elif prices.has_first_rules:
            raise _NoRateError(f"no {tool} fee for {card.provider}/{card.model}")
        else:
            unpriced_fees.append(tool)
    charges = rates.charges(tokens, prompt_tokens, parts) + further
    usd = uncached = ZERO
    for charge in charges:
        usd += charge.count * charge.usd_each
        uncached += charge.count * charge.uncached_usd_each
    return Priced(usd, uncached - usd, charges, tuple(unpriced_fees))


def _by_units(tariff: Tariff, prices: PriceList, times: int) -> Priced:
    """Prices a call that has no tokens. The model's own `per_call` rate is its price for one unit."""
    card, charges = _card(prices, tariff, tariff.model), []
    for unit, count in tariff.fees:
        fee = card.usd_per_call.get(PER_REQUEST_FEE) if card.own and unit in UNITS else None
        if (fee := card.usd_per_call.get(unit) if fee is None else fee) is None:
            raise _NoRateError(f"no {unit} rate for {card.provider}/{card.model}")
        for modifier in tariff.modifiers:
            fee *= _multiplier(card, modifier)
        charges.append(Charge(card, unit, count * times, fee, fee))
    return Priced(sum((charge.usd for charge in charges), ZERO), ZERO, charges)


def _card(prices: PriceList, tariff: Tariff, model: str) -> Card:
    if card := prices.card_for(tariff, "" if model == tariff.model else model):
        return card
    reason = f"no price for {tariff.provider}/{model}"
    if not prices.knows(tariff.provider):
        reason += f", and the list has no provider '{tariff.provider}'. Is the upstream's provider set?"
    raise _NoRateError(reason)


class _Rates:
    """What one token of each bucket costs for a model, under a tariff's period, tier and modifiers."""

    def __init__(self, prices: PriceList, tariff: Tariff, model: str) -> None:
        self.card = card = _card(prices, tariff, model)
        self._tier = tariff.tier
        is_routed = MODEL_ROUTER in tariff.modifiers
        self.router = prices.router_card(tariff.upstream, tariff.provider, tariff.requested_model, is_routed=is_routed)
        periods, period = {one.name: one.tiers for one in card.periods}, period_parts(tariff.period)[0]
        tiers = periods.get(period, card.tiers)
        if not (bands := tiers.get(tariff.tier)):
            raise _NoRateError(f"no {tariff.tier} rate for {card.provider}/{card.model}")
        self._scale = PER_MILLION
        for modifier in tariff.modifiers:
            self._scale *= _multiplier(card, modifier)
        period = period if period in periods else ""
        self._bands = [(band, _per_token(band, self._scale), _tier_label(tariff, band, period)) for band in bands]

    def charges(self, tokens: Tokens, prompt_tokens: int, parts: dict[str, int]) -> list[Charge]:
        card, chosen = self.card, self._bands[0]
        for option in self._bands:
            if prompt_tokens > option[0].above_tokens:
                chosen = option
        band, rates, label = chosen
        if not rates:
            tier = "" if self._tier == STANDARD else f"{self._tier} "
            raise _NoRateError(f"no {tier}rate for {card.provider}/{card.model} above {band.above_tokens:,} tokens")
        apart = []
        for part, count in parts.items():
            if charge := self._charge_for_part(band, part, count, label):
                tokens = replace(tokens, **{PARTS[part]: getattr(tokens, PARTS[part]) - count})
                apart.append(charge)
        used = compress(rates, astuple(tokens))
        return [
            Charge(card, bucket, getattr(tokens, bucket), each, plain, label) for bucket, each, plain in used
        ] + apart

    def _charge_for_part(self, band: Band, part: str, count: int, label: str) -> Charge | None:
        """None where the part costs what the rest of its bucket does."""
        if (rate := band.usd_per_mtok.get(part)) is None:
            if part == IMAGE_OUTPUT and not self.card.own:  # Every list prices it at many times the rate of text.
                raise _NoRateError(f"no {part} rate for {self.card.provider}/{self.card.model}")
            return None
        uncached = rate_of(band.usd_per_mtok, "audio_input") if part == CACHED_AUDIO else rate
        return Charge(self.card, part, count, rate * self._scale, uncached * self._scale, label)


_rates = lru_cache(maxsize=1024)(_Rates)


def _tier_label(tariff: Tariff, band: Band, period: str) -> str:
    terms = [
        "" if tariff.tier == STANDARD else tariff.tier,
        f"above {band.above_tokens:,} tokens" * bool(band.above_tokens),
    ]
    return ", ".join(filter(None, (*terms, period, *tariff.modifiers)))


def _per_token(band: Band, scale: Decimal) -> list[tuple[str, Decimal, Decimal]]:
    """Lists each bucket with its rate and its uncached rate. Empty if the band lacks an input or an output rate."""
    listed = band.usd_per_mtok
    if "input" not in listed or "output" not in listed:
        return []
    each = {bucket: rate_of(listed, bucket) * scale for bucket in BUCKETS}
    return [(bucket, each[bucket], each["input" if bucket in CACHE_ITEMS else bucket]) for bucket in BUCKETS]


def _multiplier(card: Card, modifier: str) -> Decimal:
    if modifier.startswith(UNKNOWN):
        field = modifier.removeprefix(UNKNOWN)
        raise _NoRateError(f"the usage of {card.provider}/{card.model} has a count that is not understood: {field}")
    if modifier == MODEL_ROUTER:  # Its fee is a charge of its own.
        return Decimal(1)
    if modifier in card.multipliers:
        return card.multipliers[modifier]
    if modifier.startswith(REGION):
        # The region was used to find the card. The general card can stand in for it, except in a government cloud.
        is_in_rates = card.own or _GOVERNMENT not in modifier or _GOVERNMENT in card.model
    else:
        is_in_rates = card.own and modifier in UPLIFTS
    if not is_in_rates:
        raise _NoRateError(f"no '{modifier}' rate for {card.provider}/{card.model}")
    return Decimal(1)


@lru_cache(maxsize=1024)
def _fee(prices: PriceList, tariff: Tariff, tool: str) -> tuple[Card, Decimal] | None:
    """Finds a tool's fee and the card that has it: the own card for the tool, the model's, or the listed tool's."""
    upstream, provider, card = tariff.upstream, tariff.provider, _rates(prices, tariff, tariff.model).card
    places: list[tuple[Card | None, str]]
    if prices.has_first_rules:
        tool_card = prices.find(upstream, provider, tool)
        places = [(tool_card, PER_REQUEST_FEE) if tool_card else (card, tool)]
    else:
        tools = (tool, _VARIANT_OF.get(tool, tool))
        places = [(prices.own(upstream, provider, name), PER_REQUEST_FEE) for name in tools]
        for name in tools:
            places += [
                (card, name),
                (prices.discounted(upstream, provider, prices.listed(provider, name)), PER_REQUEST_FEE),
            ]
    for holder, item in places:
        if holder and item in holder.usd_per_call:
            return holder, holder.usd_per_call[item]
    return None
