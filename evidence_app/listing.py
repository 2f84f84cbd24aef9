"""Finds the rows behind a figure."""

from dataclasses import replace

from django.db.models import Q, QuerySet

from evidence_app import sums
from evidence_app.models import CostState, Row
from evidence_app.outcome import Claim, Kind, Status
from evidence_app.selection import Selection

_HIT, _EXACT, _JUDGING = Q(status=Status.HIT), Q(kind=Kind.EXACT), Q(status=Status.JUDGING)
_COVERED = Q(is_wrong=False) & (_EXACT | Q(licence_id__isnull=False))
_CACHED = Q(cache_read_tokens__gt=0) | Q(cache_write_tokens__gt=0) | Q(cache_write_long_tokens__gt=0)
ROWS_OF_FIGURE = {
    "spend": ~Q(cost_state=CostState.FREE) & ~_JUDGING,
    Claim.LICENSED.value: _HIT & _COVERED,
    Claim.EXCLUDED_SEMANTIC.value: _HIT & ~_COVERED & ~_EXACT,
    Claim.EXCLUDED_FLAGGED.value: _HIT & ~_COVERED & _EXACT,
    Claim.SHADOW.value: Q(status=Status.WOULD_HIT),
    "partial_savings": Q(status=Status.PARTIAL_HIT),
    "provider_discount": (Q(discount_usd__gt=0) | Q(discount_usd__lt=0)) & ~_JUDGING,
    "metacost": _JUDGING | Q(embed_tariff_id__isnull=False),
}


def narrowed(selection: Selection, figure: str = "", **facets: str) -> QuerySet[Row]:
    """Rows have no index on these filters, so the rollups say first in which days any such row lies."""
    rows, condition = selection.rows(), Q(**facets) & ROWS_OF_FIGURE.get(figure, Q())
    if not condition and selection.model is None and selection.tag is None and selection.rule_id is None:
        return rows
    # An unpriced embedding or a discount that nets to zero leaves no trace in a sum, so those use their own facets.
    in_rollups = {"metacost": _JUDGING | Q(embed_snapshot_id__isnull=False), "provider_discount": _CACHED}
    span = sums.days_with(selection, Q(**facets) & in_rollups.get(figure, ROWS_OF_FIGURE.get(figure, Q())))
    if not span:
        return rows.none()
    return (
        replace(selection, start=max(selection.start, span[0]), end=min(selection.end, span[1]))
        .rows()
        .filter(condition)
    )
