"""The cards of one snapshot, and which of them prices a call."""

import re
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, date, datetime
from fnmatch import fnmatchcase
from functools import cached_property, lru_cache
from itertools import pairwise

import msgspec
from msgspec.structs import replace

from pricing_app.core import names
from pricing_app.core.cards import FIRST_RULES, RULES, Card, card_key
from pricing_app.core.contracts import boundaries
from pricing_app.core.usage import MODEL_ROUTER, REGION, STANDARD, UPLIFTS, Tariff, Usage, period_for, period_parts

_CONTRACT_FIELD = re.compile(rb'"(effective_from|effective_to|discount_percent)":')
_decode_card = msgspec.json.Decoder(Card).decode


class PriceList:
    """Each card is decoded on first use, since a worker needs only a few of the thousands.

    Contracts have dates, so a tariff says whose terms it is priced by: `timed` writes that, and `for_tariff` reads it.
    """

    def __init__(self, name: str, stored: bytes, snapshot_id: int = 0, rules: int = RULES) -> None:
        self.name = name
        self.snapshot_id = snapshot_id
        self.has_first_rules = rules == FIRST_RULES
        self.encoded_cards = msgspec.json.decode(stored, type=dict[str, msgspec.Raw])
        self.on = lru_cache(maxsize=512)(self._on)
        self.change_days = lru_cache(maxsize=4096)(self._change_days)
        self._contracts: dict[str, list[Card]] = defaultdict(list)
        """The own cards that have a date or a discount, by their key without its date."""
        for key, encoded in self.encoded_cards.items():
            if key.startswith("own:") and _CONTRACT_FIELD.search(encoded):
                self._contracts[key.partition("\t")[0]].append(_decode_card(encoded))
        self.contracts = contracts = [card for cards in self._contracts.values() for card in cards]
        self._discounts = [card for card in contracts if card.discount_percent is not None]
        self.contract_days = boundaries(contracts)
        self.find = lru_cache(maxsize=4096)(self._find_by_first_rules if self.has_first_rules else self._find)
        self.card_for = lru_cache(maxsize=4096)(self._card_for)
        self._day: date | None = None

    def _on(self, day: date) -> "PriceList":
        """The same list, with the terms of this day for every tariff."""
        return _OnOneDay(self, day) if self.contract_days else self

    def for_tariff(self, tariff: Tariff) -> "PriceList":
        return self.on(period_parts(tariff.period)[1]) if self.contract_days and not self._day else self

    def _change_days(self, tariff: Tariff) -> list[date]:
        """The days on which a contract may change the tariff's price, in order."""
        if not self.contract_days or tariff.fees or tariff.side_calls or MODEL_ROUTER in tariff.modifiers:
            return self.contract_days
        if names.is_azure_router(tariff.provider, tariff.requested_model):
            return self.contract_days
        cards = ((day, self.on(day).card_for(tariff)) for day in (date.min, *self.contract_days))
        return [day for (_, before), (day, after) in pairwise(cards) if before != after]

    def __iter__(self) -> Iterator[Card]:
        return map(_decode_card, self.encoded_cards.values())

    @cached_property
    def thresholds(self) -> set[int]:
        return {threshold for card in self for threshold in card.thresholds()}

    @cached_property
    def at_list(self) -> "PriceList":
        """The same, without the operator's rates and discounts."""
        listed = {key: card for key, card in self.encoded_cards.items() if not key.startswith("own:")}
        if len(listed) == len(self.encoded_cards):
            return self
        return PriceList(self.name, msgspec.json.encode(listed), rules=FIRST_RULES if self.has_first_rules else RULES)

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
        starts = tuple(card_key(False, owner, "") for owner in self.providers_for(provider))
        models = (key.partition("/")[2] for key in self.encoded_cards if key.startswith(starts))
        return (model.removeprefix(f"{names.VERTEX}/") for model in models)

    def models_matching(self, provider: str, pattern: str) -> list[str]:
        """The listed names that an own card's `model` stands for, whatever their letter case. Dated ones come last."""
        listed = _models_by_lower_case(self, provider)
        if "*" not in pattern:
            return listed.get(pattern, [])
        return [*dict.fromkeys(name for lower, own in listed.items() if fnmatchcase(lower, pattern) for name in own)]

    def listed(self, provider: str, model: str, region: str = "") -> Card | None:
        """Finds a model's list price. Names match whole, never by prefix."""
        prefixes = (f"{region}/", "") if region else ("", f"{names.VERTEX}/")
        return self._first(
            card_key(False, owner, prefix + name)
            for name in names.spellings(provider, model)
            for prefix in prefixes
            for owner in self.providers_for(provider)
        )

    def own(self, upstream: str, provider: str, model: str) -> Card | None:
        """Finds the operator's own rate for a model, with its blanks not yet filled in."""
        owners = (upstream, *self.providers_for(provider))
        for key in (card_key(True, owner, name) for name in names.spellings(provider, model) for owner in owners):
            cards = self._contracts.get(key) or filter(None, [self._first([key])])
            if card := next((one for one in cards if self._holds(one) and one.discount_percent is None), None):
                return card
        return None

    def discounted(self, upstream: str, provider: str, listed: Card | None, model: str = "") -> Card | None:
        """Takes a contract's discount off a listed card: a whole name's, or the longest pattern's."""
        if not (listed and self._discounts):
            return listed
        owners = [owner.lower() for owner in (upstream, *self.providers_for(provider))]
        spellings = (*names.spellings(provider, model or listed.model), listed.model)
        known_as = {name.lower() for given in spellings for name in (given, names.undated(given))}
        found = [
            ("*" in card.model, -len(card.model.replace("*", "")), owners.index(card.provider), card.discount_percent)
            for card in self._discounts
            if card.provider in owners and self._holds(card) and any(fnmatchcase(name, card.model) for name in known_as)
        ]
        return listed.discounted(percent) if found and (percent := min(found)[-1]) else listed

    def _holds(self, card: Card) -> bool:
        return card.holds_on(self._day or date.min)

    def _card_for(self, tariff: Tariff, side_model: str = "") -> Card | None:
        """The card of the call's model, or of a further model that the provider called for it."""
        models = (side_model, side_model) if side_model else (tariff.model, tariff.requested_model)
        region = next((name.removeprefix(REGION) for name in tariff.modifiers if name.startswith(REGION)), "")
        return self.for_tariff(tariff).find(tariff.upstream, tariff.provider, *models, region)

    def router_card(self, upstream: str, provider: str, model: str, *, is_routed: bool = False) -> Card | None:
        """Finds the card of Azure's router, which charges for input on top of the model that it chooses."""
        is_named = names.is_azure_router(provider, model)
        if self.has_first_rules or not (is_named or is_routed):
            return None
        if (own := self.own(upstream, provider, model)) and not is_named:
            return None  # It prices the whole call.
        own = own or self.own(upstream, provider, "model-router")
        card = own if own and own.tiers else self.discounted(upstream, provider, self.listed(provider, "model-router"))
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
            return self.discounted(upstream, provider, served or (asked if is_as_asked else None), model)
        card = own.following(served or asked or self.listed(provider, names.undated(model), region))
        if own.provider in self.providers_for(provider):
            return card
        # A rate under an upstream's name is the rate at that address, with any uplift already in it.
        return replace(card, multipliers={name: by for name, by in card.multipliers.items() if name not in UPLIFTS})

    def _find_by_first_rules(
        self, upstream: str, provider: str, model: str, requested: str = "", region: str = ""
    ) -> Card | None:
        tried = [name for given in (model, requested) for name in (given, names.base_of_fine_tune(given))]
        keys = [card_key(True, owner, name) for name in tried for owner in (upstream, provider)]
        return self._first(keys + [card_key(False, provider, name) for name in tried])

    def _first(self, keys: Iterable[str]) -> Card | None:
        return next((_decode_card(self.encoded_cards[key]) for key in keys if key in self.encoded_cards), None)

    def as_listed(self, usage: Usage) -> Usage:
        """Renames a reseller's unpriced model to its maker's listed one. For estimates, which have no reported cost."""
        tariff = usage.tariff
        if not (self.card_for(tariff) or self.change_days(tariff)):
            for provider, model in names.makers_names(tariff.provider, tariff.model):
                if self.card_for(listed := replace(tariff, provider=provider, model=model)):
                    return replace(usage, tariff=listed)
        return usage

    def timed(self, usage: Usage, timestamp: float) -> Usage:
        """Returns the usage with the period, such as off-peak, and the contract's terms that the moment falls in."""
        day, name = date.min, ""
        if self.contract_days and (days := self.change_days(usage.tariff)):
            day = (date.min, *days)[bisect_right(days, datetime.fromtimestamp(timestamp, UTC).date())]
        card = (self.on(day) if self.contract_days else self).card_for(usage.tariff)
        if card and card.periods:
            moment = datetime.fromtimestamp(timestamp, UTC)
            name = next((period.name for period in card.periods if period.applies_at(moment)), "")
        if self.contract_days:
            name = period_for(name, day)
        return usage if name == usage.tariff.period else replace(usage, tariff=replace(usage.tariff, period=name))


class _OnOneDay(PriceList):
    def __init__(self, whole: PriceList, day: date) -> None:
        vars(self).update(vars(whole))
        self.find, self.card_for = lru_cache(maxsize=4096)(self._find), lru_cache(maxsize=4096)(self._card_for)
        self._day = day


@lru_cache(maxsize=64)
def _models_by_lower_case(prices: PriceList, provider: str) -> dict[str, list[str]]:
    models = {name.lower(): [name] for name in prices.models_of(provider)}
    for [name, *_] in list(models.values()):
        if (alias := names.undated(name).lower()) != name.lower():
            models.setdefault(alias, []).append(name)
    return models
