"""What a call costs its budgets, and what the rows say has been used of each."""

from collections.abc import Iterable, Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import Any, NamedTuple

from django.db import connection

from cache_app.limits.limit import Limit
from cache_app.storage.bulk import insert
from evidence_app.core.outcome import Status
from evidence_app.ledger.rollups import ROLLUPS
from evidence_app.models import CostState, PublishedTally, RecordedTally
from pricing_app.core.cards import Band, Card, write_cards
from pricing_app.core.cost import Priced, price
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import NO_TOKENS, STANDARD, Tariff, Tokens, Usage

ASSUMED_USD_PER_MTOK = {"input": Decimal(5), "output": Decimal(25)}
"""What a budget, and nothing else, charges for a call that has no price."""
ASSUMED_OUTPUT_TOKENS = 2000
"""What it takes such a call to have written if it has no tokens at all, as an image or a transcript may not."""
_ASSUMED_TARIFF = Tariff("", "budget", "unpriced", "unpriced")
_ASSUMED_PRICES = PriceList("", write_cards([Card("budget", "unpriced", {STANDARD: (Band(ASSUMED_USD_PER_MTOK),)})]))

_PROMPT = "input_tokens + cache_read_tokens + cache_write_tokens + cache_write_long_tokens + audio_input_tokens"
_COMPLETION = "output_tokens + reasoning_tokens + audio_output_tokens"
_IS_UNPRICED = f"cost_state = '{CostState.UNPRICED}'"
_ASSUMED_COMPLETION = (
    f"CASE WHEN {_PROMPT} + {_COMPLETION} = 0 THEN requests * {ASSUMED_OUTPUT_TOKENS} ELSE {_COMPLETION} END"
)
_OF_OWNERS = " UNION ALL ".join(
    f"SELECT * FROM {ROLLUPS} WHERE wanted.owner = '{owner}' AND {owner}_id = wanted.owner_id AND level = '{owner}' "
    "AND grain = wanted.span AND start = date_trunc(wanted.span, wanted.moment, 'UTC')"
    for owner in ("key", "project")
)
USE_OF_BUDGETS = f"""
    unnest(%(counters)s::text[], %(owners)s::text[], %(ids)s::bigint[], %(spans)s::text[], %(moments)s::timestamptz[])
        WITH ORDINALITY wanted(counter, owner, owner_id, span, moment, position),
    LATERAL (
        SELECT coalesce(sum(cost_usd), 0) AS usd,
            coalesce(sum({_PROMPT}) FILTER (WHERE {_IS_UNPRICED}), 0)::bigint AS unpriced_input,
            coalesce(sum({_ASSUMED_COMPLETION}) FILTER (WHERE {_IS_UNPRICED}), 0)::bigint AS unpriced_output
        FROM ({_OF_OWNERS}) rollups WHERE status <> '{Status.JUDGING}'
    ) sums
"""
"""A FROM clause with a row for each budget. `query_parameters` gives its parameters."""


class BudgetUse(NamedTuple):
    spend_usd: Decimal
    unpriced_input: int
    unpriced_output: int

    @property
    def assumed_usd(self) -> Decimal:
        return _assumed_usd(Tokens(input=self.unpriced_input, output=self.unpriced_output))

    @property
    def usd(self) -> Decimal:
        return self.spend_usd + self.assumed_usd


def budget_charge(usage: Usage, prices: PriceList) -> Decimal:
    cost = price(usage, prices)
    if isinstance(cost, Priced):
        return cost.usd
    return _assumed_usd(Tokens(output=ASSUMED_OUTPUT_TOKENS) if usage.tokens == NO_TOKENS else usage.tokens)


def _assumed_usd(tokens: Tokens) -> Decimal:
    cost = price(Usage(_ASSUMED_TARIFF, Tokens(input=tokens.prompt, output=tokens.completion)), _ASSUMED_PRICES)
    assert isinstance(cost, Priced)
    return cost.usd


def query_parameters(limits: Sequence[tuple[Limit, float]]) -> dict[str, Any]:
    """Each limit comes with a moment in the period that is wanted. A rate limit's minute finds no rollup."""
    return {
        "counters": [limit.counter(at) for limit, at in limits],
        "owners": [limit.owner for limit, _ in limits],
        "ids": [limit.owner_id for limit, _ in limits],
        "spans": [limit.span.value for limit, _ in limits],
        "moments": [datetime.fromtimestamp(at, UTC) for _, at in limits],
    }


def recorded_use(budgets: Sequence[Limit], now: float) -> list[BudgetUse]:
    with connection.cursor() as cursor:
        cursor.execute(
            f"SELECT usd, unpriced_input, unpriced_output FROM {USE_OF_BUDGETS} ORDER BY position",
            query_parameters([(budget, now) for budget in budgets]),
        )
        return [BudgetUse(*row) for row in cursor.fetchall()]


def note_recorded(tallies: Iterable[tuple[str, str, int]]) -> None:
    """Call it in the transaction that saves their rows. Safe to repeat."""
    highest = {(counter, worker): spent for counter, worker, spent in sorted(tallies)}
    if highest:
        table, now = RecordedTally._meta.db_table, datetime.now(UTC)
        insert(
            table,
            ("counter", "worker", "spent", "recorded_at"),
            [(*names, spent, now) for names, spent in highest.items()],
            f"(counter, worker) DO UPDATE SET spent = greatest({table}.spent, excluded.spent)",
        )


def delete_old_tallies() -> None:
    now = datetime.now(UTC)
    PublishedTally.objects.filter(expires_at__lt=now).delete()
    RecordedTally.objects.filter(recorded_at__lt=now - timedelta(days=33)).delete()
