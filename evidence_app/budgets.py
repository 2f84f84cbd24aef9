"""What the rows say has been spent against each budget."""

from collections.abc import Iterable
from datetime import UTC, datetime

from django.db.models import F, Sum

from cache_app.limits import Limit, Measure, Span, nanodollars
from evidence_app.models import Rollup
from evidence_app.periods import Grain


def recorded_use(limits: Iterable[Limit], now: float) -> dict[str, int]:
    """In nanodollars, by counter. A call of unknown cost counts as what was reserved for it."""
    used = {}
    budgets = [limit for limit in limits if limit.measure is Measure.NANODOLLARS]
    for owner, span in {(limit.owner, limit.span) for limit in budgets}:
        wanted = {limit.owner_id: limit for limit in budgets if (limit.owner, limit.span) == (owner, span)}
        grain = Grain.DAY if span is Span.DAY else Grain.MONTH
        sums = Rollup.objects.filter(level="spenders", grain=grain, start=grain.floor(datetime.fromtimestamp(now, UTC)))
        for owner_id, usd in sums.values_list(f"{owner}_id").annotate(usd=Sum(F("cost_usd") + F("held_usd"))):
            if owner_id in wanted:
                used[wanted[owner_id].counter(now)] = nanodollars(usd)
    return used
