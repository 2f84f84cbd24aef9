"""Keeps rollups split wherever a snapshot has a long-context threshold.

Edges are only ever added, so a split that is half done, or done twice, leaves every snapshot's figures as they were.
"""

from datetime import UTC

from django.db import transaction

from cache_app.bulk import Lock, hold
from evidence_app import rollups, sums
from evidence_app.ids import first_id_at
from evidence_app.models import BandEdge
from evidence_app.periods import Grain, steps
from pricing_app.cards import PriceList


def missing_edges(prices: PriceList) -> list[int]:
    applied = BandEdge.objects.filter(is_applied=True).values_list("tokens", flat=True)
    return sorted(prices.thresholds - set(applied))


def split_for(prices: PriceList) -> None:
    if not (edges := missing_edges(prices)):
        return
    with transaction.atomic():
        hold(Lock.LEDGER)  # From here on the recorder bands new rows by them.
        BandEdge.objects.bulk_create((BandEdge(tokens=edge) for edge in edges), ignore_conflicts=True)
    band = "(%(edges)s::int[])[width_bucket(r.source_prompt_tokens - 1, %(edges)s::int[])]"
    condition = (
        f"r.id >= %(low)s AND r.id < %(high)s AND r.source_prompt_tokens > {edges[0]} AND r.source_band < {band}"
    )
    # A day at a time, so that the recorder never waits long.
    span = sums.span()
    for start, end in steps(*span, Grain.DAY, UTC) if span else ():
        with transaction.atomic():
            hold(Lock.LEDGER)
            parameters = {"edges": edges, "low": first_id_at(start), "high": first_id_at(end)}
            rollups.update(condition, f"source_band = {band}", parameters)
    BandEdge.objects.filter(tokens__in=edges).update(is_applied=True)
