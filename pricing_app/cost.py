"""The one pricing function. Every dollar in the product comes from `price`."""

from decimal import Decimal
from typing import NamedTuple

from msgspec import Struct
from msgspec.structs import astuple

from pricing_app.cards import Card, PriceList
from pricing_app.money import PER_MILLION, ZERO
from pricing_app.usage import BUCKETS, STANDARD, Tariff, Tokens, Usage

CACHE_BUCKETS = ("cache_read", "cache_write", "cache_write_long")
PER_REQUEST_FEE = "request"
# Reasoning and audio output are output; every other bucket is input.
_FALLBACK = {bucket: "output" if bucket in ("output", "reasoning", "audio_output") else "input" for bucket in BUCKETS}


class Charge(NamedTuple):
    """One line of a bill: so many tokens of one bucket, or so many calls of one tool."""

    card: Card
    item: str
    count: int  # type: ignore[assignment]
    usd_each: Decimal
    uncached_usd_each: Decimal


class Priced(Struct, frozen=True):
    usd: Decimal
    discount_usd: Decimal
    """The cost had the provider cached nothing, less `usd`. Negative when writes outweigh reads."""
    charges: list[Charge]


class Unpriced(Struct, frozen=True):
    reason: str


class _NoRateError(Exception):
    pass


def price(usage: Usage, prices: PriceList, *, requests: int = 1, prompt_tokens: int | None = None) -> Priced | Unpriced:
    """Price one request, or the token sums of `requests` that share a tariff and the band of `prompt_tokens`."""
    try:
        charges = _charges(usage, prices, requests, usage.prompt_tokens if prompt_tokens is None else prompt_tokens)
    except _NoRateError as missing:
        return Unpriced(str(missing))
    usd = uncached = ZERO
    for charge in charges:
        usd += charge.count * charge.usd_each
        uncached += charge.count * charge.uncached_usd_each
    return Priced(usd, uncached - usd, charges)


def _charges(usage: Usage, prices: PriceList, requests: int, prompt_tokens: int) -> list[Charge]:
    tariff, tokens = usage.tariff, usage.tokens
    card = _found(prices.card_for(tariff), tariff, tariff.model)
    further: list[Charge] = []
    for call in tariff.side_calls:
        side_card = card if call.model == tariff.model else prices.find(tariff.upstream, tariff.provider, call.model)
        side_card = _found(side_card, tariff, call.model)
        further += _token_charges(side_card, tariff, call.tokens * requests, call.tokens.prompt)
        tokens += call.tokens * -requests
    if fee := card.usd_per_call.get(PER_REQUEST_FEE):
        further.append(Charge(card, PER_REQUEST_FEE, requests, fee, fee))
    for tool, calls in tariff.fees:
        further.append(_fee_charge(card, tariff, prices, tool, calls * requests))
    return _token_charges(card, tariff, tokens, prompt_tokens) + further


def _found(card: Card | None, tariff: Tariff, model: str) -> Card:
    if card is None:
        raise _NoRateError(f"no price for {tariff.provider}/{model}")
    return card


def _token_charges(card: Card, tariff: Tariff, tokens: Tokens, prompt_tokens: int) -> list[Charge]:
    rates = _rates(card, tariff, prompt_tokens)
    scale = PER_MILLION
    for modifier in tariff.modifiers:
        scale *= _multiplier(card, modifier)
    charges = []
    for bucket, count in zip(BUCKETS, astuple(tokens), strict=True):
        if count:
            each = rates.get(bucket, rates[_FALLBACK[bucket]]) * scale
            charges.append(
                Charge(card, bucket, count, each, rates["input"] * scale if bucket in CACHE_BUCKETS else each)
            )
    return charges


def _rates(card: Card, tariff: Tariff, prompt_tokens: int) -> dict[str, Decimal]:
    tiers = card.tiers
    for period in card.periods:
        if period.name == tariff.period:
            tiers = period.tiers
    bands = tiers.get(tariff.tier)
    if not bands:
        raise _NoRateError(f"no {tariff.tier} rate for {card.provider}/{card.model}")
    chosen = bands[0]
    for band in bands:
        if prompt_tokens > band.above_tokens:
            chosen = band
    if "input" not in chosen.usd_per_mtok or "output" not in chosen.usd_per_mtok:
        tier = "" if tariff.tier == STANDARD else f"{tariff.tier} "
        raise _NoRateError(f"no {tier}rate for {card.provider}/{card.model} above {chosen.above_tokens:,} tokens")
    return chosen.usd_per_mtok


def _multiplier(card: Card, modifier: str) -> Decimal:
    if modifier not in card.multipliers:
        raise _NoRateError(f"no '{modifier}' rate for {card.provider}/{card.model}")
    return card.multipliers[modifier]


def _fee_charge(card: Card, tariff: Tariff, prices: PriceList, tool: str, calls: int) -> Charge:
    """A tool's fee is on a card of the tool's own name, or else on the model's."""
    tool_card = prices.find(tariff.upstream, tariff.provider, tool)
    holder, item = (tool_card, PER_REQUEST_FEE) if tool_card else (card, tool)
    if (fee := holder.usd_per_call.get(item)) is None:
        raise _NoRateError(f"no {tool} fee for {card.provider}/{card.model}")
    return Charge(holder, tool, calls, fee, fee)
