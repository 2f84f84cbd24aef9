"""Imports, activates and compares prices, for the command, the API, the pages and the admin."""

from collections.abc import Collection, Iterable
from contextlib import suppress
from datetime import date
from typing import Any

from django.shortcuts import get_object_or_404
from kombu.exceptions import OperationalError as BrokerError

from cache_app.models import Upstream
from evidence_app import tasks
from evidence_app.models import Repricing, StoredTariff
from evidence_app.repricing import activation, previews
from pricing_app.core.cards import Card
from pricing_app.core.money import write_json
from pricing_app.core.names import undated
from pricing_app.core.price_list import PriceList
from pricing_app.importers.plausibility import KnownNames
from pricing_app.models import Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.comparison import CardChange, changes
from pricing_app.snapshots.snapshot_import import Draft, draft_of
from pricing_app.snapshots.upgrading import upgraded
from tokentriage.auth import audit


def read_prices(content: bytes, *, confirmed: bool, replace_own: bool) -> Draft:
    known = KnownNames(_providers_by_upstream(), _was_called)
    return draft_of(content, confirmed=confirmed, replace_own=replace_own, known=known)


def import_prices(draft: Draft, file_name: str, by: str, **options: bool) -> Snapshot:
    snapshot = draft.save(file_name, by)
    audit.record(by, "imported", snapshot, **options)
    return snapshot


def rate_changes(before: PriceList, after: PriceList, first: Collection[str] = ()) -> list[CardChange]:
    """The rates that differ. Those of the models in `first`, or of their undated names, lead."""
    leading = {name for model in first for name in (model, undated(model))}
    return sorted(changes(before, after, _providers_by_upstream()), key=lambda one: one.card.model not in leading)


def preview(
    before: PriceList, after: PriceList, project_ids: tuple[int, ...] | None = None
) -> tuple[list[CardChange], dict[str, Any]]:
    """The rates that would change, with the models in use first, and what that would do to the last 30 days."""
    effect = previews.of_new_prices(before, after, project_ids)
    in_use = [line["model"] for cost in (effect["cost"], *effect["cost_later"]) for line in cost["models"]]
    return rate_changes(before, after, in_use), effect


def rates_in_force(upstream: str, model: str, day: date) -> Card | None:
    """The card that would price a call to this upstream, for this model or deployment, on that day."""
    tariff = get_object_or_404(Upstream, name=upstream).target().tariff(model, "")
    return snapshot_store.current().on(day).card_for(tariff)


def activate(snapshot: Snapshot, by: str, *, is_rollback: bool = False) -> Snapshot:
    """Starts making the snapshot current. Returns the one that will be: for an old snapshot, its upgraded copy."""
    snapshot = upgraded(snapshot)
    if _request(snapshot, by, is_rollback=is_rollback):
        with suppress(BrokerError):  # Beat looks for unfinished ones too.
            tasks.reprice.delay()
    return snapshot


def activate_and_wait(snapshot: Snapshot, by: str) -> Repricing | None:
    """Makes the snapshot current and reprices in this process. Returns None if it was current already."""
    if repricing := _request(upgraded(snapshot), by):
        activation.finish_all()
        repricing.refresh_from_db()
    return repricing


def _request(snapshot: Snapshot, by: str, *, is_rollback: bool = False) -> Repricing | None:
    if snapshot_store.is_current(snapshot) and not is_activation_pending():
        return None
    repricing = activation.request(snapshot, by, is_rollback=is_rollback)
    audit.record(by, "activated", snapshot)
    return repricing


def is_activation_pending() -> bool:
    return Repricing.objects.filter(activated_at=None).exists()


def activation_notice(activated: Snapshot) -> str:
    when = "now follow" if snapshot_store.is_current(activated) else "are being repriced, and will then follow"
    return f"Savings {when} {activated}. Spend and closed statements do not move."


def baseline(prices: PriceList, chosen_id: int | None) -> PriceList:
    """Loads the snapshot to compare with: the chosen one, or else the current or previous one."""
    snapshot_id = activation.natural_baseline(prices) if chosen_id is None else chosen_id
    return snapshot_store.load(get_object_or_404(Snapshot.objects.only("id"), pk=snapshot_id).pk)


def backfill(model: str | None, by: str) -> None:
    tasks.backfill.delay(model)
    audit.record(by, "priced", f"unpriced rows of {model or 'all models'}")


def unmatched_providers(cards: Iterable[Card]) -> list[str]:
    """Warns of each provider in the own rates that no upstream has."""
    providers, prices = _providers_by_upstream(), snapshot_store.current()
    known = sorted({*providers, *providers.values()})
    related = (name for provider in providers.values() for name in prices.providers_for(provider))
    return [
        f"No upstream or provider is named '{provider}', so nothing has its rates. There are: {', '.join(known)}."
        for provider in sorted({card.provider for card in cards if card.own}.difference(known, related))
    ]


def _providers_by_upstream() -> dict[str, str]:
    return {upstream.name.lower(): upstream.target().provider.lower() for upstream in Upstream.objects.all()}


def _was_called(model: str) -> bool:
    return StoredTariff.objects.filter(terms__icontains=write_json(model).decode()).exists()
