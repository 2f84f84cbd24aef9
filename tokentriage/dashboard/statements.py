"""Closing a period, and a statement as a page that prints."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.views.decorators.http import require_POST

from evidence_app.models import Statement
from evidence_app.statements.verification import SECTIONS, figure_at
from evidence_app.statements.wording import facts_of
from tokentriage.actions import statements
from tokentriage.auth.access import SEE_DOLLARS, Access
from tokentriage.dashboard.base import form_fields, page
from tokentriage.dashboard.page_filters import PageFilters


@page(SEE_DOLLARS)
def index(request: HttpRequest, access: Access) -> HttpResponse:
    if request.method == "POST":
        given = form_fields(request)
        dates = {name: given.pop(name) for name in ("from", "to") if name in given}
        month = given.pop("range", "custom")
        statement = statements.close_statement(given | (dates if month == "custom" else {"month": month}), access)
        return redirect("statement", statement.pk)
    view = PageFilters(request, access)
    closed = Statement.objects.select_related("snapshot").defer("document", "snapshot__cards")
    context = {
        "view": view,
        "months": view.months,
        "projects": access.projects(),
        "keys": access.keys().select_related("project").order_by("project__slug", "name")[:1000],
        "statements": access.limit(closed)[:200],
    }
    return render(request, "dashboard/statements.html", context)


@page(SEE_DOLLARS)
def detail(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    statement = get_object_or_404(access.limit(Statement.objects.all()), pk=pk)
    content = statement.content()
    moves = (content["restates"] or {}).get("differences", {})
    sections = [
        {"name": name, "title": title, "figure": figure_at(content["figures"], name), "move": moves.get(name)}
        | {"lines": content["lines"][name][:500], "line_count": len(content["lines"][name])}
        for name, title in SECTIONS.items()
    ]
    later = Statement.objects.filter(start=statement.start, end=statement.end, filters=statement.filters, pk__gt=pk)
    context = {
        "statement": statement,
        "content": content,
        "facts": list(facts_of(content)),
        "sections": sections,
        "restated_by": later.defer("document").first(),
    }
    return render(request, "dashboard/statement.html", context)


@require_POST
@page(SEE_DOLLARS)
def restate(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    statement = get_object_or_404(access.limit(Statement.objects.all()), pk=pk)
    return redirect("statement", statements.restate(statement, access).pk)
