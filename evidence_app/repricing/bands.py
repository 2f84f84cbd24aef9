"""Keeps rollups split wherever a snapshot has a long-context threshold.

Edges are only ever added, so a split that is half done, or done twice, leaves every snapshot's figures as they were.
"""

from datetime import UTC

from django.db import transaction

from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.core.periods import Grain, steps
from evidence_app.ledger import rollup_queries, rollups
from evidence_app.ledger.selection import Selection
from evidence_app.models import BandEdge
from pricing_app.core.price_list import PriceList

_BATCH = 2000


def missing_edges(prices: PriceList) -> list[int]:
    applied = BandEdge.objects.filter(is_applied=True).values_list("tokens", flat=True)
    return sorted(prices.thresholds - set(applied))


def split_for(prices: PriceList) -> None:
    if not (edges := missing_edges(prices)):
        return
    with transaction.atomic():
        advisory_lock(Lock.LEDGER)  # From here on the recorder bands new rows by them.
        BandEdge.objects.bulk_create((BandEdge(tokens=edge) for edge in edges), ignore_conflicts=True)
    band = "(%(edges)s::int[])[width_bucket(r.source_prompt_tokens - 1, %(edges)s::int[])]"
    # Rows are found without the lock, and moved a few at a time, so that the recorder never waits long.
    span = rollup_queries.span()
    for start, end in steps(*span, Grain.DAY, UTC) if span else ():
        long = Selection(start=start, end=end).rows().filter(source_prompt_tokens__gt=edges[0])
        ids = list(long.order_by("id").values_list("id", flat=True))
        for first in range(0, len(ids), _BATCH):
            with transaction.atomic():
                advisory_lock(Lock.LEDGER)
                rollups.update(
                    f"r.id = ANY(%(ids)s) AND r.source_band < {band}",
                    f"source_band = {band}",
                    {"edges": edges, "ids": ids[first : first + _BATCH]},
                )
    BandEdge.objects.filter(tokens__in=edges).update(is_applied=True)
