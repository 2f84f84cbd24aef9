"""Keeps rollups split wherever a snapshot has a long-context threshold."""

from django.db import transaction

from cache_app.bulk import Lock, hold
from evidence_app import rollups
from evidence_app.models import BandEdge
from pricing_app.cards import PriceList


def split_for(prices: PriceList) -> None:
    """Edges are only ever added, so every earlier snapshot still prices the finer groups rightly."""
    thresholds = {threshold for card in prices for threshold in card.thresholds()}
    for edge in sorted(thresholds - set(BandEdge.objects.values_list("tokens", flat=True)), reverse=True):
        with transaction.atomic():
            hold(Lock.LEDGER)
            BandEdge.objects.get_or_create(tokens=edge)
            rollups.update(
                "r.source_prompt_tokens > %(edge)s AND r.source_band < %(edge)s",
                "source_band = %(edge)s",
                {"edge": edge},
            )
