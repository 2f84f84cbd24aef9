"""Moves hits, and calls with no price, to the period and the contract's terms that current prices put their moment in.

These are part of a tariff, since rollups do not know each row's time. Spend is never moved.
"""

from collections.abc import Sequence
from datetime import date
from functools import partial
from typing import Any

from django.db.models import Q

from evidence_app.ledger import tariffs
from evidence_app.ledger.revising import assign, in_batches
from evidence_app.models import CostState, Row
from evidence_app.models.ledger import UNPRICED_EMBED
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import NO_TOKENS, Tariff, Usage
from pricing_app.snapshots import snapshot_store


def retime(before: PriceList) -> int:
    """Returns how many hits it moved. It reads only the rows of models whose periods differ from those in `before`."""
    now = snapshot_store.current()
    moved = [pk for pk, tariff in tariffs.every() if _calendar(before, tariff) != _calendar(now, tariff)]
    for column, lacks_a_price in (("tariff_id", Q(cost_state=CostState.UNPRICED)), ("embed_tariff_id", UNPRICED_EMBED)):
        in_batches(Row.objects.filter(lacks_a_price, **{f"{column}__in": moved}), partial(_retime, column))
    return in_batches(Row.objects.filter(source_tariff_id__in=moved), partial(_retime, "source_tariff_id"))


def _calendar(prices: PriceList, tariff: Tariff) -> list[Any]:
    cards = ((day, prices.on(day).card_for(tariff)) for day in (date.min, *prices.change_days(tariff)))
    return [(day, [(one.name, one.windows, one.starts) for one in card.periods] if card else []) for day, card in cards]


def _retime(column: str, rows: Sequence[Row]) -> int:
    prices, terms, moved = snapshot_store.current(), tariffs.load(getattr(row, column) for row in rows), {}
    for row in rows:
        recorded = terms[getattr(row, column)]
        if (timed := prices.timed(Usage(recorded, NO_TOKENS), row.created_at.timestamp()).tariff) != recorded:
            moved[row.id] = timed
    tariffs.save(moved.values())
    return assign((column,), [(row_id, tariffs.id_of(tariff)) for row_id, tariff in moved.items()])
