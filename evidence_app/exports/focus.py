"""Spend alone, as FOCUS 1.2: one line for each day, key, tariff, long-context band, set of tags and basis."""

import json
from collections.abc import Iterator
from dataclasses import replace
from datetime import UTC, datetime, tzinfo
from decimal import Decimal
from itertools import chain, islice
from typing import Any

from django.db.models import Count, Max, Q, Sum

from cache_app.models import Project, ProxyKey
from evidence_app.core.figures import Spend, fees_left_out, usage_basis, with_caveats
from evidence_app.core.outcome import Status, UsageSource
from evidence_app.core.periods import Grain, steps
from evidence_app.exports.spreadsheet import as_text, csv_lines
from evidence_app.ledger import rollup_queries, tariffs
from evidence_app.ledger.row_queries import band_number
from evidence_app.ledger.selection import Selection
from evidence_app.models import BandEdge, CostState
from evidence_app.models.ledger import TOKEN_COLUMNS
from evidence_app.reports.totals import totals_for
from pricing_app.core.cost import Priced, price
from pricing_app.core.money import digits
from pricing_app.core.usage import AUDIO_SECOND, CHARACTER, IMAGE, SEARCH_UNIT, Tariff, Tokens, Usage
from pricing_app.snapshots import snapshot_store

COLUMNS = (
    *("BilledCost", "BillingAccountId", "BillingAccountName", "BillingCurrency", "BillingPeriodEnd"),
    *("BillingPeriodStart", "ChargeCategory", "ChargeClass", "ChargeDescription", "ChargeFrequency", "ChargePeriodEnd"),
    *("ChargePeriodStart", "ConsumedQuantity", "ConsumedUnit", "ContractedCost", "EffectiveCost", "InvoiceId"),
    *("InvoiceIssuerName", "ListCost", "PricingQuantity", "PricingUnit", "ProviderName", "PublisherName"),
    *("ResourceId", "ResourceName", "ServiceCategory", "ServiceName", "ServiceSubcategory", "SubAccountId"),
    *("SubAccountName", "Tags", "x_Model", "x_Requests", "x_CostBasis", "x_PriceSnapshot"),
    *("x_ExportUnpricedRequests", "x_ExportRequestsWithoutUsage", "x_UsageSource", "x_RequestsWithUnpricedFees"),
)
_BASIS = ("snapshot_id", "usage_source", "is_cost_reported", "unpriced_fees")
_GROUPED = ("project_id", "key_id", "tariff_id", "tags", *_BASIS)
_SUMS = tuple(f"all_{column}" for column in TOKEN_COLUMNS)
_UNITS = {SEARCH_UNIT: "Searches", AUDIO_SECOND: "Seconds", CHARACTER: "Characters", IMAGE: "Images"}
_LINES_AT_ONCE = 2000


def as_focus(selection: Selection, zone: tzinfo) -> Iterator[bytes]:
    """Streams the file. A cost cannot be null in FOCUS, so unpriced calls have no line; every line counts them."""
    spend = totals_for(selection).spend
    priced = rollup_queries.narrowed(selection, Q(cost_state=CostState.PRICED))
    days = steps(priced.start, priced.end, Grain.DAY, zone) if priced else ()
    parts = (_lines(replace(selection, start=start, end=end), zone, spend) for start, end in days)
    return chain([csv_lines([COLUMNS])], chain.from_iterable(parts))


def _lines(day: Selection, zone: tzinfo, spend: Spend) -> Iterator[bytes]:
    found: list[Any] = list(
        day.rows()
        .filter(cost_state=CostState.PRICED)
        .exclude(status=Status.JUDGING)
        .order_by()
        .values(*_GROUPED, band=band_number(BandEdge.in_order()))
        .annotate(usd=Sum("cost_usd"), requests=Count("*"), longest=Max("prompt_tokens"))
        .annotate(**{name: Sum(column) for name, column in zip(_SUMS, TOKEN_COLUMNS, strict=True)})
        .values_list(*_SUMS, *_GROUPED, "usd", "requests", "longest", "band", named=True)
    )
    terms, names, slugs = tariffs.load(group.tariff_id for group in found), snapshot_store.names(), Project.slugs()
    keys = dict(ProxyKey.objects.filter(pk__in={group.key_id for group in found}).values_list("id", "name"))
    shared = dict.fromkeys(COLUMNS, "") | _day(day.start, day.end, zone, spend)
    lines = (
        _line(group, terms[group.tariff_id], names[group.snapshot_id], slugs[group.project_id], keys) for group in found
    )
    for _ in range(0, len(found), _LINES_AT_ONCE):
        yield csv_lines((shared | line).values() for line in islice(lines, _LINES_AT_ONCE))


def _time(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"


def _day(start: datetime, end: datetime, zone: tzinfo, spend: Spend) -> dict[str, Any]:
    month = Grain.MONTH.floor(start.astimezone(zone))
    return {
        "BillingCurrency": "USD",
        "BillingPeriodStart": _time(month),
        "BillingPeriodEnd": _time(Grain.MONTH.after(month)),
        "ChargePeriodStart": _time(start),
        "ChargePeriodEnd": _time(end),
        "ChargeCategory": "Usage",
        "ChargeFrequency": "Usage-Based",
        "ServiceCategory": "AI and Machine Learning",
        "ServiceSubcategory": "Generative AI",
        "x_ExportUnpricedRequests": spend.unpriced_rows,
        "x_ExportRequestsWithoutUsage": spend.rows_without_usage,
    }


def _line(group: Any, tariff: Tariff, snapshot: str, project: str, keys: dict[int, str]) -> dict[str, Any]:
    provider, model = as_text(tariff.provider), as_text(tariff.model)
    quantity, unit = _consumed(group, tariff)
    return {
        **dict.fromkeys(("BilledCost", "EffectiveCost", "ContractedCost"), digits(group.usd)),
        "ListCost": digits(_list_cost(group, tariff)),
        **dict.fromkeys(("ProviderName", "PublisherName", "InvoiceIssuerName"), provider),
        **dict.fromkeys(("BillingAccountId", "BillingAccountName"), as_text(tariff.upstream)),
        **dict.fromkeys(("SubAccountId", "SubAccountName"), as_text(project)),
        **dict.fromkeys(("ConsumedQuantity", "PricingQuantity"), quantity),
        **dict.fromkeys(("ConsumedUnit", "PricingUnit"), unit),
        "ResourceId": f"key-{group.key_id}",
        "ResourceName": as_text(keys[group.key_id]),
        "ServiceName": f"{provider} API",
        "ChargeDescription": f"{model}, {as_text(tariff.tier)} tier",
        "Tags": as_text(json.dumps(dict.fromkeys(group.tags, True))) if group.tags else "",
        "x_Model": model,
        "x_Requests": group.requests,
        "x_CostBasis": _basis(group, snapshot),
        "x_PriceSnapshot": snapshot,
        "x_UsageSource": group.usage_source,
        "x_RequestsWithUnpricedFees": group.requests if group.unpriced_fees else 0,
    }


def _list_cost(group: Any, tariff: Tariff) -> Decimal:
    """The cost without own rates and discounts. It cannot be null, so with no list price it is the cost itself."""
    prices = snapshot_store.load(group.snapshot_id)
    if prices.at_list is not prices and not group.is_cost_reported:
        usage = Usage(tariff, Tokens(*group[: len(_SUMS)]))
        cost = price(usage, prices.at_list, requests=group.requests, prompt_tokens=group.longest)
        if isinstance(cost, Priced):
            return cost.usd
    return Decimal(group.usd)


def _consumed(group: Any, tariff: Tariff) -> tuple[int, str]:
    if tokens := sum(group[: len(_SUMS)]):
        return tokens, "Tokens"
    each, unit = next(((count, _UNITS[fee]) for fee, count in tariff.fees if fee in _UNITS), (1, "Requests"))
    return each * group.requests, unit


def _basis(group: Any, snapshot: str) -> str:
    if group.is_cost_reported:
        return f"cost reported by the provider, as no price is listed @ {snapshot}; not invoiced"
    usage = usage_basis(is_estimated=group.usage_source == UsageSource.ESTIMATED)
    basis = f"{usage} of forwarded calls priced @ {snapshot}; computed, not invoiced"
    return as_text(with_caveats(basis, fees_left_out(group.unpriced_fees)))
