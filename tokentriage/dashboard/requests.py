"""The request log, and one request down to its tokens and rates."""

from decimal import Decimal
from uuid import UUID

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from rest_framework import serializers

from cache_app.models import Project, ProxyKey, Rule, StoredEntry
from evidence_app.core.outcome import REQUEST_STATUSES, Claim, Status
from evidence_app.ledger.folding import gaps_in_filter
from evidence_app.models import Row
from evidence_app.opportunities.diagnosis import diagnose
from evidence_app.reports.receipts import Receipt, receipts_for
from evidence_app.reports.totals import totals_for
from pricing_app.core.money import ZERO
from tokentriage.auth.access import EVERYONE, SEE_DOLLARS, SEE_TEXT, Access
from tokentriage.dashboard import hits
from tokentriage.dashboard.base import page
from tokentriage.dashboard.cards import cards_for
from tokentriage.dashboard.explanations import why
from tokentriage.dashboard.page_filters import PageFilters
from tokentriage.dashboard.paging import PAGE_SIZE, older_than, page_start
from tokentriage.serializers.filters import ROW_FACETS

_PARTS_OF_SPEND = ("estimated_part", "reported_part", "rows_with_unpriced_fees")
_NOT_AN_ID = "That is not a request id. Copy it from the reply's X-TT-Request-Id header."


@page(SEE_DOLLARS)
def log(request: HttpRequest, access: Access) -> HttpResponse:
    if request.GET.get("id", "").strip():
        return find(request)
    view = PageFilters(request, access)
    ids = view.filters.listing().newest(PAGE_SIZE + 1, page_start(request))
    rows, older = older_than(request, Row.objects.filter(id__in=ids))
    slugs, receipts = Project.slugs(), receipts_for(rows)
    keys = dict(ProxyKey.objects.filter(pk__in={row.key_id for row in rows}).values_list("id", "name"))
    lines = [
        {"receipt": receipt, "row": row, "why": why(row), "project": slugs[row.project_id], "key": keys[row.key_id]}
        for row, receipt in zip(rows, receipts, strict=True)
    ]
    figure = view.given.get("counts_in")
    is_whole_figure = figure and view.given.keys().isdisjoint(ROW_FACETS)
    card_name = "spend" if figure in _PARTS_OF_SPEND else figure or ""
    card = cards_for(totals_for(view.selection), None).get(card_name) if is_whole_figure else None
    context = {
        "view": view,
        "lines": lines,
        "sums": _sums(receipts, with_discount=card_name == "provider_discount"),
        "older": older,
        "card": card,
        "filter_gaps": list(gaps_in_filter(view.selection)) if card else (),
        "statuses": REQUEST_STATUSES,
    }
    return render(request, "dashboard/requests.html", context)


def _sums(receipts: list[Receipt], *, with_discount: bool) -> dict[str, Decimal]:
    """What the page's rows come to, each figure apart."""
    sums: dict[str, Decimal] = {}
    for receipt in receipts:
        figures = {
            "Spend": None if receipt.row.status == Status.JUDGING else receipt.cost,
            "Licensed savings": receipt.saved if receipt.claim is Claim.LICENSED else None,
            "Would have saved": receipt.would_have_saved,
            "Provider discount": receipt.provider_discount if with_discount else None,
        }
        for title, figure in figures.items():
            if figure and figure.usd:
                sums[title] = sums.get(title, ZERO) + figure.usd
    return sums


@page(EVERYONE)
def find(request: HttpRequest, access: Access) -> HttpResponse:
    field = serializers.UUIDField(error_messages={"invalid": _NOT_AN_ID})
    return redirect("request", field.run_validation(request.GET.get("id", "").strip()))


@page(EVERYONE)
def detail(request: HttpRequest, access: Access, pk: UUID) -> HttpResponse:
    if access.role not in SEE_DOLLARS:
        return hits.for_reviewer(request, access, pk)
    row = get_object_or_404(access.limit(Row.objects.all()), pk=pk)
    [receipt] = receipts_for([row])
    context = {
        "row": row,
        "rule": Rule.objects.filter(pk=row.rule_id or 0).first(),
        "receipt": receipt,
        "why": why(row),
        "diagnosis": diagnose(row, with_text=access.role in SEE_TEXT),
        "charges": receipt.cost_charges,
        "source_charges": receipt.source_charges,
        "entry_id": StoredEntry.objects.filter(pk=row.source_request or row.pk).values_list("pk", flat=True).first(),
    }
    return render(request, "dashboard/request.html", context | hits.match_of(row, access))
