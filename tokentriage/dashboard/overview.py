"""The overview. Its charts and tables are fetched separately, so that the figures never wait for them."""

from dataclasses import replace
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.contrib.auth.decorators import login_required
from django.http import Http404, HttpRequest, HttpResponse, JsonResponse
from django.shortcuts import redirect, render
from django.utils import timezone

from cache_app.models import Upstream
from evidence_app.core.dimensions import DIMENSIONS, RULE
from evidence_app.core.outcome import Kind, Status
from evidence_app.ledger import rollup_queries
from evidence_app.ledger.folding import gaps_in_filter
from evidence_app.models import Row
from evidence_app.reports.breakdown import breakdown
from evidence_app.reports.totals import Totals, totals_for
from pricing_app.core.money import as_read, display
from pricing_app.models import Activation
from pricing_app.snapshots import snapshot_store
from tokentriage.actions.budgets import budget_states
from tokentriage.auth.access import ADMINS, SEE_DOLLARS, Access, granted
from tokentriage.dashboard.base import page
from tokentriage.dashboard.cards import cards_for
from tokentriage.dashboard.page_filters import PageFilters

_CHARTED = ("spend", "savings", "shadow_savings", "provider_discount")
_RANKED = 8
_BUDGETS = 12


@login_required
def home(request: HttpRequest) -> HttpResponse:
    return overview(request) if granted(request).role in SEE_DOLLARS else redirect("review")


@page(SEE_DOLLARS)
def overview(request: HttpRequest, access: Access) -> HttpResponse:
    view = PageFilters(request, access)
    totals = totals_for(view.selection)
    if "connect" in request.GET or not (totals.requests or access.limit(Row.objects.all()).exists()):
        return _first_steps(request, access)
    fullest_budgets = sorted(budget_states(access.project_ids), key=lambda state: -state["used_share"])[:_BUDGETS]
    context = {
        "view": view,
        "totals": totals,
        "filter_gaps": list(gaps_in_filter(view.selection)),
        "cards": cards_for(totals, totals_for(view.previous) if view.previous else None),
        "rates": hit_rates(totals),
        "skipped": sum(totals.semantic_skipped.values()),
        "budgets": as_read(fullest_budgets),
        "rankings": [name for name in DIMENSIONS if name != RULE.name],  # Rules have a page of their own.
    }
    return render(request, "dashboard/overview.html", context)


def _first_steps(request: HttpRequest, access: Access) -> HttpResponse:
    upstreams = Upstream.objects.all() if access.allows(ADMINS, unlimited=True) else ()
    context = {
        "address": settings.ENVIRONMENT.public_url.rstrip("/") or f"{request.scheme}://{request.get_host()}",
        "problems": [problem for upstream in upstreams if (problem := upstream.target().problem)],
        "named": {upstream.format: upstream.name for upstream in upstreams},
    }
    return render(request, "dashboard/first_steps.html", context)


def hit_rates(totals: Totals) -> dict[str, float | None]:
    shares = {kind.value: totals.hits_by_kind[kind] for kind in Kind} | {"shadow": totals.counts[Status.WOULD_HIT]}
    shares["served"] = totals.counts[Status.HIT]
    rates = {name: count / totals.requests if totals.requests else None for name, count in shares.items()}
    sent = totals.spend.input_tokens
    return rates | {"provider": totals.provider_discount.cache_read_tokens / sent if sent else None}


@page(SEE_DOLLARS)
def series(request: HttpRequest, access: Access) -> HttpResponse:
    """One series for each figure. They are drawn apart, and never stacked."""
    view, span = PageFilters(request, access), rollup_queries.span()
    start = view.selection.start if view.first_day or not span else span[0]
    end = min(view.selection.end, timezone.now() + timedelta(seconds=1))
    view.selection = replace(view.selection, start=start, end=end)
    parts = breakdown(view.selection, view.grain, zone=view.zone).shown
    bundled = Activation.objects.order_by("id").values("id")[:1]
    changes = Activation.objects.filter(activated_at__range=(start, end)).exclude(pk__in=bundled)
    return JsonResponse(
        {
            "grain": view.grain,
            "steps": [part.value for part in parts],
            "figures": {name: [_point(getattr(part.totals, name)) for part in parts] for name in _CHARTED},
            "rates": [hit_rates(part.totals) for part in parts],
            "price_changes": [
                {"at": f"{view.grain.floor(moment.astimezone(view.zone)):%Y-%m-%d %H:%M}", "snapshot": name}
                for moment, name in changes.values_list("activated_at", "snapshot__name")[:30]
            ],
        }
    )


def _point(figure: Any) -> dict[str, Any]:
    part = getattr(figure, "estimated_part", None)
    estimated = f", of which {display(part.usd)} is estimated" if part and part.usd else ""
    return {"usd": float(figure.usd), "text": display(figure.usd) + estimated, "basis": figure.basis}


@page(SEE_DOLLARS)
def ranking(request: HttpRequest, access: Access, by: str) -> HttpResponse:
    if by not in DIMENSIONS:
        raise Http404
    view = PageFilters(request, access)
    parts = breakdown(view.selection, by, limit=100 if "all" in request.GET else _RANKED)
    most = max((part.totals.spend.usd or 0 for part in parts.shown), default=0)
    rows = []
    for part in parts.shown:
        share = (part.totals.spend.usd or 0) / most if most else 0
        rows.append({"part": part, "share": f"{share:.3f}", "rates": hit_rates(part.totals)})
    context = {
        "view": view,
        "by": by,
        "rows": rows,
        "not_shown": parts.not_shown,
        "snapshot": snapshot_store.current().name,
    }
    return render(request, "dashboard/parts/ranking.html", context)
