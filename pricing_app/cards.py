"""A rate card holds one model's prices; a price list holds the cards of one snapshot."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pricing_app.usage import Tariff, Usage


class Band(Struct, frozen=True, omit_defaults=True):
    """The rates for the whole of a request whose prompt is longer than `above_tokens`."""

    usd_per_mtok: dict[str, Decimal]
    above_tokens: int = 0


Tiers = dict[str, tuple[Band, ...]]


class Window(Struct, frozen=True, omit_defaults=True):
    """Minutes of the UTC day, which may wrap past midnight, on the given ISO weekdays or on all."""

    start_minute: int
    end_minute: int
    weekdays: tuple[int, ...] = ()
    weekday_zone: str = "UTC"

    def holds(self, moment: datetime) -> bool:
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
    windows: tuple[Window, ...] = ()
    starts: datetime | None = None

    def holds(self, moment: datetime) -> bool:
        return moment >= self.starts if self.starts else any(window.holds(moment) for window in self.windows)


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

    @property
    def key(self) -> str:
        return _key(self.own, self.provider, self.model)

    def thresholds(self) -> set[int]:
        every_tiers = [self.tiers, *(period.tiers for period in self.periods)]
        return {band.above_tokens for tiers in every_tiers for bands in tiers.values() for band in bands}


_decode_card = msgspec.json.Decoder(Card).decode


def _key(own: bool, provider: str, model: str) -> str:
    # People type their own rates, so letter case does not matter there.
    return f"own:{provider}/{model}".lower() if own else f"list:{provider}/{model}"


def write_cards(cards: Iterable[Card]) -> bytes:
    """The stored form of a snapshot: a JSON object with one card a line, in a fixed order."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    lines = sorted(encode(card.key) + b":" + encode(card) for card in cards)
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


class PriceList:
    """Cards are decoded when first asked for: a worker meets a handful of the thousands."""

    def __init__(self, name: str, stored: bytes, snapshot_id: int = 0) -> None:
        self.name = name
        self.snapshot_id = snapshot_id
        self._stored = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        self.find = lru_cache(maxsize=4096)(self._find)

    def __iter__(self) -> Iterator[Card]:
        return map(_decode_card, self._stored.values())

    @cached_property
    def thresholds(self) -> set[int]:
        return {threshold for card in self for threshold in card.thresholds()}

    def search(self, text: str) -> Iterator[Card]:
        """The cards whose provider or model holds the text, own rates first."""
        keys = sorted((key for key in self._stored if text.lower() in key.lower()), key=lambda key: key[0] != "o")
        return (_decode_card(self._stored[key]) for key in keys)

    def differing_from(self, other: "PriceList") -> Iterator[tuple[Card | None, Card | None]]:
        """Pairs of the other's card and this one's."""
        for key in sorted(self._stored.keys() | other._stored.keys()):
            old, new = other._stored.get(key), self._stored.get(key)
            if old != new:
                yield _decode_card(old) if old else None, _decode_card(new) if new else None

    def _find(self, upstream: str, provider: str, *models: str) -> Card | None:
        """Own rates come before list prices. Names match whole, never by prefix."""
        names = [name for model in models for name in _spellings(model)]
        keys = [_key(True, owner, name) for name in names for owner in (upstream, provider)]
        keys += [_key(False, provider, name) for name in names]
        return next((_decode_card(self._stored[key]) for key in keys if key in self._stored), None)

    def card_for(self, tariff: Tariff) -> Card | None:
        return self.find(tariff.upstream, tariff.provider, tariff.model, tariff.requested_model)

    def timed(self, usage: Usage, timestamp: float) -> Usage:
        """Mark the usage with the period, such as off-peak, that the moment falls in."""
        card = self.card_for(usage.tariff)
        name = ""
        if card and card.periods:
            moment = datetime.fromtimestamp(timestamp, UTC)
            name = next((period.name for period in card.periods if period.holds(moment)), "")
        return usage if name == usage.tariff.period else replace(usage, tariff=replace(usage.tariff, period=name))


def _spellings(model: str) -> tuple[str, ...]:
    # A fine-tune, `ft:<base>:<org>::<id>`, is listed under `ft:<base>`.
    return (model, ":".join(model.split(":")[:2])) if model.startswith("ft:") else (model,)
