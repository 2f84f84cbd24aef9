"""Makes a snapshot current, and explains what that does to the savings.

Rollups hold tokens, so savings follow the current snapshot the moment that one row names it: there is never a mix.
Only a new long-context threshold needs work first.
"""

from datetime import date, timedelta
from operator import attrgetter
from typing import Any

from django.db import transaction
from django.utils import timezone

from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.core.figures import Change
from evidence_app.core.groups import Group, split
from evidence_app.core.outcome import claim_of
from evidence_app.ledger import folding, rollup_queries
from evidence_app.ledger.selection import Selection
from evidence_app.models import Repricing
from evidence_app.reports.totals import Accountant, Totals
from evidence_app.repricing import retiming
from evidence_app.repricing.bands import missing_edges, split_for
from pricing_app.core.money import ZERO, write_json
from pricing_app.core.price_list import PriceList
from pricing_app.models import Activation, Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.comparison import day_of_change
from pricing_app.snapshots.upgrading import upgraded, upgraded_name

_REPRICED = ("savings", "shadow_savings")


def request(snapshot: Snapshot, by: str) -> Repricing:
    """Asks for a snapshot to be made current. It is on return, unless rows must be split first by `finish_all`."""
    snapshot = upgraded(snapshot)
    repricing = Repricing.objects.create(snapshot=snapshot, requested_by=by)
    is_next = not Repricing.objects.filter(activated_at=None, id__lt=repricing.pk).exists()
    if is_next and not missing_edges(snapshot_store.load(snapshot.pk)):
        _activate(repricing)
    return repricing


def upgrade_rules() -> None:
    """Puts today's rules in force for the snapshot that is current, or is about to be. Safe to run at every start."""
    latest = Repricing.objects.filter(activated_at=None).first() or Activation.objects.all()[0]
    snapshot = Snapshot.objects.defer("cards").get(pk=latest.snapshot_id)
    if snapshot.name != upgraded_name(snapshot):
        request(snapshot, "upgrade")


def finish_all() -> None:
    """Activates and explains each repricing that is waiting. Safe to run twice at once, and to kill at any point."""
    for repricing in Repricing.objects.filter(explanation=None).order_by("id"):
        after = snapshot_store.load(repricing.snapshot_id)
        split_for(after)
        _activate(repricing)
        assert repricing.previous_id
        before = snapshot_store.load(repricing.previous_id)
        so_far = Selection(end=timezone.now() + timedelta(seconds=1))
        unmoved = _matches(so_far)
        moved = retiming.retime(before) + folding.refold()
        explanation = write_json(
            _compared(so_far, before, after, comparison_basis(before, after), unmoved if moved else None)
        )
        Repricing.objects.filter(pk=repricing.pk, explanation=None).update(explanation=explanation)


@transaction.atomic
def _activate(repricing: Repricing) -> None:
    advisory_lock(Lock.ACTIVATION)
    repricing.refresh_from_db()
    if not repricing.activated_at:
        repricing.previous_id = snapshot_store.current().snapshot_id
        repricing.activated_at = Activation.objects.create(snapshot_id=repricing.snapshot_id).activated_at
        repricing.save(update_fields=["previous", "activated_at"])


def previous_snapshot() -> Snapshot | None:
    """Where a roll-back leads. Earlier roll-backs are not retraced, and an upgraded copy stands for its original."""
    path: list[Snapshot] = []
    for activation in Activation.objects.select_related("snapshot").defer("snapshot__cards").order_by("id"):
        latest = [upgraded_name(snapshot) for snapshot in path[-2:]]
        if (name := upgraded_name(activation.snapshot)) not in latest:
            path.append(activation.snapshot)
        elif name != latest[-1]:
            path.pop()
    return path[-2] if len(path) > 1 else None


def natural_baseline(prices: PriceList) -> int:
    """What a snapshot is compared with: the current one, or for that one, its predecessor."""
    current_id = snapshot_store.current().snapshot_id
    previous = previous_snapshot() if prices.snapshot_id == current_id else None
    return previous.pk if previous else current_id


def effect(selection: Selection, before: PriceList, after: PriceList) -> dict[str, Any] | None:
    """The savings under each list. None while either has a long-context threshold that rollups are not split at.

    Hits are moved to a contract's days only once it is current, so all are valued by the terms of one day.
    """
    if missing_edges(before) or missing_edges(after):
        return None
    day = day_of_change(before, after)
    return _compared(selection, before.on(day), after.on(day), comparison_basis(before, after, day))


def comparison_basis(before: PriceList, after: PriceList, day: date | None = None) -> str:
    terms = f", with the contracts of {day}" if day and (before.contract_days or after.contract_days) else ""
    return f"same traffic, new prices: {before.name} to {after.name}{terms}"


def _compared(
    selection: Selection, before: PriceList, after: PriceList, basis: str, unmoved: list[Group] | None = None
) -> dict[str, Any]:
    """Compares the same traffic's savings under two price lists. Spend is absent because it does not move.

    `unmoved` is the traffic's groups as they were under `before`, if rows have since moved to other tariffs.
    """
    groups = _matches(selection)
    earlier = groups if unmoved is None else unmoved
    old, new = Accountant(earlier, before), Accountant(groups, after)
    models, earlier_by_model = [], split(earlier, attrgetter("served_model"))
    for model, own in sorted(split(groups, attrgetter("served_model")).items()):
        pair = old.totals(earlier_by_model[model]), new.totals(own)
        if _amounts(pair[0]) != _amounts(pair[1]):
            models.append({"model": model, **_moves(*pair, basis)})
    return {"summary": basis, **_moves(old.totals(earlier), new.totals(groups), basis), "models": models}


def _matches(selection: Selection) -> list[Group]:
    return [group for group in rollup_queries.groups(selection) if claim_of(group)]


def _amounts(totals: Totals) -> tuple[Any, ...]:
    savings, shadow = totals.savings, totals.shadow_savings
    return savings.usd, savings.excluded_semantic.usd, savings.unpriced_hits, shadow.usd, shadow.unpriced_would_hits


def _moves(old: Totals, new: Totals, basis: str) -> dict[str, Any]:
    moves = {}
    for name in _REPRICED:
        before, after = getattr(old, name), getattr(new, name)
        change = Change(usd=(after.usd or ZERO) - (before.usd or ZERO), basis=basis)
        moves[name] = {"before": before.as_json(), "after": after.as_json(), "change": change.as_json()}
    return moves
