"""Finds the rows behind a figure."""

from collections.abc import Iterable
from dataclasses import replace
from datetime import timedelta
from functools import reduce
from itertools import product
from operator import or_
from types import SimpleNamespace
from uuid import UUID

from django.db.models import Func, IntegerField, Q, QuerySet, Value

from evidence_app.core.ids import first_id_at, time_of
from evidence_app.core.outcome import Claim, Kind, Status, UsageSource, claim_of
from evidence_app.ledger import rollup_queries
from evidence_app.ledger.selection import Selection, made_between
from evidence_app.models import CostState, Row
from evidence_app.models.ledger import WITH_UNPRICED_FEES


def _hits_claimed_as(claim: Claim) -> Q:
    """`claim_of` as a condition on rows or rollups, made by asking it about every kind of hit."""
    cases = [
        Q(kind=kind, licence_id__isnull=licence_id is None, is_wrong=is_wrong)
        for kind, licence_id, is_wrong in product((*Kind, None), (None, 1), (False, True))
        if claim_of(SimpleNamespace(status=Status.HIT, kind=kind, licence_id=licence_id, is_wrong=is_wrong)) is claim
    ]
    return Q(status=Status.HIT) & reduce(or_, cases)


_JUDGING = Q(status=Status.JUDGING)
_CACHED = Q(cache_read_tokens__gt=0) | Q(cache_write_tokens__gt=0) | Q(cache_write_long_tokens__gt=0)
ROWS_OF_FIGURE = {
    "spend": ~Q(cost_state=CostState.FREE) & ~_JUDGING,
    "estimated_part": Q(usage_source=UsageSource.ESTIMATED) & ~_JUDGING,
    "reported_part": Q(is_cost_reported=True) & ~_JUDGING,
    "rows_with_unpriced_fees": WITH_UNPRICED_FEES & ~_JUDGING,
    **{claim.value: _hits_claimed_as(claim) for claim in Claim if claim is not Claim.SHADOW},
    Claim.SHADOW.value: Q(status=Status.WOULD_HIT),
    "partial_savings": Q(status=Status.PARTIAL_HIT),
    "provider_discount": (Q(discount_usd__gt=0) | Q(discount_usd__lt=0)) & ~_JUDGING,
    "metacost": _JUDGING | Q(embed_tariff_id__isnull=False),
}
# Where a rollup has other columns than a row, or a sum would hide the row, as when a discount nets to zero.
_ROLLUPS_OF_FIGURE = ROWS_OF_FIGURE | {
    "metacost": _JUDGING | Q(embed_snapshot_id__isnull=False),
    "provider_discount": _CACHED,
    "estimated_part": Q(is_estimated=True),
    "rows_with_unpriced_fees": Q(has_unpriced_fees=True),
}
_MAX_HOURS_AT_ONCE = 50


class Listing:
    """The selected rows behind a figure. Most filters have no index, so it first asks the rollups when to look."""

    def __init__(self, selection: Selection, figure: str = "", **facets: str) -> None:
        self._selection = selection
        self._of_rows = Q(**facets) & ROWS_OF_FIGURE.get(figure, Q())
        self._of_rollups = Q(**facets) & _ROLLUPS_OF_FIGURE.get(figure, Q())
        self._is_indexed = not self._of_rows and all(dimension.has_row_index for dimension in selection.filters())

    def all(self) -> QuerySet[Row]:
        selection = self._selection if self._is_indexed else rollup_queries.narrowed(self._selection, self._of_rollups)
        return selection.rows().filter(self._of_rows) if selection else Row.objects.none()

    def newest(self, count: int, before: UUID | None = None) -> list[UUID]:
        """The newest rows' ids. It scans only the hours that have such a row, so a rare kind is cheap to find."""
        ids = self._selection.rows().filter(self._of_rows).order_by("-id").values_list("id", flat=True)
        ids = ids.filter(id__lt=before) if before else ids
        if self._is_indexed:
            return list(ids[:count])
        if not (left := rollup_queries.narrowed(self._selection, self._of_rollups)):
            return []
        if before and before < first_id_at(left.end):
            left = replace(left, end=time_of(before.bytes) + timedelta(milliseconds=1))
        found: list[UUID] = []
        at_once = 2
        while len(found) < count and (hours := rollup_queries.latest_with(left, self._of_rollups, at_once)):
            # The outer bounds keep a plan that walks the index from leaving these hours far behind.
            within = made_between(hours[-1][0], hours[0][1]) & reduce(or_, (made_between(*hour) for hour in hours))
            found += ids.filter(within)[: count - len(found)]
            if hours[-1][0] <= left.start:
                break
            left, at_once = replace(left, end=hours[-1][0]), min(at_once * 4, _MAX_HOURS_AT_ONCE)
        return found


def band_number(edges: Iterable[int]) -> Func:
    """Groups calls whose prompts lie between the same two long-context thresholds, so that their sums can be priced."""
    firsts = Value([edge + 1 for edge in sorted({0, *edges})])
    return Func("prompt_tokens", firsts, template="width_bucket(%(expressions)s::int[])", output_field=IntegerField())
