"""Removes what the ledger's side keeps of a caller: copies of a purged entry's text, and the namespace on rows."""

from django.db import transaction

from cache_app.bulk import Lock, hold
from cache_app.exact.record import EntryFilter
from cache_app.fingerprint import name_digest
from evidence_app.calibration import pairs
from evidence_app.ids import time_of
from evidence_app.models import Erasure, Pair, Row, Sample
from evidence_app.opportunities import samples
from evidence_app.outcome import Outcome

_CACHED_SIDE = {name: f"cached_{name}" for name in ("fingerprint", "key_id", "tags", "end_users")}


def erase_copies(selected: EntryFilter) -> None:
    pairs.erase(Pair.objects.filter(selected.condition() | selected.condition(**_CACHED_SIDE)))
    samples.erase(Sample.objects.filter(selected.condition()))


def erase_namespace(namespace: str, project_id: int | None) -> int:
    """Take it off the row of every request so far, and count the rows that were already recorded."""
    with transaction.atomic():
        hold(Lock.LEDGER)  # Once it is released, each row is either recorded or will meet the erasure.
        Erasure.objects.create(project_id=project_id, namespace_digest=name_digest(namespace))
    rows = Row.objects.filter(namespace=namespace)
    return (rows if project_id is None else rows.filter(project_id=project_id)).update(namespace="")


def without_erased_namespaces(outcomes: list[Outcome]) -> list[Outcome]:
    """Call it in the transaction that saves them."""
    if named := [outcome for outcome in outcomes if outcome.namespace]:
        hold(Lock.LEDGER)
        since = Erasure.objects.filter(made_at__gte=time_of(min(outcome.id for outcome in named))).order_by("made_at")
        latest = {(erasure.project_id, erasure.namespace_digest): erasure.made_at for erasure in since}
        for outcome in named if latest else ():
            digest = name_digest(outcome.namespace)
            moments = filter(None, (latest.get((owner, digest)) for owner in (None, outcome.project_id)))
            if any(time_of(outcome.id) <= moment for moment in moments):
                outcome.namespace = ""
    return outcomes
