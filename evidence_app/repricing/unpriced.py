"""Lists what has no price, and prices its rows once it has one."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from typing import Any

from evidence_app.core.groups import Group
from evidence_app.core.outcome import Status, claim_of
from evidence_app.ledger import folding, rollup_queries, tariffs
from evidence_app.ledger.name_limits import OTHER_MODELS
from evidence_app.ledger.revising import assign, in_batches
from evidence_app.ledger.row_queries import Listing
from evidence_app.ledger.selection import Selection
from evidence_app.ledger.writer import Cost, cost_of
from evidence_app.models import CostState, Row
from evidence_app.models.ledger import UNPRICED_EMBED, source_tokens_of, tokens_of
from evidence_app.reports.totals import Accountant
from pricing_app.core.cost import Priced, Unpriced, price
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tariff, Tokens, Usage
from pricing_app.snapshots import snapshot_store

_COUNTS = ("rows", "priceable_rows", "hits", "would_hits", "rows_with_unpriced_fees", "hits_with_unpriced_fees")
_FOLDED = "too many names without a price to list each; the rows have them"
_RATES_MOVED = "the fee has a price now, but the model's rates have changed, and spend keeps the rates of its day"


def unpriced_models(selection: Selection) -> list[dict[str, Any]]:
    """Each model that lacks a price, with its counts and the reasons.

    `rows` were paid for at an unknown price, and `rows_with_unpriced_fees` partly so. A backfill would price
    `priceable_rows` of them. The hits are those that lack a price, or a fee, at present.
    """
    groups = rollup_queries.groups(selection)
    accountant = Accountant(groups)
    counts: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
    reasons: dict[tuple[str, str], set[str]] = defaultdict(set)
    for group in groups:
        for tariff, counted_as, found in _lacking(group, accountant):
            counts[tariff.provider, tariff.model].update(dict.fromkeys(counted_as, group.requests))
            reasons[tariff.provider, tariff.model].update([_FOLDED] if tariff.model == OTHER_MODELS else found)
    return [
        {
            "provider": name[0],
            "model": name[1],
            **{key: count[key] for key in _COUNTS},
            "reasons": sorted(reasons[name]),
        }
        for name, count in sorted(counts.items(), key=lambda pair: (-pair[1]["rows"], pair[0]))
    ]


def _lacking(group: Group, accountant: Accountant) -> Iterator[tuple[Tariff, list[str], list[str]]]:
    """Each tariff of the group that lacks a price, with the counts that it belongs in and the reasons."""
    # Calls that are too long for their model's rates are too long on average as well.
    length = group.tokens.prompt // group.requests
    for tariff_id, prompt_tokens in ((group.unpriced_tariff_id, length), (group.unpriced_embed_tariff_id, 1)):
        if not tariff_id:
            continue
        usage = Usage(accountant.tariffs[tariff_id], Tokens())
        now = price(usage, accountant.prices, prompt_tokens=prompt_tokens)
        counted_as, is_priceable, reasons = "rows", isinstance(now, Priced), _reasons(usage.tariff, now)
        if group.has_unpriced_fees and tariff_id == group.unpriced_tariff_id:
            usage = Usage(usage.tariff, group.tokens)
            then, now = (
                price(usage, prices, requests=group.requests, prompt_tokens=length)
                for prices in (snapshot_store.load(group.snapshot_id), accountant.prices)
            )
            counted_as, is_priceable = "rows_with_unpriced_fees", adds_only_fees(then, now)
            if not (reasons or is_priceable):
                reasons = [_RATES_MOVED]
        yield usage.tariff, [counted_as, "priceable_rows"] if is_priceable else [counted_as], reasons
    if claim_of(group) and group.source_tariff_id:
        tariff, cost = accountant.tariffs[group.source_tariff_id], accountant.price_source(group)
        is_hit = group.status == Status.HIT
        if isinstance(cost, Unpriced):
            yield tariff, ["hits" if is_hit else "would_hits"], _reasons(tariff, cost)
        elif cost.unpriced_fees:
            yield tariff, ["hits_with_unpriced_fees"] if is_hit else [], _reasons(tariff, cost)


def _reasons(tariff: Tariff, cost: Priced | Unpriced) -> list[str]:
    if isinstance(cost, Unpriced):
        return [cost.reason]
    return [f"no {tool} fee for {tariff.provider}/{tariff.model}" for tool in cost.unpriced_fees]


def adds_only_fees(then: Priced | Unpriced, now: Priced | Unpriced) -> bool:
    """Whether `now` prices more fees and changes no other charge. Only then may a row move to the later snapshot."""
    if not (isinstance(then, Priced) and isinstance(now, Priced) and {*now.unpriced_fees} < {*then.unpriced_fees}):
        return False
    before, after = (
        [(one.item, one.count, one.usd_each, one.uncached_usd_each) for one in cost.charges] for cost in (then, now)
    )
    return before == [charge for charge in after if charge[0] not in then.unpriced_fees]


def backfill(model: str | None = None) -> int:
    """Prices, under the current snapshot, the calls and fees that had no price. What has one is never touched."""
    prices, selection = snapshot_store.current(), Selection(model=model)
    _give_hits_their_sources_costs(selection)
    folding.refold()
    calls = selection.rows().filter(cost_state=CostState.UNPRICED)
    return (
        in_batches(calls, lambda rows: _price_calls(rows, prices))
        + in_batches(Listing(selection, "rows_with_unpriced_fees").all(), lambda rows: _add_fees(rows, prices))
        + in_batches(Row.objects.filter(UNPRICED_EMBED), lambda rows: _price_embeddings(rows, prices, model))
    )


def _usages(rows: Sequence[Row]) -> Iterator[tuple[Row, Usage]]:
    terms = tariffs.load(row.tariff_id for row in rows)
    return ((row, Usage(terms[row.tariff_id], tokens_of(row))) for row in rows if row.tariff_id)


def _price_calls(rows: Sequence[Row], prices: PriceList) -> int:
    priced = []
    for row, usage in _usages(rows):
        timed = prices.timed(Usage(usage.tariff, usage.tokens, row.reported_usd), row.created_at.timestamp())
        if (cost := cost_of(timed, prices)).cost_state is CostState.PRICED:
            priced.append((timed.tariff, (row.id, tariffs.id_of(timed.tariff), prices.snapshot_id, *cost)))
    tariffs.save(tariff for tariff, _ in priced)
    return assign(("tariff_id", "snapshot_id", *Cost._fields), [row for _, row in priced])


def _add_fees(rows: Sequence[Row], prices: PriceList) -> int:
    priced = [
        (row.id, prices.snapshot_id, *cost_of(usage, prices))
        for row, usage in _usages(rows)
        if adds_only_fees(price(usage, snapshot_store.load(row.snapshot_id)), price(usage, prices))
    ]
    return assign(("snapshot_id", *Cost._fields), priced)


def _price_embeddings(rows: Sequence[Row], prices: PriceList, model: str | None) -> int:
    terms = tariffs.load(row.embed_tariff_id for row in rows)
    priced = []
    for row in rows:
        assert row.embed_tariff_id
        tariff = terms[row.embed_tariff_id]
        usd = cost_of(Usage(tariff, Tokens(row.embed_tokens)), prices).cost_usd
        if usd is not None and model in (None, tariff.model, tariff.requested_model):
            priced.append((row.id, prices.snapshot_id, usd))
    return assign(("embed_snapshot_id", "embed_usd"), priced)


def _give_hits_their_sources_costs(selection: Selection) -> None:
    """Copies a call's reported cost to its unpriced hits, which earlier releases recorded without it."""
    groups = [group for group in rollup_queries.groups(selection) if claim_of(group) and group.source_tariff_id]
    accountant = Accountant(groups)
    if lacking := {group.source_tariff_id for group in groups if isinstance(accountant.price_source(group), Unpriced)}:
        hits = selection.rows().filter(source_tariff_id__in=lacking, source_reported_usd=None)
        in_batches(hits.exclude(status=Status.PARTIAL_HIT), _copy_reported_costs)


def _copy_reported_costs(hits: Sequence[Row]) -> int:
    sources = Row.objects.filter(
        id__in={hit.source_request for hit in hits if hit.source_request}, reported_usd__isnull=False
    )
    costs = {(source.id, tokens_of(source)): source.reported_usd for source in sources}
    found = [(hit.id, costs.get((hit.source_request, source_tokens_of(hit)))) for hit in hits if hit.source_request]
    return assign(("source_reported_usd",), [pair for pair in found if pair[1] is not None])
