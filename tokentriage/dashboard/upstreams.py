"""How each upstream is doing."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from evidence_app.reports.upstream_health import MAX_ROWS, health_of, not_proxied
from tokentriage.auth.access import SEE_DOLLARS, Access
from tokentriage.dashboard.base import page
from tokentriage.dashboard.page_filters import PageFilters


@page(SEE_DOLLARS)
def index(request: HttpRequest, access: Access) -> HttpResponse:
    view = PageFilters(request, access)
    context = {"view": view, "health": health_of(view.selection), "refused": not_proxied(view.selection)}
    return render(request, "dashboard/upstreams.html", context | {"max_rows": MAX_ROWS})
