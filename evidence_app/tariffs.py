"""Stores each distinct tariff once."""

import hashlib
from collections.abc import Iterable
from functools import lru_cache
from uuid import UUID

import msgspec

from evidence_app.models import StoredTariff
from pricing_app.usage import Tariff


@lru_cache(maxsize=4096)
def id_of(tariff: Tariff) -> UUID:
    return UUID(bytes=hashlib.sha256(msgspec.json.encode(tariff)).digest()[:16])


def save(tariffs: Iterable[Tariff]) -> None:
    stored = [StoredTariff(id=id_of(tariff), terms=msgspec.json.encode(tariff).decode()) for tariff in set(tariffs)]
    StoredTariff.objects.bulk_create(stored, ignore_conflicts=True)


def load(ids: Iterable[UUID | None]) -> dict[UUID, Tariff]:
    wanted = {tariff_id for tariff_id in ids if tariff_id}
    found = StoredTariff.objects.filter(id__in=wanted).values_list("id", "terms")
    return {tariff_id: msgspec.json.decode(terms, type=Tariff) for tariff_id, terms in found}
