"""A rate card holds one model's prices; a price list holds the cards of one snapshot."""

from collections.abc import Iterable, Iterator
from datetime import UTC, datetime
from decimal import Decimal
from functools import cached_property, lru_cache
from zoneinfo import ZoneInfo

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from pricing_app.core import names
from pricing_app.core.proportions import in_proportion, scaled, without_a_list
from pricing_app.core.usage import REGION, STANDARD, UPLIFTS, Tariff, Usage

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

    @property
    def key(self) -> str:
        return _key(self.own, self.provider, self.model)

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


_decode_card = msgspec.json.Decoder(Card).decode


def _key(own: bool, provider: str, model: str) -> str:
    # People type their own rates, so letter case does not matter there.
    return f"own:{provider}/{model}".lower() if own else f"list:{provider}/{model}"


def write_cards(cards: Iterable[Card]) -> bytes:
    """Encodes a snapshot for storage: a JSON object with one card a line, in a fixed order."""
    encode = msgspec.json.Encoder(order="deterministic").encode
    lines = sorted(encode(card.key) + b":" + encode(card) for card in cards)
    return b"{\n" + b",\n".join(lines) + b"\n}\n"


class PriceList:
    """The cards of one snapshot. Each is decoded on first use, since a worker needs only a few of the thousands."""

    def __init__(self, name: str, stored: bytes, snapshot_id: int = 0, rules: int = RULES) -> None:
        self.name = name
        self.snapshot_id = snapshot_id
        self.has_first_rules = rules == FIRST_RULES
        self.encoded_cards = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        self.find = lru_cache(maxsize=4096)(self._find_by_first_rules if self.has_first_rules else self._find)
        self.card_for = lru_cache(maxsize=4096)(self._card_for)

    def __iter__(self) -> Iterator[Card]:
        return map(_decode_card, self.encoded_cards.values())

    @cached_property
    def thresholds(self) -> set[int]:
        return {threshold for card in self for threshold in card.thresholds()}

    def search(self, text: str) -> Iterator[Card]:
        """The cards whose provider or model holds the text, own rates first."""
        keys = sorted((key for key in self.encoded_cards if text.lower() in key.lower()), key=lambda key: key[0] != "o")
        return (_decode_card(self.encoded_cards[key]) for key in keys)

    def differing_from(self, other: "PriceList") -> Iterator[tuple[Card | None, Card | None]]:
        """Yields each card that differs, as the other list's version and this one's."""
        for key in sorted(self.encoded_cards.keys() | other.encoded_cards.keys()):
            old, new = other.encoded_cards.get(key), self.encoded_cards.get(key)
            if old != new:
                yield _decode_card(old) if old else None, _decode_card(new) if new else None

    @cached_property
    def providers(self) -> list[str]:
        """The providers that have list prices."""
        listed = (key.removeprefix("list:") for key in self.encoded_cards if key.startswith("list:"))
        return sorted({name.partition("/")[0] for name in listed})

    def knows(self, provider: str) -> bool:
        return any(name in self.providers for name in self.providers_for(provider))

    def providers_for(self, provider: str) -> tuple[str, ...]:
        """The list's names for an upstream's provider, in the order that they are tried."""
        related = names.related_providers(provider)
        if provider.startswith(names.VERTEX):
            return (*related, *(name for name in self.providers if name.startswith(names.VERTEX)))
        return related

    def models_of(self, provider: str) -> Iterator[str]:
        """The names of the listed models and tools that an upstream of this provider can be priced by."""
        starts = tuple(_key(False, owner, "") for owner in self.providers_for(provider))
        models = (key.partition("/")[2] for key in self.encoded_cards if key.startswith(starts))
        return (model.removeprefix(f"{names.VERTEX}/") for model in models)

    def listed(self, provider: str, model: str, region: str = "") -> Card | None:
        """Finds a model's list price. Names match whole, never by prefix."""
        prefixes = (f"{region}/", "") if region else ("", f"{names.VERTEX}/")
        return self._first(
            _key(False, owner, prefix + name)
            for name in names.spellings(provider, model)
            for prefix in prefixes
            for owner in self.providers_for(provider)
        )

    def own(self, upstream: str, provider: str, model: str) -> Card | None:
        """Finds the operator's own rate for a model, with its blanks not yet filled in."""
        owners = (upstream, *self.providers_for(provider))
        return self._first(_key(True, owner, name) for name in names.spellings(provider, model) for owner in owners)

    def _card_for(self, tariff: Tariff, side_model: str = "") -> Card | None:
        """The card of the call's model, or of a further model that the provider called for it."""
        models = (side_model, side_model) if side_model else (tariff.model, tariff.requested_model)
        region = next((name.removeprefix(REGION) for name in tariff.modifiers if name.startswith(REGION)), "")
        return self.find(tariff.upstream, tariff.provider, *models, region)

    def router_card(self, upstream: str, provider: str, model: str, *, is_routed: bool = False) -> Card | None:
        """Finds the card of Azure's router, which charges for input on top of the model that it chooses."""
        is_named = names.is_azure_router(provider, model)
        if self.has_first_rules or not (is_named or is_routed):
            return None
        if (own := self.own(upstream, provider, model)) and not is_named:
            return None  # It prices the whole call.
        own = own or self.own(upstream, provider, "model-router")
        card = own if own and own.tiers else self.listed(provider, "model-router")
        # An own rate with a price for output is the operator's rate for the whole call.
        return card if card and not card.tiers[STANDARD][0].usd_per_mtok["output"] else None

    def _find(self, upstream: str, provider: str, model: str, requested: str = "", region: str = "") -> Card | None:
        """Finds the card for a reply that names `model`. Own rates come before list prices."""
        if self.router_card(upstream, provider, model):
            return None
        if not requested or self.router_card(upstream, provider, requested):
            requested = model
        served, asked = (self.listed(provider, name, region) for name in (model, requested))
        is_as_asked = names.is_same_model(model, requested)
        own = self.own(upstream, provider, model)
        # A rate for one listed model is not the rate of another that answers in its place, as a fallback does.
        is_replaced = served and asked and served.tiers != asked.tiers and not is_as_asked
        if not own and (not is_replaced or names.is_azure_router(provider, requested)):
            own = self.own(upstream, provider, requested)
        if not own and served:
            alias = self.listed(provider, names.undated(model), region)
            own = self.own(upstream, provider, names.undated(model)) if alias and alias.tiers == served.tiers else None
        if not own:
            return served or (asked if is_as_asked else None)
        card = own.following(served or asked or self.listed(provider, names.undated(model), region))
        if own.provider in self.providers_for(provider):
            return card
        # A rate under an upstream's name is the rate at that address, with any uplift already in it.
        return replace(card, multipliers={name: by for name, by in card.multipliers.items() if name not in UPLIFTS})

    def _find_by_first_rules(
        self, upstream: str, provider: str, model: str, requested: str = "", region: str = ""
    ) -> Card | None:
        tried = [name for given in (model, requested) for name in (given, names.base_of_fine_tune(given))]
        keys = [_key(True, owner, name) for name in tried for owner in (upstream, provider)]
        return self._first(keys + [_key(False, provider, name) for name in tried])

    def _first(self, keys: Iterable[str]) -> Card | None:
        return next((_decode_card(self.encoded_cards[key]) for key in keys if key in self.encoded_cards), None)

    def as_listed(self, usage: Usage) -> Usage:
        """Renames a reseller's unpriced model to its maker's listed one. For estimates, which have no reported cost."""
        tariff = usage.tariff
        if not self.card_for(tariff):
            for provider, model in names.makers_names(tariff.provider, tariff.model):
                if self.card_for(listed := replace(tariff, provider=provider, model=model)):
                    return replace(usage, tariff=listed)
        return usage

    def timed(self, usage: Usage, timestamp: float) -> Usage:
        """Returns the usage with the period, such as off-peak, that the moment falls in."""
        card = self.card_for(usage.tariff)
        name = ""
        if card and card.periods:
            moment = datetime.fromtimestamp(timestamp, UTC)
            name = next((period.name for period in card.periods if period.applies_at(moment)), "")
        return usage if name == usage.tariff.period else replace(usage, tariff=replace(usage.tariff, period=name))
