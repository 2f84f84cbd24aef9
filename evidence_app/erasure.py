"""Removes a purged entry's text from the places where the ledger's side keeps copies."""

from cache_app.exact.record import EntryFilter
from evidence_app.calibration import pairs
from evidence_app.models import Pair, Sample
from evidence_app.opportunities import samples

_CACHED_SIDE = {name: f"cached_{name}" for name in ("fingerprint", "key_id", "tags", "end_users")}


def erase_copies(selected: EntryFilter) -> None:
    pairs.erase(Pair.objects.filter(selected.condition() | selected.condition(**_CACHED_SIDE)))
    samples.erase(Sample.objects.filter(selected.condition()))
