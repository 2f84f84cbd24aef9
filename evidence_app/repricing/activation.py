"""Makes a snapshot current, and explains what that does to the savings.

Rollups hold tokens, so savings follow the current snapshot the moment that one row names it: there is never a mix.
Only a new long-context threshold needs work first.
"""

import dataclasses
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from itertools import pairwise
from operator import attrgetter
from typing import Any
from uuid import UUID

from django.db import transaction
from django.utils import timezone
from msgspec.structs import replace

from cache_app.storage.locks import Lock, advisory_lock
from evidence_app.core.figures import Change
from evidence_app.core.groups import Group, split
from evidence_app.core.outcome import claim_of
from evidence_app.ledger import folding, rollup_queries, tariffs
from evidence_app.ledger.selection import Selection
from evidence_app.models import Repricing
from evidence_app.reports.totals import Accountant, Totals
from evidence_app.repricing import retiming
from evidence_app.repricing.bands import missing_edges, split_for
from pricing_app.core.money import ZERO, write_json
from pricing_app.core.price_list import PriceList
from pricing_app.core.usage import Tariff, period_for, period_parts
from pricing_app.models import Activation, Snapshot
from pricing_app.snapshots import snapshot_store
from pricing_app.snapshots.upgrading import upgraded, upgraded_name

_REPRICED = ("savings", "shadow_savings")


def request(snapshot: Snapshot, by: str, *, is_rollback: bool = False) -> Repricing:
    """Asks for a snapshot to be made current. It is on return, unless rows must be split first by `finish_all`."""
    snapshot = upgraded(snapshot)
    repricing = Repricing.objects.create(snapshot=snapshot, requested_by=by, is_rollback=is_rollback)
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
        groups = _matches(so_far)
        earlier = unmoved if moved else groups
        explanation = write_json(_compared(Accountant(earlier, before), earlier, Accountant(groups, after), groups))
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
    rollbacks = set(Repricing.objects.filter(is_rollback=True).values_list("activated_at", flat=True))
    path: list[Snapshot] = []
    for activation in Activation.objects.select_related("snapshot").defer("snapshot__cards").order_by("id"):
        if activation.activated_at in rollbacks:
            path.pop()
        if not path or upgraded_name(path[-1]) != upgraded_name(activation.snapshot):
            path.append(activation.snapshot)
    return path[-2] if len(path) > 1 else None


def natural_baseline(prices: PriceList) -> int:
    """What a snapshot is compared with: the current one, or for that one, its predecessor."""
    current_id = snapshot_store.current().snapshot_id
    previous = previous_snapshot() if prices.snapshot_id == current_id else None
    return previous.pk if previous else current_id


def effect(selection: Selection, before: PriceList, after: PriceList) -> dict[str, Any] | None:
    """The savings under each list. None while either has a long-context threshold that rollups are not split at."""
    if missing_edges(before) or missing_edges(after):
        return None
    # Rows are moved to a contract's days only once it is current, so their sums are given those days here.
    groups: list[Group] = []
    terms: dict[UUID, Tariff] = {}
    for day, part in stretches(selection, before, after):
        found = _matches(part)
        dated = {
            pk: replace(tariff, period=period_for(period_parts(tariff.period)[0], day))
            for pk, tariff in tariffs.load(group.source_tariff_id for group in found).items()
        }
        terms |= {tariffs.id_of(tariff): tariff for tariff in dated.values()}
        groups += [
            replace(group, source_tariff_id=tariffs.id_of(dated[group.source_tariff_id]))
            if group.source_tariff_id
            else group
            for group in found
        ]
    old, new = Accountant(groups, before), Accountant(groups, after)
    old.tariffs |= terms
    new.tariffs |= terms
    return _compared(old, groups, new, groups)


def stretches(selection: Selection, *lists: PriceList) -> Iterator[tuple[date, Selection]]:
    """Cuts the selection wherever a contract has started or ended. Each part comes with its terms' first day."""
    days = [date.min, *sorted({day for one in lists for day in one.contract_days if day <= timezone.now().date()})]
    starts = [selection.start, *(datetime.combine(day, time(), UTC) for day in days[1:]), selection.end]
    for day, (start, end) in zip(days, pairwise(starts), strict=True):
        if (start := max(start, selection.start)) < (end := min(end, selection.end)):
            yield day, dataclasses.replace(selection, start=start, end=end)


def comparison_basis(before: PriceList, after: PriceList) -> str:
    return f"same traffic, new prices: {before.name} to {after.name}"


def _compared(old: Accountant, earlier: list[Group], new: Accountant, groups: list[Group]) -> dict[str, Any]:
    """Compares the same traffic's savings under two price lists. Spend is absent because it does not move.

    `earlier` is the traffic's groups as they were under the old list, since rows may have moved to other tariffs.
    """
    basis = comparison_basis(old.prices, new.prices)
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
