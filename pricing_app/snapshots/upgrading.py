"""Copies a snapshot made under version 1 of the pricing rules to the current version, with the same prices."""

from msgspec.structs import replace

from pricing_app.core.cards import RULES, Band, Card, Tiers, write_cards
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import BATCH, PARTS, STANDARD, UPLIFTS
from pricing_app.importers.corrections import corrected
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.bundled import BUNDLED_NAME, bundled_cards


def upgraded_name(snapshot: Snapshot) -> str:
    return snapshot.name if snapshot.rules == RULES else f"{snapshot.name}-r{RULES}"


def upgraded(snapshot: Snapshot) -> Snapshot:
    """Returns the snapshot's upgraded copy, which is made once, or the snapshot itself if it needs none."""
    if found := Snapshot.objects.defer("cards").filter(name=upgraded_name(snapshot)).first():
        return found
    bundled = {card.key: card for card in PriceList(BUNDLED_NAME, bundled_cards())}
    cards = dict(bundled)  # Version 1 had no cards for tools, images, audio, moderation or reranking.
    for card in snapshot_store.load(snapshot.pk):
        cards[card.key] = _as_typed(card) if card.own else _completed(corrected(card), bundled.get(card.key))
    origin = {"source_digest": snapshot.source_digest, "list_name": snapshot.list_name or snapshot.name}
    fields = {"cards": write_cards(cards.values()), "model_count": len(cards), **origin}
    return Snapshot.objects.get_or_create(name=upgraded_name(snapshot), defaults=fields)[0]


def _completed(card: Card, bundled: Card | None) -> Card:
    """Adds what version 1 dropped from the list. A model that is not bundled is unpriced in a region or a batch."""
    if not bundled:
        return card
    uplifts = {name: factor for name, factor in bundled.multipliers.items() if name in UPLIFTS}
    card = replace(card, multipliers=card.multipliers | uplifts)
    # Its rates for batches and images hold only while its others are the bundled ones.
    if STANDARD not in card.tiers or card.tiers != _without_later_rates(bundled.tiers):
        return card
    return replace(card, tiers=bundled.tiers, usd_per_call=bundled.usd_per_call | card.usd_per_call)


def _without_later_rates(tiers: Tiers) -> Tiers:
    return {
        tier: tuple(
            Band({item: rate for item, rate in band.usd_per_mtok.items() if item not in PARTS}, band.above_tokens)
            for band in bands
        )
        for tier, bands in tiers.items()
        if tier != BATCH
    }


def _as_typed(card: Card) -> Card:
    """Removes what version 1 added to an own card: the list's sizes, and a copied `cache_write_long` rate."""
    tiers = {}
    for tier, (band,) in card.tiers.items():
        rates = dict(band.usd_per_mtok)
        if rates.get("cache_write_long") == rates.get("cache_write"):
            rates.pop("cache_write_long", None)
        tiers[tier] = (Band(rates),)
    return Card(card.provider, card.model, dict(tiers), usd_per_call=card.usd_per_call, own=True)
