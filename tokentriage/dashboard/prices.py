"""Price snapshots, what has no price, and what each change of prices did."""

import csv
import io
from itertools import islice
from typing import Any

from django.contrib import messages
from django.db.models import Exists, OuterRef
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render
from django.utils import timezone
from django.views.decorators.http import require_POST
from rest_framework.serializers import IntegerField

from cache_app.models import Upstream
from evidence_app.ledger.selection import Selection
from evidence_app.repricing import activation, previews
from evidence_app.repricing.unpriced import unpriced_models
from pricing_app.core.money import as_read
from pricing_app.importers import PriceFileError
from pricing_app.models import Activation, Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.comparison import dropped_terms, flat_rates
from pricing_app.snapshots.snapshot_import import ImplausibleRatesError
from tokentriage.actions import prices
from tokentriage.auth.access import SEE_DOLLARS, Access
from tokentriage.dashboard.base import page
from tokentriage.serializers.base import MAX_ID
from tokentriage.serializers.prices import RateLookup

_MAX_SHOWN = 60
_CONTRACT_FIELDS = {
    "provider": "provider",
    "model": "model",
    "discount_percent": "percent off list",
    "input_per_mtok": "input",
    "output_per_mtok": "output",
    "effective_from": "the first day",
    "effective_to": "the last day",
}
"""The form's columns, and what its messages call them."""
_SNAPSHOTS = Snapshot.objects.defer("cards")


@page(SEE_DOLLARS)
def index(request: HttpRequest, access: Access) -> HttpResponse:
    return _index(request, access)


def _index(request: HttpRequest, access: Access, **more: Any) -> HttpResponse:
    unpriced, current = unpriced_models(Selection(project_ids=access.project_ids)), snapshot_store.current()
    own, today = list(islice(current.search("own:"), _MAX_SHOWN + 1)), timezone.now().date()
    context = {
        "snapshots": _SNAPSHOTS.annotate(was_current=Exists(Activation.objects.filter(snapshot=OuterRef("pk"))))[
            :_MAX_SHOWN
        ],
        "current": current,
        "previous": activation.previous_snapshot(),
        "pending": prices.is_activation_pending(),
        "unpriced": unpriced,
        "priceable": sum(model["priceable_rows"] for model in unpriced),
        "own": [(card, flat_rates(card), card.holds_on(today)) for card in own[:_MAX_SHOWN] if card.own],
        "has_more_own": len(own) > _MAX_SHOWN,
        "upstreams": Upstream.objects.order_by("name").values_list("name", flat=True),
        "asked": {"upstream": "openai", "on": today},
        "entered": {"provider": "openai", "model": "*"},
    }
    if request.GET.get("model"):
        context["asked"] = asked = RateLookup.parse(
            {name: request.GET[name] for name in ("upstream", "model", "on") if request.GET.get(name)}
        )
        context["found"] = card = prices.rates_in_force(asked["upstream"], asked["model"], asked["on"])
        context["found_rates"] = flat_rates(card, with_implied=False)
    return render(request, "dashboard/prices.html", context | more)


@page(SEE_DOLLARS)
def detail(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    snapshot = get_object_or_404(_SNAPSHOTS, pk=pk)
    after, search = snapshot_store.load(snapshot.pk), request.GET.get("search", "").strip()
    against, is_current = request.GET.get("against"), snapshot_store.is_current(snapshot)
    before = prices.baseline(after, IntegerField(max_value=MAX_ID).run_validation(against) if against else None)
    if is_current:  # What calls would have cost is read from their rows, which only a preview is worth.
        changed = prices.rate_changes(before, after)
        effect: dict[str, Any] = {
            "savings": activation.effect(Selection(project_ids=access.project_ids), before, after)
        }
    else:
        changed, effect = prices.preview(before, after, access.project_ids)
        effect["costs"] = [effect["cost"], *effect["cost_later"]]
        effect["dropped"] = dropped_terms(snapshot_store.current(), after)
    cards = list(islice(after.search(search), _MAX_SHOWN + 1))
    context = {
        "snapshot": snapshot,
        "current": snapshot_store.current(),
        "is_current": is_current,
        "has_first_rules": after.has_first_rules,
        "others": _SNAPSHOTS.exclude(pk=pk)[:_MAX_SHOWN],
        "before": before,
        "changed": changed[:_MAX_SHOWN],
        "changed_count": len(changed),
        "search": search,
        "cards": [(card, flat_rates(card)) for card in cards[:_MAX_SHOWN]],
        "has_more": len(cards) > _MAX_SHOWN,
    }
    return render(request, "dashboard/snapshot.html", context | as_read(effect))


@require_POST
@page(SEE_DOLLARS, unlimited=True)
def upload(request: HttpRequest, access: Access) -> HttpResponse:
    file = request.FILES.get("file")
    try:
        return _import(request, access, file.read() if file else b"", str(file.name) if file else "")
    except PriceFileError as error:
        messages.error(request, f"{error} Nothing was imported.{_hint(error)}")
        return redirect("prices")


@require_POST
@page(SEE_DOLLARS, unlimited=True)
def add_contract(request: HttpRequest, access: Access) -> HttpResponse:
    """The form is a file of one row, so it is checked and previewed as any is."""
    entered = {name: request.POST.get(name, "") for name in _CONTRACT_FIELDS}
    csv.writer(file := io.StringIO(), quoting=csv.QUOTE_ALL).writerows([entered, entered.values()])
    try:
        return _import(request, access, file.getvalue().encode(), "the contract form")
    except PriceFileError as error:
        problem = str(error).replace("Row 2: ", "") + _hint(error)
        for column, label in _CONTRACT_FIELDS.items():
            problem = problem.replace(column, label)
        return _index(request, access, entered=entered, problem=problem, is_queried=bool(_hint(error)))


def _hint(error: PriceFileError) -> str:
    return " If they are right, tick the box that says so." if isinstance(error, ImplausibleRatesError) else ""


def _import(request: HttpRequest, access: Access, content: bytes, file_name: str) -> HttpResponse:
    """Saves the snapshot and leads to its page, where it can be looked over and then activated."""
    options = {"confirmed": "confirm" in request.POST, "replace_own": "replace_own" in request.POST}
    draft = prices.read_prices(content, **options)
    snapshot = prices.import_prices(draft, file_name, access.name, **options)
    for warning in prices.unmatched_providers(draft.given):
        messages.warning(request, warning)
    if snapshot_store.is_current(snapshot):
        messages.success(request, "The current snapshot already has these prices.")
    return redirect("snapshot", snapshot.pk)


@require_POST
@page(SEE_DOLLARS, unlimited=True)
def activate(request: HttpRequest, access: Access, pk: int) -> HttpResponse:
    snapshot = get_object_or_404(_SNAPSHOTS, pk=pk)
    if snapshot_store.is_current(snapshot) or _saw_current_prices(request):
        is_rollback = "rollback" in request.POST and snapshot == activation.previous_snapshot()
        snapshot = prices.activate(snapshot, access.name, is_rollback=is_rollback)
        messages.success(request, prices.activation_notice(snapshot))
    return redirect("snapshot", snapshot.pk)


@page(SEE_DOLLARS, unlimited=True)
def backfill(request: HttpRequest, access: Access) -> HttpResponse:
    if request.method != "POST":
        context = {"current": snapshot_store.current(), **as_read(previews.of_backfill())}
        return render(request, "dashboard/backfill.html", context)
    if not _saw_current_prices(request):
        return redirect("backfill")
    prices.backfill(None, access.name)
    messages.success(request, "The rows are being priced. Spend will include them in a moment.")
    return redirect("prices")


def _saw_current_prices(request: HttpRequest) -> bool:
    """Whether the preview that was confirmed still holds. If not, says so."""
    if not (holds := request.POST.get("seen") == str(snapshot_store.current().snapshot_id)):
        messages.warning(request, "Prices changed after that page was shown, so nothing was done. Look it over again.")
    return holds
