"""A rate card holds one model's prices, or a contract's terms."""

from collections.abc import Iterable
from datetime import date, datetime
from decimal import Decimal
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pricing_app.core.money import digits
from pricing_app.core.proportions import Rates, in_proportion, scaled, without_a_list
from pricing_app.core.usage import STANDARD

PER_REQUEST_FEE = "request"
# Versions of the pricing rules. A snapshot keeps its version, so that its rows always price the same. In version 1 an
# own rate replaces the whole card, any reply can be priced as the requested model, and a reported cost is ignored.
FIRST_RULES, RULES = 1, 2


class Band(Struct, frozen=True, omit_defaults=True):
    """The rates for the whole of a request whose prompt is longer than `above_tokens`."""

    usd_per_mtok: dict[str, Decimal]
    above_tokens: int = 0


Tiers = dict[str, tuple[Band, ...]]


class TimeWindow(Struct, frozen=True, omit_defaults=True):
    """Minutes of the UTC day, which may wrap past midnight, on the given ISO weekdays or on all."""

    start_minute: int
    end_minute: int
    weekdays: tuple[int, ...] = ()
    weekday_zone: str = "UTC"

    def applies_at(self, moment: datetime) -> bool:
        if self.weekdays and moment.astimezone(ZoneInfo(self.weekday_zone)).isoweekday() not in self.weekdays:
            return False
        minute = moment.hour * 60 + moment.minute
        if self.start_minute < self.end_minute:
            return self.start_minute <= minute < self.end_minute
        return minute >= self.start_minute or minute < self.end_minute


class Period(Struct, frozen=True, omit_defaults=True):
    """Other rates that hold in off-peak windows, or from an announced date."""

    name: str
    tiers: Tiers
    windows: tuple[TimeWindow, ...] = ()
    starts: datetime | None = None

    def applies_at(self, moment: datetime) -> bool:
        return moment >= self.starts if self.starts else any(window.applies_at(moment) for window in self.windows)


class Card(Struct, frozen=True, omit_defaults=True):
    provider: str
    model: str
    tiers: Tiers
    usd_per_call: dict[str, Decimal] = {}
    multipliers: dict[str, Decimal] = {}
    periods: tuple[Period, ...] = ()
    max_input_tokens: int | None = None
    max_output_tokens: int | None = None
    prompt_cache_min_tokens: int | None = None
    own: bool = False
    """The operator's own rate, not a list price."""
    carried_from: str = ""
    """The last snapshot whose source still listed the model."""
    discount_percent: Decimal | None = None
    """An own card with this has no rates, and its `model` is a pattern. A listed card has had it taken off."""
    effective_from: date | None = None
    effective_to: date | None = None
    """The last UTC day on which it holds."""

    @property
    def key(self) -> str:
        key = card_key(self.own, self.provider, self.model)
        return f"{key}\t{self.effective_from}" if self.effective_from else key

    @property
    def days(self) -> tuple[date, date]:
        """Its first day and its last."""
        return self.effective_from or date.min, self.effective_to or date.max

    def holds_on(self, day: date) -> bool:
        return self.days[0] <= day <= self.days[1]

    def discounted(self, percent: Decimal) -> "Card":
        """This listed card with every rate and fee reduced."""

        def reduced(rates: Rates) -> Rates:
            return {item: Decimal(digits(rate * (100 - percent) / 100)) for item, rate in rates.items()}

        def each_band(tiers: Tiers) -> Tiers:
            return {
                tier: tuple(Band(reduced(band.usd_per_mtok), band.above_tokens) for band in bands)
                for tier, bands in tiers.items()
            }

        periods = tuple(replace(period, tiers=each_band(period.tiers)) for period in self.periods)
        fees = reduced(self.usd_per_call)
        return replace(self, tiers=each_band(self.tiers), usd_per_call=fees, periods=periods, discount_percent=percent)

    def thresholds(self) -> set[int]:
        every_tiers = [self.tiers, *(period.tiers for period in self.periods)]
        return {band.above_tokens for tiers in every_tiers for bands in tiers.values() for band in bands}

    def following(self, listed: "Card | None") -> "Card":
        """Returns this own card with its blank rates filled in, in proportion to those of the listed card."""
        own = {tier: bands[0].usd_per_mtok for tier, bands in self.tiers.items()}
        if not (listed and listed.tiers):
            return replace(self, tiers={tier: (Band(without_a_list(rates)),) for tier, rates in own.items()})
        card = replace(listed, provider=self.provider, model=self.model, own=True, carried_from="")
        fees = dict(listed.usd_per_call)
        if own:
            # Off-peak is a discount on the operator's rate. A change of list price leaves that rate as it was typed.
            periods = tuple(
                replace(period, tiers=_own_tiers(own, period.tiers if period.starts else listed.tiers, period.tiers))
                for period in listed.periods
            )
            card = replace(card, tiers=_own_tiers(own, listed.tiers, listed.tiers), periods=periods)
            if fee := fees.get(PER_REQUEST_FEE):
                output = listed.tiers[STANDARD][0].usd_per_mtok["output"]
                fees[PER_REQUEST_FEE] = scaled(fee, own[STANDARD]["output"], output)
        return replace(card, usd_per_call=fees | self.usd_per_call)


def _own_tiers(own: dict[str, dict[str, Decimal]], reference: Tiers, listed: Tiers) -> Tiers:
    """Scales the listed tiers to the own rates. Where either lacks a tier, its standard tier is used."""
    tiers = {}
    for tier in listed.keys() | own.keys() if listed else ():
        is_listed = tier in listed and {"input", "output"} <= listed[tier][0].usd_per_mtok.keys()
        if is_listed or tier in own:
            first = reference[tier if is_listed and tier in own and tier in reference else STANDARD][0].usd_per_mtok
            tiers[tier] = tuple(
                Band(in_proportion(own.get(tier, own[STANDARD]), first, band.usd_per_mtok), band.above_tokens)
                for band in listed[tier if is_listed else STANDARD]
            )
    return tiers


def card_key(own: bool, provider: str, model: str) -> str:
    # People type their own rates, so letter case does not matter there.
    return f"own:{provider}/{model}".lower() if own else f"list:{provider}/{model}"


def write_cards(cards: Iterable[Card]) -> bytes:
    """Encodes a snapshot for storage: a JSON object with one card a line, in a fixed order."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    lines = sorted(encode(card.key) + b":" + encode(card) for card in cards)
    return b"{\n" + b",\n".join(lines) + b"\n}\n"
