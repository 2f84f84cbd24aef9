"""Loads snapshots as price lists, and says which is current."""

from functools import lru_cache

from django.db import transaction

from pricing_app.core.price_list import PriceList
from pricing_app.models import Activation, Snapshot
from pricing_app.snapshots.bundled import BUNDLED_NAME, bundled_cards


@transaction.atomic
def install_bundled() -> None:
    if not Activation.objects.exists():
        cards = bundled_cards()
        model_count = len(PriceList(BUNDLED_NAME, cards).encoded_cards)
        snapshot = Snapshot.objects.create(name=BUNDLED_NAME, cards=cards, model_count=model_count)
        Activation.objects.create(snapshot=snapshot)


@lru_cache(maxsize=32)
def load(snapshot_id: int) -> PriceList:
    snapshot = Snapshot.objects.get(pk=snapshot_id)
    return PriceList(snapshot.name, bytes(snapshot.cards), snapshot.pk, snapshot.rules)


def current() -> PriceList:
    return load(Activation.objects.values_list("snapshot_id", flat=True)[0])


def is_current(snapshot: Snapshot) -> bool:
    return bool(snapshot.pk == current().snapshot_id)


def names() -> dict[int, str]:
    return dict(Snapshot.objects.values_list("id", "name"))
